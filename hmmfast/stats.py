"""The Gaussian log-density of ``hmmlearn.stats``."""

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn.covars import per_state, regular
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, as_floats, shaped
from hmmfast.emissions import MultivariateNormal
from hmmfast.emissions._covariance import has_matrices
from hmmfast.emissions._terms import Place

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
    centres = shaped("means_", means, n_components=None, n_features=None)
    matrices, batch = has_matrices(covariance_type), Batch(np.asarray(X))
    cov = regular(
        per_state(as_floats("covars_", covars), covariance_type, *centres.shape), matrices=matrices
    )
    if batch.n_features != centres.shape[1]:
        raise ValueError(
            f"X has {batch.n_features} features, but the means have {centres.shape[1]}"
        )
    place = Place(len(centres), centres.shape[1], missing=False)
    family = MultivariateNormal(covariance=covariance_type).replace(
        place=place, mean=centres[None], cov=cov[None]
    )
    return engine.log_emissions(Emissions([family]).emitter(), batch)
