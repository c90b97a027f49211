"""What keeps variances valid in any unit of measurement: a floor, and defaults that shrink."""

import numpy as np
from numpy.typing import NDArray

from hmmfast._families.covariance import diagonal, diagonal_matrices, outer
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._parameters import Floats

#: hmmlearn's defaults, which are in absolute units.
COVARS_PRIOR = 1e-2
MIN_COVAR = 1e-3

#: The floor when the data are unknown.
LEAST_FLOOR = np.array([1e-290])

#: The defaults are kept down to this variance, a standard deviation of about 0.08.
_NARROW = 0.0067
#: The variance of fewer observations than this says little about the scale.
_ENOUGH_ROWS = 10
_FLOOR_SAMPLE_ROWS = 1000
_LOWEST_CORRELATION_EIGENVALUE = 1e-9


def is_default(setting: object, default: float) -> bool:
    """Whether a setting was left at its default, and so is ours to shrink."""
    return isinstance(setting, float) and setting == default


def _is_narrow(variances: Floats) -> NDArray[np.bool_]:
    return (variances > 0) & (variances < _NARROW)


def shrink(prior: Floats | float, variances: Floats) -> Floats:
    """Lower the default prior of each feature in which it would distort so narrow a variance.

    A prior p adds p / n to the variance v of n observations: at most 1% of it at n = 100 if p ≤ v.
    It drops some way below v, so that it then stays put.
    """
    too_large = _is_narrow(variances) & (prior > variances)
    return np.where(too_large, 0.8 * variances, prior)


def own_or_narrowest(variances: Floats, counts: Floats, floor: Floats) -> Floats:
    """The states' (K, D) variances, with the feature's least where one says nothing of scale."""
    telling = (counts >= _ENOUGH_ROWS) & (variances > floor)
    return np.where(telling, variances, variances.min(axis=0, where=telling, initial=np.inf))


def padding(min_covar: float, variances: Floats) -> Floats:
    """What is added to the data's (D,) variances to start EM from."""
    if is_default(min_covar, MIN_COVAR):
        return np.where(_is_narrow(variances), MIN_COVAR * variances, MIN_COVAR)
    return np.full(variances.shape, min_covar)


def measure(batch: Batch) -> tuple[Floats, Floats]:
    """Each feature's variance and variance floor, from rows spread evenly over the batch.

    The floor is far below the variance, and below that of any hundred rows that differ at all,
    so it binds only where a state has collapsed onto one value.
    """
    indices = np.linspace(0, batch.n_rows - 1, min(batch.n_rows, _FLOOR_SAMPLE_ROWS), dtype=np.intp)
    columns = np.array(_rows.take(batch, indices).T, dtype=np.float64, order="C")
    for feature in np.flatnonzero(np.isnan(columns).any(axis=1)).tolist():
        columns[feature] = np.resize(_observed(batch, feature, columns[feature]), len(indices))
    columns.sort()
    with np.errstate(all="ignore"):  # data that are not finite are refused by the E-step
        variances = (columns - columns[:, :1]).var(axis=1)
        gaps = np.diff(columns)
        resolution = gaps.min(axis=1, where=gaps > 0, initial=np.inf)
        floor = np.where(variances > 0, np.minimum(1e-8 * variances, 1e-2 * resolution**2), 1e-12)
        rounding = (4 * np.spacing(np.abs(columns).max(axis=1))) ** 2
    return variances, np.maximum(np.maximum(floor, rounding), LEAST_FLOOR)


def _observed(batch: Batch, feature: int, sample: Floats) -> Floats:
    """The sample less its NaN; or, if that leaves little, a sample of the values in the batch."""
    values = sample[~np.isnan(sample)]
    if 4 * len(values) < len(sample):
        columns = (block[:, feature] for block in _rows.blocks(batch))
        values = np.concatenate([column[~np.isnan(column)] for column in columns])
    return values[:: len(values) // (len(sample) + 1) + 1]


def apply_floor(covars: Floats, floor: Floats, *, matrices: bool) -> Floats:
    """Raise variances to the floor, and make matrices safely positive-definite."""
    if not matrices:
        return np.maximum(covars, floor)
    covars = (covars + covars.swapaxes(-1, -2)) / 2
    diagonal(covars)[...] = np.maximum(diagonal(covars), floor)
    units = outer(np.sqrt(diagonal(covars)))
    correlations = covars / units
    lowest = _LOWEST_CORRELATION_EIGENVALUE
    try:
        np.linalg.cholesky(correlations - lowest * np.eye(covars.shape[-1]))
    except np.linalg.LinAlgError:
        values, vectors = np.linalg.eigh(correlations)
        lift = (
            vectors @ diagonal_matrices(np.maximum(lowest - values, 0)) @ vectors.swapaxes(-1, -2)
        )
        covars += (lift + lift.swapaxes(-1, -2)) / 2 * units
    return covars
