"""`fit` and `fit_each`, for any model that can describe itself as parts."""

import copy
import warnings
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from numpy.typing import ArrayLike

from hmmfast._model import design, training
from hmmfast._model.data import Data, Sequences
from hmmfast._model.inputs import Observations
from hmmfast._model.methods import Methods
from hmmfast._model.monitor import ConvergenceMonitor
from hmmfast._model.search import is_worth_cutting
from hmmfast._model.stack import LONGEST_WHOLE, Stack
from hmmfast._model.training import Fit, Settings, Training

Model = TypeVar("Model", bound="Fitting")

#: The most values, of data or of parameters, in one stack of separate fits.
_VALUES_AT_ONCE = 2**18
_MAX_LISTED = 5


class Fitting(Methods):
    """A model that can be trained."""

    monitor_: ConvergenceMonitor
    converged_: bool

    @abstractmethod
    def _training_data(
        self, X: Observations, lengths: ArrayLike | None, states: Any, weights: Any
    ) -> Sequences:
        """Check the settings, and lay out the arguments of `fit`."""

    @abstractmethod
    def _inspect_data(self, data: Data) -> Hashable:
        """Take sizes, such as the alphabet's, from the data. Equal results mean equal templates."""

    @abstractmethod
    def _fit_template(self, data: Data) -> Stack:
        """The model's parts, with NaN for whatever `fit` is to initialise."""

    @abstractmethod
    def _training_settings(self) -> Settings:
        """How to train."""

    @abstractmethod
    def _adopt_fits(self, fits: list[Fit], models: list[Self], template: Stack, data: Data) -> None:
        """Give each of some copies of this model the parameters of its fit."""

    def _trains_by_parts(self) -> bool:
        """False for a model that trains in its own way, in `_run_training`."""
        return True

    def fit(
        self,
        X: Observations,
        lengths: ArrayLike | None = None,
        *,
        states: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Estimate the parameters by expectation-maximisation.

        Parameters without a starting value are searched for, from many random starts. An error
        leaves the model as it was, and Ctrl-C leaves it at the best fit so far.

        Parameters
        ----------
        X : array_like of shape (n_samples, n_features), a list of such arrays, or a table
            The sequences, end to end or one per entry.
        lengths : array_like of shape (n_sequences,), optional
            The lengths of sequences that lie end to end. By default there is one sequence.
        states : array_like of shape (n_samples,), or a list for a list, optional
            The state of each row, or −1 where it is unknown. EM then maximises
            P(X, known states), and starts from the rows whose states are known.
        sample_weight : array_like of shape (n_sequences,), optional
            How many times each sequence counts.

        Returns
        -------
        self

        Warns
        -----
        ConvergenceWarning
            If `n_iter` iterations did not meet `tol`. ``converged_`` is then false.
        RuntimeWarning
            If a state has no rows or has collapsed, or inputs separate the outcomes.
        """
        with self._unchanged_on_failure():
            faults = self._run_training(self._training_data(X, lengths, states, sample_weight))
        warn(faults)
        return self

    @contextmanager
    def _unchanged_on_failure(self) -> Iterator[None]:
        before = dict(vars(self))
        vars(self).pop("_errors", None)  # they are about the last fit
        try:
            yield
        except BaseException as error:
            if not getattr(error, "leaves_progress", False):
                vars(self).clear()
                vars(self).update(before)
            raise

    def _run_training(self, data: Data) -> list[tuple[str, type[Warning]]]:
        """Fit the model, and return the warnings about the fit."""
        self._inspect_data(data)
        template, settings = self._fit_template(data), self._training_settings()
        data = design.for_training(template, data)
        run = Training(template, data, settings)
        try:
            run.run()
        except KeyboardInterrupt as interrupt:
            if fits := run.fits(unless_unstarted=True):
                self._finish_fits(fits, [self], template, data)
                interrupt.leaves_progress = True  # type: ignore[attr-defined]
            raise
        fits = run.fits()
        self._finish_fits(fits, [self], template, data)
        return training.faults(fits[0], settings.n_iter, settings.tol)

    def _finish_fits(
        self, fits: list[Fit], models: list[Self], template: Stack, data: Data
    ) -> None:
        self._adopt_fits(fits, models, template, data)
        for model, fit in zip(models, fits, strict=True):
            model.converged_ = fit.converged
            model.monitor_._reset()
            model.monitor_.history.extend(fit.history)
            model.monitor_.iter = len(fit.history)


def warn(faults: list[tuple[str, type[Warning]]]) -> None:
    """Issue the warnings at the caller's caller."""
    for message, category in faults:
        warnings.warn(message, category, stacklevel=3)


def fit_each(model: Model, sequences: Iterable[Observations]) -> list[Model | None]:
    """Fit a copy of the model to each entry, such as each customer's or each sensor's data.

    The fits run side by side, far faster than a loop, and each is the one that it would be alone.

    Parameters
    ----------
    model : estimator
        It is not changed.
    sequences : iterable
        Each entry is an `X` for ``model.fit``: one sequence, a list of them, or a table.

    Returns
    -------
    list of estimators
        None for an entry that can't be fitted, with one warning that says which and why.
    """
    if not isinstance(model, Fitting):
        raise TypeError(f"model must be an hmmfast estimator, not {type(model).__name__}")
    model._training_settings()
    each = EachFit(model, sequences)
    for verb, (found, category) in each.faults.items():
        listed = "; ".join(f"entry {n}: {why}" for n, why in sorted(found.items())[:_MAX_LISTED])
        others = sorted(found)[_MAX_LISTED:]
        more = f"; and entries {str(others)[1:-1]:.1000}" if others else ""
        warnings.warn(f"{len(found)} of the entries {verb} ({listed}{more})", category, 2)
    return each.fitted


class EachFit:
    """Fits the entries of `fit_each`. Those whose models have the same shapes run as one stack."""

    def __init__(self, model: Fitting, sequences: Iterable[Observations]) -> None:
        self._model = model
        self._is_by_parts = (
            model._trains_by_parts()
            and not any(map(callable, vars(model).values()))
            and type(model).fit is Fitting.fit
        )
        self._mutable = [
            name
            for name, value in vars(model).items()
            if not isinstance(value, str | int | float | None) and name != "_errors"
        ]
        self.fitted: list[Any] = []
        self.waiting: dict[Hashable, list[tuple[int, Sequences]]] = defaultdict(list)
        self.faults: dict[str, tuple[dict[int, str], type[Warning]]] = {}
        for X in sequences:
            self.add(X)
        for entries in self.waiting.values():
            self.fit(entries)

    def _copy(self) -> Any:
        model = self._model
        if not (self._is_by_parts and isinstance(model.random_state, int | None)):
            return copy.deepcopy(model)
        new = object.__new__(type(model))  # what training changes, it replaces
        vars(new).update(vars(model))
        for name in self._mutable:
            vars(new)[name] = copy.copy(vars(model)[name])
        if hasattr(new, "monitor_"):
            new.monitor_.history = copy.copy(model.monitor_.history)
        return new

    def _note(self, n: int, verb: str, why: object, category: type[Warning]) -> None:
        found = self.faults.setdefault(verb, ({}, category))[0]
        found[n] = f"{found[n]}. {why}" if n in found else str(why)

    def _give_up(self, n: int, error: Exception) -> None:
        self.fitted[n] = None
        self._note(n, "could not be fitted, and are None", error, RuntimeWarning)

    def add(self, X: Observations) -> None:
        n, model = len(self.fitted), self._copy()
        self.fitted.append(model)
        try:
            if not self._is_by_parts:
                model.fit(X)
                return
            data = model._training_data(X, None, None, None)
            n_sequences = int((data.lengths > 0).sum()) if len(data.lengths) > 1 else 1
            form = (
                model._inspect_data(data),
                n_sequences,
                is_worth_cutting(data.n_rows, n_sequences),
            )
        except ValueError as error:
            self._give_up(n, error)
            return
        entries = self.waiting[form if data.n_rows <= LONGEST_WHOLE else n]
        entries.append((n, data))
        if (
            len(entries) * data.n_rows * data.n_columns >= _VALUES_AT_ONCE
            or data.n_rows > LONGEST_WHOLE
        ):
            self.fit(entries)
            entries.clear()

    def _fit_halves(self, entries: list[tuple[int, Sequences]]) -> None:
        self.fit(entries[: len(entries) // 2])
        self.fit(entries[len(entries) // 2 :])

    def fit(self, entries: list[tuple[int, Sequences]]) -> None:
        """Fit the entries together or, if one is at fault, in halves until it is found."""
        if not entries:
            return
        models = [self.fitted[n] for n, _ in entries]
        data: Data = entries[0][1]
        try:
            template, settings = models[0]._fit_template(data), models[0]._training_settings()
            if len(entries) > 1 and not training.needs_search(template):
                for entry in entries:  # plain EM, which stops at a different iteration for each
                    self.fit([entry])
                return
            n_parameters = sum(v.size for part in template.parts for v in part.values().values())
            if len(entries) > 1 and len(entries) * n_parameters > _VALUES_AT_ONCE:
                self._fit_halves(entries)
                return
            if len(entries) > 1:
                data = Sequences.side_by_side([own for _, own in entries])
            data = design.for_training(template, data)
            run = Training(template, data, settings)
            run.run()
        except ValueError as error:
            if len(entries) == 1:
                self._give_up(entries[0][0], error)
            else:
                self._fit_halves(entries)
            return
        fits = run.fits()
        if len(entries) > 1 and any(fit.collapsed for fit in fits):
            for entry, fit in zip(entries, fits, strict=True):
                if fit.collapsed:  # the search is repeated only for a single fit
                    self.fit([entry])
            entries = [own for own, fit in zip(entries, fits, strict=True) if not fit.collapsed]
            fits = [fit for fit in fits if not fit.collapsed]
            models = [self.fitted[n] for n, _ in entries]
            if not entries:
                return
        models[0]._finish_fits(fits, models, template, data)
        for (n, _), fit in zip(entries, fits, strict=True):
            for message, category in training.faults(fit, settings.n_iter, settings.tol):
                verb = "have a doubtful fit" if category is RuntimeWarning else "did not converge"
                self._note(n, verb, message, category)
