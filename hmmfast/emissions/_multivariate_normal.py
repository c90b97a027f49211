"""The multivariate normal distribution."""

from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import POSITIVE, REAL, Domain
from hmmfast._parts.part import parameter
from hmmfast.emissions._covariance import COVARIANCES, has_matrices
from hmmfast.emissions._gaussians import Gaussians


class MultivariateNormal(Gaussians):
    """Vectors of D real numbers: P(x given state) = N(x; mean, cov).

    Parameters
    ----------
    mean : array_like of shape (K, D), optional
    cov : array_like, optional
        (K, D, D) for "full", (K, D) for "diag", (K,) for "spherical", or (D, D) for "tied".
    covariance : {"full", "diag", "spherical", "tied"}
        A matrix, a variance per feature, or one variance in each state; or one matrix for all.
    shared : list of str
        The parameters that have one value in all states.
    inputs, lags : optional
        Columns, and a number of earlier rows, for a regression. The first value is then ``coef``.
    """

    mean: Floats = parameter(REAL, "feature")
    cov: Floats = parameter(COVARIANCES, "feature", "feature")
    options: ClassVar[tuple[str, ...]] = ("covariance",)
    #: The axis along which "tied" matrices are the same.
    _tied_axis = 1

    def __init__(
        self,
        mean: ArrayLike | None = None,
        cov: ArrayLike | None = None,
        *,
        covariance: str = "full",
        shared: Collection[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(mean=mean, cov=cov, shared=shared, **options)
        self.covariance = covariance
        has_matrices(covariance, "covariance")

    @property
    def has_matrices(self) -> bool:  # type: ignore[override]
        return self.covariance in ("full", "tied")

    def domain(self, name: str) -> Domain:
        return POSITIVE if name == "cov" and not self.has_matrices else super().domain(name)

    def axes(self, name: str) -> tuple[str, ...]:
        return super().axes("mean" if name == "cov" and not self.has_matrices else name)

    def common_axes(self, name: str) -> tuple[int, ...]:
        axes = (1,) if name in self.shared else ()
        if name != "cov" or self.covariance in ("full", "diag"):
            return axes
        return (*{*axes, self._tied_axis + (self.covariance == "spherical")},)

    def n_given_columns(self) -> int:
        return np.shape(self.mean)[-1] if np.ndim(self.mean) else 1
