"""Decisions and events as msgpack, with each column of numbers as one binary array."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from beltwise.detectors.archive import content_of, element_type
from beltwise.stream.outputs import Decisions, Event


def _array(annotation: Any, content: bytes) -> Any:
    return np.frombuffer(content, element_type(annotation))


def column_decoder(schema: Any) -> Callable[[bytes | msgspec.Raw], Any]:
    """Its arrays are flat, and read-only."""
    return msgspec.msgpack.Decoder(schema, dec_hook=_array).decode


encode_arrays = msgspec.msgpack.Encoder(enc_hook=content_of).encode
_encode_short_arrays = msgspec.msgpack.Encoder(enc_hook=np.ndarray.tobytes).encode
_FEW_ITEMS = 64
"""Their columns are copied in less time than a hook in Python takes to be called."""
_decode = column_decoder(Decisions | Event)
encode_json = msgspec.json.Encoder().encode


def decode_columns(content: bytes | msgspec.Raw) -> Decisions | Event:
    output: Decisions | Event = _decode(content)
    if isinstance(output, Decisions):
        output.log_likelihood, output.posterior, output.risk = (
            table.reshape(len(output), -1) for table in (output.log_likelihood, output.posterior, output.risk)
        )
    return output


def encode_columns(output: Decisions | Event) -> bytes:
    if isinstance(output, Event):
        return encode_arrays(output)
    return (_encode_short_arrays if len(output.item) <= _FEW_ITEMS else encode_arrays)(replace(output, basis=None))
