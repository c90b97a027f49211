"""An estimator as the sections of a model file, and back."""

import importlib
import inspect
from typing import Any

import numpy as np

from hmmfast._hmmlearn.defaults import Default
from hmmfast._model import json_file
from hmmfast._model.json_file import Document, FilePath, fields
from hmmfast._model.json_values import numbers, read_parameter, read_setting, to_json
from hmmfast._model.uncertainty import Uncertainty
from hmmfast._parts.arrays import as_floats, check_integer


def _distributions(*stems: str) -> tuple[str, ...]:
    return tuple(f"{stem}_{side}" for stem in stems for side in ("prior", "posterior"))


_CHAIN = ("startprob", "transmat")
_CHAIN_WEIGHTS = ("startprob_subnorm", "transmat_subnorm")

#: By class, the keys of "parameters", and those of the arrays that "training" may have.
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
_MODULES = {
    "CategoricalHMM": "categorical",
    "MultinomialHMM": "counts",
    "PoissonHMM": "counts",
    "GaussianHMM": "gaussian",
    "GMMHMM": "mixture",
    "VariationalCategoricalHMM": "categorical",
    "VariationalGaussianHMM": "variational_gaussian",
}
#: Working values of the first release, which are kept but not used.
_PRIVATE = {"variance_floor": "_variance_floor", "default_covars_prior": "_default_covars_prior"}


def _attribute(key: str) -> str:
    return _PRIVATE.get(key, f"{key}_")


def save(model: Any, path: FilePath) -> None:
    """Write one of the built-in estimators."""
    cls, kind = type(model), type(model).__name__
    built_in = kind in KEYS and cls.__module__ in ("hmmfast.hmm", "hmmfast.vhmm")
    if not built_in or any(map(callable, vars(model).values())):
        raise TypeError(
            f"A model file holds no code, so it would lose this {kind}'s own methods; use pickle"
        )
    model._checked()
    # Reading `covars_` gives matrices whatever the type; the file has them as they are stored.
    state = {**vars(model), "covars_": getattr(model, "_covars_", vars(model).get("covars_"))}
    parameters, training = (
        {key: to_json(key, state[_attribute(key)]) for key in keys if _attribute(key) in state}
        for keys in KEYS[kind]
    )
    if hasattr(model, "converged_"):
        training["converged"] = bool(model.converged_)
    if "_n_parameters" in state:
        training["n_parameters"] = int(model._n_parameters)
    if model.monitor_.history:
        training["history"] = as_floats("monitor_.history", model.monitor_.history)
    if isinstance(model, Uncertainty):
        training |= model._errors_for_file()
    settings = {
        name: to_json(name, value)
        for name, value in model.get_params(deep=False).items()
        if not isinstance(value, Default)
    }
    sections = {"settings": settings, "parameters": parameters, "training": training}
    # What would not load is refused now, while the model still exists.
    rebuild(cls, sections, {f"{key}_": state.get(f"{key}_") for key in json_file.LABELS})
    json_file.write(path, kind, model, sections)


def class_named(kind: str) -> Any:
    """The class for one of the `KEYS`."""
    return getattr(importlib.import_module(f"hmmfast._hmmlearn.{_MODULES[kind]}"), kind)


def rebuild(cls: Any, sections: Document, labels: dict[str, Any]) -> Any:
    """The checked estimator that the sections describe."""
    parameter_keys, training_keys = KEYS[cls.__name__]
    fields("the file", sections, ["parameters"], ["settings", "training"])
    given = fields('"parameters"', sections["parameters"], parameter_keys)
    parameters = {key: read_parameter(key, value) for key, value in given.items()}
    defaults = {name: item.default for name, item in inspect.signature(cls).parameters.items()}
    given = fields('"settings"', sections.get("settings", {}), (), defaults)
    settings = {name: read_setting(name, value, defaults[name]) for name, value in given.items()}
    settings.setdefault("n_components", np.size(parameters["startprob"]))
    check_integer("n_components", settings["n_components"], 1)
    if "weights" in parameters:
        settings.setdefault("n_mix", np.atleast_1d(parameters["weights"]).shape[-1])

    model = cls(**{"like_hmmlearn": False} | settings)
    optional = ["converged", "history", "n_parameters", *training_keys]
    if issubclass(cls, Uncertainty):
        optional.append("stderr")
    training = fields('"training"', sections.get("training", {}), (), optional)
    parameters |= {
        key: read_parameter(key, training[key]) for key in training_keys if key in training
    }
    for key, value in parameters.items():
        setattr(model, _attribute(key), value)
    if "converged" in training:
        model.converged_ = training["converged"] is True
    if "n_parameters" in training:
        check_integer("n_parameters", training["n_parameters"], 0)
        model._n_parameters = training["n_parameters"]
    model.monitor_.history.extend(numbers("history", training.get("history", [])).ravel().tolist())
    model.monitor_.iter = len(model.monitor_.history)

    sizes = {"columns_": model._checked().n_columns, "alphabet_": model.n_features}
    for name, size in sizes.items():
        if labels.get(name) is not None and len(labels[name]) != size:
            raise ValueError(f"{name} has {len(labels[name])} entries, but the model takes {size}")
    if "stderr" in training:
        model._read_errors(training["stderr"])
    return model
