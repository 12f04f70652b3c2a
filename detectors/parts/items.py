"""Items of several frames, and the single rows that can stand for them."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.kernels.items import SUMMARIES, summarise
from beltwise.detectors.rows import is_missing, sealed

ItemFeature: TypeAlias = Literal["mean", "spread", "min", "max", "start", "middle", "end", "length"]


def runs(ids: Sequence[Any] | Values, rows: int) -> Ints:
    """The bounds of the runs of equal ids."""
    ids = np.asarray(ids)
    if ids.shape != (rows,):
        raise InputError(f"there are {rows} rows, but the item ids have shape {ids.shape}; give one id for each row")
    return np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]])[: rows + 1])


def spans(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """The row numbers of some items, one after another, and the items' bounds among them."""
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths), bounds


def judged_frames(frames: Values, ids: Sequence[Any], most: int | None) -> tuple[Values, Ints]:
    """The first `most` frames of each item, and the items' bounds. A frame with a missing or empty id is in none."""
    keys = np.asarray(ids)
    bounds = runs(keys, len(frames))
    starts, lengths = bounds[:-1], np.diff(bounds)
    if keys.dtype.kind not in "biu":
        is_item = np.array([not is_missing(key) and key != "" for key in keys[starts].tolist()], bool)
        starts, lengths = starts[is_item], lengths[is_item]
    if most:
        lengths = np.minimum(lengths, most)
    if lengths.sum() == len(frames):
        return frames, bounds
    rows, bounds = spans(starts, lengths)
    return frames[rows], bounds


def describe_items(
    frames: Floats, bounds: Ints | None, features: Sequence[ItemFeature], discrete: Ints | None
) -> Floats:
    """One row for each item: every feature's first summary, then every feature's second, and so on; length last."""
    bounds = np.arange(len(frames) + 1) if bounds is None else bounds
    summary = summarise(
        sealed(frames), bounds, np.array([SUMMARIES.index(name) for name in features if name != "length"])
    )
    if discrete is not None:  # levels have no mean or spread, so the first frame speaks for the item
        summary[:, :, discrete] = np.nan
        summary[:, 0, discrete] = frames[bounds[:-1]][:, discrete]
    rows = summary.reshape(len(summary), summary.shape[1] * summary.shape[2])
    if "length" not in features:
        return rows
    # An item with no values at all must not pass as usable on the strength of its length.
    return np.column_stack([rows, np.where(np.isnan(rows).all(axis=1), np.nan, np.log(np.diff(bounds)))])


def column_names(frame_features: Sequence[str], features: Sequence[ItemFeature]) -> list[str]:
    if not features:
        return list(frame_features)
    names = [f"{summary}({name})" for summary in features if summary != "length" for name in frame_features]
    return names + ["length"] * ("length" in features)
