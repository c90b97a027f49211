"""P(tag given word), for the words of the corpus and for new ones."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast.tagging import _candidates, _spelling
from hmmfast.tagging._counts import Counts

EPOCHS = 3
LEARNING_RATE = 0.35
DAMPING = 0.5  # AdaGrad's initial sum of squares
GUESS_WEIGHT = 1.5  # of a known word's spelling, relative to the odds of a new tag
# A candidate is at least this likely, relative to the word's likeliest tag.
KNOWN_FLOOR = 0.003
NEW_FLOOR = 0.02
BROAD = 0.25  # the share of the tags above which a feature has weights for all
BLOCK_SIZE = 1 << 20  # probabilities held at once


def _scrambled(n: int) -> NDArray[np.int64]:
    """The examples' order in all epochs; unlike a generator's stream, fixed across versions."""
    keys = np.arange(n * EPOCHS, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ keys >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray(keys.reshape(EPOCHS, n).argsort(axis=1), np.int64).ravel()


class Lexicon:
    """The entries, which are the (word, tag) pairs of the corpus, and a guesser trained on them.

    Attributes
    ----------
    word, tag, count
        Of each entry, in sorted order.
    entry_of_context
        The entry of each row of the counts' `contexts`.
    """

    def __init__(self, counts: Counts, log_base: NDArray[np.float32]) -> None:
        self.words, self.n_tags, self.log_base = counts.words, len(counts.tags), log_base
        word, tag, _, _, count = counts.contexts.T
        self.keys, self.entry_of_context = np.unique(word * self.n_tags + tag, return_inverse=True)
        self.word, self.tag = np.divmod(self.keys, self.n_tags)
        self.count = np.bincount(self.entry_of_context, count)
        self.totals = np.bincount(word, count)
        self.shapes = _spelling.shapes(self.words)
        self._starts = np.searchsorted(self.word, np.arange(len(self.words) + 1))
        self._ranked = self.tag[np.lexsort((-self.count, self.word))].astype(np.int32)
        self._usual = self._ranked[self._starts[:-1]]
        commonest = np.argsort(-self.totals, kind="stable")
        self._guesser = _spelling.Guesser(
            [self.words[n] for n in commonest.tolist()], self._usual[commonest], self.n_tags
        )
        self._train()
        # A guess counts in proportion to the odds that a word's second sighting has a new tag.
        n_tags_of_twice_seen = np.diff(self._starts)[self.totals == 2]
        _, same, different = np.bincount(n_tags_of_twice_seen, minlength=3).tolist()
        self._guess_weight = GUESS_WEIGHT * (different + 1) / (same + 4)

    def _train(self) -> None:
        """Teach the guesser what a word's tag is when the corpus hasn't shown it.

        Each word counts once, as a new word, so that rare words dominate. An entry seen once for a
        word that has another tag also shows which tags go together.
        """
        lone = np.flatnonzero((self.count == 1) & (self.totals[self.word] > 1))
        first = self._starts[self.word[lone]]
        other = self._ranked[first + (self._ranked[first] == self.tag[lone])]
        entries = np.concatenate([np.arange(len(self.word)), lone])
        own = np.concatenate([np.full(len(self.word), -1), other]).astype(np.int32)
        shares = np.concatenate([self.count / self.totals[self.word], np.ones(len(lone))])
        targets = self.tag[entries].astype(np.int32)
        keys, starts = self._guesser.features(
            [self.words[n] for n in self.word[entries].tolist()], own
        )
        features, feature = np.unique(keys, return_inverse=True)
        pairs = np.unique(feature * self.n_tags + targets.repeat(np.diff(starts)))
        # A feature that was seen with many tags may also speak against the others.
        broad = np.flatnonzero(np.bincount(pairs // self.n_tags) >= BROAD * self.n_tags)
        pairs = np.union1d(pairs, broad[:, None] * self.n_tags + np.arange(self.n_tags))
        self._guesser.allot(
            features,
            np.searchsorted(pairs, np.arange(len(features) + 1) * self.n_tags),
            (pairs % self.n_tags).astype(np.int32),
        )
        order = _scrambled(len(entries))
        self._guesser.train(
            keys, starts, targets, shares.astype(np.float32), order, LEARNING_RATE, DAMPING
        )

    def _known_block(self, first: int, stop: int) -> tuple[NDArray[Any], NDArray[np.int64]]:
        probs = self._guesser.guess(self.words[first:stop], self._usual[first:stop])
        probs *= self._guess_weight
        entries = slice(self._starts[first], self._starts[stop])
        probs[self.word[entries] - first, self.tag[entries]] += self.count[entries]
        probs /= self.totals[first:stop, None] + self._guess_weight
        items, starts = _candidates.shortlist(
            probs, self.shapes[first:stop], self.log_base, KNOWN_FLOOR
        )
        return items, np.diff(starts)

    def known_candidates(self, first_entry_row: int) -> _candidates.Candidates:
        """The likeliest tags of the corpus's words. Those that are entries get their own rows."""
        n, size = len(self.words), max(1, BLOCK_SIZE // self.n_tags)
        blocks = [self._known_block(first, min(first + size, n)) for first in range(0, n, size)]
        items, sizes = map(np.concatenate, zip(*blocks, strict=True))
        keys = np.arange(n).repeat(sizes) * self.n_tags + items["tag"]
        entry = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        items["row"] = np.where(self.keys[entry] == keys, first_entry_row + entry, items["row"])
        return _candidates.Candidates(items, np.append(0, sizes.cumsum()))

    def new_candidates(self, words: list[str]) -> _candidates.Candidates:
        """The likeliest tags of words that the corpus lacks."""
        probs = self._guesser.guess(words, None)
        return _candidates.Candidates(
            *_candidates.shortlist(probs, _spelling.shapes(words), self.log_base, NEW_FLOOR)
        )
