"""The base of the estimators that find a distribution over each parameter."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import hooked, priors, their_start
from hmmfast._hmmlearn._kl_divergence import expected_log
from hmmfast._hmmlearn.abstract import AbstractHMM
from hmmfast._hmmlearn.defaults import N_ITER, TOL, DefaultFloat, DefaultInt, built_in
from hmmfast._hmmlearn.draws import as_random_state
from hmmfast._hmmlearn.hooks import Rows, overrides
from hmmfast._hmmlearn.posteriors import DirichletChain
from hmmfast._inference.chain import Chain
from hmmfast._model.data import Data
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats, broadcast, require, shaped
from hmmfast.transitions._matrix import Matrix


@built_in("hmmfast.base")
class VariationalBaseHMM(AbstractHMM):
    """A hidden Markov model trained by variational Bayes, whose emissions a subclass defines.

    The E-step weighs each probability p by exp E[log p] under its posterior; a subclass gives
    those weights for its emissions in `_compute_subnorm_log_likelihood`. Scoring, decoding and
    sampling use the posterior means.

    Parameters
    ----------
    startprob_prior : float or array_like of shape (K,), optional
        The Dirichlet prior of the start. By default 1 / K.
    transmat_prior : float or array_like of shape (K, K), optional
        The Dirichlet prior of each row of transitions. By default 1 / K.
    n_components, algorithm, random_state, n_iter, tol, verbose, params, init_params
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    startprob_prior_, startprob_posterior_ : ndarray of shape (K,)
    transmat_prior_, transmat_posterior_ : ndarray of shape (K, K)
        Dirichlet concentrations.
    startprob_, transmat_ : ndarray
        The posterior means.
    """

    startprob_posterior_: Floats
    transmat_prior_: Floats
    transmat_posterior_: Floats

    _estep_emission_hooks = ("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood")
    _chain_letters = {  # noqa: RUF012
        "s": (("startprob_posterior_", "startprob_prior_"), ("start",)),
        "t": (("transmat_posterior_", "transmat_prior_"), ("trans",)),
    }
    _their_defaults = {"n_iter": DefaultInt(100), "tol": DefaultFloat(1e-6)}  # noqa: RUF012
    _ends_by_parts = False  # hmmlearn leaves the last E-step's weights among the attributes

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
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

    def _chain_part(self, fresh: str, *, checks: bool = True) -> Matrix:
        n_states, found = self.n_components, []
        for code, stem, axes in (
            ("s", "startprob_", ["n_components"]),
            ("t", "transmat_", ["n_components", "n_components_"]),
        ):
            if code in fresh:
                prior = self._given_prior(f"{stem}prior", 1 / n_states, (n_states,) * len(axes))
                found.append((np.full(prior.shape, np.nan), prior))
            else:
                found.append(self._posterior_and_prior(stem, 0, **dict.fromkeys(axes, n_states)))
        (start, start_prior), (trans, trans_prior) = found
        return DirichletChain(start, trans).replace(
            concentrations=(start_prior[None], trans_prior[None])
        )

    def _chain_attributes(self, chain: Any, model: int) -> dict[str, dict[str, Any]]:
        return {
            "s": self._dirichlet_attributes(
                "startprob_", chain.start[model], chain.concentrations[0][0]
            ),
            "t": self._dirichlet_attributes(
                "transmat_", chain.trans[model], chain.concentrations[1][0]
            ),
        }

    @staticmethod
    def _dirichlet_attributes(stem: str, posterior: Floats, prior: Floats) -> dict[str, Any]:
        mean = posterior / posterior.sum(axis=-1, keepdims=True)
        return {stem: mean, f"{stem}posterior_": posterior.copy(), f"{stem}prior_": prior.copy()}

    def _adopt_fits(self, fits: Any, models: list[Self], template: Stack, data: Data) -> None:
        super()._adopt_fits(fits, models, template, data)
        for model in models:
            model._estep_begin()

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        batch, n_states = self._batch(X, lengths), self.n_components
        fresh, rng = self._fresh_letters(self._chain_letters), as_random_state(self.random_state)
        chain, even = self._chain_part(fresh).guessed(), np.full(n_states, 1 / n_states)
        if self._starts_as_hmmlearn():
            if "s" in fresh:
                chain.start = their_start.random_counts(even, len(batch.lengths), rng)[None]
            if "t" in fresh:
                rows = np.tile(even, (n_states, 1))
                chain.trans = their_start.random_counts(rows, batch.n_rows / n_states, rng)[None]
        elif "t" in fresh:
            shares = 0.9 * even + 0.1 * rng.dirichlet(np.ones(n_states), n_states)
            chain.trans = chain.trans + shares * batch.n_rows / n_states
        hooked.set_initial(self, self._chain_attributes(chain, 0), fresh)

    def _start_transitions(self, trans: Floats, n_rows: int) -> None:
        self.transmat_posterior_ = self.transmat_prior_ + trans * n_rows / self.n_components

    def _given_prior(self, name: str, default: ArrayLike, shape: tuple[int, ...]) -> Floats:
        given = getattr(self, name)
        values = default if given is None else given
        prior = priors.per_feature(name, values, shape)[0] if shape else broadcast(name, values, ())
        if name.endswith("prob_prior") or name in ("transmat_prior", "beta_prior"):
            require(f"{name}_", prior, prior > 0, "above 0")
        return prior

    def _check(self) -> None:
        self._chain_part("")

    def _posterior_and_prior(
        self, stem: str, above: float | None, **axes: int | None
    ) -> tuple[Floats, Floats]:
        """A posterior and its prior, which must have these axes, and entries above a bound."""
        found = []
        for name in (f"{stem}prior_", f"{stem}posterior_"):
            self._require(name)
            found.append(values := shaped(name, getattr(self, name), **axes))
            if above is not None:
                require(name, values, values > above, f"above {above}")
        return found[1], found[0]

    def _estep_begin(self) -> None:
        with np.errstate(under="ignore"):
            self.startprob_subnorm_ = np.exp(expected_log(self.startprob_posterior_))
            self.transmat_subnorm_ = np.exp(expected_log(self.transmat_posterior_))

    def _estep_chain(self) -> Chain:
        log_start = self._log_weights("startprob_")
        return Chain(log_start, self._estep_log_trans(), log=True)

    def _estep_log_trans(self) -> Floats:
        return self._log_weights("transmat_")

    def _log_weights(self, stem: str) -> Floats:
        """E[log p], which may lie below the log of any double; or a subclass's own weights."""
        logs: Floats = expected_log(getattr(self, f"{stem}posterior_"))
        if overrides(self, ("_estep_begin",)):
            weights = getattr(self, f"{stem}subnorm_")
            with np.errstate(under="ignore", divide="ignore"):
                return np.where(weights == np.exp(logs), logs, np.log(weights))
        return logs

    def _estep_log_likelihood(self, X: Rows) -> Floats:
        return self._compute_subnorm_log_likelihood(X)

    def _compute_subnorm_log_likelihood(self, X: Rows) -> Floats:
        """The (T, K) E[log P(X[t] given state k)]. Override this or its twin."""
        return self._log_of_twins(X, self._estep_emission_hooks, self._subnorm_log_emissions)

    def _compute_subnorm_likelihood(self, X: Rows) -> Floats:
        """The (T, K) exp E[log P(X[t] given state k)]."""
        return self._exp_of_twins(X, self._estep_emission_hooks, self._subnorm_log_emissions)

    def _subnorm_log_emissions(self, X: Rows) -> Floats:
        return self._log_densities(X, self._estep_family(), self._estep_emission_hooks[0])

    def _compute_lower_bound(self, curr_logprob: float) -> float:
        parts: list[Any] = [self._chain_part(""), self._family_part("")]
        return curr_logprob + float(sum(p.log_prior().item() for p in parts if p is not None))
