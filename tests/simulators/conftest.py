from types import SimpleNamespace

import numpy as np
import pytest

from beltwise.simulators import load_scenario, simulate


@pytest.fixture
def scenario_of(tmp_path):
    """Load a scenario from TOML text."""

    def load(text):
        path = tmp_path / "line.toml"
        path.write_text(text, encoding="utf-8")
        return load_scenario(path)

    return load


@pytest.fixture
def run():
    """Simulate, and join the columns of all stretches."""

    def joined(scenario, items, seed=0):
        stretches = list(simulate(scenario, items, seed))
        columns = {name: [getattr(part, name) for part in stretches] for name in ("frames", "seq", "item")}
        for name in ("number", "first", "last", "truth", "label", "posterior"):
            columns[name] = [getattr(part.items, name) for part in stretches]
        return SimpleNamespace(**{name: np.concatenate(parts) for name, parts in columns.items()})

    return joined
