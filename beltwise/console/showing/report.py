"""One HTML file that needs nothing else."""

import json
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template

from beltwise.console.showing.charts import PLOTLY, ScoreCharts
from beltwise.console.showing.tables import TextTable
from beltwise.detectors.archive import replacing
from beltwise.stream.evaluation.summary import Summary, plain

_STATIC = files("beltwise.console") / "static"


def write_report(path: Path, title: str, subtitle: str, summary: Summary, tables: list[TextTable]) -> None:
    figures, charts, drawn = summary.figures, ScoreCharts(summary.trials, summary.names), {}
    if summary.trials.has_both:
        drawn = {
            "Scores": charts.histogram(summary.threshold),
            "Detection error trade-off": charts.det(figures["miss"].value, figures["false_alarm"].value),
            "Cost against threshold": charts.cost(summary.choice, summary.threshold, None),
            "ROC": charts.roc(),
            "Normalised Bayes error": charts.bayes_error(),
            "Reliability": charts.reliability(),
        }
    page = Template((_STATIC / "report.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        subtitle=escape(subtitle),
        notes="".join(f'<p class="note">{escape(note)}</p>' for note in figures["notes"]),
        tables="".join(map(_table, tables)),
        charts="".join(f'<section class="card"><h2>{name}</h2><div class="chart"></div></section>' for name in drawn),
        figures=json.dumps(plain(list(drawn.values()))).replace("<", "\\u003c"),
        style=(_STATIC / "base.css").read_text(encoding="utf-8"),
        plotly=PLOTLY.read_text(encoding="utf-8"),
    )
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _table(table: TextTable) -> str:
    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row("td", cells) for cells in table.rows)
    return f'<section class="card"><table class="figures">{row("th", table.header)}{body}</table></section>'
