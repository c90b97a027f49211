"""Several models on one batch."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast import _runtime
from hmmfast._inference.batch import Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.request import Chains, Emitter, StackRequest
from hmmfast._model.inputs import Observations, as_batch
from hmmfast._model.methods import Methods
from hmmfast._model.stack import LONGEST_WHOLE
from hmmfast._parts.arrays import Floats

#: Models with more parameters than this would cost more to copy into a stack than to call.
_MAX_STACKED_VALUES = 4096


def score_models(
    models: Iterable[Any], X: Observations, lengths: ArrayLike | None = None
) -> Floats:
    """Compute log P(sequence given model) for each sequence and each model.

    An array is checked and laid out once, and models of one form are scored in one call. The
    models may differ in kind and in size.

    Parameters
    ----------
    models : iterable of estimators
    X : array_like of shape (n_samples, n_features), a list of such arrays, or a table
        The sequences, end to end or one per entry.
    lengths : array_like of shape (n_sequences,), optional
        The lengths of sequences that lie end to end. By default there is one sequence.

    Returns
    -------
    ndarray of shape (n_sequences, n_models)
        ``-inf`` where a model makes a sequence impossible. ``argmax(axis=1)`` classifies.
    """
    if not isinstance(models, Iterable):
        raise TypeError(f"models must be a list of estimators, not a {type(models).__name__}")
    models = list(models)
    if not models:
        return np.empty((len(as_batch(X, lengths).lengths), 0))
    batches: dict[Hashable, Batch] = {}
    alike = defaultdict(list)
    scores: list[Any] = [None] * len(models)
    for n, model in enumerate(models):
        if not isinstance(model, Methods):
            raise TypeError(f"models[{n}] must be an hmmfast estimator, not {model!r:.60}")
        try:
            if (reading := model._reading_key()) not in batches:
                batches[reading] = model._batch(X, lengths)
            problem = model._problem(batches[reading]) if _is_plain(model) else None
            if problem is None or (form := _form(*problem)) is None:
                scores[n] = model.score_sequences(batches[reading])
            else:
                alike[reading, model.n_threads, form].append((n, *problem[:2]))
        except ValueError as error:
            error.add_note(f"This is about models[{n}].")
            raise
    for (reading, n_threads, _), members in alike.items():
        numbers, chains, emitters = zip(*members, strict=True)
        try:
            found = _score_stack(chains, emitters, batches[reading], n_threads)
        except ValueError as error:
            error.add_note(f"This is about models[{numbers[0]}].")
            raise
        for n, own in zip(numbers, found, strict=True):
            scores[n] = own
    return np.array(scores).T


def _is_plain(model: Methods) -> bool:
    return model._has_fused_emissions() and type(model).score_sequences is Methods.score_sequences


def _form(chain: Chain, emitter: Emitter, batch: Batch) -> Hashable:
    """What models must have in common to be stacked; None for one that is better left alone."""
    terms = emitter.terms
    size = chain.values.size + sum(array.size for term in terms for array in term.parameters)
    if chain.entries is not None or batch.longest > LONGEST_WHOLE or size > _MAX_STACKED_VALUES:
        return None
    if any(term.functions for term in terms):
        return None
    return chain.log, *((t.kernel, *t[2:], *(array.shape for array in t.parameters)) for t in terms)


def _score_stack(chains: Any, emitters: Any, batch: Batch, n_threads: int | None) -> Floats:
    if n_threads is not None:
        _runtime.check_n_threads(n_threads)
    terms = tuple(
        same[0]._replace(
            parameters=tuple(map(np.concatenate, zip(*(t.parameters for t in same), strict=True)))
        )
        for same in zip(*(emitter.terms for emitter in emitters), strict=True)
    )
    start, trans = np.array([c.start for c in chains]), np.array([c.values for c in chains])
    scores = np.zeros((len(chains), len(batch.lengths)))
    stacked = Chains(start, trans, None, chains[0].log), emitters[0]._replace(terms=terms)
    _runtime.kernels.run_stack(StackRequest("score", *stacked, batch, n_threads, scores=scores))
    return scores
