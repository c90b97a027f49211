"""An estimator as the sections of a model file, and back."""

import inspect
import math
from typing import Any

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray
from scipy import sparse

from hmmfast import _model_file
from hmmfast._estimators.inputs import check_integer
from hmmfast._model_file import Document, FilePath, fields
from hmmfast._parameters import as_floats


def _distributions(*stems: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{side}" for stem in stems for side in ("prior", "posterior"))


_CHAIN = ("startprob", "transmat")
_CHAIN_WEIGHTS = ("startprob_subnorm", "transmat_subnorm")

#: By class, the keys of "parameters", and those of the arrays that `fit` leaves in "training".
KEYS = {
    "CategoricalHMM": ((*_CHAIN, "emissionprob"), ()),
    "MultinomialHMM": ((*_CHAIN, "emissionprob"), ()),
    "PoissonHMM": ((*_CHAIN, "lambdas"), ()),
    "GaussianHMM": ((*_CHAIN, "means", "covars"), ("variance_floor", "default_covars_prior")),
    "GMMHMM": ((*_CHAIN, "weights", "means", "covars"), ("variance_floor",)),
    "VariationalCategoricalHMM": (
        (*_CHAIN, "emissionprob", *_distributions(*_CHAIN, "emissionprob")),
        (*_CHAIN_WEIGHTS, "emissionprob_log_subnorm"),
    ),
    "VariationalGaussianHMM": (
        (*_CHAIN, "covars", *_distributions(*_CHAIN, "means", "beta", "dof", "scale")),
        _CHAIN_WEIGHTS,
    ),
}
_PRIVATE = {"variance_floor": "_variance_floor", "default_covars_prior": "_default_covars_prior"}
_SPARSE = [f"{layout}_{kind}" for layout in ("csr", "csc", "coo") for kind in ("array", "matrix")]
_STREAM = ("mt19937", "position", "has_gauss", "gauss")
_STREAM_WORDS = 624


def _attribute(key: str) -> str:
    return _PRIVATE.get(key, f"{key}_")


def save(model: Any, path: FilePath) -> None:
    """Write one of the built-in estimators."""
    cls, kind = type(model), type(model).__name__
    built_in = kind in KEYS and cls.__module__.startswith("hmmfast.")
    if not built_in or any(map(callable, vars(model).values())):
        raise TypeError(
            f"A model file holds no code, so it would lose this {kind}'s own methods; use pickle"
        )
    model._checked()
    # Reading `covars_` gives matrices whatever the type; the file has them as they are stored.
    state = {**vars(model), "covars_": getattr(model, "_covars_", vars(model).get("covars_"))}
    parameters, training = (
        {key: _plain(key, state[_attribute(key)]) for key in keys if _attribute(key) in state}
        for keys in KEYS[kind]
    )
    if hasattr(model, "converged_"):
        training["converged"] = bool(model.converged_)
    if model.monitor_.history:
        training["history"] = as_floats("monitor_.history", model.monitor_.history)
    settings = {name: _plain(name, value) for name, value in model.get_params(deep=False).items()}
    sections = {"settings": settings, "parameters": parameters, "training": training}
    # What would not load is refused now, while the model still exists.
    rebuild(cls, sections, {f"{key}_": state.get(f"{key}_") for key in _model_file.LABELS})
    _model_file.write(path, kind, model, sections)


def rebuild(cls: Any, sections: Document, labels: dict[str, Any]) -> Any:
    """The checked estimator that the sections describe."""
    parameter_keys, training_keys = KEYS[cls.__name__]
    fields("the file", sections, ["parameters"], ["settings", "training"])
    given = fields('"parameters"', sections["parameters"], parameter_keys)
    parameters = {key: _parameter(key, value) for key, value in given.items()}
    defaults = {name: item.default for name, item in inspect.signature(cls).parameters.items()}
    given = fields('"settings"', sections.get("settings", {}), (), defaults)
    settings = {name: _setting(name, value, defaults[name]) for name, value in given.items()}
    settings.setdefault("n_components", np.size(parameters["startprob"]))
    check_integer("n_components", settings["n_components"], 1)
    if "weights" in parameters:
        settings.setdefault("n_mix", np.atleast_1d(parameters["weights"]).shape[-1])

    model = cls(**settings)
    training = fields(
        '"training"', sections.get("training", {}), (), ("converged", "history", *training_keys)
    )
    parameters |= {key: _parameter(key, training[key]) for key in training_keys if key in training}
    for key, value in parameters.items():
        setattr(model, _attribute(key), value)
    if "converged" in training:
        model.converged_ = training["converged"] is True
    model.monitor_.history.extend(_numbers("history", training.get("history", [])).ravel().tolist())
    model.monitor_.iter = len(model.monitor_.history)

    sizes = {"columns_": model._checked()[1].n_columns, "alphabet_": model.n_features}
    for name, size in sizes.items():
        if labels.get(name) is not None and len(labels[name]) != size:
            raise ValueError(f"{name} has {len(labels[name])} entries, but the model takes {size}")
    return model


def _plain(name: str, value: Any) -> Any:
    """A value in the terms of JSON, apart from arrays, which are written row by row."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, RandomState) and isinstance(state := value.get_state(True), tuple):
        return dict(zip(_STREAM, state[1:], strict=True))
    if sparse.issparse(value):
        kind, entries = type(value).__name__, value.tocoo()
        return {
            "sparse": kind if kind in _SPARSE else _SPARSE[0],
            "rows": entries.row,
            "columns": entries.col,
            "values": entries.data.astype(np.float64),
        }
    if isinstance(value, float | np.floating) and not math.isfinite(value):
        return {"float": str(value)}
    array = _numbers(name, value)
    return array if array.ndim else array.item()


def _numbers(name: str, value: Any, whole: bool = False) -> NDArray[Any]:
    """A finite array, of float64 unless it holds whole numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError(f"{name} must be a rectangular array of numbers") from None
    if array.dtype.kind not in ("iu" if whole else "biuf"):
        raise ValueError(f"{name} must hold {'whole ' * whole}numbers, not {value!r:.60}")
    return as_floats(name, array) if array.dtype.kind == "f" else array


def _parameter(key: str, value: Any) -> Any:
    if key != "transmat" or not isinstance(value, dict):
        return _numbers(key, value).astype(np.float64)[()]
    fields("a sparse transmat", value, ("rows", "columns", "values"), ["sparse"])
    if (kind := value.get("sparse", _SPARSE[0])) not in _SPARSE:
        raise ValueError(f'"sparse" must be one of {", ".join(_SPARSE)}, not {kind!r:.40}')
    rows, columns = (_numbers(axis, value[axis], whole=True) for axis in ("rows", "columns"))
    # Each state has a row that sums to one, so the size is bounded by the file's.
    n_states = len(np.unique(rows))
    if max(rows.max(), columns.max()) >= n_states:
        raise ValueError("a sparse transmat must have an entry in every row")
    entries = _parameter("values", value["values"]), (rows, columns)
    return getattr(sparse, kind)(entries, shape=(n_states, n_states))


def _setting(name: str, value: Any, default: Any) -> Any:
    if isinstance(default, str):
        if not isinstance(value, str):
            raise ValueError(f"{name} must be a string, not {value!r:.40}")
        return value
    if value is None or isinstance(value, int):
        return value
    if not isinstance(value, dict):
        array = _numbers(name, value)
        return array if array.ndim else array.item()
    if name != "random_state":
        return float(fields(name, value, ["float"])["float"])
    words, position, has_gauss, gauss = map(fields(name, value, _STREAM).__getitem__, _STREAM)
    check_integer("position", position, 0, _STREAM_WORDS)  # NumPy would read wherever it points
    if (words := _numbers("mt19937", words, whole=True)).shape != (_STREAM_WORDS,):
        raise ValueError(f"mt19937 must have {_STREAM_WORDS} entries")
    stream = RandomState()
    stream.set_state(("MT19937", words.astype(np.uint32), position, has_gauss, gauss))
    return stream
