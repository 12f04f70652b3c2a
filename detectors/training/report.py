"""What training tells the user."""

from collections import defaultdict

import numpy as np

from beltwise.detectors.arrays import Bits, Floats
from beltwise.detectors.errors import listing
from beltwise.detectors.items import column_names
from beltwise.detectors.kernels.factors import pooled_share
from beltwise.detectors.model import Model
from beltwise.detectors.policy import Policy
from beltwise.detectors.rule import Evidence, Rule
from beltwise.detectors.training.examples import Examples
from beltwise.detectors.training.study import Choice, Study


def mean_cost(rule: Rule, scores: Floats, examples: Examples, flags: Bits | None = None) -> float:
    """The cost of an item, with each class counted by its prior. Without `flags` nothing gets the fallback."""
    flags = np.zeros(len(scores), np.uint8) if flags is None else flags
    actions = rule.decide(Evidence(scores, np.zeros(len(scores)), flags)).action
    losses = np.array([[rule.cost_of(name, action) for action in rule.actions] for name in rule.classes])[
        examples.truth, actions
    ]
    weights = examples.weights * rule.priors[examples.truth] / examples.class_weights[examples.truth]
    return float(weights @ losses / weights.sum()) if weights.any() else 0.0


def describe(model: Model, study: Study, choice: Choice, policy: Policy | None) -> list[str]:
    return [
        *_on_the_data(model, study),
        *_on_the_members(model, study, choice),
        *_on_cost(model, study, choice, policy),
    ]


def _on_the_data(model: Model, study: Study) -> list[str]:
    examples, names = study.examples, column_names(model.features, model.item_features)
    counts = ", ".join(f"{name} {n:,}" for name, n in zip(model.class_names, np.bincount(examples.truth), strict=True))
    said = [f"Trained on {len(examples):,} items: {counts}."]
    alike = defaultdict(list)
    for name in model.class_names:
        alike["".join(filter(str.isalpha, name.casefold())), "".join(filter(str.isdigit, name))].append(name)
    said += [
        f"The classes {listing(same)} differ only in spelling; if they are one class, mend the labels."
        for (letters, _), same in alike.items()
        if letters and len(same) > 1
    ]
    used = {*model.transform.columns.tolist(), *(model.discrete.columns.tolist() if model.discrete else ())}
    if constant := [name for column, name in enumerate(names) if column not in used]:
        said.append(f"Regularised: {len(constant)} of the features never vary, and are ignored: {listing(constant)}.")
    if model.item_features:
        said.append(f"An item is scored by its {', '.join(model.item_features)}.")
    if curved := [names[column] for column in model.transform.columns[model.transform.power != 1]]:
        said.append(f"Skew is evened out in {len(curved)} of the features: {listing(curved)}.")
    return said


def _on_the_members(model: Model, study: Study, choice: Choice) -> list[str]:
    first, features = model.members[0], len(model.transform.columns)
    owner = np.repeat(model.class_names, np.diff(first.bounds)).tolist()
    said = [
        f"Member: {recipe.name} ({member.bounds[-1]} Gaussians, weight {member.weight:.2f})."
        for recipe, member in zip(choice.recipes, model.members, strict=True)
    ]
    if model.discrete:
        said.append(f"Member: counts of the discrete features (weight {model.discrete.weight:.2f}).")
    leaning = [pooled_share(count, features, first.shrinkage) for count in first.statistics.counts]
    limit = 0 if study.settings.is_textbook and not first.shrinkage.prior else 0.25
    if first.shrinkage.pooled < 1 and (
        few := sorted({n for n, share in zip(owner, leaning, strict=True) if share > limit})
    ):
        said.append(f"Regularised: {listing(few)} had too few frames, and lean on the pooled covariance.")
    if first.statistics.counts.sum() < features + len(owner) and not first.is_diagonal:
        said.append("Regularised: there are fewer frames than features, so correlations are shrunk toward zero.")
    if first.floored.any():
        whose = (
            "all classes"
            if len(first.floored) == 1
            else listing(sorted(set(np.array(owner)[first.floored > 0].tolist())))
        )
        said.append(f"Regularised: in {whose} some features are constant or follow from others, and got a floor.")
    if study.settings.is_textbook and np.diff(first.bounds).min() < choice.recipes[0].components:
        said.append("Regularised: a class had too few frames for so many components, and got fewer.")
    if (em := study.convergence) and em.passes:
        said.append(f"EM converged in {em.passes} passes." if em.converged else "EM did not converge; raise passes.")
        said += [f"EM seeded {em.repairs} starved components anew."] * bool(em.repairs)
        said += ["Regularised: a component collapsed, so all got a prior of one frame."] * em.collapsed
    return said


def _on_cost(model: Model, study: Study, choice: Choice, policy: Policy | None) -> list[str]:
    if len(model.labels) == 1 or not len(study.held):
        return []
    costed = policy is not None and not policy.is_capped
    rule, sample = model.rule(policy if costed else None), study.sample
    held_out = mean_cost(rule, choice.scores, sample.take(study.held))
    training = mean_cost(rule, model.assess_rows(sample.rows, sample.bounds).scores, sample)
    measure = "Cost an item" if costed and (policy and (policy.loss or policy.miss)) else "Error rate"
    return [
        f"{measure}: {held_out:.4g} held out, {training:.4g} on the training items (gap {held_out - training:+.2g}); "
        f"the best constant action has {(rule.priors @ rule.loss).min():.4g}."
    ]
