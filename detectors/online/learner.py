"""The one online learner, behind the service, the pipeline and the estimators."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from msgspec import Struct, field, structs

from beltwise.detectors.archive import copied
from beltwise.detectors.arrays import Floats
from beltwise.detectors.kernels.trackers import track
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label
from beltwise.detectors.online import growth, pooling, tracking, warm_up
from beltwise.detectors.online.kernels.blending import Blend, judge_label, noted_terms
from beltwise.detectors.online.kernels.single import blend_one, blend_with_gaps, posterior_one, posterior_with_gaps
from beltwise.detectors.online.members import MemberUpdater
from beltwise.detectors.online.pooling import PeerStatistics, Pool
from beltwise.detectors.online.sampling_error import SamplingError
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import sealed

_LEAST_PRIOR = 0.1
"""As a share of the prior in training, so that a class which has long been absent is still caught."""
_NO_NOTES = np.empty((0, 0, 0))


class LabelledExample(Struct, gc=False):
    """One labelled item."""

    rows: Floats
    k: int
    notes: Floats
    """What the learner noted before the label was known; NaN if nothing."""
    weight: float = 1.0
    """For its class's statistics."""
    prior_weight: float = 1.0
    """For all that compares classes: the priors and the blend."""
    is_novel: bool = False
    has_gaps: bool = False
    """A caller who knows that a value is missing gets the same update sooner."""


class Learner(MemberUpdater, kw_only=True):
    """Updates a model from labels: its trained members, the trackers and their blend, new classes and pooling.

    Its `model` is private and changes in place; `snapshot` makes one to keep.
    """

    baseline: Model | None = None
    """The model as trained. None for one that began with nothing."""
    blend: Blend | None
    updates: int
    skipped: int = 0
    """Update counts that an earlier learner has used, so that no version is given to two models."""
    warming_up: dict[str, warm_up.WeightedRows] = field(default_factory=dict, name="young")
    """All the labelled rows of each class that began on the line, until there are enough to tell an outlier."""

    @classmethod
    def of(cls, model: Model, after: "Learner | None" = None) -> "Learner":
        first = model.primary
        return cls(
            model=copied(model),
            baseline=None if model.is_blank else model,
            blend=None,
            waiting=[[] for _ in model.labels],
            trained=first.class_counts.tolist(),
            learnt=[0.0] * len(model.labels),
            mature=np.diff(first.bounds).tolist(),
            updates=model.updates,
            skipped=max(after.updates + after.skipped - model.updates, 0) if after else 0,
        )

    @property
    def version(self) -> str:
        return f"{self.model.training_id}+{self.updates}"

    @property
    def is_within_sampling_error(self) -> bool:
        """Whether the trained members have moved no further than training itself may have erred."""
        return self._sampling_error is not None and self._sampling_error.covers(self.model)

    @cached_property
    def _sampling_error(self) -> SamplingError | None:
        return SamplingError(self.baseline) if self.baseline else None

    @property
    def priors(self) -> list[float] | None:
        """The class priors that labels suggest, up to a factor. None if those of training still hold."""
        if self.blend is None and self.baseline and len(self.learnt) > len(self.baseline.labels):
            # A new class has no training share. It gets its share of the frames, up to an equal one.
            counts, is_new = np.add(self.trained, self.learnt), np.equal(self.trained, 0)
            earned = np.clip(counts / counts.sum(), self.model.shares, 1 / len(counts))
            return np.where(is_new, earned, self.model.shares).tolist()  # type: ignore[no-any-return]
        if self.blend is None:
            return None if self.baseline else self.model.primary.class_counts.tolist()
        least = _LEAST_PRIOR * self.model.shares if self.baseline else 0
        return np.maximum(self.blend.priors, least).tolist()  # type: ignore[no-any-return]

    @property
    def own_statistics(self) -> PeerStatistics | None:
        """What it offers its peers. A new class is held back until an outlier among its rows could be seen."""
        untried = [name for name, examples in self.warming_up.items() if len(examples) < warm_up.LEAST_ROWS]
        return self.pool.own.without(untried) if self.pool else None

    def join(self, peers: list[str]) -> None:
        """Set the peers. The statistics of any others are taken out of the model."""
        if self.pool is None and peers and self.baseline:
            self.pool = Pool.of(self.model, self.baseline)
        if self.pool and self.pool.others.keys() - set(peers):
            self.pool.others = {peer: share for peer, share in self.pool.others.items() if peer in peers}
            self.repool()
        if not peers:
            self.pool = None

    @property
    def can_pool(self) -> bool:
        return self.baseline is not None and pooling.keeps_its_gaussians(self.model, self.baseline)

    def repool(self) -> None:
        assert self.pool is not None
        self.pool.write_to(self.model)
        pooling.set_new_priors(self.model, np.equal(self.trained, 0))
        self._count_update()

    def is_adaptive(self, settings: Learning) -> bool:
        if self.model.trackers is not None or settings.adaptive is not None:
            return self.model.trackers is not None or bool(settings.adaptive)
        return self.model.calibration is not None and settings.half_life is None

    def terms_noted(self, settings: Learning) -> int:
        return tracking.TERMS if self.is_adaptive(settings) else 0

    def notes(self, terms: Floats, settings: Learning) -> Floats:
        """(items, terms, classes): the scores from before the labels, by which those will judge the blend."""
        if self.blend is not None:
            return noted_terms(terms, self.blend.log_shares, tracking.TERMS)
        if self.is_adaptive(settings):  # no label has come yet, so the trackers would only repeat the trained members
            return noted_terms(terms, np.log(self.model.shares)[None], tracking.TERMS)
        return _NO_NOTES

    def plain_posterior(self, row: Floats, has_gaps: bool) -> tuple[int, Floats]:
        """A quick path for one full Gaussian a class, learnt from nothing: a row's class, or -1 if it does not apply,
        and its posterior, which the next call overwrites."""
        if self.baseline or not self._is_plain:
            return -1, self._posterior
        k = -1 if has_gaps else posterior_one(row, self._arrays, self._posterior)
        return posterior_with_gaps(row, self._arrays, self._posterior) if k < 0 else k, self._posterior

    def likeliest(self, row: Floats) -> tuple[int, Floats]:
        """Likewise for an adaptive model: a row's class or -1, and its notes."""
        if self.baseline or self.blend is None or self.model.trackers is None or self._holds_diagonals:
            return -1, _NO_NOTES
        notes = np.empty((tracking.TERMS, len(self.learnt)))
        given = row, self._arrays, self.model.trackers[:], self.blend[:], notes
        k = blend_one(*given)
        return blend_with_gaps(*given) if k < 0 else k, notes

    def learn(self, lesson: LabelledExample, settings: Learning) -> float:
        """Returns the weight that the label got, after any doubt about it."""
        rows, k, weight = sealed(lesson.rows), lesson.k, lesson.weight
        if self.blend is None and self.is_adaptive(settings):
            self._start_tracking()
        if self.blend is None:
            if weight > 0 and not self._update_in_place(rows, k, weight, settings, lesson.has_gaps):
                self._update(rows, np.array([weight]), k, weight, settings, lesson.is_novel)
        else:
            in_doubt = self.baseline is not None and not lesson.is_novel
            weight *= judge_label(self.blend[:], lesson.notes, k, lesson.prior_weight, in_doubt, self.model.blend)
            if weight > 0:
                self._track(rows, k, weight, 0.0)
                self.waiting[k].append((rows.copy(), weight))
            self._update_if_due(k, settings, lesson.is_novel)
        self.learnt[k] += weight
        self._count_update()
        if self.warming_up and weight > 0:
            self._check_warm_up(rows, k, weight)
        return weight

    def unlearn(self, rows: Floats, k: int, weight: float, learnt_then: float, settings: Learning) -> None:
        """Take back a label that got `weight`, when the labels of its class had the total weight `learnt_then`."""
        rows, age = sealed(rows), max(self.learnt[k] - learnt_then, 0.0)
        self.learnt[k] -= weight
        self._count_update()
        if self.blend is not None:
            self._track(rows, k, -weight, age)
            self.blend.tallies[-1, k] = max(self.blend.tallies[-1, k] - weight, 0)
        warm_up.remove(self.warming_up.get(self.model.class_names[k], []), rows)
        self._take_back(rows, k, weight * settings.kept_after(age))

    def add_class(self, label: Label, rows: Floats) -> int:
        """Begin a class with this item. Returns its index."""
        self._count_update()
        was_blank = self.model.is_blank
        first = rows[np.isnan(rows).sum(axis=1).argmin()]
        model, k = growth.with_class(self.model, label, first)
        if self.baseline and growth.lacks_frames(model):
            model = growth.with_covariance_prior(model)
        self._become(model)
        self.warming_up[model.class_names[k]] = [(first[None].copy(), 1.0)]
        if was_blank:
            return k
        if self.pool:
            self.pool.claim(model, k)
        self.waiting.insert(k, [])
        self.trained.insert(k, 0.0)
        self.learnt.insert(k, 1.0)
        self.mature.insert(k, 1)
        if self.blend is not None:
            self.blend = tracking.with_tallies(self.blend, np.insert(self.blend.tallies, k, 1.0, axis=1))
        return k

    def adopt_class(self, label: Label) -> int:
        """Begin a class that only peers have seen. Returns its index."""
        assert self.pool is not None
        k = self.add_class(label, np.full((1, self.model.transform.columns.max(initial=0) + 1), np.nan))
        name = self.model.class_names[k]
        del self.pool.own.classes[name]
        self.warming_up[name] = []
        self._restart_trackers()
        return k

    def add_feature(self, name: str, value: float, settings: Learning) -> None:
        """For a model that began with nothing. The trackers start again from the steady member."""
        self._become(growth.with_feature(self.snapshot(settings), name, value))
        self.blend, self.waiting, self.warming_up = None, [[] for _ in self.waiting], {}
        self.mature = np.diff(self.model.primary.bounds).tolist()

    def snapshot(self, settings: Learning) -> Model:
        if self.baseline and self.updates == self.baseline.updates:
            return self.baseline
        copy = copied(structs.replace(self, baseline=None, pool=None))
        copy._catch_up(settings)
        shares = self.model.shares if self.priors is None else np.array(self.priors) / sum(self.priors)
        return copied(replace(copy.model, shares=shares, updates=self.updates, certificate=None))

    def _count_update(self) -> None:
        if self.baseline and self.updates == self.baseline.updates and growth.lacks_frames(self.baseline):
            self._become(growth.with_covariance_prior(self.model))
        self.updates, self.skipped = self.updates + self.skipped + 1, 0

    def _start_tracking(self) -> None:
        model, first = self.model, self.model.primary
        self.blend = tracking.start_blend(model.blend, model.shares, sum(self.trained), self.baseline is not None)
        trackers = model.trackers or tracking.start_trackers(first)
        self._become(replace(model, trackers=trackers, blend=self.blend.weights[: 1 + len(trackers.bounds)].copy()))

    def _track(self, rows: Floats, k: int, weight: float, age: float) -> None:
        model = self.model
        assert model.trackers is not None
        track(model.trackers[:], rows, model.transform.columns, model.transform.steps, k, weight, age)

    def _check_warm_up(self, rows: Floats, k: int, weight: float) -> None:
        name = self.model.class_names[k]
        if (examples := self.warming_up.get(name)) is None:
            return
        examples.append((rows.copy(), weight))
        if len(examples) > self._frames_before_bounds:
            del self.warming_up[name]
        if warm_up.pull_in_glitches(examples, self.model):
            self.waiting[k] = []
            warm_up.refit_class(self.model, examples, k)
            if self.pool:
                self.pool.claim(self.model, k)
            self._restart_trackers()

    def _restart_trackers(self) -> None:
        """After a class has been replaced whole, which the trackers could not follow."""
        if self.pool:
            self.pool.write_to(self.model)
        if self.model.trackers is not None:
            self._become(replace(self.model, trackers=tracking.start_trackers(self.model.primary)))
