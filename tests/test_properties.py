"""Generated problems, enumeration of all paths, and identities that hold for any model."""

import numpy as np
import oracles
import pytest
from contract import Problem, assert_logs_close, assert_probs_close
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from problems import RAGGED, as_sparse, log_weights, random_problem, stochastic

import hmmfast


@st.composite
def problems(draw, states, lengths):
    """Structural zeros, extreme likelihoods and every kind of transitions, in any mixture."""
    n_states, lengths = draw(states), draw(lengths)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    zeros = draw(st.sampled_from([0.0, 0.3, 0.9]))
    holes = draw(st.sampled_from([0.0, 0.02, 0.3]))
    spread = draw(st.sampled_from([0.1, 3.0, 40.0, 300.0, 1e4]))
    skew = draw(st.sampled_from([1.0, 30.0, 700.0]))
    kind = draw(st.sampled_from(["dense", "weights", "sparse", "per-step"]))

    def distributions(*shape):
        weights = np.exp(-skew * rng.random(shape)) * (rng.random(shape) >= zeros)
        np.put_along_axis(weights, rng.integers(n_states, size=(*shape[:-1], 1)), 1.0, axis=-1)
        return stochastic(weights)

    sequences = [spread * rng.normal(size=(n, n_states)) for n in lengths]
    for sequence in sequences:
        sequence[rng.random(sequence.shape) < holes] = -np.inf
    start, trans = distributions(n_states), distributions(n_states, n_states)
    if kind == "weights":
        start, trans = (3 * oracles.log_of(p).astype(float) + spread for p in (start, trans))
    if kind == "per-step":
        trans = [distributions(n, n_states, n_states) for n in lengths]
    problem = Problem(start, trans, sequences, log=kind == "weights")
    return as_sparse(problem) if kind == "sparse" else problem


@given(problems(st.integers(1, 13), st.lists(st.integers(0, 40), min_size=1, max_size=12)))
def test_generated_batches(isa, problem):
    problem.check_all()


@given(problems(st.integers(1, 3), st.tuples(st.integers(1, 5))))
def test_the_engine_and_the_reference_agree_with_enumeration(problem):
    paths, log_probs = oracles.by_enumeration(*problem.log_models[0])
    (truth,) = problem.truths
    log_prob = oracles.logsumexp(log_probs)
    weights = np.exp(log_probs - log_prob) if log_prob > -np.inf else np.zeros(len(paths))
    visits = np.eye(len(problem.start))[paths]
    moves = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])

    assert_logs_close(truth.log_prob, log_prob)
    assert_logs_close(truth.best_log_prob, log_probs.max())
    assert_probs_close(truth.posteriors, np.einsum("p,ptk->tk", weights, visits))
    if problem.per_step:
        assert_probs_close(truth.moves[:-1], moves)
    else:
        assert_probs_close(truth.moves, moves.sum(axis=0))
    problem.check_all()


def test_counts_are_the_gradient_in_the_log_parameters():
    problem = log_weights(3, (4, 6), 1.0)
    counts = problem.run("expected_counts")
    arrays = problem.start, problem.trans, problem.log_emit
    for array, gradient in zip(arrays, counts[1:], strict=True):
        for index in np.ndindex(array.shape):
            array[index] += 1e-5
            above = problem.run("score").sum()
            array[index] -= 2e-5
            below = problem.run("score").sum()
            array[index] += 1e-5
            assert_allclose(gradient[index], (above - below) / 2e-5, atol=1e-8)


@pytest.mark.parametrize("storage", ["dense", "sparse"])
@pytest.mark.parametrize("n_sequences", [1, 11])
@pytest.mark.parametrize("n_states", [2, 3, 4, 8, 13, 40])
def test_among_equal_paths_viterbi_ends_lowest_and_comes_from_highest(
    isa, n_states, n_sequences, storage
):
    uniform = np.full((n_states, n_states), 1 / n_states)
    problem = Problem(uniform[0], uniform, [np.zeros((5, n_states))] * n_sequences)
    if storage == "sparse":
        as_sparse(problem)
    assert_array_equal(problem.run("viterbi").path, ([n_states - 1] * 4 + [0]) * n_sequences)


@pytest.mark.parametrize("lengths", [(60,), RAGGED], ids=["one", "batch"])
@pytest.mark.parametrize("n_states", [2, 3, 4, 7, 16, 35])
def test_ties_among_whole_numbers_are_broken_by_the_same_rule(isa, n_states, lengths):
    rng = np.random.default_rng(n_states)
    shapes = [n_states, (n_states, n_states), *((n, n_states) for n in lengths)]
    start, trans, *sequences = (rng.integers(-2, 1, shape).astype(float) for shape in shapes)
    problem = Problem(start, trans, sequences, log=True)
    assert_array_equal(problem.run("viterbi").path, problem.truth("best_path"))


@pytest.mark.parametrize("magnitude", [1e15, -1e15, 1e100, -1e300])
def test_a_weight_of_any_magnitude_on_every_move_changes_only_the_score(isa, magnitude):
    log_emit = random_problem(3, (30,)).log_emit
    log_prob, probs = hmmfast.posteriors(
        np.zeros(3), np.full((3, 3), magnitude), log_emit, log=True
    )
    assert_logs_close(log_prob, 29 * magnitude + oracles.logsumexp(log_emit, axis=1).sum())
    assert_probs_close(probs, stochastic(np.exp(log_emit)))
