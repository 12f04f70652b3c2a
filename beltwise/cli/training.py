"""Commands that make a model."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.cli.terminal import progress_bar
from beltwise.detectors.errors import InputError

if TYPE_CHECKING:
    from beltwise.configs.schema import Columns, Config
    from beltwise.detectors.model import Model


def train(
    data: o.Data,
    output: o.ModelOutput,
    label: o.LabelColumn = None,
    item: o.ItemColumn = None,
    features: o.FeatureColumns = None,
    ignore: o.IgnoredColumns = None,
    config_file: o.ConfigFile = None,
    group: o.GroupColumn = None,
    time: o.TimeColumn = None,
    discrete: Annotated[str | None, Option(metavar="A,B", help="Features whose values are levels.")] = None,
    covariance: Annotated[str | None, Option(metavar="KIND", help="spherical, shared, diagonal or full.")] = None,
    components: Annotated[int | None, Option(metavar="N", help="Gaussians for each class.")] = None,
    all_good: Annotated[bool, Option("--all-good", help="No labels: train an anomaly detector.")] = False,
    ranges: Annotated[str | None, Option(metavar="FILE", help="Labels as a table of since, until, label.")] = None,
    order: Annotated[str | None, Option(metavar="FILE", help="For an HMM: a table of the labels in order.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed gives the same model.")] = None,
) -> None:
    """Train a model on a table. It chooses by itself, unless --covariance or --components asks for a textbook one."""
    from beltwise.configs.schema import read_config

    config = read_config(config_file)
    if features or ignore:  # either replaces the config's choice of features
        config = config.model_copy(update={"data": config.data.model_copy(update={"features": None, "ignore": []})})
    columns = o.overridden(
        config.data,
        label=label,
        item=item,
        group=group,
        time=time,
        features=o.listed(features),
        ignore=o.listed(ignore),
    )
    training = o.overridden(
        config.training, covariance=covariance, components=components, discrete=o.listed(discrete), seed=seed
    )
    o.require_apart(output, data, config_file)
    model = _trained(data, config.model_copy(update={"data": columns, "training": training}), all_good, ranges, order)
    _write(model, output, config)


def _trained(data: str, config: "Config", all_good: bool, ranges: str | None, order: str | None) -> "Model":
    from beltwise.cli.examples import choose_features, read_training_table
    from beltwise.configs.feed import Feed, Segmenting
    from beltwise.stream.tables import open_table
    from beltwise.stream.teaching.fitting import fit

    columns, front_end, segmenter = config.data, config.front_end, config.segmenter
    with open_table(data) as table:
        if segmenter and segmenter.kind == "hmm" and not (columns.item or ranges or order):
            columns = o.overridden(columns, item=table.find("item"))  # labels alone cannot tell touching items apart
        if labelled := not (all_good or ranges or order):
            table.require(columns.label)
        features = choose_features(table, columns, config.training.discrete)
        discrete = list(map(table.require, config.training.discrete))
        watched = Feed(front_end=front_end, segmenter=segmenter or Segmenting()).watched
        channels = list(dict.fromkeys([*features, *(name for name in watched if table.find(name))]))
        X, y, given = read_training_table(table, columns, channels, discrete, labelled)
    print(f"Features ({len(features)}): {', '.join(features)}")
    given |= _outside_labels(ranges, order, columns) | config.training.model_dump(exclude_unset=True)
    given["discrete"] = discrete
    try:
        with progress_bar("Training") as progress:
            model = fit(
                X,
                y,
                features=features,
                front_end=front_end,
                segmenter=segmenter,
                contexts=config.contexts,
                policy=config.policy,
                progress=progress,
                **given,
            )
    except InputError as error:
        raise InputError(f"{data}: {error}") from None
    if columns.item and model.feed["segmenter"]["kind"] in ("key", "trigger"):
        model = replace(model, feed=model.feed | {"item_column": columns.item})
    return model


def _outside_labels(ranges: str | None, order: str | None, columns: "Columns") -> dict[str, Any]:
    from beltwise.stream.tables import open_table

    given: dict[str, Any] = {}
    if ranges:
        with open_table(ranges) as table:
            given["ranges"] = list(zip(*table.read((), ["since", "until", columns.label]).texts.values(), strict=True))
    if order:
        with open_table(order) as table:
            texts = table.read((), [columns.label, *filter(None, [columns.group])]).texts
        labels = texts[columns.label]
        if None in labels:
            raise InputError(f"{order}: an item has no label; an order must name every item")
        groups = texts[columns.group] if columns.group else None
        given["order"] = (
            list(labels) if groups is None else {name: list(labels[groups == name]) for name in set(groups)}
        )
    return given


def define(
    file: Annotated[Path, Argument(help="TOML with features, [[densities.CLASS]] and, if you like, [mix].")],
    output: o.ModelOutput,
) -> None:
    """Make a model from means and covariances that you write down."""
    from beltwise.configs.files import read_settings
    from beltwise.configs.schema import Config
    from beltwise.detectors.training.defining import Definition

    o.require_apart(output, file)
    _write(read_settings(file, Definition).model(), output, Config())


def certify(
    model_file: o.ModelFile,
    data: o.Data,
    output: o.ModelOutput,
    label: o.LabelColumn = None,
    config_file: o.ConfigFile = None,
) -> None:
    """Let a model serve a cap on an error rate, from labelled items that it has never seen."""
    from beltwise.cli.examples import examples_for
    from beltwise.configs.schema import read_config
    from beltwise.detectors.model_file import load
    from beltwise.detectors.training import fitting

    config, model = read_config(config_file), load(model_file)
    o.require_apart(output, data, config_file)
    X, y, items = examples_for(model, data, o.overridden(config.data, label=label), len(model.labels) > 1)
    _write(fitting.certify(model, X, y, items=items), output, config)


def _write(model: "Model", output: Path, config: "Config") -> None:
    rule = model.rule(config.policy)
    model.save(output)
    print(*model.report, *rule.describe(), f"Wrote model {model.version} to {output}.", sep="\n")
