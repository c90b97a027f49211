"""Dask gives the results of one machine, on its local scheduler and on a real cluster."""

import os
import signal

import numpy as np
import pytest
from models import (
    KINDS,
    VARIATIONAL_KINDS,
    allow_early_stop,
    assert_same_parameters,
    blank,
    by_hand,
    data,
    levels,
)
from scipy import stats

import hmmfast
from hmmfast import HMM, DataError, hmm
from hmmfast.base import BaseHMM, ConvergenceMonitor
from hmmfast.emissions import Binomial, Categorical, FromScipy, Normal, Poisson

dask = pytest.importorskip("dask")
db = pytest.importorskip("dask.bag")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")
on_dask = pytest.importorskip("hmmfast.dask")

pytestmark = allow_early_stop

LENGTHS = [30, 1, 170, 25, 4, 60, 10]  # the third spans three partitions of five
NAMES = ["g", "b", "f", "a", "e", "c", "d"]
WEIGHTS = [0, 0, 0, 2, 0.5, 1, 3]


class Hooked(hmm.GaussianHMM):
    """Trains through the hooks."""

    def _do_mstep(self, stats):
        super()._do_mstep(stats)


@pytest.fixture(autouse=True)
def _no_new_processes():
    """A bag would start a pool of processes for each result. A client overrides this."""
    with dask.config.set(scheduler="threads"):
        yield


def start_cluster():
    """Two worker processes, which listen on loopback only."""
    return distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster() as cluster:
        yield cluster


@pytest.fixture(params=["local", "cluster"])
def anywhere(request):
    if request.param == "local":
        yield
    else:
        with distributed.Client(request.getfixturevalue("cluster")):
            yield


def sequences(kind, scale=1):
    lengths = np.multiply(LENGTHS, scale)
    return np.split(data(kind, lengths.sum()), lengths.cumsum()[:-1])


def table(arrays, interleaved=False):
    frame = pd.DataFrame(np.concatenate(arrays)).add_prefix("x")
    frame.insert(0, "id", np.repeat(NAMES, [*map(len, arrays)]))
    if interleaved:  # by time, so that each sequence is all over the table
        frame = frame.iloc[frame.groupby("id").cumcount().argsort(kind="stable")]
    return frame.reset_index(drop=True)


def collection(form, arrays):
    """The collection, and the arguments that go with it."""
    if form == "bag":
        return db.from_sequence(arrays, npartitions=3), {}
    return dd.from_pandas(table(arrays, form == "interleaved"), 5), {"sequence_column": "id"}


def assert_fits_alike(make, form, arrays):
    spread, options = collection(form, arrays)
    model, alone = make(), make().fit(arrays)
    assert on_dask.fit(model, spread, **options) is model
    assert vars(model).pop("columns_", None) == (None if form == "bag" else [*spread.columns[1:]])
    assert_same_parameters(model, alone)
    np.testing.assert_allclose(model.monitor_.history, alone.monitor_.history, 1e-9)


def assert_table_results(model, frame, spread):
    groups = frame.groupby("id", sort=False, observed=True)
    arrays = [group.filter(like="x").to_numpy(float) for _, group in groups]
    scores = on_dask.score_sequences(model, spread, sequence_column="id").compute()
    assert scores.index.tolist() == frame["id"].unique().tolist()
    np.testing.assert_allclose(scores, model.score_sequences(arrays), 1e-12)
    expected = np.empty(len(frame), int)
    for name, path in zip(scores.index, model.predict(arrays), strict=True):
        expected[groups.indices[name]] = path
    states = on_dask.predict(model, spread, sequence_column="id")
    pd.testing.assert_frame_equal(states.compute(), spread.compute().assign(state=expected))
    return states, expected


@pytest.mark.usefixtures("anywhere")
def test_a_bag_with_empty_and_impossible_sequences():
    model, arrays = by_hand("Categorical"), [X % 3 for X in sequences("Categorical")]
    model.emissionprob_ = np.array([[0.8, 0.1, 0.1, 0], [0.1, 0.8, 0.1, 0], [0.1, 0.1, 0.8, 0]])
    paths = model.predict(arrays)
    arrays[1], arrays[4][2] = arrays[1][:0], 3
    paths[1], paths[4] = paths[1][:0], [-1] * 4
    for n_partitions in (2, 7):
        flat = db.from_sequence([X[:, 0] for X in arrays], npartitions=n_partitions)
        bag = db.concat([flat.filter(lambda _: False), flat])
        scores = on_dask.score_sequences(model, bag).compute()
        np.testing.assert_allclose(scores, model.score_sequences(arrays), 1e-12)
        np.testing.assert_equal(on_dask.predict(model, bag).compute(), paths)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("n_partitions", [1, 6, 19])
def test_a_sequence_in_many_partitions_is_one_sequence(interleaved, n_partitions):
    frame = table(sequences("Gaussian full"), interleaved)
    assert_table_results(by_hand("Gaussian full"), frame, dd.from_pandas(frame, n_partitions))


@pytest.mark.parametrize("form", ["parquet", "csv", "category", "nullable", "gaps"])
def test_tables_as_they_come(form, tmp_path):
    model, frame = by_hand("Poisson"), table(sequences("Poisson"))
    model.columns_ = ["x0", "x1", "x2", "x3"]
    wide = frame.iloc[:, ::-1].assign(**{f"note{n}": np.sqrt(frame.index) for n in range(30)})
    spread = dd.from_pandas(wide, 9)
    if form == "parquet":  # Dask merges the files when few of their columns are read
        spread.to_parquet(tmp_path)
        spread = dd.read_parquet(tmp_path)
    elif form == "csv":  # the index starts again in each partition
        spread = dd.read_csv(spread.to_csv(tmp_path / "*.csv", index=False))
    elif form == "gaps":
        frame, spread = frame[frame["id"] != "f"], spread[spread["id"] != "f"]
    else:
        spread = spread.astype({"id": "category"} if form == "category" else {"x1": "Int64"})
    states, expected = assert_table_results(model, frame, spread)
    np.testing.assert_array_equal(states.head(3)["state"], expected[:3])
    last = states["state"].partitions[-1].compute()
    np.testing.assert_array_equal(last, expected[-len(last) :])


def test_only_the_sequences_on_a_boundary_travel(monkeypatch):
    moved, hop = set(), on_dask._runs._hop

    def watched(*args):
        arrived = hop(*args)
        moved.update(arrived.owners.tolist())
        return arrived

    monkeypatch.setattr(on_dask._runs, "_hop", watched)
    model, frame = by_hand("Poisson"), table(sequences("Poisson"))
    assert_table_results(model, frame, dd.from_pandas(frame, chunksize=100))
    assert moved == {2}


def test_the_index_may_name_the_sequences():
    model, arrays = by_hand("Poisson"), sequences("Poisson")
    spread = dd.from_pandas(table(arrays).set_index("id"), 4, sort=False)
    scores = on_dask.score_sequences(model, spread, sequence_column="id").compute()
    np.testing.assert_allclose(scores[NAMES], model.score_sequences(arrays), 1e-12)


@pytest.mark.parametrize("form", ["bag", "table"])
def test_results_are_lazy_and_keep_the_model_as_it_was(form):
    model, arrays = by_hand("Poisson"), sequences("Poisson")
    expected, (spread, options) = model.score_sequences(arrays), collection(form, arrays)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        scores = on_dask.score_sequences(model, spread, **options)
        on_dask.predict(model, spread, **options)
    model.lambdas_ *= 2
    np.testing.assert_allclose(scores.compute(), expected, 1e-12)


@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
@pytest.mark.parametrize("n_init", [1, 3])
def test_every_kind_fits_alike_from_a_seed(kind, n_init):
    settings = {"random_state": 0, "n_iter": 3, "n_init": n_init}
    if kind.startswith("GMM"):  # a prior that lies in the statistics
        settings |= {"means_prior": 2.0, "means_weight": 5.0}
    assert_fits_alike(lambda: blank(kind, **settings), "bag", sequences(kind))


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("form", ["bag", "table", "interleaved"])
@pytest.mark.parametrize("kind", ["Categorical", "Gaussian full"])
def test_restarts_and_missing_values(kind, form):
    arrays = sequences(kind, scale=50)
    for X in arrays:
        X[::7, 0] = -1 if kind == "Categorical" else np.nan
    settings = {"random_state": 1, "n_iter": 3, "n_init": 2, "missing": "marginalize"}
    assert_fits_alike(lambda: blank(kind, **settings), form, arrays)


@pytest.mark.parametrize("kind", ["Categorical", "Poisson", "Multinomial", "GMM diag"])
def test_only_samples_reach_the_client(kind, monkeypatch):
    taken, take = [], on_dask._spread._take
    monkeypatch.setattr(on_dask._spread, "_take", lambda *a: taken.append(len(a[1])) or take(*a))
    on_dask.fit(blank(kind, n_iter=2), collection("bag", sequences(kind, scale=600))[0])
    assert 0 < sum(taken) <= 2**16


def test_a_family_of_the_user_s_own():
    class Exponential(BaseHMM):
        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            self.scales_ = np.quantile(X, [0.2, 0.8])

        def _compute_log_likelihood(self, X):
            return -X / self.scales_ - np.log(self.scales_)

        def _initialize_sufficient_statistics(self):
            return super()._initialize_sufficient_statistics() | {"n": np.ones(2), "x": 1.0}

        def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *lattices):
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *lattices)
            stats["n"] += posteriors.sum(axis=0)
            stats["x"] += X[:, 0] @ posteriors

        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.scales_ = stats["x"] / stats["n"]

    arrays = [X[:, :1] + 1.0 for X in sequences("Poisson")]
    assert_fits_alike(lambda: Exponential(2, random_state=0, n_iter=3), "interleaved", arrays)


def animals():
    """A table with a column of each kind, whose sequences are interleaved."""
    rng, (x, states) = np.random.default_rng(0), levels([0, 4], 10, sum(LENGTHS))
    frame = table(np.split(x, np.cumsum(LENGTHS)[:-1]))
    frame["call"] = np.array(["purr", "growl", "roar"])[states + rng.integers(2, size=len(x))]
    frame["tries"] = rng.integers(1, 9, len(x))
    frame["kills"] = rng.binomial(frame["tries"], 0.2 + 0.5 * states)
    frame["label"] = pd.Series(1 - states, dtype="Int64").where(frame["id"].isin(["c", "d"]))
    frame["weight"] = frame["id"].map(dict(zip(NAMES, WEIGHTS, strict=True)))
    frame.loc[::9, "call"], frame.loc[::11, "x0"] = None, np.nan
    return frame.iloc[frame.groupby("id").cumcount().argsort(kind="stable")].reset_index(drop=True)


def by_column(**settings):
    emissions = {"kills": Binomial(trials="tries"), "call": Categorical(), "x0": Normal()}
    return HMM(2, emissions, **settings)


def assert_same_model(model, other):
    assert model.params_.keys() == other.params_.keys()
    for name, values in other.params_.items():
        np.testing.assert_allclose(model.params_[name], values, 1e-5, 1e-7, err_msg=name)
    np.testing.assert_allclose(model.transmat_, other.transmat_, 1e-5)
    assert model.log_likelihood_ == pytest.approx(other.log_likelihood_, 1e-9)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("is_known", [False, True])
def test_a_family_per_column_in_a_table(is_known):
    frame, model, alone = animals(), *(by_column(sequence_column="id") for _ in range(2))
    spread = dd.from_pandas(frame, 5)
    on_dask.fit(model, spread, **{"states": "label", "sample_weight": "weight"} if is_known else {})
    alone.fit(frame, **{"states": "label", "sample_weight": WEIGHTS} if is_known else {})
    assert model.symbols_ == {"call": ["growl", "purr", "roar"]}
    assert_same_model(model, alone)
    scores = on_dask.score_sequences(model, spread).compute()
    np.testing.assert_allclose(scores, model.score_sequences(frame), 1e-12)
    states = on_dask.predict(model, spread).compute()["state"]
    np.testing.assert_array_equal(states, model.predict(frame))


def test_a_family_per_column_in_a_bag_of_tables():
    tables = [rows for _, rows in animals().groupby("id", sort=False)]
    spread = db.from_sequence(tables, npartitions=3)
    model = on_dask.fit(by_column(), spread)
    assert_same_model(model, by_column().fit(tables))
    np.testing.assert_equal(on_dask.predict(model, spread).compute(), model.predict(tables))
    tables[5] = tables[5].assign(call="bark")
    with pytest.raises(DataError, match=r"item 2 of partition 1: .*'bark' at step 0"):
        on_dask.score_sequences(model, db.from_sequence(tables, npartitions=3)).compute()


def test_a_lone_family_takes_the_columns_that_have_no_other_use():
    frame = animals()[["weight", "x0", "id", "label"]]
    known = {"sequence_column": "id", "states": "label", "sample_weight": "weight"}
    model = on_dask.fit(HMM(2, Normal()), dd.from_pandas(frame, 3), **known)
    labels = frame["label"].fillna(-1).to_numpy(int)
    alone = HMM(2, Normal(), sequence_column="id")
    assert_same_model(model, alone.fit(frame[["id", "x0"]], states=labels, sample_weight=WEIGHTS))
    scores = on_dask.score_sequences(model, dd.from_pandas(frame, 3), sequence_column="id")
    np.testing.assert_allclose(scores.compute(), alone.score_sequences(frame), 1e-6)


@pytest.mark.parametrize("scale", [1, 400])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, Hooked])
def test_known_states_and_weights_for_a_bag(cls, scale):
    """One partition has no weight, and one no known state. The larger data are sampled."""
    stops = np.cumsum(LENGTHS) * scale
    x, states = levels([0, 4], 10, stops[-1])
    states = np.where((np.arange(len(x)) % 5 == 0) & (np.arange(len(x)) > stops[2]), 1 - states, -1)
    arrays, labels = np.split(x, stops[:-1]), np.split(states, stops[:-1])
    spread, known = (db.from_sequence(each, npartitions=3) for each in (arrays, labels))
    model = on_dask.fit(cls(2, random_state=0), spread, states=known, sample_weight=WEIGHTS)
    alone = cls(2, random_state=0).fit(arrays, states=labels, sample_weight=WEIGHTS)
    assert model.means_[:, 0] == pytest.approx([4, 0], abs=0.3)
    assert_same_parameters(model, alone, 1e-4)


@pytest.mark.usefixtures("anywhere")
@pytest.mark.parametrize("family", [FromScipy(stats.gumbel_r), Poisson()], ids=["SciPy", "Poisson"])
def test_a_lone_family_on_a_bag(family):
    arrays = [X[:, :1] for X in sequences("Poisson")]
    model = on_dask.fit(HMM(2, family, n_iter=6), collection("bag", arrays)[0])
    assert_same_model(model, HMM(2, family, n_iter=6).fit(arrays))


@pytest.mark.parametrize("form", ["bag", "table"])
def test_text_gives_the_symbols(form):
    arrays = [np.array(["sun", "rain", "fog", "hail"])[X] for X in sequences("Categorical")]
    spread, options = collection(form, arrays)
    model = on_dask.fit(hmm.CategoricalHMM(2, random_state=0, n_iter=3), spread, **options)
    alone = hmm.CategoricalHMM(2, random_state=0, n_iter=3).fit(arrays)
    assert model.alphabet_ == ["fog", "hail", "rain", "sun"]
    np.testing.assert_allclose(model.emissionprob_, alone.emissionprob_, 1e-7)
    own = on_dask.fit(HMM(2, Categorical(), n_iter=3), spread, **options)
    assert_same_model(own, HMM(2, Categorical(), n_iter=3).fit(arrays))


@pytest.mark.parametrize(
    ("alphabet", "cells"),
    [("TGCA", ["a", "C", "N", None, "U", " G", "T"]), ("3712", [3.0, 7, None, 1, 2, 2, 7])],
)
def test_an_alphabet_is_read_as_the_command_reads_it(run, alphabet, cells):
    model = by_hand("Categorical")
    model.alphabet_, model.columns_ = list(alphabet), ["x"]
    model.save("m.json")
    frame = pd.DataFrame({"other": 1, "x": cells, "id": list("ppppqqq")})
    frame.to_parquet("d.parquet")
    model, spread = hmmfast.load("m.json"), dd.from_pandas(frame, 3)
    found = on_dask.score_sequences(model, spread, sequence_column="id").compute()
    expected = run("score d.parquet -m m.json").scores
    assert found.to_dict() == pytest.approx({name: score for name, (_, score) in expected.items()})
    with pytest.raises(DataError, match=r"sequence 'p': Symbols .* column 'other' has 9 at index"):
        on_dask.predict(
            model,
            spread[spread["id"] == "p"].assign(other=9),
            sequence_column="id",
            columns="other",
        ).compute()


def test_columns_are_matched_by_name():
    model, frame = by_hand("Poisson"), table(sequences("Poisson"))
    model.columns_ = ["x0", "x1", "x2", "x3"]
    options = {"sequence_column": "id", "columns": model.columns_[::-1]}
    scores = on_dask.score_sequences(model, dd.from_pandas(frame, 2), **options).compute()
    np.testing.assert_allclose(scores, model.score_sequences(sequences("Poisson")), 1e-12)


def test_a_fit_warns_as_the_model_s_own_does():
    arrays = [np.repeat([[0.0], [1]], 20, 0)] * 3
    with pytest.warns(RuntimeWarning, match="states") as caught:
        on_dask.fit(HMM(2, Normal([0, 1e6], [1, 1]), n_iter=2), collection("bag", arrays)[0])
    assert caught[0].filename == __file__


def test_bad_states_and_weights():
    spread, arrays = dd.from_pandas(animals(), 3), sequences("Poisson")
    for options, error, cause in [
        ({"states": "gone"}, ValueError, "no column 'gone'"),
        ({"states": "call"}, ValueError, "states must name a column of numbers"),
        ({"states": "tries"}, DataError, r"In the sequence .*from 0 to 1.* step \d+ has"),
        ({"sample_weight": "tries"}, DataError, "the same throughout a sequence"),
        ({"sample_weight": "x0"}, DataError, "finite and nonnegative"),
        ({"sample_weight": WEIGHTS}, TypeError, "name of a column"),
        ({"columns": ["x0"]}, TypeError, "emissions names the columns"),
    ]:
        with pytest.raises(error, match=cause):
            on_dask.fit(by_column(sequence_column="id"), spread, **options)
    spread = db.from_sequence(arrays, npartitions=3)
    for options, error, cause in [
        ({"states": [0]}, TypeError, "bag of arrays"),
        ({"states": db.from_sequence([[0]] * 7, npartitions=1)}, ValueError, "1 partitions"),
        ({"states": db.from_sequence([[0]] * 3, npartitions=3)}, ValueError, "but 1 in states|10"),
        ({"states": spread.map(lambda X: [0, 0])}, DataError, "states has 2 entries for"),
        ({"sample_weight": [1, 2]}, ValueError, "sample_weight"),
        ({"sample_weight": "weight"}, TypeError, "one number per sequence"),
    ]:
        with pytest.raises(error, match=cause):
            on_dask.fit(blank("Poisson"), spread, **options)


def test_a_worker_dies_during_a_fit():
    class Killer(ConvergenceMonitor):
        def report(self, log_prob):
            super().report(log_prob)
            if self.iter == 2:
                client = distributed.get_client()
                holder = next(worker for worker, keys in client.has_what().items() if keys)
                self.killed = client.run(os.getpid, workers=[holder])[holder]
                os.kill(self.killed, signal.SIGKILL)

    arrays, settings = sequences("Gaussian diag"), {"random_state": 0, "n_iter": 5, "tol": -np.inf}
    model, alone = (blank("Gaussian diag", **settings) for _ in range(2))
    model.monitor_ = Killer(model.tol, model.n_iter, False)
    alone.monitor_ = type("Watcher", (ConvergenceMonitor,), {})(model.tol, model.n_iter, False)
    with start_cluster() as own, distributed.Client(own) as client:
        on_dask.fit(model, collection("table", arrays)[0], sequence_column="id")
        assert model.monitor_.killed not in client.run(os.getpid).values()
    del model.columns_
    assert model.monitor_.iter == 5
    assert_same_parameters(model, alone.fit(arrays))


def test_a_fault_in_the_data_is_named_and_leaves_the_model_alone():
    model, arrays = by_hand("Poisson"), sequences("Poisson")
    arrays[5][7, 2] = -4
    for form, where, sequence, column in [
        ("bag", "item 2 of partition 1", (1, 2), 2),
        ("interleaved", "the sequence 'c'", "c", "x2"),
    ]:
        spread, options = collection(form, arrays)
        for job in (on_dask.score_sequences, on_dask.predict, on_dask.fit):
            with pytest.raises(DataError, match=f"In {where}: .* -4 at step 7, column") as caught:
                dask.compute(job(model, spread, **options))
            error = caught.value
            assert (error.sequence, error.step, error.column) == (sequence, 7, column)
    np.testing.assert_array_equal(model.lambdas_, by_hand("Poisson").lambdas_)
    arrays = sequences("Gaussian diag")
    arrays[5][7, 2] = np.nan
    model = hmm.GaussianHMM(2)
    with pytest.raises(ValueError, match=r"sequence 'c': .*NaN at step 7"):
        on_dask.fit(model, collection("table", arrays)[0], sequence_column="id")
    assert not hasattr(model, "columns_")


def test_bad_arguments():
    model, frame = by_hand("Poisson"), table(sequences("Poisson"))
    spread, by_id = dd.from_pandas(frame, 2), {"sequence_column": "id"}
    for given, options, error, cause in [
        (frame, by_id, TypeError, "Dask bag or DataFrame"),
        (spread, {}, TypeError, "needs sequence_column"),
        (spread, {"sequence_column": "ID"}, ValueError, "no column 'ID'"),
        (spread, {"sequence_column": "x0"}, ValueError, "'id' holds .* not numbers"),
        (spread.assign(id=np.nan), by_id, ValueError, "empty in some rows"),
        (spread[spread["x0"] < 0], by_id, ValueError, "no rows"),
        (db.from_sequence([1, 2]), {}, ValueError, "must be a sequence"),
        (db.from_sequence([[[1]], [[1, 2]]]), {}, ValueError, r"mix sequences of \[1, 2\]"),
    ]:
        with pytest.raises(error, match=cause):
            on_dask.fit(model, given, **options)
    with pytest.raises(ValueError, match="one column of symbols"):
        on_dask.predict(by_hand("Categorical"), spread, **by_id).compute()
    with pytest.raises(ValueError, match="'state' already"):
        on_dask.predict(model, spread.rename(columns={"x0": "state"}), **by_id)
    with pytest.raises(ValueError, match="startprob_"):
        on_dask.score_sequences(blank("Poisson"), spread, **by_id)
