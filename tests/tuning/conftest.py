import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

import beltwise
from beltwise.cli import app

LOSS = {"apple": {"jam": 0, "squad": 10}, "grenade": {"jam": 500, "squad": 0}}


@pytest.fixture(scope="session")
def draw():
    """Apples lie around (0, 0), and a fifth of the items are grenades, around (2, 0)."""

    def items(count, seed):
        rng = np.random.default_rng(seed)
        is_grenade = rng.random(count) < 0.2
        weight, red = rng.normal(size=count) + 2 * is_grenade, rng.normal(size=count)
        return pl.DataFrame({"weight": weight, "red": red, "label": np.where(is_grenade, "grenade", "apple")})

    return items


@pytest.fixture(scope="session")
def model(draw):
    table = draw(2000, 0)
    return beltwise.fit(table.drop("label"), table["label"].to_numpy(), covariance="shared")


@pytest.fixture
def policy():
    return beltwise.Policy(priors={"apple": 0.99, "grenade": 0.01}, loss=LOSS)


@pytest.fixture
def held(model, draw, tmp_path):
    """Also writes line.model, held.csv and line.toml, which has the `policy`."""
    model.save(tmp_path / "line.model")
    (table := draw(3000, 1)).write_csv(tmp_path / "held.csv")
    (tmp_path / "line.toml").write_text(
        "# Line 4\n[policy]\npriors = { apple = 0.99, grenade = 0.01 }  # counted in May\n\n[policy.loss]\n"
        "apple = { jam = 0, squad = 10 }\ngrenade = { jam = 500, squad = 0 }  # the insurer's figure\n"
    )
    return table


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in this process, which spares the imports, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    return lambda line, *more: CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False).stdout


@pytest.fixture
def launch(tmp_path):
    """Starts a command as a process, and gives the first match of `ready` in what it prints."""
    with ExitStack() as stack:

        def start(line, ready):
            arguments = [sys.executable, "-m", "beltwise", *line.split()]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
            process = stack.enter_context(subprocess.Popen(arguments, cwd=tmp_path, **pipes))
            stack.callback(process.kill)
            said = ""
            while not (found := re.search(ready, said)):
                more = process.stdout.readline()
                assert more, said
                said += more
            return found[0]

        yield start


@pytest.fixture
def page():
    """A small laptop's screen. Any error in the page's scripts, or request to another host, fails the test."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("the console's browser tests need `chromium` on the PATH")
    expect.set_options(timeout=30_000)
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(viewport={"width": 1280, "height": 680})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: re.match(r"http://127.0.0.1|file:|blob:", sent.url) or faults.append(sent.url))
        yield page
    assert not faults
