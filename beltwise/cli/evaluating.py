"""Commands that say what a model, a policy or another detector's scores cost."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import progress_bar
from beltwise.detectors.errors import InputError, listing

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.console.showing.tables import TextTable
    from beltwise.detectors.arrays import Values
    from beltwise.stream.evaluation.items import Scored
    from beltwise.stream.evaluation.recording import Run
    from beltwise.stream.evaluation.summary import Summary
    from beltwise.stream.tables import Table

Target = Annotated[str | None, Option("--target", metavar="CLASS", help="The class to catch.")]
TrialKey = Annotated[Path | None, Option("--key", metavar="FILE", help="The scores' labels, by trial.")]
ScoreColumn = Annotated[str, Option("--score", metavar="COLUMN", help="The scores.")]
WeightColumn = Annotated[str | None, Option("--weight", metavar="COLUMN", help="How many items a row stands for.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option("--html", metavar="FILE", help="Also write a report with charts.")]
_CHANGES_LISTED = 20


def metrics(
    scores: Annotated[str, Argument(metavar="SCORES", help="A table of score and label, or a score file with --key.")],
    target: Target = None,
    prior: Annotated[float, Option(metavar="P", help="The target's share.")] = 0.5,
    miss: Annotated[float, Option(metavar="C", help="The cost of a miss.")] = 1.0,
    false_alarm: Annotated[float, Option(metavar="C", help="The cost of a false alarm.")] = 1.0,
    key: TrialKey = None,
    score: ScoreColumn = "score",
    label: o.LabelColumn = None,
    weight: WeightColumn = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Measure any detector's scores, read as log-likelihood ratios: DCF, EER and Cllr."""
    from beltwise.console.showing import tables
    from beltwise.detectors.decisions.policy import Policy
    from beltwise.detectors.metrics.detection import Stakes
    from beltwise.stream.evaluation.score_files import read_scores
    from beltwise.stream.evaluation.summary import of_scores

    Policy(target="target", prior=prior, miss=miss, false_alarm=false_alarm)
    o.require_apart(report, scores, key)
    file = read_scores(scores, target, key, score, label or "label", weight)
    summary = of_scores(file, Stakes(prior, miss, false_alarm))
    said = (
        f"{summary.figures['targets']:,} targets and {summary.figures['others']:,} others; "
        f"prior {prior:g}, miss {miss:g}, false alarm {false_alarm:g}."
    )
    _show(Path(scores).name, said, summary, tables.of_scores(summary.figures), as_json, report)


def evaluate(
    files: Annotated[list[str], Argument(metavar="[MODEL] DATA", help="A table alone is cross-validated.")],
    config_file: o.ConfigFile = None,
    folds: Annotated[int | None, Option(min=2, max=100, metavar="N", help="Without a model. By default 5.")] = None,
    delay: Annotated[int | None, Option(min=0, metavar="N", help="In order, learning labels N items late.")] = None,
    target: Target = None,
    label: o.LabelColumn = None,
    item: o.ItemColumn = None,
    group: o.GroupColumn = None,
    time: o.TimeColumn = None,
    features: o.FeatureColumns = None,
    ignore: o.IgnoredColumns = None,
    as_json: AsJson = False,
    report: Report = None,
) -> None:
    """Say what a policy costs on labelled items: held out, cross-validated, or in stream order."""
    from beltwise.console.showing import tables
    from beltwise.stream.evaluation.summary import of_decisions
    from beltwise.stream.tables import open_table

    *models, data = files
    if len(models) > 1 or (models and (folds or features or ignore)) or (not models and delay is not None):
        raise InputError("give MODEL DATA, which takes --delay; or DATA alone, which takes --folds and --features")
    require_table(data)
    o.require_apart(report, *files, config_file)
    columns = {"label": label, "item": item, "group": group, "time": time}
    config = configured(config_file, **columns, features=o.listed(features), ignore=o.listed(ignore))
    with open_table(data) as table:
        table.require(config.data.label)
        if models:
            run = run_on(table, Path(models[0]), config, delay)
            scored, actions, rule = run.scored(), run.decided.action, run.rule
            method = "held out" if delay is None else f"in stream order, with labels {delay:,} items late"
        else:
            scored, actions = _cross_validated(table, folds or 5, config)
            rule, method = scored.rule(config.policy), f"cross-validated in {folds or 5} folds"
    summary = of_decisions(scored, actions, rule, target)
    summary.figures["method"] = method
    said = f"{summary.figures['items']:,} items, {method}; {summary.figures['flagged']:,} flagged."
    _show(Path(data).name, said, summary, tables.of_decisions(summary.figures), as_json, report)


def replay(
    files: Annotated[list[str], Argument(metavar="(MODEL DATA | STATE)", help="A recording, or a line's journal.")],
    config_file: o.ConfigFile = None,
    new_model: Annotated[Path | None, Option(metavar="MODEL", help="The model to try.")] = None,
    new_config: Annotated[Path | None, Option(metavar="FILE", help="The policy or segmenter to try.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write every change.")] = None,
    label: o.LabelColumn = None,
    item: o.ItemColumn = None,
    group: o.GroupColumn = None,
    as_json: AsJson = False,
) -> None:
    """Run a recording under another model, policy or segmenter, and list the items whose action changes."""
    from beltwise.configs.schema import read_config
    from beltwise.console.showing import tables
    from beltwise.detectors.model_file import load
    from beltwise.stream.core.layout import MAIN
    from beltwise.stream.evaluation.replay import compare
    from beltwise.stream.evaluation.rerun import Rerun
    from beltwise.stream.evaluation.summary import plain
    from beltwise.stream.log import Configure
    from beltwise.stream.tables import open_table, open_writer

    if new_model is None and new_config is None:
        raise InputError("there is nothing to compare with; give --new-model, --new-config or both")
    o.require_apart(output, *files, config_file, new_model, new_config)
    if len(files) == 2:
        old = configured(config_file, label=label, item=item, group=group)
        new = configured(new_config or config_file, label=label, item=item, group=group)
        new = new if "data" in read_config(new_config).model_fields_set else new.model_copy(update={"data": old.data})
        with open_table(files[1]) as table:
            changes, figures = compare(
                run_on(table, Path(files[0]), old), run_on(table, new_model or Path(files[0]), new)
            )
    elif len(files) == 1 and Path(files[0]).is_dir():
        as_it_was = Rerun(Path(files[0]))
        change = Configure(
            read_config(new_config).line if new_config else None, {MAIN: load(new_model)} if new_model else {}
        )
        changes, figures = compare(as_it_was, Rerun(Path(files[0]), change, as_it_was.position))
    else:
        raise InputError("give a model and its data, or just a line's state folder")
    if output:
        with open_writer(output) as writer:
            writer.write(changes)
    if as_json:
        rows = [dict(zip(changes, row, strict=True)) for row in zip(*changes.values(), strict=True)]
        print(json.dumps(plain(figures | {"changes": rows}), indent=2))
        return
    said = "{changed:,} items change. The runs found {items_before:,} and {items_after:,}.".format_map(figures)
    more = [f"Those are the first {_CHANGES_LISTED}; -o writes all."] * (
        figures["changed"] > _CHANGES_LISTED and not output
    )
    if strangers := figures["uncharged_labels"]:
        more.append(f"Items labelled {listing(strangers)} are not charged, as the policy has no costs for them.")
    _print(said, tables.of_replay(figures, changes, _CHANGES_LISTED), more)


def configured(config_file: Path | None, **columns: str | list[str] | None) -> "Config":
    from beltwise.configs.schema import read_config

    config = read_config(config_file)
    return config.model_copy(update={"data": o.overridden(config.data, **columns)})


def run_on(table: "Table", model: Path, config: "Config", delay: int | None = None, keep_frames: bool = False) -> "Run":
    from beltwise.detectors.model_file import load
    from beltwise.stream.core.layout import MAIN
    from beltwise.stream.evaluation.recording import Run

    return Run({MAIN: load(model), **o.context_models(config)}, config, table, delay, keep_frames)


def _cross_validated(table: "Table", folds: int, config: "Config") -> tuple["Scored", "Values"]:
    from beltwise.stream.evaluation.folds import cross_validate
    from beltwise.stream.passes.columns import Roles, choose_features

    columns, discrete = config.data.model_copy(update={"context": None}), config.training.discrete
    read = Roles(columns, choose_features(table, config.data, discrete), list(map(table.require, discrete)), True)
    X, y, roles = read.arguments(table.read(read.numbers, read.texts))
    assert y is not None
    try:
        with progress_bar("Cross-validating") as progress:
            return cross_validate(X, y, folds, config, progress, **roles)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None


def require_table(data: str) -> None:
    if data.endswith(".model"):
        raise InputError(f"{data} is a model; give a table of labelled items after it")


def _show(
    title: str, said: str, summary: "Summary", tables: list["TextTable"], as_json: bool, report: Path | None
) -> None:
    from beltwise.console.showing.report import write_report
    from beltwise.stream.evaluation.summary import plain

    if report:
        write_report(report, title, said, summary, tables)
    if as_json:
        print(json.dumps(plain(summary.figures), indent=2))
    else:
        _print(said, tables, summary.figures["notes"])


def _print(said: str, tables: list["TextTable"], notes: list[str]) -> None:
    from beltwise.console.showing.tables import aligned

    print(said, *map(aligned, tables), *notes, sep="\n\n")
