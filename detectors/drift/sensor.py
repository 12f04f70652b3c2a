"""One source whose readings have moved: what is proposed, what is in force, and the evidence for either."""

from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import Struct, field

from beltwise.detectors.arrays import Bools, Floats
from beltwise.detectors.drift.reference import Reference, corrected, no_correction
from beltwise.detectors.online.sampling_error import chance_limit
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.online.trial import Trial

_NOTABLE_SHIFT, _JUMP = 0.5, 2.0
"""In standard deviations: a change that is worth an event, and one that earlier evidence says nothing about."""
_NATS_TO_CONFIRM, _NATS_A_LABEL = 6.0, 3.0
"""Odds of 400 to 1, from at least two labels."""
_MOST_NATS_KEPT = 2 * _NATS_TO_CONFIRM
"""For or against. A run of luck cannot outweigh many labels, yet a dozen can show that things have changed."""
_LASTING = 8.0
"""A shift counts as lasting when it is so many standard errors. A lot of one variety gives a small one for a while."""
_LABELS_KEPT = 8
"""Their mean is good to a third of a standard deviation, and they are soon replaced after a change."""
_FEATURES_LISTED = 5


class Finding(NamedTuple):
    event: str
    message: str
    detail: dict[str, Any]


class Sensor(Struct):
    correction: Floats
    """In force."""
    proposal: Floats
    """What the readings suggest. It equals `correction` while nothing is proposed."""
    reported: Floats
    """The shifts of those two, when they were last reported."""
    grounds: str = ""
    """Why the correction is in force."""
    trial: Trial = field(default_factory=Trial.trusted)
    """The correction against none."""
    refused_by: Literal["", "labels", "operator"] = ""
    suspects: tuple[int | None, int | None] = (None, None)
    """The feature that looked unrelated to the items, if any, in each of the latest two samples."""
    failed: list[int] = []
    """One that did so in both, or that labels show to have failed."""
    measured_on: int = 0
    """The class whose items speak most for the proposal."""
    is_lasting: bool = False
    since: int = 0
    """The serial number of the first item after the latest jump."""
    has_erred: bool = False
    """Whether a label has said since then that the line was wrong. Until one does, they may only be repeating it."""
    agreement: int = 0
    """The latest labels' vote on whether the items that have moved are of that class. In a foreign lot they are not."""
    support: float = 0.0
    """The log of how much likelier the proposal makes labelled items of the other classes."""
    is_supported: bool = False
    """Whether the latest of them spoke for this very proposal, rather than for the correction in force."""
    labelled: list[tuple[int, Floats]] = []
    """The classes and mean frames of the latest of those."""
    standards: dict[str, Floats] = {}
    """Of the empty belt and of reference objects: the latest reading, and the true one."""
    sample: list[Floats] = []
    least_sample: int = 0

    @classmethod
    def of(cls, features: int) -> "Sensor":
        return cls(no_correction(features), no_correction(features), np.zeros((2, features)))

    @property
    def proposes(self) -> bool:
        return not np.array_equal(self.proposal, self.correction)

    @property
    def is_suspect(self) -> bool:
        return bool(self.failed) or self.suspects[-1] is not None

    @property
    def evidence(self) -> float:
        """From labels; 1 puts the proposal in force."""
        return min(max(self.support, 0.0) / _NATS_TO_CONFIRM, 1.0) if self.is_supported and self.has_erred else 0.0

    def diagnose(self, reference: Reference, serial: int) -> tuple[list[Finding], float]:
        """Measure the sample. Also returns the share of its items that then fit some class."""
        sample, self.sample = np.concatenate(self.sample), []
        proposal, self.measured_on, fitting_share, suspect = reference.diagnose(sample, self.proposal)
        change = abs(reference.shift(proposal) - reference.shift(self.proposal)).max()
        self.is_supported &= bool(change < _NOTABLE_SHIFT)
        if change > _JUMP:
            self._forget_evidence(serial)
        self.proposal, shift = proposal, abs(reference.shift(proposal))
        self.is_lasting = bool(self.grounds) or bool(shift.max() * np.sqrt(len(sample)) >= _LASTING)
        if np.array_equal(proposal, no_correction(sample.shape[1])) and self.grounds:
            return self.recover(reference, serial, is_normal=True), fitting_share
        self.suspects = self.suspects[-1], suspect
        return self._check_channels(reference), fitting_share

    def recover(self, reference: Reference, serial: int, is_normal: bool) -> list[Finding]:
        """The sensor reads as in training again, or else as the correction expects."""
        findings = self.withdraw("the sensor reads as in training again") if is_normal else []
        self.proposal, self.refused_by, self.standards, self.suspects = self.correction, "", {}, (None, None)
        self._forget_evidence(serial)
        return findings + self._check_channels(reference)

    def note_label(
        self, reference: Reference, settings: Learning, serial: int, label: str, frame: Floats, is_error: bool
    ) -> list[Finding]:
        """A changed product moves one class, and a moved sensor all of them. So it is the other classes that tell.

        An item that looks like the class which has moved may have a wrong label, and tells nothing.
        """
        classes = reference.model.class_names
        self.has_erred |= is_error and serial >= self.since
        if label not in classes or serial < self.since or not (self.proposes or self.grounds):
            return []
        if (k := classes.index(label)) == self.measured_on:
            self.agreement = min(self.agreement + 1, _LABELS_KEPT)
            return []
        labelled = [*self.labelled[1 - _LABELS_KEPT :], (k, frame)]
        labels, frames = map(np.array, zip(*labelled, strict=True))
        corrections = self.proposal, self.correction, no_correction(len(frame))
        scores = np.array([reference.assess(frames, each).scores for each in corrections])
        as_labelled, as_moved = scores[:, np.arange(len(labels)), labels], scores[0, :, self.measured_on]
        is_like_moved = bool(as_moved[-1] > as_labelled[:, -1].max())
        self.agreement = max(self.agreement - is_like_moved, -_LABELS_KEPT)
        if is_like_moved or self.agreement < 0:
            return []
        proposed, *others = np.logaddexp(as_labelled, as_moved)
        over_in_force, over_none = np.clip(proposed - others, -_NATS_A_LABEL, _NATS_A_LABEL)
        self.labelled = labelled
        self.support = min(max(self.support + over_none.item(-1), -_MOST_NATS_KEPT), _MOST_NATS_KEPT)
        self.is_supported = bool(over_in_force.sum() > 0)
        findings = self._check_channels(reference)
        if self.grounds and self.support <= -_NATS_TO_CONFIRM and over_in_force.sum() > over_none.sum():
            self.refused_by = "labels"
            findings += self.withdraw("labelled items of other classes have not moved")
        return findings + self.review(reference, settings)

    def note_reference(self, reference: Reference, name: str, standard: Floats) -> list[Finding]:
        """`standard` is how a reference object has just read, and how it truly reads."""
        self.standards[f"the reference {name!r}"] = standard
        candidates = np.stack([self.correction, no_correction(standard.shape[1])])
        with_it, without = np.nan_to_num(_errors(standard, candidates, reference)).max(axis=1)
        if with_it > max(2 * without, _NOTABLE_SHIFT):
            return self.withdraw(f"the reference {name!r} reads better without it")
        return []

    def review(self, reference: Reference, settings: Learning) -> list[Finding]:
        """Put the proposal in force if there is evidence for it, and report what has changed."""
        if not self.proposes:
            return self._report(reference, settings.alarms)
        shift, named = reference.shift(self.proposal), np.isin(reference.model.features, settings.drifting or [])
        only_named_moved = (abs(shift - reference.shift(self.correction))[~named] < 2 * _NOTABLE_SHIFT).all()
        may_correct = settings.enabled and not self.is_suspect and abs(shift).max() <= settings.max_shift
        if may_correct and self.refused_by != "operator":
            if self.evidence >= 1 and not self._misfits(reference)[0].any():
                self.accept("labelled items confirm it")
            elif not self.refused_by and (witness := self._witness(reference)):
                self.accept(f"{witness} has moved alike")
            elif not self.refused_by and self.is_lasting and only_named_moved:
                self.accept("learning.drifting names it", named)
        return self._report(reference, settings.alarms)

    def accept(self, grounds: str, features: Bools | bool = True) -> None:
        if not np.array_equal(correction := np.where(features, self.proposal, self.correction), self.correction):
            self.trial = self.trial if self.grounds else Trial.trusted()
            self.correction, self.grounds, self.refused_by, self.is_supported = correction, grounds, "", False

    def overrule(self, reference: Reference, accepts: bool) -> list[Finding]:
        """An operator accepts the proposal, or rejects it together with any correction in force."""
        if accepts:
            self.accept("an operator accepted it")
            return self._report(reference, rings=False)
        self.refused_by = "operator"
        return self.withdraw("an operator rejected it")

    def withdraw(self, reason: str) -> list[Finding]:
        if not self.grounds:
            return []
        self.correction, self.grounds, self.reported[0] = no_correction(self.correction.shape[1]), "", 0
        self.support = min(self.support, 0.0)
        return [Finding("shift", f"the correction is withdrawn, since {reason}", {"features": {}, "reason": reason})]

    def status(self, reference: Reference) -> dict[str, Any]:
        status: dict[str, Any] = {"shifts": shifts_of(self.correction, reference), "grounds": self.grounds or None}
        if not self.proposes or self.failed:
            return status | {"proposal": None}
        gains = zip(reference.model.features, 1 / self.proposal[0], strict=True)
        proposal = {
            "shifts": shifts_of(self.proposal, reference),
            "gains": {name: round(float(gain), 3) for name, gain in gains if gain != 1},
            "evidence": 0.0 if self._misfits(reference)[0].any() else round(self.evidence, 2),
            "refused_by": self.refused_by or None,
        }
        return status | {"proposal": proposal}

    def _forget_evidence(self, serial: int) -> None:
        self.since, self.labelled = serial, []
        self.has_erred, self.agreement, self.support = False, 0, 0.0

    def _misfits(self, reference: Reference) -> tuple[Bools, Bools]:
        """Two masks of features: those in which the labelled items are not where the proposal expects them, and those
        that have failed.

        A feature has failed if it alone misfits, and the labelled items read in it just as the moved class does.
        """
        if not self.labelled:
            return np.zeros(self.proposal.shape[1], bool), np.zeros(self.proposal.shape[1], bool)
        classes, frames = map(np.array, zip(*self.labelled, strict=True))
        mended, by_chance = corrected(frames, self.proposal), chance_limit(frames.shape[1]) / np.sqrt(len(frames))
        from_own, from_own_as_read, from_measured = (
            abs(np.nansum(reference.residuals(*pair), axis=0)) / len(frames)
            for pair in ((mended, classes), (frames, classes), (mended, self.measured_on))
        )
        misfits = from_own > by_chance
        is_dead = (np.minimum(from_own, from_own_as_read) > _JUMP) & (from_measured < by_chance)
        is_dead &= abs(reference.shift(self.proposal)) > _JUMP
        is_dead &= misfits.sum() == 1 and len(frames) == _LABELS_KEPT
        is_dead[self.failed] = True
        return misfits, misfits & is_dead

    def _witness(self, reference: Reference) -> str | None:
        """The empty belt or a reference object, if the proposal would make it read truly again."""
        changed = (self.proposal != self.correction).any(axis=0)
        for name, standard in self.standards.items():
            after, before = (_errors(standard, each, reference) for each in (self.proposal, self.correction))
            if after[changed].max() < min(before[changed].max(), _NOTABLE_SHIFT):
                return name
        return None

    def _check_channels(self, reference: Reference) -> list[Finding]:
        failed = self._misfits(reference)[1]
        if self.suspects[0] == self.suspects[1] is not None:
            failed[self.suspects[1]] = True
        before, self.failed = set(self.failed), np.flatnonzero(failed).tolist()
        findings = self.withdraw("a channel has failed") if reference.shift(self.correction)[failed].any() else []
        for at in sorted(before.symmetric_difference(self.failed)):
            findings.append(channel_finding(reference.model.features[at], "unrelated" if failed[at] else "healthy"))
        return findings

    def _report(self, reference: Reference, rings: bool) -> list[Finding]:
        in_force, proposed = now = np.stack([reference.shift(self.correction), reference.shift(self.proposal)])
        # The further the readings have moved already, the more it takes to be news.
        notable = np.maximum(abs(self.reported).max(axis=1) / 3, _NOTABLE_SHIFT)
        is_news = abs(now - self.reported).max(axis=1) >= notable
        was_proposing = abs(self.reported[1] - self.reported[0]).max() >= _NOTABLE_SHIFT
        is_news[1] &= (self.is_lasting and not self.is_suspect) or not self.proposes
        is_news[0] |= in_force.any() and not self.reported[0].any()
        self.reported[is_news], findings = now[is_news], []
        if is_news[0]:
            shifts = shifts_of(self.correction, reference)
            said = f"the sensor reads {listed(shifts)}, and is corrected for that, since {self.grounds}"
            findings.append(Finding("shift", said, {"features": shifts, "grounds": self.grounds}))
        if is_news[1] and rings and abs(proposed - in_force).max() >= _NOTABLE_SHIFT / 2:
            proposal = self.status(reference)["proposal"]
            said = (
                f"the readings have moved: {listed(proposal['shifts'])}. No decision is changed. "
                "If it is the sensor that has moved, and not the product, `beltwise accept` corrects it"
            )
            detail = {"of": "readings", "features": proposal["shifts"], "proposal": proposal}
            findings.append(Finding("drift", said, detail))
        elif is_news[1] and rings and not is_news[0] and was_proposing and not self.proposes:
            findings.append(Finding("recovered", "the readings are back, and nothing is proposed any more", {}))
        return findings


def _errors(standard: Floats, correction: Floats, reference: Reference) -> Floats:
    reading, truth = standard
    return abs(corrected(reading, correction) - truth) * reference.inverse_spread[reference.commonest]  # type: ignore[no-any-return]


def shifts_of(correction: Floats, reference: Reference) -> dict[str, float]:
    shifts = zip(reference.model.features, reference.shift(correction).tolist(), strict=True)
    return {name: round(shift, 2) for name, shift in shifts if shift}


def listed(shifts: dict[str, float]) -> str:
    largest = sorted(shifts, key=lambda name: -abs(shifts[name]))[:_FEATURES_LISTED]
    return ", ".join(f"{name} {shifts[name]:+.1f} sd" for name in largest)


def channel_finding(channel: str, health: str) -> Finding:
    said = {"healthy": "is healthy again", "unrelated": "no longer follows the items"}.get(health, f"is {health}")
    return Finding("channel", f"the channel {channel!r} {said}", {"channel": channel, "health": health})
