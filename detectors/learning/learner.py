"""The one online learner, behind the service, the pipeline and the river estimator."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.kernels.blending import PRIOR_LIVES, Blend, judge_label
from beltwise.detectors.kernels.expectation import share_out
from beltwise.detectors.kernels.tiles import Tiles
from beltwise.detectors.kernels.trackers import track
from beltwise.detectors.learning import growth, tracking
from beltwise.detectors.learning.guard import Guard
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label
from beltwise.detectors.rule import Evidence
from beltwise.detectors.statistics import tiled

_MOST_IN_A_BLOCK, _FRAMES_PER_WAITING_ONE = 32, 8
_FRAMES_BEFORE_BOUNDS, _REACH = 20, 4.0
_LEAST_PRIOR = 0.1


class Lesson(NamedTuple):
    """One labelled item."""

    rows: Floats
    k: int
    notes: Floats
    """What `assess` noted before the label was known; NaN if nothing."""
    weight: float = 1.0
    """For its class's statistics."""
    share_weight: float = 1.0
    """For all that compares classes: priors, the blend and the guard."""
    is_novel: bool = False


class Learner(Struct):
    """Its `model` is private and changes in place; `snapshot` makes one to keep."""

    model: Model
    guard: Guard | None
    blend: Blend | None
    waiting: list[list[tuple[Floats, float]]]
    """For each class, rows and weights that the trained members have yet to see. Beside the trackers, they can
    learn in blocks, which spares most of their factorisations."""
    taught: Floats
    """(classes,): the summed weight of the labels."""
    ripe: Ints
    """(classes,): how many Gaussians are old enough to be merged."""
    stale: Bools
    """(classes,): whose statistics have moved since their factors were made."""
    updates: int
    skipped: int = 0
    """Update counts that an earlier learner has used, so that no version is given to two models."""

    @classmethod
    def of(cls, model: Model, after: "Learner | None" = None) -> "Learner":
        classes, own = len(model.labels), _copied(model)
        guard = None if model.is_blank else Guard(model)
        waiting: list[list[tuple[Floats, float]]] = [[] for _ in range(classes)]
        ripe = np.diff(model.members[0].bounds)
        skipped = max(after.updates + after.skipped - model.updates, 0) if after else 0
        return cls(own, guard, None, waiting, np.zeros(classes), ripe, np.zeros(classes, bool), model.updates, skipped)

    @property
    def version(self) -> str:
        return f"{self.model.training_id}+{self.updates}"

    def is_adaptive(self, settings: Learning) -> bool:
        by_default = self.model.calibration is not None and settings.half_life is None
        return self.model.trackers is not None or (by_default if settings.adaptive is None else settings.adaptive)

    def terms_noted(self, settings: Learning) -> int:
        """Notes are (classes, this many) for each item."""
        return tracking.TERMS if self.is_adaptive(settings) else 1

    @property
    def priors(self) -> Floats:
        """As the labels suggest them. A quiet month cannot take a class far below its share in training."""
        if self.blend is None:
            return self.model.shares
        return np.maximum(self.blend.priors, _LEAST_PRIOR * self.model.shares) if self.guard else self.blend.priors

    def assess(self, rows: Floats, bounds: Ints | None, settings: Learning) -> tuple[Evidence, Floats]:
        """The evidence, and each item's notes for when its label comes."""
        self._catch_up()
        evidence, terms = self.model.assess_terms(rows, bounds)
        if not self.is_adaptive(settings):
            return evidence, evidence.scores[:, :, None]
        notes = np.empty((*evidence.scores.shape, tracking.TERMS))
        if self.blend is None:  # no label has come yet, so the trackers would only repeat the trained members
            notes[:, :, : -len(PRIOR_LIVES)] = evidence.scores[:, :, None]
            notes[:, :, -len(PRIOR_LIVES) :] = np.log(self.model.shares)[:, None]
        else:
            notes[:, :, : len(terms)], notes[:, :, len(terms) :] = terms.transpose(1, 2, 0), self.blend.log_shares.T
        return evidence, notes

    def learn(self, lesson: Lesson, settings: Learning) -> float:
        """Returns the weight that the label got, after any doubt about it."""
        rows, k, notes, weight, share_weight, is_novel = lesson
        if self.blend is None and self.is_adaptive(settings):
            self._start_tracking()
        if self.blend is not None and self.model.trackers is not None:
            belief, credence = judge_label(self.blend, notes, k, share_weight, not is_novel and self.guard is not None)
            self.model.blend[:], weight = self.blend.weights[: len(self.model.blend)], weight * credence
            if weight > 0:
                track(self.model.trackers, self.model.transform.tiles(rows).values, len(rows), k, weight, 0.0)
                self.waiting[k].append((rows.copy(), weight))
            seen = self.model.members[0].statistics.counts[self.model.members[0].slots(k)].sum()
            if len(self.waiting[k]) >= min(seen / _FRAMES_PER_WAITING_ONE, _MOST_IN_A_BLOCK):
                self._teach_waiting(k, settings)
        else:
            belief = _posterior(notes[:, 0], self.model.shares, k) if self.guard else math.nan
            if weight > 0:
                self._teach(rows, np.full(len(rows), weight), k, weight, settings, is_novel)
        self.taught[k] += weight
        self._count_update()
        if self.guard:
            noise = self.blend.noise[0] if self.blend else 0.0
            self.guard.note(rows, self.model.class_names[k], belief, share_weight, noise)
        return weight

    def unlearn(self, rows: Floats, k: int, weight: float, taught_then: float, settings: Learning) -> None:
        """Take back a label that got `weight` when its class had been `taught_then`."""
        age = self.taught[k] - taught_then
        self._count_update()
        if self.blend is not None and self.model.trackers is not None:
            track(self.model.trackers, self.model.transform.tiles(rows).values, len(rows), k, -weight, age)
            self.blend.tallies[-1, k] = max(self.blend.tallies[-1, k] - weight, 0)
        for at, (waiting, _) in enumerate(self.waiting[k]):
            if np.array_equal(waiting, rows, equal_nan=True):
                del self.waiting[k][at]
                return
        weights = np.full(len(rows), -weight * 0.5 ** (age / (settings.half_life or math.inf)))
        self._catch_up()
        tiles = self._bounded(self.model.transform.tiles(rows), weights, k, False)
        for member in self.model.members:
            without = member.statistics.copy()
            member.gather(tiles, tiled(weights), k, without)
            if without.is_sound(member.slots(k)):  # the shares of a mixture may have moved too far since
                member.statistics.replace_with(without)
        if self.model.discrete:
            self.model.discrete.count(rows, weights, k)
            np.maximum(self.model.discrete.counts, 0, out=self.model.discrete.counts)
        self.stale[k] = True

    def add_class(self, label: Label, rows: Floats) -> int:
        """Begin a class with this item. Returns its place."""
        self._count_update()
        row = rows[np.isnan(rows).sum(axis=1).argmin()]
        if self.model.is_blank:
            self.model = growth.with_first_class(self.model, label, row)
            return 0
        label, k = growth.place_of(label, self.model.labels)
        self.model = growth.with_class(self.model, label, k, row)
        self.waiting.insert(k, [])
        self.taught, self.ripe = np.insert(self.taught, k, 1), np.insert(self.ripe, k, 1)
        self.stale = np.zeros(len(self.taught), bool)
        if self.blend is not None:
            self.blend = tracking.with_tallies(self.blend, np.insert(self.blend.tallies, k, 1.0, axis=1))
        return k

    def snapshot(self, settings: Learning) -> Model:
        if self.guard and self.updates == self.guard.anchor.updates:
            return self.guard.anchor
        copy = unpack(pack(structs.replace(self, guard=None)), Learner)
        for k in range(len(copy.taught)):
            copy._teach_waiting(k, settings)
            if settings.max_components:
                copy._prune(k, everything=True)
        shares = self.priors / self.priors.sum()
        return _copied(replace(copy.model, shares=shares, updates=self.updates, certificate=None))

    def _count_update(self) -> None:
        self.updates, self.skipped = self.updates + self.skipped + 1, 0

    def _start_tracking(self) -> None:
        model, first = self.model, self.model.members[0]
        self.blend = tracking.start_blend(
            model.blend, model.shares, first.statistics.counts.sum(), self.guard is not None
        )
        trackers = model.trackers or tracking.start_trackers(first)
        self.model = replace(model, trackers=trackers, blend=self.blend.weights[: 1 + len(trackers.bounds)].copy())

    def _catch_up(self) -> None:
        if self.stale.any():
            for member in self.model.members:
                member.catch_up(self.stale)
            self.stale[:] = False

    def _teach_waiting(self, k: int, settings: Learning) -> None:
        if waiting := self.waiting[k]:
            weights = np.repeat([weight for _, weight in waiting], [len(rows) for rows, _ in waiting])
            self.waiting[k], labels = [], sum(weight for _, weight in waiting)
            self._teach(np.concatenate([rows for rows, _ in waiting]), weights, k, labels, settings, False)

    def _teach(self, rows: Floats, weights: Floats, k: int, labels: float, settings: Learning, is_novel: bool) -> None:
        """A step of online EM for the trained members, whose training statistics are the prior that anchors it."""
        self._catch_up()
        tiles = self.model.transform.tiles(rows)
        if settings.max_components and len(self.model.members) == 1 and self._grow(tiles, weights, k, settings):
            return
        tiles, keep = self._bounded(tiles, weights, k, is_novel), 0.5 ** (labels / (settings.half_life or math.inf))
        for member in self.model.members:
            if keep < 1:
                member.statistics.decay(keep, member.slots(k))
            member.gather(tiles, tiled(weights), k, member.statistics)
        if self.model.discrete:
            self.model.discrete.counts[:, k] *= keep
            self.model.discrete.count(rows, weights, k)
        self.stale[k] = True

    def _bounded(self, tiles: Tiles, weights: Floats, k: int, is_novel: bool) -> Tiles:
        """Pull rows that lie far outside their class in toward it, so that none has unbounded influence."""
        first, novelty = self.model.members[0], self.model.novelty
        shares, squared, _ = share_out(tiles.values, tiles.observed, tiled(abs(weights)), first.mixtures, k)
        reach = _REACH * novelty.allowance[-1] + (novelty.limit if math.isfinite(novelty.limit) else 0)
        counts, means, _ = (array[first.slots(k)] for array in first.statistics)
        if squared.max() <= reach or not (is_novel or counts.sum() >= _FRAMES_BEFORE_BOUNDS + means.shape[1]):
            return tiles
        centres = means[shares.argmax(axis=0)].transpose(0, 2, 1)
        pulled = centres + (tiles.values - centres) * np.sqrt(reach / np.maximum(squared, reach))[:, None]
        return tiles._replace(values=np.ascontiguousarray(np.where(squared[:, None] > reach, pulled, tiles.values)))

    def _grow(self, tiles: Tiles, weights: Floats, k: int, settings: Learning) -> bool:
        """Merge now and then. Returns whether a row that fits no Gaussian of its class has begun a new one."""
        wait = growth.frames_to_ripen(tiles.values.shape[1])
        if self.taught[k] // wait < (self.taught[k] + weights.max()) // wait:
            self._prune(k)
        member, z = self.model.members[0], tiles.values[0, :, 0]
        counts = member.statistics.counts[member.slots(k)]
        if (
            len(weights) > 1
            or counts.sum() < wait
            or len(counts) >= (settings.max_components or 0)
            or np.isnan(z).any()
        ):
            return False
        if share_out(*tiles[:2], tiled(weights), member.mixtures, k)[1][0, 0] <= self.model.novelty.allowance[-1]:
            return False
        self.model = replace(self.model, members=(growth.with_component(member, k, z, weights[0]),))
        return True

    def _prune(self, k: int, everything: bool = False) -> None:
        member = self.model.members[0]
        member = growth.pruned(member, k, np.diff(member.bounds)[k] if everything else self.ripe[k])
        self.model, self.ripe[k] = (
            replace(self.model, members=(member, *self.model.members[1:])),
            np.diff(member.bounds)[k],
        )


def _copied(model: Model) -> Model:
    return unpack(pack(model), Model)


def _posterior(scores: Floats, priors: Floats, k: int) -> float:
    odds = np.exp(scores - np.nanmax(scores)) * priors if not math.isnan(scores[k]) else scores
    return float(odds[k] / np.nansum(odds))
