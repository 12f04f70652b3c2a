"""Lines that began with the same model add up the statistics of their labelled frames.

Each keeps its own part apart, and hands over all of it every time. So a part that comes twice is counted once.
"""

import hashlib
import math

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.archive import pack
from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.model import Model
from beltwise.detectors.online.em import Addition
from beltwise.detectors.parts.statistics import Statistics

_LARGEST = 1e200
"""Sums of numbers below it stay finite."""
_LEAST_LEFT = 0.1
"""Of the weight that is taken back. A Gaussian with less than that left holds only round-off."""


class ClassStatistics(Struct):
    """What some frames say about one class."""

    statistics: list[Statistics]
    """For each member, the class's Gaussians."""
    levels: Floats
    """The counts of the discrete features' levels."""
    forgotten: float = 0.0
    """How much its labels have made the class forget, in nats. The sum over all lines is the class's age."""
    age: float = 0.0
    """The class's age when it was last added to."""

    @classmethod
    def of(cls, model: Model, k: int) -> "ClassStatistics":
        """All that the model holds."""
        statistics = [member.statistics.part(member.slots(k)).copy() for member in model.members]
        return cls(statistics, model.discrete.counts[:, k].copy() if model.discrete else np.empty(0))

    @property
    def frames(self) -> float:
        return float(self.statistics[0].counts.sum())

    def scaled(self, factor: float) -> "ClassStatistics":
        scaled = ClassStatistics(
            [each.copy() for each in self.statistics], self.levels * factor, self.forgotten, self.age
        )
        for each in scaled.statistics:
            each.decay(factor)
        return scaled

    def at(self, age: float) -> "ClassStatistics":
        """A copy, faded by the labels that have come since, on whichever line."""
        return self.scaled(max(math.exp(min(self.age - age, 0.0)), 1 / _LARGEST))

    def merge(self, other: "ClassStatistics") -> None:
        for own, others in zip(self.statistics, other.statistics, strict=True):
            own.merge(others)
        self.levels += other.levels


class PeerStatistics(Struct):
    """Of all the frames that one line has had labels for."""

    origin: str
    """Tells the model that the line began with from any other."""
    classes: dict[str, ClassStatistics] = field(default_factory=dict)
    stream: int = 0
    """Tells the line's journal from any other."""
    position: int = 0
    """How far that journal was committed."""
    run: int = 0
    """Tells one start of the line from another, since going back to a backup lowers the position."""

    def without(self, names: list[str]) -> "PeerStatistics":
        return PeerStatistics(self.origin, {name: part for name, part in self.classes.items() if name not in names})

    def fits(self, model: Model) -> bool:
        """Whether they are of the model's shape and could come from real frames. The kernels check neither."""
        levels = len(model.discrete.levels) if model.discrete else 0
        for name, part in self.classes.items():
            k = model.class_names.index(name) if name in model.class_names else None
            sizes = [1 if k is None else member.bounds[k + 1] - member.bounds[k] for member in model.members]
            own = zip(sizes, model.members, strict=True)
            shapes = [(size, *array.shape[1:]) for size, member in own for array in member.statistics] + [(levels,)]
            arrays = [array for each in part.statistics for array in each] + [part.levels]
            if [array.shape for array in arrays] != shapes or not all((abs(a) < _LARGEST).all() for a in arrays):
                return False
            is_possible = all(each.is_possible for each in part.statistics) and (part.levels >= 0).all()
            if not (is_possible and 0 <= part.forgotten < _LARGEST and 0 <= part.age < _LARGEST):
                return False
        return True


class Pool(Struct):
    base: dict[str, ClassStatistics]
    """What the model held when the line joined."""
    own: PeerStatistics
    others: dict[str, PeerStatistics] = field(default_factory=dict)

    @classmethod
    def of(cls, model: Model, baseline: Model) -> "Pool":
        # A later version already holds some lines' labels, and would count them twice beside an earlier one.
        content = pack([baseline.training_id, [member.statistics for member in baseline.members]])
        origin = f"{baseline.version} {hashlib.blake2b(content, digest_size=6).hexdigest()}"
        return cls(
            {name: ClassStatistics.of(model, k) for k, name in enumerate(model.class_names)}, PeerStatistics(origin)
        )

    def is_news(self, offered: PeerStatistics) -> bool:
        held = [each for each in self.others.values() if (each.stream, each.run) == (offered.stream, offered.run)]
        return all(each.position < offered.position for each in held)

    def hold(self, peer: str, offered: PeerStatistics | None) -> None:
        """Keep a peer's latest statistics. One that answers at two addresses counts once."""
        self.others.pop(peer, None)
        if offered is not None:
            self.others = {name: each for name, each in self.others.items() if each.stream != offered.stream}
            self.others[peer] = offered

    def note(self, name: str, addition: Addition, keep: float = 1.0) -> None:
        """What a label of this line adds to a class that it decays by `keep`; or, if negative, takes back."""
        fresh = ClassStatistics(*addition)
        if not all(np.isfinite(array).all() for each in fresh.statistics for array in each):
            return
        forgotten = -math.log(max(keep, 1 / _LARGEST))
        age = forgotten + sum(each.forgotten for each in self._parts(name))
        part = self.own.classes[name].at(age) if name in self.own.classes else fresh.scaled(0.0)
        part.merge(fresh)
        part.forgotten, part.age = part.forgotten + forgotten, age
        if fresh.frames < 0:
            np.maximum(part.levels, 0, out=part.levels)
            for left, taken in zip(part.statistics, fresh.statistics, strict=True):
                left.mend(-_LEAST_LEFT * taken.counts)
        self.own.classes[name] = part

    def claim(self, model: Model, k: int) -> None:
        """Record all that the model holds of a class as this line's own, as for one that began here."""
        self.base.pop(model.class_names[k], None)
        self.own.classes[model.class_names[k]] = part = ClassStatistics.of(model, k)
        part.age = sum(each.forgotten for each in self._parts(model.class_names[k]))

    def write_to(self, model: Model) -> None:
        """Set the model's statistics anew, adding in a fixed order."""
        for k, name in enumerate(model.class_names):
            age = sum(part.forgotten for part in self._parts(name))
            total = self.base[name].at(age) if name in self.base else ClassStatistics.of(model, k).scaled(0.0)
            for part in self._parts(name):
                total.merge(part.at(age))
            if total.frames > 0:  # a class cannot be taken away, even if all its labels are
                for member, statistics in zip(model.members, total.statistics, strict=True):
                    member.statistics.part(member.slots(k)).replace_with(statistics)
                if model.discrete:
                    model.discrete.counts[:, k] = total.levels
        for member in model.members:
            member.refresh()

    def _parts(self, name: str) -> list[ClassStatistics]:
        offers = [self.own, *(self.others[peer] for peer in sorted(self.others))]
        return [offered.classes[name] for offered in offers if name in offered.classes]


def keeps_its_gaussians(model: Model, baseline: Model) -> bool:
    """Whether each class has those that it was trained with, or one if it is new."""
    sizes = np.diff(model.primary.bounds)
    trained = dict(zip(baseline.class_names, np.diff(baseline.primary.bounds), strict=True))
    return all(size == trained.get(name, 1) for name, size in zip(model.class_names, sizes, strict=True))


def set_new_priors(model: Model, is_new: Bools) -> None:
    """A new class has no prior from training, so it gets its share of all lines' frames, up to an equal one."""
    counts, priors = model.primary.class_counts, model.shares
    if is_new.any():
        priors[is_new] = np.minimum(counts / counts.sum(), 1 / len(counts))[is_new]
        priors[~is_new] *= (1 - priors[is_new].sum()) / priors[~is_new].sum()
