"""A report in words and tables, as text for a terminal or as one page that needs nothing else."""

from collections import Counter
from collections.abc import Iterator
from html import escape
from typing import Any, NamedTuple

from beltwise.detectors.errors import printable
from beltwise.stream.reports.period import shown

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1b2430; max-width: 72rem; margin: 1.5rem auto; padding: 0 1rem; }
h1 { margin-bottom: 0; } h2 { font-size: 1.1rem; margin: 1.6rem 0 .4rem; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: .3rem 1rem .3rem 0; border-bottom: 1px solid #d5dae1; }
td, p { overflow-wrap: anywhere; } tr { break-inside: avoid; }
.note { background: #fff4d6; padding: .5rem .7rem; } small { color: #556070; }
@media (max-width: 640px) {
  table, tbody, tr, td { display: block; } thead { display: none; }
  tr { border-bottom: 1px solid #d5dae1; padding: .4rem 0; } td { border: 0; padding: 0; } td:empty { display: none; }
  td[data-name]::before { content: attr(data-name) ": "; color: #556070; }
}
"""
_TERMS = (
    "Outgoing defects are the share of the passed items that should not have passed. They and the cost are estimated "
    "from labels, with a 95% interval. They are unknown while the passed or the rejected items lack labels; "
    "an audit gives the passed ones theirs."
)


class _Part(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def as_text(report: dict[str, Any]) -> str:
    lines = [_period(report), *report["notes"]]
    for title, header, rows in _parts(report):
        table = [list(map(printable, row)) for row in ([header] if header else []) + rows]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
    return "\n".join(lines)


def as_html(report: dict[str, Any]) -> str:
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in report["notes"])
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Report from {shown(report['since'])}</title><style>{_STYLE}</style>"
        f"<h1>Report</h1><p>{_period(report)}</p>{notes}{''.join(map(_html, _parts(report)))}"
        f"<p><small>{_TERMS}</small></p></html>"
    )


def _html(part: _Part) -> str:
    names = [f' data-name="{escape(name)}"' for name in part.header] or [""] * len(part.rows[0])
    head = "".join(f"<th>{escape(name)}</th>" for name in part.header)
    rows = (
        "".join(f"<td{name}>{escape(cell)}</td>" for name, cell in zip(names, row, strict=True)) for row in part.rows
    )
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f"<h2>{part.title}</h2><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _period(report: dict[str, Any]) -> str:
    return f"From {shown(report['since'])} to {shown(report['until'])}"


def _parts(report: dict[str, Any]) -> list[_Part]:
    cost, defects = _estimates(report)
    summary = [
        ["Items", f"{report['items']:,}"],
        ["Actions taken", _counts(report["actions"]) or "none"],
        *([f"Actuator, on {action}", _counts(outcomes)] for action, outcomes in report["outcomes"].items()),
        ["Cost per item", cost],
        ["Outgoing defects", defects],
        ["Alarms", f"{len(report['alarms']):,}"],
        ["Downtime", _duration(report["downtime_seconds"])],
    ]
    labels = [[action, _counts(found)] for action, found in report["labels"].items()]
    downtime = [
        [shown(each["since"]), _duration(each["until"] - each["since"]), each["cause"]] for each in report["downtime"]
    ]
    changes = [[shown(each["time"]), each["by"] or "not recorded", each["what"]] for each in report["changes"]]
    by_source = ["Context", "Source", "Items", "Actions taken", "Actuator", "Cost per item", "Outgoing defects"]
    alarms = ["Alarm", "Source", "Raised", "Channels", "Fault", "Cleared", "Acknowledged by"]
    parts = [
        _Part("Summary", [], summary),
        _Part("By context and source", by_source, list(_sources(report["contexts"]))),
        _Part("Labels", ["Action taken", "True classes"], labels),
        _Part("Alarms", alarms, list(map(_alarm, report["alarms"]))),
        _Part("Downtime", ["From", "For", "Cause"], downtime),
        _Part("Changes", ["Time", "By", "What"], changes),
    ]
    return [part for part in parts if part.rows]


def _sources(contexts: dict[str, Any]) -> Iterator[list[str]]:
    for context, whole in contexts.items():
        sources = list(whole["sources"].items())
        for source, own in [("(all)", whole)] * (len(sources) > 1) + sources:
            reported = "; ".join(f"{action}: {_counts(outcomes)}" for action, outcomes in own["outcomes"].items())
            yield [
                context or "(main)",
                source,
                f"{own['items']:,}",
                _counts(own["actions"]),
                reported,
                *_estimates(own),
            ]


def _alarm(alarm: dict[str, Any]) -> list[str]:
    cleared = "still active" if alarm["active"] else f"{shown(alarm['cleared'])}, {alarm['reason']}"
    began = [str(alarm["id"]), alarm["source"], shown(alarm["raised"]), ", ".join(alarm["channels"])]
    return [*began, alarm["name"] or "", cleared, alarm["acknowledged_by"] or "nobody"]


def _estimates(figures: dict[str, Any]) -> list[str]:
    def said(name: str, scale: int, unit: str) -> str:
        if figures[name] is None:
            return "unknown"
        value, low, high = (_rounded(scale * each) + unit for each in (figures[name], *figures[f"{name}_interval"]))
        return f"{value} ({low} to {high})"

    return [said("cost", 1, ""), said("outgoing_defects", 100, "%")]


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _counts(counts: dict[str, int]) -> str:
    ranked = Counter(counts).most_common()
    return ", ".join(f"{name.replace('too_late', 'too late')} {count:,}" for name, count in ranked)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.0f} s" if seconds else "none"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
