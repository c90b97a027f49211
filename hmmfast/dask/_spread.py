"""A batch whose rows stay on Dask's workers.

The estimators initialise from it with their own code, and so from the same seed they start where
they would on one machine. They read rows through a few functions, each of which gets a version
here that runs on the workers and merges what they return.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import dask
import numpy as np
from dask import delayed

from hmmfast._em import Statistics, add_statistics
from hmmfast._estimators.initialization import hinted_statistics
from hmmfast._families import categorical, multinomial, poisson
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast.dask._parts import Part, Snapshot, Work

#: How many parts' statistics one task adds up, in an order that never varies.
_FAN_IN = 16


class SpreadBatch(Batch):
    """Delayed parts, kept in the workers' memory. Only the sequences' lengths come here."""

    def __init__(self, parts: list[Any]) -> None:
        parts = list(dask.persist(*parts))
        widths, lengths, firsts = zip(*dask.compute(*map(delayed(_outline), parts)), strict=True)
        filled = [n for n, own in enumerate(lengths) if own.any()]
        if not filled:
            raise ValueError("The data have no rows to fit")
        if len(found := {widths[n] for n in filled}) > 1:
            raise ValueError(f"The partitions mix sequences of {sorted(found)} features")
        self.name, self.form, self.n_features = "X", "packed", found.pop()
        self._parts = [parts[n] for n in filled]

        # For each sequence, in the data's order: its part, and its first row there and overall.
        order = np.argsort(np.concatenate(firsts), kind="stable")
        self.lengths = np.concatenate(lengths)[order]
        self.n_rows, self.longest = int(self.lengths.sum()), int(self.lengths.max())
        owners = np.full(len(parts), -1)
        owners[filled] = range(len(filled))
        self._owners = owners.repeat([*map(len, lengths)])[order]
        self._own_starts = np.concatenate([own.cumsum() - own for own in lengths])[order]
        self._starts = self.lengths.cumsum() - self.lengths

    def map(self, work: Work, *args: Any) -> tuple[Any, ...]:
        """`work(batch, *args)` for each part."""
        call = partial(_run, work, args)
        results: tuple[Any, ...] = dask.compute(*map(delayed(call), self._parts))
        return results

    def share_out(self, rows: Array) -> list[tuple[Array, Array]]:
        """For each part, which of the ascending `rows` it holds, and their numbers there."""
        sequences = self._starts.searchsorted(rows, side="right") - 1
        owners = self._owners[sequences]
        own_rows = rows - self._starts[sequences] + self._own_starts[sequences]
        cuts = np.bincount(owners, minlength=len(self._parts)).cumsum()[:-1]
        return [(held, own_rows[held]) for held in np.split(owners.argsort(kind="stable"), cuts)]

    def take(self, indices: Array) -> Array:
        """The rows at the ascending `indices`."""
        shares = zip(self._parts, self.share_out(indices), strict=True)
        asked = [(held, delayed(_take)(part, own)) for part, (held, own) in shares if len(held)]
        held, tasks = zip(*asked, strict=True)
        rows: Array = np.concatenate(dask.compute(*tasks))[np.concatenate(held).argsort()]
        return rows

    def blocks(self, most_rows: int = 2**16) -> Iterator[Array]:
        """The rows, fetched a block at a time."""
        size = min(max(2**16 // self.n_features, 256), most_rows)
        for start in range(0, self.n_rows, size):
            yield self.take(np.arange(start, min(start + size, self.n_rows)))

    def sample(self, n_rows: int) -> Batch:
        """Sequences from all over the data, with at most `n_rows` rows; or all, if they fit."""
        chosen = slice(None, None, -(-self.n_rows // n_rows))
        stops = np.minimum(self.lengths[chosen].cumsum(), n_rows)
        lengths = np.diff(stops, prepend=0)
        shifts = (self._starts[chosen] - (stops - lengths)).repeat(lengths)
        return Batch(self.take(np.arange(stops[-1]) + shifts), lengths)

    def locate(self, is_bad: Callable[[Array], Array]) -> tuple[int, int, int, Any] | None:
        found: list[Any] = []
        for owner, where in enumerate(self.map(Batch.locate, is_bad)):
            if where is not None:
                found.append((int(np.flatnonzero(self._owners == owner)[where[0]]), *where[1:]))
        return min(found, default=None)

    def add_up(self, model: Any, work: Work, args: list[Any]) -> tuple[Statistics, float]:
        """The sums of the statistics and the number that `work(batch, model, *args[n])` gives."""
        snapshot = delayed(Snapshot(model))
        sums = [
            delayed(Snapshot.run)(snapshot, part, _without_priors, work, *own)
            for part, own in zip(self._parts, args, strict=True)
        ]
        while len(sums) > 1:
            sums = [delayed(_add)(*sums[n : n + _FAN_IN]) for n in range(0, len(sums), _FAN_IN)]
        return _add((model._initialize_sufficient_statistics(), 0.0), sums[0].compute())

    def expect(self, model: Any) -> tuple[Statistics, float]:
        """The E-step."""
        model._estep_begin()
        return self.add_up(model, _expect, [()] * len(self._parts))


def _outline(part: Part) -> tuple[int, Array, Array]:
    return part.rows.shape[1], part.lengths, part.firsts


def _run(work: Work, args: tuple[Any, ...], part: Part) -> Any:
    return part.run(work, *args)


def _take(part: Part, rows: Array) -> Array:
    taken: Array = part.rows[rows]
    return taken


def _expect(batch: Batch, model: Any) -> Any:
    return model._do_estep(_rows.joined(batch), batch.lengths)


def _without_priors(batch: Batch, model: Any, work: Work, *args: Any) -> tuple[Statistics, float]:
    """The statistics of no data may hold a prior, which must count once, not once a part."""
    stats, number = work(batch, model, *args)
    for name, prior in model._initialize_sufficient_statistics().items():
        if isinstance(prior, np.ndarray | float | int) and np.any(prior):
            stats[name] = stats[name] - prior
    return stats, number


def _add(*sums: tuple[Statistics, float]) -> tuple[Statistics, float]:
    total = dict(sums[0][0])
    for stats, _ in sums[1:]:
        add_statistics(total, stats)
    return total, sum(number for _, number in sums)


def _follow_hints(batch: Batch, model: Any, rows: Array, states: Array, *args: Any) -> Any:
    hints = np.full(batch.n_rows, -1, states.dtype)
    hints[rows] = states
    return hinted_statistics(batch, model, hints, *args), 0.0


@hinted_statistics.register
def _(batch: SpreadBatch, model: Any, hints: Array, *args: Any) -> Statistics:
    rows = np.flatnonzero(hints >= 0)
    shares = [(own, hints[rows[held]], *args) for held, own in batch.share_out(rows)]
    return batch.add_up(model, _follow_hints, shares)[0]


def _common_total(batch: Batch, *args: Any) -> Any:
    """The rows' one number of trials, or None: a number a row would be as large as the data."""
    n_trials = multinomial.trials(batch, *args)
    return None if np.size(n_trials) > 1 else n_trials


def _if_all_equal(values: Any) -> Any:
    return values[0] if all(value == values[0] for value in values) else None


def _add_pairs(pairs: Any) -> Any:
    return tuple(map(sum, zip(*pairs, strict=True)))


def _merging(function: Any, merge: Callable[[Any], Any], work: Work | None = None) -> None:
    function.register(SpreadBatch, lambda batch, *args: merge(batch.map(work or function, *args)))


_rows.take.register(SpreadBatch, SpreadBatch.take)
_rows.blocks.register(SpreadBatch, SpreadBatch.blocks)
_merging(_rows.sums, _add_pairs)
_merging(_rows.products, _add_pairs)
_merging(categorical.alphabet_size, max)
_merging(poisson.require_all_counts, any)
_merging(multinomial.trials, _if_all_equal, _common_total)
