"""The tagger's hidden Markov model, and its decoding.

Tags are a second-order chain, P(t_i given t_i-2, t_i-1). A word is emitted given its own tag t and
those on its left and right, l and r. By Bayes' rule, taking l and r to be independent given t,

    P(w given l, t, r) = P(w) * P(t given w) / P(t)
                              * P(l given w, t) / P(l given t)
                              * P(r given w, t) / P(r given t),

where P(w) is the same on every path and is left out. Two tables hold the distributions of the tag
before and of the tag after. Their rows, each smoothed towards its parent, are in this order:

    tag            towards the frequencies of the tags
    shape, tag     towards the tag's row; it serves the (word, tag) pairs that were never seen
    word, tag      towards the row of the word's shape
    tag, tag       towards the second tag's row; in the table of the tag after only
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.functions import posteriors, viterbi
from hmmfast._inference.pieces import Integers
from hmmfast.tagging import _candidates, _spelling
from hmmfast.tagging._counts import Counts, TaggedSentence
from hmmfast.tagging._lexicon import Lexicon

# Witten-Bell smoothing: a row's parent is worth so many sightings for each tag that the row saw.
TAG_PRIOR = 10.0
SHAPE_PRIOR = 20.0
WORD_PRIOR = 4.0
PAIR_PRIOR = 10.0
FINALIST_FLOOR = 0.05  # the first-order posterior, relative to the best, that earns a second look


class Level(NamedTuple):
    """Rows of a table: `counts[n]` sightings of `tags[n]` in the level's `rows[n]`."""

    rows: Integers
    tags: Integers
    counts: NDArray[Any]
    parents: Integers  # of each row, counted within the table
    prior: float


def _table(levels: list[Level], log_base: NDArray[np.float32]) -> _candidates.Table:
    width, n_rows, keys = len(log_base), 0, []
    for level in levels:
        keys.append((n_rows + level.rows) * width + level.tags)
        n_rows += len(level.parents)
    cells, cell = np.unique(np.concatenate(keys), return_inverse=True)
    starts = np.searchsorted(cells, np.arange(n_rows + 1) * width)
    priors = np.concatenate([np.full(len(level.parents), level.prior) for level in levels])
    return _candidates.Table(
        starts,
        (cells % width).astype(np.int32),
        np.bincount(cell, np.concatenate([level.counts for level in levels])),
        np.concatenate([level.parents for level in levels]).astype(np.int32),
        priors * np.maximum(np.diff(starts), 1),
        log_base,
    )


class Model:
    """The probabilities that follow from a corpus's counts."""

    def __init__(self, counts: Counts) -> None:
        self.tags = counts.tags
        self.index = {word: n for n, word in enumerate(counts.words)}
        _, tag, before, after, count = counts.contexts.T
        boundary, width = len(self.tags), len(self.tags) + 1
        frequencies = np.append(np.bincount(tag, count), count[after == boundary].sum())
        log_base = np.log(frequencies / frequencies.sum()).astype(np.float32)
        self.lexicon = lexicon = Lexicon(counts, log_base)
        self.known = lexicon.known_candidates((1 + _spelling.N_SHAPES) * width)
        entry = lexicon.entry_of_context
        shape_row = lexicon.shapes[lexicon.word].astype(np.int64) * width + lexicon.tag

        def levels(neighbour: Integers, opposite: Integers) -> list[Level]:
            edge = opposite == boundary  # the boundary's own neighbours
            # A shape counts each of its words once per neighbour, so that rare words dominate.
            linked, linked_tag = np.divmod(np.unique(entry * width + neighbour), width)
            return [
                Level(
                    np.append(tag, opposite[edge]),
                    np.append(neighbour, tag[edge]),
                    np.append(count, count[edge]),
                    np.full(width, -1),
                    TAG_PRIOR,
                ),
                Level(
                    shape_row[linked],
                    linked_tag,
                    np.ones(len(linked)),
                    np.tile(np.arange(width), _spelling.N_SHAPES),
                    SHAPE_PRIOR,
                ),
                Level(entry, neighbour, count, width + shape_row, WORD_PRIOR),
            ]

        # A pair's row is found by the place of its count among the rows of the tags.
        pairs = np.union1d(before * width + tag, tag * width + after)
        pair = np.searchsorted(pairs, before * width + tag)
        trigrams = Level(pair, after, count, pairs % width, PAIR_PRIOR)
        self.before = _table(levels(before, after), log_base)
        self.after = _table([*levels(after, before), trigrams], log_base)

    def decode(self, sentences: list[list[str]]) -> list[TaggedSentence]:
        """Narrow each word's tags by first-order posteriors, then find the best path among them."""
        codes, new_words = _candidates.encode(sentences, self.index)
        new = self.lexicon.new_candidates(new_words) if new_words else self.known
        paths = _candidates.Lattice(codes, self.known, new, self.after, self.before)
        # Each problem takes microseconds, which is less than waking a thread does.
        for steps, problem in paths.problems(order=1):
            probs = posteriors(*problem, log=True, n_threads=1).probs
            paths.keep_likely(steps, probs, FINALIST_FLOOR)
        for steps, problem in paths.problems(order=2):
            paths.choose(steps, viterbi(*problem, log=True, n_threads=1).path)
        return paths.tagged(sentences, self.tags)
