"""Inputs, lags, stays and times that make no sense are refused by their cause."""

import numpy as np
import pytest
from regressions import SETUPS, rows
from scipy import sparse

from hmmfast import HMM, DataError, fit_each
from hmmfast import emissions as e
from hmmfast.transitions import Durations, Logit, Rates

pytestmark = pytest.mark.filterwarnings("error")
TABLE = SETUPS["Bernoulli"].simulate(200)
A, B = TABLE["a"], TABLE["b"]


def fit(family=None, transitions=None, n_states=2, **columns):
    return HMM(n_states, {"y": family or e.Bernoulli()}, transitions).fit(TABLE | columns)


def put(name, value, row=7):
    return {name: np.where(np.arange(200) == row, value, TABLE[name])}


def forecast(name, table=TABLE, **options):
    return SETUPS[name].model().forecast(table, **options)


AHEAD = rows(TABLE, slice(3))
REFUSED = {
    "lags must be": lambda: e.Normal(lags=-1),
    "skip must be": lambda: e.Normal(skip=1.5),
    "penalty must be": lambda: e.Poisson(inputs=["a"], penalty=-1),
    "names the column 'a' twice": lambda: e.Normal(inputs=["a", "a"]),
    "inputs must name columns": lambda: e.Normal(inputs=A),
    "VonMises takes no inputs": lambda: e.VonMises(inputs=["a"]),
    "centred=True is for Normal": lambda: e.Poisson(lags=1, centred=True),
    "centred=True is for lags": lambda: e.Normal(lags=1, inputs=["a"], centred=True),
    "shared names 'lags'": lambda: e.Normal(inputs=["a"], shared=["lags"]),
    r"takes the parameters \['coef', 'sd'\]": lambda: e.Normal(mean=[0, 1], lags=1),
    "ZeroInflated takes no family with inputs": lambda: e.ZeroInflated(e.Poisson(lags=1)),
    "ZeroInflated takes no family with .*centred": lambda: e.ZeroInflated(
        e.Normal(lags=1, centred=True)
    ),
    "Durations takes a family of counts": lambda: Durations(e.Gamma()),
    "without inputs": lambda: Durations(e.Poisson(inputs=["a"])),
    "time must name one column": lambda: Rates(["a", "b"]),
    r"y.coef must have shape \(2, 2\)": lambda: fit(e.Normal([0, 1], lags=1)),
    "same in all states": lambda: fit(e.Normal([[0, 1], [0, 2]], lags=1, shared=["lags"])),
    "0 for staying": lambda: fit(None, Logit(["a"], np.ones((2, 2, 2)))),
    r"coef must have shape \(2, 2, 2\)": lambda: fit(None, Logit(["a"], np.zeros((2, 2)))),
    "rates must be from 0": lambda: fit(None, Rates("time", [[0, -1], [1, 0]])),
    "diagonal of transitions": lambda: fit(None, Durations(e.Poisson(), np.full((2, 2), 0.5))),
    "at least 2 states": lambda: fit(None, Durations(e.Poisson()), 1),
    "works with a dense matrix": lambda: fit(
        e.Normal(lags=1, centred=True), Durations(e.Poisson())
    ),
    "with a dense matrix": lambda: fit(e.Normal(lags=1, centred=True), sparse.eye(2).tocsr()),
    "histories": lambda: fit(e.Normal(lags=20, centred=True)),
    "can't be its own input": lambda: fit(e.Normal(inputs=["y"])),
    "has no column 'c'": lambda: fit(e.Normal(inputs=["c"])),
    "must be a table": lambda: HMM(2, e.Normal(), Logit(["a"])).fit(A),
    "Column 'a' must hold numbers": lambda: fit(None, Logit(["a"]), a=A.astype(str)),
    r"\['a', 'b', 'z'\] are collinear": lambda: fit(e.Bernoulli(inputs=[*"abnz"]), z=A - 2 * B + 1),
    r"\['a', 'b'\] are collinear": lambda: fit(None, Logit(["a", "b"]), b=3 * A),
    r"\['a'\] is constant": lambda: fit(e.Normal(inputs=["a"]), a=0 * A + 0.1),
    r"\['lag 1', 'a'\] are collinear": lambda: fit(
        e.Normal(lags=1, inputs=["a"]), y=A, a=np.roll(A, 1)
    ),
    "never observed in a row that has": lambda: fit(e.Normal(lags=200)),
    "'y' of X is never observed": lambda: fit(e.Normal(inputs=["a"]), a=A * np.nan),
    "is not skipped": lambda: fit(e.Normal(skip=200)),
    "No time passes": lambda: fit(None, Rates("time"), time=0 * A),
    "needs inputs": lambda: forecast("Bernoulli"),
    "takes no inputs": lambda: forecast("centred", inputs=AHEAD),
    "inputs has 3 rows, but there are 2": lambda: forecast("Bernoulli", n_steps=2, inputs=AHEAD),
    "inputs lists 2 tables": lambda: forecast("Bernoulli", inputs=[AHEAD] * 2),
    "inputs has no column 'b'": lambda: forecast("Bernoulli", inputs={"a": A}),
    "inputs must be a table": lambda: forecast("Bernoulli", inputs=A),
    r"inputs\['a'\] must be finite": lambda: forecast("Bernoulli", inputs=TABLE | put("a", np.nan)),
    "needs the last 2": lambda: forecast("centred", TABLE | put("y", np.nan, 198)),
    "must not go backwards": lambda: forecast("Rates, given", inputs=AHEAD),
    "q must be": lambda: forecast("centred").quantile(1),
    "kind must be": lambda: SETUPS["centred"].model().pseudo_residuals(TABLE, "deviance"),
    "currstate must be": lambda: SETUPS["Durations, given"].model().sample(3, currstate=3),
    "Counts must be": lambda: HMM(1, e.Binomial([0.5], trials="n"), [[1]]).sample(
        inputs={"n": [2.5]}
    ),
    "grown too large": lambda: HMM(1, e.Poisson([[1, 1]], lags=1), [[1]]).sample(100),
    "has grown too large": lambda: HMM(1, e.Normal([[0, 9]], [1], lags=1), [[1]]).sample(1000),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_the_cause_is_named(cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        REFUSED[cause]()


@pytest.mark.parametrize(
    ("name", "column", "value", "cause"),
    [
        ("Bernoulli", "y", 2, "0 or 1"),
        ("Bernoulli", "b", np.inf, "inputs must be"),
        ("Categorical", "y", 3, "0 to 2"),
        ("skip", "y", 0.5, "Counts must be"),
        ("skip, plain", "y", np.inf, "must be finite"),
        ("Binomial with trials", "n", -1, "trials"),
        ("Logit, given", "z", np.nan, "can't be missing"),
        ("Rates, given", "time", 0, "must not go backwards"),
        ("Rates, given", "time", np.nan, "can't be missing"),
    ],
)
def test_a_bad_value_is_named_by_its_place(name, column, value, cause):
    model = SETUPS[name].model(sequence_column="id")
    table = TABLE | {"id": np.arange(200) % 2} | put(column, value)
    table["y"][7] *= column == "y" or np.nan
    for method in model.score, model.fit, model.pseudo_residuals:
        with pytest.raises(DataError, match=cause) as caught:
            method(table)
        assert (caught.value.sequence, caught.value.step, caught.value.column) == (1, 3, column)


def test_a_first_row_needs_its_inputs_only_for_a_stationary_start():
    table = TABLE | put("z", np.nan, 0)
    assert SETUPS["Logit, given"].model().score(table) == SETUPS["Logit, given"].model().score(
        TABLE
    )
    with pytest.raises(DataError, match="can't be missing"):
        SETUPS["Logit, stationary"].model().score(table)


def test_a_stream_refuses_a_time_before_its_last_and_goes_on():
    model = SETUPS["Rates, given"].model()
    stream = model.stream()
    stream.update(rows(TABLE, slice(100)))
    with pytest.raises(DataError, match="must not go backwards"):
        stream.update(rows(TABLE, slice(98, None)))
    stream.update(rows(TABLE, slice(100, None)))
    assert stream.log_prob == pytest.approx(model.score(TABLE))


def test_a_penalty_allows_collinear_inputs():
    coef = fit(e.Bernoulli(inputs=["a", "b"], penalty=1), b=A).params_["y.coef"]
    np.testing.assert_allclose(coef[:, 1], coef[:, 2], atol=1e-3)


@pytest.mark.parametrize("family", [e.Bernoulli, e.Categorical, e.Poisson])
@pytest.mark.parametrize("n_states", [1, 2])
def test_separation_is_a_warning_and_a_penalty_ends_it(family, n_states):
    columns = {"y": (A > 0) * 1.0, "a": (A > 0) * 1.0 if family is e.Poisson else A}
    with pytest.warns(RuntimeWarning, match="inputs separate 'y' in state 0.*penalty"):
        model = fit(family(inputs=["a"]), None, n_states, **columns)
    assert np.isfinite(model.params_["y.coef"]).all()
    assert np.isfinite(model.predict_proba(TABLE | columns)).all()
    with pytest.warns(RuntimeWarning, match=r"don't identify y.coef"):
        assert np.isnan(model.stderr_["y.coef"][0].flat[-1])
    assert fit(family(inputs=["a"], penalty=1), None, 1, **columns).stderr_["y.coef"].flat[-1] < 1


def test_inputs_that_decide_the_moves_are_a_warning():
    with pytest.warns(RuntimeWarning, match="separate the move from state 0 to 1"):
        model = fit(e.Normal(), Logit(["a"]), y=10 * (A > 0) + B)
    assert np.isfinite(model.params_["transitions.coef"]).all()


def test_fit_each_gives_up_only_the_collinear_entry():
    model = HMM(1, {"y": e.Normal(inputs=["a", "b"])})
    with pytest.warns(RuntimeWarning, match="entry 1: .*collinear"):
        fits = fit_each(model, [TABLE, TABLE | {"b": A}, TABLE])
    assert [each is None for each in fits] == [False, True, False]
