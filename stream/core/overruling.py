"""An operator accepts or rejects a source's correction."""

from collections import Counter
from collections.abc import Iterator, Mapping

from beltwise.detectors.drift.reference import Reference
from beltwise.detectors.drift.sensor import Sensor
from beltwise.detectors.errors import InputError, suggestion
from beltwise.stream.core.layout import Layout
from beltwise.stream.core.product import Product
from beltwise.stream.core.state import State
from beltwise.stream.outputs import Event


def check(state: State, layout: Layout, accepted: Mapping[str, bool]) -> None:
    for name, accepts in accepted.items():
        _find(state, layout, name, accepts)


def carry_out(state: State, layout: Layout, accepted: Mapping[str, bool], counts: Counter[str]) -> Iterator[Event]:
    for name, accepts in accepted.items():
        product, sensor, reference = _find(state, layout, name, accepts)
        yield from product.announce(sensor.overrule(reference, accepts), name, state.clock, counts)


def _find(state: State, layout: Layout, name: str, accepts: bool) -> tuple[Product, Sensor, Reference]:
    source = state.sources.get(name)
    if source is None or source.context not in layout.stations:
        raise InputError(f"{name!r} is not a source; {suggestion(name, state.sources)}")
    station = layout.stations[source.context]
    product = state.products[station.product]
    sensor, reference = product.monitor.sensors.get(source.slot), product.deciders[source.context].panel.reference
    if not (sensor and reference and (sensor.proposes or (sensor.grounds and not accepts))):
        raise InputError(f"no correction is proposed for {name!r}; the status shows those that are")
    if accepts and sensor.failed:
        raise InputError(f"a channel of {name!r} has failed, and no correction would mend that; repair it")
    if accepts and station.rule.policy.is_capped:
        raise InputError(
            "a correction would void the policy's cap; mend the sensor, or certify a model on its readings"
        )
    return product, sensor, reference
