"""The Viterbi functions of `librosa.sequence`, with its results to the last bit.

Those results follow from three conventions: the smallest normal float is added to every
probability, each logarithm is taken in its argument's precision, and ties go to the lowest state.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch, real_array
from hmmfast._inference.chain import Chain

try:
    from librosa.util.exceptions import ParameterError as _HostError
except ModuleNotFoundError:

    class _HostError(Exception):  # type: ignore[no-redef]
        pass


__all__ = ["ParameterError", "viterbi", "viterbi_binary", "viterbi_discriminative"]

_SUM_TOLERANCE = 1e-5 + 1e-8  # np.allclose(total, 1), as in librosa


class ParameterError(_HostError, ValueError):  # type: ignore[misc]
    """Bad input: a `ValueError` and, where librosa is installed, its `ParameterError` too."""


def _checked(values: ArrayLike, name: str, *shapes: tuple[int, ...], axis: int | None) -> Array:
    """Probabilities in one of the shapes, which sum to 1 along `axis` if there is one."""
    array = real_array(values, name)
    if shapes and array.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise ParameterError(f"{name} has shape {array.shape}, but must have shape {wanted}")
    most = 1 if axis is None else np.inf
    if array.size and not (array.min() >= 0 and array.max() <= most):
        where = np.argwhere(~((array >= 0) & (array <= most)))[0].tolist()
        raise ParameterError(f"{name}{where} = {array[tuple(where)]} is not a probability")
    if axis is not None:
        totals = array.sum(axis=axis, keepdims=True)
        if (wrong := np.abs(totals - 1) > _SUM_TOLERANCE).any():
            place = np.argwhere(wrong)[0].tolist()
            place[axis] = ":"
            raise ParameterError(
                f"{name}[{', '.join(map(str, place))}] must sum to 1, but sums to "
                f"{totals[wrong][0]:.8g}"
            )
    return array


def _states_by_steps(prob: ArrayLike, axis: int | None) -> Array:
    prob = real_array(prob, "prob")
    if prob.ndim < 2 or not prob.shape[-2]:
        raise ParameterError(
            f"prob has shape {prob.shape}, but must have shape (..., n_states, n_steps), "
            "with at least one state"
        )
    return _checked(prob, "prob", axis=axis)


def _distribution(values: ArrayLike | None, name: str, n_states: int) -> Array:
    if values is None:
        return np.full(n_states, 1 / n_states)
    return _checked(values, name, (n_states,), axis=0)


def _off_and_on(on: Array) -> Array:
    """From (..., T) probabilities of being on, the (..., 2, T) of being off and on."""
    return np.stack([1 - on, on], axis=-2, dtype=np.float64)


def _each_label(values: ArrayLike | None, name: str, n_labels: int) -> Array:
    on = np.full(n_labels, 0.5) if values is None else np.atleast_1d(values)
    return _off_and_on(_checked(on, name, (n_labels,), axis=None)[:, None])


def _tiny(like: Array) -> Any:
    return np.finfo(like.dtype if like.dtype.kind == "f" else np.float32).tiny


def _lifted_log(values: Array, like: Array) -> Array:
    lifted: Array = values + _tiny(like)
    np.log(lifted, out=lifted)
    return lifted


def _pruned(log_trans: Array, least: float | None, like: Array) -> Array:
    """The transitions, with -inf for those that are less likely than `least`."""
    if least is None or least == 0:
        return log_trans
    if not least > 0:
        raise ParameterError(f"transition_min_prob must be None or at least 0, not {least}")
    threshold = np.log(least + _tiny(like))
    if threshold == np.inf:  # librosa takes that for no threshold
        return log_trans
    allowed = log_trans >= threshold
    if not (reached := allowed.any(axis=-2)).all():
        raise ParameterError(
            f"transition_min_prob = {least} leaves no transition into state "
            f"{np.argwhere(~reached)[0, -1]}; lower it"
        )
    return np.where(allowed, log_trans, -np.inf)


def _decode(log_start: Array, log_trans: Array, log_emit: Array) -> tuple[Array, Array]:
    """The (..., T) paths through (..., K, T) log-likelihoods, and their (...) scores."""
    *channels, n_states, n_steps = log_emit.shape
    rows = log_emit.reshape(np.prod(channels, dtype=int), n_states, n_steps).swapaxes(1, 2)
    chain = Chain(log_start, log_trans, log=True, names=("p_init", "transition"))
    # Entries equal to the least cost no time: lifted zeros, or all that surrounds a self-loop.
    logp, paths = engine.viterbi_literally(chain, Batch(rows), float(chain.values.min()))
    return paths.astype(np.uint16).reshape(*channels, n_steps), logp.reshape(channels)


def _decode_states(
    prob: Array,
    log_emit: Array,
    transition: ArrayLike,
    p_init: ArrayLike | None,
    min_prob: float | None,
) -> tuple[Array, Array]:
    n_states = prob.shape[-2]
    log_trans = _lifted_log(_checked(transition, "transition", (n_states, n_states), axis=1), prob)
    log_start = _lifted_log(_distribution(p_init, "p_init", n_states), prob)
    if log_start.dtype == log_emit.dtype == np.float32:  # librosa rounds this one sum to float32
        log_emit[..., :1] += log_start[:, None]
        log_start[:] = 0
    return _decode(log_start, _pruned(log_trans, min_prob, prob), log_emit)


def viterbi(
    prob: ArrayLike,
    transition: ArrayLike,
    *,
    p_init: ArrayLike | None = None,
    return_logp: bool = False,
    transition_min_prob: float | None = None,
) -> Any:
    """Find the likeliest path, from the likelihoods of the observations.

    Parameters
    ----------
    prob : array_like, shape (..., K, T)
        P(o_t given state_t = k), from 0 to 1. Leading axes are channels, each decoded alone.
    transition : array_like, shape (K, K)
        ``transition[i, j]`` is P(state_{t+1} = j given state_t = i).
    p_init : array_like, shape (K,), optional
        P(state_1); uniform by default.
    return_logp : bool, default False
        Whether to return `logp` as well.
    transition_min_prob : float, optional
        Transitions that are less likely than this are forbidden.

    Returns
    -------
    states : ndarray of uint16, shape (..., T)
        The path.
    logp : ndarray of shape (...), or (1,) without channels
        log P(o_1..o_T, path).
    """
    prob = _states_by_steps(prob, axis=None)
    states, logp = _decode_states(
        prob, _lifted_log(prob, prob), transition, p_init, transition_min_prob
    )
    return (states, np.atleast_1d(logp)) if return_logp else states


def viterbi_discriminative(
    prob: ArrayLike,
    transition: ArrayLike,
    *,
    p_state: ArrayLike | None = None,
    p_init: ArrayLike | None = None,
    return_logp: bool = False,
    transition_min_prob: float | None = None,
) -> Any:
    """Find the likeliest path, from a classifier's probabilities of the states.

    Parameters
    ----------
    prob : array_like, shape (..., K, T)
        P(state_t = k given o_t). Leading axes are channels, each decoded alone.
    transition : array_like, shape (K, K)
        ``transition[i, j]`` is P(state_{t+1} = j given state_t = i).
    p_state : array_like, shape (K,), optional
        P(state), by which `prob` is divided to make likelihoods; uniform by default.
    p_init : array_like, shape (K,), optional
        P(state_1); uniform by default.
    return_logp : bool, default False
        Whether to return `logp` as well.
    transition_min_prob : float, optional
        Transitions that are less likely than this are forbidden.

    Returns
    -------
    states : ndarray of uint16, shape (..., T)
        The path.
    logp : ndarray of shape (...)
        log P(o_1..o_T, path), less the sum of log P(o_t).
    """
    prob = _states_by_steps(prob, axis=-2)
    log_prior = _lifted_log(_distribution(p_state, "p_state", prob.shape[-2]), prob)
    log_emit = _lifted_log(prob, prob) - log_prior[:, None]
    states, logp = _decode_states(prob, log_emit, transition, p_init, transition_min_prob)
    return (states, logp) if return_logp else states


def viterbi_binary(
    prob: ArrayLike,
    transition: ArrayLike,
    *,
    p_state: ArrayLike | None = None,
    p_init: ArrayLike | None = None,
    return_logp: bool = False,
    transition_min_prob: float | None = None,
) -> Any:
    """Find when each of L labels is on, with a chain of two states for each.

    Parameters
    ----------
    prob : array_like, shape (T,) or (..., L, T)
        P(label l is on at step t given o_t). Leading axes are channels, each decoded alone.
    transition : array_like, shape (2, 2) or (L, 2, 2)
        The transitions between off (0) and on (1), for all labels or for each.
    p_state : array_like, shape (L,), optional
        P(label l is on); 0.5 by default.
    p_init : array_like, shape (L,), optional
        P(label l is on at the first step); 0.5 by default.
    return_logp : bool, default False
        Whether to return `logp` as well.
    transition_min_prob : float, optional
        Transitions that are less likely than this are forbidden.

    Returns
    -------
    states : ndarray of uint16, shape (..., L, T)
        1 where a label is on.
    logp : ndarray of shape (..., L)
        For each label, log P(o_1..o_T, path), less the sum of log P(o_t).
    """
    prob = _off_and_on(_states_by_steps(np.atleast_2d(prob), axis=None))
    n_labels = prob.shape[-3]
    transition = _checked(transition, "transition", (2, 2), (n_labels, 2, 2), axis=-1)
    log_trans = _pruned(_lifted_log(transition, prob), transition_min_prob, prob)
    log_emit = _lifted_log(prob, prob)
    log_emit -= _lifted_log(_each_label(p_state, "p_state", n_labels), prob)
    # With its start in its first step, a label differs from the others in its data alone.
    log_emit[..., :1] += _lifted_log(_each_label(p_init, "p_init", n_labels), prob)
    if log_trans.ndim == 2:
        states, logp = _decode(np.zeros(2), log_trans, log_emit)
    else:
        labels = zip(log_trans, np.moveaxis(log_emit, -3, 0), strict=True)
        paths, scores = zip(*(_decode(np.zeros(2), *label) for label in labels), strict=True)
        states, logp = np.stack(paths, axis=-2), np.stack(scores, axis=-1)
    return (states, logp) if return_logp else states
