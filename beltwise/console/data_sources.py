"""What the console tunes on when there is no line: a labelled recording with its frames, or a file of scores."""

from collections.abc import Mapping

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import as_likelihood_ratios
from beltwise.detectors.model import Model
from beltwise.stream.datasets.parts import naming
from beltwise.stream.evaluation.decided import Decided, Fate, places
from beltwise.stream.evaluation.faults import as_two_classes, judges_items
from beltwise.stream.evaluation.score_files import ScoreFile
from beltwise.stream.evaluation.scored import Scored, require_classes, unlabelled_notes
from beltwise.stream.evaluation.table_runner import TableRunner
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Table


def scored_recording(models: Mapping[str, Model], config: Config, table: Table) -> Scored:
    """Of the items that the main model and policy decide. A cap on a model without a certificate is set on them."""
    length = sum(map(len, table.chunks()))
    runner = TableRunner(models, config.line, config.data, frames_kept=length + 1)
    runner.log_cautions()
    classes, is_detector = runner.rule.classes, judges_items(runner.pipeline.layout.plans[MAIN])
    if not is_detector:
        require_classes(classes)
    table.require(config.data.label)
    if not length:
        raise InputError(f"{table.name}: it has no rows; give some items")
    parts = runner.by_rule(Decided.joined(runner.true_items(table)))
    rows = parts.pop(MAIN)
    notes = [
        f"Left out {len(part):,} items of the context {name!r}, which has its own policy or model."
        for name, part in parts.items()
        if len(part)
    ]
    if is_detector:
        with naming(table.name):
            return _of_detector(rows, runner.pipeline.model, runner.rule, notes)
    if not ((truth := places(rows.label, classes)) >= 0).any():
        whose = " of the main context" * bool(notes)
        raise InputError(f"{table.name}: no item{whose} has a label among {listing(classes)}; check the label column")
    model = runner.pipeline.model
    found = (truth >= 0) & (rows.fate == Fate.FOUND)
    certificate = model.certificate or Certificate(truth[found], *rows[found].evidence)
    notes += unlabelled_notes(rows)
    return Scored(rows, model.shares, None, certificate, model, runner.pipeline.frames_of, notes=tuple(notes))


def _of_detector(rows: Decided, model: Model, rule: Rule, notes: list[str]) -> Scored:
    """Its anomaly scores are fitted to the labels, as those of a file are."""
    rows, on_labels = as_two_classes(rows, model, rule)
    truth, scores = places(rows.label, rows.classes), rows.scores[:, 1].copy()
    found = (truth >= 0) & (rows.fate == Fate.FOUND)
    trials = Trials(scores[found], truth[found] == 1)
    if not trials.has_both:
        raise InputError("a threshold needs both good and faulty items; add some of each")
    rows.scores[:, 1] = as_likelihood_ratios(scores, trials)
    on_limit = (
        f"The model's own limit is {model.novelty.limit:.4g}, and costs do not move it. To run at a threshold from "
        "here, train with its share of false alarms as training.novelty_rate, or set a cap and certify the model."
    )
    return Scored(
        rows,
        np.bincount(truth[found]) / found.sum(),
        certificate=Certificate(truth[found], *rows[found].evidence),
        raw_scores=scores,
        notes=(on_labels, on_limit, *notes, *unlabelled_notes(rows)),
    )


def scored_file(file: ScoreFile, name: str, calibrated: bool) -> Scored:
    """Unless they are `calibrated`, the scores are fitted to the labels."""
    trials = Trials(file.scores, file.is_target, file.weights)
    if not trials.has_both:
        raise InputError(f"{name}: all its items are of one class; a threshold needs targets and others")
    ratios = np.clip(file.scores, -1e100, 1e100) if calibrated else as_likelihood_ratios(file.scores, trials)
    truth = file.is_target.astype(np.int64)
    scores = np.column_stack([np.zeros(len(ratios)), ratios])
    rows = Decided.filled(
        file.names, scores, source="row", item=file.rows + 1, label=np.array(file.names, object)[truth]
    )
    shares = np.array([trials.others.total, trials.targets.total])
    return Scored(
        rows,
        shares / shares.sum(),
        file.weights,
        certificate=Certificate(truth, *rows.evidence) if file.weights is None else None,
        raw_scores=None if calibrated else file.scores,
        notes=file.notes,
    )
