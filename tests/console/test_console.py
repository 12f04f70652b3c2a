import json
import math
import re
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from beltwise import Policy, fit
from beltwise.configs.schema import Config, read_config
from beltwise.console import saving
from beltwise.console.api import ConsoleApi, Request
from beltwise.console.changes import Tunables
from beltwise.console.data_sources import FixedItems, scored_file, scored_recording
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.score_files import ScoreFile
from beltwise.stream.tables import open_table
from tests.fixtures.tuning import typed


@pytest.fixture
def session(held, model, policy, tmp_path):
    with open_table(str(tmp_path / "held.csv")) as table:
        scored = scored_recording({"": model}, Config(), table)
    return ConsoleApi("", FixedItems(scored, policy, tmp_path / "line.toml"), tmp_path / "line.toml")


def saved(session, request):
    session.save(request.model_copy(update={"version": (plan := session.plan_save(request))["version"]}))
    return read_config(Path(plan["path"])).policy


def test_a_moved_cost_gives_the_models_own_decisions(session, held, model, policy):
    request = typed({("miss", "grenade"): "2000", ("prior", "grenade"): "5"})
    view, items, draft = session.view(request), session.items(request), saved(session, request)
    assert draft == Policy(
        priors={"apple": 0.95, "grenade": 0.05}, loss=policy.loss | {"grenade": {"jam": 2000, "squad": 0}}
    )
    assert view["threshold"] == pytest.approx(math.log(0.95 * 10 / (0.05 * 2000)))
    before, after = (model.decide(held, each).actions for each in (policy, draft))
    labels = held["label"].to_numpy()
    counts = [[((labels == name) & (after == action)).sum() for action in ("jam", "squad")] for name in model.classes]
    assert view["confusion"]["counts"].tolist() == counts
    assert view["flips"] == items["flip_count"] == (before != after).sum()
    assert all(before[each["item"]] != after[each["item"]] == each["after"] for each in items["flips"])
    ratios = np.diff(model.log_likelihood(held)).ravel()
    assert items["borderline"][0]["item"] == abs(ratios - view["threshold"]).argmin()
    assert items["borderline"][0]["why"][0]["feature"] == "weight"


@pytest.mark.parametrize(
    ("before", "entries", "after"),
    [
        ("miss = 5\nfalse_alarm = 1\ninspect = 2", {("cost", "grenade", "pass"): "7"}, {"miss": 7}),
        ("miss = 5\nfalse_alarm = 1", {("prior", "grenade"): "0.7"}, {"prior": 0.007}),
        ("miss = 5\nfalse_alarm = 1", {("cost", "grenade", "pass"): "7", ("miss", "grenade"): "9"}, {"miss": 9}),
        ("miss = 5\nfalse_alarm = 1", {("miss", "grenade"): "9", ("cost", "grenade", "pass"): "7"}, {"miss": 7}),
        ("max_miss = 0.05\nconfidence = 0.9", {("prior", "grenade"): "3"}, {"prior": 0.03}),
        ("max_miss = 0.05", {("cap",): "12.345"}, {"max_miss": 0.12345}),
        ("", {("share", "apple"): "30", ("share", "grenade"): "10"}, {"priors": {"apple": 0.75, "grenade": 0.25}}),
    ],
)
def test_an_entry_changes_its_own_setting_and_no_other(session, tmp_path, before, entries, after):
    (tmp_path / "line.toml").write_text(f'[policy]\ntarget = "grenade"\n{before}\n')
    start = read_config(tmp_path / "line.toml").policy
    assert not session.view(Request())["is_changed"]
    assert saved(session, typed(entries)) == start.model_copy(update=after)


@pytest.mark.parametrize("text", ["", "0", "-3", "abc", "1,500", "1e999", "nan", "1_0"])
def test_a_bad_entry_is_named_at_its_field_and_cannot_be_saved(session, text):
    request = typed({("miss", "grenade"): text, ("false_alarm", "grenade"): "7"})
    controls = session.view(request)["controls"]
    assert [field for field, _ in controls["problems"]] == [("miss", "grenade")]
    assert dict(controls["values"])["cost", "apple", "squad"] == 7
    with pytest.raises(InputError, match="a field is not right"):
        session.plan_save(request)


@pytest.mark.parametrize(("on", "rate"), [("miss", 0.05), ("false_alarm", 0.02), ("outgoing", 5e-4)])
def test_a_cap_holds_with_little_to_spare(session, on, rate):
    view = session.view(typed({("cap",): str(100 * rate), ("ppm",): str(1e6 * rate)}, cap=on))
    assert rate / 2 < view["figures"][on].value < rate
    assert view["tuned"] is None  # no cap could have that threshold
    assert dict(view["controls"]["values"])["miss", "grenade"] == 500


def test_a_cap_that_needs_more_items_is_refused_and_other_entries_stay(session):
    controls = session.view(typed({("cap",): "0.1", ("prior", "grenade"): "4"}, cap="miss"))["controls"]
    assert "needs 2,995 held-out targets" in dict(controls["problems"])["cap",]
    assert dict(controls["values"])["prior", "grenade"] == pytest.approx(4)


def test_a_cap_warns_of_the_defects_that_it_would_let_pass(draw, tmp_path):
    table = draw(3000, 0)
    labels = np.where(table["red"] > 1, "stone", table["label"].to_numpy())
    table.with_columns(label=labels.astype(str)).write_csv(tmp_path / "three.csv")
    with open_table(str(tmp_path / "three.csv")) as rows:
        scored = scored_recording({"": fit(table.drop("label"), labels, covariance="full")}, Config(), rows)
    defect = {"pass": 5, "eject": 0}
    session = ConsoleApi(
        "", FixedItems(scored, Policy(loss={"apple": {"pass": 0, "eject": 1}, "grenade": defect, "stone": defect}))
    )
    assert session.plan_save(Request())["warnings"] == []
    assert session.view(Request())["tuned"] is None  # with three classes, no policy is one threshold
    view = session.view(request := typed({("cap",): "10"}, target="grenade", cap="miss"))
    freed, uncertified = session.plan_save(request)["warnings"]
    assert "'grenade' alone. 'stone' would pass" in freed
    assert "certify" in uncertified
    assert freed in view["notes"]


def test_the_regions_border_is_where_the_action_changes(session, model, policy):
    area = next(
        each for each in session.regions(Request(x="red", y="weight"))["chart"]["data"] if each["name"] == "jam"
    )
    points = np.column_stack([area["y"], np.full(len(area["y"]), area["x"][70])])
    assert (area["z"][:, 70] == (model.decide(points, policy).actions == "jam")).all()
    assert 0 < area["z"][:, 70].mean() < 1


def test_uncalibrated_scores_get_the_best_threshold_on_their_own_scale():
    rng = np.random.default_rng(0)
    labels = rng.random(1000) < 0.3
    scores = expit(rng.normal(size=1000) + 2 * labels)
    scored = scored_file(ScoreFile(scores, labels, None, np.arange(1000), ("ok", "bad"), ()), "", calibrated=False)
    view = ConsoleApi("", FixedItems(scored, Policy(target="bad", prior=0.1, miss=20, false_alarm=1))).view(Request())

    def cost(threshold):
        return 0.1 * 20 * (scores[labels] < threshold).mean() + 0.9 * (scores[~labels] >= threshold).mean()

    assert view["figures"]["cost"].value == pytest.approx(min(map(cost, scores))) == cost(view["threshold"])
    assert "optimistic" in view["notes"][0]


def test_with_more_features_it_opens_on_the_best_pair_and_shades_by_the_decisions(tmp_path):
    rng = np.random.default_rng(0)
    y, X = rng.integers(4, size=1200), rng.normal(size=(1200, 6))
    X[:, 3] += 8 * (y % 2)
    X[:, 5] += 8 * (y // 2)
    table = pl.DataFrame(X, list("abcdef"))
    model = fit(table, y.astype(str), covariance="shared")
    table.with_columns(label=y).write_csv(tmp_path / "four.csv")
    with open_table(str(tmp_path / "four.csv")) as rows:
        drawn = ConsoleApi("", FixedItems(scored_recording({"": model}, Config(), rows), Policy())).regions(Request())
    assert {drawn["x"], drawn["y"]} == {"d", "f"}
    for area in drawn["chart"]["data"][:4]:
        at = [area[axis].searchsorted(table[drawn[axis]].to_numpy()).clip(max=149) for axis in "yx"]
        assert (area["z"][*at] == (model.decide(table).actions == area["name"])).mean() > 0.99


def test_a_threshold_has_the_digits_that_give_its_counts(command, tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.random(3000) < 0.3
    scores = 1 - 1e-6 * expit(rng.normal(size=3000) - 2 * labels)
    scored = scored_file(ScoreFile(scores, labels, None, np.arange(3000), ("ok", "bad"), ()), "", calibrated=False)
    view = ConsoleApi("", FixedItems(scored, Policy())).view(Request())
    assert (scores[~labels] >= float(view["threshold_text"])).sum() == view["confusion"]["counts"][0, 0] > 0
    pl.DataFrame({"score": scores, "label": labels.astype(int)}).write_csv(tmp_path / "scores.csv")
    printed = re.search(r"Threshold of that minimum +(\S+)", command("metrics scores.csv"))[1]
    exact = json.loads(command("metrics scores.csv --json"))["tuned_threshold"]
    assert (scores >= float(printed)).tolist() == (scores >= exact).tolist()


def test_all_the_flips_are_listed_by_the_users_own_ids(held, model, policy, tmp_path):
    held.with_columns(serial=pl.format("S{}", pl.int_range(pl.len()))).write_csv(tmp_path / "serials.csv")
    with open_table(str(tmp_path / "serials.csv")) as rows:
        scored = scored_recording({"": model}, Config(data={"item": "serial"}), rows)
    session, request = ConsoleApi("", FixedItems(scored, policy)), typed({("miss", "grenade"): "800"})
    dearer = Policy(priors=policy.priors, loss=policy.loss | {"grenade": {"jam": 800, "squad": 0}})
    flips = [
        f"S{at}" for at in np.flatnonzero(model.decide(held, policy).actions != model.decide(held, dearer).actions)
    ]
    pages = [session.items(request.model_copy(update={"page": at})) for at in range(session.items(request)["pages"])]
    assert [each["key"] for page in pages for each in page["flips"]] == flips
    assert pl.read_csv(session.export(request)["csv"].encode())["key"].to_list() == flips
    assert len(pages) > 1


def test_saving_changes_only_the_value(session, tmp_path):
    path = tmp_path / "line.toml"
    path.write_bytes(text := b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    saved(session, typed({("miss", "grenade"): "750"}))
    assert path.read_bytes() == text.replace(b"500", b"750")
    assert saved(session, typed({}, cap="miss")).max_miss == 0.05
    assert all(comment in path.read_bytes() for comment in (b"# Line 4\r\n", b"in May\r\n", b"insurer's figure\r\n"))


def test_a_save_is_refused_if_the_file_has_changed_or_is_read_only(session, tmp_path):
    path, request = tmp_path / "line.toml", typed({("miss", "grenade"): "750"})
    outdated = request.model_copy(update={"version": session.plan_save(request)["version"]})
    path.write_text(text := path.read_text().replace("squad = 10", "squad = 11"))
    with pytest.raises(InputError, match="changed from elsewhere"):
        session.save(outdated)
    path.chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        saved(session, request)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "text",
    [
        "# keep\n",
        '# keep\n[policy]\nloss.apple = { a = 1 }\nloss.grenade = { a = 2 }\nfallback = "a"\n[learning]\naudit = 0.1\n',
        "[policy.priors]\napple = 0.5\ngrenade = 0.5\n[learning]\n# keep\n[policy.loss.apple]\na = 1\n",
        'policy = { target = "x", miss = 1, false_alarm = 2 } # keep\n',
    ],
)
def test_saving_suits_any_layout(tmp_path, policy, text):
    (path := tmp_path / "c.toml").write_text(text)
    for wanted in (Policy(target="grenade", max_miss=0.01), policy, Policy(target="grenade", miss=2, false_alarm=1)):
        saving.save(path, saving.stated_in(path, {}), Tunables(wanted, {}))
        assert read_config(path).policy == wanted
        assert "# keep" in path.read_text()


def test_only_the_page_with_the_token_is_answered(launch, session, tmp_path):
    address = urlsplit(launch("tune line.model held.csv --config line.toml", r"http\S+"))
    assert address.hostname == "127.0.0.1"
    edits, key = {"typed": [{"field": ["miss", "grenade"], "text": "9"}]}, {"X-Token": address.fragment}
    body = json.dumps({"edits": edits, "version": session.plan_save(Request(edits=edits))["version"]})

    def status(headers, method="POST", path="/api/save"):
        connection = HTTPConnection(address.netloc)
        connection.request(method, path, body, headers)
        with connection.getresponse() as response:
            connection.close()
            return response.status

    foreign = [key | {"Host": "example.invalid"}, key | {"Origin": "http://example.invalid"}, key | {"Origin": "null"}]
    assert [status(headers) for headers in ({}, {"X-Token": "old"}, *foreign)] == [403] * 5
    assert status({"Host": "example.invalid"}, "GET", "/") == 403
    assert status(key, path="/api/_take_in") == 404
    assert read_config(tmp_path / "line.toml").policy.loss["grenade"]["jam"] == 500
    assert status(key) == 200
    assert read_config(tmp_path / "line.toml").policy.loss["grenade"]["jam"] == 9
