import itertools
import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import roc_curve

from beltwise.detectors.errors import InputError
from beltwise.detectors.metrics.confusion import Confusion
from beltwise.detectors.metrics.detection import Stakes, bayes_error, measures, reliability
from beltwise.detectors.metrics.trials import Trials
from beltwise.detectors.metrics.tuning import Tuner, as_likelihood_ratios

KNOWN = Trials([-0.5, 1, 2, 3, -3, -2, -1, 1.5], [1, 1, 1, 1, 0, 0, 0, 0])
tied_items = st.lists(st.tuples(st.integers(-4, 4), st.booleans(), st.integers(1, 3)), min_size=2, max_size=25).filter(
    lambda items: len({label for _, label, _ in items}) == 2
)


def test_the_known_scores():
    expected = {"act_dcf": 0.5, "min_dcf": 0.25, "eer": 1 / 6, "cllr": 0.6587786232, "min_cllr": 0.3443609378}
    assert measures(KNOWN, Stakes()) == pytest.approx(expected, abs=1e-10)
    rare = Stakes(0.01, 10, 1)
    assert rare.threshold == pytest.approx(2.292535, abs=1e-6)
    assert [measures(KNOWN, rare)[name] for name in ("act_dcf", "min_dcf")] == pytest.approx([0.75, 0.5])


def test_ties_in_every_order():
    for items in itertools.permutations([(9, 1), (9, 0), (5, 1), (5, 0)]):
        found = measures(Trials(*zip(*items, strict=True)), Stakes())
        assert (found["eer"], found["min_dcf"], found["min_cllr"]) == pytest.approx((0.5, 1, 1))


def test_extreme_scores():
    assert measures(Trials([-800, 0], [1, 0]), Stakes())["cllr"] == pytest.approx(577.58, abs=0.005)
    assert set(measures(Trials([math.inf, -math.inf, 1e308], [1, 0, 1]), Stakes()).values()) == {0}
    assert measures(Trials([-math.inf, 0], [1, 0]), Stakes())["cllr"] == math.inf


@pytest.mark.parametrize("labels", [[1, 1, 1], [0, 0, 0]])
def test_a_window_of_one_class_gives_only_its_own_rate(labels):
    trials = Trials([-1, 1, 2], labels)
    assert np.isnan(list(measures(trials, Stakes()).values())).all()
    np.testing.assert_allclose(trials.at(0)[1:], (1 / 3, np.nan) if labels[0] else (np.nan, 2 / 3))


@pytest.mark.parametrize("given", [([math.nan], [1]), ([1, 2], [1]), ([1], [1], [-1])])
def test_bad_trials_are_refused(given):
    with pytest.raises(InputError):
        Trials(*given)


@given(tied_items, st.floats(0.01, 0.99), st.booleans())
def test_against_scikit_learn_and_brute_force(items, prior, as_weights):
    scores, labels, weights = map(np.array, zip(*items, strict=True))
    trials = Trials(scores, labels, weights) if as_weights else Trials(scores.repeat(weights), labels.repeat(weights))
    found = measures(trials, Stakes(prior, 3, 1))
    false_alarm, hit, _ = roc_curve(labels, scores, sample_weight=weights, drop_intermediate=False)
    np.testing.assert_allclose(trials.curve()[1:], [1 - hit[::-1], false_alarm[::-1]], atol=1e-12)
    costs = 3 * prior * (1 - hit) + (1 - prior) * false_alarm
    assert found["min_dcf"] == pytest.approx(costs.min() / min(3 * prior, 1 - prior))
    # The hull's EER is the highest that the least error rate gets, over all priors.
    priors = np.linspace(0, 1, 20001)[:, None]
    assert found["eer"] == pytest.approx((priors * (1 - hit) + (1 - priors) * false_alarm).min(axis=1).max(), abs=1e-4)
    balanced = weights / np.where(labels, weights[labels].sum(), weights[~labels].sum()) / 2
    best = IsotonicRegression().fit_transform(scores, labels, sample_weight=balanced)
    for name, posterior in (("cllr", expit(scores)), ("min_cllr", best)):
        assert found[name] == pytest.approx(-balanced @ np.log2(np.where(labels, posterior, 1 - posterior)), abs=1e-9)
    np.testing.assert_allclose(trials.at(trials.hull.threshold)[1:], trials.hull[1:], atol=1e-12)


def test_the_bayes_error_curve_and_reliability():
    np.testing.assert_allclose(bayes_error(KNOWN, np.array([0, -2.292535])), [[0.5, 0.75], [0.25, 0.5]], atol=1e-6)
    rng = np.random.default_rng(0)
    labels = rng.random(2000) < 0.3
    scores = rng.normal(size=2000) * 2 + 3 * labels
    observed, predicted = calibration_curve(labels, expit(scores + np.log(labels.sum() / (~labels).sum())), n_bins=10)
    np.testing.assert_allclose(reliability(Trials(scores, labels))[:2], [predicted, observed])


def test_a_threshold_tuned_on_noise_costs_1_when_held_out():
    labels = np.arange(20) < 10
    tuned = [Tuner(np.random.default_rng(seed).normal(size=20), labels).tune(Stakes()) for seed in range(200)]
    assert np.mean([each.held_out for each in tuned]) == pytest.approx(1, abs=0.06)
    assert np.mean([each.optimistic for each in tuned]) < 0.8


def test_fitted_ratios_keep_the_order_and_reach_the_least_cllr():
    rng = np.random.default_rng(0)
    labels = rng.random(500) < 0.3
    scores = expit(rng.normal(size=500) + 2 * labels).round(2)
    fitted = as_likelihood_ratios(scores, Trials(scores, labels))
    assert (np.unique(fitted, return_inverse=True)[1] == np.unique(scores, return_inverse=True)[1]).all()
    least = measures(Trials(scores, labels), Stakes())["min_cllr"]
    assert measures(Trials(fitted, labels), Stakes())["cllr"] == pytest.approx(least)


@pytest.mark.parametrize("errors", [0, 1, 17, 40])
@pytest.mark.parametrize("weight", [None, 100.0])
def test_intervals_are_clopper_and_pearsons_whatever_the_common_weight(errors, weight):
    action = (np.arange(40) < errors).astype(int)
    confusion = Confusion.of(np.zeros(40, int), action, (1, 2), weight and np.full(40, weight))
    expected = errors / 40, *binomtest(errors, 40).proportion_ci()
    assert confusion.mean(np.array([[0.0, 1.0]])) == pytest.approx(expected, abs=1e-9)


def test_errors_of_equal_cost_share_one_interval():
    confusion = Confusion.of(np.zeros(40, int), np.repeat([0, 1, 2], [3, 35, 2]), (1, 5))
    assert confusion.mean(np.array([[1.0, 0, 1, 1, 1]])) == pytest.approx((5 / 40, *binomtest(5, 40).proportion_ci()))


def test_the_cost_of_any_loss_matrix():
    loss = np.array([[0, 1, 2.0], [20, 3, 0]])
    confusion = Confusion.of(np.array([0, 0, 0, 1, 1, -1]), np.array([0, 1, 2, 0, 1, 0]), (2, 3))
    assert confusion.mean(loss).value == pytest.approx(26 / 5)
    assert confusion.mean(loss, np.array([0.9, 0.1])).value == pytest.approx(0.9 * 1 + 0.1 * 11.5)
    assert np.isnan(Confusion.of(np.array([0]), np.array([0]), (2, 3)).mean(loss, np.array([0.9, 0.1])).value)


def test_the_interval_of_a_cost_holds_under_a_thin_audit():
    """With 2% of passed items checked, most samples see no miss at all."""
    rng, loss, priors, covered = np.random.default_rng(0), np.array([[0, 10.0], [500, 0]]), np.array([0.95, 0.05]), 0
    for _ in range(200):
        truth = (rng.random(4000) < 0.05).astype(int)
        action = (rng.random(4000) < np.where(truth, 0.9, 0.02)).astype(int)
        seen = np.where(action | (rng.random(4000) < 0.02), truth, -1)
        cost = Confusion.of(seen, action, (2, 2), np.where(action, 1.0, 50.0)).mean(loss, priors)
        covered += cost.low <= 0.95 * 0.02 * 10 + 0.05 * 0.1 * 500 <= cost.high
    assert covered >= 190


def measured(command, scores, is_target, options=""):
    pl.DataFrame({"score": scores, "label": is_target * 1}).write_csv("scores.csv")
    return json.loads(command(f"metrics scores.csv --json {options}"))


IS_TARGET = np.arange(400) % 4 == 0
RATIOS = 3 * np.random.default_rng(0).normal(size=400) + np.where(IS_TARGET, 4.5, -4.5)


def test_it_is_said_when_low_scores_mean_the_target(command):
    upright = measured(command, RATIOS, IS_TARGET)
    assert not upright["notes"]
    assert not measured(command, np.random.default_rng(1).normal(size=400), IS_TARGET)["notes"]
    assert measured(command, -RATIOS, IS_TARGET)["notes"][0].startswith("Low scores mean the target")
    assert measured(command, -RATIOS, IS_TARGET, "--negate") == upright


@pytest.mark.parametrize("scale", [lambda x: 1 / (1 + np.exp(-x)), np.exp, lambda x: -np.log1p(np.exp(-x))])
def test_scores_that_are_no_ratios_get_only_the_figures_of_their_order(command, scale):
    figures = measured(command, scale(RATIOS), IS_TARGET, "--html report.html")
    assert "no log-likelihood ratios" in figures["notes"][0]
    assert figures["false_alarm"]["value"] is figures["act_dcf"] is figures["cllr"] is None
    assert figures["eer"] == measured(command, RATIOS, IS_TARGET)["eer"]
    assert measured(command, scale(RATIOS), IS_TARGET, "--llr")["act_dcf"] == 1
