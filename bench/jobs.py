"""Whole jobs from speech, music and genetics, each beside the loop that an expert would write.

examples:
  python bench/jobs.py                               every job
  python bench/jobs.py --only align beats            jobs with one of these words in their name
  python bench/jobs.py --scale 0.05 --seconds 0.1    shorter sequences, sooner

Memory is what one call adds to the peak resident size of a new process, its result included.
"""

import argparse
import importlib.util
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from measure import best_time
from numba import njit, prange
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import log_softmax

import hmmfast

loop = njit(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")
parallel_loop = njit(parallel=True, error_model="numpy")


class Race(NamedTuple):
    ours: Callable[[], Any]
    peer: Callable[[], Any]
    compare: Callable[[Any, Any], None]  # raises if the two answers differ
    peer_name: str = "Numba"


def scaled(n_steps: int, scale: float) -> int:
    return max(round(n_steps * scale), 20)


def across(n_sequences: int, batch_loop: Any) -> Any:
    """One sequence goes straight to the compiled inner loop, and wakes no threads."""
    return batch_loop if n_sequences > 1 else batch_loop.py_func


def same_numbers(ours: Any, theirs: Any, tolerance: float = 1e-8) -> None:
    for pair in zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]:
        assert_allclose(*pair, rtol=tolerance, atol=tolerance)


def same_paths(ours: Any, theirs: Any) -> None:
    """Equal scores, and paths that differ no more than ties explain."""
    assert_allclose(ours[0], theirs[0], rtol=1e-9)
    assert np.mean(np.hstack(ours[1]) == np.hstack(theirs[1])) > 0.98


# Speech


@loop
def align_loop(log_probs, targets, labels):
    """Two rows of scores, a byte per choice, and only the states that a whole path can be in."""
    n_steps, n_states = len(log_probs), 2 * len(targets) + 1
    columns = np.zeros(n_states, np.int64)
    columns[1::2] = targets
    skips = np.full(n_states, -np.inf)
    for k in range(3, n_states, 2):
        if columns[k] != columns[k - 2]:
            skips[k] = 0
    choices = np.empty((n_steps, n_states), np.int8)
    old, new = np.full(n_states + 2, -np.inf), np.full(n_states + 2, -np.inf)  # state k is at k + 2
    old[2], old[3] = log_probs[0, 0], log_probs[0, columns[1]]
    for t in range(1, n_steps):
        for k in range(max(0, n_states - 2 * (n_steps - t)), min(n_states, 2 * t + 2)):
            stay, move, skip = old[k + 2], old[k + 1], old[k] + skips[k]
            near = max(stay, move)
            choices[t, k] = 2 if skip > near else int(move > stay)
            new[k + 2] = max(near, skip) + log_probs[t, columns[k]]
        old, new = new, old
    state = n_states - 1 if old[-1] > old[-2] else n_states - 2
    log_prob = old[state + 2]
    for t in range(n_steps - 1, 0, -1):
        labels[t] = columns[state]
        state -= choices[t, state]
    labels[0] = columns[state]
    return log_prob


@parallel_loop
def align_batch_loop(log_probs, rows, targets, places):
    scores, labels = np.empty(len(rows) - 1), np.empty(len(log_probs), np.int64)
    for n in prange(len(scores)):
        a, b = rows[n], rows[n + 1]
        scores[n] = align_loop(log_probs[a:b], targets[places[n] : places[n + 1]], labels[a:b])
    return scores, labels


def utterance(rng: np.random.Generator, n_frames: int, n_labels: int = 32) -> tuple[Any, Any]:
    """A trained network's logits, which favour blanks and a target every fourth frame or so."""
    targets = rng.integers(1, n_labels, n_frames // 4)
    spoken = np.zeros(n_frames, int)
    spoken[2 * np.sort(rng.choice(n_frames // 2, len(targets), replace=False))] = targets
    logits = rng.normal(size=(n_frames, n_labels))
    logits[np.arange(n_frames), spoken] += 6
    return logits.astype(np.float32), targets


def alignment(n_utterances: int, shortest: int, longest: int, scale: float) -> Race:
    from hmmfast import ctc

    rng = np.random.default_rng(0)
    lengths = [scaled(n, scale) for n in rng.integers(shortest, longest + 1, n_utterances)]
    logits, targets = zip(*(utterance(rng, n) for n in lengths), strict=True)
    log_probs = [log_softmax(rows, axis=1) for rows in logits]
    rows, places = np.cumsum([0, *lengths]), np.cumsum([0, *map(len, targets)])
    peer = across(n_utterances, align_batch_loop)
    return Race(
        partial(ctc.align, log_probs, list(targets)),
        partial(peer, np.vstack(log_probs), rows, np.hstack(targets), places),
        same_paths,
    )


def ctc_loss(trained: bool, scale: float) -> Race:
    """Both passes, from log-probabilities in float32."""
    import torch

    import hmmfast.torch

    rng = np.random.default_rng(0)
    lengths = [scaled(n, scale) for n in rng.integers(300, 600, 32)]
    logits, targets = zip(*(utterance(rng, n) for n in lengths), strict=True)
    if not trained:
        logits = [rng.normal(size=rows.shape).astype(np.float32) for rows in logits]
    padded = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(rows) for rows in logits])
    log_probs = padded.log_softmax(2).requires_grad_()
    rest = torch.from_numpy(np.hstack(targets)), lengths, [len(labels) for labels in targets]

    def both_passes(function: Callable[..., Any]) -> tuple[Any, Any]:
        loss = function(log_probs, *rest, reduction="sum")
        return loss.detach(), torch.autograd.grad(loss, log_probs)[0]

    def compare(*answers: Any) -> None:
        """Gradients agree once they have gone through log_softmax; PyTorch works in float32."""
        probs = log_probs.detach().exp()
        ours, theirs = ((loss, g - probs * g.sum(2, keepdim=True)) for loss, g in answers)
        assert_allclose(ours[0], theirs[0], rtol=1e-4)
        assert_allclose(ours[1], theirs[1], atol=1e-2)

    ways = hmmfast.torch.ctc_loss, torch.nn.functional.ctc_loss
    return Race(*(partial(both_passes, way) for way in ways), compare, "PyTorch")


# Music


@loop
def sparse_viterbi_loop(log_start, bounds, sources, log_weights, columns, log_emit):
    """The ways into state k are sources[bounds[k]:bounds[k + 1]]."""
    n_steps, n_states = len(log_emit), len(log_start)
    choices = np.empty((n_steps, n_states), np.uint16)
    old, new = log_start + log_emit[0][columns], np.empty(n_states)
    for t in range(1, n_steps):
        for k in range(n_states):
            best, choice = -np.inf, np.uint32(0)
            for way in range(bounds[k], bounds[k + 1]):
                score = old[sources[way]] + log_weights[way]
                if score > best:
                    best, choice = score, sources[way]
            new[k], choices[t, k] = best + log_emit[t, columns[k]], choice
        old, new = new, old
    path = np.full(n_steps, old.argmax())
    for t in range(n_steps - 1, 0, -1):
        path[t - 1] = choices[t, path[t]]
    return old.max(), path


def beats(scale: float) -> Race:
    """As in madmom: a state per tempo and frame of the beat, 55 to 215 bpm at 100 frames per s."""
    periods = np.arange(28, 110)
    lasts = periods.cumsum() - 1
    firsts, n_states = lasts + 1 - periods, periods.sum()
    change = np.exp(-100 * np.abs(periods / periods[:, None] - 1))
    change[change < np.finfo(float).eps] = 0
    change /= change.sum(axis=1, keepdims=True)
    (old, new), inner = change.nonzero(), np.setdiff1d(np.arange(n_states), lasts)
    ways = np.r_[inner, lasts[old]], np.r_[inner + 1, firsts[new]]
    trans = sparse.csr_array((np.r_[np.ones(len(inner)), change[old, new]], ways))
    on_beat = np.concatenate([np.arange(n) < n / 16 for n in periods]).astype(int)

    activation = np.random.default_rng(0).uniform(0.001, 0.1, scaled(12_000, scale))
    activation[::47] += 0.7
    log_emit = np.log(np.c_[(1 - activation) / 15, activation])
    start, into = np.full(n_states, 1 / n_states), trans.tocsc()
    bounds, sources, columns = (a.astype(np.uint32) for a in (into.indptr, into.indices, on_beat))
    model = np.log(start), bounds, sources, np.log(into.data), columns
    return Race(
        partial(hmmfast.viterbi, start, trans, log_emit, emit_index=on_beat),
        partial(sparse_viterbi_loop, *model, log_emit),
        same_paths,
    )


# Genomes


@loop
def jump_forward_loop(start, stay, target, log_emit, alpha, likelihoods):
    """Plain scaling. `alpha` and `likelihoods` have a row per step, or one row for all."""
    n_steps, n_states = log_emit.shape
    prior, log_prob, keep = start.copy(), 0.0, len(alpha) > 1
    for t in range(n_steps):
        row, top, total = t if keep else 0, -np.inf, 0.0
        for k in range(n_states):
            top = max(top, log_emit[t, k])
        for k in range(n_states):
            likelihoods[row, k] = np.exp(log_emit[t, k] - top)
            alpha[row, k] = prior[k] * likelihoods[row, k]
            total += alpha[row, k]
        log_prob += top + np.log(total)
        kept, jump = stay[t] / total, 1 - stay[t]
        for k in range(n_states):
            prior[k] = kept * alpha[row, k] + jump * target[k]
    return log_prob


@loop
def jump_backward_loop(stay, target, alpha, likelihoods):
    """Turns `alpha` into the posteriors."""
    n_steps, n_states = alpha.shape
    beta = np.ones(n_states)
    for t in range(n_steps - 1, -1, -1):
        total, landing = 0.0, 0.0
        for k in range(n_states):
            alpha[t, k] *= beta[k]
            total += alpha[t, k]
            beta[k] *= likelihoods[t, k]
            landing += beta[k] * target[k]
        share, kept, jump = 1 / total, stay[t - 1] / landing, 1 - stay[t - 1]
        for k in range(n_states):
            alpha[t, k] *= share
            beta[k] = kept * beta[k] + jump


@loop
def jump_viterbi_loop(start, stay, target, log_emit, path):
    """For an even target, so that a step takes two logs. A byte says whether a state stayed."""
    n_steps, n_states = log_emit.shape
    stayed, leaders = np.empty((n_steps, n_states), np.bool_), np.empty(n_steps, np.int32)
    scores = np.log(start) + log_emit[0]
    for t in range(1, n_steps):
        leader, top = 0, scores[0]
        for k in range(1, n_states):
            if scores[k] > top:
                leader, top = k, scores[k]
        leaders[t], jump = leader, (1 - stay[t - 1]) * target[0]
        kept, jumped = np.log(stay[t - 1] + jump), top + np.log(jump)
        for k in range(n_states):
            stayed[t, k] = scores[k] + kept >= jumped
            scores[k] = max(scores[k] + kept, jumped) + log_emit[t, k]
    path[-1] = scores.argmax()
    for t in range(n_steps - 1, 0, -1):
        path[t - 1] = path[t] if stayed[t, path[t]] else leaders[t]
    return scores.max()


@parallel_loop
def jump_score(start, stay, target, log_emit):
    log_prob = np.empty(len(log_emit))
    for n in prange(len(log_emit)):
        alpha, likelihoods = np.empty((1, len(start))), np.empty((1, len(start)))
        log_prob[n] = jump_forward_loop(start, stay[n], target, log_emit[n], alpha, likelihoods)
    return log_prob


@parallel_loop
def jump_posteriors(start, stay, target, log_emit):
    log_prob, probs = np.empty(len(log_emit)), np.empty(log_emit.shape)
    for n in prange(len(log_emit)):
        likelihoods = np.empty(log_emit.shape[1:])
        log_prob[n] = jump_forward_loop(start, stay[n], target, log_emit[n], probs[n], likelihoods)
        jump_backward_loop(stay[n], target, probs[n], likelihoods)
    return log_prob, probs


@parallel_loop
def jump_viterbi(start, stay, target, log_emit):
    log_prob, paths = np.empty(len(log_emit)), np.empty(log_emit.shape[:2], np.int64)
    for n in prange(len(log_emit)):
        log_prob[n] = jump_viterbi_loop(start, stay[n], target, log_emit[n], paths[n])
    return log_prob, paths


JUMP_LOOPS = {"score": jump_score, "posteriors": jump_posteriors, "viterbi": jump_viterbi}


def stay_or_jump(function: str, shape: tuple[int, int, int], scale: float) -> Race:
    """Copy numbers from noisy probes or, with many states, Li and Stephens' copying model."""
    n_sequences, n_steps, n_states = shape[0], scaled(shape[1], scale), shape[2]
    rng = np.random.default_rng(0)
    stay = np.exp(-rng.exponential(0.005, (n_sequences, n_steps)) - 1e-6)  # from distances
    stretches = (rng.random(stay.shape) > stay).cumsum(axis=1)
    states = rng.integers(n_states, size=stretches.max() + 1)[stretches]
    if n_states < 10:
        probes = states + rng.normal(0, 0.6, states.shape)
        log_emit = -0.5 * ((probes[..., None] - np.arange(n_states)) / 0.6) ** 2
    else:
        panel = rng.random((n_steps, n_states)) < rng.uniform(0.05, 0.5, (n_steps, 1))
        alleles = panel[np.arange(n_steps), states]
        log_emit = np.where(panel == alleles[..., None], np.log(0.999), np.log(0.001))
    even = np.full(n_states, 1 / n_states)

    def same_score(ours: Any, theirs: Any) -> None:
        """Haplotypes that match equally well tie, so the paths themselves may differ."""
        same_numbers(ours.log_prob, theirs[0])
        kept = stay[:, :-1] * (np.diff(ours.path) == 0)
        moves = np.log(kept + (1 - stay[:, :-1]) / n_states).sum(axis=1)
        emitted = np.take_along_axis(log_emit, ours.path[..., None], 2).sum(axis=(1, 2))
        same_numbers(moves + emitted - np.log(n_states), theirs[0])

    trans = hmmfast.StayOrJump(stay[..., None], even)
    return Race(
        partial(getattr(hmmfast, function), even, trans, log_emit),
        partial(across(n_sequences, JUMP_LOOPS[function]), even, stay, even, log_emit),
        same_score if function == "viterbi" else same_numbers,
    )


# Layouts


def layout(function: str, per_step: bool, n_states: int, n_steps: int, scale: float) -> Race:
    """Time as the fastest axis of `log_emit`, or of the per-step matrices, against C order."""
    rng, n_steps = np.random.default_rng(0), scaled(n_steps, scale)
    start, log_emit = np.full(n_states, 1 / n_states), rng.normal(size=(n_steps, n_states))
    trans = rng.dirichlet(np.ones(n_states), (n_steps, n_states) if per_step else n_states)
    if per_step:
        turned = np.moveaxis(np.moveaxis(trans, 0, -1).copy(), -1, 0), log_emit
    else:
        turned = trans, np.asfortranarray(log_emit)
    run = partial(getattr(hmmfast, function), start)
    compare = same_paths if function == "viterbi" else same_numbers
    return Race(partial(run, *turned), partial(run, trans, log_emit), compare, "C order")


JOBS: dict[str, Callable[[float], Race]] = {
    "align 64 utterances": partial(alignment, 64, 300, 1500),
    "align 15,000 frames": partial(alignment, 1, 15_000, 15_000),
    "ctc_loss untrained": partial(ctc_loss, False),
    "ctc_loss trained": partial(ctc_loss, True),
    "beats 5,617 states": beats,
}
WEIGHED = ("align 64 utterances", "align 15,000 frames", "beats 5,617 states")
for label, size in {
    "6 states": (1, 1_000_000, 6),
    "6 states × 24": (24, 40_000, 6),
    "100 states": (1, 50_000, 100),
    "100 states × 16": (16, 4000, 100),
    "5,000 states": (1, 2000, 5000),
}.items():
    JOBS |= {f"jump {label}, {name}": partial(stay_or_jump, name, size) for name in JUMP_LOOPS}
for label, size in {
    "fortran 4 states": (False, 4, 1_000_000),
    "fortran 32 states": (False, 32, 131_072),
    "fortran 200 states": (False, 200, 20_000),
    "per-step 3 states": (True, 3, 400_000),
    "per-step 12 states": (True, 12, 32_768),
}.items():
    JOBS |= {f"{label}, {name}": partial(layout, name, *size) for name in JUMP_LOOPS}


def added_bytes(run: Callable[[], Any]) -> int:
    """The kernels call malloc, which tracemalloc can't see, so ask Linux."""

    def peak() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before = peak()
    run()
    return peak() - before


def memory(name: str, scale: float) -> str:
    if name not in WEIGHED or sys.platform != "linux":
        return ""
    command = [sys.executable, __file__, "--weigh", name, "--scale", str(scale)]
    return f"{int(subprocess.check_output(command)) / 1e6:7.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    option = parser.add_argument
    option("--only", nargs="+", metavar="WORD", help="jobs with one of these in their name")
    option("--scale", type=float, default=1.0, help="multiplies the length of every sequence")
    option("--seconds", type=float, default=0.25, help="for each timing")
    option("--weigh", choices=JOBS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.weigh:
        JOBS[options.weigh](0).ours()  # loads the kernels and starts the threads
        print(added_bytes(JOBS[options.weigh](options.scale).ours))
        return

    names = [name for name in JOBS if any(word in name for word in options.only or [""])]
    if not names:
        parser.error(f"no job has such a name. The jobs are: {'; '.join(JOBS)}")
    print(f"{'':34}{'hmmfast':>12}{'peer':>12}{'':9}{'speed-up':>9}{'memory':>10}")
    for name in names:
        if name.startswith("ctc_loss") and not importlib.util.find_spec("torch"):
            print(f"{name:34}needs PyTorch")
            continue
        race = JOBS[name](options.scale)
        race.compare(race.ours(), race.peer())
        ours, theirs = (best_time(run, options.seconds) for run in (race.ours, race.peer))
        print(f"{name:34}{1e3 * ours:9.2f} ms{1e3 * theirs:9.2f} ms {race.peer_name:8}", end="")
        print(f"{theirs / ours:8.2f}×{memory(name, options.scale)}", flush=True)


if __name__ == "__main__":
    main()
