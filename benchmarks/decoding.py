"""HMM decoding beside hmmlearn, and frames a second through a pipeline for every segmenter and the front end."""

from functools import partial

import numpy as np
from hmmlearn.hmm import GaussianHMM

import beltwise
from beltwise.detectors.kernels.viterbi import advance
from beltwise.detectors.parts.topology import Arc, best_path, build_graph
from beltwise.simulators import load_scenario, simulate
from beltwise.stream.log import Block
from benchmarks._common import best_seconds, print_table

FRAMES, LAG = 200_000, 16
GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}
CORRECTING = {
    "stuck_frames": 50,
    "channels": {"weight": {"references": [[0, 0], [100, 101], [300, 305]]}},
    "baseline": {"presence": "presence"},
    "derived": {"density": "weight / (1 + abs(diameter)) ** 3"},
}
FEEDS = {
    "frame": {},
    "key": {"segmenter": {"kind": "key"}},
    "gate": {"segmenter": GATE},
    "gate, early_frames": {"segmenter": GATE | {"early_frames": 3}},
    "gate, early_confidence": {"segmenter": GATE | {"early_confidence": 0.999}},
    "trigger": {"segmenter": {"kind": "trigger", "channel": "presence"}},
    "hmm": {"segmenter": {"kind": "hmm", "hmm": {"states": 3}}},
    "alarm": {"segmenter": {"kind": "alarm", "min_frames": 5, "off_frames": 20}},
    "gate, correcting front end": {"segmenter": GATE, "front_end": CORRECTING},
    "frame, windows of 64 every 16": {"front_end": {"window": {"length": 64, "step": 16, "bands": [[0.1, 0.3]]}}},
}


def decoding(states, features, dense):
    """Both sides score full Gaussians and find the best path. A ring has two arcs into each state."""
    rng = np.random.default_rng(0)
    onward = rng.dirichlet(np.ones(states), states) if dense else np.roll(np.eye(states), 1, axis=1)
    peer = GaussianHMM(states, "full")
    peer.n_features = features
    peer.startprob_, peer.transmat_ = np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 * onward
    mixing = rng.normal(size=(states, features, features)) / np.sqrt(features)
    peer.means_, peer.covars_ = rng.normal(size=(states, features)), mixing @ mixing.mT + np.eye(features)
    X = peer.means_[np.cumsum(rng.random(FRAMES) < 0.2) % states] + rng.normal(size=(FRAMES, features))
    model = beltwise.define({k: {"mean": peer.means_[k], "covariance": peer.covars_[k]} for k in range(states)})
    arcs = [Arc(to, origin, chance) for (origin, to), chance in np.ndenumerate(peer.transmat_) if chance]
    graph, _ = build_graph(arcs, range(states))

    def whole():
        return best_path(graph, model.log_likelihood(X), np.zeros(states))[0]

    def online():
        return advance(graph, model.log_likelihood(X), np.zeros(states), np.zeros((LAG, states), np.uint16), 0)

    agreement = (whole() == peer.decode(X)[1]).mean()
    theirs, ours, lagged = best_seconds(lambda: peer.decode(X), whole, online, repeats=3)
    shape = f"{states} states, {features} features, {'all arcs' if dense else 'a ring'}"
    return shape, FRAMES / theirs / 1e6, theirs / ours, theirs / lagged, f"{agreement:.3%}"


def throughput(name, feed):
    scenario = load_scenario("apples")
    stretches = list(simulate(scenario, 6000))
    frames, item = (np.concatenate([getattr(each, name) for each in stretches]) for name in ("frames", "item"))
    truth = np.concatenate([each.items.truth for each in stretches])
    y, items = (np.where(item >= 0, column, None) for column in (truth[item], item))
    given = {"key": {"y": y, "items": items}, "hmm": {"y": y, "items": items}, "alarm": {}}.get(name, {"y": y})
    model = beltwise.fit(frames, features=scenario.channels, covariance="full", **given, **feed)
    keys = ["" if number < 0 else number for number in item.tolist()]

    def process(blocks, a_call):
        pipeline = beltwise.Pipeline(model)
        for at in range(0, len(blocks), a_call):
            pipeline.process(blocks[at : at + a_call])

    rates = []
    for size, a_call, length in ((1, 1, 3000), (1, 256, 10_000), (64, 16, len(frames)), (4096, 1, len(frames))):
        starts = range(0, length, size)
        blocks = [Block(frames[at : at + size], key=keys[at : at + size] if name == "key" else None) for at in starts]
        rates.append(f"{length / best_seconds(partial(process, blocks, a_call), repeats=3)[0] / 1e3:,.0f}")
    return name, *rates


def run():
    shapes = [(3, 4, True), (7, 4, False), (8, 16, True), (32, 16, False), (32, 16, True)]
    print_table(
        "HMM decoding. Target: 3x hmmlearn",
        ["Shape", "hmmlearn, M frames/s", "Unbounded lag, times that", f"Lag {LAG}, times that", "Same states"],
        (decoding(*shape) for shape in shapes),
    )
    print_table(
        "Thousands of frames a second through a pipeline, on apples (11 frames an item and its gap)",
        ["Feed", "1 frame a call", "Blocks of 1, 256 a call", "Blocks of 64, 16 a call", "Blocks of 4,096"],
        (throughput(name, feed) for name, feed in FEEDS.items()),
    )
