"""Expectation-maximisation: the one way in which Gaussians are fitted, whole or with missing values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.parts.member import Member, is_diagonal
from beltwise.detectors.parts.statistics import Statistics, tiled
from beltwise.detectors.parts.transform import Transform, is_complete
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.seeding import clusters

_FRAMES_PER_COMPONENT = 2
_SEEDING_FRAMES = 2000
"""k-means only starts EM, so it needs no more."""
_TRIAL_ITERATIONS = 10
"""Each restart gets so many before the best one goes on."""


class Effort(NamedTuple):
    restarts: int = 1
    iterations: int = 100
    tolerance: float = 1e-4
    """A class has converged when an iteration moves its mean log density by less than this."""


class Convergence(NamedTuple):
    iterations: int
    converged: bool
    repairs: int
    """Components that starved and were seeded anew."""
    fit: Floats
    """(classes,): mean log density of the training frames, in transformed units."""
    collapsed: bool = False
    """Whether a component shrank onto equal values, so that all were given a weak prior."""


@dataclass(frozen=True, eq=False)
class ClassFrames:
    """The frames of one class, transformed."""

    tiles: Tiles
    weights: Floats

    @classmethod
    def split(cls, examples: Examples, transform: Transform) -> list["ClassFrames"]:
        parts = map(examples.of_class, range(examples.classes))
        return [cls(transform.tiles(rows), tiled(weights)) for rows, weights in parts]

    @cached_property
    def complete(self) -> bool:
        return is_complete(self.tiles)

    @cached_property
    def weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def lightest(self) -> float:
        return float(self.weights.min(where=self.weights > 0, initial=np.inf))

    @cached_property
    def filled(self) -> Floats:
        """The tiles with the class's means in the gaps: a start, which EM then corrects."""
        values = self.tiles.values
        if self.complete:
            return values
        weights = ~np.isnan(values) * self.weights[:, None, :]
        means = np.nansum(values * weights, axis=(0, 2)) / np.maximum(weights.sum(axis=(0, 2)), 1e-300)
        return np.where(np.isnan(values), means[:, None], values)


class Expectation(NamedTuple):
    """What EM's first step finds in some frames. It merges, so the frames may come in any number of parts."""

    statistics: Statistics
    log_density: Floats
    """(classes,): summed by weight."""
    weight: Floats
    lightest: Floats
    """(classes,): the least weight of a frame."""
    has_gaps: Bools

    def merge(self, other: "Expectation") -> None:
        """In place."""
        self.statistics.merge(other.statistics)
        np.add(self.log_density, other.log_density, out=self.log_density)
        np.add(self.weight, other.weight, out=self.weight)
        np.minimum(self.lightest, other.lightest, out=self.lightest)
        np.logical_or(self.has_gaps, other.has_gaps, out=self.has_gaps)


def expect(frames: list[ClassFrames], member: Member, active: Bools) -> Expectation:
    """EM's first step, for the `active` classes."""
    statistics = member.statistics.empty_like()
    classes = len(frames)
    found = Expectation(
        statistics, np.zeros(classes), np.zeros(classes), np.full(classes, np.inf), np.zeros(classes, bool)
    )
    for k in active.nonzero()[0].tolist():
        if (own := frames[k]).weights.size:
            found.log_density[k] = member.gather(own.tiles, own.weights, k, statistics)
            found.weight[k] = own.weight
            found.lightest[k] = own.lightest
            found.has_gaps[k] = not own.complete
    return found


def maximise(member: Member, found: Expectation) -> tuple[Member, Floats]:
    """EM's second step. Returns the new member, and each class's mean log density under the old."""
    statistics = found.statistics.copy()
    seen = found.weight > 0
    for k in (~seen).nonzero()[0].tolist():
        statistics.replace_with(member.statistics, member.slots(k))
    return member.replace(statistics=statistics), found.log_density / np.where(seen, found.weight, 1)


def fit_if_complete(examples: Examples, transform: Transform, shrinkage: Shrinkage) -> Member | None:
    """One Gaussian for each class. Without gaps that needs no EM, so the frames' tiles need not be kept."""
    statistics = Statistics.empty(examples.classes, len(transform.columns), is_diagonal(shrinkage))
    truth, weights = examples.by_row
    for k in range(examples.classes):
        for tiles, own_weights in transform.in_parts(examples.rows, weights, (truth == k).nonzero()[0]):
            if not is_complete(tiles):
                return None
            statistics.add(k, tiles.values, own_weights)
    return Member(np.arange(examples.classes + 1), statistics, shrinkage)


def fit_member(
    frames: list[ClassFrames], components: Ints, shrinkage: Shrinkage, effort: Effort, rng: np.random.Generator
) -> tuple[Member, Convergence]:
    """A mixture for each class, with as many of its `components` as it has frames for."""
    room = [max(1, int(np.count_nonzero(own.weights)) // _FRAMES_PER_COMPONENT) for own in frames]
    bounds = np.concatenate([[0], np.cumsum(np.minimum(components, room))])
    member = _seeded(frames, bounds, shrinkage, rng)
    if effort.restarts > 1 and bounds[-1] > len(frames):
        trial = effort._replace(iterations=_TRIAL_ITERATIONS)
        starts = [member] + [_seeded(frames, bounds, shrinkage, rng) for _ in range(effort.restarts - 1)]
        member = _best_of([converge(start, frames, trial) for start in starts])
    member, report = converge(member, frames, effort)
    if bounds[-1] > len(frames) and shrinkage.prior == 0 and _has_collapsed(member, frames, rng):
        member, report = fit_member(frames, components, shrinkage._replace(prior=1.0), effort, rng)
        return member, report._replace(collapsed=True)
    return member, report


def _has_collapsed(member: Member, frames: list[ClassFrames], rng: np.random.Generator) -> bool:
    """Whether a component is singular where its class as a whole is not."""
    if len(member.floored) == 1 or not member.floored.any():
        return False
    whole = _seeded(frames, np.arange(len(frames) + 1), member.shrinkage, rng)
    return bool((member.floored > np.repeat(whole.floored, np.diff(member.bounds))).any())


def converge(member: Member, frames: list[ClassFrames], effort: Effort) -> tuple[Member, Convergence]:
    """On frames in memory, from a member in which each lone Gaussian of complete frames is right already."""
    unsettled = (np.diff(member.bounds) > 1) | [not own.complete for own in frames]
    return iterate(member, partial(expect, frames), unsettled, effort)


def iterate(
    member: Member, first_step: Callable[[Member, Bools], Expectation], active: Bools, effort: Effort
) -> tuple[Member, Convergence]:
    """Iterations of EM until the `active` classes have settled. Only `first_step` knows where the frames are."""
    mixed = np.diff(member.bounds) > 1
    fit = np.full(len(mixed), -np.inf)
    iterations = 0
    repairs = 0
    while active.any() and iterations < effort.iterations:
        found = first_step(member, active)
        member, new_fit = maximise(member, found)
        iterations += 1
        moved = abs(new_fit - fit) > effort.tolerance
        fit = np.where(active, new_fit, fit)
        for k in (active & mixed).nonzero()[0].tolist():
            may_repair = repairs < member.bounds[-1] and iterations < effort.iterations
            if may_repair and _reseed_starved(member, k, found.lightest[k]):
                repairs += 1
                fit[k] = -np.inf
                moved[k] = True
        active = active & moved & (mixed | found.has_gaps)
    return member, Convergence(iterations, not active.any(), repairs, fit)


def _seeded(frames: list[ClassFrames], bounds: Ints, shrinkage: Shrinkage, rng: np.random.Generator) -> Member:
    statistics = Statistics.empty(bounds[-1], frames[0].filled.shape[1], is_diagonal(shrinkage))
    for own, first, count in zip(frames, bounds, np.diff(bounds), strict=False):
        if count == 1:
            statistics.add(first, own.filled, own.weights)
            continue
        tiles, lanes = np.nonzero(own.weights)
        some = rng.permutation(len(tiles))[: max(_SEEDING_FRAMES, 20 * count)]
        tiles, lanes = tiles[some], lanes[some]
        weights = own.weights[tiles, lanes] * (own.weight / own.weights[tiles, lanes].sum())
        cluster = clusters(own.filled[tiles, :, lanes], weights, count, rng)
        responsibilities = np.zeros(own.weights.shape)
        for component in range(count):
            responsibilities[tiles, lanes] = weights * (cluster == component)
            statistics.add(first + component, own.filled, responsibilities)
    return Member(bounds, statistics, shrinkage)


def _best_of(trials: list[tuple[Member, Convergence]]) -> Member:
    """Each class from the start that suited it best."""
    best = trials[0][0].statistics.copy()
    for k, winner in enumerate(np.argmax([report.fit for _, report in trials], axis=0)):
        member = trials[winner][0]
        best.replace_with(member.statistics, member.slots(k))
    return trials[0][0].replace(statistics=best)


def _reseed_starved(member: Member, k: int, lightest: float) -> bool:
    """Give a component that has lost its frames one half of the class's largest, in place."""
    if min(member.statistics.counts[member.slots(k)].tolist()) >= 0.5 * lightest:
        return False
    counts, means, scatters = member.statistics.part(member.slots(k))
    starved, largest = counts.argmin(), counts.argmax()
    covariance = scatters[largest] / counts[largest]
    if member.statistics.holds_diagonals:
        step = np.sqrt(covariance[0] / 2) * (np.arange(covariance.size) == covariance.argmax())
        products = step**2
    else:
        variances, axes = np.linalg.eigh(covariance)
        step = axes[:, -1] * np.sqrt(max(variances[-1], 0) / 2)
        products = np.outer(step, step)
    counts[[starved, largest]] = counts[largest] / 2
    scatters[[starved, largest]] = scatters[largest] / 2 - counts[largest] * products
    means[[starved, largest]] = means[largest] + [step, -step]
    return True
