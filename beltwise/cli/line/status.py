"""Showing how lines are doing."""

import json
from typing import Annotated, Any

from typer import Argument

from beltwise.cli import options as o
from beltwise.cli.line.alarms import alarm_lines
from beltwise.detectors.errors import listing, printable

_DECIDERS = {"trained": "the model as trained", "updated": "the model with small updates", "learnt": "the learnt model"}
_REFUSALS = {"operator": "an operator has rejected it", "labels": "it has cost more on labelled items"}


def status(
    endpoint: Annotated[str | None, Argument(metavar="[ENDPOINT]", help="Ask on --listen, not by the folder.")] = None,
    state: o.State = o.DEFAULT_STATE,
    cluster: Annotated[str | None, o.ray_option("List the lines of this cluster.")] = None,
    as_json: o.AsJson = False,
    *,
    keys: Annotated[o.Given, o.KEYS],
) -> None:
    """Show the model, counts, rates and troubles of a running line, or of all in a plant."""
    from beltwise.plant.folders import lines_in, statuses
    from beltwise.stream.clients.connection import Connection
    from beltwise.stream.clients.control import SECONDS_TO_ANSWER, status_of
    from beltwise.stream.wire.protocol import Ask

    if cluster is not None:
        from beltwise.cluster.joining import joined

        with joined(cluster):
            from beltwise.cluster.lines import reports

            places = reports()
        return _show_plant({name: place.pop("status") for name, place in places.items()}, places, as_json)
    if endpoint:
        with Connection(endpoint, **keys) as connection:
            answer = connection.ask(Ask(), SECONDS_TO_ANSWER)
    elif folders := lines_in(state):
        return _show_plant(statuses(folders), {}, as_json)
    else:
        answer = status_of(state)
    return print(json.dumps(_with_health(answer), indent=2) if as_json else "\n".join(_status_lines(answer)))


def _with_health(status: dict[str, Any]) -> dict[str, Any]:
    from beltwise.plant.health import health_of

    level, troubles = health_of(status)
    return {"health": level, "troubles": [trouble.said for trouble in troubles]} | status


def _show_plant(answers: dict[str, dict[str, Any] | None], places: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        lines = {name: answer and _with_health(answer) for name, answer in answers.items()}
        print(json.dumps({"lines": lines} | ({"places": places} if places else {}), indent=2))
    elif not answers:
        print("No line runs there.")
    for name, answer in {} if as_json else answers.items():
        place = places.get(name, {})
        title = printable(name) + "".join(
            f" {word} {place[key]}" for word, key in (("on", "machine"), ("in", "state")) if key in place
        )
        said = _status_lines(answer) if answer else [f"Down: {place.get('trouble', 'it does not answer')}."]
        print(title, *said, sep="\n  ")
    if silent := [name for name, answer in answers.items() if answer is None]:
        raise OSError(f"no answer from {listing(silent)}; see the log")


def _pairs(values: dict[str, Any], style: str) -> str:
    return ", ".join(f"{printable(name)} {value:{style}}" for name, value in values.items()) or "none"


def _cost_lines(context: dict[str, Any]) -> list[str]:
    if context["cost"] is None:
        return ["The miss rate and the cost are unknown without labels on a fair sample of passed items."]
    recent = "unknown" if context["recent_cost"] is None else f"{context['recent_cost']:.4g}"
    intervals = [context[name] for name in ("recent_cost_interval", "cost_interval") if context[name]]
    shares = dict.fromkeys(context["priors"], "unknown")
    for name, share in context["passed"].items():
        shares[name] = "{:.2%} ({:.2%} to {:.2%})".format(share, *context["passed_interval"][name])
    return [
        f"Cost per item: {recent} over the latest {context['recent_items']:,}, {context['cost']:.4g} since the start "
        f"(95% interval {', and '.join(f'{low:.4g} to {high:.4g}' for low, high in intervals)})",
        f"Share passed, with 95% intervals: {_pairs(shares, '')}",
    ]


def _learning_lines(learning: dict[str, Any]) -> list[str]:
    lines = [f"Deciding: {_DECIDERS[learning['decides']]} ({learning['deciding_model']})."]
    if not (savings := learning["savings"]):
        return lines
    goal = "" if learning["decides"] == "learnt" else f"; it takes over at {learning['needed']:,.4g}"
    lines.append(f"The learnt model's lead, in the policy's costs, is {learning['lead']:,.4g}{goal}.")
    if savings["changed"]:
        lines.append(
            "Saved against the frozen model: {saved:,.0f} (95% interval {low:,.0f} to {high:,.0f}), "
            "on {changed:,} changed decisions, of which {labelled:,} have a label.".format(**savings)
        )
    if learning["labels_echo"]:
        lines.append("The labels report too few errors, as if they only repeated what the line did.")
    return lines


def source_lines(source: str, trouble: dict[str, Any]) -> list[str]:
    said = [f"{printable(name)} is {health}" for name, health in trouble["channels"].items()]
    if trouble["grounds"]:
        said.append(f"corrected for {_pairs(trouble['shifts'], '+.2f')} sd, since {trouble['grounds']}")
    if proposal := trouble["proposal"]:
        standing = _REFUSALS.get(
            proposal["refused_by"], f"labels give {proposal['evidence']:.0%} of the evidence needed"
        )
        said.append(f"reads {_pairs(proposal['shifts'], '+.2f')} sd; a correction is proposed, and {standing}")
    return [f"Source {printable(source)}: {each}" for each in said]


def _status_lines(status: dict[str, Any]) -> list[str]:
    from beltwise.plant.health import health_of

    health = health_of(status)
    journal = "off" if status["journal_bytes"] is None else f"{status['journal_bytes'] / 1e6:,.1f} MB"
    lines = [
        f"{health.title}{':' if health.troubles else '.'}",
        *(f"  {printable(str(trouble))}" for trouble in health.troubles),
        f"Model {status['model']}; {status['sources']:,} source{'s' * (status['sources'] != 1)}; journal {journal}.",
        f"Endpoints: {_pairs(status['endpoints'], '')}",
        f"Counts: {_pairs(status['counts'], ',')}",
        f"Undelivered: {status['undelivered']:,}" + ("" if status["admitting"] else "; input is held back"),
    ]
    if status["receivers"]:
        lines.append(f"Named receivers, behind by: {_pairs(status['receivers'], ',')}")
    for name, context in status["contexts"].items():
        if name:
            lines.append(f"Context {printable(name)}, with model {context['model']}:")
        lines += [f"Priors: {_pairs(context['priors'], '.3g')}", f"Actions: {_pairs(context['actions'], ',')}"]
        for action, outcomes in context["outcomes"].items():
            lines.append(f"Of {context['decided'][action]:,} decisions to {printable(action)}: {_pairs(outcomes, ',')}")
        watches_a_machine = context["latest"] is None and len(context["priors"]) == 1
        if not watches_a_machine:  # it passes no items, and has no second class to learn
            lines += _cost_lines(context) + _learning_lines(context["learning"])
    for name, peer in status["peers"].items():
        lines.append(f"Peer {printable(name)}: {peer['condition']}, {peer['frames']:,.0f} labelled frames")
    lines += alarm_lines(status.get("alarms", []))
    for source, trouble in status["troubled_sources"].items():
        lines += source_lines(source, trouble)
    for endpoint, each in status["inputs"].items():
        if each["silent"]:
            lines.append(f"Input {endpoint}: silent for {each['silence']:,.0f} s")
    return lines
