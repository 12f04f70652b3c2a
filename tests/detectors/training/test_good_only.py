"""Detectors from good items alone: they meet their rate, and nothing odd in training blinds them."""

import re
import tomllib

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score

import beltwise
from beltwise import Pipeline, Policy
from beltwise.detectors.errors import BeltwiseWarning
from beltwise.detectors.training.recovering import trained_with
from beltwise.stream.log import Labelling

KINDS = pytest.mark.parametrize("settings", [{}, {"covariance": "full"}, {"components": 2}], ids=str)
NAMES = ["temp", "flow"]


def readings(rows, seed=0):
    return np.random.default_rng(seed).normal([50, 10], [2, 1], (rows, 2))


def ejected(model, X):
    return model.decide(X).actions == "eject"


def said(model):
    return " ".join(model.report)


@KINDS
def test_items_are_good_or_faulty_and_one_in_a_hundred_good_ones_is_ejected(settings, tmp_path):
    beltwise.fit(readings(5000), **settings).save(tmp_path / "good.model")
    model, fresh = beltwise.load(tmp_path / "good.model"), readings(20_000, 1)
    outcome = model.decide([[50, 10], [50, 16], [np.nan, np.nan], [np.inf, 10]])
    assert outcome.classes.tolist() == ["good", "faulty", "good", "good"]
    assert outcome.actions.tolist() == ["pass", "eject", "eject", "eject"]
    assert ejected(model, fresh).mean() == pytest.approx(0.01, abs=0.004)
    assert np.array_equal(ejected(model, fresh), model.anomaly_score(fresh) > model.novelty.limit)
    assert trained_with(model)["novelty_rate"] == 0.01
    assert trained_with(model)["components"] == (settings.get("components", 1) if settings else None)
    assert ejected(beltwise.fit(readings(5000), novelty_rate=0.1, **settings), fresh).mean() == pytest.approx(
        0.1, abs=0.02
    )


LONG_TAILS = {
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "bursts": lambda rng, shape: rng.normal(size=shape) * np.where(rng.random(shape) < 0.005, 30, 1),
}


@pytest.mark.parametrize("draw", LONG_TAILS.values(), ids=LONG_TAILS)
def test_a_long_tail_is_not_taken_for_bad_rows(draw):
    rng = np.random.default_rng(0)
    fresh = draw(rng, (1000, 20))
    assert np.mean([ejected(beltwise.fit(draw(rng, (150, 20))), fresh).mean() for _ in range(16)]) < 0.025


@pytest.mark.parametrize("later", [False, True])
def test_a_cap_holds_on_a_long_tail(later):
    rng, draw, policy = np.random.default_rng(0), LONG_TAILS["cauchy"], Policy(target="fault", max_false_alarm=0.02)

    def capped(X):
        if later:
            return beltwise.certify(beltwise.fit(X[:320]), X[320:], policy=policy)
        return beltwise.fit(X, policy=policy)

    fresh = draw(rng, (2000, 20))
    rates = [(capped(draw(rng, (480, 20))).decide(fresh, policy).actions == "eject").mean() for _ in range(10)]
    assert np.count_nonzero(np.array(rates) > 0.02) <= 1


def test_few_items_get_a_higher_rate_and_a_bound_that_holds():
    models, fresh = [beltwise.fit(readings(30, seed)) for seed in range(40)], readings(1000, 99)
    rates = np.array([ejected(model, fresh).mean() for model in models])
    assert "flag about 1.50%" in said(models[0])
    assert f"may be up to {1 - 0.05 ** (1 / 30):.1%}" in said(models[0])
    assert rates.mean() < 0.02
    assert (rates > 0.095).mean() <= 0.05


def test_the_report_foresees_first_changes_of_features_that_seldom_vary():
    rng = np.random.default_rng(0)
    X = np.column_stack([readings(2000), 1 + (rng.random((2000, 30)) < 0.006)])
    models = [beltwise.fit(part) for part in np.split(X[:1000], 10)]
    expected = [float(re.findall(r"expect ([\d.]+)% in all", said(model))[0]) / 100 for model in models]
    assert np.mean([ejected(model, X[1000:]).mean() for model in models]) == pytest.approx(np.mean(expected), rel=0.25)


@pytest.mark.parametrize("features", [20, 400])
def test_rare_counts_meet_the_rate_and_a_first_large_one_is_flagged(features):
    rng, means = np.random.default_rng(0), np.geomspace(0.005, 5, features)
    models, fresh = (
        [beltwise.fit(rng.poisson(means, (40, features))) for _ in range(8)],
        rng.poisson(means, (500, features)),
    )
    assert np.mean([ejected(model, fresh).mean() for model in models]) < 0.03
    assert any("are always zero" in said(model) for model in models)
    fresh[:, 0] = 30
    assert all(ejected(model, fresh).all() for model in models)


def sensors(rng, rows, features):
    mixing = np.random.default_rng(0).normal(size=(3, features))
    return rng.normal(size=(rows, 3)) @ mixing + rng.normal(size=(rows, features))


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(("features", "noise"), [(10, 0), (10, 0.4), (400, 0.4)])
def test_items_that_were_measured_three_times_meet_the_rate(features, noise, timed):
    rng = np.random.default_rng(1)
    X = np.vstack([rng.permutation(np.tile(sensors(rng, 70, features), (3, 1))), sensors(rng, 500, features)])
    X += noise * rng.normal(size=X.shape)
    model = beltwise.fit(X[:210], time=np.arange(210) if timed else None)
    assert ejected(model, X[210:]).mean() < 0.08  # one training on 70 items can be so far off
    assert ejected(model, X[210:] + 12 * np.eye(features)[0]).mean() > 0.9
    assert "seem to be scans" in said(model)


def test_varieties_switches_and_gaps_are_not_taken_for_repeats():
    rng = np.random.default_rng(0)
    varieties = rng.normal(0, 5, (12, 30))[np.repeat(np.arange(12), [5, 8, *[30] * 10])]
    for X in (
        rng.permutation(varieties + rng.normal(size=varieties.shape)),
        1.0 * (rng.random((300, 8)) < 0.2),
        np.where(rng.random((300, 2)) < 0.15, np.nan, readings(300)),
    ):
        assert "seem to be scans" not in said(beltwise.fit(X))


def test_bad_rows_that_leave_no_gap_are_named_if_they_hold_up_the_limit():
    rng = np.random.default_rng(0)
    X, bad = rng.normal(size=(1000, 4)), np.arange(20) * 50
    assert "The limit is high" not in said(beltwise.fit(X))
    X[bad, bad // 50 % 4] = np.geomspace(16, 4, 20) * (-1) ** (bad // 200)
    (rows,) = re.findall(r"only gross faults: rows ([\d, ]+)", said(beltwise.fit(X)))
    assert set(map(int, rows.split(","))) <= set(bad + 1)


def test_only_a_detector_needs_the_newer_file_format(tmp_path):
    for y, header in ((None, b"format 2"), (np.arange(100) % 2, b"format 1")):
        beltwise.fit(readings(100), y).save(tmp_path / "line.model")
        content = (tmp_path / "line.model").read_bytes()
        assert header in content[:30]
        assert (b"good_only" in content) == (y is None)


def test_an_alarm_and_a_single_named_class_are_no_such_detectors():
    for model in (
        beltwise.fit(readings(300), segmenter={"kind": "alarm"}),
        beltwise.fit(readings(300), ["apple"] * 300),
    ):
        assert not model.is_good_only
    assert beltwise.fit(readings(300), ["good"] * 300).is_good_only


def test_a_hole_among_good_items_is_found():
    def ring(rows, seed):
        rng = np.random.default_rng(seed)
        angle, radius = rng.uniform(0, 2 * np.pi, rows), rng.normal(1, 0.05, rows)
        return np.column_stack([np.cos(angle), np.sin(angle)]) * radius[:, None]

    model = beltwise.fit(ring(2000, 0))
    assert ejected(model, 0.6 * ring(500, 1)).all()
    assert ejected(model, ring(5000, 2)).mean() < 0.02


def test_the_score_is_the_mean_log_density_of_the_members():
    model, X = beltwise.fit(readings(600)), readings(50, 1)
    z, expected = model.transform.apply(X), 0
    for member in model.members:
        parts = zip(member.statistics.counts / 600, member.statistics.means, member.covariances(), strict=True)
        expected -= 2 * member.weight * np.log(sum(w * multivariate_normal(m, c).pdf(z) for w, m, c in parts))
    assert np.ptp(model.anomaly_score(X) - expected) < 1e-8


def test_units_do_not_matter():
    X, fresh, unit = readings(500), 1.02 * readings(200, 1), np.array([1e-6, 1e5])
    scores = beltwise.fit(X * unit + 7).anomaly_score(fresh * unit + 7)
    assert scores == pytest.approx(beltwise.fit(X).anomaly_score(fresh), abs=1e-3)


def test_an_embedding_is_not_standardised():
    rng = np.random.default_rng(0)
    mixing, bias = rng.normal(size=(8, 200)), np.repeat([4, -7], 100)

    def embedded(rows, noise):
        return np.maximum(rng.normal(size=(rows, 8)) @ mixing + bias + noise * rng.normal(size=(rows, 200)), 0)

    model, X = beltwise.fit(embedded(200, 0.5)), np.vstack([embedded(300, 0.5), embedded(300, 1.0)])
    assert "share a unit" in said(model)
    assert roc_auc_score(np.arange(600) >= 300, model.anomaly_score(X)) > 0.9
    assert "share a unit" not in said(beltwise.fit(rng.normal(size=(200, 100)) * np.logspace(0, 4, 100)))


def test_an_embedding_whose_idle_features_seldom_stir_meets_the_rate():
    def embedded(rows, seed):
        rng = np.random.default_rng(seed)
        active = 5 + rng.normal(size=(rows, 20)) @ (np.eye(20) + 0.1)
        return np.column_stack([active, np.maximum(rng.normal(-3.7, 1, (rows, 400)), 0), np.maximum(active - 5, 0)])

    assert np.mean([ejected(beltwise.fit(embedded(170, seed)), embedded(1000, 9)).mean() for seed in range(3)]) < 0.03


@pytest.mark.parametrize("standby", [0, 30])
def test_units_do_not_matter_among_eighty_sensors(standby):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1400, 6)) @ rng.normal(size=(6, 80)) + rng.normal(size=(1400, 80))
    X[np.arange(-400, 0), rng.integers(standby, 80, size=400)] += 10
    X = X / X[:600].std(axis=0) + 20
    X[:, :standby] *= rng.random((1400, 1)) < 0.3
    scores = beltwise.fit(X[:600]).anomaly_score(X[600:])
    assert roc_auc_score(np.arange(800) >= 400, scores) > 0.97
    for unit in (np.geomspace(1, 20, 80), rng.permutation(np.geomspace(1e-4, 1e5, 80))):
        assert beltwise.fit(X[:600] * unit).anomaly_score(X[600:] * unit) == pytest.approx(scores, abs=1e-3)


def test_missing_values_are_marginalised_and_raise_no_alarms():
    def draw(rows, seed):
        X = np.random.default_rng(seed).normal(size=(rows, 5))
        X[:, 1], X[:, 2] = X[:, 0] + 0.01 * X[:, 1], 0
        return X

    model = beltwise.fit(draw(3000, 0))
    for missing in ([1], [2], [0, 1], [0, 1, 2, 3]):
        fresh = draw(4000, 1)
        fresh[:, missing] = np.nan
        assert ejected(model, fresh).mean() < 0.02
        fresh[:, 4] = 8
        assert ejected(model, fresh).all()


def test_a_line_scores_alike_however_its_rows_are_cut():
    model, X = beltwise.fit(readings(500)), 1.03 * readings(300, 1)
    X[::7, 0], X[::11, 1] = np.nan, np.nan
    assert model.anomaly_score(X).tolist() == [model.anomaly_score(row).item() for row in X]
    decisions, outcome = Pipeline(model).push(X), model.decide(X)
    assert [each["action"] for each in decisions] == outcome.actions.tolist()
    assert [each["class"] for each in decisions] == outcome.classes.tolist()
    assert set(outcome.classes) == {"good", "faulty"}
    by_row = model.anomaly_score(X[1:77])
    assert model.anomaly_score(X[1:77], items=np.arange(76) // 4) == pytest.approx(by_row.reshape(-1, 4).mean(axis=1))


@KINDS
@pytest.mark.parametrize("spike", [-9999, 700, 1e30])
def test_a_spike_is_named_and_changes_nothing(settings, spike):
    X = readings(200)
    X[100, 0] = np.nan
    without = beltwise.fit(X, features=NAMES, **settings)
    X[100, 0] = spike
    model = beltwise.fit(X, features=NAMES, **settings)
    assert model.training_id == without.training_id
    assert f"'temp' is {spike:g} in row 101" in said(model)
    assert ejected(model, [[50, 10], [70, 10], [50, 20]]).tolist() == [False, True, True]


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}], ids=str)
def test_a_spike_outside_the_sample_of_a_large_table_blinds_nothing(settings, tmp_path):
    X = readings(6000)
    X[[1234, 4321], 0] = -9999, 1e6
    np.savetxt(tmp_path / "good.csv", X, delimiter=",", header="temp,flow", comments="")
    model = beltwise.fit_files(tmp_path / "good.csv", {"training": settings}, all_good=True, sample=500)
    assert ejected(model, [[50, 10], [70, 10], [50, 20]]).tolist() == [False, True, True]
    assert ejected(model, readings(5000, 1)).mean() < 0.03


@KINDS
def test_a_spike_does_not_blind_a_cap_that_is_certified_later(settings):
    X, policy = readings(400, 1), Policy(target="fault", max_false_alarm=0.01)
    X[[9, 99, 199], 0] = 900, -9999, 4000
    model = beltwise.certify(beltwise.fit(readings(500), features=NAMES, **settings), X, policy=policy)
    assert model.decide([[50, 10], [70, 10]], policy).actions.tolist() == ["pass", "eject"]
    assert "'temp' is -9999 in row 100" in said(model)
    assert "-9999" not in said(beltwise.certify(model, readings(400, 2), policy=policy))


def test_the_report_counts_screened_items_on_top_of_the_rate():
    X = np.random.default_rng(0).normal(size=(500, 10))
    assert "on top of" not in said(beltwise.fit(X))
    X[np.arange(40), np.arange(40) % 10] = 1000 + np.arange(40)
    model = beltwise.fit(np.random.default_rng(1).permutation(X))
    assert "8.0% of the items" in said(model)
    assert ejected(model, X).mean() == pytest.approx(0.08, abs=0.011)


def test_a_spike_does_not_blind_a_cap():
    X, policy = readings(1000), Policy(target="fault", max_false_alarm=0.01)
    X[::100, 0] = np.arange(1000, 11_000, 1000)
    assert beltwise.fit(X, policy=policy).decide([[50, 10], [70, 10]], policy).actions.tolist() == ["pass", "eject"]


@KINDS
@pytest.mark.parametrize("code", [-200, 9999])
def test_a_code_for_missing_is_named_and_can_be_declared(settings, code):
    X, later = readings(200), [[50, 10], [150, 10], [code, 10]]
    X[::10, 0] = code
    model = beltwise.fit(X, features=NAMES, **settings)
    assert f"'temp' is {code} in 20 rows" in said(model)
    assert ejected(model, later).tolist() == [False, True, True]
    (advice,) = re.findall(r"front_end\.channels.*?]", said(model))
    declared = beltwise.fit(X, features=NAMES, **tomllib.loads(advice), **settings)
    assert "in 20 rows" not in said(declared)
    assert ejected(declared, later).tolist() == [False, True, False]


def test_a_state_of_rest_is_no_code():
    X = readings(400)
    X[::4, 0] = 0
    assert not ejected(beltwise.fit(X), [[0, 10], [50, 10]]).any()


@KINDS
@pytest.mark.parametrize("scatter", [0.1, 1.0])
def test_a_few_bad_rows_are_named_and_left_out(settings, scatter):
    X, bad = readings(500), [7, 90, 91, 250, 333, 499]
    X[0] = np.nan  # a row that is left out must not shift the numbers
    X[bad] = [66, 2] + scatter * np.random.default_rng(1).normal(size=(6, 2))
    model = beltwise.fit(X, **settings)
    assert "rows 8, 91, 92, 251, 334, 500." in said(model)
    assert ejected(model, [[66, 2], [60, 10]]).all()
    assert ejected(model, readings(5000, 2)).mean() < 0.025


@KINDS
@pytest.mark.parametrize("idle", [20, 150, 380])
@pytest.mark.parametrize("timed", [False, True])
def test_an_idle_start_blinds_nothing(settings, idle, timed):
    X = readings(400)
    X[:, 1] = np.where(np.arange(400) < idle, 0.05, 5) * (X[:, 1] - 10) + 500 * (np.arange(400) >= idle)
    model = beltwise.fit(X, time=np.arange(400) if timed else None, **settings)
    running, idling = [[50, 500], [50, 0]][:: 1 if idle < 200 else -1]
    assert ejected(model, [running, [70, 500], [70, 0]]).tolist() == [False, True, True]
    assert settings == {"covariance": "full"} or not ejected(model, [idling]).any()


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}], ids=str)
def test_an_idle_spell_of_any_length_blinds_nothing(settings):
    for idle in range(4, 28):
        X = readings(400, idle)
        X[:, 1] = np.where(np.arange(400) < idle, 0.05, 5) * (X[:, 1] - 10) + 500 * (np.arange(400) >= idle)
        model = beltwise.fit(X[:: 1 if idle % 2 else -1], time=np.arange(400), **settings)
        assert ejected(model, [[50, 500], [70, 500]]).tolist() == [False, True], idle


@KINDS
@pytest.mark.parametrize("value", [0, 0.1, 1e9])
def test_what_never_happened_before_is_flagged(settings, value):
    X = np.column_stack([readings(200), np.full(200, value), np.full(200, np.nan)])
    model = beltwise.fit(X, **settings)
    later = [[50, 10, leak, 3] for leak in (value, np.float32(value), np.nan, value * 1.001 + 0.001)]
    assert ejected(model, later).tolist() == [False, False, False, True]


@KINDS
def test_a_feature_that_is_seldom_measured_is_used(settings):
    X = readings(1000)
    X[np.arange(1000) % 10 > 0, 1] = np.nan
    assert ejected(beltwise.fit(X, **settings), [[50, np.nan], [50, 10], [50, 17]]).tolist() == [False, False, True]


@KINDS
def test_rare_states_blind_nothing_else(settings):
    X = np.column_stack([readings(300), np.eye(300)[:, 5:300:25]])
    assert ejected(beltwise.fit(X, **settings), np.pad([[50, 10], [70, 10]], ((0, 0), (0, 12)))).tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("settings", [{}, {"components": 8}], ids=str)
@pytest.mark.parametrize("step", [2, 5])
def test_coarse_readings_may_be_off_their_steps(settings, step):
    def coarse(rows, seed):
        X = readings(rows, seed)
        return np.column_stack([(X[:, 0] / step).round() * step, X[:, 1]])

    model = beltwise.fit(coarse(3000, 0), **settings)
    assert ejected(model, coarse(3000, 1) + np.array([step / 10, 0])).mean() < 0.025
    assert ejected(model, [[75, 10]]).all()


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}], ids=str)
@pytest.mark.parametrize("noise", [0.01, 0.3])
def test_hardly_more_rows_than_collinear_features_meet_the_rate(settings, noise):
    rng, rates = np.random.default_rng(0), []
    for rows in (101, 110, 125, 140):
        X = rng.normal(size=(rows + 1000, 5)) @ rng.normal(size=(5, 100)) + noise * rng.normal(size=(rows + 1000, 100))
        model, fresh = beltwise.fit(X[:rows], **settings), X[rows:]
        rates.append(ejected(model, fresh).mean())
        assert ejected(model, fresh + 30 * noise * np.eye(100)[0]).mean() > 0.99
    assert 0.001 < np.mean(rates) < 0.03


@pytest.mark.parametrize("settings", [{}, {"covariance": "full"}, {"discrete": ["x0"]}], ids=str)
@pytest.mark.parametrize(
    "X", [[[1.0]], [[1.0, 2.0]], [[1.0, 2], [1, 3]], np.ones((40, 3)), np.eye(3, 70)], ids=np.shape
)
def test_the_least_data_train(settings, X):
    model = beltwise.fit(X, **settings)
    assert np.isfinite(model.log_likelihood(X)).all()
    assert not ejected(model, X).all()


def test_a_rare_level_counts_against_an_item():
    X = np.column_stack([readings(1000), np.arange(1000) % 200 == 0])
    common, rare = beltwise.fit(X, discrete=["x2"]).anomaly_score([[50, 10, 0], [50, 10, 1]])
    assert rare - common == pytest.approx(2 * np.log(996 / 6))


@KINDS
@pytest.mark.parametrize(("levels", "new"), [([1, 2], 3), (["red", "green"], "blue")])
def test_a_level_that_training_never_saw_is_flagged(settings, levels, new, tmp_path):
    known = {"temp": readings(300)[:, 0], "colour": levels * 150}
    beltwise.fit(known, discrete=["colour"], **settings).save(tmp_path / "good.model")
    model = beltwise.load(tmp_path / "good.model")
    later = {"temp": [50, 50, 50, None], "colour": [levels[0], None, new, new]}
    assert model.decide(later).classes.tolist() == ["good", "good", "faulty", "faulty"]
    assert [each["action"] for each in Pipeline(model).push(later)] == ["pass", "pass", "eject", "eject"]
    assert model.decide(later, items=[0, 0, 1, 1]).actions.tolist() == ["pass", "eject"]
    assert next(iter(beltwise.explain(model, {"temp": 53, "colour": new}).anomaly_score)) == "colour"


def test_a_new_level_is_no_fault_where_they_come_all_the_time():
    def draw(rows, seed):
        return np.column_stack([readings(rows, seed), seed * rows + np.arange(rows)])

    models = [beltwise.fit(np.random.default_rng(0).permutation(draw(2000, at)), discrete=["x2"]) for at in range(5)]
    assert "New levels are usual in 'x2'" in said(models[0])
    assert np.mean([ejected(model, draw(5000, 9)).mean() for model in models]) == pytest.approx(0.01, abs=0.004)


def test_costs_give_an_action_for_a_fault_but_do_not_silence_it():
    model, X = beltwise.fit(readings(500)), [[50, 10], [70, 10]]
    loss = {"good": {"keep": 0, "scrap": 1}, "crack": {"keep": 9, "scrap": 0}}
    assert model.decide(X, Policy(target="crack", miss=1, false_alarm=5)).actions.tolist() == ["pass", "eject"]
    with pytest.warns(BeltwiseWarning, match="only when flagged as novel"):
        assert model.decide(X, Policy(loss=loss)).actions.tolist() == ["keep", "scrap"]
    assert model.decide(X, Policy(fallback="unknown")).actions.tolist() == ["pass", "unknown"]


@pytest.mark.parametrize("new_classes", [None, True])
def test_a_line_takes_labels_that_say_faulty(new_classes):
    X, is_faulty = readings(600, 1), np.arange(600) % 6 == 0
    X[is_faulty] += 12
    pipeline = Pipeline(beltwise.fit(readings(500)), learning={"new_classes": new_classes})
    for row, label in zip(X, np.where(is_faulty, "faulty", "good").tolist(), strict=True):
        (decision,) = (each for each in pipeline.push(row) if "action" in each)
        assert decision["action"] == "eject" or (label, decision["action"]) == ("good", "pass")
        pipeline.process([Labelling(label, decision["source"], decision["item"])])
    assert pipeline.counts["labels"] == 600


def test_an_explanation_names_the_feature_at_fault():
    X = np.random.default_rng(0).normal(size=(1000, 4))
    found = beltwise.explain(beltwise.fit(X), [0, 0, 7, np.nan])
    assert (found.likeliest, found.action, next(iter(found.anomaly_score))) == ("faulty", "eject", "x2")
    assert found.anomaly_score["x3"] == 0 <= found.anomaly_score["x0"] < found.anomaly_score["x2"] / 5
