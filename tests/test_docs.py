"""The manual's examples run, and its pages agree with the code."""

import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))


@pytest.mark.parametrize("name", ["getting-started", "models", "decisions"])
def test_the_python_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = blocks(ROOT / f"docs/{name}.md", "python")
    assert "assert" in code
    exec(code, {})


def test_the_walk_through_runs(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        endpoint = f"tcp://127.0.0.1:{spare.getsockname()[1]}"
    script = blocks(ROOT / "docs/getting-started.md", "sh").replace("tcp://127.0.0.1:5555", endpoint)
    script = "trap 'kill $(jobs -p) 2>&- || true' EXIT\n" + script.replace("run line", f"run line --listen {endpoint}")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True, timeout=240)
    assert [len((tmp_path / name).read_text().splitlines()) for name in ("decisions.csv", "decisions.jsonl")] == [
        5001,
        5000,
    ]


def test_the_config_page_is_what_the_schema_gives():
    generator = runpy.run_path(str(ROOT / "docs/generate_config.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run python docs/generate_config.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert [
        link
        for link in re.findall(r"\]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
        if not (page.parent / link).exists()
    ] == []
