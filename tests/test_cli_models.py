"""The command with any `HMM`: families per column, `fit --by`, and a row per step."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command import categorical, gaussian, table, write
from numpy.testing import assert_allclose, assert_array_equal

import hmmfast
from hmmfast import HMM, hmm, vhmm
from hmmfast._cli.main import main
from hmmfast.emissions import Binomial, Categorical, Gamma, Normal, Poisson, VonMises, ZeroInflated
from hmmfast.transitions import Durations, Logit, Rates

N = 300
RNG = np.random.default_rng(0)
STATES = np.arange(N) // 25 % 2
DATA = {
    "when": np.datetime64("2020-01-01") + RNG.integers(1, 4, N).cumsum(),
    "y": RNG.normal(3 * STATES).round(4),
    "z": RNG.normal(size=N).round(4),
    "sky": np.array(["grey", "sun"])[(RNG.random(N) < 0.2 + 0.6 * STATES) * 1],
    "hits": RNG.binomial(9, 0.2 + 0.5 * STATES),
    "tries": RNG.integers(9, 12, N),
}
TRANS, MOVES = np.array([[0.9, 0.1], [0.2, 0.8]]), 1 - np.eye(2)
PLAIN = {"y": Normal([0, 3], 1)}
SKY = Categorical([[0.2, 0.8], [0.8, 0.2]], symbols=["sun", "grey"])
MODELS = {
    "columns": HMM(2, {"sky": SKY, "hits": Binomial([0.2, 0.6], trials="tries"), **PLAIN}, TRANS),
    "symbols": HMM(2, {"sky": SKY}, TRANS),
    "lags": HMM(2, {"y": Normal([[0, 0.3, 0.1], [2, 0.2, 0]], 1, lags=1, inputs="z")}, TRANS),
    "centred": HMM(2, {"y": Normal([0, 3], [[0.2, 0.1]] * 2, 1, lags=2, centred=True)}, TRANS),
    "Logit": HMM(2, PLAIN, Logit("z", np.stack([-2 * MOVES, MOVES], axis=-1)), start=[0.5, 0.5]),
    "Rates": HMM(2, PLAIN, Rates("when", 0.05 * MOVES)),
    "Durations": HMM(2, PLAIN, Durations(Poisson([20, 24]), MOVES)),
}


def floats(columns, *names):
    return np.array([columns[name] for name in names], float).T


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_cut", [False, True])
def test_every_result_is_the_library_s(run, request, name, is_cut):
    if is_cut:
        request.getfixturevalue("tiny_blocks")
    (model := MODELS[name]).save("m.json")
    table(**DATA)
    assert run("score d.csv -m m.json").scores == {"d": (N, pytest.approx(model.score(DATA)))}
    runs = floats(run("decode d.csv -m m.json --plot p.svg").columns, "start", "end", "state")
    assert_array_equal(
        runs[:, 2].repeat(np.diff(runs[:, :2].astype(int))[:, 0]), model.predict(DATA)
    )
    for option, probs in ("", model.predict_proba(DATA)), ("--filtered", model.filter_proba(DATA)):
        found = run(f"decode d.csv -m m.json --steps {option}").columns
        assert [*found] == ["sequence", "when", "state", "p0", "p1", "log_prob"]
        assert found["when"] == DATA["when"].astype(str).tolist()
        assert_allclose(floats(found, "p0", "p1"), probs, atol=1e-10)
        assert_allclose(floats(found, "log_prob")[:, 0], model.score_steps(DATA), atol=1e-10)
        states = probs.argmax(axis=1) if option else model.predict(DATA)
        assert_array_equal(floats(found, "state")[:, 0], states)
    assert str(model.summary()) in run("info m.json").out


def test_steps_of_a_long_sequence_whose_state_sinks_and_returns(run, tiny_blocks):
    chain = {"startprob_": np.array([1.0, 0]), "transmat_": np.array([[0.9, 0.1], [0, 1]])}
    model = categorical(alphabet="ab", emissionprob_=np.array([[0.9, 0.1], [0.1, 0.9]]), **chain)
    write("d.fa", f">s\na{'b' * 400}{'a' * 1000}\n>t\nab\n")
    X = np.repeat([0, 1, 0, 0, 1], [1, 400, 1000, 1, 1])[:, None]
    found = run("decode d.fa -m m.json --steps").columns
    assert found["step"] == [*map(str, [*range(1401), 0, 1])]
    assert_allclose(floats(found, "p0", "p1"), model.predict_proba(X, [1401, 2]), atol=1e-11)


@pytest.mark.parametrize("length", [1, 200])
def test_steps_of_an_impossible_sequence(run, tiny_blocks, length):
    categorical(alphabet="abc", emissionprob_=np.array([[1.0, 0, 0], [0, 1, 0]]))
    write("d.fa", f">x\n{'a' * length}c{'a' * length}\n>y\nb\n")
    for option, n_known in ("", 0), ("--filtered", length):
        result = run(f"decode d.fa -m m.json --steps {option} --plot p.png")
        n_unknown = 2 * length + 1 - n_known
        assert result.columns["state"] == ["0"] * n_known + ["-1"] * n_unknown + ["1"]
        assert result.columns["p0"] == ["1"] * n_known + [""] * n_unknown + ["0"]
        assert result.columns["log_prob"][length] == "-inf"
        assert "1 impossible sequence," in result.err


def test_rates_need_dates_that_can_be_read_in_only_one_way(run):
    MODELS["Rates"].save("m.json")
    table(when=["01/02/2020", "01/03/2020", "01/04/2020"], y=[0, 3, 1])
    assert "day or the month first" in run.error("score d.csv -m m.json")


def test_models_of_both_kinds_are_compared(run):
    old, new = gaussian("old.json", ["y"]), MODELS["lags"]
    new.save("new.json")
    table(**DATA)
    found = floats(run("score d.csv -m old.json -m new.json").columns, "old", "new")
    assert_allclose(found, [[old.score(DATA["y"]), new.score(DATA)]])


def test_what_a_model_refuses_is_placed(run):
    HMM(2, {"y": Gamma([1, 3], 1)}, TRANS).save("m.json")
    table(y=[1, -2])
    assert "row 3, column 'y': -2 can't be" in run.error("score d.csv -m m.json")
    HMM(2, {"hits": Binomial([0.2, 0.6], trials="tries")}, TRANS).save("m.json")
    table(id="aabb", hits=[1, 2, 3, 4], tries=[3, 3, 3, 3])
    assert "d.csv, sequence 'b': " in run.error("score d.csv -m m.json")


def test_a_family_per_column(run):
    step = RNG.gamma(2, 1 + 9 * STATES) * (np.arange(N) != 7)
    data = {"step": step, "angle": RNG.vonmises(0, 0.2 + 4 * STATES), "who": np.arange(N) // 100}
    table(**data, other=DATA["z"])
    line = "fit d.csv --states 2 --sequence-column who -o m.json"
    assert "zero-inflated" in run(f"{line} --emission step=Gamma,angle=von-mises").err
    own = HMM(2, {"step": ZeroInflated(Gamma()), "angle": VonMises()}, sequence_column="who")
    assert_allclose(hmmfast.load("m.json").score(data), own.fit(data).score(data))
    assert len(run("score d.csv -m m.json").rows) == 3
    assert "but --columns doesn't" in run.error(f"{line} --emission step=gamma --columns angle")


@pytest.mark.parametrize(
    ("options", "families"),
    [
        ("--columns y,z --emission studentt", "StudentT StudentT"),
        ("--columns y,z --emission MultivariateNormal", "MultivariateNormal"),
        ("--columns hits --emission zero-inflated-poisson", "ZeroInflated"),
        ("--columns hits --emission binomial:9", "Binomial"),
        (
            "--emission hits=binomial:tries,sky=categorical,y=gmm",
            "Binomial Categorical GaussianMixture",
        ),
        ("--columns sky,y,z", "Categorical MultivariateNormal"),
        ("--columns y,on", "Normal Bernoulli"),
        ("--columns on,off", "Bernoulli Bernoulli"),
    ],
)
def test_any_family_by_name_or_by_the_data(run, options, families):
    table(**(data := DATA | {"on": (DATA["hits"] > 4) * 1, "off": (DATA["y"] < 1) * 1}))
    run(f"fit d.csv --states 2 -o m.json {options}")
    model = hmmfast.load("m.json")
    assert [type(own).__name__ for own in model.emissions.values()] == families.split()
    assert run("score d.csv -m m.json").scores["d"][1] == pytest.approx(model.score(data))
    assert model.score(data) == pytest.approx(model.log_likelihood_)


def test_a_lone_column_of_rare_ones_is_categorical(run):
    table(alarm=(np.arange(N) % 100 == 7) * 1)
    assert "poisson" not in run("fit d.csv --states 1-2 -o m.json").out
    assert hmmfast.load("m.json").alphabet_ == ["0", "1"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--states 2-16385", "at most 16,384 states"),
        ("--states 2 --emission gama", "'gama' is no family"),
        ("--states 2 --emission binomial", "takes trials"),
        ("--states 2 --emission a=gamma,a=beta", "each column once"),
    ],
)
def test_wrong_options_are_refused_before_any_reading(capsys, options, cause):
    with pytest.raises(SystemExit, match="2"):
        main(f"fit gone.csv -o m.json {options}".split())
    assert cause in capsys.readouterr().err


def test_one_model_per_value(run):
    values = ["a", "A", "../up", "/etc", "..", "=1+1", "Tromsø", "x" * 300]
    y = RNG.normal(3 * STATES[:100] + 10 * np.arange(len(values))[:, None])
    trials = np.arange(100) // 50
    table(site=values * 100, trial=trials.repeat(len(values)), y=y.T.ravel())
    result = run("fit d.csv --by site --sequence-column trial --states 1-2 -o out")
    assert result.out.count("saved") == len(values)
    assert sorted(path.name for path in Path().iterdir()) == ["d.csv", "out"]
    paths = sorted(Path("out").iterdir(), key=lambda path: hmmfast.load(path).means_.min())
    assert len({path.name.casefold() for path in paths}) == len(values)
    assert [path.stem for path in paths[2:7]] == ["%2E.%2Fup", "%2Fetc", "%2E.", "=1+1", "Tromsø"]
    for path, own in zip(paths, y, strict=True):
        best = hmm.GaussianHMM(2, random_state=0).fit(own, [50, 50]).score(own, [50, 50])
        assert hmmfast.load(path).score(own, [50, 50]) == pytest.approx(best, abs=0.01)


def test_a_value_that_cannot_be_fitted_costs_the_others_nothing(run):
    table(site=["big"] * (N - 1) + ["tiny"], y=DATA["y"])
    assert "site 'tiny': " in run("fit d.csv --by site --states 2 -o out", 1).err
    assert [path.name for path in Path("out").iterdir()] == ["big.json"]
    assert [*run("score d.csv -m out/big.json").scores] == ["big", "tiny"]
    Path("out/tiny.json").symlink_to("../elsewhere")
    assert "is a link" in run.error("fit d.csv --by site --states 1 -o out")
    assert "is a folder" in run.error("fit d.csv --by site --states 1 -o d.csv")


def test_a_candidate_that_cannot_be_fitted_has_a_row_that_says_why(run):
    y = [*DATA["y"][:-2], "", ""]
    table(site=["big"] * (N - 4) + ["tiny"] * 2 + ["void"] * 2, y=y)
    result = run("fit d.csv --by site --states 1-3 -o out", 1)
    lines = [line.split(None, 5) for line in result.out.splitlines()]
    rows = {(site, n_states): rest for site, _, n_states, *rest in lines}
    assert rows["tiny", "3"] == ["-", "-", "not fitted: 2 steps can't train 3 states"]
    cause = rows["void", "1"][2].removeprefix("not fitted: ")
    assert "observ" in cause
    assert f"site 'void': can't fit gaussian, 1 state: {cause}" in result.err
    assert sorted(path.name for path in Path("out").iterdir()) == ["big.json", "tiny.json"]


def test_info_of_a_variational_model(run):
    vhmm.VariationalGaussianHMM(2, random_state=0).fit(DATA["y"][:, None]).save("m.json")
    text = run("info m.json").out
    assert text.startswith("VariationalGaussianHMM with 2 states")
    assert f"{hmmfast.load('m.json').means_[0, 0]:.4f}" in text


@pytest.mark.parametrize("name", ["fit", "score", "decode", "tag", "info", "run"])
def test_help_ends_with_examples_that_parse(capsys, name):
    with pytest.raises(SystemExit):
        main([name, "--help"])
    lines = capsys.readouterr().out.partition("\nexamples:\n")[2].splitlines()
    parser = sys.modules["hmmfast._cli.arguments"].parser()
    assert {parser.parse_args(line.split()[1:]).command for line in lines} == {name}


def test_applying_a_model_imports_neither_scikit_learn_nor_scipy_s_modules(run):
    gaussian(columns=["y"])
    table(y=DATA["y"])
    code = """
import sys
from hmmfast._cli.main import main
for line in "score d.csv -m m.json", "decode d.csv -m m.json --steps", "info m.json":
    assert main(line.split()) == 0
assert not {"sklearn", "scipy.special", "scipy.sparse", "matplotlib"} & sys.modules.keys()

import hmmfast, sklearn.base
model = sklearn.base.clone(hmmfast.load("m.json"))
assert isinstance(model, sklearn.base.BaseEstimator) and hasattr(model, "set_fit_request")
"""
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
