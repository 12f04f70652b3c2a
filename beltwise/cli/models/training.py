"""Commands that make a model."""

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
    data: o.ManyTables,
    output: o.ModelOutput,
    *,
    columns: Annotated[o.Given, o.table("label", "item", "features", "ignore", "group", "time")],
    config_file: o.ConfigFile = None,
    discrete: Annotated[str | None, Option(metavar="A,B", help="Features whose values are levels.")] = None,
    covariance: Annotated[str | None, Option(metavar="KIND", help="spherical, shared, diagonal or full.")] = None,
    components: Annotated[int | None, Option(metavar="N", help="Gaussians for each class.")] = None,
    all_good: Annotated[bool, Option("--all-good", help="No labels: train an anomaly detector.")] = False,
    ranges: Annotated[str | None, Option(metavar="FILE", help="Labels as a table of since, until, label.")] = None,
    order: Annotated[str | None, Option(metavar="FILE", help="For an HMM: a table of the labels in order.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="The same seed gives the same model.")] = None,
    sample: o.SampleRows = None,
    workers: o.Workers = None,
    cluster: o.Cluster = None,
) -> None:
    """Train a model on tables. It chooses by itself, unless --covariance or --components asks for a textbook one."""
    from beltwise.detectors.training.report import TO_EXPECT
    from beltwise.stream.tables.many import expanded
    from beltwise.stream.training.files import fit_files

    config = o.configured(config_file, columns)
    training = o.overridden(
        config.training, covariance=covariance, components=components, discrete=o.listed(discrete), seed=seed
    )
    o.require_apart(output, *expanded(data), config_file, ranges, order)
    with o.spreading(workers, cluster, data) as executor, progress_bar("Training") as progress:
        model = fit_files(
            data,
            config.model_copy(update={"training": training}),
            all_good=all_good,
            sample=sample,
            spread=executor,
            on_features=lambda names: print(f"Features ({len(names)}): {', '.join(names)}"),
            progress=progress,
            **_outside_labels(ranges, order, config.data),
        )
    _write(model, output, config, leading=(TO_EXPECT,) if len(model.labels) > 1 else ("Novelty: the limit",))


def _outside_labels(ranges: str | None, order: str | None, columns: "Columns") -> dict[str, Any]:
    from beltwise.stream.tables import open_table

    given: dict[str, Any] = {}
    if ranges:
        with open_table(ranges, columns.for_labels) as table:
            texts = table.with_times("since", "until").read((), ["since", "until", columns.label]).texts
        given["ranges"] = list(zip(*texts.values(), strict=True))
    if order:
        with open_table(order, columns.for_labels) as table:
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
    file: Annotated[
        Path, Argument(metavar="FILE", help="TOML with features, [[densities.CLASS]] and, if you like, [mix].")
    ],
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
    *,
    columns: Annotated[o.Given, o.table("label", "item", "group")],
    config_file: o.ConfigFile = None,
) -> None:
    """Calibrate a model for a guaranteed miss or false-alarm rate, on labelled data that it has never seen."""
    from beltwise.detectors.model_file import load
    from beltwise.stream.history.frames import open_frames
    from beltwise.stream.pipeline.layout import MAIN
    from beltwise.stream.training.certifying import certify_on

    config = o.configured(config_file, columns)
    model = load(model_file)
    o.require_apart(output, data, config_file)
    with open_frames([data], config.model_copy(update={"contexts": {}}), {MAIN: model}) as found:
        _write(certify_on(found.table, model, config.model_copy(update={"data": found.config.data})), output, config)


def _write(model: "Model", output: Path, config: "Config", leading: tuple[str, ...] = ()) -> None:
    """The lines of the report that begin with one of `leading` come first."""
    report = sorted(model.report, key=lambda line: not line.startswith(leading))
    rule = model.rule(config.policy)
    model.save(output)
    print(*report, *rule.describe(), f"Wrote model {model.version} to {output}.", sep="\n")
