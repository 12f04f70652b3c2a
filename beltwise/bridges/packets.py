"""What a broker sends, cut into packets. paho takes longer to read one message than a bridge does to pass it on."""

from typing import TypeAlias

Published: TypeAlias = tuple[bytes, bytes, int, int]
"""Topic, payload, flags, and the id, which is 0 with QoS 0."""
RETAINED, REPEATED = 0x01, 0x08
_PUBLISH, _QOS = 3, 0x06
_MORE = 0x80


def _length_at(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """A number of seven bits in each byte, and where it ends."""
    length = 0
    for shift in (0, 7, 14, 21):
        byte = data[at]
        length, at = length | (byte & ~_MORE) << shift, at + 1
        if byte < _MORE:
            return length, at
    raise ConnectionError("what it sends is not MQTT")


class PacketSplitter:
    def __init__(self, has_properties: bool) -> None:
        self._has_properties = has_properties
        self._rest, self._wanted = bytearray(), 0

    def split(self, received: bytes) -> list[Published | bytes]:
        """The packets that are now complete, in order. Any but a message is left as it is, for paho."""
        self._rest += received
        if len(self._rest) < self._wanted:
            return []
        data, start, packets = bytes(self._rest), 0, list[Published | bytes]()
        self._wanted = 0
        while start < len(data):
            try:
                length, body = _length_at(data, start + 1)
            except IndexError:
                break
            if (end := body + length) > len(data):
                self._wanted = end - start
                break
            packets.append(self._message(data, start, body, end) if data[start] >> 4 == _PUBLISH else data[start:end])
            start = end
        del self._rest[:start]
        return packets

    def _message(self, data: bytes, start: int, body: int, end: int) -> Published:
        flags, id = data[start], 0
        try:
            at = body + 2 + (data[body] << 8 | data[body + 1])
            topic = data[body + 2 : at]
            if flags & _QOS:
                id, at = data[at] << 8 | data[at + 1], at + 2
            if self._has_properties:
                length, at = _length_at(data, at)
                at += length
        except IndexError:
            at = end + 1
        if at > end:
            raise ConnectionError("what it sends is not MQTT")
        return topic, data[at:end], flags, id
