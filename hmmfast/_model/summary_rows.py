"""Which entries of a model's parameters get a row in its summary, and what those are called."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from hmmfast._inference.chain import is_sparse
from hmmfast._parts.arrays import Floats
from hmmfast._parts.domains import NONNEGATIVE, REAL, SIMPLEX, Domain, Interval, Simplex
from hmmfast._parts.logits import LOGITS
from hmmfast._parts.part import Indices
from hmmfast.emissions._covariance import COVARIANCES, diagonal
from hmmfast.transitions import Durations, Logit, Rates

#: A format for an axis's labels, and what to put in it; None for the index.
Axis = tuple[str, Sequence[Any] | None]
_PLAIN: Axis = "{}", None


class Block(TypedDict):
    """One parameter's rows. They are labelled on demand, since there may be millions."""

    key: str
    shape: tuple[int, ...]
    #: Each row's flat index in that shape.
    places: Indices
    #: Its first axis is the state, or its first two are a move; 0 if all states share it.
    n_state_axes: int
    axes: list[Axis]
    #: Which entries of the last axis all states share.
    shared_terms: Any
    estimates: Floats
    errors: Floats | None
    #: The edges of its domain.
    least: float
    most: float
    is_covariance: bool
    #: What a standard error of 0 means.
    held: str
    n_zeros: int


class _Parameter(NamedTuple):
    key: str
    domain: Domain
    n_state_axes: int
    axes: list[Axis]
    values: Any
    errors: Any
    #: False for the entries that are there by construction. It broadcasts.
    is_shown: Any = True
    shared_terms: Any = None


def blocks(model: Any, errors: dict[str, Any]) -> list[Block]:
    """The rows of `HMM`, or of an estimator that keeps its parameters in attributes."""
    estimates = model._estimates()
    if hasattr(model, "_members"):
        own = _of_members(model, errors)
    else:
        own = _of_attributes(model, estimates, errors)
    parameters = [
        *own,
        *(
            _Parameter(key, SIMPLEX, n, [], estimates[key], errors.get(key))
            for key, n in (("transmat", 2), ("startprob", 1))
        ),
    ]
    fixed = _fixed_keys(model)
    return [_block(parameter, parameter.key in fixed) for parameter in parameters]


def labels(block: Block, rows: slice) -> tuple[list[str], list[str]]:
    """The state or the move of each of these rows, and its other indices in words."""
    places, n = block["places"][rows], block["n_state_axes"]
    indices = [own.tolist() for own in np.unravel_index(places, block["shape"] or (1,))]
    move = "{} → {}" if n == 2 else "{}"
    states = [*map(move.format, *indices[:n])] if n else ["all"] * len(places)
    if (is_shared := block["shared_terms"]) is not None:
        states = ["all" if is_shared[i] else s for s, i in zip(states, indices[-1], strict=True)]
    words = [
        [form.format(i if names is None else names[i]) for i in own]
        for (form, names), own in zip(block["axes"], indices[n:], strict=False)
    ]
    return states, [*map(", ".join, zip(*words, strict=True))] if words else [""] * len(places)


def _block(parameter: _Parameter, is_fixed: bool) -> Block:
    key, domain, n_state_axes, axes, values, errors, is_shown, shared_terms = parameter
    shape = np.shape(values)
    if is_sparse(values):
        values = values.tocsr()
        sources = np.arange(shape[0]).repeat(np.diff(values.indptr))
        places, estimates = sources * shape[1] + values.indices, values.data
        is_shown = np.ones(len(places), bool)
    else:
        estimates = np.asarray(values, np.float64).ravel()
        places, is_shown = np.arange(estimates.size), np.broadcast_to(is_shown, shape).ravel()
    least, most = -math.inf, math.inf
    n_zeros = 0
    if isinstance(domain, Simplex):
        least, most, is_shown = 0, 1, estimates != 0
        n_zeros = math.prod(shape) - int(is_shown.sum())
    elif isinstance(domain, Interval):
        least = domain.least if domain.least > REAL.least else least
        most = domain.most if domain.most < REAL.most else most
    errors = None if errors is None else np.ravel(errors)[is_shown]
    held = "fixed" if is_fixed else "on the boundary"
    if is_fixed and domain.can_vanish and errors is not None and errors.any():
        held = "fixed or on the boundary"  # only some of its entries were given
    return Block(
        key=key,
        shape=shape,
        places=places[is_shown],
        n_state_axes=n_state_axes,
        axes=axes,
        shared_terms=shared_terms,
        estimates=estimates[is_shown].astype(np.float64),
        errors=errors,
        least=least,
        most=most,
        is_covariance=domain is COVARIANCES,
        held=held,
        n_zeros=n_zeros,
    )


def _fixed_keys(model: Any) -> set[str]:
    """What training kept, and what follows from that alone."""
    if not hasattr(model, "_members"):
        letters = model._family_letters | model._chain_letters
        return {names[0][:-1] for code, (names, _) in letters.items() if code not in model.params}
    fixed = {model.fixed} if isinstance(model.fixed, str) else {*model.fixed}
    chain = model._parts().chain
    if fixed & {"transitions", getattr(chain, "key", None)}:
        fixed |= {"transmat", getattr(chain, "key", "transmat")}
    if "start" in fixed or (chain.is_stationary and "transmat" in fixed):
        fixed.add("startprob")
    return fixed


def _of_members(model: Any, errors: dict[str, Any]) -> Iterator[_Parameter]:
    stack = model._parts()
    owners = [
        (member.prefix, family, member.columns)
        for member, family in zip(model._members(), stack.emissions, strict=True)
    ]
    if isinstance(chain := stack.chain, Durations):
        owners.append(("durations.", chain.family, None))
    for prefix, family, columns in owners:
        for name, values in family.exported().items():
            key, symbols = prefix + name, getattr(family, "symbols", None)
            yield _of_family(key, family, name, values[0], errors.get(key), columns, symbols)
    if isinstance(chain, Logit | Rates):
        values, own = chain.exported()[chain.key][0], errors.get(chain.key)
        if isinstance(chain, Rates):
            yield _Parameter(chain.key, NONNEGATIVE, 2, [], values, own, values != 0)
        else:
            is_move = ~np.eye(len(values), dtype=bool)[..., None] & (values[..., :1] > -np.inf)
            axis = "{}", chain.regressor_names()
            yield _Parameter(chain.key, REAL, 2, [axis], values, own, is_move)


def _of_attributes(
    model: Any, estimates: dict[str, Any], errors: dict[str, Any]
) -> Iterator[_Parameter]:
    family, columns = model._family(), vars(model).get("columns_")
    known = {"startprob_", "transmat_"}
    for (attribute, *_), (name, *_) in model._family_letters.values():
        known.add(attribute)
        key, symbols = attribute[:-1], vars(model).get("alphabet_")
        values, own = (_as_shown(family, name, found.get(key)) for found in (estimates, errors))
        yield _of_family(key, family, name, values, own, columns, symbols)
    # A subclass's own parameters are known only by their names, which end in an underscore.
    for attribute, values in vars(model).items():
        is_own = attribute.endswith("_") and not attribute.startswith("_")
        is_real = isinstance(values, np.ndarray | float) and np.asarray(values).dtype.kind == "f"
        if is_own and is_real and attribute not in known:
            n = int(np.shape(values)[:1] == (model.n_components,))
            yield _Parameter(
                attribute[:-1], REAL, n, [_PLAIN] * (np.ndim(values) - n), values, None
            )


def _as_shown(family: Any, name: str, values: Any) -> Any:
    """An attribute, without the repeats and the zeros that its covariance type implies."""
    if values is None:
        return None
    values, (whole, distinct, _) = np.asarray(values), family._shapes(name)
    if name == "cov" and not family.has_matrices and values.ndim == len(whole):
        values = diagonal(values)
    is_whole = values.size == math.prod(whole)
    return family._shown(name, values.reshape(whole if is_whole else distinct))[0]


def _of_family(
    key: str, family: Any, name: str, values: Floats, errors: Any, columns: Any, symbols: Any
) -> _Parameter:
    common, domain = family.common_axes(name), family.domain(name)
    kinds = [
        kind
        for n, kind in enumerate(family.axes(name), 2)
        if n not in common and (kind != "column" or family.place.n_columns > 1)
    ]
    axes = [_axis(family, kind, columns, symbols) for kind in kinds]
    is_shown, shared_terms, n_state_axes = np.ones(values.shape, bool), None, int(1 not in common)
    if domain is COVARIANCES:
        is_shown = np.tril(is_shown)
    if domain is LOGITS:
        is_shown &= values[..., :1] > -np.inf
        is_shown[..., 0, :] = False  # the reference symbol
    if "regressor" in kinds and n_state_axes:
        shared_terms = family._is_shared
        is_shown[1:] &= ~shared_terms
    return _Parameter(key, domain, n_state_axes, axes, values, errors, is_shown, shared_terms)


def _axis(family: Any, kind: str, columns: Any, symbols: Any) -> Axis:
    if kind == "regressor":
        names = family.regressor_names()
        if columns and "cov" in family.declared:  # the family knows its columns only by number
            lags = [f"lag {n + 1} of {column}" for n in range(family.lags) for column in columns]
            names[1 : 1 + len(lags)] = lags
        return "{}", names
    if kind == "lag":
        return "lag {}", range(1, family.lags + 1)
    names = {"column": columns, "feature": columns, "symbol": symbols}.get(kind)
    if names is None or len(names) != family.size_of(kind):
        return kind + " {}", None
    return "{}" if isinstance(names[0], str) else kind + " {}", [*map(str, names)]
