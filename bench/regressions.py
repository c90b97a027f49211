"""Regressions and other transitions: against statsmodels and dynamax, and as the rows grow.

examples:
  python bench/regressions.py statsmodels     a whole fit, with its search and standard errors
  python bench/regressions.py dynamax         an EM iteration of a vector autoregression
  python bench/regressions.py growth          time and memory per row
"""

import argparse
import tracemalloc
import warnings
from functools import partial
from typing import Any

import numpy as np
from measure import Disagreement, best_time

from hmmfast import HMM
from hmmfast.emissions import Bernoulli, MultivariateNormal, Normal, Poisson
from hmmfast.transitions import Durations, Logit, Rates


def sticky(n_states: int) -> np.ndarray:
    return 0.92 * np.eye(n_states) + 0.08 / n_states


def with_inputs(model: HMM, n_rows: int, names: str) -> dict[str, np.ndarray]:
    """A sample, beside the inputs that it was drawn with. The input "t" is a time."""
    rng = np.random.default_rng(n_rows)
    inputs = {name: rng.normal(size=n_rows) for name in names}
    if "t" in inputs:
        inputs["t"] = rng.exponential(size=n_rows).cumsum()
    return inputs | model.sample(n_rows, 1, inputs=inputs or None)[0]


def switching_models(n_states: int, n_rows: int) -> dict[str, tuple[Any, Any, Any]]:
    """By name: the data, our model, and statsmodels' own."""
    from statsmodels.tsa.api import MarkovAutoregression, MarkovRegression

    levels, trans = 3.0 * np.arange(n_states), sticky(n_states)
    coef = np.column_stack([levels, np.cos(levels), np.ones(n_states)])
    lines = with_inputs(
        HMM(n_states, {"y": Normal(coef, 1, inputs=["a", "b"])}, trans), n_rows, "ab"
    )
    centred = partial(Normal, lags=2, centred=True, shared=["ar", "sd"])
    logits = np.stack([np.log(trans / trans[0, 0]), 1 - np.eye(n_states)], axis=-1)
    series = with_inputs(
        HMM(n_states, {"y": centred(levels, [0.5, -0.2], 1)}, Logit("a", logits)), n_rows, "a"
    )
    hamilton = partial(MarkovAutoregression, series["y"], n_states, 2, switching_ar=False)
    return {
        "regression": (
            lines,
            HMM(n_states, {"y": Normal(inputs=["a", "b"], shared=["sd"])}),
            partial(MarkovRegression, lines["y"], n_states, exog=np.c_[lines["a"], lines["b"]]),
        ),
        "autoregression": (series, HMM(n_states, {"y": centred()}), hamilton),
        "the same with Logit": (
            series,
            HMM(n_states, {"y": centred()}, Logit("a")),
            partial(hamilton, exog_tvtp=np.c_[np.ones(n_rows), series["a"]]),
        ),
    }


def statsmodels(options: argparse.Namespace) -> None:
    print(f"{'':20}{'K':>3}{'rows':>7}{'ms':>9}{'theirs':>9}{'speed-up':>10}{'nats ahead':>12}")
    for n_states, n_rows in (2, 97), (2, 311), (2, 4001), (3, 733):
        for name, (X, model, theirs) in switching_models(n_states, n_rows).items():
            ahead = model.fit(X).log_likelihood_ - theirs().fit().llf
            ours = best_time(lambda: model.fit(X).stderr_, options.seconds)  # noqa: B023
            other = best_time(lambda: theirs().fit().bse, options.seconds)  # noqa: B023
            times = f"{1e3 * ours:9.1f}{1e3 * other:9.0f}{other / ours:9.0f}×"
            print(f"{name:20}{n_states:3}{n_rows:7}{times}{ahead:12.3f}", flush=True)


def dynamax(options: argparse.Namespace) -> None:
    import jax

    jax.config.update("jax_enable_x64", not options.float32)
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    n_states, n_features, n_rows = options.sizes
    rng = np.random.default_rng(0)
    weights = 0.8 * np.linalg.qr(rng.normal(size=(n_states, n_features, n_features)))[0]
    biases, covs = (
        rng.normal(size=(n_states, n_features)),
        np.array([np.eye(n_features)] * n_states),
    )
    start, trans = np.full(n_states, 1 / n_states), sticky(n_states)
    family = MultivariateNormal(np.concatenate([biases[..., None], weights], axis=2), covs, lags=1)
    make = partial(HMM, n_states, family, trans, start=start, tol=-np.inf)
    X = make().sample(n_rows + 1)[0]

    peer = LinearAutoregressiveHMM(n_states, n_features, num_lags=1)
    given = map(jax.numpy.asarray, (start, trans, weights, biases, covs))
    names = "initial_probs transition_matrix emission_weights emission_biases emission_covariances"
    params, properties = peer.initialize(**dict(zip(names.split(), given, strict=True)))
    y, lags = jax.numpy.asarray(X[1:]), jax.numpy.asarray(X[:-1])

    @jax.jit
    def iterate(params: Any) -> Any:
        sums, log_prob = jax.vmap(partial(peer.e_step, params))(y[None], lags[None])
        state = peer.initialize_m_step_state(params, properties)
        return peer.m_step(params, properties, sums, state)[0], log_prob

    if not np.isclose(
        iterate(params)[1][0], make().score(X), rtol=1e-3 if options.float32 else 1e-9
    ):
        raise Disagreement("dynamax and hmmfast disagree on the likelihood")
    theirs = best_time(lambda: jax.block_until_ready(iterate(params)), options.seconds)
    make(n_iter=1).fit(X)
    few, many = (best_time(partial(make(n_iter=n).fit, X), options.seconds) for n in (1, 11))
    ours = (many - few) / 10
    print(f"{1e3 * ours:.1f} ms against {1e3 * theirs:.0f}: {theirs / ours:.1f}×")


def growth(options: argparse.Namespace) -> None:
    plain, trans, moves = {"y": Normal([0, 3], 1)}, sticky(2), 1 - np.eye(2)
    models = {
        "autoregression": ({"y": Normal([[0, 0.5], [3, 0.2]], 1, lags=1)}, trans, ""),
        "Hamilton's": ({"y": Normal([0, 3], [[0.5, 0.1]] * 2, 1, lags=2, centred=True)}, trans, ""),
        "GLM": ({"y": Bernoulli([[-2, 1], [2, -1]], inputs="a")}, trans, "a"),
        "Logit": (plain, Logit("a", np.stack([-3 * moves, moves], axis=-1)), "a"),
        "Rates": (plain, Rates("t", 0.1 * moves), "t"),
        "Durations": (plain, Durations(Poisson([5, 9]), moves), ""),
    }
    print("ns and bytes per row, for one iteration of fit and its set-up, at 10⁴, 10⁵ and 10⁶ rows")
    for name, (emissions, transitions, inputs) in models.items():
        model, cells = HMM(2, emissions, transitions, n_iter=1), []
        for n_rows in 10**4, 10**5, 10**6:
            fit = partial(model.fit, with_inputs(HMM(2, emissions, transitions), n_rows, inputs))
            fit()
            seconds = best_time(fit, options.seconds)
            tracemalloc.start()
            fit()
            cells.append(
                f"{1e9 * seconds / n_rows:9.0f}{tracemalloc.get_traced_memory()[1] / n_rows:5.0f}"
            )
            tracemalloc.stop()
        print(f"{name:16}", *cells, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = {run.__name__: run for run in (statsmodels, dynamax, growth)}
    parser.add_argument("command", choices=commands)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each timing")
    parser.add_argument(
        "--sizes", type=int, nargs=3, default=(10, 10, 100_000), metavar=("K", "D", "T")
    )
    parser.add_argument("--float32", action="store_true", help="dynamax's own default")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    commands[options.command](options)


if __name__ == "__main__":
    main()
