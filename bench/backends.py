"""hmmfast.torch against a loop under autograd, and hmmfast.librosa against librosa."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest import mock

import numpy as np
from measure import TOLERANCES, Disagreement, best_time
from report import Finding


def speedup(ours: Callable, theirs: Callable, seconds: float, tolerance: float = 0) -> float:
    """Each call returns a tuple of arrays, and the two must agree."""
    for found, expected in zip(ours(), theirs(), strict=True):
        if not np.allclose(found, expected, tolerance, tolerance, equal_nan=True):
            raise Disagreement("the adapter's answer is not its host library's")
    return best_time(theirs, 3 * seconds) / best_time(ours, 3 * seconds)


def logsumexp_loop(log_start: Any, log_trans: Any, log_emit: Any) -> Any:
    first, *rest = log_emit.unbind(1)  # whose backward pass is far quicker than indexing's
    alpha = log_start + first
    for step in rest:
        alpha = (alpha[:, :, None] + log_trans).logsumexp(1) + step
    return alpha.logsumexp(1)


def against_autograd(seconds: float) -> Iterator[Finding]:
    if not find_spec("torch"):
        print("skipped: needs torch")
        return
    import torch

    from hmmfast.torch import score

    def both_passes(function: Callable, weights: list[Any], upstream: Any) -> tuple[Any, ...]:
        log_prob = function(*weights)
        return log_prob.detach(), *torch.autograd.grad(log_prob, weights, upstream)

    torch.manual_seed(0)
    for dtype, tolerance in [(torch.float64, TOLERANCES["probabilities"]), (torch.float32, 1e-2)]:
        for k in (5, 20, 50):
            shapes = k, (k, k), (64, 100, k)
            weights = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
            upstream = torch.randn(64, dtype=dtype)
            calls = (partial(both_passes, f, weights, upstream) for f in (score, logsumexp_loop))
            what = f"{dtype}, {k} states, both passes: × a logsumexp loop"
            yield Finding(what, speedup(*calls, seconds, tolerance), 10)


def against_librosa(seconds: float) -> Iterator[Finding]:
    import librosa

    import hmmfast.librosa

    rng = np.random.default_rng(0)
    sound = librosa.chirp(fmin=110, fmax=880, sr=22050, duration=5)
    sound += 0.1 * rng.normal(size=len(sound))

    def pyin(module: Any) -> tuple[Any, ...]:
        with mock.patch.object(librosa.sequence, "viterbi", module.viterbi):
            return librosa.pyin(sound, fmin=65, fmax=2093)  # C2 to C7, as its manual advises

    modules = hmmfast.librosa, librosa.sequence
    calls = (partial(pyin, module) for module in modules)
    yield Finding("pyin, 5 s of sound: × librosa", speedup(*calls, seconds), 5)

    for name, n_rows, transition in [
        ("viterbi", 2, rng.dirichlet(np.ones(2), 2)),
        ("viterbi", 64, rng.dirichlet(np.ones(64), 64)),
        ("viterbi_discriminative", 25, librosa.sequence.transition_loop(25, 0.9)),
        ("viterbi_binary", 88, librosa.sequence.transition_loop(2, 0.9)),
    ]:
        prob = np.ascontiguousarray(rng.dirichlet(np.ones(n_rows), 5000).T)
        calls = (partial(getattr(m, name), prob, transition, return_logp=True) for m in modules)
        what = f"hmmfast.librosa.{name}, {n_rows} rows: × librosa"
        yield Finding(what, speedup(*calls, seconds), 3)
