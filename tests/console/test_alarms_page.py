"""A machine's alarms, on a line and on a recording."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from beltwise import Alarms, Pipeline, Sender, fit, load
from beltwise.cli.costs.tuning import _on_a_table
from beltwise.configs.schema import read_config
from beltwise.console import rescoring
from beltwise.console.alarms import ScoreHistory
from beltwise.console.api import ConsoleApi, Request
from beltwise.console.live import Live
from beltwise.detectors.errors import InputError
from beltwise.stream.pipeline.layout import ContextPlan
from tests.fixtures.tuning import cut_off, open_tab, press, retype, typed

CHANNELS = ["flow", "<i>heat</i>", "speed"]
SEGMENTER = {"kind": "alarm", "min_frames": 3, "off_frames": 5}


def readings(seed, frames):
    return np.random.default_rng(seed).normal(size=(frames, 3)) + [50, 70, 1500]


@pytest.fixture(scope="module")
def monitor():
    return fit(readings(0, 4000), features=CHANNELS, segmenter=SEGMENTER, front_end={"monitor": {}})


@pytest.fixture
def feed():
    """Faults of rising size, and a last one that still stands."""
    X = readings(1, 3000)
    for at, size in enumerate((3, 4, 5, 6, 30), 1):
        X[500 * at : 500 * at + 40, 0] -= size
    X[2950:, 1] += 30
    return X


def raised(monitor, X, rate, **more):
    pipeline = Pipeline(monitor, front_end={"monitor": {"false_alarm_rate": rate, **more}})
    return [each["first"] for each in pipeline.push(X)]


def previewed(session, request):
    while not (view := session.alarms(request))["is_current"]:
        pass
    return view


def test_the_preview_has_the_alarms_that_the_line_would_raise(monitor, feed, tmp_path):
    monitor.save(tmp_path / "model")
    feed[200:260], feed[1010:1020] = np.nan, np.nan
    pl.DataFrame(feed, CHANNELS).write_parquet(tmp_path / "feed")
    (path := tmp_path / "line.toml").write_text("[front_end.monitor]  # keep\nlimits.speed.high = 1500.9\n")
    recording = _on_a_table(str(tmp_path / "model"), str(tmp_path / "feed"), read_config(path))
    recording.file, session, counts = path, ConsoleApi("", recording, path), set()
    assert session.state(Request())["tabs"] == ["alarms"]
    for percent in (0.001, 0.1, 20, 2):
        view = previewed(session, request := typed({("sensitivity",): str(percent)}))
        listed = sorted(each["first"] for each in view["alarms"] if each["fate"] != "dropped")
        assert listed == raised(monitor, feed, percent / 100, limits={"speed": {"high": 1500.9}})
        counts.add(view["counts"][-1])
    assert len(counts) > 2
    session.save(request.model_copy(update={"version": session.plan_save(request)["version"]}))
    assert read_config(path).front_end.monitor.false_alarm_rate == 0.02
    assert previewed(session, Request())["counts"] == [len(listed)]
    assert "# keep" in path.read_text()


def test_the_preview_follows_a_pump_whose_levels_depend_on_the_sensitivity(command, tmp_path):
    for line in ("init pump --preset alarm", "simulate pump-healthy -o healthy.csv", "simulate pump -o pump.csv"):
        command(line)
    command("train healthy.csv --all-good --config pump -o model")
    model, session = load("model"), ConsoleApi("", _on_a_table("model", "pump.csv", read_config(tmp_path / "pump")))
    for percent in (1, 5):
        alarms = previewed(session, typed({("sensitivity",): str(percent)}))["alarms"]
        listed = sorted(each["first"] for each in alarms if each["fate"] != "dropped")
        assert listed == raised(model, pl.read_csv("pump.csv"), percent / 100) != []


def test_a_preview_runs_each_frame_once_in_slices_and_a_short_fault_stays_on_the_chart(monitor, feed, monkeypatch):
    monkeypatch.setattr(rescoring, "_SECONDS_IN_A_SLICE", -1)
    run, features_of = [], ContextPlan.features_of

    def noting(plan, block, front):
        run.append(len(block.x))
        return features_of(plan, block, front)

    monkeypatch.setattr(ContextPlan, "features_of", noting)
    X, history, pipeline = readings(2, 20_000), ScoreHistory(), Pipeline(monitor)
    X[:3000], X[19_001:19_006, 2] = feed, 1400
    history.listen_to(pipeline)
    shares = []
    for part in np.array_split(X, 3):
        pipeline.push(part)
        while (view := history.view(None, [0.001, 0.02], None))["previewed"] < 1:
            shares.append(view["previewed"])
    assert len(shares) > 3
    assert sum(run) == 2 * len(X)  # once on the line, and once in the preview
    assert sorted(each["first"] for each in view["alarms"] if each["fate"] != "dropped") == raised(monitor, X, 0.02)
    view = history.view(None, [0.001], None)
    assert (view["channels"][0]["name"], min(view["channels"][0]["chart"]["data"][0]["y"])) == ("speed", 1400)


def test_an_operator_handles_alarms_and_tries_another_sensitivity(monitor, feed, start_line, start_console, window):
    line = start_line(monitor, policy={}, learning={})
    session, alarms = ConsoleApi("Pump", Live(line.state)), Alarms(line.state)
    page = window(address := start_console(session).address)
    with Sender(line["listen"], "pump") as sender:
        sender.send(feed)
        sender.flush()
        *earlier, last = (each["id"] for each in alarms.list())
        expect(page.locator("#health")).to_contain_text("Needs attention")
        open_tab(page, "Alarms")
        expect(page.locator("#channel-chart-0 .ytitle")).to_have_text("<i>heat</i>")
        press(page, f"Show: alarm {earlier[-1]}")
        expect(page.locator("#channel-chart-0 .ytitle")).to_have_text("flow")
        actual, expected = (each["y"] for each in page.locator("#channel-chart-0").evaluate("chart => chart.data"))
        assert min(actual) == feed[2500:2540, 0].min() < 25 < min(expected)

        retype(page, "Sensitivity, %", "5")
        expect(page.locator("#preview")).to_contain_text(
            f"{len(earlier) + 1} → {len(raised(monitor, feed, 0.05))} alarms"
        )
        press(page, "Apply…")
        retype(page, "Your name, for the record", "Ada\n")
        expect(page.get_by_role("dialog")).to_be_hidden()
        assert line.status()["contexts"][""]["dials"] == {"false_alarm_rate": 0.05}
        expect(page.locator("#preview b").first).to_have_text(str(len(earlier) + 1))  # as it happened

        press(page, f"Name: alarm {earlier[-1]}")
        retype(page, "The fault", "<b>clog</b>\n")
        expect(page.locator("#alarm-list")).to_contain_text("<b>clog</b>")
        with pytest.raises(InputError, match="has changed meanwhile"):
            session.handle(Request(item=earlier[-1], action="false", version='[["flow"], null, null]'))
        for button, verb, alarm in (
            ("False", "Mark as false", earlier[0]),
            ("New normal", "Mark as the new normal", earlier[1]),
            ("Shelve", "Shelve", last),
        ):
            press(page, f"{button}: alarm {alarm}")
            press(page, verb)
            expect(page.get_by_role("dialog")).to_be_hidden()
        by_id = {each["id"]: each for each in alarms.list(closed=True)}
        assert [by_id[at]["verdict"] for at in earlier[:2]] == ["false", "normal"]
        assert (by_id[last]["state"], by_id[last]["shelved_by"]) == ("shelved", "Ada")

    phone = window(address, phone=True)
    open_tab(phone, "Alarms")
    phone.wait_for_selector("#score-chart svg")
    assert cut_off(phone) == []
    first, *others = (each["id"] for each in alarms.list() if each["state"] == "cleared")
    (button := phone.get_by_label(f"Acknowledge: alarm {first}", exact=True)).scroll_into_view_if_needed()
    box = button.bounding_box()
    for _ in range(2):  # the second tap must not reach the next alarm
        phone.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(phone.locator("#alarm-list .head")).to_contain_text(f"{len(others) + 1} open")
    assert [each["id"] for each in alarms.list() if each["state"] == "cleared"] == others != []
    expect(button).to_be_disabled()
    phone.get_by_role("button", name="Hide closed").tap()
    expect(button).to_be_hidden()
    phone.get_by_role("button", name="Acknowledge all").tap()
    expect(page.locator("#health")).to_contain_text("Healthy")
