"""Which columns a model reads, and how their cells become its numbers."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hmmfast._hmmlearn.categorical import BaseCategoricalHMM
from hmmfast._inference.batch import Array
from hmmfast._inference.chain import MAX_SPARSE_STATES
from hmmfast._model import inputs, layout, training
from hmmfast._model.alphabet import MISSING, Alphabet
from hmmfast._model.hmm import HMM
from hmmfast._model.layout import Member
from hmmfast._parts.arrays import check_integer

Columns = Sequence[Hashable] | None
#: The distinct text in these columns of the data; for None, in data whose columns have no names.
FindText = Callable[[Sequence[Any] | None], list[Array]]


class Coder(NamedTuple):
    """What turns a column's distinct cells into the numbers of symbols, or `inputs.UNKNOWN`."""

    symbols: list[Any]
    encode: Callable[[Array], Array]
    #: The number for a cell with no value.
    missing: Any


def _by_text(alphabet: Alphabet, cells: Array) -> Array:
    return np.array([alphabet.code(str(cell)) for cell in cells], alphabet.dtype)


def alphabet_of(model: Any) -> list[str] | None:
    """The text of the symbols of a categorical class of `hmm` or `vhmm`, if it has any."""
    return vars(model).get("alphabet_") if isinstance(model, BaseCategoricalHMM) else None


def coders(model: Any, n_columns: int) -> list[Coder | None]:
    """One for each column that the model reads; None for a column of numbers."""
    if isinstance(model, BaseCategoricalHMM) and n_columns != 1:
        raise ValueError(f"The data must have one column of symbols, not {n_columns}")
    if symbols := alphabet_of(model):
        alphabet = Alphabet(symbols)
        return [Coder(alphabet.symbols, partial(_by_text, alphabet), alphabet.dtype(MISSING))]
    if not isinstance(model, HMM):
        return [None] * n_columns
    found: list[Coder | None] = []
    n_chain_inputs = len(model._chain_inputs())
    for member in (members := model._members()):
        own = layout.symbols_of(member)
        coder = None if own is None else Coder(own, partial(inputs.encode, symbols=own), np.nan)
        n_inputs = len(member.family.input_columns())
        n_own = n_columns - n_inputs - n_chain_inputs if len(members) == 1 else member.n_columns
        found += [coder] * n_own + [None] * n_inputs
    return found + [None] * n_chain_inputs


def reads_times(model: Any) -> bool:
    """Whether the last column that it reads may hold dates."""
    return isinstance(model, HMM) and bool(model._kind and model._kind.reads_times)


def _chosen(known: Columns, columns: Columns, names: list[Any]) -> list[Any]:
    """The caller's columns, or the model's, or all. The model's keep its order, however listed."""
    if columns is None:
        return list(known or names)
    chosen = [columns] if isinstance(columns, str) else list(columns)
    return list(known) if known and set(known) == set(chosen) else chosen


def _named(model: HMM, members: list[Member], names: list[Any], columns: Columns) -> list[Member]:
    if members[0].prefix:
        if columns is not None:
            raise TypeError(
                "columns is for a single family, but emissions names the columns already"
            )
        return members
    (member,) = members
    taken = (*member.family.input_columns(), *model._chain_inputs())
    chosen = _chosen(member.columns, columns, [name for name in names if name not in taken])
    return [member._replace(columns=tuple(chosen), n_columns=len(chosen))]


def wanted_columns(model: Any, names: list[Any], columns: Columns) -> list[Any]:
    """What the model reads of a table whose columns with no other use have these names."""
    if isinstance(model, HMM):
        return layout.wanted_columns(
            _named(model, model._members(), names, columns), model._chain_inputs()
        )
    return _chosen(vars(model).get("columns_"), columns, names)


def count_states(model: Any) -> int:
    """K, once the settings have been checked, so that no data are read in vain."""
    if isinstance(model, HMM):
        check_integer("n_states", model.n_states, 1, MAX_SPARSE_STATES)
        training.check_settings(model.n_init, model.n_iter, model.tol)
        return model.n_states
    model._check_settings()
    return int(model.n_components)


def begin_fit(model: Any, names: list[Any] | None, columns: Columns, find: FindText) -> list[Any]:
    """Give the model the columns and symbols that its own `fit` would. Returns those columns."""
    if isinstance(model, HMM):
        members = layout.members_of(model.emissions)
        if names is not None:
            members = _named(model, members, names, columns)
        model._begin_fit(
            [
                layout.with_symbols(m, find(m.columns)) if layout.needs_symbols(m) else m
                for m in members
            ]
        )
        return layout.wanted_columns(members, model._chain_inputs())
    known, chosen = vars(model).get("columns_"), None
    if names is not None:
        chosen = _chosen(known if known and set(known) <= set(names) else None, columns, names)
    if chosen and all(isinstance(name, str) for name in chosen):
        model.columns_ = chosen
    else:
        model._forget_columns()
    if isinstance(model, BaseCategoricalHMM) and not alphabet_of(model) and len(chosen or [0]) == 1:
        model._take_alphabet(find(chosen))
    return chosen or []
