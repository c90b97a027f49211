"""Coefficients of a regression: (M, K, J, F) for J outputs and F regressors, the first of them 1.

The kernels take the regressors about their centres, and so their sums are for the *centred*
coefficients, whose intercept is the prediction at the centre.
"""

from typing import Any, NamedTuple

import numpy as np

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask

#: Regressors are collinear if a combination of them has less than this share of their variance.
COLLINEAR = 1e-13
#: Added to the scaled information's diagonal, in case a regressor is constant in a state.
_JITTER = 1e-14


def column_names(argument: str, names: Any) -> tuple[Any, ...]:
    """One name, or several that are distinct."""
    is_list = isinstance(names, list | tuple) or np.ndim(names) == 1
    listed = tuple(
        n.item() if isinstance(n, np.generic) else n for n in (names if is_list else [names])
    )
    if not all(isinstance(name, str | int) for name in listed):
        raise TypeError(f"{argument} must name columns of a table, not be {names!r:.60}")
    if twice := [name for name in listed if listed.count(name) > 1]:
        raise ValueError(f"{argument} names the column {twice[0]!r} twice")
    return listed


def check_penalty(penalty: Any) -> None:
    """Require a valid weight for a ridge."""
    if not isinstance(penalty, int | float | np.number) or not 0 <= penalty < np.inf:
        raise ValueError(f"penalty must be a nonnegative number, not {penalty!r:.40}")


def scales(x: Floats, is_used: Mask, bounds: Any) -> dict[str, Floats]:
    """For each group's (n, J, F − 1) regressors, their `centre` and the `root` of their moments.

    Those are (G, 1, J, F), and upper triangular (G, 1, J, F, F). `is_used` is (n, J).
    """
    size = x.shape[2] + 1
    centre = np.zeros((len(bounds) - 1, 1, x.shape[1], size))
    moments = np.zeros((*centre.shape, size))
    for group, output in np.ndindex(len(centre), x.shape[1]):
        rows = slice(*bounds[group : group + 2])
        if len(own := x[rows, output][is_used[rows, output]]):
            centre[group, 0, output, 1:] = middle = own[0] + (own - own[0]).sum(0) / len(own)
            own = own - middle
            moments[group, 0, output, 1:, 1:] = own.T @ own / len(own)
    variances = moments.diagonal(0, -2, -1)
    moments += np.where(variances > 0, COLLINEAR * variances, 1)[..., None] * np.eye(size)
    return {"centre": centre, "root": np.linalg.cholesky(moments).swapaxes(-1, -2)}


def centred(coef: Floats, centre: Floats | None) -> Floats:
    """The coefficients for the regressors less their centres. A negative centre undoes it."""
    if centre is None:
        return coef
    moved = coef.copy()
    moved[..., 0] += np.add.reduce(coef[..., 1:] * centre[..., 1:], -1)
    return moved


def uncentred_gradient(gradient: Floats, centre: Floats) -> Floats:
    """The gradient in the coefficients, from that in the centred ones."""
    return gradient + gradient[..., :1] * centre


def spreads(root: Floats) -> Floats:
    """Each regressor's standard deviation, and 1 for the intercept."""
    found: Floats = np.sqrt(np.einsum("...ij,...ij->...j", root, root))
    return found


def ties(is_free: Mask, is_shared: Any) -> Floats:
    """The (r, K, ...) zeros and ones of the entries that each free parameter moves.

    `is_shared`, which broadcasts against one state's entries, says which have one value in all.
    """
    numbers = np.arange(is_free.size).reshape(is_free.shape)
    numbers = np.where(is_free, np.where(is_shared, numbers[:1], numbers), -1)
    return np.equal.outer(np.unique(numbers[is_free]), numbers) * 1.0


class Directions(NamedTuple):
    """(M, r, K, J, F) changes of the coefficients that move the predictions orthonormally."""

    plain: Floats
    centred: Floats


def directions(tied: Floats, centre: Floats, root: Floats) -> Directions:
    """A basis of the span of `ties`. Fixed entries stay exactly fixed, and shared ones equal."""
    moved = centred(np.broadcast_to(tied, (len(centre), *tied.shape)), centre[:, None])
    if not len(tied):
        return Directions(moved, moved)
    whitened = (root[:, None] @ moved[..., None]).reshape(*moved.shape[:2], -1)
    mixing = np.linalg.inv(np.linalg.qr(whitened.swapaxes(1, 2), "r")).swapaxes(1, 2)
    plain = (mixing @ tied.reshape(len(tied), -1)).reshape(moved.shape)
    return Directions(plain, centred(plain, centre[:, None]))


def solve(information: Floats, gradients: Floats) -> Floats:
    """Newton's (..., n, m) steps for a concave objective; none where it is flat."""
    diagonal = information.diagonal(0, -2, -1)
    scale = np.where(diagonal > 1e-150, diagonal, np.inf) ** -0.5
    scaled = information * scale[..., None] * scale[..., None, :]
    n = scale.shape[-1]
    scaled.reshape(-1, n * n)[:, :: n + 1] = 1 + n * _JITTER
    scaled[scaled != scaled] = 0
    try:
        steps = np.linalg.solve(scaled, gradients * scale[..., None])
    except np.linalg.LinAlgError:
        steps = np.linalg.pinv(scaled, hermitian=True) @ (gradients * scale[..., None])
    return np.asarray(steps * scale[..., None])


def solve_within(information: Floats, gradient: Floats, basis: Floats) -> Floats:
    """The (M, r) weights of Newton's step in an (M or 1, r, B, n) basis.

    The objective is a sum over B blocks, with (M, B, n, n) information and (M, B, n) gradient.
    """
    flat = basis.reshape(*basis.shape[:2], -1)
    pulled = (
        (basis.swapaxes(1, 2) @ information).swapaxes(1, 2).reshape(len(gradient), *flat.shape[1:])
    )
    return solve(pulled @ flat.swapaxes(1, 2), flat @ gradient.reshape(len(gradient), -1, 1))[
        ..., 0
    ]


def combine(weights: Floats, basis: Floats) -> Floats:
    """The sum of an (M or 1, r, ...) basis with (M, r) weights."""
    flat = weights[:, None] @ basis.reshape(*basis.shape[:2], -1)
    return flat.reshape(len(weights), *basis.shape[2:])


def ridge(penalty: Any, size: int) -> Floats:
    """Each coefficient's weight in a ridge penalty, which is 0 for the intercept."""
    weights: Floats = penalty * (np.arange(size) > 0) * 1.0
    return weights


def least_information(information: Floats, root: Floats) -> Floats:
    """The least information in any change that moves the predictions by one standard deviation."""
    inverse = np.linalg.inv(root)
    least: Floats = np.linalg.eigvalsh(inverse.swapaxes(-1, -2) @ information @ inverse)[..., 0]
    return least
