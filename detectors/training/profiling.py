"""Measuring a model's profile, on the items that the line will measure drift on: those that fit their class."""

import numpy as np

from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import describe_items
from beltwise.detectors.parts.profile import CLIP, Profile
from beltwise.detectors.training.examples import Examples

_ROWS_A_CLASS, _LEAST_ITEMS, _LEAST_LEVELS, _STEPS = 20_000, 20, 8, 6


def profile_of(model: Model, examples: Examples, seed: int) -> Profile:
    examples = examples.sample(_ROWS_A_CLASS, np.random.default_rng(seed))
    evidence = model.assess(examples.rows, examples.bounds)
    typical = (evidence.scores.argmax(axis=1) == examples.truth) & (evidence.strangeness <= model.novelty.ill_fit)
    means = examples.rows if examples.bounds is None else describe_items(examples.rows, examples.bounds, ["mean"], None)
    centre, spread = np.zeros((2, examples.classes, means.shape[1]))
    for k in range(examples.classes):
        chosen = typical & (examples.truth == k)
        own = np.sort(means[chosen if chosen.sum() >= _LEAST_ITEMS else examples.truth == k], axis=0)
        guides = (np.diff(own, axis=0) > 0).sum(axis=0) >= min(_LEAST_LEVELS, max(len(own) - 1, 1))
        guides[model.discrete.columns if model.discrete else []] = False
        own = own[:, guides]
        middle, width = np.nanmean(own, axis=0), np.nanstd(own, axis=0)
        for _ in range(_STEPS):
            residuals = np.clip((own - middle) / width, -CLIP, CLIP)
            middle, width = middle + width * np.nanmean(residuals, axis=0), width * np.nanstd(residuals, axis=0)
        centre[k, guides], spread[k, guides] = middle, width
    return Profile(centre, spread)
