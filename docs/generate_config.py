"""Writes config.md from the schema: `python docs/generate_config.py`."""

import ast
import inspect
from collections import ChainMap
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

import tomlkit
from pydantic import Field

from beltwise.configs.bridge import BridgeConfig
from beltwise.configs.schema import Config
from beltwise.detectors.segmenters.kinds import EACH_FRAME, KINDS
from beltwise.detectors.segmenters.settings import Segmenting
from beltwise.detectors.settings import Settings

PAGE = Path(__file__).with_name("config.md")
INTRODUCTION = """\
# Config

A config is a TOML file, and `beltwise init` writes a commented one. Every setting is optional unless marked, a key
that is not listed here is an error, and a relative path starts from the file's folder. Options on the command line
override it. In Python, `Pipeline` takes `segmenter`, `learning` and the line's other tables as keyword arguments, and
`fit` takes the keys of `training`.

This page is generated from the schema by `python docs/generate_config.py`.
"""


def parts_of(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from parts_of(argument)


def table_within(field):
    return next(
        (part for part in parts_of(field.annotation) if isinstance(part, type) and issubclass(part, Settings)), None
    )


def one_line(text):
    return " ".join((text or "").split())


@cache
def help_of(schema):
    """By field, the docstring under it."""
    (definition,) = ast.parse(inspect.getsource(schema)).body
    own = {
        field.target.id: below.value.value
        for field, below in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
    }
    bases = [base for base in schema.__bases__ if issubclass(base, Settings)]
    return dict(ChainMap(own, *map(help_of, bases)))


def row(name, field, meaning):
    default = field.get_default(call_default_factory=True)
    if field.is_required():
        default = "required"
    elif default is not None:
        default = f"`{tomlkit.item(str(default) if isinstance(default, Path) else default).as_string() or '{}'}`"
    choices = [
        f"`{value}`" for part in parts_of(field.annotation) if get_origin(part) is Literal for value in get_args(part)
    ]
    if not all(choice in meaning for choice in choices):
        meaning += f" Values: {', '.join(choices)}."
    return f"| `{name}` | {default or ''} | {meaning} |"


def own_fields(schema):
    return {name: (field, help_of(schema).get(name)) for name, field in schema.model_fields.items()}


def fields_of(schema):
    """By name, each with its help. The one table of the segmenters has the keys of all their kinds."""
    if schema is not Segmenting:
        return own_fields(schema)
    meanings = [f"`{name}`: {kind.__doc__[0].lower()}{kind.__doc__[1:]}" for name, kind in KINDS.items()]
    fields = {name: field for kind in KINDS.values() for name, field in own_fields(kind).items()}
    return fields | {"kind": (Field(EACH_FRAME.kind), " ".join(meanings))}


def sections(schema, title, path, seen):
    """The schema's own keys, then each of its tables that has not been described yet."""
    rows, nested = [], []
    for name, (field, meaning) in fields_of(schema).items():
        if (table := table_within(field)) is None:
            rows.append(row(name, field, one_line(meaning)))
        elif table in seen:
            rows.append(f"| `{name}` | | {one_line(meaning)} As in `{seen[table]}`. |")
        else:
            origin = get_origin(field.annotation)
            own = f"{path}{name}{'.NAME' if origin is dict else ''}"
            seen[table] = f"[[{own}]]" if origin is list else f"[{own}]"
            nested += sections(table, f"`{seen[table]}`", f"{own}.", seen)
    return [
        f"## {title}",
        one_line(schema.__doc__),
        "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]) if rows else "",
        *nested,
    ]


def page():
    parts = [*sections(Config, "Top level", "", {}), *sections(BridgeConfig, "A bridge's config", "", {})]
    return "\n\n".join([INTRODUCTION.strip(), *filter(None, parts)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
