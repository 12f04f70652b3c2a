"""Figures as tables of text, for the terminal and the reports alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Values
from beltwise.detectors.errors import listing, printable
from beltwise.detectors.metrics.confusion import Estimate
from beltwise.detectors.metrics.detection import Stakes
from beltwise.stream.evaluation.figures import Summary, context_title

_DETECTION = {
    "act_dcf": "Actual DCF, normalised",
    "min_dcf": "Minimum DCF (optimistic: tuned on these items)",
    "held_out_dcf": "DCF of such tuning, held out",
    "auc": "Area under the ROC",
    "eer": "Equal error rate",
    "cllr": "Cllr",
    "min_cllr": "Minimum Cllr",
}


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Section(NamedTuple):
    """A part of a report."""

    said: str
    tables: list[TextTable]
    notes: Sequence[str] = ()
    summary: Summary | None = None
    """What its charts are drawn from."""

    def __str__(self) -> str:
        return "\n\n".join([self.said, *self.notes, *map(_aligned, self.tables)])


def number(value: float | None, percent: bool = False) -> str:
    if value is None or np.isnan(value):
        return "unknown"
    return f"{100 * value:.4g}%" if percent else f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"


def threshold_text(threshold: float | None, scores: Floats) -> str | None:
    """With four digits, or as many more as it takes to leave each of the sorted `scores` on its side."""
    if threshold is None or not np.isfinite(threshold):
        return None if threshold is None or np.isnan(threshold) else str(threshold)
    near = scores[max((at := scores.searchsorted(threshold)) - 1, 0) : at + 1]
    near = near[~np.isnan(near)]
    for digits in range(4, 17):
        if np.array_equal(np.sign(near - float(text := f"{threshold:.{digits}g}")), np.sign(near - threshold)):
            return f"{float(text):.{max(digits, 15)}g}"
    return repr(float(threshold))


def _estimate(title: str, estimate: Estimate, percent: bool = True) -> list[str]:
    value, low, high = (number(float(part), percent) for part in estimate)
    return [title, value, "" if np.isnan(estimate.value) else f"{low} to {high}"]


def _errors(figures: dict[str, Any]) -> list[list[str]]:
    return [
        _estimate(f"Misses of {figures['target']}", figures["miss"]),
        _estimate("False alarms", figures["false_alarm"]),
    ]


def _detection(figures: dict[str, Any]) -> TextTable:
    rows = [[title, number(figures[key], key == "eer")] for key, title in _DETECTION.items() if key in figures]
    return TextTable([f"Detecting {figures['target']}", "Value"], rows)


def of_scores(summary: Summary, stakes: Stakes) -> Section:
    figures, detection = summary.figures, _detection(summary.figures)
    scores = np.sort(np.append(summary.trials.targets.scores, summary.trials.others.scores))
    bayes, tuned = (threshold_text(figures[key], scores) or "unknown" for key in ("threshold", "tuned_threshold"))
    detection.rows.insert(2, ["Threshold of that minimum", tuned])
    header = [f"At the Bayes threshold, {bayes}", "Value", "95% interval"]
    said = (
        f"{figures['targets']:,} targets and {figures['others']:,} others; "
        f"prior {stakes.prior:g}, miss {stakes.miss:g}, false alarm {stakes.false_alarm:g}."
    )
    return Section(said, [TextTable(header, _errors(figures)), detection], figures["notes"], summary)


def of_evaluation(figures: dict[str, Any], summaries: Mapping[str, Summary]) -> list[Section]:
    """`figures` are the `pooled` ones."""
    said = "{items:,} items, {method}; {flagged:,} flagged.".format_map(figures)
    if "contexts" not in figures:
        return [Section(said, _of_decisions(figures), figures["notes"], *summaries.values())]
    costs, sections = [_estimate("All", figures["cost"], percent=False)], []
    for name, summary in summaries.items():
        own = summary.figures
        costs.append(_estimate(f"In {context_title(name)}", own["cost"], percent=False))
        title = f"In {context_title(name)}: {own['items']:,} items; {own['flagged']:,} flagged."
        sections.append(Section(title, _of_decisions(own), own["notes"], summary))
    return [
        Section(said, [TextTable(["Cost per item, by each one's policy", "Value", "95% interval"], costs)]),
        *sections,
    ]


def _of_decisions(figures: dict[str, Any]) -> list[TextTable]:
    rows = [
        _estimate("Cost per item", figures["cost"], percent=False),
        ["Cost of the best constant action", number(figures["constant_cost"]), ""],
    ]
    if tuned := figures["tuned"]:
        rows += [
            ["Cost of a threshold tuned here (optimistic)", number(tuned["optimistic_cost"]), ""],
            ["Cost of such tuning, held out", number(tuned["held_out_cost"]), ""],
        ]
    rows += [*_errors(figures), _estimate("Likeliest class wrong", figures["error_rate"])]
    confusion = figures["confusion"]
    counts = [
        [name, number(figures["priors"][name]), *(f"{count:,.10g}" for count in row.values())]
        for name, row in confusion.items()
    ]
    return [
        TextTable([f"At priors from {figures['priors_from']}", "Value", "95% interval"], rows),
        TextTable(["Class, by action", "Prior", *next(iter(confusion.values()))], counts),
        _detection(figures),
    ]


def of_replay(figures: dict[str, Any], changes: dict[str, Values], notes: Sequence[str]) -> Section:
    def cell(value: Any) -> str:
        return "-" if value is None or value != value else number(value) if isinstance(value, float) else str(value)

    costs = [[part.capitalize(), number(figures[f"cost_{part}"])] for part in ("before", "after", "change")]
    moves = [[cell(move["before"]), cell(move["after"]), f"{move['items']:,}"] for move in figures["moves"]]
    listed = [list(map(cell, row)) for row in zip(*changes.values(), strict=True)]
    tables = [
        TextTable([f"Cost, by {figures['charged_by']}", "Total"], costs),
        TextTable(["Before", "After", "Items"], moves),
        TextTable([name.replace("_", " ").capitalize() for name in changes], listed),
    ]
    said = "{changed:,} items change. The runs found {items_before:,} and {items_after:,}.".format_map(figures)
    if labels := figures["uncharged_labels"]:
        notes = [*notes, f"Items labelled {listing(labels)} are not charged, as the policy has no costs for them."]
    if figures["drops_priors"]:
        notes = [*notes, "The old policy states priors and the new one does not, so some changes come from that."]
    return Section(said, [table for table in tables if table.rows], notes)


def _aligned(table: TextTable) -> str:
    """For a terminal, where a name must not pass for a control sequence."""
    rows = [list(map(printable, row)) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in rows
    )
