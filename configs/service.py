"""The settings of a running service: its sockets, their guards, and its journal."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from beltwise.configs.files import ConfigPath
from beltwise.detectors.settings import Settings

DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
DEFAULT_STATE = Path("beltwise-state")
LEAST_MESSAGE_BYTES, DEFAULT_MESSAGE_BYTES = 1024, 4 << 20


class Input(Settings):
    """A socket for a producer that knows nothing of Beltwise."""

    socket: Literal["pull", "sub", "rep"] = "pull"
    """The service's end."""
    bind: str | None = None
    """An endpoint to bind."""
    connect: str | None = None
    """Or one to connect to."""
    topics: list[str] = [""]
    """What a `sub` socket subscribes to."""
    format: Literal["messages", "numpy", "float32", "float64"] = "messages"
    """`messages`: JSON or msgpack. `numpy`: a JSON header and an array. Otherwise a stream of raw numbers."""
    source: str | None = None
    """The source of frames that name none. It wins over imagezmq's `msg`. By default the topic, or `default`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.bind is None) == (self.connect is None):
            raise ValueError("an input binds or connects; give just one of the two")
        if "topics" in self.model_fields_set and self.socket != "sub":
            raise ValueError('topics are for a subscriber; set socket = "sub"')
        return self


class Security(Settings):
    """Who may reach the sockets. Without keys, they bind to loopback only."""

    key: ConfigPath | None = None
    """The service's `.key_secret` file, from `beltwise keygen`. It turns CURVE on for every socket that binds."""
    allowed_keys: list[ConfigPath] = []
    """The `.key` files of the clients that may connect."""
    trusted: list[str] = []
    """Endpoints that are bound, and peers that are asked, without keys, on a network that you trust."""
    peer_keys: dict[str, ConfigPath] = {}
    """The `.key` file of each of `learning.peers`. By default a peer must have this service's own key."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.key is None) == bool(self.allowed_keys):
            raise ValueError("key and allowed_keys go together; give both")
        return self


class Serving(Settings):
    """Where frames come in and decisions go out."""

    listen: str | None = None
    """For `Sender` and `Receiver`. It is tcp://127.0.0.1:5555 when there would otherwise be no way in, or none out."""
    pull: str | None = None
    """Binds a PULL socket for JSON and msgpack messages."""
    push: str | None = None
    """Binds a PUSH socket for decisions."""
    push_events: bool = False
    """Send events, such as drift alarms, on `push` too. They have the key `event`."""
    push_is_actuator: bool | None = None
    """Whether a decision that expires on `push` counts as not carried out. By default it does until a `Receiver` has
    taken decisions, since `push` may then feed only a logger."""
    heartbeat: PositiveFloat | None = None
    """Seconds of quiet on `push` before a heartbeat event. By default 1 with a deadline, and otherwise never."""
    tap: str | None = None
    """Binds a PUB socket that copies decisions and events to monitors."""
    metrics_port: Annotated[int, Field(gt=0, lt=65536)] | None = None
    """Serves Prometheus metrics on this loopback port."""
    max_message_bytes: Annotated[int, Field(ge=LEAST_MESSAGE_BYTES, le=1 << 28)] = DEFAULT_MESSAGE_BYTES
    """Larger messages are refused. `Sender` cuts its blocks to fit."""
    connections: PositiveInt = 16
    """About how many producers connect. It is no limit: the more, the shorter the queue that each gets."""
    state: ConfigPath = DEFAULT_STATE
    """The folder of the journal and the learnt models."""
    machine: str | None = None
    """With `--ray`, the node's `machine` label or, if it has none, its IP address. By default the one that holds the
    journal, and for a new line whichever Ray picks."""
    journal: bool = True
    """Store frames and decisions before acknowledging them. Without it, each start is from scratch."""
    journal_megabytes: PositiveFloat = 1000
    """Beyond this, the oldest records are dropped once they have been delivered."""
    buffer_megabytes: PositiveFloat = 64
    """Undelivered decisions kept in memory. Without a journal, input waits when this is full."""
    pool_seconds: Annotated[float, Field(ge=0.1)] = 10
    """How often `learning.peers` are asked for what they have learnt."""
    inputs: list[Input] = []
    security: Security = Security()

    @property
    def plain_inputs(self) -> list[Input]:
        return [Input(bind=self.pull), *self.inputs] if self.pull else self.inputs

    @property
    def has_plain_output(self) -> bool:
        return bool(self.push or self.tap or any(each.socket == "rep" for each in self.inputs))

    @property
    def listen_endpoint(self) -> str | None:
        return self.listen or (None if self.plain_inputs and self.has_plain_output else DEFAULT_ENDPOINT)
