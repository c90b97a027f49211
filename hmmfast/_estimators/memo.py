"""Remembering a model's checked parameters, since checking costs more than scoring 20 steps."""

import pickle
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

Result = TypeVar("Result")

# Kept outside the models, whose attributes are pickled, copied and compared by other packages.
_entries: dict[int, tuple[list[Any], Any]] = {}


def remembered(model: object, names: tuple[str, ...], compute: Callable[[], Result]) -> Result:
    """`compute()`, or its last result if the model's attributes `names` hold the same bytes."""
    key = id(model)
    entry = _entries.get(key)
    if entry is not None and entry[0] == _fingerprint(model, names):
        result: Result = entry[1]
        return result
    result = compute()
    if entry is None:
        weakref.finalize(model, _entries.pop, key, None)
    _entries[key] = (_fingerprint(model, names), result)
    return result


def _fingerprint(model: object, names: tuple[str, ...]) -> list[Any]:
    marks: list[Any] = []
    for name in names:
        value = getattr(model, name, None)
        if type(value) is np.ndarray:
            marks.append((value.shape, value.dtype, value.tobytes()))
        elif value is None or isinstance(value, (int, str, np.integer)):
            marks.append(value)
        else:
            marks.append(pickle.dumps(value))
    return marks
