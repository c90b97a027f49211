"""Which family of an `HMM` reads which columns, and how those become numbers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hmmfast._inference import rows as _rows
from hmmfast._inference.batch import Array, Batch
from hmmfast._model import inputs
from hmmfast._model.inputs import Observations, Table
from hmmfast._model.stack import Stack
from hmmfast._parts.arrays import check_integer, require
from hmmfast.emissions._family import Family
from hmmfast.emissions._terms import Place
from hmmfast.transitions import Logit, Rates, _histories
from hmmfast.transitions._matrix import Matrix


class Member(NamedTuple):
    """A family, with the prefix of its parameters' names, and its columns if they have names."""

    family: Family
    prefix: str
    columns: tuple[Any, ...] | None
    n_columns: int


def members_of(emissions: Any) -> list[Member]:
    """The members for the `emissions` argument of `HMM`."""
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
    """A single family takes all the columns of a table that have no other use."""
    names = inputs.column_names(X[0] if isinstance(X, list) and X else X)
    if members[0].columns is not None or names is None:
        return members
    (member,) = members
    taken = (*others, *member.family.input_columns())
    columns = tuple(name for name in names if name not in taken)
    if not columns:
        raise ValueError(f"X has no column of observations beside {names}")
    return [member._replace(columns=columns, n_columns=len(columns))]


def wanted_columns(members: list[Member], chain_inputs: tuple[Any, ...] = ()) -> list[Any]:
    """The table's columns, in the order of the batch's."""
    names = [n for m in members for n in (*(m.columns or ()), *m.family.input_columns())]
    return [*names, *chain_inputs]


def symbols_of(member: Member) -> Any:
    """The symbols that its columns hold, if they have been named."""
    return getattr(member.family, "symbols", None) if member.family.takes_symbols else None


def needs_symbols(member: Member) -> bool:
    """Whether the training data are to say if the family's symbols are text, and which."""
    return member.family.takes_symbols and symbols_of(member) is None


def with_symbols(member: Member, values: list[Array]) -> Member:
    """With the sorted symbols of these values, if they are text."""
    if not any(map(inputs.holds_text, values)):
        return member
    family: Any = member.family
    return member._replace(family=family.with_symbols(inputs.sorted_symbols(values)))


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


def read(
    members: list[Member], X: Observations, lengths: Any, sequence_column: Any, chain: Matrix | None
) -> Batch:
    """The observations as the families take them."""
    if isinstance(X, Batch):
        return X
    if isinstance(X, list) and X and inputs.column_names(X[0]) is not None:
        batches = [read(members, table, None, sequence_column, chain) for table in X]
        if any(len(batch.lengths) != 1 for batch in batches):
            raise ValueError("In a list of tables, each must be one sequence")
        return inputs.as_batch([*map(_rows.joined, batches)], lengths)
    chain_inputs = chain.input_columns() if chain else ()
    if inputs.column_names(X) is not None or members[0].prefix or sequence_column is not None:
        members = named(members, X, sequence_column, *chain_inputs)
        return _read_table(members, X, lengths, sequence_column, chain)
    family = members[0].family
    if wanted := (*family.input_columns(), *chain_inputs):
        inputs.read_columns(X, wanted)
    if family.takes_symbols:
        X = (
            inputs.symbol_sequences(X)
            if members[0].n_columns == 1 and type(X) is not np.ndarray
            else X
        )
        if (symbols := symbols_of(members[0])) is not None:
            return encoded_batch(X, lengths, symbols)
    return inputs.as_batch(X, lengths)


def _read_table(
    members: list[Member], X: Observations, lengths: Any, sequence_column: Any, chain: Matrix | None
) -> Table:
    names = wanted_columns(members, chain.input_columns() if chain else ())
    values = inputs.read_columns(X, names if sequence_column is None else [*names, sequence_column])
    owners = None if sequence_column is None else values.pop()
    symbols = [
        symbols_of(m) if n < m.n_columns else None
        for m in members
        for n in range(m.n_columns + len(m.family.input_columns()))
    ]
    symbols += [None] * (len(names) - len(symbols))
    if chain and chain.reads_times:
        values[-1] = inputs.in_days(values[-1])
    columns = [
        inputs.as_numbers(column, name) if own is None else inputs.encode(column, own)
        for column, name, own in zip(values, names, symbols, strict=True)
    ]
    table = Table(columns, names, lengths, owners)
    for n, own in enumerate(symbols):
        if own is not None:
            inputs.refuse_unknown(table, slice(n, n + 1), values[n][:, None], own)
    return table


def blank_rows(
    members: list[Member], chain: Matrix | None, n_rows: int | None, given: Any
) -> Batch:
    """Rows with no observation, and with the inputs of the table `given`."""
    names = [n for m in members for n in (*[None] * m.n_columns, *m.family.input_columns())]
    names += chain.input_columns() if chain else ()
    wanted = [name for name in names if name is not None]
    if bool(wanted) != (given is not None):
        raise ValueError(
            f"This model needs inputs: a table with a row per step, and the columns {wanted}"
            if wanted
            else "This model takes no inputs"
        )
    values = inputs.read_columns(given, wanted, "inputs") if wanted else []
    if chain and chain.reads_times:
        values[-1] = inputs.in_days(values[-1])
    n_given = len(values[0]) if values else None
    n_rows = next(n for n in (n_rows, n_given, 1) if n is not None)
    check_integer("The number of steps", n_rows, 0)
    if n_given is not None and n_given != n_rows:
        raise ValueError(f"inputs has {n_given} rows, but there are {n_rows} steps")
    columns = [*map(inputs.as_numbers, values, wanted)]
    for name, column in zip(wanted, columns, strict=True):
        require(f"inputs[{name!r}]", column, np.isfinite(column), "finite")
    blank = np.full(n_rows, np.nan)
    return Table([blank if n is None else columns.pop(0) for n in names], names, None, None)


def column_ranges(members: list[Member]) -> list[slice]:
    """Each family's columns of the batch."""
    ranges, stop = [], 0
    for member in members:
        start, stop = stop, stop + member.n_columns + len(member.family.input_columns())
        ranges.append(slice(start, stop))
    return ranges


def placed(members: list[Member], chain: Matrix, has_gaps: list[bool] | None = None) -> Stack:
    """The parts in their places in the design, with checked values."""
    memory = max(chain.memory, *(member.family.memory for member in members))
    if (
        memory > chain.memory
        and (not isinstance(chain, Logit | Rates))
        and type(chain) is not Matrix
    ):
        raise ValueError(
            "centred=True works with a dense matrix, Logit or Rates as the transitions"
        )
    _histories.check_size(chain.n_states, memory)
    is_alone, families, first = len(members) == 1 and chain.is_plain, [], 0
    for n, member in enumerate(members):
        if twice := set(member.columns or ()) & set(member.family.input_columns()):
            raise ValueError(
                f"The column {twice.pop()!r} can't be its own input; for its past, use lags"
            )
        missing = has_gaps is None or has_gaps[n] or member.family.has_design
        place = Place(chain.n_states, member.n_columns, first, is_alone, missing)
        families.append(member.family.placed(place, member.prefix))
        first = families[-1].columns.stop
    return Stack(chain.replace(memory=memory, first_column=first), families)
