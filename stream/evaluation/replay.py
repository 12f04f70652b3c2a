"""Replaying many tables or journals. Each is a task, and its changes wait on disk until all are done."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Values
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import chains
from beltwise.stream.datasets.spool import spooled, spooling
from beltwise.stream.evaluation.comparison import CHANGE_COLUMNS, NEW, OLD, RUNS, Changes, Comparison, Difference
from beltwise.stream.evaluation.decided import Decided
from beltwise.stream.evaluation.journal_runner import JournalRunner
from beltwise.stream.evaluation.table_runner import RunSetup, require_few_labels
from beltwise.stream.log import Configure
from beltwise.stream.tables import Tables, open_writer
from beltwise.stream.tables.many import File, open_files, title_of


class TableReplay(NamedTuple):
    files: Sequence[File]
    setups: tuple[RunSetup, RunSetup]

    @property
    def name(self) -> str:
        return title_of([file.name for file in self.files])

    def pieces(self, difference: Difference) -> Generator[tuple[int, Decided], None, None]:
        """Each time from the run that is behind."""
        old, new = runners = [setup.runner() for setup in self.setups]
        with open_files(self.files) as table:
            playing = {run: while_wanted(runners[run].play(table)) for run in RUNS}
            with closing(playing[OLD]), closing(playing[NEW]):
                while playing:
                    run = min(playing, key=lambda run: runners[run].rows)
                    if (piece := next(playing[run], None)) is None:
                        del playing[run]
                    else:
                        yield run, piece
                    require_few_labels((label for _, label, _ in difference.counts[run]), table.name)
        difference.rules = old.rules, new.rules
        difference.same_contexts = old.rules.keys() == new.rules.keys() or not new.segmented_contexts


class JournalReplay(NamedTuple):
    folder: Path
    name: str
    packed_change: bytes

    def pieces(self, difference: Difference) -> Generator[tuple[int, Decided], None, None]:
        old = JournalRunner(self.folder)
        yield OLD, old.play()
        new = JournalRunner(self.folder, unpack(self.packed_change, Configure))
        yield NEW, new.play(until=old.position)  # the line may have gone on meanwhile
        difference.rules = old.rules, new.rules


Replayed: TypeAlias = tuple[dict[str, Any], dict[str, Values]]
"""The figures, and the first of the changes."""


def replay_tables(
    table: Tables, old: RunSetup, new: RunSetup, executor: Executor, listed: int, output: Path | None
) -> Replayed:
    """`listed` is how many changes to return. `output` gets all of them."""
    runners = old.runner(), new.runner()
    runners[NEW].log_cautions()
    linked = chains(table.files, runners[OLD].ids or runners[NEW].ids, executor)
    replays = [TableReplay(files, (old, new)) for files in linked]
    comparison, changes = _compared(replays, len(table.files) > 1, executor, listed, output)
    costs = [comparison.cost(run) for run in RUNS]
    if np.isnan(costs).all():
        return comparison.figures(*costs), changes
    # Items that were missed, split or made up must be charged too.
    contexts = [set(runner.pipeline.layout.plans) for runner in runners]
    segmented = runners[OLD].segmented_contexts | runners[NEW].segmented_contexts
    by_event = segmented if comparison.same_cuts else contexts[OLD] | contexts[NEW]
    for run, setup in enumerate((old, new)):
        costs[run] = np.nan_to_num(comparison.cost(run, without=by_event))
        charging = runners[NEW if comparison.shares_losses else run]
        if rules := {name: charging.rules.get(name, charging.rule) for name in by_event & contexts[run]}:
            costs[run] += sum(executor(_cost_by_event, linked, repeat(setup), repeat(rules)))
    return comparison.figures(*costs), changes


def replay_journals(
    folders: Sequence[Path], change: Configure, executor: Executor, listed: int, output: Path | None
) -> Replayed:
    """A journal does not say where the true items lay, so runs that cut them differently have no total cost."""
    replays = [JournalReplay(folder.resolve(), str(folder), pack(change)) for folder in folders]
    if len({each.folder for each in replays}) < len(replays):
        raise InputError("a state folder is given twice, so its items would count twice; name it once")
    comparison, changes = _compared(replays, len(folders) > 1, executor, listed, output)
    costs = [comparison.cost(run) if comparison.same_cuts else np.nan for run in RUNS]
    return comparison.figures(*costs), changes


def _compared(
    replays: Sequence[TableReplay | JournalReplay], named: bool, executor: Executor, listed: int, output: Path | None
) -> tuple[Comparison, dict[str, Values]]:
    """If `named`, each change says which recording it is of."""
    with ExitStack() as stack:
        spools: Sequence[Path | None] = [None] * len(replays)
        if output:  # beside it, since the temporary folder is this machine's own
            writer = stack.enter_context(open_writer(output))
            scratch = stack.enter_context(TemporaryDirectory(prefix=".beltwise-", dir=output.resolve().parent))
            spools = [Path(scratch, str(number)) for number in range(len(replays))]
        differences, firsts = [], []
        for difference, first in executor(_replay, replays, spools, repeat(listed)):
            differences.append(difference)
            firsts.append({name: column[:listed] for name, column in first.items()})
            listed -= len(firsts[-1]["item"])
        comparison = Comparison(differences)

        def charged(number: int, changes: Changes) -> dict[str, Values]:
            file = {"file": [replays[number].name] * len(changes["item"])} if named else {}
            return comparison.charged(differences[number], file | changes)

        for number, spool in enumerate(spools):
            for changes in spooled(spool, Changes) if spool else ():
                writer.write(charged(number, changes))
    tables = [charged(number, first) for number, first in enumerate(firsts)]
    return comparison, {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _replay(replay: TableReplay | JournalReplay, spool: Path | None, listed: int) -> tuple[Difference, Changes]:
    """One task. It returns the first changes, and spools all."""
    if spool and not spool.parent.is_dir():
        raise InputError(f"a worker cannot see {spool.parent.parent}; write -o to a folder that all machines share")
    difference = Difference()
    first: Changes = {name: [] for name in CHANGE_COLUMNS}
    with closing(replay.pieces(difference)) as pieces:
        changes = difference.changes(pieces)
        for some in spooling(changes, spool) if spool else changes:
            for name, column in first.items():
                column += some[name][: listed - len(column)]
    return difference, first


def _cost_by_event(files: Sequence[File], setup: RunSetup, rules: dict[str, Rule]) -> float:
    with open_files(files) as table:
        return setup.runner().events(table, rules).cost if table.find(setup.config.data.label) else 0.0
