"""A scale and a camera downstream: the joined line beside its ideal, and beside each sensor alone."""

import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import beltwise
from beltwise.simulators import load_scenario, simulate
from beltwise.simulators.stations import station_blocks, write_stations
from beltwise.stream.log import Block, Stop
from beltwise.stream.outputs import Decisions
from benchmarks._common import print_table

SEEDS, TRAINING_ITEMS, ITEMS = range(3), 20_000, 20_000
SCORED_AT_ONCE = 1, 1000
PARTS_A_TURN = 200
SCENARIO = load_scenario("scale-and-camera")
POLICY = beltwise.Policy(priors=SCENARIO.priors, loss=SCENARIO.loss)
SENSORS = {
    "scale": {"channels": ["weight"]},
    "camera": {"channels": ["red_share", "diameter"], "offset": 1200, "segmenter": {"kind": "key"}},
}
JOINS = {
    "Joined by key": {"sensors": SENSORS},
    "Joined by position": {"by": "position", "tolerance": 30, "wrap": 65536, "sensors": SENSORS},
}


def cost(model, stretches, sources):
    """Its mean expected loss and the ideal, given all that both saw, and parts a second. An unseen item passes."""
    pipeline = beltwise.Pipeline(model, POLICY, learning={"enabled": False})
    blocks = [block for each in stretches for block in station_blocks(SCENARIO, each) if block.source in sources]
    began = time.process_time()
    batches = [each for each in pipeline.process([*blocks, Stop()]) if isinstance(each, Decisions)]
    seconds = time.process_time() - began
    keys = np.concatenate([batch.key for batch in batches])
    assert len(keys) == len(set(keys)) == len({block.key for block in blocks}), "each item has exactly one decision"
    actions = np.full(ITEMS, model.rule(POLICY).routine)
    actions[keys] = np.concatenate([batch.action for batch in batches])
    losses = np.concatenate([each.items.expected_losses(SCENARIO.loss) for each in stretches])
    return losses[np.arange(ITEMS), actions].mean(), losses.min(axis=1).mean(), len(blocks) / seconds


def speed_of_a_dict(model, stretches, scored):
    """Parts a second of the plain way: a dict by key, without deadlines or laps, and then the model."""
    blocks = [block for each in stretches for block in station_blocks(SCENARIO, each)]
    began, waiting, rows = time.process_time(), {}, []
    for block in blocks:
        parts = waiting.setdefault(block.key, {})
        parts[block.source] = block.x.mean(axis=0)
        if len(parts) == len(SENSORS):
            rows.append(np.concatenate([parts[name] for name in SENSORS]))
            del waiting[block.key]
        if len(rows) == scored:
            model.log_likelihood(np.array(rows))
            rows.clear()
    return len(blocks) / (time.process_time() - began)


def speed_in_blocks(model, stretches):
    """Parts a second of the line, if each sensor sends its parts' means by key, about a hundred in a block."""
    parts, blocks = [block for each in stretches for block in station_blocks(SCENARIO, each)], []
    for start, name in product(range(0, len(parts), PARTS_A_TURN), SENSORS):
        if own := [part for part in parts[start : start + PARTS_A_TURN] if part.source == name]:
            blocks.append(Block(np.array([part.x.mean(axis=0) for part in own]), name, key=[part.key for part in own]))
    join = {"sensors": {name: {"channels": sensor["channels"]} for name, sensor in SENSORS.items()}}
    pipeline = beltwise.Pipeline(model, POLICY, join=join, learning={"enabled": False})
    began = time.process_time()
    pipeline.process([*blocks, Stop()])
    return len(parts) / (time.process_time() - began)


def measured(seed):
    stretches, figures = list(simulate(SCENARIO, ITEMS, seed)), {}
    with TemporaryDirectory() as scratch:
        write_stations(SCENARIO, simulate(SCENARIO, TRAINING_ITEMS, 1000 + seed), folder := Path(scratch))
        for name, join in JOINS.items():
            figures[name] = cost(model := beltwise.fit_files(folder, {"join": join}), stretches, SENSORS)
        speeds = [speed_of_a_dict(model, stretches, scored) for scored in SCORED_AT_ONCE]
        speeds.append(speed_in_blocks(model, stretches))
        for name, sensor in SENSORS.items():
            model = beltwise.fit_files(
                folder / f"{name}.csv", {"data": {"item": "key", "features": sensor["channels"]}}
            )
            figures[f"The {name} alone"] = cost(model, stretches, [name])
    return figures, speeds


def run():
    seeds, speeds = zip(*map(measured, SEEDS), strict=True)
    rows = []
    for name in seeds[0]:
        own, ideal, speed = np.array([figures[name] for figures in seeds]).T
        rows.append([name, own.mean(), ideal.mean(), own.mean() / ideal.mean(), (own / ideal).max(), np.median(speed)])
    header = ["Line", "Cost per item", "Ideal of both", "Ratio", "Worst seed", "Parts a second"]
    print_table("A scale and a camera", header, rows)
    ways = [
        *(f"A dict by key, {scored:,} scored at once" for scored in SCORED_AT_ONCE),
        "The line, with parts in blocks",
    ]
    print_table(
        "Other ways", ["Way", "Parts a second"], list(map(list, zip(ways, np.median(speeds, axis=0), strict=True)))
    )
