"""The stationary distribution of a chain: the π with π·trans = π.

Only the moves between different states are read, so a stay that has rounded to 1 does no harm.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.chain import is_sparse
from hmmfast._kernels import reduction

Floats = NDArray[np.float64]
Indices = NDArray[np.int32]


def irreducible_stationary(trans: Floats) -> Floats:
    """The (M, K) distributions of a stack of (M, K, K) matrices, at the least cost.

    A matrix with several closed classes gets the distribution of one of them.
    """
    return reduction.solve_dense(trans)


def is_irreducible(trans: Any) -> bool:
    """Whether every state of a dense or sparse matrix can reach every other."""
    trans = _square(trans)
    return _has_every_move(trans) or not _classes(_moves(trans)).any()


def stationary_distribution(trans: Any) -> Floats:
    """The (K,) distribution of a dense or sparse matrix. Closed classes get equal shares."""
    trans = _square(trans)
    if _has_every_move(trans):
        probs: Floats = reduction.solve_dense(trans[None])[0]
        return probs
    moves = _moves(trans)
    labels = _classes(moves)
    sizes = np.bincount(labels)
    closed = np.ones(len(sizes), bool)
    closed[labels[moves.row[labels[moves.row] != labels[moves.col]]]] = False
    probs = closed[labels].astype(np.float64)  # which is right for the classes of one state

    # Number each class's states from 0, and put its moves together.
    states, first_state = _grouped(labels, len(sizes))
    places = np.empty(len(labels), np.int32)
    places[states] = np.arange(len(labels)) - first_state[:-1].repeat(sizes)
    order, first_move = _grouped(labels[moves.row], len(sizes))
    sources, targets = places[moves.row[order]], places[moves.col[order]]
    weights = moves.data[order]
    for label in np.flatnonzero(closed & (sizes > 1)).tolist():
        members = states[first_state[label] : first_state[label + 1]]
        own = slice(first_move[label], first_move[label + 1])
        probs[members] = reduction.solve_sparse(
            len(members), sources[own], targets[own], weights[own]
        )
    probs /= np.count_nonzero(closed)
    return probs


def _square(trans: Any) -> Any:
    if not is_sparse(trans):
        trans = np.asarray(trans, np.float64)
    if len(trans.shape) != 2 or not 0 < trans.shape[0] == trans.shape[1]:
        raise ValueError(f"trans must be a square matrix, but has shape {trans.shape}")
    return trans


def _has_every_move(trans: Any) -> bool:
    if not isinstance(trans, np.ndarray):
        return False
    n_moves = np.count_nonzero(trans > 0) - np.count_nonzero(trans.diagonal() > 0)
    return bool(n_moves == trans.size - len(trans))


def _moves(trans: Any) -> Any:
    """The positive entries, as a COO array without duplicates."""
    from scipy import sparse

    matrix = sparse.csr_array(trans, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    matrix.data[~(matrix.data > 0)] = 0
    matrix.eliminate_zeros()
    return matrix.tocoo()


def _classes(moves: Any) -> Indices:
    """A label for each state, from 0, that is shared by the states that can reach each other."""
    from scipy import sparse
    from scipy.sparse import csgraph

    ends = moves.row.astype(np.int32), moves.col.astype(np.int32)  # csgraph takes no others
    graph = sparse.csr_array((moves.data, ends), moves.shape)
    labels: Indices = csgraph.connected_components(graph, connection="strong")[1]
    return labels


def _grouped(labels: Indices, n_labels: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The order that sorts the labels, and where each label begins in it and the last ends."""
    order = np.argsort(labels, kind="stable")
    return order, np.searchsorted(labels[order], np.arange(n_labels + 1))
