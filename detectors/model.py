"""The one model shape, and the one way to score with it."""

import hashlib
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.archive import Format, pack
from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.calibration import Calibration, Novelty
from beltwise.detectors.caps import Certificate
from beltwise.detectors.chain import Chain
from beltwise.detectors.discrete import Discrete
from beltwise.detectors.errors import BeltwiseWarning, listing
from beltwise.detectors.flags import flag_names
from beltwise.detectors.items import ItemFeature, describe_items, runs
from beltwise.detectors.kernels.densities import add_scores
from beltwise.detectors.kernels.items import blend_terms, inspect_items, pool_scores
from beltwise.detectors.kernels.lanes import WIDTH
from beltwise.detectors.kernels.tiles import untile
from beltwise.detectors.kernels.trackers import Trackers, score_trackers
from beltwise.detectors.member import Member
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.policy import Policy
from beltwise.detectors.profile import Profile
from beltwise.detectors.rows import as_rows, sealed
from beltwise.detectors.rule import Evidence, Rule
from beltwise.detectors.transform import Transform

MODEL_FORMAT = Format("model", 1, "copy it again, or train anew")
_NUMBERS_IN_CACHE = 1 << 15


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

    `X` is an array of (rows, features) in the order of `features`, or a data frame with those columns. NaN is a
    missing value. With `items`, one id for each row, each run of equal ids is one item and gets one row of output.
    """

    features: tuple[str, ...]
    labels: tuple[Label, ...]
    shares: Floats
    """(classes,): each class's share of the training items."""
    transform: Transform
    members: tuple[Member, ...]
    novelty: Novelty
    calibration: Calibration | None = None
    """Without one, scores are log densities of the raw features."""
    discrete: Discrete | None = None
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    item_features: tuple[ItemFeature, ...] = ()
    """What is scored of an item. With none, its frames are."""
    feed: dict[str, Any] = field(default_factory=dict)
    """Settings that shaped the training items, and that the line therefore starts from."""
    finder: "Finder | None" = None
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

    def __repr__(self) -> str:
        return f"<Model {self.version}: {len(self.features)} features; classes {listing(self.labels)}>"

    @property
    def classes(self) -> Values:
        """The labels, sorted."""
        return np.array(self.labels)

    @cached_property
    def class_names(self) -> tuple[str, ...]:
        return tuple(map(name_of, self.labels))

    @property
    def is_blank(self) -> bool:
        """Whether it has yet to see a label, so that every item is novel."""
        return self.novelty.limit == -np.inf

    @property
    def version(self) -> str:
        return f"{self.training_id}+{self.updates}"

    def log_likelihood(self, X: Any, *, items: Sequence[Any] | None = None) -> Floats:
        """(rows, classes): log densities for a textbook model, otherwise calibrated scores without priors."""
        rows, bounds = self.rows_of(*self._read(X, items))
        terms, known, _ = self._score(rows)
        return self._blended(self._pool(terms, bounds, known))

    def posterior(self, X: Any, policy: Policy | None = None, *, items: Sequence[Any] | None = None) -> Floats:
        """(rows, classes). Without a policy the priors are the training shares."""
        return self._cautioned(policy).posterior(self.log_likelihood(X, items=items))

    def decide(self, X: Any, policy: Policy | None = None, *, items: Sequence[Any] | None = None) -> Outcome:
        """The likeliest class and the action of least risk; a flagged item gets the fallback action."""
        rule, evidence = self._cautioned(policy), self.assess(*self._read(X, items))
        posterior, risk, likeliest, action = rule.decide(evidence)
        risks = dict(zip(rule.actions, risk.T, strict=False))
        flags = list(map(flag_names, evidence.flags.tolist()))
        return Outcome(self.classes[likeliest], np.array(rule.actions)[action], posterior, risks, flags)

    def save(self, path: str | PathLike[str]) -> None:
        """Write atomically: a reader finds the old file or the new one."""
        MODEL_FORMAT.write(Path(path), pack(self))

    def rule(self, policy: Policy | None = None) -> Rule:
        return Rule(policy or Policy(), self.class_names, self.shares, self.certificate)

    def identified(self) -> "Model":
        """With a training id that follows from the content, so that the same training gives the same id."""
        content = pack(replace(self, training_id="", report=(), certificate=None))
        return replace(self, training_id=hashlib.blake2b(content, digest_size=6).hexdigest())

    def rows_of(self, frames: Floats, bounds: Ints | None) -> tuple[Floats, Ints | None]:
        """The rows that stand for some items. Without `bounds`, every frame or row is an item."""
        if not self.item_features:
            return frames, bounds
        return describe_items(
            frames, bounds, self.item_features, self.discrete.columns if self.discrete else None
        ), None

    def rows_like(self, means: Floats) -> Floats:
        """The rows of items of which only the mean frames are known."""
        rows, _ = self.rows_of(means, None)
        if "length" in self.item_features:
            rows[:, -1] = np.nan
        return rows

    def assess(self, frames: Floats, bounds: Ints | None = None) -> Evidence:
        """Judge items. Item i has the frames from bounds[i] up to bounds[i + 1]."""
        return self.assess_rows(*self.rows_of(frames, bounds))

    def assess_rows(self, rows: Floats, bounds: Ints | None = None) -> Evidence:
        return self.assess_terms(rows, bounds)[0]

    def assess_terms(self, rows: Floats, bounds: Ints | None = None) -> tuple[Evidence, Floats]:
        """The evidence, and the (terms, items, classes) scores of which it is the blend."""
        terms, known, nearest = self._score(rows)
        spans = np.arange(len(rows) + 1) if bounds is None else bounds
        inspection = inspect_items(sealed(rows), spans, known, nearest, self.novelty.allowance, self.novelty.limit)
        terms = self._pool(terms, bounds, known)
        return Evidence(self._blended(terms), *inspection), terms

    def _score(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """(terms, rows, classes) scores, and what `inspect_items` needs to know of each row."""
        classes, lanes = len(self.labels), -(-len(rows) // WIDTH) * WIDTH
        terms, known, nearest = np.empty((len(self.blend), len(rows), classes)), np.zeros((2, lanes)), np.empty(lanes)
        step = max(_NUMBERS_IN_CACHE // max(rows.shape[1], classes) // WIDTH, 8) * WIDTH
        depth = self.calibration.depth if self.calibration else np.inf
        for start in range(0, len(rows), step):
            values, observed, log_gain = self.transform.tiles(rows[start : start + step])
            fused, near = np.zeros((len(values), classes, WIDTH)), nearest[start:]
            for member in reversed(self.members):  # the first member's distances are the ones that stay
                add_scores(values, observed, member.mixtures, member.weight, depth, fused, near)
            untile(fused, log_gain, self.calibration is None, terms[0, start : start + step])
            known[0, start : start + step] = observed.reshape(-1)
            if self.trackers:
                score_trackers(self.trackers, values, observed, terms, start, near)
        if self.discrete:
            self.discrete.add_scores(rows, terms[0], known[1])
        return terms, known, nearest

    def _pool(self, terms: Floats, bounds: Ints | None, known: Floats) -> Floats:
        if bounds is None:
            if self.calibration:
                terms[0] = self.calibration.apply(terms[0], np.arange(terms.shape[1] + 1), known)
            return terms
        no_bias = np.zeros(len(self.labels))
        trained = (self.calibration or Calibration(no_bias)).apply(terms[0], bounds, known)
        return np.stack([trained, *(pool_scores(term, bounds, known, 1.0, no_bias) for term in terms[1:])])

    def _blended(self, terms: Floats) -> Floats:
        return blend_terms(terms, self.blend) if self.trackers else terms[0]

    def _read(self, X: Any, items: Sequence[Any] | None) -> tuple[Floats, Ints | None]:
        frames = as_rows(X, self.features, self.categories)
        return frames, None if items is None else runs(items, len(frames))

    def _cautioned(self, policy: Policy | None) -> Rule:
        rule = self.rule(policy)
        if rule.caution:
            warnings.warn(rule.caution, BeltwiseWarning, stacklevel=3)
        return rule


@dataclass(frozen=True, eq=False)
class Finder:
    """A hidden Markov model that finds a model's items among the frames. It does not learn on the line."""

    chain: Chain
    emissions: Model
    """Its classes are the chain's phases."""
