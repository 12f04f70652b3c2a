import stat
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
import zmq

from beltwise import InputError, Receiver, Sender
from beltwise.configs.service import Serving
from beltwise.detectors.archive import pack
from beltwise.stream.clients.connection import Connection
from beltwise.stream.log import Configure
from beltwise.stream.wire.protocol import Control
from beltwise.stream.wire.sockets import Sockets


@pytest.fixture
def keys(command, tmp_path):
    for name in ("service", "friend", "stranger"):
        command("keygen", name)
    return {"key": tmp_path / "service.key_secret", "allowed_keys": [tmp_path / "friend.key"]}


def test_only_listed_keys_get_in(serve, keys, until, plug):
    served = serve(listen="tcp://127.0.0.1:*", pull="tcp://127.0.0.1:*", security=keys)
    assert stat.S_IMODE(keys["key"].stat().st_mode) == 0o600
    friend = {"key": "friend.key_secret", "server_key": "service.key"}
    plug(zmq.PUSH, served["pull"]).send_json({"source": "keyless", "x": [0, 0]})
    for given in ({}, friend | {"key": "stranger.key_secret"}):
        with pytest.raises(TimeoutError), Sender(served["listen"], "stranger", timeout=0.3, **given) as sender:
            sender.send([0, 0])
    until(lambda: served.count("keys_refused"))
    with Sender(served["listen"], "friend", **friend) as sender, Receiver(served["listen"], **friend) as receiver:
        sender.send([0, 0])
        assert receiver.receive(30).sources == ["friend"]
    assert served.count("items") == 1


class Unbound:
    """Stands in for a socket, so that no such address is ever bound."""

    endpoint, curve_server = None, False

    def bind(self, endpoint):
        self.endpoint = endpoint

    def get_string(self, option):
        return self.endpoint


@pytest.mark.parametrize("host", ["*", "0.0.0.0", "[::]", "eth0", "192.0.2.1", "line.example", "127.0.0.1;0.0.0.0"])
def test_binding_beyond_loopback_needs_keys_or_trust(host, keys):
    endpoint = f"tcp://{host}:5555"

    def bind(**security):
        with ExitStack() as stack:
            Sockets(Serving(security=security), Counter(), stack).bind(socket := Unbound(), endpoint)
        return socket

    with pytest.raises(InputError, match="open to other machines"):
        bind(trusted=[f"tcp://{host}:5556"])
    assert bind(trusted=[endpoint]).endpoint == endpoint
    assert bind(**keys).curve_server


def test_controls_need_the_state_folder(serve, ipc, model):
    served = serve()
    with Connection(ipc()) as connection, pytest.raises(InputError, match="state folder"):
        connection.ask(Control(pack(Configure(None, {"": model}))), 30)
    assert served.count("controls_refused") == 1
    assert stat.S_IMODE((served.state / "control").stat().st_mode) == 0o600


def test_a_second_instance_is_refused(serve, ipc, tmp_path):
    served = serve()
    with pytest.raises(InputError, match="another service is using it"):
        serve(listen=ipc("other"))
    with pytest.raises(InputError, match="another process is bound"):
        serve(state=tmp_path / "other")
    with Sender(ipc(), timeout=30) as sender:
        sender.send([0, 0])
    assert served.count("items") == 1


def test_an_ipc_path_never_replaces_a_file(serve, ipc):
    (path := Path(ipc()[6:])).write_text("precious")
    with pytest.raises(InputError, match="a file of that name exists"):
        serve()
    assert path.read_text() == "precious"


def test_sources_are_limited(serve, ipc):
    served = serve(line={"max_sources": 2})
    sender = Sender(ipc(), timeout=30)
    for source in "abc":
        sender.send([0, 0], source=source)
    with pytest.raises(InputError, match="max_sources"):
        sender.close()
    assert served.status()["sources"] == 2
