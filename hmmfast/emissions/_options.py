"""From a family's `inputs` and `lags` to the regression that they ask for."""

from typing import Any

from hmmfast.emissions._categorical_regression import CategoricalRegression
from hmmfast.emissions._centred import CentredAutoregression
from hmmfast.emissions._family import PUBLIC, Family
from hmmfast.emissions._gaussian_regression import GaussianRegression
from hmmfast.emissions._glm import LINKS, GeneralisedRegression

_REGRESSIONS = {
    "Normal": GaussianRegression,
    "MultivariateNormal": GaussianRegression,
    "Categorical": CategoricalRegression,
    **dict.fromkeys(LINKS, GeneralisedRegression),
}


def regression(kind: type[Family], *values: Any, centred: bool = False, **named: Any) -> Family:
    """What ``kind(*values, **named)`` stands for."""
    name = kind.__name__
    if kind.__module__ != PUBLIC or name not in _REGRESSIONS:
        raise TypeError(
            f"{name} takes no inputs or lags; those that do are {', '.join(_REGRESSIONS)}"
        )
    if centred and name != "Normal":
        raise TypeError(f"centred=True is for Normal, not {name}")
    base = kind(**{option: named.pop(option) for option in kind.options if option in named})
    return (CentredAutoregression if centred else _REGRESSIONS[name])(base, *values, **named)
