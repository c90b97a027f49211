"""Model files give the model back, whole, or a refusal that names the cause."""

import json
import os
import pickle
import threading
from pathlib import Path

import numpy as np
import pytest
from models import KINDS, LENGTHS, VARIATIONAL_KINDS, allow_early_stop, blank, by_hand, data
from scipy import sparse
from sklearn.exceptions import NotFittedError

import hmmfast
from hmmfast import HMM, emissions, hmm, transitions
from hmmfast._hmmlearn import saving
from hmmfast._model import json_file
from hmmfast.tagging import Tagger

pytestmark = allow_early_stop

CASINO = {
    "format": 1,
    "model": "CategoricalHMM",
    "parameters": {
        "startprob": [1, 0],
        "transmat": [[0.9, 0.1], [0.2, 0.8]],
        "emissionprob": [[0.5, 0.5], [0.1, 0.9]],
    },
}
CORPUS = [[("dogs", "N"), ("bark", "V")], [("狗", "N"), ('"\n\udc80', "X"), ("bark", "N")]]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    json.loads(path.read_text("utf-8"), parse_constant=pytest.fail)  # standard JSON
    return hmmfast.load(path)


def bits(value):
    if hasattr(value, "quick_result"):  # the standard errors, before they have been computed
        value = value.quick_result()
    if isinstance(value, dict):
        return {key: bits(own) for key, own in value.items()}
    if isinstance(value, np.random.RandomState):
        return pickle.dumps(value.get_state())
    if hasattr(value, "history"):
        return vars(value)
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    return value


def assert_identical(model, other):
    assert type(model) is type(other)
    ours, theirs = ({name: bits(v) for name, v in vars(m).items()} for m in (model, other))
    assert ours == theirs


@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_every_attribute_comes_back_and_training_goes_on_alike(kind, path):
    X = data(kind) * (1e-3 if "Gaussian" in kind else 1)  # narrow, so that the defaults shrink
    model = blank(kind, random_state=3, n_iter=4, tol=-np.inf).fit(X, LENGTHS)
    loaded = reloaded(model, path)
    assert_identical(model, loaded)
    np.testing.assert_array_equal(model.sample(9)[0], loaded.sample(9)[0])
    assert_identical(*(m.set_params(init_params="").fit(X, LENGTHS) for m in (model, loaded)))


@pytest.mark.parametrize("kind", KINDS)
def test_models_built_by_hand(kind, path):
    model = by_hand(kind, transmat_prior=np.arange(1.0, 10).reshape(3, 3), algorithm="map")
    assert_identical(model, reloaded(model, path))


def test_extreme_numbers_and_labels(path):
    model = by_hand("Gaussian diag")
    model.means_[0] = [5e-324, -0.0, 1e150, 0.1 + 0.2]
    model.columns_ = ["=a", "größe", 'q"\n', ""]
    assert_identical(model, reloaded(model, path))
    assert "größe" in path.read_text("utf-8")


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_transitions_stay_sparse(form, path):
    model, n = hmm.PoissonHMM(20_000), 20_000
    model.startprob_, model.lambdas_ = np.full(n, 1 / n), np.linspace(1, 9, n)[:, None]
    model.transmat_ = form(sparse.eye(n) / 3 + sparse.eye(n).tocsr()[::-1] * (2 / 3))
    loaded = reloaded(model, path)
    assert type(loaded.transmat_) is form
    assert (loaded.transmat_ != model.transmat_).nnz == 0


def test_the_tagger(path):
    tagger = Tagger().fit(CORPUS)
    loaded = reloaded(tagger, path)
    np.testing.assert_equal(loaded.counts_, tagger.counts_)
    assert loaded.tag(["cats", "bark"]) == tagger.tag(["cats", "bark"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_written_by_hand(encoding, path):
    path.write_text(json.dumps(CASINO | {"alphabet": ["H", "T"]}, indent=1), encoding, None, "\r\n")
    model = hmmfast.load(str(path))
    assert model.alphabet_ == ["H", "T"]
    assert model.score([[0], [1]]) == pytest.approx(np.log(0.5 * (0.9 * 0.5 + 0.1 * 0.9)))


def changed(**parameters):
    return CASINO | {"parameters": CASINO["parameters"] | parameters}


STREAM = {"mt19937": [1] * 624, "position": 0, "has_gauss": 0, "gauss": 0.0}
BAD_FILES = {
    "cut short": b"",
    "not JSON": pickle.dumps(CASINO),
    "nested too deeply": b"[" * 1_000_000,
    "'format' is given twice": b'{"format": 1, "format": 1}',
    "not a model file": [1, 2],
    "upgrade hmmfast": {"format": 3, "anything": "else"},
    "whole number such as 1": CASINO | {"format": "1"},
    "or Tagger, not 'os.system'": CASINO | {"model": "os.system"},
    "unknown key 'setings'": CASINO | {"setings": {}},
    "unknown key 'score'": changed(score=1),
    "lacks 'startprob'": CASINO | {"parameters": {}},
    "n_components=1000000000000": CASINO | {"settings": {"n_components": 10**12}},
    "algorithm must be a string": CASINO | {"settings": {"algorithm": 1}},
    "position must be": CASINO | {"settings": {"random_state": STREAM | {"position": 10**6}}},
    "624 entries": CASINO | {"settings": {"random_state": STREAM | {"mt19937": [1]}}},
    "row 1 sums to 0.9": changed(transmat=[[1, 0], [0.1, 0.8]]),
    "transmat must be a rectangular": changed(transmat=[[1], [0.2, 0.8]]),
    "startprob must hold numbers": changed(startprob=["0.5", "0.5"]),
    "startprob must be finite": changed(startprob=[np.nan, 1]),
    "every row": changed(transmat={"rows": [0, 10**12], "columns": [0, 0], "values": [1, 1]}),
    "alphabet_ has 3 entries": CASINO | {"alphabet": ["a", "b", "c"]},
    "distinct strings": CASINO | {"alphabet": ["a", "a"]},
    "lacks 'tags'": {"format": 1, "model": "Tagger", "counts": {"words": []}},
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_by_name(cause, path):
    content = BAD_FILES[cause]
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(ValueError, match=rf"model\.json: .*{cause}"):
        hmmfast.load(path)


def test_every_truncation_is_refused(path):
    text = json.dumps(CASINO)
    for size in range(len(text)):
        path.write_text(text[:size])
        with pytest.raises(ValueError, match="cut short"):
            hmmfast.load(path)


@pytest.mark.parametrize("kind", ["GMM full", "VariationalGaussian tied", "Multinomial", "Tagger"])
def test_nonsense_anywhere_loads_or_raises_value_error(kind, path):
    model = Tagger().fit(CORPUS) if kind == "Tagger" else blank(kind, n_iter=2).fit(data(kind))
    model.save(path)
    document, n_refused = json.loads(path.read_text("utf-8")), 0
    for section in [document, *(part for part in document.values() if isinstance(part, dict))]:
        for key, value in section.items():
            for section[key] in (None, "x", -1, 10**400, 1.5, [], [[]], {}, [{}], [value]):
                path.write_text(json.dumps(document))
                try:
                    hmmfast.load(path)
                except ValueError:
                    n_refused += 1
            section[key] = value
    assert n_refused > 50


def test_the_size_limit_holds_both_ways(path, monkeypatch):
    path.touch()
    os.truncate(path, json_file.MAX_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 256 MiB"):
        hmmfast.load(path)
    monkeypatch.setattr(json_file, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="limit"):
        by_hand("Poisson").save(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    class Own(hmm.PoissonHMM):
        pass

    def full_disk(_):
        raise OSError("No space left on device")

    path.write_text("old")
    mislabelled, patched = by_hand("Poisson"), by_hand("Poisson")
    mislabelled.columns_, patched._compute_log_likelihood = ["one"], np.zeros_like
    monkeypatch.setattr(os, "fsync", full_disk)
    for model, error, cause in [
        (blank("Poisson"), NotFittedError, "startprob_"),
        (Tagger(), ValueError, "not fitted"),
        (by_hand("Poisson", Own), TypeError, "use pickle"),
        (patched, TypeError, "use pickle"),
        (mislabelled, ValueError, "columns_ has 1"),
        (by_hand("Poisson"), OSError, "No space"),
    ]:
        with pytest.raises(error, match=cause):
            model.save(path)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, "old")]
    with pytest.raises(FileNotFoundError, match=r"absent/model\.json"):
        by_hand("Poisson").save(path.parent / "absent" / "model.json")


def test_saving_keeps_links_permissions_and_pipes(path, tmp_path):
    model, link, pipe = by_hand("Poisson"), tmp_path / "link", tmp_path / "pipe"
    path.touch(0o600)
    link.symlink_to(path)
    model.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe)
    threading.Thread(target=model.save, args=[pipe], daemon=True).start()
    assert pipe.read_bytes() == path.read_bytes()


FORMAT_1 = Path(__file__).parent / "format_1"  # these files never change
RESULTS = json.loads((FORMAT_1 / "results.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RESULTS)
def test_a_file_of_format_1_opens_whole(name, path):
    file, (given, expected) = FORMAT_1 / f"{name}.json", RESULTS[name]
    model = hmmfast.load(file)
    if name == "Tagger":
        assert [tag for _, tag in model.tag(given)] == expected
    else:
        assert model.score(given) == pytest.approx(expected, rel=1e-10)
    model.save(path)
    old, new = (json.loads(each.read_text("utf-8")) for each in (file, path))
    for key in old.keys() - {"format"}:  # a later release may add settings, but lose none
        assert new[key] == (new[key] | old[key] if isinstance(old[key], dict) else old[key])


def test_every_kind_has_a_file_of_format_1():
    assert RESULTS.keys() >= {*saving.KEYS, "Tagger"}


FORMAT_2 = Path(__file__).parent / "format_2"  # these files never change either
RESULTS_2 = json.loads((FORMAT_2 / "results.json").read_text("utf-8"))


def document_of(name):
    return json.loads((FORMAT_2 / f"{name}.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RESULTS_2)
def test_a_file_of_format_2_opens_whole(name, path):
    model, expected, old = (
        hmmfast.load(FORMAT_2 / f"{name}.json"),
        RESULTS_2[name],
        document_of(name),
    )
    assert type(model) is HMM
    assert model.score(expected["X"]) == pytest.approx(expected["score"], rel=1e-10)
    assert model.aic(expected["X"]) == pytest.approx(expected["aic"], rel=1e-10)
    assert model.predict(expected["X"]).tolist() == expected["path"]
    model.save(path)
    new = json.loads(path.read_text("utf-8"))
    for key in old.keys() - {"format"}:
        assert new[key] == (new[key] | old[key] if isinstance(old[key], dict) else old[key])


def test_every_family_has_a_file_of_format_2():
    exported = {name: getattr(emissions, name) for name in emissions.__all__ if name != "Family"}
    families = {name for name, value in exported.items() if isinstance(value, type)}
    assert len(families) >= 16
    for name in families:
        assert document_of(name)["settings"]["emissions"]["name"] == name
    assert {file.stem for file in FORMAT_2.iterdir()} == {*RESULTS_2, "results"}


@pytest.mark.parametrize("name", [name for name, own in RESULTS_2.items() if "stderr" in own])
@pytest.mark.filterwarnings("ignore:The data don't identify")
def test_a_file_of_format_2_keeps_its_standard_errors(name):
    expected = {key: np.array(own, float) for key, own in RESULTS_2[name]["stderr"].items()}
    np.testing.assert_equal(hmmfast.load(FORMAT_2 / f"{name}.json").stderr_, expected)


def test_every_kind_of_transitions_has_a_file_of_format_2():
    for name in transitions.__all__:
        assert document_of(name)["settings"]["transitions"]["name"] == name


def test_files_of_format_2_keep_their_meaning():
    table, fixed, unfitted, ring, stationary = (
        hmmfast.load(FORMAT_2 / f"{name}.json")
        for name in (
            "table",
            "fixed_with_nan",
            "unfitted",
            "sparse_transitions",
            "stationary_start",
        )
    )
    assert (table.sequence_column, table.symbols_) == ("ID", {"sky": ["klar", "trüb"]})
    assert table.params_["x,y.cov"].shape == (2, 2)
    assert sparse.issparse(ring.transmat_)
    assert not hasattr(unfitted, "params_")

    X = unfitted.sample(300)[0]
    fixed.fit(X)
    assert (fixed.params_["mean"][0], fixed.transmat_[0].tolist()) == (0, [0.95, 0.05])
    assert fixed.transmat_[1, 0] == pytest.approx(0.2, abs=0.1)
    stationary.fit(X, [100, 200])
    assert stationary.startprob_ == pytest.approx(stationary.startprob_ @ stationary.transmat_)


ABSENT = object()
STEP, ANGLE, PLACE, SKY = (f"parameters/emissions/{n}/family" for n in range(4))
#: By the cause that must be named: the file, a place in it, and what is put there.
DAMAGE = {
    "lacks 'settings'": ("table", "settings", ABSENT),
    "unknown key 'alphabet'": ("table", "alphabet", ["a"]),
    "unknown key 'n_components'": ("table", "settings/n_components", 2),
    "lacks 'n_states'": ("table", "settings/n_states", ABSENT),
    "lacks 'transmat'": ("table", "parameters/transmat", ABSENT),
    '"fixed" must be a list': ("table", "settings/fixed", "start"),
    '"columns" of its own': ("table", "settings/emissions/1/columns", ["step"]),
    '"columns" must be a list': ("table", "settings/emissions/1/columns", "angle"),
    "differ in their emissions": ("table", "parameters/emissions", []),
    '"name" among Bernoulli.*os.system': ("table", f"{ANGLE}/name", "os.system"),
    "VonMises takes the parameters": ("table", f"{ANGLE}/kapa", [1, 1]),
    "angle.kappa must be nonnegative": ("table", f"{ANGLE}/kappa", [1, -1]),
    "angle.mean must have shape": ("table", f"{ANGLE}/mean", [0, 0, 0]),
    "no values for .*angle.kappa": ("table", f"{ANGLE}/kappa", [1, None]),
    "step.zero_mass must be from 0 to 1": ("table", f"{STEP}/zero_mass", [0.5, 2]),
    "sd must hold numbers": ("table", f"{STEP}/family/sd", [1, {}]),
    "kappa must hold numbers": ("table", f"{ANGLE}/kappa", ["1", "2"]),
    "each of the 5 states": ("table", "settings/n_states", 5),
    "tol must be a number": ("table", "settings/tol", None),
    '"settings" differ': ("Normal", "settings/emissions", {"name": "Poisson"}),
    "covariance must be": ("table", f"{PLACE}/covariance", "round"),
    "symbols must be distinct": ("table", f"{SKY}/symbols", ["a", "a"]),
    "sky.probs must have shape": ("table", f"{SKY}/symbols", ["a", "b", "c"]),
    "sky.probs.* sums to 0.9": ("table", f"{SKY}/probs/0", [0.5, 0.4]),
    "n_parameters must be": ("table", "training/n_parameters", -1),
    "positive-definite": ("MultivariateNormal", f"{STEP}/cov/0", [[1, 2], [2, 1]]),
    "univariate distribution": ("FromScipy", f"{STEP}/distribution", "describe"),
    '"initial" must be': ("FromScipy", f"{STEP}/initial", [1]),
    "every row": ("sparse_transitions", "parameters/transmat/columns/0", 10**12),
    "shared names 'df'": ("unfitted", "settings/emissions/shared", ["df"]),
    "no values for .*transitions": ("unfitted", "settings/transitions", None),
    "start must be 'auto'": ("unfitted", "settings/start", "even"),
    '"name" among Durations': ("Logit", "parameters/transitions/name", "Probit"),
    "differ in their transitions": (
        "Logit",
        "parameters/transitions",
        {"name": "Rates", "time": 0},
    ),
    "rates must be from 0": ("Rates", "parameters/transitions/rates/0/1", -1),
    "lacks 'stationary'": ("Durations", "parameters/stationary", ABSENT),
    "stderr of y.sd must be": ("Durations", "training/stderr/values/y.sd", [1, -1]),
    "lags must be": ("centred", f"{STEP}/lags", 10**9),
    "n_states must be": ("unfitted", "settings/n_states", 10**12),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_damaged_file_of_format_2_is_refused_by_name(cause, path):
    name, place, value = DAMAGE[cause]
    section = document = document_of(name)
    *outer, last = (int(key) if key.isdigit() else key for key in place.split("/"))
    for key in outer:
        section = section[key]
    if value is ABSENT:
        del section[last]
    else:
        section[last] = value
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=rf"model\.json: .*{cause}"):
        hmmfast.load(path)


def places(value):
    """Each object or list in a document, with each of its keys or its first index."""
    for key in value if isinstance(value, dict) else range(len(value)):
        if isinstance(value, dict) or not key or isinstance(value[key], dict):
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places(value[key])


@pytest.mark.parametrize(
    "name", ["table", "unfitted", "FromScipy", "GaussianMixture", "Logit", "Rates", "Durations"]
)
def test_nonsense_anywhere_in_format_2_loads_or_raises_value_error(name, path):
    document, n_refused = document_of(name), 0
    for section, key in [*places(document)]:
        value = section[key]
        for section[key] in (None, "x", -1, 10**400, 1.5, [], [[]], {}, [{}], [value]):
            path.write_text(json.dumps(document))
            try:
                hmmfast.load(path)
            except ValueError:
                n_refused += 1
        section[key] = value
    assert n_refused > 100
