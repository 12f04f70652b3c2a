"""Going on from a state folder."""

import logging
import zlib

from beltwise.configs.line import LineSettings
from beltwise.detectors.archive import pack
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.log import Configure, login_name
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.service.journalling.marks import Marks
from beltwise.stream.service.journalling.tally import Tally, place_of

_TABLES = tuple(LineSettings.model_fields)
_log = logging.getLogger("beltwise")


def resume(journal: Journal, launched: Pipeline, marks: Marks, tally: Tally) -> tuple[Pipeline, list[Configure]]:
    """The stored pipeline, and the change to it if the service was launched with other settings or models than last
    time. What is launched unchanged does not undo what was learnt or applied since."""
    given: dict[str, object] = {
        "settings": launched.settings,
        **{f"model {name}": model for name, model in launched.models.items()},
    }
    given |= {f"table {name}": launched.settings.model_dump(mode="json", include={name}) for name in _TABLES}
    prints = {f"launched {name}": zlib.crc32(pack(value)) for name, value in given.items()}
    before = {name: marks.values.get(f"launched {name}") for name in given}
    for name, value in prints.items():
        marks.set(name, value)
    if journal.end.position == 0:  # nothing has happened yet, so a start that failed leaves no trace
        journal.snapshot_path(journal.end).unlink(missing_ok=True)
        return launched, []
    pipeline = tally.replay(journal, place_of(journal.end))
    changed = {name for name in given if before[name] != prints[f"launched {name}"]}
    unedited = [name for name in _TABLES if f"table {name}" not in changed]
    unknown = [name for name in _TABLES if before[f"table {name}"] is None]
    changed -= {f"table {name}" for name in _TABLES}
    for name, model in launched.models.items():  # after a salvage, only the running model shows what was launched
        if before[f"model {name}"] is None and _training_of(pipeline, name) == model.training_id:
            changed.remove(f"model {name}")
    if not changed:
        _log.info("Resuming from %s with model %s.", journal.folder, pipeline.model.version)
        return pipeline, []
    _log.info("Resuming from %s, with new %s.", journal.folder, " and ".join(sorted(map(str.strip, changed))))
    models = {
        name: model
        for name, model in launched.models.items()
        if f"model {name}" in changed or name not in pipeline.models
    }
    differing = [name for name in _TABLES if getattr(pipeline.settings, name) != getattr(launched.settings, name)]
    # Of the settings that were applied to the old model, only the policy is likely to suit a new one.
    kept = [name for name in differing if name in unedited and (name == "policy" or not models)]
    change = Configure(launched.settings.model_copy(update={n: getattr(pipeline.settings, n) for n in kept}), models)
    try:
        pipeline.layout_after(change)
    except InputError:
        change, kept = Configure(launched.settings, models), []
    if kept:
        _log.info("What was applied to %s stays in force, since the config has not changed there.", listing(kept))
    if lost := [name for name in differing if name in (*unedited, *unknown) and name not in kept]:
        _log.warning("The config replaces what was in force for %s; apply that again if it is wanted.", listing(lost))
    if not models and change.settings == pipeline.settings:  # the edits were applied already
        return pipeline, []
    change.by = f"{login_name()}, by a restart"
    return pipeline, [change]


def _training_of(pipeline: Pipeline, context: str) -> str | None:
    model = pipeline.models.get(context)
    return model.training_id if model else None
