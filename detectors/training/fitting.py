"""Fitting and certifying a model on items whose features are ready."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import count, takewhile
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.decisions.caps import Certificate
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.names import Label, name_of
from beltwise.detectors.parts.calibration import Novelty
from beltwise.detectors.parts.items import ItemFeature
from beltwise.detectors.parts.transform import Transform
from beltwise.detectors.training.data.dataset import Dataset, check_features
from beltwise.detectors.training.data.examples import Examples
from beltwise.detectors.training.data.reading import read_examples
from beltwise.detectors.training.data.suspects import describe_suspects
from beltwise.detectors.training.estimation.candidates import Candidates
from beltwise.detectors.training.estimation.out_of_core import AllItems
from beltwise.detectors.training.estimation.projecting import whether_to_project
from beltwise.detectors.training.estimation.replicates import describe_replicates, replicate_groups
from beltwise.detectors.training.profiling import profile_of
from beltwise.detectors.training.report import describe
from beltwise.detectors.training.settings import Training
from beltwise.detectors.training.study import Study

Progress: TypeAlias = Callable[[int, int], None]
"""Hears how many steps are done, and of how many."""

_DESCRIPTIONS: tuple[tuple[ItemFeature, ...], ...] = (
    ("mean",),
    (),
    ("mean", "spread", "length"),
    ("start", "middle", "end", "length"),
)
FOLLOWS_THE_ORDER = "Each item resembles the one before it, so validation follows the order of the rows."
_CERTIFIED = "Certified on"
_NOISE = 0.03
"""Held-out losses that differ by less than this fraction are taken for equal."""
_NOISE_OF_A_PROJECTION = 0.1
"""Its loss is less sure, since its axes and its ridge have seen the held-out rows."""
_MOST_COLUMNS = 600
"""Three summaries of each feature are not tried beyond this width, which would take too long."""
_SERIAL_CORRELATION = 0.5
"""Rows are a time series if neighbours differ by less than this fraction of what distant rows do."""


def fit_items(
    dataset: Dataset,
    training: Training,
    *,
    policy: Policy | None = None,
    progress: Progress | None = None,
    whole_items: bool = True,
    all_items: AllItems | None = None,
) -> Model:
    """`beltwise.fit` adds the front end and the segmenters.

    Args:
        policy: Used for the report. With a cap, a third of the items are set aside to certify it; whether
            they suffice is for the caller to say, who knows if they overlap.
        whole_items: False if the line decides items before they end, which rules out their length and shape.
        all_items: All the items, of which these are a weighted sample. The members are then fitted on all.
    """
    names = dataset.names
    check_features(names, training.discrete)
    examples, labels, notes = read_examples(dataset)
    notes += describe_suspects(examples, labels, names)
    if training.calibration == "isotonic" and len(labels) != 2:
        raise InputError(f"training.calibration: isotonic is for two classes, and there are {len(labels)}; use affine")
    if len(labels) == 1 and dataset.time is None and dataset.groups is None and is_serial(examples.first_rows):
        examples = replace(examples, times=np.arange(len(examples)))
        notes.append(FOLLOWS_THE_ORDER)
    blank = blank_model(dataset, labels, examples)
    held_out = None
    if policy and policy.is_capped:
        examples, held_out = map(examples.take, set_aside(examples, training.seed))
    else:
        blank.rule(policy)  # a fault in the policy should not wait for the training

    discrete = np.array(sorted(map(names.index, set(training.discrete))), np.int64)
    descriptions = _descriptions(examples, training, whole_items)
    projections = whether_to_project(examples, discrete, training)[: None if len(labels) > 1 else 1]
    if all(projections) and examples.groups is None and examples.bounds is None and examples.times is None:
        with one_blas_thread():
            groups = replicate_groups(examples, discrete)
        examples = replace(examples, groups=groups)
        notes += describe_replicates(groups)
    steps = len(projections) * (len(descriptions) + 1) * training.folds + 1
    done = count(1)

    def advance() -> None:
        if progress:
            progress(next(done), steps)

    def studied(description: Sequence[ItemFeature], curved: bool, projected: bool) -> Study:
        return Study(blank, examples, description, discrete, training, curved, projected, advance)

    def best_study(projected: bool) -> Study:
        best = studied(descriptions[0], len(labels) > 1, projected)
        for description in descriptions[1:]:
            best = _better(best, studied(description, True, projected))
        if (best.blank.feature_transform.power == 1).all():
            return best
        straight = studied(best.blank.item_features, False, projected)
        # Channels that are mixtures of a few sources, as in a spectrum, no longer are once each has its own curve.
        return _better(straight, best) if projected else _better(best, straight)

    with one_blas_thread():
        best = reduce(partial(_better, noise=_NOISE_OF_A_PROJECTION), map(best_study, projections))
        model, on_fitting = best.model(all_items)
    model = replace(model, profile=profile_of(model, examples, training.seed))
    model = replace(model.identified(), report=(*notes, *describe(model, best, policy, all_items), *on_fitting))
    if held_out is not None:
        model = certified(model, held_out)
    if progress:
        progress(steps, steps)
    return model


def fit_for_scores(dataset: Dataset, training: Training) -> Model | None:
    """A model with just the scores of `fit_items`'s, to the bit, and no limit of novelty, profile, report or id.

    None where that would need the cross-validation too: to choose, to calibrate, or for the draws that start EM.
    """
    is_plain = (training.components or 1) == 1 and not (training.calibration or training.discrete)
    if not (training.is_textbook and is_plain) or training.item_features:
        return None
    examples, labels, _ = read_examples(dataset)
    candidates = Candidates(examples, examples, np.empty(0, np.int64), training, curved=False)
    members = tuple(candidates.fitted(examples, candidates.recipes, is_final=True))
    novelty = Novelty(np.zeros(len(candidates.transform.columns) + 1), np.inf)
    return replace(
        blank_model(dataset, labels, examples), transform=candidates.transform, members=members, novelty=novelty
    )


def blank_model(dataset: Dataset, labels: tuple[Label, ...], examples: Examples) -> Model:
    shares = examples.class_weights / examples.weights.sum()
    none = np.empty(0)
    transform = Transform.linear(np.empty(0, np.int64), none, none)
    categories = {name: tuple(levels) for name, levels in dataset.categories.items()}
    return Model(dataset.names, labels, shares, transform, (), Novelty(none), categories=categories)


def one_blas_thread() -> Any:
    """A context. The matrices are small, and the threads of numpy's and scipy's BLAS spin in each other's way."""
    return _blas(len(sys.modules)).limit(limits=1)


@lru_cache(maxsize=1)
def _blas(modules: int) -> Any:
    """The search for the libraries takes longer than a small fit, and only an import of more `modules` adds one."""
    return ThreadpoolController().select(user_api="blas")


def certify_items(model: Model, dataset: Dataset) -> Model:
    """The model, with the held-out scores that a cap needs. It must never have seen these items."""
    return certified(model, examples_of(model, dataset))


def examples_of(model: Model, dataset: Dataset) -> Examples:
    """With the model's own classes. The dataset must have the model's features."""
    if dataset.y is None and len(model.labels) > 1:
        raise InputError("the labels are missing; give each item's class")
    y = np.full(len(dataset), model.labels[0]) if dataset.y is None else dataset.y
    examples, labels, _ = read_examples(Dataset(dataset.frames, dataset.names, y=y, items=dataset.items))
    if unknown := [name for name in map(name_of, labels) if name not in model.class_names]:
        raise InputError(f"the model has no class {listing(unknown)}; leave those items out, or train anew")
    places = np.array([model.class_names.index(name_of(label)) for label in labels])
    return replace(examples, truth=places[examples.truth], classes=len(model.labels))


def certified(model: Model, held: Examples) -> Model:
    certificate = Certificate(held.truth, *model.assess(held.rows, held.bounds))
    on_training = takewhile(lambda line: not line.startswith(_CERTIFIED), model.report)  # the rest is outdated
    note = f"{_CERTIFIED} {len(held):,} items that it had not seen."
    return replace(model, certificate=certificate, report=(*on_training, note))


def set_aside(examples: Examples, seed: int) -> tuple[Ints, Ints]:
    """The items to train on, and those that certify a cap."""
    if len(np.unique(examples.weights)) > 1:
        raise InputError("a cap counts items, so it cannot be certified on weighted ones; run `certify` on others")
    folds = examples.folds(3 if examples.times is None else 2, np.random.default_rng(seed))
    if not folds:
        raise InputError("there are too few items to set any aside for a cap; add more, or give costs instead")
    return folds[-1]


def _descriptions(examples: Examples, training: Training, whole_items: bool) -> Sequence[Sequence[ItemFeature]]:
    if training.item_features is not None:
        return [training.item_features]
    if examples.bounds is None or training.is_textbook:
        return [()]
    shaped = whole_items and 3 * examples.rows.shape[1] < _MOST_COLUMNS
    return _DESCRIPTIONS[: 1 if examples.classes == 1 else None if shaped else 2]


def _better(first: Study, other: Study, noise: float = _NOISE) -> Study:
    """The first, unless the other's held-out loss is lower by more than noise."""
    if first.choice.loss is None or other.choice.loss is None:
        return first
    return other if other.choice.loss < first.choice.loss * (1 - noise) else first


def is_serial(rows: Floats) -> bool:
    rows = rows[:100_000, np.isfinite(rows[:100_000]).all(axis=0)]
    if len(rows) < 50:
        return False
    # Neighbours of an independent series differ as much as any two rows do.
    near, far = (abs(rows[lag:] - rows[:-lag]).mean(axis=0) for lag in (1, len(rows) // 3))
    return bool((near < _SERIAL_CORRELATION * far).any())
