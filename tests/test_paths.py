"""The n best paths and sampled paths, against the enumeration of all paths."""

import itertools

import numpy as np
import oracles
import problems
import pytest
from contract import assert_logs_close
from numpy.testing import assert_array_equal
from scipy import stats

import hmmfast

LENGTHS = (4, 1, 0, 3, 4, 2, 4, 3, 4, 4, 4)
TINY = {
    "dense-2": lambda n: problems.random_problem(2, n, spread=1.0),
    "dense-3": lambda n: problems.random_problem(3, n, spread=1.0),
    "dense-9": lambda n: problems.random_problem(9, [min(t, 3) for t in n], spread=1.0),
    "ties": lambda n: problems.random_problem(3, n, trans=problems.sticky(3, 1), spread=0.0),
    "left-to-right": lambda n: problems.left_to_right(3, n, spread=1.0),
    "unreachable-best": lambda n: problems.unreachable_best(n),
    "holes": lambda n: problems.with_holes(problems.random_problem(3, n), 0.4),
    "sparse": lambda n: problems.as_sparse(
        problems.random_problem(5, n, allowed=problems.band(5, 1, 1), spread=1.0)
    ),
    "per-step": lambda n: problems.per_step(3, n, spread=1.0, zeros=0.3),
    "weights": lambda n: problems.log_weights(3, n, 1.0, 1e3),
}


@pytest.fixture(params=itertools.product(TINY, ["batch", "one"]), ids="-".join)
def tiny(request):
    name, shape = request.param
    return TINY[name](LENGTHS if shape == "batch" else LENGTHS[:1])


def all_paths(model):
    n_steps, n_states = model[2].shape
    paths = np.array(list(itertools.product(range(n_states), repeat=n_steps)), int)
    return paths, np.array([oracles.path_log_prob(*model, path) for path in paths], float)


@pytest.mark.parametrize("n", [1, 7, 10**9])
def test_best_paths_are_the_best_of_all(tiny, n, isa):
    result = tiny.run("best_paths", n=n)
    for model, log_probs, paths in zip(tiny.log_models, *result, strict=True):
        everything = np.sort(all_paths(model)[1])[::-1]
        assert_logs_close(log_probs, everything[everything > -np.inf][:n])
        assert_logs_close([oracles.path_log_prob(*model, path) for path in paths], log_probs)
        assert len({tuple(path) for path in paths}) == len(paths)


def best_scores(log_start, log_trans, log_emit, n):
    """List Viterbi: the n best scores into each state."""
    scores = (log_start + log_emit[0])[None]
    for row in log_emit[1:]:
        scores = np.sort((scores[..., None] + log_trans).reshape(-1, len(row)), axis=0)[-n:] + row
    return np.sort(scores.ravel())[::-1][:n]


@pytest.mark.parametrize("name", ["dense-11-one", "left-to-right-4-one", "long-quick-to-forget"])
def test_best_paths_of_longer_sequences(name):
    problem = problems.problem_named(name)
    (log_probs,), (paths,) = problem.run("best_paths", n=25)
    assert_logs_close(log_probs, best_scores(*problem.log_models[0], 25))
    assert_logs_close([oracles.path_log_prob(*problem.log_models[0], p) for p in paths], log_probs)
    assert len(np.unique(paths, axis=0)) == 25
    assert_array_equal(paths[0], problem.run("viterbi").path)


@pytest.mark.parametrize("levels", [None, 3], ids=["distinct", "tied"])
@pytest.mark.parametrize(
    ("n_states", "n_steps", "n"), [(2, 60, 30_000), (5, 40, 3000), (40, 4, 99)]
)
def test_many_best_paths(n_states, n_steps, n, levels):
    """Far more detours are offered than there is room for."""
    problem = problems.random_problem(n_states, (n_steps,))
    if levels:
        problem.trans = problems.sticky(n_states, 0.5)
        problem.sequences = [problem.sequences[0].round() % levels]
    (log_probs,), (paths,) = problem.run("best_paths", n=n)
    log_start, log_trans, log_emit = (logs.astype(float) for logs in problem.log_models[0])
    assert_logs_close(log_probs, best_scores(log_start, log_trans, log_emit, n))
    moves, emitted = log_trans[paths[:, :-1], paths[:, 1:]], log_emit[np.arange(n_steps), paths]
    assert_logs_close(log_start[paths[:, 0]] + moves.sum(axis=1) + emitted.sum(axis=1), log_probs)
    assert len(np.unique(paths, axis=0)) == n


def test_sampled_paths_follow_the_posterior(tiny, isa):
    n = 4001
    samples = tiny.run("sample_paths", n=n, rng=0)
    for model, truth, drawn in zip(tiny.log_models, tiny.truths, samples, strict=True):
        n_steps, n_states = model[2].shape
        assert drawn.shape == (n, n_steps)
        if truth.log_prob == -np.inf:
            assert (drawn == -1).all()
            continue
        paths, log_probs = all_paths(model)
        counts = np.bincount(drawn @ n_states ** np.arange(n_steps)[::-1], minlength=len(paths))
        odds = np.exp(log_probs - float(truth.log_prob)).clip(0, 1)
        low, high = stats.binom.interval(1 - 1e-8, n, odds)
        assert ((low <= counts) & (counts <= high)).all()


def test_sequences_of_a_batch_are_drawn_independently():
    problem = problems.repeated(problems.random_problem(3, (6,), spread=1.0), 20_000)
    drawn = np.concatenate(problem.run("sample_paths", rng=1))
    shares = (drawn[..., None] == np.arange(3)).mean(axis=0)
    assert np.abs(shares - problem.truths[0].posteriors).max() < 0.015


@pytest.mark.parametrize("name", ["long-quick-to-forget", "long-slow-to-forget", "long-sparse"])
def test_cutting_a_sequence_does_not_change_its_samples(name, monkeypatch):
    problem = problems.problem_named(name)
    cut = problem.run("sample_paths", n=3, rng=2)
    assert_array_equal(problem.run("sample_paths", n=3, rng=2, n_threads=1), cut)
    monkeypatch.setattr(hmmfast._inference.pieces, "ALWAYS_WHOLE", 10**9)
    assert_array_equal(problem.run("sample_paths", n=3, rng=2), cut)


def test_samples_find_a_state_that_late_evidence_brings_back():
    (drawn,) = problems.late_evidence(400, 1000).run("sample_paths", n=20, rng=3)
    assert not drawn[:, :1300].any()


def test_one_sequence_gives_arrays_and_a_generator_moves_on():
    arguments = [0.5, 0.5], np.full((2, 2), 0.5), np.zeros((50, 2))
    log_probs, paths = hmmfast.best_paths(*arguments, n=3)
    assert (log_probs.shape, paths.shape) == ((3,), (3, 50))
    rng = np.random.default_rng(0)
    first, second = (hmmfast.sample_paths(*arguments, n=2, rng=rng) for _ in range(2))
    assert first.shape == (2, 50)
    assert (first != second).any()


@pytest.mark.parametrize("name", ["best_paths", "sample_paths"])
@pytest.mark.parametrize("n", [0, -1, 2.5, None])
def test_a_bad_number_of_paths_is_refused(name, n):
    with pytest.raises(ValueError, match="n must be a positive integer"):
        getattr(hmmfast, name)([1.0], [[1.0]], np.zeros((3, 1)), n=n)


def test_too_many_paths_are_refused_at_once():
    arguments = [0.5, 0.5], np.eye(2), np.zeros((100, 2))
    with pytest.raises(ValueError, match="limit of 100000"):
        hmmfast.best_paths(*arguments, n=10**12)
    with pytest.raises(MemoryError):
        hmmfast.sample_paths(*arguments, n=10**18)
