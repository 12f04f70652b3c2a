"""From good items to a detector: screen them, fit their density, and set its limit on held-out items."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.caps import items_needed
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import GoodOnly, Novelty
from beltwise.detectors.parts.discrete import NEVER
from beltwise.detectors.parts.items import column_names
from beltwise.detectors.rows import OTHER_LEVEL
from beltwise.detectors.training.data.dataset import Dataset, check_features
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import read_examples, read_items
from beltwise.detectors.training.data.screening import ReadingRanges, describe_strays, plausible_ranges
from beltwise.detectors.training.estimation.out_of_core import AllItems, OutOfCoreEM
from beltwise.detectors.training.fitting import (
    FOLLOWS_THE_ORDER,
    Progress,
    blank_model,
    certified,
    certify_items,
    is_serial,
    one_blas_thread,
    set_aside,
)
from beltwise.detectors.training.good_only.densities import Density
from beltwise.detectors.training.novelty import describe_drift, describe_limit, limit_at
from beltwise.detectors.training.profiling import profile_of
from beltwise.detectors.training.settings import Training

DEFAULT_RATE = 0.01
"""A few hundred held-out items can show it. A lower one would be a guess from their tail, and catch little."""
_ILL_FITTING = 0.02
_MOST_ILL_FITTING_TO_NOVEL = 20
"""The share of good items that fit ill, for the drift monitor, and its most as a multiple of the rate."""
_SHARE_OF_BAD_ITEMS = 0.03
"""More items than this, far from the rest, are a variety of good item."""
_PARTS_LEFT_OUT = 2
"""Screening stops once so many times that share have gone."""
_GAP_TO_A_BAD_ITEM = 3.0
"""Its score is so many times as far above the median as that of the next item."""
_LEAST_EXCESS = 25.0
"""And at least so far, as five standard deviations are, since gaps among a few dozen scores come by chance."""
_LEAST_EXCESS_ALONE = 50.0
"""A lone item hardly moves the limit, and the last gap of a long tail is often wide."""
_LEAST_ITEMS_TO_SCREEN = 30
_STRETCHES = 40
"""Rows in order are held out in so many. A state that lasts longer than bad items may is thus in several folds."""
_FEW_ITEMS = 2000
_FOLDS_FOR_FEW_ITEMS = 10
"""A model of few items improves with each, so the limit must come from models of nearly all of them."""
_FOLDS_TO_SCREEN = 3
"""A bad item stands out under a rough model too."""
_ROWS_IN_A_FOLD = 20_000
_ROWS_NAMED = 12


def fit_good_only(
    dataset: Dataset,
    training: Training,
    *,
    policy: Policy | None = None,
    progress: Progress | None = None,
    all_items: AllItems | None = None,
    row_numbers: Ints | None = None,
) -> Model:
    """The arguments are those of `fit_items`. `row_numbers` are the frames' places in the user's table, if known."""
    check_features(dataset.names, training.discrete)
    if training.calibration == "isotonic":
        raise InputError("training.calibration: isotonic is for two classes, and there are 1; use affine")
    if training.projection:
        raise InputError("training.projection: a detector of good items uses every feature; remove the setting")
    discrete = np.array(sorted(map(dataset.names.index, set(training.discrete))), np.int64)
    was_missing = np.isnan(dataset.frames)
    dataset, ranges, on_cells = without_strays(dataset, discrete, row_numbers)
    has_strays = (np.isnan(dataset.frames) != was_missing).any(axis=1)
    examples, labels, notes = read_examples(dataset)
    first_frames = _first_frames(dataset)
    if dataset.time is None and dataset.groups is None and is_serial(examples.first_rows):
        examples = replace(examples, times=np.arange(len(examples)))
        notes.append(FOLLOWS_THE_ORDER)

    blank = _blank_detector(blank_model(dataset, labels, examples), examples, training)
    certifying = None
    if policy and policy.is_capped:
        kept, aside = set_aside(examples, training.seed)
        examples, certifying, first_frames = examples.take(kept), examples.take(aside), first_frames[kept]
    else:
        blank.rule(policy)  # a fault in the policy should not wait for the training

    described = examples.described(blank.item_features, discrete)
    steps, done = _FOLDS_TO_SCREEN + _fold_count(described, training) + 1, count(1)

    def advance() -> None:
        if progress:
            progress(min(next(done), steps - 1), steps)

    with one_blas_thread():
        is_bad, density, scores = _without_bad_items(blank, described, discrete, training, advance)
        sound = described.take(np.flatnonzero(~is_bad))
        out_of_core = OutOfCoreEM(all_items, density.blank, discrete, ranges) if all_items else None
        model = density.fitted(sound, True, out_of_core)
        on_members = density.describe(model)
        model, on_limit = _with_limit(density, model, sound, scores)
    model = replace(model, profile=profile_of(model, examples.take(np.flatnonzero(~is_bad)), training.seed))
    items = sum(all_items.items.values()) if all_items else len(examples)
    report = (
        *notes,
        f"Trained on {items:,} items: {labels[0]} {items:,}.",
        *on_cells,
        *_on_bad_items(first_frames[is_bad], row_numbers),
        *_on_features(model, density),
        *on_members,
        *on_limit,
        *_on_screening(is_bad | has_strays[first_frames], density.good_only.rate),
        *(out_of_core.describe(len(sound)) if out_of_core else ()),
    )
    model = replace(model.identified(), report=report)
    if progress:
        progress(steps, steps)
    return model if certifying is None else certified(model, certifying)


def without_strays(
    dataset: Dataset, discrete: Ints, row_numbers: Ints | None
) -> tuple[Dataset, ReadingRanges, list[str]]:
    """With its spikes and codes missing; the ranges that tell them; and lines for the report."""
    ranges = plausible_ranges(dataset.frames, discrete)
    notes = describe_strays(dataset.frames, ranges, dataset.names, row_numbers)
    return replace(dataset, frames=ranges.blanked(dataset.frames)), ranges, notes


def certify_screened(model: Model, dataset: Dataset, row_numbers: Ints | None = None) -> Model:
    """Like `certify_items`. Good items are screened as in training, or a few spikes would be a detector's limit."""
    if not model.is_good_only or len(model.labels) > 1:
        return certify_items(model, dataset)
    discrete = model.discrete.columns if model.discrete else np.empty(0, np.int64)
    dataset, _, notes = without_strays(dataset, discrete, row_numbers)
    model = certify_items(model, dataset)
    return replace(model, report=(*model.report, *notes))


def _first_frames(dataset: Dataset) -> Ints:
    """Of the items that `read_examples` keeps."""
    items, _, faults = read_items(dataset)
    first_frames: Ints = (np.cumsum(items.lengths) - items.lengths)[~np.any(list(faults.values()), axis=0)]
    return first_frames


def _blank_detector(blank: Model, examples: Examples, training: Training) -> Model:
    rate = training.given.get("novelty_rate", DEFAULT_RATE)
    item_features = training.item_features
    if item_features is None:
        item_features = [] if examples.bounds is None or training.is_textbook else ["mean"]
    novelty = replace(blank.novelty, good_only=GoodOnly(rate, 0.0, np.empty(0)))
    categories = {name: tuple(dict.fromkeys([*levels, OTHER_LEVEL])) for name, levels in blank.categories.items()}
    return replace(blank, novelty=novelty, categories=categories, item_features=tuple(item_features))


def _without_bad_items(
    blank: Model, examples: Examples, discrete: Ints, training: Training, advance: Callable[[], None]
) -> tuple[Bools, Density, Floats]:
    """Which items are bad, the density for the others, and their held-out scores."""
    is_bad = np.zeros(len(examples), bool)
    if len(examples) >= _LEAST_ITEMS_TO_SCREEN:
        # Bad items that are alike would get a component of a mixture, and hide each other even from one Gaussian.
        plain = Density(blank, examples, discrete, Training(seed=training.seed), is_plain=True)
        shuffled = replace(examples, groups=None, times=None)
        scores = _held_out(plain, shuffled, _FOLDS_TO_SCREEN, training.seed, advance)
        is_trusted = np.ones(len(examples), bool)
        is_trusted[np.argsort(-np.nan_to_num(scores, nan=-np.inf))[: _most_bad_items(len(examples))]] = False
        is_bad = _beyond_a_gap(_held_out(plain, shuffled, _FOLDS_TO_SCREEN, training.seed, lambda: None, is_trusted))
    while True:
        others = np.flatnonzero(~is_bad)
        density = Density(blank, sound := examples.take(others), discrete, training)
        scores = _held_out(density, sound, _fold_count(sound, training), training.seed, advance)
        found = others[_beyond_a_gap(scores)]
        # What is left of a state, once a part of it has gone, must go too: its scores would be the limit.
        if not len(found) or is_bad.sum() > _PARTS_LEFT_OUT * _most_bad_items(len(examples)):
            return is_bad, density, scores
        is_bad[found] = True


def _most_bad_items(items: int) -> int:
    return math.ceil(_SHARE_OF_BAD_ITEMS * items)


def _beyond_a_gap(scores: Floats) -> Bools:
    """The few highest scores, if a wide gap parts them from the rest. A long tail has no such gap."""
    measured = np.sort(scores[np.isfinite(scores)])[::-1]
    if len(measured) < _LEAST_ITEMS_TO_SCREEN:
        return np.zeros(len(scores), bool)
    excess = measured[: _most_bad_items(len(measured)) + 1] - np.median(measured)
    least = np.where(np.arange(len(excess) - 1), _LEAST_EXCESS, _LEAST_EXCESS_ALONE)
    gaps = np.flatnonzero(excess[:-1] > np.maximum(_GAP_TO_A_BAD_ITEM * excess[1:], least))
    return scores >= (measured[gaps[-1]] if len(gaps) else np.inf)


def _fold_count(examples: Examples, training: Training) -> int:
    return _FOLDS_FOR_FEW_ITEMS if len(examples) < _FEW_ITEMS and "folds" not in training.given else training.folds


def _held_out(
    density: Density,
    examples: Examples,
    folds: int,
    seed: int,
    advance: Callable[[], None],
    usable: Bools | None = None,
) -> Floats:
    """Each item's anomaly score under a model of the `usable` items in other folds. NaN if it was in no fold.

    Folds that train only on the past would take every state that began later for good and very strange.
    """
    rng = np.random.default_rng(seed)
    dealt = replace(examples, times=None)
    if examples.groups is not None and len(np.unique(examples.groups)) < 2:
        dealt = replace(dealt, groups=None)
    if dealt.groups is None and examples.times is not None:
        fold = examples.times.argsort(kind="stable").argsort() * min(_STRETCHES, len(examples)) // len(examples) % folds
        splits = [(np.flatnonzero(fold != number), np.flatnonzero(fold == number)) for number in np.unique(fold)]
    else:
        splits = dealt.folds(folds, rng)
    scores = np.full(len(examples), np.nan)
    for known, test in splits:
        if len(known := known if usable is None else known[usable[known]]):
            model, held = density.fitted(examples.take(known).sample(_ROWS_IN_A_FOLD, rng)), examples.take(test)
            scores[test] = model.assess_rows(held.rows, held.bounds).anomaly_score
        advance()
    return scores


def _with_limit(density: Density, model: Model, examples: Examples, scores: Floats) -> tuple[Model, list[str]]:
    """The model on the scale of a squared distance less its allowance, with its limit; and lines for the report."""
    good_only, allowance = model.novelty.good_only, model.novelty.allowance
    assert isinstance(good_only, GoodOnly)
    rate, to_distance = good_only.rate, allowance[-1]
    if len(good_only.mode):
        to_distance = -model.assess_rows(good_only.mode[None]).anomaly_score[0]
    measured = np.isfinite(scores)
    if measured.any():
        weights = examples.weights[measured]
        limit = _exceeded_by(rate or DEFAULT_RATE, scores[measured], weights, to_distance)
        ill_fit = _exceeded_by(
            min(_ILL_FITTING, _MOST_ILL_FITTING_TO_NOVEL * (rate or 1)), scores[measured], weights, to_distance
        )
        notes = describe_limit(rate, held_out := int(measured.sum()), "about")
        if rate and 1 / rate <= held_out < (needed := items_needed(rate, 0.95)):
            notes.append(f"That rate cannot be verified from so few (it takes {needed:,}), and may be well off.")
        notes += _on_drift(density, examples, limit, rate)
    else:
        limit = ill_fit = allowance[-1] - to_distance
        notes = describe_limit(rate, 0)
    if rate:  # a shrunk density may need less than the allowance, and gaps never put an item further away
        allowance = np.minimum(allowance, max(limit + to_distance, 0.0))
    shift = float(to_distance - allowance[-1])
    limit = max(limit + shift, 0.0) if rate else np.inf
    model = replace(model, novelty=Novelty(allowance, limit, replace(good_only, ill_fit=ill_fit + shift)))
    if model.calibration and len(good_only.mode):
        model = replace(model, calibration=replace(model.calibration, bias=np.array([-shift / 2])))
    return model, notes if rate else []


def _exceeded_by(share: float, scores: Floats, weights: Floats, to_distance: float) -> float:
    """The plain quantile. The models of the folds saw fewer items than the final one, which is margin enough."""
    if share * len(scores) < 1:
        return limit_at(scores, weights, to_distance, share)
    order = np.argsort(scores)
    below = np.cumsum(weights[order]) - weights[order]
    return float(np.interp((1 - share) * below[-1], below, scores[order]))


def _on_drift(density: Density, examples: Examples, limit: float, rate: float) -> list[str]:
    if examples.times is None or not (is_earlier := examples.times < np.median(examples.times)).any():
        return []
    earlier, later = (examples.take(np.flatnonzero(part)) for part in (is_earlier, ~is_earlier))
    model = density.fitted(earlier.sample(_ROWS_IN_A_FOLD, np.random.default_rng(0)))
    return describe_drift(model.assess_rows(later.rows, later.bounds).anomaly_score > limit, rate)


def _on_bad_items(first_frames: Ints, row_numbers: Ints | None) -> list[str]:
    if not len(first_frames):
        return []
    said = f"Left out {len(first_frames):,} of those items, for lying far from all the others"
    if row_numbers is not None:
        rows = ", ".join(str(row + 1) for row in row_numbers[first_frames[:_ROWS_NAMED]])
        said += f": row{'s' * (len(first_frames) > 1)} {rows}" + " and more" * (len(first_frames) > _ROWS_NAMED)
    return [f"{said}. The detector will flag their like; if they are good, add more of them."]


def _on_screening(was_screened: Bools, rate: float) -> list[str]:
    if not 0 < rate < (share := was_screened.mean()):
        return []
    return [f"{share:.1%} of the items were left out or lost a cell. Their like will be flagged on top of that rate."]


def _on_features(model: Model, density: Density) -> list[str]:
    names = np.array(column_names(model.features, model.item_features), object)
    used = [*model.transform.columns, *(model.discrete.columns if model.discrete else ())]
    constant, empty = names[density.features.constant].tolist(), np.delete(names, used).tolist()
    discrete = model.discrete
    renewing = names[discrete.columns[discrete.unseen != NEVER]].tolist() if discrete else []
    findings = [
        (renewing, f"New levels are usual in {listing(renewing)}, so they are not flagged for being new."),
        (constant, f"{len(constant)} of the features never vary, so a change counts as strange: {listing(constant)}."),
        (empty, f"Regularised: {len(empty)} of the features have no values, and are ignored: {listing(empty)}."),
        (
            density.features.have_one_unit,
            "The features look like the outputs of a neural network, so they are taken to share a unit.",
        ),
        (model.item_features, f"An item is scored by its {', '.join(model.item_features)}."),
    ]
    return [finding for applies, finding in findings if applies]
