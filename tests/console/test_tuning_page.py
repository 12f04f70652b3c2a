"""The policy's controls, typed into key by key."""

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from beltwise import Policy, fit
from beltwise.cli.costs.tuning import _on_a_table
from beltwise.configs.schema import read_config
from beltwise.console.api import ConsoleApi
from beltwise.console.live import Live
from beltwise.stream.clients.control import settings_in_force
from tests.fixtures.tuning import cut_off, exchange, label, open_tab, press, retype

BEANS = ["BARBUNYA", "BOMBAY", "CALI", "DERMASON", "HOROZ", "SEKER", "SIRA"]
WHERE_PLOTLY_HAS_THE_POINT = """async chart => {
  await Plotly.Plots.resize(chart);  // which follows a change of its card only after a delay
  const [{ xaxis, yaxis }, { x, y }] = [chart._fullLayout, chart.getBoundingClientRect()];
  const [point] = chart.figure.layout.shapes;
  return [x + xaxis._offset + xaxis.l2p(point.xanchor), y + yaxis._offset + yaxis.l2p(point.yanchor)];
}"""


@pytest.fixture
def beans(start_console, tmp_path):
    """Starts a console on seven classes, with this text for a config."""
    rng = np.random.default_rng(0)
    y = rng.integers(7, size=1400)
    table = pl.DataFrame(rng.normal(size=(1400, 3)) + 2 * rng.normal(size=(7, 3))[y], ["MajorAxisLength", "b", "c"])
    fit(table, np.array(BEANS)[y], covariance="shared").save(tmp_path / "model")
    table.with_columns(label=np.array(BEANS)[y]).write_csv(tmp_path / "beans.csv")

    def start(text):
        (path := tmp_path / "line.toml").write_text(text)
        items = _on_a_table(str(tmp_path / "model"), str(tmp_path / "beans.csv"), read_config(path))
        items.file = path
        return start_console(ConsoleApi("Beans", items, path)).address, path

    return start


def save(page):
    press(page, "Save…")
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_what_is_typed_is_what_is_saved(beans, window):
    rows = [f"{name} = {{ pass = 50, eject = 2 }}" for name in BEANS[1:]]
    address, path = beans("\n".join(["[policy.loss]", "BARBUNYA = { pass = 0, eject = 5 }", *rows, ""]))
    page, start = window(address), read_config(path).policy
    page.get_by_label("Class to catch").select_option("CALI")
    expect(page.locator("#tiles")).to_contain_text("Misses of CALI")
    for text, said in (("", "Type a cost above 0."), ("1", "Type more than 2.")):
        retype(page, "Cost of a miss", text)
        expect(page.locator(".dial", has_text="Cost of a miss")).to_contain_text(said)
        expect(page.get_by_role("button", name="Save…")).to_be_disabled()
    page.keyboard.type("00", delay=60)
    expect(page.locator(".tile", has_text="Misses")).to_contain_text("Before: ")
    save(page)
    assert read_config(path).policy == Policy(target="CALI", loss=start.loss | {"CALI": {"pass": 100, "eject": 2}})

    retype(page, "Cost of a miss", "7")
    for back_to_the_saved in (lambda: press(page, "Reset"), page.reload):
        back_to_the_saved()
        expect(page.get_by_label("Cost of a miss", exact=True)).to_have_value("100")
        expect(page.get_by_label("Class to catch")).to_have_value("CALI")

    press(page, "Matrix")
    shares = dict(zip(BEANS, [30, 20, 20, 10, 10, 5, 5], strict=True))
    page.get_by_label("Share of BARBUNYA, %").select_text()
    for at, share in enumerate(shares.values()):
        for value in (share, at + 1, 10 * at):
            page.keyboard.type(str(value), delay=30)
            page.keyboard.press("Tab")
    expect(page.locator("#matrix")).to_contain_text("The shares add up to 100%.")
    for name, share in shares.items():
        expect(page.get_by_label(f"Share of {name}, %")).to_have_value(str(share))
    save(page)
    assert read_config(path).policy.priors == {name: share / 100 for name, share in shares.items()}
    assert read_config(path).policy.loss == {name: {"eject": at + 1, "pass": 10 * at} for at, name in enumerate(BEANS)}


@pytest.mark.parametrize("phone", [False, True])
def test_seven_bins_fit_the_screen_and_each_term_is_explained(beans, window, phone):
    page = window(beans("[policy]")[0], phone)
    press(page, "Matrix")
    for tab, drawn in (
        ("Items", "#borderline td"),
        ("Features", "#regions-chart svg"),
        ("Threshold", "#det-chart svg"),
    ):
        open_tab(page, tab)
        page.wait_for_selector(drawn)
        assert cut_off(page) == []
        assert page.locator(".term:not([title])").all_inner_texts() == []
    drawn, point = (
        page.locator("#det-chart").evaluate(WHERE_PLOTLY_HAS_THE_POINT),
        page.locator("#det .circle").bounding_box(),
    )
    assert [point["x"] + point["width"] / 2, point["y"] + point["height"] / 2] == pytest.approx(drawn, abs=1.5)
    press(page, "Outgoing defects")
    expect(page.get_by_role("note")).to_contain_text("How many of a million passed items")


def test_two_windows_change_one_line(start_line, start_console, window, held, model, policy):
    line, X = start_line(), held.drop("label")
    address = start_console(ConsoleApi("Line", Live(line.state))).address
    first, second = window(address), window(address)
    for page in (first, second):  # before the feed
        open_tab(page, "Threshold")
        expect(page.locator("#data-source")).to_contain_text("0 items")
    retype(first, "Cost of a miss", "5000")
    retype(second, "Cost of a false alarm", "20")

    before = np.array([each["action"] for each in exchange(line, X)])
    dearer = policy.model_copy(update={"loss": policy.loss | {"grenade": {"jam": 5000, "squad": 0}}})
    after = model.decide(X, dearer).actions
    misses = first.locator(".tile", has_text="Misses")
    expect(first.locator("#data-source")).to_contain_text("3,000 items")
    expect(misses).to_contain_text("unknown")
    label(line, held["label"], range(3000))
    press(first, "Take in new items")
    rates = [f"{100 * (each[held['label'] == 'grenade'] == 'jam').mean():.3g}%" for each in (after, before)]
    expect(misses).to_contain_text("Before: ".join(rates))

    press(first, "Run in shadow")
    expect(first.locator("#shadow")).to_contain_text("0 of 0 items")
    assert [each["action"] for each in exchange(line, X)] == before.tolist() != after.tolist()
    expect(first.locator("#shadow")).to_contain_text(f"{(before != after).sum():,} of 3,000 items")
    open_tab(first, "Threshold")
    for page in (second, first):
        press(page, "Apply…")
    expect(first.get_by_role("dialog")).to_contain_text(f"latest 6,000 items, {2 * (before != after).sum():,} would")
    expect(first.get_by_role("dialog").get_by_role("row").nth(1)).to_have_text("Cost of jam for grenade5005000")
    retype(first, "Your name, for the record", "Ada\n")
    expect(first.get_by_role("dialog")).to_be_hidden()
    assert [each["action"] for each in exchange(line, X)] == after.tolist()

    press(second, "Apply")
    expect(second.get_by_role("dialog")).to_contain_text("changed from elsewhere")
    press(second, "Close")
    expect(second.get_by_label("Cost of a miss", exact=True)).to_have_value("5000")
    expect(second.locator("#notice")).to_contain_text("your own edits on top")

    open_tab(first, "Overview")
    press(first, "Undo…")
    expect(first.get_by_role("dialog")).to_contain_text("by Ada")
    press(second, "Apply…")
    press(second, "Apply")
    expect(second.get_by_role("dialog")).to_be_hidden()
    press(first, "Undo")
    expect(first.get_by_role("dialog")).to_contain_text("changed from elsewhere")
    assert settings_in_force(line.state).policy.loss == dearer.loss | {"apple": {"jam": 0, "squad": 20}}
    for name in ("Close", "Undo…", "Undo"):
        press(first, name)
    expect(first.locator("#changes")).to_contain_text("Ada undid")
    assert settings_in_force(line.state).policy == dearer
