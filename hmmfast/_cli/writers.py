"""Writing tables: CSV, TSV, BED and Parquet, whole or not at all."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from xopen import xopen

from hmmfast._cli.messages import CommandError, listed
from hmmfast._cli.readers.files import COMPRESSED, STDIN, bare_name
from hmmfast._cli.readers.folders import PARQUET
from hmmfast._model.replacing import replacing

TABLES = (".csv", ".tsv", ".parquet")
TEXT, INTEGER, REAL = pa.string(), pa.int64(), pa.float64()
_SYNONYMS = {"": ".csv", ".txt": ".csv", ".tab": ".tsv", ".pq": ".parquet"}
_ROW_GROUP = 2**17


def check_output(path: Path | None, inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, a path that would replace another file in use or can't be made."""
    if path is None:
        return
    for other in filter(None, inputs):
        if other == STDIN and not (other := Path("/dev/stdin")).is_file():
            continue
        is_parquet = path.suffix.lower() in PARQUET
        if is_parquet and other.is_dir() and path.resolve().is_relative_to(other.resolve()):
            raise CommandError(path, f"would become part of {other}; choose another output")
        exist = path.exists() and other.exists()
        if path.samefile(other) if exist else path.resolve() == other.resolve():
            raise CommandError(path, "is already in use by this command; choose another output")
    if path.is_dir():
        raise CommandError(path, "is a folder; name a file to write")
    if not path.parent.is_dir():
        raise CommandError(path, f"there is no folder {path.parent}")


def output_format(path: Path | None, formats: Collection[str]) -> str:
    """Which of the formats the file's name asks for."""
    if path is None:
        return ".csv"
    suffix = bare_name(path).suffix.lower()
    if (found := _SYNONYMS.get(suffix, suffix)) not in formats:
        raise CommandError(path, f"this command writes {listed(formats)}, not {suffix}")
    return found


@contextmanager
def output_file(path: Path | None) -> Iterator[Any]:
    """A binary file that appears only once it is complete, or else standard output."""
    if path is None:
        yield sys.stdout.buffer
        return
    with replacing(path) as file:
        if (suffix := path.suffix.lower()) in COMPRESSED:
            with xopen(file, "wb", 4, threads=0, format=suffix[1:]) as compressed:
                yield compressed
        else:
            yield file


@contextmanager
def table_writer(
    path: Path | None, kind: str, fields: dict[str, Any]
) -> Iterator[Callable[..., None]]:
    """A function that takes a column for each of the fields, and appends those rows."""
    schema = pa.schema(fields)
    with ExitStack() as stack:
        file = stack.enter_context(output_file(path))
        writer = _Parquet(file, schema) if kind == ".parquet" else _Text(file, schema, kind)
        if isinstance(writer, _Parquet):
            stack.callback(writer.close)
        yield lambda *columns: writer.write(pa.record_batch(list(columns), schema=schema))
        writer.flush()


class _Parquet:
    def __init__(self, file: Any, schema: Any) -> None:
        import pyarrow.parquet as pq

        repeating = [name for name in schema.names if name in ("sequence", "state", "best", "tag")]
        self._writer = pq.ParquetWriter(file, schema, use_dictionary=repeating)
        self._waiting: list[Any] = []
        self.close = self._writer.close

    def write(self, batch: Any) -> None:
        self._waiting.append(batch)
        if sum(map(len, self._waiting)) >= _ROW_GROUP:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting = []


class _Text:
    """Arrow's CSV writer quotes all text or none, so the lines are joined here."""

    def __init__(self, file: Any, schema: Any, kind: str) -> None:
        self._file, self._is_bed = file, kind == ".bed"
        self._separator = "," if kind == ".csv" else "\t"
        # Held back, so that an error in the first rows leaves standard output empty.
        self._header = b"" if self._is_bed else self._lines([pa.array([n]) for n in schema.names])

    def write(self, batch: Any) -> None:
        self.flush()
        if len(batch):
            self._file.write(self._lines(batch.columns))

    def flush(self) -> None:
        self._file.write(self._header)
        self._header = b""

    def _lines(self, columns: list[Any]) -> Any:
        cells = [self._escaped(c) if c.type == TEXT else c.cast(TEXT) for c in columns]
        lines = pc.binary_join_element_wise(*cells, self._separator, null_handling="replace")
        all_lines = pa.ListArray.from_arrays([0, len(lines) + 1], pa.concat_arrays([lines, _END]))
        return pc.binary_join(all_lines, "\n")[0].as_buffer()

    def _escaped(self, text: Any) -> Any:
        if not pc.any(pc.match_substring_regex(text, r'^[-=+@]|[,"\t\r\n]')).as_py():
            return text
        if self._is_bed:  # which has no quoting
            return pc.replace_substring_regex(text, r"[\t\r\n]", " ")
        # An apostrophe keeps a spreadsheet from running text as a formula. Numbers are harmless.
        is_formula = pc.and_not(
            pc.match_substring_regex(text, r"^[-=+@\t\r]"),
            pc.match_substring_regex(text, r"^(-[0-9]+(\.[0-9]+)?|[-=+@])$"),
        )
        text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        is_special = pc.match_substring_regex(text, f'[{self._separator}"\r\n]')
        return pc.if_else(is_special, quoted, text)


_END = pa.array([""])
