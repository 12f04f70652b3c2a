"""The config of `beltwise bridge`."""

import os
import re
from typing import Annotated, ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, NonNegativeFloat, PositiveFloat, ValidationInfo, field_validator, model_validator

from beltwise.configs.files import ConfigPath
from beltwise.configs.service import DEFAULT_ENDPOINT
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.settings import Settings

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_Name = Annotated[str, Field(min_length=1, max_length=256)]


def _require_known(setting: str, template: str, known: list[str]) -> None:
    if unknown := set(PLACEHOLDER.findall(template)) - set(known):
        raise ValueError(f"{setting} has {{{unknown.pop()}}}; it may have {listing(known) or 'no such name'}")


class BridgedLine(Settings):
    """The line that the bridge serves."""

    endpoint: str = DEFAULT_ENDPOINT
    """The service's `listen`."""
    source: _Name = "default"
    """Of all input that names no other."""
    name: _Name | None = None
    """The line keeps the bridge's output under this name. By default the config's folder and name."""
    watching: bool = False
    """The decisions are only a copy, and another receiver acts on them."""
    heartbeat: PositiveFloat = 1.0
    """Seconds between heartbeats."""
    key: ConfigPath | None = None
    """The bridge's `.key_secret` file."""
    server_key: ConfigPath | None = None
    """The service's `.key` file."""


class Login(Settings):
    schemes: ClassVar[tuple[str, ...]]

    url: str
    """Where to connect."""
    username: str | None = None
    """Without one, the bridge is anonymous."""
    password_file: ConfigPath | None = None
    """A file that holds the password."""
    password_env: str | None = None
    """Or the name of an environment variable that does."""
    certificate: ConfigPath | None = None
    """The bridge's own."""
    private_key: ConfigPath | None = None
    """Of that certificate, without a passphrase."""
    verify: bool = True
    """Refuse a server that cannot prove who it is."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        # No message repeats the url, which may hold a password by mistake.
        if "@" in self.url or "?" in self.url:
            raise ValueError("url holds a login or a query; give username, and password_file or password_env")
        try:
            parts = urlsplit(self.url)
            is_whole = parts.scheme in self.schemes and parts.hostname and parts.port != 0
        except ValueError:
            is_whole = False
        if not is_whole:
            raise ValueError(f"write url as {' or '.join(f'{scheme}://HOST:PORT' for scheme in self.schemes)}")
        if self.password_file and self.password_env:
            raise ValueError("give just one of password_file and password_env")
        if (self.password_file or self.password_env) and not self.username:
            raise ValueError("a password needs a username; add it")
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("certificate and private_key go together; give both")
        return self

    def read_password(self) -> str | None:
        if self.password_env:
            if self.password_env not in os.environ:
                raise InputError("the variable that password_env names is not set; set it to the password")
            return os.environ[self.password_env]
        try:
            return self.password_file.read_text(encoding="utf-8-sig").rstrip("\r\n") if self.password_file else None
        except (OSError, ValueError):
            raise InputError("password_file cannot be read; check its path and rights, and save it as UTF-8") from None


class Topic(Settings):
    """Labels, labs' counts and actuators' reports, with the keys of the protocol."""

    level_names: ClassVar[list[str]] = ["source", "key", "item", "label", "outcome", "action"]
    """What a level in braces may be called. Empty: anything."""

    topic: str
    """With `+` and `#`. A level in braces matches like `+`, and names what it matched, as `{source}` does."""
    source: _Name | None = None
    """In place of `line.source`."""

    @model_validator(mode="after")
    def _check_topic(self) -> Self:
        *levels, last = self.topic.split("/")
        for level in levels if last == "#" else [*levels, last]:
            if level != "+" and not PLACEHOLDER.fullmatch(level) and re.search(r"[+#{}\0]", level):
                raise ValueError(f"topic has the level {level!r}; +, # and {{name}} stand alone, and # comes last")
        if self.level_names:
            _require_known("topic", self.topic, self.level_names)
        if not self.topic:
            raise ValueError("topic is empty; name one")
        return self


class ValuesTopic(Topic):
    value: str | None = None
    """The JSON key of the one value to take, with dots between nested keys. Empty: `value` is a channel too."""
    time: str | None = None
    """The key of the time. Empty: the time of arrival."""
    quality: str | None = None
    """The key of the quality. Empty: there is none."""
    good: list[str | int] | None = None
    """The qualities that are good, in place of the usual ones."""


class ReadingsTopic(ValuesTopic):
    """Values of tags, which the line holds and makes frames of."""

    level_names = []

    tag: _Name | None = None
    """The tag's name. It may have `{field}`, `{topic}` and the topic's names."""
    retained: bool = True
    """Take the message that the broker has retained, however old it is."""

    @model_validator(mode="after")
    def _check_tag(self) -> Self:
        _require_known("tag", self.tag or "", ["field", "topic", *PLACEHOLDER.findall(self.topic)])
        return self


class FramesTopic(ValuesTopic):
    """Each message is one frame, such as the measurements of one item."""

    level_names = ["source", "key", "position", "context"]

    key: str = "key"
    """The JSON key of the item's key."""
    position: str = "position"
    """The JSON key of its position."""
    context: str = "context"
    """The JSON key of its context."""


class Mqtt(Login):
    """A broker, at `mqtts://HOST:8883` with TLS or at `mqtt://HOST:1883` without."""

    schemes = ("mqtts", "mqtt")

    ca: ConfigPath | None = None
    """The certificates to trust, in place of the system's."""
    version: Literal["5", "3.1.1"] = "5"
    """Of MQTT."""
    client_id: str | None = None
    """The broker keeps the bridge's input under it. By default it is made of the host's and the bridge's names."""
    session_seconds: Annotated[int, Field(ge=0, lt=2**32)] = 3600
    """How long the broker keeps input for a bridge that is away. With 3.1.1, only 0 sets a limit."""
    decisions: str | None = None
    """The topic for decisions. It may have `{source}`, `{action}` and `{class}`."""
    alarms: str | None = None
    """For each change of an alarm. It may have `{source}`."""
    events: str | None = None
    """For all other events. It may have `{source}` and `{event}`."""
    heartbeat: str | None = None
    """For the heartbeat."""
    readings: list[ReadingsTopic] = []
    frames: list[FramesTopic] = []
    labels: list[Topic] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = {"decisions": ["source", "action", "class"], "alarms": ["source"], "events": ["source", "event"]}
        for setting in (*names, "heartbeat"):
            if (topic := getattr(self, setting)) is not None:
                _require_known(setting, topic, names.get(setting, []))
                if not topic or not topic.isprintable() or re.search("[+#]", topic):
                    raise ValueError(f"{setting} is no topic to publish on; write one without + and #")
        if (self.ca or self.certificate) and not self.url.lower().startswith("mqtts:"):
            raise ValueError("certificates are for TLS; begin url with mqtts://")
        return self


class ReadingNodes(Settings):
    """Nodes that are read at a steady rate, as tags."""

    nodes: Annotated[dict[_Name, str], Field(min_length=1)]
    """Each tag's node, such as `ns=2;s=Pump.Flow` or `nsu=urn:plc;i=7`."""
    source: _Name | None = None
    """In place of `line.source`."""
    seconds: PositiveFloat = 0.25
    """Between reads. Keep it below the line's period."""


class TriggeredNodes(Settings):
    """Nodes that are read once for each item."""

    nodes: Annotated[dict[_Name, str], Field(min_length=1)]
    """For a frame: each channel's node, and any of `key`, `position` and `context`. For a label: its keys."""
    trigger: str
    """The node that changes once the others are set. A Boolean one counts when it rises."""
    taken: str | None = None
    """A node that gets the trigger's value once the line has stored the item."""
    source: _Name | None = None
    """In place of `line.source`."""


DecisionField = Literal[
    "action", "class", "key", "item", "source", "position", "last_position", "expires_position", "time", "expires",
    "flagged", "posterior", "sequence",
]  # fmt: skip


class DecisionNodes(Settings):
    """Nodes that each decision is written to."""

    nodes: Annotated[dict[DecisionField, str], Field(min_length=1)]
    """`sequence` counts the decisions, and is written last. `posterior` is that of the class."""
    codes: dict[str, bool | int] = {}
    """What stands for each action or class in a node that holds no text."""
    taken: str | None = None
    """A node to which the controller copies `sequence`. The next decision waits for that."""
    hold: NonNegativeFloat = 0.05
    """Without `taken`, the seconds for which a decision stays before the next replaces it."""
    source: _Name | None = None
    """Only this source's. By default all."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.taken and "sequence" not in self.nodes:
            raise ValueError("taken is a copy of sequence; add that to nodes")
        return self


class AlarmNodes(Settings):
    """Nodes that show the alarms as they stand, at each heartbeat."""

    nodes: Annotated[dict[Literal["active", "unacknowledged", "id", "channel", "name"], str], Field(min_length=1)]
    """`active` and `unacknowledged` are counts, or Booleans. The others are of the newest active alarm."""
    source: _Name | None = None
    """Only this source's. By default all."""


class OpcUa(Login):
    """A server, at `opc.tcp://HOST:4840`."""

    schemes = ("opc.tcp",)

    security: Literal["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss", "none"] = "Basic256Sha256"
    """The policy by which messages are signed and encrypted."""
    server_certificate: ConfigPath | None = None
    """The one certificate that the server may have."""
    heartbeat: str | None = None
    """A node that counts up, or toggles, for as long as the line is alive."""
    alive: str | None = None
    """A node that says whether it is. A bridge that is killed cannot clear it, so watch `heartbeat` too."""
    readings: list[ReadingNodes] = []
    frames: list[TriggeredNodes] = []
    labels: list[TriggeredNodes] = []
    decisions: list[DecisionNodes] = []
    alarms: list[AlarmNodes] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.security == "none":
            if self.certificate or self.server_certificate:
                raise ValueError('with security = "none" no certificate is used; leave one or the other out')
        elif not self.certificate or (self.verify and not self.server_certificate):
            raise ValueError('give certificate, private_key and server_certificate, or set security = "none"')
        return self


class BridgeConfig(Settings):
    """`beltwise bridge` reads a file of its own, with `[line]` and either `[mqtt]` or `[opcua]`."""

    state: ConfigPath | None = None
    """The folder for the bridge's one small file, which is named after the config. By default the config's own."""
    line: BridgedLine = BridgedLine()
    mqtt: Mqtt | None = None
    opcua: OpcUa | None = None

    @field_validator("mqtt", "opcua", mode="before")
    @classmethod
    def _require_a_table(cls, given: object, field: ValidationInfo) -> object:
        if isinstance(given, str | list):  # the usual message would repeat it, and with it any password
            raise ValueError(f"write it as one table, under [{field.field_name}]")
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.mqtt is None) == (self.opcua is None):
            raise ValueError("a bridge speaks one protocol; give either [mqtt] or [opcua]")
        ways = {"readings", "frames", "labels", "decisions", "alarms", "events", "heartbeat", "alive"}
        if not any(getattr(self.mqtt or self.opcua, way, None) for way in ways):
            raise ValueError("it carries nothing; add readings, frames, labels, decisions, alarms or a heartbeat")
        return self
