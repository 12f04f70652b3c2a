"""Cross-validation of a raw feed. Each fold is trained whole, and what it left out goes through the pipeline."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Bools, Ints, Values
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.fitting import Progress
from beltwise.stream.datasets.parts import naming
from beltwise.stream.datasets.raw import is_raw_feed
from beltwise.stream.evaluation.figures import Summary
from beltwise.stream.evaluation.items import Fate, Scored, places, require_classes
from beltwise.stream.evaluation.playback import Labelled
from beltwise.stream.evaluation.summary import of_contexts
from beltwise.stream.evaluation.true_items import TrueItemPlayback
from beltwise.stream.events import EventScore
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.scoring import Scorer
from beltwise.stream.tables import Chunk, Table
from beltwise.stream.tables.table import FirstCells
from beltwise.stream.training.files import roles_in
from beltwise.stream.training.in_memory import fit

_LEEWAY = 0.1
"""How far a cut may move, as a share of a fold, so as not to cut an item."""


def needs_a_pipeline(config: Config) -> bool:
    """Whether items have to be found before they can be held out, or the main policy is not for all of them."""
    is_cut = config.segmenter and config.segmenter.kind not in ("frame", "key")
    has_rivals = config.data.context and any(each.policy or each.model for each in config.contexts.values())
    return bool(is_raw_feed(config) or is_cut or has_rivals)


def cross_validated_feed(
    table: Table, folds: int, config: Config, progress: Progress, target: str | None
) -> dict[str, Summary]:
    pieces, models = list[Labelled](), list[Model]()
    for model, held in _folds(table, folds, config, progress):
        require_classes(model.class_names)
        if models and model.class_names != models[0].class_names:
            raise InputError(f"{table.name}: some class occurs in just one fold; record more of it, or use fewer folds")
        models.append(model)
        playback = TrueItemPlayback({MAIN: model}, config, quiet=True)
        pieces += playback.play(held)
    classes, shares = model.class_names, np.mean([model.shares for model in models], axis=0)
    whole, parts, rules = Labelled.joined(pieces), {}, {}
    if not (places(whole.labels, classes) >= 0).any():
        raise InputError(f"{table.name}: no labelled item was found in any fold; check the segmenter")
    for name, (decided, labels) in playback.by_rule(whole).items():
        if len(truth := places(labels, classes)):
            unlabelled = ((truth < 0) & (decided.fate != Fate.SPARE)).sum()
            scored = Scored(
                classes,
                shares,
                decided.evidence,
                truth,
                decided.source,
                decided.item,
                certificate=model.certificate,
                notes=(f"Left out {unlabelled:,} items, for no label that the model knows.",) if unlabelled else (),
                fate=decided.fate,
            )
            parts[name], rules[name] = (scored, decided.action), scored.rule(playback.rules[name].policy)
    return of_contexts(parts, rules, target)


def cross_validated_events(table: Table, folds: int, config: Config, progress: Progress) -> EventScore:
    first, *rest = (
        Scorer(model, config.line, config.data, quiet=True).events(held)
        for model, held in _folds(table, folds, config, progress)
    )
    return sum(rest, first)


def _folds(table: Table, folds: int, config: Config, progress: Progress) -> Iterator[tuple[Model, Table]]:
    if own_models := [name for name, context in config.contexts.items() if context.model]:
        raise InputError(f"folds train one model, and contexts.{own_models[0]} has its own; give MODEL before the data")
    roles, features = roles_in(table, config, all_good=False, has_outside_labels=False)
    X, y, given = roles.arguments(table.read(roles.numbers, roles.texts))
    assert y is not None
    filled = {}
    if column := config.data.context:
        filled[column] = given["context"] = _carried_on(given["context"], given.get("groups"))
    options: dict[str, Any] = config.training.model_dump(exclude_unset=True) | {"discrete": list(roles.discrete)}
    options |= {"front_end": config.front_end, "segmenter": config.segmenter, "contexts": config.contexts}
    fold = _by_group(given["groups"], folds) if "groups" in given else np.zeros(len(y), np.int64)
    if not fold.any():
        fold = _by_stretch(ranked(given.get("items", y), "items")[1], folds)
        given = {"seq": np.arange(len(y))} | given  # so that nothing spans the stretch that is held out
    if len(numbers := np.unique(fold)) < 2:
        raise InputError(f"{table.name}: there are too few rows to hold any out; add more")
    for done, number in enumerate(numbers, 1):
        known = fold != number
        own = {role: column[known] for role, column in given.items()} | options
        with naming(table.name):
            frames = {name: column[known] for name, column in X.items()}
            model = fit(frames, y[known], features=features, policy=config.policy, **own)
        yield model, _Rows(table, ~known, filled)
        progress(done, len(numbers))


def _carried_on(contexts: Values, groups: Values | None) -> Values:
    """A context holds for its source until another is named, which may be in an earlier fold."""
    source = 0 if groups is None else ranked(groups, "groups")[1]
    rows = pl.DataFrame({"context": pl.Series(contexts.tolist(), dtype=pl.String)}).with_columns(source=source)
    return rows.select(pl.col("context").forward_fill().over("source")).to_series().to_numpy()


def _by_group(groups: Values, folds: int) -> Ints:
    """Whole recordings, neighbours together."""
    _, firsts, group = np.unique(ranked(groups, "groups")[1], return_index=True, return_inverse=True)
    fold: Ints = firsts.argsort().argsort()[group] * min(folds, len(firsts)) // max(len(firsts), 1)
    return fold


def _by_stretch(ids: Ints, folds: int) -> Ints:
    """Stretches of about equal length, which end where `ids` change if they do so nearby."""
    fold, changes = np.zeros(len(ids), np.int64), runs(ids, len(ids))
    for cut in np.arange(1, folds) * len(ids) // folds:
        nearest = changes[abs(changes - cut).argmin()]
        fold[nearest if abs(nearest - cut) <= _LEEWAY * len(ids) / folds else cut :] += 1
    return fold


class _Rows(Table):
    """Some rows of another table, in which the `texts` replace whole columns."""

    def __init__(self, table: Table, chosen: Bools, texts: dict[str, Values]) -> None:
        self.name, self.columns, self._table, self._chosen = table.name, table.columns, table, chosen
        self._texts = texts

    def chunks(self, numbers: Sequence[str] = (), texts: Sequence[str] = ()) -> Iterator[Chunk]:
        done = 0
        for chunk in self._table.chunks(numbers, texts):
            span, done = slice(done, done + len(chunk)), done + len(chunk)
            replaced = {name: column[span] for name, column in self._texts.items() if name in texts}
            if len(rows := np.flatnonzero(self._chosen[span])):
                yield Chunk(chunk.numbers, chunk.texts | replaced)[rows]

    def first_cells(self, columns: Sequence[str]) -> dict[str, FirstCells]:
        return self._table.first_cells(columns)
