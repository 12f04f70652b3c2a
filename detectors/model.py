"""The one model shape, and the one way to score with it."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from beltwise.detectors.archive import Format, pack, unpack
from beltwise.detectors.arrays import Bits, Floats, Ints, Values
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import FAULTY, Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import BeltwiseWarning, listing
from beltwise.detectors.feed import Feed
from beltwise.detectors.flags import Flag, flag_names
from beltwise.detectors.frontend.rows import RowFrontEnd
from beltwise.detectors.kernels.compiling import Fields
from beltwise.detectors.kernels.scoring import ScoringParameters, blend_terms, score_items
from beltwise.detectors.kernels.threads import in_parallel
from beltwise.detectors.kernels.trackers import Trackers
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.calibration import Calibration, Novelty
from beltwise.detectors.parts.discrete import NEVER, Discrete
from beltwise.detectors.parts.items import ItemFeature, describe_items, judged_frames
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.profile import Profile
from beltwise.detectors.parts.projection import Projection
from beltwise.detectors.parts.topology import Topology
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.rows import as_numbers, sealed

MODEL_FORMAT = Format("model", 2, "copy it again, or train anew")
"""A model that format 1 can hold is written in that."""
_NOVEL, _BLANK = np.uint8(Flag.NOVEL), np.uint8(Flag.BLANK)
_MEMBERS_AT_ONCE = 9
"""The most that training chooses. Several members are padded to this length, to be compiled once."""
_WORK_FOR_A_THREAD = 50_000_000
"""Roughly, in multiplications. Less is done sooner than a thread starts."""
_NUMBERS_IN_A_PART = 1 << 18
"""Two megabytes, which stay in the cache while they are converted and scored."""
_LEAST_PART = 1024
_NO_BOUNDS = np.empty(0, int)
_NO_NUMBERS = np.empty(0)
_NO_SCORES = np.empty((0, 0))
_NO_FLAGS = np.empty(0, np.uint8)


class Outcome(NamedTuple):
    """Decisions on some items, by name."""

    classes: Values
    actions: Values
    posterior: Floats
    risk: dict[str, Floats]
    flags: list[tuple[str, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """An immutable snapshot. Get one from `fit`, `define`, `load` or `Pipeline.model`.

    `X` is an array of (rows, features) in the order of `inputs`, or anything that names those columns. NaN is a
    missing value. With `items`, one id for each row, each run of equal ids is one item and gets one row of output;
    a row without an id lies between items. `X` goes through the front end, unless that needs a `Pipeline`.
    """

    features: tuple[str, ...]
    labels: tuple[Label, ...]
    shares: Floats
    """(classes,): each class's share of the training items."""
    transform: Transform
    members: tuple[Member, ...]
    """Their weighted scores add up. The `primary` comes first."""
    novelty: Novelty
    calibration: Calibration | None = None
    """Without one, scores are log densities of the raw features."""
    discrete: Discrete | None = None
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    item_features: tuple[ItemFeature, ...] = ()
    """What is scored of an item. With none, its frames are."""
    feed: Feed = field(default_factory=Feed)
    """Settings that shaped the training items, and that the line therefore starts from."""
    finder: "HMM | None" = None
    """The stored name of `hmm`."""
    profile: Profile | None = None
    trackers: Trackers | None = None
    """Members that follow recent labels, once the model has learnt on a line."""
    blend: Floats = field(default_factory=lambda: np.ones(1))
    """The weight of the calibrated members together, then that of each tracker."""
    certificate: Certificate | None = None
    report: tuple[str, ...] = ()
    """What training chose, regularised and measured."""
    training_id: str = ""
    updates: int = 0
    projection: Projection | msgspec.UnsetType = msgspec.UNSET
    """Of wide rows. The transform and the members are then of its coordinates."""

    def __repr__(self) -> str:
        return f"<Model {self.version}: {len(self.features)} features; classes {listing(self.labels)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Tools that copy an estimator, such as joblib, get the stored form, and no read-only or cached arrays."""
        return unpack, (pack(self), Model)

    @property
    def classes(self) -> Values:
        """The labels, sorted."""
        return np.array(self.labels)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.labels))

    @cached_property
    def primary(self) -> Member:
        """The member that is always a density. It gives the anomaly score, and its counts are those of the classes."""
        return self.members[0]

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The columns of `X`: the raw channels if there is a front end, and otherwise the features."""
        return tuple(self.feed.inputs or self.features)

    @property
    def early_frames(self) -> int | None:
        """An item is judged on at most so many frames, as in training."""
        return self.feed.segmenter.early_frames

    @property
    def hmm(self) -> "HMM | None":
        return self.finder

    @cached_property
    def is_blank(self) -> bool:
        """Whether it has yet to see a label, so that every item is novel."""
        return self.novelty.limit == -np.inf

    @property
    def is_good_only(self) -> bool:
        """Whether it was trained on good items alone, to pass or eject each item. An alarm's model was not."""
        return self.novelty.good_only is not msgspec.UNSET

    @property
    def is_projected(self) -> bool:
        return self.projection is not msgspec.UNSET

    @property
    def feature_transform(self) -> Transform:
        """The one that reads the features, or an item's summaries of them."""
        return self.transform if self.projection is msgspec.UNSET else self.projection.transform

    @cached_property
    def used_columns(self) -> list[int]:
        """Those among the features, or an item's summaries of them, that it does not ignore."""
        return [*self.feature_transform.columns.tolist(), *(self.discrete.columns.tolist() if self.discrete else ())]

    @cached_property
    def version(self) -> str:
        return f"{self.training_id}+{self.updates}"

    def log_likelihood(self, X: Any, *, items: Sequence[Any] | None = None) -> Floats:
        """(rows, classes): log densities for a textbook model, otherwise calibrated scores without priors."""
        return self.scores(*self.rows_of(*self._read(X, items)))[0]

    def posterior(self, X: Any, policy: Policy | None = None, *, items: Sequence[Any] | None = None) -> Floats:
        """(rows, classes). Without a policy the priors are the training shares."""
        return self._cautioned(policy).posterior(self.log_likelihood(X, items=items))

    def anomaly_score(self, X: Any, *, items: Sequence[Any] | None = None) -> Floats:
        """(rows,): higher is stranger. Above `novelty.limit`, an item is flagged as novel."""
        return self.assess(*self._read(X, items)).anomaly_score

    def decide(self, X: Any, policy: Policy | None = None, *, items: Sequence[Any] | None = None) -> Outcome:
        """The likeliest class and the action of least risk; a flagged item gets the fallback action."""
        rule = self._cautioned(policy)
        evidence = self.assess(*self._read(X, items))
        posterior, risk, likeliest, action = rule.decide(evidence)
        risks = dict(zip(rule.actions, risk.T, strict=False))
        flags = list(map(flag_names, evidence.flags.tolist()))
        classes = self.classes[likeliest]
        if self.is_good_only:
            classes = np.where(evidence.anomaly_score > self.novelty.limit, FAULTY, classes)
        return Outcome(classes, np.array(rule.actions)[action], posterior, risks, flags)

    def save(self, path: str | PathLike[str]) -> None:
        """Write atomically: a reader finds the old file or the new one."""
        (replace(MODEL_FORMAT, version=1) if self._fits_format_1 else MODEL_FORMAT).write(Path(path), pack(self))

    @property
    def _fits_format_1(self) -> bool:
        is_newer = self.is_good_only or self.is_projected or self.primary.statistics.holds_diagonals
        return not is_newer and (self.hmm is None or self.hmm.emissions._fits_format_1)

    def rule(self, policy: Policy | None = None) -> Rule:
        good_only = self.is_good_only or (len(self.labels) == 1 and self.feed.segmenter.items_are_faults)
        return Rule(policy or Policy(), self.class_names, self.shares, self.certificate, good_only)

    def identified(self) -> "Model":
        """With a training id that follows from the content, so that the same training gives the same id."""
        content = pack(replace(self, training_id="", report=(), certificate=None))
        return replace(self, training_id=hashlib.blake2b(content, digest_size=6).hexdigest())

    def without_front_end(self) -> "Model":
        """The same model, for features that have been made already."""
        kept = {name: value for name, value in self.feed.given.items() if name not in ("front_end", "inputs")}
        return replace(self, feed=Feed(**kept))

    def frames_of(self, X: Any) -> Values:
        """(rows, features), as they leave the front end."""
        if self._front_end:
            return self._front_end.frames_of(X, self.categories)
        return as_numbers(X, self.features, self.categories)

    def rows_of(self, frames: Floats, bounds: Ints | None) -> tuple[Floats, Ints | None]:
        """The rows that stand for some items. Without `bounds`, every frame or row is an item."""
        if self.item_features:
            frames, bounds = self._described(frames, bounds), None
        return frames if self.projection is msgspec.UNSET else self.projection.apply(frames), bounds

    def rows_like(self, means: Floats) -> Floats:
        """The rows of items of which only the mean frames are known."""
        rows = self._described(means, None) if self.item_features else means
        if "length" in self.item_features:
            rows[:, -1] = np.nan
        return rows if self.projection is msgspec.UNSET else self.projection.apply(rows)

    def _described(self, frames: Floats, bounds: Ints | None) -> Floats:
        return describe_items(frames, bounds, self.item_features, self.discrete.columns if self.discrete else None)

    def assess(self, frames: Floats, bounds: Ints | None = None) -> Evidence:
        """Judge items. Item i has the frames from bounds[i] up to bounds[i + 1]."""
        return self.assess_rows(*self.rows_of(frames, bounds))

    def assess_rows(self, rows: Floats, bounds: Ints | None = None) -> Evidence:
        return self.assess_terms(rows, bounds)[0]

    def assess_terms(self, rows: Floats, bounds: Ints | None = None) -> tuple[Evidence, Floats]:
        """The evidence, and the (terms, items, classes) scores of which it is the blend."""
        items = len(rows) if bounds is None else len(bounds) - 1
        anomaly_score = np.empty(items)
        flags = np.empty(items, np.uint8)
        scores, terms = self._score(rows, bounds, anomaly_score, flags)
        return Evidence(scores, anomaly_score, flags), terms

    def scores(self, rows: Floats, bounds: Ints | None = None) -> tuple[Floats, Floats]:
        """Just the scores and their terms, which is quicker."""
        return self._score(rows, bounds, _NO_NUMBERS, _NO_FLAGS)

    def _score(self, rows: Floats, bounds: Ints | None, anomaly_score: Floats, flags: Bits) -> tuple[Floats, Floats]:
        terms = self._terms(rows, bounds, anomaly_score, flags)
        if self.calibration and self.calibration.curve:
            terms[0] = self.calibration.curve.apply(terms[0])
        if self.projection is not msgspec.UNSET and len(self.projection.contrasts) and self.calibration:
            terms *= self.projection.reliability(rows, bounds)[:, None]
        if self._mode is not None:
            if self.is_projected or not np.isfinite(rows).all():
                terms[0] += self._beside_the_members(self._mode, rows, bounds)[:, None]
            if len(flags):
                anomaly_score[:] = np.where(flags & _BLANK, -np.inf, -2 * terms[0].max(axis=1))
                flags[:] = flags & ~_NOVEL | _NOVEL * (anomaly_score > self.novelty.limit)
        elif len(flags) and self.discrete and self.is_good_only:  # a textbook model's distance knows no levels
            never = self.discrete.never_happens(rows)
            if bounds is not None:
                never = np.diff(np.append(0, never.cumsum())[bounds]) > 0
            anomaly_score[never] = np.maximum(anomaly_score[never], 0) - 2 * NEVER
            flags |= _NOVEL * (anomaly_score > self.novelty.limit)
        return blend_terms(terms, self.blend) if self.trackers else terms[0], terms

    @cached_property
    def _mode(self) -> Floats | None:
        """Of the automatic detector, whose score is minus half of its anomaly score."""
        good_only = self.novelty.good_only
        return good_only.mode if good_only is not msgspec.UNSET and self.calibration and len(good_only.mode) else None

    def _beside_the_members(self, mode: Floats, rows: Floats, bounds: Ints | None) -> Floats:
        """(items,): the log density of what a projection leaves over, and an allowance for gaps. That puts rows with
        gaps on the scale of complete ones, by what the same gaps do to the mode."""
        present = np.isfinite(rows)
        features = present[:, self.transform.columns].sum(axis=1)
        is_usable = (features > 0) | present[:, self.discrete.columns if self.discrete else []].any(axis=1)
        gapped = is_usable & ~present.all(axis=1)
        modes = np.vstack([mode, np.where(present[gapped], mode, np.nan)])
        peaks = self._terms(modes, None, _NO_NUMBERS, _NO_FLAGS)[0].max(axis=1)
        allowance, by_row = self.novelty.allowance, np.zeros(len(rows))
        by_row[gapped] = peaks[0] - peaks[1:] + (allowance[features[gapped]] - allowance[-1]) / 2
        if self.projection is not msgspec.UNSET:
            by_row -= self.projection.residual_distance(rows) / 2
        if bounds is None:
            return by_row
        item, items = np.arange(len(bounds) - 1).repeat(np.diff(bounds)), len(bounds) - 1
        own = slice(bounds[0], bounds[-1])
        return np.bincount(item, by_row[own], items) / np.maximum(np.bincount(item, is_usable[own], items), 1)

    def _terms(self, rows: Floats, bounds: Ints | None, anomaly_score: Floats, flags: Bits) -> Floats:
        items = len(rows) if bounds is None else len(bounds) - 1
        terms = np.empty((len(self.blend), items, len(self.labels)))
        rows_for_a_thread = self._scoring[-1]
        if len(rows) < 2 * _LEAST_PART and len(rows) < 2 * rows_for_a_thread:
            self._score_part(rows, bounds, terms, anomaly_score, flags, 0, items)
        else:  # in parts, so that rows of another type or order are never converted all at once
            parts = min(rows.size // _NUMBERS_IN_A_PART, len(rows) // _LEAST_PART)
            work = partial(self._score_part, rows, bounds, terms, anomaly_score, flags)
            in_parallel(work, items, len(rows) // rows_for_a_thread, parts)
        return terms

    def _score_part(
        self, rows: Floats, bounds: Ints | None, terms: Floats, anomaly: Floats, flags: Bits, start: int, stop: int
    ) -> None:
        parameters, members, trackers, _ = self._scoring
        own = sealed(rows[start:stop] if bounds is None else rows[bounds[start] : bounds[stop]])
        edges = _NO_BOUNDS if bounds is None else bounds
        discrete = self.discrete.scores(own) if self.discrete else _NO_SCORES
        score_items(own, edges, start, stop, parameters, members, trackers, discrete, terms, anomaly, flags)

    @cached_property
    def _scoring(self) -> tuple[Fields, tuple[Fields, ...], Fields | None, int]:
        """What the kernel reads, and how many rows are worth a thread."""
        calibration = self.calibration or Calibration(np.zeros(len(self.labels)))
        parameters = ScoringParameters(
            self.transform.columns,
            self.transform.steps,
            np.array([member.weight for member in self.members], float),
            calibration.bias,
            self.novelty.allowance,
            float(self.novelty.limit),
            calibration.depth,
            calibration.length_power,
            self.calibration is not None,
        )
        members = tuple(member.mixtures for member in self.members)
        work = sum(each.whitener.size + 4 * each.offset.size + 100 * len(each.offset) for each in members)
        padding = 0 if len(members) == 1 else -len(members) % _MEMBERS_AT_ONCE
        padded = tuple(each[:] for each in members + members[:1] * padding)
        return parameters[:], padded, self.trackers and self.trackers[:], _WORK_FOR_A_THREAD // work + 1

    @cached_property
    def _front_end(self) -> RowFrontEnd | None:
        settings = self.feed.front_end
        return None if settings is None else RowFrontEnd(settings, self.inputs, self.features)

    def _read(self, X: Any, items: Sequence[Any] | None) -> tuple[Floats, Ints | None]:
        frames = self.frames_of(X)
        return (frames, None) if items is None else judged_frames(frames, items, self.early_frames)

    def _cautioned(self, policy: Policy | None) -> Rule:
        """The latest rule is kept, since making one takes longer than scoring a row."""
        latest: tuple[object, Rule | None] = vars(self).get("_latest_rule", (None, None))
        stated, rule = latest
        if rule is None or stated != (policy and vars(policy)):  # by value: a policy's tables can be edited in place
            rule = self.rule(policy)
            vars(self)["_latest_rule"] = policy and policy.model_dump(), rule
        if rule.caution:
            warnings.warn(rule.caution, BeltwiseWarning, stacklevel=3)
        return rule


class HMM(msgspec.Struct, frozen=True, eq=False, omit_defaults=True):
    """A hidden Markov model that finds a model's items among the frames. It does not learn on the line."""

    topology: Topology = msgspec.field(name="chain")
    emissions: Model
    """Its classes are the topology's phases."""
    idle_frames: Floats | None = None
    """Readings at which the emissions' used features all rested in training, as those of a machine that is off do.
    None if that was not noted."""

    @property
    def chain(self) -> Topology:
        """The first release's name of `topology`."""
        return self.topology
