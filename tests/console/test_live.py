"""A real service, in another process."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from beltwise import Policy, Receiver, Sender, certify, fit
from beltwise.console.api import ConsoleApi, Request
from beltwise.console.live import Live
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.control import ask_service, settings_in_force
from beltwise.stream.wire.protocol import Ask


@pytest.fixture
def start_line(launch, held, tmp_path):
    def start(learning=""):
        with (tmp_path / "line.toml").open("a") as config:
            config.write(f"[learning]\nenabled = false\n{learning}\n")
        return launch("run line.toml --model line.model --state state --listen tcp://127.0.0.1:*", r"tcp://[\d.]+:\d+")

    return start


def exchange(endpoint, X):
    with Sender(endpoint, timeout=60) as sender, Receiver(endpoint) as receiver:
        sender.send(X, key=list(range(len(X))))
        sender.flush()
        decisions = []
        while len(decisions) < len(X):
            decisions += receiver.receive(60)
    return decisions


def label(endpoint, held, rows):
    with Sender(endpoint, timeout=60) as sender:
        for row in rows:
            sender.label(label=held["label"][int(row)], key=int(row))


def test_an_audit_is_weighted_back_to_the_whole_line(start_line, held, model, policy, tmp_path):
    endpoint, live = start_line("audit = 0.2"), Live(tmp_path / "state")
    session = ConsoleApi("", live)
    assert np.isnan(session.view(Request())["figures"]["miss"].value)
    decisions = exchange(endpoint, held.drop("label"))
    label(endpoint, held, [each["item"] for each in decisions if each["action"] == "squad"])
    session.start(Request())
    view, passed = session.view(Request()), model.decide(held, policy).actions == "jam"
    assert view["confusion"]["counts"].sum(axis=0) == pytest.approx([passed.sum(), (~passed).sum()])
    miss = view["figures"]["miss"]
    assert 0 < miss.low < passed[held["label"] == "grenade"].mean() < miss.high < 0.5
    assert ask_service(tmp_path / "state", Ask())["counts"]["items"] == live.view(False)["items_decided"] == 3000

    with pytest.raises(InputError, match="not certified"):
        session.view(Request(edit={"cap": {"on": "miss", "rate": 0.1}}))
    draft = session.view(Request(edit={"miss": 900}))["policy"]
    with pytest.raises(InputError, match="changed from elsewhere"):
        session.apply(Request(policy=draft, before=draft, who="Ada"))
    session.apply(Request(policy=draft, before=policy, who="Ada"))
    assert settings_in_force(tmp_path / "state").learning.audit == 0.2


def test_the_cost_chart_weighs_an_audit_and_leaves_out_what_is_unknown(start_line, held, model, policy, tmp_path):
    endpoint, live = start_line("audit = 0.2"), Live(tmp_path / "state")
    decisions = exchange(endpoint, held.drop("label"))
    sent, audited = (np.array([each[key] for each in decisions]) for key in ("action", "audit"))
    rejected, truth, judged = (sent == "squad") & ~audited, held["label"].to_numpy(), model.decide(held, policy).actions
    label(endpoint, held, np.flatnonzero(rejected))
    assert np.isnan(live.view(False)["charts"]["trend"]["data"][0]["y"]).all()

    label(endpoint, held, np.flatnonzero(audited[:1500]))
    (curve,) = live.view(False)["charts"]["trend"]["data"]
    assert curve["x"].tolist() == list(range(-3000, 0, 125))
    assert np.isnan(curve["y"]).tolist() == [False] * 12 + [True] * 12
    costs = np.array([policy.loss[name][action] for name, action in zip(truth, judged, strict=True)])
    for stretch, shown in zip(np.arange(1500).reshape(12, -1), curve["y"], strict=False):
        own, is_reject = costs[stretch], rejected[stretch]
        assert shown == pytest.approx(np.where(is_reject, own, own[audited[stretch]].mean()).mean())


def test_a_cap_set_in_the_console_reaches_the_line(start_line, held, draw, model, policy, tmp_path):
    fresh, X = draw(3000, 2), held.drop("label")
    (certified := certify(model, fresh.drop("label"), fresh["label"].to_numpy())).save(tmp_path / "line.model")
    endpoint = start_line()
    before = [each["action"] for each in exchange(endpoint, X)]
    session = ConsoleApi("", Live(tmp_path / "state"))
    draft = session.view(Request(edit={"cap": {"on": "miss", "rate": 0.1}}))["policy"]
    plan = session.plan_apply(Request(policy=draft))
    assert "does not send now: eject, pass" in plan["warnings"][0]
    session.apply(Request(policy=draft, before=plan["before"], who="Ada"))
    capped = np.array([each["action"] for each in exchange(endpoint, X)])
    assert capped.tolist() == certified.decide(X, Policy(**draft)).actions.tolist()
    assert 0.03 < (capped[held["label"] == "grenade"] == "pass").mean() < 0.12

    assert session.start(Request())["policy"] == draft
    assert not session.view(Request())["is_changed"]
    assert session.live(Request())["items_decided"] == 6000
    session.undo(Request(who="Ada"))
    assert [each["action"] for each in exchange(endpoint, X)] == before


def test_apply_says_that_it_left_the_configs_model_out(start_line, held, launch, tmp_path):
    start_line()
    fit(held.drop("label"), held["label"].to_numpy(), covariance="full").save(tmp_path / "new.model")
    (tmp_path / "new.toml").write_text('model = "new.model"')
    launch("apply new.toml --state state", "new.model holds another model, which was not applied")


def test_a_journal_is_replayed_under_other_costs(start_line, held, model, policy, command, tmp_path):
    endpoint, X = start_line(), held.drop("label")
    before = np.array([each["action"] for each in exchange(endpoint, X)])
    label(endpoint, held, range(len(held)))
    (tmp_path / "dearer.toml").write_text((tmp_path / "line.toml").read_text().replace("500", "5000"))
    dearer = Policy(priors=policy.priors, loss=policy.loss | {"grenade": {"jam": 5000, "squad": 0}})
    after = model.decide(X, dearer).actions
    replayed = json.loads(command("replay --state state --new-config dearer.toml --json"))
    assert [change["item"] for change in replayed["changes"]] == np.flatnonzero(before != after).tolist() != []
    assert replayed["cost_after"] == sum(
        dearer.loss[truth][action] for truth, action in zip(held["label"], after, strict=True)
    )
    assert json.loads(command("replay --state state --new-model line.model --json"))["changed"] == 0
    median, slow = ask_service(tmp_path / "state", Ask())["turn_seconds"]
    assert 0 < median <= slow


def test_a_cost_changed_in_the_browser_reaches_the_line(page, start_line, launch, held, model, policy, tmp_path):
    endpoint, X, state = start_line(), held.drop("label"), tmp_path / "state"
    before = np.array([each["action"] for each in exchange(endpoint, X)])
    label(endpoint, held, np.flatnonzero(before == "squad"))
    page.goto(launch("tune --state state", r"http\S+"))
    misses, lost = page.locator(".tile", has_text="Misses"), page.locator("#confusion td b").nth(1)
    expect(misses).to_contain_text("unknown")

    label(endpoint, held, np.flatnonzero(before == "jam"))
    page.get_by_role("button", name="Take in new items").click()
    is_apple = (held["label"] == "apple").to_numpy()
    expect(misses).to_contain_text(f"{100 * (before[~is_apple] == 'jam').mean():.3g}%")
    expect(lost).to_have_text(str((before[is_apple] == "squad").sum()))

    dearer = policy.model_copy(update={"loss": policy.loss | {"grenade": {"jam": 5000, "squad": 0}}})
    after = model.decide(X, dearer).actions
    page.get_by_label("Cost of a miss", exact=True).fill("5000")
    expect(lost).to_have_text(f"{(after[is_apple] == 'squad').sum():,}")

    page.get_by_role("button", name="Run in shadow").click()
    expect(page.locator("#shadow-view")).to_contain_text("0 of 0 items")
    assert [each["action"] for each in exchange(endpoint, X)] == before.tolist() != after.tolist()
    expect(page.locator("#shadow-view")).to_contain_text(f"{(before != after).sum():,} of 3,000 items")
    page.get_by_label("Label item 5999 as grenade").click()
    expect(page.get_by_label("Label item 5999 as grenade")).to_have_attribute("aria-pressed", "true")
    assert ask_service(state, Ask())["counts"]["labels"] == 3001

    page.get_by_role("button", name="Apply…").click()
    expect(page.get_by_role("dialog").get_by_role("row").nth(1)).to_have_text("loss.grenade.jam5005000")
    page.get_by_label("Your name").fill("Ada")
    page.keyboard.press("Enter")
    expect(page.locator("#changes")).to_contain_text("Ada applied")
    assert [each["action"] for each in exchange(endpoint, X)] == after.tolist()

    page.get_by_role("button", name="Undo…").click()
    page.get_by_role("button", name="Undo", exact=True).click()
    expect(page.locator("#changes")).to_contain_text("Ada undid")
    assert [each["action"] for each in exchange(endpoint, X)] == before.tolist()


def test_the_console_shows_a_plant_and_tunes_one_of_its_lines(launch, held, page, tmp_path):
    name, endpoints = "<b>a&b#", {}
    for line in (name, "rice"):
        command = f"run line.toml --model line.model --state plant/{line} --listen tcp://127.0.0.1:*"
        endpoints[line] = launch(command, r"tcp://[\d.]+:\d+")
    (tmp_path / "plant/beans").mkdir()
    (tmp_path / "plant/beans/lock").touch()
    exchange(endpoints[name], held.drop("label"))
    page.goto(launch("tune --state plant", r"http://\S+"))
    expect(page.locator("#tiles")).to_contain_text("2 of 3")
    expect(page.get_by_role("row").filter(has_text="beans")).to_contain_text("does not answer")
    expect(page.get_by_role("row").filter(has_text=name)).to_contain_text("3,000")
    page.get_by_role("link", name=name).click()
    expect(page.locator("#data-source")).to_contain_text(f"Line {name} · 3,000 items")
    page.get_by_role("link", name="All lines").click()
    page.get_by_role("link", name="rice").click()
    expect(page.locator("#data-source")).to_contain_text("Line rice · 0 items")


def test_send_shows_a_front_end_the_frames_that_a_table_lacks(launch, command, held, tmp_path):
    (tmp_path / "c.toml").write_text("front_end.stuck_frames = 5")
    held[:20].with_columns(seq=np.r_[:10, 40:50]).write_csv(tmp_path / "gap.csv")
    to = launch("run c.toml --model line.model --state state --listen tcp://127.0.0.1:*", r"tcp://[\d.]+:\d+")
    command(f"send gap.csv --timeout 60 --to {to}")
    assert ask_service(tmp_path / "state", Ask())["counts"]["frames_lost"] == 30
