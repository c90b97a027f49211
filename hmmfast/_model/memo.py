"""Remembering a model's checked parameters, since checking costs more than scoring 20 steps."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

from hmmfast._kernels.attributes import Snapshot

Result = TypeVar("Result")

# Kept outside the models, whose attributes are pickled, copied and compared by other packages.
_entries: dict[int, tuple[Snapshot, Any]] = {}


def remembered(model: object, names: tuple[str, ...], compute: Callable[[], Result]) -> Result:
    """`compute()`, or its last result if the model's attributes `names` hold the same bytes."""
    key = id(model)
    entry = _entries.get(key)
    if entry is not None and entry[0].matches(model):
        result: Result = entry[1]
        return result
    result = compute()
    if entry is None:
        weakref.finalize(model, _entries.pop, key, None)
    _entries[key] = (Snapshot(model, names), result)
    return result
