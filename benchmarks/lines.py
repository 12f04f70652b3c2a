"""Simulated lines beside the ideal decision-maker, by each action's expected loss under the true posterior."""

import resource
from pathlib import Path

import numpy as np

import beltwise
from beltwise.simulators import load_scenario, simulate
from beltwise.stream.log import Block, Labelling
from beltwise.stream.outputs import Decisions
from benchmarks._common import print_table

SEEDS, TRAINING_ITEMS, ITEMS, ITEMS_A_BLOCK, DELAY = range(10), 50_000, 20_000, 50, 200
# Items from which the cost is measured: 1,000 after the lamp's change is over, or all the way through the ageing.
WINDOWS = {"lamp": 8000, "lamp-jump": 6000, "ageing": 2000}
FROZEN, AUDITED = {"enabled": False}, {"audit": 0.01}
DRIFTING = {"lamp": ["red_share"], "lamp-jump": ["red_share"], "ageing": ["weight", "red_share"]}
GATE = {"kind": "gate", "channel": "presence", "on": 0.6, "off": 0.4}


def isolated(stretch):
    """The frames of the items, without `presence`, and their item numbers."""
    inside = stretch.item >= 0
    return stretch.frames[inside, :-1], stretch.item[inside]


def trained(name, seed):
    scenario = load_scenario(name)
    stretches = list(simulate(scenario, TRAINING_ITEMS, 1000 + seed))
    X, items = map(np.concatenate, zip(*map(isolated, stretches), strict=True))
    truth = np.concatenate([stretch.items.truth for stretch in stretches])
    return beltwise.fit(X, np.array(scenario.classes)[truth[items]], items=items, features=scenario.features)


def run_line(model, name, seed, learning, labelled, items=ITEMS, segmenter=None):
    """For each item: the expected loss of the action before any audit, of the ideal one, of the action of least risk,
    and of the action taken. `labelled` is "none", "all", or "rejects", which includes the audited. With a
    `segmenter` the line sees the empty belt too."""
    scenario = load_scenario(name)
    policy = beltwise.Policy(priors=scenario.priors, loss=scenario.loss)
    pipeline = beltwise.Pipeline(model, policy, learning=learning, segmenter=segmenter)
    routine = model.rule(policy).routine
    truth, actions, costs = [], [], []
    for stretch in simulate(scenario, items, seed):
        X, numbers = (stretch.frames, np.maximum.accumulate(stretch.item)) if segmenter else isolated(stretch)
        losses, batches = stretch.items.expected_losses(scenario.loss), []
        truth += [scenario.classes[k] for k in stretch.items.truth]
        for first in stretch.items.number[::ITEMS_A_BLOCK].tolist():
            own, due = (
                (numbers >= first) & (numbers < first + ITEMS_A_BLOCK),
                range(max(first - DELAY, 0), max(first - DELAY + ITEMS_A_BLOCK, 0)),
            )
            labels = [
                Labelling(truth[i], item=i)
                for i in due
                if labelled == "all" or (labelled == "rejects" and actions[i] != routine)
            ]
            block = Block(X[own]) if segmenter else Block(X[own], key=numbers[own].tolist(), end=True)
            outputs = pipeline.process([block, *labels])
            for batch in (output for output in outputs if isinstance(output, Decisions)):
                actions += batch.action.tolist()
                audited = False if batch.audit is None else batch.audit
                batches.append([np.where(audited, routine, batch.action), batch.risk.argmin(axis=1), batch.action])
        unaudited, least, taken = np.take_along_axis(losses, np.concatenate(batches, axis=1).T.astype(int), axis=1).T
        costs.append([unaudited, losses.min(axis=1), least, taken])
    return np.concatenate(costs, axis=1)


def mean_costs(models, name, learning, labelled, start=0, items=ITEMS, segmenter=None):
    runs = [
        run_line(model, name, seed, learning, labelled, items, segmenter)[:, start:].mean(axis=1)
        for seed, model in zip(SEEDS, models, strict=False)
    ]
    return np.mean(runs, axis=0)


def steady_rows(apples):
    for name in ("apples", "orchard", "fish"):
        models = apples if name == "apples" else [trained(name, seed) for seed in SEEDS]
        charged, ideal, least, _ = mean_costs(models, name, FROZEN, "none")
        yield name, ideal, least / ideal, charged / ideal


def drift_rows(models):
    for name, start in WINDOWS.items():
        frozen = mean_costs(models, name, FROZEN, "none", start)[0]
        for title, learning, labelled, segmenter in (
            ("labels on rejects and a 1% audit", AUDITED, "rejects", None),
            ("drifting features named", {"drifting": DRIFTING[name]}, "none", None),
            ("the empty belt", {}, "none", GATE),
        ):
            cost, ideal, _, with_audit = mean_costs(models, name, learning, labelled, start, segmenter=segmenter)
            yield (
                name,
                title,
                f"{start:,} to {ITEMS:,}",
                cost / ideal,
                frozen / ideal,
                (cost - ideal) / (frozen - ideal),
                with_audit - cost,
            )


def no_drift_rows(models):
    frozen = mean_costs(models, "apples", FROZEN, "none", items=10**6)[0]
    for title, learning, labelled in (("all", {}, "all"), ("rejects and a 1% audit", AUDITED, "rejects")):
        yield title, mean_costs(models, "apples", learning, labelled, items=10**6)[0] / frozen


def endurance_rows(updates=10**7, block=100_000):
    """One full Gaussian a class, updated a row at a time, against a fresh computation on all the rows."""
    rng, model = np.random.default_rng(0), beltwise.river.BayesClassifier("full")
    mixing, origin = rng.normal(size=(8, 8)), np.full(8, 1e4)
    sums, products, megabytes = np.zeros(8, np.longdouble), np.zeros((8, 8), np.longdouble), []
    for _ in range(updates // block):
        deviations = rng.normal(size=(block, 8)) @ mixing
        sums, products = sums + deviations.sum(axis=0), products + deviations.T @ deviations
        for row in origin + deviations:  # a list of them all would fragment the heap, and look like growth
            model.learn_one(dict(enumerate(row.tolist())), "a")
        megabytes.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6)
    fresh = (products / updates - np.outer(sums, sums) / updates**2).astype(float)
    (learnt,) = beltwise.gaussians(model.model, "a")
    error = abs(learnt.covariance - fresh).max() / abs(fresh).max()
    yield f"{updates:,}", float(np.linalg.eigvalsh(learnt.covariance).min()), float(error), megabytes[-1] - megabytes[4]


def run():
    apples = [trained("apples", seed) for seed in SEEDS]
    print_table(
        "Steady line, isolated items", ["Scenario", "Ideal cost", "Over it", "With fallbacks"], steady_rows(apples)
    )
    header = [
        "Scenario",
        "Evidence",
        "Items measured",
        "Over the ideal",
        "Frozen",
        "Share of its excess",
        "The audit's cost",
    ]
    print_table("Drifting lines", header, drift_rows(apples))
    print_table("No drift, 1 M items", ["Labels", "Over the frozen model"], no_drift_rows(apples))
    print_table("Endurance", ["Updates", "Least eigenvalue", "Relative error", "Memory growth, MB"], endurance_rows())
