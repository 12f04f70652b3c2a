"""Outputs on their way to those who read them."""

import secrets
from bisect import bisect_right
from operator import attrgetter

from beltwise.stream.outputs import Event
from beltwise.stream.service.journalling.journal import Journal, Record
from beltwise.stream.service.journalling.marks import Marks

_RECORD_BYTES = 2000
"""About the memory that a record's objects take, beside its arrays."""
_RECORDS_READ_AHEAD = 8
_STOP = attrgetter("stop")


def _bytes(record: Record) -> int:
    """About what it takes in memory, as arrays and packed."""
    output = record.output
    if isinstance(output, Event):
        return _RECORD_BYTES
    stamps = sum(column is not None for column in (output.key, output.time, output.position))
    return _RECORD_BYTES + 2 * (2 * output.posterior.nbytes + output.risk.nbytes + 40 * (1 + stamps) * len(output))


class Outbox:
    """The newest records are in memory. With a journal, older ones are read back from it.

    Attributes:
        stream: Tells this numbering of outputs from that of another state folder, or of a run without a journal.
        end: The number that the next output will get.
    """

    def __init__(self, journal: Journal | None, limit_bytes: float) -> None:
        self._journal, self._limit = journal, limit_bytes
        self.marks = Marks(journal.marks() if journal else {})
        self.stream = self.marks.values.get("stream", 0)
        if not self.stream:
            self.begin_stream()
        self.end = journal.end.outputs if journal else 0
        self._records: list[Record] = []
        self._read_back: list[Record] = []
        self._sized = self._bytes = 0

    @property
    def is_full(self) -> bool:
        return self._bytes > self._limit

    def begin_stream(self) -> None:
        self.stream = secrets.randbits(52) + 1
        self.marks.set("stream", self.stream)

    def add(self, records: list[Record]) -> None:
        if records:
            self._records += records
            self.end = records[-1].stop

    def at(self, number: int) -> Record | None:
        """The outputs from `number` to the end of their record or, if it is gone, the oldest that are left."""
        if number >= self.end:
            return None
        records = self._records
        if records and records[-1].start == number:
            return records[-1]
        if self._journal and not (records and records[0].start <= number):
            if not (self._read_back and self._read_back[0].start <= number < self._read_back[-1].stop):
                self._read_back = list(self._journal.records(number, _RECORDS_READ_AHEAD))
            records = self._read_back
        if not records:
            return None
        record = records[bisect_right(records, number, key=_STOP)]
        if record.start >= number or isinstance(record.output, Event):
            return record
        return Record(number, record.stop, record.output[number - record.start :])

    def oldest_from(self, number: int) -> int:
        record = self.at(number)
        return record.start if record else self.end

    def release(self, wanted: int, needed: int) -> None:
        """Let go of outputs before `wanted`; and, when memory is short, of those before `needed` or in the journal."""
        # They are sized only now, and only if they have to wait, since most are sent at once.
        if not self._records or self._records[-1].stop <= wanted:
            self._records, self._sized, self._bytes = [], 0, 0
            return
        self._bytes += sum(map(_bytes, self._records[self._sized :]))
        count = 0
        for record in self._records:
            if record.stop > wanted and not (self.is_full and (self._journal or record.stop <= needed)):
                break
            self._bytes -= _bytes(record)
            count += 1
        del self._records[:count]
        self._sized = len(self._records)
