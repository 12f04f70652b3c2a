"""Leaving out the columns of a table that give its label away. The line would not have them."""

import logging
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.errors import listing
from beltwise.detectors.feed import Feed
from beltwise.detectors.segmenters.kinds import EACH_FRAME
from beltwise.detectors.training.data.reading import MOST_CLASSES, ranked
from beltwise.detectors.training.data.suspects import leaking, some_of_each_class
from beltwise.stream.datasets.executors import while_wanted
from beltwise.stream.tables import Chunk, Table
from beltwise.stream.tables.table import no_rows

log = logging.getLogger("beltwise")


def without_leaks(table: Table, features: Sequence[str], config: Config) -> list[str]:
    """For features that the user did not name. Says which it passes over. If all would go, the data is just easy."""
    feed = Feed(front_end=config.front_end, segmenter=config.segmenter or EACH_FRAME)
    named = set(map(table.find, [*config.training.discrete, *feed.watched]))
    candidates = [name for name in features if name not in named]
    if len(features) < 2 or not candidates or not table.find(config.data.label):
        return list(features)
    no_items = [feed.segmenter.background_label, *feed.segmenter.leave_out]
    leaks = _leaks(table, candidates, config.data.label, config.data.item, no_items)
    if not 0 < len(leaks) < len(features):
        return list(features)
    log.warning(
        "Passed over %s, as the label can be read off it. If the line has it before each item is judged, "
        "--features would take it.",
        listing(leaks),
    )
    return [name for name in features if name not in leaks]


def _leaks(table: Table, names: list[str], label: str, item: str | None, no_items: list[str | None]) -> list[str]:
    """It reads on only while some column is in doubt, as all are in a file that is sorted by class."""
    texts = [label, item] if item else [label]
    sample = no_rows(names, texts)
    leaks: list[str] = []
    with closing(while_wanted(table.chunks(names, texts))) as chunks:
        for chunk in chunks:
            if item:
                ids = chunk.texts[item]
                chunk = chunk[np.flatnonzero(np.append(True, ids[1:] != ids[:-1]))]
            sample = Chunk.joined([sample, chunk])
            classes, truth = ranked(sample.texts[label], "labels")
            if len(classes) > MOST_CLASSES:
                return []
            truth[np.isin(truth, [k for k, name in enumerate(classes) if name in no_items])] = -1
            kept = some_of_each_class(truth)
            sample = sample[kept]
            if (found := leaking(sample.numbers, truth[kept], names)) == []:
                return []
            leaks = found or []
    return leaks
