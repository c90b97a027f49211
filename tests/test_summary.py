"""`summary`: its rows and their names, its intervals, and its text."""

import json
import pickle

import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn.exceptions import NotFittedError

import hmmfast
from hmmfast import HMM, hmm
from hmmfast.base import BaseHMM
from hmmfast.emissions import Categorical, MultivariateNormal, Normal, Poisson
from hmmfast.transitions import Durations, Logit, Rates

RNG = np.random.default_rng(0)
STATES = np.repeat(np.arange(40) % 2, 3 + RNG.poisson(12, 40))
N = len(STATES)
XY = RNG.normal(size=(N, 2)) + 4 * STATES[:, None]
DATA = {
    "x": XY[:, 0],
    "y": XY[:, 1],
    "z": RNG.normal(size=N),
    "t": RNG.exponential(size=N).cumsum(),
    "sky": np.array(["fog", "rain", "sun"])[RNG.binomial(2, 0.3 + 0.4 * STATES)],
}
Z = stats.norm.ppf(0.975)


def rows(summary, parameter, *names):
    table = summary.table
    own = [table[name][table["parameter"] == parameter].tolist() for name in names]
    return own[0] if len(own) == 1 else list(zip(*own, strict=True))


@pytest.fixture(scope="module")
def model():
    return HMM(2, {"x": Normal(), "sky": Categorical()}).fit(DATA)


def test_the_criteria_are_the_models(model):
    summary = model.summary()
    assert (summary.n_states, summary.n_rows, summary.converged) == (2, N, True)
    assert summary.n_parameters == model.n_parameters_
    assert summary.log_likelihood == pytest.approx(model.score(DATA))
    assert (summary.aic, summary.bic) == pytest.approx((model.aic(DATA), model.bic(DATA)))
    assert str(summary) == repr(summary)
    for text in "x: Normal; sky: Categorical", f"{summary.bic:.3f}", "97.5%", "0 → 1", "rain":
        assert text in str(summary)


def test_intervals_are_symmetric_on_each_domains_scale(model):
    summary, estimates = model.summary(), model.params_ | {"transmat": model.transmat_}
    for key, link, slope in (
        ("x.mean", lambda x: x, np.ones_like),
        ("x.sd", np.log, lambda x: 1 / x),
        ("sky.probs", special.logit, lambda p: 1 / (p * (1 - p))),
        ("transmat", special.logit, lambda p: 1 / (p * (1 - p))),
    ):
        x, error = estimates[key].ravel(), model.stderr_[key].ravel()
        assert rows(summary, key, "estimate", "stderr") == list(zip(x, error, strict=True))
        ends = link(np.array(rows(summary, key, "lower", "upper")))
        np.testing.assert_allclose(ends, link(x)[:, None] + np.outer(error * slope(x), [-Z, Z]))


def test_the_level_sets_the_width(model):
    summary = model.summary(0.5)
    lower, upper, error = np.transpose(rows(summary, "x.mean", "lower", "upper", "stderr"))
    np.testing.assert_allclose(upper - lower, 2 * stats.norm.ppf(0.75) * error)
    assert "25%" in str(summary)


@pytest.mark.parametrize("level", [0, 1, 95, -0.5, np.nan, "0.95", None, True, [0.9]])
def test_a_bad_level_is_refused(model, level):
    with pytest.raises(ValueError, match="level must be"):
        model.summary(level)


def test_pandas_takes_the_table(model):
    frame = pytest.importorskip("pandas").DataFrame(model.summary().table)
    assert frame.shape == (4 + 6 + 4 + 2, 8)
    assert frame.query("parameter == 'sky.probs'").term.tolist() == ["fog", "rain", "sun"] * 2


def test_regressors_are_named_and_shared_ones_come_once():
    family = Normal(lags=1, inputs=["z"], shared=["z", "sd"])
    summary = HMM(2, {"x": family}, Logit(["z"])).fit(DATA).summary()
    assert rows(summary, "x.coef", "state", "term") == [
        ("0", "intercept"),
        ("0", "lag 1"),
        ("all", "z"),
        ("1", "intercept"),
        ("1", "lag 1"),
    ]
    assert rows(summary, "x.sd", "state") == ["all"]
    assert rows(summary, "transitions.coef", "state", "term") == [
        (move, term) for move in ("0 → 1", "1 → 0") for term in ("intercept", "z")
    ]


def test_a_vector_autoregression_names_its_columns():
    model = HMM(2, {("x", "y"): MultivariateNormal(lags=2)}).fit(DATA)
    summary = model.summary()
    found = {(s, t): x for s, t, x in rows(summary, "x,y.coef", "state", "term", "estimate")}
    assert found["1", "x, lag 2 of y"] == model.params_["x,y.coef"][1, 0, 4]
    assert rows(summary, "x,y.cov", "term") == ["x, x", "y, x", "y, y"] * 2
    variance, covariance, *_ = rows(summary, "x,y.cov", "estimate", "lower", "upper")
    assert variance[1] * variance[2] == pytest.approx(variance[0] ** 2)
    assert covariance[1] + covariance[2] == pytest.approx(2 * covariance[0])


def test_hamiltons_lags_and_the_reference_symbol():
    families = {"x": Normal(lags=2, centred=True, shared=["ar"]), "sky": Categorical(inputs=["z"])}
    summary = HMM(2, families).fit(DATA).summary()
    assert rows(summary, "x.ar", "state", "term") == [("all", "lag 1"), ("all", "lag 2")]
    terms = ["rain, intercept", "rain, z", "sun, intercept", "sun, z"]
    assert rows(summary, "sky.coef", "term") == terms * 2


def test_durations_and_rates():
    summary = HMM(2, {"x": Normal()}, Durations(Poisson())).fit(DATA).summary()
    assert rows(summary, "durations.rate", "state") == ["0", "1"]
    assert rows(summary, "transmat", "state") == ["0 → 1", "1 → 0"]
    summary = HMM(2, {"x": Normal()}, Rates("t")).fit(DATA).summary()
    stay, move, *_ = rows(summary, "transitions.rates", "lower", "upper")
    assert stay == pytest.approx((-move[1], -move[0]))


def test_what_is_held_is_marked_in_words():
    family = Normal(mean=[0, np.nan])
    model = HMM(2, family, [[0.9, 0.1], [0.1, 0.9]], start="free", fixed=["mean", "transitions"])
    summary = model.fit(DATA["x"]).summary()
    assert rows(summary, "mean", "note") == ["fixed", ""]
    assert rows(summary, "transmat", "note") == ["fixed"] * 4
    assert {*rows(summary, "startprob", "note")} == {"on the boundary"}
    assert np.isnan(rows(summary, "transmat", "lower", "upper")).all()
    assert "nan" not in str(summary)


def test_what_is_not_identified_is_marked_in_words():
    summary = HMM(2, Poisson(shared=["rate"])).fit(RNG.poisson(3, 200)).summary()
    assert "not identified" in rows(summary, "transmat", "note")
    assert "don't identify" in str(summary)
    assert "nan" not in str(summary)


def test_a_sparse_matrix_has_rows_for_its_entries():
    trans = sparse.csr_array([[0.9, 0.1, 0], [0, 0.5, 0.5], [0.1, 0, 0.9]])
    model = HMM(3, Normal([0, 4, 4.5], 1), trans).fit(DATA["x"])
    summary = model.summary()
    moves = ["0 → 0", "0 → 1", "1 → 1", "1 → 2", "2 → 0", "2 → 2"]
    assert rows(summary, "transmat", "state") == moves
    errors = model.stderr_["transmat"].data
    np.testing.assert_array_equal(rows(summary, "transmat", "stderr"), errors)


def test_a_loaded_model_with_and_without_errors(model, tmp_path):
    model.save(path := tmp_path / "m.json")
    assert str(hmmfast.load(path).summary()) == str(model.summary())
    document = json.loads(path.read_text("utf-8"))
    del document["training"]["stderr"]
    path.write_text(json.dumps(document), "utf-8")
    summary = hmmfast.load(path).summary()
    assert summary.aic == pytest.approx(model.summary().aic)
    assert summary.bic is None
    assert "std. error" not in str(summary)
    assert "no standard errors" in str(summary)


@pytest.mark.parametrize("why", ["edited", "large"])
def test_the_criteria_need_no_standard_errors(why, tmp_path, monkeypatch):
    X = np.append(DATA["x"], [np.nan] * 3)
    model = HMM(2, Normal()).fit(X)
    bic, models = model.bic(X), []
    if why == "edited":
        model.params_["mean"][0] += 1
        models.append(model)
    else:
        monkeypatch.setattr("hmmfast._model.uncertainty._QUICK", 0)
    model.save(path := tmp_path / "m.json")
    hmmfast.load(path).save(path)
    for each in *models, hmmfast.load(path), pickle.loads(pickle.dumps(model)):
        summary = each.summary()
        assert "no standard errors" in str(summary)
        assert (summary.n_rows, summary.bic) == (N, pytest.approx(bic))


@pytest.mark.parametrize(
    "transitions",
    [
        [[0.9, 0.1], [0.2, 0.8]],
        Logit(["z"], [[[0, 0], [-2, 1]], [[-1, 1], [0, 0]]]),
        Rates("t", [[0, 1], [2, 0]]),
        Durations(Poisson([2, 3]), [[0, 1], [1, 0]]),
    ],
)
def test_a_model_that_was_never_fitted(transitions):
    summary = HMM(2, {"x": Normal([0, 4], 1)}, transitions).summary()
    assert rows(summary, "x.mean", "estimate") == [0, 4]
    assert (summary.log_likelihood, summary.aic, summary.converged) == (None, None, None)
    assert "Log-likelihood" not in str(summary)


@pytest.mark.parametrize("model", [HMM(2, Normal()), hmm.GaussianHMM(2)])
def test_a_model_without_values_is_refused(model):
    with pytest.raises(NotFittedError):
        model.summary()


@pytest.mark.parametrize("kind", ["full", "diag", "spherical", "tied"])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.GMMHMM])
def test_each_covariance_type_has_a_row_per_free_entry(cls, kind):
    n_mix = {"n_mix": 2} if cls is hmm.GMMHMM else {}
    model = cls(2, covariance_type=kind, random_state=0, **n_mix).fit(XY)
    summary = model.summary()
    assert len(rows(summary, "covars", "term")) == model._get_n_fit_scalars_per_param()["c"]
    assert np.isin(rows(summary, "covars", "estimate"), model.covars_).all()
    assert summary.bic == pytest.approx(model.bic(XY))


def test_the_classes_name_their_symbols_and_what_they_keep():
    model = hmm.CategoricalHMM(2, params="te", random_state=0).fit(DATA["sky"])
    assert rows(model.summary(), "emissionprob", "term") == ["fog", "rain", "sun"] * 2
    assert rows(model.summary(), "startprob", "note") == ["fixed"] * 2


def test_subclasses_with_hooks_have_estimates_alone():
    class Exponential(BaseHMM):
        def _compute_log_likelihood(self, X):
            return np.log(self.rates_) - self.rates_ * X

    class Hooked(hmm.GaussianHMM):
        def _do_mstep(self, stats):
            super()._do_mstep(stats)

    own = Exponential(2)
    own.startprob_, own.transmat_, own.rates_ = [0.5, 0.5], np.eye(2), np.array([1.0, 5])
    assert rows(own.summary(), "rates", "state", "estimate") == [("0", 1), ("1", 5)]
    hooked = Hooked(2, random_state=0).fit(XY)
    assert rows(hooked.summary(), "means", "estimate") == hooked.means_.ravel().tolist()
    assert "no standard errors" in str(hooked.summary())


def test_a_huge_model_prints_a_few_rows_of_each_parameter():
    n = 20_000
    trans = sparse.csr_array(sparse.identity(n))
    summary = HMM(n, Normal(np.arange(n), 1), trans, start=np.full(n, 1 / n)).summary()
    text = str(summary)
    assert len(text.splitlines()) < 330
    assert "\nstartprob" in text
    assert f"{4 * n - 300:,} rows are not printed" in text
    assert rows(summary, "transmat", "state")[-1] == f"{n - 1} → {n - 1}"


def test_names_cannot_break_the_table():
    symbols = ["a\nb", "\x1b[2J", "{}\u2028\u202e", "c" * 500]
    family = Categorical(np.full((1, 4), 0.25), symbols=symbols)
    summary = HMM(1, {"x\ry": family}, [[1.0]]).summary()
    lines = str(summary).split("\n")
    assert all(line.isprintable() and len(line) < 120 for line in lines)
    assert len({len(line) for line in lines if line.endswith("0.2500")}) == 1
    assert rows(summary, "x\ry.probs", "term") == symbols


def test_a_pickle_names_no_private_module(model):
    summary = model.summary()
    assert isinstance(summary, hmmfast.Summary)
    assert b"hmmfast._" not in (pickled := pickle.dumps(summary))
    assert str(pickle.loads(pickled)) == str(summary)


def test_printing_a_file_loads_nothing_slow(model, python, tmp_path):
    model.save(tmp_path / "m.json")
    code = "import sys, hmmfast; str(hmmfast.load(sys.argv[1]).summary()); print(*sys.modules)"
    loaded = python(tmp_path / "m.json", code=code).split()
    assert not {"sklearn", "scipy", "matplotlib"} & {*loaded}
