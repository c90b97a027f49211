"""The names in ``hmmlearn._utils`` that other packages' subclasses import."""

from typing import Any

from numpy.typing import ArrayLike, NDArray

from hmmfast._hmmlearn._kl_divergence import logdet
from hmmfast._hmmlearn.covars import (
    from_template as distribute_covar_matrix_to_match_covariance_type,
)
from hmmfast._hmmlearn.covars import to_stored as _validate_covars
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch

__all__ = [
    "_validate_covars",
    "distribute_covar_matrix_to_match_covariance_type",
    "logdet",
    "split_X_lengths",
]


def split_X_lengths(X: ArrayLike, lengths: ArrayLike | None) -> list[NDArray[Any]]:
    """The sequences in `X`, as views."""
    return list(_rows.sequences(Batch(X, lengths)))
