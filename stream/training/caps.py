"""What a cap on an error rate needs of a model that was just certified on a feed."""

from dataclasses import replace
from typing import TypeGuard

import numpy as np
from msgspec import structs

from beltwise.detectors.decisions.caps import Certificate, items_needed
from beltwise.detectors.decisions.policy import PASS, Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import Flag
from beltwise.detectors.model import Model
from beltwise.detectors.training.recovering import CAP_SETS_NOVELTY
from beltwise.stream.training.request import TrainingRequest

_NOVEL = np.uint8(Flag.NOVEL)


def caps_novelty(policy: Policy | None) -> TypeGuard[Policy]:
    """Whether, for an anomaly detector, the policy says how much may be flagged."""
    return policy is not None and policy.max_false_alarm is not None


def capped(model: Model, request: TrainingRequest) -> Model:
    """A model without a certificate comes back as it is."""
    if (certificate := model.certificate) is None:
        return model
    feed = request.feed
    policy = request.policy
    window = feed.front_end.window if feed.front_end else None
    step = 1
    if window and feed.segmenter.trains_on_frames:  # a cap's confidence holds for independent items
        step = -(-window.length // window.step)
    if step > 1:
        certificate = Certificate(
            **{name: column[::step].copy() for name, column in structs.asdict(certificate).items()}
        )
        notes = f"Windows overlap, so one in {step} counts toward a cap: {len(certificate.truth):,}."
        model = replace(model, certificate=certificate, report=(*model.report, notes))
    if window and step > 1 and len(model.labels) == 1 and caps_novelty(policy):
        _require_windows(len(certificate.truth), window.length, step * window.step, policy)
    try:
        if len(model.labels) == 1 and caps_novelty(policy):
            model = _limited(model, certificate, policy)
        model.rule(policy)
    except InputError as error:
        if step == 1 or not window:
            raise
        raise InputError(f"{error} (each is a window of {window.length} frames, with no overlap)") from None
    return model


def _require_windows(windows: int, length: int, apart: int, policy: Policy) -> None:
    """The user has rows, so the remedy is in rows. Training holds a third of them out."""
    rate = policy.max_false_alarm or 0.0
    if windows < (needed := items_needed(rate, policy.confidence)):
        rows = (needed + 1) * apart
        raise InputError(
            f"policy: a cap of {rate:g} at {policy.confidence:.0%} confidence needs {needed:,} held-out items, and "
            f"there are {windows:,}; each is a window of {length} frames with no overlap, so train on about "
            f"{3 * rows:,} rows or certify on {rows:,}, or replace the cap by the estimate training.novelty_rate"
        )


def _limited(model: Model, certificate: Certificate, policy: Policy) -> Model:
    """The cap and the limit of novelty both bound the anomaly score. Made one, they cannot disagree, and the model
    alarms alike with the policy and without."""
    certificate = structs.replace(certificate, flags=certificate.flags & ~_NOVEL)
    threshold = replace(model, certificate=certificate).rule(policy).threshold
    assert threshold is not None
    limit = np.inf if policy.fallback == PASS else threshold.value  # a flag that passes would silence the alarm
    return replace(
        model,
        novelty=replace(model.novelty, limit=limit),
        certificate=structs.replace(
            certificate, flags=certificate.flags | _NOVEL * (certificate.anomaly_score > limit)
        ),
        report=(*model.report, CAP_SETS_NOVELTY),
    ).identified()
