"""`fit --by`: the sequences of each value of a column, and the file for its model."""

import hashlib
import re
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.readers.table import AFTER_GROUP
from hmmfast._inference.batch import Array, Batch

#: What some system forbids in a file's name or hides it for, and the mark of an escape.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|%]|^[.~]')
_LONGEST_NAME = 200  # bytes


def sequences_by_value(data: Chunk) -> dict[str, list[int]]:
    """In the order in which the values first appear."""
    groups: dict[str, list[int]] = {}
    for n, name in enumerate(data.names.to_pylist()):
        groups.setdefault(name.partition(AFTER_GROUP)[0], []).append(n)
    return groups


def batches(rows: Array, lengths: Array, groups: dict[str, list[int]]) -> list[Batch]:
    """The rows of each group."""
    each = np.split(rows, lengths.cumsum()[:-1])
    return [Batch(np.concatenate([each[n] for n in own]), lengths[own]) for own in groups.values()]


def model_paths(folder: Path, values: list[str]) -> list[Path]:
    """Distinct files inside the folder, even where the system ignores letter case."""
    stems = [_UNSAFE.sub(lambda found: f"%{ord(found[0]):02X}", value) for value in values]
    keys = [unicodedata.normalize("NFC", stem).casefold() for stem in stems]
    counts, paths = Counter(keys), []
    for value, stem, key in zip(values, stems, keys, strict=True):
        if counts[key] > 1 or len(stem.encode()) > _LONGEST_NAME:
            short = stem.encode()[:_LONGEST_NAME].decode(errors="ignore")
            stem = f"{short}%%{hashlib.sha256(value.encode()).hexdigest()[:10]}"
        paths.append(folder / f"{stem}.json")
    return paths
