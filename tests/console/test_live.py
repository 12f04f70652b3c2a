"""A real service, and the console's answers about it."""

import json
from collections import Counter

import numpy as np
import pytest

from beltwise import Policy, Sender, certify, fit
from beltwise.cli import app
from beltwise.configs.line import LineSettings
from beltwise.console.api import ConsoleApi, Request
from beltwise.console.live import Live
from beltwise.console.trend import cost_chart
from beltwise.detectors.errors import InputError
from beltwise.stream.clients.connection import Connection
from beltwise.stream.clients.control import ask_service, configure_service, settings_in_force
from beltwise.stream.evaluation import following
from beltwise.stream.log import Configure
from beltwise.stream.wire.protocol import Ask, Control
from tests.fixtures.tuning import exchange, label, typed

AUDITED = {"enabled": False, "audit": 0.2}


def confirmed(session, change, request):
    plan = getattr(session, f"plan_{change}")(request)
    getattr(session, change)(request.model_copy(update={"version": plan["version"], "who": "Ada"}))
    return plan


def test_an_audit_is_weighted_back_to_the_whole_line(start_line, held, model, policy, tmp_path):
    line, live = start_line(learning=AUDITED), Live(tmp_path / "state")
    session = ConsoleApi("", live)
    assert np.isnan(session.view(Request())["figures"]["miss"].value)
    decisions = exchange(line, held.drop("label"))
    label(line, held["label"], [each["item"] for each in decisions if each["action"] == "squad"])
    view, passed = session.view(Request(fresh=True)), model.decide(held, policy).actions == "jam"
    assert view["confusion"]["counts"].sum(axis=0) == pytest.approx([passed.sum(), (~passed).sum()])
    miss = view["figures"]["miss"]
    assert 0 < miss.low < passed[held["label"] == "grenade"].mean() < miss.high < 0.5
    totals = {each["action"]: each["total"] for each in live.view()["overview"]["actions"]}
    assert totals == Counter(each["action"] for each in decisions)

    assert "not certified" in session.view(typed({}, cap="miss"))["controls"]["problems"][0][1]
    with pytest.raises(InputError, match="changed from elsewhere"):
        session.apply(typed({("miss", "grenade"): "900"}).model_copy(update={"version": "old", "who": "Ada"}))
    confirmed(session, "apply", typed({("miss", "grenade"): "900"}))
    assert settings_in_force(tmp_path / "state").learning.audit == 0.2


def test_the_cost_chart_weighs_an_audit_and_leaves_out_what_is_unknown(start_line, held, model, policy, tmp_path):
    line, live = start_line(learning=AUDITED), Live(tmp_path / "state")
    decisions = exchange(line, held.drop("label"))
    sent, audited = (np.array([each[key] for each in decisions]) for key in ("action", "audit"))
    rejected, truth, judged = (sent == "squad") & ~audited, held["label"].to_numpy(), model.decide(held, policy).actions
    label(line, held["label"], np.flatnonzero(rejected))
    assert np.isnan(cost_chart(live.caught_up())["data"][0]["y"]).all()

    label(line, held["label"], np.flatnonzero(audited[:1500]))
    (curve,) = cost_chart(live.caught_up())["data"]
    assert curve["x"].tolist() == list(range(-3000, 0, 125))
    assert np.isnan(curve["y"]).tolist() == [False] * 12 + [True] * 12
    costs = np.array([policy.loss[name][action] for name, action in zip(truth, judged, strict=True)])
    for stretch, shown in zip(np.arange(1500).reshape(12, -1), curve["y"], strict=False):
        own, is_reject = costs[stretch], rejected[stretch]
        assert shown == pytest.approx(np.where(is_reject, own, own[audited[stretch]].mean()).mean())


def test_a_cap_set_in_the_console_reaches_the_line(start_line, held, draw, model, policy, tmp_path):
    fresh, X = draw(3000, 2), held.drop("label")
    line = start_line(certified := certify(model, fresh.drop("label"), fresh["label"].to_numpy()))
    before = [each["action"] for each in exchange(line, X)]
    session = ConsoleApi("", Live(tmp_path / "state"))
    assert (
        "does not send now: eject, pass"
        in confirmed(session, "apply", typed({("cap",): "10"}, cap="miss"))["warnings"][0]
    )
    capped = np.array([each["action"] for each in exchange(line, X)])
    wanted = Policy(priors=policy.priors, target="grenade", max_miss=0.1)
    assert capped.tolist() == certified.decide(X, wanted).actions.tolist()
    assert 0.03 < (capped[held["label"] == "grenade"] == "pass").mean() < 0.12
    assert session.view(Request())["controls"]["cap"] == "miss"
    assert not session.view(Request())["is_changed"]

    with (tmp_path / "state/policy-changes.jsonl").open("a") as record:
        record.write('{"time": 17')  # as a crash would leave it
    confirmed(session, "undo", Request())
    assert [each["action"] for each in exchange(line, X)] == before
    assert [each["is_undo"] for each in session.state(Request())["line"]["changes"]] == [True, False]


def test_a_change_that_a_restart_has_replaced_is_said_and_cannot_be_undone(start_line, tmp_path):
    line = start_line()
    confirmed(session := ConsoleApi("", Live(line.state)), "apply", typed({("miss", "grenade"): "900"}))
    line.stop()
    assert session.state(Request())["line"]["health"]["level"] == "down"
    assert ConsoleApi("", Live(line.state)).view(Request())["threshold"] == session.view(Request())["threshold"]
    start_line(policy=Policy())
    now = session.state(Request())["line"]
    assert (now["is_overridden"], now["can_undo"]) == (True, False)


@pytest.mark.parametrize("first", ["freeze", "apply"])
def test_a_change_that_slips_in_before_another_is_not_undone_by_it(start_line, monkeypatch, first):
    line = start_line(learning={})
    session, ask = ConsoleApi("", Live(line.state)), Connection.ask
    changes = {
        "freeze": lambda: app(["freeze", "--state", str(line.state)], standalone_mode=False),
        "apply": lambda: confirmed(session, "apply", typed({("miss", "grenade"): "900"})),
    }

    def overtaken(connection, request, timeout):
        if isinstance(request, Control) and first in changes:
            changes.pop(first)()
        return ask(connection, request, timeout)

    monkeypatch.setattr(Connection, "ask", overtaken)
    with pytest.raises(InputError, match="changed from elsewhere"):
        changes["apply" if first == "freeze" else "freeze"]()
    now = settings_in_force(line.state)
    assert (now.learning.enabled, now.policy.loss["grenade"]["jam"]) == (
        (False, 500) if first == "freeze" else (True, 900)
    )
    assert len(session.state(Request())["line"]["changes"]) == (first == "apply")


def test_the_overview_and_the_queue_have_the_items_of_every_context(start_line, held, model, tmp_path):
    export = {"policy": {"loss": {"apple": {"ship": 0, "hold": 2}, "grenade": {"ship": 90, "hold": 1}}}}
    line = start_line(contexts={"export": export})
    settings = settings_in_force(line.state).model_dump(exclude_unset=True)
    settings["contexts"]["pears"] = {"model": tmp_path / "line.model"}
    configure_service(line.state, Configure(LineSettings(**settings), {"pears": model}))
    X, y = held.drop("label"), held["label"]
    with Sender(line["listen"]) as sender:
        sender.send(X[:300], key=[f"E{at}" for at in range(300)], context="export")
        sender.send(X[300:400], key=[""] * 100, context="pears")
    session = ConsoleApi("", Live(line.state))
    overview = session.state(Request())["line"]["overview"]
    assert {each["action"] for each in overview["actions"] if each["total"]} == {"ship", "hold", "jam", "squad"}
    assert overview["count"] == 400
    assert overview["rate"] > 0
    assert [each["item"] for each in session.queue(Request(find="E17"))["items"]] == [17]

    queue = session.queue(Request())["items"]
    assert {each["context"] for each in queue} == {"export", "pears"}
    assert all(each["key"] is None and each["frames"] for each in queue if each["context"] == "pears")
    risk = model.rule(Policy(**export["policy"])).decide(model.assess(X[:300].to_numpy())).risk
    assert (queue[0]["reason"], queue[0]["item"]) == ("doubtful", (np.ptp(risk, axis=1) / risk.sum(axis=1)).argmin())

    with Sender(line["listen"]) as sender:
        for item in range(400):
            sender.label(item, y[item])
    contexts, overview = line.status()["contexts"], session.state(Request())["line"]["overview"]
    assert [each["context"] for each in overview["costs"]] == ["export", "pears"]
    assert overview["cost"]["cost"] == pytest.approx(0.75 * contexts["export"]["cost"] + contexts["pears"]["cost"] / 4)


def test_a_detectors_limit_is_weighed_without_labels_and_reaches_the_line(start_line, held, draw):
    good, X = draw(2000, 0).filter(label="apple").drop("label"), held.drop("label")
    line, scores = start_line(detector := fit(good), policy=Policy()), detector.anomaly_score(X)
    exchange(line, X)
    session, limit = ConsoleApi("", Live(line.state)), float(f"{np.quantile(scores, 0.8):.6f}")
    view = session.view(request := typed({("limit",): str(limit)}))
    assert view["held_back"] == pytest.approx([(scores > detector.novelty.limit).mean(), (scores > limit).mean()])
    assert np.isnan(view["figures"]["false_alarm"].value)
    label(line, np.where(held["label"] == "apple", "good", "faulty"), range(3000))
    miss = session.view(request.model_copy(update={"fresh": True}))["figures"]["miss"]
    assert miss.value == pytest.approx((scores[held["label"] == "grenade"] <= limit).mean())

    assert [each["setting"] for each in confirmed(session, "apply", request)["differences"]] == ["Limit of the score"]
    assert [each["action"] == "eject" for each in exchange(line, X)] == (scores > limit).tolist()
    confirmed(session, "undo", Request())
    assert [each["action"] for each in exchange(line, X)] == detector.decide(X).actions.tolist()


def test_a_follower_that_cannot_catch_up_skips_to_the_newest_snapshot(start_line, held, monkeypatch):
    line, X = start_line(), held.drop("label")[:100]
    follower = Live(line.state).follower
    for _ in range(3):
        exchange(line, X)
    configure_service(line.state, Configure(settings_in_force(line.state)))  # which takes a snapshot
    exchange(line, X)
    assert not follower.advance(seconds=0)
    assert "still reading" in follower.scored().notes[0]
    monkeypatch.setattr(following, "_SECONDS_TO_JUDGE", 0.0)
    assert follower.advance()
    assert follower.decided.item[-100:].tolist() == list(range(300, 400))
    assert len(follower.decided) <= 200
    assert "stretches" in follower.scored().notes[0]


def test_apply_says_that_it_left_the_configs_model_out(start_line, held, launch, tmp_path):
    start_line()
    fit(held.drop("label"), held["label"].to_numpy(), covariance="full").save(tmp_path / "new.model")
    (tmp_path / "new.toml").write_text('model = "new.model"')
    launch("apply new.toml --state state", "new.model holds another model, which was not applied")


def test_a_journal_is_replayed_under_other_costs(start_line, held, model, policy, command, tmp_path):
    line, X = start_line(), held.drop("label")
    before = np.array([each["action"] for each in exchange(line, X)])
    label(line, held["label"], range(len(held)))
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


def test_send_shows_a_front_end_the_frames_that_a_table_lacks(launch, command, held, tmp_path):
    (tmp_path / "c.toml").write_text("front_end.stuck_frames = 5")
    held[:20].with_columns(seq=np.r_[:10, 40:50]).write_csv(tmp_path / "gap.csv")
    to = launch("run c.toml --model line.model --state state --listen tcp://127.0.0.1:*", r"tcp://[\d.]+:\d+")
    command(f"send gap.csv --timeout 60 --to {to}")
    assert ask_service(tmp_path / "state", Ask())["counts"]["frames_lost"] == 30
