"""The estimators for rows of counts."""

from typing import Any

from numpy.typing import ArrayLike

from hmmfast._em import Statistics
from hmmfast._estimators.inputs import Observations
from hmmfast._estimators.point import BaseHMM
from hmmfast._families import categorical, multinomial, poisson
from hmmfast._families.multinomial import Multinomial
from hmmfast._families.poisson import Poisson
from hmmfast._parameters import Floats, dirichlet_mode


class PoissonHMM(BaseHMM):
    """A hidden Markov model whose states emit D independent Poisson counts.

    Parameters
    ----------
    lambdas_prior, lambdas_weight : float or array_like of shape (K, D)
        The shape and the rate of a gamma prior of ``lambdas_``.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "l" (rates).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    lambdas_ : ndarray of shape (K, D)
        The expected count of each feature in each state.
    """

    lambdas_: Floats

    _parameter_names = (*BaseHMM._parameter_names, "lambdas_", "n_features")

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        lambdas_prior: ArrayLike = 0.0,
        lambdas_weight: ArrayLike = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int = 1,
        missing: str = "raise",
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
        )
        self.lambdas_prior = lambdas_prior
        self.lambdas_weight = lambdas_weight

    def _family(self) -> Poisson:
        self._require("lambdas_")
        return Poisson(
            self.lambdas_,
            self.n_components,
            getattr(self, "n_features", None),
            self._marginalizes(),
        )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(l=self.n_components * self.n_features)

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        rng = self._keep_random_stream()
        if self._needs_init("l", "lambdas_"):
            batch = self._start_from(X).batch
            self.lambdas_ = poisson.random_rates(
                batch, self.n_components, rng, self._marginalizes()
            )

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().n_columns

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        if "l" in self.params:
            self.lambdas_ = poisson.reestimate(
                self.lambdas_, stats, self.lambdas_prior, self.lambdas_weight
            )


class MultinomialHMM(BaseHMM):
    """A hidden Markov model whose states emit the counts of D symbols in a number of trials.

    `X` has a column a symbol. For one symbol a step, use `CategoricalHMM`.

    Parameters
    ----------
    n_trials : int or array_like of shape (n_samples,), optional
        The total of each row. By default `fit` takes it from `X`. `sample` needs a single number.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing
        Likewise.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (K, D)
        ``emissionprob_[k, d]`` is P(a trial gives symbol d, given state k).
    """

    emissionprob_: Floats

    _parameter_names = (*BaseHMM._parameter_names, "emissionprob_", "n_features", "_common_total")

    def __init__(
        self,
        n_components: int = 1,
        n_trials: ArrayLike | None = None,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = 10,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        n_threads: int | None = None,
        n_init: int = 1,
        missing: str = "raise",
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
        )
        self.n_trials = n_trials

    @property
    def _common_total(self) -> int:
        return multinomial.common_total(self.n_trials) if self._marginalizes() else 0

    def _family(self) -> Multinomial:
        self._require("emissionprob_")
        n_symbols = getattr(self, "n_features", None)
        table = categorical.checked_table(self.emissionprob_, self.n_components, n_symbols)
        return Multinomial(table, self.n_trials, self._marginalizes())

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(e=self.n_components * (self.n_features - 1))

    def _check_and_set_n_features(self, X: Observations) -> None:
        batch = self._batch(X)
        multinomial.refuse_one_column(batch)
        super()._check_and_set_n_features(batch)
        self.n_trials = multinomial.trials(batch, self.n_trials, self._marginalizes())

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        rng = self._keep_random_stream()
        if self._needs_init("e", "emissionprob_"):
            self.emissionprob_ = categorical.random_table(self.n_components, self.n_features, rng)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family().n_columns
        self._check_sum_1("emissionprob_")

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        if "e" in self.params:
            self.emissionprob_ = dirichlet_mode(self.emissionprob_, stats["obs"])
