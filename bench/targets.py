"""The speed targets that lie outside the grid. Each is a function that yields its findings."""

import importlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from unittest import mock

import adapters
import extensions
import numpy as np
import paths
from adapters import DEFAULT, LOOP, OURS, for_hmmfast
from backends import against_autograd, against_librosa
from cases import N_SYMBOLS, OPERATIONS, SHAPES, Workload, generate, ragged, workload
from cluster import against_threads
from command import against_scripts
from measure import best_time, checked_job, ns_per_step
from report import Finding
from tagger import against_tnt

import hmmfast
from hmmfast._inference import pieces as _pieces

Findings = Iterator[Finding]
COVARIANCE_TYPES = ("spherical", "diag", "full", "tied")


@dataclass
class Suite:
    peers: list[str]
    seconds: float
    longest: int  # steps, for growth with length
    cores: int
    # By axis and then by name, nanoseconds per step: for the plots.
    curves: dict[str, dict[str, dict[int, float]]] = field(
        default_factory=partial(defaultdict, dict)
    )

    def speedup(
        self, what: str, operation: str, work: Workload, target: float, peer: str = DEFAULT
    ) -> Findings:
        if peer in self.peers:
            ours, theirs = (
                ns_per_step(name, operation, work, self.seconds) for name in (OURS, peer)
            )
            yield Finding(f"{what}, {operation}: × {peer}", theirs / ours, target)

    def call_speedup(
        self, what: str, call_of: Callable[[str], Callable], target: float
    ) -> Findings:
        """For calls that are timed whole. `call_of` takes the name of a library."""
        if DEFAULT in self.peers:
            calls = [call_of(name) for name in (OURS, DEFAULT)]
            for call in calls:
                call()
            ours, theirs = (best_time(call, self.seconds) for call in calls)
            yield Finding(f"{what}: × {DEFAULT}", theirs / ours, target)

    def ours(self, operation: str, work: Workload, n_threads: int | None = None) -> float:
        run = for_hmmfast.prepare(operation, work, n_threads).run
        run()
        return 1e9 * best_time(run, self.seconds) / len(work.X)


def library(name: str) -> object:
    adapters.load(name)  # which imports its modules of estimators
    return importlib.import_module(name)


def banded(work: Workload, below: int, above: int) -> Workload:
    inside = np.triu(np.tril(np.ones_like(work.trans), above), -below)
    trans = inside * (work.trans + 1 / work.n_states)
    return work.with_params(transmat_=trans / trans.sum(axis=1, keepdims=True))


def one_way(work: Workload) -> Workload:
    return banded(work, 0, 1).with_params(startprob_=np.eye(work.n_states)[0])


def left_to_right(suite: Suite) -> Findings:
    """In 2,000 steps the early states sink far below the smallest double."""
    for interface, operation in itertools.product(("functions", "categorical"), OPERATIONS):
        work = one_way(generate(interface, 8, [2000] * 200))
        yield from suite.speedup(f"left to right, {interface}", operation, work, 10)


def utterances(suite: Suite) -> Findings:
    work = one_way(generate("gaussian13", 8, ragged(100_000)))
    # Each utterance passes through the states in order, and they lie as far apart as phones do.
    means = 4 * work.params["means_"]
    states = np.concatenate([np.arange(n) * 8 // n for n in work.lengths])
    X = means[states] + np.random.default_rng(0).normal(size=work.X.shape)
    work = replace(work.with_params(means_=means), X=X)
    yield from suite.speedup("1,000 utterances, left to right", "em", work, 20)


def band(suite: Suite) -> Findings:
    work = banded(generate("functions", 900, [500]), 15, 15)
    for peer in (DEFAULT, "librosa"):
        yield from suite.speedup("900 states in a band of 31", "viterbi", work, 50, peer)


def other_families() -> Iterator[tuple[str, Workload]]:
    """Each with the parameters that one iteration on a little of its data leaves."""
    real, symbols = (generate(kind, 8, ragged(100_000)) for kind in ("gaussian5", "categorical"))
    rng, rates = np.random.default_rng(0), np.exp(real.X / 2)
    kinds = [
        ("PoissonHMM", {}, rng.poisson(3 * rates)),
        ("MultinomialHMM", {"n_trials": 20}, rng.multinomial(20, rates / rates.sum(1)[:, None])),
        ("VariationalCategoricalHMM", {"n_features": N_SYMBOLS}, symbols.X),
    ]
    for kind in COVARIANCE_TYPES:
        kinds += [
            ("GaussianHMM", {"covariance_type": kind}, real.X),
            ("GMMHMM", {"covariance_type": kind, "n_mix": 3}, real.X),
            ("VariationalGaussianHMM", {"covariance_type": kind}, real.X),
        ]
    for estimator, options, X in kinds:
        work = replace(real, X=X, estimator=estimator, options=options)
        little = work.share(3000, equal_lengths=False)
        model = work.new_model(library(DEFAULT), n_iter=1, random_state=0)
        model.fit(little.X, little.lengths)
        params = {name: value for name, value in vars(model).items() if name.endswith("_")}
        del params["monitor_"]
        params["n_features"] = model.n_features
        yield (
            f"{estimator} {options.get('covariance_type', '')}".strip(),
            replace(work, params=params),
        )


def families(suite: Suite) -> Findings:
    if DEFAULT in suite.peers:
        for what, work in other_families():
            for operation in OPERATIONS:
                yield from suite.speedup(what, operation, work, 10)


def sample(suite: Suite) -> Findings:
    def draw(work: Workload, name: str) -> Callable:
        return partial(work.load_params(work.new_model(library(name))).sample, 5000, random_state=0)

    for interface in ("categorical", "gaussian1", "gaussian13"):
        work = generate(interface, 4, [1])
        yield from suite.call_speedup(f"sample, 5,000 rows, {interface}", partial(draw, work), 10)


def tiny_calls(suite: Suite) -> Findings:
    def call(operation: str, work: Workload, name: str) -> Callable:
        checked_job(name, operation, work, suite.seconds)
        if work.estimator:
            model = work.load_params(work.new_model(library(name)))
            return partial(model.score if operation == "score" else model.predict, work.X)
        if name == OURS:
            return partial(getattr(hmmfast, operation), work.start, work.trans, work.X)
        bare = getattr(library(name)._hmmc, "forward_log" if operation == "score" else operation)
        return partial(bare, work.start, work.trans, work.X)

    for interface, operation in itertools.product(
        ("functions", "categorical", "gaussian13"), ("score", "viterbi")
    ):
        work = generate(interface, 4, [20])
        what, target = f"20 steps, {interface}, {operation}", 10 if work.estimator else 0.5
        yield from suite.call_speedup(what, partial(call, operation, work), target)


def tiny_variational_calls(suite: Suite) -> Findings:
    def call(method: str, work: Workload, name: str) -> Callable:
        return partial(
            getattr(work.load_params(work.new_model(library(name))), method), work.X[:20]
        )

    if DEFAULT in suite.peers:
        for (what, work), method in itertools.product(other_families(), ("score", "predict")):
            if what.startswith("Variational"):
                what = f"20 steps, {what}, {method}"
                yield from suite.call_speedup(what, partial(call, method, work), 10)


def threads(suite: Suite) -> Findings:
    unequal = np.geomspace(1, 100_000, 60).astype(int)
    works = {shape: workload("categorical", shape, 16) for shape in SHAPES}
    works["lengths from 1 to 100,000"] = generate("categorical", 16, unequal)
    counts = sorted({1, 2, *(2**n for n in range(suite.cores.bit_length())), suite.cores})
    for (shape, work), operation in itertools.product(works.items(), OPERATIONS):
        curve = {n: suite.ours(operation, work, n) for n in counts}
        suite.curves["threads"][f"{shape}, {operation}"] = curve
        yield Finding(f"two threads against one, {shape}, {operation}", curve[1] / curve[2], 1.8)


def unsplittable(suite: Suite) -> Findings:
    """What the attempt to cut a chain costs when it never forgets, or does in places only."""
    work = generate("functions", 4, [500_000])
    silent = replace(work, X=np.where(np.arange(500_000)[:, None] // 20_000 % 6 == 1, 0.0, work.X))
    chains = {
        "the identity": work.with_params(transmat_=np.eye(4)),
        "a cycle": work.with_params(transmat_=np.roll(np.eye(4), 1, axis=1)),
        "left to right": one_way(work),
        "silent stretches": silent.with_params(transmat_=(1 - 4e-5) * np.eye(4) + 1e-5),
    }
    for (name, chain), operation in itertools.product(chains.items(), OPERATIONS):
        with mock.patch.object(_pieces, "ALWAYS_WHOLE", len(chain.X)):
            serial = suite.ours(operation, chain)
        what = f"time over that of a serial run, {name}, {operation}"
        yield Finding(what, suite.ours(operation, chain) / serial, 1.3, at_most=True)


def lingering(n_states: int, n_steps: int, stay: float) -> Workload:
    """One sequence whose states keep for long, and have overlapping normal emissions."""
    rng, work = np.random.default_rng(0), generate("functions", n_states, [n_steps])
    means = rng.normal(0, n_states**0.25, n_states)
    states = rng.integers(n_states, size=n_steps + 1)[(rng.random(n_steps) > stay).cumsum()]
    x = rng.normal(means[states])
    trans = stay * np.eye(n_states) + (1 - stay) * rng.dirichlet(np.ones(n_states), n_states)
    return replace(work.with_params(transmat_=trans), X=-0.5 * (x[:, None] - means) ** 2)


def slow_mixing(suite: Suite) -> Findings:
    for stay, operation in itertools.product((0.5, 0.9), OPERATIONS):
        what, work = f"210 states, 6,000 steps, staying {stay}", lingering(210, 6000, stay)
        yield from suite.speedup(what, operation, work, 3, "dynamax")
        yield from suite.speedup(what, operation, work, 2, LOOP)
    for n_states, stay, operation in itertools.product((4, 16), (0.99, 0.999), OPERATIONS):
        slow, quick = (suite.ours(operation, lingering(n_states, 10**5, p)) for p in (stay, 0.5))
        what = f"{n_states} states, 100,000 steps, {operation}: staying {stay} over staying 0.5"
        yield Finding(what, slow / quick, 2, at_most=True)


def growth(suite: Suite) -> Findings:
    """One sequence of bytes with 8 states. Linear growth is a level time per step."""
    work = generate("categorical", 8, [10**6])
    lengths = [n for n in (10**4, 10**5, 10**6, 10**7, 10**8) if n <= suite.longest]
    for operation in ("score", "viterbi", "em"):
        curve = suite.curves["steps"][operation] = {}
        for n in lengths:
            symbols = np.resize(work.X.astype(np.uint8), (n, 1))
            curve[n] = suite.ours(operation, replace(work, X=symbols, lengths=np.array([n])))
        what = f"time per step at {n:,} steps over that at 1,000,000, {operation}"
        yield Finding(what, curve[n] / curve[10**6], 1.3, at_most=True)


def filtering(suite: Suite) -> Findings:
    for interface, shape, n_states in itertools.product(
        ("categorical", "gaussian13"), SHAPES, (2, 4, 45)
    ):
        what, work = f"{interface}, {shape}, K = {n_states}", workload(interface, shape, n_states)
        yield extensions.filter_against_smoother(what, work, suite.seconds)
    if DEFAULT in suite.peers:
        for interface in ("categorical", "gaussian1", "gaussian13"):
            yield extensions.one_step(interface, library(DEFAULT), suite.seconds)


def labels_and_gaps(suite: Suite) -> Findings:
    works = {
        f"{interface}, {shape}, K = {n_states}": workload(interface, shape, n_states)
        for interface in ("categorical", "gaussian1", "gaussian13")
        for shape, n_states in zip(SHAPES, (4, 2), strict=True)
    }
    if DEFAULT in suite.peers:
        works |= {what: work for what, work in other_families() if "spherical" not in what}
    for what, work in works.items():
        yield from extensions.labels_and_gaps(what, work, suite.seconds)


def dask_workers(suite: Suite) -> Findings:
    yield from against_threads()


def tagging(suite: Suite) -> Findings:
    yield from against_tnt(suite.seconds)


def torch_backend(suite: Suite) -> Findings:
    yield from against_autograd(suite.seconds)


def librosa_backend(suite: Suite) -> Findings:
    if "librosa" in suite.peers:
        yield from against_librosa(suite.seconds)


def command_line(suite: Suite) -> Findings:
    yield from against_scripts(suite.seconds)


def best_and_sampled_paths(suite: Suite) -> Findings:
    yield from paths.ten_best(suite.seconds)
    if "dynamax" in suite.peers:
        yield from paths.sampled(suite.seconds)


TARGETS = {
    target.__name__: target
    for target in (
        left_to_right,
        utterances,
        band,
        families,
        sample,
        tiny_calls,
        tiny_variational_calls,
        threads,
        unsplittable,
        slow_mixing,
        growth,
        filtering,
        labels_and_gaps,
        best_and_sampled_paths,
        tagging,
        torch_backend,
        librosa_backend,
        command_line,
        dask_workers,
    )
}
