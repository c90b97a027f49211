"""Many models on one batch."""

import numpy as np
import pytest
from models import LENGTHS, by_hand, data

import hmmfast
from hmmfast._inference.batch import Batch


def test_a_column_a_model_from_one_layout(monkeypatch):
    models = [by_hand(kind) for kind in ("Poisson", "Gaussian full", "GMM diag", "Multinomial")]
    models[0].lambdas_[:, 0] = 0
    X = data("Poisson")
    expected = np.column_stack([model.score_sequences(X, LENGTHS) for model in models])
    assert np.isneginf(expected[0, 0])
    np.testing.assert_array_equal(hmmfast.score_models(iter(models), X, LENGTHS), expected)

    layouts, lay_out = [], Batch.__init__
    monkeypatch.setattr(Batch, "__init__", lambda *args: layouts.append(lay_out(*args)))
    sequences = np.split(X, np.cumsum(LENGTHS)[:-1])
    np.testing.assert_array_equal(hmmfast.score_models(models, sequences), expected)
    assert len(layouts) == 1


def test_shapes_and_errors():
    model, X = by_hand("Categorical"), data("Categorical")
    assert hmmfast.score_models([model], X).shape == (1, 1)
    assert hmmfast.score_models([], X, LENGTHS).shape == (4, 0)
    with pytest.raises(TypeError, match="list of estimators"):
        hmmfast.score_models(model, X)
    with pytest.raises(TypeError, match=r"models\[0\] must be"):
        hmmfast.score_models({"name": model}, X)
    with pytest.raises(ValueError, match=r"(?s)1 features.*models\[1\]"):
        hmmfast.score_models([model, by_hand("Poisson")], X)
