"""Decisions and events as msgpack, with each column of numbers as one binary array."""

from typing import Any

import msgspec
import numpy as np

from beltwise.detectors.archive import element_type
from beltwise.stream.outputs import Decisions, Event


def _array_bytes(array: Any) -> memoryview:
    return np.ascontiguousarray(array).data


def _array(annotation: Any, content: bytes) -> Any:
    return np.frombuffer(content, element_type(annotation))


encode_columns = msgspec.msgpack.Encoder(enc_hook=_array_bytes).encode
_DECODER: msgspec.msgpack.Decoder[Decisions | Event] = msgspec.msgpack.Decoder(Decisions | Event, dec_hook=_array)
decode_columns = _DECODER.decode
encode_json = msgspec.json.Encoder().encode
