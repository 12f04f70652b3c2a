"""Changes to a service's pipeline that come from outside the line: a restart, or a control message."""

import logging
import zlib

import msgspec
import numpy as np

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.errors import InputError, listing, suggestion
from beltwise.detectors.model_file import checked
from beltwise.detectors.rows import sealed
from beltwise.stream.core.pipeline import Pipeline
from beltwise.stream.log import Block, Configure, Labelling, Stop
from beltwise.stream.outputs import Refused
from beltwise.stream.service.delivery.outbox import Marks
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.journalling.journal import SNAPSHOT_FORMAT, Journal
from beltwise.stream.service.peers import Peers
from beltwise.stream.wire.protocol import Control

_FRAMES_TO_WARM = 600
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


def admit_control(control: Control, pipeline: Pipeline, receivers: Receivers, peers: Peers) -> list[Configure]:
    """Raises `Refused` for a change that the running line cannot take."""
    if control.forget is not None:
        if control.forget not in receivers.named:
            remedy = suggestion(control.forget, receivers.named) if receivers.named else "there are none"
            raise Refused("controls_refused", f"no receiver is named {control.forget!r}; {remedy}")
        receivers.forget(control.forget)
    if control.configure is None:
        return []
    try:
        change = unpack(control.configure, Configure)
        for model in change.models.values():
            checked(model, "the new model")
        layout = pipeline.plan(change)
        peers.require_reachable((change.settings or pipeline.settings).learning.peers)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise Refused("controls_refused", str(error)) from None
    if (layout.channels, layout.categories) != (pipeline.layout.channels, pipeline.layout.categories):
        raise Refused("controls_refused", "the change alters what a frame holds; restart the service and the senders")
    return [change]


def warm_up(pipeline: Pipeline) -> None:
    """Load or compile every kernel before the first frame has to wait for it."""
    scratch = Pipeline.of(pipeline.models, pipeline.settings)
    frames = np.random.default_rng(0).normal(size=(_FRAMES_TO_WARM, len(scratch.channels)))
    frames[1, 0], frames[::2, -1] = np.nan, 1e6  # a gap, and presence for a gate
    for context, station in scratch.layout.stations.items():
        labels = [
            Labelling(name, context, item) for item in range(40) for name in station.rule.classes[: 1 + (item == 0)]
        ]
        blocks = [
            Block(x, context, context=context, key=[0, 0, *range(len(x) - 2)], end=True)
            for x in (frames, sealed(frames))
        ]
        scratch.state.products[station.product].watcher.has_moved = True  # as after a change of lamp
        scratch.process([blocks[0], *labels, blocks[1], Stop()])
