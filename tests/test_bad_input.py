"""Bad input gets a ValueError that says what is wrong and where."""

import numpy as np
import pytest
from contract import FUNCTIONS, assert_identical
from problems import RAGGED, left_to_right, per_step, random_problem, with_dead_step
from scipy import sparse

import hmmfast
from hmmfast._hmmlearn import _hmmc
from hmmfast._inference.chain import MAX_SPARSE_STATES, MAX_STATES, Chain

START, TRANS, LOG_EMIT = np.array([0.6, 0.4]), np.array([[0.7, 0.3], [0.4, 0.6]]), np.zeros((6, 2))
NAN, INF = np.nan, np.inf

# What is wrong: the arguments that replace good ones, and what the message has to mention.
REFUSALS = {
    "start-scalar": ({"start": 1.0}, "start"),
    "start-matrix": ({"start": TRANS}, "start"),
    "start-too-long": ({"start": [0.2, 0.3, 0.5]}, "start|trans"),
    "start-sum": ({"start": [0.6, 0.6]}, r"start.*1\.2"),
    "start-negative": ({"start": [1.5, -0.5]}, "start"),
    "start-nan": ({"start": [NAN, 1.0]}, "start"),
    "start-logs": ({"start": np.log(START)}, "log=True"),
    "no-states": ({"start": [], "trans": np.empty((0, 0)), "log_emit": np.empty((3, 0))}, "state"),
    "trans-vector": ({"trans": START}, "trans"),
    "trans-oblong": ({"trans": np.full((2, 4), 0.25)}, "trans"),
    "trans-row-sum": ({"trans": [[0.7, 0.3], [0.4, 0.5]]}, r"row 1|trans\[1"),
    "trans-zero-row": ({"trans": [[0.0, 0.0], [0.4, 0.6]]}, r"row 0|trans\[0"),
    "trans-negative": ({"trans": [[1.1, -0.1], [0.4, 0.6]]}, "trans"),
    "trans-nan": ({"trans": [[0.7, 0.3], [NAN, 0.6]]}, "trans"),
    "trans-transposed": ({"trans": TRANS.T}, "column"),
    "trans-logs": ({"trans": np.log(TRANS)}, "log=True"),
    "identity-logs": ({"trans": [[0.0, -INF], [-INF, 0.0]]}, "log=True"),
    "weights-nan": ({"trans": [[0.0, NAN], [0.0, 0.0]], "log": True}, "trans"),
    "weights-inf": ({"trans": [[0.0, INF], [0.0, 0.0]], "log": True}, "trans"),
    "start-weights-inf": ({"start": [INF, 0.0], "log": True}, "start"),
    "sparse-shape": ({"trans": sparse.identity(3)}, "trans"),
    "sparse-row-sum": ({"trans": sparse.csr_array([[1.0, 0], [0, 0]])}, r"row 1|trans\[1"),
    "sparse-negative": ({"trans": sparse.csr_array([[1.5, -0.5], [0, 1]])}, "trans"),
    "sparse-nan": ({"trans": sparse.csr_array([[NAN, 0], [0, 1]])}, "trans"),
    "sparse-transposed": ({"trans": sparse.csr_array(TRANS.T)}, "column"),
    "per-step-too-few": ({"trans": np.tile(TRANS, (4, 1, 1))}, "trans"),
    "per-step-too-many": ({"trans": np.tile(TRANS, (7, 1, 1))}, "trans"),
    "per-step-short-batch": ({"trans": np.tile(TRANS, (4, 1, 1)), "lengths": [3, 3]}, "trans"),
    "per-step-list": ({"trans": [np.tile(TRANS, (6, 1, 1))], "log_emit": [LOG_EMIT] * 2}, "trans"),
    "per-step-logs": ({"trans": np.tile(np.log(TRANS), (6, 1, 1))}, "log=True"),
    "emit-vector": ({"log_emit": np.zeros(6)}, "log_emit"),
    "emit-four-axes": ({"log_emit": np.zeros((1, 1, 6, 2))}, "log_emit"),
    "emit-transposed": ({"log_emit": LOG_EMIT.T}, "log_emit"),
    "emit-complex": ({"log_emit": LOG_EMIT + 1j}, "log_emit"),
    "emit-text": ({"log_emit": np.full((6, 2), "a")}, "log_emit"),
    "emit-list-width": ({"log_emit": [LOG_EMIT, np.zeros((6, 3))]}, r"sequence 1|log_emit\[1"),
    "lengths-short": ({"lengths": [2, 3]}, "lengths.*5"),
    "lengths-long": ({"lengths": [4, 3]}, "lengths.*7"),
    "lengths-negative": ({"lengths": [7, -1]}, "lengths.*(-1|negative)"),
    "lengths-fractional": ({"lengths": [2.5, 3.5]}, "lengths"),
    "lengths-nan": ({"lengths": [NAN, 6]}, "lengths"),
    "lengths-matrix": ({"lengths": [[3, 3]]}, "lengths"),
    "lengths-sum-wraps": ({"lengths": [2**62] * 4 + [6]}, "lengths"),
    "lengths-unsigned-wraps": ({"lengths": np.array([2**64 - 1, 7], np.uint64)}, "lengths"),
    "lengths-beyond-64-bits": ({"lengths": [2**70, 6]}, "lengths"),
    "lengths-beyond-padding": ({"log_emit": np.zeros((2, 3, 2)), "lengths": [3, 4]}, "lengths"),
    "lengths-count": ({"log_emit": np.zeros((2, 3, 2)), "lengths": [3]}, "lengths"),
    "lengths-against-list": ({"log_emit": [LOG_EMIT], "lengths": [7]}, "lengths"),
    "threads-zero": ({"n_threads": 0}, "n_threads"),
}


@pytest.mark.parametrize("call", [hmmfast.score, hmmfast.viterbi, hmmfast.expected_counts])
@pytest.mark.parametrize("name", REFUSALS)
def test_refusal(name, call):
    changes, message = REFUSALS[name]
    with pytest.raises(ValueError, match=message):
        call(**{"start": START, "trans": TRANS, "log_emit": LOG_EMIT} | changes)


def assert_names_the_place(problem, function, sequence, step):
    with pytest.raises(ValueError, match=rf"sequence {sequence}\b") as refusal:
        problem.run(function)
    refusal.match(rf"step {step}\b")


@pytest.mark.parametrize("value", [NAN, INF])
@pytest.mark.parametrize(
    ("build", "sequence", "step"),
    [
        (lambda: random_problem(3, RAGGED), 3, 129),
        (lambda: random_problem(3, RAGGED), 1, 0),
        (lambda: random_problem(19, (40,)), 0, 17),
        (lambda: random_problem(2, (5, 50_000)), 1, 31_234),
        (lambda: left_to_right(8, RAGGED), 5, 1),
        (lambda: with_dead_step(random_problem(3, (300,)), (0, 2), (0, 298)), 0, 150),
    ],
    ids=["last-step", "only-step", "one", "long", "unreachable-state", "impossible-anyway"],
)
def test_a_bad_likelihood_is_located(isa, function, build, sequence, step, value):
    problem = build()
    problem.sequences[sequence][step, -1] = value
    assert_names_the_place(problem, function, sequence, step)


@pytest.mark.parametrize(("value", "log"), [(NAN, False), (5.0, False), (NAN, True), (INF, True)])
def test_a_bad_matrix_among_many_is_located(function, value, log):
    problem = per_step(3, RAGGED)
    problem.log = log
    problem.trans[3][41, 1, 2] = value
    assert_names_the_place(problem, function, 3, 41)


@pytest.mark.parametrize("limit", [MAX_STATES, MAX_SPARSE_STATES], ids=["dense", "sparse"])
def test_too_many_states_are_refused_with_the_limit(limit):
    n = limit + 1
    start = np.broadcast_to(1 / n, n)
    trans = np.broadcast_to(1 / n, (n, n)) if limit == MAX_STATES else sparse.coo_array((n, n))
    with pytest.raises(ValueError, match=f"{limit}|{limit:,}"):
        hmmfast.score(start, trans, np.broadcast_to(0.0, (1, n)))


def with_zeros_as(value, form, dtype=float):
    """A start, transitions and likelihoods that would take the forbidden moves if they could."""
    start = np.array([value, 0.5, 0.5], dtype)
    trans = np.array([[0.5, 0.5, value], [value, 0.5, 0.5], [0.5, value, 0.5]], dtype)
    if form == "sparse":
        trans = sparse.csr_array(trans)
    elif form == "per-step":
        trans = np.tile(trans, (6, 1, 1))
    return start, trans, 900.0 * np.eye(3)[[0, 2, 1, 0, 2, 1]]


@pytest.mark.parametrize("name", [*FUNCTIONS, "best_paths", "sample_paths"])
@pytest.mark.parametrize("form", ["dense", "sparse", "per-step"])
@pytest.mark.parametrize(("value", "dtype"), [(-7e-17, float), (-6e-8, np.float32)])
@pytest.mark.parametrize("evidence", [0.001, 1], ids=["scaled", "wide"])
def test_negative_rounding_is_zero(isa, name, form, value, dtype, evidence):
    options = {"best_paths": {"n": 999}, "sample_paths": {"n": 9, "rng": 0}}.get(name, {})
    results = []
    for zero in (value, 0):
        start, trans, log_emit = with_zeros_as(zero, form, dtype)
        results.append(getattr(hmmfast, name)(start, trans, evidence * log_emit, **options))
        assert start[0] == trans.min() == dtype(zero)
    assert_identical(*results)


@pytest.mark.parametrize("form", ["dense", "sparse", "per-step"])
def test_a_real_negative_is_named_among_rounded_ones(form):
    start, trans, log_emit = with_zeros_as(-7e-17, form)
    trans[(3, 2, 1) if form == "per-step" else (2, 1)] = -1e-9
    with pytest.raises(ValueError, match=r"1\] = -1e-09 is not a probability"):
        hmmfast.score(start, trans, log_emit)
    with pytest.raises(ValueError, match=r"start\[1\] = -1e-09"):
        hmmfast.score([-7e-17, -1e-9, 1], np.eye(3), log_emit)


def test_negative_rounding_has_the_log_of_zero():
    start, trans, log_emit = with_zeros_as(-7e-17, "dense")
    logs = Chain(start, trans).in_logs()
    assert logs.start[0] == logs.values[0, 2] == -INF
    assert _hmmc.forward_log(start, trans, log_emit)[0] == pytest.approx(
        hmmfast.score(start, trans, log_emit)
    )
