"""From a moved control to the next painted frame, in Chromium, with a million scored items."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

from benchmarks._common import print_table

ITEMS, MOVES = 1_000_000, 30
MOVE = """async (slider) => {
  const drawn = new Promise((resolve) => document.addEventListener("drawn", resolve, { once: true }));
  performance.clearResourceTimings();
  const began = performance.now();
  slider.stepDown();
  slider.dispatchEvent(new Event("input"));
  await drawn;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return [performance.now() - began, performance.getEntriesByType("resource")
    .find((each) => each.name.endsWith("/view")).duration];
}"""


def rows(page):
    for mode, control in (("Costs", "Cost of a miss"), ("Costs", "Share of the class, %"), ("Cap", "At most, %")):
        page.get_by_role("button", name=mode, exact=True).click()
        page.wait_for_timeout(2000)
        slider = page.get_by_label(f"{control}, slider")
        whole, server = np.transpose([slider.evaluate(MOVE) for _ in range(MOVES)])
        yield control, np.median(whole), whole.max(), np.median(server)


def run():
    if not (chromium := shutil.which("chromium")):
        print("\nSkipped the console: `chromium` is not on the PATH.")
        return
    rng = np.random.default_rng(0)
    labels = rng.random(ITEMS) < 0.05
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        table = {"score": 3 * rng.normal(size=ITEMS) + 9 * labels - 4.5, "label": labels.astype(int)}
        pl.DataFrame(table).write_parquet(path := Path(folder, "scores"))
        (config := Path(folder, "c.toml")).write_text('[policy]\ntarget = "1"\nmiss = 500\nfalse_alarm = 10\n')
        command = [sys.executable, "-m", "beltwise", "tune", path, "--llr", "--config", config]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
            try:
                page = playwright.chromium.launch(executable_path=chromium).new_page()
                page.goto(re.search(r"http\S+", console.stdout.readline())[0])
                page.wait_for_selector("#det-chart svg")
                header = ["Control", "Median, ms", "Slowest, ms", "Median in the server, ms"]
                print_table("Redrawing the console, with 1 M scored items", header, rows(page))
            finally:
                console.terminate()
