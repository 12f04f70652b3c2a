"""The status, for Prometheus."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from prometheus_client.metrics_core import Metric


class _Collector:
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self._status = status

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, InfoMetricFamily

        status = self._status()
        yield InfoMetricFamily("beltwise_model", "The version that decides", {"version": status["model"]})
        for name, count in status["counts"].items():
            yield CounterMetricFamily(f"beltwise_{name}", name.replace("_", " ").capitalize(), count)
        for name in ("sources", "undelivered", "admitting", "journal_bytes"):
            yield GaugeMetricFamily(f"beltwise_{name}", name.replace("_", " ").capitalize(), status[name] or 0)
        yield GaugeMetricFamily(
            "beltwise_troubled_sources", "With a bad channel or a shift", len(status["troubled_sources"])
        )
        actions = CounterMetricFamily("beltwise_actions", "Decisions", labels=["context", "action"])
        passed = GaugeMetricFamily("beltwise_passed_share", "Estimated from labels", labels=["context", "class"])
        cost = GaugeMetricFamily("beltwise_cost_an_item", "Estimated from labels", labels=["context"])
        for name, context in status["contexts"].items():
            for action, count in context["actions"].items():
                actions.add_metric([name, action], count)
            for label, share in (context["passed"] or {}).items():
                passed.add_metric([name, label], share)
            if context["cost"] is not None:
                cost.add_metric([name], context["cost"])
        yield from (actions, passed, cost)


@contextmanager
def serving_metrics(port: int | None, status: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """`status` is called from another thread."""
    if port is None:
        yield
        return
    from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server

    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(status))
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"service.metrics_port {port}: {error.strerror}; choose another port") from None
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
