"""Pickles that a released version wrote go on opening. The files in pickles_* never change."""

import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest
from models import allow_early_stop
from numpy.testing import assert_allclose
from sklearn.base import clone

import hmmfast

pytestmark = allow_early_stop

FOLDER = Path(__file__).parent / "pickles_1"
RESULTS = json.loads((FOLDER / "results.json").read_text())
every_model = pytest.mark.parametrize("name", RESULTS)


def thawed(name, folder=FOLDER):
    pytest.importorskip("numpy", "2", "NumPy 1 can't open the arrays that NumPy 2 has pickled")
    return pickle.loads((folder / f"{name}.pkl").read_bytes())


def private_modules(value):
    texts = [str(text) for _, text, _ in pickletools.genops(pickle.dumps(value))]
    return [text for text in texts if text.startswith("hmmfast.") and "._" in text]


@every_model
def test_a_model_gives_its_results(name):
    model, expected = thawed(name), RESULTS[name]
    X = np.array(expected["X"])
    assert_allclose(model.score(X), expected["score"], rtol=1e-12)
    assert model.predict(X).tolist() == expected["path"]
    assert list(model.monitor_.history) == expected["history"]
    assert clone(model).get_params().keys() == model.get_params().keys()


@pytest.mark.parametrize("name", ["Categorical", "Gaussian_full", "GMM_diag", "Tempered"])
def test_a_model_trains_on_and_saves(name, tmp_path):
    model = thawed(name).set_params(init_params="")
    X = model.sample(500, random_state=1)[0]
    before = model.score(X)
    assert model.fit(X).score(X) > before
    if name != "Tempered":
        model.save(tmp_path / "model.json")
        assert hmmfast.load(tmp_path / "model.json").score(X) == model.score(X)


@every_model
def test_a_stream_goes_on(name):
    stream, expected = thawed(f"{name}_stream"), RESULTS[name]
    assert_allclose(stream.update(expected["X"][3:])[-1], expected["filtered"], atol=1e-12)
    assert_allclose(stream.log_prob, expected["score"], rtol=1e-12)
    assert stream.n_steps == len(expected["X"])


def test_a_stream_keeps_a_state_that_had_underflowed():
    stream = thawed("stream_in_logs")
    stream.update(np.zeros((1000, 1), int))
    assert_allclose(stream.log_prob, -1173.99064905007, rtol=1e-12)


def test_the_tagger_settings_and_results():
    assert thawed("Tagger").tag(["the", "bark"]) == [("the", "D"), ("bark", "N")]
    assert (thawed("unfitted").n_mix, thawed("unfitted").n_iter) == (3, 7)
    best, smoothed, counts, forecast, _ = thawed("results")
    assert type(best) is hmmfast.BestPath
    assert_allclose(smoothed.probs, counts.probs)
    assert_allclose(forecast.probs, [[0, 1]])


@pytest.mark.parametrize(
    "name", [*RESULTS, *(f"{name}_stream" for name in RESULTS), "Tagger", "results"]
)
def test_a_new_pickle_names_no_private_module(name):
    assert private_modules(thawed(name)) == []


FOLDER_2 = FOLDER.with_name("pickles_2")
RESULTS_2 = json.loads((FOLDER_2 / "results.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RESULTS_2)
def test_an_hmm_gives_its_results_saves_and_trains_again(name, tmp_path):
    model, expected = thawed(name, FOLDER_2), RESULTS_2[name]
    X = expected["X"]
    assert_allclose([model.score(X), model.aic(X)], [expected["score"], expected["aic"]], 1e-12)
    assert model.predict(X).tolist() == expected["path"]
    assert list(model.monitor_.history) == expected["history"]
    assert private_modules(model) == []
    model.save(tmp_path / "model.json")
    assert hmmfast.load(tmp_path / "model.json").score(X) == model.score(X)
    rows = model.set_params(sequence_column=None).sample(300)[0]
    assert clone(model).fit(rows).score(rows) > model.score(rows)


def test_the_stream_of_an_hmm_goes_on():
    stream, expected = thawed("table_stream", FOLDER_2), RESULTS_2["table"]
    rest = {name: column[3:] for name, column in expected["X"].items()}
    assert_allclose(stream.update(rest)[-1], expected["filtered"], atol=1e-12)
    assert_allclose(stream.log_prob, expected["score"], rtol=1e-12)
    assert stream.n_steps == len(expected["path"])
    assert private_modules(stream) == []


@pytest.mark.parametrize("name", ["ZeroInflated", "FromScipy"])
def test_a_family_that_declares_its_own_parameters_names_no_private_module(name):
    model = hmmfast.load(FOLDER.with_name("format_2") / f"{name}.json")
    X = model.sample(20)[0]
    assert private_modules(model) == []
    assert pickle.loads(pickle.dumps(model)).score(X) == model.score(X)
