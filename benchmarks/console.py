"""From a moved control to the next painted frame, in Chromium: with a million scored items, and beside a busy line."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import zmq
from playwright.sync_api import sync_playwright

from benchmarks import _line
from benchmarks._common import print_table

ITEMS, MOVES, SECONDS_FOLLOWED = 1_000_000, 30, 25
HEADER = ["Control", "Median, ms", "Slowest, ms", "Median in the server, ms"]
MOVE = """async (slider) => {
  const drawn = new Promise((resolve) => document.addEventListener("drawn", resolve, { once: true }));
  performance.clearResourceTimings();
  const began = performance.now();
  slider.stepDown();
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  const request = performance.getEntriesByType("resource").find((each) => each.name.endsWith("/view"));
  return [performance.now() - began, request.duration];
}"""


def _moved(page, mode, control):
    page.get_by_role("button", name=mode, exact=True).click()
    page.wait_for_timeout(2000)
    slider = page.get_by_label(f"{control}, slider")
    whole, server = np.transpose([slider.evaluate(MOVE) for _ in range(MOVES)])
    return control, np.median(whole), whole.max(), np.median(server)


@contextmanager
def _console(browser, *arguments):
    command = [sys.executable, "-m", "beltwise", "tune", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console, browser.new_page() as page:
        try:
            page.set_default_timeout(60_000)
            page.goto(re.search(r"http\S+", console.stdout.readline())[0])
            yield page
        finally:
            console.terminate()


def _on_a_file(browser):
    rng = np.random.default_rng(0)
    labels = rng.random(ITEMS) < 0.05
    with TemporaryDirectory() as folder:
        table = {"score": 3 * rng.normal(size=ITEMS) + 9 * labels - 4.5, "label": labels.astype(int)}
        pl.DataFrame(table).write_parquet(path := Path(folder, "scores"))
        (config := Path(folder, "c.toml")).write_text('[policy]\ntarget = "1"\nmiss = 500\nfalse_alarm = 10\n')
        with _console(browser, path, "--llr", "--config", config) as page:
            page.wait_for_selector("#det-chart svg")
            controls = ("Costs", "Cost of a miss"), ("Costs", "Share of the class, %"), ("Cap", "At most, %")
            print_table(
                "Redrawing the console, with 1 M scored items", HEADER, [_moved(page, *each) for each in controls]
            )


def _take_decisions(endpoint):
    with _line.connected(zmq.PULL, endpoint) as socket:
        while True:
            socket.recv()


def _beside_a_line(browser):
    with (
        _line.service(_line.textbook_model(), True) as server,
        _line.beside(_take_decisions, server.endpoints["push"]),
        _line.flood(server, 1000, "msgpack"),
        _console(browser, "--state", server.state) as page,
    ):
        ages = []
        page.on(
            "response", lambda got: got.url.endswith("/activity") and ages.append(time.time() - got.json()["clock"])
        )
        page.wait_for_timeout(1000 * SECONDS_FOLLOWED)
        rate = page.locator("#line-tiles b").first.inner_text()
        page.get_by_role("tab", name="Threshold").click()
        page.wait_for_selector("#det-chart svg")
        row = *_moved(page, "Costs", "Cost of a miss"), max(ages)
        print_table(f"Beside a flooded line, at {rate} items/s", [*HEADER, "Journal read at most so late, s"], [row])


def run():
    if not (chromium := shutil.which("chromium")):
        print("\nSkipped the console: `chromium` is not on the PATH.")
        return
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        _on_a_file(browser)
        _beside_a_line(browser)
