"""Looking into a model."""

from dataclasses import replace
from itertools import combinations, combinations_with_replacement
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.configs.schema import Config
    from beltwise.detectors.decisions.policy import Policy
    from beltwise.detectors.model import Model
    from beltwise.detectors.training.data.dataset import Dataset

_FEATURES_SHOWN = 10
_MOST_FEATURES_IN_A_FORMULA = 8


def explain(
    model_file: o.ModelFile,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="A table that the model has not seen.")] = None,
    decision: Annotated[int | None, Option(min=0, metavar="N", help="Explain this item of DATA.")] = None,
    *,
    columns: Annotated[o.Given, o.table("label", "item")],
    config_file: o.ConfigFile = None,
) -> None:
    """Describe a model. With labelled data, rank its features; with --decision, say what drove that one."""
    from beltwise.detectors.decisions.policy import GOOD
    from beltwise.detectors.explain import attribution
    from beltwise.detectors.model_file import load
    from beltwise.detectors.parts.items import runs

    config = o.configured(config_file, columns)
    model = load(model_file)
    if data is None:
        if decision is not None:
            raise InputError("--decision numbers an item of a table; give DATA too")
        print(f"Model {model.version}. Features: {', '.join(model.features)}")
        print(*model.report, *model.rule(config.policy).describe(), *_closed_forms(model, config.policy), sep="\n")
        return
    knows_only_good = model.class_names == (GOOD,)
    dataset = _items_in(data, model, config, needs_labels=decision is None and not knows_only_good)
    model = replace(model, categories={})  # the levels are numbers by now
    if decision is None and knows_only_good:
        blamed = attribution.blame_features(model, dataset.frames, items=dataset.items)
        print(f"{'Feature most to blame':30} {'of the novel items':>18}" if blamed else "No item is novel.")
        for feature, share in blamed:
            print(f"{feature:30} {share:18.1%}")
        return
    if decision is None:
        print(f"{'Without the feature':30} {'cost rises by':>14} {'log loss by':>12}")
        ranking = attribution.rank_features(model, dataset.frames, dataset.y, config.policy, items=dataset.items)
        for feature, cost, log_loss in ranking:
            print(f"{feature:30} {cost:14.4g} {log_loss:12.4g}")
        return
    bounds = range(len(dataset) + 1) if dataset.items is None else runs(dataset.items, len(dataset)).tolist()
    if decision >= len(bounds) - 1:
        raise InputError(f"{data} has {len(bounds) - 1:,} items, counted from 0; choose one of them")
    found = attribution.explain(model, dataset.frames[bounds[decision] : bounds[decision + 1]], config.policy)
    print(f"Item {decision}: class {found.likeliest!r}, action {found.action!r}", *found.flags, sep=", flagged ")
    by_distance = found.rival is None or "novel" in found.flags
    print("Distance from every class:" if by_distance else f"Evidence for it against {found.rival!r}, in nats:")
    amounts = found.anomaly_score if by_distance else found.evidence
    for feature, amount in [(feature, amount) for feature, amount in amounts.items() if amount][:_FEATURES_SHOWN]:
        print(f"  {feature:30} {amount:+10.3g}")


def _items_in(data: str, model: "Model", config: "Config", needs_labels: bool) -> "Dataset":
    """The model's inputs, without the rows that lie between items."""
    from beltwise.stream.datasets.columns import Roles
    from beltwise.stream.datasets.parts import naming
    from beltwise.stream.history.frames import open_frames
    from beltwise.stream.pipeline.layout import MAIN

    feed = model.feed
    if feed.segmenter.needs_borders or (feed.front_end and feed.front_end.has_state):
        raise InputError("this needs a table of items, and the model reads a raw feed; `beltwise tune` explains those")
    columns = config.data
    label = columns.label if needs_labels else None
    roles = Roles(model.inputs, list(model.categories), label, columns.item or feed.item_column)
    with open_frames([data], config.model_copy(update={"contexts": {}}), {MAIN: model}) as found:
        rows = roles.read(found.table)
    if roles.item:
        rows = rows[rows.texts[roles.item].astype(bool).nonzero()[0]]
    with naming(found.table.name):
        return roles.dataset(rows, model.categories)


def _closed_forms(model: "Model", policy: "Policy") -> list[str]:
    from beltwise.detectors.explain.surfaces import Quadric, discriminant, surface

    def formula(quadric: Quadric) -> str:
        names = model.features
        pairs = combinations_with_replacement(range(len(model.features)), 2)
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
