"""Ten published analyses, from default settings, to the tolerances that come with them."""

import json
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hmmfast import HMM
from hmmfast import emissions as e
from hmmfast.transitions import Durations, Logit, Rates

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("error")
N = np.nan


def hamilton(mu=None, ar=None, sd=None):
    return e.Normal(mu, ar, sd, lags=4, centred=True, shared=["ar", "sd"])


#: From the published values `p`, which may be none, to the model.
MODELS = {
    "earthquakes_stationary": lambda p: HMM(3, {"count": e.Poisson(p("lambdas"))}, p("transmat")),
    "sp500_student_t": lambda p: HMM(2, e.StudentT(p("loc"), p("scale"), p("df")), p("transmat")),
    "fedfunds_taylor": lambda p: HMM(
        2,
        e.Normal(p("coef"), p("sd"), lags=1, inputs=["ogap", "inf"], shared=["sd"]),
        p("transmat"),
    ),
    "hamilton": lambda p: HMM(2, hamilton(p("mu"), p("ar"), p("sd")), p("transmat")),
    "filardo": lambda p: HMM(2, hamilton(p("mu"), p("ar"), p("sd")), Logit(["z"], p("logits"))),
    "elk_covariate": lambda p: HMM(
        2,
        {
            "step": e.ZeroInflated(e.Gamma(p("step_mean"), p("step_sd")), p("zero_mass")),
            "angle": e.VonMises(p("angle_mean"), p("kappa")),
        },
        Logit(["dist_water_z"], p("logits")),
        start=p("startprob", "free"),
        sequence_column="ID",
    ),
    "speed_three_series": lambda p: HMM(
        2,
        {"rt": e.Normal(p("rt_mean"), p("rt_sd")), "corr": e.Bernoulli(p("p_correct"))},
        Logit(["Pacc"], p("logits")),
        start=p("startprob", "free"),
        sequence_column="series",
    ),
    "rat_glmhmm": lambda p: HMM(
        2,
        {"choice": e.Bernoulli(p("coef"), inputs=["s1", "s2"])},
        p("transmat"),
        start=[0.5, 0.5],
        fixed=["start"],
        sequence_column="session",
    ),
    "muskox_hsmm_poisson": lambda p: HMM(
        3,
        e.Gamma(p("step_mean"), p("step_sd")),
        Durations(e.Poisson(p("dwell_lambda")), p("omega")),
    ),
    "cav_panel": lambda p: HMM(
        4,
        {
            "state": e.Categorical(
                p("emissionprob", [[N, N, 0, 0], [N, N, N, 0], [0, N, N, 0], [0, 0, 0, 1]]),
                symbols=[1, 2, 3, 4],
            )
        },
        Rates("years", p("Q", [[0, N, 0, N], [0, 0, N, N], [0, 0, 0, N], [0, 0, 0, 0]])),
        start=[1, 0, 0, 0],
        fixed=["start"],
        sequence_column="PTNUM",
    ),
}
#: The ends of our keys, for the published names that are not.
KEYS = {
    "lambdas": "rate",
    "mu": "mean",
    "logits": "transitions.coef",
    "step_mean": "mean",
    "step_sd": "sd",
    "angle_mean": "angle.mean",
    "rt_mean": "mean",
    "rt_sd": "sd",
    "p_correct": "p",
    "dwell_lambda": "rate",
    "omega": "transmat",
    "Q": "rates",
    "emissionprob": "probs",
}
every_analysis = pytest.mark.parametrize("name", MODELS)


def in_our_form(case):
    params, errors = ({k: np.array(v) for k, v in case[own].items()} for own in ("params", "se"))
    if "sigma2" in params:
        params["sd"] = np.sqrt(params.pop("sigma2").item())
        errors["sd"] = errors.pop("sigma2").item() / (2 * params["sd"])
    for own in params, errors:
        if case["data"] == "fedfunds.csv":  # our states are in the order of their intercepts
            own |= {"startprob": own["startprob"][::-1], "coef": own["coef"][::-1]}
            own["transmat"] = np.flip(own["transmat"])
        if "trans_slope_01_10" in own:
            pairs = own.pop("trans_intercept_01_10"), own.pop("trans_slope_01_10")
            own["logits"] = np.zeros((2, 2, 2))
            own["logits"][[0, 1], [1, 0]] = np.transpose(pairs)
    return params, errors


@cache
def analysis(folder, name):
    """What is published, the table, the model with the published values, and the fit."""
    case = json.loads((folder / "analyses.json").read_text("utf-8"))["cases"][name]
    table = pd.read_csv(folder / case["data"])
    if name == "filardo":
        table = pd.DataFrame({"y": table["dlip"].shift(-1), "z": table["dmdlleading"]})[:-1]
    elif name == "fedfunds_taylor":
        table = table[3:]
    elif name == "speed_three_series":  # there, a row's input governs the move out of it
        table["Pacc"] = table.groupby("series")["Pacc"].shift()
    return case, table, MODELS[name](in_our_form(case)[0].get), MODELS[name]({}.get).fit(table)


@every_analysis
def test_the_likelihood_and_its_maximum(name, shared_data):
    case, table, given, fitted = analysis(shared_data, name)
    assert given.score(table) == pytest.approx(case["loglik"], abs=1e-6)
    assert fitted.log_likelihood_ == pytest.approx(case["loglik"], abs=0.01)
    assert fitted.score(table) == pytest.approx(fitted.log_likelihood_, abs=1e-8)
    assert fitted.n_parameters_ == case["df"]


@every_analysis
def test_estimates_and_their_errors(name, shared_data):
    case, _, _, model = analysis(shared_data, name)
    ours = model.params_ | {"startprob": model.startprob_, "transmat": model.transmat_}
    params, errors = in_our_form(case)
    for published, values in params.items():
        key = next(k for k in ours if f".{k}".endswith(f".{KEYS.get(published, published)}"))
        # Where an estimate is on the boundary, its error of 0 is no tolerance.
        tolerance = np.where(errors[published], 0.1 * errors[published], 1e-3)
        assert (np.abs(ours[key] - values) <= tolerance).all(), key
        assert_allclose(model.stderr_[key], errors[published], 0.02, 1e-12, err_msg=key)


@pytest.mark.parametrize("name", ["fedfunds_taylor", "hamilton", "filardo", "elk_covariate"])
def test_smoothed_probabilities(name, shared_data):
    case, table, given, fitted = analysis(shared_data, name)
    expected, state = case["smoothed_state0"], int(name == "fedfunds_taylor")
    assert_allclose(given.predict_proba(table)[-len(expected) :, state], expected, atol=1e-7)
    assert_allclose(fitted.predict_proba(table)[-len(expected) :, state], expected, atol=0.01)


def test_the_residuals_of_the_elk(shared_data):
    case, table, given, _ = analysis(shared_data, "elk_covariate")
    expected = np.array(case["pseudo_residuals_forecast_step"], float)
    assert_allclose(given.pseudo_residuals(table)["step"], expected, atol=1e-7)


def test_the_residuals_forecasts_and_criteria_of_the_earthquakes(shared_data):
    case, table, given, fitted = analysis(shared_data, "earthquakes_stationary")
    for kind in "forecast", "ordinary":
        for side, expected in case[f"pseudo_residuals_{kind}"].items():
            found = given.pseudo_residuals(table, kind, side=side)["count"]
            assert_allclose(found, expected, atol=1e-7)
    forecast = given.forecast(table, 10)
    quantiles = forecast.quantile([0.05, 0.5, 0.95])["count"]
    for expected in case["forecast"]:
        step = expected["h"] - 1
        assert_allclose(forecast.probs[step], expected["state_probs"], atol=1e-8)
        assert_allclose(forecast.mean["count"][step], expected["mean"], atol=1e-7)
        assert quantiles[:, step].tolist() == expected["quantiles_05_50_95"]
        about = forecast.quantile(expected["p_at_most_10"] + np.array([-1e-7, 1e-7]))
        assert about["count"][:, step].tolist() == [10, 11]
    assert_allclose([fitted.aic(table), fitted.bic(table)], [case["aic"], case["bic"]], atol=0.02)
