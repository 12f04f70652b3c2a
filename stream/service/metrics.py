"""The status of one line or several, for Prometheus."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import Flag
from beltwise.stream.pipeline.alarm_list import CHANGES, LISTED_STATES

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric

Statuses: TypeAlias = Callable[[], Mapping[Any, dict[str, Any] | None]]
"""By the line's name, or under None for a lone line. A line that does not answer has no status."""
_Reading: TypeAlias = tuple[str, str, dict[str, str], float]

COUNTS = (
    *("frames", "items", "labels", "labels_chosen", "labels_learnt", "labels_corrected", "samples", "references"),
    *("items_audited", "items_never_labelled", "frames_between_items", "frames_after_decision", "items_too_short"),
    *("items_resumed", "items_recalled", "items_maybe_split", "journal_shortfalls"),
    *("frames_without_key", "frames_lost", "frames_before_joining", "frames_repeated", "restarts", "times_backwards"),
    *("disconnections", "silences", "handshakes_failed", "sources_forgotten", "contexts_unknown"),
    *("channels_stuck", "channels_silent", "channels_saturated", "channels_unrelated"),
    *(f"items_{flag.lower()}" for flag in Flag.__members__),
    *("labels_repeated", "labels_too_late", "labels_for_unknown_items", "labels_of_unknown_classes"),
    *("labels_too_biased_to_learn", "messages_malformed", "messages_of_wrong_width", "messages_too_large"),
    *("sources_refused", "frames_refused", "samples_refused", "times_refused", "keys_refused", "controls_refused"),
    *("receivers_refused", "shares_pooled", "peers_missed", "decisions_expired", "journal_failures"),
    *("outputs_lost", "outputs_damaged", "decisions_fired", "decisions_too_late", "decisions_failed"),
    *("reports_repeated", "reports_corrected", "reports_too_late", "reports_for_unknown_items"),
    *("items_without_position", "items_crowded_out", "sensors_absent", "parts", "parts_late", "parts_repeated"),
    *("parts_damaged", "parts_without_key", "parts_without_position", "parts_ambiguous", "items_doubtful"),
    "items_unidentified",
    *("readings", "readings_missing", "readings_unordered", "readings_repeated", "readings_late", "readings_too_late"),
    *("readings_early", "readings_without_time", "readings_of_unknown_tags", "readings_of_text", "readings_refused"),
    *("tags_stale", "frames_remade", "readings_of_backlogs", "clocks_set_back", "messages_without_period"),
    *(f"alarms_{change}" for change in CHANGES),
)
"""Each is served from the start, since Prometheus sees no increase in a counter that first appears above 0."""
_SUFFIXES = {"counter": "_total", "info": "_info", "gauge": ""}


def _readings(status: dict[str, Any] | None) -> Iterator[_Reading]:
    yield "up", "gauge", {}, status is not None
    if status is None:
        return
    yield "model", "info", {"version": status["model"]}, 1
    for name, count in (dict.fromkeys(COUNTS, 0) | status["counts"]).items():
        yield name, "counter", {}, count
    for name in ("sources", "undelivered", "admitting", "journal_bytes"):
        yield name, "gauge", {}, status[name] or 0
    for state in LISTED_STATES:
        yield "alarms", "gauge", {"state": state}, sum(each["state"] == state for each in status["alarms"])
    yield "alarms_without_data", "gauge", {}, sum(each["lost"] is not None for each in status["alarms"])
    yield "troubled_sources", "gauge", {}, len(status["troubled_sources"])
    for source, trouble in status["troubled_sources"].items():
        yield "failed_channels", "gauge", {"source": source}, len(trouble["channels"])
        for feature, shift in trouble["shifts"].items():
            yield "corrected_shift", "gauge", {"source": source, "feature": feature}, shift
        if proposal := trouble["proposal"]:
            yield "proposal_evidence", "gauge", {"source": source}, proposal["evidence"]
            for feature, shift in proposal["shifts"].items():
                yield "proposed_shift", "gauge", {"source": source, "feature": feature}, shift
    for name, sensor in status["sensors"].items():
        for figure in ("absent", "awaited"):
            yield f"sensor_{figure}", "gauge", {"sensor": name}, sensor[figure]
    for endpoint, each in status["inputs"].items():
        yield "input_silent", "gauge", {"endpoint": endpoint}, each["silent"]
    for name, peer in status["peers"].items():
        yield "pooled_frames", "gauge", {"peer": name}, peer["frames"]
    for name, context in status["contexts"].items():
        learning, own = context["learning"], {"context": name}
        yield "deciding", "info", own | {"model": learning["decides"], "version": learning["deciding_model"]}, 1
        for figure in ("lead", "needed", "at_risk"):
            yield f"learnt_model_{figure}", "gauge", own, learning[figure]
        for bound in ("saved", "low", "high") if learning["savings"] else ():
            yield "learning_savings", "gauge", own | {"figure": bound}, learning["savings"][bound]
        for action in dict.fromkeys([*context["possible_actions"], *context["decided"], *context["actions"]]):
            yield "actions", "counter", own | {"action": action}, context["decided"].get(action, 0)
            # A report can lower this one, which in a counter would read as a restart.
            yield "actions_taken", "gauge", own | {"action": action}, context["actions"].get(action, 0)
        for label, share in (context["passed"] or {}).items():
            yield "passed_share", "gauge", {"context": name, "class": label}, share
            for bound, value in zip(("low", "high"), context["passed_interval"][label], strict=True):
                yield f"passed_share_{bound}", "gauge", own | {"class": label}, value
        for cost in ("cost", "recent_cost"):
            if context[cost] is not None:
                yield f"{cost}_an_item", "gauge", {"context": name}, context[cost]
                for bound, value in zip(("low", "high"), context[f"{cost}_interval"], strict=True):
                    yield f"{cost}_an_item_{bound}", "gauge", own, value


class _Collector:
    def __init__(self, statuses: Statuses) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.metrics_core import Metric

        metrics: dict[str, Metric] = {}
        for line, status in self._statuses().items():
            for name, kind, labels, value in _readings(status):
                metric = metrics.setdefault(name, Metric(f"beltwise_{name}", name.replace("_", " ").capitalize(), kind))
                metric.add_sample(metric.name + _SUFFIXES[kind], labels | ({"line": line} if line else {}), value)
        yield from metrics.values()


@contextmanager
def serving_metrics(port: int | None, statuses: Statuses) -> Iterator[None]:
    """`statuses` is called from another thread."""
    if port is None:
        yield
        return
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(statuses))
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"the metrics' port {port}: {error.strerror}; choose another") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
