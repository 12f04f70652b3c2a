"""Reading a pipeline's stored state, whichever format it has."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.drift.health import Health
from beltwise.detectors.drift.monitor import Monitor
from beltwise.detectors.drift.reference import no_correction
from beltwise.detectors.online.trial import Trial
from beltwise.detectors.parts.items import spans
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.state import State


class _Header(Struct):
    format: int = 1


def restored(saved: bytes) -> State:
    return _from_format_1(saved) if unpack(saved, _Header).format == 1 else unpack(saved, State)


def _from_format_1(saved: bytes) -> State:
    """There the learnt model and the corrections always decided. They go on, until there is evidence against them."""
    stored, corrections = msgspec.msgpack.decode(saved), {}
    for name, model_state in stored["products"].items():
        learner, pending, watcher = model_state["learner"], model_state["pending"], model_state["watcher"]
        features, ledger = len(learner["model"]["features"]), _array(pending["ledger"], Ints)
        learner["baseline"] = learner["guard"] and learner["guard"]["anchor"]
        pending["ledger"] = np.pad(ledger, ((0, p.FIELDS - len(ledger)), (0, 0)), constant_values=p.UNDISPUTED)
        model_state["monitor"] = msgspec.structs.replace(Monitor.of(features), alarms=watcher["alarms"])
        model_state["health"] = Health.of(features)
        corrections[name] = _array(watcher["windows"][-1], Floats)
    state = unpack(pack(stored), State)
    for name, model_state in state.model_states.items():
        model_state.refit(state.settings.learning)
        learner = model_state.learner
        if learner.baseline and learner.updates != learner.baseline.updates:
            model_state.contest.learnt = Trial.trusted()
        for slot, correction in enumerate(corrections[name]):
            if not np.array_equal(correction, no_correction(correction.shape[1])):
                _keep_correction(model_state, slot, correction)
    return state


def _array(stored: Any, kind: Any) -> Any:
    return unpack(pack(stored), kind)


def _keep_correction(model_state: ModelState, slot: int, correction: Floats) -> None:
    sensor, pending = model_state.monitor.sensor(slot), model_state.pending
    sensor.proposal = correction
    sensor.accept("it was in force before the upgrade")
    # Frames that await a label were stored corrected.
    own = pending.latest(p.SLOT, pending.capacity) == slot
    starts, lengths = (pending.latest(field, pending.capacity)[own] for field in (p.START, p.LENGTH))
    rows = spans(starts, lengths)[0] % len(pending.frames)
    pending.frames[rows] = (pending.frames[rows] - correction[1]) / correction[0]
