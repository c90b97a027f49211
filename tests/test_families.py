"""The battery that every emission family passes. The families are listed in families.py."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest
from families import CASES, Exponential, Scalar, chain
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone

import hmmfast
from hmmfast import HMM, emissions

pytestmark = pytest.mark.filterwarnings("ignore:.*n_iter")
LENGTHS = [1, 2, *range(10, 27), 191]
N_ROWS = sum(LENGTHS)


def cases(condition=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if condition(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


def cases_with(argument, choices):
    """Each case with each of its `choices(case)`."""
    pairs = {f"{name}-{x}": (case, x) for name, case in CASES.items() for x in choices(case)}
    return pytest.mark.parametrize(("case", argument), pairs.values(), ids=pairs)


def one_of_several_parameters(case):
    names = list(case.values(2))
    return [name for name in names if name not in case.stateless] if len(names) > 1 else []


def few_widths(case):
    return [width for width in case.widths if width <= 4]


@cache
def simulated(case, n_states=2, width=None, n_rows=N_ROWS):
    """The true parameters, the data and the states."""
    values = case.values(n_states, width)
    return values, *case.simulate(values, n_states, n_rows)


@cache
def trained(case):
    model = case.model(2, case.values(2, spread=0.6), n_iter=3, tol=-np.inf)
    return model.fit(case.data(simulated(case)[1]), LENGTHS)


def with_gaps(case, X):
    rng, X = np.random.default_rng(1), X.copy()
    X[rng.random(len(X)) < 0.15] = np.nan
    if case.lacks_single_values:
        X[rng.random(X.shape) < 0.2] = np.nan
    return X


def assert_inference(case, model, values, X, chain):
    problem = *chain, case.log_densities(values, X, len(chain[0])), LENGTHS
    log_probs, posteriors = hmmfast.posteriors(*problem)
    assert_allclose(model.score_sequences(case.data(X), LENGTHS), log_probs, 1e-10, 1e-12)
    assert_allclose(model.predict_proba(case.data(X), LENGTHS), posteriors, atol=1e-9)
    assert_allclose(model.decode(case.data(X), LENGTHS)[0], hmmfast.viterbi(*problem)[0].sum())


def assert_maximum(case, found, truth, X, states, names, shared=()):
    """With the states known, nothing is gained on the way to the truth, or away from it."""

    def log_prob(values):
        return case.log_densities(values, X, 2, shared)[np.arange(len(X)), states].sum()

    best = log_prob(found)
    assert best > log_prob(truth)
    for name in names:
        for step in -0.2, 0.2:
            moved = found | {name: found[name] + step * (truth[name] - found[name])}
            assert log_prob(moved) < best + 0.01, name


def n_free(case, values, fixed=()):
    """With the three of a chain of two states."""
    return 3 + sum(case.n_free(name, v) for name, v in values.items() if name not in fixed)


def test_every_exported_family_is_listed():
    exported = {getattr(emissions, name) for name in emissions.__all__} - {emissions.Family}
    families = {x for x in exported if isinstance(x, type) and issubclass(x, emissions.Family)}
    assert families == {type(case.family()) for case in CASES.values()} - {Exponential}


@cases_with("shape", lambda case: zip((2, 17, 9, 1), case.widths * 4, strict=False))
def test_densities_are_scipys(case, shape, isa):
    values, X, _ = simulated(case, *shape)
    assert_inference(case, case.model(shape[0], values), values, X, chain(shape[0]))


@cases_with("width", few_widths)
def test_missing_values_are_marginalised(case, width, isa):
    values, X, _ = simulated(case, 3, width)
    assert_inference(case, case.model(3, values), values, with_gaps(case, X), chain(3))


@cases()
def test_a_default_fit_recovers_the_parameters(case):
    truth, X, states = simulated(case, n_rows=6000)
    model = case.model(2).fit(case.data(X))
    assert model.converged_
    assert_allclose(model.log_likelihood_, model.score(case.data(X)), atol=0.01)
    assert model.log_likelihood_ > hmmfast.score(*chain(2), case.log_densities(truth, X, 2)) - 1
    order = [0, 1] if np.mean(model.predict(case.data(X)) == states) > 0.5 else [1, 0]
    assert_allclose(model.transmat_[np.ix_(order, order)], chain(2)[1], atol=0.03)
    for name, values in case.comparable(case.learned(model)).items():
        assert values.shape == truth[name].shape
        values = values if name in case.stateless else values[order]
        atol = 0.2 if name in ("mean", "cov") else 0.03
        assert_allclose(values, truth[name], rtol=0.2, atol=atol, err_msg=name)


@cases_with("width", few_widths)
@pytest.mark.parametrize("gaps", [False, True])
def test_em_never_loses_likelihood(case, width, gaps):
    X, wrong = simulated(case, 3, width)[1], case.values(3, width, spread=0.4)
    X = with_gaps(case, X) if gaps else X
    model = case.model(3, wrong, n_iter=6, tol=-np.inf).fit(case.data(X), LENGTHS)
    history = [*model.monitor_.history, model.score(case.data(X), LENGTHS)]
    first = hmmfast.score(*chain(3), case.log_densities(wrong, X, 3), LENGTHS).sum()
    assert len(history) == 7
    assert_allclose(history[0], first, rtol=1e-10)
    assert history[-1] > first + 1
    assert np.diff(history).min() > -1e-7
    assert_inference(case, model, case.learned(model), X, (model.startprob_, model.transmat_))


@cases_with("width", few_widths)
@pytest.mark.parametrize("gaps", [False, True])
def test_training_ends_at_the_maximum(case, width, gaps, isa):
    truth, X, states = simulated(case, 2, width)
    X = with_gaps(case, X) if gaps else X
    model = case.model(2, case.values(2, width, spread=0.8)).fit(case.data(X), states=states)
    assert_maximum(case, case.learned(model), truth, X, states, truth)
    assert model.n_parameters_ == n_free(case, truth)


@cases_with("name", one_of_several_parameters)
def test_a_shared_parameter_has_one_value(case, name):
    truth, wrong = (v | {name: v[name][0]} for v in (case.values(2), case.values(2, spread=0.8)))
    X, states = case.simulate(truth, 2, N_ROWS, [name])
    model = case.model(2, wrong, shared=[name]).fit(case.data(X), states=states)
    assert np.shape(case.learned(model)[name]) == np.shape(truth[name])
    assert_maximum(case, case.learned(model), truth, X, states, truth, [name])
    assert model.n_parameters_ == n_free(case, truth)


@cases_with("name", lambda case: case.values(2))
def test_a_fixed_parameter_keeps_its_value(case, name):
    (_, X, states), given = simulated(case), case.values(2, spread=0.8)
    model = case.model(2, given, fixed=[name]).fit(case.data(X), states=states)
    assert_array_equal(case.learned(model)[name], given[name])
    assert model.n_parameters_ == n_free(case, given, [name])
    if others := given.keys() - {name}:
        assert_maximum(case, case.learned(model), given, X, states, others)


@cases_with("value", lambda case: case.outside)
def test_a_value_outside_the_support_is_refused_with_its_row(case, value):
    values, X, _ = simulated(case)
    X = X.copy()
    X[137, 0] = value
    for call in case.model(2, values).score, case.model(2, values).fit, case.model(2).fit:
        with pytest.raises(ValueError, match=r"\b137\b"):
            call(case.data(X))


@cases(lambda case: case.can_sample)
def test_samples_follow_scipys_distribution(case):
    values, rng = case.values(2), np.random.default_rng(1)
    X, states = case.model(2, values).sample(4000, random_state=0)
    assert_allclose(np.mean(np.diff(states) != 0), 1 / 15, atol=0.015)
    for k in range(2):
        expected = case.draw(rng, 4000, **case.of_state(values, k))
        assert X.shape == expected.shape
        for direction in np.eye(X.shape[1])[0], np.arange(1, X.shape[1] + 1):
            pair = X[states == k] @ direction, expected @ direction
            assert stats.ks_2samp(*pair, method="asymp").pvalue > 1e-4


@cases(lambda case: case.has_mean)
def test_the_forecast_is_the_mean_of_scipys_distribution(case):
    (values, X, _), rng = simulated(case), np.random.default_rng(1)
    means = [case.draw(rng, 100_000, **case.of_state(values, k)).mean(axis=0) for k in range(2)]
    probs, mean = case.model(2, values).forecast(X, 3)
    assert_allclose(mean, probs @ means, rtol=0.02, atol=0.03)


@cases()
def test_a_stream_is_the_filter(case):
    values, X, _ = simulated(case)
    X, stream, parts = with_gaps(case, X), case.model(2, values).stream(), []
    log_prob, expected = hmmfast.filtered(*chain(2), case.log_densities(values, X, 2))
    for part in np.split(X, [1, 2, 40]):
        stream = pickle.loads(pickle.dumps(stream))
        parts.append(stream.update(case.data(part)))
    assert_allclose(np.vstack(parts), expected, atol=1e-10)
    assert_allclose(stream.log_prob, log_prob, rtol=1e-10)


def assert_twins(case, model, twin, tolerance=0):
    X = case.data(simulated(case)[1])
    assert twin.params_.keys() == model.params_.keys()
    for name, values in model.params_.items():
        assert_allclose(twin.params_[name], values, tolerance, tolerance, err_msg=name)
    assert_allclose(twin.transmat_, model.transmat_, tolerance, tolerance)
    assert_allclose(twin.bic(X), model.bic(X), tolerance)


@cases()
def test_pickle_copy_and_clone(case):
    model = trained(case)
    assert_twins(case, model, pickle.loads(pickle.dumps(model)))
    assert_twins(case, model, copy.deepcopy(model))
    assert_twins(case, model, clone(model).fit(case.data(simulated(case)[1]), LENGTHS))


@cases(lambda case: case.can_save)
def test_a_model_file_keeps_every_bit(case, tmp_path):
    trained(case).save(tmp_path / "m.json")
    assert_twins(case, trained(case), hmmfast.load(tmp_path / "m.json"))


@cases(lambda case: not case.can_save)
def test_a_users_family_is_not_saved(case, tmp_path):
    with pytest.raises(TypeError, match="pickle"):
        trained(case).save(tmp_path / "m.json")
    assert not list(tmp_path.iterdir())


@cases()
def test_dask_trains_alike(case):
    dask, on_dask = pytest.importorskip("dask"), pytest.importorskip("hmmfast.dask")
    data, options = case.data(simulated(case)[1]), {}
    if isinstance(data, dict):
        data["id"], options = np.repeat(range(len(LENGTHS)), LENGTHS), {"sequence_column": "id"}
        spread = pytest.importorskip("dask.dataframe").from_dict(data, npartitions=3)
    else:
        sequences = np.split(data, np.cumsum(LENGTHS)[:-1])
        spread = pytest.importorskip("dask.bag").from_sequence(sequences, npartitions=3)
    with dask.config.set(scheduler="synchronous"):
        model = on_dask.fit(clone(trained(case)), spread, **options)
    assert_twins(case, trained(case), model, 1e-5)


@cases(lambda case: isinstance(case, Scalar) and len(case.widths) > 1)
def test_a_scalar_family_serves_a_named_column(case):
    values, X, _ = simulated(case)
    start, trans = chain(2)
    table = {"other": np.zeros(N_ROWS), "speed": X[:, 0].copy()}
    model = HMM(2, {"speed": case.family(**values)}, trans, start=start)
    assert_allclose(model.score(table), case.model(2, values).score(X), rtol=1e-12)
    table["speed"][137] = case.outside[0]
    with pytest.raises(ValueError, match=r"(?s)(?=.*speed).*\b137\b"):
        model.score(table)


def test_a_users_family_with_a_distribution_samples_and_forecasts():
    class Complete(Exponential):
        def distribution(self):
            return stats.expon(scale=1 / self.rate)

    model = HMM(2, Complete(rate=[1, 0.1]), chain(2)[1], start=chain(2)[0])
    X, states = model.sample(6000, random_state=0)
    assert_allclose([X[states == k].mean() for k in range(2)], [1, 10], rtol=0.1)
    probs, mean = model.forecast(X, 2)
    assert_allclose(mean, probs @ [[1], [10]])


@pytest.mark.parametrize("size", [1e-6, 0.3, 14.5, 15, 2e4, 1e6])
def test_a_negative_binomial_keeps_its_digits_at_any_size(size):
    x = np.arange(40)
    ratios = (size + x[:-1]) / (x[:-1] + 1) * 7 / (size + 7)  # of each probability to the last
    expected = np.append(0, np.log(ratios).cumsum()) - size * np.log1p(7 / size)
    model = HMM(1, emissions.NegativeBinomial(7, size), [[1]])
    assert_allclose([model.score([count]) for count in x], expected, rtol=0, atol=1e-12)


def test_one_m_step_leaves_a_size_that_is_far_too_large():
    x = np.random.default_rng(0).negative_binomial(40, 40 / 48, 3000)
    far, near = (HMM(1, emissions.NegativeBinomial(8, size), [[1]]) for size in (9e5, 40))
    near.fit(x)
    far.set_params(n_iter=1).fit(x)
    assert_allclose(far.params_["size"], near.params_["size"], rtol=1e-3)
