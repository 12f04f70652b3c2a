"""The later passes of training: each part of the files answers a question in a task of its own."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.passes import Answer, Population, Question
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import Part
from beltwise.stream.datasets.reader import Reading
from beltwise.stream.datasets.spool import spooled, spooling
from beltwise.stream.datasets.survey import Survey


@contextmanager
def population_of(survey: Survey, executor: Executor) -> Iterator[Population]:
    with TemporaryDirectory(prefix="beltwise-") as scratch:
        needed = 8 * survey.rows * (len(survey.reading.roles.channels) + 3)
        yield _InFiles(survey, executor, scratch if 2 * needed < shutil.disk_usage(scratch).free else None)


class _InFiles:
    """Questions and answers travel packed: arrays that a cluster hands over are read-only, and kernels write."""

    def __init__(self, survey: Survey, executor: Executor, scratch: str | None) -> None:
        self._survey, self._executor, self.items = survey, executor, {name: n for name, n in survey.items.items() if n}
        self._copies = [Path(scratch, str(number)) if scratch else None for number in range(len(survey.parts))]

    def ask(self, question: Question) -> Answer:
        parts, chains = zip(*self._survey.parts, strict=True)
        answers = self._executor(
            _answer, parts, chains, self._copies, repeat(self._survey.reading), repeat(pack(question))
        )
        total = _merged(unpack(answer, Answer) for answer in answers if answer)
        assert total is not None
        return total


def _merged(answers: Iterable[Answer]) -> Answer | None:
    total = None
    for answer in answers:
        if total is None:
            total = answer
        else:
            total.merge(answer)
    return total


def _answer(part: Part, chain: int, copy: Path | None, reading: Reading, packed: bytes) -> bytes | None:
    question = unpack(packed, Question)
    batches: Iterator[Examples] = (
        reading.examples(each, question.blank) for each in reading.judged(part, chain) if len(each.items.keys)
    )
    # The first pass to parse a part leaves a binary copy for the rest. On another machine the folder is absent.
    if copy and copy.parent.is_dir():
        batches = spooled(copy, Examples) if copy.exists() else spooling(batches, copy)
    with closing(while_wanted(batches)) as wanted:
        total = _merged(map(question.answer, wanted))
    return total and pack(total)
