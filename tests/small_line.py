"""A small line of two classes, one frame an item, whose truth the tests know."""

from functools import cache

import numpy as np

import beltwise
from beltwise.stream.log import Block, Labelling
from beltwise.stream.outputs import Decisions, Event

MEANS = {"apple": np.array([100.0, 5, 0]), "grenade": np.array([106.0, 3, 0])}
SPREAD = np.array([2.0, 1, 3])
POLICY = beltwise.Policy(target="grenade", prior=0.01, miss=100, false_alarm=1)
FEATURES = ["weight", "red", "size"]


def items(seed, count, share=0.01):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(count) < share, "grenade", "apple")
    return np.where((y == "grenade")[:, None], MEANS["grenade"], MEANS["apple"]) + SPREAD * rng.normal(
        size=(count, 3)
    ), y


def typical(**counts):
    """Items at their classes' means, with enough noise that the sensor does not seem to have hung."""
    means = np.repeat([MEANS[name] for name in counts], list(counts.values()), axis=0)
    return means + np.random.default_rng(0).normal(0, 0.01, means.shape)


@cache
def trained(covariance=None, count=4000):
    return beltwise.fit(*items(0, count, 0.15), features=FEATURES, covariance=covariance)


def run(pipeline, X, y=None, labelled=lambda actions: np.ones(len(actions), bool), delay=4, block=50):
    """The actions, and the events. A block's labels come `delay` blocks late, for the items that are `labelled`."""
    actions, events, late = [], [], [[] for _ in range(delay)]
    for start in range(0, len(X), block):
        outputs = pipeline.process([Block(X[start : start + block]), *late.pop(0)])
        batches = [output for output in outputs if isinstance(output, Decisions)]
        events += [output for output in outputs if isinstance(output, Event)]
        own = np.concatenate([np.array(batch.actions)[batch.action] for batch in batches])
        chosen = [] if y is None else np.flatnonzero(labelled(own)).tolist()
        late.append([Labelling(y[start + at], item=int(batches[0].item[0]) + at) for at in chosen])
        actions.append(own)
    return np.concatenate(actions), events


def excess_cost(pipeline, shift=0.0):
    """The cost of the line's next actions over the ideal, by their expected loss, at 1% grenades."""
    X, _ = items(99, 100_000)
    grenade = 1 / (
        1 + 99 * np.exp((((X - MEANS["grenade"]) / SPREAD) ** 2 - ((X - MEANS["apple"]) / SPREAD) ** 2).sum(1) / 2)
    )
    frozen = beltwise.Pipeline.restore(pipeline.save())
    frozen.configure(learning={"enabled": False, "alarms": False})
    actions, _ = run(frozen, X + shift, block=len(X))
    return (
        np.where(actions == "eject", 1 - grenade, 100 * grenade).mean() / np.minimum(1 - grenade, 100 * grenade).mean()
    )
