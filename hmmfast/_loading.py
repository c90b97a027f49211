"""Opening a model file, whatever kind of model it holds."""

import importlib
import os
from typing import Any

from hmmfast._model import json_file


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model file, as a model's ``save`` or a person wrote it. Nothing in it is executed.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator or hmmfast.tagging.Tagger
        With ``columns_``, ``alphabet_``, ``sequence_column_`` and ``time_column_`` if the file has
        them.

    Raises
    ------
    ValueError
        If the file is damaged, of a newer format, or describes no valid model.
    """
    model = load_for_inference(path)
    importlib.import_module(type(model).__module__)  # that of an estimator brings in scikit-learn
    return model


def load_for_inference(path: str | os.PathLike[str]) -> Any:
    """As `load`, but an estimator may lack the methods that it inherits from scikit-learn."""
    name = os.fspath(path)
    try:
        kind, sections, labels = json_file.read(path)
        model = _rebuild(kind, sections, labels)
    except (ValueError, TypeError, IndexError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {name}: {error}") from None
    vars(model).update(labels)
    return model


def _rebuild(kind: Any, sections: dict[str, Any], labels: dict[str, Any]) -> Any:
    if kind == "Tagger":
        from hmmfast.tagging import Counts, Tagger

        counts = json_file.fields("the file", sections, ["counts"])["counts"]
        return Tagger.from_counts(Counts(**json_file.fields('"counts"', counts, Counts._fields)))

    if kind == "HMM":
        from hmmfast._model import hmm_file
        from hmmfast._model.hmm import HMM

        json_file.fields("the file", {name[:-1]: None for name in labels}, (), ["time_column"])
        return hmm_file.rebuild(HMM, sections)

    from hmmfast._hmmlearn import saving

    if not isinstance(kind, str) or kind not in saving.KEYS:
        raise ValueError(
            f'"model" must be HMM, {", ".join(saving.KEYS)} or Tagger, not {kind!r:.40}'
        )
    return saving.rebuild(saving.class_named(kind), sections, labels)
