"""k-means, for the means that EM starts from."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.utils import check_random_state
from threadpoolctl import ThreadpoolController

from hmmfast import _rows
from hmmfast._batch import Batch
from hmmfast._families.gaussian import refuse_non_finite
from hmmfast._parameters import Floats

#: Up to this many rows are all clustered, which gives hmmlearn's clusters.
_ALL_ROWS = 10_000
_SAMPLE_ROWS = 4_000
_SAMPLE_ROWS_A_CLUSTER = 100


def rows_to_cluster(batch: Batch, n_clusters: int, random_state: Any) -> NDArray[Any]:
    """Every row, or of many a random sample: clustering them all can cost as much as EM."""
    size = max(_SAMPLE_ROWS, min(_SAMPLE_ROWS_A_CLUSTER * n_clusters, _ALL_ROWS), 10 * n_clusters)
    if batch.n_rows <= max(_ALL_ROWS, size):
        rows = _rows.joined(batch)
    else:
        rng = check_random_state(random_state)
        rows = _rows.take(batch, np.unique(rng.randint(batch.n_rows, size=size, dtype=np.int64)))
    if not np.abs(rows.astype(np.float64)).max() < 1e150:
        refuse_non_finite(batch)
    return rows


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
