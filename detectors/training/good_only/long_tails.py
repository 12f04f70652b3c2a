"""Giving back what screening took for spikes or bad items, where it is only a long tail of the good ones."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import spans
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import read_items
from beltwise.detectors.training.data.screening import describe_strays, plausible_ranges
from beltwise.detectors.training.fitting import certified, certify_items, examples_of
from beltwise.detectors.training.good_only.limits import beyond_the_tail


def with_the_long_tail(
    held_out: Floats, is_bad: Bools, model: Model, screened: Examples, as_read: Floats
) -> tuple[Floats, Bools]:
    """The scores for the limit, and the items that screening rightly kept from it.

    What screening found may be just a long tail, when all of it is seen together. Such an item gets the score that it
    would get on the line, or the limit would know nothing of that tail.
    """
    scores = np.full(len(is_bad), np.nan)
    scores[~is_bad] = held_out
    is_lost = np.isnan(screened.rows) & ~np.isnan(as_read)
    is_code = np.zeros_like(is_lost)
    for column in np.flatnonzero(is_lost.any(axis=0)):
        values, counts = np.unique(as_read[is_lost[:, column], column], return_counts=True)
        is_code[:, column] = np.isin(as_read[:, column], values[counts > 1])
    starts = np.cumsum(screened.lengths) - screened.lengths
    has_code, has_spike = (np.logical_or.reduceat(cells.any(axis=1), starts) for cells in (is_code, is_lost & ~is_code))
    if not (is_suspect := is_bad | has_spike).any():
        return scores, has_code
    suspects = replace(screened, rows=np.where(is_code, np.nan, as_read)).take(np.flatnonzero(is_suspect))
    raised = scores.copy()
    raised[is_suspect] = np.fmax(scores[is_suspect], model.assess(suspects.rows, suspects.bounds).anomaly_score)
    is_stray = is_suspect & beyond_the_tail(raised, int(is_bad.sum()), int(has_spike.sum()))
    return np.where(is_stray, scores, raised), is_stray | has_code


def certified_with_the_long_tail(model: Model, screened: Examples, as_read: Floats) -> tuple[Model, Bools]:
    """And the rows that were certified as they were read."""
    scores = model.assess(screened.rows, screened.bounds).anomaly_score
    _, is_stray = with_the_long_tail(scores, np.zeros(len(screened), bool), model, screened, as_read)
    is_as_read = np.repeat(~is_stray, screened.lengths)
    return certified(model, replace(screened, rows=np.where(is_as_read[:, None], as_read, screened.rows))), is_as_read


def certify_screened(model: Model, dataset: Dataset, row_numbers: Ints | None = None) -> Model:
    """Like `certify_items`. Good items are screened as in training, or a few spikes would be a detector's limit."""
    if not model.is_good_only or len(model.labels) > 1:
        return certify_items(model, dataset)
    ranges = plausible_ranges(dataset.frames, model.discrete.columns if model.discrete else np.empty(0, np.int64))
    screened = Dataset(ranges.blanked(dataset.frames), dataset.names, y=dataset.y, items=dataset.items)
    examples = examples_of(model, screened)
    frames, _ = spans(first_frames_of(screened), examples.lengths)
    model, is_as_read = certified_with_the_long_tail(model, examples, dataset.frames[frames])
    strays = dataset.frames.copy()
    strays[frames[is_as_read]] = np.nan
    return replace(model, report=(*model.report, *describe_strays(strays, ranges, dataset.names, row_numbers)))


def first_frames_of(dataset: Dataset) -> Ints:
    """Of the items that `read_examples` keeps."""
    items, _, faults = read_items(dataset)
    first_frames: Ints = (np.cumsum(items.lengths) - items.lengths)[~np.any(list(faults.values()), axis=0)]
    return first_frames
