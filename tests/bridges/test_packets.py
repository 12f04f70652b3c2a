"""Packets as paho writes them, and as the bridge reads them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from beltwise.bridges.packets import REPEATED, RETAINED, PacketSplitter

PING = b"\xd0\0"
SIZES = st.sampled_from([0, 1, 120, 130, 17_000])
MESSAGES = st.tuples(st.sampled_from(["a", "ü/b", "c" * 300]), SIZES, st.integers(0, 65535), st.booleans(), SIZES)


def written_by_paho(is_5, topic, payload, id, is_flagged, note):
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5 if is_5 else paho.MQTTv311)
    written, properties = [], Properties(PacketTypes.PUBLISH)
    if note:
        properties.UserProperty = ("note", "n" * note)
    client._sock, client._packet_queue = object(), lambda _, packet, *more: written.append(bytes(packet))
    client._send_publish(id, topic, payload, min(id, 1), is_flagged, is_flagged, properties=properties)
    client._sock = None
    return written[0]


@given(st.booleans(), st.lists(MESSAGES, max_size=4), st.sampled_from([1, 2, 7, 1000, 10**6]))
def test_packets_are_the_same_however_they_arrive(is_5, messages, step):
    stream, wanted = b"", []
    for topic, size, id, is_flagged, note in messages:
        stream += written_by_paho(is_5, topic.encode(), b"\x80" * size, id, is_flagged, note) + PING
        flags = 0x30 | min(id, 1) << 1 | (RETAINED | REPEATED) * is_flagged
        wanted += [(topic.encode(), b"\x80" * size, flags, id), PING]
    splitter = PacketSplitter(is_5)
    assert [each for at in range(0, len(stream), step) for each in splitter.split(stream[at : at + step])] == wanted


@pytest.mark.parametrize("stream", [b"\x30\xff\xff\xff\xff\xff", b"\x30\2\0\5", b"\x30\0", b"\x30\4\0\1a\5" + PING * 9])
def test_what_is_not_mqtt_ends_the_connection(stream):
    with pytest.raises(ConnectionError, match="not MQTT"):
        PacketSplitter(True).split(stream)
