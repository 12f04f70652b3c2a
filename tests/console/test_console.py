import json
import math
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from scipy.special import expit

from beltwise import Policy, fit
from beltwise.configs.schema import Config, read_config
from beltwise.console.api import ConsoleApi, Request
from beltwise.console.changes import save_policy
from beltwise.console.data_sources import scored_file, scored_recording
from beltwise.console.tuning import TuningSession
from beltwise.detectors.errors import InputError
from beltwise.stream.evaluation.score_files import ScoreFile
from beltwise.stream.tables import open_table


@pytest.fixture
def session(held, model, policy, tmp_path):
    with open_table(str(tmp_path / "held.csv")) as table:
        scored = scored_recording({"": model}, Config(), table)
    return ConsoleApi("", TuningSession(scored, policy), tmp_path / "line.toml")


def test_a_moved_cost_gives_the_models_own_decisions(session, held, model, policy):
    view = session.view(Request(edit={"miss": 2000, "prior": 0.05}))
    draft = Policy(**view["policy"])
    assert draft == Policy(
        priors={"apple": 0.95, "grenade": 0.05}, loss=policy.loss | {"grenade": {"jam": 2000, "squad": 0}}
    )
    assert view["threshold"] == pytest.approx(math.log(0.95 * 10 / (0.05 * 2000)))
    before, after = (model.decide(held, each).actions for each in (policy, draft))
    labels = held["label"].to_numpy()
    counts = [[((labels == name) & (after == action)).sum() for action in ("jam", "squad")] for name in model.classes]
    assert view["confusion"]["counts"].tolist() == counts
    items = session.items(Request(policy=draft))
    assert view["flips"] == items["flip_count"] == (before != after).sum()
    assert all(before[each["item"]] != after[each["item"]] == each["after"] for each in items["flips"])
    ratios = np.diff(model.log_likelihood(held)).ravel()
    assert items["borderline"][0]["item"] == abs(ratios - view["threshold"]).argmin()
    assert items["borderline"][0]["why"][0]["feature"] == "weight"


@pytest.mark.parametrize("control", ["miss", "false_alarm"])
def test_a_control_comes_back_from_where_one_action_suits_all(session, control):
    start = Policy(loss={"apple": {"jam": 1, "squad": 10}, "grenade": {"jam": 10, "squad": 1}})
    extreme = session.view(Request(policy=start, edit={control: 0.5}))
    assert extreme["threshold"] is None
    assert Policy(**session.view(Request(policy=extreme["policy"], edit={control: 10}))["policy"]) == start


@pytest.mark.parametrize(("on", "rate"), [("miss", 0.05), ("false_alarm", 0.02), ("outgoing", 5e-4)])
def test_a_cap_holds_with_little_to_spare(session, on, rate):
    view = session.view(Request(edit={"cap": {"on": on, "rate": rate}}))
    assert rate / 2 < view["figures"][on].value < rate
    assert view["costed"]["loss"]["grenade"]["jam"] == 500


def test_a_cap_that_needs_more_items_is_refused(session):
    with pytest.raises(InputError, match="needs 2,995 held-out targets"):
        session.view(Request(edit={"cap": {"on": "miss", "rate": 0.001}}))


def test_a_cap_warns_of_the_defects_that_it_would_let_pass(draw, tmp_path):
    table = draw(3000, 0)
    labels = np.where(table["red"] > 1, "stone", table["label"].to_numpy())
    table.with_columns(label=labels.astype(str)).write_csv(tmp_path / "three.csv")
    with open_table(str(tmp_path / "three.csv")) as rows:
        scored = scored_recording({"": fit(table.drop("label"), labels, covariance="full")}, Config(), rows)
    defect = {"pass": 5, "eject": 0}
    session = ConsoleApi(
        "", TuningSession(scored, Policy(loss={"apple": {"pass": 0, "eject": 1}, "grenade": defect, "stone": defect}))
    )
    assert session.plan_save(Request())["warnings"] == []
    view = session.view(Request(target="grenade", edit={"cap": {"on": "miss", "rate": 0.1}}))
    freed, uncertified = session.plan_save(Request(policy=view["policy"]))["warnings"]
    assert "'grenade' alone. 'stone' would pass" in freed
    assert "certify" in uncertified
    assert freed in view["notes"]


def test_the_regions_border_is_where_the_action_changes(session, model, policy):
    area = next(each for each in session.regions(Request(x="red", y="weight"))["data"] if each["name"] == "jam")
    points = np.column_stack([area["y"], np.full(len(area["y"]), area["x"][70])])
    assert (area["z"][:, 70] == (model.decide(points, policy).actions == "jam")).all()
    assert 0 < area["z"][:, 70].mean() < 1


def test_uncalibrated_scores_get_the_best_threshold_on_their_own_scale():
    rng = np.random.default_rng(0)
    labels = rng.random(1000) < 0.3
    scores = expit(rng.normal(size=1000) + 2 * labels)
    scored = scored_file(ScoreFile(scores, labels, None, np.arange(1000), ("ok", "bad"), ()), "", calibrated=False)
    view = ConsoleApi("", TuningSession(scored, Policy(target="bad", prior=0.1, miss=20, false_alarm=1))).view(
        Request()
    )

    def cost(threshold):
        return 0.1 * 20 * (scores[labels] < threshold).mean() + 0.9 * (scores[~labels] >= threshold).mean()

    assert view["figures"]["cost"].value == pytest.approx(min(map(cost, scores))) == cost(view["threshold"])
    assert "optimistic" in view["notes"][0]


def test_saving_changes_only_the_value(session, tmp_path):
    text = (tmp_path / "line.toml").read_text()
    session.save(Request(policy=session.view(Request(edit={"miss": 750}))["policy"]))
    assert (tmp_path / "line.toml").read_text() == text.replace("500", "750")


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
        save_policy(path, wanted)
        assert read_config(path).policy == wanted
        assert "# keep" in path.read_text()


def test_only_the_page_with_the_token_is_answered(launch, held, tmp_path):
    address = urlsplit(launch("tune line.model held.csv --config line.toml", r"http\S+"))
    assert address.hostname == "127.0.0.1"
    body, key = json.dumps({"policy": {}}), {"X-Token": address.fragment}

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
    assert read_config(tmp_path / "line.toml").policy != Policy()
    assert status(key) == 200
    assert read_config(tmp_path / "line.toml").policy == Policy()
