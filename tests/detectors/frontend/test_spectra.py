"""The steps for spectra against scipy and numpy."""

import numpy as np
import pytest
from scipy import signal, stats

import beltwise
from beltwise import InputError
from beltwise.detectors.frontend.preprocessor import Preprocessor
from beltwise.detectors.frontend.settings import FrontEnd
from beltwise.stream.log import Block
from tests.fixtures.wide import spectra, with_gaps

X = spectra(0, 20, channels=43)[0]
NAMES = [f"nir{at}" for at in range(43)]
ALL = {"snv": {}, "savitzky_golay": {}, "binning": {"size": 4}}


def through(x, names=NAMES, **settings):
    front = Preprocessor(FrontEnd(**settings), names)
    return front.apply(Block(x, seq=0), front.start())[0].x


def binned(x, size):
    return np.column_stack([x[:, at : at + size].mean(axis=1) for at in range(0, x.shape[1], size)])


def test_the_standard_normal_variate_is_a_z_score_along_the_spectrum():
    np.testing.assert_allclose(through(X, snv={}), stats.zscore(X, axis=1, ddof=1), atol=1e-12)
    assert np.isnan(through(np.full((1, 43), 0.1), snv={})).all()


@pytest.mark.parametrize(("length", "order", "derivative"), [(3, 0, 0), (5, 2, 0), (11, 2, 1), (15, 3, 2), (43, 4, 4)])
def test_savitzky_golay_is_scipys(length, order, derivative):
    made = through(X, savitzky_golay={"length": length, "order": order, "derivative": derivative})
    np.testing.assert_allclose(made, signal.savgol_filter(X, length, order, derivative), atol=1e-9)


def test_the_steps_run_in_order_and_leave_other_channels_alone():
    weight = np.arange(20.0)
    settings = {key: table | {"channels": ["nir*"]} for key, table in ALL.items()}
    made = through(np.column_stack([X, weight]), [*NAMES, "weight"], **settings)
    expected = binned(signal.savgol_filter(stats.zscore(X, axis=1, ddof=1), 11, 2, 1), 4)
    np.testing.assert_allclose(made, np.column_stack([weight, expected]), atol=1e-12)


def test_a_dead_pixel_spoils_no_other_and_a_lost_band_stays_missing():
    gapped, bridged = X.copy(), X.copy()
    gapped[:, 9], bridged[:, 9] = np.nan, (X[:, 8] + X[:, 10]) / 2
    for settings in ({"snv": {}}, {"savitzky_golay": {}}):
        expected = np.where(np.isnan(gapped), np.nan, through(bridged, **settings))
        np.testing.assert_allclose(through(gapped, **settings), expected, atol=1e-12)
    np.testing.assert_allclose(through(gapped, binning={"size": 4}), binned(bridged, 4))
    gapped[:, 24:32] = np.nan
    assert np.flatnonzero(np.isnan(through(gapped, savitzky_golay={})[0])).tolist() == [9, *range(21, 35)]
    assert np.flatnonzero(np.isnan(through(gapped, binning={"size": 4})[0])).tolist() == [6, 7]
    assert np.isnan(through(np.where(np.arange(43) < 12, np.nan, X), snv={})).all()
    gapped[0, 2] = np.inf
    assert np.isinf(through(gapped, **ALL)).any(axis=1).tolist() == [True] + [False] * 19


def test_a_frame_has_the_same_bits_in_any_block():
    gapped = with_gaps(X, 0.03)
    np.testing.assert_array_equal(through(gapped, **ALL), np.vstack([through(row[None], **ALL) for row in gapped]))


def test_a_model_remembers_the_steps_and_so_ignores_gain_and_offset(tmp_path):
    rows, y = spectra(0, 150, channels=43)
    front_end = ALL | {"snv": {"channels": ["nir*"]}}
    beltwise.fit(
        np.column_stack([y * 0.1 + rows[:, 0], rows]), y, features=["weight", *NAMES], front_end=front_end
    ).save(tmp_path / "model")
    model, new = beltwise.load(tmp_path / "model"), np.column_stack([X[:, 0], X])
    assert model.features[:2] + model.features[-1:] == ("weight", "nir0..nir3", "nir40..nir42")
    np.testing.assert_allclose(model.posterior(np.column_stack([X[:, 0], 3 * X + 7])), model.posterior(new), atol=1e-9)
    decided = beltwise.Pipeline(model, front_end=front_end).push(new)
    assert [each["class"] for each in decided] == model.decide(new).classes.tolist()


def test_the_report_says_which_channels_were_taken_for_the_spectrum():
    model = beltwise.fit(X, np.arange(20) % 3, features=NAMES, front_end={"snv": {}})
    assert "all 43 channels from 'nir0' to 'nir42'" in model.report[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"savitzky_golay": {"length": 10}}, "take 11"),
        ({"savitzky_golay": {"length": 3, "order": 3}}, "lower order"),
        ({"savitzky_golay": {"derivative": 3}}, "raise order"),
        ({"savitzky_golay": {"length": 45}}, "needs a spectrum of 45 channels, and has 43"),
        ({"snv": {"channels": ["uv*"]}}, r"snv.channels: 'uv\*' is not a channel"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        through(X, **settings)
