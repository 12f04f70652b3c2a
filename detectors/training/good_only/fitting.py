"""From good items to a detector: screen them, fit their density, and set its limit on held-out items."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.parts.calibration import GoodOnly
from beltwise.detectors.parts.discrete import NEVER
from beltwise.detectors.parts.items import column_names, spans
from beltwise.detectors.rows import OTHER_LEVEL
from beltwise.detectors.training.data.dataset import Dataset, check_features
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import read_examples
from beltwise.detectors.training.data.screening import describe_strays, plausible_ranges
from beltwise.detectors.training.estimation.out_of_core import AllItems, OutOfCoreEM
from beltwise.detectors.training.estimation.replicates import describe_replicates
from beltwise.detectors.training.estimation.scaling import continuous_columns
from beltwise.detectors.training.fitting import (
    FOLLOWS_THE_ORDER,
    Progress,
    blank_model,
    is_serial,
    one_blas_thread,
    set_aside,
)
from beltwise.detectors.training.good_only.densities import Density, anomaly_scores
from beltwise.detectors.training.good_only.features import Features
from beltwise.detectors.training.good_only.limits import (
    LEAST_ITEMS_TO_SCREEN,
    beyond_the_tail,
    default_rate,
    describe_rate,
    holding_up_the_limit,
    most_bad_items,
    with_limit,
)
from beltwise.detectors.training.good_only.long_tails import (
    certified_with_the_long_tail,
    first_frames_of,
    with_the_long_tail,
)
from beltwise.detectors.training.good_only.mixtures import MixtureDensity
from beltwise.detectors.training.good_only.projected import ProjectedDensity
from beltwise.detectors.training.good_only.repeats import first_repeats
from beltwise.detectors.training.novelty import describe_drift
from beltwise.detectors.training.profiling import profile_of
from beltwise.detectors.training.settings import Training

_PARTS_LEFT_OUT = 2
"""Screening stops once so many times the most bad items have gone."""
_STRETCHES = 40
"""Rows in order are held out in so many. A state that lasts longer than bad items may is thus in several folds."""
_FEW_ITEMS = 2000
_FOLDS_FOR_FEW_ITEMS = 10
"""A model of few items improves with each, so the limit must come from models of nearly all of them."""
_FOLDS_TO_SCREEN = 3
"""A bad item stands out under a rough model too."""
_MANY_FEATURES = 363
"""From here a mixture has room for only one full covariance, and a projection finds as many faults."""
_ROWS_FOR_DRIFT = 20_000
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
    discrete = np.array(sorted(map(dataset.names.index, set(training.discrete))), np.int64)
    as_read = dataset.frames
    ranges = plausible_ranges(as_read, discrete)
    dataset = replace(dataset, frames=ranges.blanked(as_read))
    examples, labels, notes = read_examples(dataset)
    first_frames = first_frames_of(dataset)
    if dataset.time is None and dataset.groups is None and is_serial(examples.first_rows):
        examples = replace(examples, times=np.arange(len(examples)))
        notes.append(FOLLOWS_THE_ORDER)

    blank = _blank_detector(blank_model(dataset, labels, examples), examples, training)
    certifying = None
    if policy and policy.is_capped:
        kept, aside = set_aside(examples, training.seed)
        certifying = examples.take(aside), as_read[spans(first_frames[aside], examples.lengths[aside])[0]]
        examples, first_frames = examples.take(kept), first_frames[kept]
    else:
        blank.rule(policy)  # a fault in the policy should not wait for the training

    described = examples.described(blank.item_features, discrete)
    steps, done = _FOLDS_TO_SCREEN + _fold_count(described, training) + 1, count(1)

    def advance() -> None:
        if progress:
            progress(min(next(done), steps - 1), steps)

    with one_blas_thread():
        repeats = np.arange(len(described))
        if described.bounds is None and described.groups is None:
            repeats = first_repeats(described.rows, Features(described.rows, discrete, training, 0.0))
            notes += describe_replicates(np.unique(repeats, return_inverse=True)[1])
        is_bad, density, model, scores = _without_bad_items(blank, described, repeats, discrete, training, advance)
        frames, _ = spans(first_frames, examples.lengths)
        scores, is_stray = with_the_long_tail(scores, is_bad, model, examples, as_read[frames])
        sound = described.take(np.flatnonzero(~is_bad))
        out_of_core = None
        if all_items and isinstance(density, MixtureDensity):
            out_of_core = OutOfCoreEM(all_items, density.blank, discrete, ranges)
            model = density.fitted_on_all(sound, out_of_core)
        model, limit = with_limit(model, scores, examples.weights)
        rate = density.good_only.rate
        held_out = int(np.isfinite(scores).sum())
        on_limit = describe_rate(rate, held_out, is_stray.mean(), density.features.first_changes)
        on_members = density.describe(model)
        on_drift = _on_drift(density, sound, limit) if rate else []
    model = replace(model, profile=profile_of(model, examples.take(np.flatnonzero(~is_bad)), training.seed))
    items = sum(all_items.items.values()) if out_of_core and all_items else len(is_bad)
    report = (
        *notes,
        f"Trained on {items:,} items: {labels[0]} {items:,}.",
        *describe_strays(as_read, ranges, dataset.names, row_numbers),
        *_on_far_items(first_frames[is_bad], first_frames[holding_up_the_limit(scores, limit)], row_numbers),
        *_on_features(model, density),
        *on_members,
        *on_limit,
        *on_drift,
        *(out_of_core.describe(len(sound)) if out_of_core else ()),
    )
    model = replace(model.identified(), report=report)
    if progress:
        progress(steps, steps)
    return model if certifying is None else certified_with_the_long_tail(model, *certifying)[0]


def _blank_detector(blank: Model, examples: Examples, training: Training) -> Model:
    rate = training.given.get("novelty_rate", default_rate(len(examples)))
    item_features = training.item_features
    if item_features is None:
        item_features = [] if examples.bounds is None or training.is_textbook else ["mean"]
    novelty = replace(blank.novelty, good_only=GoodOnly(rate, 0.0, np.empty(0)))
    categories = {name: tuple(dict.fromkeys([*levels, OTHER_LEVEL])) for name, levels in blank.categories.items()}
    return replace(blank, novelty=novelty, categories=categories, item_features=tuple(item_features))


def _without_bad_items(
    blank: Model, examples: Examples, repeats: Ints, discrete: Ints, training: Training, advance: Callable[[], None]
) -> tuple[Bools, Density, Model, Floats]:
    """Which items are bad; and for the others their density, its model and their held-out scores."""
    is_bad = np.zeros(len(examples), bool)
    if len(examples) >= LEAST_ITEMS_TO_SCREEN:
        # Bad items that are alike would get a component of a mixture, and hide each other even from one Gaussian.
        automatic = Training(seed=training.seed, projection=training.projection)
        plain = _density(blank, examples, repeats, discrete, automatic, is_plain=True)
        shuffled = replace(examples, groups=None, times=None)
        _, scores = _held_out(plain, shuffled, repeats, _FOLDS_TO_SCREEN, training.seed, advance)
        is_trusted = np.ones(len(examples), bool)
        is_trusted[np.argsort(-np.nan_to_num(scores, nan=-np.inf))[: most_bad_items(len(examples))]] = False
        _, scores = _held_out(plain, shuffled, repeats, _FOLDS_TO_SCREEN, training.seed, lambda: None, is_trusted)
        is_bad = beyond_the_tail(scores)
    while True:
        others = np.flatnonzero(~is_bad)
        density = _density(blank, sound := examples.take(others), repeats[others], discrete, training)
        model, scores = _held_out(density, sound, repeats[others], _fold_count(sound, training), training.seed, advance)
        found = others[beyond_the_tail(scores)]
        # What is left of a state, once a part of it has gone, must go too: its scores would be the limit.
        if not len(found) or is_bad.sum() > _PARTS_LEFT_OUT * most_bad_items(len(examples)):
            return is_bad, density, model, scores
        is_bad[found] = True


def _density(
    blank: Model, examples: Examples, repeats: Ints, discrete: Ints, training: Training, is_plain: bool = False
) -> Density:
    features = examples.rows.shape[1] - len(discrete)
    is_wide = features >= _MANY_FEATURES and not training.is_textbook
    is_projected = is_wide if training.projection is None else training.projection
    if is_projected and len(continuous_columns(examples.rows, discrete)):
        return ProjectedDensity(blank, examples, discrete, training, len(repeats) / len(np.unique(repeats)))
    return MixtureDensity(blank, examples, discrete, training, is_plain)


def _fold_count(examples: Examples, training: Training) -> int:
    return _FOLDS_FOR_FEW_ITEMS if len(examples) < _FEW_ITEMS and "folds" not in training.given else training.folds


def _held_out(
    density: Density,
    examples: Examples,
    repeats: Ints,
    folds: int,
    seed: int,
    advance: Callable[[], None],
    usable: Bools | None = None,
) -> tuple[Model, Floats]:
    """The model, and each item's anomaly score under one of the `usable` items in other folds. NaN if there are none.

    Folds that train only on the past would take every state that began later for good and very strange.
    """
    _, firsts, repeats = np.unique(repeats, return_index=True, return_inverse=True)
    is_grouped = examples.groups is not None and len(np.unique(examples.groups)) > 1
    if not is_grouped and examples.times is not None and len(firsts) > 1:
        place = examples.times[firsts].argsort(kind="stable").argsort()
        fold = (place * min(_STRETCHES, len(firsts)) // len(firsts) % folds)[repeats]
        tests = [np.flatnonzero(fold == number) for number in np.unique(fold)]
    else:
        dealt = replace(examples, groups=examples.groups if is_grouped else repeats, times=None)
        tests = [test for _, test in dealt.folds(folds, np.random.default_rng(seed))]
    model, others = density.cross_fitted(examples, tests, np.ones(len(examples), bool) if usable is None else usable)
    scores = np.full(len(examples), np.nan)
    for test, other in zip(tests, others, strict=True):
        scores[test] = anomaly_scores(replace(other, novelty=model.novelty), examples.take(test))
        advance()
    return model, scores


def _on_drift(density: Density, examples: Examples, limit: float) -> list[str]:
    if examples.times is None or not (is_earlier := examples.times < np.median(examples.times)).any():
        return []
    earlier, later = (examples.take(np.flatnonzero(part)) for part in (is_earlier, ~is_earlier))
    earlier = earlier.sample(_ROWS_FOR_DRIFT, np.random.default_rng(0))
    model, _ = density.cross_fitted(earlier, [], np.ones(len(earlier), bool))
    return describe_drift(anomaly_scores(model, later) > limit, density.good_only.rate)


def _on_far_items(left_out: Ints, kept: Ints, row_numbers: Ints | None) -> list[str]:
    """The items are given by their first frames."""

    def named(frames: Ints) -> str:
        if row_numbers is None:
            return ""
        rows = ", ".join(str(row + 1) for row in row_numbers[frames[:_ROWS_NAMED]])
        return f": row{'s' * (len(frames) > 1)} {rows}" + " and more" * (len(frames) > _ROWS_NAMED)

    notes = []
    if len(left_out):
        notes.append(
            f"Left out {len(left_out):,} of those items, for lying far from all the others{named(left_out)}. "
            "If they are good, add more of them."
        )
    if len(kept):
        notes.append(
            f"The limit is high because of {len(kept):,} of the items, so it catches only gross faults{named(kept)}. "
            "If they are bad, remove them. If they are good, a training.novelty_rate of 0.03 catches far more."
        )
    return notes


def _on_features(model: Model, density: Density) -> list[str]:
    names = np.array(column_names(model.features, model.item_features), object)
    constant, empty = names[density.features.constant].tolist(), np.delete(names, model.used_columns).tolist()
    discrete, idle = model.discrete, names[density.features.idle].tolist()
    renewing = names[discrete.columns[discrete.unseen != NEVER]].tolist() if discrete else []
    findings = [
        (renewing, f"New levels are usual in {listing(renewing)}, so they are not flagged for being new."),
        (constant, f"{len(constant)} of the features never vary, so a change counts as strange: {listing(constant)}."),
        (
            idle,
            f"{len(idle)} of the features are always zero: {listing(idle)}. Others like them seldom change, "
            "so a change of that size counts only as rare.",
        ),
        (empty, f"Regularised: {len(empty)} of the features have no values, and are ignored: {listing(empty)}."),
        (
            density.features.have_one_unit,
            "The features look like the outputs of a neural network, so they are taken to share a unit.",
        ),
        (model.item_features, f"An item is scored by its {', '.join(model.item_features)}."),
    ]
    return [finding for applies, finding in findings if applies]
