"""Pseudo-residuals: each observation's place in its predictive distribution, on a normal scale."""

from typing import Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.errors import possible_total
from hmmfast._inference.request import Emitter
from hmmfast._model import design
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import Floats
from hmmfast._parts.lazy import scipy
from hmmfast.emissions._family import Family
from hmmfast.emissions._tails import log_sum

KINDS = ("forecast", "ordinary")
#: The share of a count's own probability that lies below its residual.
SIDES = {"lower": 0.0, "mid": 0.5, "upper": 1.0}
_MAX_ENTRIES = 2**28
_ENTRIES_AT_ONCE = 2**18


def move_logs(stack: Stack, chain: Chain, rows: Batch, n_threads: int | None) -> Any:
    """What the transitions' terms add at each row, in each of the kernels' states."""
    if not (terms := stack.chain.terms()):
        return np.zeros((rows.n_rows, 1))
    emitter = Emitter(tuple(terms), stack.emissions.find_fault, stack.chain.n_states**2)
    logs = engine.log_emissions(emitter, rows, n_threads)
    return logs.repeat(chain.n_states // logs.shape[1], 1)


def state_logs(
    stack: Stack, problem: tuple[Chain, Emitter, Batch], kind: str, n_threads: int | None
) -> Floats:
    """log P(the kernels' state given the other rows that count), less a constant per row."""
    chain, _, rows = problem
    if rows.n_rows * chain.n_states > _MAX_ENTRIES:
        raise ValueError(
            f"Residuals of {rows.n_rows} rows in {chain.n_states} states are beyond the limit of "
            f"{_MAX_ENTRIES} for the two multiplied; take fewer sequences at a time"
        )
    log_probs, logs = engine.log_priors(*problem, n_threads)
    possible_total(log_probs, *problem)
    logs += move_logs(stack, chain, rows, n_threads)
    if kind == "ordinary":
        logs += engine.log_futures(*problem, n_threads)[1]
    return logs


def _residuals(family: Family, logs: Floats, raw: Floats, rows: Floats, share: float) -> Floats:
    """All in logs, since an outlier's tail may be far below the least float."""
    y, at = family.observations(rows), family.at_rows(raw, rows)
    logs = log_sum(logs.reshape(len(y), family.n_kernel_states, -1), 2)
    is_seen = (y == y) & ~((y == -1) & (family.place.reading == "minus_one_is_missing"))
    tails = np.array(at.log_tails(y[:, None]))
    if family.support.is_whole:
        before = np.array(at.log_tails(y[:, None] - 1))
        tails = np.logaddexp(np.log(share) + tails, np.log1p(-share) + before)
    below, above = log_sum(tails + logs[..., None], 2) - log_sum(logs, 1)[:, None]
    sizes = -scipy("special").ndtri_exp(np.minimum(below, above))
    return np.where(is_seen, np.where(below < above, -sizes, sizes), np.nan)


def pseudo_residuals(
    stack: Stack,
    problem: tuple[Chain, Emitter, Batch],
    batch: Batch,
    kind: str,
    side: str,
    n_threads: int | None,
) -> list[Floats]:
    """(T, D) for each family, with NaN where a row has no observation."""
    if kind not in KINDS or side not in SIDES:
        raise ValueError(
            f"kind must be one of {KINDS} and side one of {tuple(SIDES)}, not {kind!r} and {side!r}"
        )
    if kind == "ordinary" and any(family.lags for family in stack.emissions):
        raise ValueError(
            "With lags, a row is a regressor of the later rows, so it has no ordinary residual; "
            "use kind='forecast'"
        )
    logs = state_logs(stack, problem, kind, n_threads)
    raw, rows = design.floats(batch), design.floats(problem[2])
    found = [np.empty((len(raw), family.place.n_columns)) for family in stack.emissions]
    at_once = max(_ENTRIES_AT_ONCE // (logs.shape[1] * rows.shape[1]), 256)
    for first in range(0, len(raw), at_once):
        own = slice(first, first + at_once)
        with np.errstate(all="ignore"):
            for out, family, columns in zip(
                found, stack.emissions, design.raw_columns(stack), strict=False
            ):
                out[own] = _residuals(
                    family, logs[own], raw[own, columns], rows[own, family.columns], SIDES[side]
                )
    return found
