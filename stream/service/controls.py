"""Changes to a service's pipeline that come by a control message."""

import secrets

import msgspec

from beltwise.detectors.archive import unpack
from beltwise.detectors.errors import suggestion
from beltwise.detectors.model_file import checked
from beltwise.stream.log import Configure
from beltwise.stream.outputs import Refused
from beltwise.stream.pipeline.pipeline import Pipeline
from beltwise.stream.service.delivery.receivers import Receivers
from beltwise.stream.service.peers import Peers
from beltwise.stream.wire.protocol import OUTDATED, Control


class Revision:
    """Names all the controls that this run of the service has admitted, even those of the turn that is under way."""

    def __init__(self) -> None:
        self._run, self._count = secrets.token_hex(4), 0

    def __str__(self) -> str:
        return f"{self._run}-{self._count}"

    def require(self, named: str | None) -> None:
        if named not in (None, str(self)):
            raise Refused("controls_refused", OUTDATED)

    def advance(self) -> None:
        self._count += 1


def admit_control(control: Control, pipeline: Pipeline, receivers: Receivers, peers: Peers) -> list[Configure]:
    """Raises `Refused` for a change that the running line cannot take."""
    if control.forget is not None:
        if control.forget not in receivers.named:
            remedy = suggestion(control.forget, receivers.named) if receivers.named else "there are none"
            raise Refused("controls_refused", f"no receiver is named {control.forget!r}; {remedy}")
        receivers.forget(control.forget)
    if control.configure is None:
        return []
    try:
        change = unpack(control.configure, Configure)
        for model in change.models.values():
            checked(model, "the new model")
        layout = pipeline.layout_after(change)
        peers.require_reachable((change.settings or pipeline.settings).learning.peers)
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise Refused("controls_refused", str(error)) from None
    if not layout.takes_frames_of(pipeline.layout):
        raise Refused("controls_refused", "the change alters what a frame holds; restart the service and the senders")
    return [change]
