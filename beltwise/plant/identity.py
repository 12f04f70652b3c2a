"""Whose state folder it is. Another line would get its undelivered decisions, and go on with its item numbers."""

import logging
from contextlib import closing, suppress
from pathlib import Path

from msgspec import Struct

from beltwise.detectors.archive import Format, pack
from beltwise.detectors.errors import DamageError, InputError, listing
from beltwise.stream.service.journalling.journal import JOURNAL_FILE, Journal

_FORMAT = Format("identity", 1, "a new one is written")
_FILE = "identity"


class LineIdentity(Struct):
    """None is unknown."""

    channels: tuple[str, ...]
    name: str | None = None
    """After its config. It is empty without one."""
    training: str | None = None
    """The `training_id` of the model that it was launched with."""
    endpoints: list[str] | None = None
    config_folder: str | None = None
    """The path of the folder that holds its config."""

    def require_same_line(self, state: Path) -> None:
        """A line changes one thing at a time, where another line differs in several."""
        if (owner := _owner_of(state)) is None:
            return
        config = f"the config {owner.name!r}" if owner.name else "no config"
        traits = (
            (owner.name, self.name, config)
            if owner.name != self.name
            else (owner.config_folder, self.config_folder, f"{config} in the folder {owner.config_folder!r}"),
            (owner.training, self.training, f"the model {owner.training}"),
            (owner.endpoints, self.endpoints, f"the endpoints {listing(owner.endpoints or ())}"),
        )
        differences = [said for theirs, ours, said in traits if None not in (theirs, ours) and theirs != ours]
        if set(owner.channels).isdisjoint(self.channels):
            differences.append(f"frames of {listing(owner.channels)}")
        elif len(differences) < 2:
            return
        raise InputError(
            f"{state} belongs to another line, which has {' and '.join(differences)}; give this one its own --state "
            "or, if it is the same line with those changes, start it once with --same-line"
        )

    def claim(self, state: Path) -> None:
        _FORMAT.write(state / _FILE, pack(self))


def _owner_of(state: Path) -> LineIdentity | None:
    if (state / _FILE).exists():
        try:
            return _FORMAT.read(state / _FILE, LineIdentity)
        except DamageError as error:
            logging.getLogger("beltwise").warning("%s", error)
    if (state / JOURNAL_FILE).exists():  # by itself it tells only what its frames hold
        with suppress(DamageError), closing(Journal(state)) as journal:
            if journal.end.position:
                return LineIdentity(journal.recover().channels)
    return None
