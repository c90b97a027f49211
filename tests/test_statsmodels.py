"""Regressions agree with statsmodels' Markov switching models, and with one state its GLMs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from regressions import SETUPS, Centred, Logit, Scalar, Setup, fitted_values

from hmmfast import HMM

sm = pytest.importorskip("statsmodels.api")


def in_their_order(setup, values):
    """Their parameters are those of moving to state 0, the coefficients, and the variances."""
    if "transitions.coef" in values:
        coef = values["transitions.coef"]
        moves = np.column_stack([-coef[0, 1], coef[1, 0]]).ravel()
    else:
        moves = values["transmat"][:, 0]
    variances = np.ravel(values["y.sd"]) ** 2
    if setup.memory:
        return np.r_[moves, values["y.mean"], variances, values["y.ar"].T.ravel()]
    return np.r_[moves, values["y.coef"].T.ravel(), variances]


SWITCHING = {
    "regression": Setup(Scalar("Normal", inputs=["b"]), start="stationary"),
    "regression, Logit": Setup(
        Scalar("Normal", inputs=["b"], shared=["sd"]), moves=Logit(), start="stationary"
    ),
    "autoregression": Setup(Centred(2, shared=["sd"]), start="stationary"),
    "autoregression, Logit": Setup(Centred(1, shared=["ar"]), moves=Logit(), start="stationary"),
}


@pytest.mark.parametrize("name", SWITCHING)
def test_markov_switching(name):
    setup = SWITCHING[name]
    table, shared = setup.simulate(400), setup.families[0].shared
    options = {"switching_variance": "sd" not in shared}
    if isinstance(setup.moves, Logit):
        options["exog_tvtp"] = np.column_stack([np.ones(400), table["a"], table["z"]])
        # Their first rows all move by one matrix.
        for column in "az":
            table[column][:3] = table[column][0]
        options["exog_tvtp"][:3] = options["exog_tvtp"][0]
    if setup.memory:
        options |= {"order": setup.lags, "switching_ar": "ar" not in shared}
        theirs = sm.tsa.MarkovAutoregression(table["y"], 2, **options)
    else:
        theirs = sm.tsa.MarkovRegression(table["y"], 2, exog=table["b"], **options)
    given = in_their_order(setup, setup.values)
    assert_allclose(setup.model().score(table), theirs.loglike(given), rtol=1e-11)
    smoothed = theirs.smooth(given, cov_type="none").smoothed_marginal_probabilities
    assert_allclose(setup.model().predict_proba(table)[setup.lags :], smoothed, atol=1e-9)

    model, result = setup.model({}).fit(table), theirs.fit(given, em_iter=0, gtol=1e-7)
    assert model.log_likelihood_ == pytest.approx(result.llf, abs=0.01)
    estimates = in_their_order(setup, fitted_values(model))
    assert (np.abs(estimates - result.params) < 0.1 * result.bse).all()
    of_variances = 2 * model.params_["y.sd"] * model.stderr_["y.sd"]
    errors = in_their_order(setup, model.stderr_ | {"y.sd": np.sqrt(of_variances)})
    assert_allclose(np.abs(errors), result.bse, rtol=0.02)


def one_state(name, **options):
    """Our fit to rows with gaps, and the rows that count: observations, regressors and trials."""
    setup = SETUPS[name]
    family, table = setup.families[0], setup.with_gaps(setup.simulate(400))
    column = family.columns if family.columns[1:] else "y"
    model = HMM(1, {column: family.family(**options)}, tol=1e-8).fit(table)
    used = family.counts(table).all(axis=1)
    return model, family.observed(table)[used], family.regressors(table)[used, 0], table["n"][used]


GLMS = {
    "Poisson": lambda y, x, n: sm.Poisson(y, x),
    "Bernoulli": lambda y, x, n: sm.Logit(y, x),
    "Binomial with trials": lambda y, x, n: sm.GLM(np.c_[y, n - y], x, sm.families.Binomial()),
    "NegativeBinomial": lambda y, x, n: sm.NegativeBinomial(y, x),
    "Categorical of text": lambda y, x, n: sm.MNLogit(y, x),
}


@pytest.mark.parametrize("name", GLMS)
def test_one_state_is_a_glm(name):
    model, y, x, trials = one_state(name)
    options = {"method": "bfgs", "gtol": 1e-8, "maxiter": 200} if "Negative" in name else {}
    result = GLMS[name](y[:, 0], x, trials).fit(disp=False, **options)
    assert model.log_likelihood_ == pytest.approx(result.llf, abs=1e-5)
    for ours, theirs in (model.params_, result.params), (model.stderr_, result.bse):
        coef = ours["y.coef"][0]
        assert_allclose(coef[1:].T if coef.ndim > 1 else coef, theirs[: x.shape[1]], 1e-3, 1e-5)


def test_one_state_is_least_squares():
    model, y, x, _ = one_state("Normal")
    result = sm.OLS(y, x).fit()
    assert_allclose(model.log_likelihood_, result.llf, rtol=1e-12)
    assert_allclose(model.params_["y.coef"][0], result.params, rtol=1e-9)
    assert_allclose(
        model.stderr_["y.coef"][0], result.bse * (result.df_resid / len(y)) ** 0.5, 1e-6
    )


def test_one_state_is_a_vector_autoregression():
    table = SETUPS["full"].simulate(400)
    model = HMM(1, {("y", "w"): SETUPS["full"].families[0].family()}).fit(table)
    result = sm.tsa.VAR(np.c_[table["y"], table["w"]], table["b"]).fit(2)
    assert_allclose(model.log_likelihood_, result.llf, rtol=1e-12)
    assert_allclose(model.params_["y,w.coef"][0], result.params[[0, 2, 3, 4, 5, 1]].T, rtol=1e-9)
    assert_allclose(model.params_["y,w.cov"][0], result.sigma_u_mle, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "law"), [("Poisson", "Poisson"), ("Bernoulli", "Binomial"), ("Normal", "Gaussian")]
)
def test_a_penalty_is_a_ridge_on_all_but_the_intercept(name, law):
    model, y, x, _ = one_state(name, penalty=30)
    coef, variance = model.params_["y.coef"][0], model.params_.get("y.sd", np.ones(1))[0] ** 2
    theirs = sm.GLM(y[:, 0], x, getattr(sm.families, law)())
    assert_allclose(theirs.score(coef, variance), 30 * coef * [0, 1, 1, 1], atol=2e-3)
    assert_allclose(model.log_likelihood_, theirs.loglike(coef, variance), rtol=1e-12)
