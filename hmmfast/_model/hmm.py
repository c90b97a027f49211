"""The model: a start, transitions, and emission families that combine freely."""

import inspect
from collections.abc import Collection, Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array
from hmmfast._inference.chain import MAX_SPARSE_STATES
from hmmfast._inference.stationary import stationary_distribution
from hmmfast._model import drawing, hmm_file, inputs, layout, training
from hmmfast._model.data import Data, Sequences
from hmmfast._model.hmm_parts import HMMParts
from hmmfast._model.inputs import Observations
from hmmfast._model.json_file import FilePath
from hmmfast._model.layout import Member
from hmmfast._model.monitor import ConvergenceMonitor
from hmmfast._model.stack import Stack
from hmmfast._model.training import Fit, Settings
from hmmfast._model.uncertainty import Uncertainty
from hmmfast._parts.arrays import Floats, check_integer
from hmmfast._parts.walk import States
from hmmfast.transitions._kind import Kind


class HMM(HMMParts, Uncertainty):
    """A hidden Markov model with any emission families.

    Values given to the start, the transitions or a family are where training starts. A model that
    is given them all scores and decodes without a `fit`. NaN and null are missing values.

    Parameters
    ----------
    n_states : int
        The number of hidden states, K.
    emissions : Family or dict
        One family of `hmmfast.emissions`. Or, for a table, a dict from a column's name (a tuple of
        names for a vector family) to a family. Columns are independent given the state.
    transitions : array_like or SciPy sparse matrix of shape (K, K), optional
        P(next state j given state i). Zeros stay zero, and NaN is left to `fit`. Or a `Logit`,
        `Durations` or `Rates` of `hmmfast.transitions`.
    start : {"auto", "stationary", "free"} or array_like of shape (K,)
        P(first state). "stationary" is that of the transitions, as part of the likelihood. "free"
        is maximum likelihood. "auto" is stationary for one sequence of an irreducible chain, and
        otherwise free with one pseudo-observation.
    fixed : list of str
        What training keeps at its given value: "start", "transitions", or keys of ``params_``.
    sequence_column : str, optional
        The table's column that names each row's sequence.
    n_init : "auto" or int
        The number of starts for `fit`. "auto" chooses it, and also splits and merges states.
    n_iter : int
        The most iterations of EM from a start.
    tol : float
        EM stops when it gains less log-likelihood than this, unless it is on a plateau.
    random_state : int, numpy.random.Generator or None
        Seeds the search and sampling.
    n_threads : int, optional
        By default, the cores that the process may use. No result depends on it.
    verbose : bool
        Print the progress of `fit` to standard error.

    Attributes
    ----------
    params_ : dict of ndarray
        By "column.parameter", or by "parameter" for a single family. The first axis is the state's,
        unless the parameter is shared.
    startprob_ : ndarray of shape (K,)
    transmat_ : ndarray or SciPy sparse array of shape (K, K)
    stderr_ : dict of ndarray
        Standard errors, under the keys of ``params_`` and under "startprob" and "transmat".
    log_likelihood_ : float
        log P(the training data), weighted and with their known states.
    n_parameters_ : int
        The number of free parameters.
    converged_ : bool
    monitor_ : ConvergenceMonitor
        Its ``history`` has the log-likelihood at each iteration.

    Examples
    --------
    >>> from hmmfast.emissions import Poisson
    >>> model = HMM(2, Poisson()).fit([1, 0, 2, 1, 0, 11, 9, 12, 8, 10])
    >>> model.predict([0, 1, 10])
    array([0, 0, 1])
    """

    __module__ = "hmmfast"

    log_likelihood_: float

    def __init__(
        self,
        n_states: int,
        emissions: Any,
        transitions: Any = None,
        *,
        start: Any = "auto",
        fixed: Collection[str] = (),
        sequence_column: Any = None,
        n_init: int | str = "auto",
        n_iter: int = 1000,
        tol: float = 1e-4,
        random_state: Any = 0,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_states = n_states
        self.emissions = emissions
        self.transitions = transitions
        self.start = start
        self.fixed = fixed
        self.sequence_column = sequence_column
        self.n_init = n_init
        self.n_iter = n_iter
        self.tol = tol
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    # scikit-learn's protocol, without its slow import

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments, by name."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments, and return the model."""
        if unknown := params.keys() - (known := self.get_params()).keys():
            raise ValueError(f"HMM has no argument {unknown.pop()!r}; it has {', '.join(known)}")
        vars(self).update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags("density_estimator", TargetTags(False), input_tags=InputTags(allow_nan=True))

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        shown = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    # Beside the inherited methods

    @property
    def symbols_(self) -> Any:
        """The symbols of `Categorical`, in the order of its ``probs``; by column for a dict."""
        members = self._members()
        found = {m.prefix[:-1]: getattr(m.family, "symbols", None) for m in members}
        return {k: v for k, v in found.items() if v is not None} if members[0].prefix else found[""]

    def get_stationary_distribution(self) -> Floats:
        """Compute the long-run share of the steps in each state.

        It is the π for which ``π @ transmat_`` is π; with `Durations`, weighted by the mean stays.

        Returns
        -------
        ndarray of shape (n_states,)
        """
        if "params_" in vars(self) and self._chain_inputs():
            return stationary_distribution(self.transmat_)
        return self._checked().stack.chain.occupancy()

    def sample(
        self,
        n_samples: int | None = None,
        random_state: Any = None,
        currstate: int | None = None,
        *,
        inputs: Any = None,
    ) -> tuple[Any, States]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int, optional
            Its length. By default 1, or as many as `inputs` has rows.
        random_state : int or numpy.random.Generator, optional
            By default, the model's `random_state`.
        currstate : int, optional
            The first state. By default it is drawn from the start.
        inputs : table, optional
            The model's inputs, trials and times, with a row per step. Lags before the first row
            are the first state's long-run mean, or 0 if the link is not the identity.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features), or a dict of columns for a dict of families
        states : ndarray of shape (n_samples,)
        """
        chain = self._checked_chain()
        check_integer("n_samples", 1 if n_samples is None else n_samples, 1)
        blank = self._blank_rows(n_samples, inputs)
        check_integer("n_samples", blank.n_rows, 1)
        seed = self.random_state if random_state is None else random_state
        rng = np.random.default_rng(training.draw_seed(seed))
        if currstate is not None:
            check_integer("currstate", currstate, 0, chain.n_states - 1)
        with np.errstate(all="ignore"):
            states, rows = drawing.draw(self._parts(blank), chain, blank, currstate, rng)
        return self._by_column(rows), states

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, from which `hmmfast.load` restores it bit for bit.

        Parameters
        ----------
        path : str or path-like
            A file that is already there is replaced only once the new one is complete.
        """
        hmm_file.save(self, path)

    # Training

    def _training_settings(self) -> Settings:
        training.check_settings(self.n_init, self.n_iter, self.tol)
        seed = training.draw_seed(self.random_state)
        return Settings(self.n_init, self.n_iter, self.tol, True, seed, bool(self.verbose))

    def _begin_fit(self, members: list[Member]) -> None:
        self._layout = [*map(tuple, members)]
        self._fitted_kind = self.transitions if isinstance(self.transitions, Kind) else None, False
        self.monitor_ = ConvergenceMonitor(self.tol, self.n_iter, self.verbose)

    def _training_data(
        self, X: Observations, lengths: ArrayLike | None, states: Any, weights: Any
    ) -> Sequences:
        check_integer("n_states", self.n_states, 1, MAX_SPARSE_STATES)
        members = layout.named(
            layout.members_of(self.emissions),
            X,
            self.sequence_column,
            states if isinstance(states, str) else None,
            *(self.transitions.input_columns() if isinstance(self.transitions, Kind) else ()),
        )
        self._begin_fit(layout.with_symbols_of(members, X))
        if isinstance(states, str):
            states = np.nan_to_num(inputs.read_columns(X, [states])[0], nan=-1)
        return Sequences.checked(
            self._batch(X, lengths), self.n_states, states, weights, self.n_threads
        )

    def _inspect_data(self, data: Data) -> Hashable:
        members = self._members()
        if members[0].columns is None:
            members = [members[0]._replace(n_columns=data.n_columns)]
        ranges = layout.column_ranges(members)
        surveys = training.survey([m.family for m in members], ranges, data)
        members = [
            m._replace(family=m.family.surveyed(s)) for m, s in zip(members, surveys, strict=True)
        ]
        self._layout = [*map(tuple, members)]
        has_gaps = data.add_up(_columns_with_gaps, np.logical_or)
        self._findings = [
            (bool(has_gaps[own].any()), s) for own, s in zip(ranges, surveys, strict=True)
        ]
        return tuple(
            (
                repr(m),
                getattr(m.family, "n_symbols", 0),
                gaps,
                (s.tobytes(), max(data.n_rows, 256)) if m.family.is_tabulated else 0,
            )
            for m, (gaps, s) in zip(members, self._findings, strict=True)
        )

    def _fit_template(self, data: Data) -> Stack:
        has_gaps, surveys = zip(*self._findings, strict=True)
        stack = layout.placed(self._members(), self._given_chain(), [*has_gaps])
        families = [
            family.for_counts(survey, data.n_rows) if family.is_tabulated else family
            for family, survey in zip(stack.emissions, surveys, strict=True)
        ]
        stack = self._with_fixed(Stack(stack.chain, families), check=True)
        with np.errstate(all="ignore"):
            stack.chain = self._with_start(
                stack.chain, is_single=np.count_nonzero(data.lengths) == 1
            )
        return stack

    def _adopt_fits(self, fits: list[Fit], models: list[Self], template: Stack, data: Data) -> None:
        stack = fits[0].stack
        with np.errstate(all="ignore"):
            log_probs, params = data.add_up(stack.score).tolist(), self._reported(stack)
        n_parameters = sum(part.count_free() for part in template.parts)
        starts, matrices = params.pop("startprob"), params.pop("transmat")
        for model, fit in zip(models, fits, strict=True):
            del model._findings
            model.params_ = {name: np.array(values[fit.model]) for name, values in params.items()}
            model.startprob_ = starts[fit.model].copy()
            model.transmat_ = (
                matrices[fit.model].copy() if self._kind else stack.chain.matrix(fit.model)
            )
            model.log_likelihood_, model.n_parameters_ = log_probs[fit.model], n_parameters
            if self._kind:
                model._fitted_kind = self._kind, stack.chain.is_stationary

    # What `Uncertainty` asks for

    def _estimates(self) -> dict[str, Any]:
        if "params_" in vars(self):
            return self.params_ | {"startprob": self.startprob_, "transmat": self.transmat_}
        stack = self._checked().stack
        return {key: own[0] for key, own in self._reported(stack).items()} | {
            "transmat": stack.chain.matrix()
        }

    def _reported(self, stack: Stack) -> dict[str, Floats]:
        params = {
            member.prefix + name: values
            for member, family in zip(self._members(), stack.emissions, strict=True)
            for name, values in family.exported().items()
        }
        chain = stack.chain
        return (
            params | chain.exported() | {"startprob": chain.starts(), "transmat": chain.matrices()}
        )


def _columns_with_gaps(part: Sequences) -> Array:
    found = np.zeros(part.n_columns, bool)
    for block in _rows.blocks(part.batch):
        if block.dtype.kind == "f" and np.isnan(block.min()):
            found |= np.isnan(block).any(axis=0)
    return found
