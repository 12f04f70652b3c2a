"""Groups of options that several commands share. A command gets each group as one parameter."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any, NamedTuple

from typer import Option


class SharedOption(NamedTuple):
    """An option that has no default."""

    metavar: str
    meaning: str
    kind: type = str
    read: Callable[[Any], Any] | None = None
    panel: str | None = None

    def as_parameter(self, name: str) -> Parameter:
        option = Option(metavar=self.metavar, help=self.meaning, callback=self.read, rich_help_panel=self.panel)
        return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[self.kind | None, option])


class Group(dict[str, SharedOption]):
    """A parameter that is annotated with it gets a dict of those options that were given."""


def with_groups_as_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it, with a parameter for each option."""
    groups: dict[str, Group] = {}
    parameters = []
    for name, parameter in signature(command).parameters.items():
        match getattr(parameter.annotation, "__metadata__", ()):
            case [Group() as group]:
                groups[name] = group
                parameters += [shared.as_parameter(option) for option, shared in group.items()]
            case _:
                parameters.append(parameter)

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = {option: value for option in group if (value := arguments.pop(option)) is not None}
        command(**arguments)

    with_options.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options
