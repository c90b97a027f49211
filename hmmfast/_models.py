"""The top-level functions that take or give models. They import the estimators when called."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file, as a model's ``save`` or a person wrote it. Nothing in it is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator or hmmfast.tagging.Tagger
        With ``columns_`` and ``alphabet_`` if the file has them.

    Raises
    ------
    ValueError
        If the file is damaged, of a newer format, or describes no valid model.
    """
    from hmmfast import _model_file

    name = os.fspath(path)
    try:
        kind, sections, labels = _model_file.read(path)
        model = _rebuild(kind, sections, labels)
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise ValueError(f"Cannot load {name}: {error}") from None
    vars(model).update(labels)
    return model


def _rebuild(kind: Any, sections: dict[str, Any], labels: dict[str, list[str]]) -> Any:
    if kind == "Tagger":
        from hmmfast._model_file import fields
        from hmmfast.tagging import Counts, Tagger

        counts = fields("the file", sections, ["counts"])["counts"]
        return Tagger.from_counts(Counts(**fields('"counts"', counts, Counts._fields)))

    from hmmfast import hmm, vhmm
    from hmmfast._estimators import saving

    if not isinstance(kind, str) or kind not in saving.KEYS:
        raise ValueError(f'"model" must be {", ".join(saving.KEYS)} or Tagger, not {kind!r:.40}')
    return saving.rebuild(getattr(hmm if kind in hmm.__all__ else vhmm, kind), sections, labels)


def score_models(
    models: Iterable[Any], X: Any, lengths: ArrayLike | None = None
) -> NDArray[np.float64]:
    """Compute log P(sequence given model) for each sequence and each model.

    The sequences are checked and laid out once. The models may differ in kind and in size.

    Parameters
    ----------
    models : iterable of estimators
    X : array_like of shape (n_samples, n_features), or list of such arrays
        The sequences, end to end or one an entry.
    lengths : array_like of shape (n_sequences,), optional
        The lengths of sequences that lie end to end. By default there is one sequence.

    Returns
    -------
    ndarray of shape (n_sequences, n_models)
        ``-inf`` where a model makes a sequence impossible. ``argmax(axis=1)`` classifies.
    """
    from hmmfast._estimators.inputs import as_batch

    if not isinstance(models, Iterable):
        raise TypeError(f"models must be a list of estimators, not a {type(models).__name__}")
    models, batch = list(models), as_batch(X, lengths)
    scores = np.empty((len(models), len(batch.lengths)))
    for n, model in enumerate(models):
        if not hasattr(model, "score_sequences"):
            raise TypeError(f"models[{n}] must be an hmmfast estimator, not {model!r:.60}")
        try:
            scores[n] = model.score_sequences(batch)
        except ValueError as error:
            error.add_note(f"This is about models[{n}].")
            raise
    return scores.T
