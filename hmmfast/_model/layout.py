"""Which family of an `HMM` reads which columns, and how those become numbers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast._model import inputs
from hmmfast._model.inputs import Observations, Table
from hmmfast._model.stack import Emissions
from hmmfast.emissions._categorical import Categorical
from hmmfast.emissions._family import Family
from hmmfast.emissions._terms import Place


class Member(NamedTuple):
    """A family, with the prefix of its parameters' names, and its columns if they have names."""

    family: Family
    prefix: str
    columns: tuple[Any, ...] | None
    n_columns: int


def members_of(emissions: Any) -> list[Member]:
    """From the argument of `HMM`."""
    if isinstance(emissions, Family):
        return [Member(emissions, "", None, emissions.n_given_columns())]
    if not isinstance(emissions, Mapping) or not emissions:
        given: object = emissions
        name = given.__name__ if isinstance(given, type) and issubclass(given, Family) else "Normal"
        raise TypeError(
            f"emissions must be a family, such as {name}(), "
            f"or a dict from columns to families, not {emissions!r:.60}"
        )
    members = []
    for key, family in emissions.items():
        if not isinstance(family, Family):
            raise TypeError(
                f"emissions[{key!r}] must be a family, such as Normal(), not {family!r:.60}"
            )
        columns = key if isinstance(key, tuple) else (key,)
        members.append(Member(family, ",".join(map(str, columns)) + ".", columns, len(columns)))
    names = [name for member in members for name in member.columns or ()]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"emissions gives the column {twice[0]!r} twice, but it can count only once"
        )
    return members


def named(members: list[Member], X: Observations, *others: Any) -> list[Member]:
    """A lone family takes all the columns of a table that have no other use."""
    names = inputs.column_names(X[0] if isinstance(X, list) and X else X)
    if members[0].columns is not None or names is None:
        return members
    (member,) = members
    taken = (*others, *member.family.input_columns())
    columns = tuple(name for name in names if name not in taken)
    if not columns:
        raise ValueError(f"X has no column of observations beside {names}")
    return [member._replace(columns=columns, n_columns=len(columns))]


def wanted_columns(members: list[Member]) -> list[Any]:
    """The table's columns, in the order of the batch's."""
    return [n for m in members for n in (*(m.columns or ()), *m.family.input_columns())]


def needs_symbols(member: Member) -> bool:
    """Whether the training data are to say if the family's symbols are text, and which."""
    return isinstance(member.family, Categorical) and member.family.symbols is None


def with_symbols(member: Member, values: list[Array]) -> Member:
    """With the sorted symbols of these values, if they are text."""
    if not any(map(inputs.holds_text, values)):
        return member
    return member._replace(family=member.family.replace(symbols=inputs.sorted_symbols(values)))


def with_symbols_of(members: list[Member], X: Observations) -> list[Member]:
    """`with_symbols` for every family that needs them."""

    def values(member: Member) -> list[Array]:
        if member.columns is None:
            return arrays(inputs.symbol_sequences(X) if member.n_columns == 1 else X)
        tables = X if isinstance(X, list) else [X]
        return [c for table in tables for c in inputs.read_columns(table, member.columns)]

    return [with_symbols(m, values(m)) if needs_symbols(m) else m for m in members]


def _lists_sequences(X: Observations) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2


def arrays(X: Observations) -> list[Array]:
    """The values of an array, or of each in a list of sequences."""
    return [*map(inputs.as_values, X if _lists_sequences(X) else [X])]


def encoded_batch(X: Observations, lengths: ArrayLike | None, symbols: list[Any]) -> Batch:
    """A batch of arrays of these symbols."""
    given = arrays(X)
    codes = [inputs.encode(array, symbols) for array in given]
    batch = inputs.as_batch(codes if _lists_sequences(X) else codes[0], lengths)
    if any((own == inputs.UNKNOWN).any() for own in codes):
        values = np.concatenate([array.reshape(-1, batch.n_features) for array in given])
        inputs.refuse_unknown(batch, slice(None), values, symbols)
    return batch


def read(members: list[Member], X: Observations, lengths: Any, sequence_column: Any) -> Batch:
    """The observations as the families take them."""
    if isinstance(X, Batch):
        return X
    if isinstance(X, list) and X and inputs.column_names(X[0]) is not None:
        batches = [read(members, table, None, sequence_column) for table in X]
        if any(len(batch.lengths) != 1 for batch in batches):
            raise ValueError("In a list of tables, each must be one sequence")
        return inputs.as_batch([*map(_rows.joined, batches)], lengths)
    if inputs.column_names(X) is not None or members[0].prefix or sequence_column is not None:
        return _read_table(named(members, X, sequence_column), X, lengths, sequence_column)
    family = members[0].family
    if family.input_columns():
        inputs.read_columns(X, family.input_columns())
    if isinstance(family, Categorical):
        X = (
            inputs.symbol_sequences(X)
            if members[0].n_columns == 1 and type(X) is not np.ndarray
            else X
        )
        if family.symbols is not None:
            return encoded_batch(X, lengths, family.symbols)
    return inputs.as_batch(X, lengths)


def _read_table(
    members: list[Member], X: Observations, lengths: Any, sequence_column: Any
) -> Table:
    names = wanted_columns(members)
    values = inputs.read_columns(X, names if sequence_column is None else [*names, sequence_column])
    owners = None if sequence_column is None else values.pop()
    symbols = [
        getattr(m.family, "symbols", None) if isinstance(m.family, Categorical) else None
        for m in members
        for _ in range(m.n_columns + len(m.family.input_columns()))
    ]
    columns = [
        inputs.as_numbers(column, name) if own is None else inputs.encode(column, own)
        for column, name, own in zip(values, names, symbols, strict=True)
    ]
    table = Table(columns, names, lengths, owners)
    for n, own in enumerate(symbols):
        if own is not None:
            inputs.refuse_unknown(table, slice(n, n + 1), values[n][:, None], own)
    return table


def column_ranges(members: list[Member]) -> list[slice]:
    """Each family's columns of the batch."""
    ranges, stop = [], 0
    for member in members:
        start, stop = stop, stop + member.n_columns + len(member.family.input_columns())
        ranges.append(slice(start, stop))
    return ranges


def placed(members: list[Member], n_states: int, has_gaps: list[bool] | None = None) -> Emissions:
    """The families in their places, with checked values."""
    families = []
    for n, (member, own) in enumerate(zip(members, column_ranges(members), strict=True)):
        missing = has_gaps is None or has_gaps[n]
        place = Place(n_states, member.n_columns, own.start, len(members) == 1, missing)
        families.append(member.family.placed(place, member.prefix))
    return Emissions(families)
