"""One HTML file that needs nothing else."""

import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from beltwise.console.showing.charts import PLOTLY, Figure, ScoreCharts
from beltwise.console.showing.tables import Section, TextTable
from beltwise.detectors.archive import replacing
from beltwise.stream.evaluation.figures import Summary, plain

_STATIC = files("beltwise.console") / "static"


def write_report(path: Path, title: str, sections: Sequence[Section]) -> None:
    drawn = [_charts(section.summary) if section.summary else {} for section in sections]
    page = Template((_STATIC / "report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        sections="".join(map(_section, sections, drawn)),
        figures=json.dumps(plain([figure for each in drawn for figure in each.values()])).replace("<", "\\u003c"),
        style=(_STATIC / "base.css").read_text(encoding="utf-8"),
        plotly=PLOTLY.read_text(encoding="utf-8"),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _charts(summary: Summary) -> dict[str, Figure]:
    if not summary.trials.has_both:
        return {}
    figures, charts = summary.figures, ScoreCharts(summary.trials, summary.names, summary.are_ratios)
    drawn = {
        "Scores": charts.histogram(summary.threshold),
        "Detection error trade-off": charts.det(figures["miss"].value, figures["false_alarm"].value),
        "Cost against threshold": charts.cost(summary.choice, summary.threshold, None),
        "ROC": charts.roc(),
    }
    if summary.are_ratios:
        drawn |= {"Normalised Bayes error": charts.bayes_error(), "Reliability": charts.reliability()}
    return drawn


def _section(section: Section, charts: dict[str, Figure]) -> str:
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in section.notes)
    cards = "".join(f'<section class="card"><h2>{name}</h2><div class="chart"></div></section>' for name in charts)
    grids = "".join(f'<div class="grid">{each}</div>' for each in ("".join(map(_table, section.tables)), cards) if each)
    return f"<p>{escape(section.said)}</p>{notes}{grids}"


def _table(table: TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    return f'<section class="card"><table class="figures">{row("th", table.header)}{body}</table></section>'
