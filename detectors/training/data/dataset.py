"""What training is given: frames, and what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.errors import InputError, suggestion
from beltwise.detectors.names import name_of
from beltwise.detectors.rows import Categories, as_matrix, as_rows, is_missing, named_columns, numbered_features

MOST_FEATURES = 2048
_COLUMNS = ("y", "items", "weights", "groups", "time", "context", "seq")


@dataclass(frozen=True, eq=False)
class Dataset:
    """It has at least one frame. The fields from `y` on have a value for each, and are the arguments of `fit`."""

    frames: Floats
    """(frames, names)"""
    names: tuple[str, ...]
    categories: Categories = field(default_factory=dict)
    y: Values | None = None
    items: Values | None = None
    weights: Values | None = None
    groups: Values | None = None
    time: Values | None = None
    context: Values | None = None
    seq: Values | None = None

    def __post_init__(self) -> None:
        if not len(self):
            raise InputError("there are no rows; give some labelled items")

    def __len__(self) -> int:
        return len(self.frames)

    @classmethod
    def of(cls, X: Any, features: Sequence[str] | None = None, discrete: Sequence[str] = ()) -> Self:
        """From a user's array or data frame. `features` names an array's columns, or selects a data frame's."""
        if hasattr(X, "iloc") and X.ndim == 1:  # a pandas Series is a column here, since one row could train nothing
            X = X.to_numpy()
        columns = named_columns(X)
        if columns is None:
            X = as_matrix(X)
            X = X.reshape(-1, 1) if X.ndim == 1 else X
            if X.ndim != 2:
                raise InputError(f"X has shape {X.shape}; give (rows, features)")
            columns = dict(zip(features or numbered_features(X.shape[1]), X.T, strict=False))
        names = tuple(map(str, features or columns))
        check_features(names, discrete)
        categories = {}
        for name in filter(columns.__contains__, discrete):
            values = as_matrix(columns[name])
            if values.dtype == object and any(isinstance(value, str) for value in values):
                categories[name] = tuple(sorted({name_of(value) for value in values if not is_missing(value)}))
        return cls(as_rows(X, names, categories), names, categories)

    def with_columns(self, **columns: Any) -> Self:
        """From a user's lists, arrays or series. None leaves a column as it is."""
        checked: dict[str, Any] = {
            name: _column(given, name, len(self)) for name, given in columns.items() if given is not None
        }
        return replace(self, **checked)

    def take(self, rows: Ints) -> Self:
        columns = {name: column[rows] for name in _COLUMNS if (column := getattr(self, name)) is not None}
        return replace(self, frames=self.frames.take(rows, axis=0), **columns)

    def select(self, names: Sequence[str], setting: str) -> Self:
        """With just these channels. `setting` is what asks for them, for the message if one is absent."""
        for name in names:
            if name not in self.names:
                raise InputError(f"{setting}: {name!r} is not a channel; {suggestion(name, self.names)}")
        if tuple(names) == self.names:
            return self
        return replace(self, frames=self.frames[:, [self.names.index(name) for name in names]], names=tuple(names))


def check_features(names: Sequence[str], discrete: Sequence[str] = ()) -> None:
    if not 0 < len(names) <= MOST_FEATURES or len(set(names)) < len(names):
        raise InputError(f"there are {len(names)} features; give 1 to {MOST_FEATURES:,}, each with its own name")
    for name in discrete:
        if name not in names:
            raise InputError(f"training.discrete: {name!r} is not a feature; {suggestion(name, names)}")


def _column(given: Any, name: str, rows: int) -> Values:
    column = np.asarray(given) if hasattr(given, "dtype") else as_matrix(given)
    if column.shape not in ((rows,), (rows, 1)):
        raise InputError(f"X has {rows} rows, but {name} has shape {column.shape}; give one value for each row")
    return column.reshape(rows)
