"""What became of every frame that was acknowledged."""

import json
import zlib
from collections import Counter
from contextlib import closing

from beltwise.detectors.errors import DamageError
from beltwise.stream.log import Configure
from beltwise.stream.outputs import Decisions
from beltwise.stream.service.journalling.journal import Journal
from benchmarks._soak import clients

_COUNTS_OF_FRAMES = ("items", "frames_lost", "frames_before_joining")


def _digest(decision):
    return zlib.crc32(json.dumps(decision).encode())


def _digests(outputs):
    return (_digest(decision) for output in outputs if isinstance(output, Decisions) for decision in output)


class Audit:
    def __init__(self, line):
        self._line = line
        self._stored = {}
        """A digest of each decision that the journal was seen to hold, by the position after it."""
        self._faults = dict.fromkeys(["replay unlike the journal", "recovery unlike the replay"], 0)
        self._faults["restarts that replaced the model"] = 0

    def read_journal(self):
        """While the service is down, and before any harm is done to it."""
        try:
            with closing(Journal(self._line.state)) as journal:
                self._read(journal)
        except DamageError:
            if not self._line.may_be_damaged:
                raise

    def _read(self, journal):
        first = journal.snapshots()[0]
        stored = {}
        for record in journal.records(first.outputs):
            stored.update(enumerate(_digests([record.output]), record.start + 1))
        self._stored |= stored
        pipeline, replayed = journal.restore(first), []
        for entries in journal.turns(first):
            replayed += _digests(pipeline.process(entries))
            changes = [entry for entry in entries if isinstance(entry, Configure)]
            self._faults["restarts that replaced the model"] += sum(bool(change.models) for change in changes)
        if not self._line.may_be_damaged:
            self._faults["replay unlike the journal"] += replayed != list(stored.values())
        self._faults["recovery unlike the replay"] += journal.recover().model.version != pipeline.model.version

    def close(self):
        """Returns the sizes, and the count of each kind of fault."""
        self.read_journal()
        folder, tally = self._line.folder, self._line.tally
        with closing(Journal(self._line.state)) as journal:
            counts, dropped = journal.recover().counts, journal.snapshots()[0].outputs
        blocks = {lane: clients.acknowledged(folder, lane) for lane in (*clients.SENSORS, *clients.THREADS)}
        sent = Counter(key for lane in blocks for number in range(blocks[lane]) for key in clients.keys(lane, number))
        labels = sum(number - clients.LABEL_DELAY for number in blocks.values())

        decided, numbers = Counter(), Counter()
        position = lost = untold = unlike = 0
        for action in clients.actions(folder):
            decision, before, position = action["decision"], position, action["position"][1]
            decided[decision["key"]] += 1
            numbers[decision["source"], decision["item"]] += 1
            lost += action["lost"]
            untold += abs(position - before - 1 - action["lost"] - len(action["events"]))
            # What the size limit dropped was never seen in the journal.
            unlike += self._stored.get(position, _digest(decision) if position <= dropped else 0) != _digest(decision)

        missing, unlearnt = (sent - decided).total(), labels - counts["labels_learnt"]
        was_harmed = bool(tally["files damaged"])
        sizes = {"frames": sent.total(), "labels": labels, "outputs no longer in the journal": dropped}
        sizes["bytes in bulk files at the end"] = sum(path.stat().st_size for path in self._line.state.glob("*.bulk"))
        sizes |= {"decisions lost to damage, and told": min(missing, lost)} if was_harmed else {}
        faults = {
            "frames without a decision, beyond what damage took": max(missing - lost * was_harmed, 0),
            "decisions too many": (decided - sent).total(),
            "item numbers used twice": numbers.total() - len(numbers),
            "outputs skipped without a word": untold,
            "frames in no count, or in two": abs(sent.total() - sum(counts[name] for name in _COUNTS_OF_FRAMES)),
            "labels not learnt just once": max(-unlearnt, 0) if tally["salvages"] else abs(unlearnt),
            "received unlike the journal": unlike,
        }
        return sizes, faults | self._faults
