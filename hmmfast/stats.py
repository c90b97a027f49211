"""The Gaussian log-density of ``hmmlearn.stats``."""

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._families.gaussian import Gaussian
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._parameters import Floats

__all__ = ["log_multivariate_normal_density"]


def log_multivariate_normal_density(
    X: ArrayLike, means: ArrayLike, covars: ArrayLike, covariance_type: str = "diag"
) -> Floats:
    """Compute log N(X[t]; means[k], covars[k]) for every row and every Gaussian.

    Parameters
    ----------
    X : array_like of shape (T, D)
    means : array_like of shape (K, D)
    covars : array_like
        (K,) for "spherical", (K, D) for "diag", (K, D, D) for "full", or (D, D) for "tied".
    covariance_type : {"spherical", "diag", "full", "tied"}

    Returns
    -------
    ndarray of shape (T, K)
    """
    family = Gaussian(means, covars, covariance_type, len(np.asarray(means)), missing=False)
    batch = Batch(np.asarray(X))
    family.check_columns(batch)
    return engine.log_emissions(family.emitter, batch)
