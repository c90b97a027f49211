"""Every form of input gives the same answers, in the form that it came in."""

import numpy as np
import pytest
from contract import assert_identical, assert_logs_close, assert_probs_close, dense, fields
from numpy.testing import assert_allclose, assert_array_equal
from problems import RAGGED, band, per_step, random_problem
from scipy import sparse

import hmmfast

PADDING = {"log_alpha": -np.inf, "log_beta": -np.inf, "probs": 0.0, "path": -1}
FIELDS = {
    "score": ["log_prob"],
    "forward": ["log_prob", "log_alpha"],
    "backward": ["log_prob", "log_beta"],
    "filtered": ["log_prob", "probs"],
    "posteriors": ["log_prob", "probs"],
    "viterbi": ["log_prob", "path"],
    "expected_counts": ["log_prob", "start", "trans", "probs"],
}


@pytest.fixture
def call(function):
    return getattr(hmmfast, function)


def padded(sequences, fill):
    width = max(map(len, sequences)) + 2
    batch = np.full((len(sequences), width, *sequences[0].shape[1:]), fill)
    for row, sequence in zip(batch, sequences, strict=True):
        row[: len(sequence)] = sequence
    return batch


def assert_rearranged(result, problem, function, arrange):
    """`result` is the checked one, with `arrange(parts, padding)` done to what has a row a step."""
    padding = PADDING | ({"trans": 0.0} if problem.per_step else {})
    for name, expected in fields(problem.check(function)).items():
        if name in padding:
            expected = arrange(np.split(expected, problem.lengths.cumsum()[:-1]), padding[name])
        actual = fields(result)[name]
        assert isinstance(actual, list) == isinstance(expected, list)
        pairs = (
            zip(actual, expected, strict=True) if isinstance(actual, list) else [(actual, expected)]
        )
        for part, expected_part in pairs:
            assert part.shape == expected_part.shape
            assert_allclose(part, expected_part, rtol=1e-12, atol=1e-12)


def test_one_sequence_gives_a_float_and_named_fields(function, call):
    problem = random_problem(3, (20,))
    result = fields(call(problem.start, problem.trans, problem.log_emit))
    assert list(result) == FIELDS[function]
    assert isinstance(result["log_prob"], float)
    for name, value in fields(problem.check(function)).items():
        assert_array_equal(result[name], value[0] if name == "log_prob" else value)


@pytest.mark.parametrize("build", [random_problem, per_step])
@pytest.mark.parametrize("lengths", [RAGGED, (6,)], ids=["many", "one"])
class TestBatches:
    def test_a_list(self, function, call, build, lengths):
        problem = build(3, lengths)
        result = call(problem.start, problem.trans, problem.sequences)
        assert_rearranged(result, problem, function, lambda parts, _: parts)

    def test_padding_is_never_read(self, function, call, build, lengths):
        problem = build(3, lengths)
        trans = padded(problem.trans, np.nan) if problem.per_step else problem.trans
        result = call(problem.start, trans, padded(problem.sequences, np.nan), lengths)
        assert_rearranged(result, problem, function, padded)

    def test_equal_lengths_need_no_lengths(self, function, call, build, lengths):
        problem = build(3, [7] * len(lengths))
        result = call(problem.start, np.array(problem.trans), np.stack(problem.sequences))
        assert_rearranged(result, problem, function, lambda parts, _: np.stack(parts))


@pytest.mark.parametrize("n_steps", [1, 2, 3, 4, 30])
def test_one_sequence_needs_no_matrix_after_its_last_step(function, call, n_steps):
    problem = per_step(3, (n_steps,))
    expected = fields(problem.check(function))
    for name, value in fields(call(problem.start, problem.trans[0][:-1], problem.log_emit)).items():
        assert_allclose(value, expected[name][:-1] if name == "trans" else expected[name])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    shifted = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    shifted[...] = array
    return shifted


LAYOUTS = {
    "fortran": np.asfortranarray,
    "every-other": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "every-other-row": lambda array: np.repeat(array, 2, axis=0)[::2],
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "big-endian": lambda array: array.astype(">f8"),
    "long-double": lambda array: array.astype(np.longdouble),
    "read-only": read_only,
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", ["one", "joined", "padded", "per-step"])
def test_memory_layout_changes_nothing_and_inputs_stay_as_they_were(call, layout, form):
    problem = (per_step if form == "per-step" else random_problem)(5, RAGGED)
    trans = np.concatenate(problem.trans) if problem.per_step else problem.trans
    log_emit = padded(problem.sequences, 0.0) if form == "padded" else problem.log_emit
    plain = [problem.start, trans, log_emit]
    lengths = None if form == "one" else RAGGED
    arranged = [LAYOUTS[layout](array.copy()) for array in plain]
    assert_identical(call(*arranged, lengths), call(*plain, lengths))
    for array, original in zip(arranged, plain, strict=True):
        assert_array_equal(array, original)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.int64, np.uint16])
@pytest.mark.parametrize("lengths", [None, RAGGED], ids=["one", "batch"])
def test_any_real_dtype_is_computed_in_doubles(isa, call, dtype, lengths):
    problem = random_problem(5, RAGGED)
    model, log_emit = (problem.start, problem.trans), np.abs(problem.log_emit).astype(dtype)
    assert_identical(call(*model, log_emit, lengths), call(*model, log_emit.astype(float), lengths))


def test_a_list_may_mix_dtypes_and_layouts():
    problem = random_problem(3, (5, 9, 4))
    first, second, third = problem.sequences
    mixed = [first.astype(np.float32), np.asfortranarray(second), third[::-1]]
    expected = [hmmfast.score(problem.start, problem.trans, part) for part in mixed]
    assert_allclose(hmmfast.score(problem.start, problem.trans, mixed), expected, rtol=1e-12)


def test_a_memory_map_and_a_broadcast_row(call, tmp_path):
    problem = random_problem(4, (300,))
    np.save(tmp_path / "log_emit.npy", problem.log_emit)
    mapped = np.load(tmp_path / "log_emit.npy", mmap_mode="r")
    for log_emit in (mapped, np.broadcast_to(mapped[0], (300, 4))):
        model = problem.start, problem.trans
        assert_identical(call(*model, log_emit), call(*model, np.array(log_emit, order="C")))


def test_nested_lists_of_numbers_are_one_sequence(call):
    problem = random_problem(2, (4,))
    arrays = problem.start, problem.trans, problem.log_emit
    assert_identical(call(*(array.tolist() for array in arrays)), call(*arrays))


@pytest.mark.parametrize("kind", [list, tuple, np.uint8, np.int32, np.uint64])
def test_lengths_of_any_integer_type(kind):
    problem = random_problem(2, RAGGED)
    log_prob = hmmfast.score(problem.start, problem.trans, problem.log_emit, kind(RAGGED))
    assert_array_equal(log_prob, problem.check("score"))


def test_an_empty_sequence_is_certain(call):
    result = fields(call([0.5, 0.5], np.eye(2), np.empty((0, 2))))
    assert result.pop("log_prob") == 0.0
    for name, value in result.items():
        assert len(value) == (0 if name in PADDING else 2)
        assert not value.any()


@pytest.mark.parametrize(
    "batch", [([],), (np.empty((0, 5, 2)),), (np.empty((0, 2)), [])], ids=["list", "3-d", "joined"]
)
def test_a_batch_of_no_sequences(call, batch):
    assert fields(call([0.5, 0.5], np.eye(2), *batch))["log_prob"].shape == (0,)


@pytest.mark.parametrize(
    "round_off", [np.float32, lambda p: p.round(6)], ids=["float32", "printed"]
)
@pytest.mark.parametrize("n_states", [3, 7, 300])
def test_rounded_probabilities_are_let_through(round_off, n_states):
    uniform = round_off(np.full((n_states, n_states), 1 / n_states))
    assert abs(hmmfast.score(uniform[0], uniform, np.zeros((2, n_states)))) < 1e-3


def untidy(matrix):
    """CSR with each entry stored as two halves, zeros stored too, and columns descending."""
    n = len(matrix)
    halves = np.tile(matrix[:, ::-1] / 2, 2).ravel()
    return sparse.csr_array((halves, np.tile(np.arange(n)[::-1], 2 * n), 2 * n * np.arange(n + 1)))


@pytest.mark.parametrize(
    "store",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        sparse.dia_array,
        sparse.lil_matrix,
        untidy,
    ],
)
def test_any_sparse_format(function, store):
    problem = random_problem(9, (12, 5), allowed=band(9, 1, 2))
    problem.trans = store(problem.trans)
    before = problem.trans.copy()
    problem.check(function)
    assert problem.trans.nnz == before.nnz
    assert_array_equal(dense(problem.trans), dense(before))


@pytest.mark.parametrize("kind", [sparse.dia_array, sparse.dia_matrix])
def test_a_stored_diagonal_of_zeros_is_a_log_weight(function, kind):
    stay, leave = np.zeros(4), np.array([-1.0, 0.0, -2.0])
    log_trans = np.where(band(4, 0, 1), np.diag(leave, 1), -np.inf)
    log_emit = random_problem(4, (15,)).log_emit
    call = getattr(hmmfast, function)
    diagonals = kind(sparse.diags([leave, stay], offsets=[1, 0]))
    result = fields(call(np.zeros(4), diagonals, log_emit, log=True))
    for name, expected in fields(call(np.zeros(4), log_trans, log_emit, log=True)).items():
        assert_logs_close(dense(result[name]), expected)


def test_a_log_prob_that_overflows_is_not_an_impossible_sequence():
    start, trans, log_emit = [0.25, 0.75], np.eye(2), np.full((3, 2), np.finfo(float).min)
    for call in (hmmfast.filtered, hmmfast.posteriors):
        log_prob, probs = call(start, trans, log_emit)
        assert log_prob == -np.inf
        assert_probs_close(probs, [start] * 3)


@pytest.mark.filterwarnings("error")
def test_best_paths_end_quietly_where_their_log_probs_overflow():
    mask = np.finfo(float).min
    best = hmmfast.best_paths([0.5, 0.5], np.full((2, 2), 0.5), [[0, mask], [mask, mask]], n=4)
    assert best.paths.tolist() == [[0, 0], [0, 1]]


def test_sparse_log_weights_forbid_what_is_not_stored():
    problem = random_problem(6, (15,), allowed=band(6, 0, 1))
    log_trans = sparse.csr_array(problem.trans)
    log_trans.data = np.log(log_trans.data)  # the last state's log(1) is a stored zero
    result = hmmfast.posteriors(np.log(problem.start), log_trans, problem.log_emit, log=True)
    assert_probs_close(result.probs, problem.truth("posteriors"))


@pytest.mark.parametrize("trans", [np.full((2, 2), 0.5), np.eye(2)], ids=["scaled", "wide"])
@pytest.mark.parametrize(("n_steps", "step"), [(9, 4), (50_000, 4), (50_000, 31_000)])
def test_filtering_does_not_look_ahead_to_an_impossible_step(isa, trans, n_steps, step):
    log_emit = np.random.default_rng(0).normal(size=(n_steps, 2))
    log_emit[1, 0], log_emit[step] = -2000, -np.inf
    log_prob, probs = hmmfast.filtered([0.5, 0.5], trans, log_emit)
    assert log_prob == -np.inf
    assert_probs_close(probs[:step], hmmfast.filtered([0.5, 0.5], trans, log_emit[:step]).probs)
    assert not probs[step:].any()
