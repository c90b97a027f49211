"""hmmfast.ctc.align, against every labelling of a few frames and the textbook's lattice."""

import itertools

import numpy as np
import oracles
import pytest
from contract import assert_logs_close
from numpy.testing import assert_array_equal
from scipy.special import log_softmax

from hmmfast.ctc import align


def collapsed(labels, blank=0):
    return tuple(label for label, _ in itertools.groupby(labels) if label != blank)


def frames(n_frames, n_labels, spread=2.0):
    rng = np.random.default_rng([n_frames, n_labels])
    return log_softmax(spread * rng.normal(size=(n_frames, n_labels)), axis=1)


def assert_aligned(log_probs, targets, log_prob, labels, best, blank=0):
    assert_logs_close(log_prob, best)
    assert labels.shape == (len(log_probs),)
    if best == -np.inf:
        assert (labels == -1).all()
    else:
        assert collapsed(labels, blank) == tuple(targets)
        assert_logs_close(log_probs[np.arange(len(labels)), labels].sum(dtype=float), best)


@pytest.mark.parametrize("blank", [0, 1, 2])
@pytest.mark.parametrize("n_frames", [0, 1, 2, 3, 6])
def test_against_every_labelling(isa, n_frames, blank):
    log_probs = frames(n_frames, 3)
    log_probs[4:5, 1] = -np.inf
    best = {}
    for labels in itertools.product(range(3), repeat=n_frames):
        key, log_prob = collapsed(labels, blank), sum(map(np.take, log_probs, labels))
        best[key] = max(best.get(key, -np.inf), log_prob)
    letters = sorted({0, 1, 2} - {blank})
    texts = [text for n in range(5) for text in itertools.product(letters, repeat=n)]
    together = align([log_probs] * len(texts), [list(text) for text in texts], blank)
    assert together[0].shape == (len(texts),)
    for text, *in_batch in zip(texts, *together, strict=True):
        for found in in_batch, align(log_probs, list(text), blank):
            assert_aligned(log_probs, text, *found, best.get(text, -np.inf), blank)


def by_lattice(log_probs, targets):
    columns = np.zeros(2 * len(targets) + 1, int)
    columns[1::2] = targets
    scores = np.r_[log_probs[0, columns[:2]], np.full(len(columns), -np.inf)][: len(columns)]
    skips = oracles.log_of(columns[2:] != columns[:-2])
    for row in log_probs[1:]:
        before = scores.copy()
        scores[1:] = np.maximum(scores[1:], before[:-1])
        scores[2:] = np.maximum(scores[2:], before[:-2] + skips)
        scores += row[columns]
    return scores[-2:].max()


@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 2.0), (np.float64, 500.0)])
def test_a_ragged_batch(isa, dtype, spread):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (40, 0), (40, 39), (3000, 700), *rng.integers((50, 1), (300, 50), (20, 2))]
    log_probs = [frames(n_frames, 6, spread).astype(dtype) for n_frames, _ in sizes]
    targets = [rng.integers(1, 6, n_targets) for _, n_targets in sizes]
    scores, labels = align(log_probs, targets, n_threads=1)
    for case in zip(log_probs, targets, scores, labels, strict=True):
        assert_aligned(*case, by_lattice(*case[:2]))
    again = align(log_probs, targets, n_threads=3)
    assert_array_equal(again[0], scores)
    assert_array_equal(np.hstack(again[1]), np.hstack(labels))


def test_a_repeated_label_needs_a_blank_between():
    assert align(frames(3, 4), [2, 2])[1].tolist() == [2, 0, 2]
    assert align(frames(2, 4), [2, 2])[0] == -np.inf


def test_labels_that_are_not_targets_are_never_read():
    log_probs = frames(9, 5)
    expected = align(log_probs, [1, 3])
    log_probs[:, [2, 4]] = np.nan
    assert align(log_probs, [1, 3])[0] == expected[0]


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        ((frames(5, 4), [1, 0]), "blank"),
        ((frames(5, 4), [1, 3], 3), "blank"),
        ((frames(5, 4), [1, 2], 4), "blank"),
        ((frames(5, 4), [1, 4]), "target"),
        ((frames(5, 4), [1, -1]), "target"),
        ((frames(5, 4), [1.5]), "target"),
        ((frames(5, 4), [[1, 2], [1, 2]]), "target"),
        (([frames(5, 4)] * 2, [[1]]), "target"),
        (([frames(5, 4)], 3), "target"),
        ((np.zeros(5), [1]), "log_probs"),
        ((np.full((5, 4), np.nan), [1]), "(?i)nan"),
    ],
)
def test_bad_input_is_named(arguments, word):
    with pytest.raises(ValueError, match=word):
        align(*arguments)
