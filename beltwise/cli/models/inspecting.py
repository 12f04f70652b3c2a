"""Looking into a model."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.detectors.decisions.policy import Policy
    from beltwise.detectors.model import Model

_FEATURES_SHOWN, _MOST_FEATURES_IN_A_FORMULA = 10, 8


def explain(
    model_file: o.ModelFile,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="A table that the model has not seen.")] = None,
    decision: Annotated[int | None, Option(min=0, metavar="N", help="Explain this item of DATA.")] = None,
    label: o.LabelColumn = None,
    item: o.ItemColumn = None,
    config_file: o.ConfigFile = None,
) -> None:
    """Describe a model. With labelled data, rank its features; with --decision, say what drove that one."""
    from beltwise.cli.models.examples import examples_for
    from beltwise.detectors.explain import attribution
    from beltwise.detectors.model_file import load
    from beltwise.detectors.parts.items import runs

    config, model = o.configured(config_file, label=label, item=item), load(model_file)
    if data is None:
        if decision is not None:
            raise InputError("--decision numbers an item of a table; give DATA too")
        print(f"Model {model.version}. Features: {', '.join(model.features)}")
        print(*model.report, *model.rule(config.policy).describe(), *_closed_forms(model, config.policy), sep="\n")
        return
    X, y, items = examples_for(model, data, config.data, decision is None)
    if decision is None:
        print(f"{'Without the feature':30} {'cost rises by':>14} {'log loss by':>12}")
        for feature, cost, log_loss in attribution.rank_features(model, X, y, config.policy, items=items):
            print(f"{feature:30} {cost:14.4g} {log_loss:12.4g}")
        return
    rows = len(X[model.inputs[0]])
    bounds = range(rows + 1) if items is None else runs(items, rows).tolist()
    if decision >= len(bounds) - 1:
        raise InputError(f"{data} has {len(bounds) - 1:,} items, counted from 0; choose one of them")
    frames = {name: X[name][bounds[decision] : bounds[decision + 1]] for name in model.inputs}
    found = attribution.explain(model, frames, config.policy)
    print(f"Item {decision}: class {found.likeliest!r}, action {found.action!r}", *found.flags, sep=", flagged ")
    by_distance = found.rival is None or "novel" in found.flags
    print("Distance from every class:" if by_distance else f"Evidence for it against {found.rival!r}, in nats:")
    amounts = found.anomaly_score if by_distance else found.evidence
    for feature, amount in [(feature, amount) for feature, amount in amounts.items() if amount][:_FEATURES_SHOWN]:
        print(f"  {feature:30} {amount:+10.3g}")


def _closed_forms(model: "Model", policy: "Policy") -> list[str]:
    from itertools import combinations, combinations_with_replacement

    from beltwise.detectors.explain.surfaces import Quadric, discriminant, surface

    def formula(quadric: Quadric) -> str:
        names, pairs = model.features, combinations_with_replacement(range(len(model.features)), 2)
        terms = [((2 - (i == j)) * quadric.quadratic[i, j], f" {names[i]}*{names[j]}") for i, j in pairs]
        terms += [*zip(quadric.linear, (f" {name}" for name in names), strict=True), (quadric.constant, "")]
        return " ".join(f"{value:+.6g}{name}" for value, name in terms if value) or "0"

    try:
        lines = [
            f"Discriminant of {name!r}: {formula(discriminant(model, name, policy))}" for name in model.class_names
        ]
    except InputError:
        return []
    if len(model.features) > _MOST_FEATURES_IN_A_FORMULA:
        return ["The discriminants are too long to print; `beltwise.discriminant` gives their coefficients."]
    for one, other in combinations(model.class_names, 2):
        border = surface(model, one, other, policy)
        lines.append(f"Border of {one!r} and {other!r} ({border.kind}): {formula(border)} = 0")
    return lines
