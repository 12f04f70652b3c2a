"""A model from densities that the user writes down."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from pydantic import AfterValidator, Field, PositiveFloat, field_validator, model_validator

from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.kernels.fitting.factors import Shrinkage
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.calibration import Novelty
from beltwise.detectors.parts.member import Member
from beltwise.detectors.parts.profile import Profile
from beltwise.detectors.parts.statistics import Statistics
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.rows import named_columns, numbered_features
from beltwise.detectors.settings import Settings
from beltwise.detectors.training.data.dataset import check_features
from beltwise.detectors.training.data.reading import ranked

Rows: TypeAlias = tuple[tuple[float, ...], ...]


def _square(rows: Rows) -> Rows:
    if not rows or any(len(row) != len(rows) for row in rows):
        raise ValueError("it is not square; give one row and one column for each feature")
    return rows


Matrix: TypeAlias = Annotated[Rows, AfterValidator(_square)]


class Component(Settings):
    """One Gaussian of a class's mixture."""

    share: PositiveFloat = 1
    """How common it is, relative to the other components of its class."""
    mean: tuple[float, ...]
    """The mean of each feature, in the order of `features`."""
    covariance: Matrix
    """How the features vary from item to item. In a scenario, the sensor adds its noise to that."""

    @field_validator("covariance")
    @classmethod
    def _positive_definite(cls, covariance: Rows) -> Rows:
        if not np.allclose(covariance, np.transpose(covariance), atol=0):
            raise ValueError("it is not symmetric; make each row equal to the column of the same number")
        try:
            np.linalg.cholesky(covariance)
        except np.linalg.LinAlgError:
            raise ValueError("it is not positive definite; raise the diagonal or shrink the other entries") from None
        return covariance


class Definition(Settings):
    features: tuple[str, ...] = Field(min_length=1)
    """Their names."""
    densities: dict[str, Annotated[tuple[Component, ...], Field(min_length=1)]] = Field(min_length=1)
    """The Gaussians of each class."""
    mix: dict[str, PositiveFloat] | None = None
    """How common each class is, relative to the others. By default all alike."""
    frames: PositiveFloat = 1000
    """How many labelled frames of each class these densities are worth, against the labels that come on the line."""
    novelty_rate: Annotated[float, Field(ge=0, le=0.5)] = 0.001
    """The share of items from these densities that is flagged as novel."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_features(self.features)
        for name, components in self.densities.items():
            if any({len(each.mean), len(each.covariance)} != {len(self.features)} for each in components):
                raise ValueError(
                    f"densities.{name}: a size is wrong; give one entry for each of {listing(self.features)}"
                )
        if self.mix is not None and set(self.mix) != set(self.densities):
            raise ValueError(f"mix: its classes differ from those of densities; give {listing(self.densities)}")
        return self

    def model(self, labels: Sequence[Label] | None = None) -> Model:
        labels, _ = ranked(np.array(labels or list(self.densities), object), "densities")
        classes = [self.densities[name_of(label)] for label in labels]
        width = len(self.features)
        shares = [np.array([each.share for each in own]) / sum(each.share for each in own) for own in classes]
        # With fewer frames than this, a Gaussian would be regularised, and no longer be the one written down.
        counts = np.concatenate([own * max(self.frames, (width + 2) / own.min()) for own in shares])
        means = np.array([each.mean for own in classes for each in own])
        covariances = np.array([each.covariance for own in classes for each in own])
        centre, scale = means.mean(axis=0), np.sqrt(covariances.mean(axis=0).diagonal())
        scatters = covariances / np.outer(scale, scale) * counts[:, None, None]
        member = Member(
            np.cumsum([0, *map(len, classes)]), Statistics(counts, (means - centre) / scale, scatters), Shrinkage()
        )
        whole = member.merged().statistics
        spreads = np.sqrt(whole.scatters.diagonal(axis1=1, axis2=2) / whole.counts[:, None])
        mix = np.array([self.mix[name_of(label)] if self.mix else 1.0 for label in labels])
        return Model(
            self.features,
            tuple(labels),
            mix / mix.sum(),
            Transform.linear(np.arange(width), centre, scale),
            (member,),
            Novelty.textbook(width, self.novelty_rate),
            profile=Profile(centre + whole.means * scale, spreads * scale),
            report=("Written down, not trained.",),
        ).identified()


def _in_order(given: Any, features: Sequence[str]) -> Any:
    """A mean or a covariance in the order of the features, if it names its entries."""
    if (named := named_columns(given, features)) is None:
        return given
    if set(named) != set(features):
        raise InputError(f"densities: a mean or covariance names {listing(named)}; give those as `features`")
    return [_in_order(named[name], features) for name in features]


def define(
    densities: Mapping[Any, Any],
    mix: Mapping[Any, float] | None = None,
    features: Sequence[str] | None = None,
    **settings: Any,
) -> Model:
    """A textbook model without training.

    Args:
        densities: For each class, `{"mean": ..., "covariance": ...}`, or a list of those, each with a `"share"`.
            With one feature, plain numbers will do. A pandas Series or data frame is read by name.
        features: By default those that a mean names, or else x0, x1 and so on.
        settings: `frames` and `novelty_rate`, as in `Definition`.
    """
    components = {
        name_of(label): [given] if isinstance(given, Mapping) else given for label, given in densities.items()
    }
    means = (named_columns(each.get("mean")) for own in components.values() for each in own)
    features = list(next(filter(None, means), ())) if features is None else list(features)

    def plain(component: Mapping[str, Any]) -> dict[str, Any]:
        depths = {"mean": 1, "covariance": 2}
        return {
            key: np.array(_in_order(value, features), ndmin=depths.get(key, 0)).tolist()
            for key, value in component.items()
        }

    listed = {name: list(map(plain, own)) for name, own in components.items()}
    width = max((len(each.get("mean", ())) for own in listed.values() for each in own), default=0)
    shares = None if mix is None else {name_of(label): share for label, share in mix.items()}
    fields: dict[str, Any] = {"features": features or numbered_features(width), "densities": listed, "mix": shares}
    return Definition(**fields, **settings).model(list(densities))
