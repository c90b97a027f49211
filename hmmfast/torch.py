"""The log-probability and CTC's loss as PyTorch functions, whose gradients are expected counts."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from hmmfast._inference import engine
from hmmfast._inference.alignment import alignment_losses
from hmmfast._inference.batch import Array, Batch
from hmmfast._inference.chain import Chain
from hmmfast._inference.functions import _prepare
from hmmfast._inference.request import Emitter

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ImportError('hmmfast.torch needs PyTorch: pip install "hmmfast[torch]"') from error

__all__ = ["ctc_loss", "score"]


def _array(tensor: Tensor) -> Array:
    """A view of the tensor's memory, except for bfloat16, which NumPy lacks."""
    array: Array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return array


def _problem(
    lengths: Tensor | None, emit_index: Tensor | None, weights: Sequence[Tensor]
) -> tuple[Chain, Emitter, Batch]:
    """The weights are the start, the transitions, the emissions and perhaps the end."""
    start, trans, emit, end, *_ = *map(_array, weights), None
    steps, index = (None if own is None else _array(own) for own in (lengths, emit_index))
    return _prepare(start, trans, emit, steps, end, index, log=True)


def _by_column(probs: Array, emit_index: Array, n_columns: int) -> Tensor:
    """The sum over each column's states."""
    sums = torch.zeros((*probs.shape[:-1], n_columns), dtype=torch.float64, device="cpu")
    return sums.index_add_(-1, torch.from_numpy(emit_index.copy()), torch.from_numpy(probs))


def _last_rows(probs: Array, batch: Batch) -> Array:
    """The sum of the sequences' last rows."""
    ending = batch.lengths.nonzero()[0]
    if batch.form == "padded":
        return np.asarray(probs[ending, batch.lengths[ending] - 1].sum(axis=0))
    return np.asarray(probs[batch.lengths.cumsum()[ending] - 1].sum(axis=0))


def _require_cpu(**tensors: Any) -> None:
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if not tensor.is_cpu:
            raise ValueError(
                f"{name} is on the device {tensor.device}, but hmmfast runs on the CPU only; "
                f"pass {name}.cpu(), through which gradients flow back"
            )


def _as_tensor(values: Any) -> Any:
    return values if isinstance(values, Tensor | None) else torch.from_numpy(np.array(values))


def _apply(function: Any, *arguments: Any) -> Any:
    """Keep torch.compile from tracing our NumPy calls, and its slow import from other users."""
    if torch.compiler.is_compiling():
        return torch.compiler.disable(function.apply)(*arguments)
    return function.apply(*arguments)


class _Score(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(lengths: Tensor | None, emit_index: Tensor | None, *weights: Tensor) -> Tensor:
        chain, given, batch = _problem(lengths, emit_index, weights)
        log_prob = engine.score(chain, given, batch, torch.get_num_threads())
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
        return None, None, *_apply(_Counts, upstream, *context.saved_tensors)


class _Counts(torch.autograd.Function):  # type: ignore[misc]
    """A function of its own, so that autograd can't take the gradient for a constant."""

    @staticmethod
    def forward(
        upstream: Tensor, lengths: Tensor | None, emit_index: Tensor | None, *weights: Tensor
    ) -> tuple[Tensor, ...]:
        chain, given, batch = _problem(lengths, emit_index, weights)
        shares = _array(upstream).reshape(-1)
        if not np.isfinite(shares).all():  # as a loss may well make them, out of a -inf
            shares = np.where(engine.score(chain, given, batch) > -np.inf, shares, 0)
        _, start, trans, _, probs = engine.expect(
            chain, given, batch, torch.get_num_threads(), keep_probs=True, weights=shares
        )
        assert probs is not None
        with np.errstate(invalid="ignore"):  # a loss scaler counts on inf and NaN passing through
            if batch.form == "packed":
                probs *= shares.repeat(batch.lengths)[:, None]
            else:
                probs *= shares.reshape(*upstream.shape, 1, 1)
            counts = [*map(torch.from_numpy, (start, trans, probs, _last_rows(probs, batch)))]
        if chain.emit_index is not None:
            counts[2] = _by_column(probs, chain.emit_index, batch.n_features)
        return tuple(own.to(tensor.dtype) for own, tensor in zip(counts, weights, strict=False))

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
    *,
    log_end: Tensor | None = None,
    emit_index: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """Compute the log of the total weight of each sequence's paths, differentiably.

    The weights need not be normalised, and may be ``-inf``. All tensors must be on the CPU.

    Parameters
    ----------
    log_start : Tensor, shape (K,)
        log P(state_1).
    log_trans : Tensor, shape (K, K), or (N, T - 1, K, K) for a matrix per step
        ``log_trans[i, j]`` is log P(state_{t+1} = j given state_t = i).
    log_emit : Tensor, shape (N, T, K)
        log P(o_t given state_t = k). One sequence may be (T, K), and a batch (sum of T, K).
    lengths : Tensor or sequence of int, shape (N,), optional
        The steps in each sequence. The rest is padding, which is never read.
    log_end : Tensor, shape (K,), optional
        A log-weight for the state of the last step.
    emit_index : Tensor or sequence of int, shape (K,), optional
        State k reads column ``emit_index[k]`` of `log_emit`, which may then have any width.

    Returns
    -------
    log_prob : Tensor, shape (N,), or () for one sequence
        log P(o_1..o_T), which is log Z for a CRF, in the dtype of the weights. An impossible
        sequence gets ``-inf``, and adds nothing to any gradient.
    """
    weights = {"log_start": log_start, "log_trans": log_trans, "log_emit": log_emit}
    if log_end is not None:
        weights["log_end"] = log_end
    layout = {"lengths": _as_tensor(lengths), "emit_index": _as_tensor(emit_index)}
    _require_cpu(**weights, **{name: own for name, own in layout.items() if own is not None})
    return _apply(_Score, *layout.values(), *weights.values())


class _Alignments(torch.autograd.Function):  # type: ignore[misc]
    """Each sequence's loss and, in the same pass, its posteriors if a gradient may be wanted."""

    @staticmethod
    def forward(
        log_probs: Tensor, wants_gradient: bool, blank: int, *alignments: Tensor
    ) -> tuple[Tensor, Tensor]:
        probs = np.zeros(log_probs.shape if wants_gradient else 0)
        targets, input_lengths, target_lengths = map(_array, alignments)
        losses = alignment_losses(
            _array(log_probs),
            targets,
            input_lengths,
            target_lengths,
            blank,
            probs if wants_gradient else None,
            torch.get_num_threads(),
        )
        return torch.from_numpy(losses).to(log_probs.dtype), torch.from_numpy(probs)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        context.mark_non_differentiable(output[1])
        context.set_materialize_grads(False)
        context.save_for_backward(*output)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, upstream: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if upstream is None:
            return (None,) * 6
        losses, probs = context.saved_tensors
        shares = torch.where(losses.isinf(), 0, -upstream)
        return probs.to(losses.dtype) * shares[:, None], None, None, None, None, None


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Compute −log P(targets given frames), summed over CTC's alignments, differentiably.

    It has the arguments and values of `torch.nn.functional.ctc_loss`, and the same gradient in the
    logits from which `log_probs` came.

    Parameters
    ----------
    log_probs : Tensor, shape (T, N, V), or (T, V) for one sequence
        log P(label given frame), on the CPU.
    targets : Tensor, shape (N, L) with padding, or (sum of L,)
        The labels, without blanks.
    input_lengths, target_lengths : Tensor or sequence of int, shape (N,)
        The frames and the labels in each sequence.
    blank : int, default 0
        The column of the blank.
    reduction : {"mean", "sum", "none"}
        "mean" divides each loss by its target length, or by 1 if that is 0, before it averages.
    zero_infinity : bool, default False
        Whether a sequence with no alignment has the loss 0, and not ``inf``. Either way it adds
        nothing to the gradient.

    Returns
    -------
    loss : Tensor, shape (), or (N,) for a batch with ``reduction="none"``
    """
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    n_frames, n_labels = _as_tensor(input_lengths), _as_tensor(target_lengths)
    _require_cpu(
        log_probs=log_probs, targets=targets, input_lengths=n_frames, target_lengths=n_labels
    )
    if log_probs.ndim not in (2, 3) or not log_probs.is_floating_point():
        raise ValueError(
            f"log_probs must be floats of shape (T, N, V) or (T, V), not {log_probs.dtype} of "
            f"shape {tuple(log_probs.shape)}"
        )
    is_batch = log_probs.ndim == 3
    n_frames, n_labels = n_frames.reshape(-1), n_labels.reshape(-1)
    losses, _ = _apply(
        _Alignments,
        log_probs if is_batch else log_probs[:, None],
        log_probs.requires_grad and torch.is_grad_enabled(),
        blank,
        targets if is_batch else targets.reshape(1, -1),
        n_frames,
        n_labels,
    )
    if zero_infinity:
        losses = torch.where(losses == torch.inf, 0, losses)
    if reduction == "none":
        return losses if is_batch else losses[0]
    return losses.sum() if reduction == "sum" else (losses / n_labels.clamp(min=1)).mean()
