"""What follows from settings and models alone: the channels of a frame, and the path that each context takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from beltwise.configs.line import Context, LineSettings
from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.flags import Flag
from beltwise.detectors.frontend.preprocessor import FrontState, Preprocessor
from beltwise.detectors.frontend.settings import Channel, FrontEnd
from beltwise.detectors.join import Join
from beltwise.detectors.model import HMM, Model
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import sealed
from beltwise.detectors.segmenters.kinds import EACH_FRAME
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.tags import Tags
from beltwise.stream.log import Block, Labelling, Sample
from beltwise.stream.readings.holding import Timing, require_known_tags

MAIN = ""
"""The name of the main context, and of its model."""
_BYTES_PER_VALUE = 8
_Label = TypeVar("_Label", Labelling, Sample)


@dataclass(eq=False)
class ContextPlan:
    """The path of one context: a frame's `inputs` go through the `front`, and the `kept` outputs to the segmenter."""

    context: str
    model_name: str
    rule: Rule
    segmenting: Segmenting
    hmm: HMM | None
    front: Preprocessor | None
    inputs: tuple[str, ...]
    features: tuple[str, ...]
    kept: list[int] | None
    """The model's features, then a monitor's blame, then any channel that the segmenter watches. None for all."""
    watched_column: int
    """Where that channel is among the kept."""
    essential_columns: Ints
    """The kept channels by which alone the segmenter finds items."""
    idle_action: str
    """What an item gets if the actuator does nothing."""
    join: Join | None
    columns: list[int] | None = None
    """Where the inputs are among the line's channels. None if they are the same."""
    flags: int = 0
    """What all its items are flagged with."""

    @cached_property
    def reshapes(self) -> bool:
        return bool(self.front or self.columns is not None or self.kept is not None)

    @property
    def essential_channels(self) -> list[str]:
        names = (*self.features, str(self.segmenting.watched_channel))
        return [names[at] for at in self.essential_columns]

    @cached_property
    def idle_frames(self) -> Floats:
        """Where the essential channels may rest. A row without columns allows any rest, for an HMM that cannot say."""
        if not (self.hmm and self.segmenting.hmm_settings):
            return sealed(np.empty((0, 0)))
        return sealed(np.empty((1, 0)) if self.hmm.idle_frames is None else self.hmm.idle_frames)

    @property
    def stride(self) -> int:
        return self.front.stride if self.front else 1

    @cached_property
    def frame_bytes(self) -> int:
        """As the segmenter gets a frame."""
        return _BYTES_PER_VALUE * max(len(self.features), self.watched_column + 1)

    @property
    def can_miss_items(self) -> bool:
        """Whether a true item might get no decision of its own. A window can pass over a short one."""
        if self.segmenting.frames_are_items:
            return False
        is_windowed = self.front is not None and self.front.span > 1
        return not self.segmenting.items_are_given or self.segmenting.min_frames > 1 or is_windowed

    def features_of(self, block: Block, front: FrontState | None) -> tuple[Block, Sequence[tuple[str, str]]]:
        """The block as the segmenter gets it, with the changes in the channels' health."""
        changes: Sequence[tuple[str, str]] = ()
        if self.columns is not None:
            block = block.reframed(block.x[:, self.columns], block.seq or 0)
        if self.front and front:
            block, changes = self.front.apply(block, front)
        return block if self.kept is None else block.reframed(block.x[:, self.kept], block.seq or 0), changes

    def reads_like(self, other: "ContextPlan") -> bool:
        """Whether a source can go over to the other with its front end and the frames of its open item."""
        return self._shape == other._shape

    @property
    def _shape(self) -> tuple[object, ...]:
        return self.inputs, self.features, self.kept, self.front and self.front.state_layout

    def finds_like(self, other: "ContextPlan") -> bool:
        """Whether both find items by the same keys, marks, channel or HMM."""
        own, others = self.segmenting, other.segmenting
        if own.hmm_settings and (self.model_name, own.hmm_settings) != (other.model_name, others.hmm_settings):
            return False
        return (own.kind, own.watched_channel) == (others.kind, others.watched_channel)

    def frames_like(self, other: "ContextPlan") -> bool:
        """Whether the segmenters of both get frames of the same columns."""
        return (self.features, self.stride, self.frame_bytes) == (other.features, other.stride, other.frame_bytes)

    def cuts_like(self, other: "ContextPlan") -> bool:
        return self.reads_like(other) and self.segmenting == other.segmenting


class SensorPlan(NamedTuple):
    """One sensor of a join."""

    channels: tuple[str, ...]
    categories: dict[str, tuple[str, ...]]
    columns: list[int]
    """Where its features are among the line's channels."""


class Layout:
    """`models` are by context. A policy with a cap takes the `certified` one, if it differs."""

    def __init__(self, settings: LineSettings, models: Mapping[str, Model], certified: Mapping[str, Model]) -> None:
        self.plans: dict[str, ContextPlan] = {}
        for name, context in ({MAIN: Context()} | settings.contexts).items():
            try:
                capped = (context.policy or settings.policy).is_capped
                self.plans[name] = _plan(name, context, settings, certified if capped else models)
            except InputError as error:
                raise InputError(f"contexts.{name}: {error}" if name else str(error)) from None
        self.channels = tuple(dict.fromkeys(name for plan in self.plans.values() for name in plan.inputs))
        self.is_sequential = any(each.front or not each.segmenting.frames_are_items for each in self.plans.values())
        self.categories: dict[str, tuple[str, ...]] = {}
        for plan in self.plans.values():
            plan.columns = _places(plan.inputs, self.channels)
            for name, levels in models[plan.model_name].categories.items():
                if self.categories.setdefault(name, levels) != levels:
                    raise InputError(f"two models have different levels of {name!r}; rename the feature in one")
        self.join = self.plans[MAIN].join
        self.sensors = {} if self.join is None else _sensors(self.join, self.channels, self.categories)
        require_known_tags(settings.tags, self.channels)
        self.tags = (models[MAIN].feed.tags or Tags()).on_line(settings.tags)
        self.timing = Timing.of(self.tags, self.channels) if self.tags.period else None
        self._unknown_context_plan = replace(self.plans[MAIN], flags=Flag.UNKNOWN_CONTEXT.value)

    def plan_of(self, context: str) -> ContextPlan:
        """An unknown context takes the main one's path, and its items are flagged."""
        return self.plans.get(context, self._unknown_context_plan)

    def fault_of(self, context: str) -> str | None:
        """Why the line cannot take this context, if it cannot. A line without contexts ignores their names."""
        if context in self.plans or len(self.plans) == 1:
            return None
        return f"{context!r} is not a context; {suggestion(context, filter(None, self.plans))}"

    def addressed(self, entry: _Label) -> _Label:
        """A label that names a sensor of a join is for the joined items."""
        join = self.join
        return msgspec.structs.replace(entry, source=join.source) if join and entry.source in join.sensors else entry

    def takes_frames_of(self, other: "Layout") -> bool:
        own, others = ({name: each[:2] for name, each in layout.sensors.items()} for layout in (self, other))
        return (self.channels, self.categories, own) == (other.channels, other.categories, others)

    def frame_of(self, source: str) -> tuple[tuple[str, ...], dict[str, tuple[str, ...]]]:
        """The channels that a source sends, and the levels of the discrete ones."""
        return self.sensors[source][:2] if source in self.sensors else (self.channels, self.categories)


def _sensors(join: Join, channels: tuple[str, ...], categories: dict[str, tuple[str, ...]]) -> dict[str, SensorPlan]:
    for name in channels:
        if name not in join.channels:
            raise InputError(f"join: no sensor has the model's channel {name!r}; they give {listing(join.channels)}")
    return {
        name: SensorPlan(
            join.sensors[name].inputs,
            join.levels_of(name, categories),
            [channels.index(each) for each in features if each in channels],
        )
        for name, features in join.features.items()
    }


def _of_joined_items(segmenting: Segmenting, model: Model) -> Segmenting:
    is_whole = not set(model.item_features) - {"mean"} and not (model.feed.front_end and model.feed.front_end.window)
    if not (segmenting.items_are_given and is_whole):
        raise InputError(
            "join: each joined item is one frame; give the segmenter to a sensor, and train with this config"
        )
    return EACH_FRAME


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> list[int] | None:
    return None if names == among else [among.index(name) for name in names]


def _plan(name: str, context: Context, settings: LineSettings, models: Mapping[str, Model]) -> ContextPlan:
    if context.model and name not in models:
        raise InputError("its model was not given; load it, and pass it in `models`")
    model_name = name if name in models else MAIN
    is_main = model_name == MAIN
    model = models[model_name]
    feed = model.feed
    segmenting = context.segmenter or (settings.segmenter if is_main else None) or feed.segmenter
    if join := settings.join or models[MAIN].feed.join:
        segmenting = _of_joined_items(segmenting, model)
    _require_suited(segmenting, model, (context.policy or settings.policy).is_capped)
    front_end = _front_end_on_line(feed.front_end, settings.front_end if is_main else None, context.channels)
    inputs = model.inputs
    watched = segmenting.watched_channel
    outputs = Preprocessor(feed.front_end, inputs).outputs if feed.front_end else inputs
    if watched and watched not in outputs:
        if front_end and front_end.window:
            raise InputError(f"segmenter.channel: {watched!r} is no window feature; {suggestion(watched, outputs)}")
        inputs += (watched,)
    front = Preprocessor(front_end, inputs) if front_end else None
    monitored = front.monitor.outputs if front and front.monitor else ()
    kept = tuple(dict.fromkeys([*model.features, *monitored, *filter(None, [watched])]))
    if not set(kept) <= set(outputs := front.outputs if front else inputs):
        raise InputError("the model's features are not those that its front end gives; train it anew")
    rule = model.rule(None if model.is_blank else context.policy or settings.policy)
    _require_known_names(settings.learning, model, rule, is_main)
    idle_action = settings.actuator.idle_action
    if idle_action not in (None, *rule.actions) and name == MAIN and not model.is_blank:
        raise InputError(
            f"actuator.idle_action: {idle_action!r} is no action; {suggestion(str(idle_action), rule.actions)}"
        )
    watched_column = kept.index(watched or kept[0])
    return ContextPlan(
        context=name,
        model_name=model_name,
        rule=rule,
        segmenting=segmenting,
        hmm=model.hmm,
        front=front,
        inputs=inputs,
        features=model.features,
        kept=_places(kept, outputs),
        watched_column=watched_column,
        join=join,
        idle_action=str(idle_action) if idle_action in rule.actions else rule.actions[rule.routine],
        essential_columns=np.array(_essential_columns(segmenting, model, watched_column), np.int64),
    )


def _essential_columns(segmenting: Segmenting, model: Model, watched_column: int) -> list[int]:
    if segmenting.hmm_settings and model.hmm:
        return model.hmm.emissions.used_columns
    return [watched_column] if segmenting.watched_channel else []


def _require_suited(segmenting: Segmenting, model: Model, is_capped: bool) -> None:
    if segmenting.hmm_settings and not model.hmm:
        raise InputError('segmenter: the model has no HMM; train it with kind = "hmm" in the config')
    if is_capped and model.is_blank:
        raise InputError("policy: a cap needs a certified model, and this line starts from nothing; give costs")
    trained = model.feed.segmenter
    if segmenting.decides_early and not trained.decides_early and set(model.item_features) - {"mean"}:
        raise InputError(
            "segmenter: the model judges whole items, so it cannot decide early; train it with this config"
        )
    by_chance = segmenting.early_confidence or segmenting.early_seconds
    if is_capped and (by_chance or segmenting.early_frames != trained.early_frames):
        raise InputError("segmenter: a cap holds only for items as long as in training; train with early_frames alone")


def _require_known_names(learning: Learning, model: Model, rule: Rule, is_main: bool) -> None:
    action = learning.audit_action or rule.actions[rule.fallback]
    if learning.audit and not model.is_blank and action not in rule.actions:
        raise InputError(f"learning.audit_action: {action!r} is no action; {suggestion(action, rule.actions)}")
    named = {
        "drifting": learning.drifting or (),
        **{f"references.{n}": each for n, each in learning.references.items()},
    }
    for setting, names in named.items():
        for name in names:
            if is_main and name not in model.features:
                raise InputError(f"learning.{setting}: {name!r} is not a feature; {suggestion(name, model.features)}")
    for name in learning.references.keys() & model.class_names:
        raise InputError(f"learning.references: {name!r} is a class; give the reference object a label of its own")


def _front_end_on_line(
    trained: FrontEnd | None, given: FrontEnd | None, corrections: dict[str, Channel]
) -> FrontEnd | None:
    if given is None and not corrections:
        return trained
    return (trained or FrontEnd()).on_line(given or FrontEnd()).with_channels(corrections)
