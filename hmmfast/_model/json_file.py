"""The JSON of a model file, whatever the model: its version, its limits and its layout.

``docs/model-files.md`` is the specification. Every release reads every earlier format, so a key
that has been written once keeps its name and its meaning.
"""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from hmmfast._model.decompressing import decompressed
from hmmfast._model.replacing import FilePath as FilePath
from hmmfast._model.replacing import replacing

FORMAT = 2
MAX_BYTES = 256 << 20
#: Text that a model may carry, as attributes such as ``columns_``. All but one are lists.
LABELS = ("columns", "alphabet", "sequence_column", "time_column")

Document = dict[str, Any]

_TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB for a model file"
_ONE_LINE = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def write(path: FilePath, kind: str, model: object, sections: Document, version: int = 1) -> None:
    """Save a model's sections and labels, whole or not at all."""
    labels = {
        key: _checked_labels(key, getattr(model, f"{key}_"))
        for key in LABELS
        if getattr(model, f"{key}_", None) is not None
    }
    content = bytearray()
    for piece in _layout({"format": version, "model": kind, **labels, **sections}):
        # UTF-8 has no lone surrogates, and Python's escape for one is also JSON's.
        content += piece.encode("utf-8", "backslashreplace")
        if len(content) >= MAX_BYTES:
            raise ValueError(f"The model is {_TOO_LARGE}; use pickle")
    with replacing(path) as file:
        file.write(content + b"\n")


def read(path: FilePath) -> tuple[Any, Document, Document]:
    """A file's kind of model, its sections, and its labels by attribute."""
    with Path(path).open("rb") as file, decompressed(file) as stream:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_BYTES or len(content := stream.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ValueError(f"it is {_TOO_LARGE}")
    try:
        document = json.loads(content, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"it is not JSON, or has been cut short ({error})") from None
    except RecursionError:
        raise ValueError("it is nested too deeply to be a model file") from None
    if not isinstance(document, dict) or "format" not in document:
        raise ValueError('it is not a model file, which is a JSON object with a "format"')
    version = document.pop("format")
    if type(version) is not int or version < 1:
        raise ValueError(f'"format" must be a whole number such as 1, not {version!r:.40}')
    if version > FORMAT:
        raise ValueError(
            f"its format, {version}, is newer than this release's, {FORMAT}; upgrade hmmfast"
        )
    labels = {
        f"{key}_": _checked_labels(key, document.pop(key)) for key in LABELS if key in document
    }
    return document.pop("model", None), document, labels


def fields(
    name: str, section: Any, required: Collection[str], optional: Collection[str] = ()
) -> Document:
    """A JSON object with just these keys: one that is ignored would silently change the model."""
    if not isinstance(section, dict):
        raise ValueError(f"{name} must be a JSON object, not {section!r:.40}")
    known = [*required, *optional]
    for key in section:
        if key not in known:
            raise ValueError(f"{name} has the unknown key {key!r:.40}; it takes {', '.join(known)}")
    for key in required:
        if key not in section:
            raise ValueError(f"{name} lacks {key!r}")
    return section


def _checked_labels(key: str, labels: Any) -> str | list[str]:
    if key == "sequence_column":
        if not isinstance(labels, str):
            raise ValueError(f"{key} must be a string, not {labels!r:.60}")
        return labels
    if isinstance(labels, Collection) and not isinstance(labels, str | dict | set):
        texts = list(labels)
        if all(isinstance(text, str) for text in texts) and len(set(texts)) == len(texts):
            if key == "time_column" and len(texts) > 2:
                raise ValueError(f"{key} must name one column, or two, not {texts!r:.60}")
            return texts
    raise ValueError(f"{key} must be a list of distinct strings, not {labels!r:.60}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> Document:
    document = dict(pairs)
    if len(document) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r:.40} is given twice")
    return document


def _layout(value: Any, indent: str = "\n") -> Iterator[str]:
    """JSON with a key or a matrix's row a line. Python writes the digits that give a float back."""
    if isinstance(value, dict) and value:
        brackets, items = (
            "{}",
            ((f"{_ONE_LINE.encode(key)}: ", item) for key, item in value.items()),
        )
    elif isinstance(value, np.ndarray) and value.ndim > 1:
        brackets, items = "[]", (("", row) for row in value)
    else:
        yield _ONE_LINE.encode(value.tolist() if isinstance(value, np.ndarray) else value)
        return
    yield brackets[0]
    for n, (label, item) in enumerate(items):
        yield f"{',' if n else ''}{indent}  {label}"
        yield from _layout(item, indent + "  ")
    yield indent + brackets[1]
