"""What a change of settings or models alters, in words, for the record."""

import json
from collections.abc import Iterator
from typing import Any

from beltwise.stream.log import Configure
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


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", f"{value:.15g}" if type(value) is float else json.dumps(value, ensure_ascii=False)
