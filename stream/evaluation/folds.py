"""Cross-validation: each item is decided by a model that was trained without it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beltwise.configs.schema import Config
from beltwise.detectors.arrays import Values
from beltwise.detectors.decisions.rule import Evidence
from beltwise.detectors.errors import InputError
from beltwise.detectors.training.data.reading import read_examples, read_frames
from beltwise.detectors.training.fitting import Progress, fit
from beltwise.stream.evaluation.items import Scored, require_classes


def cross_validate(
    X: Mapping[str, Values], y: Values, folds: int, config: Config, progress: Progress, **roles: Any
) -> tuple[Scored, Values]:
    """The items that were held out, and their actions. `roles` are the `items`, `groups`, `time` and `weights`."""
    frames, names, _ = read_frames(X, None, config.training.discrete)
    examples, labels, notes = read_examples(frames, y, **roles)
    if not (splits := examples.folds(folds, np.random.default_rng(config.training.seed))):
        raise InputError("there are too few items or groups to hold any out; add more")
    count, settings = len(examples), config.training.model_dump(exclude_unset=True)
    evidence = Evidence(np.zeros((count, len(labels))), np.zeros(count), np.zeros(count, np.uint8))
    actions = np.full(count, None, object)
    # Folds in time test on all that follows them, so the last to decide an item is the one that knows most.
    for done, (training, test) in enumerate(splits, 1):
        own, held = examples.take(training), examples.take(test)
        item = np.repeat(np.arange(len(own)), own.lengths)
        given: dict[str, Any] = {"weights": own.weights, "groups": own.groups, "time": own.times}
        model = fit(
            own.rows,
            np.array(labels, object)[own.truth[item]],
            items=None if own.bounds is None else item,
            features=names,
            policy=config.policy,
            **{role: column[item] for role, column in given.items() if column is not None} | settings,
        )
        require_classes(model.class_names)
        found, rule = model.assess(held.rows, held.bounds), model.rule(config.policy)
        evidence.scores[test], evidence.anomaly_score[test], evidence.flags[test] = found
        actions[test] = np.array(rule.actions, object)[rule.decide(found).action]
        progress(done, len(splits))
    tested = np.unique(np.concatenate([test for _, test in splits]))
    notes += [f"{count - len(tested):,} items only ever served for training."] * (len(tested) < count)
    scored = Scored(
        model.class_names,
        examples.class_weights / examples.weights.sum(),
        Evidence._make(column[tested] for column in evidence),
        examples.truth[tested],
        np.full(len(tested), "item", object),
        tested,
        None if roles.get("weights") is None else examples.weights[tested],
        model.certificate,
        notes=tuple(notes),
    )
    return scored, actions[tested]
