"""Reading a pipeline's stored state, whichever format it has."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.drift.health import Health
from beltwise.detectors.drift.monitor import Monitor
from beltwise.detectors.drift.reference import no_correction
from beltwise.detectors.model import Model
from beltwise.detectors.online.trial import Trial
from beltwise.detectors.parts.items import spans
from beltwise.detectors.upgrading import upgraded
from beltwise.stream.pipeline import pending as p
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.state import State


class _Header(Struct):
    format: int = 1


def restored(saved: bytes) -> State:
    return _from_format_1(saved) if unpack(saved, _Header).format == 1 else unpack(saved, State)


def _from_format_1(saved: bytes) -> State:
    """There the learnt model and the corrections always decided. They go on, until there is evidence against them."""
    stored, corrections, monitored = upgraded(msgspec.msgpack.decode(saved)), {}, []
    for name, model_state in stored["products"].items():
        learner, pending, watcher = model_state["learner"], model_state["pending"], model_state["watcher"]
        ledger = _array(pending["ledger"], Ints)
        learner["baseline"] = learner["guard"] and learner["guard"]["anchor"]
        pending["ledger"] = np.pad(ledger, ((0, p.FIELDS - len(ledger)), (0, 0)), constant_values=p.UNDISPUTED)
        times, clock = _array(pending["notes"], Floats)[:, p.TIME], stored.get("clock", 0.0)
        pending["ledger"][p.CLOCK] = np.where((times > clock / 2) & (times < clock), times, clock)  # the best guess
        if isinstance(model := learner["baseline"], Model):  # it has other features now, so what was learnt goes
            counts = stored["counts"]
            counts["items_never_labelled"] = (
                counts.get("items_never_labelled", 0) + _array(pending, p.Pending).unlabelled
            )
            stored["products"][name] = ModelState.of(model, _array(stored["settings"], LineSettings).learning)
            monitored.append(name)
            continue
        features = len(learner["model"]["features"])
        model_state["monitor"] = msgspec.structs.replace(Monitor.of(features), alarms=watcher["alarms"])
        model_state["health"] = Health.of(features)
        corrections[name] = _array(watcher["windows"][-1], Floats)
    state = unpack(pack(stored), State)
    for name in monitored:
        _go_over_to_monitor(state, name)
    for name in corrections:
        model_state = state.model_states[name]
        model_state.refit(state.settings.learning)
        model_state.contest.learnt = Trial.trusted()
        for slot, correction in enumerate(corrections[name]):
            if not np.array_equal(correction, no_correction(correction.shape[1])):
                _keep_correction(model_state, slot, correction)
    return state


def _go_over_to_monitor(state: State, name: str) -> None:
    """A monitor takes no cap, and no frame of the old features. An alarm that rings goes on."""
    contexts = dict(state.settings.contexts)
    for context, own in state.settings.contexts.items():
        if _model_name(state, context) == name and (policy := own.policy or state.settings.policy).is_capped:
            contexts[context] = own.model_copy(update={"policy": _without_cap(policy)})
    policy = _without_cap(state.settings.policy) if name == MAIN else state.settings.policy
    state.settings = state.settings.model_copy(update={"contexts": contexts, "policy": policy})
    for source in state.sources.values():
        if _model_name(state, source.context) == name and (item := source.segmenter.item) and not item.decided:
            source.segmenter.item = None


def _model_name(state: State, context: str) -> str:
    return context if context in state.model_states else MAIN


def _without_cap(policy: Policy) -> Policy:
    return Policy() if policy.is_capped else policy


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
