"""Inputs too large for the reference, built so that the answer follows from a small one."""

import numpy as np
import oracles
import pytest
from contract import (
    Problem,
    assert_counts_close,
    assert_identical,
    assert_logs_close,
    assert_probs_close,
    fields,
)
from numpy.testing import assert_array_equal
from problems import RAGGED, band, random_problem, repeated, sticky
from scipy import sparse

import hmmfast


@pytest.mark.parametrize(
    ("n_states", "period", "n_periods", "n_sequences"),
    [(2, 997, 700, 1), (8, 499, 500, 1), (45, 53, 400, 1), (17, 101, 40, 19)],
)
def test_a_sequence_that_renews_itself(isa, n_states, period, n_periods, n_sequences):
    """Each period ends in state 0 for certain, so all periods have the same answers."""
    unit = random_problem(n_states, (period,), trans=sticky(n_states, 0.1), spread=0.7)
    unit.start = unit.trans[0]
    unit.sequences[0][-1, 1:] = -np.inf
    (truth,) = unit.truths
    whole = Problem(unit.start, unit.trans, [np.tile(unit.log_emit, (n_periods, 1))] * n_sequences)
    n_units = n_periods * n_sequences

    counts = whole.run("expected_counts")
    moves = n_units * truth.moves
    moves[0] += (n_units - n_sequences) * truth.posteriors[0]
    assert_logs_close(counts.log_prob, [n_periods * truth.log_prob] * n_sequences)
    assert_logs_close(whole.run("score"), counts.log_prob)
    assert_counts_close(counts.trans, moves)
    assert_probs_close(counts.probs, np.tile(truth.posteriors, (n_units, 1)))

    log_prob, path = whole.run("viterbi")
    assert_logs_close(log_prob, [n_periods * truth.best_log_prob] * n_sequences)
    assert_array_equal(path, np.tile(truth.best_path, n_units))


@pytest.mark.parametrize(("n_states", "n_steps"), [(3, 300_000), (24, 60_000)])
def test_a_cycle_never_forgets(isa, n_states, n_steps):
    """A pure cycle has K paths, one from each first state."""
    cycle = np.roll(np.eye(n_states), 1, axis=1)
    problem = random_problem(n_states, (n_steps,), trans=cycle, spread=n_steps**-0.5)
    steps = np.arange(n_steps)[:, None]
    paths = (steps + np.arange(n_states)) % n_states
    log_probs = np.log(problem.start) + problem.log_emit[steps, paths].sum(0, dtype=np.longdouble)
    total = oracles.logsumexp(log_probs)

    log_prob, probs = problem.run("posteriors")
    assert_logs_close(log_prob, [total])
    assert_probs_close(probs[steps, paths], np.tile(np.exp(log_probs - total), (n_steps, 1)))
    assert_array_equal(problem.run("viterbi").path, paths[:, log_probs.argmax()])


@pytest.mark.parametrize("shuffled", [False, True], ids=["banded", "shuffled"])
def test_a_hundred_thousand_sparse_states(isa, shuffled):
    """Copies of one small model with no way between them: the start weighs each copy."""
    n_copies, size, rng = 10_000, 10, np.random.default_rng(0)
    small = random_problem(size, (7,), allowed=band(size, 1, 2))
    (truth,) = small.truths
    shares = rng.dirichlet(np.ones(n_copies))
    order = rng.permutation(n_copies * size) if shuffled else np.arange(n_copies * size)

    def copies(weights, matrix):
        blocks = sparse.kron(sparse.diags(weights), sparse.csr_array(matrix), format="csr")
        return sparse.csr_array(blocks)[order][:, order]

    start, trans = np.kron(shares, small.start)[order], copies(np.ones(n_copies), small.trans)
    log_emit = np.tile(small.log_emit, n_copies)[:, order]

    counts = hmmfast.expected_counts(start, trans, log_emit)
    assert_logs_close(counts.log_prob, truth.log_prob)
    assert_probs_close(counts.probs, np.kron(shares, truth.posteriors)[:, order])
    assert abs(counts.trans - copies(shares, truth.moves)).max() < 1e-12
    log_prob, path = hmmfast.viterbi(start, trans, log_emit)
    assert_logs_close(log_prob, truth.best_log_prob + np.log(shares.max()))
    assert_array_equal(order[path], size * shares.argmax() + truth.best_path)


@pytest.mark.parametrize(
    "build",
    [
        lambda: repeated(random_problem(5, RAGGED), 200),
        lambda: random_problem(3, (300_000,)),
        lambda: random_problem(20, (30_000, *RAGGED, 9_000)),
    ],
    ids=["batch", "long", "mixed"],
)
def test_work_for_many_threads_gives_the_same_bits(build, function):
    problem = build()
    serial = problem.run(function, n_threads=1)
    for n_threads in (None, 2, 7):
        assert_identical(problem.run(function, n_threads=n_threads), serial)


def test_a_long_sequence_may_overflow_quietly(function):
    log_emit = np.random.default_rng(0).normal(size=(20_000, 2))
    log_emit[[3000, 15_000]] = np.finfo(float).min
    with np.errstate(all="raise"):
        result = getattr(hmmfast, function)([0.5, 0.5], [[0.7, 0.3], [0.4, 0.6]], log_emit)
    assert fields(result)["log_prob"] == -np.inf
