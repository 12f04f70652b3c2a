"""Serving one line, wherever it was started from."""

import logging
from collections.abc import Callable

from msgspec import Struct

from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.detectors.archive import Format
from beltwise.detectors.model import Model
from beltwise.plant.folders import status_or_none
from beltwise.stream.service.metrics import serving_metrics
from beltwise.stream.service.service import Service

LAUNCH_FORMAT = Format("launch", 1, "give `beltwise run --ray` the line's config again")
_log = logging.getLogger("beltwise")


class Launch(Struct):
    """All that a line starts from. It needs no config or model file, and so can go to another machine."""

    models: dict[str, Model]
    line: LineSettings
    service: Serving

    def serve(self, stopping: Callable[[], bool], on_ready: Callable[[], object] = lambda: None) -> None:
        # The metrics' thread asks through the control socket, as any client does, and so never sees a half-done turn.
        metrics = serving_metrics(self.service.metrics_port, lambda: {None: status_or_none(self.service.state)})
        with metrics, Service(self.models, self.line, self.service) as service:
            pipeline = service.pipeline
            _log.info("Model %s. A frame holds: %s.", pipeline.status()["model"], ", ".join(pipeline.channels))
            for context, station in pipeline.layout.stations.items():
                for said in station.rule.describe():
                    _log.info("%s%s", f"{context}: " if context else "", said)
            _log.info("Ready: %s", ", ".join(f"{role} {endpoint}" for role, endpoint in service.endpoints.items()))
            on_ready()
            service.run(stopping)
            counts = ", ".join(f"{name} {count:,}" for name, count in service.status()["counts"].items())
        _log.info("Stopped. %s", counts)
