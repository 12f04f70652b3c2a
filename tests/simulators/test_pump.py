import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq

from beltwise.detectors.errors import InputError
from beltwise.simulators import is_pump, load_pump, load_scenario, simulate_pump
from beltwise.simulators.pump import CHANNELS
from beltwise.simulators.pump_scenario import PumpFault, PumpMode, PumpScenario
from tests import ROOT
from tests.fixtures.live_line import command  # noqa: F401


def readings(frames=3000, seed=0, **changes):
    stretches = simulate_pump(PumpScenario(base="pump-healthy", **changes), frames, seed)
    return pl.DataFrame(np.concatenate([each.frames for each in stretches]), schema=CHANNELS, orient="row")


def at_speed(speed, **changes):
    return readings(modes={"only": {"speed": speed}}, **changes).mean().row(0, named=True)


@pytest.mark.parametrize("speed", [0.7, 0.85, 1])
def test_it_runs_where_the_two_curves_meet_at_a_plausible_efficiency(speed):
    flow = brentq(lambda q: 40 * speed**2 - 8 * (q / 50) ** 2 - (10 + 22 * (q / 50) ** 2), 0, 100)
    mean = at_speed(speed)
    assert mean["flow"] == pytest.approx(flow, rel=0.02)
    hydraulic_kilowatts = (mean["discharge_pressure"] - mean["suction_pressure"]) * 100 * mean["flow"] / 3600
    assert 0.66 < hydraulic_kilowatts / mean["power"] < 0.72


@pytest.mark.parametrize(
    ("kind", "rises", "falls"),
    [
        ("clogged_strainer", [], ["suction_pressure", "flow"]),
        ("throttled_valve", ["discharge_pressure"], ["flow", "power"]),
        ("leak", ["power"], ["flow", "discharge_pressure"]),
        ("cavitation", ["vibration"], ["flow", "discharge_pressure"]),
        ("unbalance", ["vibration"], []),
        ("dry_bearing", ["bearing_temperature", "power"], []),
        ("gauge_drift", ["discharge_pressure"], []),
    ],
)
def test_each_fault_shows_as_it_should(kind, rises, falls):
    healthy, faulty = at_speed(1), at_speed(1, faults=[{"kind": kind, "at": 0, "lasts": 3000}])
    assert all(faulty[name] > healthy[name] for name in rises)
    assert all(faulty[name] < healthy[name] for name in falls)
    assert all(faulty[name] == healthy[name] for name in ("speed", "room_temperature"))


def test_wear_slowly_lowers_the_flow():
    assert at_speed(1, wear_a_day=0.05)["flow"] < at_speed(1, wear_a_day=0)["flow"] - 0.2


def test_a_shorter_run_is_a_prefix_and_another_seed_is_another_run():
    assert readings(12_000)[:5500].equals(readings(5500))
    assert not readings(100, seed=1).equals(readings(100))


def test_it_has_all_its_modes_and_never_rests_during_a_fault():
    stretches = list(simulate_pump(load_pump("pump"), 50_000))
    speed, fault = (np.concatenate([getattr(each, name) for each in stretches]) for name in ("speed", "fault"))
    assert set(speed) == {0, 0.7, 0.85, 1}
    assert speed[fault >= 0].min() > 0
    assert np.bincount(fault[fault >= 0]).tolist() == [400] * 9


def test_a_file_has_the_truth(command, tmp_path):  # noqa: F811
    (tmp_path / "own.toml").write_text('base = "pump"\nfaults = [{ kind = "leak", at = 10, lasts = 5 }]')
    command("simulate", "own.toml", "-o", "own.csv", "--items", "20")
    assert pl.read_csv(tmp_path / "own.csv")["label"].to_list() == [None] * 10 + ["leak"] * 5 + [None] * 5


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('faults = [{ kind = "leek", at = 1 }]', "faults.0.kind"),
        ('faults = [{ kind = "leak", at = 1 }, { kind = "leak", at = 9 }]', "before the last is mended"),
        ("modes.off.speed = 0", "never runs"),
        ("mode_hours = [2, 1]", "swap the two"),
        ("daily_swng = 1", "did you mean 'daily_swing'"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, said):
    (path := tmp_path / "own.toml").write_text(f'base = "pump"\n{text}')
    assert is_pump(path)
    with pytest.raises(InputError, match=said):
        load_pump(path)


def test_a_pump_is_no_belt():
    assert not is_pump("apples")
    with pytest.raises(InputError, match="is a pump"):
        load_scenario("pump")


def test_the_manual_names_every_setting():
    text = (ROOT / "docs" / "simulation.md").read_text(encoding="utf-8")
    names = [name for table in (PumpScenario, PumpMode, PumpFault) for name in table.model_fields]
    assert [name for name in (*names, *CHANNELS) if f"`{name}`" not in text] == []
