"""How often a default fit finds the best model, and how long training takes.

examples:
  python bench/fits.py search                                  every problem, ten seeds
  python bench/fits.py search --data-seed 5 --no-ten-starts    other data, sooner
  python bench/fits.py search --only stages --no-hmmlearn
  python bench/fits.py iteration                               one EM iteration on few rows
  python bench/fits.py each                                    fit_each against a loop
  python bench/fits.py families                                each family against GaussianHMM
  python bench/fits.py kinds                                   each kind of model against Normal
"""

import argparse
import importlib
import logging
import time
import warnings
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from fit_problems import lingering, problems, shared_problems
from measure import best_time

import hmmfast.hmm

# A fit has reached the optimum if it is within this many nats of it.
NEAR = 2
OURS, ONE_START, TEN_STARTS = "hmmfast", "hmmlearn", "hmmlearn × 10"


class Attempt(NamedTuple):
    log_prob: float  # -inf if the fit failed or collapsed
    seconds: float


def hmmlearn() -> ModuleType:
    try:
        return importlib.import_module("hmmlearn.hmm")
    except ImportError:
        raise SystemExit('This comparison needs hmmlearn: pip install ".[bench]"') from None


def is_sound(model: Any, problem: Any) -> bool:
    """No variance has all but vanished, and no full covariance rests on too few rows."""
    if not hasattr(model, "means_"):
        return True
    covars = np.asarray(getattr(model, "_covars_", model.covars_))
    spread = np.nanstd(problem.X, axis=0)
    if model.covariance_type in ("diag", "spherical"):
        unit = spread if model.covariance_type == "diag" else spread.min()
        return (covars / unit**2).min() > 1e-6
    if np.linalg.eigvalsh(covars / np.outer(spread, spread)).min() <= 1e-6:
        return False
    n_rows = model.predict_proba(problem.X, problem.lengths).sum(axis=0)
    return model.covariance_type == "tied" or n_rows.min() >= 2 * (len(spread) + 1)


def attempt(problem: Any, hmm: ModuleType, seed: int, **settings: Any) -> Attempt:
    model = problem.model(hmm, random_state=seed, **settings)
    began, seconds = time.perf_counter(), None
    try:
        model.fit(problem.X, problem.lengths)
        seconds = time.perf_counter() - began
        log_prob = model.score(problem.X, problem.lengths)
        if np.isfinite(log_prob) and is_sound(model, problem):
            return Attempt(log_prob, seconds)
    except ValueError:  # hmmlearn can leave NaN, or a row of zeros
        if hmm is hmmfast.hmm:
            raise
    return Attempt(-np.inf, seconds or time.perf_counter() - began)


def best_of_ten(problem: Any, seed: int, **settings: Any) -> Attempt:
    starts = [attempt(problem, hmmlearn(), 10 * seed + n, **settings) for n in range(10)]
    return Attempt(max(starts).log_prob, sum(start.seconds for start in starts))


def attempts(problem: Any, options: argparse.Namespace) -> dict[str, list[Attempt]]:
    """The libraries take turns, after a fit each to warm up."""
    ways = {OURS: partial(attempt, problem, hmmfast.hmm)}
    if not options.no_hmmlearn and "missing" not in problem.settings:
        ways[ONE_START] = partial(attempt, problem, hmmlearn())
    for way in ways.values():
        way(0)
    if ONE_START in ways and not options.no_ten_starts:
        ways[TEN_STARTS] = partial(best_of_ten, problem, n_iter=options.ten_starts_n_iter)
    rounds = [[way(seed) for way in ways.values()] for seed in range(options.seeds)]
    return {name: [found[n] for found in rounds] for n, name in enumerate(ways)}


def search(options: argparse.Namespace) -> None:
    """The share of seeds that reach the optimum, and the median time."""
    shares: dict[str, list[float]] = {OURS: [], ONE_START: [], TEN_STARTS: []}
    times: dict[str, list[float]] = {way: [] for way in shares}
    speedups = []

    def cell(share: list[float], seconds: list[float]) -> str:
        text = f"{np.mean(share):.0%}{1e3 * median(seconds):10.1f} ms" if share else "–"
        return text.rjust(21)

    print(" " * 24 + "".join(way.rjust(21) for way in shares) + "  speed-up  worst shortfall")
    for name, problem in [*shared_problems(), *problems(options.data_seed)]:
        if options.only and not any(word in name for word in options.only):
            continue
        found = attempts(problem, options)
        best = max(problem.best, *(max(fits).log_prob for fits in found.values()))
        for way, fits in found.items():
            shares[way].append(np.mean([fit.log_prob > best - NEAR for fit in fits]))
            times[way].append(median(fit.seconds for fit in fits))
        cells = (
            cell(shares[w][-1:], times[w][-1:]) if w in found else cell([], []) for w in shares
        )
        speedup = "–"
        if ONE_START in found:
            speedups.append(times[ONE_START][-1] / times[OURS][-1])
            speedup = f"{speedups[-1]:.2f}×"
        shortfall = best - min(found[OURS]).log_prob
        print(f"{name:24}{''.join(cells)}{speedup:>10}{shortfall:17.2f}", flush=True)
    overall = f"{geometric_mean(speedups):9.2f}× (geometric mean)" if speedups else ""
    print(f"{'overall':24}{''.join(cell(shares[way], times[way]) for way in shares)}{overall}")


def iteration_time(make: Callable[..., Any], X: np.ndarray, seconds: float, n: int = 20) -> float:
    """What one more iteration costs, so that a fit's checks and setting up don't count."""

    def fit(n_iter: int) -> None:
        assert make(n_iter=n_iter, tol=-np.inf).fit(X).monitor_.iter == n_iter

    short, long = (best_time(partial(fit, n_iter), seconds / 2) for n_iter in (1, 1 + n))
    return (long - short) / n


def iteration(options: argparse.Namespace) -> None:
    """An EM iteration from given parameters, against hmmlearn's implementation="scaling"."""
    print(f"{'':12}{'rows':>6}{OURS:>12}{ONE_START:>12}  speed-up")
    for n_rows in 100, 300, 1000, 3000:
        chain = lingering(np.random.default_rng(0), 3, 0.8, n_rows)
        for name, problem in [
            ("Gaussian", chain.gaussian([0, 2, 4])),
            ("categorical", chain.symbols(6, 2)),
            ("Poisson", chain.poisson([3, 8, 15])),
        ]:
            makers = [
                partial(problem.true_model, hmm, implementation="scaling")
                for hmm in (hmmfast.hmm, hmmlearn())
            ]
            fits = [make(n_iter=3, tol=-np.inf).fit(problem.X) for make in makers]
            np.testing.assert_allclose(*(fit.transmat_ for fit in fits), atol=1e-3)
            ours, theirs = (iteration_time(make, problem.X, options.seconds) for make in makers)
            print(f"{name:12}{n_rows:6}{1e6 * ours:9.0f} µs{1e6 * theirs:9.0f} µs", end="")
            print(f"{theirs / ours:9.2f}×", flush=True)


def each(options: argparse.Namespace) -> None:
    """A model per sequence of 200 rows, against a loop of hmmlearn's default fits."""
    rng = np.random.default_rng(0)
    sequences = [
        lingering(rng, 3, 0.9, 200).gaussian(rng.uniform(2, 5, 3).cumsum()).X
        for _ in range(options.sequences)
    ]
    peer = hmmlearn()
    ways = {
        OURS: partial(hmmfast.fit_each, hmmfast.hmm.GaussianHMM(3, random_state=0)),
        ONE_START: lambda some: [peer.GaussianHMM(3, random_state=0).fit(X) for X in some],
    }
    times = []
    for name, fit in ways.items():
        fit(sequences[:2])
        began = time.perf_counter()
        models = fit(sequences)
        times.append(time.perf_counter() - began)
        log_prob = median(model.monitor_.history[-1] for model in models)
        print(f"{name:10}{times[-1]:8.2f} s, median log-likelihood {log_prob:.1f}", flush=True)
    print(f"speed-up {times[1] / times[0]:.1f}×")


def families(options: argparse.Namespace) -> None:
    """The time of score and of an EM iteration of each scalar family, over GaussianHMM's."""
    from hmmfast import emissions as e

    levels, ones, shares = np.array([1.0, 3, 9]), np.ones(3), [0.2, 0.5, 0.8]
    table = [
        e.Normal(mean=levels, sd=ones),
        e.Gamma(mean=levels, sd=ones),
        e.LogNormal(meanlog=levels, sdlog=ones),
        e.StudentT(loc=levels, scale=ones, df=5 * ones),
        e.Beta(a=levels, b=levels[::-1]),
        e.VonMises(mean=[-2, 0, 2], kappa=levels),
        e.Poisson(rate=levels),
        e.NegativeBinomial(mean=levels, size=5 * ones),
        e.Bernoulli(p=shares),
        e.Binomial(trials=10, p=shares),
        e.Categorical(probs=0.1 + 0.7 * np.eye(3)),
        e.ZeroInflated(e.Gamma(mean=levels, sd=ones), zero_mass=ones / 10),
    ]
    gaussian = lingering(np.random.default_rng(0), 3, 0.95, options.rows).gaussian(levels)
    start, trans = gaussian.truth["startprob_"], gaussian.truth["transmat_"]

    def times(make: Callable[..., Any], X: np.ndarray) -> np.ndarray:
        score = best_time(partial(make().score, X), options.seconds)
        return np.array([score, iteration_time(make, X, options.seconds, 5)])

    reference = times(partial(gaussian.true_model, hmmfast.hmm), gaussian.X)
    print(f"{'':18}{'score':>10}{'EM':>10}")
    print(f"{'GaussianHMM':18}" + "".join(f"{1e3 * t:7.1f} ms" for t in reference))
    for family in table:
        make = partial(hmmfast.HMM, 3, family, trans, start=start)
        ratios = times(make, make().sample(options.rows, random_state=0)[0]) / reference
        print(f"{type(family).__name__:18}" + "".join(f"{r:9.2f}×" for r in ratios), flush=True)


def kinds(options: argparse.Namespace) -> None:
    """The time of a default fit of each kind of model, over that of `Normal` with a matrix."""
    from hmmfast import emissions as e
    from hmmfast.transitions import Durations, Logit, Rates

    rng, n = np.random.default_rng(options.data_seed), options.rows
    z = (rng.integers(1, 3, n).cumsum() % 3).repeat(1 + rng.negative_binomial(4, 0.25, n))[:n]
    u, noise = rng.normal(size=(2, n))
    table = {
        "x": 2 * z + noise,
        "y": z + (z - 1) * u + noise,
        "amount": rng.gamma(3, np.exp(z + u / 5)),
        "count": rng.poisson(np.exp(z + u / 3)),
        "u": u,
        "time": rng.exponential(size=n).cumsum(),
    }
    models: dict[str, tuple[Any, ...]] = {
        "Normal": ({"x": e.Normal()},),
        "Gamma": ({"amount": e.Gamma()},),
        "StudentT": ({"x": e.StudentT()},),
        "NegativeBinomial": ({"count": e.NegativeBinomial()},),
        "zero-inflated": ({"count": e.ZeroInflated(e.NegativeBinomial())},),
        "regression": ({"y": e.Normal(inputs=["u"])},),
        "Poisson regression": ({"count": e.Poisson(inputs=["u"])},),
        "Hamilton, 2 lags": ({"x": e.Normal(lags=2, centred=True)},),
        "Logit": ({"x": e.Normal()}, Logit(["u"])),
        "Rates": ({"x": e.Normal()}, Rates("time")),
        "Durations": ({"x": e.Normal()}, Durations(e.NegativeBinomial())),
    }
    times = {}
    for name, parts in models.items():
        fit = partial(hmmfast.HMM(3, *parts).fit, table)
        fit()
        times[name] = best_time(fit, options.seconds)
        print(f"{name:20}{1e3 * times[name]:8.1f} ms{times[name] / times['Normal']:7.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)

    def command(run: Callable[[argparse.Namespace], None]) -> Callable[..., Any]:
        subparser = commands.add_parser(run.__name__, help=run.__doc__)
        subparser.set_defaults(run=run)
        return subparser.add_argument

    option = command(search)
    option("--seeds", type=int, default=10, help="fits per problem")
    option("--data-seed", type=int, default=0, help="which instances to draw")
    option("--only", nargs="+", metavar="WORD", help="problems with one of these in their name")
    option("--no-ten-starts", action="store_true", help="skip hmmlearn's ten starts")
    option("--no-hmmlearn", action="store_true", help="run hmmfast alone")
    option("--ten-starts-n-iter", type=int, default=10, help="n_iter of each of the ten starts")
    option = command(iteration)
    option("--seconds", type=float, default=0.5, help="for each timing")
    option = command(each)
    option("--sequences", type=int, default=1000)
    option = command(families)
    option("--rows", type=int, default=1_000_000)
    option("--seconds", type=float, default=0.5, help="for each timing")
    option = command(kinds)
    option("--rows", type=int, default=3000)
    option("--data-seed", type=int, default=0, help="which data to draw")
    option("--seconds", type=float, default=1.0, help="for each timing")

    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    options.run(options)


if __name__ == "__main__":
    main()
