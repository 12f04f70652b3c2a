"""What each feature contributes, measured by leaving it out. Marginalising does that exactly, for any model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.decisions.policy import FAULTY, GOOD, Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.flags import flag_names
from beltwise.detectors.metrics.costs import cost_per_item
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import judged_frames, spans
from beltwise.detectors.rows import sealed
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.estimation.fusion import log_softmax
from beltwise.detectors.training.fitting import examples_of

_ROWS_PER_CLASS = 5000
_NOVEL_ITEMS = 1000
_MOST_NATS_PER_ITEM = 20
"""So that one wrong label cannot decide the ranking."""


class Explanation(NamedTuple):
    likeliest: str
    action: str
    flags: tuple[str, ...]
    rival: str | None
    """The class that came second."""
    evidence: dict[str, float]
    """How far the log-likelihood ratio of the two would fall without each feature; strongest first."""
    anomaly_score: dict[str, float]
    """Likewise for the squared distance from the nearest class. A missing or constant feature has 0 in both."""


class Importance(NamedTuple):
    feature: str
    cost: float
    """How much the cost per item rises without it."""
    log_loss: float
    """Likewise in nats, which is less noisy and breaks ties."""


class NoveltyShare(NamedTuple):
    feature: str
    share: float
    """Of the novel items, those whose anomaly score falls furthest without this feature."""


def _without_each(frames: Floats) -> Iterator[Floats]:
    for feature in range(frames.shape[1]):
        hidden = frames.copy()
        hidden[:, feature] = np.nan
        yield hidden


def _strongest_first(names: tuple[str, ...], amounts: Floats) -> dict[str, float]:
    return {names[at]: float(amounts[at]) for at in np.argsort(-abs(amounts), kind="stable")}


def explain(model: Model, item: Any, policy: Policy | None = None) -> Explanation:
    """The features that drove the decision on one item: a frame, or (frames, inputs)."""
    return explain_frames(model, sealed(model.frames_of(item)[: model.early_frames]), policy)


def explain_frames(model: Model, frames: Floats, policy: Policy | None = None) -> Explanation:
    """Likewise for an item's frames as a pipeline keeps them: after the front end, and with levels as numbers."""
    rule = model.rule(policy)
    if not len(frames):
        raise InputError("the item has no frames; give at least one")
    variants = np.concatenate([frames, *_without_each(frames)])
    bounds = np.arange(0, len(variants) + 1, len(frames))
    evidence = model.assess(variants, bounds)
    verdicts = rule.decide(evidence)
    first, *others = np.argsort(-(evidence.scores[0] + rule.log_priors), kind="stable")
    ratios = evidence.scores[:, first] - evidence.scores[:, others[0] if others else first]
    # The anomaly score is the squared distance less an allowance, which varies with the number of features present.
    level = np.full_like(model.novelty.allowance, model.novelty.allowance[-1] * model.is_good_only)
    evened = replace(model, novelty=replace(model.novelty, allowance=level))
    distances = np.maximum(evened.assess(variants, bounds).anomaly_score + level[-1], 0)
    is_faulty = model.is_good_only and evidence.anomaly_score[0] > model.novelty.limit
    return Explanation(
        FAULTY if is_faulty else rule.classes[verdicts.likeliest[0]],
        rule.actions[verdicts.action[0]],
        flag_names(int(evidence.flags[0])),
        rule.classes[others[0]] if others else None,
        _strongest_first(model.features, ratios[0] - ratios[1:]),
        _strongest_first(model.features, np.maximum(distances[0] - distances[1:], 0)),
    )


def blame_features(model: Model, X: Any, *, items: Any = None) -> list[NoveltyShare]:
    """The features that make items novel, the most often first. It needs no labels."""
    frames = model.frames_of(X)
    bounds = np.arange(len(frames) + 1)
    if items is not None:
        frames, bounds = judged_frames(frames, items, model.early_frames)
    novel = np.flatnonzero(model.assess(frames, bounds).anomaly_score > model.novelty.limit)
    novel = novel[:: len(novel) // _NOVEL_ITEMS + 1]
    if not len(novel):
        return []
    rows, bounds = spans(bounds[novel], np.diff(bounds)[novel])
    without = [model.assess(hidden, bounds).anomaly_score for hidden in _without_each(sealed(frames[rows]))]
    shares = np.bincount(np.argmin(without, axis=0), minlength=len(without)) / len(novel)
    return [NoveltyShare(*each) for each in _strongest_first(model.features, shares).items() if each[1]]


def rank_features(model: Model, X: Any, y: Any, policy: Policy | None = None, *, items: Any = None) -> list[Importance]:
    """On labelled items that the model has not seen. Of two features that say the same, neither ranks high."""
    if model.class_names == (GOOD,):
        raise InputError("the model knows only good items, so it has no costs to rank by; use `explain` on an item")
    examples = examples_of(model, Dataset(model.frames_of(X), model.features).with_columns(y=y, items=items))
    rule = model.rule(policy)
    examples = examples.sample(_ROWS_PER_CLASS, np.random.default_rng(0))

    def losses(frames: Floats) -> Floats:
        scores = model.assess(frames, examples.bounds).scores
        logs = log_softmax((scores + rule.log_priors).T)[examples.truth, np.arange(len(examples))]
        log_loss = np.average(np.minimum(-logs, _MOST_NATS_PER_ITEM), weights=examples.weights)
        return np.array([cost_per_item(rule, scores, examples.truth, examples.weights), log_loss])

    whole = losses(examples.rows)
    rises = [losses(frames) - whole for frames in _without_each(examples.rows)]
    ranking = [Importance(name, *map(float, rise)) for name, rise in zip(model.features, rises, strict=True)]
    return sorted(ranking, key=lambda each: (-each.cost, -each.log_loss))
