"""Durations and Rates stay exact at their extremes."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from regressions import SETUPS, Durations, Plain, Rates, Setup, fitted_values, rows
from scipy import stats

from hmmfast import HMM, transitions
from hmmfast.emissions import Binomial, NegativeBinomial, Normal, Poisson

pytestmark = pytest.mark.filterwarnings("error")


def staying(stays, gap=30.0):
    """Rows that leave no doubt about their states, and those."""
    states = (np.arange(len(stays)) % 2).repeat(stays)
    y = np.random.default_rng(0).normal(gap * states)
    return {"y": y, "a": y}, states


@pytest.mark.parametrize("family", ["Poisson", "NegativeBinomial"])
@pytest.mark.parametrize("start", ["given", "stationary"])
@pytest.mark.parametrize("gap", [2, 30])
def test_stays_far_longer_than_expected_are_exact(family, start, gap):
    setup = Setup(Plain(), moves=Durations(family), start=start)
    values = setup.values | {"y.mean": np.array([0, gap])}
    model, (table, states) = setup.model(values), staying([150, 3, 4, 200, 2, 90], gap)
    expected, stream = setup.score(table, values), model.stream()
    assert_allclose(model.score(table), expected, rtol=1e-11)
    probs = [stream.update(rows(table, slice(n, n + 50))) for n in range(0, 450, 50)]
    assert_allclose(stream.log_prob, expected, rtol=1e-11)
    assert_allclose(np.vstack(probs), model.filter_proba(table), atol=1e-9)
    assert_allclose(model.set_params(n_iter=0).fit(table).log_likelihood_, expected, rtol=1e-11)
    if gap == 30:
        log_prob, path = model.decode(table)
        assert_array_equal(path, states)
        assert_allclose(log_prob, expected, rtol=1e-11)


def test_the_rounding_of_a_density_is_not_taken_for_its_tail():
    """At such a size, which fits of Poisson stays reach, SciPy's terms add up to 1 − 1e-9."""

    class Rounded(NegativeBinomial):
        def log_density(self, x):
            return stats.nbinom.logpmf(x, self.size, self.size / (self.size + self.mean))

    setup, table = Setup(Plain(), moves=Durations("NegativeBinomial")), staying([5, 300], 100)[0]
    own = {"y.mean": [0, 100], "durations.mean": [1, 23], "durations.size": [7e5, 7e5]}
    values = setup.values | {key: np.array(pair) for key, pair in own.items()}
    assert_allclose(setup.model(values).score(table), setup.score(table, values), rtol=1e-9)
    found, expected = (
        HMM(2, Normal([0, 100], 1), transitions.Durations(family([1, 23], 7e5), 1 - np.eye(2)))
        for family in (Rounded, NegativeBinomial)
    )
    assert_allclose(found.score(table["y"]), expected.score(table["y"]), rtol=1e-9)


def test_long_stays_are_learnt_from_a_start_with_short_ones():
    setup = Setup(Plain(), moves=Durations())
    table = staying([201, 3, 181, 5, 191, 1], 100)[0]
    for model in setup.model(setup.values | {"y.mean": [0, 100]}), setup.model({}, n_init=2):
        assert_allclose(model.fit(table).params_["durations.rate"], [190, 3], rtol=0.1)
        assert_allclose(model.log_likelihood_, setup.score(table, fitted_values(model)), rtol=1e-11)


def test_an_e_step_takes_more_ages_than_the_last_one_reached_if_it_needs_them():
    """Under the first means no stay is long. The M-steps then part the states."""
    setup = Setup(Plain(), moves=Durations("NegativeBinomial"))
    table = staying([90, 4, 70, 6, 110, 3], 5)[0]
    model = setup.model(setup.values | {"y.mean": [0.1, 0.2]}).fit(table)
    assert model.params_["durations.mean"].max() > 50
    assert_allclose(model.log_likelihood_, setup.score(table, fitted_values(model)), rtol=1e-11)


def test_a_state_with_long_stays_survives_iterations_in_which_it_is_unused():
    """Far below the mode a stay all but never ends, which must not rule out getting there."""
    short = np.tile([-3.0, -3, 3, 3], 100)
    x = np.r_[short, np.zeros(300), short] + np.random.default_rng(0).normal(size=1100)
    stays = transitions.Durations(Poisson([1, 1, 300]), (1 - np.eye(3)) / 2)
    model = HMM(3, Normal([-0.3, 0.3, 1], [1, 1, 1]), stays, start=[0.5, 0.5, 0])
    history = list(model.fit(x).monitor_.history)
    assert_array_equal(model.predict(x)[405:695], 2)
    with pytest.warns(match="n_iter"):
        assert_allclose(model.set_params(n_iter=4).fit(x).score(x), history[4], rtol=1e-12)


def test_a_stay_that_the_family_rules_out_is_impossible():
    stays = transitions.Durations(Binomial([0.5, 0.5], trials=3), [[0, 1], [1, 0]])
    model = HMM(2, Binomial([0, 1], trials=1), stays, start=[1, 0])
    assert_allclose(model.score([0, 0, 0, 0, 1, 1]), np.log(1 / 8 * 7 / 8))
    assert model.score([0, 0, 0, 0, 0, 1]) == -np.inf
    with pytest.raises(ValueError, match="step 4"):
        model.predict([0, 0, 0, 0, 0, 1])


@pytest.mark.parametrize("rate", [5, 6000, None])
def test_stays_beyond_the_limit_are_refused(rate):
    model = HMM(
        2, Normal([0, 1e3], 1), transitions.Durations(Poisson(rate), [[0, 1], [1, 0]]), n_init=1
    )
    y = staying([4500, 10], 1e3)[0]["y"]
    with pytest.raises(ValueError, match="more than 4096 steps"):
        model.set_params(n_threads=1).score(y) if rate else model.fit(y)


@pytest.mark.parametrize("start", [[1, 0], "stationary"])
def test_drawn_stays_have_their_distribution(start):
    """In equilibrium, the first stay has r more steps with a probability ∝ P(draw ≥ r)."""
    stays = transitions.Durations(Poisson([3, 9]), [[0, 1], [1, 0]])
    model, rng = HMM(2, Normal([0, 1], 1), stays, start=start), np.random.default_rng(0)
    states = model.sample(200_000, random_state=rng)[1]
    ends = np.flatnonzero(np.diff(states))
    for state, rate in enumerate([3, 9]):
        draws = (np.diff(ends) - 1)[states[ends[1:]] == state]
        assert_allclose(
            np.bincount(draws)[:12] / len(draws), stats.poisson(rate).pmf(range(12)), atol=0.015
        )
    firsts = [model.sample(14, random_state=rng, currstate=0)[1].argmax() - 1 for _ in range(1500)]
    assert_allclose(np.mean(firsts), 3 if start == [1, 0] else 15 / 8, atol=0.15)


def test_a_sample_whose_stays_may_pass_the_limit_is_refused():
    stays = transitions.Durations(Poisson([3, 4000]), [[0, 1], [1, 0]])
    model = HMM(2, Normal([0, 1], 1), stays, start=[0, 1])
    assert_array_equal(model.sample(3000)[1], 1)
    with pytest.raises(ValueError, match="more than 4096 steps"):
        model.sample(5000)


def test_the_long_run_weighs_states_by_their_stays():
    model = Setup(Plain(), moves=Durations()).model()
    assert_allclose(model.get_stationary_distribution(), [4 / 11, 7 / 11])


#: Equal rates along a line make Q defective.
LINE = np.array([[-0.3, 0.3, 0], [0, -0.3, 0.3], [0, 0, 0]])
STIFF = np.array([[-1e3, 1e3, 0], [500, -500.001, 1e-3], [2e-3, 0, -2e-3]])


@pytest.mark.parametrize("rates", [SETUPS["Rates, given"].values["transitions.rates"], LINE, STIFF])
def test_gaps_of_any_size(rates, isa):
    setup = SETUPS["Rates, given"]
    values = setup.values | {"transitions.rates": rates}
    table = setup.simulate(7) | {"time": np.cumsum([0, 0, 1e-12, 1e-3, 0, 7, 300])}
    model = setup.model(values)
    assert_allclose(model.score(table), setup.score(table, values), rtol=1e-10)
    assert_allclose(model.predict_proba(table), setup.paths(table, values).probs(), atol=1e-9)
    for gap in 1e9, 1e100:
        inputs = {"time": [gap]}
        assert_allclose(model.forecast(table, inputs=inputs).probs[0] @ rates, 0, atol=1e-9)


def test_a_move_that_takes_many_steps_keeps_its_digits():
    rates = np.eye(6, k=1)
    model = HMM(
        6, {"y": Normal(100 * np.arange(6), 1)}, transitions.Rates("t", rates), start=np.eye(6)[0]
    )
    for gap in 1e-9, 1, 300:
        expected = stats.poisson.logpmf(4, gap) + 2 * stats.norm.logpdf(0)
        assert_allclose(model.score({"y": [0, 400], "t": [0, gap]}), expected, rtol=1e-11)


def test_a_defective_q_is_learnt_from_panels():
    setup = Setup(Plain(), moves=Rates(), n_states=3)
    setup.values |= {
        "transitions.rates": LINE,
        "startprob": np.eye(3)[0],
        "y.mean": np.array([0, 5, 10]),
    }
    rng, times = np.random.default_rng(0), np.cumsum([0, 1, 0, 3, 0.5, 4])
    states = (rng.exponential(1 / 0.3, (400, 2, 1)).cumsum(axis=1) < times).sum(axis=1).ravel()
    table = {"y": rng.normal(5 * states), "time": np.tile(times, 400)}
    model = setup.model(fixed=["start"]).fit(table, [6] * 400)
    rates, errors = model.params_["transitions.rates"], model.stderr_["transitions.rates"]
    assert (np.abs(rates - LINE) <= 3 * errors).all()
    assert errors.max() < 0.03


DATES = np.datetime64("2024-02-27T06") + np.timedelta64(6, "h") * np.array([0, 1, 1, 8, 30])


def forms_of_dates(library):
    if library == "numpy":
        return [
            DATES,
            DATES.astype("M8[ns]"),
            DATES - DATES[0],
            DATES.tolist(),
            (DATES - DATES[0]).tolist(),
        ]
    module = pytest.importorskip(library)
    zone = datetime.timezone(datetime.timedelta(hours=2))
    lists = DATES.tolist(), [date.replace(tzinfo=zone) for date in DATES.tolist()]
    return [*map(module.array if library == "pyarrow" else module.Series, lists)]


@pytest.mark.parametrize("library", ["numpy", "pandas", "polars", "pyarrow"])
def test_dates_count_in_days(library):
    setup = SETUPS["Rates, stationary"]
    table = setup.simulate(5) | {"time": np.array([0, 0.25, 0.25, 2, 7.5])}
    for dates in forms_of_dates(library):
        assert_allclose(setup.model().score(table | {"time": dates}), setup.score(table))


def test_dask_reads_dates():
    dask, pd = pytest.importorskip("dask"), pytest.importorskip("pandas")
    dd, on_dask = pytest.importorskip("dask.dataframe"), pytest.importorskip("hmmfast.dask")
    model = SETUPS["Rates, stationary"].model(sequence_column="id")
    frame = pd.DataFrame({"y": np.arange(5.0), "time": DATES, "id": 0})
    scores = on_dask.score_sequences(model, dd.from_pandas(frame, 2))
    assert_allclose(dask.compute(scores, scheduler="synchronous")[0], model.score(frame))


@pytest.mark.parametrize("rate", [1e3, 1e15, 1e140])
def test_fast_rates_reach_equilibrium_in_one_unit_of_time(rate):
    model = HMM(2, {"y": Normal([0, 3], 1)}, transitions.Rates("t", [[0, rate], [3 * rate, 0]]))
    table = model.summary().table
    assert_allclose(table["estimate"][table["parameter"] == "transmat"], [0.75, 0.25] * 2)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_time_changes_only_the_rates(unit):
    setup = Setup(Plain(), moves=Rates(), start="stationary")
    table = setup.simulate(300)
    model, other = (setup.model({}).fit(table | {"time": u * table["time"]}) for u in (1, unit))
    for ours, theirs in (other.params_, model.params_), (other.stderr_, model.stderr_):
        assert_allclose(unit * ours["transitions.rates"], theirs["transitions.rates"], rtol=1e-3)
