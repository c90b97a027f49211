"""`hmmfast.plot`: what is drawn, read back from the axes."""

import datetime
import io

import numpy as np
import pytest
from scipy import linalg, sparse, special, stats

pytest.importorskip("matplotlib")
pytest.importorskip("pandas")

import pandas as pd
from matplotlib import dates
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.figure import Figure

from hmmfast import HMM, hmm, plot, vhmm
from hmmfast.base import BaseHMM
from hmmfast.emissions import (
    POSITIVE,
    Bernoulli,
    Binomial,
    Categorical,
    Family,
    Gamma,
    MultivariateNormal,
    Normal,
    Poisson,
    VonMises,
    ZeroInflated,
    parameter,
)
from hmmfast.transitions import Durations, Logit, Rates

RNG = np.random.default_rng(0)
STATES = np.tile(np.repeat([0, 1], [30, 20]), 6)
N = len(STATES)
DATA = {
    "x": RNG.normal(10 * STATES),
    "z": RNG.normal(size=N),
    "w": RNG.normal(3, size=N),
    "t": RNG.exponential(size=N).cumsum(),
    "n": RNG.poisson(3 + 9 * STATES),
    "trials": np.full(N, 40),
    "size": RNG.gamma(2, 1 + 90 * STATES) * (RNG.random(N) > 0.2),
    "turn": RNG.vonmises(3 * STATES, 2),
    "sky": np.array(["fog", "rain", "sun"])[RNG.binomial(2, 0.2 + 0.6 * STATES)],
}
STICKY = [[0.9, 0.1], [0.2, 0.8]]
MODEL = HMM(2, {"x": Normal([0, 10], 1)}, STICKY)
ALL = plot.states, plot.densities, plot.residuals, plot.transitions


def drawn(function, *arguments, **options):
    figure = Figure((12, 4), layout="constrained")
    axes = function(*arguments, ax=figure, **options)
    figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return axes


def points(ax):
    return next(c for c in ax.collections if isinstance(c, PathCollection))


def xy(ax):
    return np.asarray(points(ax).get_offsets()).T


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_each_row_has_its_states_colour_and_the_legend_describes_them():
    ax = drawn(plot.states, MODEL, DATA, time="t")
    np.testing.assert_array_equal(xy(ax), [DATA["t"], DATA["x"]])
    keys = np.array([patch.get_facecolor() for patch in ax.get_legend().get_patches()])
    np.testing.assert_array_equal(points(ax).get_facecolors(), keys[STATES])
    (mesh,) = (c for c in ax.collections if isinstance(c, QuadMesh))
    np.testing.assert_array_equal(mesh.get_facecolor()[:, :3], np.tile(keys[:, :3], (6, 1)))
    assert legend(ax) == [
        "State 0: mean 0, sd 1, 60% of steps",
        "State 1: mean 10, sd 1, 40% of steps",
    ]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("t", "x")


DAYS = pd.date_range("2020-03-01", periods=N)


@pytest.mark.parametrize(
    "time",
    [
        DAYS,
        DAYS.to_numpy(),
        DAYS.to_period("D"),
        DAYS.tz_localize("UTC").tz_convert("Europe/Paris"),
        pd.Series(DAYS.tz_localize("UTC")),
        [day.date() for day in DAYS],
        [day.to_pydatetime().replace(tzinfo=datetime.UTC) for day in DAYS],
        [str(day.date()) for day in DAYS],
    ],
)
def test_dates_in_any_form(time):
    ax = drawn(plot.states, MODEL, DATA, time=time)
    np.testing.assert_allclose(xy(ax)[0], dates.date2num(DAYS.to_numpy()))
    assert "Jul" in [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_dates_in_other_tables(library):
    module = pytest.importorskip(library)
    make = getattr(module, "DataFrame", None) or module.table
    times = [day.to_pydatetime() for day in DAYS.tz_localize("UTC")]
    ax = drawn(plot.states, MODEL, make({"x": DATA["x"], "day": times}), time="day")
    np.testing.assert_allclose(xy(ax)[0], dates.date2num(DAYS.to_numpy()))


def test_the_default_time():
    frame, years = pd.DataFrame(DATA), pd.Index(1700 + np.arange(N), name="year")
    rates = HMM(2, {"x": Normal([0, 10], 1)}, Rates("t", [[0, 1], [1, 0]]))
    for model, X, name, times in (
        (MODEL, frame, "time step", np.arange(N)),
        (MODEL, frame.set_index(years), "year", years),
        (MODEL, frame.set_index(years[::-1]), "time step", np.arange(N)),
        (MODEL, frame.set_index("sky"), "time step", np.arange(N)),
        (MODEL, frame.set_index(["sky", "n"]), "time step", np.arange(N)),
        (MODEL, frame.set_index(DAYS - DAYS[0]), "time (days)", np.arange(N)),
        (rates, frame.set_index(years), "t", DATA["t"]),
    ):
        ax = drawn(plot.states, model, X)
        assert ax.get_xlabel() == name
        np.testing.assert_array_equal(xy(ax)[0], times)


def test_interleaved_sequences_are_picked_by_name():
    model = HMM(2, {"x": Normal([0, 10], 1)}, STICKY, sequence_column="who")
    data = DATA | {"who": np.tile(["ann", "bo"], N // 2)}
    ax = drawn(plot.states, model, data, sequence="bo", time="t")
    np.testing.assert_array_equal(xy(ax), [DATA["t"][1::2], DATA["x"][1::2]])
    assert len({*map(tuple, points(ax).get_facecolors()[STATES[1::2] == 1])}) == 1
    title = drawn(plot.states, model, data, time="t").get_title("left")
    assert title == "who ann, the first of 2 sequences"
    assert drawn(plot.states, model, data).get_title("left") == "2 sequences, end to end"


def test_sequences_by_lengths_or_in_a_list():
    model, x = HMM(2, Normal([0, 10], 1), STICKY), DATA["x"][:, None]
    for X, lengths in (x, [100, 0, 200]), ([x[:100], x[:0], x[100:]], None):
        ax = drawn(plot.states, model, X, lengths, sequence=2, time=DATA["t"])
        np.testing.assert_array_equal(xy(ax), [DATA["t"][100:], x[100:, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "when"}, "no column 'when'"),
        ({"time": [1, 2]}, "300 entries"),
        ({"time": "z"}, "backwards"),
        ({"time": "sky"}, "numbers, dates"),
        ({"time": np.full(N, np.nan)}, "missing"),
        ({"sequence": 1}, "sequence must be"),
        ({"sequence": 0, "lengths": [0, N]}, "no rows"),
        ({"columns": ["z"]}, "columns must be among"),
        ({"ax": Figure().subplots(2)}, "has 2 axes"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        plot.states(MODEL, DATA, **options)


def test_a_million_rows_make_a_small_file_that_keeps_the_extremes():
    model = HMM(2, Normal([0, 10], 1), STICKY)
    X = model.sample(10**6)[0]
    X[1234], X[5000:90000] = 30, np.nan
    for function in plot.states, plot.residuals:
        ax = np.ravel(drawn(function, model, X))[0]
        ax.figure.savefig(file := io.BytesIO(), format="svg")
        assert file.tell() < 1.5e6
        assert ax.get_ylim()[1] > 20


def test_users_text_is_drawn_as_it_is():
    name, symbols = "_$\\oops$", ["$\\no$", "_a\n"]
    model = HMM(
        2,
        {name: Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=symbols)},
        Logit(["$\\z$"], [[[0, 0], [-2, 1]], [[-1, 1], [0, 0]]]),
        sequence_column="$\\s$",
    )
    data = {name: np.array(symbols)[STATES], "$\\z$": DATA["z"], "$\\s$": ["$\\q$"] * N}
    ax = drawn(plot.states, model, data, sequence="$\\q$", time=pd.Series(DATA["t"], name="$\\t$"))
    assert ax.get_ylabel() == name
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$\\no$", "_a\\n"]
    assert "$\\no$" in legend(ax)[0]
    assert drawn(plot.densities, model, data).get_xlabel() == name
    assert name in drawn(plot.residuals, model, data)[0].get_title("left")
    assert drawn(plot.transitions, model, data).get_xlabel() == "$\\z$"


def test_the_densities_are_weighted_by_the_states_shares():
    *parts, total = drawn(plot.densities, MODEL, DATA).lines
    x = total.get_xdata()
    expected = [0.6 * stats.norm.pdf(x), 0.4 * stats.norm.pdf(x, 10)]
    np.testing.assert_allclose([line.get_ydata() for line in parts], expected, atol=1e-3)
    np.testing.assert_allclose(total.get_ydata(), np.sum(expected, axis=0), atol=1e-3)


def test_counts_and_symbols_get_bars():
    probs = np.array([[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]])
    sky = Categorical(probs, symbols=["fog", "rain", "sun"])
    model = HMM(2, {"x": Normal([0, 10], 1), "n": Poisson([3, 12]), "sky": sky}, STICKY)
    counts, symbols = drawn(plot.densities, model, DATA, columns=["n", "sky"])
    x, y = counts.lines[1].get_data()
    np.testing.assert_allclose(y, 0.4 * stats.poisson.pmf(x, 12), atol=1e-9)
    observed = [np.mean(DATA["n"] == count) for count in x]
    np.testing.assert_allclose([bar.get_height() for bar in counts.patches], observed)
    heights = [bar.get_height() for bar in symbols.patches[3:]]
    np.testing.assert_allclose(heights, (probs * [[0.6], [0.4]]).ravel())


def test_a_regression_is_averaged_over_its_rows():
    model = HMM(1, {"x": Normal(inputs=["z"], coef=[[1, 2]], sd=1)}, [[1.0]])
    x, y = drawn(plot.densities, model, DATA).lines[-1].get_data()
    expected = stats.norm.pdf(x[:, None], 1 + 2 * DATA["z"]).mean(axis=1)
    np.testing.assert_allclose(y, expected, atol=1e-3)


def test_a_skewed_column_is_drawn_in_logs_without_its_zeros():
    model = HMM(2, {"size": ZeroInflated(Gamma())}).fit(DATA)
    ax = drawn(plot.densities, model, DATA)
    x, y = ax.lines[-1].get_data()
    assert ax.get_xscale() == "log"
    area = y.sum() * np.log10(x[1] / x[0])
    assert area == pytest.approx(np.mean(DATA["size"] > 0), abs=0.02)


def test_the_residuals_are_the_models_and_pairs_stay_within_sequences():
    over_time, qq, lags = drawn(plot.residuals, MODEL, DATA, [100, 200])
    z = MODEL.pseudo_residuals(DATA, lengths=[100, 200])["x"]
    np.testing.assert_allclose(xy(over_time)[1], z)
    np.testing.assert_allclose(xy(qq), [stats.norm.ppf((np.arange(N) + 0.5) / N), np.sort(z)])
    z = stats.zscore(z)
    first = lags.collections[0].get_segments()[0][1]
    np.testing.assert_allclose(first, [1, np.delete(z[1:] * z[:-1], 99).mean()])


def test_a_right_model_of_coin_flips_has_normal_residuals():
    model = HMM(2, Bernoulli([0.2, 0.7]), STICKY)
    z = xy(drawn(plot.residuals, model, model.sample(2000)[0])[0])[1]
    assert stats.kstest(z, "norm").pvalue > 0.01


def test_infinite_and_missing_residuals():
    x = np.angle(np.exp(1j * DATA["x"]))
    x[:3] = np.pi, -np.pi, np.nan
    model = HMM(2, {"x": VonMises([0, 2], 1)}, [[0.9, 0.1], [0.1, 0.9]])
    over_time, _, lags = drawn(plot.residuals, model, {"x": x})
    assert [len(own.get_offsets()) for own in over_time.collections] == [N - 3, 1, 1]
    assert "2 infinite" in over_time.get_title("left")
    assert np.isfinite(lags.collections[0].get_segments()).all()


def test_logits_against_each_input():
    coef = [[[0, 0, 0], [-2, 1, 0.5]], [[-np.inf, 0, 0], [0, 0, 0]]]
    model = HMM(2, {"x": Normal([0, 10], 1)}, Logit(["z", "w"], coef), start=[1, 0])
    ax, _ = drawn(plot.transitions, model, DATA)
    x, y = ax.lines[0].get_data()
    assert (x[0], x[-1]) == (DATA["z"].min(), DATA["z"].max())
    np.testing.assert_allclose(y, special.expit(-2 + x + 0.5 * DATA["w"].mean()))
    assert legend(ax) == ["State 0 → 1"]
    with pytest.raises(ValueError, match="pass X"):
        plot.transitions(model)


def test_rates_against_the_gap_and_the_lengths_of_stays():
    rates = np.array([[-1, 1], [0.5, -0.5]])
    model = HMM(2, {"x": Normal([0, 10], 1)}, Rates("t", rates))
    x, y = drawn(plot.transitions, model, DATA).lines[1].get_data()
    assert x[-1] == pytest.approx(np.diff(DATA["t"]).max())
    np.testing.assert_allclose(y, linalg.expm(x[:, None, None] * rates)[:, 1, 0])
    model = HMM(2, Normal([0, 10], 1), Durations(Poisson([2, 9]), [[0, 1], [1, 0]]))
    ax = drawn(plot.transitions, model)
    x, y = ax.lines[1].get_data()
    np.testing.assert_allclose(y, stats.poisson.pmf(x - 1, 9))
    assert legend(ax)[1] == "State 1: mean 10 steps"


def test_the_matrix_is_annotated_or_else_reduced():
    texts = [text.get_text() for text in drawn(plot.transitions, MODEL).texts]
    assert texts == ["0.900", "0.100", "0.200", "0.800"]
    n = 5120
    model = HMM(n, Normal(0, 1), sparse.csr_array(sparse.identity(n)), start=np.full(n, 1 / n))
    np.testing.assert_array_equal(drawn(plot.transitions, model).images[0].get_array(), np.eye(256))


def test_many_states_have_their_own_colours_and_a_short_legend():
    model = HMM(30, Normal(10 * np.arange(30), 1), np.full((30, 30), 1 / 30))
    ax = drawn(plot.states, model, 10.0 * np.arange(30))
    assert len({*map(tuple, points(ax).get_facecolors())}) == 30
    assert len(legend(ax)) == 12


PAIRS = np.column_stack([DATA["x"], DATA["z"]])


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (HMM(2, {"turn": VonMises(), "n": Binomial(trials="trials")}), DATA),
        (HMM(2, {"x": Normal(lags=2, centred=True)}, Logit(["z"])), DATA),
        (HMM(2, {("x", "w"): MultivariateNormal(lags=1)}), DATA),
        (HMM(2, {"x": Normal(), "sky": Categorical(lags=1)}, Durations(Poisson())), DATA),
        (HMM(2, Poisson(inputs=["z"])), {"n": DATA["n"], "z": DATA["z"]}),
        (hmm.GMMHMM(2, 2, random_state=0), pd.DataFrame(PAIRS, columns=["x", "z"])),
        (hmm.CategoricalHMM(2, random_state=0, missing="marginalize"), np.append(STATES, -1)),
        (hmm.MultinomialHMM(2, random_state=0), np.column_stack([DATA["n"], 1 - STATES])),
        (vhmm.VariationalGaussianHMM(2, random_state=0), PAIRS),
        (vhmm.VariationalCategoricalHMM(2, random_state=0), DATA["sky"]),
    ],
)
def test_every_picture_of_every_kind_of_model(model, X):
    model.fit(X)
    for function in ALL:
        for ax in np.ravel(drawn(function, model, X)):
            assert ax.has_data()
            assert ax.get_ylabel()


@pytest.mark.parametrize("x", [[1.0], [2.0, 2, 2], [np.nan, 1]])
def test_hardly_any_data(x):
    for function in ALL:
        assert np.isfinite(np.ravel(drawn(function, MODEL, {"x": x}))[0].axis()).all()


def test_a_density_alone_gives_states_and_transitions():
    class Hooked(BaseHMM):
        def _compute_log_likelihood(self, X):
            return -((X - [0, 10]) ** 2)

    class Laplace(Family):
        scale = parameter(POSITIVE)

        def log_density(self, x):
            return -np.abs(x) / self.scale - np.log(2 * self.scale)

    hooked = Hooked(2)
    hooked.startprob_, hooked.transmat_ = np.full(2, 0.5), np.array(STICKY)
    for model in hooked, HMM(2, Laplace([1, 10]), STICKY):
        assert "observed mean" in legend(drawn(plot.states, model, DATA["x"]))[1]
        assert len(drawn(plot.transitions, model).texts) == 4
        for function in plot.densities, plot.residuals:
            with pytest.raises(ValueError, match="distribution"):
                function(model, DATA["x"])
    with pytest.raises(ValueError, match="model must be"):
        plot.states(DATA, hooked)


def test_pyplot_is_used_only_without_axes(python):
    code = """
        import sys, hmmfast
        from hmmfast.emissions import Poisson
        assert "matplotlib" not in sys.modules
        from matplotlib.figure import Figure
        model, X = hmmfast.HMM(1, Poisson(2), [[1]]), [1, 2, 3]
        for name in hmmfast.plot.__all__:
            axes = Figure().subplots(1, 3 if name == "residuals" else 1)
            getattr(hmmfast.plot, name)(model, X, ax=axes)
        print("matplotlib.pyplot" in sys.modules)
        import matplotlib.pyplot as plt
        plt.switch_backend("agg")
        print(hmmfast.plot.states(model, X).figure is plt.gcf())
    """
    assert python(code=code).split() == ["False", "True"]


def test_a_missing_matplotlib_is_explained(python):
    code = """
        import sys
        sys.modules["matplotlib"] = None
        from hmmfast import *
        import hmmfast
        try:
            hmmfast.plot
        except ImportError as error:
            print(error)
    """
    assert 'pip install "hmmfast[plot]"' in python(code=code)
