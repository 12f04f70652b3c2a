"""Commands that say what a model, a policy or another detector's scores cost."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import log, progress_bar
from beltwise.detectors.errors import InputError, listing

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.console.showing.tables import TextTable
    from beltwise.detectors.model import Model
    from beltwise.stream.evaluation.recording import Run
    from beltwise.stream.evaluation.summary import Summary
    from beltwise.stream.tables import Table

Target = Annotated[str | None, Option("--target", metavar="CLASS", help="The class to catch.")]
TrialKey = Annotated[Path | None, Option("--key", metavar="FILE", help="The scores' labels, by trial.")]
ScoreColumn = Annotated[str, Option("--score", metavar="COLUMN", help="The scores.")]
WeightColumn = Annotated[str | None, Option("--weight", metavar="COLUMN", help="How many items a row stands for.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Report = Annotated[Path | None, Option("--html", metavar="FILE", help="Also write a report with charts.")]
_CHANGES_LISTED, _CHANGES_IN_JSON = 20, 100_000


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
    files: Annotated[list[str], Argument(metavar="[MODEL] DATA...", help="Tables alone are cross-validated.")],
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
    events: Annotated[bool, Option("--events", help="Cross-validate a feed by event, as `score` prints it.")] = False,
    rate: o.FrameRate = None,
    as_json: AsJson = False,
    report: Report = None,
    sample: o.SampleRows = None,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
) -> None:
    """Say what a policy costs on labelled items: held out, cross-validated, or in stream order."""
    from beltwise.console.showing import tables
    from beltwise.stream.passes.evaluating import cross_validated, held_out
    from beltwise.stream.passes.feed_folds import cross_validated_events
    from beltwise.stream.tables.many import expanded, open_tables, title_of

    model, data = _model_and_data(files)
    if (model and (folds or features or ignore)) or (not model and delay is not None):
        raise InputError("give MODEL DATA, which takes --delay; or DATA alone, which takes --folds and --features")
    if events and (model or report):
        raise InputError("--events takes DATA alone, and writes no report; for a model, use `beltwise score --events`")
    o.require_apart(report, *expanded(files), config_file)
    columns = {"label": label, "item": item, "group": group, "time": time}
    config = o.configured(config_file, **columns, features=o.listed(features), ignore=o.listed(ignore))
    with o.spreading(workers, cluster, data) as spread, open_tables(data, spread) as table:
        table.require(config.data.label)
        if events:
            with progress_bar("Cross-validating") as progress:
                score = cross_validated_events(table, folds or 5, config, progress)
            print(json.dumps(score.summary(rate), indent=2))
            return
        if model:
            models = _models(model, config)
            summary = held_out(table, models, config, spread, delay=delay, target=target, sample=sample)
            method = "held out" if delay is None else f"in stream order, with labels {delay:,} items late"
        else:
            with progress_bar("Cross-validating") as progress:
                summary = cross_validated(table, folds or 5, config, spread, progress, target=target, sample=sample)
            method = f"cross-validated in {folds or 5} folds"
    summary.figures["method"] = method
    said = f"{summary.figures['items']:,} items, {method}; {summary.figures['flagged']:,} flagged."
    title = title_of([Path(each).name for each in data])
    _show(title, said, summary, tables.of_decisions(summary.figures), as_json, report)


def replay(
    files: Annotated[list[str], Argument(metavar="(MODEL DATA... | STATE...)", help="Recordings, or lines' journals.")],
    config_file: o.ConfigFile = None,
    new_model: Annotated[Path | None, Option(metavar="MODEL", help="The model to try.")] = None,
    new_config: Annotated[Path | None, Option(metavar="FILE", help="The policy or segmenter to try.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write every change.")] = None,
    label: o.LabelColumn = None,
    item: o.ItemColumn = None,
    group: o.GroupColumn = None,
    as_json: AsJson = False,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
) -> None:
    """Run recordings under another model, policy or segmenter, and list the items whose action changes."""
    from beltwise.configs.schema import read_config
    from beltwise.console.showing import tables
    from beltwise.detectors.model_file import load
    from beltwise.stream.core.layout import MAIN
    from beltwise.stream.evaluation.summary import plain
    from beltwise.stream.log import Configure
    from beltwise.stream.passes.replaying import Setting, replay_journals, replay_tables
    from beltwise.stream.tables.many import expanded, open_tables

    if new_model is None and new_config is None:
        raise InputError("there is nothing to compare with; give --new-model, --new-config or both")
    are_journals, listed = all(Path(each).is_dir() for each in files), _CHANGES_IN_JSON if as_json else _CHANGES_LISTED
    if not are_journals and (len(files) < 2 or Path(files[0]).is_dir()):
        raise InputError("give a model and its data, or just the state folders of some lines")
    o.require_apart(output, *(files if are_journals else expanded(files)), config_file, new_model, new_config)
    stated = read_config(new_config) if new_config else None
    with o.spreading(workers, cluster, files) as spread:
        if are_journals:
            change = Configure(stated.line if stated else None, {MAIN: load(new_model)} if new_model else {})
            figures, changes = replay_journals(list(map(Path, files)), change, spread, listed, output)
        else:
            columns, model = {"label": label, "item": item, "group": group}, Path(files[0])
            old = new = o.configured(config_file, **columns)
            if stated:
                data = o.overridden(stated.data, **columns) if "data" in stated.model_fields_set else old.data
                new = stated.model_copy(update={"data": data})
            settings = Setting.of(_models(model, old), old), Setting.of(_models(new_model or model, new), new)
            with open_tables(files[1:], spread) as table:
                figures, changes = replay_tables(table, *settings, spread, listed, output)
    more = [f"Those are the first {listed:,}; -o writes all."] * (figures["changed"] > listed and not output)
    if as_json:
        rows = [dict(zip(changes, row, strict=True)) for row in zip(*changes.values(), strict=True)]
        print(json.dumps(plain(figures | {"changes": rows}), indent=2))
        for line in more:
            log.info("%s", line)
        return
    said = "{changed:,} items change. The runs found {items_before:,} and {items_after:,}.".format_map(figures)
    if strangers := figures["uncharged_labels"]:
        more.append(f"Items labelled {listing(strangers)} are not charged, as the policy has no costs for them.")
    if figures["drops_priors"]:
        more.append("The old policy states priors and the new one does not, so some changes come from that.")
    _print(said, tables.of_replay(figures, changes, listed), more)


def _model_and_data(files: list[str]) -> tuple[Path | None, list[str]]:
    from beltwise.detectors.model import MODEL_FORMAT

    first, is_model = Path(files[0]), files[0].endswith(".model")
    if first.is_file() and not is_model:
        with first.open("rb") as file:
            is_model = file.read(32).startswith(f"beltwise {MODEL_FORMAT.kind} format".encode())
    if is_model and len(files) == 1:
        raise InputError(f"{first} is a model; give a table of labelled items after it")
    require_table(files[-1])
    return (first, files[1:]) if is_model else (None, files)


def _models(model: Path, config: "Config") -> dict[str, "Model"]:
    from beltwise.detectors.model_file import load
    from beltwise.stream.core.layout import MAIN

    return {MAIN: load(model), **o.context_models(config)}


def run_on(table: "Table", model: Path, config: "Config", keep_frames: bool = False) -> "Run":
    from beltwise.stream.evaluation.recording import Run

    return Run(_models(model, config), config, table, keep_frames)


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
