"""What the regressions share: their options, the columns that they read, and their coefficients.

The design has a block of columns for each column that is observed, or one for a whole vector: the
responses, then the lags, and then the inputs.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._parts import coefficients
from hmmfast._parts.arrays import Floats, check_integer, sum_per_model
from hmmfast._parts.domains import REAL, Interval, Mask
from hmmfast._parts.part import Indices, Parameter, Part, parameter
from hmmfast.emissions._family import Family
from hmmfast.emissions._sample import Sample

MAX_LAGS = 1000
#: The starts use the products of the residuals with up to this many regressors.
_MAX_SCORES = 8


class Regression(Family):
    """A family whose first parameter is a function of coef · (1, lags, inputs).

    ``Normal(lags=1)`` and the like return one. `base` is the family without those options.
    """

    coef: Floats
    #: The responses in a block of the design.
    n_responses = 1
    is_linear = False
    #: See `coefficients.scales`.
    centre: Any = None
    root: Any = None
    #: The rows in each group of the sample that training started from.
    n_rows: Any = None
    per_model: ClassVar[tuple[str, ...]] = (*Family.per_model, "centre", "root", "n_rows")

    def __init__(
        self,
        base: Family,
        *values: ArrayLike | None,
        inputs: Any = (),
        lags: int = 0,
        penalty: float = 0.0,
        shared: Collection[str] = (),
        **named: Any,
    ) -> None:
        check_integer("lags", lags, 0, MAX_LAGS)
        coefficients.check_penalty(penalty)
        self.base, self.lags, self.penalty = base, int(lags), penalty
        self.inputs = coefficients.column_names("inputs", inputs)
        super().__init__(*values, shared=shared, **named)

    @cached_property
    def declared(self) -> dict[str, Parameter]:  # type: ignore[override]
        first, *others = self.base.declared
        coef = parameter(REAL, *self.base.axes(first), "regressor")
        return {"coef": coef} | {name: self.base.declared[name] for name in others}

    @property
    def kind(self) -> type[Family]:
        return type(self.base)

    def sharable(self) -> list[Any]:
        lags = ["lags"] if self.lags else []
        return [*self.declared, "intercept", *lags, *self.inputs]

    def arguments(self) -> dict[str, Any]:
        options = {
            "inputs": list(self.inputs) or None,
            "lags": self.lags,
            "penalty": self.penalty or None,
        }
        if self.inputs and not self.lags:
            del options["lags"]
        own = {name: value for name, value in options.items() if value is not None}
        return self.base.arguments() | own | super().arguments()

    @property
    def support(self) -> Interval:  # type: ignore[override]
        return self.base.support

    # Shapes

    @property
    def n_blocks(self) -> int:
        return self.place.n_columns

    @property
    def n_lag_columns(self) -> int:
        """The number of columns that hold lags, in each block."""
        return self.lags

    @property
    def n_regressors(self) -> int:
        return 1 + self.n_lag_columns + len(self.inputs)

    def regressor_names(self) -> list[str]:
        """What the entries along the last axis of `coef` multiply."""
        lags = [f"lag {lag}" for lag in range(1, self.lags + 1)]
        return ["intercept", *lags, *map(str, self.inputs)]

    def size_of(self, axis: str) -> int:
        return self.n_regressors if axis == "regressor" else super().size_of(axis)

    def n_given_columns(self) -> int:
        n_axes = len(self.axes("coef")) + ("coef" not in self.shared)
        return np.shape(self.coef)[-len(self.axes("coef"))] if np.ndim(self.coef) == n_axes else 1

    def placed(self, place: Any, prefix: str = "") -> Self:
        new = super().placed(place, prefix)
        new.base = self.base.replace(place=place)
        if "coef" in self.declared:
            shared = new.coef[..., new._is_shared]
            if not np.array_equal(shared, shared[:, :1] + np.zeros(shared.shape), equal_nan=True):
                raise ValueError(f"{prefix}coef must be the same in all states where it is shared")
        return new

    @property
    def _is_shared(self) -> Mask:
        """Which regressors have one coefficient in all states."""
        names = ["intercept", *["lags"] * self.n_lag_columns, *self.inputs]
        return np.array([name in self.shared or "coef" in self.shared for name in names])

    def _is_free(self) -> Mask:
        """Which of one model's coefficients training updates."""
        held = self.held.get("coef", False)
        return np.asarray(~np.broadcast_to(held, (1, *self.coef.shape[1:]))[0])

    def _ties(self) -> Floats:
        return coefficients.ties(self._is_free(), self._is_shared)

    def count_free(self) -> int:
        others = self.replace(held={**self.held, "coef": True})
        is_free, is_shared = self._is_free(), self._is_shared
        n_coefs = is_free[..., ~is_shared].sum() + is_free[0][..., is_shared].sum()
        return Family.count_free(others) + int(n_coefs)

    # The design

    def input_columns(self) -> tuple[Any, ...]:
        return (*self.base.input_columns(), *self.inputs)

    @property
    def has_design(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return self.n_blocks * (self.n_responses + self.n_regressors - 1)

    def _responses(self, y: Floats, others: Floats) -> Floats:
        """The (n, blocks, responses), from the observations and the base's input columns."""
        return y[:, :, None]

    def _as_lags(self, y: Floats) -> Floats:
        """What (..., D) observations add to each block as one lag: (..., blocks, columns)."""
        return y[..., None]

    def _split(self, raw: Floats) -> list[Floats]:
        n = self.place.n_columns
        return np.split(raw, [n, n + len(self.base.input_columns())], axis=-1)

    def excludes_raw(self, raw: NDArray[Any]) -> tuple[Mask, str]:
        n = self.place.n_columns + len(self.base.input_columns())
        is_bad, rule = self.base.excludes(raw[:, :n])
        is_invalid = REAL.excludes(raw) & (raw == raw)
        if is_bad.any():
            return np.hstack([is_bad, np.zeros_like(is_invalid[:, n:])]), rule
        return is_invalid, f"Observations and inputs must be {REAL.description}"

    def excludes(self, block: NDArray[Any]) -> tuple[Mask, str]:
        return np.zeros(block.shape, bool), ""  # the design is made of checked values

    def design(self, raw: Floats, steps: Indices, out: Floats) -> None:
        y, others, inputs = self._split(raw)
        blocks = out.reshape(len(raw), self.n_blocks, self.width // self.n_blocks)
        first = self.n_responses
        blocks[:, :, :first] = self._responses(y, others)
        lagged = self._as_lags(y)
        for lag in range(1, self.lags + 1):
            own = blocks[:, :, first : (first := first + lagged.shape[-1])]
            own[lag:], own[:lag] = lagged[:-lag], np.nan
        blocks[:, :, first:] = inputs[:, None]
        x = blocks[:, :, self.n_responses :]
        is_unused = np.isnan(np.einsum("tbf->tb", x)) | (steps < max(self.lags, self.skip))[:, None]
        x[is_unused], blocks[:, :, : self.n_responses][is_unused] = 0, np.nan

    def blocks(self, rows: Floats) -> tuple[Floats, Floats]:
        """The (n, blocks, ...) responses and regressors of its columns of a design."""
        blocks = rows.reshape(len(rows), self.n_blocks, self.width // self.n_blocks)
        return blocks[:, :, : self.n_responses], blocks[:, :, self.n_responses :]

    def observations(self, rows: NDArray[Any]) -> NDArray[Any]:
        return self.blocks(rows)[0][:, :, 0]

    def regressors(self, rows: Floats) -> tuple[Floats, Mask] | None:
        if self.penalty or not self._is_free().any():
            return None
        y, x = self.blocks(rows)
        return x, self._is_used(y)

    def _is_used(self, responses: Floats) -> Mask:
        observed = responses[..., : self.place.n_columns // self.n_blocks]
        return np.asarray(~np.isnan(observed).all(axis=-1))

    def estimated_regressors(self) -> Mask:
        """Which regressors have a free coefficient."""
        return np.asarray(self._is_free().reshape(-1, self.n_regressors).any(axis=0))

    def _block_place(self, block: int) -> Any:
        width = self.width // self.n_blocks
        return self.place.column(block * width, width)

    def _centres(self, block: int) -> Floats:
        return np.zeros((1, self.n_regressors)) if self.centre is None else self.centre[:, 0, block]

    # At given regressors

    def _first_parameter(self, x: Floats, states: Any) -> Floats:
        """The base's first parameter, for (n, blocks, F − 1) regressors and (n, J) states."""
        return self._inverse_link(self._predictors(x, states))

    def _kernel_coef(self) -> Floats:
        """The first model's coefficients in each state of its terms."""
        coef: Floats = self.coef[0]
        return coef

    def _predictors(self, x: Floats, states: Any) -> Floats:
        coef = self._kernel_coef()[states]
        if coef.ndim > 4:  # a set of coefficients for each symbol
            x = x[:, :, None]
        predictors: Floats = coef[..., 0] + np.einsum("...f,...f->...", coef[..., 1:], x[:, None])
        return predictors

    def _inverse_link(self, predictors: Floats) -> Floats:
        return predictors

    def _in_states(self, x: Floats, states: Any, others: Floats) -> Family:
        """The base, with rows in place of models, and for each of them (n, J) states."""
        first, *names = self.base.declared
        now = states // (self.n_kernel_states // self.place.n_states)
        own = {name: getattr(self, name)[0, now] for name in names}
        return self.base.replace(**own, **{first: self._first_parameter(x, states)}).with_inputs(
            others
        )

    def at_rows(self, raw: Floats, rows: Floats) -> Family:
        every = np.arange(self.n_kernel_states)[None]
        return self._in_states(self.blocks(rows)[1], every, self._split(raw)[1])

    def _regressors_after(self, lags: Floats, raw: Floats) -> Floats:
        x = np.empty((len(lags), self.n_blocks, self.n_regressors - 1))
        by_block = np.moveaxis(self._as_lags(lags), 1, 2)
        x[..., : self.n_lag_columns] = by_block.reshape(len(x), self.n_blocks, self.n_lag_columns)
        x[..., self.n_lag_columns :] = self._split(raw)[2][:, None]
        return x

    def after(self, lags: Floats, raw: Floats, states: Indices) -> Family:
        """The base in (n, J) states, after (n, p, D) observations of which the latest is first.

        `raw` has the (n or 1) rows of the columns that it reads.
        """
        return self._in_states(self._regressors_after(lags, raw), states, self._split(raw)[1])

    # Sampling

    def _draw_from(self, base: Any, states: Indices, rng: np.random.Generator) -> Floats:
        """(n, D) observations from the base that `after` gives for one state per row."""
        raise NotImplementedError

    def _fixed_point(self, raw: Floats, state: int) -> Floats:
        """The (D,) observation that a state would go on predicting, if it is linear; or 0."""
        n = self.place.n_columns
        if not self.is_linear:
            return np.zeros(n)
        lags = np.eye(n + 1, n, -1)[:, None].repeat(self.lags, 1)
        means = self._predictors(self._regressors_after(lags, raw), np.array([[state]]))[:, 0]
        return np.asarray(np.linalg.lstsq(np.eye(n) - (means[1:] - means[0]).T, means[0], 1e-9)[0])

    def simulate(
        self, lags: Floats, raw: Floats, paths: Indices, rng: np.random.Generator
    ) -> Iterator[Floats]:
        """The (n, D) observations at each step of (n, T) paths, which follow the (p, D) lags."""
        lags = lags[None].repeat(len(paths), 0)
        for row, states in zip(raw[:, None], paths.T, strict=True):
            yield (y := self._draw_from(self.after(lags, row, states[:, None]), states, rng))
            lags = np.concatenate([y[:, None], lags[:, :-1]], axis=1)

    def draw_rows(self, raw: Floats, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        n = self.place.n_columns
        lags = np.tile(self._fixed_point(raw[:1], states[0]), (self.lags, 1))
        if self.lags and not self.is_linear:
            return np.concatenate([*self.simulate(lags, raw, states[None], rng)])
        zeros = np.zeros((len(states), self.lags, n))
        y = self._draw_from(self.after(zeros, raw, states[:, None]), states, rng)
        if not self.lags:
            return y
        # The lags only add to what was drawn. Here they are in order of time, as in `y`.
        units = np.vstack([np.zeros(lags.size), np.eye(lags.size)]).reshape(-1, *lags.shape)[
            :, ::-1
        ]
        every = np.arange(self.n_kernel_states)[None]
        predicted = self._predictors(
            self._regressors_after(units, 0 * np.nan_to_num(raw[:1])), every
        )
        slopes = np.ascontiguousarray((predicted[1:] - predicted[0]).transpose(1, 2, 0))
        flat = np.append(lags, y)
        for first, state in zip(range(0, y.size, n), states.tolist(), strict=True):
            stop = first + lags.size
            flat[stop : stop + n] += slopes[state] @ flat[first:stop]
        return flat[lags.size :].reshape(y.shape)

    # Training

    def _scaled(self, sample: Sample) -> Self:
        y, x = self.blocks(sample.x)
        scales = coefficients.scales(x, self._is_used(y), sample.bounds)
        return self.replace(**scales, n_rows=sample.sizes)

    def _has_too_few_rows(self, visits: Floats, n_spreads: int = 1) -> Mask:
        """Which (M, K) states could fit their rows almost exactly, where the data have enough.

        A state needs two rows for each coefficient and each spread that it does not share.
        """
        least = 2 * (np.count_nonzero(~self._is_shared & self.estimated_regressors()) + n_spreads)
        found: Mask = (visits < least) & (self.n_rows >= least * visits.shape[1])[:, None]
        return found

    def _centred_regressors(self, sample: Sample) -> Floats:
        """(n, blocks, F), with the 1 in front."""
        x = self.blocks(sample.x)[1]
        ones = np.ones((*x.shape[:2], 1))
        return np.concatenate([ones, x], axis=-1) - self._per_row(sample, self.centre[:, 0])

    @staticmethod
    def _per_row(sample: Sample, values: Floats) -> Floats:
        return values if len(values) == 1 else values.repeat(sample.sizes, 0)

    def _least_squares(self, sample: Sample, y: Floats) -> tuple[Floats, Floats]:
        """For (n, D) responses as one state: the (G, 1, D, F) coefficients, and the residuals."""
        x, level = self._centred_regressors(sample), sample.average(y)
        deviations = y - sample.per_row(level)
        fitted = np.zeros((len(sample.sizes), 1, y.shape[1], self.n_regressors))
        per_block = y.shape[1] // self.n_blocks
        for group, block in np.ndindex(len(fitted), self.n_blocks):
            rows = slice(*sample.bounds[group : group + 2])
            outputs = slice(block * per_block, (block + 1) * per_block)
            own, target = x[rows, block], deviations[rows, outputs]
            is_seen = target == target
            used = own * is_seen.any(axis=1, keepdims=True)
            coef = coefficients.solve(used.T @ used, used.T @ np.where(is_seen, target, 0))
            fitted[group, 0, outputs], deviations[rows, outputs] = coef.T, target - own @ coef
        fitted[..., 0] += level
        return coefficients.centred(fitted, -self.centre), deviations

    def _features_of(self, sample: Sample, y: Floats) -> tuple[Floats, Floats]:
        """States differ in their residuals from one regression, and in their products with x."""
        residuals = sample.of(self._least_squares(sample, y)[1]).standardised
        x = self._centred_regressors(sample)[:, 0, 1 : 1 + _MAX_SCORES]
        scores = np.tanh(residuals[:, :1] * sample.of(x).standardised)
        more = np.hstack([np.sqrt(np.abs(residuals)), scores, y])
        return residuals, sample.of(more).standardised

    def _unit(self, name: str) -> Any:
        return 1.0

    def to_free(self) -> dict[str, Floats]:
        free = Part.to_free(self)
        if "coef" in free:
            coef = coefficients.centred(np.where(np.isinf(self.coef), 0, self.coef), self.centre)
            free["coef"] = coef * self._coef_units()
        return free

    def from_free(self, free: Mapping[str, Floats]) -> Self:
        if "coef" in free:
            coef = coefficients.centred(free["coef"] / self._coef_units(), -self.centre)
            free = {**free, "coef": coef}
        return Part.from_free(self, free)

    def _coef_units(self) -> Floats:
        units: Floats = coefficients.spreads(self.root)
        return units / self.data_unit[..., None] if self.is_linear else units

    def updated(self, **values: Floats) -> Self:
        if "coef" in values and (is_shared := self._is_shared).any():
            values["coef"] = np.where(is_shared, values["coef"][:, :1], values["coef"])
        return super().updated(**values)

    @property
    def _ridge(self) -> Floats:
        """A shared coefficient's penalty is spread over the states."""
        shares = np.where(self._is_shared, self.place.n_states, 1)
        return coefficients.ridge(self.penalty, self.n_regressors) / shares

    def log_prior(self) -> Floats | None:
        if not self.penalty:
            return None
        return -sum_per_model(self._ridge[1:] * self.coef[..., 1:] ** 2) / 2

    def _directions(self) -> coefficients.Directions:
        return coefficients.directions(self._ties(), self.centre, self.root)

    def _prediction_unit(self) -> Any:
        """The (1, K, D) change in a predictor that one row would notice."""
        return np.ones(self.coef.shape[:3])

    def directions(self, name: str, counts: Any) -> Floats:
        if name != "coef":
            return super().directions(name, counts)
        plain = self._directions().plain[0]
        units = self._prediction_unit()[0].reshape(*self.coef.shape[1:3], *[1] * (plain.ndim - 3))
        each = np.where(self._ties() > 0, units, np.inf).reshape(len(plain), -1).min(axis=1)
        scaled: Floats = plain * each.reshape(-1, *[1] * (plain.ndim - 1))
        return scaled

    def order(self) -> tuple[Floats, Floats]:
        intercepts = self.coef.reshape(*self.coef.shape[:2], -1)[:, :, 0]
        spreads = self._prediction_unit()[:, :, 0]
        return intercepts, spreads if self.is_linear else np.zeros_like(spreads)

    def moments(self) -> None:
        return None
