"""What an operator does in a shift, in a browser and on a real service."""

import re
import time
from types import SimpleNamespace

import numpy as np
from playwright.sync_api import expect

from beltwise import Receiver, Sender, blank
from beltwise.console.api import ConsoleApi
from beltwise.console.live import Live
from beltwise.console.plant import Plant
from beltwise.stream.service import vigil
from tests.fixtures.tuning import cut_off, exchange, open_tab, press, retype
from tests.small_line import FEATURES, POLICY, items, trained


def test_trouble_shows_everywhere_and_clears_with_its_correction(start_line, start_console, window, tmp_path):
    name = "<b>a&b#"
    line = start_line(trained("full"), f"plant/{name}", policy=POLICY)
    (tmp_path / "plant/beans").mkdir()
    (tmp_path / "plant/beans/lock").touch()
    exchange(line, items(1, 1000)[0])
    console = start_console(Plant(tmp_path / "plant"))
    plant = window(console.address)
    expect(plant.locator("#tiles")).to_contain_text("1 of 2")
    expect(plant.locator(".line", has_text="beans")).to_contain_text("does not answer")
    (link := plant.get_by_role("link", name=name)).focus()
    page = plant.context.new_page()  # a new tab, which has no token in its address
    page.goto(link.evaluate("link => link.href"))
    expect(page).to_have_title(f"✔ Healthy · Line {name} · Beltwise")

    lamp = np.array([10, 0, 0])
    ejected = np.mean([each["action"] == "eject" for each in exchange(line, items(2, 1000)[0] + lamp)[-500:]])
    expect(page.locator("#actions")).to_contain_text(f"{100 * ejected:.1f}"[:2])
    for tab in ("Labels", "Threshold", "Items", "Features", "Overview"):
        open_tab(page, tab)
        expect(page.locator("#health")).to_contain_text(f"{ejected:.0%} of the latest 500 items were rejected")
    expect(page).to_have_title(re.compile("Needs attention"))
    expect(plant.locator(".line", has_text=name)).to_contain_text("The readings of default have moved")
    expect(link).to_be_focused()
    expect(page.locator("#line-tiles")).to_contain_text("Frozen")

    expect(page.locator("#corrections").get_by_role("row").nth(1)).to_contain_text(re.compile(r"weight\+[45]"))
    press(page, "Reject the correction of default")
    press(page, "Reject")
    expect(page.locator("#corrections")).to_contain_text("An operator has rejected it")
    press(page, "Accept the correction of default")
    retype(page, "Your name, for the record", "Ada\n")
    expect(page.locator("#changes")).to_contain_text("Ada accepted the correction of default")
    assert np.mean([each["action"] == "eject" for each in exchange(line, items(3, 600)[0] + lamp)]) < 0.1
    expect(page).to_have_title(re.compile("Healthy"))
    expect(link).to_contain_text("Healthy")

    press(page, "Report…")
    retype(page, "From", "yesterday\n")
    expect(page.get_by_role("dialog")).to_contain_text("From: 'yesterday' is not a time")
    with page.expect_download() as download:
        retype(page, "From", "1h\n")
    assert all(each in download.value.path().read_text() for each in ("2,600", "Ada"))

    open_tab(page, "Threshold")
    line.stop()
    expect(page.locator("#health")).to_contain_text("Down")
    console.stop()
    for each in (page, plant):
        expect(each.locator("#health")).to_contain_text("The console does not answer")
        expect(each).to_have_title(re.compile("No contact"))


def test_what_an_actuator_fails_to_do_shows_for_as_long_as_it_is_recent(start_line, start_console, page, monkeypatch):
    clock = SimpleNamespace(time=time.time, monotonic=lambda: 0.0)
    monkeypatch.setattr(vigil, "time", clock)
    monkeypatch.setattr(vigil, "_RECENT_SECONDS", 1)
    line = start_line(trained("full"), policy=POLICY, deadline={"distance": 100}, contexts={"left": {}, "right": {}})
    page.goto(start_console(ConsoleApi("Line", Live(line.state))).address)
    expect(page.locator("#line-tiles")).to_be_visible()
    expect(page.locator("#actuators")).to_have_count(0)
    X, outcomes = items(1, 20)[0], ["fired"] * 3 + ["too_late"] * 2 + ["failed"]
    with Sender(line["listen"]) as sender:
        sender.send(X[:4], position=[0] * 4, context="left")  # the belt has gone on before anybody takes these
        sender.send(X[4:10], seq=11, position=[500] * 6, context="right")
        sender.flush()
        with Receiver(line["listen"], name="ejector", timeout=60, actuator=True) as ejector:
            for outcome, decision in zip(outcomes, (each for each in ejector if each["item"] >= 4), strict=False):
                ejector.report(decision, outcome)
    expect(page.locator("#actuators td")).to_have_text(["3", "2", "1", "4"])
    for said in ("lost on the way: 7", "acted on: 4", "too late: 2", "an actuator failed: 1 in the last minute"):
        expect(page.locator("#health")).to_contain_text(said)
    expect(page.locator("#contexts td:first-child")).to_have_text(["left", "right"])
    expect(page.locator("#line-tiles .tile")).to_have_count(5)

    clock.monotonic = lambda: 1.0
    expect(page.locator("#health")).to_contain_text("Healthy")
    expect(page.locator("#actuators td")).to_have_text(["3", "2", "1", "4"])


def test_the_queue_holds_still_under_a_finger_and_bends_no_rate(start_line, start_console, window):
    line, (X, y) = start_line(trained("full"), policy=POLICY, learning={"audit": 0.01}), items(1, 400, 0.05)
    audited = [each["key"] for each in exchange(line, X, first_key=7000) if each["audit"]][::-1]
    address = start_console(ConsoleApi("Line", Live(line.state))).address
    page, other = window(address, phone=True), window(address)
    assert 0 < len(audited) < 7
    expect(page.locator("#actions")).to_be_visible()
    assert cut_off(page) == []
    page.get_by_role("tab", name="Labels").tap()
    open_tab(other, "Labels")
    for each in (page, other):
        expect(each.locator("#queue li")).to_have_count(10)
    keys = list(map(int, page.locator("#queue li b").all_inner_texts()))
    assert keys[: len(audited)] == audited
    assert cut_off(page) == []

    box = (wrong := page.get_by_label(f"Label item {keys[0]} as grenade")).bounding_box()
    with Sender(line["listen"], "other") as sender:  # new items come, and trouble with them
        sender.send(items(2, 500, 0.9)[0])
    expect(page.locator("#health")).to_contain_text("Needs attention")
    page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(wrong).to_have_attribute("aria-pressed", "true")
    other.get_by_label(f"Label item {keys[0]} as apple").click()
    expect(other.locator("#toast")).to_contain_text("has labelled this item 'grenade' meanwhile")

    for key in keys[1:]:
        page.get_by_label(f"Label item {key} as {y[key - 7000]}").tap()
    expect(page.locator("#queue li.done")).to_have_count(10)
    retype(other, "Key or number of an item", f"{keys[0]}\n")
    expect(other.locator("#queue li")).to_have_count(1)
    other.get_by_label(f"Label item {keys[0]} as apple").click()
    expect(other.get_by_label(f"Label item {keys[0]} as apple")).to_have_attribute("aria-pressed", "true")
    fair = len(audited) + 3  # with so many rejects
    assert [line.count(name) for name in ("labels", "labels_chosen", "labels_corrected")] == [fair, 10 - fair, 1]
    assert sum(sum(each.values()) for each in line.status()["contexts"][""]["labels"].values()) == fair


def test_a_line_from_nothing_gets_its_first_labels_by_keyboard(start_line, start_console, window):
    line, (X, y) = start_line(blank(FEATURES), policy={}, learning={}), items(1, 500, 0.3)
    X[y == "grenade", 0] += 10
    with Sender(line["listen"]) as sender:
        sender.send(X)
    page = window(start_console(ConsoleApi("Line", Live(line.state))).address)
    expect(page.locator("#health")).to_contain_text("no labels yet")
    open_tab(page, "Labels")
    classes = []
    for _ in range(3):
        expect(page.locator("#queue li:not(.done)")).to_have_count(10)
        for at, key in enumerate(map(int, page.locator("#queue li b").all_inner_texts())):
            if y[key] in classes:
                page.locator("#queue li").nth(at).press(str(classes.index(y[key]) + 1))
            else:
                retype(page, f"A new class for item {key}", f"{y[key]}\n")
                expect(page.get_by_label(f"Label item {key} as {y[key]}")).to_be_visible()
                classes.append(y[key])
        expect(page.locator("#queue li.done")).to_have_count(10)
        page.get_by_role("button", name="Next items").press("Enter")
        classes.sort()
    assert np.mean([each["action"] for each in exchange(line, X, skip=500)] == y) > 0.95
    expect(page.locator("#health")).to_contain_text("Healthy")
