"""End weights, shared emissions, StayOrJump and a model per sequence, in every function."""

import sys
from functools import partial

import numpy as np
import oracles
import pytest
from contract import assert_counts_close, assert_logs_close, assert_probs_close
from numpy.testing import assert_allclose, assert_array_equal
from problems import RAGGED, band, stochastic
from scipy import sparse
from structures import (
    BUILDERS,
    CAUSAL,
    FUNCTIONS,
    KINDS,
    STAYS,
    Batch,
    aligned,
    assert_moves_close,
    assert_same_bits,
    batch_named,
    changed,
    own,
    pad,
    shared,
    with_holes,
)

import hmmfast
from hmmfast import StayOrJump


@pytest.mark.parametrize("name", BUILDERS)
def test_exact_and_the_same_on_any_number_of_threads(name, isa):
    batch = batch_named(name)
    for function in FUNCTIONS:
        serial = batch.check(function, batch.forms[0], n_threads=1)
        assert_same_bits(batch.run(function, batch.forms[0], n_threads=3), serial)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{kind}{rest}" for kind in KINDS for rest in ("-batch", "-index-one", "-extreme-batch")),
        *("by-step-float32-batch", "sparse-holes-batch", "single-steps", "all-empty"),
        *("own-plain", "own-one", "own-as-many-as-states", "own-kinds", "own-sizes", "own-aligned"),
    ],
)
@pytest.mark.parametrize("form", ["packed", "padded", "list"])
def test_every_form_of_input(name, form):
    for function in FUNCTIONS:
        batch_named(name).check(function, form)


TINY = {kind: partial(shared, kind, 3, (4, 1, 3), width=2, spread=1.0) for kind in KINDS} | {
    "weights": partial(shared, "by-both", 3, (4, 2), log=True, spread=1.0),
    "extreme": partial(shared, "by-step", 3, (4, 2), spread=900.0),
    "own": partial(own, KINDS, [2, 3, 4], (4, 3, 2, 5, 1, 3, 4), width=3, spread=1.0),
    "aligned": lambda: aligned(shared("sparse", 4, (4, 3), width=3, spread=1.0)),
}


@pytest.mark.parametrize("name", TINY)
def test_against_every_path(name, isa):
    batch, n_draws = TINY[name](), 4000
    counts, best = batch.run("expected_counts", "list"), batch.run("viterbi", "list")
    ranked = batch.run("best_paths", "list", n=200)
    drawn = batch.run("sample_paths", "list", n=n_draws, rng=0)
    for n, chain in enumerate(batch.chains):
        paths, log_probs = oracles.by_enumeration(*chain.expanded)
        total, n_states = oracles.logsumexp(log_probs), len(chain.start)
        shares = np.exp(log_probs - total).astype(float)
        shape = (n_states,) * paths.shape[1]

        assert_logs_close(counts.log_prob[n], total)
        assert_probs_close(counts.probs[n], np.tensordot(shares, np.eye(n_states)[paths], 1))
        assert_logs_close(best.log_prob[n], log_probs.max())
        assert_logs_close(log_probs[np.ravel_multi_index(best.path[n], shape)], log_probs.max())

        places = np.ravel_multi_index(ranked.paths[n].T, shape)
        assert len(set(places)) == len(places)
        assert_logs_close(ranked.log_probs[n], np.sort(log_probs[log_probs > -np.inf])[::-1][:200])
        assert_logs_close(ranked.log_probs[n], log_probs[places])

        seen = np.bincount(np.ravel_multi_index(drawn[n].T, shape), minlength=len(paths))
        assert not seen[shares == 0].any()
        assert (np.abs(seen - n_draws * shares) <= 5 * np.sqrt(n_draws * shares) + 2).all()


@pytest.mark.parametrize(
    "name",
    [
        *("jump-17-one", "jump-70-one", "index-33-one", "stay-or-never-one", "sunken-end-one"),
        *("aligned-sparse-one", "target-zeros-one", "long-by-step", "long-index"),
    ],
)
def test_best_and_sampled_paths_of_larger_problems(name, isa):
    batch = batch_named(name)
    (chain,) = batch.chains
    plain = [array.astype(float) for array in chain.expanded]
    log_probs, paths = batch.run("best_paths", "single", n=4)
    assert_logs_close(log_probs, hmmfast.best_paths(*plain, n=4, log=True).log_probs)
    assert_logs_close(log_probs, [oracles.path_log_prob(*chain.expanded, path) for path in paths])
    assert len(np.unique(paths, axis=0)) == len(paths)

    drawn = batch.run("sample_paths", "single", n=100, rng=1, n_threads=1)
    assert_array_equal(drawn, batch.run("sample_paths", "single", n=100, rng=1, n_threads=3))
    assert all(oracles.path_log_prob(*chain.expanded, path) > -np.inf for path in drawn[:10])
    expected = 100 * chain.truth["posteriors"]
    seen = (drawn[..., None] == np.arange(len(chain.start))).sum(axis=0)
    assert (np.abs(seen - expected) <= 6 * np.sqrt(expected) + 3).all()


@pytest.mark.parametrize("name", ["end-zero-batch", "aligned-sparse-batch", "own-aligned"])
def test_a_sequence_that_cannot_end_has_no_paths(name):
    batch = batch_named(name)
    ranked, drawn = batch.run("best_paths", n=2), batch.run("sample_paths", n=2, rng=0)
    dead = [n for n, chain in enumerate(batch.chains) if chain.truth["log_prob"] == -np.inf]
    assert dead
    for n in dead:
        assert len(ranked.paths[n]) == 0
        assert_array_equal(drawn[n], np.full((2, batch.lengths[n]), -1))


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (9, 1, 1), (1, 12, 1), (9, 1, 4), (1, 12, 4), (9, 11, 1), (1, 11, 4)]
)
def test_a_padded_stay_may_repeat_along_any_axis_and_lack_its_last_row(shape, isa):
    rng = np.random.default_rng(0)
    start, target, stay = *rng.dirichlet(np.ones(4), 2), rng.random(shape)
    data = rng.normal(size=(9, 12, 4)), [12, 3, 0, 7, 1, 12, 11, 2, 5]
    whole = np.full((9, 12, 4), 0.5)
    whole[:, : 11 if shape[1] == 11 else 12] = stay
    counts = hmmfast.expected_counts(start, StayOrJump(stay, target), *data)
    expected = hmmfast.expected_counts(start, StayOrJump(whole, target), *data)
    assert_logs_close(counts.log_prob, expected.log_prob)
    assert_probs_close(counts.probs, expected.probs)
    stays = expected.trans.stay.sum(tuple(a for a in range(3) if shape[a] == 1), keepdims=True)
    assert_moves_close(counts.trans, StayOrJump(stays[:, : shape[1]], expected.trans.target))


@pytest.mark.parametrize("kind", STAYS[2:])
@pytest.mark.parametrize("form", ["single", "list"])
def test_a_stay_may_lack_its_last_row(kind, form):
    batch = shared(kind, 3, (9,) if form == "single" else (9, 1, 5))
    short = changed(batch, trans=lambda chain: chain.trans._replace(stay=chain.trans.stay[:-1]))
    counts, expected = short.run("expected_counts", form), batch.check("expected_counts", form)
    assert_logs_close(counts.log_prob, expected.log_prob)
    stays = expected.trans.stay
    stays = stays[:-1] if form == "single" else [rows[:-1] for rows in stays]
    assert_moves_close(counts.trans, expected.trans._replace(stay=stays))


@pytest.mark.parametrize("kind", ["dense", "per-step", "by-both"])
@pytest.mark.parametrize("width", [None, 5])
@pytest.mark.parametrize("lengths", [RAGGED, (3000,)], ids=["batch", "one"])
def test_time_as_the_fastest_axis(kind, width, lengths, isa):
    batch = shared(kind, 6, lengths, width=width)
    first = batch.chains[0]
    log_emit = np.concatenate([chain.log_emit for chain in batch.chains])
    trans = turned = first.trans
    if kind == "per-step":
        trans = np.concatenate([chain.trans for chain in batch.chains])
        turned = np.moveaxis(np.moveaxis(trans, 0, -1).copy(), -1, 0)
    elif kind == "by-both":
        trans = trans._replace(stay=np.concatenate([chain.trans.stay for chain in batch.chains]))
        turned = trans._replace(stay=np.asfortranarray(trans.stay))
    for name in FUNCTIONS:
        run = partial(getattr(hmmfast, name), first.start, emit_index=first.emit_index)
        result = run(turned, np.asfortranarray(log_emit), lengths)
        assert_same_bits(result, run(trans, log_emit, lengths))


def test_models_per_sequence_may_be_stacked_arrays():
    batch = own(["dense"], [4], (6, 4, 0, 6), width=3)
    start, trans, end, emit_index = (
        np.array([getattr(chain, name) for chain in batch.chains])
        for name in ("start", "trans", "end", "emit_index")
    )
    log_emit = pad([chain.log_emit for chain in batch.chains], np.nan)
    for function in FUNCTIONS:
        options = {"emit_index": emit_index} | ({} if function in CAUSAL else {"end": end})
        result = getattr(hmmfast, function)(start, trans, log_emit, batch.lengths, **options)
        assert_same_bits(result, batch.check(function, "padded"))


def test_plain_lists_and_small_integers_will_do():
    log_emit = np.random.default_rng(0).normal(size=(7, 3))
    expected = hmmfast.score([0.5, 0.5], [[0.75, 0.25], [0, 1]], log_emit[:, [2, 0]], end=[1, 2])
    for index in ([2, 0], (2, 0), np.uint8([2, 0]), np.int32([0, 1, 2])[::-2]):
        trans = StayOrJump([[0.75]], [0, 1])
        log_prob = hmmfast.score([0.5, 0.5], trans, log_emit, end=[1, 2], emit_index=index)
        assert_logs_close(log_prob, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_steps_sum_to_the_score_and_never_look_ahead(kind):
    batch = with_holes(shared(kind, 4, RAGGED, end=False, log=True), 0.1)
    steps = batch.run("score_steps", "list")
    assert_logs_close([row.sum() for row in steps], batch.run("score"))
    for chain in batch.chains:
        chain.log_emit[10:] = -np.inf
    for before, after in zip(steps, batch.run("score_steps", "list"), strict=True):
        assert_logs_close(after[:10], before[:10])
        assert (after[10:] == -np.inf).all()


def test_a_far_outlier_costs_later_steps_no_digits(isa):
    batch = shared("dense", 3, (40,), end=False)
    batch.chains[0].log_emit[5] = 0
    expected = batch.check("score_steps", "single")
    batch.chains[0].log_emit[5] = expected[5] = -1e17
    assert_logs_close(batch.run("score_steps", "single"), expected)


def assert_as_expanded(batch, trans):
    """Too long for the oracle, so the peer is the plain call, which the battery has checked."""
    (chain,) = batch.chains
    log_emit = chain.expanded[2].astype(float)
    expected = hmmfast.expected_counts(chain.start, trans, log_emit)
    counts = batch.run("expected_counts", "single")
    assert expected.log_prob > -np.inf
    assert_logs_close(counts.log_prob, expected.log_prob)
    assert_logs_close(batch.run("score", "single"), expected.log_prob)
    assert_probs_close(counts.probs, expected.probs)
    assert_counts_close(sum(np.sum(part) for part in counts.trans), len(log_emit) - 1)
    best, expected = batch.run("viterbi", "single"), hmmfast.viterbi(chain.start, trans, log_emit)
    assert_logs_close(best.log_prob, expected.log_prob)
    assert np.mean(best.path == expected.path) > 0.999


@pytest.mark.parametrize(
    ("n_states", "n_steps", "leave"), [(6, 300_000, 0.01), (5, 300_000, 0.0), (120, 12_000, 1e-9)]
)
def test_long_chains_that_stay_or_jump(isa, n_states, n_steps, leave):
    batch = shared("scalar", n_states, (n_steps,), spread=0.3)
    target = batch.chains[0].trans.target
    batch = changed(batch, trans=StayOrJump(np.full((n_steps, 1), 1 - leave), target))
    batch.chains[0].log_trans = None  # never expanded to a matrix per step
    assert_as_expanded(batch, (1 - leave) * np.eye(n_states) + (1 - (1 - leave)) * target)


def test_a_long_alignment(isa):
    batch = aligned(shared("sparse", 600, (4000,), width=600, spread=3.0))
    (chain,) = changed(batch, emit_index=np.arange(600) % 29 + 1).chains
    assert_as_expanded(Batch([chain]), sparse.csr_array(stochastic(1.0 * band(600, 0, 2))))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("job", ["ring", "jump", "own", "ctc"])
def test_shared_emissions_never_become_a_lattice(python, job):
    """A byte for each of these 30,000 steps and 5,001 states would be 150 MB."""
    printed = python(
        job,
        code="""
        import sys, pathlib, numpy as np, hmmfast, hmmfast.ctc
        from scipy import sparse

        def peak():
            status = pathlib.Path("/proc/self/status").read_text()
            return 1024 * int(status.partition("VmHWM:")[2].split()[0])

        job, n, rng = sys.argv[1], 5001, np.random.default_rng(0)
        log_emit, index = -rng.random((30_000, 8)), rng.integers(1, 8, n)
        start = np.full(n, 1 / n)
        trans = sparse.diags([0.5, 0.5, 0.5], offsets=[0, 1, 1 - n], shape=(n, n))
        if job == "jump":
            trans = hmmfast.StayOrJump(np.full((len(log_emit), 1), 0.999), start)
        before = peak()
        if job == "ctc":
            log_prob = hmmfast.ctc.align(log_emit, index[: n // 2], n_threads=2)[0]
        elif job == "own":
            log_prob = hmmfast.viterbi([start], [trans], [log_emit], emit_index=[index])[0][0]
        else:
            log_prob = hmmfast.viterbi(start, trans, log_emit, emit_index=index, n_threads=2)[0]
            assert hmmfast.score_steps(start, trans, log_emit, emit_index=index).sum() > log_prob
        assert log_prob > -np.inf
        print(peak() - before)
        """,
    )
    assert int(printed) < 64e6


def test_a_hundred_thousand_states_that_stay_or_jump():
    """With no evidence, the chain stays as often as it is told to."""
    target = np.random.default_rng(0).dirichlet(np.ones(100_000))
    counts = hmmfast.expected_counts(
        target, StayOrJump(0.75, target), np.zeros((9, 1)), emit_index=np.zeros(100_000, int)
    )
    assert_logs_close(counts.log_prob, 0.0)
    assert_counts_close(counts.trans.stay, 6.0)
    assert_allclose(counts.trans.target, 2 * target, rtol=1e-9)


EVEN, SQUARE = np.full(3, 1 / 3), np.full((3, 3), 1 / 3)
EACH = {"start": [EVEN, EVEN], "trans": [SQUARE, SQUARE], "lengths": [2, 4]}


def with_value(value, shape, place):
    array = np.full(shape, 0.5)
    array[place] = value
    return array


BAD = {
    "end-short": ({"end": [1, 1]}, "end"),
    "end-2d": ({"end": np.ones((2, 3))}, "end"),
    "end-negative": ({"end": [1, -1, 1]}, "end"),
    "end-nan": ({"end": [1, np.nan, 1]}, "end"),
    "end-inf": ({"end": [1, np.inf, 1]}, "end"),
    "log-end-inf": ({"end": [1, np.inf, 1], "log": True}, "end"),
    "index-short": ({"emit_index": [0, 1]}, "emit_index"),
    "index-2d": ({"emit_index": [[0, 1, 2]] * 2}, "emit_index"),
    "index-beyond": ({"emit_index": [0, 1, 3]}, "emit_index"),
    "index-far-beyond": ({"emit_index": [0, 1, 2**32]}, "emit_index"),
    "index-negative": ({"emit_index": [0, -1, 2]}, "emit_index"),
    "index-fraction": ({"emit_index": [0, 0.5, 2]}, "emit_index"),
    "read-nan": ({"emit_index": [0, 4, 4], "log_emit": with_value(np.nan, (6, 5), (3, 4))}, "emit"),
    "read-inf": ({"emit_index": [0, 4, 4], "log_emit": with_value(np.inf, (6, 5), (5, 0))}, "emit"),
    "stay-1d": ({"trans": StayOrJump(EVEN, EVEN)}, "stay"),
    "stay-rows": ({"trans": StayOrJump(np.ones((4, 1)), EVEN)}, "stay"),
    "stay-columns": ({"trans": StayOrJump(np.ones((6, 2)), EVEN)}, "stay"),
    "stay-packed-short": ({"trans": StayOrJump(np.ones((5, 1)), EVEN), "lengths": [2, 4]}, "stay"),
    "stay-above-one": ({"trans": StayOrJump(1.5, EVEN)}, "stay"),
    "stay-as-log": ({"trans": StayOrJump(-0.1, EVEN), "log": True}, "stay"),
    "stay-nan": ({"trans": StayOrJump(with_value(np.nan, (6, 1), 2), EVEN)}, "stay"),
    "stay-negative": ({"trans": StayOrJump(with_value(-0.5, (6, 3), (4, 2)), EVEN)}, "stay"),
    "target-short": ({"trans": StayOrJump(0.5, [0.5, 0.5])}, "target"),
    "target-sum": ({"trans": StayOrJump(0.5, np.ones(3))}, "target"),
    "target-as-log": ({"trans": StayOrJump(0.5, np.log(EVEN)), "log": True}, "target"),
    "own-few-starts": (EACH | {"lengths": [2, 2, 2]}, "start"),
    "own-few-matrices": (EACH | {"trans": [SQUARE]}, "trans"),
    "own-few-ends": (EACH | {"end": [EVEN]}, "end"),
    "own-few-indices": (EACH | {"emit_index": [[0, 1, 2]]}, "emit_index"),
    "own-bad-start": (EACH | {"start": [EVEN, 2 * EVEN]}, "start"),
    "own-bad-matrix": (EACH | {"trans": [SQUARE, 2 * SQUARE]}, "trans"),
    "own-matrix-size": (EACH | {"trans": [SQUARE, np.eye(2)]}, "trans"),
    "own-index-beyond": (EACH | {"emit_index": [[0, 1, 2], [0, 1, 3]]}, "emit_index"),
    "own-width": (EACH | {"start": [EVEN, [1, 0]], "trans": [SQUARE, np.eye(2)]}, "log_emit"),
    "own-nan": (EACH | {"log_emit": with_value(np.nan, (6, 3), (4, 1))}, "log_emit"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_named(name):
    changes, word = BAD[name]
    arguments = {"start": EVEN, "trans": SQUARE, "log_emit": np.zeros((6, 3))} | changes
    for function in (*FUNCTIONS, "best_paths", "sample_paths"):
        options = {"n": 2} if function.endswith("paths") else {}
        with pytest.raises(ValueError, match=word):
            getattr(hmmfast, function)(**arguments, **options)


@pytest.mark.parametrize("function", CAUSAL)
def test_what_never_looks_ahead_refuses_end_weights(function):
    with pytest.raises(ValueError, match="end"):
        getattr(hmmfast, function)(EVEN, SQUARE, np.zeros((6, 3)), end=EVEN)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("state", [0, 20, 36])
def test_a_bad_value_in_a_long_row_is_named(state, value, isa):
    even, log_emit = np.full(37, 1 / 37), with_value(value, (5, 37), (3, state))
    with pytest.raises(ValueError, match=f"step 3, state {state}"):
        hmmfast.viterbi(even, np.tile(even, (37, 1)), log_emit)


@pytest.mark.parametrize("outlier", [1, 2000])
@pytest.mark.parametrize("n_sequences", [1, 9])
def test_hubs_and_bands_give_what_a_matrix_per_step_does(outlier, n_sequences):
    """Rings of different periods, whose first states can be reached from the last of any."""
    rng, periods = np.random.default_rng(0), np.arange(9, 25)
    lasts, n_states = periods.cumsum() - 1, periods.sum()
    dense = np.eye(n_states, k=1)
    dense[lasts] = 0
    dense[np.ix_(lasts, lasts + 1 - periods)] = rng.dirichlet(np.ones(16), 16)
    start, log_emit = rng.dirichlet(np.ones(n_states)), rng.normal(size=(n_sequences, 30, n_states))
    log_emit[:, 10] *= outlier
    per_step = np.broadcast_to(dense, (n_sequences, 30, n_states, n_states))
    for function in hmmfast.backward, hmmfast.posteriors, hmmfast.viterbi:
        found, expected = (function(start, trans, log_emit) for trans in (dense, per_step))
        assert_allclose(found[0], expected[0], rtol=1e-12)
        assert_allclose(found[1], expected[1], rtol=1e-10, atol=1e-10)
