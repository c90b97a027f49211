"""How many ages a semi-Markov chain needs: enough that the data rule out reaching the last.

A stay's *age* is the number of steps that it has lasted. The last age stands for all later ones, so
no stay is ever impossible. A chain whose last age turns out to matter is run again with twice as
many.
"""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Emitter
from hmmfast._parts.arrays import Floats
from hmmfast._parts.part import Indices
from hmmfast.transitions._durations import Durations
from hmmfast.transitions._hazards import MAX_STAY, Ages

if TYPE_CHECKING:
    from hmmfast._model.stack import Expectation, Stack

#: The share of the probability that may lie on paths that reach the last age.
NEGLIGIBLE = 1e-11
_MAX_ROUGH_AGES = 1024
_SPARE_AGES = 2


def too_long() -> ValueError:
    """The error for a stay beyond the limit."""
    return ValueError(
        f"A stay may last more than {MAX_STAY} steps here, which is the limit for Durations; "
        "use fewer, longer time steps, or use a matrix of transitions"
    )


def refuse_failed_fit(chain: object, longest: int) -> None:
    """Raise if the limit may be why no start of a fit has a likelihood."""
    if isinstance(chain, Durations) and longest >= MAX_STAY:
        raise too_long()


def first_try(chain: Durations, longest: float, reached: Indices | None = None) -> Indices:
    """The number of ages to try for each model, rounded so that similar ones can run together.

    The data mostly rule out long stays sooner than the model does, so what they `reached` under
    a model much like it is the better guess.
    """
    likely = np.nan_to_num(chain.likely_ages()) if reached is None else reached + _SPARE_AGES
    ages = np.clip(likely + np.zeros(len(chain.start)), 8, MAX_STAY)
    grain = 2 ** np.floor(np.log2(ages) - (1 if chain.is_rough else 2))
    return np.asarray(np.minimum(np.ceil(ages / grain) * grain, longest + 1), np.intp)


def exceeds_limit(chain: Durations, longest: float) -> Any:
    """Which models have a mean stay beyond `MAX_STAY`, and so need not be run."""
    return (chain.mean_stays().max(axis=1) > MAX_STAY) & (longest >= MAX_STAY)


def expect(
    stack: "Stack", longest: int, run: Callable[["Stack"], "Expectation"]
) -> "list[Expectation]":
    """Each model's E-step. One whose stays are too long gets NaN."""
    chain: Any = stack.chain
    is_too_long = exceeds_limit(chain, longest) & (not chain.is_rough)
    n_ages = np.where(is_too_long, 2, first_try(chain, longest, chain.ages_reached))
    if chain.is_rough:
        n_ages = np.minimum(n_ages, _MAX_ROUGH_AGES)
    found: list[Any] = [None] * len(stack)
    while (is_waiting := np.array([own is None for own in found])).any():
        size = int(n_ages[is_waiting].min())
        models = np.flatnonzero(is_waiting & (n_ages == size))
        some = stack.take(models)
        some.chain = some.chain.replace(n_ages=size)
        expected = run(some)
        beyond = expected.more.counts[..., -1].sum(axis=(1, 2, 3))
        is_cut = (beyond > NEGLIGIBLE * expected.firsts.sum(axis=1)) & (not chain.is_rough)
        expected.log_prob[is_cut | is_too_long[models]] = np.nan
        for n, model in enumerate(models):
            if is_cut[n] and size < MAX_STAY and not is_too_long[model]:
                n_ages[model] = min(2 * size, MAX_STAY, longest + 1)
            else:
                found[model] = expected.of_model(n)
    return found


def join(several: list[Ages]) -> Ages:
    """The counts of several models."""
    n_ages = max(own.counts.shape[-1] for own in several)
    return Ages(np.concatenate([own.padded(n_ages) for own in several]))


def long_enough(
    part: Durations,
    emitter: Emitter,
    batch: Batch,
    n_threads: int | None,
    log_prior: Floats | None,
    goes_on: bool,
) -> Chain:
    """The chain for a batch, or for the rows that go on from a prior over its ages.

    It has enough ages if forbidding the last leaves the probability of every step as it is.
    """
    longest = np.inf if goes_on else batch.longest
    if exceeds_limit(part, longest)[0]:
        raise too_long()
    n_blocks = part.n_states * (2 if part.in_equilibrium else 1)
    n_ages = int(first_try(part, longest)[0]) if log_prior is None else len(log_prior) // n_blocks
    while True:
        chain = part.replace(n_ages=n_ages).unfolded()
        if log_prior is not None:
            chain.start = np.full(chain.n_states, -np.inf)
            chain.start.reshape(n_blocks, -1)[:, : len(log_prior) // n_blocks] = log_prior.reshape(
                n_blocks, -1
            )
        if n_ages > longest:
            return chain
        assert chain.entries is not None
        closed = copy.copy(chain)
        closed.values = np.where(chain.entries[1] % n_ages == n_ages - 1, -np.inf, chain.values)
        closed.start = np.where(
            np.arange(chain.n_states) % n_ages == n_ages - 1, -np.inf, chain.start
        )
        whole, cut = (
            engine.score_steps(own, emitter, batch, n_threads)[1] for own in (chain, closed)
        )
        if np.allclose(whole, cut, rtol=1e-14, atol=NEGLIGIBLE):
            return chain
        if n_ages >= MAX_STAY:
            raise too_long()
        n_ages = int(min(2 * n_ages, MAX_STAY, longest + 1))
