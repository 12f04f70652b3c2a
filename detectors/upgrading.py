"""Stored models and settings of release 0.1.0 whose baseline told drift from faults. A monitor does that now."""

from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import numpy as np

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.frontend.baseline import RETIRED_KEYS
from beltwise.detectors.frontend.monitor import Monitoring
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.detectors.frontend.views import LEVEL, NOISE
from beltwise.detectors.model import Model

ContentT = TypeVar("ContentT")
_STEPS_OF_THE_MODEL = ("baseline", "derived", "window", "keep")
_STAND_IN_FRAMES = 4000
_USUAL_HOLD = 3.5
"""The preset's, for a reach that was written by hand."""
_UPGRADED = (
    "This alarm was trained by release 0.1.0. Its monitor knows just each channel's level and spread, and so finds "
    "only gross faults; train it anew."
)


def unpack_upgraded(body: bytes, schema: type[ContentT]) -> ContentT:
    try:
        return unpack(body, schema)
    except ValueError:
        return unpack(pack(upgraded(msgspec.msgpack.decode(body))), schema)


def upgraded(stored: Any) -> Any:
    """Plain stored values, with every model and every line's settings in them brought up to date.

    A model that gets a monitor comes back as a `Model`.
    """
    if isinstance(stored, list):
        return list(map(upgraded, stored))
    if not isinstance(stored, dict):
        return stored
    if "members" in stored and _has_retired_keys(stored.get("feed")):
        return _upgraded_model(stored)
    if _has_retired_keys(stored):  # a line that leaves these steps out takes the model's
        front_end = {key: value for key, value in stored["front_end"].items() if key not in _STEPS_OF_THE_MODEL}
        return stored | {"front_end": front_end}
    return {key: upgraded(value) for key, value in stored.items()}


def _has_retired_keys(settings: Any) -> bool:
    front_end = settings.get("front_end") if isinstance(settings, dict) else None
    baseline = front_end.get("baseline") if isinstance(front_end, dict) else None
    return isinstance(baseline, dict) and baseline != _without_retired_keys(baseline)


def _without_retired_keys(baseline: dict[str, Any]) -> dict[str, Any]:
    def kept(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if key not in RETIRED_KEYS}

    levels = {name: kept(level) for name, level in baseline.get("levels", {}).items()}
    return kept(baseline) | ({"levels": levels} if levels else {})


def _upgraded_model(stored: dict[str, Any]) -> Any:
    """An alarm of good data gets a monitor. Any other model keeps its Gaussians, and a baseline that only follows."""
    from beltwise.detectors.training.monitoring import monitor_model  # which no other loading needs

    feed = stored["feed"]
    baseline = feed["front_end"]["baseline"]
    feed = feed | {"front_end": feed["front_end"] | {"baseline": _without_retired_keys(baseline)}}
    old = unpack(pack(stored | {"feed": feed}), Model)
    held = {name: level for name, level in baseline.get("levels", {}).items() if level.get("reach")}
    if len(old.labels) > 1 or not old.feed.segmenter.items_are_faults or not held:
        return stored | {"feed": feed}
    checks = {key: value for key, value in feed["front_end"].items() if key not in _STEPS_OF_THE_MODEL}
    front_end = FrontEnd(**checks, monitor=_monitoring(held, baseline.get("hold") or _USUAL_HOLD))
    model = monitor_model(old.feed.model_copy(update={"front_end": front_end}), old.labels[0])
    return replace(model, report=(_UPGRADED,)).identified()


def _monitoring(levels: dict[str, dict[str, Any]], hold: float) -> Monitoring:
    """Trained on noise that stands in for the recording. A reach was `hold` deviations of a mean of `recent` frames."""
    from beltwise.detectors.training.monitoring import UNBOUNDED, healthy_behaviour

    spread = np.array([each["reach"] / hold * np.sqrt(each.get("recent") or 1) for each in levels.values()])
    centre = np.array([each.get("start") or 0.0 for each in levels.values()])
    noise = np.random.RandomState(0).normal(size=(_STAND_IN_FRAMES, len(levels)))  # this generator never changes
    healthy = healthy_behaviour(centre + spread * noise, np.zeros(1, np.int64), list(levels)).healthy
    precisions = np.array(healthy.precisions)
    precisions[NOISE] = 0  # how much of the spread was noise is not known, and less than expected would ring
    for at, (name, level) in enumerate(levels.items()):
        if level.get("start") is None:  # it wandered, and where is not known
            healthy.channels[name] = healthy.channels[name].model_copy(update={"margin": UNBOUNDED})
            precisions[LEVEL, at] = precisions[LEVEL, :, at] = 0
    healthy = healthy.model_copy(update={"precisions": precisions.tolist()})
    return Monitoring(channels=list(levels), healthy=healthy)
