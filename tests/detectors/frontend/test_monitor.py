"""The monitor's features and blame, against plain numpy."""

import numpy as np
import pytest

import beltwise
from beltwise.detectors.block import Block
from beltwise.detectors.frontend.monitor import BLAME_COLUMNS, FEATURES, MonitorStep, views_in
from beltwise.detectors.frontend.preprocessor import Preprocessor

MIXING = np.random.default_rng(0).normal(size=(5, 5)) + 2


def correlated(frames, seed):
    return np.random.default_rng(seed).normal(size=(frames, 5)) @ MIXING


@pytest.fixture(scope="module")
def model():
    return beltwise.fit(correlated(2000, 1), front_end={"monitor": {}}, segmenter={"kind": "alarm"})


def outputs(model, frames, cuts=()):
    front = Preprocessor(model.feed.front_end, model.inputs)
    state = front.start()
    return np.vstack([front.apply(Block(part, seq=0), state)[0].x for part in np.split(frames, cuts)])


def plain_views(readings, channel, frames):
    """For a channel that stays in its range and is never suspect, nor missing."""
    doubt, energy, latest, jumps, rows = (1000 / frames) ** 2, 1.0, 1.0, [np.nan, np.nan], []
    standard = (readings - channel.centre) / channel.deviation
    recent = standard[:5].mean()
    for z in standard[5:]:
        jump, recent = z - recent, recent + (z - recent) / 6
        if not rows:
            slow, quick = recent * doubt / (1 + doubt), recent
        change = (jump - np.dot(channel.lags, jumps)) / channel.change_spread
        if not np.isnan(change):
            latest += (change**2 - latest) / 3
            energy = min(energy + (change**2 - energy) / 16, 1 + 3 * latest)
        rows.append(
            [
                recent - slow * (1 - 1 / (3 + doubt)),
                recent - quick if rows else np.nan,
                change,
                (energy**0.5 - 1) * max(2 - energy**0.5, 1),
            ]
        )
        slow, quick, jumps = slow + (recent - slow) / (6 * frames**0.5), quick + (recent - quick) / 16, [jump, jumps[0]]
    return rows


def test_the_views_are_as_the_manual_says(model):
    frames, channels = 0.5 * correlated(200, 2), model.feed.front_end.monitor.healthy.channels.values()
    expected = np.stack([plain_views(*each, 2000) for each in zip(frames.T, channels, strict=True)], axis=-1)
    assert views_in(outputs(model, frames), 5)[5:, :4] == pytest.approx(expected, nan_ok=True)


def test_each_score_is_from_a_mahalanobis_distance_with_missing_values_marginalised(model):
    frames, healthy = 0.5 * correlated(200, 2), model.feed.front_end.monitor.healthy
    frames[np.random.default_rng(3).random(frames.shape) < 0.2] = np.nan
    covariances, found = np.linalg.inv(healthy.precisions), outputs(model, frames)
    limits = np.array([each.limits for each in healthy.channels.values()]).T

    def distance(view, covariance, seen):
        return view[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], view[seen])

    def score(view, covariance, own_limits, joint_limit):
        seen = np.flatnonzero(~np.isnan(view))
        whole = distance(view, covariance, seen)
        shares = [(whole - distance(view, covariance, seen[seen != j])) / own_limits[j] for j in seen]
        return max([(whole - len(seen) * joint_limit[0]) / joint_limit[1], 0, *shares])

    expected = [list(map(score, frame, covariances, limits, healthy.joint_limits)) for frame in views_in(found, 5)]
    assert found[:, :4] == pytest.approx(np.array(expected))


def test_a_score_converts_to_any_other_rate(model):
    frames, monitoring = correlated(600, 8), model.feed.front_end.monitor
    frames[300:400, 1] += 3
    scores = (outputs(model, frames)[:, : len(FEATURES)] ** 2).sum(axis=1)
    for rate in (1e-5, 0.05):
        step = MonitorStep(monitoring.model_copy(update={"false_alarm_rate": rate}), model.inputs)
        others = (step.apply(frames, step.start())[0][:, : len(FEATURES)] ** 2).sum(axis=1)
        assert others == pytest.approx(scores / monitoring.limit_for(rate))


@pytest.mark.parametrize("wild", [-9999, np.inf])
def test_one_wild_reading_is_over_within_the_presets_on_delay(model, wild):
    frames = correlated(600, 9)
    frames[300, 2] = wild
    assert np.flatnonzero((outputs(model, frames)[:, : len(FEATURES)] ** 2).sum(axis=1) > 1).tolist() in (
        [300],
        [300, 301],
    )


def test_cutting_changes_no_bit(model):
    rng, frames = np.random.default_rng(4), correlated(3000, 5)
    frames[1000:1200, 2] += 30
    frames[rng.random(frames.shape) < 0.1] = np.nan
    frames[2000, 1] = np.inf
    whole = outputs(model, frames)
    assert np.isfinite(whole[:, : len(FEATURES) + len(BLAME_COLUMNS)]).all()
    np.testing.assert_array_equal(outputs(model, frames, np.sort(rng.integers(3000, size=500))), whole)


def test_a_channel_that_parts_from_the_others_is_blamed_within_its_own_range(model):
    frames = correlated(400, 6)
    truth = frames[:, 3].copy()
    frames[200:, 3] += 1.5 * truth.std()
    first = beltwise.Pipeline(model, segmenter={"kind": "alarm", "min_frames": 5}).push(frames)[0]
    (blame,) = first["blame"]
    assert 200 <= first["last"] < 215
    assert (blame["channel"], blame["actual"]) == ("x3", frames[first["last"], 3])
    assert blame["expected"] == pytest.approx(truth[first["last"]], abs=0.6 * truth.std())


def test_two_faulty_channels_are_both_named(model):
    frames = correlated(300, 7)
    frames[200:] += [0, 60, 0, 0, -90]
    first = beltwise.Pipeline(model, segmenter={"kind": "alarm", "min_frames": 5}).push(frames)[0]
    assert sorted(each["channel"] for each in first["blame"]) == ["x1", "x4"]
