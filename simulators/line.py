"""Running a scenario: the belt, the sensor and the inspector, one stretch at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.errors import InputError
from beltwise.simulators.belt import lay_items
from beltwise.simulators.population import Population
from beltwise.simulators.scenario import Scenario, loss_rows
from beltwise.simulators.sensor import Measurement
from beltwise.simulators.timeline import Timeline

ITEMS_PER_STRETCH = 1000


@dataclass(frozen=True, eq=False)
class Items:
    """The truth about the items of a stretch, as (items,) columns."""

    number: Ints
    first: Ints
    """The number of each item's first frame, whether or not it arrived."""
    last: Ints
    truth: Ints
    """An index into `classes`."""
    label: Ints
    """What the inspector reports: an index into `classes`, or -1 for never."""
    classes: tuple[str, ...]
    _find_posterior: Callable[[], Floats] = field(repr=False)

    @cached_property
    def posterior(self) -> Floats:
        """(items, classes), given each item's delivered frames and the true densities, mix and sensor state."""
        return self._find_posterior()

    def expected_losses(self, loss: Mapping[str, Mapping[str, float]]) -> Floats:
        """(items, actions sorted by name). The least of a row is the ideal decision-maker's cost."""
        return self.posterior @ np.array(loss_rows(loss, self.classes), dtype=np.float64)


@dataclass(frozen=True, eq=False)
class Stretch:
    """The delivered frames of some whole items. It ends with empty belt."""

    frames: Floats
    """(frames, channels), with NaN for a missing reading."""
    seq: Ints
    """(frames,) frame numbers, with holes where frames were lost."""
    item: Ints
    """(frames,) the number of the item in view, or -1 on empty belt."""
    items: Items


def simulate(scenario: Scenario, items: int | None = None, seed: int = 0) -> Iterator[Stretch]:
    """Run the line, for ever if `items` is None.

    Up to its last item, a shorter run is a prefix of a longer one with the same seed. For that, every array of
    random numbers comes from a generator of its own, with items or frames as its first axis.
    """
    if seed < 0:
        raise InputError(f"seed: {seed} is negative; use 0 or more")
    population = Population(scenario)
    frames_before = 0
    for start in count(0, ITEMS_PER_STRETCH) if items is None else range(0, items, ITEMS_PER_STRETCH):
        size = ITEMS_PER_STRETCH if items is None else min(ITEMS_PER_STRETCH, items - start)
        numbers = np.arange(start, start + size)
        timeline = Timeline(scenario, numbers)
        laying, sensing, inspecting = np.random.default_rng([seed, start]).spawn(3)
        scene = lay_items(population, timeline, laying)
        measurement = Measurement(scene, timeline, sensing)
        positions, frames = measurement.delivered()
        yield Stretch(
            frames=frames,
            seq=frames_before + positions,
            item=np.where(scene.occupied, start + scene.owner, -1)[positions],
            items=Items(
                number=numbers,
                first=frames_before + scene.first,
                last=frames_before + scene.last,
                truth=scene.truth,
                label=_inspect(scenario, scene.truth, inspecting),
                classes=scenario.classes,
                _find_posterior=partial(_true_posterior, population, timeline, measurement),
            ),
        )
        frames_before += len(scene.signal)


def _true_posterior(population: Population, timeline: Timeline, measurement: Measurement) -> Floats:
    return population.posterior(timeline.mix(), *measurement.estimates())


def _inspect(scenario: Scenario, truth: Ints, rng: np.random.Generator) -> Ints:
    label_draw, error_draw, class_draw = rng.random((len(truth), 3)).T
    classes = len(scenario.classes)
    another_class = (truth + 1 + (class_draw * (classes - 1)).astype(np.int64)) % classes
    reported = np.where(error_draw < scenario.labels.wrong, another_class, truth)
    return np.where(label_draw < scenario.labels.share, reported, -1)
