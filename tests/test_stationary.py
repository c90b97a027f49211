"""Stationary distributions, to the last digits of every entry."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from problems import scattered, stochastic
from scipy import sparse

from hmmfast._inference.stationary import (
    irreducible_stationary,
    is_irreducible,
    stationary_distribution,
)

forms = pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix])


def two_wells(n_left, n_right):
    """States in a row, which move 0.6 towards the nearer end and 0.2 away."""
    is_left = np.arange(n_left + n_right) < n_left
    down, up = np.where(is_left, 0.6, 0.2), np.where(is_left, 0.2, 0.6)
    down[0] = up[-1] = 0
    return sparse.csr_array(sparse.diags([down[1:], 1 - down - up, up[:-1]], [-1, 0, 1]))


def assert_balanced(trans, probs):
    assert probs.sum() == pytest.approx(1, abs=1e-12)
    assert_allclose(trans.T @ probs, probs, rtol=1e-12, atol=1e-300)


@forms
@pytest.mark.parametrize(
    ("trans", "expected"),
    [
        ([[1]], [1]),
        ([[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[1, 1e-20], [3e-20, 1]], [0.75, 0.25]),
        ([[1, 5e-324], [15e-324, 1]], [0.75, 0.25]),
        ([[1, 1e-20], [0.5, 0.5]], [1, 2e-20]),
        ([[1, 0, 1e-200], [0, 1, 3e-200], [1e-200, 1e-200, 1]], [3 / 7, 1 / 7, 3 / 7]),
        ([[1, 0, 1e-200], [1e-300, 1, 0], [1, 1e-200, 0]], [1, 1e-100, 1e-200]),
        ([[0.5, 0.5], [0, 1]], [0, 1]),
        ([[0.5, 0.5], [-7e-17, 1]], [0, 1]),
        ([[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]], [0.5, 0, 0.5]),
        ([[0.9, 0, 0.1], [0, 1, 0], [0.3, 0, 0.7]], [0.375, 0.5, 0.125]),
    ],
)
def test_small_chains(form, trans, expected):
    assert_allclose(stationary_distribution(form(trans)), expected, rtol=1e-14)
    assert is_irreducible(form(trans)) == (min(expected) > 0 and expected[0] != 0.375)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    ("n_left", "dense"), [(29, True), (29, False), (800, True), (49_999, False)]
)
def test_two_wells_get_their_shares(n_left, dense, shuffled):
    """By detailed balance, however far below the least double the states between them are."""
    n = 2 * n_left + 2
    order = np.random.default_rng(0).permutation(n) if shuffled else np.arange(n)
    trans = two_wells(n_left, n_left + 2)[order][:, order]
    probs = stationary_distribution(trans.toarray() if dense else trans)
    assert probs[order < n_left].sum() == pytest.approx(0.1, rel=1e-10)
    assert_balanced(trans, probs)


@pytest.mark.parametrize("shape", ["ring", "band", "renewal", "star", "grid", "pairs", "scattered"])
def test_large_sparse_chains(shape):
    """Dense, a hundred thousand states would take 80 GB."""
    n = {"grid": 10_000, "scattered": 1000}.get(shape, 100_000)
    states, rng = np.arange(n), np.random.default_rng(0)
    moves = {
        "ring": [(states, states), (states, states + 1)],
        "band": [(states, np.clip(states + offset, 0, n - 1)) for offset in range(-3, 4)],
        "renewal": [(states, states + 1), (states, 0 * states)],
        "star": [(states, 0 * states), (0 * states, states)],
        "grid": [(states, states + offset) for offset in (1, -1, 100, -100)],
        "pairs": [(states, states), (states, states ^ 1)],
        "scattered": [(states, states + 1), *((states, rng.permutation(n)) for _ in range(3))],
    }[shape]
    rows, columns = np.concatenate(moves, axis=1) % n
    weights = rng.random(len(rows)) + 0.1
    weights /= np.bincount(rows, weights)[rows]
    trans = sparse.coo_array((weights, (rows, columns)), (n, n))
    assert_balanced(trans, stationary_distribution(trans))
    assert is_irreducible(trans) == (shape != "pairs")


@pytest.mark.parametrize("n_states", [1, 2, 7, 40])
def test_a_stack(n_states):
    weights = np.random.default_rng(0).random((6, n_states, n_states)) + 0.01
    weights[1] *= scattered(n_states, 0.1)
    weights[2] = stochastic(weights[2]) ** 60
    weights[3] = np.triu(weights[3])  # not irreducible, yet the result is stationary
    stack = stochastic(weights)
    for trans, probs in zip(stack, irreducible_stationary(stack), strict=True):
        assert_balanced(trans, probs)


def test_other_shapes_are_refused():
    for function in (stationary_distribution, is_irreducible, irreducible_stationary):
        for shape in [(2,), (2, 3), (1, 2, 3), (0, 0)]:
            with pytest.raises(ValueError, match="shape"):
                function(np.ones(shape))


def test_a_positive_matrix_needs_no_scipy(python):
    code = """
        import sys
        from hmmfast._inference.stationary import is_irreducible, stationary_distribution
        trans = [[0.9, 0.1], [0.3, 0.7]]
        stationary_distribution(trans)
        print(is_irreducible(trans), "scipy" in sys.modules)
    """
    assert python(code=code) == "True False\n"
