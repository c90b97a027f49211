"""The tagger's public interface."""

from collections.abc import Iterable
from typing import Self

from hmmfast._model import json_file
from hmmfast.tagging._counts import Counts, TaggedSentence, as_list, checked, count, unzip
from hmmfast.tagging._model import Model

BATCH_WORDS = 1 << 13  # enough to fill the engine's lanes, and few enough to stay in the cache


class Tagger:
    """A part-of-speech tagger: a second-order hidden Markov model with no rules for any language.

    Attributes
    ----------
    counts_ : Counts
        All that `fit` learnt. A pickle holds only these, and `from_counts` rebuilds the rest.

    Examples
    --------
    >>> tagger = Tagger().fit([[("dogs", "NOUN"), ("bark", "VERB")]])
    >>> tagger.tag(["dogs", "bark"])
    [('dogs', 'NOUN'), ('bark', 'VERB')]
    """

    __module__ = "hmmfast.tagging"

    counts_: Counts
    _model: Model | None = None

    def fit(self, tagged_sentences: Iterable[Iterable[tuple[str, str]]]) -> Self:
        """Learn from a corpus, in place of anything learnt before.

        Parameters
        ----------
        tagged_sentences : iterable of lists of (word, tag)
            Words and tags are strings. Empty sentences are ignored.

        Returns
        -------
        self
        """
        return self._take(count(tagged_sentences))

    @classmethod
    def from_counts(cls, counts: Counts) -> Self:
        """Rebuild a tagger from its `counts_`.

        Parameters
        ----------
        counts : Counts
            Its `contexts` may be a list of lists.

        Returns
        -------
        Tagger
        """
        return cls()._take(checked(counts))

    def _take(self, counts: Counts) -> Self:
        self._model, self.counts_ = Model(counts), counts
        return self

    def __getstate__(self) -> Counts | None:
        return None if self._model is None else self.counts_

    def __setstate__(self, counts: Counts) -> None:
        self._take(counts)

    def tag(self, words: Iterable[str]) -> TaggedSentence:
        """Tag one sentence.

        Parameters
        ----------
        words : list of str

        Returns
        -------
        list of (word, tag)
            The tags that maximise P(tags, words), among each word's likeliest few.
        """
        return self._fitted().decode([as_list(words, "words", "strings")])[0]

    def tag_sents(self, sentences: Iterable[Iterable[str]]) -> list[TaggedSentence]:
        """Tag many sentences, each as `tag` would, and several times faster.

        Parameters
        ----------
        sentences : iterable of lists of str

        Returns
        -------
        list of lists of (word, tag)
        """
        model, tagged, batch, n_words = self._fitted(), [], [], 0
        for n, words in enumerate(as_list(sentences, "sentences", "lists of words")):
            batch.append(words if type(words) is list else as_list(words, f"sentence {n}", "words"))
            n_words += len(batch[-1])
            if n_words >= BATCH_WORDS:
                tagged += model.decode(batch)
                batch, n_words = [], 0
        return tagged + model.decode(batch)

    def accuracy(self, tagged_sentences: Iterable[Iterable[tuple[str, str]]]) -> float:
        """The share of the words that get the given tag.

        Parameters
        ----------
        tagged_sentences : iterable of lists of (word, tag)

        Returns
        -------
        float
            Between 0 and 1.
        """
        sentences, gold = unzip(tagged_sentences)
        found = (tag for sentence in self.tag_sents(sentences) for _, tag in sentence)
        return sum(a == b for a, b in zip(found, gold, strict=True)) / len(gold)

    def save(self, path: json_file.FilePath) -> None:
        """Write `counts_` as JSON, from which `hmmfast.load` rebuilds the same tagger.

        Parameters
        ----------
        path : str or path-like
        """
        self._fitted()
        json_file.write(path, "Tagger", self, {"counts": self.counts_._asdict()})

    def _fitted(self) -> Model:
        if self._model is None:
            raise ValueError("this Tagger is not fitted; call fit(tagged_sentences) first")
        return self._model
