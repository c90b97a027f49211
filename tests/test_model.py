"""hmmfast.HMM: tables, starts, transitions, fixed values, and its methods."""

import inspect
import json
import pickle
import tracemalloc

import numpy as np
import pytest
import textbooks
from families import Exponential
from models import levels
from numpy.testing import assert_allclose, assert_array_equal
from oracles import by_recursion
from scipy import sparse, stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold

import hmmfast
from hmmfast import HMM, hmm
from hmmfast.emissions import (
    Categorical,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
    StudentT,
    VonMises,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*n_iter")
START, TRANS = np.array([0.4, 0.6]), np.array([[0.9, 0.1], [0.2, 0.8]])
LENGTHS, NAMES = [120, 1, 79, 200], ["kim", "ada", "zoe", "bo"]
MOODS, MOOD_PROBS = ["busy", "calm", "wild"], np.array([[0.2, 0.7, 0.1], [0.3, 0.1, 0.6]])
LIBRARIES = ["dict", "pandas", "polars", "pyarrow"]


def given(transitions=TRANS, **settings):
    return HMM(2, Normal(mean=[0, 3], sd=[1, 2]), transitions, **{"start": START, **settings})


def normal_logs(X):
    return stats.norm.logpdf(X, [0, 3], [1, 2])


def mixed(**settings):
    """A family per column, with all its values."""
    families = {
        "speed": Normal(mean=[0, 3], sd=[1, 2]),
        "calls": Poisson(rate=[2, 7]),
        "mood": Categorical(probs=MOOD_PROBS, symbols=MOODS),
    }
    return HMM(2, families, TRANS, start=START, **settings)


def unset(**settings):
    return HMM(2, {"speed": Normal(), "calls": Poisson(), "mood": Categorical()}, **settings)


def _simulate():
    rng, states = np.random.default_rng(0), np.arange(400) // 16 % 2
    speed, calls = rng.normal(3 * states, 1 + states), rng.poisson(2 + 5 * states)
    mood = rng.multinomial(1, MOOD_PROBS[states]).argmax(axis=1)
    columns = {"mood": np.array(MOODS)[mood], "calls": calls, "speed": speed}
    logs = {
        "mood": np.log(MOOD_PROBS.T[mood]),
        "calls": stats.poisson.logpmf(calls[:, None], [2, 7]),
        "speed": normal_logs(speed[:, None]),
    }
    return columns | {"id": np.repeat(NAMES, LENGTHS)}, logs, states


TABLE, LOGS, STATES = _simulate()
X = TABLE["speed"][:, None]
# By time, so that each sequence is all over the table.
INTERLEAVED = np.concatenate([*map(np.arange, LENGTHS)]).argsort(kind="stable")


def table_of(library, columns):
    if library == "dict":
        return {name: np.array(values) for name, values in columns.items()}
    module = pytest.importorskip(library)
    lists = {name: np.asarray(values).tolist() for name, values in columns.items()}
    return module.table(lists) if library == "pyarrow" else module.DataFrame(lists)


def rows(chosen, table=TABLE):
    return {name: values[chosen] for name, values in table.items()}


def fitted_values(model):
    trans = sparse.csr_array(model.transmat_).toarray()
    values = {"start": model.startprob_, "trans": trans, **model.params_}
    return {name: np.array(v) for name, v in values.items()}


def assert_alike(model, other, tolerance=0):
    ours, theirs = fitted_values(model), fitted_values(other)
    assert ours.keys() == theirs.keys()
    for name, values in theirs.items():
        assert_allclose(ours[name], values, tolerance, tolerance, err_msg=name)


def test_a_model_with_all_its_values_needs_no_fit():
    model, truth = given(), by_recursion(np.log(START), np.log(TRANS), normal_logs(X))
    assert_allclose(model.score(X), truth.log_prob, rtol=1e-12)
    assert_allclose(model.score(X[:, 0]), truth.log_prob, rtol=1e-12)
    assert_allclose(model.predict_proba(X), truth.posteriors, atol=1e-11)
    assert_allclose(model.filter_proba(X), truth.filtered, atol=1e-11)
    assert_array_equal(model.predict(X), truth.best_path)
    assert_allclose(model.aic(X), 2 * 7 - 2 * truth.log_prob)
    assert_allclose(model.bic(X), np.log(400) * 7 - 2 * truth.log_prob)


def test_forecasts_streams_and_paths():
    model, truth = given(), by_recursion(np.log(START), np.log(TRANS), normal_logs(X))
    ahead = np.array([truth.filtered[-1] @ TRANS, truth.filtered[-1] @ TRANS @ TRANS])
    stream = model.stream()
    assert_allclose(np.vstack([*map(stream.update, np.split(X, 8))]), truth.filtered, atol=1e-11)
    for probs, mean in model.forecast(X, 2), stream.forecast(2):
        assert_allclose(probs, ahead)
        assert_allclose(mean, ahead @ [[0], [3]])
    expected = hmmfast.best_paths(START, TRANS, normal_logs(X), n=4)
    assert_allclose(model.best_paths(X, n=4).log_probs, expected.log_probs, rtol=1e-12)
    assert_array_equal(model.best_paths(X, n=4).paths, expected.paths)
    drawn = model.sample_paths(X, n=2000, random_state=0)
    assert_allclose(drawn.mean(axis=0), truth.posteriors[:, 1], atol=0.05)


def test_a_list_is_a_batch():
    sequences = np.split(X, np.cumsum(LENGTHS)[:-1])
    expected = hmmfast.score(START, TRANS, normal_logs(X), LENGTHS)
    assert_allclose(given().score_sequences(sequences), expected, rtol=1e-12)
    assert [*map(len, given().predict(sequences))] == LENGTHS
    assert_alike(HMM(2, Normal()).fit(sequences), HMM(2, Normal()).fit(X, LENGTHS), 1e-9)


@pytest.mark.parametrize("library", LIBRARIES)
def test_columns_are_independent_given_the_state(library):
    log_probs, probs = hmmfast.posteriors(START, TRANS, sum(LOGS.values()), LENGTHS)
    table = table_of(library, TABLE)
    assert_allclose(mixed().score_sequences(table, LENGTHS), log_probs, rtol=1e-12)
    assert_allclose(mixed().predict_proba(table, LENGTHS), probs, atol=1e-11)
    assert_alike(mixed(n_iter=2).fit(table, LENGTHS), mixed(n_iter=2).fit(TABLE, LENGTHS))


@pytest.mark.parametrize("library", LIBRARIES)
def test_null_is_missing_in_its_own_column(library):
    columns, log_emit = {}, 0
    for every, (name, logs) in enumerate(LOGS.items(), 3):
        gaps = np.arange(400) % every == 0
        null = np.nan if library == "dict" and name != "mood" else None
        columns[name] = np.where(gaps, null, TABLE[name])
        log_emit = log_emit + logs * ~gaps[:, None]
    expected = hmmfast.score(START, TRANS, log_emit)
    assert_allclose(mixed().score(table_of(library, columns)), expected, rtol=1e-12)


def test_pandas_own_types_are_read():
    types = {"mood": "category", "calls": "Int64", "speed": "Float64", "id": "string"}
    table = table_of("pandas", TABLE).astype(types).set_axis(np.arange(400)[::-1])
    table["mood"] = table["mood"].cat.reorder_categories(MOODS[::-1])
    assert_allclose(mixed(sequence_column="id").score(table), mixed().score(TABLE, LENGTHS))


@pytest.mark.parametrize("library", LIBRARIES)
def test_interleaved_sequences_give_results_in_the_tables_order(library):
    model, table = mixed(sequence_column="id", n_iter=2), table_of(library, rows(INTERLEAVED))
    problem = START, TRANS, sum(LOGS.values()), LENGTHS
    assert_allclose(model.score_sequences(table), hmmfast.score(*problem), rtol=1e-12)
    assert_array_equal(model.predict(table), hmmfast.viterbi(*problem).path[INTERLEAVED])
    for found, expected in [
        (model.predict_proba(table), hmmfast.posteriors(*problem).probs),
        (model.filter_proba(table), hmmfast.filtered(*problem).probs),
    ]:
        assert_allclose(found, expected[INTERLEAVED], atol=1e-11)
    labels, weights = np.where(np.arange(400) % 7, -1, STATES), [1, 2, 3, 4]
    model.fit(table, states=labels[INTERLEAVED], sample_weight=weights)
    expected = mixed(n_iter=2).fit(TABLE, LENGTHS, states=labels, sample_weight=weights)
    assert_alike(model, expected, 1e-10)


def test_a_default_fit_of_a_table(tmp_path):
    model = unset(sequence_column="id").fit(TABLE)
    assert model.params_.keys() == {"speed.mean", "speed.sd", "calls.rate", "mood.probs"}
    assert_allclose(model.params_["speed.mean"], [0, 3], atol=0.35)
    assert_allclose(model.params_["calls.rate"], [2, 7], atol=0.6)
    assert_allclose(model.params_["mood.probs"], MOOD_PROBS, atol=0.1)  # in sorted order
    assert (model.converged_, model.n_parameters_) == (True, 1 + 2 + 4 + 2 + 4)
    assert_allclose(model.log_likelihood_, model.score(TABLE), atol=0.01)
    model.save(tmp_path / "m.json")
    assert json.loads((tmp_path / "m.json").read_text())["format"] == 2
    for twin in hmmfast.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model)):
        assert_alike(twin, model)
        assert twin.bic(rows(INTERLEAVED)) == pytest.approx(model.bic(TABLE), rel=1e-12)


def test_a_vector_family_takes_a_tuple_of_columns():
    mean, cov = np.array([[0, 2], [3, 7]]), np.array([np.eye(2), [[4, 1], [1, 7]]])
    model = HMM(2, {("speed", "calls"): MultivariateNormal(mean=mean, cov=cov)}, TRANS, start=START)
    pairs = np.column_stack([TABLE["speed"], TABLE["calls"]])
    logs = [stats.multivariate_normal.logpdf(pairs, mean[k], cov[k]) for k in range(2)]
    assert_allclose(model.score(TABLE), hmmfast.score(START, TRANS, np.transpose(logs)))


def test_a_lone_family_takes_text():
    numbers = np.searchsorted(MOODS, TABLE["mood"])
    assert_alike(HMM(2, Categorical()).fit(TABLE["mood"]), HMM(2, Categorical()).fit(numbers))


def test_the_sample_of_a_table_is_a_table():
    table, states = mixed().sample(5000, random_state=0)
    assert table.keys() == {"speed", "calls", "mood"}
    for k in range(2):
        own = rows(states == k, table)
        assert_allclose([own["speed"].mean(), own["calls"].mean()], [3 * k, 2 + 5 * k], atol=0.25)
        assert_allclose([np.mean(own["mood"] == mood) for mood in MOODS], MOOD_PROBS[k], atol=0.04)
    np.testing.assert_equal(mixed().sample(5000, random_state=0), (table, states))


def test_iterations_from_given_values_are_the_textbooks():
    for n_iter in 1, 2, 30:
        minus_log_prob, rates, start, leaving = textbooks.EARTHQUAKE_TABLES[2][n_iter]
        settings = {"start": [0.5, 0.5], "n_iter": n_iter, "tol": -np.inf}
        model = HMM(2, Poisson(rate=[10, 30]), [[0.9, 0.1], [0.1, 0.9]], **settings)
        model.fit(textbooks.EARTHQUAKES)
        assert_allclose(model.log_likelihood_, -minus_log_prob, atol=1e-5, rtol=0)
        assert_allclose(model.params_["rate"], rates, atol=1e-3)
        assert_allclose(model.startprob_[0], start, atol=1e-5)
        assert_allclose(1 - model.transmat_.diagonal(), leaving, atol=1e-5)
        assert not model.converged_


@pytest.mark.parametrize("start", ["stationary", "auto"])
@pytest.mark.parametrize("values", [{}, {"rate": [10, 20, 30]}], ids=str)
def test_a_stationary_start_is_part_of_the_likelihood(start, values):
    """Resetting the start after each iteration would end at -329.6181."""
    model = HMM(3, Poisson(**values), start=start).fit(textbooks.EARTHQUAKES)
    assert_allclose(model.log_likelihood_, -329.4602763, atol=0.01, rtol=0)
    assert_allclose(model.params_["rate"], [13.146, 19.721, 29.714], atol=0.1)
    assert_allclose(model.startprob_ @ model.transmat_, model.startprob_, atol=1e-10)
    assert model.n_parameters_ == 9


def test_a_stationary_start_follows_given_transitions():
    expected = hmmfast.score([2 / 3, 1 / 3], TRANS, normal_logs(X))
    assert_allclose(given(start="stationary").score(X), expected, rtol=1e-12)


def test_a_free_start_is_pure_maximum_likelihood():
    model = HMM(3, Poisson(), start="free").fit(textbooks.EARTHQUAKES)
    assert_allclose(model.log_likelihood_, -328.52748, atol=0.01, rtol=0)
    assert_allclose(model.startprob_, [1, 0, 0], atol=0.01)
    assert model.n_parameters_ == 11


def test_the_start_of_several_sequences_gets_one_pseudo_observation():
    model = HMM(2, Normal()).fit(levels([0, 50, 50, 50], stay=10, n_rows=120)[0], [40] * 3)
    assert_allclose(model.startprob_, np.array([3 + 0.25, 0.75]) / 4, rtol=1e-6)
    assert model.n_parameters_ == 7


@pytest.mark.parametrize("from_values", [False, True])
def test_heavy_tailed_returns(shared_data, from_values):
    case = json.loads((shared_data / "analyses.json").read_text())["cases"]["sp500_student_t"]
    returns = np.loadtxt(shared_data / case["data"], skiprows=1)
    best = {name: case["params"][name] for name in ("loc", "scale", "df")}
    at_best = HMM(2, StudentT(**best), case["params"]["transmat"], start="stationary")
    assert_allclose(at_best.score(returns), case["loglik"], atol=1e-5, rtol=0)
    family = StudentT(loc=[0, 0], scale=[0.5, 1], df=[8, 8]) if from_values else StudentT()
    model = HMM(2, family, start="stationary").fit(returns)
    assert_allclose(model.log_likelihood_, case["loglik"], atol=0.01, rtol=0)
    assert model.n_parameters_ == case["df"]
    for name, values in best.items():
        assert_allclose((model.params_[name] - values) / case["se"][name], 0, atol=0.1)


@pytest.mark.parametrize("name", ["start", "transitions", "speed.sd", "mood.probs"])
def test_only_what_is_fixed_stays(name):
    before = {"start": START, "trans": TRANS, "speed.sd": [1, 2], "mood.probs": MOOD_PROBS}
    model = mixed(fixed=[name]).fit(TABLE, LENGTHS)
    kept = [key for key, v in before.items() if np.array_equal(fitted_values(model)[key], v)]
    assert kept == [name.removesuffix("itions")]
    assert model.n_parameters_ == 13 - {"start": 1, "mood.probs": 4}.get(name, 2)


def test_nan_among_fixed_values_is_free():
    Y, states = levels([1, 30])
    model = HMM(2, Normal(mean=[0, np.nan]), fixed=["mean"], start="free").fit(Y)
    assert model.params_["mean"][0] == 0
    assert_allclose(model.params_["mean"][1], Y[states == 1].mean())
    assert_allclose(model.params_["sd"] ** 2, [np.mean(Y[states == 0] ** 2), Y[states == 1].var()])
    assert model.n_parameters_ == 6


def test_nan_among_fixed_transitions_shares_what_is_left():
    Y, _ = levels([0, 30, 60, 0, 60, 0, 60], stay=10, n_rows=700)
    trans = np.full((3, 3), np.nan)
    trans[0, 0] = 0.7
    model = HMM(3, Normal(mean=[0, 30, 60]), trans, start="free", fixed=["transitions"]).fit(Y)
    assert_allclose(model.transmat_[0], [0.7, 0.1, 0.2], atol=1e-4)
    assert_allclose(model.transmat_[1], [0, 0.9, 0.1], atol=1e-4)
    assert model.n_parameters_ == 2 + 5 + 6


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix])
def test_zeros_among_the_transitions_stay_zero(form):
    Y, _ = levels([40, 0, 20], n_rows=150)
    trans = form(np.array([[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]))
    model = HMM(3, Normal(), trans, start=[1, 0, 0]).fit(Y)
    found = fitted_values(model)["trans"]
    assert sparse.issparse(model.transmat_) == sparse.issparse(trans)
    assert_allclose(found, [[0.98, 0.02, 0], [0, 0.98, 0.02], [0, 0, 1]], rtol=1e-3)
    assert_allclose(model.params_["mean"], [40, 0, 20], atol=0.4)
    assert model.n_parameters_ == 2 + 6


def test_a_chain_that_never_returns_gets_a_free_start():
    model = HMM(2, Normal(), [[0.9, 0.1], [0, 1]]).fit(levels([9, 0], n_rows=100)[0])
    assert_allclose(model.startprob_, [0.75, 0.25], atol=1e-3)
    assert_allclose(model.params_["mean"], [9, 0], atol=0.4)


def test_known_states_are_counted():
    model = HMM(2, Normal(), start="free").fit(X, states=1 - STATES)
    assert_allclose(model.params_["mean"], [X[k == STATES].mean() for k in (1, 0)])
    assert_allclose(model.params_["sd"], [X[k == STATES].std() for k in (1, 0)])
    assert_allclose(model.transmat_.diagonal(), [180 / 192, 195 / 207], atol=1e-4)


def test_a_weight_of_two_is_the_sequence_twice():
    first, second = X[:150], X[150:]
    weighted = given(n_iter=3).fit([first, second, 9 * first], sample_weight=[2, 1, 0])
    assert_alike(weighted, given(n_iter=3).fit([first, first, second]), 1e-10)


def test_dask_takes_known_states_and_weights():
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    on_dask = pytest.importorskip("hmmfast.dask")
    labels, weights = np.where(np.arange(400) % 7, -1, STATES), [1.0, 2, 3, 4]
    columns = TABLE | {"label": labels, "weight": np.repeat(weights, LENGTHS)}
    options = {"sequence_column": "id", "states": "label", "sample_weight": "weight"}
    with dask.config.set(scheduler="synchronous"):
        frame = dd.from_dict(rows(INTERLEAVED, columns), npartitions=3)
        model = on_dask.fit(mixed(n_iter=3), frame, **options)
        scores = on_dask.score_sequences(model, frame, sequence_column="id").compute()
    expected = mixed(n_iter=3).fit(TABLE, LENGTHS, states=labels, sample_weight=weights)
    assert_alike(model, expected, 1e-9)
    assert_allclose(scores[NAMES], expected.score_sequences(TABLE, LENGTHS))


@pytest.mark.parametrize("seed", range(3))
def test_five_levels_are_found_in_order(seed):
    Y, states = levels([15, 0, 20, 5, 10], n_rows=1500)
    model = HMM(5, Normal(), random_state=seed, n_iter=100).fit(Y)
    assert np.mean(model.predict(Y) == np.array([3, 0, 4, 1, 2])[states]) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_angles_are_ordered_by_concentration(seed):
    angles = np.random.default_rng(0).vonmises(2 - 3 * STATES, 2 + 18 * STATES)
    model = HMM(2, VonMises(), random_state=seed).fit(angles)
    assert_allclose(model.params_["mean"], [2, -1], atol=0.2)


@pytest.mark.parametrize(("unit", "offset"), [(1e-8, 0), (-1e6, 0), (1, 1e8)])
def test_a_default_fit_ignores_unit_sign_and_offset(unit, offset):
    plain, moved = (HMM(2, Normal()).fit(Y) for Y in (X, unit * X + offset))
    assert_allclose(moved.log_likelihood_ + 400 * np.log(abs(unit)), plain.log_likelihood_, 0, 0.01)


def test_threads_and_repetition_change_no_bit():
    table = mixed().sample(20_000, random_state=0)[0]
    one = unset(n_threads=1).fit(table)
    assert_alike(unset(n_threads=2).fit(table), one)
    assert_alike(unset().fit(table).fit(table), one)


def test_each_of_many_fits_is_the_lone_fit():
    tables = [rows(slice(0, 150)), rows(slice(150, 400))]
    for fit, table in zip(hmmfast.fit_each(unset(), tables), tables, strict=True):
        assert_alike(fit, unset().fit(table), 1e-6)


@pytest.mark.footprint
def test_a_users_family_is_evaluated_a_block_at_a_time():
    Y, even = np.random.default_rng(0).exponential(size=(1_000_000, 1)), np.full(16, 1 / 16)
    model = HMM(16, Exponential(rate=np.ones(16)), [even] * 16, start=even)
    tracemalloc.start()
    log_prob, peak = model.score(Y), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(log_prob, -Y.sum())
    assert peak < 16 * Y.nbytes / 2


def test_fit_leaves_its_arguments_alone():
    trans = TRANS.copy()
    model = given(trans).fit(X)
    assert_array_equal(trans, TRANS)
    assert not hasattr(clone(unset().fit(TABLE)), "params_")
    assert clone(model).score(X) == given().score(X) < model.score(X)


def test_grid_search_chooses_the_number_of_states():
    search = GridSearchCV(
        HMM(1, Normal()), {"n_states": [1, 2, 3]}, cv=KFold(2), error_score="raise"
    )
    best = search.fit(levels([0, 5, 10])[0]).best_estimator_
    assert_allclose(best.params_["mean"], [0, 5, 10], atol=0.3)


def test_models_of_either_kind_are_scored_together():
    models = [given(), HMM(3, StudentT(), n_iter=3).fit(X), hmm.GaussianHMM(2).fit(X)]
    expected = np.column_stack([model.score_sequences(X, LENGTHS) for model in models])
    assert_allclose(hmmfast.score_models(models, X, LENGTHS), expected, rtol=1e-12)
    scores = hmmfast.score_models([mixed(), mixed()], TABLE, LENGTHS)
    assert_allclose(scores[:, 1], hmmfast.score(START, TRANS, sum(LOGS.values()), LENGTHS))


def changed(name, value, row=37):
    column = TABLE[name].copy()
    column[row] = value
    return TABLE | {name: column}


BAD_TABLES = {
    "an absent column": ({"speed": TABLE["speed"], "mood": TABLE["mood"]}, "calls"),
    "an unknown symbol": (changed("mood", "glum"), r"(?=.*glum)(?=.*mood).*\b37\b"),
    "a negative count": (changed("calls", -3), r"(?=.*calls).*\b37\b"),
    "an infinite value": (changed("speed", np.inf), r"(?=.*speed).*\b37\b"),
    "text for numbers": (TABLE | {"speed": TABLE["mood"]}, "speed"),
    "unequal columns": (TABLE | {"calls": TABLE["calls"][1:]}, "calls|length"),
}


@pytest.mark.parametrize(("table", "message"), BAD_TABLES.values(), ids=BAD_TABLES)
def test_bad_data_are_refused_and_change_nothing(table, message):
    model = mixed(n_iter=2).fit(TABLE)
    history = list(model.monitor_.history)
    for call in model.score, model.predict, model.fit:
        with pytest.raises(ValueError, match=f"(?s){message}"):
            call(table)
    assert_alike(model, mixed(n_iter=2).fit(TABLE))
    assert list(model.monitor_.history) == history


def test_an_error_names_the_row_of_the_table_as_it_was_given():
    table = rows(INTERLEAVED)
    table["calls"][37] = -3
    model = unset(sequence_column="id")
    with pytest.raises(ValueError, match=r"row 37\b"):
        model.fit(table)
    assert not hasattr(model, "params_")


BAD_MODELS = {
    "an unknown fixed name": (lambda: given(fixed=["rate"]), "rate"),
    "an unknown shared name": (lambda: HMM(2, Normal(shared=["rate"])), "rate"),
    "an unknown start": (lambda: given(start="even"), "start"),
    "a start that is too long": (lambda: given(start=[0.2, 0.3, 0.5]), "start"),
    "a start that is too heavy": (lambda: given(start=[0.9, 0.9]), "start"),
    "a row that is too heavy": (lambda: given([[0.9, 0.9], [0.5, 0.5]]), "trans"),
    "transitions that are too many": (lambda: given(np.eye(3)), "trans"),
    "values for three states": (lambda: HMM(2, Normal(mean=[0, 1, 2])), "mean"),
    "a negative deviation": (lambda: HMM(2, Normal(sd=[1, -1])), "sd"),
    "no states": (lambda: HMM(0, Normal()), "n_states"),
    "no starts": (lambda: HMM(2, Normal(), n_init=0), "n_init"),
    "the wrong family": (lambda: HMM(2, Gamma()), rf"\b{np.argmax(X < 0)}\b"),
}


@pytest.mark.parametrize(("make", "message"), BAD_MODELS.values(), ids=BAD_MODELS)
def test_a_bad_model_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make().fit(X)


def test_other_mistakes():
    with pytest.raises(ValueError, match="fit"):
        HMM(2, Normal(mean=[0, 3])).score(X)
    with pytest.raises(ValueError, match="animal"):
        mixed(sequence_column="animal").score(TABLE)
    with pytest.raises(ValueError, match="lengths"):
        given().score(X, [399])
    with pytest.raises((TypeError, ValueError), match=r"table|column"):
        mixed().score(X)
    with pytest.raises(ValueError, match=r"step 1\b"):
        given(np.eye(2)).fit(X[:3], states=[0, 1, 1])


def test_a_fit_imports_nothing_slow(python):
    code = """
        import sys
        import numpy as np
        from hmmfast import HMM
        from hmmfast.emissions import Normal

        X = np.random.default_rng(0).normal(np.repeat([0, 5, 0, 5], 50))
        HMM(2, Normal()).fit(X).predict(X)
        HMM(2, {"x": Normal()}).fit({"x": X})
        slow = "sklearn", "scipy.stats", "scipy.optimize", "pandas", "polars", "pyarrow"
        print(*[name for name in slow if name in sys.modules])
    """
    assert python(code=code).split() == []


def test_help_shows_a_family_s_parameters():
    assert str(inspect.signature(Normal)).startswith("(mean=None, sd=None, *, shared=()")
