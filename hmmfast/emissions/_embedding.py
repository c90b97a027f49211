"""Coordinates for symbols, in which those with similar neighbours are near each other.

They come from the correspondence analysis of the symbols against what precedes and follows them,
and let the rows of any state be clustered by where they occur, not by what they look like.
"""

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.part import Indices
from hmmfast.emissions._sample import Sample

#: A symbol's neighbours are grouped into this many classes.
_CONTEXTS = 32
_MIN_COORDINATES = 8


def count_symbols(sample: Sample, n_symbols: int) -> tuple[Indices, Floats]:
    """The (n, D) codes of the symbols, and the (G, S + 1) times that each occurs.

    Each group has its own S + 1 codes, the last of them for a missing symbol.
    """
    size, n_groups = n_symbols + 1, len(sample.sizes)
    codes = np.where(sample.x >= 0, sample.x, n_symbols).astype(np.intp)
    if n_groups > 1:
        codes += (size * np.arange(n_groups)).repeat(sample.sizes)[:, None]
    return codes, np.bincount(codes.ravel(), minlength=n_groups * size).reshape(-1, size).astype(
        float
    )


def embed(sample: Sample, n_symbols: int, n_states: int) -> tuple[Floats, Floats]:
    """Each row's leading coordinates, weighted by their strength; and more of them, unweighted."""
    codes, counts = count_symbols(sample, n_symbols)
    (n_groups, size), width = counts.shape, min(n_symbols, _CONTEXTS)
    classes = ((-counts).argsort(kind="stable").argsort() % width).ravel()[codes]
    is_within = np.ones(len(codes) - 1)
    is_within[sample.bounds[1:-1] - 1] = 0
    weights, n_cells = is_within.repeat(codes.shape[1]), n_groups * size * 2 * width
    table = sum(
        np.bincount((own * (2 * width) + other).ravel(), weights, n_cells)
        for own, other in ((codes[1:], classes[:-1]), (codes[:-1], classes[1:] + width))
    )
    pairs = np.array(table, np.float64).reshape(n_groups, size, -1)
    pairs[:, -1] = 0
    rows, columns = pairs.sum(2, keepdims=True), pairs.sum(1, keepdims=True)
    total = rows.sum(1, keepdims=True) + 1
    damped = rows + 2  # a rare symbol's neighbours say little
    residuals = (pairs - rows * columns / total) / np.sqrt(damped * (columns + 1))
    axes, strengths, _ = np.linalg.svd(residuals, full_matrices=False)
    kept = max(min(n_symbols - 1, max(_MIN_COORDINATES, n_states), 2 * width), 1)
    even = axes[..., :kept] * np.sqrt(total / damped)
    leading = even * strengths[:, None, :kept] / (strengths[:, None, :1] + 1e-12)
    levels, spreads = (
        own.reshape(n_groups * size, -1).take(codes, 0).reshape(len(codes), -1)
        for own in (leading[..., :n_states], even)
    )
    return levels, spreads
