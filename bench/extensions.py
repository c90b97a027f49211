"""The speed of what hmmlearn lacks: filtering, streams, known states and missing steps."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from cases import Workload, generate
from measure import best_time
from report import Finding

import hmmfast.hmm


def ratio(seconds: float, one: Callable, other: Callable) -> float:
    """The time of one call over another's. They take turns, so that noise reaches both."""
    times = [[best_time(call, seconds / 3) for call in (one, other)] for _ in range(3)]
    ours, theirs = np.min(times, axis=0)
    return ours / theirs


def model_of(work: Workload, library: object = hmmfast, **settings: object) -> object:
    return work.load_params(work.new_model(library, **settings))


def filter_against_smoother(what: str, work: Workload, seconds: float) -> Finding:
    model = model_of(work)
    calls = (partial(f, work.X, work.lengths) for f in (model.filter_proba, model.predict_proba))
    return Finding(
        f"filter_proba over predict_proba, {what}", ratio(seconds, *calls), 1, at_most=True
    )


def one_step(interface: str, peer: object, seconds: float) -> Finding:
    work = generate(interface, 4, [1])
    score, update = model_of(work, peer).score, model_of(work).stream().update
    speedup = ratio(seconds, partial(score, work.X), partial(update, work.X))
    return Finding(f"one-step update, {interface}: × {peer.__name__}'s score", speedup, 10)


def labels_and_gaps(what: str, work: Workload, seconds: float) -> Iterator[Finding]:
    """With a tenth of the steps labelled, or missing."""
    chosen = np.random.default_rng(0).random(len(work.X)) < 0.1
    states = np.where(chosen, model_of(work).predict(work.X, work.lengths), -1)
    gaps = np.where(chosen[:, None], -1 if "Categorical" in work.estimator else np.nan, work.X)

    def call(method: str, X: np.ndarray, missing: str = "raise", **known: object) -> Callable:
        settings = {"n_iter": 5, "tol": -np.inf, "init_params": "", "missing": missing}
        return lambda: getattr(model_of(work, **settings), method)(X, work.lengths, **known)

    cases = [("fit with labels", call("fit", work.X, states=states), call("fit", work.X))]
    cases += [
        (f"{method} with missing steps", call(method, gaps, "marginalize"), call(method, work.X))
        for method in ("score", "predict", "predict_proba", "fit")
    ]
    for name, *calls in cases:
        yield Finding(f"{name} over without, {what}", ratio(seconds, *calls), 1.5, at_most=True)
