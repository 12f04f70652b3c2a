"""Users' arrays and data frames as the rows that the kernels read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.names import name_of

Categories: TypeAlias = Mapping[str, Sequence[str]]
"""The levels of each feature that is given as text. In a row, such a feature holds its level's index."""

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
    """A level that training never saw tells nothing about the class, so it counts as missing."""
    codes = {level: float(code) for code, level in enumerate(levels)}
    return np.array([math.nan if is_missing(value) else codes.get(name_of(value), math.nan) for value in values])


def named_columns(table: Any) -> dict[str, Any] | None:
    """The columns of a data frame or a mapping, or None for anything else."""
    if isinstance(table, Mapping):
        return {str(name): column for name, column in table.items()}
    if not hasattr(table, "columns"):
        return None
    columns = {str(name): table[name] for name in table.columns}
    if len(columns) < len(table.columns):
        raise InputError("two columns of X have the same name; rename one")
    return columns


def as_matrix(table: Any) -> Values:
    try:
        matrix = np.asarray(table)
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


def as_numbers(table: Any, features: Sequence[str], categories: Categories) -> Values:
    """Like `as_rows`, but not yet `sealed`: of any numeric type and layout, so that it need not be a copy."""
    if not categories and (ready := ready_numbers(table, features)) is not None:
        return ready
    named = named_columns(table)
    if named is not None and (absent := [feature for feature in features if feature not in named]):
        if isinstance(table, Mapping) or tuple(features) != numbered_features(len(features)):
            raise InputError(f"X lacks the features {listing(absent)}; add them, as NaN if they were not measured")
        named = None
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
