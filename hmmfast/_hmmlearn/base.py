"""The base of the estimators that find one value for each parameter."""

import copy
import string
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import _hmmc, hooked, priors
from hmmfast._hmmlearn.abstract import AbstractHMM
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in
from hmmfast._hmmlearn.draws import as_random_state
from hmmfast._hmmlearn.hooks import Statistics, overrides
from hmmfast._inference.chain import Chain, is_sparse
from hmmfast._model.data import Data
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Stack
from hmmfast._model.uncertainty import Uncertainty
from hmmfast._parts.arrays import Floats, require
from hmmfast.transitions._given import make_chain
from hmmfast.transitions._matrix import Matrix


@built_in("hmmfast.base")
class BaseHMM(AbstractHMM, Uncertainty):
    """A hidden Markov model trained by Baum-Welch, whose emissions a subclass defines.

    To score and decode, override `_compute_log_likelihood`; to sample,
    `_generate_sample_from_state`; and to train the emissions, `_init`,
    `_initialize_sufficient_statistics`, `_accumulate_sufficient_statistics` and `_do_mstep`.

    Parameters
    ----------
    n_components : int
        The number of states, K.
    startprob_prior : float or array_like of shape (K,)
        The Dirichlet prior of ``startprob_``. 1 is flat.
    transmat_prior : float or array_like of shape (K, K)
        The Dirichlet prior of each row of ``transmat_``.
    algorithm : {"viterbi", "map"}
        How `decode` and `predict` choose states.
    random_state : int or numpy.random.RandomState, optional
        Seeds initialisation and sampling.
    n_iter : int
        The most iterations of EM from a start.
    tol : float
        EM stops when an iteration gains less log-likelihood than this. With the default, it goes
        on past a plateau.
    verbose : bool
        Print each iteration to standard error.
    params, init_params : str
        The parameters that `fit` updates, and those that it initialises first, one letter each:
        "s" for ``startprob_``, "t" for ``transmat_``, and the emissions' own.
    implementation : {"log", "scaling"}
        Changes no result, only the form of the lattices that a subclass's hooks are shown.
    n_threads : int, optional
        By default, the cores that the process may use.
    n_init : "auto" or int
        The number of starts for `fit`. "auto" chooses it, and also splits and merges states. For a
        subclass that overrides a training hook, "auto" is one start.
    missing : {"raise", "marginalize"}
        Whether NaN, or −1 among symbols, is an error or stands for a value that was not observed.
    like_hmmlearn : bool
        Use hmmlearn's one start, order of states, default priors, `n_iter` and `tol`, so that the
        same seed gives hmmlearn's fit.

    Attributes
    ----------
    startprob_ : ndarray of shape (K,)
        P(first state).
    transmat_ : ndarray or SciPy sparse matrix of shape (K, K)
        ``transmat_[i, j]`` is P(next state j given state i).
    stderr_ : dict of ndarray
        Standard errors, under the attributes' names without the underscore, such as "transmat".
    monitor_ : ConvergenceMonitor
        The progress of the last `fit`.
    converged_ : bool
        Whether the last `fit` met `tol`.
    """

    _chain_letters = {"s": (("startprob_",), ("start",)), "t": (("transmat_",), ("trans",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = string.ascii_letters,
        init_params: str = string.ascii_letters,
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int | str = "auto",
        missing: str = "raise",
        like_hmmlearn: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            startprob_prior,
            transmat_prior,
            algorithm,
            random_state,
            n_iter,
            tol,
            verbose,
            params,
            init_params,
            implementation,
            n_threads=n_threads,
            n_init=n_init,
            missing=missing,
            like_hmmlearn=like_hmmlearn,
        )

    def _count_parameters(self) -> int:
        count: int = vars(self).get("_n_parameters") or self._count_now()
        return count

    def _estimates(self) -> dict[str, Any]:
        letters = (*self._family_letters.values(), *self._chain_letters.values())
        return {names[0][:-1]: getattr(self, names[0]) for names, _ in letters}

    def _reported(self, stack: Stack) -> dict[str, Floats]:
        model: Any = copy.copy(self)
        each = []
        for n in range(len(stack)):
            for attributes in self._family_attributes(stack.emissions[0], n).values():
                vars(model).update(attributes)
            each.append(model._estimates())
        found = {key: np.array([own[key] for own in each]) for key in each[0] if key != "transmat"}
        return found | {"startprob": stack.chain.start, "transmat": stack.chain.trans}

    def _count_now(self) -> int:
        """Zeros count as structural."""
        count: int = self._trained_chain("").count_free() + self._count_emission_parameters()
        return count

    def _count_emission_parameters(self) -> Any:
        if overrides(self, ("_get_n_fit_scalars_per_param",)):
            counts = self._get_n_fit_scalars_per_param() or {}
            return sum(n for code, n in counts.items() if code in self.params and code not in "st")
        if self._family_letters:
            return self._trained_family("").count_free()
        return sum(
            np.size(value)
            for name, value in vars(self).items()
            if name.endswith("_")
            and name not in ("startprob_", "transmat_")
            and isinstance(value, np.ndarray | float)
            and np.asarray(value).dtype.kind == "f"
        )

    def _count_in(self, template: Stack) -> int | None:
        if overrides(self, ("_get_n_fit_scalars_per_param",)):
            return None
        return sum(part.count_free() for part in template.parts)

    def _run_training(self, data: Data) -> list[tuple[str, type[Warning]]]:
        return super()._run_training(data) + priors.removing_counts(self)

    def _chain_part(self, fresh: str, *, checks: bool = True) -> Matrix:
        n_states, names = self.n_components, ("startprob_", "transmat_")
        start, trans = (
            None if code in fresh else getattr(self, name)
            for code, name in zip("st", names, strict=True)
        )
        if checks or is_sparse(trans):
            chain = make_chain(n_states, start, trans, names)
            for name, given, values in zip(
                names, (start, trans), chain.values().values(), strict=True
            ):
                if given is not None:
                    require(name, values[0], values[0] == values[0], "finite")
        else:  # a subclass may have weights that don't sum to one
            trans = np.full((n_states, n_states), np.nan) if trans is None else trans
            chain = Matrix(np.array(start, np.float64), np.array(trans, np.float64))
        is_like, entries = self.like_hmmlearn, getattr(chain, "entries", None)
        chain.start_prior = priors.dirichlet(
            "startprob_prior", self.startprob_prior, chain.start, is_like
        )
        chain.trans_prior = priors.dirichlet(
            "transmat_prior", self.transmat_prior, chain.trans, is_like, entries
        )
        chain.wants_pseudo_start = "s" in fresh and chain.start_prior is None
        return chain

    def _chain_attributes(self, chain: Any, model: int) -> dict[str, dict[str, Any]]:
        return {
            "s": {"startprob_": chain.start[model].copy()},
            "t": {"transmat_": chain.matrix(model)},
        }

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        fresh, rng = self._fresh_letters(self._chain_letters), as_random_state(self.random_state)
        even = np.full(self.n_components, 1 / self.n_components)
        if self._starts_as_hmmlearn():
            if "s" in fresh:
                self.startprob_ = rng.dirichlet(even)
            if "t" in fresh:
                self.transmat_ = rng.dirichlet(even, self.n_components)
        elif fresh:
            trans = np.tile(even, (len(even), 1)) if "t" in fresh else None
            if trans is not None and "t" in self.params:
                # The noise separates states whose emissions start alike.
                trans = 0.9 * trans + 0.1 * rng.dirichlet(np.ones(len(even)), len(even))
            hooked.set_initial(self, {"s": {"startprob_": even}, "t": {"transmat_": trans}}, fresh)

    def _start_transitions(self, trans: Floats, n_rows: int) -> None:
        self.transmat_ = trans

    def _check(self) -> None:
        self._markov_chain(normalized=True)

    def _estep_chain(self) -> Chain:
        # A subclass's M-step or check may leave weights that don't sum to one.
        return self._markov_chain(normalized=not overrides(self, ("_check", "_do_mstep")))

    def _estep_log_trans(self) -> Floats:
        return _hmmc.weighted_chain(self.startprob_, self.transmat_).values

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        return curr_logprob

    def _log_prior_now(self, stats: Statistics) -> float:
        parts = [hooked.chain_in_training(self, stats)]
        parts += [hooked.family_in_training(self)] if self._family_letters else []
        return sum(own.item() for part in parts if (own := part.log_prior()) is not None)
