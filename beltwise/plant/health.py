"""Whether a line is healthy, needs attention or is down, and why. It follows from the status alone, so a trouble
clears as soon as its cause does."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from beltwise.detectors.errors import listing

Status = dict[str, Any]
_TITLES = {"healthy": "Healthy", "attention": "Needs attention", "down": "Down"}
_LONGEST_WAIT = 5.0
"""Seconds for which a decision may go unread."""
_NOTABLE_SHIFT = 0.5
"""In standard deviations. A smaller move raises no drift alarm either."""
_LEAST_ITEMS, _MARGIN = 50, 0.1
"""Twice the expected share and this margin are beyond chance in so many items."""
_LOSSES = {
    "frames_lost": "frames were refused or lost on the way",
    "frames_refused": "frames were refused",
    "messages_malformed": "messages could not be read",
    "messages_of_wrong_width": "messages had the wrong channels",
    "messages_too_large": "messages were too large",
    "times_refused": "messages had a time that cannot be right",
    "items_unknown_context": "items came with an unknown context",
    "items_unidentified": "items were identified by no sensor",
    "parts_late": "parts came after their items were decided",
    "items_doubtful": "items got the fallback, since their parts did not line up",
    "outputs_lost": "decisions were dropped unread",
    "journal_shortfalls": "losses from the journal were found",
    "decisions_expired": "decisions expired before they were acted on",
    "decisions_too_late": "decisions reached an actuator too late",
    "decisions_failed": "decisions were not carried out, since an actuator failed",
}
_CHANNEL_FAULTS = {"silent": "gives no readings", "unrelated": "no longer follows the items"}


class Trouble(NamedTuple):
    said: str
    remedy: str
    stops_the_line: bool = False

    def __str__(self) -> str:
        return f"{self.said} {self.remedy}"


class LineHealth(NamedTuple):
    level: Literal["healthy", "attention", "down"]
    troubles: list[Trouble]
    """The gravest first."""

    @property
    def title(self) -> str:
        return _TITLES[self.level]


def health_of(status: Status | None) -> LineHealth:
    """`status` is None if the line does not answer."""
    if status is None:
        return LineHealth("down", [Trouble("The line does not answer.", "Start it, or read its log.", True)])
    checks = (
        _of_delivery,
        _of_standing_alarms,
        _of_feeds,
        _of_items,
        _of_sensors,
        _of_losses,
        _of_cleared_alarms,
        _of_learning,
    )
    troubles = [trouble for check in checks for trouble in check(status)]
    is_down = any(trouble.stops_the_line for trouble in troubles)
    return LineHealth("down" if is_down else "attention" if troubles else "healthy", troubles)


def is_frozen(status: Status) -> bool:
    return not status["settings"].get("learning", {}).get("enabled", True)


def _duration(seconds: float) -> str:
    for length, unit in ((86400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def _of_delivery(status: Status) -> Iterator[Trouble]:
    behind = [name for name, count in status["receivers"].items() if count]
    remedy = f"Check the receiver {listing(behind)}." if behind else "Start the actuator, or check its link."
    count = status["undelivered"]
    waiting = f"{count:,} {'decision has' if count == 1 else 'decisions have'} not been delivered"
    if not status["admitting"]:
        yield Trouble(f"No frames are taken, since {waiting}.", remedy, stops_the_line=True)
    elif status["undelivered_seconds"] > _LONGEST_WAIT:
        yield Trouble(f"{waiting}, for {_duration(status['undelivered_seconds'])}.", remedy)


def _of_standing_alarms(status: Status) -> Iterator[Trouble]:
    for alarm in reversed(status["alarms"]):
        if alarm["active"] and alarm["state"] != "shelved":
            what = alarm["name"] or listing(alarm["channels"]) or "no channel is to blame"
            remedy = (
                "It is acknowledged."
                if alarm["state"] == "acknowledged"
                else "Look at the machine, and acknowledge it."
            )
            yield Trouble(f"Alarm {alarm['id']} on {alarm['source']}: {what}.", remedy)


def _of_cleared_alarms(status: Status) -> Iterator[Trouble]:
    if count := sum(alarm["state"] == "cleared" for alarm in status["alarms"]):
        said = "An alarm has" if count == 1 else f"{count:,} alarms have"
        yield Trouble(f"{said} cleared without being acknowledged.", "See the list of alarms.")


def _of_feeds(status: Status) -> Iterator[Trouble]:
    silences = {f"The sensor {name}": seconds for name, seconds in status["silent_sources"].items()}
    inputs = {f"The input {name}": each["silence"] for name, each in status["inputs"].items() if each["silent"]}
    for name, seconds in (silences or inputs).items():
        yield Trouble(f"{name} has been silent for {_duration(seconds)}.", "Check its power and its link.")
    for name, sensor in status["sensors"].items():
        if sensor["absent"] and name not in status["silent_sources"]:
            yield Trouble(f"Items lack the part of the sensor {name}.", "Check its link, and its keys or positions.")
        if slip := sensor["slip"]:
            yield Trouble(
                f"The sensor {name} sees items {slip:+.3g} from its offset.", "Check the belt, or the offset."
            )
    if status["parts_unmatched"]:
        yield Trouble("Many parts find no other, so objects may get two decisions.", "Check the keys or the offsets.")


def _of_items(status: Status) -> Iterator[Trouble]:
    for name, context in status["contexts"].items():
        latest, where = context["latest"], f" of the context {name}" if name else ""
        if context["is_blank"]:
            yield Trouble("The model has no labels yet, so it judges nothing.", "Label some items.")
        elif latest and (items := latest["items"]) >= _LEAST_ITEMS:
            rejected, flagged, suspect = (latest[key] / items for key in ("rejected", "flagged", "suspect"))
            expected, of_items = latest["expected"], f"of the latest {items:,} items{where}"
            is_many = suspect > 2 * expected + _MARGIN or rejected > max(2 * expected + _MARGIN, 0.5)
            if is_many and rejected >= flagged:
                unjudged = f", and {flagged:.0%} are flagged" if flagged > _MARGIN else ""
                usual = f" About {expected:.1%} should be defects." if expected else ""
                said = f"{rejected:.0%} {of_items} were rejected{unjudged}.{usual}"
                yield Trouble(said, "Look at the belt and the sensors, and label some rejects.")
            elif is_many or flagged > _MARGIN:
                yield Trouble(f"{flagged:.0%} {of_items} could not be judged.", "Look at the belt and the sensors.")


def _of_sensors(status: Status) -> Iterator[Trouble]:
    for source, trouble in status["troubled_sources"].items():
        for channel, health in trouble["channels"].items():
            yield Trouble(
                f"The channel {channel} of {source} {_CHANNEL_FAULTS.get(health, f'is {health}')}.", "Repair it."
            )
        proposal = trouble["proposal"]
        if (
            proposal
            and proposal["refused_by"] != "operator"
            and (moved := moved_apart(trouble["shifts"], proposal["shifts"]))
        ):
            said = f"The readings of {source} have moved, in {listing(moved)}."
            yield Trouble(said, "Accept the correction if the sensor has moved, and reject it if the product has.")


def moved_apart(before: dict[str, float], after: dict[str, float]) -> list[str]:
    """The features whose shifts differ notably."""
    return [name for name in after | before if abs(after.get(name, 0) - before.get(name, 0)) >= _NOTABLE_SHIFT]


def _of_losses(status: Status) -> Iterator[Trouble]:
    for name, said in _LOSSES.items():
        if count := status["recent_counts"].get(name):
            remedy = "Check the actuator and its link." if name.startswith("decisions_") else "The line's log has more."
            yield Trouble(f"{said.capitalize()}: {count:,} in the last minute.", remedy)


def _of_learning(status: Status) -> Iterator[Trouble]:
    if any(context["learning"]["labels_echo"] for context in status["contexts"].values()):
        yield Trouble("The labels seem only to repeat what the line did.", "Have items really inspected.")
    for name, peer in status["peers"].items():
        if peer["condition"] not in ("pooling", "itself"):
            yield Trouble(f"No labels come from the peer {name}: {peer['condition']}.", "Check that line.")
