"""What a monitor makes of the summary of an alarm: teaching, signatures and absorption."""

import numpy as np
import pytest

import beltwise
from beltwise.detectors.frontend.monitor import ALIKE, FEATURES, MonitorStep

FAULT = slice(200, 300)


def machine(frames, seed, shift=0, noise=1):
    own = np.random.default_rng(seed).normal(size=(frames, 5))
    own[FAULT, :4] = own[FAULT, :4] * noise + shift
    return own[:, :4] + own[:, 4:]


@pytest.fixture(scope="module")
def monitor():
    model = beltwise.fit(machine(3000, 0), front_end={"monitor": {}}, segmenter={"kind": "alarm"})
    return MonitorStep(model.feed.front_end.monitor, model.inputs)


def run(monitor, frames, taught=None):
    """The outputs, and which frames are abnormal."""
    state = monitor.start()
    if taught is not None:
        monitor.teach(state, taught)
    outputs, _ = monitor.apply(frames, state)
    return outputs, (outputs[:, : len(FEATURES)] ** 2).sum(axis=1) > 1


def summary_of(monitor, frames, length=None):
    """Of the first alarm after the fault's start, with an off delay of 5."""
    outputs, is_abnormal = run(monitor, frames)
    first = FAULT.start + is_abnormal[FAULT.start :].argmax()
    length = length or np.convolve(is_abnormal[first:], np.ones(5), "valid").argmin() + 5
    return monitor.summarise(outputs[first : first + length])


CONDITIONS = [{"shift": [8, 0, 0, 0]}, {"shift": [-60, 40, 0, 0]}, {"noise": [1, 6, 1, 1]}]


@pytest.mark.parametrize("condition", CONDITIONS)
def test_a_taught_condition_is_quiet_and_other_faults_ring(monitor, condition):
    summary = summary_of(monitor, machine(600, 1, **condition))
    assert run(monitor, machine(600, 2, **condition))[1][FAULT].mean() > 0.8
    assert run(monitor, machine(600, 2, **condition), summary)[1].mean() < 0.015
    for other in ([0, 0, 8, 0], [200, 0, 0, 0], [0, -40, 0, 0]):
        assert run(monitor, machine(600, 2, shift=other), summary)[1][FAULT].mean() > 0.9


def test_teaching_can_be_undone(monitor):
    state = monitor.start()
    monitor.teach(state, summary_of(monitor, machine(600, 1, shift=9)))
    monitor.forget(state)
    np.testing.assert_array_equal(state, monitor.start())


def test_a_summary_is_the_same_however_the_frames_are_cut(monitor):
    frames = machine(400, 1, shift=[8, 0, 0, 0])
    frames[np.random.default_rng(0).random(frames.shape) < 0.2] = np.nan
    outputs, summary = run(monitor, frames)[0], None
    for part in np.split(outputs, [0, 1, 3, 3, 90, 250]):
        summary = monitor.summarise(part, summary)
    np.testing.assert_array_equal(summary, monitor.summarise(outputs))
    with pytest.raises(beltwise.InputError, match="other channels"):
        monitor.signature(summary[1:])


def test_signatures_tell_faults_apart(monitor):
    conditions = [*CONDITIONS, {"shift": [-8, 0, 0, 0]}, {"shift": [0, 0, 8, 0]}]
    known, again = (
        np.array([monitor.signature(summary_of(monitor, machine(600, seed, **each), length)) for each in conditions])
        for seed, length in ((1, None), (2, 30))
    )
    likeness = again @ known.T
    assert likeness.argmax(axis=1).tolist() == list(range(len(conditions)))
    assert (likeness.diagonal() >= ALIKE).all()
    assert (likeness[[0, 2, 4]] >= ALIKE).sum() == 3


def test_a_step_that_the_level_has_followed_is_told_from_one_that_is_over(monitor):
    assert monitor.absorbed(summary_of(monitor, machine(600, 1, shift=[0, 5, 0, 0]))) == []
    frames = machine(9000, 1)
    frames[FAULT.start :, 1] += 5
    assert monitor.absorbed(summary_of(monitor, frames)) == ["x1"]
