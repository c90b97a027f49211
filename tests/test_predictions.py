"""Pseudo-residuals, forecasts and samples follow the model's own distribution."""

import numpy as np
import pytest
from families import CASES
from models import KINDS, by_hand
from numpy.testing import assert_allclose, assert_array_equal
from regressions import SETUPS, Durations, Symbols, rows
from scipy import special, stats
from test_regression_methods import every_setup, numbers, small

from hmmfast import HMM
from hmmfast.emissions import Binomial, Categorical, Gamma, Multinomial, Normal, Poisson

SHARES = {"lower": 0, "mid": 0.5, "upper": 1}
LEVELS = np.array([0.03, 0.5, 0.9])


def columns_of(family, results):
    return np.stack([results[name] for name in family.columns], axis=-1)


@every_setup
@pytest.mark.parametrize("kind", ["forecast", "ordinary"])
def test_residuals(name, kind):
    setup, table, paths = small(name)
    if kind == "ordinary" and setup.lags:
        with pytest.raises(ValueError, match="no ordinary residual"):
            setup.model().pseudo_residuals(table, kind)
        return
    steps = np.arange(len(table["a"]))
    weights = [paths.given(steps < t if kind == "forecast" else steps != t) for t in steps]
    for side, share in SHARES.items():
        found = setup.model().pseudo_residuals(table, kind, side=side)
        for family in setup.families:
            y = family.observed(table)
            upper, lower = (
                family.cdf(setup.values, table, paths.states, y - n) for n in (0, family.is_whole)
            )
            below = np.einsum("tp,ptd->td", weights, share * upper + (1 - share) * lower)
            expected = np.where(family.counts(table), below, np.nan)
            assert_allclose(stats.norm.cdf(columns_of(family, found)), expected, atol=1e-11)


def assert_quantiles(found, cdf, is_whole, tolerance=1e-10):
    for level, x in zip(LEVELS, found, strict=True):
        assert (cdf(x) >= level - tolerance).all()
        assert (cdf(x - max(is_whole, 1e-12)) <= level + tolerance).all()


@every_setup
def test_forecasts_with_all_their_regressors_known(name):
    setup = SETUPS[name]
    table, n_known = setup.simulate(7), 4
    paths, past, ahead = setup.paths(table), slice(n_known), slice(n_known, None)
    forecast = setup.model().forecast(rows(table, past), 3, inputs=setup.inputs(rows(table, ahead)))
    assert_allclose(forecast.probs, paths.probs(past)[ahead], atol=1e-11)
    quantiles = forecast.quantile(LEVELS)
    for family in setup.families:
        exact = slice(1 if family.lags else None)

        def mixed(values, exact=exact):
            return np.tensordot(paths.given(past), values[:, ahead][:, exact], 1)

        def cdf(x, family=family):
            x = np.pad(x, [(n_known, 0), (0, 0)])
            return mixed(family.cdf(setup.values, table, paths.states, x))

        is_symbols = isinstance(family, Symbols)
        mean = forecast.mean["y"] if is_symbols else columns_of(family, forecast.mean)
        assert_allclose(mean[exact], mixed(family.mean(setup.values, table, paths.states)), 1e-10)
        assert_quantiles(columns_of(family, quantiles), cdf, family.is_whole)


@pytest.mark.parametrize("name", [name for name, setup in SETUPS.items() if setup.lags])
def test_forecasts_beyond_the_lags_against_simulation(name):
    setup, rng, n = SETUPS[name], np.random.default_rng(0), 4000
    table, family = setup.simulate(7), setup.families[0]
    paths, inputs = setup.paths(table), setup.inputs(rows(table, slice(4, 7)))
    forecast = setup.model().forecast(rows(table, slice(4)), 3, inputs=inputs)
    states = rng.choice(paths.states, n, p=paths.given(slice(4))).reshape(1, -1)
    copies = rows(table, np.tile(np.arange(7), n))
    for t in range(4, 7):
        with np.errstate(invalid="ignore"):
            family.emit(
                copies, slice(t, None, 7), family.draw(setup.values, copies, states, rng)[t::7].T
            )
    y = family.observed(copies).reshape(n, 7, -1)[:, 4:]
    found = columns_of(family, forecast.quantile(LEVELS))
    assert_quantiles(found, lambda x: (y <= x).mean(axis=0), family.is_whole, 2 / n**0.5)
    if isinstance(family, Symbols):
        mean, y = forecast.mean["y"], y == [0, 1, 2]
    else:
        mean = columns_of(family, forecast.mean)
    assert (abs(mean - y.mean(axis=0)) < 4.5 * y.std(axis=0) / n**0.5).all()


@pytest.mark.parametrize("name", ["Normal", "Categorical", "Rates, given", "lags and Durations"])
def test_a_batch_has_the_forecast_of_each_sequence(name):
    setup = SETUPS[name]
    model, table = setup.model(), setup.simulate(7)
    past = [rows(table, slice(4)), rows(table, slice(2))]
    inputs = [setup.inputs(rows(table, slice(n, n + 2))) for n in (4, 2)]
    both = model.forecast(past, inputs=inputs)
    for n in range(2):
        alone = model.forecast(past[n], inputs=inputs[n])
        np.testing.assert_equal((both.probs[n], both.mean[n]), tuple(alone))
        for q in 0.3, LEVELS:
            np.testing.assert_equal(both.quantile(q)[n], alone.quantile(q))


@every_setup
def test_a_sample_follows_the_model(name):
    """Given its states, each observation's place in its distribution is uniform."""
    setup, rng, n_rows = SETUPS[name], np.random.default_rng(0), 1500
    table = rows(setup.simulate(300), np.arange(n_rows) % 300)
    table["time"] = rng.choice([0.2, 3], n_rows).cumsum()
    X, path = setup.model().sample(n_rows, 0, inputs=setup.inputs(table))
    table |= X
    for family in setup.families:
        y, counts = family.observed(table), family.counts(table)
        upper, lower = (
            family.cdf(setup.values, table, path[None], y - n)[0] for n in (0, family.is_whole)
        )
        assert not np.isnan(y).any()
        assert (
            stats.kstest((lower + rng.random(y.shape) * (upper - lower))[counts], "uniform")[1]
            > 1e-3
        )
    if isinstance(setup.moves, Durations):
        stays = np.diff(np.flatnonzero(np.diff(path)))
        states = path[np.flatnonzero(np.diff(path))[1:]]
        means = 1 + setup.values[f"durations.{setup.moves.names[0]}"][states]
        assert stats.ttest_1samp(stays / means, 1)[1] > 1e-3
    else:
        probs = setup.moves.matrices(setup.values, table)[range(1, n_rows), path[:-1]]
        surplus = np.eye(setup.n_states)[path[1:]] - probs
        assert (stats.ttest_1samp(surplus * probs, 0)[1] > 1e-3).all()


@pytest.mark.parametrize("name", ["Logit, stationary", "Rates, given", "Durations, stationary"])
@pytest.mark.parametrize("first", [None, 1])
def test_sampled_paths_begin_as_the_model_does(name, first):
    setup, rng = SETUPS[name], np.random.default_rng(0)
    model, table = setup.model(), setup.simulate(2)
    drawn = np.array(
        [model.sample(2, rng, first, inputs=setup.inputs(table))[1] for _ in range(200)]
    )
    paths = setup.paths(table)
    probs = np.exp(paths.prior) * ((paths.states[:, 0] == first) | (first is None))
    counts = np.bincount(numbers(setup, drawn), minlength=9)
    low, high = stats.binom.interval(0.9999, 200, probs / probs.sum())
    assert ((low <= counts) & (counts <= high)).all()


def assert_uniform_residuals(model, X):
    lower, upper = (
        stats.norm.cdf(model.pseudo_residuals(X, side=side)).reshape(X.shape)
        for side in ("lower", "upper")
    )
    lower[X == 0] = 0  # only counts have sides, but extra zeros are an atom too
    places = lower + np.random.default_rng(1).random(X.shape) * (upper - lower)
    assert all(stats.kstest(column, "uniform")[1] > 1e-4 for column in places.T)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.can_sample])
def test_every_plain_family_has_uniform_residuals_and_quantiles_that_cover(name):
    case = CASES[name]
    values = case.values(2)
    model, (X, states) = case.model(2, values), case.simulate(values, 2, 3000)
    assert_uniform_residuals(model, X)

    weights = model.forecast(X[:5]).probs[0][states] / np.bincount(states)[states]
    found = model.forecast(X[:5]).quantile(LEVELS)
    assert_quantiles(found, lambda x: weights @ (x >= X), int((X % 1 == 0).all()), 0.04)


@pytest.mark.parametrize("kind", KINDS)
def test_the_classes_of_hmm_have_residuals_and_quantiles(kind):
    model = by_hand(kind)
    X, states = model.sample(3000, 0)
    assert_uniform_residuals(model, X)
    forecast = model.forecast(X[:5])
    weights = forecast.probs[0][states] / np.bincount(states)[states]
    is_whole = int(X.dtype.kind == "i")
    assert_quantiles(forecast.quantile(LEVELS), lambda x: weights @ (x >= X), is_whole, 0.04)


@pytest.mark.parametrize("lags", [{}, {"lags": 1}])
def test_a_far_outlier_has_its_own_size(lags):
    family = Normal([[0, 0]] if lags else [0], [1], **lags)
    x = [0, 9, -30, 50, -1e4]
    assert_allclose(HMM(1, family, [[1]]).pseudo_residuals(x)[1:], x[1:], rtol=1e-9)


def test_far_counts_and_waits_have_their_own_size():
    counts = np.array([40, 400, 4000])
    tails = special.logsumexp(stats.poisson.logpmf(counts + np.arange(1, 99)[:, None], 5), axis=0)
    found = HMM(1, Poisson([5]), [[1]]).pseudo_residuals(counts, side="upper")
    assert_allclose(stats.norm.logsf(found), tails, rtol=1e-6)
    found = HMM(1, Poisson([900]), [[1]]).pseudo_residuals([0])
    assert_allclose(stats.norm.logcdf(found), -900 - np.log(2))
    found = HMM(1, Gamma([1], [1]), [[1]]).pseudo_residuals([10, 1e3, 1e6])
    assert_allclose(stats.norm.logsf(found), [-10, -1e3, -1e6], rtol=1e-6)


def test_a_quantile_at_a_step_is_the_least_value_that_reaches_it():
    model = HMM(1, Categorical([[0.1, 0.2, 0.4, 0.3]]), [[1]])
    assert model.forecast([0]).quantile([0.1, 0.3, 0.7, 0.71]).ravel().tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="give Multinomial a number of trials"):
        HMM(1, Multinomial([[0.5, 0.5]]), [[1]]).forecast([[1, 2]]).quantile(0.5)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (Normal([0], [1e-90]), stats.norm(0, 1e-90)),
        (Normal([-1e90], [1e89]), stats.norm(-1e90, 1e89)),
        (Gamma([1], [10]), stats.gamma(0.01, scale=100)),
        (Poisson([1e5]), stats.poisson(1e5)),
    ],
)
def test_quantiles_of_any_magnitude(family, law):
    levels, forecast = [0.1, 0.6, 1 - 1e-9], HMM(1, family, [[1]]).stream().forecast()
    assert_allclose(forecast.quantile(levels).ravel(), law.ppf(levels), rtol=1e-9)


@every_setup
def test_a_forecast_of_no_steps_is_empty(name):
    setup = SETUPS[name]
    table = setup.simulate(7)
    forecast = setup.model().forecast(table, 0, inputs=setup.inputs(rows(table, slice(0))))
    assert forecast.probs.shape == (0, setup.n_states)
    assert forecast.quantile(LEVELS)["y"].shape == (3, 0)


def test_trials_are_inputs_of_a_plain_binomial():
    model = HMM(1, {"y": Binomial([0.3], trials="n")}, [[1]])
    table, n = {"y": [1, 4], "n": [3, 9]}, np.array([10, 100])
    forecast = model.forecast(table, inputs={"n": n})
    assert_allclose(forecast.mean["y"], 0.3 * n)
    assert_array_equal(forecast.quantile(0.9)["y"], stats.binom.ppf(0.9, n, 0.3))
    found = model.pseudo_residuals(table, side="upper")["y"]
    assert_allclose(stats.norm.cdf(found), stats.binom.cdf([1, 4], [3, 9], 0.3))
    assert_allclose(model.sample(inputs={"n": [0, 10**6]})[0]["y"], [0, 3e5], rtol=0.01)
    with pytest.raises(ValueError, match="column 'n' needs those as inputs"):
        model.forecast(table).quantile(0.5)
