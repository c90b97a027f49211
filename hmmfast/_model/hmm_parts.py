"""From the arguments or the fitted attributes of `HMM` to its checked parts."""

from collections.abc import Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import MAX_SPARSE_STATES, MAX_STATES, Chain, is_sparse
from hmmfast._inference.request import Emitter
from hmmfast._inference.stationary import stationary_distribution
from hmmfast._model import design, layout, training
from hmmfast._model.criteria import Criteria
from hmmfast._model.data import Sequences
from hmmfast._model.inputs import Observations
from hmmfast._model.layout import Member
from hmmfast._model.memo import remembered
from hmmfast._model.stack import Stack
from hmmfast._model.stream import Stream
from hmmfast._model.stream_with_inputs import StreamWithInputs
from hmmfast._parts.arrays import Floats, check_integer
from hmmfast.emissions._family import Family
from hmmfast.transitions._given import make_chain
from hmmfast.transitions._kind import Kind
from hmmfast.transitions._matrix import Matrix


class Checked(NamedTuple):
    """A model's parts, once all their values are there and have been checked."""

    chain: Chain
    stack: Stack
    #: None if the emitter depends on the data, or needs a design matrix.
    emitter: Emitter | None
    is_plain: bool
    #: The objects whose ids are in `HMMParts._state`, which have to stay alive.
    sources: Any


class HMMParts(Criteria):
    """What the methods and the criteria ask of `HMM`: its parameters as they stand."""

    n_states: int
    emissions: Any
    transitions: Any
    start: Any
    fixed: Collection[str]
    sequence_column: Any
    params_: dict[str, Floats]
    startprob_: Floats
    transmat_: Any
    n_parameters_: int
    #: What `fit` has made of `emissions`: the fields of each `Member`.
    _layout: list[tuple[Any, ...]]
    #: A fitted model's `Kind` of transitions, if it has one, and whether its start is stationary.
    _fitted_kind: tuple[Any, bool] = (None, False)

    def _members(self) -> list[Member]:
        if "_layout" in vars(self):
            return [*map(Member._make, self._layout)]
        return layout.members_of(self.emissions)

    @property
    def _kind(self) -> Any:
        """The transitions, if they are not a matrix."""
        if "_layout" in vars(self):
            return self._fitted_kind[0]
        return self.transitions if isinstance(self.transitions, Kind) else None

    def _chain_inputs(self) -> tuple[Any, ...]:
        return self._kind.input_columns() if self._kind else ()

    @property
    def _state(self) -> dict[Any, Any]:
        """All that `_checked_anew` reads, for `remembered` to compare."""
        if "params_" in vars(self):
            return {**self.params_, 0: self.startprob_, 1: self.transmat_, 2: id(self._layout)}
        kind = self._kind
        state: dict[Any, Any] = {
            0: self.start,
            1: kind.state() if kind else self.transitions,
            2: self.n_states,
        }
        for member in self._members():
            state[member.prefix] = {**member.family.values(), 0: id(member.family)}
        return state

    def _checked(self) -> Checked:
        return remembered(self, ("_state",), self._checked_anew)

    def _chain_as_it_stands(self) -> Matrix:
        if "params_" in vars(self):
            kind, is_stationary = self._fitted_kind
            trans = kind.with_fitted(self.params_, self.transmat_) if kind else self.transmat_
            chain = make_chain(
                len(self.startprob_), self.startprob_, trans, ("startprob_", "transmat_")
            )
            return chain.stationary() if is_stationary else chain
        chain = self._given_chain()
        if not isinstance(self.start, str) or self.start == "free" or chain.lacks_moves():
            return chain
        if self._kind:
            return self._with_start(chain, is_single=True)
        if self.start == "stationary" or chain.is_irreducible():
            chain.start = stationary_distribution(chain.matrix())[None]
        return chain

    def _checked_anew(self) -> Checked:
        members = self._members()
        if "params_" in vars(self):
            members = [m._replace(family=m.family.replace(**self._own_params(m))) for m in members]
        with np.errstate(all="ignore"):
            stack = layout.placed(members, self._chain_as_it_stands())
        places = self._places(stack)
        if absent := [
            key
            for key, (n, name) in places.items()
            if np.isnan(getattr(stack.parts[n], name)).any()
        ]:
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This HMM has no values for {absent} yet: give them, or call fit")
        is_plain = stack.chain.is_plain and not stack.has_design
        is_static = is_plain and not any(f.is_tabulated or f.may_overshoot for f in stack.emissions)
        with np.errstate(all="ignore"):
            emitter = stack.emissions.emitter() if is_static else None
            chain = stack.chain.chain()
        sources = vars(self).get("_layout"), self.emissions, self.transitions
        return Checked(chain, stack, emitter, is_plain, sources)

    def _places(self, stack: Stack) -> dict[str, tuple[int, str]]:
        """By key, each parameter's part and its name there."""
        places = {key: (0, name) for key, name in stack.chain.keys().items()}
        for n, member in enumerate(self._members(), 1):
            places |= {member.prefix + name: (n, name) for name in member.family.declared}
        return places

    def _own_params(self, member: Member) -> dict[str, Any]:
        return {name: self.params_.get(member.prefix + name) for name in member.family.declared}

    def _given_chain(self) -> Matrix:
        most = MAX_SPARSE_STATES if is_sparse(self.transitions) else MAX_STATES
        check_integer("n_states", self.n_states, 1, most)
        if isinstance(self.start, str) and self.start not in ("auto", "stationary", "free"):
            raise ValueError(
                f"start must be 'auto', 'stationary', 'free' or probabilities, not {self.start!r}"
            )
        start = None if isinstance(self.start, str) else self.start
        return make_chain(self.n_states, start, self.transitions, ("start", "transitions"))

    def _batch(self, X: Observations, lengths: ArrayLike | None = None) -> Batch:
        return layout.read(self._members(), X, lengths, self.sequence_column, self._kind)

    def _blank_rows(self, n_steps: int | None, inputs: Any) -> Batch:
        blank = layout.blank_rows(self._members(), self._kind, n_steps, inputs)
        if not (stack := self._checked().stack).has_design:  # making a design checks the inputs
            stack.emissions.find_fault(blank)
        return blank

    def _reading_key(self) -> Hashable:
        return (
            self.sequence_column,
            self._chain_inputs(),
            type(self._kind).__name__,
            *(
                (m[1:], m.family.input_columns(), repr(getattr(m.family, "symbols", 0)))
                for m in self._members()
            ),
        )

    def _checked_chain(self) -> Chain:
        return self._checked().chain

    def _has_fused_emissions(self) -> bool:
        return self._checked().is_plain

    def _new_stream(self) -> Stream:
        return Stream(self) if self._checked().is_plain else StreamWithInputs(self)

    def _families(self) -> Sequence[Family]:
        return self._checked().stack.emissions

    def _parts(self, batch: Batch | None = None) -> Stack:
        stack = self._checked().stack
        if batch is None:
            return stack
        families, (*columns, last) = [*stack.emissions], design.raw_columns(stack)
        if batch.n_features != last.stop:
            raise ValueError(f"X has {batch.n_features} features, but the model has {last.stop}")
        for n, family in enumerate(families):
            if family.is_tabulated:
                (survey,) = training.survey([family], [columns[n]], Sequences(batch))
                families[n] = family.for_counts(survey, batch.n_rows)
        return Stack(stack.chain, families)

    def _problem(self, batch: Batch) -> tuple[Chain, Emitter, Batch]:
        chain, stack, emitter, is_plain, _ = self._checked()
        if emitter is not None and batch.n_features == stack.emissions[-1].columns.stop:
            return chain, emitter, batch
        stack = self._parts(batch)
        with np.errstate(all="ignore"):
            if is_plain:
                return chain, stack.emissions.emitter(), batch
            return stack.problem(design.designed(stack, batch), self.n_threads)

    def _emission_problem(self, batch: Batch) -> tuple[Emitter, Batch]:
        stack = self._parts(batch)
        if any(family.memory for family in stack.emissions):
            raise ValueError(
                "With centred=True an observation depends on earlier states too, so it has no "
                "density per state"
            )
        with np.errstate(all="ignore"):
            return stack.emissions.emitter(), design.designed(stack, batch)

    def _by_column(self, results: list[Any], per_symbol: bool = False) -> Any:
        members = self._members()
        if not members[0].prefix:
            return results[0]
        columns = {}
        for member, rows in zip(members, results, strict=True):
            is_whole = rows is None or (
                per_symbol and member.n_columns == 1 and member.family.takes_symbols
            )
            for n, name in enumerate(member.columns or ()):
                columns[name] = rows if is_whole else rows[:, n]
        return columns

    def _expected_rows(self, probs: Floats) -> Any:
        return self._by_column([family.expectation(probs) for family in self._families()], True)

    def _count_parameters(self) -> int:
        if "n_parameters_" in vars(self):
            return self.n_parameters_
        stack = self._with_fixed(self._checked().stack, check=False)
        if isinstance(self.start, str) and self.start != "free" and "params_" not in vars(self):
            stack.chain.held = {**stack.chain.held, "start": True}
        return sum(part.count_free() for part in stack.parts)

    def _count_rows(self, batch: Batch, stack: Stack | None = None) -> int:
        if stack is None:
            stack = self._parts(batch)
            batch = design.designed(stack, batch)
        n_rows = 0
        for rows in _rows.blocks(batch):
            is_blank = [
                np.isnan(f.observations(rows[:, f.columns])).all(axis=1) for f in stack.emissions
            ]
            n_rows += len(rows) - int(np.all(is_blank, axis=0).sum())
        return n_rows

    def _with_start(self, chain: Matrix, *, is_single: bool) -> Matrix:
        """With the start that `start` asks for, for one sequence or for several."""
        start = self.start if isinstance(self.start, str) else "given"
        if start == "stationary" and not chain.is_irreducible():
            raise ValueError(
                "start='stationary' needs transitions that lead from every state to every other"
            )
        if start == "stationary" or (start == "auto" and is_single and chain.is_irreducible()):
            return chain.stationary()
        return chain.replace(wants_pseudo_start=start == "auto")

    def _with_fixed(self, stack: Stack, *, check: bool) -> Stack:
        """The stack, with the parameters that `fixed` names held at their given values."""
        places = self._places(stack)
        parts = [part.replace(held={}) for part in stack.parts]
        for key in [self.fixed] if isinstance(self.fixed, str) else self.fixed:
            if key not in places:
                raise ValueError(f"fixed names {key!r}, but the model has only {list(places)}")
            n, name = places[key]
            if name in (given := parts[n].given()):
                parts[n].held[name] = given[name]
            elif check:
                raise ValueError(f"fixed names {key!r}, but it has been given no value to keep")
        return Stack(parts[0], parts[1:])
