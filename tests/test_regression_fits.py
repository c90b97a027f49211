"""Fits with inputs, lags, stays or times end at the optimum, however they are asked for."""

import pickle
import warnings
from functools import cache

import numpy as np
import pytest
from hessians import Surface
from numpy.testing import assert_allclose, assert_array_equal
from regressions import COMBINED, OF_TRANSITIONS, SETUPS, fitted_values, joined, rows
from sklearn.base import clone
from test_pickles import private_modules

import hmmfast
from hmmfast import HMM
from hmmfast.emissions import Gamma, Normal, StudentT
from hmmfast.transitions import Logit

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*n_iter=3")
every_setup = pytest.mark.parametrize("name", SETUPS)
some_setups = pytest.mark.parametrize(
    "name", ["Gamma", "Categorical of text", "Durations, given", *COMBINED]
)


@cache
def fitted(name):
    """The setup, a table with gaps, and the fit from no given values."""
    setup = SETUPS[name]
    table = setup.with_gaps(setup.simulate(500))
    return setup, table, setup.model({}).fit(table)


def assert_alike(model, other, tolerance=0):
    theirs = fitted_values(other)
    for key, values in fitted_values(model).items():
        assert_allclose(values, theirs[key], tolerance, tolerance, err_msg=key)


@every_setup
def test_a_fit_is_an_optimum_near_the_truth_with_the_curvature_of_the_score(name):
    setup, table, model = fitted(name)
    assert model.converged_
    assert_allclose(model.log_likelihood_, setup.score(table, fitted_values(model)), rtol=1e-11)
    assert_allclose(model.score(table), model.log_likelihood_, rtol=1e-11)
    assert 0 < model.log_likelihood_ - setup.score(table) < model.n_parameters_ + 5

    surface = Surface(model, table, setup.ties(), setup.start == "stationary")
    assert surface.n_parameters == model.n_parameters_
    surface.check()


@every_setup
def test_files_and_pickles_keep_the_model_and_its_errors(name, tmp_path):
    setup, table, model = fitted(name)
    model.save(tmp_path / "fit.json")
    setup.model().save(tmp_path / "given.json")
    assert hmmfast.load(tmp_path / "given.json").score(table) == setup.model().score(table)
    assert private_modules(model) == []
    for back in hmmfast.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(model)):
        assert_alike(back, model)
        assert (back.score(table), back.bic(table)) == (model.score(table), model.bic(table))
        np.testing.assert_equal(back.stderr_, model.stderr_)
        assert repr(back) == repr(clone(model)) == repr(model)


def test_options_that_are_numpy_scalars_are_saved(tmp_path):
    family = Normal(lags=np.int64(1), penalty=np.float32(2))
    model = HMM(2, {"y": family}, Logit(np.array(["a"]), penalty=np.float32(2)), n_init=1)
    model.fit(fitted("Normal")[1]).save(tmp_path / "model.json")
    assert hmmfast.load(tmp_path / "model.json").transitions.arguments()["penalty"] == 2


@some_setups
def test_a_clone_fits_to_the_same_bits_on_any_threads(name):
    _, table, model = fitted(name)
    again = clone(model).set_params(n_threads=1).fit(table)
    assert_alike(again, model)
    np.testing.assert_equal(again.stderr_, model.stderr_)


def few_steps(setup, **settings):
    return setup.model(n_iter=3, tol=-np.inf, **settings)


def halves(name):
    table = fitted(name)[1]
    return rows(table, slice(200)), rows(table, slice(200, None))


@every_setup
def test_weights_repeat_sequences_and_empty_ones_change_nothing(name, isa):
    setup, (first, second) = SETUPS[name], halves(name)
    one, none = rows(first, slice(1)), rows(first, slice(0))
    weighted = few_steps(setup).fit(
        [none, first, second, one, first], sample_weight=[1, 2, 1, 1, 0]
    )
    repeated = few_steps(setup).fit([first, first, second, one])
    assert_alike(weighted, repeated, 1e-6)
    assert_allclose(weighted.log_likelihood_, repeated.score([first, first, second, one]))
    assert (np.diff(repeated.monitor_.history) > 0).all()


@pytest.mark.parametrize("name", ["Gamma", "full", "centred", *OF_TRANSITIONS, *COMBINED])
def test_known_states_are_part_of_the_likelihood(name):
    setup, table, _ = fitted(name)
    known = np.where(np.arange(500) % 3, table["state"], -1)
    model = setup.model({}, n_init=1).fit(table, states=known)
    assert (model.predict(table) == table["state"]).mean() > 0.75

    few, labels = rows(table, slice(7)), known[:7]
    paths = setup.paths(few)
    agrees = ((paths.states == labels) | (labels < 0)).all(axis=1)
    held = setup.model(fixed=setup.fixable()).fit(few, states=labels)
    assert_allclose(held.log_likelihood_, np.logaddexp.reduce(paths.joint()[agrees]))


@pytest.mark.parametrize("name", ["Gamma", "Durations, stationary", *COMBINED])
def test_a_long_sequence_trains_as_a_whole(name, monkeypatch):
    setup, short, _ = fitted(name)
    table = joined([short | {"time": short["time"] + 600 * n} for n in range(13)])
    one, two = (few_steps(setup, n_threads=n).fit(table) for n in (1, 2))
    assert_alike(one, two)
    monkeypatch.setattr("hmmfast._model.stack.LONGEST_WHOLE", 10**6)
    assert_alike(one, few_steps(setup).fit(table), 1e-6)


@some_setups
def test_fit_each_gives_the_lone_fits(name):
    setup, table, _ = fitted(name)
    model, tables = setup.model({}, n_init=3), [table, rows(table, slice(40, None))]
    for each, table in zip(hmmfast.fit_each(model, tables), tables, strict=True):
        alone = clone(model).fit(table)
        assert_alike(each, alone, 1e-7)
        for key, errors in alone.stderr_.items():
            assert_allclose(each.stderr_[key], errors, 1e-4, 1e-9)


@pytest.mark.parametrize("name", ["skip, plain", "Durations, given", *COMBINED])
def test_dask_gives_the_results_of_one_machine(name):
    dask, pd = pytest.importorskip("dask"), pytest.importorskip("pandas")
    dd, on_dask = pytest.importorskip("dask.dataframe"), pytest.importorskip("hmmfast.dask")
    setup, table, _ = fitted(name)
    frame = pd.DataFrame(table | {"id": np.repeat([0, 1, 2], [100, 399, 1])}).drop(columns="state")
    spread, model = dd.from_pandas(frame, 3), few_steps(setup, sequence_column="id")
    with dask.config.set(scheduler="synchronous"):
        assert_allclose(
            on_dask.score_sequences(model, spread).compute(), model.score_sequences(frame)
        )
        assert_array_equal(on_dask.predict(model, spread).compute()["state"], model.predict(frame))
        assert_alike(on_dask.fit(clone(model), spread), model.fit(frame), 1e-6)


FIXED = {
    "Normal": ("y.coef", np.s_[0, 0]),
    "NegativeBinomial": ("y.coef", np.s_[:, 2]),
    "StudentT": ("y.df", np.s_[1]),
    "full": ("y,w.coef", np.s_[:, 0, 1:3]),
    "Categorical": ("y.coef", np.s_[1, 2, 0]),
    "centred": ("y.ar", np.s_[0, 1]),
    "Logit, stationary": ("transitions.coef", np.s_[0, 1, :2]),
    "Rates, stationary": ("transitions.rates", np.s_[1, 2]),
    "Durations, stationary": ("durations.rate", np.s_[2]),
}


@pytest.mark.parametrize("name", FIXED)
def test_fixed_entries_stay_and_the_others_are_optimal(name):
    (setup, table, free), (key, entries) = fitted(name), FIXED[name]
    given = np.full(setup.values[key].shape, np.nan)
    given[entries] = setup.values[key][entries]
    model = setup.model({key: given}, fixed=[key]).fit(table)
    assert_array_equal(model.params_[key][entries], given[entries])
    assert not model.stderr_[key][entries].any()
    assert model.n_parameters_ == free.n_parameters_ - given[entries].size
    assert model.log_likelihood_ > setup.score(table)
    Surface(model, table, {}, setup.start == "stationary", {key: given == given}).check()


@pytest.mark.parametrize(
    ("family", "seed"), [(Gamma, 10), (Gamma, 25), (StudentT, 9), (StudentT, 18), (Normal, 18)]
)
def test_a_line_through_a_few_rows_is_avoided_or_called_a_collapse(family, seed):
    rng, n = np.random.default_rng(seed), (30, 60)[seed % 3]
    x = rng.normal(size=n)
    mean = np.exp(0.3 + np.arange(n) // 15 % 2 + 0.4 * x)
    X = {"y": rng.gamma(mean**2 / 0.25, 0.25 / mean), "x": x}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = HMM(3, family(inputs="x"), n_init=2).fit(X)
    has_warned = any("collapsed" in str(warning.message) for warning in caught)
    assert has_warned == (model.predict_proba(X).sum(axis=0).min() < 6)
