"""dynamax in doubles: jitted, mapped over a batch of equal lengths, its data on the device.

Its model classes reach the log-likelihoods through TensorFlow Probability, and at small K take
over ten times as long as this: plain JAX for the emissions, around its inference functions.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from cases import Workload
from dynamax.hidden_markov_model import (
    hmm_filter,
    hmm_posterior_mode,
    hmm_posterior_sample,
    hmm_smoother,
)

from adapters import Job

jax.config.update("jax_enable_x64", True)

EQUAL_LENGTHS = True


def rough_ns(operation: str, work: Workload) -> float:
    per_pair = {"score": 0.07, "posteriors": 0.15}.get(operation, 1)
    return 50 + per_pair * work.n_states**2 + 10 * work.n_states


def log_likelihoods(params: dict[str, jax.Array], X: jax.Array) -> jax.Array:
    if "emissionprob_" in params:
        return jnp.log(params["emissionprob_"]).T[X[..., 0]]
    if "means_" in params:
        means, covars = params["means_"], params["covars_"]
        constant = (jnp.log(2 * jnp.pi * covars) + means**2 / covars).sum(axis=1)
        return X @ (means / covars).T - 0.5 * (X**2 @ (1 / covars).T + constant)
    return X


def emission_statistics(params: dict[str, jax.Array], X: jax.Array, probs: jax.Array) -> Any:
    X, probs = X.reshape(-1, X.shape[-1]), probs.reshape(-1, probs.shape[-1])
    if "emissionprob_" in params:
        return jax.ops.segment_sum(probs, X[:, 0], params["emissionprob_"].shape[1])
    if "means_" in params:
        return probs.sum(axis=0), probs.T @ X, probs.T @ X**2
    return probs


@partial(jax.jit, static_argnums=0)
def compiled(operation: str, params: dict[str, jax.Array], X: jax.Array) -> Any:
    """Whatever of the results is not returned, the compiler leaves out."""
    function = {"score": hmm_filter, "viterbi": hmm_posterior_mode}.get(operation, hmm_smoother)
    infer = partial(function, params["startprob_"], params["transmat_"])
    log_emit = log_likelihoods(params, X)
    result = infer(log_emit[0]) if len(X) == 1 else jax.vmap(infer)(log_emit)
    if operation == "em":
        moves = result.trans_probs.reshape(-1, *params["transmat_"].shape).sum(axis=0)
        return moves, emission_statistics(params, X, result.smoothed_probs)
    if operation == "viterbi":
        return (result,)
    return (result.marginal_loglik if operation == "score" else result.smoothed_probs,)


def prepare(operation: str, work: Workload) -> Job:
    arguments = jax.device_put((work.params, work.stacked))
    return Job(lambda: jax.block_until_ready(compiled(operation, *arguments))[0])


@jax.jit
def draw_paths(params: dict[str, jax.Array], log_emit: jax.Array, keys: jax.Array) -> jax.Array:
    """`keys` is (sequences, paths). The filter does not depend on the key, so it runs once."""

    def draw(key: jax.Array, rows: jax.Array) -> jax.Array:
        return hmm_posterior_sample(key, params["startprob_"], params["transmat_"], rows)[1]

    if keys.size == 1:
        return draw(keys[0, 0], log_emit[0])
    return jax.vmap(jax.vmap(draw, (0, None)))(keys, log_emit)


def sampler(work: Workload, n_paths: int) -> Callable[[], Any]:
    keys = jax.random.split(jax.random.key(0), (len(work.lengths), n_paths))
    arguments = jax.device_put((work.params, work.stacked, keys))
    return lambda: draw_paths(*arguments).block_until_ready()
