"""hmmfast.torch.score, against finite differences, autograd and the log-domain reference."""

from pathlib import Path

import numpy as np
import pytest
from oracles import by_recursion
from problems import RAGGED, band

torch = pytest.importorskip("torch")

from hmmfast.torch import score  # noqa: E402


def leaves(*arrays, dtype=torch.float64):
    return [torch.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]


def random_weights(n_sequences, n_steps, n_states, per_step=False):
    rng = np.random.default_rng(n_states)
    moves = (n_sequences, n_steps - 1) if per_step else ()
    shapes = n_states, (*moves, n_states, n_states), (n_sequences, n_steps, n_states)
    return [rng.normal(size=shape) for shape in shapes]


def assert_as_the_reference(start, trans, emit, lengths, upstream):
    expected = [np.zeros(array.shape) for array in (start, trans, emit)]
    log_probs = []
    for n, (length, share) in enumerate(zip(lengths, upstream, strict=True)):
        own = n if trans.ndim > 2 else ...
        truth = by_recursion(start, trans[own], emit[n, :length])
        log_probs.append(truth.log_prob)
        if truth.log_prob > -np.inf:
            expected[0] += share * truth.posteriors[:1].sum(axis=0)
            expected[1][own] += share * truth.moves
            expected[2][n, :length] = share * truth.posteriors
    tensors = leaves(start, trans, emit)
    log_prob = score(*tensors, lengths)
    np.testing.assert_allclose(log_prob.detach(), log_probs, rtol=1e-10, atol=1e-10)
    log_prob.backward(torch.tensor(upstream))
    scale = np.abs(upstream[np.isfinite(upstream)]).max()
    for tensor, gradient in zip(tensors, expected, strict=True):
        np.testing.assert_allclose(tensor.grad, gradient, rtol=1e-9, atol=1e-9 * scale)


@pytest.mark.parametrize("per_step", [False, True])
def test_gradcheck_with_ragged_lengths_and_forbidden_entries(isa, per_step):
    start, trans, emit = random_weights(4, 5, 3, per_step)
    start[1] = trans[..., 0, 2] = emit[0, 2, 1] = emit[3, 0, 0] = -np.inf
    assert torch.autograd.gradcheck(score, (*leaves(start, trans, emit), [5, 0, 1, 3]))


@pytest.mark.parametrize("lengths", [None, [2, 0, 4]])
def test_gradcheck_on_rows_end_to_end(lengths):
    start, trans, emit = random_weights(1, 6, 3)
    tensors = leaves(start, trans, emit[0])
    assert score(*tensors, lengths).shape == (() if lengths is None else (3,))
    assert torch.autograd.gradcheck(score, (*tensors, lengths))


@pytest.mark.parametrize("n_states", [1, 2, 5, 20, 50])
@pytest.mark.parametrize("kind", ["dense", "per step", "band", "huge", "masked"])
def test_each_sequence_has_its_own_upstream_gradient(isa, kind, n_states):
    start, trans, emit = random_weights(len(RAGGED), max(RAGGED), n_states, kind == "per step")
    if kind == "band":
        trans[~band(n_states, 0, 1)], emit = -np.inf, 30 * emit
    elif kind == "huge":
        trans, emit = 500 * trans, 500 * emit
    elif kind == "masked":
        trans[0, 1:] = emit[:, ::3, 1::2] = -1e9
    for rows, length in zip(emit, RAGGED, strict=True):
        rows[length:] = np.nan
    upstream = np.random.default_rng(0).integers(-3, 4, len(RAGGED)) / 3
    assert_as_the_reference(start, trans, emit, RAGGED, upstream)


@pytest.mark.parametrize("scale", [1e-200, 1e-38, 1e38, 1e200])
@pytest.mark.parametrize("spread", [1, 40])
def test_upstream_gradients_of_any_size(isa, scale, spread):
    start, trans, emit = (spread * array for array in random_weights(3, 60, 4))
    assert_as_the_reference(start, trans, emit, [60, 9, 30], scale * np.array([1, -2, 0.5]))


def test_long_sequences(isa):
    weights = random_weights(3, 20_000, 3)
    assert_as_the_reference(*weights, [20_000, 40, 9000], np.array([-2, 1, 0.5]))


@pytest.mark.parametrize("share", [1.0, np.inf, np.nan])
def test_an_impossible_sequence_adds_nothing(isa, share):
    start, trans, emit = random_weights(3, 6, 4)
    emit[1, 3] = -np.inf
    assert_as_the_reference(start, trans, emit, [6, 6, 4], np.array([2, share, -1]))


def test_an_overflow_upstream_reaches_every_gradient():
    tensors = leaves(*random_weights(3, 6, 4))
    score(*tensors).backward(torch.tensor([1, np.inf, 1]))
    assert not any(tensor.grad.isfinite().all() for tensor in tensors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_the_dtype_is_kept_and_only_the_results_are_rounded(dtype):
    narrow = leaves(*random_weights(3, 40, 4), dtype=dtype)
    wide = [tensor.detach().double().requires_grad_() for tensor in narrow]
    results = [
        (log_prob := score(*tensors), *torch.autograd.grad(log_prob.sum(), tensors))
        for tensors in (narrow, wide)
    ]
    for found, exact in zip(*results, strict=True):
        torch.testing.assert_close(found, exact.to(dtype), rtol=0, atol=0)
    assert score(wide[0], *narrow[1:]).dtype == torch.float64
    assert score(*(tensor.long() for tensor in wide)).dtype == torch.float32


def test_views_are_read_in_place():
    """As a copy, these emissions would take 8 TB."""
    emit = torch.zeros(1, 1, 2).expand(1, 10**12, 2)
    assert score(torch.zeros(2), torch.zeros(2, 2), emit, [3]).item() == pytest.approx(np.log(8))


def test_gradients_flow_through_views_to_the_leaves_that_ask():
    start, trans, emit = map(torch.tensor, random_weights(3, 4, 2))

    def through_views(trans, steps_first):
        return score(start, trans.T.expand(3, 3, 2, 2), steps_first.transpose(0, 1))

    steps_first = emit.transpose(0, 1).contiguous()
    assert torch.autograd.gradcheck(
        through_views, (trans.requires_grad_(), steps_first.requires_grad_())
    )


@pytest.mark.parametrize("shape", [(0, 5, 3), (2, 0, 3)])
def test_nothing_to_score(shape):
    tensors = leaves(np.zeros(3), np.zeros((3, 3)), np.zeros(shape))
    log_prob = score(*tensors)
    log_prob.sum().backward()
    assert log_prob.tolist() == [0] * shape[0]
    assert not any(tensor.grad.any() for tensor in tensors)


@pytest.mark.filterwarnings("error:To copy construct")  # the sign of tracing into our code
def test_transforms_and_the_compiler_give_the_same_gradient():
    def total(*tensors):
        return score(*tensors, [6, 2, 4]).square().sum()

    tensors = leaves(*random_weights(3, 6, 4))
    expected = torch.autograd.grad(total(*tensors), tensors)
    torch.testing.assert_close(torch.func.grad(total, (0, 1, 2))(*tensors), expected)
    torch.compile(lambda: total(*tensors).backward(), backend="aot_eager")()
    torch.testing.assert_close([tensor.grad for tensor in tensors], expected)


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    start, trans, emit = leaves(*random_weights(2, 5, 3))
    total = score(start, trans, emit).sum()
    (probs,) = torch.autograd.grad(total, emit, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        (total + probs.square().sum()).backward()


def test_a_change_between_the_passes_is_caught_or_harmless():
    start, trans, emit = leaves(*random_weights(2, 5, 3))
    lengths, scaled = np.array([5, 2]), 2 * emit
    log_prob = score(start, trans, scaled, lengths)
    lengths[:] = 1
    log_prob.sum().backward(retain_graph=True)
    assert emit.grad.sum().item() == pytest.approx(14)
    scaled += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        log_prob.sum().backward()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"log_emit": torch.zeros(2, 5, 3, device="meta")}, ValueError, "log_emit is on .* meta"),
        ({"lengths": torch.ones(2, device="meta")}, ValueError, "lengths is on the device"),
        ({"log_start": np.zeros(3)}, TypeError, "log_start must be a tensor, not ndarray"),
        ({"log_emit": torch.full((2, 5, 3), np.nan)}, ValueError, "NaN in sequence 0, step 0"),
        ({"log_emit": torch.zeros(2, 5, 4)}, ValueError, "a column for each of the 3 states"),
        ({"lengths": [5, 6]}, ValueError, r"lengths\[1\] = 6 is more than the 5 steps"),
    ],
)
def test_bad_input_is_named(change, error, message):
    names = "log_start", "log_trans", "log_emit"
    with pytest.raises(error, match=message):
        score(**dict(zip(names, leaves(*random_weights(2, 5, 3)), strict=True)) | change)


def test_the_example_crf_learns_from_the_transitions(python, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # PyTorch's threads crawl on a busy machine
    printed = python(Path(__file__).parents[1] / "examples" / "crf.py")
    alone, in_context = (float(line.split()[-1][:-1]) for line in printed.splitlines()[-2:])
    assert in_context > max(alone + 10, 85)
