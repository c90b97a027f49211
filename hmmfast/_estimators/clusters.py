"""k-means, for the means that EM starts from."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

from hmmfast._estimators.starts import Start
from hmmfast._families.gaussian import refuse_non_finite
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._markov import visits
from hmmfast._parameters import Floats, ratio_or

#: Up to this many rows are all clustered, which gives hmmlearn's clusters.
_ALL_ROWS = 10_000
_SAMPLE_ROWS = 4_000
_SAMPLE_ROWS_A_CLUSTER = 100
_REFILLS = 10


def cluster(
    start: Start, n_states: int, random_state: Any, missing: bool, n_mix: int = 1
) -> tuple[NDArray[Any], Floats, NDArray[Any]]:
    """Some rows, with any gaps filled; the (K, D) centres; and each of those rows' state."""
    rows = _rows_to_cluster(start.batch, n_states * n_mix, random_state, missing)
    if missing and np.isnan(rows).any():
        rows = _filled(rows, _rows.mean(start.batch), n_states * n_mix, random_state)
    if start.hints is None:
        return rows, *k_means(rows, n_states, random_state)
    steps = np.flatnonzero(start.hints >= 0)
    hinted = {state: steps[own] for state, own in visits(start.hints[steps].astype(np.intp))}
    own_rows = []
    for own in hinted.values():
        taken = _rows.take(start.batch, own[:: len(own) // (_SAMPLE_ROWS_A_CLUSTER * n_mix) + 1])
        own_rows.append(_filled_by_mean(taken, rows.mean(axis=0), start.batch, missing))
    means = np.array([own.mean(axis=0) for own in own_rows])
    centres = np.empty((n_states, rows.shape[1]))
    centres[list(hinted)] = means
    if len(hinted) < n_states:  # the others take the clusters that no hinted state is like
        found = k_means(rows, n_states, random_state)[0]
        taken = linear_sum_assignment(cdist(means, found))[1]
        centres[np.setdiff1d(range(n_states), list(hinted))] = np.delete(found, taken, axis=0)
    # A state with enough rows of its own needs none of those that merely lie near it.
    labels = cdist(rows, centres).argmin(axis=1)
    sizes = np.array([len(own) for own in own_rows])
    needed = ~np.isin(labels, np.array(list(hinted))[sizes >= 5 * n_mix]) | (n_mix == 1)
    labels = np.concatenate([labels[needed], np.repeat(list(hinted), sizes)])
    return np.concatenate([rows[needed], *own_rows]), centres, labels


def _rows_to_cluster(
    batch: Batch, n_clusters: int, random_state: Any, missing: bool
) -> NDArray[Any]:
    """Every row, or of many a random sample: clustering them all can cost as much as EM."""
    size = max(_SAMPLE_ROWS, min(_SAMPLE_ROWS_A_CLUSTER * n_clusters, _ALL_ROWS), 10 * n_clusters)

    def chosen(n_rows: int) -> NDArray[np.int64]:
        if n_rows <= max(_ALL_ROWS, size):
            return np.arange(n_rows)
        rng = check_random_state(random_state)
        return np.unique(rng.randint(n_rows, size=size, dtype=np.int64))

    rows = _rows.take(batch, chosen(batch.n_rows))
    if missing and (blank := _rows.is_blank(rows)).any():
        rows = rows[~blank]
        if blank.mean() > 0.75:
            usable = np.flatnonzero(~np.concatenate([*map(_rows.is_blank, _rows.blocks(batch))]))
            rows = _rows.take(batch, usable[chosen(len(usable))])
    _require_finite(rows, batch, missing)
    return rows


def _require_finite(rows: NDArray[Any], batch: Batch, missing: bool) -> None:
    largest = (np.fmax if missing else np.maximum).reduce(
        np.abs(rows, dtype=float), None, initial=0
    )
    if not largest < 1e150:
        refuse_non_finite(batch, missing)


def _filled_by_mean(rows: NDArray[Any], otherwise: Floats, batch: Batch, missing: bool) -> Floats:
    _require_finite(rows, batch, missing)
    seen = ~np.isnan(rows)
    mean = ratio_or(otherwise, np.nansum(rows, axis=0, dtype=np.float64), seen.sum(axis=0))
    return np.where(seen, rows, mean)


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
        members = sparse.csr_array(entries, (n_clusters, len(rows)))
        centres = ratio_or(centres, members @ centred, members @ seen)
    return np.where(seen, rows, centres[labels] + mean)


def k_means(rows: NDArray[Any], n_clusters: int, random_state: Any) -> tuple[Floats, NDArray[Any]]:
    """The (n_clusters, D) centres, and each row's cluster."""
    if len(rows) < n_clusters:
        raise ValueError(f"X has {len(rows)} rows, too few to find means for {n_clusters} states")
    # On several threads the centres' last bits would depend on how many there are.
    with _thread_pools().limit(limits=1, user_api="openmp"):
        found = KMeans(n_clusters, n_init=10, random_state=random_state).fit(rows)
    return found.cluster_centers_.astype(np.float64), found.labels_


@cache
def _thread_pools() -> Any:
    """Finding the loaded thread pools takes milliseconds, so it is done once."""
    return ThreadpoolController()
