"""The one online learner, behind the service, the pipeline and the estimators."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct, structs

from beltwise.detectors.archive import copied
from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.densities import Mixtures
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.kernels.online.blending import Blend, judge_label, noted_terms
from beltwise.detectors.kernels.online.single import Plain, blend_one, likeliest_class, update_class
from beltwise.detectors.kernels.online.trackers import track
from beltwise.detectors.learning import growth, online_em, pooling, tracking, youth
from beltwise.detectors.learning.guard import Guard, belief_in
from beltwise.detectors.learning.pooling import Pool, Share
from beltwise.detectors.learning.settings import Learning
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label
from beltwise.detectors.rows import sealed

_MOST_IN_A_BLOCK, _FRAMES_PER_WAITING_ONE = 64, 32
_FRAMES_BEFORE_BOUNDS = 20
_LEAST_PRIOR = 0.1
_QUICK_UPDATES = 1024


class Lesson(Struct, gc=False):
    """One labelled item."""

    rows: Floats
    k: int
    notes: Floats
    """What the learner noted before the label was known; NaN if nothing."""
    weight: float = 1.0
    """For its class's statistics."""
    share_weight: float = 1.0
    """For all that compares classes: priors, the blend and the guard."""
    is_novel: bool = False


class Learner(Struct, dict=True):
    """Its `model` is private and changes in place; `snapshot` makes one to keep."""

    model: Model
    guard: Guard | None
    """None for a model that began with nothing."""
    blend: Blend | None
    waiting: list[youth.Taught]
    """For each class, rows and weights that the trained members have yet to see. Beside the trackers, they can
    learn in blocks, which spares most of their factorisations."""
    trained: list[float]
    """For each class, the frames that it began with."""
    taught: list[float]
    """And the summed weight of its labels since."""
    ripe: list[int]
    """For each class, how many Gaussians are old enough to be merged."""
    updates: int
    skipped: int = 0
    """Update counts that an earlier learner has used, so that no version is given to two models."""
    unpooled: float = 0.0
    """The weight of the labels that other classes' factors have not seen."""
    young: dict[str, youth.Taught] = {}
    """All that has been taught to each class that began on the line, until it knows what is far from it."""
    factors: list[Mixtures] = []
    """The members'. They are state, since they may lag, and updates in place round differently."""
    pool: Pool | None = None
    """While the line has peers."""

    if TYPE_CHECKING:  # derived, and so not stored
        _arrays: ClassVar[Plain]
        _is_plain: ClassVar[bool]
        """Whether the model is just one full Gaussian for each class, on all the features."""

    def __post_init__(self) -> None:
        for member, saved in zip(self.model.members, self.factors, strict=False):
            for target, source in zip(member.mixtures[1:4], saved[1:4], strict=True):
                target[:] = source
        self._become(self.model)

    @classmethod
    def of(cls, model: Model, after: "Learner | None" = None) -> "Learner":
        first = model.members[0]
        return cls(
            model=copied(model),
            guard=None if model.is_blank else Guard(model),
            blend=None,
            waiting=[[] for _ in model.labels],
            trained=first.class_counts.tolist(),
            taught=[0.0] * len(model.labels),
            ripe=np.diff(first.bounds).tolist(),
            updates=model.updates,
            skipped=max(after.updates + after.skipped - model.updates, 0) if after else 0,
        )

    @property
    def version(self) -> str:
        return f"{self.model.training_id}+{self.updates}"

    @property
    def priors(self) -> list[float] | None:
        """Up to a factor, as the labels suggest them, if they do. No class falls far below its training share."""
        if self.blend is None and self.guard and len(self.taught) > len(self.guard.anchor.labels):
            # A new class has no training share. It gets its share of the frames, up to an equal one.
            counts, is_new = np.add(self.trained, self.taught), np.equal(self.trained, 0)
            earned = np.clip(counts / counts.sum(), self.model.shares, 1 / len(counts))
            return np.where(is_new, earned, self.model.shares).tolist()  # type: ignore[no-any-return]
        if self.blend is None:
            return None if self.guard else self.model.members[0].class_counts.tolist()
        tracked = np.maximum(self.blend.priors, _LEAST_PRIOR * self.model.shares) if self.guard else self.blend.priors
        return tracked.tolist()  # type: ignore[no-any-return]

    @property
    def share(self) -> Share | None:
        """For its peers. A class that began here is held back until a glitch among its rows would be seen."""
        untried = [name for name, taught in self.young.items() if len(taught) < youth.LEAST_ROWS]
        return self.pool.own.without(untried) if self.pool else None

    def join(self, peers: list[str]) -> None:
        """Pool with just these from here on."""
        if self.pool is None and peers and self.guard:
            self.pool = Pool.of(self.model, self.guard.anchor)
        if self.pool and self.pool.others.keys() - set(peers):
            self.pool.others = {peer: share for peer, share in self.pool.others.items() if peer in peers}
            self.repool()
        if not peers:
            self.pool = None

    @property
    def can_pool(self) -> bool:
        return self.guard is not None and pooling.keeps_its_gaussians(self.model, self.guard.anchor)

    def repool(self) -> None:
        assert self.pool is not None
        self.pool.pour_into(self.model)
        pooling.settle_new_shares(self.model, np.equal(self.trained, 0))
        self._count_update()

    def is_adaptive(self, settings: Learning) -> bool:
        if self.model.trackers is not None or settings.adaptive is not None:
            return self.model.trackers is not None or bool(settings.adaptive)
        return self.model.calibration is not None and settings.half_life is None

    def terms_noted(self, settings: Learning) -> int:
        return tracking.TERMS if self.is_adaptive(settings) else 1

    def notes(self, terms: Floats, settings: Learning) -> Floats:
        """(items, terms noted, classes): what each item's label will need, from the terms that the model gave."""
        if self.blend is not None:
            return noted_terms(terms, self.blend.log_shares, tracking.TERMS)
        if self.is_adaptive(settings):  # no label has come yet, so the trackers would only repeat the trained members
            return noted_terms(terms, np.log(self.model.shares)[None], tracking.TERMS)
        return terms.reshape(terms.shape[1], 1, terms.shape[2])

    def likeliest(self, row: Floats) -> tuple[int, Floats | None]:
        """For a model that began with nothing, quickly: a complete row's class, or else -1, and any notes on it."""
        if self._is_plain and not self.guard:
            return likeliest_class(row, self._arrays), None
        if self.guard or self.blend is None or self.model.trackers is None:
            return -1, None
        notes = np.empty((tracking.TERMS, len(self.taught)))
        return blend_one(row, self._arrays, self.model.trackers[:], self.blend[:], notes), notes

    def learn(self, lesson: Lesson, settings: Learning) -> float:
        """Returns the weight that the label got, after any doubt about it."""
        rows, k, weight, guard = sealed(lesson.rows), lesson.k, lesson.weight, self.guard
        if self.blend is None and self.is_adaptive(settings):
            self._start_tracking()
        if self.blend is None:
            priors = (self.priors or self.model.shares.tolist()) if guard else []
            belief = belief_in(lesson.notes[0], priors, k) if guard else math.nan
            if weight > 0 and not self._update_in_place(rows, k, weight, settings):
                self._teach(rows, np.array([weight]), k, weight, settings, lesson.is_novel)
        else:
            in_doubt, lives = guard is not None and not lesson.is_novel, len(self.blend.tallies)
            priors = np.exp(self.blend.weights[-lives:] @ lesson.notes[-lives:]).tolist() if guard else []
            belief, credence = judge_label(
                self.blend[:], lesson.notes, k, lesson.share_weight, in_doubt, self.model.blend
            )
            if (weight := weight * credence) > 0:
                self._track(rows, k, weight, 0.0)
                self.waiting[k].append((rows.copy(), weight))
            seen = self.trained[k] + self.taught[k]
            needs_bound = lesson.is_novel and not self._is_bounded(k)
            block = 1 if self.pool else min(seen / _FRAMES_PER_WAITING_ONE, _MOST_IN_A_BLOCK)  # peers should not wait
            if needs_bound or len(self.waiting[k]) >= block:
                self._teach_waiting(k, settings, needs_bound)
        self.taught[k] += weight
        self._count_update()
        if self.young and weight > 0:
            self._look_back(rows, k, weight)
        if guard:
            noise = self.blend.noise[0] if self.blend else 0.0
            names = self.model.class_names
            guard.note(rows, names[k], belief, lesson.share_weight, noise, dict(zip(names, priors, strict=True)))
        return weight

    def unlearn(self, rows: Floats, k: int, weight: float, taught_then: float, settings: Learning) -> None:
        """Take back a label that got `weight` when its class had been `taught_then`."""
        rows, age = sealed(rows), max(self.taught[k] - taught_then, 0.0)
        self.taught[k] -= weight
        self._count_update()
        if self.blend is not None:
            self._track(rows, k, -weight, age)
            self.blend.tallies[-1, k] = max(self.blend.tallies[-1, k] - weight, 0)
        youth.remove(self.young.get(self.model.class_names[k], []), rows)
        if youth.remove(self.waiting[k], rows):
            return
        left = weight * 0.5 ** (age / (settings.half_life or math.inf))
        reach = online_em.reach_once_learnt(self.model, left, k) if self._is_bounded(k) else math.inf
        if self.pool:
            self.pool.note(self.model, rows, np.array([-left]), k, 1.0, reach)
        online_em.take_back(self.model, rows, left, k, reach)

    def add_class(self, label: Label, rows: Floats) -> int:
        """Begin a class with this item. Returns its place."""
        self._count_update()
        was_blank = self.model.is_blank
        first = rows[np.isnan(rows).sum(axis=1).argmin()]
        model, k = growth.with_class(self.model, label, first)
        self._become(model)
        self.young[model.class_names[k]] = [(first[None].copy(), 1.0)]
        if was_blank:
            return k
        if self.pool:
            self.pool.claim(model, k)
        self.waiting.insert(k, [])
        self.trained.insert(k, 0.0)
        self.taught.insert(k, 1.0)
        self.ripe.insert(k, 1)
        if self.blend is not None:
            self.blend = tracking.with_tallies(self.blend, np.insert(self.blend.tallies, k, 1.0, axis=1))
        return k

    def adopt_class(self, label: Label) -> int:
        """Begin a class that only the shares in the pool have seen. Returns its place."""
        assert self.pool is not None
        k = self.add_class(label, np.full((1, self.model.transform.columns.max(initial=0) + 1), np.nan))
        name = self.model.class_names[k]
        del self.pool.own.classes[name]
        self.young[name] = []
        self._start_afresh()
        return k

    def add_feature(self, name: str, value: float, settings: Learning) -> None:
        """For a model that began with nothing. The trackers start again from the steady member."""
        self._become(growth.with_feature(self.snapshot(settings), name, value))
        self.blend, self.waiting, self.young = None, [[] for _ in self.waiting], {}
        self.ripe = np.diff(self.model.members[0].bounds).tolist()

    def snapshot(self, settings: Learning) -> Model:
        if self.guard and self.updates == self.guard.anchor.updates:
            return self.guard.anchor
        copy = copied(structs.replace(self, guard=None, pool=None))
        for k in range(len(copy.taught)):
            copy._teach_waiting(k, settings)
            if copy._grows(settings):
                copy._prune(k, int(np.diff(copy.model.members[0].bounds)[k]))
        shares = self.model.shares if self.priors is None else np.array(self.priors) / sum(self.priors)
        return copied(replace(copy.model, shares=shares, updates=self.updates, certificate=None))

    def _become(self, model: Model) -> None:
        self.model, self.factors, first = model, [member.mixtures for member in model.members], model.members[0]
        _, whitener, offset, log_scale, *_ = first.mixtures
        arrays = model.transform.steps, *first.statistics, whitener, offset, log_scale, np.zeros((3, offset.shape[1]))
        extras = model.calibration or model.discrete or model.trackers or model.item_features
        is_whole = first.bounds[-1] == len(model.labels) and len(model.transform.columns) == len(model.features)
        vars(self).update(_arrays=arrays, _is_plain=is_whole and not extras and first.shrinkage == Shrinkage())

    def _count_update(self) -> None:
        self.updates, self.skipped = self.updates + self.skipped + 1, 0

    def _start_tracking(self) -> None:
        model, first = self.model, self.model.members[0]
        self.blend = tracking.start_blend(model.blend, model.shares, sum(self.trained), self.guard is not None)
        trackers = model.trackers or tracking.start_trackers(first)
        self._become(replace(model, trackers=trackers, blend=self.blend.weights[: 1 + len(trackers.bounds)].copy()))

    def _track(self, rows: Floats, k: int, weight: float, age: float) -> None:
        model = self.model
        assert model.trackers is not None
        track(model.trackers[:], rows, model.transform.columns, model.transform.steps, k, weight, age)

    def _update_in_place(self, rows: Floats, k: int, weight: float, settings: Learning) -> bool:
        """The quick way, where it applies. Now and then it is passed over, so that round-off cannot build up."""
        applies = self._is_plain and len(rows) == 1 and not (settings.max_components or self.pool)
        if not applies or self.taught[k] % _QUICK_UPDATES < weight:
            return False
        keep = 0.5 ** (weight / settings.half_life) if settings.half_life else 1.0
        return update_class(rows, self._arrays, k, weight, keep, self.model.novelty.reach)

    def _teach_waiting(self, k: int, settings: Learning, is_novel: bool = False) -> None:
        if waiting := self.waiting[k]:
            (rows, by_row), self.waiting[k] = youth.joined(waiting), []
            self._teach(sealed(rows), by_row, k, sum(weight for _, weight in waiting), settings, is_novel)

    def _look_back(self, rows: Floats, k: int, weight: float) -> None:
        name = self.model.class_names[k]
        if (taught := self.young.get(name)) is None:
            return
        taught.append((rows.copy(), weight))
        if len(taught) > _FRAMES_BEFORE_BOUNDS + len(self.model.transform.columns):
            del self.young[name]
        if youth.pull_in_glitches(taught, self.model):
            self.waiting[k] = []
            youth.teach_afresh(self.model, taught, k)
            if self.pool:
                self.pool.claim(self.model, k)
            self._start_afresh()

    def _start_afresh(self) -> None:
        """After a class has been replaced whole, which the trackers could not follow."""
        if self.pool:
            self.pool.pour_into(self.model)
        if self.model.trackers is not None:
            self._become(replace(self.model, trackers=tracking.start_trackers(self.model.members[0])))

    def _is_bounded(self, k: int) -> bool:
        """A class of a few frames does not yet know what is far from it."""
        return self.trained[k] + self.taught[k] >= _FRAMES_BEFORE_BOUNDS + len(self.model.transform.columns)

    def _teach(self, rows: Floats, weights: Floats, k: int, labels: float, settings: Learning, is_novel: bool) -> None:
        if settings.max_components and self._grows(settings):
            wait = growth.frames_to_ripen(len(self.model.transform.columns))
            if self.taught[k] // wait < (self.taught[k] + labels) // wait:
                self._prune(k, self.ripe[k])
            if len(rows) == 1 and (born := growth.with_birth(self.model, rows, k, labels, settings.max_components)):
                self._become(born)
                return
        keep = 0.5 ** (labels / settings.half_life) if settings.half_life else 1.0
        self.unpooled += labels
        seen = sum(self.trained) + sum(self.taught)
        alone = self.blend is not None and self.unpooled * _FRAMES_PER_WAITING_ONE < seen
        self.unpooled *= alone
        reach = self.model.novelty.reach if is_novel or self._is_bounded(k) else math.inf
        if self.pool:
            self.pool.note(self.model, rows, weights, k, keep, reach)
        online_em.step(self.model, rows, weights, k, keep, reach, alone)

    def _grows(self, settings: Learning) -> bool:
        return bool(settings.max_components) and self.model.calibration is None

    def _prune(self, k: int, ripe: int) -> None:
        member = growth.pruned(self.model.members[0], k, ripe)
        self.ripe[k] = int(np.diff(member.bounds)[k])
        self._become(replace(self.model, members=(member,)))
