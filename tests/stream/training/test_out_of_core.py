import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.mixture import GaussianMixture

import beltwise
from beltwise.detectors.archive import pack
from beltwise.detectors.errors import InputError
from beltwise.detectors.training.estimation.out_of_core import Query
from beltwise.stream.datasets.executors import thread_map
from beltwise.stream.training.files import fit_files

pytestmark = pytest.mark.usefixtures("small_chunks")
FEATURES, FULL = ["a", "b", "c"], {"training": {"covariance": "full"}}


def assert_moments(model, table):
    for name, own in table.partition_by("label", as_dict=True).items():
        (gaussian,), X = beltwise.gaussians(model, *name), own[FEATURES].to_numpy()
        np.testing.assert_allclose(gaussian.mean, X.mean(axis=0), atol=1e-10)
        np.testing.assert_allclose(gaussian.covariance, np.cov(X.T, bias=True), atol=1e-10)


def test_data_within_the_sample_give_the_model_of_one_table(command, draw, scatter):
    table = scatter(draw(400, frames=4))
    command("train data --item item -o many.model")
    command("train whole.csv --item item -o one.model")
    assert Path("many.model").read_bytes() == Path("one.model").read_bytes()
    by_hand = beltwise.fit(table[FEATURES], table["label"], items=table["item"])
    assert beltwise.load("many.model").version == by_hand.version


@pytest.mark.parametrize("data", ["data", "whole.csv"])
def test_a_gaussian_is_that_of_all_the_rows(draw, scatter, data):
    table = scatter(draw(6000))
    model, counts = fit_files(data, FULL, sample=600), table["label"].value_counts().sort("label")["count"].to_numpy()
    assert_moments(model, table)
    np.testing.assert_allclose(model.shares, counts / 6000)
    assert f"Trained on 6,000 items: apple {counts[0]:,}, grenade {counts[1]}," in model.report[0]
    assert "in 1 pass after" in model.report[-1]


def test_a_mixture_ends_where_em_on_all_the_rows_does(draw, scatter):
    table = scatter(draw(4000)).filter(label="apple")
    table.write_csv("apples.csv")
    model = fit_files("apples.csv", {"training": {"components": 2, "tolerance": 1e-10}}, sample=300)
    peer = GaussianMixture(2, tol=1e-12, reg_covar=0, max_iter=500, random_state=0).fit(table[FEATURES].to_numpy())
    found = sorted(gaussian.mean.tolist() for gaussian in beltwise.gaussians(model, "apple"))
    np.testing.assert_allclose(found, sorted(peer.means_.tolist()), atol=1e-4)


def test_gaps_weights_and_levels_count_as_in_memory(draw, scatter):
    rng, table = np.random.default_rng(1), draw(4000)
    table = table.with_columns(
        b=pl.when(pl.Series(rng.random(4000) < 0.7)).then("b"),
        label=pl.when(pl.Series(rng.random(4000) < 0.95)).then("label"),
        colour=rng.choice(["red", "green"], 4000),
        size=rng.integers(3, size=4000),
        w=rng.integers(4, size=4000),
    )
    training = {"covariance": "full", "discrete": ["colour", "size"], "tolerance": 1e-12}
    scatter(table)
    passes, memory = (fit_files("data", {"training": training, "data": {"weight": "w"}}, sample=n) for n in (900, None))
    np.testing.assert_allclose(passes.log_likelihood(table), memory.log_likelihood(table), atol=1e-3)
    np.testing.assert_array_equal(passes.discrete.counts, memory.discrete.counts)
    np.testing.assert_allclose(passes.shares, memory.shares)
    assert passes.report[:3] == memory.report[:3]


@pytest.mark.parametrize("early", [None, 3])
def test_no_border_splits_an_item(draw, scatter, early):
    """Only its last row has the label. Some rows lie between items, and one item outlasts several chunks."""
    table = draw(700, frames=9).with_columns(pl.when(pl.col("item") % 7 > 0).then(pl.col("item", "label")))
    table = pl.concat(
        [table[:999], draw(1500, 1).with_columns(label=pl.lit("pear"), item=pl.lit(-1, pl.Int64)), table[999:]]
    )
    table = table.with_columns(run=pl.col("item").rle_id())
    scatter(table.with_columns(pl.when(pl.col("run").is_last_distinct()).then("label")).drop("run"))
    config = {"data": {"item": "item"}, "training": {"covariance": "full", "item_features": ["mean"]}}
    model = fit_files("data", config | {"segmenter": {"kind": "key", "early_frames": early}}, sample=500)
    means = table.drop_nulls().group_by("run").agg(pl.col(FEATURES).head(early or 9999).mean(), pl.first("label"))
    assert_moments(replace(model, item_features=()), means)


def test_the_automatic_model_is_about_as_good_as_in_memory(draw, scatter):
    scatter(draw(8000).with_columns(pl.when(pl.col("a") < 1.5).then("c")))
    held, models = draw(5000, 1), [fit_files("data", sample=rows) for rows in (1500, None)]
    truth = np.searchsorted(models[0].classes, held["label"])
    passes, memory = (-np.log(model.posterior(held)[np.arange(5000), truth]).mean() for model in models)
    assert passes < 1.05 * memory
    for member in models[0].members:
        np.testing.assert_allclose(member.class_counts, 8000 * models[1].shares)


def test_the_model_does_not_depend_on_where_tasks_run(draw, scatter, unruly_map):
    scatter(draw(1500, frames=5))
    config = {"data": {"item": "item"}}
    with thread_map(3) as threads:
        models = [pack(fit_files("data", config, sample=700, spread=each)) for each in (map, threads, unruly_map)]
    assert models[0] == models[1] == models[2]


def test_tasks_need_nothing_of_this_process(draw, scatter, monkeypatch, tmp_path):
    """The pool has another working folder, and no binary copies."""
    monkeypatch.undo()
    scatter(draw(3000))
    config = {"training": {"components": 2, "passes": 3}}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()
        monkeypatch.chdir(tmp_path)
        here = fit_files("data", config, sample=500, spread=map)
        monkeypatch.setattr("shutil.disk_usage", lambda path: type("Full", (), {"free": 0}))
        assert pack(fit_files("data", config, sample=500, spread=pool.map)) == pack(here)


@pytest.mark.parametrize("role", [None, "group", "time"])
def test_the_items_that_certify_a_cap_are_not_trained_on(draw, scatter, role):
    table = draw(6000).with_columns(group=pl.int_range(6000) // 200, time=pl.int_range(6000))
    scatter(table)
    policy = {"target": "grenade", "max_false_alarm": 0.1}
    config = FULL | {"policy": policy, "data": {"features": FEATURES} | ({role: role} if role else {})}
    model = fit_files("data", config, sample=1500)
    certifies = np.isin(model.log_likelihood(table)[:, 0], model.certificate.scores[:, 0])
    assert certifies.sum() == len(model.certificate.truth) > 200
    others = table.filter(certifies).filter(pl.col("label") != "grenade")["label"]
    assert (others == "apple").mean() == pytest.approx(0.7, abs=0.08)
    trained = round(model.members[0].class_counts.sum())
    assert f"Trained on {trained:,} items" in model.report[0]
    if role == "group":
        assert_moments(model, table.filter(~pl.col("group").is_in(table.filter(certifies)["group"].to_list())))
    elif role == "time":
        assert_moments(model, table[:trained])
        assert trained <= np.flatnonzero(certifies)[0]
    else:
        assert trained == pytest.approx(6000 - 1500 / 3, abs=3)
        assert model.members[0].class_counts[0] == (table.filter(~certifies)["label"] == "apple").sum()


@pytest.mark.parametrize(
    "feed",
    [
        {"segmenter": {"kind": "gate", "channel": "presence", "on": 0.5, "off": 0.5, "early_frames": 3}},
        {"front_end": {"window": {"length": 8, "step": 3}}},
        {
            "front_end": {"baseline": {"presence": "presence"}, "derived": {"d": "a * b"}},
            "training": {"discrete": ["e"]},
        },
    ],
)
def test_each_file_of_a_raw_feed_is_a_recording(draw, feed):
    """The reference is training in memory, with a group for each file."""
    Path("belt").mkdir()
    rng, parts = np.random.default_rng(0), []
    for number in range(3):
        table = draw(500, number, frames=6).with_columns(presence=pl.col("item") % 2 * 1.0, file=number).drop("item")
        table = table.with_columns(
            pl.when(pl.col("presence") > 0).then("label"), e=rng.choice(list("xyz"[number:]), len(table))
        )
        parts.append(table)
        table.write_csv(f"belt/{number}.csv")
    table, training = pl.concat(parts), {"covariance": "shared"} | feed.get("training", {})
    features = [*FEATURES, *training.get("discrete", [])]
    passes = fit_files("belt", feed | {"training": training, "data": {"features": features}}, sample=400)
    line = {name: feed.get(name) for name in ("front_end", "segmenter")}
    memory = beltwise.fit(table, table["label"], features=features, groups=table["file"], **line, **training)
    assert (passes.features, passes.feed, passes.categories) == (memory.features, memory.feed, memory.categories)
    probes = rng.integers(2, size=(50, len(memory.features)))
    probes = dict(zip(memory.features, probes.T, strict=True)) | {"e": rng.choice(list("xyz"), 50)}
    np.testing.assert_allclose(*(each.without_front_end().posterior(probes) for each in (passes, memory)), atol=1e-9)
    assert "On all" in passes.report[-1]


def test_an_anomaly_detector_notices_a_serial_feed(draw, scatter):
    scatter(draw(4000).with_columns(pl.col("a").cum_sum()))
    model = fit_files("data", FULL | {"data": {"features": FEATURES}}, all_good=True, sample=500)
    assert "resembles the one before" in model.report[0]
    assert "Trained on 4,000 items: good 4,000." in model.report


@pytest.mark.parametrize(
    ("change", "options", "said"),
    [
        (lambda t: t.drop("b"), "", "late.csv has no column 'b'"),
        (lambda t: t.drop("b"), "--sample 100", "late.csv has no column 'b'"),
        (lambda t: t.with_columns(d=pl.col("a") * 2), "", "0.csv has no column 'd'"),
        (lambda t: t.with_columns(b=pl.lit("x")), "--sample 100", "late.csv, line 2, column 'b'"),
        (lambda t: t.with_columns(item=7), "--sample 100 --item item", "late.csv: the item that holds row .* two diff"),
        (lambda t: t.with_columns(item=None), "--sample 100 --item item", "late.csv: row 1 has a label but no item"),
        (
            lambda t: t.with_columns(item=7, g=pl.int_range(50) % 2),
            "--sample 100 --item item --group g",
            "sort the rows",
        ),
        (lambda t: t, "--sample 50 --config gate.toml", "0.csv: a file of a raw feed .* 800 rows.*; split it"),
        (lambda t: t, "--sample 50 --config hmm.toml", "for an HMM.* 800 rows.*; train on less"),
        (lambda t: t, "data/0.csv", "0.csv is given twice"),
        (lambda t: t, "--label a", "values; name a column of at most"),
        (lambda t: t, "--label a --sample 100", "values; name a column of at most"),
        (lambda t: t, "--label coarse", "look like a measurement"),
        (lambda t: t, "--label g --features a,label", "the feature 'label' holds text; name it in --discrete"),
    ],
)
def test_bad_files_are_named(command, draw, scatter, scratch, change, options, said):
    table = scatter(draw(3000).with_columns(item=pl.int_range(3000), g=0, coarse=pl.col("a").round(1)))
    change(table[:50]).write_csv("late.csv")
    Path("gate.toml").write_text('segmenter = { kind = "gate", channel = "a", on = 1, off = 0 }')
    Path("hmm.toml").write_text('segmenter.kind = "hmm"')
    with pytest.raises(InputError, match=said) as kept:
        command(f"train data late.csv -o model {options}")
    assert not list(scratch.iterdir()), kept


def test_an_error_leaves_no_file_open_under_any_map(draw, scatter, scratch):
    scatter(draw(3000).with_columns(item=pl.when(pl.int_range(3000) != 300).then(pl.int_range(3000))))
    with pytest.raises(InputError, match="row 301 has a label but no item") as kept:
        fit_files("data", {"data": {"item": "item"}}, sample=100, spread=map)
    assert not list(scratch.iterdir()), kept


def test_a_failed_pass_leaves_no_file_open(draw, scatter, scratch, monkeypatch):
    def fail(*arguments):
        raise MemoryError

    scatter(draw(3000))
    monkeypatch.setattr(Query, "answer", fail)
    with pytest.raises(MemoryError) as kept:
        fit_files("data", FULL, sample=100, spread=map)
    assert not list(scratch.iterdir()), kept


@pytest.mark.parametrize("kind", ["key", "frame"])
def test_text_levels_of_a_table_with_ids_count_as_in_memory(draw, scatter, kind):
    table = draw(1500, frames=4)
    scatter(table.with_columns(colour=np.random.default_rng(0).choice(["red", "green"], len(table))))
    training = {"covariance": "full", "discrete": ["colour"]}
    config = {"data": {"item": "item"}, "segmenter": {"kind": kind}, "training": training}
    out_of_core, memory = (fit_files("data", config, sample=rows) for rows in (900, None))
    assert out_of_core.discrete.counts.sum() == len(table)
    np.testing.assert_array_equal(out_of_core.discrete.counts, memory.discrete.counts)
