"""The one way in which a pipeline is run without a service. `table_runner` and `journal_runner` supply its log."""

import logging
from collections.abc import Callable, Mapping

from beltwise.configs.line import LineSettings
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.online.settings import Learning
from beltwise.stream.evaluation.decided import Decided, places
from beltwise.stream.log import Entry
from beltwise.stream.outputs import Decisions, Event, Refusal
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline

log = logging.getLogger("beltwise")


def frozen_pipeline(models: Mapping[str, Model], settings: LineSettings, frames_kept: int = 1) -> Pipeline:
    """One that learns nothing, follows no drift and has no deadline. `models` are by context."""
    learning = Learning(enabled=False, adaptive=False, alarms=False, wait_frames=frames_kept)
    return Pipeline.of(models, settings.model_copy(update={"learning": learning, "deadline": None}))


class Runner:
    """Attributes: listeners: Each is called with every event."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.listeners: list[Callable[[Event], None]] = []

    @property
    def rule(self) -> Rule:
        return self.pipeline.layout.plans[MAIN].rule

    @property
    def rules(self) -> dict[str, Rule]:
        """The main context's, and those of the contexts with their own policy or model. Others decide as the main."""
        return {
            name: plan.rule
            for name, plan in self.pipeline.layout.plans.items()
            if name == MAIN or plan.model_name != MAIN or self.pipeline.settings.contexts[name].policy
        }

    @property
    def classes(self) -> list[str]:
        """Of all the `rules`."""
        return list(dict.fromkeys(name for rule in self.rules.values() for name in rule.classes))

    def process(self, entries: list[Entry]) -> list[Decisions]:
        batches = []
        for output in self.pipeline.process(entries):
            if isinstance(output, Decisions):
                batches.append(output)
            elif isinstance(output, Event):
                for listener in self.listeners:
                    listener(output)
            else:
                self._on_refusal(entries[output.entry], output)
        return batches

    def by_rule(self, decided: Decided) -> dict[str, Decided]:
        """The rows that each of the `rules` decided, with scores for its own classes."""
        if len(rules := self.rules) == 1:
            return {MAIN: decided}
        which = places(decided.context, list(rules)).clip(0)  # the main rule is the first
        return {name: decided[which == at].with_classes(rule.classes) for at, (name, rule) in enumerate(rules.items())}

    def log_cautions(self) -> None:
        for plan in self.pipeline.layout.plans.values():
            if plan.rule.caution:
                log.warning("%s", plan.rule.caution)

    def _on_refusal(self, entry: Entry, refusal: Refusal) -> None:
        raise InputError(refusal.message)
