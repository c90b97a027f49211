"""Emission families: P(observation given state), for `hmmfast.HMM`.

Values given to a family are where training starts, and `shared` names the parameters that have one
value in all states. A scalar family that is given several columns has a parameter per state and
column. To define one of your own, derive from `Family`.
"""

from hmmfast._parts.domains import (
    ANGLES,
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    UNIT_INTERVAL,
)
from hmmfast._parts.part import parameter
from hmmfast.emissions._bernoulli import Bernoulli
from hmmfast.emissions._beta import Beta
from hmmfast.emissions._binomial import Binomial
from hmmfast.emissions._categorical import Categorical
from hmmfast.emissions._categorical_regression import CategoricalRegression as CategoricalRegression
from hmmfast.emissions._centred import CentredAutoregression as CentredAutoregression
from hmmfast.emissions._family import Family
from hmmfast.emissions._from_scipy import FromScipy
from hmmfast.emissions._gamma import Gamma
from hmmfast.emissions._gaussian_regression import GaussianRegression as GaussianRegression
from hmmfast.emissions._glm import GeneralisedRegression as GeneralisedRegression
from hmmfast.emissions._log_normal import LogNormal
from hmmfast.emissions._mixture import GaussianMixture
from hmmfast.emissions._multinomial import Multinomial
from hmmfast.emissions._multivariate_normal import MultivariateNormal
from hmmfast.emissions._negative_binomial import NegativeBinomial
from hmmfast.emissions._normal import Normal
from hmmfast.emissions._poisson import Poisson
from hmmfast.emissions._student_t import StudentT
from hmmfast.emissions._von_mises import VonMises
from hmmfast.emissions._zero_inflated import ZeroInflated

# The regressions are here for pickles to find. `inputs` and `lags` on a family make one.
__all__ = [
    "ANGLES",
    "COUNTS",
    "NONNEGATIVE",
    "POSITIVE",
    "PROBABILITY",
    "REAL",
    "UNIT_INTERVAL",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Family",
    "FromScipy",
    "Gamma",
    "GaussianMixture",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "Poisson",
    "StudentT",
    "VonMises",
    "ZeroInflated",
    "parameter",
]
