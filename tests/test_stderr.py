"""Standard errors are the curvature of the score, cover the truth, or say why there are none."""

import pickle

import numpy as np
import pytest
from families import CASES, chain
from hessians import Surface
from models import KINDS, by_hand, levels
from numpy.testing import assert_allclose, assert_array_equal
from regressions import SETUPS, Durations, Logit, Plain, Rates, Scalar, Setup, fitted_values
from scipy import sparse

import hmmfast
from hmmfast import HMM, hmm
from hmmfast.emissions import Bernoulli, Categorical, Gamma, MultivariateNormal, Normal, Poisson

pytestmark = pytest.mark.filterwarnings("error")
LENGTHS = [20] * 30


@pytest.mark.parametrize("name", CASES)
def test_every_family(name):
    case = CASES[name]
    X = case.data(case.simulate(case.values(2), 2, 800)[0])
    model = case.model(2, case.values(2), fixed=[]).set_params(start="stationary").fit(X)
    surface = Surface(model, X, is_stationary=True)
    assert surface.n_parameters == model.n_parameters_
    surface.check()


@pytest.mark.parametrize(
    ("name", "shared"), [("Normal", "sd"), ("StudentT", "df"), ("Gamma", "sd")]
)
def test_shared_parameters_missing_values_and_a_free_start(name, shared):
    case = CASES[name]
    values = case.values(2, 2)
    values[shared] = values[shared][0]
    X = case.simulate(values, 2, 600, [shared])[0]
    X[::7, 0] = X[::11, 1] = np.nan
    Surface(case.model(2, values, [shared]).fit(X, LENGTHS), X, lengths=LENGTHS).check()


@pytest.mark.parametrize("kind", KINDS)
def test_the_classes_of_hmm(kind, tmp_path):
    model = by_hand(kind, shape=(2, 3 if kind in ("Categorical", "Multinomial") else 2), tol=1e-8)
    model.startprob_, model.transmat_ = chain(2)
    if hasattr(model, "emissionprob_"):
        model.emissionprob_ = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    elif hasattr(model, "means_"):
        model.means_ = 4 * np.arange(model.means_.size // 2).reshape(
            *model.means_.shape[:-1], 1
        ) + [0, 1]
    X = model.sample(600, 0)[0]
    Surface(model.fit(X, LENGTHS), X, lengths=LENGTHS).check()
    model.save(tmp_path / "model.json")
    for back in hmmfast.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal(back.stderr_, model.stderr_)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_structural_zeros_and_fixed_values_have_no_error(form):
    ring = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0.1, 0, 0.9]])
    model = HMM(3, Normal([0, 3, 6], 1), form(ring), start="stationary", fixed=["sd"])
    X = model.sample(600)[0]
    errors = model.fit(X).stderr_
    assert sparse.issparse(errors["transmat"]) == (form is not np.array)
    assert_array_equal(sparse.csr_array(errors["transmat"]).toarray() > 0, ring > 0)
    assert not errors["sd"].any()
    Surface(model, X, is_stationary=True, held={"sd": True}).check()


def test_estimates_on_the_boundary_have_no_error():
    X = np.r_[np.zeros(100), np.random.default_rng(0).poisson(30, 200)]
    errors = HMM(2, Poisson(), start="free").fit(X).stderr_
    assert_allclose(errors["rate"], [0, np.sqrt(X[100:].mean() / 200)], rtol=1e-3)
    assert_allclose(errors["transmat"], [[np.sqrt(0.0099 / 100)] * 2, [0, 0]], rtol=1e-2)
    assert not errors["startprob"].any()


def test_weights_count_as_repeats():
    X = levels([0, 3])[0]
    once, often = (HMM(2, Normal()).fit(X, sample_weight=[w]).stderr_ for w in (1, 100))
    for key, errors in once.items():
        assert_allclose(often[key], errors / 10, rtol=1e-3)


def test_twin_states_are_named_and_the_rest_keep_their_errors():
    X, trans = levels([0, 6])[0], 0.7 * np.eye(3) + 0.1
    model = HMM(3, Normal([0, 6, 6], 1), trans, start=[1, 0, 0], fixed=["sd", "mean"]).fit(X)
    with pytest.warns(RuntimeWarning) as caught:
        errors = model.stderr_["transmat"]
    assert "identify transmat[0, 1], transmat[0, 2]" in str(caught[0].message)
    assert np.isnan(errors[:, 1:]).all()
    assert_allclose(errors[0, 0], np.sqrt(0.02 * 0.98 / 300), rtol=0.02)


def test_pairs_of_symbols_cant_identify_two_states(tmp_path):
    """Such data have three degrees of freedom, and the model five."""
    X = HMM(2, Bernoulli([0.1, 0.8]), chain(2)[1]).sample(2000)[0]
    model = HMM(2, Bernoulli(), start="free").fit(X, [2] * 1000)
    with pytest.warns(RuntimeWarning, match=r"don't identify p\[0\], p\[1\]"):
        errors = model.stderr_
    assert all(np.isnan(own).all() for own in errors.values())
    model.save(tmp_path / "model.json")
    for back in model, hmmfast.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        with pytest.warns(RuntimeWarning, match="don't identify"):
            np.testing.assert_equal(back.stderr_, errors)


def test_a_state_that_is_never_reached_is_not_identified():
    X, trans = levels([0, 4])[0], [[0.9, 0.1, 0], [0.1, 0.9, 0], [0, 0, 1]]
    model = HMM(3, Normal([0, 4, 9], 1), trans, start=[1, 0, 0])
    with pytest.warns(RuntimeWarning, match="No observation"):
        model.fit(X)
    with pytest.warns(RuntimeWarning, match=r"identify mean\[2\], sd\[2\]:"):
        assert_allclose(model.stderr_["mean"], [300**-0.5, 300**-0.5, np.nan], rtol=0.1)


def test_a_fit_that_stopped_early_says_so():
    model = HMM(2, Normal([0, 1], 3), chain(2)[1], n_iter=1)
    with pytest.warns(Warning, match="n_iter"):
        model.fit(levels([0, 4])[0])
    with pytest.warns(RuntimeWarning) as caught:
        model.stderr_  # noqa: B018
    assert "not at an optimum" in str(caught[-1].message)


def test_a_fit_at_a_saddle_says_so():
    model = HMM(2, Normal([2, 2], 2), chain(2)[1]).fit(levels([0, 4])[0])
    with pytest.warns(RuntimeWarning) as caught:
        assert np.isnan(model.stderr_["transmat"]).all()
    assert "not at an optimum" in str(caught[-1].message)


def test_errors_are_about_the_last_fit_and_its_data(tmp_path):
    X = levels([0, 4])[0]
    expected = HMM(2, Normal()).fit(X).stderr_
    model = HMM(2, Normal()).fit(X[:200]).fit(copied := X.copy())
    copied *= 2
    np.testing.assert_equal(model.stderr_, expected)
    model.stderr_["mean"][:] = 0
    np.testing.assert_equal(model.stderr_, expected)

    classic = hmm.GaussianHMM(2).fit(X)
    model.params_["mean"][0] += 1
    classic.transmat_ = np.eye(2)
    for each, key in (model, "mean"), (classic, "transmat"):
        with pytest.raises(AttributeError, match=f"its {key} has been changed"):
            each.stderr_  # noqa: B018
        each.save(tmp_path / "model.json")
        assert not hasattr(hmmfast.load(tmp_path / "model.json"), "stderr_")
    assert not hasattr(SETUPS["Normal"].model(), "stderr_")


def test_large_data_that_have_been_changed_are_refused():
    X = levels([0, 4], n_rows=70_000)[0]
    model = HMM(2, Normal([0, 4], 1), chain(2)[1]).fit(X)
    X += 1
    with pytest.raises(AttributeError, match="changed in place"):
        model.stderr_  # noqa: B018


@pytest.mark.parametrize("name", ["Normal", "Poisson", "Categorical", "Logit, stationary"])
@pytest.mark.parametrize(("shift", "unit"), [(1e6, 1), (0, 1e-9), (3e12, 1e9)])
def test_the_origin_and_unit_of_inputs_change_nothing_else(name, shift, unit):
    setup = SETUPS[name]
    table = setup.simulate(500)
    moved = table | {column: shift + unit * table[column] for column in "abz"}
    model, other = setup.model({}).fit(table), setup.model({}).fit(moved)
    assert_allclose(other.log_likelihood_, model.log_likelihood_, atol=0.01)
    key = "transitions.coef" if "Logit" in name else "y.coef"
    # Intercepts, which have moved, order the states.
    ours, theirs = (np.sort(m.stderr_[key][..., -1], axis=None) for m in (other, model))
    assert_allclose(unit * ours, theirs, rtol=0.02)
    ours, theirs = (np.sort(m.stderr_["transmat"], axis=None) for m in (other, model))
    assert_allclose(ours, theirs, rtol=0.02)


@pytest.mark.parametrize(
    ("family", "shift", "unit"),
    [(Normal(), 1e8, 1), (Normal(), 0, 1e-12), (Gamma(), 0, 1e12), (Normal(lags=1), 1e6, 1e-2)],
)
def test_the_origin_and_unit_of_observations(family, shift, unit):
    X = levels([10, 14])[0]
    model, other = HMM(2, family).fit(X), HMM(2, family).fit(shift + unit * X)
    assert_allclose(np.sort(other.stderr_["sd"]), unit * np.sort(model.stderr_["sd"]), rtol=0.02)
    assert np.isfinite(other.stderr_["transmat"]).all()


@pytest.mark.parametrize(
    ("key", "options"),
    [
        ("mean", {}),
        ("mean", {"shared": ["mean"]}),
        ("coef", {"lags": 1}),
        ("coef", {"lags": 1, "shared": ["lags"]}),
    ],
)
def test_features_that_go_together_closely_are_identified(key, options):
    """Mixing the first feature into the second changes nothing about the first."""
    x = np.random.default_rng(1).normal(size=(600, 2))
    x += 2 * x * levels([0, 1])[1][:, None]
    apart, close = (
        HMM(2, MultivariateNormal(**options)).fit(X).stderr_ for X in (x, x @ [[1, 1], [0, 3e-3]])
    )
    first = np.s_[..., 0] if key == "mean" else np.s_[:, 0, 0]
    assert np.isfinite(close[key]).all()
    assert_allclose(np.sort(close[key][first], None), np.sort(apart[key][first], None), rtol=0.02)


def test_a_model_that_is_too_large_is_refused():
    X = np.random.default_rng(0).integers(3000, size=20_000)
    model = HMM(2, Categorical(), n_init=1, n_iter=0).fit(X)
    with pytest.raises(AttributeError, match="limited to 4000 parameters"):
        model.stderr_  # noqa: B018


COVERED = {
    "Normal": Setup(Scalar("Normal", inputs=["b"]), start="stationary"),
    "Binomial": Setup(Scalar("Binomial", trials=6, inputs=["b"]), start="stationary"),
    **{
        type(moves).__name__: Setup(Plain(), moves=moves, start="stationary")
        for moves in (Logit(), Rates(), Durations())
    },
}


def coverage(setup, n_fits):
    """By key, whether each interval of a free parameter holds the truth."""
    hits = {}
    for seed in range(n_fits):
        model = setup.model().fit(setup.simulate(800, seed))
        for key in setup.values.keys() - {"startprob"}:
            truth, errors = setup.values[key], model.stderr_[key]
            is_covered = np.abs(fitted_values(model)[key] - truth) <= 1.96 * errors
            hits.setdefault(key, []).extend(is_covered[(truth != 0) & (truth != 1)])
    return hits


def test_intervals_cover_the_truth():
    hits = np.concatenate([own for each in COVERED.values() for own in coverage(each, 25).values()])
    assert abs(hits.mean() - 0.95) < 3 * np.sqrt(0.95 * 0.05 / len(hits))
