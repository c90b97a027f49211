"""A part of a model: declared parameters, for each of M models at once."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._parts.arrays import Floats, put
from hmmfast._parts.domains import Domain, Mask

Indices = NDArray[np.intp]


class Parameter(NamedTuple):
    """The declaration of a parameter."""

    domain: Domain
    #: The names of its axes after those of the model and the state.
    axes: tuple[str, ...]


def parameter(domain: Domain, *axes: str) -> Any:
    """Declare a parameter of a family, as a class attribute.

    Parameters
    ----------
    domain
        `REAL`, `POSITIVE`, `NONNEGATIVE`, `PROBABILITY` or `UNIT_INTERVAL`.
    *axes : str
        For built-in vector families. By default it has a value per state and column.
    """
    return Parameter(domain, axes or ("column",))


class Part:
    """Each parameter is an attribute of shape (M, K, ...). A part is replaced, never changed."""

    declared: Mapping[str, Parameter] = MappingProxyType({})
    #: The parameters that training holds fixed: True for all of one, or a mask of its entries.
    held: Mapping[str, Any] = MappingProxyType({})
    #: Other attributes that are None, or have a first axis of M models or of one for all.
    per_model: ClassVar[tuple[str, ...]] = ()
    #: Whether an M-step can overshoot, so that training has to check it.
    may_overshoot = False

    def __init_subclass__(cls) -> None:
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Parameter)}
        if own:
            cls.declared = {**cls.declared, **own}

    def replace(self, **attributes: Any) -> Self:
        """A copy with these attributes."""
        new = object.__new__(type(self))
        new.__dict__ = self.__dict__ | attributes
        return new

    def values(self) -> dict[str, Floats]:
        """The parameters by name."""
        return {name: getattr(self, name) for name in self.declared}

    def domain(self, name: str) -> Domain:
        """What values a parameter may take."""
        return self.declared[name].domain

    def updated(self, **values: Floats) -> Self:
        """A copy with new parameters, but for those that are held."""
        for name, held in self.held.items():
            if held is True:
                values.pop(name, None)
            elif name in values:
                values[name] = self.domain(name).around(getattr(self, name), held, values[name])
        return self.replace(**values)

    def given(self) -> dict[str, Any]:
        """The entries that have a value, in the form of `held`. The others are NaN."""
        masks: dict[str, Mask] = {name: v[:1] == v[:1] for name, v in self.values().items()}
        return {
            name: count == mask.size or mask
            for name, mask in masks.items()
            if (count := int(np.count_nonzero(mask)))
        }

    def is_complete(self) -> bool:
        """Whether every entry has a value."""
        return not any(np.count_nonzero(np.isnan(values)) for values in self.values().values())

    def filled(self, guesses: Mapping[str, Any]) -> Self:
        """A copy in which the entries without a value have these."""
        shapes = {name: values.shape for name, values in self.values().items()}
        values = {name: np.full(shapes[name], guess) for name, guess in guesses.items()}
        return self.replace(held=self.given()).updated(**values).replace(held=self.held)

    def take(self, models: Indices) -> Self:
        """The models with these numbers."""
        taken = {name: getattr(self, name).take(models, 0) for name in self.declared}
        for name in self.per_model:
            if (values := getattr(self, name)) is not None and len(values) > 1:
                taken[name] = values.take(models, 0)
        return self.replace(**taken)

    def put(self, models: Indices, other: Self) -> Self:
        """A copy in which the models with these numbers have the parameters of `other`."""
        values = {n: put(getattr(self, n), models, getattr(other, n)) for n in self.declared}
        return self.replace(**values)

    def to_free(self) -> dict[str, Floats]:
        """The coordinates of what training updates, which have no unit."""
        return {
            name: self.domain(name).to_free(getattr(self, name))
            for name in self.declared
            if self.held.get(name) is not True
        }

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        """The part at these coordinates."""
        return self.updated(**{name: self.domain(name).from_free(z) for name, z in free.items()})

    def permuted(self, order: Indices) -> Self:
        """The models with their states in an (M, K) order."""
        models = np.arange(len(order))[:, None]
        return self.replace(**{name: v[models, order] for name, v in self.values().items()})

    def directions(self, name: str, counts: Any) -> Floats:
        """The (r, K, ...) basis of the free changes of one model's parameter, in natural units.

        A change of 1 is about what one observation would notice. `counts` are the trials behind
        its entries, which say which of them are on the boundary.
        """
        values = getattr(self, name)
        is_free = ~np.broadcast_to(self.held.get(name, False), values.shape)
        return self.domain(name).directions(values[0], is_free[0], counts[0], 1.0)

    def regressors(self, rows: Floats) -> tuple[Floats, Mask] | None:
        """The (n, J, F − 1) regressors that must not be collinear, and the (n, J) rows in use."""
        return None

    def log_prior(self) -> Floats | None:
        """What EM's objective adds to each model's log-likelihood; None if there is no prior."""
        return None
