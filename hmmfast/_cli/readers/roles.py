"""What each column of a table is for: as the options say, or else the model, or else the clues."""

import itertools
import re
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hmmfast._cli.messages import CommandError, counted, listed, say
from hmmfast._cli.readers import clues, order
from hmmfast._cli.readers.cells import MARKS, Column, TableFile, as_text
from hmmfast._cli.readers.files import blamed
from hmmfast._cli.readers.hints import folded
from hmmfast._cli.readers.known import Known


class Roles:
    """Columns go by their places in the file."""

    def __init__(self, file: TableFile, args: Namespace, known: Known) -> None:
        self._file, self.folded = file, [folded(name) for name in file.names]
        self.marks = MARKS.get(args.decimal, file.decimal_marks)
        wanted = args.columns or known.columns
        if not (args.columns or file.has_names or all(map(str.isdecimal, wanted))):
            wanted = []  # the file has no names to match the model's
        self.observed, self.inputs = [*map(self.find, wanted)], [*map(self.find, known.inputs)]
        if len(set(self.observed)) < len(self.observed):
            cause = f"a column is named twice in {listed(self.names(self.observed))}"
            raise CommandError(file.path, cause)
        #: The column of `fit --by`.
        self.group = None if getattr(args, "by", None) is None else self.find(args.by)
        #: The time column, or the two of intervals, where it is not a guess.
        self.times: list[int] | None = None
        if args.time_column is not None:
            self.times = [*map(self.find, args.time_column)]
        elif known.time_column:
            self.times = self._remembered(list(known.time_column), "time column")
        self.sequence = self._sequence_column(args, known)
        if {self.sequence, self.group} & {*self.observed}:
            cause = "a column that names sequences or models can't be an observation too"
            raise CommandError(file.path, cause)

    def names(self, columns: list[int]) -> list[str]:
        return [self._file.names[n].strip() for n in columns]

    def _matches(self, name: str) -> list[int]:
        exact = [n for n, own in enumerate(self._file.names) if own.strip() == name.strip()]
        return exact or [n for n, own in enumerate(self.folded) if own == folded(name)]

    def find(self, name: str) -> int:
        """The one column of that name."""
        if len(found := self._matches(name)) != 1:
            amount = "more than one column" if found else "no column"
            cause = f"has {amount} {name!r}; its columns are {listed(self._file.names)}"
            raise CommandError(self._file.path, cause)
        return found[0]

    def _remembered(self, names: list[str], role: str) -> list[int] | None:
        if all(map(self._matches, names)):
            return [*map(self.find, names)]
        say(f"{self._file.path} lacks the model's {role}, {listed(map(repr, names))}")
        return None

    def _sequence_column(self, args: Namespace, known: Known) -> int | None:
        if args.sequence_column is not None:
            return self.find(args.sequence_column)
        if args.one_sequence:
            return None
        if self._file.sequence_column is not None:
            return self._file.sequence_column
        if known.sequence_column is not None and (
            found := self._remembered([known.sequence_column], "sequence column")
        ):
            return found[0]
        taken = {*self.observed, *self.inputs, *(self.times or ()), self.group}
        for n, name in enumerate(self.folded if len(self.folded) > 1 else ()):
            if n not in taken and clues.SEQUENCE_NAME.fullmatch(name):
                with blamed(self._file.path):
                    if clues.CHROMOSOME_NAME.fullmatch(name) or order.repeats(self.cells(n)):
                        say(f"column {self._file.names[n]!r} names the sequences")
                        return n
        return None

    def unused(self) -> list[int]:
        """The columns that have no role yet."""
        taken = {self.sequence, self._file.sequence_column, self.group, *(self.times or ())}
        taken |= {*self.observed, *self.inputs}
        return [n for n in range(len(self.folded)) if n not in taken]

    def named_like(self, pattern: re.Pattern[str]) -> list[int]:
        """The unused columns with such a name."""
        return [n for n in self.unused() if pattern.fullmatch(self.folded[n])]

    def intervals(self) -> list[int]:
        """The unused columns that are called start and end, if there are both."""
        pair = self.named_like(clues.START_NAME)[:1] + self.named_like(clues.END_NAME)[:1]
        return pair if len(pair) == 2 and len(self.unused()) + len(self.observed) > 2 else []

    def cells(self, column: int) -> Iterator[Column]:
        return (block.columns[0] for block in self._file.blocks([column], "reading"))

    def sample(self, columns: list[int], n_blocks: int | None) -> list[Column]:
        """Their cells in the first blocks."""
        blocks = list(itertools.islice(self._file.blocks(columns, "reading"), n_blocks))
        if not blocks:
            raise CommandError(self._file.path, "has no rows of data")
        return [pa.concat_arrays(parts) for parts in zip(*(b.columns for b in blocks), strict=True)]

    def choose(self, n_wanted: int | None = None, *, symbols: bool = False) -> None:
        """Find the observations, unless they are named. A model wants a number of them."""
        others = self.unused()
        is_plain = len(others) == 1 or (not self._file.has_names and len(others) == n_wanted)
        if not self.observed:
            self.observed = others if is_plain else self._likely(others, n_wanted, symbols)
            for name in self.names(self.observed) if n_wanted is None else []:
                self.find(name)  # a new model keeps their names
            if not is_plain and n_wanted:
                say(f"the observations are {listed(self.names(self.observed))}")
        if n_wanted not in (None, len(self.observed)):
            wanted, found = counted(n_wanted or 0, "column"), listed(self.names(self.observed))
            cause = f"the model takes {wanted}, not {found}; choose with --columns"
            raise CommandError(self._file.path, cause)

    def _likely(self, others: list[int], n_wanted: int | None, symbols: bool) -> list[int]:
        cells = self.sample(list(range(len(self.folded))), None if n_wanted is None else 4)
        owners = np.zeros(len(cells[0]), np.int64)
        with blamed(self._file.path):
            for n in (n for n in (self.sequence, self.group) if n is not None):
                codes = pc.dictionary_encode(as_text(cells[n])).indices.to_numpy()
                owners = np.unique(owners * len(codes) + codes, return_inverse=True)[1]
            kinds = {n: clues.kind(cells[n]) for n in others}
        by_owner = owners.argsort(kind="stable")
        is_next = np.diff(owners[by_owner]) == 0
        objections = {
            n: clues.objection(self.folded[n], cells[n], self.marks, by_owner, is_next)
            if kinds[n] == "numbers"
            else kinds[n]
            for n in others
        } | dict.fromkeys(self.intervals(), "a position")
        chosen = [n for n in others if objections[n] is None]
        if symbols or not chosen:
            chosen += [n for n in others if kinds[n] == "text" and clues.varies(cells[n], owners)]
        left_out = listed(
            f"{self._file.names[n] or 'an unnamed column'} ({objections[n]})"
            for n in others
            if n not in chosen and (self.folded[n] or kinds[n] != "empty")
        )
        if not chosen:
            found = f"only {left_out}" if left_out else "no column of observations"
            raise CommandError(self._file.path, f"found {found}; choose with --columns")
        if left_out and n_wanted is None:
            say(f"left out {left_out}; --columns chooses others")
        return chosen
