"""What every emission family provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from hmmfast._em import Statistics
from hmmfast._inference.batch import Batch
from hmmfast._inference.engine import Emitter
from hmmfast._markov import States, Walk
from hmmfast._parameters import Floats

#: A kernel's sums over the data, weighted by the posteriors.
Sums = tuple[Floats, ...]
#: Picks out entries of a block of rows.
Test = Callable[[NDArray[Any]], NDArray[np.bool_]]


class Family(ABC):
    """P(observation given state), for one checked and private copy of the parameters."""

    #: The kernel that computes the densities and the sums.
    emitter: Emitter
    #: The number of columns in an observation.
    n_columns: int
    #: The shapes of the kernel's sums.
    sum_shapes: tuple[tuple[int, ...], ...]

    @abstractmethod
    def statistics(self, sums: Sums) -> Statistics:
        """The kernel's sums as the statistics that the M-step and hmmlearn's hooks know."""

    @abstractmethod
    def sample(self, walk: Walk, rng: RandomState) -> tuple[NDArray[Any], States]:
        """The (T, D) observations and the (T,) states along `walk`."""

    @abstractmethod
    def expectation(self, probs: Floats) -> Floats:
        """The (T, D) expected observations under (T, K) distributions of the state."""

    def empty_statistics(self) -> Statistics:
        """The statistics of no data."""
        return self.statistics(tuple(map(np.zeros, self.sum_shapes)))

    def check_columns(self, batch: Batch) -> None:
        """Require that the observations have the parameters' width."""
        if batch.n_features != self.n_columns:
            raise ValueError(
                f"X has {batch.n_features} features, but the model has {self.n_columns}"
            )


def refuse(
    batch: Batch, is_bad: Test, rule: str, missing: bool, is_missing: Test = np.isnan
) -> NoReturn:
    """Raise the error for the first entry that breaks `rule`, and is not excused as `missing`."""
    with np.errstate(invalid="ignore"):
        found = batch.locate(lambda block: is_bad(block) & ~(missing & is_missing(block)))
    if found is None:
        raise ValueError(f"{rule}, within the range of a float64")
    sequence, step, column, value = found
    row = int(batch.lengths[:sequence].sum()) + step
    shown = "NaN" if value != value else value
    place = f"row {row}" if batch.n_features == 1 else f"row {row}, column {column}"
    advice = '; if it stands for a missing value, pass missing="marginalize" to the model'
    raise ValueError(
        f"{rule}, but X has {shown} at {place} (sequence {sequence}, step {step})"
        + (advice if is_missing(np.array(value)) else "")
    )


def is_not_count(block: NDArray[Any]) -> NDArray[np.bool_]:
    """Where `block` is anything but a whole number from zero up."""
    bad: NDArray[np.bool_] = block < 0
    if block.dtype.kind == "f":
        bad |= ~np.isfinite(block) | (block != np.floor(block))
    return bad


def require_counts(block: NDArray[Any], batch: Batch, missing: bool) -> None:
    """Require that a block of the batch holds counts, or NaN if values may be `missing`."""
    bad = is_not_count(block)
    if (bad & ~np.isnan(block) if missing else bad).any():
        refuse_counts(batch, missing)


def refuse_counts(batch: Batch, missing: bool) -> NoReturn:
    """The refusal of the families that emit counts."""
    refuse(batch, is_not_count, "Counts must be nonnegative integers", missing)
