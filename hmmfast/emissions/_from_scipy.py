"""Any distribution of SciPy's."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import POSITIVE, REAL, Interval
from hmmfast._parts.lazy import scipy
from hmmfast._parts.part import parameter
from hmmfast.emissions._family import Family


class FromScipy(Family):
    """Any univariate `scipy.stats` distribution, through its own ``logpdf`` or ``logpmf``.

    Its parameters are the distribution's shapes, ``loc`` and ``scale``, less those that are held.
    A discrete distribution's ``loc`` is held, by default at 0.

    Parameters
    ----------
    distribution : scipy.stats.rv_continuous, scipy.stats.rv_discrete, or the name of one
    initial : dict of array_like of shape (K,) or (K, D), optional
        Where training starts, by parameter.
    shared : list of str
        The parameters that have one value in all states.
    **held : float
        Values for all states, such as ``loc=0``.
    """

    n_starting_steps = 10

    def __init__(
        self,
        distribution: Any,
        *,
        initial: Mapping[str, ArrayLike] | None = None,
        shared: Collection[str] = (),
        skip: int = 0,
        **held: float,
    ) -> None:
        stats = scipy("stats")
        source = getattr(stats, distribution, None) if type(distribution) is str else distribution
        if not isinstance(source, stats.rv_continuous | stats.rv_discrete):
            raise ValueError(
                "FromScipy takes a univariate distribution of scipy.stats that is not frozen, "
                f"such as scipy.stats.weibull_min, not {distribution!r:.60}"
            )
        is_named = getattr(stats, source.name, None) is source
        self.source, self.constants = source.name if is_named else source, held
        domains = _domains(source)
        if unknown := held.keys() - {*domains, "loc"}:
            raise ValueError(f"{source.name} has no parameter {unknown.pop()!r}, only {[*domains]}")
        free = {name: domain for name, domain in domains.items() if name not in held}
        if whole := [name for name, domain in free.items() if domain.is_whole]:
            raise ValueError(
                f"{source.name}'s {whole[0]} is a whole number: hold it, as {whole[0]}=5"
            )
        if not free:
            raise ValueError(
                f"All the parameters of {source.name} are held; leave one to the states"
            )
        super().__init__(shared=shared, skip=skip, **(initial or {}))

    @cached_property
    def declared(self) -> dict[str, Any]:  # type: ignore[override]
        domains = _domains(self._source).items()
        return {name: parameter(domain) for name, domain in domains if name not in self.constants}

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        initial = {name: given.pop(name) for name in self.declared if name in given}
        return {"distribution": self.source, **self.constants, **given} | (
            {"initial": initial} if initial else {}
        )

    @property
    def _source(self) -> Any:
        return getattr(scipy("stats"), self.source) if type(self.source) is str else self.source

    @cached_property
    def support(self) -> Interval:  # type: ignore[override]
        """The ends that two different sets of parameters have in common."""
        domains = {name: declared.domain for name, declared in self.declared.items()}
        (least, most), (other_least, other_most) = (
            self._source.support(
                **{
                    name: domain.from_free(np.array(z + n))
                    for n, (name, domain) in enumerate(domains.items())
                },
                **self.constants,
            )
            for z in (0.3, 0.8)
        )
        least = max(float(least), -1e150) if least == other_least else -1e150
        most = min(float(most), 1e150) if most == other_most else 1e150
        is_whole = hasattr(self._source, "logpmf")
        return Interval(
            least,
            most,
            f"{'integers' if is_whole else 'numbers'} from {least:g} to {most:g}",
            is_whole,
        )

    def log_density(self, x: Floats) -> Floats:
        density = getattr(self._source, "logpmf", None) or self._source.logpdf
        logs: Floats = density(x, **self.values(), **self.constants)
        return logs

    def distribution(self) -> Any:
        return self._source(**self.values(), **self.constants)


def _domains(source: Any) -> dict[str, Interval]:
    """Each parameter's range. SciPy's own `fit` gets them from `_shape_info`."""
    domains = dict.fromkeys((source.shapes or "").replace(",", " ").split(), REAL)
    for shape in getattr(source, "_shape_info", list)():
        least, most = max(shape.domain[0], -1e150), min(shape.domain[1], 1e150)
        domains[shape.name] = Interval(
            least, most, f"from {least:g} to {most:g}", shape.integrality
        )
    return domains if hasattr(source, "logpmf") else domains | {"loc": REAL, "scale": POSITIVE}
