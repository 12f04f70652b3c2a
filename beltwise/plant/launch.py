"""Serving one line, wherever it was started from."""

import logging
import time
from collections.abc import Callable

from msgspec import Struct

from beltwise.configs.line import LineSettings
from beltwise.configs.service import Serving
from beltwise.detectors.archive import Format
from beltwise.detectors.errors import PassingError
from beltwise.detectors.model import Model
from beltwise.plant.folders import status_or_none
from beltwise.plant.identity import LineIdentity
from beltwise.stream.pipeline.layout import MAIN
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.metrics import serving_metrics
from beltwise.stream.service.service import Service
from beltwise.stream.service.turn import Complaints

LAUNCH_FORMAT = Format("launch", 1, "give `beltwise run --ray` the line's config again")
_SECONDS_BETWEEN_ATTEMPTS = 1.0
_log = logging.getLogger("beltwise")


class Launch(Struct):
    """All that a line starts from. It needs no config or model file, and so can go to another machine."""

    models: dict[str, Model]
    line: LineSettings
    service: Serving
    name: str | None = None
    """After its config, and empty without one."""
    is_same_line: bool = False
    """The user's word that the state folder is this line's, however much has changed."""
    config_folder: str | None = None

    @property
    def identity(self) -> LineIdentity:
        service = self.service
        inputs = [each.bind or each.connect for each in service.plain_inputs]
        endpoints = sorted(filter(None, [service.listen_endpoint, service.push, service.tap, *inputs]))
        channels = Pipeline.of(self.models, self.line).channels
        return LineIdentity(channels, self.name, self.models[MAIN].training_id, endpoints, self.config_folder)

    def serve_once_possible(self, stopping: Callable[[], bool], on_ready: Callable[[], object]) -> None:
        """Wait out a fault that may pass, such as a full disk, and then serve."""
        complaints = Complaints()
        while True:
            try:
                return self.serve(stopping, on_ready)
            except PassingError as error:
                if stopping():
                    raise
                complaints.log("start_delayed", f"{error}. The line starts as soon as it can.", logging.ERROR)
                time.sleep(_SECONDS_BETWEEN_ATTEMPTS)

    def serve(self, stopping: Callable[[], bool], on_ready: Callable[[], object] = lambda: None) -> None:
        identity = self.identity if self.service.journal else None
        if identity and not self.is_same_line:
            identity.require_same_line(self.service.state)
        # The metrics' thread asks through the control socket, as any client does, and so never sees a half-done turn.
        metrics = serving_metrics(self.service.metrics_port, lambda: {None: status_or_none(self.service.state)})
        with metrics, Service(self.models, self.line, self.service) as service:
            if identity:
                identity.claim(self.service.state)
            pipeline = service.pipeline
            _log.info("Model %s. A frame holds: %s.", pipeline.status()["model"], ", ".join(pipeline.channels))
            for context, station in pipeline.layout.plans.items():
                for said in station.rule.describe():
                    _log.info("%s%s", f"{context}: " if context else "", said)
            on_ready()
            _log.info("Ready: %s", ", ".join(f"{role} {endpoint}" for role, endpoint in service.endpoints.items()))
            service.run(stopping)
            counts = ", ".join(f"{name} {count:,}" for name, count in service.status()["counts"].items())
        _log.info("Stopped. %s", counts)
