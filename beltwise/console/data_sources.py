"""What the console tunes on when there is no line: a labelled recording with its frames, or a file of scores."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from beltwise.configs.schema import Config
from beltwise.console.alarms import ScoreHistory
from beltwise.console.changes import LIMIT, Tunables
from beltwise.console.edits import without_cap
from beltwise.console.saving import stated_in
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import as_likelihood_ratios
from beltwise.detectors.model import Model
from beltwise.stream.datasets.parts import naming
from beltwise.stream.evaluation.decided import Decided, Fate, places
from beltwise.stream.evaluation.faults import as_two_classes, judges_items, limit_of
from beltwise.stream.evaluation.score_files import ScoreFile
from beltwise.stream.evaluation.scored import Scored, require_classes, unlabelled_notes
from beltwise.stream.evaluation.table_runner import TableRunner
from beltwise.stream.pipeline.latest import dials_of
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.tables import Table


@dataclass
class FixedItems:
    """What is in force is what the config `file` says now, or else the `policy` and the `dials` that are given."""

    scored: Scored | None
    policy: Policy
    file: Path | None = None
    dials: dict[str, float] = field(default_factory=dict)
    scores: ScoreHistory = field(default_factory=ScoreHistory)
    has_alarms: bool = False
    is_example: bool = False
    """Its `policy` also stands in for that of a config which has none."""

    def in_force(self) -> tuple[Tunables, str]:
        """With its version."""
        now = stated_in(self.file, self.dials) if self.file else Tunables(self.policy, self.dials)
        if self.is_example and not now.policy.given:
            now = now._replace(policy=self.policy)
        return now, now.version()

    def latest(self) -> tuple[Scored, float | None]:
        """The items and, for a detector of good items, its limit."""
        if self.scored is None:
            raise InputError("an alarm has no costs to weigh; set its sensitivity")
        return self.scored, self.dials.get(LIMIT)


def with_costs(policy: Policy, target: str, limit: float | None) -> Policy:
    """For scores that come with no policy of their own. A detector's limit stands in for its cap."""
    if policy.loss or policy.miss or (policy.is_capped and limit is None):
        return policy
    return without_cap(policy).model_copy(update={"target": target, "miss": 1.0, "false_alarm": 1.0})


def recording(models: Mapping[str, Model], config: Config, table: Table) -> FixedItems:
    scoring = config
    if config.policy.is_capped:  # scores owe nothing to it, so a cap that the model cannot serve yet can still be tried
        scoring = config.model_copy(update={"policy": Policy(target=config.policy.target)})
    runner, model = TableRunner(models, scoring.line, config.data), models[MAIN]
    plan, items = runner.pipeline.layout.plans[MAIN], FixedItems(None, config.policy)
    if plan.segmenting.items_are_faults:
        items.has_alarms = True
        items.scores = ScoreHistory(keeps_all=True)
        items.dials = dials_of(plan, model)
        items.scores.listen_to(runner.pipeline)
        deque(runner.decisions(table), maxlen=0)
    if len(model.labels) > 1 or not items.has_alarms:
        items.scored = scored_recording(models, scoring, table)
    if judges_items(plan):
        items.dials = {LIMIT: limit_of(model, model.rule(config.policy) if model.certificate else plan.rule)}
    return items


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
    rows, on_labels = as_two_classes(rows, model, rule)
    truth = rows.truth
    on_limit = (
        f"The model's own limit is {limit_of(model, rule):.4g}, and costs do not move it. To run at another, train "
        "with the share of false alarms shown here as training.novelty_rate, or apply it to the running line."
    )
    return Scored(
        rows,
        np.bincount(truth[truth >= 0], minlength=2) / (truth >= 0).sum(),
        raw_scores=rows.scores[:, 1],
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
