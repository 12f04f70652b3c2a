"""Training an alarm whose front end has a monitor."""

from dataclasses import replace

import numpy as np

from beltwise.detectors.decisions.policy import GOOD
from beltwise.detectors.errors import InputError
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.items import runs
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.monitoring import MonitorFindings, healthy_behaviour, monitor_model, smallest_shifts
from beltwise.detectors.training.settings import Training
from beltwise.stream.datasets.recording import Recording
from beltwise.stream.training.front_end import settled
from beltwise.stream.training.request import TrainingRequest

NO_CAP = 'policy: a monitor takes no cap; set front_end.monitor.false_alarm_rate, as "Alarms" in CHANGELOG.md says'


def train_monitor(dataset: Dataset, request: TrainingRequest) -> Model:
    """If the rows have labels, those of the commonest are the healthy ones."""
    assert request.feed.front_end
    monitoring = request.feed.front_end.monitor
    assert monitoring
    _require_suited(dataset, request)
    before = request.feed.model_copy(update={"front_end": request.feed.front_end.before("monitor")})
    request, notes = settled(replace(request, extractor=replace(request.extractor, feed=before)), dataset)
    front_end = request.feed.front_end
    assert front_end

    label: Label = GOOD
    is_healthy = None
    if dataset.y is not None:
        labels, classes = ranked(dataset.y, "y")
        commonest = int(np.bincount(classes[classes >= 0], minlength=1).argmax())
        if not (is_healthy := classes == commonest).any():
            raise InputError("no row has a label; give --all-good if all are healthy")
        label = labels[commonest]
        notes.append(f"The {is_healthy.sum():,} rows with the label {name_of(label)!r} are taken for healthy.")
    recording = Recording.of(dataset, is_healthy).through(front_end, request.extractor.corrections)
    channels = list(monitoring.channels or request.features)
    frames = recording.dataset.select(channels, "front_end.monitor.channels").frames
    findings = healthy_behaviour(frames, np.union1d(recording.bounds, recording.gaps)[:-1].astype(np.int64), channels)
    healthy = findings.healthy

    changes = {"monitor": monitoring.model_copy(update={"channels": channels, "healthy": healthy})}
    longest_wait = max(each.held_frames for each in healthy.channels.values())
    is_slow = longest_wait >= front_end.silent_frames and "silent_frames" not in front_end.given
    front_end = front_end.model_copy(update=changes | ({"silent_frames": longest_wait + 1} if is_slow else {}))
    Preprocessor(front_end, dataset.names)  # a misspelt limit should not wait for the line
    model = monitor_model(request.feed.model_copy(update={"front_end": front_end}), label)
    model.rule(request.policy)
    seen = _what_it_sees(findings, monitoring.false_alarm_rate, request.feed.segmenter.min_frames)
    return replace(model, report=(*notes, *findings.notes, *seen))


def _what_it_sees(findings: MonitorFindings, rate: float, on_delay: int) -> list[str]:
    scores = findings.scores
    is_abnormal = scores > findings.healthy.limit_at(rate)
    edges = runs(is_abnormal, len(scores))
    alarms = np.count_nonzero(is_abnormal[edges[:-1]] & (np.diff(edges) >= on_delay))
    shifts = ", ".join(f"{name} {shift:.2g}" for name, shift in smallest_shifts(findings, rate, on_delay).items())
    return [
        f"Of {len(scores):,} frames, each held out with its fifth of the recording, {is_abnormal.mean():.2%} were "
        f"abnormal. Runs that outlast the on delay: {alarms:,}.",
        f"The smallest sudden shift that rings nine times in ten is about: {shifts}.",
    ]


def _require_suited(dataset: Dataset, request: TrainingRequest) -> None:
    if request.policy and request.policy.is_capped:
        raise InputError(NO_CAP)
    if not request.feed.segmenter.items_are_faults or request.order is not None:
        raise InputError('front_end.monitor is for an alarm; set segmenter.kind = "alarm", and give no order')
    if dataset.weights is not None:
        raise InputError("front_end.monitor: every frame of a recording counts once; give no weights")
    for name, value in request.training:
        if name != "seed" and value != getattr(Training(), name):
            raise InputError(f'training.{name} means nothing to a monitor; remove it, as "Alarms" in CHANGELOG.md says')
