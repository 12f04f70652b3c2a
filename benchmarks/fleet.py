"""How many labels each of four pooling lines needs, beside a lone line."""

import numpy as np
from msgspec.structs import replace

import beltwise
from beltwise.simulators import load_scenario, simulate
from beltwise.stream.log import Block, Labelling, Pooling
from beltwise.stream.outputs import Decisions
from beltwise.stream.pipeline import fleet
from benchmarks._common import geometric_mean, has_data, print_table, read_data

SEEDS, LINES, HELD_OUT = range(10), 4, 5000
ROUNDS, RAREST_LABELLED = 40, 20
"""A line gets 400 labels, or so many that 20 are of the rarest class, and pools after each fortieth of them."""


def simulated(name):
    """Each item's mean frame, and the expected loss of each action on it."""
    scenario = load_scenario(name)
    stretches = list(simulate(scenario, 40_000, 0))
    frames, item = (np.concatenate([getattr(each, column) for each in stretches]) for column in ("frames", "item"))
    inside = item >= 0
    X = np.stack([np.bincount(item[inside], column) for column in frames[inside, :-1].T], 1)
    y = np.array(scenario.classes)[np.concatenate([each.items.truth for each in stretches])]
    losses = np.concatenate([each.items.expected_losses(scenario.loss) for each in stretches])
    return (
        X / np.bincount(item[inside])[:, None],
        y,
        losses,
        beltwise.Policy(priors=scenario.priors, loss=scenario.loss),
    )


def real(name):
    """Every error costs 1."""
    X, y, _ = read_data(name)
    y = y.astype(str)
    classes, counts = np.unique(y, return_counts=True)
    priors = dict(zip(classes.tolist(), (counts / len(y)).tolist(), strict=True))
    return X, y, (y[:, None] != classes).astype(float), beltwise.Policy(priors=priors)


def labels_a_round(y):
    return max(10, round(RAREST_LABELLED * len(y) / np.unique(y, return_counts=True)[1].min() / ROUNDS))


def costs(data, seed, lines, covariance):
    """The first line's cost on held-out items, at the start and after each round of labels and pooling."""
    X, y, losses, policy = data
    order = np.random.default_rng(seed).permutation(len(y))
    trained = np.concatenate([order[y[order] == label][: max(10, 2 * X.shape[1])] for label in np.unique(y)])
    order = order[~np.isin(order, trained)]
    a_round = labels_a_round(y)
    fed, held = np.split(order, [LINES * ROUNDS * a_round])
    held, peers = held[:HELD_OUT], [str(line) for line in range(lines)] * (lines > 1)
    model = beltwise.fit(X[trained], y[trained], covariance=covariance)
    pipelines = [beltwise.Pipeline(model, policy, learning={"peers": peers}) for _ in range(lines)]
    for done, batches in enumerate(fed.reshape(-1, LINES, a_round)):
        yield cost(pipelines[0], X[held], losses[held])
        for pipeline, rows in zip(pipelines, batches, strict=False):
            labels = [Labelling(label, item=done * a_round + at) for at, label in enumerate(y[rows].tolist())]
            pipeline.process([Block(X[rows]), *labels])
        shares = {
            peer: {"": replace(fleet.offered(pipeline.state)[""], stream=int(peer), position=done)}
            for peer, pipeline in zip(peers, pipelines, strict=False)
        }
        for own, pipeline in zip(peers, pipelines, strict=False):
            pipeline.process([Pooling({peer: each for peer, each in shares.items() if peer != own})])
    yield cost(pipelines[0], X[held], losses[held])


def cost(pipeline, X, losses):
    """Of whichever model now decides."""
    frozen = beltwise.Pipeline.restore(pipeline.save())
    frozen.configure(learning={"enabled": False, "alarms": False, "peers": pipeline.settings.learning.peers})
    risks = np.concatenate([each.risk for each in frozen.process([Block(X)]) if isinstance(each, Decisions)])
    return losses[np.arange(len(X)), risks[:, : losses.shape[1]].argmin(axis=1)].mean()


def rows(name, data):
    for title, covariance in (("automatic", None), ("full", "full")):
        lone, pooled = (np.mean([list(costs(data, seed, n, covariance)) for seed in SEEDS], 0) for n in (1, LINES))
        alone, each = (labels_a_round(data[1]) * _rounds_to_stay_within(lone[-1], curve) for curve in (lone, pooled))
        yield name, title, lone[0], lone[-1], pooled[-1], alone, each, each / max(alone, 1)


def _rounds_to_stay_within(goal, curve):
    return int(np.flatnonzero(curve > goal).max(initial=-1)) + 1


def run():
    products = {name: simulated(name) for name in ("apples", "fish")}
    products |= {name: real(name) for name in ("dry_bean", "insects_2013") if has_data()}
    header = ["Product", "Model", "Cost at first", "Alone", "Pooling", "Labels alone", "Each, pooling", "Share"]
    table = [row for each in products.items() for row in rows(*each)]
    mean = ["geometric mean", *[""] * 6, geometric_mean([row[-1] for row in table])]
    print_table("Four lines pooling", header, [*table, mean])
