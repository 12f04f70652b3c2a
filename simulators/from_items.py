"""Writing a scenario that resembles a table of a user's own items."""

from collections.abc import Sequence

import numpy as np
import tomlkit
from numpy.typing import ArrayLike
from tomlkit.items import Array

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError
from beltwise.detectors.settings import one_line_errors
from beltwise.simulators.scenario import PRESENCE, Scenario

_HEADER = """\
# Built from a table of {rows} items: one Gaussian a class, in the table's own mix.
# Each item lasts one frame, as each was one row. For more, raise belt.item_frames and give each feature some noise.
# Add [loss], [labels] and [[changes]] to model your own line.

"""


def scenario_from_items(features: Sequence[str], X: ArrayLike, labels: ArrayLike) -> str:
    """The TOML text of a scenario, from `X` (items, features). Values that are not finite count as missing."""
    values, names = np.asarray(X, dtype=np.float64), np.asarray(labels).astype(str)
    if not values.size or names.ndim != 1 or values.shape != (len(names), len(features)):
        raise InputError(
            f"the table has shape {values.shape}, with {names.size} labels and {len(features)} features; "
            "give at least one row, with a label for each row and a name for each column"
        )
    seen = np.isfinite(values)
    values = np.where(seen, values, np.nan)
    origin = np.nan_to_num(np.fmax.reduce(values))
    values -= origin  # a constant feature becomes exactly 0, whatever its value
    members = {name: names == name for name in np.unique(names).tolist()}

    overall = _mean(values, otherwise=np.zeros(len(features)))
    means = {name: _mean(values[rows], otherwise=overall) for name, rows in members.items()}
    residuals = values - np.array([means[name] for name in names])
    spread = np.sqrt(_mean(residuals**2, otherwise=np.zeros(len(features))))
    # A constant feature still needs a variance. It is the same in every class, so that it tells nothing.
    floor = np.diag(np.where(spread, 0, 1e-9 * (1 + abs(origin))) ** 2)
    covariances = {name: _covariance(residuals[rows], spread) + floor for name, rows in members.items()}

    dropouts = {name: {"dropout": share} for name, share in zip(features, _rounded(1 - seen.mean(axis=0)), strict=True)}
    document = {
        "features": list(features),
        "mix": {name: _rounded(rows.mean(keepdims=True))[0] for name, rows in members.items()},
        "belt": {"item_frames": [1, 1]},
        "sensor": {name: flaw for name, flaw in dropouts.items() if flaw["dropout"]} | {PRESENCE: {"noise": 0.05}},
        "densities": {
            name: [{"mean": (origin + means[name]).tolist(), "covariance": _matrix(covariances[name])}]
            for name in members
        },
    }
    with one_line_errors("the table"):
        Scenario.model_validate(document)
    return _HEADER.format(rows=len(values)) + tomlkit.dumps(document)


def _mean(values: Floats, otherwise: Floats) -> Floats:
    counts = np.isfinite(values).sum(axis=0)
    return np.where(counts, np.nansum(values, axis=0) / np.maximum(counts, 1), otherwise)


def _covariance(residuals: Floats, pooled_spread: Floats) -> Floats:
    """Each entry comes from the rows that hold both of its features."""
    seen = np.isfinite(residuals).astype(np.float64)
    scaled = np.nan_to_num(residuals) / np.where(pooled_spread, pooled_spread, 1)
    variances, axes = np.linalg.eigh(scaled.T @ scaled / np.maximum(seen.T @ seen, 1))
    # Such a patchwork can be indefinite, and a small class is singular: clip, and add one item of the pooled spread.
    variances = (len(residuals) * np.maximum(variances, 0) + 1) / (len(residuals) + 1)
    root = pooled_spread[:, None] * axes * np.sqrt(variances)
    covariance: Floats = root @ root.T
    return (covariance + covariance.T) / 2


def _rounded(values: Floats) -> list[float]:
    return [float(f"{value:.10g}") for value in values]


def _matrix(rows: Floats) -> Array:
    return tomlkit.item([_rounded(row) for row in rows]).multiline(True)
