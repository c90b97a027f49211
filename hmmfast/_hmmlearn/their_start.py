"""hmmlearn's one start, for ``like_hmmlearn=True``: its draws in its order, and its k-means."""

from functools import cache
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from hmmfast._hmmlearn.draws import as_random_state
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._parts.arrays import NO_EVIDENCE, Floats, ratio_or
from hmmfast._parts.lazy import scipy
from hmmfast.emissions._covariance import floored

#: Up to this many rows are all clustered, which gives hmmlearn's clusters.
_ALL_ROWS = 10_000
_SAMPLE_ROWS = 4_000
_ROWS_PER_CLUSTER = 100
_REFILLS = 10


def mean(batch: Batch) -> Floats:
    """The (D,) mean of the rows, leaving out NaN."""
    sums = [(np.nansum(b, 0, np.float64), (b == b).sum(0)) for b in _rows.blocks(batch)]
    total, count = np.sum(sums, axis=0)
    return np.asarray(total / count)


def covariance(batch: Batch, centre: Floats, *, full: bool, ddof: int = 1) -> Floats:
    """The (D, D) covariance of the rows about `centre`, or its diagonal, leaving out NaN."""
    total, count = np.float64(0), np.float64(0)
    for block in _rows.blocks(batch):
        centred, count = np.nan_to_num(block - centre), count + (block == block).sum(0)
        is_product = full and batch.n_features > 1  # BLAS would vary a dot product's last bits
        total = total + (
            centred.T @ centred if is_product else np.einsum("td,td->d", centred, centred)
        )
    scale = 1 / np.sqrt(np.maximum(count - ddof, 1))
    return np.asarray(total * (np.outer(scale, scale) if full else scale**2))


def padded_covariance(batch: Batch, min_covar: float, *, full: bool) -> Floats:
    """What every Gaussian starts with."""
    covars = covariance(batch, mean(batch), full=full)
    if not full:
        return np.maximum(covars + min_covar, 1e-290)
    return floored(covars + min_covar * np.eye(len(covars)), np.array(1e-290))


def random_table(n_states: int, n_symbols: int, rng: RandomState) -> Floats:
    """(K, S) probabilities."""
    table = rng.random_sample((n_states, n_symbols))
    table /= table.sum(axis=1, keepdims=True)
    return table


def random_rates(batch: Batch, n_states: int, rng: RandomState) -> Floats:
    """(K, D) rates from the gamma distribution with the mean and variance of all the counts."""
    shape, level = (n_states, batch.n_features), mean(batch).mean()
    variance = covariance(batch, np.array(level), full=False, ddof=0).mean()
    if variance == 0:
        return np.full(shape, level)
    rates = rng.gamma(level**2 / variance, variance / level, shape)
    return np.maximum(rates, np.finfo(float).tiny)  # a rate that underflowed would rule out data


def random_counts(concentrations: Floats, total: float, rng: RandomState) -> Floats:
    """`total` counts per row, shared out by a Dirichlet draw, with none of them exactly zero."""
    shares = np.apply_along_axis(rng.dirichlet, -1, concentrations)
    return np.maximum(shares * total, NO_EVIDENCE)


def cluster(
    batch: Batch, n_states: int, random_state: Any, missing: bool, n_mix: int = 1
) -> tuple[NDArray[Any], Floats, NDArray[Any]]:
    """Some rows, with any gaps filled; the (K, D) centres; and each of those rows' state."""
    rows = _rows_to_cluster(batch, n_states * n_mix, random_state, missing)
    if missing and np.isnan(rows).any():
        rows = _filled(rows, mean(batch), n_states * n_mix, random_state)
    return rows, *k_means(rows, n_states, random_state)


def _is_blank(rows: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(np.isnan(rows).all(axis=1))


def _rows_to_cluster(
    batch: Batch, n_clusters: int, random_state: Any, missing: bool
) -> NDArray[Any]:
    """Every row, or of many a random sample: clustering them all can cost as much as EM."""
    size = max(_SAMPLE_ROWS, min(_ROWS_PER_CLUSTER * n_clusters, _ALL_ROWS), 10 * n_clusters)

    def chosen(n_rows: int) -> NDArray[np.int64]:
        if n_rows <= max(_ALL_ROWS, size):
            return np.arange(n_rows)
        rng = as_random_state(random_state)
        return np.unique(rng.randint(n_rows, size=size, dtype=np.int64))

    rows = _rows.take(batch, chosen(batch.n_rows))
    if missing and (blank := _is_blank(rows)).any():
        rows = rows[~blank]
        if blank.mean() > 0.75:
            usable = np.flatnonzero(~np.concatenate([*map(_is_blank, _rows.blocks(batch))]))
            rows = _rows.take(batch, usable[chosen(len(usable))])
    return rows


def _filled(rows: NDArray[Any], mean: Floats, n_clusters: int, random_state: Any) -> Floats:
    """Fill each gap from the row's cluster, found by k-means on the features that rows have."""
    n_clusters, seen = min(n_clusters, len(rows)), ~np.isnan(rows)
    centred = np.where(seen, rows - mean, 0)
    complete = centred[seen.all(axis=1)]
    enough = len(complete) >= max(20 * n_clusters, len(rows) // 10)
    centres = k_means(complete if enough else centred, n_clusters, random_state)[0]
    for _ in range(_REFILLS):
        distances = np.einsum("td,kd->tk", seen, centres**2)
        labels = (distances - 2 * np.einsum("td,kd->tk", centred, centres)).argmin(axis=1)
        entries = np.ones(len(rows)), (labels, np.arange(len(rows)))
        members = scipy("sparse").csr_array(entries, (n_clusters, len(rows)))
        centres = ratio_or(centres, members @ centred, members @ seen)
    return np.where(seen, rows, centres[labels] + mean)


def k_means(rows: NDArray[Any], n_clusters: int, random_state: Any) -> tuple[Floats, NDArray[Any]]:
    """The (n_clusters, D) centres, and each row's cluster."""
    from sklearn.cluster import KMeans

    if len(rows) < n_clusters:
        raise ValueError(f"X has {len(rows)} rows, too few to find means for {n_clusters} states")
    # On several threads the centres' last bits would depend on how many there are.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        found = KMeans(n_clusters, n_init=10, random_state=random_state).fit(rows)
    return found.cluster_centers_.astype(np.float64), found.labels_


@cache
def _thread_pools() -> Any:
    """Finding the loaded thread pools takes milliseconds, so it is done once."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
