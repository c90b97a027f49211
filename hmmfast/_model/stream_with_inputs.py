"""A stream for a model with inputs, lags or durations."""

import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmfast._inference import carry, engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.errors import impossible
from hmmfast._model import design, training
from hmmfast._model.forecast import Forecast, Problem, RegressionForecast, mixture_quantiles
from hmmfast._model.inputs import Observations
from hmmfast._model.stream import Stream
from hmmfast._parts.arrays import Floats
from hmmfast.emissions._regression import Regression

if TYPE_CHECKING:
    from hmmfast._model.hmm_parts import HMMParts


def resumed(
    model: "HMMParts", batch: Batch, recent: Floats | None, log_prior: Floats | None
) -> Problem:
    """The engine's arguments for rows that follow the `recent` ones, from this prior."""
    stack = model._parts(batch)
    rows = design.designed(stack, batch, recent)
    return stack.problem(rows, model.n_threads, log_prior, goes_on=True)


def recent_rows(model: "HMMParts", recent: Floats | None, batch: Batch) -> Floats:
    """The rows that those after the batch depend on."""
    n_recent = design.count_recent_rows(model._parts())
    rows = design.floats(batch)[-n_recent:]
    return rows if recent is None else np.vstack([recent, rows])[-n_recent:]


class StreamWithInputs(Stream):
    """Its state is the prior over the kernels' states, and the rows that the next depend on."""

    _model: "HMMParts"

    def __init__(self, model: "HMMParts") -> None:
        self._model, self._stack = model, model._parts()
        self._recent = np.empty((0, design.raw_columns(self._stack)[-1].stop))
        self._log_prior: Floats | None = None
        self.log_prob, self.n_steps = 0.0, 0

    def __copy__(self) -> "StreamWithInputs":
        branch = object.__new__(StreamWithInputs)
        vars(branch).update(vars(self))
        return branch

    def __reduce__(self) -> tuple[Any, ...]:
        state = {
            name: vars(self)[name] for name in ("log_prob", "n_steps", "_recent", "_log_prior")
        }
        return self._model.stream, (), {name.lstrip("_"): value for name, value in state.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.log_prob, self.n_steps = state["log_prob"], state["n_steps"]
        self._recent, self._log_prior = state["recent"], state["log_prior"]

    def _resumed(self, batch: Batch) -> Problem:
        return resumed(self._model, batch, self._recent, self._log_prior)

    def update(self, X: Observations) -> Floats:
        problem = self._resumed(batch := self._one_sequence(X))
        probs = engine.filtered(*problem, self._model.n_threads)[1]
        self._advance(problem, batch, 0)
        return probs

    def _advance(self, problem: Problem, batch: Batch, sequence: int) -> None:
        if not batch.n_rows:
            return
        log_prob, log_prior = carry.advance(*problem, self._model.n_threads)
        if log_prob == -np.inf:
            raise impossible(sequence, self.n_steps + engine.first_impossible_step(*problem, 0))
        self._recent = recent_rows(self._model, self._recent, batch)
        self._log_prior = log_prior
        self.log_prob += log_prob
        self.n_steps += batch.n_rows

    def _after_each(self, batch: Batch) -> list[Stream]:
        self._model._problem(batch)  # a bad value is better named by its place in the whole batch
        branches: list[Stream] = []
        for n in range(len(batch.lengths)):
            rows = Batch(batch.sequence(n))
            branches.append(branch := copy.copy(self))
            branch._advance(self._resumed(rows), rows, n)
        return branches

    def forecast(self, n_steps: int | None = None, *, inputs: Any = None) -> Forecast:
        model, stack = self._model, self._stack
        blank = model._blank_rows(n_steps, inputs)
        problem, raw = self._resumed(blank), design.floats(blank)
        probs, means, quantiles = engine.filtered(*problem, model.n_threads)[1], [], []
        seed = training.draw_seed(model.random_state if isinstance(model.random_state, int) else 0)
        for family, own in zip(stack.emissions, design.raw_columns(stack), strict=False):
            with np.errstate(all="ignore"):
                if isinstance(family, Regression) and len(raw):
                    ahead = RegressionForecast(
                        stack, family, problem, raw[:, own], self._recent[:, own], seed
                    )
                    means.append(ahead.mean())
                    quantiles.append(ahead.quantiles)
                else:
                    at = family.with_inputs(raw[:, own][:, family.place.n_columns :])
                    means.append(at.expectation(probs))
                    quantiles.append(partial(mixture_quantiles, probs, at))
        return self._as_forecast(probs, model._by_column(means, True), quantiles)
