"""`stderr_` and `summary`, and the training data that a model keeps until those are first used."""

import copy
import warnings
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import is_sparse
from hmmfast._model import information, summary
from hmmfast._model.coordinates import count_entries
from hmmfast._model.criteria import Criteria
from hmmfast._model.data import Data, Sequences
from hmmfast._model.design import Designed
from hmmfast._model.fitting import Fitting
from hmmfast._model.information import Estimates
from hmmfast._model.json_file import Document, fields
from hmmfast._model.json_values import numbers, read_with_gaps, with_nulls
from hmmfast._model.stack import Stack
from hmmfast._model.training import Fit, alone

#: Training data of up to this many values are copied. Larger ones are kept as they are.
_MAX_COPIED = 2**16
#: Saving computes the standard errors if that takes at most this many products: under a second.
_QUICK = 5e8
_MAX_LISTED = 12


def _fingerprint(batch: Batch) -> bytes:
    return _rows.take(batch, np.arange(0, batch.n_rows, batch.n_rows // 1024 + 1)).tobytes()


class _LazyErrors:
    """A fit and its data, until the errors are needed. It is pickled without the data."""

    def __init__(self, model: "Uncertainty", fit: Fit, data: Sequences, fingerprint: Any) -> None:
        self._model = object.__new__(type(model))
        vars(self._model).update(vars(model), _errors=None)
        self._source: Any = fit, data, fingerprint
        self._result: Document | None = None

    def is_quick(self) -> bool:
        if self._result is not None:
            return True
        fit, data, _ = self._source
        n_rows = data.n_rows // len(fit.stack)
        n_entries = count_entries(fit.stack)
        per_row = n_entries + 50 + (0 if fit.stack.chain.is_plain else 500)
        return bool(n_entries <= 1000 and 2 * n_entries * n_rows * per_row <= _QUICK)

    def result(self) -> Document:
        """The "estimates", their "errors", and what the criteria need."""
        if (source := self._source) is not None:
            self._result, self._source = self._compute(*source), None
        assert self._result is not None
        return self._result

    def _compute(self, fit: Fit, data: Sequences, fingerprint: Any) -> Document:
        if fingerprint is not None and fingerprint != _fingerprint(data.batch):
            raise ValueError("its training data have been changed in place since `fit`")
        stack, data = alone(fit.stack, fit.model, data)
        information.check_size(self._model._count_parameters(), count_entries(stack))
        with np.errstate(all="ignore"):
            found = information.standard_errors(stack, data, self._model._reported)
            estimates = {key: own[0] for key, own in self._model._reported(stack).items()}
        return {
            "estimates": estimates,
            "errors": found.values,
            "log_likelihood": found.log_likelihood,
            "n_rows": self._model._count_rows(data.batch, stack),
            "is_at_optimum": found.is_at_optimum,
        }

    def quick_result(self) -> Document | None:
        try:
            return self.result() if self.is_quick() else None
        except ValueError:
            return None

    def count_rows(self) -> int | None:
        """The training rows that have an observation; None if the data have been changed."""
        if (source := self._source) is None:
            return int(self.result()["n_rows"])
        fit, data, fingerprint = source
        if fingerprint is not None and fingerprint != _fingerprint(data.batch):
            return None
        stack, data = alone(fit.stack, fit.model, data)
        return self._model._count_rows(data.batch, stack)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.quick_result() or {"n_rows": self.count_rows()},)


class Uncertainty(Fitting, Criteria):
    """For a model that is fitted by maximum likelihood."""

    #: None, `_LazyErrors`, or its result; which has only "n_rows" if it was saved without errors.
    _errors: Any = None

    @abstractmethod
    def _reported(self, stack: Stack) -> Estimates:
        """What `_estimates` would give for each of these models, after an axis of models."""

    @abstractmethod
    def _estimates(self) -> dict[str, Any]:
        """The parameters as they stand, under the keys of ``stderr_``."""

    def _finish_fits(
        self, fits: list[Fit], models: list[Self], template: Stack, data: Data
    ) -> None:
        super()._finish_fits(fits, models, template, data)
        if not isinstance(data, Sequences):
            return
        batch, fingerprint = data.batch, None
        if data.spans is not None or isinstance(batch, Designed):  # those are copies already
            pass
        elif data.n_rows * data.n_columns <= _MAX_COPIED:
            batch = Batch(np.concatenate(batch.arrays), batch.lengths)
            data = Sequences(batch, data.states, data.weights, data.n_threads)
        else:
            fingerprint = _fingerprint(batch)
        for model, fit in zip(models, fits, strict=True):
            model._errors = _LazyErrors(model, fit, data, fingerprint)

    def _found_errors(self, quickly: bool = False) -> Document:
        """`_LazyErrors.result`, or a ValueError that says why there is none."""
        found = self._errors
        if isinstance(found, _LazyErrors):
            found = found.quick_result() if quickly else found.result()
        if not found or "errors" not in found:
            raise ValueError(
                "they come from `fit` on data in memory, with no training hooks; and a large "
                "model is saved with them only if `stderr_` has been used before"
            )
        for key, values in self._estimates().items():
            values = values.tocsr().data if is_sparse(values) else values
            then = found["estimates"][key]
            if np.shape(values) != then.shape or not np.allclose(values, then, 1e-9, 1e-300):
                raise ValueError(f"its {key} has been changed since `fit`")
        return dict(found)

    def _count_training_rows(self) -> int | None:
        """The rows that `fit` saw an observation in, if the model has a record of them."""
        if isinstance(self._errors, _LazyErrors):
            return self._errors.count_rows()
        return self._errors.get("n_rows") if self._errors else None

    @property
    def stderr_(self) -> dict[str, Any]:
        """The standard error of each estimate, from the observed information.

        It is 0 for a parameter that is fixed or on the boundary, and NaN, with a warning, for one
        that the data don't identify.
        """
        try:
            found = self._found_errors()
        except ValueError as error:
            raise AttributeError(f"This model has no standard errors: {error}") from None
        errors = {key: values.copy() for key, values in found["errors"].items()}
        for message in remarks(found):
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        if is_sparse(matrix := self._estimates()["transmat"]):
            matrix = matrix.tocsr(copy=True)
            matrix.data, errors["transmat"] = errors["transmat"], matrix
        return errors

    def __dir__(self) -> list[str]:
        """Without ``stderr_``, which tools that look at every attribute would compute."""
        return [name for name in super().__dir__() if name != "stderr_"]

    def summary(self, level: float = 0.95) -> summary.Summary:
        """Tabulate the estimates, their standard errors and intervals, and the criteria.

        Parameters
        ----------
        level : float
            The probability that an interval covers the truth. Intervals are symmetric on the
            scale of logs for a positive parameter, and of logits for a probability.

        Returns
        -------
        Summary
            Print it, or take its ``table``, a dict of columns.
        """
        try:
            found = self._found_errors()
            notes = remarks(found)
        except ValueError as error:
            found = {"n_rows": self._count_training_rows()}
            notes = [f"There are no standard errors: {error}"]
        return summary.summarise(self, found, notes, level)

    def _errors_for_file(self) -> Document:
        """The entries of a model file's "training"."""
        try:
            found = self._found_errors(quickly=True)
        except ValueError:
            return {}
        own = {key: found[key] for key in ("log_likelihood", "n_rows", "is_at_optimum")}
        return {"stderr": {"values": {k: with_nulls(v) for k, v in found["errors"].items()}, **own}}

    def _read_errors(self, document: Any) -> None:
        """Take the "stderr" of a model file, once the model has its parameters."""
        found = fields(
            '"stderr"', document, ("values", "log_likelihood", "n_rows", "is_at_optimum")
        )
        estimates = {
            key: np.array(own.tocsr().data if is_sparse(own) else own)
            for key, own in self._estimates().items()
        }
        given = fields('"values" of "stderr"', found["values"], estimates)
        errors = {key: read_with_gaps(key, given[key]) for key in estimates}
        for key, own in errors.items():
            if own.shape != estimates[key].shape or (own < 0).any():
                raise ValueError(f"the stderr of {key} must be nonnegative, and have its shape")
        self._errors = {
            "estimates": estimates,
            "errors": errors,
            "log_likelihood": float(numbers("log_likelihood", found["log_likelihood"])),
            "n_rows": int(numbers("n_rows", found["n_rows"], whole=True)),
            "is_at_optimum": found["is_at_optimum"] is True,
        }


def without_training_data(model: Any) -> Any:
    """A shallow copy that has no standard errors to compute."""
    model = copy.copy(model)
    vars(model).pop("_errors", None)
    return model


def remarks(found: Document) -> list[str]:
    """The warnings that go with the standard errors."""
    unidentified = [
        key + (str(index) if index else "")
        for key, values in found["errors"].items()
        for index in np.argwhere(np.isnan(values)).tolist()
    ]
    notes = []
    if unidentified:
        more = (
            f" and {len(unidentified) - _MAX_LISTED} more"
            if len(unidentified) > _MAX_LISTED
            else ""
        )
        notes.append(
            f"The data don't identify {', '.join(unidentified[:_MAX_LISTED])}{more}: "
            "the information is singular, so those have no standard error. "
            "Try fewer states, or share or fix them"
        )
    if not found["is_at_optimum"]:
        notes.append(
            "The fit is not at an optimum, so its standard errors are rough; "
            "raise n_iter, or lower tol"
        )
    return notes
