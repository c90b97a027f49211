"""Drawing a sequence from a model."""

from typing import Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._model import ages, design
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.walk import States, Walk, cumulative
from hmmfast.transitions._durations import Durations
from hmmfast.transitions._hazards import MAX_STAY


def _first_state(start: Floats, rng: np.random.Generator) -> int:
    return int(cumulative(start).searchsorted(rng.random(), side="right"))


def _path_of_stays(part: Durations, first: int, n_rows: int, rng: np.random.Generator) -> States:
    """A stay at a time. The last of a state's kinds of stay is for the first of the path."""
    over = part.over_by(min(n_rows, MAX_STAY))
    if n_rows > MAX_STAY and over[..., -1].min() < 1 - ages.NEGLIGIBLE:
        raise ages.too_long()
    path, states, row = np.empty(n_rows, np.intp), Walk(part.trans[0], first, n_rows), 0
    for state in states.states(iter(rng.random, None)):
        stay = 1 + over[state, 0 if row else -1].searchsorted(rng.random(), side="right")
        path[row : row + stay] = state
        if (row := row + stay) >= n_rows:
            break
    return path


def _path(
    stack: Stack, chain: Chain, blank: Batch, first: int | None, rng: np.random.Generator
) -> tuple[States, int]:
    """A path through the states of the kernels' emissions, and how many of those there are."""
    part, rows = stack.chain, design.designed(stack, blank)
    if isinstance(part, Durations):
        first = _first_state(part.start[0], rng) if first is None else first
        return _path_of_stays(part, int(first), blank.n_rows, rng), part.n_states
    if part.is_plain:
        first = _first_state(chain.start, rng) if first is None else first
        walk = Walk(chain.matrix(), int(first), blank.n_rows)
        uniforms = rng.random(blank.n_rows - 1).tolist()
        return np.fromiter(walk.states(uniforms), np.intp, blank.n_rows), part.n_states
    if first is not None:
        part = part.replace(start=np.eye(1, part.n_states, first), is_stationary=False)
    unfolded, emitter, _ = Stack(part, stack.emissions).problem(rows, 1)
    unfolded.n_reported = emitter.n_states
    return engine.sample_paths(unfolded, emitter, rows, 1, rng, 1)[1][0][0], emitter.n_states


def draw(
    stack: Stack, chain: Chain, blank: Batch, first: int | None, rng: np.random.Generator
) -> tuple[States, list[Any]]:
    """The states at rows that have only their inputs, and each family's (T, D) observations."""
    (path, n_states), raw = _path(stack, chain, blank, first, rng), design.floats(blank)
    rows = [
        family.draw_rows(raw[:, own], path // (n_states // family.n_kernel_states), rng)
        for family, own in zip(stack.emissions, design.raw_columns(stack), strict=False)
    ]
    for family, own in zip(stack.emissions, rows, strict=True):
        if family.lags and own.dtype.kind == "f" and not np.isfinite(own).all():
            raise ValueError(f"The sample of {family!r:.100} has grown too large for a float")
    return path // (n_states // chain.n_states), rows
