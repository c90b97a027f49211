"""CSV and TSV, through Arrow. Every cell stays text, so that 007 and NA can be names."""

import csv
import functools
import itertools
import re
import weakref
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from hmmfast._cli import chunks
from hmmfast._cli.messages import CommandError, counted
from hmmfast._cli.readers.cells import Block, TableFile, as_text
from hmmfast._cli.readers.files import NOT_TEXT, DataFile
from hmmfast._cli.readers.hints import Hints
from hmmfast._cli.readers.layout import find_layout
from hmmfast._cli.readers.separators import squeezed

_HEAD_LINES, _LONGEST_LINE = 500, 2**20
_LONGEST_WAIT = 5  # seconds
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)


class DelimitedFile(TableFile):
    """A table as text."""

    def __init__(self, file: DataFile, hints: Hints) -> None:
        self._file, self.path = file, file.path
        with file.open() as (stream, _):
            text = file.text(stream)
            lines = [line for _ in range(_HEAD_LINES) if (line := text.readline(_LONGEST_LINE))]
        try:
            self._layout = layout = find_layout(self.path, lines, hints)
        except csv.Error as error:
            raise CommandError(self.path, f"is not a table: {error}") from None
        self.has_names, self.decimal_marks = layout.names is not None, layout.decimal_marks
        self.names = layout.names or [str(n + 1) for n in range(layout.n_columns)]
        self.first_row = layout.n_skipped + 1
        self._has_rows = any(line.strip() for line in lines[layout.n_skipped :])
        self._block_size = max(chunks.BLOCK_VALUES, 8 * sum(map(len, lines[:20])))

    def blocks(self, columns: list[int], work: str | None) -> Iterator[Block]:
        if not self._has_rows:
            return
        uneven = deque[Any]()  # the rows of another width, which Arrow passes over
        labels: list[str] = []  # the first cells of the last two rows
        next_row = self.first_row
        with (
            self._file.open(work) as (stream, show_progress),
            closing(self._batches(stream, uneven)) as batches,
        ):
            for batch in batches:
                passed = np.fromiter(self._passed_over(uneven, next_row + len(batch)), int)
                spanned = np.arange(next_row, next_row + len(batch) + len(passed))
                numbers, next_row = np.delete(spanned, passed - next_row), next_row + len(spanned)
                self._check_quotes(batch, numbers)
                self._check_trailing_cells(batch, numbers)
                if (filled := self._filled(batch)) is not None:
                    batch, numbers = batch.filter(filled), numbers[np.asarray(filled)]
                if len(batch):
                    last_row = numbers[-1]
                    labels = [*labels, *as_text(batch[0][-2:]).to_pylist()][-2:]
                    yield Block([batch[n] for n in columns], numbers)
                show_progress()
            list(self._passed_over(uneven, np.inf))
        is_label = 0 not in columns or len(columns) > 1
        if is_label and len(set(labels)) == 2 and _TOTAL.fullmatch(labels[1]):
            raise CommandError(self.path, "this is a row of totals; remove it", f"row {last_row}")

    def row_of_empty_cells(self) -> int | None:
        separator, found = self._layout.separator, None
        with self._file.open() as (stream, _):
            lines = itertools.islice(self._file.text(stream), self._layout.n_skipped, None)
            for number, line in enumerate(lines, self.first_row):
                if line.strip(f' \t\n"{separator}') or line.strip() == '""':
                    if found:
                        return found
                elif line.count(separator) == self._layout.width - 1:
                    found = found or number
        return None

    def _batches(self, stream: BinaryIO, uneven: deque[Any]) -> Generator[Any, None, None]:
        if self._layout.is_aligned:
            stream = self._file.as_utf8(stream, squeezed)
        elif not self._file.encoding.startswith("utf-8"):
            stream = self._file.as_utf8(stream)
        keys = [str(n) for n in range(self._layout.width)]
        reading = arrow_csv.ReadOptions(
            use_threads=False,
            block_size=self._block_size,
            skip_rows=self._layout.n_skipped,
            column_names=keys,
        )
        parsing = {
            "delimiter": self._layout.separator,
            "newlines_in_values": True,
            "ignore_empty_lines": False,  # they count in the rows' numbers
        }
        cells = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )

        def note(row: Any) -> str:
            uneven.append(row)
            return "skip"

        # A thread of Arrow's reads ahead, and may be the last to let go of `note` and of the
        # source, which holds it too. For that it needs the interpreter: if that is shutting down by
        # then, the process aborts or hangs. The buffer keeps Python's bytes from that thread.
        source = SimpleNamespace(read=stream.read, close=lambda: None, closed=False, note=note)
        released = SimpleQueue[Any]()
        _watcher = weakref.ref(note, released.put)
        try:
            yield from arrow_csv.open_csv(
                pa.input_stream(pa.PythonFile(source, "r"), buffer_size=2**12),
                reading,
                arrow_csv.ParseOptions(**parsing, invalid_row_handler=note),
                cells,
            )
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):  # a block in which no row ends
                raise CommandError(self.path, "a row never ends; close its quotes") from None
            if found := re.search(r"Row #(\d+).*invalid UTF8", str(error)):
                raise CommandError(self.path, NOT_TEXT, f"row {found[1]}") from None
            raise
        finally:
            del note, source
            with suppress(Empty):
                released.get(timeout=_LONGEST_WAIT)

    def _passed_over(self, uneven: deque[Any], stop: float) -> Iterator[int]:
        """The numbers of the uneven rows before `stop`, each of which must be blank."""
        while uneven and uneven[0].number < stop:
            row, stop = uneven.popleft(), stop + 1
            if row.text.strip(f' \t"{self._layout.separator}'):
                found = counted(row.actual_columns, "cell")
                cause = f"{row.text[:40]!r} has {found}, but the table has {row.expected_columns}"
                raise CommandError(self.path, cause, f"row {row.number}")
            yield row.number

    def _check_quotes(self, batch: Any, numbers: Any) -> None:
        """A quotation mark that isn't closed would silently take the next rows into its cell."""
        for column in batch.columns:
            if b"\n" in bytes(column.buffers()[2] or b""):
                n_separators = pc.count_substring(column, self._layout.separator)
                holds_a_row = pc.greater_equal(n_separators, batch.num_columns - 1)
                is_open = pc.and_(pc.match_substring(column, "\n"), holds_a_row)
                if (index := pc.index(is_open, True).as_py()) >= 0:
                    cause = "a quoted cell runs on over what look like rows; close its quotes"
                    raise CommandError(self.path, cause, f"row {numbers[index]}")

    def _check_trailing_cells(self, batch: Any, numbers: Any) -> None:
        for column in batch.columns[len(self.names) :]:
            if (index := pc.index(pc.not_equal(as_text(column), ""), True).as_py()) >= 0:
                cause = f"{column[index].as_py()!r} is beyond the table's last column"
                raise CommandError(self.path, cause, f"row {numbers[index]}")

    def _filled(self, batch: Any) -> Any:
        """Which rows aren't blank, or None if none is. In a lone column, "" is an empty cell."""
        if batch.num_columns == 1:
            filled = pc.invert(pc.utf8_is_space(batch[0])).fill_null(False)
            return None if pc.all(filled).as_py() else filled
        masks = []
        for column in batch.columns:
            masks.append(pc.not_equal(as_text(column), ""))
            if pc.all(masks[-1]).as_py():
                return None
        return functools.reduce(pc.or_, masks)
