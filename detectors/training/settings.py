"""What a user may say about training. Everything left unset is chosen from the data."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from beltwise.detectors.decisions.policy import Name
from beltwise.detectors.parts.items import ItemFeature
from beltwise.detectors.settings import Settings


class Training(Settings):
    """Giving `covariance` or `components` selects just that textbook model, on the raw features."""

    covariance: Literal["spherical", "shared", "diagonal", "full"] | None = None
    """`spherical` and `shared` are one for all classes. It is `full` if only `components` is given."""
    components: Annotated[int, Field(gt=0, le=256)] | None = None
    """Gaussians for each class."""
    projection: bool | None = None
    """Whether the automatic model works on a few directions in place of all the features. By default it may
    beyond 128 features, and always does from 500. A detector of good items does from 363."""
    prior_strength: NonNegativeFloat = 0.0
    """Textbook models: MAP estimates, as if each Gaussian had also seen this many frames of the pooled covariance."""
    restarts: PositiveInt = 3
    """Textbook models: starts of EM, of which each class keeps its best."""
    passes: PositiveInt = 200
    """Textbook models: the most iterations of EM."""
    tolerance: PositiveFloat = 1e-4
    """Textbook models: EM stops when an iteration moves the mean log density by less than this."""
    calibration: Literal["affine", "isotonic"] | None = None
    """Fitted on held-out scores; `isotonic` is for two classes. By default affine, or none for a textbook model."""
    item_features: list[ItemFeature] | None = None
    """What to score of an item of several frames; [] for the frames themselves. `start`, `middle` and `end` are the
    means of its thirds. By default it is chosen, or [] for a textbook model and for an HMM's classes."""
    discrete: list[Name] = []
    """Features whose values are levels, as numbers or text. They are modelled by smoothed counts."""
    smoothing: NonNegativeFloat = 1.0
    """Added to each of those counts."""
    novelty_rate: Annotated[float, Field(ge=0, le=0.5)] = 0.001
    """The share of normal items that may be flagged as novel. 0 flags none. For a detector of good items, the default
    is 0.01, and up to 0.015 if they are fewer than 300."""
    folds: Annotated[int, Field(ge=2, le=20)] = 3
    """For cross-validation. A detector of fewer than 2,000 good items takes 10 by default."""
    seed: NonNegativeInt = 0
    """The same seed and data give the same model."""

    @property
    def is_textbook(self) -> bool:
        return self.covariance is not None or self.components is not None

    @property
    def textbook_covariance(self) -> str | None:
        return self.covariance or ("full" if self.components else None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("prior_strength", "restarts", "passes", "tolerance"):
            if getattr(self, name) != Training.model_fields[name].default and not self.is_textbook:
                raise ValueError(f"{name} is for a textbook model; give covariance or components too")
        if self.projection and self.is_textbook:
            raise ValueError("projection is for the automatic model; remove it, or covariance and components")
        if self.item_features and not set(self.item_features) - {"length"}:
            raise ValueError("item_features has only the length; add mean or another summary")
        return self
