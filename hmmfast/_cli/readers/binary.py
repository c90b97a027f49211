"""Tables whose cells have types: Parquet, through Arrow, and NumPy's .npy."""

import math
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hmmfast._cli import chunks
from hmmfast._cli.messages import CommandError, progress
from hmmfast._cli.readers.cells import Block, TableFile
from hmmfast._cli.readers.files import Input, blamed, is_gzipped

_BYTES = (
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
    pa.types.is_binary_view,
)


class _RandomAccessFile(TableFile):
    """A format that can't be read from front to back, so that gzip has to be undone first."""

    n_rows: int

    def __init__(self, path: Path) -> None:
        self.path = self._unzipped = path
        with blamed(path):
            if is_gzipped(path):
                self._folder = tempfile.TemporaryDirectory(prefix="hmmfast-")
                self._unzipped = Path(self._folder.name, "data")
                with self._unzipped.open("wb") as copy:
                    shutil.copyfileobj(Input(path).stream, copy)

    def _numbered(self, parts: Iterator[list[Any]], work: str | None) -> Iterator[Block]:
        row = 1
        with blamed(self.path), progress(work, self.n_rows, " rows") as bar:
            for columns in parts:
                yield Block(columns, range(row, row := row + len(columns[0])))
                bar.update(len(columns[0]))


class ParquetFile(_RandomAccessFile):
    """A Parquet file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with blamed(path):
            # Without these settings a whole row group is held, however large.
            self._file = pq.ParquetFile(self._unzipped, buffer_size=2**20, pre_buffer=False)
        self.names, self.n_rows = self._file.schema_arrow.names, self._file.metadata.num_rows

    def blocks(self, columns: list[int], work: str | None) -> Iterator[Block]:
        names = [self.names[n] for n in columns]
        if twice := [name for name in names if self.names.count(name) > 1]:
            raise CommandError(self.path, f"has more than one column {twice[0]!r}")
        size = max(1, chunks.BLOCK_VALUES // 2 // len(names))
        batches = self._file.iter_batches(size, columns=names)
        return self._numbered(([_plain(batch[name]) for name in names] for batch in batches), work)


def _plain(column: Any) -> Any:
    """The column in a type that Arrow's functions take, with text for UUIDs and other bytes."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_uuid = getattr(column.type, "extension_name", None) == "arrow.uuid"
    column = getattr(column, "storage", column)
    if pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if not any(is_kind(column.type) for is_kind in _BYTES):
        return column
    encoded = column.cast(pa.binary()).dictionary_encode()
    texts = [
        str(uuid.UUID(bytes=value)) if is_uuid else value.decode(errors="backslashreplace")
        for value in encoded.dictionary.to_pylist()
    ]
    return pa.array(texts, pa.string()).take(encoded.indices)


class NpyFile(_RandomAccessFile):
    """An array of shape (T,), (T, D) or (N, T, D), or one with named fields."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with blamed(path):
            array = self._mapped()
        if not array.size:
            raise CommandError(path, f"has no rows of data: its shape is {array.shape}")
        fields = array.dtype.names
        if not 1 <= array.ndim <= (1 if fields else 3) or array.dtype.kind == "c":
            cause = f"holds {array.dtype} in the shape {array.shape}"
            raise CommandError(path, f"{cause}, not real numbers as (T,), (T, D) or (N, T, D)")
        self.has_names = bool(fields)
        width = array.shape[-1] if array.ndim > 1 else 1
        self.names = list(fields or map(str, range(1, width + 1)))
        self.n_rows = math.prod(array.shape[: max(1, array.ndim - 1)])
        if array.ndim == 3:
            self.sequence_column = width
            self.names.append("sequence")

    def _mapped(self) -> Any:
        return np.load(self._unzipped, mmap_mode="r", allow_pickle=False)

    def blocks(self, columns: list[int], work: str | None) -> Iterator[Block]:
        size = max(1, chunks.BLOCK_VALUES // len(self.names))
        starts = range(0, self.n_rows, size)
        return self._numbered((self._part(columns, start, start + size) for start in starts), work)

    def _part(self, columns: list[int], start: int, stop: int) -> list[Any]:
        array = self._mapped()  # anew for each part, so that the pages read don't stay resident
        if array.ndim == 3:
            sequences, steps = np.divmod(np.arange(start, min(stop, self.n_rows)), array.shape[1])
            parts = [
                sequences if n == self.sequence_column else array[sequences, steps, n]
                for n in columns
            ]
        elif self.has_names:
            parts = [array[self.names[n]][start:stop] for n in columns]
        else:
            parts = [array.reshape(len(array), -1)[start:stop, n] for n in columns]
        return [pa.array(part.astype(_native(part.dtype))) for part in parts]


def _native(dtype: Any) -> Any:
    return np.float64 if dtype.kind == "f" else dtype.newbyteorder("=")
