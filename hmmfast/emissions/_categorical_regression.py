"""Symbols whose odds depend on inputs and on earlier symbols."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hmmfast._inference.engine import Sums
from hmmfast._inference.request import Term
from hmmfast._parts import coefficients, logits
from hmmfast._parts.arrays import Floats, require
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices, Parameter, parameter
from hmmfast.emissions._regression import Regression
from hmmfast.emissions._sample import Sample

#: The most coefficients of one state: the information has the square of that.
_MAX_COEFFICIENTS = 1024


class CategoricalRegression(Regression):
    """Multinomial logits against the first symbol. A lag is an indicator of each other symbol."""

    base: Any
    takes_symbols = True
    may_overshoot = True

    @cached_property
    def declared(self) -> dict[str, Parameter]:  # type: ignore[override]
        return {"coef": parameter(logits.LOGITS, "column", "symbol", "regressor")}

    @property
    def symbols(self) -> Any:
        return self.base.symbols

    def with_symbols(self, symbols: list[Any]) -> Self:
        return self.replace(base=self.base.with_symbols(symbols))

    @property
    def n_symbols(self) -> int:
        given = np.shape(self.coef)[-2] if np.ndim(self.coef) > 1 else 0
        return int(self.base._n_given_symbols() or given)

    def size_of(self, axis: str) -> int:
        return self.n_symbols if axis == "symbol" else super().size_of(axis)

    @property
    def n_lag_columns(self) -> int:
        return self.lags * (self.n_symbols - 1)

    def regressor_names(self) -> list[str]:
        symbols = (self.symbols or range(self.n_symbols))[1:]
        lags = [f"lag {n + 1} is {symbol}" for n in range(self.lags) for symbol in symbols]
        return ["intercept", *lags, *map(str, self.inputs)]

    def survey(self, block: NDArray[Any]) -> list[float]:
        return [] if self.n_symbols else self.base.survey(block[:, : -len(self.inputs) or None])

    def surveyed(self, survey: Floats) -> Self:
        return self if self.n_symbols else self.replace(base=self.base.surveyed(survey))

    def placed(self, place: Any, prefix: str = "") -> Self:
        if place.n_columns != 1:
            raise ValueError("Categorical with inputs or lags takes one column; give each its own")
        n_symbols = self.n_symbols
        sized = self.replace(base=self.base.replace(n_symbols=n_symbols or 1))
        if (size := sized.n_symbols * sized.n_regressors) > _MAX_COEFFICIENTS:
            raise ValueError(
                f"{n_symbols} symbols with these inputs and lags have {size} coefficients per "
                f"state, more than the limit of {_MAX_COEFFICIENTS}"
            )
        new = super(CategoricalRegression, sized).placed(place, prefix)
        new.base._is_sized = n_symbols > 0
        first = new.coef[0, :, 0, 0]
        require(f"{prefix}coef of the first symbol", first, ~(np.abs(first) > 0), "0")
        new.coef[:, :, :, 0] = 0
        return new.replace(coef=logits.without_slopes_of_zeros(new.coef))

    def _is_free(self) -> Mask:
        is_free = super()._is_free() & ~np.isneginf(self.coef[0, ..., :1])
        is_free[:, :, 0] = False
        return is_free

    def _as_lags(self, y: Floats) -> Floats:
        return np.asarray((y[..., None] == np.arange(1, self.n_symbols)) + 0 * y[..., None])

    def _inverse_link(self, predictors: Floats) -> Floats:
        return logits.probabilities(predictors)

    def _draw_from(self, base: Any, states: Indices, rng: np.random.Generator) -> Floats:
        below = base.probs[:, 0].cumsum(axis=-1)
        return np.asarray(
            (below[..., :-1] <= below[..., -1:] * rng.random((len(states), 1, 1))).sum(axis=-1)
        )

    def draw_rows(self, raw: Floats, states: Indices, rng: np.random.Generator) -> NDArray[Any]:
        codes = super().draw_rows(raw, states, rng)
        return codes if self.symbols is None else np.array(self.symbols)[codes]

    def compiled(self) -> list[Term]:
        parameters = logits.parameters(self.coef[:, :, 0], self._flat(self.centre), "symbols")
        return [self._block_place(0).term("logit", *parameters)]

    @staticmethod
    def _flat(values: Any) -> Any:
        """Without the axis of its one column."""
        return None if values is None else values[:, :, 0]

    def _scaled(self, sample: Sample) -> Self:
        new = super()._scaled(sample)
        return new.replace(centre=new.centre[:, :, :, None], root=new.root[:, :, :, None])

    def measured(self, sample: Sample) -> Self:
        return self._scaled(sample)

    def guess(self, sample: Sample) -> dict[str, Any]:
        logs = np.log(self.base.guess(sample.of(self.observations(sample.x)))["probs"])
        coef = np.zeros((*logs.shape, self.n_regressors))
        coef[..., 0] = logs - logs[..., :1]
        return {"coef": coef}

    def features(self, sample: Sample) -> tuple[Floats, Floats]:
        y = self.observations(sample.x)
        flat = self.replace(centre=self.centre[:, :, :, 0])
        return flat._features_of(sample, (y == np.arange(self.n_symbols))[:, -8:] + 0 * y)

    def _derivatives(self, sums: Sums) -> tuple[Floats, Floats]:
        return logits.derivatives(sums[0], self.coef[:, :, 0], self._ridge)

    def maximize(self, sums: Sums) -> Self:
        if not self._is_free().any():
            return self
        return self.updated(
            coef=self.coef + logits.step(*self._derivatives(sums), self._directions())
        )

    def started(self, sums: Sums, firsts: Indices, step: int) -> Self:
        return self.maximize(sums)

    def updated(self, **values: Floats) -> Self:
        if "coef" in values:
            values["coef"] = np.where(self._is_free(), values["coef"], self.coef)
        return super().updated(**values)

    def gradient(self, sums: Sums) -> dict[str, Floats]:
        slopes = self._derivatives(sums)[0][:, :, None]
        return {"coef": coefficients.uncentred_gradient(slopes, self.centre)}

    def separated(self, sums: Sums) -> Mask:
        if self.n_regressors == 1:
            return super().separated(sums)
        information, is_free = self._derivatives(sums)[1], self._is_free()[:, 0]
        return np.asarray(logits.separated(information, self.root[:, :, 0], is_free).any(axis=-1))

    def order(self) -> tuple[Floats, Floats]:
        probs = logits.probabilities(self.coef[:, :, 0, :, 0])
        return probs @ np.arange(self.n_symbols), np.zeros(probs.shape[:2])
