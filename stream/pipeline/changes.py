"""A change of settings or models: what it alters, in words for the record, and in the state."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from beltwise.stream.log import Configure
from beltwise.stream.pipeline.layout import Layout
from beltwise.stream.pipeline.model_state import ModelState
from beltwise.stream.pipeline.state import State


def alterations(state: State, change: Configure) -> list[str]:
    """Ask before it is made."""
    before, after = (
        dict(_leaves(each.model_dump(mode="json"))) for each in (state.settings, change.settings or state.settings)
    )
    said = [
        f"{key}: {before.get(key, 'not set')} to {after.get(key, 'not set')}"
        for key in before | after
        if before.get(key) != after.get(key)
    ]
    for name, model in change.models.items():
        old = state.model_states[name].learner.version if name in state.model_states else "not set"
        said.append(f"{f'contexts.{name}.' * bool(name)}model: {old} to {model.version}")
    return said


def install(state: State, change: Configure, after: Layout, counts: Counter[str]) -> None:
    """A model with the same features keeps the items that wait for labels."""
    state.settings = change.settings or state.settings
    learning = state.settings.learning
    used = {plan.model_name for plan in after.plans.values()}
    earlier = state.model_states
    state.model_states = {name: each for name, each in earlier.items() if name in used}
    for name, model in change.models.items():
        if name in state.model_states and state.model_states[name].learner.model.features == model.features:
            state.model_states[name].install(model, learning)
        else:
            state.model_states[name] = ModelState.of(model, learning)
    for model_state in state.model_states.values():
        model_state.refit(learning)
    for name, model_state in earlier.items():
        if model_state is not state.model_states.get(name):
            counts["items_never_labelled"] += model_state.pending.unlabelled
            state.queued_labels = [each for each in state.queued_labels if each.model_name != name]
    for queued in state.queued_labels:
        queued.is_learnt &= queued.model_name not in change.models


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", f"{value:.15g}" if type(value) is float else json.dumps(value, ensure_ascii=False)
