"""Checks and small sums on arrays of parameters."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.chain import sum_tolerance

Floats = NDArray[np.float64]

#: An expected count up to this is no evidence: the M-step leaves its parameters as they are.
NO_EVIDENCE = 1e-150


def as_floats(name: str, values: ArrayLike) -> Floats:
    """A finite float64 copy of `values`."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}") from None
    require(name, array, np.isfinite(array), "finite")
    return array


def shaped(name: str, values: ArrayLike, **axes: int | None) -> Floats:
    """`as_floats`, with the named axes. One whose size is None may have any size but 0."""
    array = as_floats(name, values)
    for axis, size in axes.items():
        if not isinstance(size, Real | None):
            raise ValueError(f"{axis.rstrip('_')} must be an integer, not {size!r:.40}")
    fits = array.ndim == len(axes) and all(
        size > 0 and wanted in (None, size)
        for size, wanted in zip(array.shape, axes.values(), strict=True)
    )
    if not fits:
        labels = (axis.rstrip("_") + (f"={size}" if size else "") for axis, size in axes.items())
        raise ValueError(f"{name} must have shape ({', '.join(labels)}), not {array.shape}")
    return array


def broadcast(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """A prior, given as one number or an array, spread over the `shape` of its parameter."""
    array = as_floats(name, values)
    try:
        return np.full(shape, array)
    except ValueError:
        raise ValueError(
            f"{name} must be a number or broadcast to shape {shape}, not have shape {array.shape}"
        ) from None


def require(name: str, array: Floats, holds: NDArray[np.bool_], quality: str) -> None:
    """Name the first entry of `array` at which `holds` is false."""
    if not holds.all():
        index = np.argwhere(~holds)[0].tolist()
        raise ValueError(f"{name} must be {quality}, but {name}{index} is {array[tuple(index)]}")


def check_sums_to_one(name: str, values: ArrayLike) -> None:
    """Require that `values`, or each of its rows, sums to one."""
    array = np.asarray(values, dtype=np.float64)
    sums = np.atleast_1d(array.sum(axis=-1))
    wrong = ~(np.abs(sums - 1) <= sum_tolerance(array.shape[-1]))
    if wrong.any():
        row = int(wrong.argmax())
        if array.ndim == 1:
            raise ValueError(f"{name} must sum to 1, not {sums[row]:.6g}")
        raise ValueError(f"{name} rows must sum to 1, but row {row} sums to {sums.flat[row]:.6g}")


def all_exceed(values: Floats, bound: float) -> bool:
    """False if any is NaN. On a small array, argmin takes a fifth of the time of min or all."""
    return not values.size or values.item(values.argmin()) > bound


def log(values: ArrayLike) -> Floats:
    """The logarithm, quietly -inf at zero."""
    array = np.asarray(values, dtype=np.float64)
    if all_exceed(array, 0):
        return np.log(array)
    with np.errstate(divide="ignore"):
        return np.log(array)


def ratio_or(previous: Any, numerator: Floats, evidence: Floats) -> Floats:
    """`numerator / evidence`, and `previous` where there is no evidence."""
    if all_exceed(evidence, NO_EVIDENCE):
        return numerator / evidence
    has_evidence = evidence > NO_EVIDENCE
    return np.where(has_evidence, numerator / np.where(has_evidence, evidence, 1), previous)


def put(values: Floats, models: NDArray[np.intp], other: Floats) -> Floats:
    """A copy with other values at these places of the first axis."""
    values = values.copy()
    values[models] = other
    return values


def sum_per_model(values: Floats) -> Floats:
    """The sum over all axes but the first."""
    total: Floats = np.add.reduce(values.reshape(len(values), -1), 1)
    return total


def check_integer(name: str, value: object, lowest: int, highest: float = np.inf) -> None:
    """Require a whole number within the bounds."""
    if not isinstance(value, int | np.integer) or not lowest <= int(value) <= highest:
        bounds = f"of at least {lowest}" if highest == np.inf else f"from {lowest} to {highest}"
        raise ValueError(f"{name} must be an integer {bounds}, not {value!r}")
