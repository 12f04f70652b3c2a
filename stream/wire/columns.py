"""Decisions and events as msgpack, with each column of numbers as one binary array."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from beltwise.detectors.archive import content_of, element_type
from beltwise.detectors.kernels.risks import weighed
from beltwise.stream.outputs import Decisions, Event


def _array(annotation: Any, content: bytes) -> Any:
    return np.frombuffer(content, element_type(annotation))


_encode = msgspec.msgpack.Encoder(enc_hook=content_of).encode
_encode_few = msgspec.msgpack.Encoder(enc_hook=np.ndarray.tobytes).encode  # it copies, but runs no Python
_FEW = 64
_DECODER: msgspec.msgpack.Decoder[Decisions | Event] = msgspec.msgpack.Decoder(Decisions | Event, dec_hook=_array)
encode_json = msgspec.json.Encoder().encode


def decode_columns(content: bytes | msgspec.Raw) -> Decisions | Event:
    output = _DECODER.decode(content)
    if isinstance(output, Decisions):
        output.log_likelihood, output.posterior, output.risk = (
            table.reshape(len(output), -1) for table in (output.log_likelihood, output.posterior, output.risk)
        )
    return output


def encode_columns(output: Decisions | Event) -> bytes:
    if isinstance(output, Event):
        return _encode(output)
    return (_encode_few if len(output.item) < _FEW else _encode)(replace(output, basis=None))


def encode_compactly(output: Decisions | Event) -> bytes:
    """For the journal: without the posteriors and risks, which are most of a decision, and follow from the rest."""
    if isinstance(output, Event) or output.basis is None:
        return _encode(output)
    return _encode(replace(output, posterior=output.posterior[:, :0], risk=output.risk[:, :0]))


def decode_compact(content: bytes) -> Decisions | Event:
    output = decode_columns(content)
    if isinstance(output, Decisions) and output.basis is not None:
        classes, basis = len(output.classes), output.basis.copy()
        if output.log_likelihood.shape[1] != classes:
            raise ValueError("its scores do not match its classes")
        loss = basis[classes:].reshape(classes, -1)
        output.posterior, output.risk = weighed(output.log_likelihood.copy(), basis[:classes], loss)
    return output
