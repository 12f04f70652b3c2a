"""All that a pipeline remembers. Snapshots store it field by field."""

import math
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, field

from beltwise.configs.line import LineSettings
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.log import Labelling
from beltwise.stream.pipeline.alarm_list import AlarmList
from beltwise.stream.pipeline.decider import Decider
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.odometer import Odometer
from beltwise.stream.pipeline.parts import JoinState
from beltwise.stream.pipeline.source import SourceState
from beltwise.stream.readings.source import TagSource


class QueuedLabel(Struct):
    """A label that has yet to reach some of its items: `left` of those with serial numbers from `start` to `stop`."""

    labelling: Labelling
    model_name: str
    start: int
    stop: int
    left: int
    is_learnt: bool = True
    """It came for the model that is in force."""


class State(Struct):
    settings: LineSettings
    model_states: dict[str, ModelState] = field(name="products")
    """By the name of the context whose model it is."""
    sources: dict[str, SourceState] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=Counter)
    clock: float = 0.0
    has_ticked: bool = False
    uptime: float = 0.0
    """Seconds for which frames could have been heard. Silence is measured in these."""
    first_item: int = 0
    """The number at which a new source begins."""
    format: int = 2
    queued_labels: list[QueuedLabel] = field(default_factory=list)
    label_allowance: int = 0
    """How many more items may get their label before the next tick."""
    alarms: AlarmList = field(default_factory=AlarmList)
    tag_sources: dict[str, TagSource] = field(default_factory=dict)
    odometers: dict[str, Odometer] = field(default_factory=dict)
    """By source, while the deadline is a distance."""
    actuator_reported: float = -math.inf
    """The clock at the latest event about the actuator."""
    join: JoinState = field(default_factory=JoinState)

    def layout_after(self, settings: LineSettings, new_models: Mapping[str, Model]) -> Layout:
        """The plans that a change would give. It alters nothing, and raises `InputError` if they cannot be made."""
        if unknown := [name for name in new_models if name and name not in settings.contexts]:
            raise InputError(f"there is a model for {unknown[0]!r}, but no such context; add it to the settings")
        kept = {name: each for name, each in self.model_states.items() if self._still_used(name, settings)}
        live, certified = ({name: each.model_for(capped) for name, each in kept.items()} for capped in (False, True))
        unfit = [not each.learner.can_pool for name, each in kept.items() if name not in new_models]
        if settings.learning.peers and any([*unfit, *(model.is_blank for model in new_models.values())]):
            raise InputError(
                "learning.peers: lines that start from nothing, or have grown Gaussians of their own, cannot pool; "
                "give them all one trained model"
            )
        return Layout(settings, live | dict(new_models), certified | dict(new_models))

    def _still_used(self, context: str, settings: LineSettings) -> bool:
        """A context goes back to the main model when its own is taken out of the config."""
        before, after = self.settings.contexts.get(context), settings.contexts.get(context)
        return not context or (after is not None and not (before and before.model and not after.model))

    def number_items_from(self, number: int) -> None:
        """No source, known or new, gives a later item a lower number. For when the record of those used is lost."""
        self.first_item = max(self.first_item, number)
        self.alarms.next_id = max(self.alarms.next_id, number)
        for source in self.sources.values():
            source.next_item = max(source.next_item, number)

    def lay_out(self) -> Layout:
        layout = self.layout_after(self.settings, {})
        for model_state in self.model_states.values():
            model_state.deciders.clear()
        for context, plan in layout.plans.items():
            model_state = self.model_states[plan.model_name]
            model_state.deciders[context] = Decider(model_state, plan, self.settings)
        return layout
