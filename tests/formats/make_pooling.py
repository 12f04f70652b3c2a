"""Writes the stored examples of a pooling line: run it with the release that wrote them."""

from contextlib import closing
from pathlib import Path

from beltwise.stream.core import fleet

import beltwise
from beltwise.configs.service import Serving
from beltwise.detectors.archive import pack
from beltwise.plant.launch import LAUNCH_FORMAT, Launch
from beltwise.stream.log import Pooling
from beltwise.stream.service.journalling.journal import SNAPSHOT_FORMAT, Journal

FOLDER = Path(__file__).parent / "format-1"

model, state = beltwise.load(FOLDER / "line.model"), FOLDER / "pooling"
own, peer = (beltwise.Pipeline(model, learning={"peers": ["a", "b"], "wait_frames": 16}) for _ in range(2))
for name, line in (("a", peer), ("b", own)):
    line.label(line.push([3.0, 3.0], name)[0]["item"], "grenade", name)
state.mkdir()
with closing(Journal(state, writable=True)) as journal:
    SNAPSHOT_FORMAT.write(journal.snapshot_path(journal.end), own.save())
    journal.commit(pack([Pooling({"a": fleet.offered(peer.state)})]), [], {})
LAUNCH_FORMAT.write(state / "launch", pack(Launch({"": model}, own.settings, Serving(listen="5555"))))
