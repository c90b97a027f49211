"""M models of one form, each a chain and its emission families, which take EM's steps together."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from hmmfast import _runtime
from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.engine import Sums
from hmmfast._inference.errors import bad_value, possible_total
from hmmfast._inference.request import Emitter, StackRequest, Task, Term
from hmmfast._model.data import Integers, Sequences
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import Mask
from hmmfast._parts.part import Indices, Part
from hmmfast.emissions._family import Family
from hmmfast.transitions._matrix import Matrix

#: A sequence beyond this many steps goes to the engine a model at a time, to be cut into pieces.
LONGEST_WHOLE = 6000


class Expectation(NamedTuple):
    """An E-step of M models. Those of two parts of the data add up."""

    log_prob: Floats
    firsts: Floats
    moves: Floats
    #: For each family.
    sums: list[Sums]


class Emissions(tuple[Family, ...]):
    """The families of a model, whose columns are independent given the state."""

    def emitter(self) -> Emitter:
        """As the kernels take them."""
        return self.compiled()[0]

    def compiled(self) -> tuple[Emitter, list[int]]:
        """The emitter, and where each family's terms end."""
        terms: list[Term] = []
        stops = []
        for family in self:
            terms += family.compiled()
            stops.append(len(terms))
        return Emitter(tuple(terms), self.find_fault, self[0].place.n_states), stops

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
    if len(stops) == 1:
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
    ) -> tuple[Floats, Floats, list[Sums]]:
        emitter, stops = self.emissions.compiled()
        spans = None if data.spans is None else data.spans.take(self.groups, 0)
        totals, flat, sums = _runtime.kernels.run_stack(
            StackRequest(
                task, self.chain.chains(), emitter, data.batch, data.n_threads, spans, labels,
                weights, **more,
            )
        )  # fmt: skip
        return totals, flat, _split(sums, stops)

    def expect(self, data: Sequences) -> Expectation:
        """The E-step. A model that rules out a sequence, or is not valid, gets -inf or NaN."""
        chain = self.chain
        n = chain.start.shape[1]
        if data.batch.longest > (LONGEST_WHOLE if n <= 32 else 512) and data.spans is None:
            return self._expect_in_pieces(data)
        totals, flat, sums = self._run("count", data, data.states, data.scaled_weights)
        if data.weights is not None:
            totals *= data.weight_scale
            flat *= data.weight_scale
        moves = flat[:, n : n + chain.trans[0].size].reshape(chain.trans.shape)
        return Expectation(totals, flat[:, :n], moves, sums)

    def _expect_in_pieces(self, data: Sequences) -> Expectation:
        each = []
        for model in range(len(self)):
            one = self if len(self) == 1 else self.take(np.array([model]))
            (emitter, stops), weights = one.emissions.compiled(), data.weights
            is_valid = np.isfinite(one.chain.start.sum() + one.chain.trans.sum())
            chain = (one.chain if is_valid else one.chain.guessed()).chain()
            found = engine.expect(
                chain, emitter, data.batch, data.n_threads, False, data.states, weights
            )
            log_probs = (
                found.log_prob
                if weights is None
                else np.where(weights, found.log_prob, 0) * weights
            )
            total = log_probs.sum() if is_valid else np.nan
            each.append((total, found.start, one.chain.flat_counts(found.trans), found.sums))
        totals, firsts, moves, sums = zip(*each, strict=True)
        joined = (
            sums[0]
            if len(sums) == 1
            else [
                tuple(map(np.concatenate, zip(*term, strict=True)))
                for term in zip(*sums, strict=True)
            ]
        )
        return Expectation(
            np.array(totals), np.array(firsts), np.array(moves), _split(joined, stops)
        )

    def maximize(self, expected: Expectation) -> Self:
        """The M-step."""
        return type(self)(
            self.chain.maximize(expected.firsts, expected.moves),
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
        """Which of the (M, K) states, with so many rows each, have collapsed."""
        found = np.zeros(n_rows.shape, bool)
        for family in self.emissions:
            if (own := family.collapsed(n_rows)) is not None:
                found |= own
        return found

    def collect(self, data: Sequences, labels: Array, label_rows: Integers) -> list[Sums]:
        """Each family's sums, where each model is in the states of its row of (S, n) labels."""
        return self._run("collect", data, labels, None, label_rows=label_rows)[2]

    def decode(self, data: Sequences) -> Integers:
        """The likeliest state of each row, for one model per group."""
        path = np.zeros(data.n_rows, np.int64)
        self._run("decode", data, data.states, None, output=path)
        return path

    def score(self, data: Sequences) -> Floats:
        """Each model's log-likelihood."""
        if data.batch.longest > LONGEST_WHOLE and data.weights is None and len(self) == 1:
            problem = self.chain.chain(), self.emissions.emitter(), data.batch, data.n_threads
            if data.states is None:
                return np.array([engine.score(*problem).sum()])
        return self._run("score", data, data.states, data.scaled_weights)[0] * data.weight_scale

    def refuse_impossible(self, data: Sequences) -> None:
        """Raise the error for a sequence that counts and that the first model rules out."""
        one = self.take(np.zeros(1, np.intp))
        problem = one.chain.chain(), one.emissions.emitter(), data.batch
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
