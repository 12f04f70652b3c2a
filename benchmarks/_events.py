"""The example line, the things that can happen to it, and a way to run it beside its frozen twin."""

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import repeat

import numpy as np

import beltwise
from beltwise.stream.log import Block, Labelling
from beltwise.stream.outputs import Decisions, Event

FEATURES = ["weight", "red_share"]
APPLE, GRENADE, SPREAD = np.array([165, 0.5]), np.array([255, 0.28]), np.array([28, 0.08])
POLICY = beltwise.Policy(target="grenade", prior=0.01, miss=500, false_alarm=5)
DELAY, ITEMS_A_BLOCK = 50, 10
NONE, TRUE, REJECTS, LAZY, NOISY = "none", "true", "rejects", "lazy", "noisy"
"""How an item is labelled: not at all, truly, truly if it was rejected or audited, as the line treated it, or truly
but for one in twenty that gets a class at random."""


@dataclass
class Stretch:
    """Consecutive items. Each field has a row for each, and `+` joins stretches."""

    X: np.ndarray
    y: np.ndarray
    labelling: np.ndarray
    is_measured: np.ndarray
    posterior: np.ndarray
    """The true chance that the item is a grenade, or NaN. Counted misses are noisy, so this is charged if known."""
    sensor_error: np.ndarray

    @classmethod
    def of(cls, X, y):
        labelling, is_measured = np.full(len(X), NONE, object), np.ones(len(X), bool)
        return cls(X, np.asarray(y, object), labelling, is_measured, np.full(len(X), np.nan), np.zeros(X.shape))

    def __add__(self, other):
        return Stretch(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def labelled(self, how):
        return replace(self, labelling=np.full(len(self.X), how, object))

    def unmeasured(self):
        return replace(self, is_measured=np.zeros(len(self.X), bool))

    def misread(self, by):
        return replace(self, X=self.X + by, sensor_error=self.sensor_error + by)

    def changed(self, label, by):
        """Only the items of that class move."""
        return replace(self, X=self.X + (self.y == label)[:, None] * np.asarray(by), posterior=self.posterior * np.nan)


@dataclass
class Stream:
    model: beltwise.Model
    policy: beltwise.Policy
    items: Stretch
    learning: dict = field(default_factory=dict)
    sources: int = 1
    """They send a block each in turn."""


def sound(rng, count, share=0.01):
    is_grenade = rng.random(count) < share
    X = np.where(is_grenade[:, None], GRENADE, APPLE) + SPREAD * rng.normal(size=(count, 2))
    apple, grenade = (np.exp(-(((X - centre) / SPREAD) ** 2).sum(axis=1) / 2) for centre in (APPLE, GRENADE))
    posterior = share * grenade / (share * grenade + (1 - share) * apple)
    return replace(Stretch.of(X, np.where(is_grenade, "grenade", "apple")), posterior=posterior)


def lot(rng, count, centre, label="grenade"):
    """Foreign objects cost what grenades do, and are labelled so."""
    return Stretch.of(centre + SPREAD * rng.normal(size=(count, 2)), [label] * count)


def ramp(count, to):
    return np.outer(np.linspace(0, 1, count), to)


@cache
def example_model(seed, covariance=None):
    items = sound(np.random.default_rng([seed, 1]), 5000, 0.1)
    return beltwise.fit(items.X, items.y.astype(str), features=FEATURES, covariance=covariance)


def play(stream, pipeline=None, **learning):
    """Each item's action before any audit, the events, and the pipeline."""
    pipeline = pipeline or beltwise.Pipeline(stream.model, stream.policy, learning=stream.learning | learning)
    items, rule = stream.items, stream.model.rule(stream.policy)
    routine = rule.actions[rule.routine]
    suits = {rule.actions[action]: name for name, action in zip(rule.classes, rule.loss.argmin(axis=1), strict=True)}
    rng = np.random.default_rng(0)
    actions, events, late = [], [], [[] for _ in range(DELAY // ITEMS_A_BLOCK)]
    for turn, start in enumerate(range(0, len(items.X), ITEMS_A_BLOCK)):
        source, labels = f"belt {turn % stream.sources}", []
        for output in pipeline.process([Block(items.X[start : start + ITEMS_A_BLOCK], source), *late.pop(0)]):
            if isinstance(output, Event):
                events.append(output)
            for at in range(len(output)) if isinstance(output, Decisions) else ():
                action = output.actions[output.action[at]]
                how, truth = items.labelling[len(actions)], items.y[len(actions)]
                if how == NOISY:
                    how, truth = TRUE, rule.classes[rng.integers(len(rule.classes))] if rng.random() < 0.05 else truth
                label = {TRUE: truth, REJECTS: action != routine and truth, LAZY: suits.get(action)}.get(how)
                labels += [Labelling(label, source, output.item.item(at))] if label else []
                actions.append(routine if output.audit is not None and output.audit[at] else action)
        late.append(labels)
    return np.array(actions), events, pipeline


def cost_of(stream, actions):
    """Per measured item."""
    rule, items = stream.model.rule(stream.policy), stream.items
    counted, apple, grenade = (
        np.array(list(map(rule.cost_of, truth, actions))) for truth in (items.y, repeat("apple"), repeat("grenade"))
    )
    expected = apple + items.posterior * (grenade - apple)
    return np.where(np.isnan(expected), counted, expected)[items.is_measured].mean()


def frozen_actions(stream):
    return play(replace(stream, items=stream.items.labelled(NONE)), enabled=False)[0]
