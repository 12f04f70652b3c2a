"""A report agrees with what was sent, whatever has happened to the service and its journal since."""

import json
import math
import shutil
import signal
import time
from collections import Counter

import numpy as np
import polars as pl
import pytest

import beltwise
from beltwise import InputError, Receiver, Sender
from beltwise.stream.log import Block, Tick
from beltwise.stream.reports.gathering import LineHistory
from beltwise.stream.reports.page import as_html, as_text
from beltwise.stream.reports.period import period_of
from beltwise.stream.reports.report import report_of
from beltwise.stream.service.journalling import downtime, totals
from beltwise.stream.service.journalling.journal import Journal
from beltwise.stream.service.journalling.tally import Tally
from tests.small_line import POLICY, items, trained

LINE = {"policy": POLICY, "learning": {"enabled": False}}


def next_second():
    time.sleep(1.01 - time.time() % 1)
    return time.time() // 1


def decide(endpoint, X, source="belt", block=1000, **named):
    with Sender(endpoint, source) as sender, Receiver(endpoint, timeout=30) as receiver:
        decisions = []
        for start in range(0, len(X), block):
            sender.send(X[start : start + block], **named)
            while len(decisions) < min(start + block, len(X)):
                decisions.append(next(iter(receiver)))
        return decisions


def label(endpoint, pairs, source="belt"):
    with Sender(endpoint, source) as sender:
        for item, name in pairs:
            sender.label(item, name)


def actions_of(decisions):
    return dict(Counter(each["action"] for each in decisions))


def test_late_labels_and_reports_count_in_their_items_period(serve):
    line, (X, y) = serve(trained("full"), LINE), items(1, 600, 0.1)
    early = decide(line["listen"], X[:400])
    change_of_shift = next_second()
    late = decide(line["listen"], X[400:])
    missed = next(each for each in early if each["action"] == "eject" and y[each["item"]] == "grenade")
    label(line["listen"], [(0, "grenade"), (0, "apple"), *enumerate(y[:400])])
    with Sender(line["listen"], "belt") as sender:
        sender.report(missed["item"], "failed")
    missed["action"] = "pass"
    taken = np.array([each["action"] for each in early])
    misses, false_alarms = (
        ((taken == "pass") & (y[:400] == "grenade")).sum(),
        ((taken == "eject") & (y[:400] == "apple")).sum(),
    )

    for _ in ("from the journal", "from the totals"):
        first, second = report_of(line.state, until=change_of_shift), report_of(line.state, change_of_shift)
        assert (first["actions"], second["actions"]) == (actions_of(early), actions_of(late))
        assert (first["outcomes"], second["outcomes"]) == ({"eject": {"failed": 1}}, {})
        assert first["cost"] == pytest.approx((100 * misses + false_alarms) / 400)
        assert first["outgoing_defects"] == pytest.approx(misses / (taken == "pass").sum())
        assert (second["cost"], second["outgoing_defects"], second["labels"]) == (None, None, {})
        line.stop()


def test_labels_on_rejects_and_an_audit_give_intervals_that_hold_the_truth(serve):
    policy = beltwise.Policy(target="grenade", prior=0.1, miss=2, false_alarm=1)
    line, truths = serve(trained("full"), {"policy": policy, "learning": {"enabled": False, "audit": 0.2}}), {}
    for seed in range(20):
        X, y = items(seed, 1500, 0.1)
        decisions = decide(line["listen"], X, f"s{seed}")
        passed = np.array([each["action"] == "pass" for each in decisions])
        label(line["listen"], [(at, y[at]) for at in np.flatnonzero(~passed).tolist()], f"s{seed}")
        is_grenade = y == "grenade"
        truths[f"s{seed}"] = (2 * (passed & is_grenade) + (~passed & ~is_grenade)).mean(), is_grenade[passed].mean()
    line.stop()
    report = report_of(line.state)
    for at, name in enumerate(("cost", "outgoing_defects")):
        intervals = {source: own[f"{name}_interval"] for source, own in report["contexts"][""]["sources"].items()}
        assert sum(low <= truths[source][at] <= high for source, (low, high) in intervals.items()) >= 18
        low, high = report[f"{name}_interval"]
        assert low < np.mean([truth[at] for truth in truths.values()]) < high < 2 * low


def test_it_stays_right_when_the_journal_is_dropped_and_the_totals_merged(serve, monkeypatch):
    monkeypatch.setattr(totals, "_MOST_FILES", 3)
    contexts = {"contexts": {"left": {}}}
    line, (X, y) = serve(trained("full"), LINE | contexts, journal_megabytes=1), items(1, 100_000, 0.1)
    main = decide(line["listen"], X[:500], "a")
    label(line["listen"], enumerate(y[:500]), "a")
    before = report_of(line.state)["contexts"][""]
    left = decide(line["listen"], X, "b", context="left")
    line.stop()
    journal = Journal(line.state)
    assert next(journal.records()).start > 50_000
    journal.close()
    assert {each.resolution for each in totals.spans_in(line.state)} > {1, 60}
    report = report_of(line.state)
    assert report["contexts"][""] == before
    assert (before["actions"], report["contexts"]["left"]["actions"]) == (actions_of(main), actions_of(left))
    assert report["notes"] == []

    within = main[0]["time"] // 900 * 900 + 1
    parts = report_of(line.state, until=within), report_of(line.state, within)
    assert sum(part["items"] for part in parts) == 100_500
    assert "rounded" in parts[1]["notes"][0]

    oldest = totals.spans_in(line.state)[0].path_in(line.state)
    oldest.write_bytes(oldest.read_bytes()[:-1])
    assert "are lost or were never kept" in report_of(line.state)["notes"][0]


def test_a_kill_doubles_nothing_and_is_downtime(launch, ipc, tmp_path, command):
    X = np.random.default_rng(0).normal(size=(300, 2))
    process = launch("--listen", ipc(), "--state", "state")
    decide(ipc(), X[:100])
    command("freeze", "--state", "state")
    decide(ipc(), X[100:200])
    label(ipc(), [(3, "apple"), (150, "grenade")])
    process.send_signal(signal.SIGKILL)
    process.wait()
    killed = time.time()
    process = launch("--listen", ipc(), "--state", "state")
    decide(ipc(), X[200:])
    back = time.time()
    process.terminate()
    process.wait()

    for _ in ("from the totals", "from the journal"):
        report = json.loads(command("report", "--state", "state", "--json"))
        assert (report["items"], report["labels"]) == (300, {"apple": {"apple": 1, "grenade": 1}})
        crash, stop = report["downtime"]
        assert (crash["cause"], stop["cause"]) == ("crashed or stalled", "stopped")
        assert crash["since"] < killed < crash["until"] < back < stop["since"]
        (change,) = report["changes"]
        assert change["what"] == "learning.enabled: true to false"
        assert change["by"] == beltwise.stream.log.login_name()
        shutil.rmtree(tmp_path / "state/totals", ignore_errors=True)


def test_a_stall_and_held_input_are_downtime(tmp_path, monkeypatch):
    clock = iter([0.5, 1.5, 9, 10, 11, 30, 31, 32])
    monkeypatch.setattr(downtime.time, "time", lambda: next(clock))
    pulse = downtime.Pulse(tmp_path)
    for is_admitting in (True, True, True, True, False, True, True):
        pulse.beat(is_admitting)
    outages = downtime.outages_of(tmp_path)
    monkeypatch.undo()
    assert outages[1:] == [downtime.Outage(1.5, 9, "crashed or stalled"), downtime.Outage(10, 30, "input held back")]


def test_names_stay_text(serve):
    line = serve()
    decide(line["listen"], np.zeros((1, 2)), "<img src=x>\x1b[2J")
    report = report_of(line.state)
    assert "&lt;img src=x&gt;" in as_html(report)
    assert "<img" not in as_html(report)
    assert "\x1b" not in as_text(report)


def test_a_night_shift_across_a_change_of_the_clocks(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        patch.setattr(time, "time", lambda: 1774778400.0)  # 2026-03-29 12:00, the first day of summer time
        night, today = period_of("22:00", "06:00"), period_of("6:00", None)
    time.tzset()
    assert night == (1774731600, 1774756800)  # seven hours
    assert today == (1774756800, math.inf)


def test_how_long_ago_takes_the_units_that_shelving_does():
    since, until = period_of("90min", "1h")
    assert until - since == 1800


@pytest.mark.parametrize(
    ("since", "until"),
    [("04/01/2027", None), ("25:00", None), ("6", None), ("20270104", None), ("1799042400000", None), ("1h", "2h")],
)
def test_a_period_that_cannot_be_meant_is_refused(since, until):
    with pytest.raises(InputError, match=r"is not a time|make --until the later"):
        period_of(since, until)


def test_exported_items_train_a_model_with_the_lines_true_shares(serve, command, tmp_path):
    line = serve(trained("full"), {"policy": POLICY, "learning": {"enabled": False, "audit": 0.05}})
    X, y = items(1, 10_000, 0.05)
    rejected = [each["item"] for each in decide(line["listen"], X) if each["action"] == "eject"]
    label(line["listen"], [(at, y[at]) for at in rejected])
    command("export", "items", "--state", line.state, "-o", "items.csv")
    table = pl.read_csv(tmp_path / "items.csv")
    assert np.array_equal(table["weight", "red", "size"].to_numpy(), X[rejected])
    assert table["label"].to_list() == y[rejected].tolist()
    command("train", "items.csv", "--covariance", "full", "-o", "next.model")
    model = beltwise.load(tmp_path / "next.model")
    assert model.features == ("weight", "red", "size")
    assert (table["label"] == "grenade").mean() > 0.2
    assert model.shares[1] / model.shares.sum() == pytest.approx(0.05, abs=0.01)


def test_exports_take_a_period_and_items_of_several_frames(serve, command, tmp_path):
    line, (X, _) = serve(trained("full"), LINE | {"segmenter": {"kind": "key"}}), items(1, 12)
    with Sender(line["listen"], "belt") as sender:
        sender.send(X[:6], key=[1, 1, 1, 2, 2, 2], end=True)
        sender.flush()
        border = int(next_second())
        sender.send(X[6:], key=[3, 3, 3, 4, 4, 4], end=True)
        for item in range(4):
            sender.label(item, "apple")

    def exported(what, *period):
        return pl.read_csv(command("export", what, "--state", line.state, *period).encode())

    assert exported("decisions", "--until", border)["key"].to_list() == [1, 2]
    assert np.array_equal(exported("frames", "--since", border)["weight"], X[6:, 0])
    assert exported("labels", "--until", border).is_empty()
    assert exported("items", "--until", border)["item"].to_list() == ["belt/0"] * 3 + ["belt/1"] * 3


def test_alarms_are_reported_and_exported_with_who_handled_them(serve, command):
    X = np.random.default_rng(0).normal(size=(3000, 2))
    model = beltwise.fit(X[:2000], front_end={"monitor": {}}, segmenter={"kind": "alarm", "min_frames": 3})
    line = serve(model)
    with Sender(line["listen"], "pump") as sender:
        sender.send(np.vstack([X[2000:2100], X[2100:2150] + [0, 30]]))
    beltwise.Alarms(line.state, by="night shift").acknowledge()
    report = report_of(line.state, next_second())
    assert [(each["active"], each["acknowledged_by"]) for each in report["alarms"]] == [(True, "night shift")]
    assert [each["by"] for each in report_of(line.state)["changes"]] == ["night shift"]
    table = pl.read_csv(command("export", "alarms", "--state", line.state).encode())
    assert table["source", "channels", "cleared"].rows() == [("pump", "x1", None)]


@pytest.mark.parametrize("snapshots_damaged", [1, 2])
def test_a_salvage_keeps_the_totals_of_what_it_saves(launch, ipc, tmp_path, command, snapshots_damaged):
    X = np.random.default_rng(0).normal(size=(200, 2))
    for part, ending in ((X[:100], signal.SIGTERM), (X[100:], signal.SIGKILL)):
        process = launch("--listen", ipc(), "--state", "state")
        label(ipc(), [(decide(ipc(), part)[0]["item"], "apple")])
        process.send_signal(ending)
        process.wait()
    for path in sorted(tmp_path.glob("state/*.snapshot"))[:snapshots_damaged]:
        path.write_bytes(path.read_bytes()[:-9])
    assert "0 of its 200" in command("salvage", "--state", "state")
    report = report_of(tmp_path / "state")
    assert report["items"] == 200
    if snapshots_damaged == 1:
        assert (report["labels"], report["notes"]) == ({"apple": {"apple": 2}}, [])
    else:
        assert "are lost" in report["notes"][0]


def test_a_restart_with_settings_that_were_applied_is_no_change(launch, ipc, tmp_path, command):
    (config := tmp_path / "line.toml").write_text("learning.audit = 0.1")
    process = launch("line.toml", "--listen", ipc(), "--state", "state")
    config.write_text(f'learning.audit = 0.2\nservice.listen = "{ipc()}"')
    command("apply", "line.toml", "--state", "state")
    process.kill()
    process.wait()
    launch("line.toml", "--state", "state")
    decide(ipc(), np.zeros((1, 2)))
    assert [each["what"] for each in report_of(tmp_path / "state")["changes"]] == ["learning.audit: 0.1 to 0.2"]


def test_a_detector_of_good_items_reports_the_faults_that_it_passed(serve):
    line, (X, y) = serve(beltwise.fit(items(0, 300, 0)[0])), items(1, 500, 0.2)
    passed = np.array([each["action"] == "pass" for each in decide(line["listen"], X)])
    label(line["listen"], enumerate(np.where(y == "apple", "good", "faulty").tolist()))
    report, errors = report_of(line.state), np.mean(passed == (y == "grenade"))
    assert report["outgoing_defects"] == pytest.approx(np.mean(y[passed] == "grenade"))
    assert report["cost"] == pytest.approx(errors) == line.status()["contexts"][""]["cost"]
    assert errors > 0


def test_sources_share_their_labels_only_if_they_are_labelled_alike(serve):
    line = serve(trained("full"), {"policy": POLICY, "learning": {"enabled": False, "audit": 0.1}})

    def feed(source, count, has_labels):
        X, y = items(len(source), count, 0.05)
        inspected = [at for at, each in enumerate(decide(line["listen"], X, source)) if each["action"] != "pass"]
        label(line["listen"], [(at, y[at]) for at in inspected] * has_labels, source)

    for number in range(1, 21):
        feed("s" * number, 150, has_labels=True)
    assert report_of(line.state)["outgoing_defects_interval"][1] < 0.03  # of about 300 audited items together
    feed("never inspected", 3000, has_labels=False)
    assert report_of(line.state)["cost"] is None


def test_the_counts_of_many_sources_stay_right_once_they_are_packed():
    pipeline, X, counting = beltwise.Pipeline(trained("full"), POLICY), items(1, 1200)[0], Tally(totals.Place(0, 0))
    for second in range(1_800_000_000, 1_800_000_003):
        counting.add(pipeline.process([Tick(second), *(Block(X[at : at + 1], f"s{at}") for at in range(len(X)))]))
    counting.close(pipeline)
    counts = LineHistory([counting.totals()], []).counts(1_800_000_001, math.inf)
    assert {cell.source: count for cell, count in counts.items()} == {f"s{at}": 2 for at in range(len(X))}


def test_an_export_of_everything_says_what_the_journal_has_dropped(serve, command, caplog):
    line = serve(trained("full"), LINE, journal_megabytes=0.1)
    decide(line["listen"], items(1, 200)[0])
    command("export", "decisions", "--state", line.state)
    assert "dropped" not in caplog.text
    decide(line["listen"], items(2, 10_000)[0], block=200)
    line.stop()
    command("export", "decisions", "--state", line.state)
    assert "has dropped all before" in caplog.text
