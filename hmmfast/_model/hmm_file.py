"""An `HMM` as the sections of a model file in format 2, and back."""

import inspect
from types import SimpleNamespace
from typing import Any

import numpy as np

from hmmfast import emissions, transitions
from hmmfast._inference.chain import is_sparse
from hmmfast._model import json_file, layout, training
from hmmfast._model.json_file import Document, FilePath, fields
from hmmfast._model.json_values import (
    numbers,
    read_parameter,
    read_setting,
    read_with_gaps,
    to_json,
    with_nulls,
)
from hmmfast._model.layout import Member
from hmmfast._parts.arrays import check_integer
from hmmfast.emissions import Family
from hmmfast.transitions._kind import Kind

FORMAT = 2
FAMILIES = {
    name: family
    for name in emissions.__all__
    if isinstance(family := getattr(emissions, name), type) and family is not Family
}
KINDS = {name: getattr(transitions, name) for name in transitions.__all__}
_PLAIN = ("n_states", "n_init", "n_iter", "tol", "random_state", "n_threads", "verbose")
_ARRAYS = ("coef", "rates", "transitions")
_TRAINING = ("log_likelihood", "n_parameters", "converged", "history")


def save(model: Any, path: FilePath) -> None:
    """Write a model that has all its values, fitted or given."""
    if type(model).__module__ != "hmmfast" or any(map(callable, vars(model).values())):
        _refuse_code(f"this {type(model).__name__}'s own methods")
    model._checked()
    settings = {name: to_json(name, getattr(model, name)) for name in _PLAIN} | {
        "emissions": _write_emissions(layout.members_of(model.emissions)),
        "transitions": _write_values("transitions", model.transitions),
        "start": _write_values("start", model.start),
        "fixed": [model.fixed] if isinstance(model.fixed, str) else list(model.fixed),
        "sequence_column": _write_name(model.sequence_column),
    }
    sections: Document = {"settings": settings}
    if hasattr(model, "params_"):
        values = {"startprob": model.startprob_, "transmat": model.transmat_}
        sections["parameters"] = {name: to_json(name, own) for name, own in values.items()}
        sections["parameters"]["emissions"] = [
            _write_member(member, member.family.replace(**model._own_params(member)))
            for member in model._members()
        ]
        if kind := model._kind:
            fitted = kind.with_fitted(model.params_, None)
            sections["parameters"] |= {
                "transitions": _write_values("transitions", fitted),
                "stationary": model._fitted_kind[1],
            }
        found = {name: getattr(model, f"{name}_", None) for name in _TRAINING[:3]}
        found["history"] = list(model.monitor_.history)
        sections["training"] = {k: to_json(k, v) for k, v in found.items() if v is not None}
        if errors := model._errors_for_file():
            sections["training"] |= errors
        elif (n_rows := model._count_training_rows()) is not None:
            sections["training"]["n_rows"] = n_rows
    labels = SimpleNamespace(time_column_=getattr(model, "time_column_", None))
    json_file.write(path, "HMM", labels, sections, FORMAT)


def _refuse_code(what: str) -> None:
    raise TypeError(f"A model file holds no code, so it would lose {what}; use pickle")


def _write_name(name: Any) -> Any:
    name = name.item() if isinstance(name, np.generic) else name
    if not isinstance(name, str | int | float | None):
        raise ValueError(f"A model file can't hold the name {name!r}; use pickle")
    return name


def _write_option(value: Any) -> Any:
    return [*map(_write_name, value)] if type(value) is list else _write_name(value)


def _write_values(name: str, values: Any) -> Any:
    """Given values, with null for NaN."""
    if values is None or isinstance(values, str):
        return values
    if is_sparse(values):
        return to_json(name, values)
    return _write_kind(values) if isinstance(values, Kind) else with_nulls(values)


def _write_kind(kind: Kind) -> Document:
    if KINDS.get(type(kind).__name__) is not type(kind):
        _refuse_code(f"the transitions {type(kind).__name__}")
    document: Document = {"name": type(kind).__name__}
    for name, value in kind.arguments().items():
        if isinstance(value, Family):
            document[name] = _write_family(value)
        else:
            document[name] = _write_values(name, value) if name in _ARRAYS else _write_option(value)
    return document


def _write_family(family: Family) -> Document:
    kind = family.kind.__name__
    if FAMILIES.get(kind) is not family.kind:
        _refuse_code(f"the family {kind}")
    document: Document = {"name": kind}
    for name, value in family.arguments().items():
        if isinstance(value, Family):
            document[name] = _write_family(value)
        elif name == "initial":
            document[name] = {key: _write_values(key, own) for key, own in value.items()}
        elif name in family.declared:
            document[name] = _write_values(name, value)
        elif name == "distribution" and not isinstance(value, str):
            _refuse_code("a distribution that is not in scipy.stats")
        else:
            document[name] = _write_option(value)
    return document


def _write_member(member: Member, family: Family) -> Document:
    columns = {} if member.columns is None else {"columns": [*map(_write_name, member.columns)]}
    return columns | {"family": _write_family(family)}


def _write_emissions(members: list[Member]) -> Any:
    if not members[0].prefix:
        return _write_family(members[0].family)
    return [_write_member(member, member.family) for member in members]


def rebuild(cls: Any, sections: Document) -> Any:
    """The checked model that the sections describe."""
    fields("the file", sections, ["settings"], ["parameters", "training"])
    defaults = {name: item.default for name, item in inspect.signature(cls).parameters.items()}
    required = ("n_states", "emissions")
    given = fields('"settings"', sections["settings"], required, defaults.keys() - required)
    settings = {k: read_setting(k, given[k], defaults[k]) for k in _PLAIN if k in given}
    settings["emissions"] = _read_emissions(given["emissions"])
    for name in given.keys() & {"transitions", "start"}:
        settings[name] = _read_values(name, given[name])
    settings["sequence_column"] = _write_name(given.get("sequence_column"))
    if not isinstance(fixed := given.get("fixed", []), list):
        raise ValueError(f'"fixed" must be a list of names, not {fixed!r:.40}')
    model = cls(**settings, fixed=fixed or ())
    training.check_settings(model.n_init, model.n_iter, model.tol)
    if "parameters" in sections:
        _read_fit(model, sections)
    model._checked()
    return model


def _read_values(name: str, value: Any) -> Any:
    if isinstance(value, dict):
        return _read_kind(value) if "name" in value else read_parameter("transmat", value)
    return read_with_gaps(name, value) if isinstance(value, list) else value


def _read_kind(document: Any) -> Kind:
    if not isinstance(document, dict) or document.get("name") not in list(KINDS):
        raise ValueError(
            f'"transitions" must have a "name" among {", ".join(KINDS)}, not {document!r:.60}'
        )
    kind = KINDS[document["name"]]
    first, *others = kind.defaults
    given = fields('"transitions"', document, ("name", first), others)
    arguments = {
        k: _read_values(k, v) if k in _ARRAYS else v for k, v in given.items() if k != "name"
    }
    if "family" in arguments:
        arguments["family"] = _read_family(arguments["family"])
    made: Kind = kind(**arguments)
    return made


def _read_family(document: Any) -> Family:
    if (
        not isinstance(document, dict)
        or not isinstance(document.get("name"), str)
        or document["name"] not in FAMILIES
    ):
        raise ValueError(
            f'a family must have a "name" among {", ".join(FAMILIES)}, not {document!r:.60}'
        )
    arguments = {name: value for name, value in document.items() if name != "name"}
    if "family" in arguments:
        arguments["family"] = _read_family(arguments["family"])
    if not isinstance(arguments.get("initial", {}), dict):
        raise ValueError('"initial" must be a JSON object')
    family: Family = FAMILIES[document["name"]](**arguments)
    return family.replace(**{k: _read_values(k, v) for k, v in family.values().items()})


def _read_members(documents: Any) -> list[tuple[Any, Family]]:
    if not isinstance(documents, list):
        raise ValueError(f'"emissions" must be a list, not {documents!r:.40}')
    found = []
    for document in documents:
        columns = fields('an entry of "emissions"', document, ["family"], ["columns"]).get(
            "columns"
        )
        if columns is not None and not (isinstance(columns, list) and columns):
            raise ValueError(f'"columns" must be a list of names, not {columns!r:.40}')
        found.append(
            (columns and tuple(map(_write_name, columns)), _read_family(document["family"]))
        )
    return found


def _read_emissions(document: Any) -> Any:
    if isinstance(document, dict):
        return _read_family(document)
    members = _read_members(document)
    emissions = {own[0] if own and len(own) == 1 else own: family for own, family in members}
    if None in emissions or len(emissions) < len(members):
        raise ValueError('each entry of "emissions" needs "columns" of its own')
    return emissions


def _read_fit(model: Any, sections: Document) -> None:
    given = fields(
        '"parameters"',
        sections["parameters"],
        (
            "startprob",
            "transmat",
            "emissions",
            *(("transitions", "stationary") if isinstance(model.transitions, Kind) else ()),
        ),
    )
    is_single, members = isinstance(model.emissions, Family), []
    found = _read_members(given["emissions"])
    kinds = [member.family.kind for member in layout.members_of(model.emissions)]
    if kinds != [family.kind for _, family in found] or not (is_single or all(c for c, _ in found)):
        raise ValueError('"parameters" and "settings" differ in their emissions')
    model.params_ = {}
    for columns, family in found:
        prefix = "" if is_single else ",".join(map(str, columns)) + "."
        n_columns = len(columns) if columns else family.n_given_columns()
        model.params_ |= {prefix + k: np.array(v, np.float64) for k, v in family.values().items()}
        members.append(
            Member(family.replace(**dict.fromkeys(family.declared)), prefix, columns, n_columns)
        )
    model._begin_fit(members)
    model.startprob_, model.transmat_ = (
        read_parameter(k, given[k]) for k in ("startprob", "transmat")
    )
    if np.shape(model.startprob_) != (model.n_states,):
        raise ValueError(f'"startprob" must have an entry for each of the {model.n_states} states')
    if "transitions" in given:
        kind = _read_kind(given["transitions"])
        if type(kind) is not type(model.transitions):
            raise ValueError('"parameters" and "settings" differ in their transitions')
        model._fitted_kind = kind, given["stationary"] is True
        exported = kind.placed(model.startprob_).exported()
        model.params_ |= {key: np.array(values[0]) for key, values in exported.items()}
    _read_training(
        model,
        fields('"training"', sections.get("training", {}), (), (*_TRAINING, "n_rows", "stderr")),
    )


def _read_training(model: Any, found: Document) -> None:
    if "log_likelihood" in found:
        model.log_likelihood_ = float(read_setting("log_likelihood", found["log_likelihood"], 0))
    if "n_parameters" in found:
        check_integer("n_parameters", found["n_parameters"], 0)
        model.n_parameters_ = found["n_parameters"]
    if "converged" in found:
        model.converged_ = found["converged"] is True
    model.monitor_.history.extend(numbers("history", found.get("history", [])).ravel().tolist())
    model.monitor_.iter = len(model.monitor_.history)
    if "n_rows" in found:
        check_integer("n_rows", found["n_rows"], 0)
        model._errors = {"n_rows": found["n_rows"]}
    if "stderr" in found:
        model._read_errors(found["stderr"])
