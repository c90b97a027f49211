"""A table of any format as sequences, with one row per step."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError
from hmmfast._cli.readers import clues, order
from hmmfast._cli.readers.cells import (
    Block,
    CellError,
    Column,
    TableFile,
    as_numbers,
    as_symbols,
    as_text,
)
from hmmfast._cli.readers.files import bare_name, blamed
from hmmfast._cli.readers.known import TIMES, Known, Reading
from hmmfast._cli.readers.roles import Roles
from hmmfast._cli.readers.times import Clock, Times
from hmmfast._cli.readers.timing import Timing, day_or_month, is_typed, surveyed
from hmmfast._cli.symbols import alphabet_of
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import Alphabet
from hmmfast._model.inputs import in_days
from hmmfast._parts.domains import COUNTS, REAL, Interval

#: In the name of a sequence, what follows its value of `fit --by`.
AFTER_GROUP = "\0"
Parser = Callable[[Column], Array]


class Table:
    """A table, with the roles of its columns."""

    def __init__(self, file: TableFile, args: Namespace, known: Known) -> None:
        self.path, self._file, self._blank_rows = file.path, file, args.blank_rows
        self.roles = Roles(file, args, known)

    @property
    def columns(self) -> list[str]:
        """The names of the observations."""
        return self.roles.names(self.roles.observed)

    def to_remember(self) -> Known:
        """For a model file. The columns of a file with no header count only if some are unused."""
        roles, times = self.roles, self.times()
        namer = roles.group if roles.sequence is None else roles.sequence
        is_own = namer is not None and namer != self._file.sequence_column
        return Known(
            self.columns if self._file.has_names or roles.unused() or roles.times else (),
            sequence_column=roles.names([namer or 0])[0] if is_own else None,
            time_column=times.names if times and not times.is_incidental else (),
        )

    @cached_property
    def _timing(self) -> Timing:
        return Timing(self.path, self.roles, self._one_column)

    def times(self) -> Times | None:
        """Its time column, once the observations have been chosen."""
        return self._timing.times

    def holds_text(self) -> list[bool]:
        """Which observations are something other than numbers."""
        with blamed(self.path):
            return [clues.kind(own) == "text" for own in self.roles.sample(self.roles.observed, 4)]

    def alphabet(self, n: int = 0) -> Alphabet:
        """That of the nth column of observations."""
        counts = Counter[str]()
        for cells in self.roles.cells(self.roles.observed[n]):
            with blamed(self.path):
                texts, numbers = pc.value_counts(cells).flatten()
            for text, number in zip(as_text(texts).to_pylist(), numbers.to_pylist(), strict=True):
                counts[text] += number
        if len(counts) > max(50, counts.total() / 2):
            cause = f"most cells of {self.columns[n]!r} differ, so they are no symbols"
            raise CommandError(self.path, f"{cause}; a table needs a row for each step")
        return alphabet_of(counts)

    def read(
        self, work: str, readings: Sequence[Reading], *, labelled: bool = False
    ) -> Iterator[Chunk]:
        """The observations and then the inputs, each as its reading says, in the order of time."""
        roles, timing = self.roles, self._timing
        arrangement = timing.arrangement
        has_names = (
            roles.sequence not in (None, self._file.sequence_column) or roles.group is not None
        )
        if has_names and not timing.is_surveyed:
            arrangement = surveyed(partial(self._in_file_order, "finding the sequences", []))[1]
        parsers = [
            (column, self._parser(column, reading, len(readings) > 1))
            for column, reading in zip(roles.observed + roles.inputs, readings, strict=True)
        ]
        labels = timing.times.places if labelled and timing.times else []
        # In a table of times or of sequences, a blank row is a step only if the user says so.
        may_be_steps = self._blank_rows == "missing" or not (timing.is_surveyed or self._namers())
        blocks = self._in_file_order(work, parsers, labels, may_add_steps=may_be_steps)
        return arrangement.applied(blocks) if arrangement else blocks

    def _parser(self, column: int, reading: Reading, is_one_of_several: bool) -> Parser:
        if isinstance(reading, Alphabet):
            return partial(_symbols, alphabet=reading, as_floats=is_one_of_several)
        if reading is TIMES:
            times, marks = self.times(), self.roles.marks
            is_same = times and times.places[0] == column
            clock = times.clock if times and is_same else Clock(self.roles.cells(column), marks)
            if len(clock.forms) > 1:  # the model goes by the gaps, and not just by the order
                raise day_or_month(self.path, *self.roles.names([column]))
            return lambda cells: in_days(clock.read(cells)).astype(np.float64)
        return partial(_numbers, marks=self.roles.marks, support=reading)

    def _one_column(self, column: int, parse: Parser) -> Iterator[Chunk]:
        return self._in_file_order("ordering the rows", [(column, parse)])

    def _namers(self) -> list[int]:
        """The columns that say which sequence a row belongs to."""
        return [n for n in (self.roles.group, self.roles.sequence) if n is not None]

    def _in_file_order(
        self,
        work: str,
        parsers: list[tuple[int, Parser]],
        labels: Sequence[int] = (),
        *,
        may_add_steps: bool = False,
    ) -> Iterator[Chunk]:
        namers = self._namers()
        columns = list(dict.fromkeys([*(n for n, _ in parsers), *labels, *namers]))
        blocks, last = self._file.blocks(columns, work), None
        for block in self._with_blank_rows(blocks) if may_add_steps else blocks:
            cells = dict(zip(columns, block.columns, strict=True))
            values = [self._parsed(block, n, cells[n], parse) for n, parse in parsers]
            rows = np.empty((len(block.row_numbers), 0))
            if values:
                rows = values[0][:, None] if len(values) == 1 else np.column_stack(values)
            names, lengths = self._runs(block, {n: cells[n] for n in namers})
            times = [cells[n] if is_typed(cells[n]) else as_text(cells[n]) for n in labels]
            yield Chunk(names, rows, lengths, names[0].as_py() == last, times)
            last = names[-1].as_py()
        if last is None:
            raise CommandError(self.path, "has no rows of data")

    def _runs(self, block: Block, namers: dict[int, Column]) -> tuple[Column, Array]:
        """The names and the lengths of the block's sequences."""
        names, lengths = pa.array([bare_name(self.path).stem]), np.array([len(block.row_numbers)])
        for n, cells in namers.items():
            with blamed(self.path):
                names, lengths = order.runs(cells)
            if (nameless := pc.index(names, "").as_py()) >= 0:
                row = block.row_numbers[lengths[:nameless].sum()]
                role = "sequence column" if n == self.roles.sequence else "column"
                cause = f"the {role} {self._file.names[n]!r} is empty"
                raise CommandError(self.path, cause, f"row {row}")
        if len(namers) > 1:
            texts = map(as_text, namers.values())
            return order.runs(pc.binary_join_element_wise(*texts, AFTER_GROUP))
        return names, lengths

    def _with_blank_rows(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Put back the blank rows among the data, if they are steps with no observation."""
        next_row, meaning = self._file.first_row, self._blank_rows
        for block in blocks:
            spanned = range(next_row, next_row := block.row_numbers[-1] + 1)
            if len(spanned) > len(block.row_numbers):
                meaning = meaning or self._meaning_of_blank_rows()
                if meaning == "missing":
                    places = pc.index_in(np.asarray(spanned), pa.array(block.row_numbers))
                    self._check_has_place(spanned[pc.index(places.is_null(), True).as_py()])
                    block = Block([cells.take(places) for cells in block.columns], spanned)
            yield block

    def _check_has_place(self, row: int) -> None:
        """A blank row is placed only by its neighbours, so they must be one sequence, in order."""
        times = self.times()
        if namers := self._namers():
            lack, column = "belongs to no sequence", self.roles.names(namers)[-1]
        elif times and len(times.names) == 2:
            lack, column = "has no interval", times.names[0]
        elif times and self._timing.arrangement:
            lack, column = "has no place once the rows are in time order", times.names[0]
        else:
            return
        cause = f"this blank row {lack}; fill in its {column!r}, or pass --blank-rows skip"
        raise CommandError(self.path, cause, f"row {row}")

    def _meaning_of_blank_rows(self) -> str:
        """A spreadsheet saves a step with no observation just as it saves a row left for space."""
        others = self.roles.unused()
        names = [self.roles.folded[n] for n in others]
        if any(map(clues.marks_steps, names, self.roles.sample(others, 1) if others else [])):
            return "skip"
        if not (row := self._file.row_of_empty_cells()):
            return "skip"
        cause = "this blank row could be a step with no observation"
        raise CommandError(self.path, f"{cause}; pass --blank-rows missing or skip", f"row {row}")

    def _parsed(self, block: Block, column: int, cells: Column, parse: Parser) -> Array:
        try:
            if pa.types.is_nested(cells.type):
                raise CellError(0, f"this is a {cells.type}; a table needs a row for each step")
            return parse(cells)
        except CellError as error:
            (name,) = self.roles.names([column])
            place = f"row {block.row_numbers[error.index]}, column {name!r}"
            raise CommandError(self.path, error.cause, place) from None


def _symbols(cells: Column, alphabet: Alphabet, as_floats: bool) -> Array:
    codes = as_symbols(cells, alphabet)
    return np.where(codes < 0, np.nan, codes) if as_floats else codes


def _numbers(cells: Column, marks: str, support: Interval) -> Array:
    numbers = as_numbers(cells, marks)
    if support != REAL and (wrong := support.excludes(numbers) & (numbers == numbers)).any():
        cell = cells[wrong.argmax()]
        cause = f"can't be modelled: the values must be {support.description}"
        cause = "is not a count (0, 1, 2…)" if support == COUNTS else cause
        raise CellError(wrong.argmax(), f"{cell} {cause}")
    return numbers
