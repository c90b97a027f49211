"""Extra zeros."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, log, ratio_or
from hmmfast._parts.domains import PROBABILITY, Interval, Mask
from hmmfast._parts.part import Indices, parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._terms import Linear


class ZeroInflated(Family):
    """A family with extra zeros: P(x given state) = zero_mass · [x = 0] + (1 − zero_mass) f(x).

    Parameters
    ----------
    family : Family
        A scalar family, f. Its parameters are this one's too.
    zero_mass : array_like of shape (K,) or (K, D), optional
    shared : list of str
        Here or on `family`.
    """

    def __init__(
        self,
        family: Family,
        zero_mass: ArrayLike | None = None,
        *,
        shared: Collection[str] = (),
        skip: int = 0,
    ) -> None:
        if isinstance(family, Family) and family.kind is not type(family):
            raise ValueError(
                f"ZeroInflated takes no family with inputs or lags, such as {family!r:.60}"
            )
        is_scalar = isinstance(family, Family) and all(
            declared.axes == ("column",) for declared in family.declared.values()
        )
        if not is_scalar or isinstance(family, ZeroInflated) or family.input_columns():
            raise ValueError(
                f"ZeroInflated takes a family of single numbers in one column, not {family!r:.60}"
            )
        if family.support.is_whole and type(family).log_density is Family.log_density:
            raise ValueError(f"Extra zeros would only change the parameters of {family!r:.60}")
        self.family = family
        shared = [*([shared] if isinstance(shared, str) else shared), *family.shared]
        super().__init__(
            **family.values(),
            zero_mass=zero_mass,
            shared=dict.fromkeys(shared),
            skip=max(skip, family.skip),
        )

    zero_mass: Floats

    @cached_property
    def declared(self) -> dict[str, Any]:  # type: ignore[override]
        return {**self.family.declared, "zero_mass": parameter(PROBABILITY)}

    def arguments(self) -> dict[str, Any]:
        given = {"family": self._inner(), "zero_mass": self.zero_mass}
        given["shared"] = ["zero_mass"] if "zero_mass" in self.shared else None
        given["skip"] = self.skip or None
        return {name: value for name, value in given.items() if value is not None}

    def _inner(self) -> Family:
        """The family with this one's parameters, which does not see a continuous column's zeros."""
        own = {name: getattr(self, name) for name in (*self.family.declared, *self.per_model)}
        if "place" in vars(self):
            skipping = self.place._replace(missing=True, reading="skips_zeros", is_alone=False)
            own["place"] = self.place if self.support.is_whole else skipping
        return self.family.replace(
            shared=tuple(name for name in self.shared if name != "zero_mass"),
            held={name: held for name, held in self.held.items() if name != "zero_mass"},
            **own,
        )

    def _with(self, inner: Family) -> Self:
        return self.replace(**inner.values(), **{n: getattr(inner, n) for n in self.per_model})

    @property
    def support(self) -> Interval:  # type: ignore[override]
        own = self.family.support
        if own.least <= 0:
            return own
        return Interval(0, own.most, f"zero or {own.description}", own.is_whole)

    @property
    def n_starting_steps(self) -> int:  # type: ignore[override]
        return self.family.n_starting_steps

    @property
    def is_tabulated(self) -> bool:
        return self.support.is_whole and self.support.least >= 0

    def log_density(self, x: Floats) -> Floats:
        """For counts, whose own zeros mix with the extra ones."""
        logs = np.asarray(log(1 - self.zero_mass) + self._inner().log_density(x))
        np.logaddexp(log(self.zero_mass), logs, out=logs, where=x == 0)
        return logs

    def compiled(self) -> list[Term]:
        if self.support.is_whole:
            return super().compiled()
        zeros = Linear(is_zero=log(self.zero_mass), is_nonzero=log(1 - self.zero_mass))
        return zeros.compile(self.place, self.support) + self._inner().compiled()

    def maximize(self, sums: Sums) -> Self:
        if self.support.is_whole:
            return super().maximize(sums)
        counts = self.pooled("zero_mass", sums[0][0])
        share = ratio_or(self.zero_mass, counts[..., 0], counts.sum(axis=-1))
        return self._with(self._inner().maximize(sums[1:])).updated(zero_mass=share)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        if self.support.is_whole:
            return super().gradient(sums)
        zeros, others = np.moveaxis(sums[0][0], -1, 0)
        slopes = zeros / self.zero_mass - others / (1 - self.zero_mass)
        return self._inner().gradient(sums[1:]) | {"zero_mass": slopes}

    def location_unit(self, name: str) -> Any:
        return self._inner().location_unit(name)

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        (below, above), share = self._inner().log_tails(x), log(1 - self.zero_mass)
        return (
            np.logaddexp(share + below, log(self.zero_mass * (x >= 0))),
            np.logaddexp(share + above, log(self.zero_mass * (x < 0))),
        )

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return self.place.largest is None if self.support.is_whole else self._inner().may_overshoot

    def _nonzero(self, sample: Sample) -> Sample:
        return sample.of(np.where(sample.x == 0, np.nan, sample.x))

    def measured(self, sample: Sample) -> Self:
        return self._with(self._inner().measured(self._nonzero(sample)))

    def guess(self, sample: Sample) -> dict[str, Any]:
        share = sample.average(np.where(sample.x == sample.x, sample.x == 0, np.nan))
        share = np.clip(share / 2 if self.support.is_whole else share, 1e-3, 0.999)
        return self._inner().guess(self._nonzero(sample)) | {"zero_mass": share}

    def limits(self) -> dict[str, tuple[Any, Any]]:
        return self._inner().limits()

    def collapsed(self, visits: Floats) -> Mask | None:
        return self._inner().collapsed(visits)

    def moments(self) -> tuple[Floats, Floats] | None:
        if (moments := self._inner().moments()) is None:
            return None
        (mean, sd), share = moments, 1 - self.zero_mass
        return share * mean, np.sqrt(share * (sd**2 + self.zero_mass * mean**2))

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        rows = self._inner().draw(states, rng)
        return np.where(rng.random(rows.shape) < self.zero_mass[0, states], 0, rows)
