"""Going on from a state folder."""

import logging
import zlib

from beltwise.detectors.archive import pack
from beltwise.stream.log import Configure
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.service.journalling.marks import Marks

_log = logging.getLogger("beltwise")


def resume(journal: Journal, launched: Pipeline, marks: Marks) -> tuple[Pipeline, list[Configure]]:
    """The stored pipeline, and the change to it if the service was launched with other settings or models than last
    time. What is launched unchanged does not undo what was learnt or applied since."""
    given = {"settings": launched.settings, **{f"model {name}": model for name, model in launched.models.items()}}
    prints = {f"launched {name}": zlib.crc32(pack(value)) for name, value in given.items()}
    before = {name: marks.values.get(f"launched {name}") for name in given}
    for name, value in prints.items():
        marks.set(name, value)
    if journal.end.position == 0:  # nothing has happened yet, so a start that failed leaves no trace
        journal.snapshot_path(journal.end).unlink(missing_ok=True)
        return launched, []
    pipeline = journal.recover()
    changed = {name for name in given if before[name] != prints[f"launched {name}"]}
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
    # Settings that were applied to the old model need not suit a new one.
    return pipeline, [Configure(launched.settings, models)]


def _training_of(pipeline: Pipeline, context: str) -> str | None:
    model = pipeline.models.get(context)
    return model.training_id if model else None
