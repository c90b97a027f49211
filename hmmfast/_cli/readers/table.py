"""A table of any format as sequences: a row a step, and perhaps a column that names sequences."""

import itertools
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.chunks import Chunk, alone
from hmmfast._cli.messages import CommandError, counted, listed, say
from hmmfast._cli.readers import grouping, roles
from hmmfast._cli.readers.cells import (
    MARKS,
    Block,
    CellError,
    Column,
    TableFile,
    as_numbers,
    as_symbols,
    as_text,
)
from hmmfast._cli.readers.files import bare_name, blamed
from hmmfast._cli.readers.known import Known
from hmmfast._cli.readers.layout import folded
from hmmfast._cli.symbols import alphabet_of
from hmmfast._inference.batch import Array
from hmmfast._model.alphabet import Alphabet


class Table:
    """A table, with the roles of its columns settled."""

    def __init__(self, file: TableFile, args: Namespace, known: Known) -> None:
        self.path, self._file, self._blank_rows = file.path, file, args.blank_rows
        self._marks = MARKS.get(args.decimal, file.decimal_marks)
        self._names = [folded(name) for name in file.names]
        wanted = args.columns or known.columns
        if not (args.columns or file.has_names or all(map(str.isdecimal, wanted or []))):
            wanted = None  # the file has no names to match the model's
        self._observed = [self._find(name) for name in wanted or []]
        if len(set(self._observed)) < len(self._observed):
            raise CommandError(self.path, f"a column is named twice in {listed(self.columns)}")
        self._sequence = file.sequence_column
        if args.sequence_column is not None:
            self._sequence = self._find(args.sequence_column)
            if self._sequence in self._observed:
                raise CommandError(self.path, "the sequence column can't be an observation too")
        elif args.one_sequence:
            self._sequence = None
        elif self._sequence is None:
            self._sequence = self._guess_sequence_column()

    @property
    def columns(self) -> list[str]:
        """The names of the observations."""
        return [self._file.names[n].strip() for n in self._observed]

    @property
    def columns_to_remember(self) -> list[str] | None:
        """The same, unless they are only the positions of all that the file has."""
        is_all = len(self._observed) == len(self._others())
        return None if is_all and not self._file.has_names else self.columns

    def _others(self) -> list[int]:
        special = self._sequence, self._file.sequence_column
        return [n for n in range(len(self._names)) if n not in special]

    def _find(self, name: str) -> int:
        exact = [n for n, own in enumerate(self._file.names) if own.strip() == name.strip()]
        found = exact or [n for n, own in enumerate(self._names) if own == folded(name)]
        if len(found) != 1:
            amount = "more than one column" if found else "no column"
            cause = f"has {amount} {name!r}; its columns are {listed(self._file.names)}"
            raise CommandError(self.path, cause)
        return found[0]

    def _sample(self, columns: list[int], n_blocks: int | None) -> list[Column]:
        blocks = list(itertools.islice(self._file.blocks(columns, "reading"), n_blocks))
        if not blocks:
            raise CommandError(self.path, "has no rows of data")
        return [pa.concat_arrays(parts) for parts in zip(*(b.columns for b in blocks), strict=True)]

    def _guess_sequence_column(self) -> int | None:
        for n, name in enumerate(self._names):
            is_free = len(self._names) > 1 and n not in self._observed
            if is_free and roles.SEQUENCE_NAME.fullmatch(name):
                with blamed(self.path):
                    if grouping.repeats(self._cells(n)):
                        say(f"column {self._file.names[n]!r} names the sequences")
                        return n
        return None

    def choose_columns(self, n_wanted: int | None = None, *, symbols: bool = False) -> None:
        """Find the observations, unless they are named. A model wants a number of them."""
        others = self._others()
        is_plain = len(others) == 1 or (not self._file.has_names and len(others) == n_wanted)
        if not self._observed:
            self._observed = others if is_plain else self._likely(others, n_wanted, symbols)
            for name in self.columns if n_wanted is None else []:  # a new model keeps their names
                self._find(name)
            if not is_plain and n_wanted:
                say(f"the observations are {listed(self.columns)}")
        if n_wanted not in (None, len(self._observed)):
            cause = (
                f"the model takes {counted(n_wanted or 0, 'column')}, not {listed(self.columns)}"
            )
            raise CommandError(self.path, f"{cause}; choose with --columns")

    def _likely(self, others: list[int], n_wanted: int | None, symbols: bool) -> list[int]:
        everything = list(range(len(self._names)))
        cells = self._sample(everything, None if n_wanted is None else 4)
        owners = np.zeros(len(cells[0]), int)
        with blamed(self.path):
            if self._sequence is not None:
                owners = pc.dictionary_encode(as_text(cells[self._sequence])).indices.to_numpy()
            kinds = {n: roles.kind(cells[n]) for n in others}
        order = owners.argsort(kind="stable")
        is_next = np.diff(owners[order]) == 0
        objections = {
            n: roles.objection(self._names[n], cells[n], self._marks, order, is_next)
            if kinds[n] == "numbers"
            else kinds[n]
            for n in others
        }
        chosen = [n for n in others if objections[n] is None]
        if symbols or not chosen:
            chosen += [n for n in others if kinds[n] == "text" and self._varies(cells[n], owners)]
        left_out = listed(
            f"{self._file.names[n] or 'an unnamed column'} ({objections[n]})"
            for n in others
            if n not in chosen and (self._names[n] or kinds[n] != "empty")
        )
        if not chosen:
            raise CommandError(self.path, f"found only {left_out}; choose with --columns")
        if left_out and n_wanted is None:
            say(f"left out {left_out}; --columns chooses others")
        return chosen

    @staticmethod
    def _varies(column: Column, owners: Array) -> bool:
        """Whether text behaves like symbols: it recurs, and changes within sequences."""
        codes = pc.dictionary_encode(as_text(column)).indices.to_numpy()
        n_pairs = len(np.unique(owners.astype(np.int64) * len(codes) + codes))
        return bool(codes.max() + 1 < len(codes) and n_pairs > owners.max() + 1)

    def holds_text(self) -> bool:
        """Whether an observation is something other than numbers."""
        with blamed(self.path):
            return "text" in map(roles.kind, self._sample(self._observed, 4))

    def alphabet(self) -> Alphabet:
        """The alphabet of the one column of observations."""
        if len(self._observed) != 1:
            cause = f"symbols come in one column, not in {listed(self.columns)}"
            raise CommandError(self.path, f"{cause}; choose with --columns")
        counts = Counter[str]()
        for block in self._file.blocks(self._observed, "reading"):
            with blamed(self.path):
                texts, numbers = pc.value_counts(block.columns[0]).flatten()
            for text, number in zip(as_text(texts).to_pylist(), numbers.to_pylist(), strict=True):
                counts[text] += number
        if len(counts) > max(50, counts.total() / 2):
            cause = f"most cells of {self.columns[0]!r} differ, so they are no symbols"
            raise CommandError(self.path, f"{cause}; a table needs a row for each step")
        return alphabet_of(counts)

    def read(
        self, work: str, alphabet: Alphabet | None, *, counts: bool = False
    ) -> Iterator[Chunk]:
        """The rows as symbols of the alphabet, or else as numbers, which may have to be counts."""
        blocks = self._in_file_order(work, alphabet, counts)
        if self._sequence is None or self._sequence == self._file.sequence_column:
            return blocks
        with blamed(self.path):
            if grouping.are_adjacent(self._cells(self._sequence)):
                return blocks
        return grouping.regrouped(self._cells(self._sequence), blocks)

    def _cells(self, column: int) -> Iterator[Column]:
        return (block.columns[0] for block in self._file.blocks([column], "finding the sequences"))

    def _in_file_order(self, work: str, alphabet: Alphabet | None, counts: bool) -> Iterator[Chunk]:
        columns = self._observed + ([] if self._sequence is None else [self._sequence])
        last = None
        blocks = self._file.blocks(columns, work)
        for block in self._with_blank_rows(blocks) if self._sequence is None else blocks:
            values = [self._values(block, n, alphabet, counts) for n in range(len(self._observed))]
            rows = values[0][:, None] if len(values) == 1 else np.column_stack(values)
            if self._sequence is None:
                chunk = alone(bare_name(self.path).stem, rows, continues=last is not None)
            else:
                names, lengths = grouping.runs(block.columns[-1])
                if (nameless := pc.index(names, "").as_py()) >= 0:
                    row = block.row_numbers[lengths[:nameless].sum()]
                    cause = f"the sequence column {self._file.names[self._sequence]!r} is empty"
                    raise CommandError(self.path, cause, f"row {row}")
                chunk = Chunk(names, rows, lengths, continues=names[0].as_py() == last)
            last = chunk.names[-1].as_py()
            yield chunk
        if last is None:
            raise CommandError(self.path, "has no rows of data")

    def _with_blank_rows(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Put back the blank rows among the data, if they are steps with no observation."""
        next_row, meaning = self._file.first_row, self._blank_rows
        for block in blocks:
            spanned = range(next_row, next_row := block.row_numbers[-1] + 1)
            if len(spanned) > len(block.row_numbers):
                meaning = meaning or self._meaning_of_blank_rows()
                if meaning == "missing":
                    places = pc.index_in(np.asarray(spanned), pa.array(block.row_numbers))
                    block = Block([cells.take(places) for cells in block.columns], spanned)
            yield block

    def _meaning_of_blank_rows(self) -> str:
        """A spreadsheet saves a step with no observation just as it saves a row left for space."""
        others = [n for n in self._others() if n not in self._observed]
        names, cells = [self._names[n] for n in others], self._sample(others, 1) if others else []
        if any(map(roles.marks_steps, names, cells)) or not (
            row := self._file.row_of_empty_cells()
        ):
            return "skip"
        cause = "this blank row could be a step with no observation"
        raise CommandError(self.path, f"{cause}; pass --blank-rows missing or skip", f"row {row}")

    def _values(self, block: Block, n: int, alphabet: Alphabet | None, counts: bool) -> Array:
        cells = block.columns[n]
        try:
            if pa.types.is_nested(cells.type):
                raise CellError(0, f"this is a {cells.type}; a table needs a row for each step")
            if alphabet is not None:
                return as_symbols(cells, alphabet)
            numbers = as_numbers(cells, self._marks)
            if counts and (wrong := (numbers < 0) | (numbers > np.floor(numbers))).any():
                index = wrong.argmax()
                raise CellError(index, f"{cells[index]} is not a count (0, 1, 2…)")
        except CellError as error:
            place = f"row {block.row_numbers[error.index]}, column {self.columns[n]!r}"
            raise CommandError(self.path, error.cause, place) from None
        return numbers
