"""Worked examples from the literature, and known answers that other libraries miss."""

import numpy as np
import pytest
import textbooks
from numpy.testing import assert_allclose, assert_array_equal
from oracles import log_of
from problems import problem_named, stochastic

import hmmfast


def arguments(start, trans, emit, symbols):
    return start, trans, log_of(emit).astype(float).T[symbols]


def test_boxes():
    """Li Hang, Statistical Learning Methods, examples 10.2 and 10.3."""
    trans = [[0.5, 0.2, 0.3], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]]
    boxes = arguments([0.2, 0.4, 0.4], trans, [[0.5, 0.5], [0.4, 0.6], [0.7, 0.3]], [0, 1, 0])
    alpha = [[0.1, 0.16, 0.28], [0.077, 0.1104, 0.0606], [0.04187, 0.03551, 0.05284]]
    assert_allclose(np.exp(hmmfast.score(*boxes)), 0.13022, atol=5e-6)
    assert_allclose(np.exp(hmmfast.backward(*boxes).log_prob), 0.13022, atol=5e-6)
    assert_allclose(np.exp(hmmfast.forward(*boxes).log_alpha), alpha, atol=5e-6)
    log_prob, path = hmmfast.viterbi(*boxes)
    assert_allclose(np.exp(log_prob), 0.0147)
    assert_array_equal(path, [2, 2, 2])


def test_umbrella():
    """Russell and Norvig, Artificial Intelligence: A Modern Approach."""
    days = arguments(
        [0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], [[0.9, 0.1], [0.2, 0.8]], [0, 0, 1, 0, 0]
    )
    smoothed = [0.8673, 0.8204, 0.3075, 0.8204, 0.8673]
    assert_allclose(hmmfast.filtered(*days).probs[:2, 0], [0.818, 0.883], atol=5e-4)
    assert_allclose(hmmfast.posteriors(*days).probs[:, 0], smoothed, atol=5e-5)
    assert_array_equal(hmmfast.viterbi(*days).path, [0, 0, 1, 0, 0])


def test_tree_rings():
    """Stamp, A Revealing Introduction to Hidden Markov Models: the two decodings differ."""
    emit = [[0.1, 0.4, 0.5], [0.7, 0.2, 0.1]]
    rings = arguments([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], emit, [0, 1, 0, 2])
    log_prob, path = hmmfast.viterbi(*rings)
    assert_allclose(np.exp(log_prob), 0.002822, atol=5e-7)
    assert_array_equal(path, [1, 1, 1, 0])
    assert_array_equal(hmmfast.posteriors(*rings).probs.argmax(axis=1), [1, 0, 1, 0])


def test_casino():
    """Durbin, Eddy, Krogh and Mitchison, Biological Sequence Analysis, p. 57."""
    dice = [[1 / 6] * 6, [0.1] * 5 + [0.5]]
    rolls = arguments([0.5, 0.5], [[0.95, 0.05], [0.1, 0.9]], dice, textbooks.CASINO_ROLLS)
    changes = np.diff(hmmfast.viterbi(*rolls).path, prepend=0)
    assert np.flatnonzero(changes).tolist() == textbooks.CASINO_CHANGES


def test_ice_cream():
    """Ten rounds of Baum-Welch in Eisner's spreadsheet; a third state stands for its stop."""
    symbols, (start, trans, emit) = textbooks.ICE_CREAMS, map(np.array, textbooks.ICE_CREAM_START)
    for iteration in range(11):
        counts = hmmfast.expected_counts(*arguments(start, trans, emit, symbols))
        if sheet := textbooks.ICE_CREAM_SHEETS.get(iteration):
            assert_allclose(np.exp(counts.log_prob), sheet["likelihood"], rtol=1e-9)
            assert_allclose(counts.probs[textbooks.ICE_CREAM_DAYS, 0], sheet["cold"], atol=1e-9)
            assert_allclose(trans[:2, :2], sheet["trans"], atol=1e-9)
        start, trans[:2] = counts.start, stochastic(counts.trans[:2])
        emit = stochastic(counts.probs.T @ np.eye(4)[symbols])


@pytest.mark.parametrize(
    ("name", "log_prob", "last_digit"),
    [("late-evidence", -1173.99064905007, 1e-11), ("long-late-evidence", -45601.7219, 1e-4)],
)
def test_a_state_that_sank_below_the_smallest_double_comes_back(isa, name, log_prob, last_digit):
    assert_allclose(problem_named(name).run("score"), [log_prob], rtol=1e-10, atol=last_digit / 2)
