"""A recursion that goes on from chunk to chunk, and digits that must outlive a far outlier."""

import copy
import tracemalloc

import numpy as np
import oracles
import problems
import pytest
from contract import assert_logs_close
from numpy.testing import assert_array_equal
from scipy import sparse, stats

import hmmfast
from hmmfast._inference.batch import Batch
from hmmfast._inference.carry import advance
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import GIVEN
from hmmfast._inference.request import Emitter, Term

START, TRANS = np.full(2, 0.5), problems.sticky(2, 0.1)
both_rings = pytest.mark.parametrize("max_plus", [False, True], ids=["sum", "max"])


def with_outlier(n_steps, step, deviations=(1, 1.5)):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_steps) + 3 * (np.cumsum(rng.random(n_steps) < 0.05) % 2)
    x[step] = 999_999_999
    return stats.norm.logpdf(x[:, None], [0, 3], deviations)


def by_steps(log_start, log_trans, log_emit, max_plus):
    """The log-probability and the next prior, normalised at each step in extended precision."""
    add = np.maximum.reduce if max_plus else oracles.logsumexp
    prior, log_prob = np.asarray(log_start, np.longdouble), 0
    for row in log_emit.astype(np.longdouble):
        if (peak := (prior + row).max()) == -np.inf:
            return -np.inf, np.full(len(row), -np.inf)
        joint = prior + (row - peak)
        log_prob += peak + add(joint)
        prior = add((joint - add(joint))[:, None] + log_trans, axis=0)
    return log_prob, prior


def in_chunks(chain, rows, size, max_plus, emitter=GIVEN):
    total = 0.0
    for first in range(0, len(rows), size):
        chunk = Batch(rows[first : first + size])
        log_prob, log_prior = advance(chain, emitter, chunk, max_plus=max_plus)
        chain = chain.in_logs()
        chain.start, total = log_prior, total + log_prob
    return total, log_prior


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert_logs_close(one, other)


@both_rings
@pytest.mark.parametrize(
    "name",
    [
        "dense-1-one",
        "dense-3-one",
        "dense-21-one",
        "extreme-11-one",
        "sinking-fast-one",
        "subnormal-transitions-one",
        "unreachable-best-one",
        "holes-one",
        "weights-wide-one",
        "weights-shifted-one",
        "masked-1e300-one",
        "sparse-left-to-right-one",
        "impossible-one",
        "late-evidence",
        "long-quick-to-forget",
        "long-silent-stretch",
        "long-left-to-right",
        "long-impossible",
        "long-sparse",
        "long-weights",
    ],
)
def test_chunks_give_the_whole(isa, name, max_plus):
    problem = problems.problem_named(name)
    chain, rows = Chain(problem.start, problem.trans, problem.log), problem.log_emit
    expected = by_steps(*problem.log_models[0], max_plus)
    before = copy.deepcopy(vars(chain))
    for size in (len(rows), len(rows) // 2, 1 if len(rows) < 200 else 333):
        assert_same(in_chunks(chain, rows, size, max_plus), expected)
    assert_array_equal(chain.start, before["start"])


@both_rings
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("deviations", [(1, 1.5), (1, 1)])
@pytest.mark.parametrize(("n_steps", "step"), [(300, 100), (300, 298), (300, 299), (9000, 8990)])
def test_an_outlier_costs_the_prior_no_digits(isa, n_steps, step, deviations, form, max_plus):
    rows = with_outlier(n_steps, step, deviations)
    expected = by_steps(np.log(START), np.log(TRANS), rows, max_plus)
    assert expected[0] < -1e17
    for size in (n_steps, 50):
        assert_same(in_chunks(Chain(START, form(TRANS)), rows, size, max_plus), expected)


@both_rings
@pytest.mark.parametrize("n_symbols", [3, 5000])
def test_a_family_computes_the_last_row(isa, n_symbols, max_plus):
    rng = np.random.default_rng(0)
    table = problems.stochastic(rng.random((2, n_symbols)))
    symbols = rng.integers(n_symbols, size=(41, 1))
    emitter = Emitter((Term("categorical", (table[None],)),), None, len(table))
    assert_same(
        in_chunks(Chain(START, TRANS), symbols, 20, max_plus, emitter),
        by_steps(np.log(START), np.log(TRANS), np.log(table.T[symbols[:, 0]]), max_plus),
    )


@both_rings
def test_a_chunk_takes_no_lattice(max_plus):
    chain = Chain(np.full(8, 1 / 8), problems.sticky(8, 0.5))
    batch = Batch(np.broadcast_to(-np.arange(8.0), (1_000_000, 8)))
    tracemalloc.start()
    advance(chain, GIVEN, batch, max_plus=max_plus)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize("lengths", [[0], [2, 2]])
def test_a_chunk_is_one_sequence(lengths):
    with pytest.raises(ValueError, match="one sequence"):
        advance(Chain(START, TRANS), GIVEN, Batch(np.zeros((sum(lengths), 2)), lengths))


@pytest.mark.parametrize("n_sequences", [1, 9])
@pytest.mark.parametrize("n_steps", [300, 30_000])
def test_best_paths_after_an_outlier(isa, n_steps, n_sequences):
    rows = with_outlier(n_steps, 100)
    forced = rows.copy()
    forced[100] = [-np.inf, 0]  # all that the outlier says
    expected = hmmfast.best_paths(START, TRANS, forced, n=20).paths
    for paths in hmmfast.best_paths(START, TRANS, [rows] * n_sequences, n=20).paths:
        assert_array_equal(paths[0], hmmfast.viterbi(START, TRANS, rows).path)
        assert_array_equal(paths, expected)
