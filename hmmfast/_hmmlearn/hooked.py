"""A fit through hmmlearn's hooks, in which the estimator's attributes are the model.

It is for a subclass that overrides a training hook, and for hmmlearn's own start.
"""

import copy
import math
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import RandomState

from hmmfast._hmmlearn.hooks import LATTICES, TRAINING_DATA, Statistics, add_statistics, overrides
from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import is_sparse
from hmmfast._model import em, training
from hmmfast._model.data import Data, Sequences
from hmmfast._model.fitting import Fitting
from hmmfast._model.monitor import ConvergenceMonitor
from hmmfast._model.search import COLLAPSED, count_sample_rows
from hmmfast._model.stack import Stack
from hmmfast._model.starts import Starts
from hmmfast._model.training import Fit, Settings
from hmmfast._parts.arrays import NO_EVIDENCE, Floats
from hmmfast.emissions import Family, Normal
from hmmfast.emissions._sample import Sample
from hmmfast.transitions._given import make_chain

if TYPE_CHECKING:
    from hmmfast._hmmlearn.abstract import AbstractHMM

#: `_init` wants the data as one array, so of data on a cluster it gets this many rows.
_ROWS_FOR_HOOKS = 10**6

Faults = list[tuple[str, type[Warning]]]


@dataclass
class Attempt:
    """One of a fit's starts, and what its hooks need beyond their arguments."""

    data: Data
    number: int
    seed: int
    #: Whether it is hmmlearn's own start.
    is_theirs: bool
    row_weight: float
    #: How many rows `_init` is shown.
    n_shown: int = 0
    #: The letters of the parameters that have been initialised.
    letters: set[str] = field(default_factory=set)
    #: Copies of what the library has initialised, which gets pseudo-counts unless it is changed.
    ours: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: What the emissions have taken from the data: their scale, and their default priors.
    measures: dict[str, Any] = field(default_factory=dict)
    start_shares: Floats | None = None
    #: The part of the data that the E-step is at.
    known: Sequences | None = None
    unvisited: list[int] = field(default_factory=list)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"data": None, "known": None}


class Checkpoint:
    """A model's attributes at one moment. An M-step replaces arrays, so none need copying."""

    def __init__(self, model: "AbstractHMM") -> None:
        monitor = model.monitor_
        progress = {**vars(monitor), "history": copy.copy(monitor.history)}
        attributes = {name: value for name, value in vars(model).items() if name != "_fit_attempt"}
        self._saved = [(model, attributes), (monitor, progress)]

    def restore(self, *, copies: bool = False) -> None:
        """With `copies`, what is then done to the model in place leaves the checkpoint alone."""
        for owner, attributes in self._saved:
            vars(owner).clear()
            for name, value in attributes.items():
                copied = copies and isinstance(value, deque | np.ndarray)
                vars(owner)[name] = copy.copy(value) if copied else value


def train(model: "AbstractHMM", data: Data) -> Faults:
    """Fit from each start in turn, and keep the one that ends highest."""
    is_theirs = bool(model.like_hmmlearn) and not data.has_states
    n_starts = 1 if model.n_init == "auto" else int(model.n_init)
    original, best, highest = Checkpoint(model), None, -math.inf
    needs_seed = n_starts > 1 or not is_theirs
    seed = training.draw_seed(copy.deepcopy(model.random_state)) if needs_seed else 0
    # What the model is left as, however the fit ends. `_run` replaces it as EM goes on.
    kept = [original]
    try:
        for number in range(n_starts):
            if number:
                original.restore(copies=True)
            attempt = Attempt(data, number, seed, is_theirs and not number, data.row_weight)
            faults = _run(model, attempt, kept if best is None else [original])
            found = 0.0 if n_starts == 1 else _rank(model, data, faults)
            if best is None or found > highest:
                best, highest, kept[0] = faults, found, Checkpoint(model)
    except KeyboardInterrupt as interrupt:
        interrupt.leaves_progress = kept[0] is not original  # type: ignore[attr-defined]
        raise
    except Exception:
        kept[0] = original
        raise
    finally:
        kept[0].restore()
    return best or []


def _rank(model: "AbstractHMM", data: Data, faults: Faults) -> float:
    is_collapsed = any("collapsed" in message for message, _ in faults)
    bound = model._compute_lower_bound(_expect(model, data)[1])
    return bound + COLLAPSED if is_collapsed else bound


def _run(model: "AbstractHMM", attempt: Attempt, kept: list[Checkpoint]) -> Faults:
    data = attempt.data
    model._fit_attempt = attempt
    _initialize(model, attempt)
    if attempt.is_theirs and not model._has_training_hooks() and model._ends_by_parts:
        letters, model.init_params = model.init_params, ""
        try:
            return Fitting._run_training(model, data)  # type: ignore[arg-type, unused-ignore]
        except KeyboardInterrupt as interrupt:
            model.init_params = letters
            if getattr(interrupt, "leaves_progress", False):
                kept[0] = Checkpoint(model)
            raise
        finally:
            model.init_params = letters
    n_parameters = model._count_now()
    stats = _iterate(model, model._training_settings(seed=attempt.seed), kept)
    if n_parameters is not None:
        model._n_parameters = n_parameters
    collapsed = []
    if stats and model._family_letters and (visits := _visits(stats)) is not None:
        found = family_in_training(model).collapsed(visits[None] / attempt.row_weight)
        if found is not None:
            collapsed = sorted({*found[0].nonzero()[0].tolist()} - {*attempt.unvisited})
    history = list(model.monitor_.history)
    fit = Fit(None, 0, history, model.converged_, collapsed, attempt.unvisited)  # type: ignore[arg-type]
    return training.faults(fit, model.n_iter, model.tol)


def _iterate(model: "AbstractHMM", settings: Settings, kept: list[Checkpoint]) -> Statistics:
    """Run EM, and return its last statistics."""
    monitor, data = model.monitor_, model._fit_attempt.data
    is_custom = type(monitor) is not ConvergenceMonitor
    monitor._reset()
    model.converged_ = False
    stats: Statistics = {}

    def advance() -> tuple[float, bool]:
        nonlocal stats
        stats, log_prob = _expect(model, data)
        bound = model._compute_lower_bound(log_prob)
        objective = bound if settings.follows_likelihood else bound + model._log_prior_now(stats)
        model._do_mstep(stats)
        if is_custom or objective == bound:
            monitor.report(bound)
        else:  # the log-likelihood may fall while the objective rises
            monitor._record(bound)
        if is_custom:
            history = monitor.history
            model.converged_ = len(history) > 1 and history[-1] - history[-2] < monitor.tol
        kept[0] = Checkpoint(model)
        return objective, is_custom and monitor.converged

    if is_custom:
        em.iterate(advance, model.n_iter, -math.inf, False)
    else:
        tol = settings.tol * (data.row_weight if settings.is_strict else 1)
        model.converged_ = em.iterate(advance, settings.n_iter, tol, settings.is_strict)
    return stats


# The E-step


def _expect(model: "AbstractHMM", data: Data) -> tuple[Statistics, float]:
    def work(part: Sequences) -> tuple[Statistics, float]:
        # Each part on a cluster gets a copy of the model, as threads may share this one.
        own = model if part is data else copy.copy(model)
        if part is not data:
            own._fit_attempt, own.n_threads = copy.copy(model._fit_attempt), part.n_threads
        own._fit_attempt.known = part
        rows = _rows.joined(part.batch) if overrides(own, TRAINING_DATA) else part.batch
        return own._do_estep(rows, part.lengths)

    if isinstance(data, Sequences):
        return work(data)
    model._estep_begin()
    # The statistics of no data may hold a prior, which must count once, not once per part.
    empty = model._initialize_sufficient_statistics()
    priors = {
        k: -v for k, v in empty.items() if isinstance(v, np.ndarray | float | int) and np.any(v)
    }

    def merge(one: Any, other: Any) -> tuple[Statistics, float]:
        total = dict(one[0])
        add_statistics(total, other[0])
        add_statistics(total, priors)
        return total, one[1] + other[1]

    return data.add_up(work, merge)


def with_known(model: "AbstractHMM", batch: Batch) -> Sequences:
    """The batch that `_do_estep` has been given, with the fit's known states and weights."""
    known = model._fit_attempt and model._fit_attempt.known
    if not known or (known.states is None and known.weights is None):
        return Sequences(batch)
    if known.n_rows != batch.n_rows or len(known.lengths) != len(batch.lengths):
        raise ValueError("With states or sample_weight, the E-step must get the whole of X")
    return Sequences(batch, known.states, known.weights)


# The M-step


def _visits(stats: Statistics) -> Floats | None:
    if not stats.get("nobs"):  # a subclass collects the statistics in its own way
        return None
    return np.asarray(stats["start"] + np.ravel(stats["trans"].sum(axis=0)))


def chain_in_training(model: "AbstractHMM", stats: Statistics) -> Any:
    """The chain as it stands, with its priors."""
    chain, attempt = model._trained_chain(""), model._fit_attempt
    if attempt is None or model.like_hmmlearn or chain.prunes:
        return chain
    if "t" in attempt.ours:
        is_open = np.where(chain.trans == 0, 0, np.nan)
        prior = chain.replace(trans=is_open).with_pseudo_counts(attempt.row_weight).trans_prior
        chain = chain.replace(trans_prior=prior)
    if "s" in attempt.ours and "s" in model.params and chain.start_prior is None:
        if attempt.start_shares is None and (visits := _visits(stats)) is not None:
            attempt.start_shares = attempt.row_weight * visits[None] / visits.sum()
        chain = chain.replace(start_shares=attempt.start_shares)
    return chain


def maximize_chain(model: "AbstractHMM", stats: Statistics) -> None:
    """The chain's part of `_do_mstep`."""
    if "s" not in model.params and "t" not in model.params and hasattr(model, "transmat_"):
        return
    chain, moves = chain_in_training(model, stats), stats["trans"]
    if model._fit_attempt and not chain.prunes and (visits := _visits(stats)) is not None:
        model._fit_attempt.unvisited = np.flatnonzero(visits <= NO_EVIDENCE).tolist()
    counts = chain.flat_counts(moves.tocsr() if is_sparse(moves) else np.asarray(moves))[None]
    firsts = np.asarray(stats["start"])[None]
    with np.errstate(all="ignore"):
        chain = chain.maximize(firsts * (chain.start != 0), counts * (chain.trans != 0))
    model._store_letters(model._chain_attributes(chain, 0), model.params)


def family_in_training(model: "AbstractHMM") -> Any:
    """The emissions as they stand, with their priors and the scale of the data."""
    family = model._trained_family("")
    measures = model._fit_attempt.measures if model._fit_attempt else {}
    family = family.replace(**{k: v for k, v in measures.items() if getattr(family, k) is None})
    if family.variance_floor is None:  # `_do_mstep` has been called outside a fit
        shape = (1, 1, family.place.n_columns)
        family = family.replace(variance_floor=np.full(shape, 1e-290), n_distinct=np.zeros(shape))
    return family


# The start


def data_for(model: "AbstractHMM", batch: Batch) -> Data:
    """The training data that `_init` has been given as a batch, or else that batch."""
    attempt = model._fit_attempt
    if attempt and attempt.n_shown == batch.n_rows and attempt.data.n_columns == batch.n_features:
        return attempt.data  # type: ignore[no-any-return]
    return Sequences(batch, n_threads=model.n_threads)


def _initialize(model: "AbstractHMM", attempt: Attempt) -> None:
    data, given = attempt.data, model.random_state
    batch = (data if isinstance(data, Sequences) else data.sample(_ROWS_FOR_HOOKS)).batch
    if not model._family_letters and model._marginalizes():
        batch = _without_blank_rows(model, batch)
    attempt.n_shown = batch.n_rows
    if attempt.number:
        model.random_state = RandomState([attempt.seed % 2**32, attempt.number])
    model._init(_rows.joined(batch) if overrides(model, TRAINING_DATA) else batch, batch.lengths)
    if attempt.number:
        model.random_state = given
    for code, attributes in list(attempt.ours.items()):
        if not all(
            np.array_equal(getattr(model, name, ()), own) for name, own in attributes.items()
        ):
            del attempt.ours[code]
    if "e" not in attempt.ours:
        attempt.measures.pop("prior", None)
    model._check()
    letters = (attempt.letters | set(model.init_params)) - {"s", "t", *attempt.ours}
    if letters and not attempt.is_theirs and (data.has_states or attempt.number):
        _follow_labels(model, attempt, "".join(letters))
        model._check()


def _without_blank_rows(model: "AbstractHMM", batch: Batch) -> Batch:
    rows = _rows.joined(batch)
    if (is_missing := model._is_missing(rows)).all(axis=0).any():
        raise training.never_observed(int(is_missing.all(axis=0).argmax()))
    is_kept = ~is_missing.all(axis=1)
    owners = np.arange(len(batch.lengths)).repeat(batch.lengths)
    return Batch(rows[is_kept], np.bincount(owners[is_kept], minlength=len(batch.lengths)))


def set_initial(model: "AbstractHMM", attributes: dict[str, dict[str, Any]], letters: str) -> None:
    """Store the library's own starting values for these letters."""
    for code in letters:
        model._store_letters({code: attributes[code]}, code)
        if model._fit_attempt:
            model._fit_attempt.ours[code] = {k: np.copy(v) for k, v in attributes[code].items()}


def _propose(starts: Starts, model: "AbstractHMM") -> tuple[Stack, int]:
    """Some starts, and which of them is this attempt's. Start 0 ignores the seed: skip it."""
    attempt = model._fit_attempt
    seed = attempt.seed if attempt else training.draw_seed(model.random_state)
    number = 1 + (attempt.number if attempt else 0)
    return starts.propose(number + 1, seed), number


def initialize_emissions(model: "AbstractHMM", batch: Batch, fresh: str) -> None:
    """Start a built-in family's parameters with these letters, and the transitions with them."""
    attempt, data = model._fit_attempt, data_for(model, batch)
    is_ours = bool(fresh) and not model._starts_as_hmmlearn()
    moves = "t" if is_ours and attempt and "t" in attempt.ours else ""
    chain = model._trained_chain(moves)
    with np.errstate(all="ignore"):
        template = Stack(chain, [model._family_part(fresh)])
        starts, _ = training.make_starts(
            template,
            data,
            count_sample_rows(data.n_columns) if is_ours else training.SCALE_ROWS,
            guesses=is_ours,
        )
        stack, number = _propose(starts, model) if is_ours else (starts.pooled, 0)
    if is_ours:
        set_initial(model, model._chain_attributes(stack.chain, number), moves)
        set_initial(model, model._family_attributes(stack.emissions[0], number), fresh)
    elif model._starts_as_hmmlearn():
        model._their_emissions(batch, fresh)
    if attempt:
        family = stack.emissions[0].take(np.array([number]))
        names = [*family.per_model, "prior"] if is_ours else Family.per_model
        attempt.measures = {name: getattr(family, name) for name in names if hasattr(family, name)}


def _follow_labels(model: "AbstractHMM", attempt: Attempt, letters: str) -> None:
    """One M-step of a subclass's own parameters, in which each state has the rows of its label.

    Each also has one row's worth of all the data, so that nothing starts at probability zero.
    """
    n_states = model.n_components
    sample = attempt.data.sample(count_sample_rows(attempt.data.n_columns))
    x = np.where(model._is_missing(rows := _rows.joined(sample.batch)), np.nan, rows)
    plain = Sequences(
        Batch(Sample(x, sample.row_bounds).standardised, sample.lengths), sample.states
    )
    normal = Normal().placed(model._placed_family(Normal(), sample.n_columns).place)
    with np.errstate(all="ignore"):
        starts = Starts(Stack(make_chain(n_states, None, None, ("", "")), [normal]), plain, 1)
        labels = starts.labellings(attempt.number + 2, attempt.seed)[-1]
    posteriors = (labels[:, None] == np.arange(n_states)) + 1 / len(labels)
    model._estep_begin()
    stats, family = model._initialize_sufficient_statistics(), model._estep_family()
    if family is not None and not overrides(model, LATTICES):
        add_statistics(stats, model._emission_statistics(family, sample.batch, posteriors))
    else:
        parts = sample.batch.views(posteriors, range(len(sample.lengths)))
        for X, own in zip(_rows.sequences(sample.batch), parts, strict=True):
            lattice, _, _, *lattices = getattr(model, f"_fit_{model.implementation}")(X)
            model._accumulate_observed(stats, X, lattice, own, *lattices)
    params, model.params = model.params, letters
    try:
        model._do_mstep(stats | {"nobs": 0})
    finally:
        model.params = params
    if "t" in attempt.ours and "t" in params:
        trans = starts.pooled.chain.started(starts.moves(labels[None])).trans[0]
        model._start_transitions(trans, attempt.data.n_rows)
