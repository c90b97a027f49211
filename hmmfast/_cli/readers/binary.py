"""Tables whose cells have types: Parquet, through Arrow, and NumPy's .npy."""

import math
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hmmfast._cli import chunks
from hmmfast._cli.messages import CommandError, counted, listed, progress, say
from hmmfast._cli.readers.cells import Block, TableFile
from hmmfast._cli.readers.files import DataFile, blamed
from hmmfast._cli.readers.folders import parquet_parts, partition_keys

_BYTES = (
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_fixed_size_binary,
    pa.types.is_binary_view,
)


class _CountedFile(TableFile):
    """A format that knows its number of rows."""

    n_rows: int

    def _numbered(self, parts: Iterator[list[Any]], work: str | None) -> Iterator[Block]:
        row = 1
        with blamed(self.path), progress(work, self.n_rows, " rows") as bar:
            for columns in parts:
                yield Block(columns, range(row, row := row + len(columns[0])))
                bar.update(len(columns[0]))


class ParquetFiles(_CountedFile):
    """A Parquet file, or a folder of them."""

    def __init__(self, data: DataFile | Path) -> None:
        self._data = data  # which may own a temporary file
        if isinstance(data, DataFile):
            data.unpack()
            self.path, self._parts = data.path, {data.location: dict[str, str | None]()}
        else:
            self.path = data.resolve() if data.name in ("", "..") else data
            self._parts = {part: partition_keys(data, part) for part in parquet_parts(data)}
            say(f"{data} has {counted(len(self._parts), 'file')}, read in the order of their names")
        self.n_rows, schemas = 0, []
        for part, keys in self._parts.items():
            with blamed(part if data is self.path else self.path), _opened(part) as file:
                self.n_rows += file.metadata.num_rows
                schemas.append(schema := file.schema_arrow)
            names = [*schema.names, *(key for key in keys if key not in schema.names)]
            if len(schemas) == 1:
                self.names = names
            elif sorted(names) != sorted(self.names):
                cause = f"has the columns {listed(names)}, but others have {listed(self.names)}"
                raise CommandError(part, cause)
        self._types = {}
        if any(schema != schemas[0] for schema in schemas):  # as for integers with a gap in one
            with blamed(self.path):
                shared = pa.unify_schemas(schemas, promote_options="permissive")
            self._types = dict(zip(shared.names, shared.types, strict=True))

    def blocks(self, columns: list[int], work: str | None) -> Iterator[Block]:
        names = [self.names[n] for n in columns]
        if twice := [name for name in names if self.names.count(name) > 1]:
            raise CommandError(self.path, f"has more than one column {twice[0]!r}")
        return self._numbered(self._batches(names), work)

    def _batches(self, names: list[str]) -> Iterator[list[Any]]:
        size = max(1, chunks.BLOCK_VALUES // 2 // len(names))
        for part, keys in self._parts.items():
            with _opened(part) as file:
                stored = [name for name in names if name in file.schema_arrow.names]
                for batch in filter(len, file.iter_batches(size, columns=stored)):
                    yield [self._column(batch, name, keys) for name in names]

    def _column(self, batch: Any, name: str, keys: dict[str, str | None]) -> Any:
        if name not in batch.schema.names:
            return pa.repeat(pa.scalar(keys[name], pa.string()), len(batch))
        return _plain(batch[name].cast(self._types[name]) if self._types else batch[name])


def _opened(path: Path) -> Any:
    import pyarrow.parquet as pq

    # Without these settings a whole row group is held, however large.
    return pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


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


class NpyFile(_CountedFile):
    """An array of shape (T,), (T, D) or (N, T, D), or one with named fields."""

    def __init__(self, file: DataFile) -> None:
        file.unpack()
        self._file = file
        self.path = path = file.path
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
        return np.load(self._file.location, mmap_mode="r", allow_pickle=False)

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
