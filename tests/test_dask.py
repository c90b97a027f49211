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
)

from hmmfast import hmm
from hmmfast.base import BaseHMM, ConvergenceMonitor

dask = pytest.importorskip("dask")
db = pytest.importorskip("dask.bag")
dd = pytest.importorskip("dask.dataframe")
pd = pytest.importorskip("pandas")
distributed = pytest.importorskip("distributed")
on_dask = pytest.importorskip("hmmfast.dask")

pytestmark = allow_early_stop

LENGTHS = [30, 1, 170, 25, 4, 60, 10]  # the third spans three partitions of five
NAMES = ["g", "b", "f", "a", "e", "c", "d"]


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
    arrays = sequences(kind, scale=50)  # so many that k-means takes a sample
    for X in arrays:
        X[::7, 0] = -1 if kind == "Categorical" else np.nan
    settings = {"random_state": 1, "n_iter": 3, "n_init": 2, "missing": "marginalize"}
    assert_fits_alike(lambda: blank(kind, **settings), form, arrays)


@pytest.mark.parametrize("kind", ["Categorical", "Poisson", "Multinomial", "GMM diag"])
def test_only_samples_reach_the_client(kind, monkeypatch):
    taken, take = [], on_dask._spread._take
    monkeypatch.setattr(on_dask._spread, "_take", lambda *a: taken.append(len(a[1])) or take(*a))
    on_dask.fit(blank(kind, n_iter=2), collection("bag", sequences(kind, scale=200))[0])
    assert sum(taken) <= 5000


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
    with start_cluster() as own, distributed.Client(own) as client:
        on_dask.fit(model, collection("table", arrays)[0], sequence_column="id")
        assert model.monitor_.killed not in client.run(os.getpid).values()
    del model.columns_
    assert model.monitor_.iter == 5
    assert_same_parameters(model, alone.fit(arrays))


def test_a_fault_in_the_data_is_named_and_leaves_the_model_alone():
    model, arrays = by_hand("Poisson"), sequences("Poisson")
    arrays[5][7, 2] = -4
    for form, where in ("bag", "item 2 of partition 1"), ("interleaved", "the sequence 'c'"):
        spread, options = collection(form, arrays)
        for job in (on_dask.score_sequences, on_dask.predict, on_dask.fit):
            with pytest.raises(ValueError, match=f"In {where}: .* -4 at step 7, column 2"):
                dask.compute(job(model, spread, **options))
    np.testing.assert_array_equal(model.lambdas_, by_hand("Poisson").lambdas_)
    arrays = sequences("Gaussian diag")
    arrays[5][7, 2] = np.nan
    with pytest.raises(ValueError, match=r"NaN .*sequence 5, step 7"):
        on_dask.fit(hmm.GaussianHMM(2), collection("table", arrays)[0], sequence_column="id")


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
