"""What a tagger learns from its corpus: counts, from which all else is rebuilt."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

TaggedSentence = list[tuple[str, str]]


class Counts(NamedTuple):
    """How often each word had each tag between each two tags.

    Attributes
    ----------
    words, tags
        Sorted, so that the order of the corpus makes no difference.
    contexts
        One row (word, tag, tag before, tag after, count) per context seen, in sorted order.
        Words and tags are places in their lists, and tag `len(tags)` is the sentence's boundary.
    """

    words: list[str]
    tags: list[str]
    contexts: NDArray[np.int64]


def as_list(items: Any, name: str, content: str) -> list[Any]:
    """The items as a list. A string is refused, as its characters would pass for items."""
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be a list of {content}, not {items!r:.60}")
    return list(items)


def unzip(tagged_sentences: Any) -> tuple[list[list[str]], list[str]]:
    """The words of each sentence and all the tags end to end, checked."""
    sentences, tags = [], []
    for n, sentence in enumerate(as_list(tagged_sentences, "tagged_sentences", "sentences")):
        words = []
        for pair in as_list(sentence, f"sentence {n}", "(word, tag) pairs"):
            match pair:
                case (str() as word, str() as tag):
                    words.append(word)
                    tags.append(tag)
                case _:
                    raise TypeError(
                        f"item {len(words)} of sentence {n} must be a (word, tag) pair of "
                        f"strings, not {pair!r:.60}; pass a list of sentences, each a list of pairs"
                    )
        sentences.append(words)
    if not tags:
        raise ValueError("tagged_sentences holds no words")
    return sentences, tags


def _numbered(items: list[str]) -> tuple[list[str], NDArray[np.int64]]:
    names = sorted(map(str.__str__, set(items)))  # plain strings, whatever the subclass
    index = {name: n for n, name in enumerate(names)}
    return names, np.fromiter(map(index.__getitem__, items), np.int64, len(items))


def checked(counts: Counts) -> Counts:
    """Counts from elsewhere, which the compiled code would otherwise trust as indices."""
    words, tags, contexts = list(counts.words), list(counts.tags), np.asarray(counts.contexts)
    if contexts.dtype.kind not in "iu" or contexts.shape[1:] != (5,):
        raise ValueError("contexts must hold rows of five whole numbers")
    word, tag, before, after, times = (contexts := contexts.astype(np.int64)).T
    for name, names, used in (("words", words, word), ("tags", tags, tag)):
        if any(type(item) is not str for item in names) or len(set(names)) != len(names):
            raise ValueError(f"{name} must be distinct strings")
        if not np.array_equal(np.unique(used), np.arange(len(names))):
            raise ValueError(f"contexts must use each of the {len(names)} {name}, and no others")
    if times.min(initial=1) < 1:
        raise ValueError("contexts must have positive counts")
    if not all(
        side.size and side.min() >= 0 and side.max() == len(tags) for side in (before, after)
    ):
        raise ValueError(
            f"contexts must have neighbours from 0 to {len(tags)}, the boundary, which must occur"
        )
    return Counts(words, tags, contexts)


def count(tagged_sentences: Any) -> Counts:
    """Count a corpus."""
    sentences, all_tags = unzip(tagged_sentences)
    words, word = _numbered([word for sentence in sentences for word in sentence])
    tags, tag = _numbered(all_tags)
    stops = np.cumsum([len(sentence) for sentence in sentences if sentence])
    before, after = np.roll(tag, 1), np.roll(tag, -1)
    before[stops % len(tag)] = after[stops - 1] = len(tags)
    shape = (len(words), *[len(tags) + 1] * 3)
    keys = np.ravel_multi_index((word, tag, before, after), shape)
    keys, counts = np.unique(keys, return_counts=True)
    return Counts(words, tags, np.column_stack([*np.unravel_index(keys, shape), counts]))
