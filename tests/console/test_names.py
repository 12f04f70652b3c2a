"""Users' names stay text."""

import csv

import polars as pl
from playwright.sync_api import expect

import beltwise

CLASS, FEATURE = "=1+<b>x</b>", "<i>y</i></script>"


def test_in_the_console_its_spreadsheet_and_the_report(page, launch, command, draw, tmp_path):
    table = draw(1000, 0).rename({"weight": FEATURE}).with_columns(pl.col("label").replace("grenade", CLASS))
    table.write_parquet(tmp_path / "data")
    beltwise.fit(table.drop("label"), table["label"].to_numpy(), covariance="shared").save(tmp_path / "model")
    page.goto(launch("tune model data", r"http\S+"))
    expect(page.locator("#scores-chart .legendtext").last).to_have_text(CLASS)
    expect(page.locator("#confusion")).to_contain_text(CLASS)

    page.get_by_label("Cost of a miss, slider").press("PageUp")  # all by keyboard
    page.get_by_role("tab", name="Threshold").press("ArrowRight")
    expect(page.locator("#flips")).to_contain_text(FEATURE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download all").press("Enter")
    assert {row["after"] for row in csv.DictReader(download.value.path().read_text().splitlines())} == {f"'{CLASS}"}
    page.get_by_role("tab", name="Items", exact=True).press("ArrowRight")
    expect(page.locator("#regions-chart .xtitle")).to_have_text(FEATURE)

    command("evaluate model data --html report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator(".legendtext").nth(1)).to_have_text(CLASS)
    expect(page.locator("table").first).to_contain_text(f"Misses of {CLASS}")
    expect(page.locator(".chart .cartesianlayer")).to_have_count(6)
