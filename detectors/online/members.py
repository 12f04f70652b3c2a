"""The part of the learner that updates the trained members: at once, in blocks, or by a rank-one update."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.densities import Mixtures
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.model import Model
from beltwise.detectors.online import em, growth, warm_up
from beltwise.detectors.online.kernels.single import PlainArrays, update_class, update_with_gaps
from beltwise.detectors.online.pooling import Pool
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import sealed

_MOST_IN_A_BLOCK = 64
"""Labels that wait to be learnt together, which spares most factorisations."""
_FRAMES_PER_WAITING_ONE = 32
"""So the labels that wait are too few, beside those learnt, to have moved the class much."""
_FRAMES_BEFORE_BOUNDS = 20
"""Beyond the number of features. With fewer, a covariance cannot tell an outlier."""
_QUICK_UPDATES = 1024
"""Between two full factorisations, which clear their round-off."""


class MemberUpdater(Struct, dict=True, kw_only=True):
    """The base of `Learner`, whose stored form has these fields beside its own."""

    model: Model
    waiting: list[warm_up.WeightedRows]
    """For each class, rows and weights that the trained members have yet to see. Beside the trackers, they can
    learn in blocks, which spares most of their factorisations."""
    trained: list[float]
    """For each class, the frames that it began with."""
    learnt: list[float] = field(name="taught")
    """And the summed weight of its labels since."""
    mature: list[int] = field(name="ripe")
    """For each class, how many Gaussians are old enough to be merged."""
    weight_since_refresh: float = field(default=0.0, name="unpooled")
    """The weight of the labels that other classes' factors have not seen."""
    factors: list[Mixtures] = []
    """They are state, since they may lag, and updates in place round differently."""
    pool: Pool | None = None
    """While the line has peers."""

    if TYPE_CHECKING:  # derived, and so not stored
        _arrays: ClassVar[PlainArrays]
        _is_plain: ClassVar[bool]
        """Whether the model is just one full Gaussian for each class, on all the features."""
        _holds_diagonals: ClassVar[bool]
        _posterior: ClassVar[Floats]

    def __post_init__(self) -> None:
        for member, saved in zip(self.model.members, self.factors, strict=False):
            for target, source in zip(member.mixtures[1:4], saved[1:4], strict=True):
                target[:] = source
        self._become(self.model)

    def _become(self, model: Model) -> None:
        self.model, self.factors, first = model, [member.mixtures for member in model.members], model.primary
        _, whitener, offset, log_scale, *_ = first.mixtures
        arrays = model.transform.steps, *first.statistics, whitener, offset, log_scale, np.zeros((3, offset.shape[1]))
        extras = model.calibration or model.discrete or model.trackers or model.item_features
        is_whole = first.bounds[-1] == len(model.labels) and len(model.transform.columns) == len(model.features)
        vars(self).update(_arrays=arrays, _is_plain=is_whole and not extras and first.shrinkage == Shrinkage())
        vars(self).update(_holds_diagonals=first.statistics.holds_diagonals, _posterior=np.empty(len(model.labels)))

    @property
    def _frames_before_bounds(self) -> int:
        """A class of fewer does not yet know what is far from it."""
        return _FRAMES_BEFORE_BOUNDS + len(self.model.transform.columns)

    def _is_bounded(self, k: int) -> bool:
        return self.trained[k] + self.learnt[k] >= self._frames_before_bounds

    def _update_in_place(self, rows: Floats, k: int, weight: float, settings: Learning, has_gaps: bool) -> bool:
        """A rank-one update, which is quicker than a step of EM. Returns False where it does not apply."""
        applies = self._is_plain and len(rows) == 1 and not (settings.max_components or self.pool)
        if not applies or self.learnt[k] % _QUICK_UPDATES < weight:
            return False
        update = update_with_gaps if has_gaps else update_class
        return update(rows, self._arrays, k, weight, settings.kept_after(weight), self.model.novelty.reach)

    def _update_if_due(self, k: int, settings: Learning, is_novel: bool) -> None:
        seen, needs_bound = self.trained[k] + self.learnt[k], is_novel and not self._is_bounded(k)
        block = 1 if self.pool else min(seen / _FRAMES_PER_WAITING_ONE, _MOST_IN_A_BLOCK)  # peers should not wait
        if needs_bound or len(self.waiting[k]) >= block:
            self._update_from_waiting(k, settings, needs_bound)

    def _update_from_waiting(self, k: int, settings: Learning, is_novel: bool = False) -> None:
        if waiting := self.waiting[k]:
            (rows, by_row), self.waiting[k] = warm_up.joined(waiting), []
            self._update(sealed(rows), by_row, k, sum(weight for _, weight in waiting), settings, is_novel)

    def _catch_up(self, settings: Learning) -> None:
        """Learn from all the labels that wait, and merge Gaussians that explain too little."""
        for k in range(len(self.learnt)):
            self._update_from_waiting(k, settings)
            if self._grows(settings):
                self._prune(k, int(np.diff(self.model.primary.bounds)[k]))

    def _update(self, rows: Floats, weights: Floats, k: int, labels: float, settings: Learning, is_novel: bool) -> None:
        if settings.max_components and self._grows(settings):
            wait = growth.frames_to_mature(len(self.model.transform.columns))
            if self.learnt[k] // wait < (self.learnt[k] + labels) // wait:
                self._prune(k, self.mature[k])
            if len(rows) == 1 and (born := growth.with_birth(self.model, rows, k, labels, settings.max_components)):
                self._become(born)
                return
        model, keep, tiles = self.model, settings.kept_after(labels), None
        self.weight_since_refresh += labels
        seen = sum(self.trained) + sum(self.learnt)
        alone = model.trackers is not None and self.weight_since_refresh * _FRAMES_PER_WAITING_ONE < seen
        self.weight_since_refresh *= alone
        reach = model.novelty.reach if is_novel or self._is_bounded(k) else math.inf
        if self.pool:
            tiles = em.bounded(model, rows, weights, k, reach)
            self.pool.note(model.class_names[k], em.expected(model, rows, weights, k, tiles), keep)
        em.step(model, rows, weights, k, keep, reach, alone, tiles)

    def _take_back(self, rows: Floats, k: int, weight: float) -> None:
        """Undo a label, of which forgetting has left that `weight`."""
        if warm_up.remove(self.waiting[k], rows):
            return
        model, weights = self.model, np.array([-weight])
        reach = em.reach_once_learnt(model, weight, k) if self._is_bounded(k) else math.inf
        taken = em.expected(model, rows, weights, k, em.bounded(model, rows, weights, k, reach))
        if self.pool:
            self.pool.note(model.class_names[k], taken)
        em.take_back(model, taken, k)

    def _grows(self, settings: Learning) -> bool:
        return bool(settings.max_components) and self.model.calibration is None

    def _prune(self, k: int, mature: int) -> None:
        member = growth.pruned(self.model.primary, k, mature)
        self.mature[k] = int(np.diff(member.bounds)[k])
        self._become(replace(self.model, members=(member,)))
