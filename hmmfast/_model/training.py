"""Fitting a model that has NaN for whatever is not given."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast._model import ages, coordinates, design, em
from hmmfast._model.data import Data, Sequences
from hmmfast._model.monitor import ConvergenceMonitor
from hmmfast._model.search import Search, count_sample_rows, count_starts
from hmmfast._model.stack import Emissions, Stack
from hmmfast._model.starts import Starts
from hmmfast._parts.arrays import NO_EVIDENCE, Floats, check_integer
from hmmfast.emissions._family import Family

#: If all the values are given, the scale of the data is taken from this many rows.
SCALE_ROWS = 1024
#: The rows that are fetched for each known state, and for each column that the sample lacks.
_EXTRA_ROWS = 256
#: A regression that has taken more iterations than this to converge is on a ridge.
_SLOW = 15


class Settings(NamedTuple):
    """How to train."""

    n_init: int | str
    n_iter: int
    tol: float
    #: Whether plain EM goes on past a plateau. The accelerated EM of a search always does.
    is_strict: bool
    seed: int
    verbose: bool = False
    #: Whether `tol` is about the log-likelihood, even where EM raises a posterior density.
    follows_likelihood: bool = False


class Fit(NamedTuple):
    """One fitted model."""

    #: The models of all the groups, and which of them this is.
    stack: Stack
    model: int
    history: list[float]
    converged: bool
    collapsed: list[int]
    unvisited: list[int]
    separated: Sequence[str] = ()


def check_settings(n_init: object, n_iter: object, tol: object) -> None:
    """Raise ValueError for one that is not valid."""
    check_integer("n_iter", n_iter, 0)
    if not (isinstance(n_init, str) and n_init == "auto"):
        check_integer('n_init, unless "auto",' if isinstance(n_init, str) else "n_init", n_init, 1)
    if not isinstance(tol, int | float | np.number) or tol != tol:
        raise ValueError(f"tol must be a number, not {tol!r}")


def draw_seed(random_state: Any) -> int:
    """One number from a seed, None, a Generator or a RandomState."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is None or random_state is np.random or hasattr(random_state, "randint"):
        return int((random_state or np.random).randint(2**31))
    raise ValueError(f"random_state must be a seed, None or a generator, not {random_state!r:.60}")


def survey(families: list[Family], columns: list[slice], data: Data) -> list[Floats]:
    """Each family's `survey`, such as the largest count, over all the data."""

    def work(part: Sequences) -> list[Floats]:
        found = [
            [np.array(family.survey(block[:, own]), float) for block in _rows.blocks(part.batch)]
            for family, own in zip(families, columns, strict=True)
        ]
        return [np.fmax.reduce(each) if each else np.full(3, np.nan) for each in found]

    return data.add_up(work, lambda one, other: [*map(np.fmax, one, other)])


def make_starts(
    template: Stack, data: Data, most_rows: int, guesses: bool = True
) -> tuple[Starts, Sequences]:
    """Check a sample of the data, and return the `Starts` for it, and the sample."""
    sample = data.sample(most_rows, whole=not template.chain.is_irreducible())
    x = _rows.joined(sample.batch)
    emissions = template.emissions
    if any(family.excludes(x[:, family.columns])[0].any() for family in emissions):
        data.add_up(lambda part: emissions.find_fault(part.batch))
    unseen = _unseen_columns(emissions, x, sample)
    if guesses and needs_search(template):
        sample = sample.in_standard_order()
    seen = sample
    if sample.n_rows < data.n_rows and (unseen or data.has_states):
        seen = _with_extra_rows(sample, data, emissions, unseen)
        unseen = _unseen_columns(emissions, _rows.joined(seen.batch), seen)
    if unseen:
        column = design.source_column(template, unseen[0])
        raise never_observed(column, data.column_name(column), template.has_design)
    if template.has_design:
        design.refuse_collinear(template, seen, data)
    return Starts(template, seen, data.row_weight, guesses), sample


def never_observed(column: int, name: object = None, has_design: bool = False) -> ValueError:
    """The error for a column that holds only missing values."""
    what = f"Column {name!r}" if isinstance(name, str) else f"Feature {column}"
    where = " in a row that has its inputs and lags, and is not skipped" if has_design else ""
    return ValueError(f"{what} of X is never observed{where}, so nothing can be learnt about it")


def _is_observed(emissions: Emissions, x: Array) -> Array:
    is_observed: Array = x == x
    if emissions[0].place.reading == "minus_one_is_missing":
        is_observed &= x != np.float64(-1)
    return is_observed


def _unseen_columns(emissions: Emissions, x: Array, sample: Sequences) -> list[int]:
    if not any(family.place.missing for family in emissions):
        return []
    is_seen = np.logical_or.reduceat(_is_observed(emissions, x), sample.row_bounds[:-1])
    return np.flatnonzero(~is_seen.all(axis=0)).tolist()


def _with_extra_rows(
    sample: Sequences, data: Data, emissions: Emissions, columns: list[int]
) -> Sequences:
    """The sample, and some rows with each known state and with each of these columns."""

    def work(part: Sequences) -> tuple[Array, Array]:
        tests = [
            np.concatenate([_is_observed(emissions, b[:, c]) for b in _rows.blocks(part.batch)])
            for c in columns
        ]
        states = np.full(part.n_rows, -1, np.int8) if part.states is None else part.states
        tests += [states == state for state in np.flatnonzero(np.bincount(states[states >= 0]))]
        picked = [rows[:: len(rows) // _EXTRA_ROWS + 1] for rows in map(np.flatnonzero, tests)]
        rows = np.unique(np.concatenate([[0], *picked]))
        return part.fetch(rows)[0], states[rows]

    x, states = data.add_up(work, lambda *both: tuple(map(np.concatenate, zip(*both, strict=True))))
    batch = Batch(
        np.concatenate([_rows.joined(sample.batch), x]), np.append(sample.lengths, len(x))
    )
    own = np.full(sample.n_rows, -1, np.int8) if sample.states is None else sample.states
    return Sequences(
        batch, np.append(own, states) if data.has_states else None, None, data.n_threads
    )


class Training:
    """Fits a model to each group of the data. After Ctrl-C, `fits` gives the best so far."""

    def __init__(self, template: Stack, data: Data, settings: Settings) -> None:
        self._template, self._data, self._settings = template, data, settings
        self._search: Search | None = None
        self._last: em.Step | None = None
        self._monitor = ConvergenceMonitor(settings.tol, settings.n_iter, settings.verbose)
        self._converged = False
        self._starts: Starts | None = None

    def run(self) -> None:
        """Search if emissions or transitions are to be initialised, and otherwise just iterate."""
        template, data, settings = self._template, self._data, self._settings
        searches = needs_search(template)
        with np.errstate(all="ignore"):
            self._starts, sample = make_starts(
                template, data, count_sample_rows(data.n_columns) if searches else SCALE_ROWS
            )
            if not searches:
                self._iterate(self._starts.pooled)
                return
            is_auto = settings.n_init == "auto"
            n_starts = count_starts(template.chain.n_states) if is_auto else int(settings.n_init)
            self._search = Search(
                self._starts, sample, data, settings.n_iter, settings.tol, settings.verbose
            )
            is_free = not (data.has_states or self._starts.has_given_locations)
            self._search.run(n_starts, settings.seed, rearranges=is_auto and is_free)
            runs = self._search.runs
            assert runs is not None
            if settings.n_iter and not np.isfinite(runs.scores[self._search.leaders()]).all():
                self._refuse(self._starts.pooled)
        if settings.verbose and data.spans is None:
            for log_prob in runs.histories(self._search.leaders())[0]:
                self._monitor._record(log_prob)

    def _refuse(self, stack: Stack) -> None:
        self._data.add_up(stack.refuse_impossible)
        ages.refuse_failed_fit(stack.chain, self._data.lengths.max())
        raise ValueError("The likelihood of X is not finite under any start; check its scale")

    def _iterate(self, stack: Stack) -> None:
        settings, data, is_guarded = self._settings, self._data, em.may_overshoot(stack)
        chain = stack.chain
        if chain.wants_pseudo_start and chain.held.get("start") is not True and settings.n_iter:
            visits = stack.visits(data.add_up(stack.expect)) + 1e-9 * data.row_weight
            chain.start_shares = data.row_weight * visits / visits.sum()

        def advance() -> tuple[float, bool]:
            last = self._last
            step = em.step(
                stack if last is None else last.after, data, last if is_guarded else None
            )
            if not (objective := step.objective.item()) > -np.inf:
                self._refuse(step.before)
            self._last = step
            self._monitor._record(reported := step.reported.item())
            return reported if settings.follows_likelihood else objective, False

        tol = settings.tol * (data.row_weight if settings.is_strict else 1)
        self._converged = em.iterate(advance, settings.n_iter, tol, settings.is_strict)

    def _polished(self, stack: Stack, histories: list[list[float]], converged: list[bool]) -> Stack:
        """With the slow fits finished by a quasi-Newton method, as one more iteration."""
        for n, history in enumerate(histories):
            if converged[n] and _SLOW < len(history) < self._settings.n_iter:
                with np.errstate(all="ignore"):
                    found = coordinates.polished(*alone(stack, n, self._data), self._settings.tol)
                if found is not None:
                    stack = stack.put(np.array([n]), found[0])
                    history.append(found[1])
        return stack

    def fits(self, unless_unstarted: bool = False) -> list[Fit]:
        """Each group's model. `unless_unstarted` gives none if no iteration has ended."""
        weight = self._data.row_weight
        if self._search is None or (runs := self._search.runs) is None:
            if (last := self._last) is None:
                if unless_unstarted or not self._starts:
                    return []
                stack = design.with_typical_inputs(self._starts.pooled, self._data)
                return [Fit(stack, 0, history=[], converged=False, collapsed=[], unvisited=[])]
            stack, visits = last.after, last.before.visits(last.expected)
            histories, converged = [list(self._monitor.history)], [self._converged]
        else:
            if unless_unstarted and not runs.n_done.any():
                return []
            leaders = self._search.leaders()
            stack, visits = runs.stack.take(leaders), runs.visits[leaders]
            histories = runs.histories(leaders)
            converged = (runs.converged[leaders] & (not unless_unstarted)).tolist()
            if not self._data.has_states and all(p.is_exchangeable() for p in self._template.parts):
                with np.errstate(all="ignore"):
                    stack, order = stack.ordered()
                visits = np.take_along_axis(visits, order, 1)
        if stack.has_design and any(part.may_overshoot for part in stack.emissions):
            stack = self._polished(stack, histories, converged)
        collapsed = (
            stack.collapsed(visits / weight) if histories[0] else np.zeros(visits.shape, bool)
        )
        unvisited = (visits <= NO_EVIDENCE) & (not stack.chain.prunes)
        collapsed &= ~unvisited
        with np.errstate(all="ignore"):
            stack = design.with_typical_inputs(stack, self._data)
            separated = design.separations(stack, self._data)
        has_fault: Any = (collapsed | unvisited).any(axis=1).tolist()
        return [
            Fit(
                stack,
                n,
                history,
                converged[n],
                collapsed[n].nonzero()[0].tolist() if has_fault[n] else [],
                unvisited[n].nonzero()[0].tolist() if has_fault[n] else [],
                separated[n],
            )
            for n, history in enumerate(histories)
        ]


def alone(stack: Stack, model: int, data: Any) -> tuple[Stack, Any]:
    """One of the models of separate fits, and its own data."""
    one = stack.take(np.array([model]))
    if data.spans is not None:
        data, one.groups = data.of_groups(one.groups), np.zeros(1, np.intp)
    return one, data


def needs_search(template: Stack) -> bool:
    """Whether emissions or transitions that training updates are to be initialised."""
    return template.chain.lacks_moves() or not all(
        family.is_complete() for family in template.emissions
    )


def faults(fit: Fit, n_iter: int, tol: float) -> list[tuple[str, type[Warning]]]:
    """The warnings about a fit, each with its category."""
    found: list[tuple[str, type[Warning]]] = []
    if fit.unvisited:
        found.append((unvisited_message(fit.unvisited), RuntimeWarning))
    if fit.collapsed:
        message = (
            f"The states {fit.collapsed} have collapsed onto too few rows or values for their "
            "spread to be estimated, which inflates the likelihood; try fewer states"
        )
        found.append((message, RuntimeWarning))
    if fit.separated:
        message = (
            f"The inputs separate {', '.join(fit.separated)}, or don't vary there, so those "
            "coefficients have no finite best value; give a penalty, or try fewer states or inputs"
        )
        found.append((message, RuntimeWarning))
    if not fit.converged and len(fit.history) >= n_iter > 0:
        from sklearn.exceptions import ConvergenceWarning

        message = (
            f"EM stopped at n_iter={n_iter} before its gain fell below tol={tol}; "
            "raise n_iter to let it converge"
        )
        found.append((message, ConvergenceWarning))
    return found


def unvisited_message(states: list[int]) -> str:
    """The warning for states without rows."""
    return (
        f"No observation was assigned to the states {states}, which keep their parameters; "
        "try other starting values, or fewer states"
    )
