"""What training tells the user."""

from collections import defaultdict

import numpy as np
from msgspec import UNSET

from beltwise.detectors.arrays import Bools
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import listing, printable
from beltwise.detectors.kernels.fitting.factors import pooled_share
from beltwise.detectors.metrics.confusion import Confusion
from beltwise.detectors.metrics.costs import cost_per_item
from beltwise.detectors.model import Model
from beltwise.detectors.parts.items import column_names
from beltwise.detectors.training.estimation.em import Convergence
from beltwise.detectors.training.estimation.out_of_core import AllItems
from beltwise.detectors.training.estimation.recipes import Recipe
from beltwise.detectors.training.study import Study

_ROUGH = "Too few items could be held out to choose or calibrate on, so the posteriors are rough."
TO_EXPECT = "To expect:"
"""How the line begins that matters most to a user."""
_NOTABLE_POOLING = 0.25
"""A prior always pools a little. The report mentions it above this weight."""


def describe(model: Model, study: Study, policy: Policy | None, all_items: AllItems | None) -> list[str]:
    return [
        *_on_the_data(model, study, all_items),
        *describe_members(model, study.choice.recipes, study.candidates.convergence),
        *[_ROUGH] * bool(model.calibration and len(model.labels) > 1 and study.choice.loss is None),
        *describe_regularisation(model, study.choice.recipes, study.candidates.convergence),
        *_on_cost(model, study, policy),
    ]


def _on_the_data(model: Model, study: Study, all_items: AllItems | None) -> list[str]:
    names = column_names(model.features, model.item_features)
    classes = model.class_names
    items = [all_items.items[name] for name in classes] if all_items else np.bincount(study.examples.truth).tolist()
    counts = ", ".join(f"{printable(name)} {count:,}" for name, count in zip(classes, items, strict=True))
    notes = [f"Trained on {sum(items):,} items: {counts}."]
    alike = defaultdict(list)
    for name in model.class_names:
        alike["".join(filter(str.isalpha, name.casefold())), "".join(filter(str.isdigit, name))].append(name)
    notes += [
        f"The classes {listing(same)} differ only in spelling; if they are one class, mend the labels."
        for (letters, _), same in alike.items()
        if letters and len(same) > 1
    ]
    used, transform = set(model.used_columns), model.feature_transform
    if constant := [name for column, name in enumerate(names) if column not in used]:
        never = "never vary in the sample" if all_items else "never vary"
        notes.append(f"Regularised: {len(constant)} of the features {never}, and are ignored: {listing(constant)}.")
    if model.item_features:
        notes.append(f"An item is scored by its {', '.join(model.item_features)}.")
    if curved := [names[column] for column in transform.columns[transform.power != 1]]:
        notes.append(f"Skew is evened out in {len(curved)} of the features: {listing(curved)}.")
    if (projection := model.projection) is not UNSET:
        notes.append(
            f"The {len(transform.columns):,} features are projected. Principal components: {len(projection.axes)}; "
            f"discriminants: {len(projection.discriminants)}. What is left over still counts toward novelty."
        )
    return notes


def describe_members(model: Model, recipes: list[Recipe], em: Convergence | None) -> list[str]:
    notes = [
        f"Member: {recipe.name} ({member.bounds[-1]} Gaussian{'s' * int(member.bounds[-1] > 1)}, "
        f"weight {member.weight:.2f})."
        for recipe, member in zip(recipes, model.members, strict=True)
    ]
    if model.discrete:
        notes.append(f"Member: counts of the discrete features (weight {model.discrete.weight:.2f}).")
    if em and (em.iterations > 1 or not em.converged):
        notes.append(
            f"EM converged in {em.iterations} iterations." if em.converged else "EM did not converge; raise passes."
        )
        notes += [f"EM seeded {em.repairs} starved components anew."] * bool(em.repairs)
    return notes


def describe_regularisation(model: Model, recipes: list[Recipe], em: Convergence | None) -> list[str]:
    first = model.primary
    features = len(model.transform.columns)
    counts = first.statistics.counts
    shrinkage = first.shrinkage
    sizes = np.diff(first.bounds)

    def owners(chosen: Bools) -> str:
        return listing(sorted(set(np.repeat(model.class_names, sizes)[np.broadcast_to(chosen, len(counts))].tolist())))

    pooled = np.array([pooled_share(count, features, shrinkage) for count in counts])
    leaning = counts < 2 if shrinkage.pooled == 1 else pooled > (_NOTABLE_POOLING if shrinkage.prior else 0)
    findings = [
        (leaning.any(), f"too few frames of {owners(leaning)} for a covariance, so they lean on the pooled one"),
        (counts.sum() < features + len(counts), "there are fewer frames than features, so correlations are shrunk"),
        (first.floored.any(), f"in {owners(first.floored > 0)} some features are constant or follow from others"),
        (em and sizes.min() < recipes[0].components, "a class with too few frames got fewer components"),
        (em and em.collapsed, "a component collapsed, so all got a prior of one frame"),
    ]
    return [f"Regularised: {finding}." for applies, finding in findings if applies]


def _on_cost(model: Model, study: Study, policy: Policy | None) -> list[str]:
    if len(model.labels) == 1 or not len(study.held):
        return []
    costed = policy is not None and not policy.is_capped
    rule = model.rule(policy if costed else None)
    sample = study.sample
    held_out = cost_per_item(rule, study.choice.scores, study.held.truth, study.held.weights)
    training = cost_per_item(rule, model.assess_rows(sample.rows, sample.bounds).scores, sample.truth, sample.weights)
    measure = "Cost per item" if rule.policy.loss or rule.policy.miss else "Error rate"
    return [
        _on_cap(policy) if policy and policy.is_capped else _to_expect(rule, study, held_out),
        f"{measure}: {held_out:.4g} held out, {training:.4g} on the training items (gap {held_out - training:+.2g}); "
        f"the best constant action has {(rule.priors @ rule.loss).min():.4g}.",
    ]


def _on_cap(policy: Policy) -> str:
    what = f"of {printable(str(policy.target))} missed" if policy.max_miss else "false alarms"
    rate = policy.max_miss or policy.max_false_alarm or 0.0
    return f"{TO_EXPECT} at most {100 * rate:g}% {what}, with {100 * policy.confidence:g}% confidence."


def _to_expect(rule: Rule, study: Study, cost: float) -> str:
    """With more than two actions that suit some class, no action is a miss, so wrong ones are counted."""
    held, scores, loss = study.held, study.choice.scores, rule.loss_matrix()
    actions = rule.decide(Evidence(scores, np.zeros(len(scores)), np.zeros(len(scores), np.uint8))).action
    confusion = Confusion.of(held.truth, actions, loss.shape, held.weights)
    suited, is_tested = rule.loss.argmin(axis=1), confusion.weight.sum(axis=1) > 0

    def rate(cells: Bools, classes: Bools) -> str:
        if not (mix := rule.priors * classes * is_tested).any():
            return "an unknown share"
        return "{:.3g}% ({:.3g}% to {:.3g}%)".format(*confusion.mean(np.zeros(loss.shape) + cells, mix).scaled(100))

    if len(set(suited.tolist())) == 2:
        passes, is_good = np.arange(loss.shape[1]) == rule.routine, suited == rule.routine
        defects = listing([name for name, good in zip(rule.classes, is_good, strict=True) if not good])
        said = f"{rate(passes, ~is_good)} of {defects} missed, and false alarms on {rate(~passes, is_good)} of the rest"
    else:
        said = f"a wrong action for {rate(loss > loss.min(axis=1, keepdims=True), is_tested)} of the items"
    costs = f", at a cost of {cost:.4g} per item" if rule.policy.loss or rule.policy.miss else ""
    return f"{TO_EXPECT} {said}{costs}. That is on held-out items, with 95% intervals."
