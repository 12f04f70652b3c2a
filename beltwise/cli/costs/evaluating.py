"""Commands that say what a model, a policy or another detector's scores cost."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import progress_bar
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.console.showing.tables import Section

Target = Annotated[str | None, Option("--target", metavar="CLASS", help="The class to catch.")]
TrialKey = Annotated[Path | None, Option("--key", metavar="FILE", help="The scores' labels, by trial.")]
ScoreColumn = Annotated[str, Option("--score", metavar="COLUMN", help="The scores.")]
WeightColumn = Annotated[str | None, Option("--weight", metavar="COLUMN", help="How many items a row stands for.")]
AreRatios = Annotated[bool, Option("--llr", help="The SCORES are calibrated log-likelihood ratios.")]
Negate = Annotated[bool, Option("--negate", help="Low scores mean the target, so change their sign.")]
Report = Annotated[Path | None, Option("--html", metavar="FILE", help="Also write a report with charts.")]


def metrics(
    scores: Annotated[str, Argument(metavar="SCORES", help="A table of score and label, or a score file with --key.")],
    target: Target = None,
    prior: Annotated[float, Option(metavar="P", help="The target's share.")] = 0.5,
    miss: Annotated[float, Option(metavar="C", help="The cost of a miss.")] = 1.0,
    false_alarm: Annotated[float, Option(metavar="C", help="The cost of a false alarm.")] = 1.0,
    key: TrialKey = None,
    score: ScoreColumn = "score",
    *,
    columns: Annotated[o.Given, o.table("label")],
    weight: WeightColumn = None,
    negate: Negate = False,
    llr: AreRatios = False,
    as_json: o.AsJson = False,
    report: Report = None,
) -> None:
    """Measure any detector's scores, read as log-likelihood ratios: DCF, EER and Cllr."""
    from beltwise.console.showing import tables
    from beltwise.detectors.metrics.detection import Stakes
    from beltwise.stream.evaluation.score_files import of_scores, read_scores

    if not 0 < prior < 1:
        raise InputError(f"--prior: {prior:g} is not a share; give a number between 0 and 1")
    if not (0 < miss <= 1e100 and 0 < false_alarm <= 1e100):
        raise InputError("a cost is not above 0, or is huge; give --miss and --false-alarm what each error costs")
    o.require_apart(report, scores, key)
    found = read_scores(scores, target, key, score, o.configured(None, columns).data, weight, negate)
    summary = of_scores(found, stakes := Stakes(prior, miss, false_alarm), llr)
    _show(Path(scores).name, summary.figures, [tables.of_scores(summary, stakes)], as_json, report)


def evaluate(
    files: Annotated[list[str], Argument(metavar="[MODEL] DATA...", help="Tables alone are cross-validated.")],
    config_file: o.ConfigFile = None,
    folds: Annotated[int | None, Option(min=2, max=100, metavar="N", help="Without a model. By default 5.")] = None,
    delay: Annotated[int | None, Option(min=0, metavar="N", help="In order, learning labels N items late.")] = None,
    target: Target = None,
    *,
    columns: Annotated[o.Given, o.table("label", "item", "group", "time", "features", "ignore")],
    events: Annotated[bool, Option("--events", help="Cross-validate a feed by event, as `score` prints it.")] = False,
    rate: o.FrameRate = None,
    as_json: o.AsJson = False,
    report: Report = None,
    sample: o.SampleRows = None,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
) -> None:
    """Say what a policy costs on labelled items: held out, cross-validated, or in stream order."""
    from beltwise.console.showing import tables
    from beltwise.stream.evaluation.folds import cross_validated, cross_validated_events
    from beltwise.stream.evaluation.held_out import held_out
    from beltwise.stream.evaluation.summary import pooled
    from beltwise.stream.history.frames import open_frames
    from beltwise.stream.tables.many import expanded, title_of

    model, data = model_and_data(files)
    chooses_features = columns.get("features") or columns.get("ignore")
    if (model and (folds or chooses_features)) or (not model and delay is not None):
        raise InputError("give MODEL DATA, which takes --delay; or DATA alone, which takes --folds and --features")
    if events and (model or report):
        raise InputError("--events takes DATA alone, and writes no report; for a model, use `beltwise score --events`")
    o.require_apart(report, *expanded(files), config_file)
    config = o.configured(config_file, columns)
    models = o.models_of(model, config) if model else None
    with o.spreading(workers, cluster, data) as spread, open_frames(data, config, models, spread) as found:
        table, config, executor = found.table, found.config, found.executor
        table.require(config.data.label)
        if events:
            with progress_bar("Cross-validating") as progress:
                score = cross_validated_events(table, folds or 5, config, progress)
            print(json.dumps(score.summary(rate or found.rate), indent=2))
            return
        if models:
            summaries = held_out(table, models, config, executor, delay=delay, target=target, sample=sample)
            method = "held out" if delay is None else f"in stream order, with labels {delay:,} items late"
        else:
            with progress_bar("Cross-validating") as progress:
                summaries = cross_validated(table, folds or 5, config, executor, progress, target=target, sample=sample)
            method = f"cross-validated in {folds or 5} folds"
    figures, title = pooled(summaries) | {"method": method}, title_of([Path(each).name for each in data])
    _show(title, figures, tables.of_evaluation(figures, summaries), as_json, report)


def model_and_data(files: list[str]) -> tuple[Path | None, list[str]]:
    """The first file, if that is a model, and the others."""
    if _is_model(files[-1]):
        raise InputError(f"{files[-1]} is a model; give a table of labelled items after it")
    return (Path(files[0]), files[1:]) if _is_model(files[0]) else (None, files)


def _is_model(name: str) -> bool:
    from beltwise.detectors.model import MODEL_FORMAT

    if name.endswith(".model") or not Path(name).is_file():
        return name.endswith(".model")
    with Path(name).open("rb") as file:
        return file.read(32).startswith(f"beltwise {MODEL_FORMAT.kind} format".encode())


def _show(title: str, figures: dict[str, Any], sections: list["Section"], as_json: bool, report: Path | None) -> None:
    from beltwise.stream.evaluation.figures import plain

    if report:
        from beltwise.console.showing.report import write_report

        write_report(report, title, sections)
    print(json.dumps(plain(figures), indent=2) if as_json else "\n\n".join(map(str, sections)))
