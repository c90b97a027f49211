"""Errors about the data, which say where the fault lies."""

from typing import Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Emitter


class DataError(ValueError):
    """An observation that is not valid, or a sequence that the model rules out.

    Attributes
    ----------
    cause : str
        What is wrong, without the place.
    sequence : int
        From Dask, the sequence's name, or its partition and its place there.
    step : int or None
    column : int, str or None
    """

    __module__ = "hmmfast"

    def __init__(
        self, message: str, cause: str, sequence: Any, step: Any, column: object = None
    ) -> None:
        super().__init__(message, cause, sequence, step, column)
        self.cause, self.sequence, self.step, self.column = cause, sequence, step, column

    def __str__(self) -> str:
        return str(self.args[0])


def bad_value(
    batch: Batch, sequence: int, step: int, column: int, value: object, rule: str, advice: str = ""
) -> DataError:
    """The error for a value that breaks a rule."""
    name = batch.column_name(column)
    shown = "NaN" if value != value else repr(value)
    place = "" if name is None else f", column {name!r}"
    return DataError(
        f"{rule}, but X has {shown} at row {batch.row_number(sequence, step)}{place} "
        f"(sequence {sequence}, step {step}){advice}",
        f"{rule}, but X has {shown} at step {step}{place}{advice}",
        sequence,
        step,
        name,
    )


def impossible(sequence: int, step: int, labelled: bool = False) -> DataError:
    """The error for a sequence that has no states to give."""
    cause = "is impossible under the model" + (
        f" with the given states: no path that agrees with them can reach step {step} and emit "
        "its observation"
        if labelled
        else f": no state that can be reached at step {step} can emit its observation"
    )
    return DataError(f"Sequence {sequence} {cause}", f"it {cause}", sequence, step)


def summed(log_probs: Array) -> float:
    """Their sum, without the microsecond that NumPy takes to add up one number."""
    return float(log_probs.item() if len(log_probs) == 1 else log_probs.sum())


def possible_total(
    log_probs: Array, chain: Chain, emitter: Emitter, batch: Batch, states: Array | None = None
) -> float:
    """The sum of the sequences' log-probabilities, or the error for the first impossible one."""
    total = summed(log_probs)
    if total == -np.inf:
        sequence = int(log_probs.argmin())
        step = engine.first_impossible_step(chain, emitter, batch, sequence, states)
        unlabelled = engine.score(chain, emitter, Batch(batch.sequence(sequence)[: step + 1]))
        raise impossible(sequence, step, labelled=bool(unlabelled[0] > -np.inf))
    return total
