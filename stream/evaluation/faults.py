"""A model of good items against labels: its items as those of two classes, the good and the faulty."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.policy import EJECT, FAULTY, GOOD, PASS, Policy
from beltwise.detectors.decisions.rule import Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.flags import Flag
from beltwise.detectors.metrics.detection import area_under_roc
from beltwise.detectors.model import Model
from beltwise.stream.datasets.columns import GOOD_WORDS
from beltwise.stream.evaluation.decided import Decided, Fate, places
from beltwise.stream.evaluation.figures import Summary
from beltwise.stream.evaluation.scored import Scored, unlabelled_notes
from beltwise.stream.evaluation.summary import of_decisions
from beltwise.stream.pipeline.layout import ContextPlan

_GOOD_LABELS = {*GOOD_WORDS, "0", "0.0", "false"}
_FAULTY_LABELS = {FAULTY, EJECT, "1", "1.0", "true", "nok", "ng", "bad", "fault", "anomaly"}
_TARGET = "policy.target, or as --target for `evaluate`"


def judges_items(plan: ContextPlan) -> bool:
    """Whether the model knows only good items, and decides on each. An alarm decides only on its faults."""
    return plan.rule.classes == (GOOD,) and not plan.segmenting.items_are_faults


def faulty_labels(labels: Iterable[str | None], target: str | None) -> set[str]:
    """All but those that say good. If none does, the `target`, or else those that say faulty."""
    names = {label for label in labels if label is not None}
    if good := {name for name in names if name.casefold() in _GOOD_LABELS} - {target}:
        return names - good
    if target in names:
        return {name for name in names if name == target}
    if names and all(name.casefold() in _FAULTY_LABELS for name in names):
        return names
    raise InputError(
        f"the model knows only good items, and the labels ({listing(sorted(names)) or 'none'}) do not say which are "
        f"faulty; label the good ones {GOOD!r} or 0, or name the faulty ones as {_TARGET}"
    )


def limit_of(model: Model, rule: Rule) -> float:
    """The anomaly score above which an item is rejected: as novel, or under a cap."""
    return float(min(model.novelty.limit, rule.threshold.value if rule.threshold else np.inf))


def as_two_classes(rows: Decided, model: Model, rule: Rule, target: str | None = None) -> tuple[Decided, str]:
    """The rows, with the anomaly score as that of a second class and no flag for novelty; and a note on the labels."""
    faulty = sorted(faulty_labels(set(rows.label.tolist()), target or rule.policy.target))
    classes = GOOD, rule.fault
    label = np.array(classes, object)[(places(rows.label, faulty) >= 0).astype(int)]
    label[~rows.is_labelled] = None
    scores = np.column_stack([np.zeros(len(rows)), _anomaly_scores(model, rows.scores[:, 0])])
    note = f"Items labelled {listing(faulty)} count as faulty." if faulty else "No label says that an item is faulty."
    good, bad = (scores[label == name, 1] for name in classes)
    if len(good) and len(bad) > len(good) and np.median(bad) < np.median(good):  # as when 1 means that it passed
        note += f" They are the commoner and the more usual; if they are good, name the faulty label as {_TARGET}."
    return replace(rows, classes=classes, scores=scores, label=label, flags=rows.flags & ~np.uint8(Flag.NOVEL)), note


def _anomaly_scores(model: Model, log_likelihood: Floats) -> Floats:
    """Decisions carry only the log-likelihood. The two differ by a constant, which any one row shows.

    That is exact for the automatic detector, and for one Gaussian on complete rows.
    """
    row = np.full_like(model.rows_like(np.zeros((1, len(model.features)))), np.nan)
    row[0, model.transform.columns] = model.transform.centre
    scores, anomaly_score, _ = model.assess_rows(row)
    found: Floats = np.nan_to_num(anomaly_score[0], neginf=0.0) + 2 * (scores[0, 0] - log_likelihood)
    return found


def of_detector(scored: Scored, model: Model, rule: Rule, target: str | None) -> Summary:
    """The errors and costs are those of the actions that were taken. The other measures are of the anomaly score."""
    flagged = scored.count((scored.rows.flags != 0) & scored.rows.is_labelled)
    rows, on_labels = as_two_classes(scored.rows, model, rule, target)
    policy, was_passed = rule.policy, rows.action == rule.actions[rule.routine]
    if policy.loss is None:
        costs: dict[str, Any] = {"miss": policy.miss or 1.0, "false_alarm": policy.false_alarm or 1.0}
        policy = Policy(target=rows.classes[1], prior=policy.prior, priors=policy.priors, fallback=EJECT, **costs)
        rows = replace(rows, action=np.where(was_passed, PASS, EJECT).astype(object))
    notes = on_labels, *scored.notes, *unlabelled_notes(rows, scored.weights)
    scored = replace(scored, rows=rows, shares=np.full(2, 0.5), notes=notes)
    summary = of_decisions(scored, scored.rule(policy), rows.classes[1])
    verdicts = scored.confusion((~was_passed & ~scored.having(Fate.MISSED)).astype(np.int64), 2)
    limit = limit_of(model, rule)
    figures = {name: value for name, value in summary.figures.items() if name not in ("act_dcf", "cllr")} | {
        "flagged": flagged,
        "error_rate": verdicts.mean(1 - np.eye(2)),
        "threshold": limit,
        "auc": area_under_roc(summary.trials),
    }
    return summary._replace(figures=figures, threshold=limit, are_ratios=False)
