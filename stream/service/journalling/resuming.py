"""Going on from a state folder."""

import logging
import zlib

from beltwise.detectors.archive import pack
from beltwise.detectors.errors import InputError, listing
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.log import Configure
from beltwise.stream.service.delivery.outbox import Marks
from beltwise.stream.service.journalling.journal import SNAPSHOT_FORMAT, Journal

_log = logging.getLogger("beltwise")


def resume(journal: Journal, launched: Pipeline, marks: Marks) -> tuple[Pipeline, list[Configure]]:
    """The stored pipeline, and the change to it if the service was launched with other settings or models than last
    time. What is launched unchanged does not undo what was learnt or applied since."""
    given = {"settings": launched.settings, **{f"model {name}": model for name, model in launched.models.items()}}
    prints = {f"launched {name}": zlib.crc32(pack(value)) for name, value in given.items()}
    changed = {name for name in given if marks.values.get(f"launched {name}") != prints[f"launched {name}"]}
    for name, value in prints.items():
        marks.set(name, value)
    if any(point > journal.end for point in journal.snapshots()):
        raise InputError(f"{journal.folder}: its journal is older than its snapshots; {SNAPSHOT_FORMAT.remedy}")
    if journal.end.position == 0:  # nothing has happened yet, so a start that failed leaves no trace
        journal.snapshot_path(journal.end).unlink(missing_ok=True)
        return launched, []
    pipeline = journal.recover()
    if not changed:
        _log.info("Resuming from %s with model %s.", journal.folder, pipeline.model.version)
        return pipeline, []
    if set(pipeline.channels).isdisjoint(launched.channels):
        message = "%s is of a line whose frames held %s. If this is another line, stop it and give it its own --state."
        _log.warning(message, journal.folder, listing(pipeline.channels))
    _log.info("Resuming from %s, with new %s.", journal.folder, " and ".join(sorted(map(str.strip, changed))))
    models = {
        name: model
        for name, model in launched.models.items()
        if f"model {name}" in changed or name not in pipeline.models
    }
    # Settings that were applied to the old model need not suit a new one.
    return pipeline, [Configure(launched.settings, models)]
