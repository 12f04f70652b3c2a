"""What a config leaves open of the front end is settled on the training data, and saved with the model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.frontend.baseline import Baseline, Level
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.stream.training.request import TrainingRequest

_WANDER_FRAMES = 20
"""A channel's level is its mean over so many frames."""
_WANDERS = 10
"""A channel wanders if its level varies this many times as much as noise would make it."""
_FRAMES_PER_RECENT_FRAME = 20
"""The recent mean, by which a fault is noticed, follows a channel so many times faster than its baseline."""


def settled(request: TrainingRequest, dataset: Dataset) -> tuple[TrainingRequest, list[str]]:
    """The request with its front end complete and that one's outputs as its features, and lines for the report."""
    if not (front_end := request.extractor.front_end):
        return request, []
    front_end, notes = _completed(front_end, request, dataset)
    feed = request.feed.model_copy(update={"front_end": front_end, "inputs": list(dataset.names)})
    features = Preprocessor(front_end, dataset.names).features_from(request.features)
    return replace(request, extractor=replace(request.extractor, feed=feed), features=features), notes


def _completed(front_end: FrontEnd, request: TrainingRequest, dataset: Dataset) -> tuple[FrontEnd, list[str]]:
    discrete = request.training.discrete
    if discrete and front_end.window:
        raise InputError("front_end.window: a window of a discrete feature means nothing; leave that feature out")
    # Levels repeat by their nature.
    resting = [name for name in discrete if front_end.channels.get(name, Channel()).stuck_frames is None]
    front_end = front_end.with_channels(dict.fromkeys(resting, Channel(stuck_frames=0)))
    if not (baseline := front_end.baseline):
        return front_end, []
    channels = baseline.channels
    if channels is None:
        channels = [name for name in request.features if name not in (*request.feed.watched, *discrete)]
    levels = {}
    notes = [f"The baseline follows {listing(channels) or 'no channel'}."]
    if baseline.wandering_frames or baseline.hold:
        extractor = request.extractor
        corrected = extractor.recording(dataset).through(front_end.before("baseline"), extractor.corrections)
        readings = dict(zip(channels, _followed(corrected.dataset, channels, baseline).T, strict=True))
        parts = {name: [readings[name][part] for part in corrected.sources] for name in channels}
        wandering = [name for name in channels if baseline.wandering_frames and _unrest(parts[name]) > _WANDERS]
        levels = {name: _level(parts[name], baseline, name in wandering) for name in channels}
        notes += [f"These wander, and are judged by their changes: {listing(wandering)}."] if wandering else []
    baseline = baseline.model_copy(update={"channels": channels, "levels": levels | baseline.levels})
    return front_end.model_copy(update={"baseline": baseline}), notes


def _followed(dataset: Dataset, channels: Sequence[str], baseline: Baseline) -> Floats:
    """The readings, of which those that the baseline does not follow are missing."""
    readings = dataset.select(channels, "front_end.baseline.channels").frames
    if baseline.presence:
        presence = dataset.select([baseline.presence], "front_end.baseline.presence").frames
        return np.where(presence <= baseline.empty, readings, np.nan)
    return readings


def _means(readings: Floats, frames: int) -> Floats:
    """Of every run of so many usable readings."""
    readings = readings[np.isfinite(readings)]
    return np.convolve(readings, np.full(frames, 1 / frames), "valid") if len(readings) >= frames else np.empty(0)


def _unrest(parts: list[Floats]) -> float:
    """The level's variance over what noise would give it: from 1, up to `_WANDER_FRAMES` where there is no noise."""
    level = spread = 0.0
    for part in parts:
        if len(means := _means(part, _WANDER_FRAMES)):
            level += len(means) * means.var()
            spread += len(means) * _means(part, 1).var()
    return max(_WANDER_FRAMES * level / spread, 1.0) if spread else 1.0


def _level(parts: list[Floats], baseline: Baseline, wanders: bool) -> Level:
    frames = baseline.wandering_frames if wanders and baseline.wandering_frames else baseline.frames
    recent = max(frames // _FRAMES_PER_RECENT_FRAME, 1)
    means = np.concatenate([_means(part, recent) for part in parts])
    if not baseline.hold or not len(means) or not np.ptp(means):
        return Level(frames=frames)
    reach = baseline.hold * means.std()
    if wanders:
        return Level(frames=frames, reach=reach, recent=recent)
    # A steady channel starts where it was in training, or a fault that is there from the first frame would be absorbed.
    # A level that stirs in a short recording goes further in a long one, and would be held for nothing.
    return Level(frames=frames, start=means.mean(), reach=reach * np.sqrt(_unrest(parts)), recent=recent)
