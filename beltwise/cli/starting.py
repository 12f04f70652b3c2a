"""Commands that write a first config, scenario or pair of keys."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from beltwise.cli import options as o
from beltwise.detectors.errors import InputError, for_shell, suggestion

if TYPE_CHECKING:
    from beltwise.configs.schema import Columns


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Gets the file beltwise.toml.")],
    data: Annotated[str | None, Option("--from", metavar="DATA", help="A labelled table, for its classes.")] = None,
    good: Annotated[
        str | None, Option(metavar="CLASS", help="The class to pass. Without it, each class gets a bin.")
    ] = None,
    mix: Annotated[str | None, Option(metavar="A=0.99,B=0.01", help="Each class's share on the line.")] = None,
    preset: Annotated[
        str, Option(metavar="KIND", help="The feed: items, gate, trigger, hmm, state, samples or alarm.")
    ] = "items",
    *,
    columns: Annotated[o.Given, o.table("label")],
) -> None:
    """Write a commented config. With data, it has losses to fill in, and asks for the line's mix."""
    from beltwise.configs.schema import CONFIG_NAME
    from beltwise.configs.starter import starter_config

    path = folder / CONFIG_NAME
    if path.exists():
        raise InputError(f"{path} exists already; edit it, or choose another folder")
    if data is None and (good is not None or mix):
        raise InputError("--good and --mix name a table's classes; give that as --from")
    shares, item = _survey(data, o.configured(None, columns).data) if data else ({}, None)
    if data and not shares:
        raise InputError(f"{data}: no row has a label; fill in their classes, or name another column as --label")
    if good is not None and good not in shares:
        raise InputError(f"{data}: no row has the label {good!r}; {suggestion(good, shares)}")
    if data and good is None and len(shares) < 2:
        raise InputError(f"{data}: sorting into bins takes two classes or more; add some, or name the one as --good")
    priors = _parsed(mix, shares) if mix else _asked(shares) if len(shares) > 1 and sys.stdin.isatty() else None
    text = starter_config(preset, columns, shares, good, priors)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; choose a folder that you can write to") from None
    print(f"Wrote {path}.")
    if data and good is None:
        print(f"It sorts into {len(shares):,} bins, one for each class. To pass one and eject the rest, give --good.")
    if len(shares) > 1:
        print(
            "Fill in the losses." + ("" if priors else " Set policy.priors to the line's mix: a table rarely has it.")
        )
    if "FILL IN" in text and not shares:
        print("Set the lines that are marked FILL IN.")
    table = for_shell(data) if data else "GOOD_DATA --all-good" if preset == "alarm" else "DATA"
    model, config = for_shell(folder / "line.model"), for_shell(path)
    print(f"Next: beltwise train {table} -o {model} --config {config}, then beltwise run {config}")
    if item and preset == "items":
        print(
            f"If several rows make one item, give train --item {item}, and --ignore any column that only finds items."
        )


def _survey(data: str, columns: "Columns") -> tuple[dict[str, float], str | None]:
    """The classes' shares, and any column that is named `item`."""
    from beltwise.stream.tables import open_table

    counts: Counter[str] = Counter()
    with open_table(data, columns) as table:
        for chunk in table.chunks((), [columns.label]):
            counts.update(name for name in chunk.texts[columns.label].tolist() if name is not None)
        return {name: count / counts.total() for name, count in sorted(counts.items())}, table.find("item")


def _parsed(mix: str, shares: dict[str, float]) -> dict[str, float]:
    try:
        priors = {name.strip(): float(share) for name, _, share in (part.rpartition("=") for part in mix.split(","))}
    except ValueError:
        raise InputError(f"--mix: {mix!r} is not a list of shares; write it like apple=0.99,grenade=0.01") from None
    for name in set(priors) ^ set(shares):
        remedy = (
            f"{name!r} is not a class; {suggestion(name, shares)}" if name in priors else f"add a share for {name!r}"
        )
        raise InputError(f"--mix: {remedy}")
    return priors


def _asked(shares: dict[str, float]) -> dict[str, float]:
    print("A table rarely has the line's mix of classes. Of 100 items on the line, how many are:")
    counts = {name: typer.prompt(f"  {name}", default=float(f"{100 * share:.3g}")) for name, share in shares.items()}
    return {name: count / (sum(counts.values()) or 1) for name, count in counts.items()}


def scenario(
    data: o.Data,
    *,
    columns: Annotated[o.Given, o.table("label", "features", "ignore")],
) -> None:
    """Print a scenario that resembles a table of your own items."""
    from beltwise.simulators import scenario_from_items
    from beltwise.stream.datasets.columns import choose_features
    from beltwise.stream.history.frames import open_frames

    config = o.configured(None, columns)
    with open_frames([data], config) as found:
        label = found.config.data.label
        names = choose_features(found.table, found.config.data, [])
        chunk = found.table.read(names, [label])
    labelled = [name is not None for name in chunk.texts[label]]
    print(scenario_from_items(names, chunk.numbers[labelled], chunk.texts[label][labelled]), end="")


def keygen(
    name: Annotated[Path, Argument(metavar="NAME", help="Writes NAME.key, to hand out, and NAME.key_secret.")],
) -> None:
    """Make a pair of CURVE keys, for a service or a client."""
    from beltwise.stream.wire.endpoints import make_keys

    if not name.parent.is_dir() or any(Path(f"{name}{suffix}").exists() for suffix in (".key", ".key_secret")):
        raise InputError(f"{name}: such keys exist, or their folder does not; choose another name")
    try:
        public, secret = make_keys(name)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}; choose a folder that you can write to") from None
    print(f"Wrote {public}, to hand out, and {secret}, to keep.")
