"""What an emission family is, with a default for all that a log-density implies."""

import inspect
import itertools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts.arrays import Floats, check_integer
from hmmfast._parts.domains import REAL, Mask
from hmmfast._parts.part import Indices
from hmmfast.emissions import _numerical, _tails
from hmmfast.emissions._columns import ColumnReader
from hmmfast.emissions._sample import Sample
from hmmfast.emissions._shapes import ParameterShapes
from hmmfast.emissions._terms import Called, Form, Tabulated

#: The share of the whole data's value in a start's probabilities and rates, so that none is zero.
_BLEND = 0.05
PUBLIC = "hmmfast.emissions"
_REGRESSION_OPTIONS = frozenset(("inputs", "lags", "penalty", "centred", "coef"))


def _signature(cls: Any) -> inspect.Signature:
    """For `help`, which would show that of `__new__`: with the declared parameters by name."""
    _, *own = inspect.signature(cls.__init__).parameters.values()
    if own and own[0].name == "values" and isinstance(cls.declared, Mapping):
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [name for name in cls.declared if name not in {other.name for other in own}]
        own[:1] = [inspect.Parameter(name, kind, default=None) for name in names]
    return inspect.Signature([each.replace(annotation=each.empty) for each in own])


def mixed(probs: Floats, values: Floats) -> Floats:
    """The sums of (T or 1, K, ...) values, with (T, K) weights."""
    if len(values) == 1:
        return np.tensordot(probs, values[0], 1)
    sums: Floats = np.einsum("tk,tk...->t...", probs, values)
    return sums


class Family(ParameterShapes, ColumnReader):
    """P(observation given state). Derive from it to define a family of your own.

    Declare the parameters, and write `log_density` in NumPy. With `distribution` too, a model can
    also sample and forecast.

    Parameters
    ----------
    *values, **named : array_like of shape (K,) or (K, D), optional
        Where training starts, for each state and column. NaN is left to `fit`.
    shared : list of str
        The parameters that have one value in all states.
    skip : int
        The number of rows at the start of each sequence that count as missing.

    Examples
    --------
    >>> class Exponential(Family):
    ...     rate = parameter(POSITIVE)
    ...     support = POSITIVE
    ...     def log_density(self, x):
    ...         return np.log(self.rate) - self.rate * x
    """

    __module__ = PUBLIC

    #: The constructor's arguments other than the parameters and `shared`.
    options: ClassVar[tuple[str, ...]] = ()
    #: The parameters that have collapsed when they reach their limits.
    collapsing: ClassVar[tuple[str, ...]] = ()
    #: How many M-steps it takes from `guess` to usable starting values.
    n_starting_steps: ClassVar[int] = 1
    #: Whether its observations may be text.
    takes_symbols = False
    #: Whether a state has components, which a search has to arrange too.
    has_components = False

    # What a model sets in its own copy. See `Sample`.
    data_unit: Any = None
    variance_floor: Any = None
    n_distinct: Any = None
    per_model: ClassVar[tuple[str, ...]] = ("data_unit", "variance_floor", "n_distinct")

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith(f"{PUBLIC}."):  # pickles then name no private module
            cls.__module__ = PUBLIC
        if "log_density" in vars(cls):  # an inherited kernel would compute another density
            derived = {"terms", "compiled", "maximize", "gradient", "log_tails"}
            for name in derived - vars(cls).keys():
                setattr(cls, name, getattr(Family, name))
        cls.__signature__ = _signature(cls)  # type: ignore[attr-defined]

    def __new__(cls, *values: Any, **named: Any) -> Any:
        asked = _REGRESSION_OPTIONS.intersection(named)
        if asked and isinstance(cls.declared, Mapping) and asked - cls.declared.keys():
            from hmmfast.emissions._options import regression

            return regression(cls, *values, **named)
        return super().__new__(cls)

    def __init__(
        self, *values: ArrayLike | None, shared: Collection[str] = (), skip: int = 0, **named: Any
    ) -> None:
        names, kind = list(self.declared), self.kind.__name__
        check_integer("skip", skip, 0)
        if skip:
            self.skip = int(skip)
        given = dict(zip(names, values, strict=False))
        if len(values) > len(names) or given.keys() & named or named.keys() - self.declared:
            raise TypeError(f"{kind} takes the parameters {names}, each at most once")
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        if unknown := [name for name in self.shared if name not in self.sharable()]:
            raise ValueError(f"shared names {unknown[0]!r}, but {kind} has only {self.sharable()}")
        vars(self).update(dict.fromkeys(names) | given | named)

    @property
    def kind(self) -> "type[Family]":
        """The class that was called to make it."""
        return type(self)

    def sharable(self) -> list[Any]:
        """What `shared` may name."""
        return list(self.declared)

    def arguments(self) -> dict[str, Any]:
        """What the constructor was given, by name."""
        given = {name: getattr(self, name) for name in (*self.options, *self.declared)}
        given["shared"] = list(self.shared) or None
        given["skip"] = self.skip or None
        return {name: value for name, value in given.items() if value is not None}

    def __getstate__(self) -> dict[str, Any]:
        """Without what can be worked out again, so that a pickle names no private class."""
        return {k: v for k, v in vars(self).items() if k not in ("declared", "support")}

    def __repr__(self) -> str:
        shown = (
            f"{k}={v.tolist() if type(v) is np.ndarray else v!r}"
            for k, v in self.arguments().items()
        )
        return f"{self.kind.__name__}({', '.join(shown)})"

    # What a subclass defines

    def log_density(self, x: Floats) -> Floats:
        """Compute log P(x given state), entry by entry: `x` broadcasts against the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define log_density")

    def distribution(self) -> Any:
        """Return the frozen `scipy.stats` distribution that has these parameters."""
        raise NotImplementedError(f"To sample, {type(self).__name__} must define distribution")

    def terms(self) -> list[Any]:
        """The log-density as a sum of terms that the kernels compute."""
        if self.place.largest is not None:
            return [Tabulated(self.log_density, getattr(self, next(iter(self.declared))).ndim)]
        return [Called(self)]

    def guess(self, sample: Sample) -> dict[str, Any]:
        """Rough parameters for all the rows as one state. By default, the best of a small grid."""
        mean, sd = sample.mean, sample.unit
        least = np.fmin.reduceat(sample.x, sample.bounds[:-1])[:, None]
        trials = [np.ones_like(mean), np.full_like(mean, 0.5), mean, sd, 1 / sd, least - sd]
        best = dict.fromkeys(self.declared, mean)
        highest = np.full_like(mean, -np.inf)
        rows = np.arange(256) * sample.sizes[:, None] // 256 + sample.bounds[:-1, None]
        x = sample.x[rows]
        for values in itertools.islice(itertools.product(trials, repeat=len(best)), 6**4):
            trial = dict(zip(best, values, strict=True))
            logs = np.where(x == x, self.replace(**trial).log_density(x), 0)
            total = np.where(logs < np.inf, np.maximum(logs, -1e200), -1e200).sum(1, keepdims=True)
            for name, value in trial.items():
                total[self.domain(name).excludes(value)] = -np.inf  # type: ignore[attr-defined]
            best = {name: np.where(total > highest, trial[name], best[name]) for name in best}
            highest = np.maximum(total, highest)
        return best

    def limits(self) -> dict[str, tuple[Any, Any]]:
        """The least and the most that training may make of some parameters."""
        return {}

    def moments(self) -> tuple[Floats, Floats] | None:
        """The (M, K, D) means and standard deviations, if they are known."""
        try:
            distribution = self.distribution()
        except NotImplementedError:
            return None
        return distribution.mean(), distribution.std()

    def expectation(self, probs: Floats) -> Floats | None:
        """The (T, D) expected observations under (T, K) distributions of the state.

        It is one model for all the rows, or one for each.
        """
        moments = self.moments()
        return None if moments is None else mixed(probs, moments[0])

    def order(self) -> tuple[Floats, Floats]:
        """The (M, K) locations and spreads by which states are numbered."""
        moments = self.moments()
        if moments is None or not np.isfinite(moments).all():
            moments = (first := next(iter(self.values().values()))), np.zeros_like(first)
        return moments[0][:, :, 0], moments[1][:, :, 0]

    def features(self, sample: Sample) -> tuple[Floats, Floats | None]:
        """(n, F) features in which states differ by their level, and more for windows of rows."""
        if self.support.least >= 0 and self.support.most > 1:  # even out a skewed spread
            sample = sample.of(np.sqrt(sample.x) if self.support.is_whole else np.cbrt(sample.x))
        levels = sample.standardised
        return levels, sample.of(np.sqrt(np.abs(levels))).standardised

    def draw(self, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        """The (T, D) observations of the first model in these states."""
        rows: NDArray[Any] = self.indexed((0, states)).distribution().rvs(random_state=rng)
        return np.reshape(rows, (len(states), -1))

    def draw_rows(self, raw: Floats, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        """`draw`, given the rows of the columns that it reads, and the states of its terms."""
        if not self.input_columns():
            return self.draw(states, rng)
        at = self.indexed((0, states, None)).with_inputs(raw[:, self.place.n_columns :])
        return np.reshape(at.distribution().rvs(random_state=rng), (len(states), -1))

    # Terms

    def survey(self, block: NDArray[Any]) -> list[float]:
        """Statistics of some rows, such as the largest. `surveyed` gets their maxima over all."""
        return (
            [np.fmax.reduce(block, None), -np.fmin.reduce(block, None)] if self.is_tabulated else []
        )

    @property
    def is_tabulated(self) -> bool:
        """Whether `log_density` is of counts, and so can be looked up in a table."""
        is_generic = type(self).terms is Family.terms and type(self).compiled is Family.compiled
        return is_generic and self.support.is_whole and self.support.least >= 0

    def for_counts(self, survey: Floats, n_rows: int) -> Self:
        """With a table up to the largest count, unless that would cost more than the rows do."""
        largest, least = (0, self.support.least) if np.isnan(survey[0]) else (survey[0], -survey[1])
        # A table can't refuse what is outside the support.
        fits = self.support.least <= least and largest <= min(
            max(n_rows, 256), 2**20, self.support.most
        )
        return self.replace(place=self.place._replace(largest=int(largest) if fits else None))

    def surveyed(self, survey: Floats) -> Self:
        """With the options that follow from the training data."""
        return self

    @property
    def memory(self) -> int:
        """How many earlier states an observation depends on."""
        return 0

    @property
    def n_kernel_states(self) -> int:
        """The states of its terms: one for each history that it tells apart."""
        return int(self.place.n_states ** (1 + self.memory))

    def for_labels(self) -> Self:
        """With terms that have one state for each label."""
        return self

    def compiled(self) -> list[Term]:
        """The kernels' terms."""
        forms: list[Form] = self.terms()
        return [term for form in forms for term in form.compile(self.place, self.support)]

    # Training

    def measured(self, sample: Sample) -> Self:
        """With the scale of each group of the training data."""
        if self.support.is_whole:
            return self
        return self.replace(
            data_unit=sample.unit,
            variance_floor=sample.variance_floor,
            n_distinct=sample.n_distinct,
        )

    def guessed(self, sample: Sample) -> Self:
        """With a guess in place of each NaN."""
        return self.filled(self.guess(sample))

    def tells_states_apart(self) -> bool:
        """Whether the first parameter, as given, differs between the states."""
        values = np.nan_to_num(next(iter(self.values().values())))
        return bool((values != values[:, :1]).any())

    def is_exchangeable(self) -> bool:
        """Whether nothing that is given tells the states apart."""
        given = [np.where(own == own, own, np.inf) for own in self.values().values()]
        given += [np.asarray(values) for values in self.priors() if np.ndim(values) > 1]
        return all((values == values[:, :1]).all() for values in given)

    def priors(self) -> list[Any]:
        """The arrays of its prior, with the axes of the parameters."""
        return []

    def with_pseudo_counts(self, row_weight: float) -> Self:
        """With the default prior, on what has not been given."""
        return self

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        """Starting values, from sums over labelled rows. `firsts` has each group's first model."""
        fitted = self.maximize(sums)
        blended = {
            name: (1 - _BLEND) * getattr(fitted, name) + _BLEND * values
            for name, values in self.values().items()
            if self.domain(name).can_vanish
        }
        return fitted.updated(**blended)

    def diversified(self, sample: Sample, labels: NDArray[np.int32], seed: int) -> Self:
        """With a mixture's components made different, which the (S, n) state labels can't do."""
        return self

    @property
    def may_overshoot(self) -> bool:  # type: ignore[override]
        return type(self).maximize is Family.maximize and type(self.terms()[0]) is Called

    def updated(self, **values: Floats) -> Self:
        for name, (least, most) in self.limits().items():
            if name in values:
                values[name] = np.fmin(np.fmax(values[name], least), most)
        for name, array in values.items():
            if self.common_axes(name):
                values[name] = array + np.zeros_like(getattr(self, name))
        return super().updated(**values)

    def _unit(self, name: str) -> Any:
        is_location = self.domain(name) == REAL and self.data_unit is not None
        return self.data_unit if is_location else None

    def to_free(self) -> dict[str, Floats]:
        free = super().to_free()
        return {n: z if (unit := self._unit(n)) is None else z / unit for n, z in free.items()}

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        return super().from_free(
            {n: z if (unit := self._unit(n)) is None else z * unit for n, z in free.items()}
        )

    def collapsed(self, visits: Floats) -> Mask | None:
        """Which of the (M, K) states have collapsed, given the rows that each has."""
        if not self.collapsing:
            return None
        at_limit: Any = False
        for name in self.collapsing:
            (least, most), values = self.limits()[name], getattr(self, name)
            if self.held.get(name) is not True:
                at_limit = at_limit | (values <= least * 1.01) | (values >= most / 1.01)
        found: Mask = (at_limit & (self.n_distinct > self.place.n_states)).any(axis=-1)
        return found

    def maximize(self, sums: Sums) -> Self:
        """The M-step, from the sums of `compiled`."""
        (at,) = self.terms()
        if type(at) is Called:  # the sums allow only one Newton step
            return _numerical.step(self, self._on_stencil(sums))
        return _numerical.maximize(self, lambda moved: moved.terms()[0].objective(sums, at))

    def _on_stencil(self, sums: Sums) -> Floats:
        """EM's objective at the finite-difference points of `_numerical.stencil`."""
        (at,) = self.terms()
        if type(at) is not Called:
            return np.asarray(_numerical.stencil(self).terms()[0].objective(sums, at))
        shape = next(iter(self.values().values())).shape
        return sums[0][0].reshape(shape[0], -1, *shape[1:]).swapaxes(0, 1)

    # Standard errors

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        """The objective's gradient at the E-step's own parameters, by parameter."""
        return _numerical.gradient(self, self._on_stencil(sums))

    def separated(self, sums: Sums) -> Mask:
        """In which of the (M, K) states its regressors predict the outcomes exactly."""
        return np.zeros((0, 0), bool)

    def exposure(self, sums: Sums, visits: Floats) -> Floats:
        """The (1, K) numbers of trials, which turn a probability or a rate into a count."""
        return visits

    def location_unit(self, name: str) -> Any:
        """The change in a real parameter that one row would notice."""
        if (moments := self.moments()) is None:
            return 1.0 if self.data_unit is None else self.data_unit
        return np.fmin(moments[1], 1e300 if self.data_unit is None else self.data_unit)

    def directions(self, name: str, counts: Any) -> Floats:
        values, common = getattr(self, name), self.common_axes(name)
        is_free = ~np.full(values.shape, self.held.get(name, False))
        if name in (limits := self.limits()):
            is_free = (
                is_free & (values > 1.01 * limits[name][0]) & (values < limits[name][1] / 1.01)
            )
        counts = counts.reshape(1, -1, *[1] * (values.ndim - 2)) + np.zeros(values.shape)
        unit = np.zeros(values.shape) + (
            self.location_unit(name) if self.domain(name) == REAL else 1
        )
        distinct = tuple(map(slice, self._shapes(name)[1]))
        basis = self.domain(name).directions(
            values[distinct][0],
            is_free[distinct][0],
            self.pooled(name, counts)[0],
            unit.min(common, keepdims=True)[0],
        )
        return np.broadcast_to(basis, (len(basis), *values.shape[1:]))

    # Predictions

    def with_inputs(self, inputs: Floats) -> Self:
        """With rows in place of models, and these (n, ...) values of its input columns."""
        return self

    def at_rows(self, raw: Floats, rows: Floats) -> "Family":
        """The family at each row of its columns, as read and as designed, in place of a model."""
        return self.with_inputs(raw[:, self.place.n_columns :])

    def log_tails(self, x: Floats) -> tuple[Floats, Floats]:
        """log P(X ≤ x) and log P(X > x) in each state, for (n, 1, D) values: (n, K, D)."""
        return _tails.log_tails(self.distribution(), x)
