"""The monitor's features and blame, against plain numpy."""

import numpy as np
import pytest

import beltwise
from beltwise.detectors.block import Block
from beltwise.detectors.frontend.monitor import BLAME_COLUMNS, FEATURES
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


def plain_views(readings, channel):
    """For a channel that takes no step, and has no long dropout."""
    seen, level, energy, jumps, rows = 0, None, 1.0, [np.nan, np.nan], []
    recent = 0.0
    for z in (readings - channel.centre) / channel.deviation:
        jump, row = np.nan, [np.nan] * 4
        if not np.isnan(z):
            seen += 1
            jump = z - recent if seen >= 6 else np.nan
            recent += (z - recent) / min(seen, 6)
        if not np.isnan(jump):
            level = np.clip(recent, *channel.start) if level is None else level
            pace = 1 / 45 / (1 + ((recent - level) / channel.step) ** 4)
            level += pace * np.clip(z - level, -channel.spread, channel.spread)
            change = (jump - np.dot(channel.lags, jumps)) / channel.change_spread
            energy += 0 if np.isnan(change) else (min(change**2, 25) - energy) / 16
            row = [recent, recent - level, change, np.sqrt(energy) - 1]
        jumps = [jump, jumps[0]]
        rows.append(row)
    return rows


def test_each_view_is_a_mahalanobis_distance_with_missing_values_marginalised():
    frames = 0.5 * correlated(200, 2)
    frames[np.random.default_rng(3).random(frames.shape) < 0.2] = np.nan
    model = beltwise.fit(
        correlated(2000, 1), front_end={"monitor": {"false_alarm_rate": 1e-6}}, segmenter={"kind": "alarm"}
    )
    healthy = model.feed.front_end.monitor.healthy
    views = np.stack([plain_views(*each) for each in zip(frames.T, healthy.channels.values(), strict=True)], axis=-1)
    covariances = np.linalg.inv(healthy.precisions) * healthy.limit_at(1e-6)

    def distance(view, covariance):
        seen = ~np.isnan(view)
        return view[seen] @ np.linalg.solve(covariance[np.ix_(seen, seen)], view[seen])

    expected = [list(map(distance, frame, covariances)) for frame in views]
    assert outputs(model, frames)[:, :4] == pytest.approx(np.array(expected))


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
