"""`_hmmc`'s sums of expected transitions, which go through the lattices in blocks."""

import tracemalloc

import numpy as np
import oracles
import problems
import pytest
from contract import assert_counts_close, assert_logs_close

from hmmfast._hmmlearn import _hmmc
from hmmfast._inference import lattice_counts


def lattices(problem):
    arguments = problem.start, problem.trans, problem.log_emit
    forward, backward = _hmmc.forward_log(*arguments)[1], _hmmc.backward_log(*arguments)
    return forward, problem.trans, backward, problem.log_emit


def mostly_ruled_out(n_steps, mask=-np.inf, spread=2.0):
    """As in skweak: 73 labels, of which few are possible for each token."""
    problem = problems.random_problem(
        73, (n_steps,), allowed=problems.scattered(73, 0.5) | problems.no_way_in(73), spread=spread
    )
    problem.log_emit[:, 1:][np.random.default_rng(0).random((n_steps, 72)) < 0.95] = mask
    return problem


@pytest.mark.parametrize("n_steps", [1, 2, 20, 500])
@pytest.mark.parametrize(("mask", "spread"), [(-np.inf, 2), (-np.inf, 300), (-1e5, 2), (-1, 2)])
def test_log_counts(n_steps, mask, spread):
    arguments = lattices(mostly_ruled_out(n_steps, mask, spread))
    alpha, trans, beta, log_emit = (array.astype(np.longdouble) for array in arguments)
    terms = alpha[:-1, :, None] + (log_emit + beta)[1:, None] - oracles.logsumexp(alpha[-1])
    expected = oracles.logsumexp(terms.astype(float), axis=0) + oracles.log_of(trans)
    assert_logs_close(_hmmc.compute_log_xi_sum(*arguments), expected)


def test_pairs_that_never_meet_are_not_summed_term_by_term(monkeypatch):
    sizes, factors = [], lattice_counts._factors
    monkeypatch.setattr(
        lattice_counts, "_factors", lambda logs: (sizes.append(logs.size), factors(logs))[1]
    )
    _hmmc.compute_log_xi_sum(*lattices(mostly_ruled_out(2000)))
    assert sum(sizes) <= 2 * 2000 * 73


def test_no_temporary_is_as_long_as_the_sequence():
    problem = problems.random_problem(15, (200_000,))
    start, trans, emit = problem.start, problem.trans, np.exp(problem.log_emit)
    _, alpha, scaling = _hmmc.forward_scaling(start, trans, emit)
    beta = _hmmc.backward_scaling(start, trans, emit, scaling)
    in_logs, expected = lattices(problem), problem.run("expected_counts").trans
    tracemalloc.start()
    counts = _hmmc.compute_scaling_xi_sum(alpha, trans, beta, emit)
    log_counts = _hmmc.compute_log_xi_sum(*in_logs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < emit.nbytes / 8
    assert_counts_close(counts, expected)
    np.testing.assert_allclose(np.exp(log_counts), expected, rtol=1e-8)
