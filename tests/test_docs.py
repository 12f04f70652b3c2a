"""The manual's examples run, and its pages agree with the code."""

import csv
import json
import os
import re
import runpy
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from tests import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(name, section=None):
    """Each block's language and code, and the file that its first line says it is, if any."""
    text = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n((?:# (\S+\.\w+)\n)?.*?)```", text, re.DOTALL)


def follow(name, section, folder):
    """Write a section's files and run its commands, in order and on spare ports. Returns all that they said."""
    script = "trap 'kill $(jobs -p) 2>&- || true' EXIT\n"
    for language, code, file in blocks(name, section):
        script += f"cat > {file} <<'END'\n{code}END\n" if file else code * (language == "sh")
    with ExitStack() as stack:
        addresses = set(re.findall(r"127\.0\.0\.1:\d+", script))
        spare = {
            each: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for each in addresses
        }
    script = re.sub(r"127\.0\.0\.1:\d+", lambda found: f"127.0.0.1:{spare[found[0]]}", script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    run = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | {"PATH": path}, timeout=300, check=False, **pipes
    )
    assert run.returncode == 0, run.stdout
    return run.stdout


def lines(path):
    return path.read_text().splitlines()


def rows(path):
    return list(csv.DictReader(lines(path)))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["sort-items", "catch-defects", "tune", "models", "tables"])
def test_the_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(code for language, code, file in blocks(name) if language == "python" and not file)
    assert "assert" in code
    exec(code, {})


def test_items_are_sorted_as_told(tmp_path):
    follow("sort-items", "Try it", tmp_path)
    assert [len(lines(tmp_path / name)) for name in ("decisions.csv", "decisions.jsonl")] == [5001, 5000]
    follow("sort-items", "With your own table", tmp_path)
    assert "apple = 0.99" in (tmp_path / "line/beltwise.toml").read_text()


def test_defects_are_caught_from_good_items_alone(tmp_path):
    said = follow("catch-defects", "Try it", tmp_path)
    assert "Trained on 2,000 items: good 2,000" in said
    grenades = {row["item"] for row in rows(tmp_path / "mixed.csv") if row["label"] == "grenade"}
    ejected = {row["key"] for row in rows(tmp_path / "verdicts.csv") if row["action"] == "eject"}
    assert len(ejected & grenades) > 0.75 * len(grenades)
    assert len(ejected - grenades) < 60
    assert "Area under the ROC" in said
    assert "most to blame" in said


def test_items_that_touch_are_found(tmp_path):
    follow("find-events", "Try it", tmp_path)
    events = json.loads((tmp_path / "events.json").read_text())
    assert events["found_once"] > 0.98 * events["items"] == 980
    assert len(rows(tmp_path / "found.csv")) == events["decisions"]


def test_a_dearer_miss_ejects_more(tmp_path):
    said = follow("tune", "Try it", tmp_path)
    cost, constant = re.search(r"Cost per item +([\d.]+).*\nCost of the best constant action +([\d.]+)", said).groups()
    assert float(cost) < float(constant) / 10
    assert (tmp_path / "costs.html").is_file()
    assert {(row["before"], row["after"]) for row in rows(tmp_path / "changes.csv")} == {("pass", "eject")}


def test_a_sender_and_a_receiver_work_as_told(tmp_path):
    follow("connect-the-plant", "Try it: Sender and Receiver", tmp_path)
    assert lines(tmp_path / "actions.txt") == ["A1 pass", "A2 eject", "A3 pass", "A4 eject"]


def test_a_plain_socket_gets_its_answer(tmp_path):
    follow("connect-the-plant", "Plain ZeroMQ", tmp_path)
    assert lines(tmp_path / "answer.txt") == ["apple pass"]


def test_two_sensors_are_joined_alike_in_a_file_and_on_the_line(tmp_path):
    follow("connect-the-plant", "Several sensors", tmp_path)
    scored, sent = rows(tmp_path / "joined.csv"), rows(tmp_path / "sent.csv")
    alike = ("item", "action", "flags", "missing", "position", "posterior_grenade")
    assert [[row[name] for name in alike] for row in scored] == [[row[name] for name in alike] for row in sent]
    assert (len(scored), {row["missing"] for row in scored}) == (1000, {"", "scale", "camera"})


def test_an_ejector_says_what_it_did(tmp_path):
    said = follow("connect-the-plant", "An ejector on a belt", tmp_path)
    assert "2 eject until 564" in said
    assert "Actions: eject 1, pass 3" in said
    assert [row["outcome"] for row in rows(tmp_path / "happened.csv")] == ["expired", "", "fired", "failed"]


def test_the_drill_goes_as_told(tmp_path):
    said = follow("operate", "Try it: a drill", tmp_path)
    outputs = list(map(json.loads, lines(tmp_path / "decisions.jsonl")))
    decisions = [each for each in outputs if "item" in each]
    assert [each["item"] for each in decisions] == list(range(6000))
    before, frozen, recovered = np.reshape([each["action"] == "eject" for each in decisions], (3, -1)).mean(axis=1)
    assert max(before, recovered) < 0.1 < 0.5 < frozen
    assert "red_share" in next(each for each in outputs if each.get("event") == "drift")["message"]
    assert "corrected for red_share" in said
    recent, overall = re.search(r"Cost per item: (\S+) over the latest 1,000, (\S+) since", said).groups()
    assert float(recent) < float(overall) / 2
    assert "It lacks the correction for the drift of 'default'" in said
    assert "The drift of 'default' is no longer corrected" in said
    changes = rows(tmp_path / "changes.csv")
    assert {(change["before"], change["after"]) for change in changes} == {("pass", "eject")}


def test_the_vibration_recipe_runs(tmp_path):
    follow("find-events", "Vibration", tmp_path)
    held_out = json.loads((tmp_path / "held_out.json").read_text())
    assert (held_out["items"], held_out["error_rate"]["value"]) == (240, 0)
    verdicts = rows(tmp_path / "verdicts.csv")
    assert [each["class"] for each in verdicts] == [each["source"].split("-")[0] for each in verdicts]
    assert len(verdicts) == 3


def test_a_machine_is_watched_as_told(tmp_path):
    said = follow("watch-a-machine", "Try it", tmp_path)
    assert re.search(r"active, unacknowledged\. Raised .* No data \(source_ended\)\. vibration read", said)
    assert re.search(r"Named 'unbalance' by .*vibration read", said)
    assert "is acknowledged. By night shift: fitter called" in said
    assert "is shelved for 8:00:00" in said
    assert "New settings are in force" in said
    assert "0.0001" in (tmp_path / "pump/quieter.toml").read_text()


def test_a_historians_export_gives_an_alarm(tmp_path):
    said = follow("watch-a-machine", "From a historian's export", tmp_path)
    assert "after: bearing 300 s, flow 150 s" in said
    scored, live = rows(tmp_path / "alarms.csv")[0], json.loads(lines(tmp_path / "alarm.json")[0])
    assert len(lines(tmp_path / "alarms.csv")) == 2
    assert scored["time"].startswith("2024-03-02 12:0")
    assert (live["first"], live["blame"][0]["channel"]) == (int(scored["first"]), "bearing")
    assert len(lines(tmp_path / "journalled.csv")) == len(lines(tmp_path / "later.csv"))


def test_the_config_page_is_what_the_schema_gives():
    generator = runpy.run_path(str(ROOT / "docs/generate_config.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run python docs/generate_config.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r'(?:\]\(|src=")([^)#:"]*)(?:#([^)]+))?[)"]', page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_a_shift_is_reported_and_its_labelled_items_train_a_model(tmp_path):
    said = follow("operate", "Reports", tmp_path)
    assert re.search(r"Items +3,000\n", said)
    assert re.search(r"Outgoing defects +[\d.]+% \(", said)
    assert "3,000" in (tmp_path / "shift.html").read_text(encoding="utf-8")
    assert (tmp_path / "next.model").is_file()
