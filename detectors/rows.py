"""Users' arrays and data frames as the rows that the kernels read."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.names import name_of

Categories: TypeAlias = Mapping[str, Sequence[str]]
"""The levels of each feature that is given as text. In a row, such a feature holds its level's index."""

OTHER_LEVEL = "(never seen)"
"""Where it is among a feature's levels, it stands for any text that is not."""

_FLOAT64 = np.dtype(np.float64)


def sealed(rows: Values) -> Floats:
    """A contiguous, read-only float64 view. Received bytes are read-only, so this spares a second compilation."""
    flags = rows.flags
    if not (flags.c_contiguous and flags.aligned and rows.dtype is _FLOAT64):
        rows = np.array(rows, np.float64, order="C")
    elif not flags.writeable:
        return rows
    view = rows.view()
    view.setflags(write=False)
    return view


def numbered_features(count: int) -> tuple[str, ...]:
    return tuple(f"x{index}" for index in range(count))


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def encode_levels(values: Values | Sequence[Any], levels: Sequence[str]) -> Floats:
    """A level that training never saw tells nothing about the class, so it is missing, or the `OTHER_LEVEL`."""
    codes = {level: float(code) for code, level in enumerate(levels)}
    codes.setdefault("", math.nan)
    other = codes.get(OTHER_LEVEL, math.nan)
    return np.array([math.nan if is_missing(value) else codes.get(name_of(value), other) for value in values])


def _named_values(row: Any) -> dict[str, Any] | None:
    """The entries of a mapping, a pandas Series, a named tuple or a record array, or None for anything else."""
    if hasattr(row, "keys"):
        names = row.keys()
        values = [row[name] for name in names]
    elif names := getattr(row, "_fields", None):
        values = list(row)
    elif names := getattr(getattr(row, "dtype", None), "names", None):
        values = [row[name] for name in names]
    else:
        return None
    return _by_name(names, values)


def named_columns(table: Any, features: Collection[str] = ()) -> dict[str, Any] | None:
    """The columns of a table or a row that names them, or None if it has only their order.

    A pandas Series is one row if its index holds text or several `features`, and otherwise a column of rows.
    """
    if hasattr(table, "columns"):
        names = table.column_names if hasattr(type(table), "column_names") else table.columns  # the first is Arrow's
        return _by_name(names, [table[name] for name in names])
    if type(table) in (list, tuple):
        return _columns_of_rows(table, features)
    if hasattr(table, "iloc") and not _is_one_row(table.index, features):
        return None
    return _named_values(table)


def _by_name(names: Iterable[Any], values: list[Any]) -> dict[str, Any]:
    named = dict(zip(map(str, names), values, strict=True))
    if len(named) < len(values):
        raise InputError("two columns of X have the same name; rename one")
    return named


def _is_one_row(index: Any, features: Collection[str]) -> bool:
    if len(features) == 1:  # the index may as well hold the ids of many items
        return index.inferred_type == "string" and any(name in index for name in features)
    return index.inferred_type == "string" or (bool(features) and set(features) <= set(map(str, index)))


def _columns_of_rows(rows: Sequence[Any], features: Collection[str]) -> dict[str, Any] | None:
    """A name that only some rows have is missing in the others."""
    if not rows or type(rows[0]) in (list, float, int) or named_columns(rows[0], features) is None:
        return None
    named = [row for row in (named_columns(row, features) for row in rows) if row is not None]
    if len(named) < len(rows):
        raise InputError("only some rows of X name their values; name them in all rows, or in none")
    return {name: [row.get(name) for row in named] for name in dict.fromkeys(chain.from_iterable(named))}


def unmasked(given: Any) -> Any:
    """A masked array's hidden cells are missing values. `numpy.asarray` would bring back what lies under the mask."""
    if isinstance(given, np.ndarray) and hasattr(given, "mask") and given.mask.any():
        return np.where(given.mask, np.array(np.nan if given.dtype.kind in "biuf" else None), np.asarray(given))
    return given


def as_matrix(table: Any) -> Values:
    try:
        matrix = np.asarray(unmasked(table))
        # Text among numbers would turn them all into text.
        return np.asarray(table, dtype=object) if matrix.dtype.kind in "US" else matrix
    except ValueError:
        raise InputError("the rows of X differ in length; give every row a value, or NaN, for each feature") from None


def _column_of_numbers(column: Values, feature: str) -> Floats:
    try:
        if column.dtype.kind in "cmM":
            raise TypeError(f"it holds {column.dtype} values")
        if column.dtype == object:
            return np.array([math.nan if is_missing(value) else float(value) for value in column])
        return column.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"feature {feature!r}: {error}; mend it, leave it out or declare it discrete") from None


def as_rows(table: Any, features: Sequence[str], categories: Categories) -> Floats:
    """(rows, features) from an array in the features' order, or from a data frame or mapping by name."""
    return sealed(as_numbers(table, features, categories))


def ready_numbers(table: Any, features: Sequence[str]) -> Values | None:
    """The commonest tables, quickly: a matrix of numbers, or a data frame of numbers with just these columns."""
    if type(table) is not np.ndarray:
        if not (hasattr(table, "columns") and hasattr(table, "to_numpy")):
            return None
        is_pandas = hasattr(table, "iloc")
        if (table.columns.tolist() if is_pandas else table.columns) != list(features):
            return None
        if not is_pandas and not all(kind.is_float() for kind in set(table.dtypes)):  # polars would cast a date
            return None
        table = table.to_numpy()
    return table if table.shape[1:] == (len(features),) and table.dtype.kind in "biuf" else None


def _holds_mappings(table: Any) -> bool:
    """Whether its names come in no order that could be relied on."""
    return isinstance(table[0] if type(table) in (list, tuple) else table, Mapping)


def as_numbers(table: Any, features: Sequence[str], categories: Categories) -> Values:
    """Like `as_rows`, but not yet `sealed`: of any numeric type and layout, so that it need not be a copy."""
    if not categories and (ready := ready_numbers(table, features)) is not None:
        return ready
    named = named_columns(table, features)
    if named is not None and (absent := [feature for feature in features if feature not in named]):
        # Only a model that was trained without names may take other names by position.
        has_names = tuple(features) != numbered_features(len(features))
        if has_names or len(absent) < len(features) or _holds_mappings(table):
            raise InputError(f"X lacks the features {listing(absent)}; add them, as NaN if they were not measured")
        if len(named) != len(features):
            raise InputError(f"X has {len(named)} columns; give {len(features)} features: {listing(features)}")
        named = dict(zip(features, named.values(), strict=True))
    if named is not None:
        columns = [np.atleast_1d(as_matrix(named[feature])) for feature in features]
    else:
        matrix = as_matrix(table)
        if matrix.ndim < 2:
            matrix = matrix.reshape(-1, 1) if len(features) == 1 else matrix.reshape(1, -1)
        if matrix.shape[1:] != (len(features),):
            raise InputError(f"X has shape {matrix.shape}; give rows of {len(features)} features: {listing(features)}")
        if matrix.dtype.kind in "biuf" and not categories:
            return matrix
        columns = list(matrix.T)
    if any(column.shape != columns[0].shape[:1] for column in columns):
        raise InputError("the columns of X differ in length; give every row a value, or NaN, for each feature")
    numbers = [
        encode_levels(column, categories[feature]) if feature in categories else _column_of_numbers(column, feature)
        for feature, column in zip(features, columns, strict=True)
    ]
    return np.array(numbers).T
