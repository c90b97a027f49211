"""A *stack*: M models with the same shapes, which take their E-steps and M-steps together."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast import _runtime
from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.engine import Sums
from hmmfast._inference.errors import bad_value, possible_total
from hmmfast._inference.request import Emitter, StackRequest, Task, Term
from hmmfast._model import ages
from hmmfast._model.data import Integers, Sequences
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices, Part
from hmmfast.emissions._family import Family
from hmmfast.transitions._durations import Durations
from hmmfast.transitions._hazards import Ages
from hmmfast.transitions._matrix import Matrix

#: A sequence beyond this many steps goes to the engine a model at a time, to be cut into pieces.
LONGEST_WHOLE = 6000


class Expectation(NamedTuple):
    """The result of an E-step of M models. Those of two parts of the data add up."""

    log_prob: Floats
    #: The expected counts of the first states, and of the transitions.
    firsts: Floats
    moves: Floats
    #: Each family's sufficient statistics.
    sums: list[Sums]
    #: Any other statistics of the chain.
    more: Any = None

    def of_model(self, model: int) -> "Expectation":
        """One model's part of it."""
        return Expectation(*(_sliced(own, slice(model, model + 1)) for own in self))


def _sliced(sums: Any, models: slice) -> Any:
    if isinstance(sums, list | tuple):
        return type(sums)(_sliced(own, models) for own in sums)
    if isinstance(sums, Ages):
        return Ages(sums.counts[models])
    return None if sums is None else sums[models]


def _joined(several: Any) -> Any:
    """The E-step of all these models."""
    first = several[0]
    if len(several) == 1 or first is None:
        return first
    if isinstance(first, list | tuple):
        return getattr(type(first), "_make", type(first))(map(_joined, zip(*several, strict=True)))
    return ages.join(several) if isinstance(first, Ages) else np.concatenate(several)


class Emissions(tuple[Family, ...]):
    """The families of a model, whose columns are independent given the state."""

    def emitter(self) -> Emitter:
        """The emissions as the kernels take them."""
        return self.compiled()[0]

    def compiled(self, chain: Matrix | None = None) -> tuple[Emitter, list[int]]:
        """The emitter, with any terms of the chain last, and where each family's terms end."""
        terms: list[Term] = []
        stops = []
        for family in self:
            terms += family.compiled()
            stops.append(len(terms))
        n_states = self[0].place.n_states
        if chain is not None and chain.memory:
            terms += chain.terms()
            n_states **= 1 + chain.memory
        return Emitter(tuple(terms), self.find_fault, n_states), stops

    def find_fault(self, batch: Batch) -> None:
        """Raise the error for a value that a family can't emit, if there is one."""
        for family in self:
            rules: list[str] = []

            def is_bad(block: Array, family: Family = family, rules: list[str] = rules) -> Mask:
                found, rule = family.excludes(block[:, family.columns])
                rules.append(rule)
                return found

            with np.errstate(invalid="ignore"):
                found = batch.locate(is_bad)
            if found is not None:
                sequence, step, column, value = found
                advice = family.advice(value)
                column += family.place.first_column
                raise bad_value(batch, sequence, step, column, value, rules[-1], advice)


def _split(sums: Sums, stops: list[int]) -> list[Sums]:
    if stops == [len(sums)]:
        return [sums]
    return [sums[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


class Stack:
    """A chain and its emissions. `groups` says which of several separate fits each model is for."""

    __slots__ = ("chain", "emissions", "groups")

    def __init__(self, chain: Matrix, emissions: Any, groups: Indices | None = None) -> None:
        self.chain, self.emissions = chain, Emissions(emissions)
        self.groups = np.zeros(len(chain.start), np.intp) if groups is None else groups

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def parts(self) -> tuple[Any, ...]:
        return (self.chain, *self.emissions)

    @property
    def has_design(self) -> bool:
        """Whether the kernels read other columns than the caller's."""
        return self.chain.width > 0 or any(family.has_design for family in self.emissions)

    def _of(self, parts: list[Any], groups: Indices | None = None) -> Self:
        return type(self)(parts[0], parts[1:], self.groups if groups is None else groups)

    def each(self, change: Callable[[Any], Part]) -> Self:
        """With every part changed."""
        return self._of([*map(change, self.parts)])

    def take(self, models: Indices) -> Self:
        """The models with these numbers."""
        return self._of([part.take(models) for part in self.parts], self.groups[models])

    def put(self, models: Indices, other: "Stack") -> Self:
        """A copy in which the models with these numbers have the parameters of `other`."""
        return self._of([a.put(models, b) for a, b in zip(self.parts, other.parts, strict=True)])

    def coordinates(self) -> Floats:
        """The (M, P) coordinates of all that training updates."""
        n = len(self.groups)
        free = [z.reshape(n, -1) for part in self.parts for z in part.to_free().values()]
        return np.concatenate(free, axis=1) if free else np.zeros((n, 0))

    def at(self, coordinates: Floats) -> Self:
        """The models at other coordinates."""
        parts, stop = [], 0
        for part in self.parts:
            free = {}
            for name in part.declared:
                if part.held.get(name) is not True:
                    values = getattr(part, name)
                    start, stop = stop, stop + values[0].size
                    free[name] = coordinates[:, start:stop].reshape(values.shape)
            parts.append(part.from_free(free))
        return self._of(parts)

    def _run(
        self, task: Task, data: Sequences, labels: Any, weights: Any, **more: Any
    ) -> tuple[Floats, Floats, Sums, list[int]]:
        emitter, stops = self.emissions.compiled(self.chain)
        spans = None if data.spans is None else data.spans.take(self.groups, 0)
        totals, flat, sums = _runtime.kernels.run_stack(
            StackRequest(
                task, self.chain.chains(), emitter, data.batch, data.n_threads, spans, labels,
                weights, **more,
            )
        )  # fmt: skip
        return totals, flat, sums, stops

    def expect(self, data: Sequences) -> Expectation:
        """The E-step. A model that rules out a sequence, or is not valid, gets -inf or NaN."""
        chain = self.chain
        if not isinstance(chain, Durations):
            return self._expect(data)
        joined: Expectation = _joined(
            ages.expect(self, data.batch.longest, lambda some: some._expect(data))
        )
        return joined

    def _expect(self, data: Sequences) -> Expectation:
        chain = self.chain
        if (
            data.batch.longest > (LONGEST_WHOLE if chain.n_states <= 32 else 512)
            and data.spans is None
        ):
            each = [self] if len(self) == 1 else map(self.take, np.arange(len(self))[:, None])
            joined: Expectation = _joined([one._expect_in_pieces(data) for one in each])
            return joined
        totals, flat, sums, stops = self._run("count", data, data.states, data.scaled_weights)
        if data.weights is not None:
            totals *= data.weight_scale
            flat *= data.weight_scale
        n, n_moves = chain.kernel_sizes()
        firsts, moves, more = chain.folded(flat[:, :n], flat[:, n : n + n_moves], sums[stops[-1] :])
        return Expectation(totals, firsts, moves, _split(sums, stops), more)

    def _expect_in_pieces(self, data: Sequences) -> Expectation:
        """The E-step of one model, whose long sequences the engine cuts into pieces."""
        part, weights = self.chain, data.weights
        emitter, stops = self.emissions.compiled(part)
        is_valid = not np.isnan(sum(values.sum() for values in part.values().values()))
        valid = part if is_valid else part.guessed()
        chain = valid.chain() if part.is_plain else valid.unfolded()
        found = engine.expect(
            chain, emitter, data.batch, data.n_threads, False, data.states, weights
        )
        log_probs = (
            found.log_prob if weights is None else np.where(weights, found.log_prob, 0) * weights
        )
        firsts, moves, more = part.folded(
            found.start[None], part.flat_counts(found.trans)[None], found.sums[stops[-1] :]
        )
        total = np.array([log_probs.sum() if is_valid else np.nan])
        return Expectation(total, firsts, moves, _split(found.sums, stops), more)

    def problem(
        self,
        batch: Batch,
        n_threads: int | None,
        log_prior: Floats | None = None,
        goes_on: bool = False,
    ) -> tuple[Chain, Emitter, Batch]:
        """The engine's arguments, for one model and a design, which may follow a prior.

        If it `goes_on`, the chain is for later rows too.
        """
        part, emitter = self.chain, self.emissions.compiled(self.chain)[0]
        if isinstance(part, Durations):
            return (
                ages.long_enough(part, emitter, batch, n_threads, log_prior, goes_on),
                emitter,
                batch,
            )
        chain = part.chain() if part.is_plain else part.unfolded()
        if log_prior is not None:
            chain = chain.in_logs()
            chain.start = log_prior
        return chain, emitter, batch

    def maximize(self, expected: Expectation) -> Self:
        """The M-step."""
        return type(self)(
            self.chain.maximize(expected.firsts, expected.moves, expected.more),
            [family.maximize(expected.sums[n]) for n, family in enumerate(self.emissions)],
            self.groups,
        )

    def objective(self, log_prob: Floats) -> Floats:
        """What EM never lowers: the log-likelihood with the priors, or a variational bound."""
        for part in (self.chain, *self.emissions):
            if (log_prior := part.log_prior()) is not None:
                log_prob = log_prob + log_prior
        return log_prob

    def visits(self, expected: Expectation) -> Floats:
        """The (M, K) expected rows in each state."""
        return expected.firsts + self.chain.arrivals(expected.moves)

    def collapsed(self, n_rows: Floats) -> Mask:
        """Which of the (M, K) states, with these expected numbers of rows, have collapsed."""
        found = np.zeros(n_rows.shape, bool)
        for family in self.emissions:
            if (own := family.collapsed(n_rows)) is not None:
                found |= own
        return found

    def collect(self, data: Sequences, labels: Array, label_rows: Integers) -> list[Sums]:
        """Each family's sums, where each model is in the states of its row of (S, n) labels."""
        even = np.zeros(self.chain.start.shape)
        plain = Stack(
            Matrix(even, even).replace(start=even),
            [f.for_labels() for f in self.emissions],
            self.groups,
        )
        return _split(*plain._run("collect", data, labels, None, label_rows=label_rows)[2:])

    def decode(self, data: Sequences) -> Integers:
        """The likeliest state of each row, for one model per group."""
        path, chain = np.zeros(data.n_rows, np.int64), self.chain
        if isinstance(chain, Durations):
            chain = chain.replace(n_ages=int(ages.first_try(chain, data.batch.longest).max()))
        Stack(chain, self.emissions, self.groups)._run(
            "decode", data, data.states, None, output=path
        )
        return path // (chain.kernel_sizes()[0] // chain.n_states)

    def score(self, data: Sequences) -> Floats:
        """Each model's log-likelihood."""
        if isinstance(self.chain, Durations):
            return self.expect(data).log_prob
        is_long = data.batch.longest > LONGEST_WHOLE and len(self) == 1
        if is_long and data.weights is None and data.states is None:
            problem = self.problem(data.batch, data.n_threads)
            return np.array([engine.score(*problem, data.n_threads).sum()])
        return self._run("score", data, data.states, data.scaled_weights)[0] * data.weight_scale

    def refuse_impossible(self, data: Sequences) -> None:
        """Raise the error for a sequence that counts and that the first model rules out."""
        one = self.take(np.zeros(1, np.intp))
        problem = one.problem(data.batch, data.n_threads)
        log_probs = engine.expect(*problem, data.n_threads, labels=data.states).log_prob
        if data.weights is not None:
            log_probs[data.weights == 0] = 0
        possible_total(log_probs, *problem, data.states)

    def ordered(self) -> tuple[Self, Indices]:
        """With the states by their mean or, where the means are much alike, by their spread."""
        locations, spreads = self.emissions[0].order()
        apart = locations.max(axis=1) - locations.min(axis=1)
        is_alike = apart < np.minimum(spreads.mean(axis=1) / 3, np.ptp(spreads, axis=1))
        order = np.where(is_alike[:, None], spreads, locations).argsort(axis=1, kind="stable")
        return self.each(lambda part: part.permuted(order)), order
