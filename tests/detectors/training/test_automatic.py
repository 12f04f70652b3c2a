"""The automatic model: its choices, its calibration, its novelty limit and its caps."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import beltwise
from beltwise import InputError, Policy
from beltwise.detectors.decisions.caps import items_needed, upper_limit
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.estimation.fusion import fuse
from tests.reference import draw, normals, random_densities, with_gaps


def error_rate(model, X, y):
    return (model.decide(X).classes != y).mean()


def novel_share(model, X):
    return np.mean(["novel" in flags for flags in model.decide(X).flags])


def test_it_comes_near_the_ideal_on_mixtures_and_beats_one_gaussian():
    rng = np.random.default_rng(0)
    densities = random_densities(rng, 3, 2, 3)
    (X, y), fresh = draw(rng, densities, 6000), draw(rng, densities, 30_000)
    errors = [
        error_rate(m, *fresh)
        for m in (beltwise.define(densities), beltwise.fit(X, y), beltwise.fit(X, y, covariance="full"))
    ]
    assert errors[1] < 1.05 * errors[0] < errors[2]


def test_skew_is_evened_out_and_a_plain_problem_gets_a_cheap_model():
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=4000)
    X = rng.normal(size=(4000, 3)) + y[:, None]
    assert any("Skew is evened out" in line for line in beltwise.fit(np.exp(X), y).report)
    assert sum(len(member.mixtures.whitener) for member in beltwise.fit(X, y).members) <= 4


def test_the_same_seed_gives_the_same_model_and_progress_is_reported():
    rng, steps = np.random.default_rng(2), []
    X, y = draw(rng, random_densities(rng, 3, 2, 3), 500)
    model = beltwise.fit(X, y, progress=lambda *step: steps.append(step))
    assert model.version == beltwise.fit(X, y).version != beltwise.fit(X, y, seed=1).version
    assert steps == sorted(steps)
    assert steps[-1][0] == steps[-1][1]
    assert any("held out" in line and "gap" in line for line in model.report)


@pytest.mark.parametrize(
    "settings",
    [{}, {"covariance": "diagonal", "calibration": "affine"}, {"covariance": "diagonal", "calibration": "isotonic"}],
)
def test_scores_are_calibrated_and_free_of_the_training_mix(settings):
    """Four copies of one feature make a diagonal model four times too sure."""
    rng = np.random.default_rng(3)
    y = (rng.random(20_000) < 0.2).astype(int)
    model = beltwise.fit(rng.normal(1.5 * y)[:, None] + 0.01 * rng.normal(size=(20_000, 4)), y, **settings)
    x = np.linspace(-0.5, 2.5, 7)
    posterior = model.posterior(np.tile(x[:, None], 4), Policy(target=1, prior=0.5))[:, 1]
    np.testing.assert_allclose(posterior, expit(norm(1.5).logpdf(x) - norm(0).logpdf(x)), atol=0.04)


def test_the_fusion_is_a_logistic_regression_with_weights_that_cannot_be_negative():
    rng = np.random.default_rng(4)
    y = rng.integers(2, size=20_000)
    ratios = rng.normal(size=(3, 20_000)) + np.outer([1, 0.5, -1], y)
    fusion = fuse(np.stack([np.zeros_like(ratios), ratios], axis=1), y, np.ones(len(y)))
    np.testing.assert_allclose(fusion.weights, [*LogisticRegression(C=1e6).fit(ratios[:2].T, y).coef_[0], 0], atol=0.01)


def test_a_discrete_feature_joins_the_fusion():
    rng = np.random.default_rng(5)
    y = rng.integers(2, size=3000)
    X = {"size": rng.normal(y), "colour": np.where(rng.random(3000) < np.where(y, 0.9, 0.1), "green", "red")}
    ratios = np.diff(
        beltwise.fit(X, y, discrete=["colour"]).log_likelihood({"size": [0.5] * 3, "colour": ["green", "red", None]})
    )
    np.testing.assert_allclose(ratios[:, 0], [np.log(9), -np.log(9), 0], atol=0.25)


def test_frames_that_repeat_an_item_do_not_make_it_overconfident():
    rng = np.random.default_rng(6)
    y = np.repeat(rng.integers(2, size=3000), 8)
    X = np.repeat(rng.normal(y[::8]), 8) + 0.05 * rng.normal(size=len(y))
    model = beltwise.fit(X, y, items=np.arange(len(y)) // 8)
    assert np.diff(model.log_likelihood(1.5 + 0.05 * rng.normal(size=8), items=[0] * 8)).item() == pytest.approx(
        1, abs=0.2
    )


def test_folds_keep_groups_whole_and_follow_time():
    rng = np.random.default_rng(7)
    truth, groups, times = rng.integers(3, size=300), rng.integers(20, size=300), rng.permutation(300)
    for training, test in Examples(np.zeros((300, 1)), None, truth, np.ones(300), 3, groups).folds(3, rng):
        assert not set(groups[training]) & set(groups[test])
    folds = Examples(np.zeros((300, 1)), None, truth, np.ones(300), 3, times=times).folds(3, rng)
    assert [times[training].max() < times[test].min() for training, test in folds] == [True] * 3


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}])
@pytest.mark.parametrize("name", ["dry_bean", "htru2"])
def test_the_novelty_rate_holds_on_real_items_with_and_without_gaps(real_data, name, settings):
    table, rng = (
        pl.read_csv(real_data / f"{name}.csv").sample(fraction=1, shuffle=True, seed=0),
        np.random.default_rng(0),
    )
    X, y, half = table.drop("label").to_numpy(), table["label"].to_numpy(), len(table) // 2
    model = beltwise.fit(X[:half], y[:half], novelty_rate=0.01, **settings)
    assert 0.003 < novel_share(model, X[half:]) < 0.014
    assert novel_share(model, with_gaps(rng, X[half:], 0.3)) < 0.014
    assert novel_share(model, X[half:] * np.where(np.arange(X.shape[1]) == 0, 1000, 1)) > 0.99


def test_for_gaussian_items_the_rate_is_met_with_any_number_of_features():
    rng = np.random.default_rng(8)
    model, fresh = beltwise.fit(rng.normal(size=(30_000, 6)), novelty_rate=0.01), rng.normal(size=(30_000, 6))
    for missing in (0, 4):
        fresh[:, :missing] = np.nan
        assert novel_share(model, fresh) == pytest.approx(0.01, abs=0.003)


def test_a_rate_that_cannot_be_verified_or_met_is_said_to_be_so():
    rng = np.random.default_rng(9)
    assert any("cannot be verified" in line for line in beltwise.fit(rng.normal(size=(100, 2))).report)
    drifting = rng.normal(size=(3000, 2)) + np.linspace(0, 6, 3000)[:, None] ** 2
    report = " ".join(beltwise.fit(drifting, novelty_rate=0.01).report)
    assert "follows the order of the rows" in report
    assert "cannot be met" in report


def test_the_order_statistic_of_a_cap():
    assert [items_needed(rate, 0.95) for rate in (0.05, 0.01, 0.001)] == [59, 299, 2995]
    assert upper_limit(np.arange(1.0, 1001), 0.01, 0.95) == 996
    assert (upper_limit(np.arange(58.0), 0.05, 0.95), upper_limit(np.arange(59.0), 0.05, 0.95)) == (None, 58)


@pytest.mark.parametrize(("cap", "mean", "error"), [("max_false_alarm", 0, "eject"), ("max_miss", 2, "pass")])
def test_a_cap_holds_as_often_as_promised_and_no_more(cap, mean, error):
    rng, model, grid = np.random.default_rng(10), normals(a=0, b=2), norm(mean).ppf(np.arange(0.5, 2000) / 2000)
    policy, y, rates = Policy(target="b", **{cap: 0.05}), np.repeat(["a", "b"], 400), []
    for _ in range(300):
        certified = beltwise.certify(model, rng.normal(2 * (y == "b")), y)
        rates.append((certified.decide(grid, policy).actions == error).mean())
    assert 0.005 < np.mean(np.array(rates) > 0.05) < 0.08


def test_training_with_a_cap_sets_items_aside_or_says_that_they_are_too_few():
    rng, policy = np.random.default_rng(11), Policy(target="fault", max_false_alarm=0.01)
    model = beltwise.fit(rng.normal(size=(6000, 2)), policy=policy)
    assert len(model.certificate.truth) == 2000
    assert 0.002 < (model.decide(rng.normal(size=(20_000, 2)), policy).actions == "eject").mean() < 0.01
    with pytest.raises(InputError, match="needs 299 held-out items other than the target, and there are 100"):
        beltwise.fit(rng.normal(size=(300, 2)), policy=policy)
    with pytest.raises(InputError, match="not certified"):
        normals(good=0).decide([0], policy)


def test_explanations_name_the_features_that_matter():
    model = beltwise.define(
        {k: {"mean": [0, 3 * k, k], "covariance": np.eye(3)} for k in (0, 1)}, features=["noise", "strong", "weak"]
    )
    found = beltwise.explain(model, [0.3, 3, 1])
    assert found.evidence == pytest.approx({"strong": 4.5, "weak": 0.5, "noise": 0})
    assert list(found.evidence) == ["strong", "weak", "noise"]
    assert next(iter(beltwise.explain(model, [9, 3, 1]).anomaly_score.items())) == ("noise", pytest.approx(81))
    y = np.arange(8000) % 2
    X = np.random.default_rng(12).normal(size=(8000, 3)) + np.outer(y, [0, 3, 1])
    ranking = beltwise.rank_features(model, X, y)
    assert [each.feature for each in ranking] == ["strong", "weak", "noise"]
    assert ranking[0].cost == pytest.approx(norm.cdf(-0.5) - norm.cdf(-np.sqrt(10) / 2), abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_without_its_main_feature_it_is_no_more_biased_than_a_textbook_model(seed):
    rng = np.random.default_rng(seed)
    y = rng.random(8000) < 0.3
    X = rng.normal(size=(8000, 3)) + np.outer(y, [4, 1, 0])
    automatic, textbook = (beltwise.fit(X[:3000], y[:3000], covariance=each) for each in (None, "full"))
    X[:, 0] = np.nan
    assert automatic.posterior(X)[:, 1].mean() == pytest.approx(textbook.posterior(X)[:, 1].mean(), abs=0.08)
