"""An operator accepts or rejects a source's correction."""

from collections import Counter
from collections.abc import Iterator, Mapping

from beltwise.detectors.drift.reference import Reference
from beltwise.detectors.drift.sensor import Sensor
from beltwise.detectors.errors import InputError, suggestion
from beltwise.stream.log import Configure
from beltwise.stream.outputs import Event
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.state import State


def check(state: State, layout: Layout, accepted: Mapping[str, bool]) -> None:
    for name, accepts in accepted.items():
        _find(state, layout, name, accepts)


def carry_out(state: State, layout: Layout, change: Configure, counts: Counter[str]) -> Iterator[Event]:
    for name, accepts in change.accepted.items():
        model_state, sensor, reference = _find(state, layout, name, accepts)
        for event in model_state.announce(sensor.overrule(reference, accepts), name, state.clock, counts):
            event.detail = event.detail | {"by": change.by}
            yield event


def _find(state: State, layout: Layout, name: str, accepts: bool) -> tuple[ModelState, Sensor, Reference]:
    source = state.sources.get(name)
    if source is None or source.context not in layout.plans:
        raise InputError(f"{name!r} is not a source; {suggestion(name, state.sources)}")
    plan = layout.plans[source.context]
    model_state = state.model_states[plan.model_name]
    sensor, reference = (
        model_state.monitor.sensors.get(source.slot),
        model_state.deciders[source.context].panel.reference,
    )
    if not (sensor and reference and (sensor.proposes or (sensor.grounds and not accepts))):
        raise InputError(f"no correction is proposed for {name!r}; the status shows those that are")
    if accepts and sensor.failed:
        raise InputError(f"a channel of {name!r} has failed, and no correction would mend that; repair it")
    if accepts and plan.rule.policy.is_capped:
        raise InputError(
            "a correction would void the policy's cap; mend the sensor, or certify a model on its readings"
        )
    return model_state, sensor, reference
