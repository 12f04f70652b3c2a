"""Settings that only training or a restart can change. A config that changes one must not seem to take effect."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from beltwise.cli.terminal import log
from beltwise.configs.schema import Config
from beltwise.configs.service import Serving
from beltwise.detectors.archive import replacing
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.training.recovering import trained_with
from beltwise.stream.clients.control import status_of

_STARTED_WITH = "started-with.json"
_RETRAIN = "train anew with this config and give that model, or remove the setting"


def require_runnable(config: Config, model: Model) -> None:
    """Options of `train` may have overridden the rest of `training`, but none sets the rate of novelty."""
    for name, difference in _differences(config, trained_with(model)).items():
        if name == "novelty_rate":
            raise InputError(f"{difference}; {_RETRAIN}")
        log.warning("%s, and runs as it was trained.", difference)


def note_start(config: Config, service: Serving, model: Model) -> None:
    """Keeps, for `apply`, what the config said and what the options of `run` made of that."""
    in_force = config.model_copy(update={"service": service})
    values = [_read_at_start(each, model.is_blank) for each in (config, in_force)]
    with replacing(service.state / _STARTED_WITH) as draft:
        draft.write_text(json.dumps({name: [each[name] for each in values] for name in values[0]}), encoding="utf-8")


def require_applicable(config: Config, model: Model | None, state: Path) -> None:
    """`model` is the new main one, if any. What the config does not state is taken as unchanged."""
    trained = trained_with(model) if model else status_of(state)["trained_with"]
    if differences := _differences(config, trained):
        raise InputError(f"{', and '.join(differences.values())}. Nothing was applied; {_RETRAIN}")
    record = state / _STARTED_WITH
    started = json.loads(record.read_text(encoding="utf-8")) if record.exists() else {}
    stated = {f"{table}.{name}" for table in ("service", "data") for name in getattr(config, table).given}
    wanted = {
        name: value for name, value in _read_at_start(config, "data.features" in started).items() if name in stated
    }
    if changed := [name for name, value in wanted.items() if value not in started.get(name, [value])]:
        raise InputError(
            f"a running line cannot change {listing(changed)}. Nothing was applied; restart it with this config, "
            "or take that change back"
        )
    unchecked = [name for name in wanted if name not in started]
    unchecked += [] if model else [f"training.{name}" for name in sorted(config.training.given) if name not in trained]
    if unchecked:
        log.warning("Not applied, since only `train` or a restart reads them: %s.", listing(unchecked))


def _differences(config: Config, trained: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each stated setting that the model was not trained with."""
    return {
        name: f"training.{name} is {value!r}, but the model was trained "
        + ("without it" if trained[name] is None else f"with {trained[name]!r}")
        for name, value in sorted(config.training.given.items())
        if name in trained and not _is_same(value, trained[name])
    }


def _is_same(stated: Any, trained: Any) -> bool:
    if isinstance(stated, list):
        return set(map(str.casefold, stated)) == set(map(str.casefold, trained))  # as a table matches its columns
    return math.isclose(stated, trained, rel_tol=1e-6) if isinstance(stated, float) else bool(stated == trained)


def _read_at_start(config: Config, is_from_nothing: bool) -> dict[str, Any]:
    """Not the state folder, by which `apply` has found the line already."""
    dumped = config.service.model_dump(exclude={"state"})
    service = json.loads(json.dumps(dumped, default=lambda path: str(path.resolve())))  # whatever the current folder
    values = {f"service.{name}": value for name, value in service.items()}
    return values | {"data.features": config.data.features} if is_from_nothing else values
