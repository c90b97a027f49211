"""Data and parameters in the forms that people have them in."""

import numpy as np
import pytest
from models import (
    KINDS,
    VARIATIONAL_KINDS,
    allow_early_stop,
    assert_learned_alike,
    blank,
    by_hand,
    data,
    levels,
    log_densities,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import hmmfast
from hmmfast import hmm, vhmm

pytestmark = allow_early_stop
for_symbols = pytest.mark.parametrize("cls", [hmm.CategoricalHMM, vhmm.VariationalCategoricalHMM])


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["Gaussian diag", "Poisson", "VariationalGaussian full"])
def test_columns_are_matched_by_name(kind, library, tmp_path):
    X, table = data(kind), pytest.importorskip(library).DataFrame
    columns = dict(zip("abcd", X.T, strict=True))
    model = blank(kind, random_state=0, n_iter=3).fit(table(columns))
    assert list(model.columns_) == [*"abcd"]
    model.save(tmp_path / "m.json")
    shuffled = table({"note": ["text"] * len(X)} | {name: columns[name] for name in "cadb"})
    for twin in model, hmmfast.load(tmp_path / "m.json"):
        assert_allclose(twin.score(shuffled), model.score(X), rtol=1e-12)
        assert_allclose(twin.score([shuffled, shuffled]), 2 * model.score(X), rtol=1e-12)
        assert_array_equal(twin.predict(shuffled), model.predict(X))
        assert_allclose(twin.stream().update(shuffled), model.filter_proba(X), atol=1e-12)
        assert_allclose(hmmfast.score_models([twin], shuffled), model.score(X), rtol=1e-12)
        with pytest.raises(ValueError, match="'d'"):
            twin.score(table(dict(zip("abce", X.T, strict=True))))


def test_a_new_fit_forgets_the_old_columns():
    table, X = pytest.importorskip("pandas").DataFrame, data("Poisson")
    model = blank("Poisson", random_state=0, n_iter=2).fit(table(X, columns=[*"abcd"]))
    assert list(model.fit(table(X, columns=[*"wxyz"])).columns_) == [*"wxyz"]
    assert getattr(model.fit(X), "columns_", None) is None


@pytest.mark.parametrize("form", ["array", "list", "pandas", "polars"])
@pytest.mark.parametrize("cls", [hmm.GaussianHMM, hmm.PoissonHMM, hmm.CategoricalHMM])
def test_one_dimension_is_one_feature(cls, form):
    X = abs(levels([0, 6], n_rows=200)[0]).round().astype(int)
    convert = {"array": np.array, "list": np.ndarray.tolist}.get(form)
    x = (convert or pytest.importorskip(form).Series)(X[:, 0])
    model = cls(2, random_state=0).fit(x)
    assert_learned_alike(model, cls(2, random_state=0).fit(X))
    assert model.score(x, [150, 50]) == model.score(X, [150, 50])
    assert_array_equal(model.predict(x), model.predict(X))


@pytest.mark.parametrize("batch", [[[0, 0, 1, 1], [0, 1, 1, 1]], [[0, 3, 1], [2], [1, 1]]])
def test_nested_lists_of_symbols_are_a_batch(batch):
    model, columns = by_hand("Categorical"), [np.array(symbols)[:, None] for symbols in batch]
    assert_allclose(model.score_sequences(batch), [*map(model.score, columns)], rtol=1e-12)
    assert [*map(list, model.predict(batch))] == [list(model.predict(X)) for X in columns]
    assert_learned_alike(model.fit(batch), by_hand("Categorical").fit(columns))


def test_a_nested_list_of_single_symbols_is_still_a_column():
    assert by_hand("Categorical").score_sequences([[0], [1], [1]]).shape == (1,)


@for_symbols
def test_two_columns_of_symbols_are_refused(cls):
    with pytest.raises(ValueError, match="column"):
        cls(2).fit(np.array([[0, 1], [1, 1], [0, 0]]))


@for_symbols
@pytest.mark.parametrize("form", [np.array, lambda x: np.array(x, object)[:, None], list])
def test_text_symbols_are_numbered_in_sorted_order(cls, form, tmp_path):
    X, alphabet = data("Categorical"), ["fog", "rain", "snow", "sun"]
    text = form([alphabet[symbol] for symbol in X[:, 0]])
    model = cls(2, random_state=0, n_iter=5).fit(text)
    assert list(model.alphabet_) == alphabet
    assert_learned_alike(model, cls(2, random_state=0, n_iter=5).fit(X))
    model.save(tmp_path / "m.json")
    for twin in model, hmmfast.load(tmp_path / "m.json"):
        assert twin.score(form(["sun", "rain"])) == model.score([[3], [1]])
        with pytest.raises(ValueError, match="hail"):
            twin.score(form(["sun", "hail"]))


@pytest.mark.parametrize("alphabet", ["TGCA", "3102"])
def test_dask_reads_symbols_through_the_models_alphabet(alphabet, tmp_path):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    on_dask = pytest.importorskip("hmmfast.dask")
    model, X = by_hand("Categorical"), data("Categorical")
    expected, model.alphabet_ = model.score(X), list(alphabet)
    model.save(tmp_path / "m.json")
    symbols = np.array(list(alphabet), int if alphabet.isdigit() else object)[X[:, 0]]
    with dask.config.set(scheduler="synchronous"):
        frame = dd.from_dict({"id": np.zeros(len(X), int), "x": symbols}, npartitions=2)
        loaded = hmmfast.load(tmp_path / "m.json")
        scores = on_dask.score_sequences(loaded, frame, sequence_column="id").compute()
    assert_allclose(scores, [expected], rtol=1e-12)


@pytest.mark.parametrize("kind", ["Categorical", "Multinomial"])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_emissions_are_the_dense_ones(kind, form):
    dense, thin = by_hand(kind, n_iter=2), by_hand(kind, n_iter=2)
    dense.emissionprob_ = np.array([[0.5, 0.5, 0, 0], [0, 0.2, 0.8, 0], [0.1, 0.2, 0.3, 0.4]])
    thin.emissionprob_ = form(dense.emissionprob_)
    X = dense.sample(200, random_state=0)[0]
    assert_array_equal(thin.sample(200, random_state=0)[0], X)
    assert_allclose(thin.score(X), dense.score(X), rtol=1e-12)
    assert_allclose(thin.fit(X).score(X), dense.fit(X).score(X), rtol=1e-12)


def csr_with_duplicates(matrix):
    """Each entry is stored as two halves."""
    n = len(matrix)
    columns, ends = np.tile(np.arange(n), 2 * n), 2 * n * np.arange(n + 1)
    return sparse.csr_matrix((np.hstack([matrix, matrix]).ravel() / 2, columns, ends))


@pytest.mark.parametrize("form", [csr_with_duplicates, sparse.coo_array, sparse.coo_matrix])
@pytest.mark.parametrize(("n_states", "n_rows"), [(1, 1), (1, 50), (3, 1), (3, 50)])
def test_any_sparse_transitions_give_the_dense_results(form, n_states, n_rows):
    dense, thin = (by_hand("Poisson", shape=(n_states, 4), n_iter=1, params="t") for _ in range(2))
    thin.transmat_, X = form(dense.transmat_), data("Poisson", n_rows)
    for call in (
        lambda model: model.decode(X, algorithm="map")[0],
        lambda model: model.stream().update(X),
        lambda model: model.forecast(X, 2).probs,
        lambda model: model.get_stationary_distribution(),
        lambda model: sparse.csr_array(model.fit(X).transmat_).toarray(),
    ):
        assert_allclose(call(thin), call(dense), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("name", ["startprob_", "transmat_", "emissionprob_"])
def test_probabilities_may_be_negative_by_rounding(name):
    def model(least):
        model, row = by_hand("Categorical", shape=(3, 3), n_iter=1), [least, 0.5, 0.5 - least]
        setattr(model, name, row if name == "startprob_" else [row, [1 / 3] * 3, [1 / 3] * 3])
        return model

    X = model(0).sample(50, random_state=0)[0]
    assert_array_equal(model(-7e-17).sample(50, random_state=0)[0], X)
    assert_allclose(model(-7e-17).score(X), model(0).score(X), rtol=1e-12)
    assert_learned_alike(model(-7e-17).fit(X), model(0).fit(X), 1e-12)
    with pytest.raises(ValueError, match=name):
        model(-1e-3).score(X)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical", "tied"])
def test_an_edit_of_expanded_covariances_is_refused(covariance_type):
    with pytest.raises(ValueError, match="read-only"):
        by_hand(f"Gaussian {covariance_type}").covars_[:] = 4


def test_an_edit_of_full_covariances_takes_effect():
    model, X = by_hand("Gaussian full"), data("Gaussian full")
    model.covars_[:] = 4 * np.eye(4)
    assert_array_equal(model.covars_, [4 * np.eye(4)] * 3)
    expected = hmmfast.score(model.startprob_, model.transmat_, log_densities(model, X))
    assert_allclose(model.score(X), expected, rtol=1e-11)


@pytest.mark.parametrize("kind", KINDS + VARIATIONAL_KINDS)
def test_fitting_again_gives_the_same_model(kind):
    again, X = blank(kind, random_state=0, n_iter=5), data(kind)
    assert_learned_alike(again.fit(X).fit(X).fit(X), blank(kind, random_state=0, n_iter=5).fit(X))
