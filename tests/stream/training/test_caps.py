"""Caps on feeds: certifying from a recording, and the cap as an anomaly detector's limit."""

import numpy as np
import pytest

import beltwise
from beltwise import InputError, Policy
from beltwise.stream.training.certifying import certify

GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}
WINDOWS = {"front_end": {"window": {"length": 10}}, "covariance": "diagonal"}


def noise(frames, seed):
    return np.random.default_rng(seed).normal(size=(frames, 2))


def cap(rate, **rest):
    return Policy(target="fault", max_false_alarm=rate, **rest)


def ejected(model, frames, policy=None):
    decisions = beltwise.Pipeline(model, policy).push(frames)
    return np.array([each["action"] in ("eject", "unknown") for each in decisions])


def test_a_cap_replaces_the_novelty_rate_with_the_policy_and_without():
    model = beltwise.fit(noise(9000, 0), policy=cap(0.05), novelty_rate=0.2, **WINDOWS)
    alarms = ejected(model, noise(20_000, 1), cap(0.05))
    assert 0.01 < alarms.mean() <= 0.05
    assert np.array_equal(alarms, ejected(model, noise(20_000, 1)))
    with pytest.raises(InputError, match="alone could break a cap"):
        model.rule(cap(0.011))


def test_a_fallback_of_pass_does_not_silence_a_capped_detector():
    policy = cap(0.05, fallback="pass")
    assert ejected(beltwise.fit(noise(3000, 0), policy=policy, **WINDOWS), noise(100, 1) + 9, policy).all()


def test_overlapping_windows_do_not_pass_for_independent_items():
    with pytest.raises(InputError, match=r"needs 59 .* there are 20; .* a window of 10 frames"):
        beltwise.fit(noise(600, 0), policy=cap(0.05), **WINDOWS)


@pytest.mark.parametrize("rows", [100, 400])
def test_too_short_a_recording_is_told_how_many_rows_suffice(rows):
    with pytest.raises(InputError, match=r"train on about 1,800 rows or certify on 600, .*training\.novelty_rate"):
        beltwise.fit(noise(rows, 0), policy=cap(0.05), **WINDOWS)
    model = beltwise.fit(noise(1800, 0), policy=cap(0.05), **WINDOWS)
    certify(model, noise(600, 1), policy=cap(0.05))


def test_one_label_throughout_is_capped_as_good_data_is():
    frames = noise(3000, 0) * np.repeat([1, 2], [2000, 1000])[:, None]  # the held-out third is novel
    bare, labelled = (beltwise.fit(frames, y, policy=cap(0.05), **WINDOWS) for y in (None, np.zeros(3000, int)))
    assert labelled.novelty.limit == pytest.approx(bare.novelty.limit)


def test_the_report_tells_only_of_the_latest_certificate():
    model = beltwise.fit(noise(3000, 0), policy=cap(0.05), **WINDOWS)
    report = certify(model, noise(2009, 1), policy=cap(0.05)).report
    assert len(report) == len(model.report)
    assert "Certified on 2,000 items that it had not seen." in report


def test_certifying_anew_moves_the_limit_either_way():
    model, rates = beltwise.fit(noise(2000, 0), novelty_rate=0.05, **WINDOWS), []
    for rate in (0.01, 0.2):
        model = certify(model, noise(20_000, 2), policy=cap(rate))
        rates.append(ejected(model, noise(20_000, 1), cap(rate)).mean() / rate)
    assert rates == pytest.approx([0.7, 0.9], abs=0.3)


@pytest.mark.parametrize("segmenter", [GATE, {"kind": "hmm"}, GATE | {"early_frames": 2}])
def test_a_recording_certifies_just_what_the_line_would_score(belt, segmenter):
    data, unseen, front_end = belt(), belt(seed=1), {"derived": {"ratio": "weight / (30 + diameter)"}}
    model = beltwise.fit(data.X, data.y, segmenter=segmenter, front_end=front_end, covariance="full")
    pipeline = beltwise.Pipeline(model, learning={"enabled": False})
    scores = [list(each["log_likelihood"].values()) for each in pipeline.push(unseen.frames) + pipeline.end()]
    certificate = certify(model, unseen.X, unseen.y).certificate
    assert np.array_equal(certificate.scores, scores)
    assert model.classes[certificate.truth].tolist() == unseen.truth
