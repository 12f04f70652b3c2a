"""Wide data, which the automatic model projects."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from msgspec import structs
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline

import beltwise
from beltwise import InputError
from beltwise.detectors.archive import copied
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.estimation.projecting import fit_projection
from beltwise.detectors.training.fitting import examples_of
from beltwise.sklearn import BayesClassifier
from beltwise.stream.log import Block, Labelling, Pooling
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline import fleet
from tests.fixtures.wide import NOISE, spectra, with_gaps
from tests.small_line import run

X, Y = spectra(0, 240)
NEW, TRUTH = spectra(1, 600)


@cache
def trained():
    return beltwise.fit(X, Y)


def errors(model, rows=NEW, truth=TRUTH):
    return np.mean(model.decide(rows).classes != truth)


def flagged(model, rows):
    return np.mean([bool(flags) for flags in model.decide(rows).flags])


def test_it_errs_no_more_than_discriminant_analysis_on_the_true_number_of_components():
    peer = make_pipeline(PCA(9), LinearDiscriminantAnalysis()).fit(X, Y)
    assert len(trained().projection.axes) == 9
    assert errors(trained()) <= 1 - peer.score(NEW, TRUTH) + 0.01


def test_a_few_telling_features_are_found_among_many_that_say_nothing():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    rows = rng.normal(size=(1200, 800))
    rows[:, :4] += 1.5 * y[:, None]
    assert errors(beltwise.fit(rows[:200], y[:200]), rows[200:], y[200:]) < 0.067 + 0.03  # the least is Phi(-1.5)


def test_noise_gives_no_confidence_and_neither_old_nor_new_rows_are_novel():
    rows, y = np.random.default_rng(0).normal(size=(560, 1000)), np.arange(60) % 2
    model = beltwise.fit(rows[:60], y)
    assert np.mean(model.posterior(rows[60:]).max(axis=1)) < 0.62
    assert flagged(model, rows[:60]) == 0
    assert flagged(model, rows[60:]) < 0.01


def test_more_classes_than_components_leave_new_rows_normal():
    model, (rows, truth) = beltwise.fit(*spectra(0, 450, classes=15)), spectra(1, 300, classes=15)
    assert errors(model, rows, truth) < 0.1
    assert flagged(model, rows) < 0.01


def test_copies_of_rows_do_not_make_new_ones_novel():
    assert flagged(beltwise.fit(X[:60].repeat(4, axis=0), Y[:60].repeat(4)), NEW) < 0.01


def test_replicate_scans_in_any_order_make_new_items_neither_novel_nor_sure():
    rng = np.random.default_rng(0)
    y = np.arange(560) % 2
    items = (rng.normal(size=(560, 40)) + 0.3 * y[:, None]) @ rng.normal(size=(40, 500)) + rng.normal(size=(560, 500))
    scanned = rng.permutation(np.arange(60).repeat(4))
    model = beltwise.fit(items[scanned] + 0.3 * rng.normal(size=(240, 500)), y[scanned])
    new = items[60:] + 0.3 * rng.normal(size=(500, 500))
    assert flagged(model, new) < 0.01
    assert 1 - model.posterior(new).max(axis=1).mean() > errors(model, new, y[60:]) / 3  # 60 items show little
    assert any("240 rows seem to be scans of 60 items" in line for line in model.report)


def test_varieties_are_not_taken_for_replicates():
    rng = np.random.default_rng(0)
    variety = np.arange(600) % 20
    rows, y = rng.normal(size=(20, 500))[variety] + rng.normal(size=(600, 500)), variety % 2
    assert beltwise.fit(rows[:400], y[:400]).posterior(rows[400:])[np.arange(200), y[400:]].min() > 0.9


def test_classes_that_differ_in_a_few_spreads_are_told_apart():
    rows, y = np.random.default_rng(0).normal(size=(800, 500)), np.arange(800) % 2
    rows[:, :5] *= 1 + 2 * y[:, None]
    assert errors(beltwise.fit(rows[:300], y[:300]), rows[300:], y[300:]) < 0.08  # the least is 0.05


def test_memory_and_the_file_grow_with_the_features(tmp_path):
    rows, y = spectra(0, 90, channels=2000)
    trained()
    tracemalloc.start()
    beltwise.fit(rows, y).save(tmp_path / "model")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2000**2
    assert (tmp_path / "model").stat().st_size < 1e6


def test_coordinates_and_gaps_are_those_of_a_covariance_of_low_rank_plus_a_diagonal():
    projection = trained().projection
    projection = replace(projection, limits=np.outer([-np.inf, np.inf], np.ones(projection.coordinates)))
    z, axes = projection.transform.apply(NEW[:3]), projection.axes
    squares = ((z - z @ axes.T @ axes) / projection.noise) ** 2
    expected = [z @ axes.T, z @ projection.discriminants.T, np.log(squares.mean(axis=1)), np.log(squares.max(axis=1))]
    np.testing.assert_allclose(projection.apply(NEW[:3])[:, projection.kept :], np.column_stack(expected), atol=1e-9)
    covariance = axes.T * projection.variances @ axes + np.diag(projection.noise**2)
    row = with_gaps(z[:1], 0.4)
    gap = np.isnan(row[0])
    conditional = covariance[np.ix_(gap, ~gap)] @ np.linalg.solve(covariance[np.ix_(~gap, ~gap)], row[0, ~gap])
    np.testing.assert_allclose(projection.filled(row)[0, gap], conditional, atol=1e-7)


def test_what_lies_outside_the_projection_is_novel_and_explained():
    model = trained()
    assert flagged(model, NEW) < 0.01
    assert flagged(model, NEW + 2 * NOISE * np.sin(np.arange(600))) > 0.99
    spiked = NEW.copy()
    spiked[:, 77] += 20 * NOISE
    assert flagged(model, spiked) > 0.99
    assert next(iter(beltwise.explain(model, spiked[0]).anomaly_score)) == "x77"


@pytest.mark.parametrize("in_training", [0, 0.1])
def test_missing_values_cost_little(in_training):
    model = beltwise.fit(with_gaps(X, in_training), Y) if in_training else trained()
    gapped = with_gaps(NEW, 0.3, seed=1)
    gapped[:, 200:240] = np.nan
    assert errors(model, gapped) <= errors(trained()) + 0.02
    assert flagged(model, gapped) < 0.01


@pytest.mark.parametrize("on_spectra", [False, True])
def test_losing_the_telling_features_gives_doubt_and_then_the_fallback(on_spectra):
    rng = np.random.default_rng(0)
    y = np.arange(900) % 2
    rows = spectra(0, 900, classes=1)[0] if on_spectra else NOISE * rng.normal(size=(900, 600))
    rows[:, :10] += (4 if on_spectra else 1.2) * NOISE * y[:, None]
    model, new = beltwise.fit(rows[:300], y[:300]), rows[300:]
    new[:, :4] = np.nan
    assert flagged(model, new) < 0.01
    assert 1 - model.posterior(new).max(axis=1).mean() >= 0.8 * errors(model, new, y[300:])
    new[:, :10] = np.nan
    assert set(model.decide(new).flags) == {("blank",)}
    np.testing.assert_allclose(model.posterior(new), 0.5)


def test_blank_and_infinite_rows_are_flagged():
    rows = np.array([np.full(600, np.nan), NEW[0]])
    rows[1, 5] = -np.inf
    outcome = trained().decide(rows)
    assert outcome.flags == [("blank",), ("infinite",)]
    np.testing.assert_allclose(outcome.posterior[0], 1 / 3)


def test_a_log_gives_the_same_bits_however_it_is_cut():
    rows = np.vstack([NEW[:60], with_gaps(NEW[60:120], 0.1)])[np.random.default_rng(0).permutation(120)]

    def scores(size):
        line, outputs = beltwise.Pipeline(trained()), []
        for half in (0, 60):
            for at in range(half, half + 60, size):
                outputs += line.process([Block(rows[at : at + size])])
            line.process([Labelling(str(item % 3), item=item) for item in range(half, half + 60)])
            line = beltwise.Pipeline.restore(line.save())
        decided = np.concatenate([each.posterior for each in outputs if isinstance(each, Decisions)])
        return decided.tobytes(), line.model.log_likelihood(rows).tobytes()

    assert scores(1) == scores(12) == scores(60)


def test_lines_learn_and_pool_in_the_coordinates():
    model = trained()
    lines = [beltwise.Pipeline(model, learning={"peers": ["peer"]}) for _ in range(2)]
    for row, label in zip(NEW[:30], TRUTH[:30], strict=True):
        lines[0].label(lines[0].push(row)[0]["item"], str(label))
    offered = structs.replace(fleet.offered(lines[0].state)[""], stream=1, position=1)
    lines[1].process([copied(Pooling({"peer": {"": offered}}))])
    z = model.transform.apply(model.rows_like(NEW[:30]))
    before = model.primary.merged().statistics
    for line in lines:
        after = line.model.primary.merged().statistics
        np.testing.assert_allclose(after.counts, 90, rtol=0.01)
        np.testing.assert_allclose(after.means[0], (80 * before.means[0] + z[::3].sum(axis=0)) / 90, atol=0.01)


def test_a_new_class_is_learnt_on_the_line():
    rows, y = spectra(2, 800, classes=4)
    line = beltwise.Pipeline(trained(), learning={"new_classes": True})
    run(line, rows[:400], y[:400].astype(str), delay=1)
    assert errors(line.model, rows[400:], y[400:]) < 0.1


def test_drift_is_reported_and_a_steady_line_is_quiet():
    rows, _ = spectra(3, 1200)
    line = beltwise.Pipeline(trained())
    assert run(line, rows[:900])[1] == []
    assert "drift" in {event.event for event in run(line, rows[900:] + 1.0)[1]}


def test_discrete_features_and_items_of_several_frames_keep_their_meaning():
    rows, y = spectra(0, 120, channels=520, classes=1)[0], np.arange(120) // 2 % 2
    rows[:, 3] = y
    model = beltwise.fit(rows, y, items=np.arange(120) // 2, discrete=["x3"])
    assert model.is_projected
    assert model.decide(rows, items=np.arange(120) // 2).classes.tolist() == y[::2].tolist()


def test_each_fitted_row_comes_again_with_its_held_out_coordinates():
    examples = examples_of(trained(), Dataset(X, trained().features, y=Y))
    fitted = fit_projection(examples, np.empty(0, np.int64), False, 0)
    backwards = fitted.projected(examples.take(np.arange(240)[::-1])).rows[::-1]
    np.testing.assert_array_equal(backwards, fitted.projected(examples).rows)
    assert (backwards[:, -2] > fitted.projection.apply(X)[:, -2]).mean() > 0.9


def test_training_in_passes_sees_every_row_and_is_as_good(tmp_path):
    pl.DataFrame(X, trained().features).with_columns(label=Y).write_parquet(tmp_path / "rows.parquet")
    model = beltwise.fit_files(tmp_path / "rows.parquet", sample=200)
    assert model.is_projected
    np.testing.assert_allclose(model.primary.class_counts, 80)
    assert np.mean(model.decide(NEW).classes.astype(int) != TRUTH) <= errors(trained()) + 0.02
    assert flagged(model, NEW) < 0.01


def test_the_estimator_goes_on_from_a_projection():
    estimator = BayesClassifier().partial_fit(X[:120], Y[:120]).partial_fit(X[120:], Y[120:])
    np.testing.assert_allclose(estimator.model_.primary.class_counts, 80)
    assert 1 - estimator.score(NEW, TRUTH) <= errors(trained()) + 0.02


def test_the_file_keeps_it_and_a_projection_that_does_not_fit_is_refused(tmp_path):
    model, path = trained(), tmp_path / "model"
    model.save(path)
    assert path.read_bytes().startswith(b"beltwise model format 2")
    np.testing.assert_array_equal(beltwise.load(path).log_likelihood(NEW), model.log_likelihood(NEW))
    for name in ("axes", "variances", "noise", "discriminants", "limits", "contrasts"):
        cut = replace(model.projection, **{name: getattr(model.projection, name)[..., 1:]})
        replace(model, projection=cut).save(path)
        with pytest.raises(InputError, match="do not fit together"):
            beltwise.load(path)


def test_the_setting_overrules_the_width():
    assert not beltwise.fit(X[:, ::5], Y).is_projected
    assert not beltwise.fit(X[:60, ::4], Y[:60], projection=False).is_projected
    assert errors(beltwise.fit(X[:, ::20], Y, projection=True), NEW[:, ::20]) < 0.1
    with pytest.raises(InputError, match="projection is for the automatic model"):
        beltwise.fit(X, Y, projection=True, covariance="full")


@pytest.mark.parametrize("y", [[0, 1], [0, 0, 1], [0, 1, 2, 0, 1, 2], ["a"] * 5])
def test_a_handful_of_rows_train(y):
    assert np.isfinite(beltwise.fit(X[: len(y)], y).posterior(NEW[:5])).all()
