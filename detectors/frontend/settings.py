"""The `front_end` table of a config, which is also the list of the steps."""

from collections.abc import Mapping
from typing import Annotated, Self

from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.baseline import Baseline, BaselineStep
from beltwise.detectors.frontend.binning import Binning, BinningStep
from beltwise.detectors.frontend.corrections import ChannelReferences, CorrectionStep
from beltwise.detectors.frontend.derived import DerivedStep
from beltwise.detectors.frontend.health import ChannelLimits, HealthSettings
from beltwise.detectors.frontend.monitor import Monitoring, MonitorStep
from beltwise.detectors.frontend.savitzky_golay import SavitzkyGolay, SavitzkyGolayStep
from beltwise.detectors.frontend.snv import NormalVariate, NormalVariateStep
from beltwise.detectors.frontend.step import Step
from beltwise.detectors.frontend.windows import Window, WindowStep


class Channel(ChannelLimits, ChannelReferences):
    """One raw channel."""


class FrontEnd(HealthSettings):
    """In order: health checks, corrections, the baseline, spectra, derived features, windows, the monitor."""

    # A key that is annotated with a step runs that step if it is set. The steps run in this order.
    channels: Annotated[dict[str, Channel], CorrectionStep] = {}
    baseline: Annotated[Baseline | None, BaselineStep] = None
    snv: Annotated[NormalVariate | None, NormalVariateStep] = None
    savitzky_golay: Annotated[SavitzkyGolay | None, SavitzkyGolayStep] = None
    binning: Annotated[Binning | None, BinningStep] = None
    derived: Annotated[dict[str, str], DerivedStep] = {}
    """New features by name, such as `density = "weight / diameter ** 3"`. They may use + - * / **, `abs`, `log`,
    `sqrt`, and quotes around a name with spaces."""
    window: Annotated[Window | None, WindowStep] = None
    monitor: Annotated[Monitoring | None, MonitorStep] = None
    keep: list[str] | None = None
    """The outputs that the model is trained on. By default all of them."""

    @property
    def steps(self) -> dict[str, type[Step]]:
        """Those that are set, by key."""
        return {key: step for key, step in _STEPS.items() if getattr(self, key)}

    @property
    def has_state(self) -> bool:
        """Whether the features of a frame depend on earlier frames."""
        return any(step.state_name for step in self.steps.values())

    @property
    def watched_channels(self) -> list[str]:
        return [name for key, step in self.steps.items() for name in step.watched_channels(getattr(self, key))]

    def before(self, key: str) -> Self:
        """Without the step of this key and those after it."""
        keys = list(_STEPS)
        unset = {later: FrontEnd.model_fields[later].get_default() for later in keys[keys.index(key) :]}
        return self.model_copy(update=unset)

    def with_channels(self, changes: Mapping[str, Channel]) -> Self:
        """What a change leaves unset stays as it is: new references do not switch a health check off."""
        channels = dict(self.channels)
        for name, change in changes.items():
            channels[name] = channels.get(name, Channel()).model_copy(update=change.given)
        return self.model_copy(update={"channels": channels})

    def on_line(self, line: "FrontEnd") -> Self:
        """A line may check and correct its own sensor, but must make the features just as training did."""
        changes = line.given
        for key in [*(key for key, step in _STEPS.items() if not step.may_differ_on_line), "keep"]:
            trained = getattr(self, key)
            stated = changes.pop(key, trained)
            if stated and trained and key in _STEPS:
                if free := {name: stated.given[name] for name in _STEPS[key].free_on_line if name in stated.given}:
                    trained = changes[key] = trained.model_copy(update=free)
                for name in (*_STEPS[key].filled_in_by_training, *_STEPS[key].free_on_line):
                    stated = stated.model_copy(update={name: stated.given.get(name, getattr(trained, name))})
            if stated != trained:
                raise InputError(f"front_end.{key} is not what the model was trained with; remove it, or train anew")
        return self.model_copy(update=changes | {"channels": self.channels}).with_channels(line.channels)


_STEPS: dict[str, type[Step]] = {
    key: note
    for key, field in FrontEnd.model_fields.items()
    for note in field.metadata
    if isinstance(note, type) and issubclass(note, Step)
}
