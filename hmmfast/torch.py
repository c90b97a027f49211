"""The log-probability as a PyTorch function, whose gradient is the expected counts."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.functions import _prepare

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ImportError('hmmfast.torch needs PyTorch: pip install "hmmfast[torch]"') from error

__all__ = ["score"]


def _array(tensor: Tensor) -> Array:
    """A view of the tensor's memory, except for bfloat16, which NumPy lacks."""
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return array


def _problem(weights: Sequence[Tensor], lengths: Tensor | None) -> tuple[Chain, Batch]:
    start, trans, emit = map(_array, weights)
    return _prepare(start, trans, emit, None if lengths is None else _array(lengths), log=True)


def _apply(function: Any, *arguments: Tensor | None) -> Any:
    """Keep torch.compile from tracing our NumPy calls, and its slow import from other users."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(function.apply)(*arguments)
    return function.apply(*arguments)


class _Score(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(lengths: Tensor | None, *weights: Tensor) -> Tensor:
        chain, batch = _problem(weights, lengths)
        log_prob = engine.score(chain, engine.GIVEN, batch, torch.get_num_threads())
        dtype = weights[0].dtype
        for tensor in weights[1:]:
            dtype = torch.promote_types(dtype, tensor.dtype)
        return torch.tensor(
            log_prob[0] if batch.form == "single" else log_prob,
            dtype=dtype if dtype.is_floating_point else torch.get_default_dtype(),
            device="cpu",
        )

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:
        context.save_for_backward(*inputs)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, *_apply(_Counts, upstream, *context.saved_tensors)


class _Counts(torch.autograd.Function):  # type: ignore[misc]
    """A function of its own, so that autograd can't take the gradient for a constant."""

    @staticmethod
    def forward(upstream: Tensor, lengths: Tensor | None, *weights: Tensor) -> tuple[Tensor, ...]:
        chain, batch = _problem(weights, lengths)
        shares = _array(upstream).reshape(-1)
        if not np.isfinite(shares).all():  # as a loss may well make them, out of a -inf
            shares = np.where(engine.score(chain, engine.GIVEN, batch) > -np.inf, shares, 0)
        _, start, trans, _, probs = engine.expect(
            chain, engine.GIVEN, batch, torch.get_num_threads(), keep_probs=True, weights=shares
        )
        assert probs is not None
        with np.errstate(invalid="ignore"):  # a loss scaler counts on inf and NaN passing through
            if batch.form == "packed":
                probs *= shares.repeat(batch.lengths)[:, None]
            else:
                probs *= shares.reshape(*upstream.shape, 1, 1)
        return tuple(
            torch.from_numpy(counts).to(tensor.dtype)
            for counts, tensor in zip((start, trans, probs), weights, strict=True)
        )

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        """Nothing to keep. `torch.func` asks for this method all the same."""

    @staticmethod
    def backward(context: Any, *upstream: Tensor) -> NoReturn:
        raise NotImplementedError("hmmfast.torch.score has no second derivative")


def score(
    log_start: Tensor,
    log_trans: Tensor,
    log_emit: Tensor,
    lengths: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Compute the log of the total weight of each sequence's paths, differentiably.

    The weights need not be normalised, and may be ``-inf``. All tensors must be on the CPU.

    Parameters
    ----------
    log_start : Tensor, shape (K,)
        log P(state_1).
    log_trans : Tensor, shape (K, K), or (N, T - 1, K, K) for one matrix a step
        ``log_trans[i, j]`` is log P(state_{t+1} = j given state_t = i).
    log_emit : Tensor, shape (N, T, K)
        log P(o_t given state_t = k). One sequence may be (T, K), and a batch (sum of T, K).
    lengths : Tensor or sequence of int, shape (N,), optional
        The steps in each sequence. The rest is padding, which is never read.

    Returns
    -------
    log_prob : Tensor, shape (N,), or () for one sequence
        log P(o_1..o_T), which is log Z for a CRF, in the dtype of the weights. An impossible
        sequence gets ``-inf``, and adds nothing to any gradient.
    """
    if lengths is not None and not isinstance(lengths, Tensor):
        lengths = torch.from_numpy(np.array(lengths))
    tensors = {"log_start": log_start, "log_trans": log_trans, "log_emit": log_emit}
    for name, tensor in (tensors if lengths is None else tensors | {"lengths": lengths}).items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if not tensor.is_cpu:
            raise ValueError(
                f"{name} is on the device {tensor.device}, but hmmfast runs on the CPU only; "
                f"pass {name}.cpu(), through which gradients flow back"
            )
    return _apply(_Score, lengths, *tensors.values())
