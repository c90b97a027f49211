"""hmmfast.torch.ctc_loss against PyTorch's, and the end weights and indices that it rests on."""

import inspect

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from hmmfast.torch import ctc_loss, score  # noqa: E402

theirs = torch.nn.functional.ctc_loss
REDUCTIONS = ("none", "mean", "sum")


def randn(*shape):
    return torch.from_numpy(np.random.default_rng(shape).normal(size=shape))


def assert_as_pytorch(logits, *arguments, tolerance=1e-9, **options):
    """PyTorch's side is always in doubles. Each loss gets a weight of its own."""
    answers = []
    for function, dtype in (ctc_loss, logits.dtype), (theirs, torch.float64):
        leaf = logits.to(dtype, copy=True).requires_grad_()
        loss = function(leaf.log_softmax(-1), *arguments, **options)
        assert loss.dtype == dtype
        loss.backward(torch.linspace(-1, 2, loss.numel(), dtype=dtype).reshape(loss.shape))
        answers.append((loss.detach().double(), leaf.grad.double()))
    torch.testing.assert_close(*answers, rtol=tolerance, atol=tolerance)


TEXTS = [[1, 2, 3], [2, 2, 2, 1], [], [4], [1, 1], [3, 4, 3, 4, 3, 4], [1], []]
N_FRAMES = [12, 6, 5, 1, 3, 6, 9, 1]


def padded(texts):
    return torch.tensor([text + [1] * (7 - len(text)) for text in texts])


def test_the_signature_is_pytorchs():
    ours, expected = (inspect.signature(f).parameters.values() for f in (ctc_loss, theirs))
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in expected]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("blank", [0, 5])
@pytest.mark.parametrize("concatenated", [False, True])
def test_ragged_repeated_and_empty_targets(isa, reduction, blank, concatenated):
    targets, lengths = padded(TEXTS), (N_FRAMES, [len(text) for text in TEXTS])
    if concatenated:
        targets = torch.tensor([label for text in TEXTS for label in text], dtype=torch.int32)
        lengths = map(torch.tensor, lengths)
    assert_as_pytorch(randn(13, 8, 6), targets, *lengths, blank, reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("text", [[1, 3, 3], []])
def test_unbatched(reduction, text):
    lengths = torch.tensor(7), torch.tensor(len(text))
    targets = torch.tensor(text, dtype=torch.int64)
    assert_as_pytorch(randn(8, 4), targets, *lengths, reduction=reduction)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_alignments_that_cannot_exist(reduction):
    """Too few frames for the labels, for the blank between two alike, and no frames at all."""
    texts = [[1, 2, 3], [2, 2], [1, 2], [1], []]
    arguments = padded(texts), (2, 2, 5, 0, 0), tuple(map(len, texts))
    logits = randn(5, 5, 4)
    assert_as_pytorch(logits, *arguments, reduction=reduction, zero_infinity=True)
    losses = [f(logits.log_softmax(2), *arguments, reduction=reduction) for f in (ctc_loss, theirs)]
    assert losses[0].isinf().any()
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("dtype", "spread", "tolerance"),
    [(torch.float64, 1, 1e-9), (torch.float64, 60, 1e-9), (torch.float32, 3, 1e-5)],
)
def test_utterances_that_underflow(isa, dtype, spread, tolerance):
    rng = np.random.default_rng(0)
    targets = torch.from_numpy(rng.integers(1, 12, (19, 90)))
    lengths = rng.integers(200, 401, 19).tolist(), rng.integers(0, 91, 19).tolist()
    logits = (spread * randn(19, 400, 12)).to(dtype).transpose(0, 1)
    assert_as_pytorch(logits, targets, *lengths, reduction="none", tolerance=tolerance)


def test_padding_is_never_read():
    log_probs = randn(6, 2, 4).log_softmax(2)
    expected = theirs(log_probs, torch.tensor([[1, 2], [3, 1]]), [6, 4], [2, 1])
    log_probs[4:, 1] = torch.nan
    loss = ctc_loss(log_probs.requires_grad_(), torch.tensor([[1, 2], [3, -1]]), [6, 4], [2, 1])
    loss.backward()
    torch.testing.assert_close(loss, expected)
    assert not log_probs.grad[4:, 1].any()


@pytest.mark.parametrize(
    ("changes", "word"),
    [
        ({"reduction": "median"}, "reduction"),
        ({"blank": 4}, "blank"),
        ({"targets": torch.tensor([[1, 4], [1, 2]])}, "target"),
        ({"targets": torch.tensor([1, 2, 3])}, "target"),
        ({"target_lengths": [2, 3]}, "target"),
        ({"target_lengths": [2, -1]}, "target"),
        ({"target_lengths": [2]}, "target"),
        ({"input_lengths": [5, 6]}, "lengths"),
        ({"input_lengths": [5]}, "lengths"),
        ({"log_probs": torch.zeros(5)}, "log_probs"),
    ],
)
def test_bad_input_is_named(changes, word):
    arguments = {"log_probs": randn(5, 2, 4), "targets": torch.tensor([[1, 2], [3, 1]])}
    arguments |= {"input_lengths": [5, 5], "target_lengths": [2, 2]}
    with pytest.raises(ValueError, match=word):
        ctc_loss(**arguments | changes)


@pytest.mark.parametrize("per_step", [False, True])
@pytest.mark.parametrize("emit_index", [None, [3, 0, 3], torch.tensor([1, 1, 1])])
@pytest.mark.parametrize("packed", [False, True])
def test_gradcheck_of_end_weights_and_shared_columns(per_step, emit_index, packed):
    lengths, rows = [4, 0, 1, 3], (8,) if packed else (4, 4)
    start, end = randn(2, 3)
    trans = randn(*(rows if per_step else ()), 3, 3)
    emit = randn(*rows, 3 if emit_index is None else 5)
    end[1] = -torch.inf

    def log_z(start, trans, emit, end):
        return score(start, trans, emit, lengths, log_end=end, emit_index=emit_index)

    folded = (emit if emit_index is None else emit[..., emit_index]).clone()
    folded[([3, 4, 7],) if packed else ([0, 2, 3], [3, 0, 2])] += end
    torch.testing.assert_close(log_z(start, trans, emit, end), score(start, trans, folded, lengths))
    leaves = [tensor.clone().requires_grad_() for tensor in (start, trans, emit, end)]
    assert torch.autograd.gradcheck(log_z, leaves)


def test_the_gradient_of_the_end_weights_alone_is_the_last_posterior():
    end = torch.zeros(3, requires_grad=True)
    emit = torch.tensor([[1.0, 1, 1], [1, 2, 5]]).log()
    score(torch.zeros(3), torch.zeros(3, 3), emit, log_end=end).backward()
    torch.testing.assert_close(end.grad, torch.tensor([1, 2, 5]) / 8)
