"""Changes of shape: a model from nothing, a new class, and components that are born and merged."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.policy import UNKNOWN
from beltwise.detectors.kernels.fitting.expectation import share_out
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.kernels.trackers import DEGREES_OF_FREEDOM
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.online import tracking
from beltwise.detectors.parts.calibration import Calibration, Novelty
from beltwise.detectors.parts.member import TEXTBOOK_SHRINKAGE, Member
from beltwise.detectors.parts.profile import Profile
from beltwise.detectors.parts.statistics import Statistics
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.dataset import check_features
from beltwise.detectors.training.settings import Training


def blank(features: Sequence[str], covariance: Any = None, components: int | None = None) -> Model:
    """A model that has seen nothing. It finds every item novel until its first label, and none after it.

    `covariance` or `components` makes it a textbook model. Either way, each class begins with one Gaussian.
    """
    check_features(features)
    width, covariance = len(features), Training(covariance=covariance, components=components).textbook_covariance
    statistics = Statistics.empty(1, width, covariance in ("diagonal", "spherical"))
    statistics.counts[0] = 1
    if covariance is None:
        member = Member(np.arange(2), statistics, Shrinkage(prior=0.3 * width, floor=1e-4), DEGREES_OF_FREEDOM)
    else:
        member = Member(np.arange(2), statistics, TEXTBOOK_SHRINKAGE[covariance])
    transform = Transform.linear(np.arange(width), np.zeros(width), np.ones(width))
    novelty = replace(Novelty.textbook(width, 1e-3), limit=-np.inf)
    calibration = None if covariance else Calibration(np.zeros(1))
    return Model(tuple(features), (UNKNOWN,), np.ones(1), transform, (member,), novelty, calibration).identified()


def _scaled_by_first_row(model: Model, row: Floats) -> Transform:
    """A feature's first value gives its origin and its order of magnitude, which is all that the members need."""
    centre = np.nan_to_num(row)
    scale = np.where((centre == 0) | (model.primary.shrinkage.spherical > 0), 1.0, abs(centre))
    return Transform.linear(np.arange(len(row)), centre, scale)


def _with_first_class(model: Model, label: Label, row: Floats, weight: float) -> Model:
    statistics = model.primary.statistics.copy()
    statistics.counts[:] = weight
    members = (model.primary.replace(statistics=statistics),)
    novelty = replace(model.novelty, limit=np.inf)
    return replace(model, labels=(label,), transform=_scaled_by_first_row(model, row), members=members, novelty=novelty)


def with_feature(model: Model, name: str, value: float) -> Model:
    """For a model that began with nothing: as if the feature had always varied about this value, in every class."""
    member = model.primary
    counts, means, scatters = member.statistics
    scatters = np.pad(scatters, ((0, 0), (0, int(not member.statistics.holds_diagonals)), (0, 1)))
    scatters[:, -1, -1] = counts
    return replace(
        model,
        features=(*model.features, name),
        transform=_scaled_by_first_row(model, np.append(model.transform.centre, value)),
        members=(member.replace(statistics=Statistics(counts, np.pad(means, ((0, 0), (0, 1))), scatters)),),
        novelty=replace(Novelty.textbook(len(model.features) + 1, 1e-3), limit=np.inf),
        trackers=None,
        blend=np.ones(1),
    )


def _place_of(label: Label, labels: tuple[Label, ...]) -> tuple[Label, int]:
    """A name from the wire takes the type of the labels that it joins, if it can."""
    if isinstance(label, str) and all(type(known) is int for known in labels) and label.removeprefix("-").isdecimal():
        label = int(label) if name_of(int(label)) == label else label
    try:
        return label, bisect(labels, label)
    except TypeError:
        return label, len(labels)


def with_class(model: Model, label: Label, row: Floats, weight: float = 1.0) -> tuple[Model, int]:
    """The model with a new class, begun from one row, and that class's index."""
    if model.is_blank:
        return _with_first_class(model, label, row, weight), 0
    label, k = _place_of(label, model.labels)
    z, seen = np.nan_to_num(model.transform.apply(row[None])[0]), model.primary.statistics.counts.sum()
    calibration, discrete, profile = model.calibration, model.discrete, model.profile
    grown = replace(
        model,
        labels=(*model.labels[:k], label, *model.labels[k:]),
        shares=np.insert(model.shares * seen, k, 1.0) / (seen + 1),
        members=tuple(_with_gaussian(member, k, z, is_new_class=True, count=weight) for member in model.members),
        calibration=calibration and replace(calibration, bias=np.insert(calibration.bias, k, 0.0), curve=None),
        discrete=discrete and replace(discrete, counts=np.insert(discrete.counts, k, 0.0, axis=1)),
        profile=profile and Profile(*(np.insert(array, k, 0.0, axis=0) for array in profile)),
        trackers=model.trackers and tracking.with_class(model.trackers, k, z),
    )
    return grown, k


def _with_gaussian(member: Member, k: int, mean: Floats, is_new_class: bool = False, count: float = 1.0) -> Member:
    bounds, slot = member.bounds, member.bounds[k + (not is_new_class)]
    arrays = (
        np.insert(array, slot, new, axis=0)
        for array, new in zip(member.statistics, (np.array(count), mean, np.array(0.0)), strict=True)
    )
    refinements = np.insert(member.refinements, slot, 0.0, axis=0) if len(member.refinements) else member.refinements
    bounds = np.concatenate([bounds[: k + 1], bounds[k + (not is_new_class) :] + 1])
    return member.replace(bounds=bounds, statistics=Statistics(*arrays), refinements=refinements)


def lacks_frames(model: Model) -> bool:
    """Whether a maximum-likelihood covariance lacks frames, for which the pooled one stands in."""
    member, features = model.primary, len(model.transform.columns)
    counts, shrinkage = member.statistics.counts, member.shrinkage
    freedom = counts.sum() - len(counts) if shrinkage.pooled == 1 else counts.min() - 1
    return not (shrinkage.prior or shrinkage.floor) and bool(freedom < (1 if member.is_diagonal else features))


def with_covariance_prior(model: Model) -> Model:
    """Add a prior to a model that `lacks_frames`. Without one, its covariance would be nearly singular at the moment
    when it first had enough frames of its own."""
    return replace(model, members=(_with_fading_prior(model.primary, len(model.transform.columns) + 2),))


def _with_fading_prior(member: Member, fade: float) -> Member:
    """It weakens beyond `fade` frames, so that grown Gaussians stay as they were."""
    if member.shrinkage.prior:
        return member
    prior = member.statistics.means.shape[1] + 2.0
    return member.replace(shrinkage=member.shrinkage._replace(prior=prior, fade=float(fade)))


def frames_to_mature(features: int) -> int:
    return 10 * (features + 1)


def with_birth(model: Model, row: Floats, k: int, weight: float, most: int) -> Model | None:
    """With a new Gaussian at a row that fits none of its class's, if there is room and the class is known well."""
    member, tiles, features = model.primary, model.transform.tiles(row), len(model.transform.columns)
    counts, mature = member.statistics.counts[member.slots(k)], frames_to_mature(features)
    if len(counts) >= most or counts.sum() < mature or tiles.observed[0, 0] < features:
        return None
    _, squared, _ = share_out(tiles.values, tiles.observed, tiles.observed, member.mixtures, k)
    if squared[0, 0] <= model.novelty.allowance[-1]:
        return None
    born = _with_gaussian(_with_fading_prior(member, mature), k, tiles.values[0, :, 0], count=weight)
    return replace(model, members=(born,))


def pruned(member: Member, k: int, mature: int) -> Member:
    """Merge pairs among the first `mature` Gaussians of class k, while that costs less likelihood than BIC allows."""
    counts, _, scatters = (array[member.slots(k)] for array in member.statistics)
    features, pooled = scatters.shape[2], scatters.sum(axis=0) / counts.sum()
    price = (features + 1) * math.log(max(counts.sum(), 2)) / 2

    def worth(*slots: int) -> float:
        (count,), _, (scatter,) = member.statistics.joined([slots])
        covariance = (scatter + (features + 2) * pooled) / (count + features + 2)
        if member.statistics.holds_diagonals:
            log_determinant = np.log(covariance + 1e-12).sum()
        else:
            log_determinant = np.linalg.slogdet(covariance + 1e-12 * np.eye(features))[1]
        return float(count * (math.log(max(count, 1e-12)) - log_determinant / 2))

    while mature > 1:
        slots = range(member.bounds[k], member.bounds[k] + mature)
        alone = {slot: worth(slot) for slot in slots}
        loss, kept, gone = min((alone[a] + alone[b] - worth(a, b), a, b) for a, b in combinations(slots, 2))
        if loss > price:
            break
        groups = [(kept, gone) if slot == kept else (slot,) for slot in range(member.bounds[-1]) if slot != gone]
        bounds = member.bounds - (np.arange(len(member.bounds)) > k)
        member, mature = member.replace(bounds=bounds, statistics=member.statistics.joined(groups)), mature - 1
    return member
