"""The estimators for sequences of symbols."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hmmfast._hmmlearn import priors, their_start
from hmmfast._hmmlearn._kl_divergence import expected_log
from hmmfast._hmmlearn.abstract import AbstractHMM
from hmmfast._hmmlearn.base import BaseHMM
from hmmfast._hmmlearn.defaults import N_ITER, TOL, built_in
from hmmfast._hmmlearn.draws import TheirWalk, as_random_state
from hmmfast._hmmlearn.hooks import Rows, Statistics
from hmmfast._hmmlearn.posteriors import DirichletCategorical
from hmmfast._hmmlearn.variational import VariationalBaseHMM
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import is_sparse, without_negative_rounding
from hmmfast._inference.engine import Sums
from hmmfast._model import inputs, layout, training
from hmmfast._model.data import Data, Sequences
from hmmfast._model.inputs import Observations
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, check_integer, check_sums_to_one, require, shaped
from hmmfast._parts.walk import States, draw_outcomes
from hmmfast.emissions import Categorical, Family
from hmmfast.emissions._categorical import MAX_SYMBOLS


def checked_table(values: Any, n_states: int, n_symbols: int | None) -> Floats:
    """``emissionprob_`` as a (K, S) array without negative entries."""
    name = "emissionprob_"
    values = np.atleast_2d(values.toarray() if is_sparse(values) else values)
    if values.dtype.kind == "f":
        values = without_negative_rounding(values)
    table = shaped(name, values, n_components=n_states, n_features=n_symbols)
    require(name, table, table >= 0, "probabilities, not their logarithms")
    return table


@built_in()
class BaseCategoricalHMM(AbstractHMM):
    """What the two kinds of training share: the alphabet, and ``emissionprob_``."""

    emissionprob_: Floats
    alphabet_: list[str]

    _parameter_names = (*AbstractHMM._parameter_names, "emissionprob_", "n_features")

    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        if type(X) is np.ndarray and X.shape[1:] == (1,) and X.dtype.kind in "iuf":
            return inputs.as_batch(X, lengths)
        if isinstance(X, Batch):
            return X
        X = inputs.symbol_sequences(self._by_name(X))
        if not any(map(inputs.holds_text, layout.arrays(X))):
            batch = inputs.as_batch(X, lengths)
        elif alphabet := vars(self).get("alphabet_"):
            batch = layout.encoded_batch(X, lengths, list(alphabet))
        else:
            raise ValueError(
                "X holds text, but the model's symbols are numbers: set alphabet_ to the text of "
                "each symbol, or fit it to text"
            )
        if batch.n_rows:
            self._check_columns(1, batch)
        return batch

    def _check_columns(self, n_columns: int, batch: Any) -> None:
        if batch.n_features != 1:
            raise ValueError(
                f"X must have one column of symbols, not {batch.n_features}. Pass several "
                "sequences as a list; for real-valued features use GaussianHMM, and for several "
                "symbols per step hmmfast.HMM"
            )

    def _training_data(
        self, X: Observations, lengths: ArrayLike | None, states: Any, weights: Any
    ) -> Sequences:
        if not isinstance(X, Batch) and (type(X) is not np.ndarray or X.dtype.kind not in "iuf"):
            self._take_alphabet(layout.arrays(inputs.symbol_sequences(self._by_name(X))))
        return super()._training_data(X, lengths, states, weights)

    def _take_alphabet(self, values: list[Rows]) -> None:
        """Text in the training data gives the alphabet, unless the model has one."""
        if any(map(inputs.holds_text, values)) and not vars(self).get("alphabet_"):
            self.alphabet_ = inputs.sorted_symbols(values)

    def _is_missing(self, X: Rows) -> NDArray[np.bool_]:
        missing: NDArray[np.bool_] = (X == np.float64(-1)) | (X != X)  # noqa: SIM300
        return missing

    def _symbol_family(self, family: Categorical, n_symbols: int, **attributes: Any) -> Any:
        placed = self._placed_family(family, 1, n_symbols=n_symbols, **attributes)
        return placed.replace(place=placed.place._replace(reading="minus_one_is_missing"))

    def _family(self) -> Family:
        self._require("emissionprob_")
        table = checked_table(self.emissionprob_, self.n_components, self.n_features)
        return self._symbol_family(Categorical(), table.shape[1], probs=table[None, :, None])  # type: ignore[no-any-return]

    def _set_n_features(self, data: Data) -> None:
        if data.n_columns != 1:
            raise ValueError(f"The data must have one column of symbols, not {data.n_columns}")
        if self.n_features is None and vars(self).get("alphabet_"):
            self.n_features = len(self.alphabet_)
        if self.n_features is None:
            blank = self._symbol_family(Categorical(), 0)
            (survey,) = training.survey([blank], [slice(None)], data)
            self.n_features = blank.surveyed(np.fmax(survey, 0)).n_symbols
            if not self.n_features:
                data.add_up(lambda part: Emissions([blank]).find_fault(part.batch))
        check_integer("n_features", self.n_features, 1, MAX_SYMBOLS)

    def _check_and_set_n_features(self, X: Observations) -> None:
        if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f":  # features, not symbols
            self._check_columns(1, Batch(X))
        super()._check_and_set_n_features(X)
        if not isinstance(X, Batch):  # a subclass may go on to use the symbols as indices
            Emissions([self._symbol_family(Categorical(), self.n_features)]).find_fault(
                self._batch(X)
            )

    def _get_n_fit_scalars_per_param(self) -> dict[str, int]:
        return self._with_chain_scalars(e=self.n_components * (self.n_features - 1))

    def _named_statistics(self, family: Any, sums: Sums) -> Statistics:
        return {"obs": sums[0][0][0].copy()}

    def _sums_from(self, family: Any, stats: Statistics) -> tuple[Any, Sums]:
        return family, [(np.asarray(stats["obs"])[None],)]

    def _draw_as_hmmlearn(self, family: Any, walk: TheirWalk) -> tuple[Rows, States]:
        uniforms = walk.rng.random_sample(2 * walk.length - 1)
        states = np.fromiter(walk.states(uniforms[1::2].tolist()), np.intp, walk.length)
        return draw_outcomes(family.probs[0, :, 0], states, uniforms[::2])[:, None], states


@built_in("hmmfast.hmm")
class CategoricalHMM(BaseCategoricalHMM, BaseHMM):
    """A hidden Markov model that emits one symbol per step.

    `X` has one column, of integers from 0 to M − 1, or of text.

    Parameters
    ----------
    emissionprob_prior : float or array_like of shape (K, M)
        The Dirichlet prior of each row of ``emissionprob_``. 1 is flat.
    n_features : int, optional
        The size of the alphabet, M, at most 2²⁴. By default, the largest symbol in `fit` plus one.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.BaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    emissionprob_ : ndarray of shape (K, M)
        ``emissionprob_[k, m]`` is P(symbol m given state k).
    alphabet_ : list of str
        After a fit to text: the symbols, in sorted order.

    Examples
    --------
    >>> model = CategoricalHMM(2)
    >>> model.startprob_ = [0.5, 0.5]
    >>> model.transmat_ = [[0.7, 0.3], [0.3, 0.7]]
    >>> model.emissionprob_ = [[0.9, 0.1], [0.2, 0.8]]
    >>> model.predict([[0], [0], [1], [0], [0]])
    array([0, 0, 1, 0, 0])
    """

    _family_letters = {"e": (("emissionprob_",), ("probs",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        *,
        emissionprob_prior: ArrayLike = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int = N_ITER,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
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
        self.emissionprob_prior = emissionprob_prior
        self.n_features = n_features

    def _set_n_features(self, data: Data) -> None:
        is_kept = "e" not in self.init_params and hasattr(self, "emissionprob_")
        if self.n_features is None and is_kept:  # X need not show the table's last symbols
            self.n_features = np.shape(self.emissionprob_)[-1]
        super()._set_n_features(data)

    def _family_part(self, fresh: str) -> Any:
        if fresh:
            probs = np.full((1, self.n_components, 1, self.n_features), np.nan)
            family: Any = self._symbol_family(Categorical(), self.n_features, probs=probs)
        else:
            family = self._family()
            if not self._fit_attempt:
                check_sums_to_one("emissionprob_", family.probs[0, :, 0])
        table, name = family.probs[:, :, 0], "emissionprob_prior"
        prior = priors.dirichlet(name, self.emissionprob_prior, table, self.like_hmmlearn)
        return family.replace(prior=prior and prior._replace(counts=prior.counts[:, :, None]))

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        return {"e": {"emissionprob_": family.probs[model, :, 0].copy()}}

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        rng = self._keep_random_stream()
        if fresh:
            self.emissionprob_ = their_start.random_table(self.n_components, self.n_features, rng)

    def _check(self) -> None:
        super()._check()
        family: Any = self._family()
        self.n_features = family.n_symbols
        check_sums_to_one("emissionprob_", family.probs[0, :, 0])

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)


@built_in("hmmfast.vhmm")
class VariationalCategoricalHMM(BaseCategoricalHMM, VariationalBaseHMM):
    """A `hmmfast.hmm.CategoricalHMM` trained by variational Bayes.

    Parameters
    ----------
    emissionprob_prior : float or array_like of shape (K, M), optional
        The Dirichlet prior of each state's emissions. By default 1 / M.
    n_features : int, optional
        The size of the alphabet, M, at most 2²⁴. By default, the largest symbol in `fit` plus one.
    params, init_params : str
        Any of "s" (start), "t" (transitions) and "e" (emissions).
    n_components, startprob_prior, transmat_prior, algorithm, random_state, n_iter, tol, verbose
        As for `hmmfast.base.VariationalBaseHMM`.
    implementation, n_threads, n_init, missing, like_hmmlearn
        Likewise.

    Attributes
    ----------
    emissionprob_prior_, emissionprob_posterior_ : ndarray of shape (K, M)
        Dirichlet concentrations.
    emissionprob_ : ndarray of shape (K, M)
        The posterior mean of P(symbol m given state k).
    """

    emissionprob_posterior_: Floats

    _family_letters = {"e": (("emissionprob_posterior_",), ("probs",))}  # noqa: RUF012

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: ArrayLike | None = None,
        transmat_prior: ArrayLike | None = None,
        emissionprob_prior: ArrayLike | None = None,
        n_features: int | None = None,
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
        self.emissionprob_prior = emissionprob_prior
        self.n_features = n_features

    def _family_part(self, fresh: str) -> Any:
        if fresh:
            shape = (self.n_components, self.n_features)
            prior = self._given_prior("emissionprob_prior", 1 / self.n_features, shape)
            posterior = np.full(shape, np.nan)
        else:
            posterior, prior = self._posterior_and_prior(
                "emissionprob_", 0, n_components=self.n_components, n_features=self.n_features
            )
        return self._symbol_family(
            DirichletCategorical(),
            posterior.shape[1],
            probs=posterior[None, :, None],
            concentrations=prior[None, :, None],
        )

    def _family_attributes(self, family: Any, model: int) -> dict[str, dict[str, Any]]:
        posterior, prior = family.probs[model, :, 0], family.concentrations[0, :, 0]
        return {"e": self._dirichlet_attributes("emissionprob_", posterior, prior)}

    def _their_emissions(self, batch: Batch, fresh: str) -> None:
        if fresh:
            self.emissionprob_prior_ = prior = self._family_part(fresh).concentrations[0, :, 0]
            total, rng = batch.n_rows / self.n_components, as_random_state(self.random_state)
            self.emissionprob_posterior_ = their_start.random_counts(prior, total, rng)

    def _check(self) -> None:
        super()._check()
        self.n_features = self._family_part("").n_symbols

    def _estep_begin(self) -> None:
        super()._estep_begin()
        self.emissionprob_log_subnorm_: Floats = expected_log(self.emissionprob_posterior_)

    def _estep_family(self) -> Any:
        return self._family_part("")

    def _init(self, X: Observations, lengths: ArrayLike | None = None) -> None:
        super()._init(X, lengths)
        self._init_emissions(X, lengths)

    def _do_mstep(self, stats: Statistics) -> None:
        super()._do_mstep(stats)
        self._maximize_emissions(stats)
