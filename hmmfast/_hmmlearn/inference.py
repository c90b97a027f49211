"""The model's methods, on parameters that are kept in hmmlearn's attributes."""

from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._hmmlearn import _hmmc, saving
from hmmfast._hmmlearn.defaults import built_in
from hmmfast._hmmlearn.draws import TheirWalk, as_random_state
from hmmfast._hmmlearn.hooks import Rows, overrides
from hmmfast._hmmlearn.lattice_hooks import LatticeHooks
from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain, is_sparse
from hmmfast._inference.request import Emitter
from hmmfast._inference.stationary import stationary_distribution
from hmmfast._model import inputs
from hmmfast._model.inputs import Observations
from hmmfast._model.json_file import FilePath
from hmmfast._model.memo import remembered
from hmmfast._model.stack import Emissions
from hmmfast._parts.arrays import Floats, check_integer
from hmmfast._parts.walk import States, cumulative
from hmmfast.emissions._family import Family
from hmmfast.emissions._terms import Place

_MISSING_ADVICE = '; if it stands for a missing value, pass missing="marginalize" to the model'


class Checked(NamedTuple):
    """A model whose parameters have passed `_check`. All but the chain is None without a family."""

    chain: Chain
    family: Any
    emitter: Any
    n_columns: Any


@built_in()
class Inference(LatticeHooks):
    """The methods that use ``startprob_``, ``transmat_`` and the emissions as they stand."""

    startprob_: Any
    columns_: list[str]

    #: The attributes that `_markov_chain` and `_family` read.
    _parameter_names: ClassVar[tuple[str, ...]] = (
        "n_components",
        "startprob_",
        "transmat_",
        "missing",
    )

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[Rows, States]:
        """Draw one sequence from the model.

        Parameters
        ----------
        n_samples : int
            Its length.
        random_state : int or numpy.random.RandomState, optional
            By default, the model's `random_state`.
        currstate : int, optional
            The first state. By default it is drawn from ``startprob_``.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        self._checked()
        check_integer("n_samples", n_samples, 1)
        rng = as_random_state(self.random_state if random_state is None else random_state)
        if currstate is None:
            cdf = cumulative(np.maximum(self.startprob_, 0))
            currstate = int(cdf.searchsorted(rng.random_sample(), side="right"))
        check_integer("currstate", currstate, 0, self.n_components - 1)
        trans = self.transmat_ if is_sparse(self.transmat_) else np.maximum(self.transmat_, 0)
        walk, family = TheirWalk(trans, int(currstate), int(n_samples), rng), self._family()
        if family is None or overrides(self, ("_generate_sample_from_state",)):
            return self._sample_through_hooks(walk)
        return self._draw_as_hmmlearn(family, walk)

    def get_stationary_distribution(self) -> Floats:
        """Compute the π for which ``π @ transmat_`` is π.

        Returns
        -------
        ndarray of shape (n_components,)
        """
        self._require("transmat_")
        return stationary_distribution(self.transmat_)

    def save(self, path: FilePath) -> None:
        """Write the model as JSON, from which `hmmfast.load` restores it bit for bit.

        Parameters
        ----------
        path : str or path-like
            A file that is already there is replaced only once the new one is complete.
        """
        saving.save(self, path)

    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        if type(X) is np.ndarray and X.ndim == 2 and lengths is None:
            return Batch(X)
        return inputs.as_batch(X if type(X) is np.ndarray else self._by_name(X), lengths)

    def _by_name(self, X: Observations) -> Observations:
        """A table's columns in the model's order, if both have names for them."""
        if isinstance(X, list) and X and inputs.column_names(X[0]) is not None:
            return [*map(self._by_name, X)]
        wanted, names = vars(self).get("columns_"), text_names(X)
        if not wanted or not names or len(wanted) == len(names) == 1:
            return X
        if names == list(wanted) and hasattr(X, "__array__"):
            return X
        return np.column_stack(inputs.read_columns(X, wanted))

    def _reading_key(self) -> Hashable:
        labels = (tuple(vars(self).get(name) or ()) for name in ("columns_", "alphabet_"))
        return type(self)._batch, *labels

    def _has_fused_emissions(self) -> bool:
        return self._checked().family is not None and not overrides(self, self._emission_hooks)

    def _placed_family(self, family: Family, n_columns: int, **attributes: Any) -> Any:
        """The family with these attributes, sized for this model's states."""
        place = Place(self.n_components, n_columns, missing=self._marginalizes())
        return family.replace(place=place, missing_advice=_MISSING_ADVICE, **attributes)

    def _markov_chain(self, *, normalized: bool) -> Chain:
        self._require("startprob_", "transmat_")
        n_states = self.n_components
        for name, shape in ("startprob_", (n_states,)), ("transmat_", (n_states, n_states)):
            if (found := np.shape(getattr(self, name))) != shape:
                raise ValueError(
                    f"{name} must have shape {shape} for n_components={n_states}, not {found}"
                )
        if not normalized and not is_sparse(self.transmat_):
            return _hmmc.weighted_chain(self.startprob_, self.transmat_)
        return Chain(
            self.startprob_.copy(), self.transmat_.copy(), names=("startprob_", "transmat_")
        )

    def _checked(self) -> Checked:
        if overrides(self, ("_check",)):  # it may look at anything, so it runs every time
            self._check()
        return remembered(self, self._parameter_names, self._checked_anew)

    def _checked_anew(self) -> Checked:
        own_check = overrides(self, ("_check",))  # then that decides what has to sum to one
        if not own_check:
            self._check()
        chain, family = self._markov_chain(normalized=not own_check), self._family()
        if family is None:
            return Checked(chain, None, None, None)
        return Checked(chain, family, Emissions([family]).emitter(), family.place.n_columns)

    def _checked_chain(self) -> Chain:
        return self._checked().chain

    def _problem(self, batch: Batch) -> tuple[Chain, Emitter, Batch]:
        chain, family, emitter, n_columns = self._checked()
        if family is None or overrides(self, self._emission_hooks):
            given = self._emissions_through_hooks(batch, self._compute_log_likelihood)
            return chain, engine.GIVEN, given
        if batch.n_features != n_columns:
            self._check_columns(n_columns, batch)
        return chain, emitter, batch

    def _unchanging_problem(self) -> Callable[[Batch], tuple[Chain, Emitter, Batch]]:
        if not self._has_fused_emissions():
            return self._problem
        chain, _, emitter, n_columns = self._checked()
        return lambda batch: (
            (chain, emitter, batch) if batch.n_features == n_columns else self._problem(batch)
        )

    def _families(self) -> list[Family] | None:
        return [self._checked().family] if self._has_fused_emissions() else None

    def _expected_rows(self, probs: Floats) -> Any:
        family = self._family()
        return None if family is None else family.expectation(probs)


def text_names(X: Observations) -> list[str] | None:
    """The names of a table's columns, if they are all text."""
    names = inputs.column_names(X[0] if isinstance(X, list) and X else X)
    return names if names and all(isinstance(name, str) for name in names) else None
