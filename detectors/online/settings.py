"""What a user may say about learning."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from beltwise.detectors.decisions.policy import Name
from beltwise.detectors.settings import Settings


class Learning(Settings):
    """How the model follows the line."""

    enabled: bool = True
    """Off, the model is frozen: no label and no drift changes it. Labels are still counted."""
    require_proof: bool = True
    """The learnt model decides only while it has been cheaper on labelled items. Off, it always decides."""
    adaptive: bool | None = None
    """Add members with short memories, learn how far to trust them, and allow for wrong labels.
    By default on, unless the model is a textbook one or `half_life` is given."""
    half_life: Annotated[float, Field(ge=1)] | None = None
    """Labels of a class after which its earlier frames count half. By default the trained members forget nothing."""
    max_components: Annotated[int, Field(gt=0, le=64)] | None = None
    """Let each class of a textbook model grow to this many Gaussians."""
    new_classes: bool | None = None
    """Learn a class that is first seen in a label. By default only one that the policy names, or any, if the
    model started from nothing."""
    wait_frames: PositiveInt | None = None
    """An item waits for its label until this many more frames have been decided. By default, as many as fit 32 MB."""
    audit: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of passed items that is sent to inspection at random, so that their labels are unbiased."""
    audit_action: Name | None = None
    """The action for those. By default the fallback."""
    drifting: list[str] | None = None
    """Features whose sensors are known to drift. A correction of these needs no further evidence."""
    references: dict[Name, dict[str, float]] = {}
    """Reference objects: for each one's label, how it read at the time of training."""
    max_shift: Annotated[float, Field(gt=0)] = 8.0
    """In standard deviations of the commonest class. Only an operator can put a larger correction in force."""
    track_priors: bool = False
    """Follow the class mix without labels, within a factor of ten of the priors, even if the policy states them."""
    alarms: bool = True
    """Report drift in the readings, their fit, the reject rate and the cost."""
    peers: list[str] = []
    """The `listen` endpoints of the lines that pool their labels with this one. The list may include this line."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """For the audit's draws."""

    def kept_after(self, labels: float) -> float:
        """The share of a class's earlier frames that still counts after so many of its labels."""
        return 0.5 ** (labels / self.half_life) if self.half_life else 1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.peers and self.max_components:
            raise ValueError("lines that grow their own Gaussians cannot pool them; drop peers or max_components")
        return self
