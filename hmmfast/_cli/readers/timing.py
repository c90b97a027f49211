"""Which column is a table's time, and how its rows have to move to be in order."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from hmmfast._cli.chunks import Chunk
from hmmfast._cli.messages import CommandError, say
from hmmfast._cli.readers import clues
from hmmfast._cli.readers.cells import Column, is_numeric
from hmmfast._cli.readers.order import Arrangement, Survey, survey
from hmmfast._cli.readers.roles import Roles
from hmmfast._cli.readers.times import Clock, Times
from hmmfast._inference.batch import Array

#: Gives the table in the file's order, with a column's cells, read by a function, as the rows.
Reader = Callable[[int, Callable[[Column], Array]], Iterator[Chunk]]
Blocks = Callable[[], Iterable[Chunk]]
#: A column of numbers that keeps its direction less often than this is no time.
_MIN_STEADY = 0.8
#: A guess goes by about so many rows.
_TOP_ROWS = 2**15


def surveyed(blocks: Blocks) -> tuple[Survey, Arrangement | None]:
    """The survey of the sequences, once they have been brought together if they need to be."""
    if (found := survey(blocks())).are_adjacent:
        return found, None
    arrangement = Arrangement(blocks)
    has_times = next(iter(blocks())).rows.size > 0
    return survey(arrangement.applied(blocks())) if has_times else found, arrangement


class Timing:
    """Settles `times` and, where all the rows have been looked at, their `arrangement`."""

    def __init__(self, path: Path, roles: Roles, read: Reader) -> None:
        self._path, self._roles, self._read = path, roles, read
        self.times: Times | None = None
        self.arrangement: Arrangement | None = None
        self.is_surveyed = False
        if roles.times:
            self.times = self._times(roles.times, is_guess=False)
            self._put_in_order(self.times)
        elif roles.times is None and roles.unused():
            self._guess()

    def _times(self, places: list[int], *, is_guess: bool) -> Times:
        roles = self._roles
        clock = Clock(roles.cells(places[0]), roles.marks)
        types = [own.type if is_typed(own) else pa.string() for own in roles.sample(places, 1)]
        are_positions = clues.POSITION_NAME.fullmatch(roles.folded[places[0]]) is not None
        times = Times(
            self._path, places, roles.names(places), types, clock, is_guess, are_positions
        )
        if len(clock.forms) > 1:
            self._settle_form(times)
        return times

    def _blocks(self, times: Times, form: str | None = None) -> Blocks:
        return partial(self._read, times.places[0], partial(times.clock.read, form=form))

    def _settle_form(self, times: Times) -> None:
        """Day or month first: whichever keeps one direction, and then takes the smaller steps."""
        spans = {}
        for form in times.clock.forms:
            found = surveyed(blocks := self._blocks(times, form))[0]
            if not (found.n_rises and found.n_falls):
                ends = [end for own in blocks() for end in (own.rows.min(), own.rows.max())]
                spans[form] = max(ends) - min(ends)
        if not spans:
            raise day_or_month(self._path, times.names[0])
        times.clock.forms = sorted(spans, key=spans.__getitem__)
        first = "day" if times.clock.forms[0].startswith("%d") else "month"
        say(f"the dates of {times.names[0]!r} are read with the {first} first")

    def _guess(self) -> None:
        """The first column that is in order at the top of the file; or else can be put so."""
        roles, unused = self._roles, self._roles.unused()
        kinds = dict(zip(unused, map(clues.kind, roles.sample(unused, 1)), strict=True))
        clocks = roles.named_like(clues.CLOCK_NAME)
        dates = [n for n in unused if kinds[n] == "dates"]
        candidates = [[n] for n in dict.fromkeys([*dates, *clocks]) if kinds[n] != "empty"]
        rank: dict[tuple[bool, bool, int], Times] = {}
        doubts = []
        for places in filter(None, [roles.intervals(), *candidates]):
            try:
                times = self._times(places, is_guess=True)
                first = next(iter(self._blocks(times)()))
            except CommandError as error:
                doubts += [f"{error}, so the rows stay in the file's order"] * (places[0] in dates)
                continue
            first = first.part(0, int(first.lengths.cumsum().searchsorted(_TOP_ROWS)) + 1)
            top = surveyed(partial(iter, [first]))[0]
            is_mixed = bool(top.n_rises and top.n_falls)
            is_named = places[0] in clocks or len(places) == 2
            if is_mixed and not (is_named and _can_be_sorted(first, top)):
                continue
            if top.n_rises or top.n_falls or len(places) == 2:
                rank[is_mixed, places[0] not in dates and top.n_ties > 0, len(rank)] = times
                times.is_incidental = not top.n_falls
        if rank:
            self.times = rank[min(rank)]
            if not self.times.is_incidental or len(self.times.places) == 2:
                self._put_in_order(self.times, is_guess=True)
        for doubt in [] if rank else doubts[:1]:
            say(doubt)

    def _put_in_order(self, times: Times, *, is_guess: bool = False) -> None:
        blocks, name = self._blocks(times), times.names[0]
        (found, self.arrangement), self.is_surveyed = surveyed(blocks), True
        if not found.n_falls:
            return
        times.is_incidental, self.arrangement = False, self.arrangement or Arrangement(blocks)
        if not found.n_rises:
            self.arrangement.reverse()
            say(f"{name!r} runs backwards, so the rows are taken in time order, from the last")
            return
        self.arrangement.sort()
        if is_guess and survey(self.arrangement.applied(blocks())).n_ties:
            raise CommandError(
                self._path,
                f"{name!r} goes back and repeats itself; pass --sequence-column for several "
                f"series, --time-column {name} to sort the rows, or --time-column none",
            )
        say(f"the rows are sorted by {name!r}, into time order")


def day_or_month(path: Path, name: str) -> CommandError:
    """The error for dates that can be read in two ways, where that matters."""
    cause = f"the dates of {name!r} could have the day or the month first"
    return CommandError(path, f"{cause}; write them like 2024-03-31")


def is_typed(cells: Column) -> bool:
    """Whether the file itself says that they are numbers or times."""
    return is_numeric(cells) or bool(pa.types.is_temporal(cells.type))


def _can_be_sorted(block: Chunk, found: Survey) -> bool:
    """Times of day start again at midnight, and so do the numbers of months and days."""
    if block.rows.dtype.kind in "mM":
        return bool(block.rows.dtype.kind == "M")
    if max(found.n_rises, found.n_falls) <= _MIN_STEADY * (found.n_rises + found.n_falls):
        return False
    arrangement = Arrangement(partial(iter, [block]))
    arrangement.sort()
    return not survey(arrangement.applied([block])).n_ties
