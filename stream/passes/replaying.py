"""Replaying many tables or journals. Each is a task, and its changes wait on disk until all are done."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.stream.datasets.executors import Executor, while_wanted
from beltwise.stream.datasets.parts import chains
from beltwise.stream.datasets.spool import spooled, spooling
from beltwise.stream.evaluation.items import rules_of
from beltwise.stream.evaluation.playback import Labelled, Playback, require_few_labels
from beltwise.stream.evaluation.replay import CHANGE_COLUMNS, Changes, Comparison, Difference
from beltwise.stream.evaluation.rerun import Rerun
from beltwise.stream.log import Configure
from beltwise.stream.tables import Table, Tables, open_writer
from beltwise.stream.tables.many import File, open_files, title_of


class Setting(NamedTuple):
    """How one of the two runs decides."""

    packed_models: bytes
    config: Config

    @classmethod
    def of(cls, models: Mapping[str, Model], config: Config) -> "Setting":
        return cls(pack(dict(models)), config)

    @property
    def models(self) -> dict[str, Model]:
        return unpack(self.packed_models, dict[str, Model])


class Replayed(NamedTuple):
    figures: dict[str, Any]
    changes: dict[str, Values]
    """The first of them."""


def replay_tables(
    table: Tables, old: Setting, new: Setting, spread: Executor, listed: int, output: Path | None
) -> Replayed:
    """`listed` is how many changes to return. `output` gets all of them."""
    runs = [Playback(each.models, each.config, quiet=each is old) for each in (old, new)]
    linked = chains(table.files, runs[0].ids or runs[1].ids, spread)
    names = [title_of([file.name for file in files]) for files in linked] if len(table.files) > 1 else None
    comparison, changes = _compared(_of_files, linked, (old, new), names, spread, listed, output)
    costs = [comparison.cost(run) for run in (0, 1)]
    if np.isnan(costs).all():
        return Replayed(comparison.figures(*costs), changes)
    # Items that were missed, split or made up must be charged too.
    plans = [set(run.pipeline.layout.plans) for run in runs]
    by_event = runs[0].segmented_contexts | runs[1].segmented_contexts
    by_event = by_event if comparison.same_cuts else plans[0] | plans[1]
    for run, setting in enumerate((old, new)):
        costs[run] = np.nan_to_num(comparison.cost(run, without=by_event))
        if contexts := by_event & plans[run]:
            charging = new if comparison.shares_losses else setting
            costs[run] += sum(spread(_cost_by_event, linked, repeat(setting), repeat(charging), repeat(contexts)))
    return Replayed(comparison.figures(*costs), changes)


def replay_journals(
    folders: Sequence[Path], change: Configure, spread: Executor, listed: int, output: Path | None
) -> Replayed:
    """A journal does not say where the true items lay, so runs that cut them differently have no total cost."""
    names, paths = list(map(str, folders)) if len(folders) > 1 else None, [each.resolve() for each in folders]
    if len(set(paths)) < len(paths):
        raise InputError("a state folder is given twice, so its items would count twice; name it once")
    comparison, changes = _compared(_of_journal, paths, pack(change), names, spread, listed, output)
    costs = [comparison.cost(run) if comparison.same_cuts else np.nan for run in (0, 1)]
    return Replayed(comparison.figures(*costs), changes)


def _compared(
    task: Callable[..., tuple[Difference, Changes]],
    recordings: Sequence[Any],
    how: object,
    names: Sequence[str] | None,
    spread: Executor,
    listed: int,
    output: Path | None,
) -> tuple[Comparison, dict[str, Values]]:
    """With `names`, each change says which recording it is of."""
    with ExitStack() as stack:
        spools: Sequence[Path | None] = [None] * len(recordings)
        if output:  # beside it, since the temporary folder is this machine's own
            writer = stack.enter_context(open_writer(output))
            scratch = stack.enter_context(TemporaryDirectory(prefix=".beltwise-", dir=output.resolve().parent))
            spools = [Path(scratch, str(number)) for number in range(len(recordings))]
        differences, firsts = [], []
        for difference, first in spread(task, recordings, repeat(how), spools, repeat(listed)):
            differences.append(difference)
            firsts.append({name: column[:listed] for name, column in first.items()})
            listed -= len(firsts[-1]["item"])
        comparison = Comparison(differences)

        def charged(number: int, changes: Changes) -> dict[str, Values]:
            named = {"file": [names[number]] * len(changes["item"])} if names else {}
            return comparison.charged(differences[number], named | changes)

        for number, spool in enumerate(spools):
            for changes in spooled(spool, Changes) if spool else ():
                writer.write(charged(number, changes))
    tables = [charged(number, first) for number, first in enumerate(firsts)]
    return comparison, {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}


def _of_files(
    files: Sequence[File], settings: Sequence[Setting], spool: Path | None, listed: int
) -> tuple[Difference, Changes]:
    difference, runs = Difference(), [Playback(each.models, each.config, quiet=True) for each in settings]
    with open_files(files) as table:
        first = _kept(difference.changes(_abreast(runs, table, difference)), spool, listed)
    difference.price(runs[0].rules, runs[1].rules)
    difference.same_contexts = runs[0].rules.keys() == runs[1].rules.keys() or not runs[1].segmented_contexts
    return difference, first


def _abreast(runs: Sequence[Playback], table: Table, difference: Difference) -> Iterator[tuple[int, Labelled]]:
    """The pieces of both runs, each time of the one that is behind."""
    playing = {number: while_wanted(run.play(table)) for number, run in enumerate(runs)}
    with closing(playing[0]), closing(playing[1]):
        while playing:
            number = min(playing, key=lambda number: runs[number].rows)
            if piece := next(playing[number], None):
                yield number, piece
            else:
                del playing[number]
            require_few_labels((label for _, label, _ in difference.outcomes[number]), table.name)


def _of_journal(folder: Path, change: bytes, spool: Path | None, listed: int) -> tuple[Difference, Changes]:
    difference, before = Difference(), Rerun(folder)
    after = Rerun(folder, unpack(change, Configure), before.position)
    pieces = enumerate(Labelled(run.decided, run.labels) for run in (before, after))
    first = _kept(difference.changes(pieces), spool, listed)
    difference.price(rules_of(before.pipeline), rules_of(after.pipeline))
    return difference, first


def _kept(pieces: Iterable[Changes], spool: Path | None, listed: int) -> Changes:
    """Returns the first changes, and spools all."""
    if spool and not spool.parent.is_dir():
        raise InputError(f"a worker cannot see {spool.parent.parent}; write -o to a folder that all machines share")
    first: Changes = {name: [] for name in CHANGE_COLUMNS}
    for changes in spooling(pieces, spool) if spool else pieces:
        for name, column in first.items():
            column += changes[name][: listed - len(column)]
    return first


def _cost_by_event(files: Sequence[File], setting: Setting, charging: Setting, contexts: set[str]) -> float:
    """Of the true items of some contexts, decided under one setting and charged by another's losses."""
    run, priced = (Playback(each.models, each.config, quiet=True) for each in (setting, charging))
    rules = {name: priced.rules.get(name, priced.rule) for name in sorted(contexts)}
    with open_files(files) as table:
        return float(run.events(table, rules).summary()["cost"]) if table.find(setting.config.data.label) else 0.0
