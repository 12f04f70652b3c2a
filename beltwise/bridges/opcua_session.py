"""A session with an OPC UA server. Node ids come from the config alone, and no text of the line's is put into one."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from asyncua import ua
from asyncua.client.client import Client
from asyncua.common.ua_utils import data_type_to_variant_type
from asyncua.crypto import security_policies
from asyncua.crypto.uacrypto import CertProperties
from asyncua.ua.attribute_ids import AttributeIds
from asyncua.ua.uaerrors import UaError
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from beltwise.bridges.nodes import Target, node_id, plain
from beltwise.configs.bridge import OpcUa
from beltwise.detectors.errors import InputError
from beltwise.stream.service.turn import Complaints

_READ_AT_ONCE = 250
"""Small controllers refuse more."""
SECONDS_BETWEEN_LOOKS = 0.01
_SESSION_MS = 30_000
"""A controller has room for few sessions, so a killed bridge's must soon end."""
SERVER_STATE = "i=2259"


@contextmanager
def as_connection_error() -> Iterator[None]:
    try:
        yield
    except* (UaError, OSError) as errors:
        error = errors.exceptions[0]
        raise ConnectionError(str(error) or "the server does not answer") from None


def _der(path: Path, setting: str) -> bytes:
    """From PEM or DER, whatever the file is called. No message has the path, which may be the key itself by mistake."""
    is_key = setting == "private_key"
    try:
        is_pem = b"-----BEGIN" in (content := path.read_bytes())
        if not is_key:
            load = x509.load_pem_x509_certificate if is_pem else x509.load_der_x509_certificate
            return load(content).public_bytes(serialization.Encoding.DER)
        key = (serialization.load_pem_private_key if is_pem else serialization.load_der_private_key)(content, None)
    except (OSError, ValueError, TypeError):
        what = "private key without a passphrase" if is_key else "certificate"
        raise InputError(f"{setting}: no {what} can be read from it; name a PEM or DER file") from None
    formats = serialization.Encoding.DER, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*formats, serialization.NoEncryption())


def _application_uri(certificate: bytes) -> str:
    """A server refuses a client that calls itself otherwise than its certificate does."""
    with suppress(x509.ExtensionNotFound, IndexError):
        names = x509.load_der_x509_certificate(certificate).extensions
        alternatives = names.get_extension_for_class(x509.SubjectAlternativeName).value
        return alternatives.get_values_for_type(x509.UniformResourceIdentifier)[0]
    raise InputError("the certificate names no application; give it a subjectAltName such as URI:urn:beltwise")


class Session:
    """It outlives its connections. Nodes are named as in the config."""

    def __init__(self, settings: OpcUa, complaints: Complaints) -> None:
        self._settings, self._complaints = settings, complaints
        self._password = settings.read_password()
        self._keys: dict[str, Any] = {}
        if settings.certificate and settings.private_key:
            self._uri = _application_uri(own := _der(settings.certificate, "certificate"))
            self._keys = {"certificate": own, "private_key": _der(settings.private_key, "private_key")}
        if settings.server_certificate:
            self._keys["server_certificate"] = _der(settings.server_certificate, "server_certificate")
        tables: list[Any] = [
            *settings.readings,
            *settings.frames,
            *settings.labels,
            *settings.decisions,
            *settings.alarms,
        ]
        names = [SERVER_STATE, settings.heartbeat, settings.alive]
        for table in tables:
            names += [*table.nodes.values(), getattr(table, "trigger", None), getattr(table, "taken", None)]
        self._stated = {name: node_id(name) for name in names if name is not None}
        self.ids: dict[str, ua.NodeId] = {}
        self.targets: dict[str, Target] = {}
        self.client: Client | None = None
        logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)  # it logs a traceback for each lost connection

    async def connect(self, client: Client) -> None:
        settings = self._settings
        client.name = client.description = "Beltwise"
        client.session_timeout = _SESSION_MS
        if settings.username:
            client.set_user(settings.username)
            client.set_password(self._password or "")
        try:
            if self._keys:
                client.application_uri = self._uri
                keys: dict[str, Any] = {name: CertProperties(key, "der") for name, key in self._keys.items()}
                await client.set_security(getattr(security_policies, f"SecurityPolicy{settings.security}"), **keys)
            await client.connect()
        except ConnectionRefusedError:
            raise ConnectionError("nothing listens there") from None
        except Exception as error:  # asyncua passes on whatever its cryptography raises
            remedy = "check `security`, the login, and that each side trusts the other's certificate"
            raise ConnectionError(f"no session was opened ({str(error) or 'no answer'}); {remedy}") from None
        namespaces = await client.get_namespace_array()  # their numbers can change when the server restarts
        self.ids, self.targets = dict(self._stated), {}
        for name, stated in self._stated.items():
            if uri := getattr(stated, "NamespaceUri", None):
                if uri not in namespaces:
                    raise ConnectionError(f"it has no namespace {uri!r}, only {', '.join(namespaces)}")
                self.ids[name] = ua.NodeId(stated.Identifier, ua.Int16(namespaces.index(uri)), stated.NodeIdType)
        self.client = client

    def connected(self) -> Client:
        if self.client is None:
            raise ConnectionError("the session has ended")
        return self.client

    def complain(self, reason: str, node: str, said: str) -> None:
        self._complaints.counts[reason] += 1
        self._complaints.log(reason, said, about=node)

    def plain(self, node: str, data: ua.DataValue) -> Any:
        """None if it is not good."""
        try:
            if data.StatusCode and not data.StatusCode.is_good():
                raise ValueError(f"its status is {data.StatusCode.name}")
            return plain(data.Value.Value if data.Value else None)
        except ValueError as error:
            self.complain("qualities_bad", node, f"{node} counts as missing, since {error}.")
            return None

    async def read(self, nodes: Sequence[str]) -> list[Any]:
        values: list[ua.DataValue] = []
        for at in range(0, len(nodes), _READ_AT_ONCE):
            ids = [self.ids[node] for node in nodes[at : at + _READ_AT_ONCE]]
            values += await self.connected().uaclient.read_attributes(ids, AttributeIds.Value)
        return list(map(self.plain, nodes, values))

    async def target(self, node: str) -> Target | None:
        if node not in self.targets:
            found = self.connected().get_node(self.ids[node])
            try:
                kind = await data_type_to_variant_type(self.connected().get_node(await found.read_data_type()))
                if kind == ua.VariantType.Variant and (held := (await found.read_data_value(False)).Value):
                    kind = held.VariantType if held.Value is not None else kind
            except (ua.uaerrors.BadNodeIdUnknown, ua.uaerrors.BadAttributeIdInvalid, ValueError) as error:
                self.complain("writes_refused", node, f"{node} is no variable to write to: {error}")
                return None
            self.targets[node] = Target(node, self.ids[node], kind)
        return self.targets[node]

    async def write(self, values: Mapping[str, Any]) -> bool:
        """Returns whether the server took them all. None is written unless all can be converted."""
        targets = [target for node in values if (target := await self.target(node))]
        try:
            converted = [
                value if isinstance(value := values[each.name], ua.DataValue) else each.holding(value)
                for each in targets
            ]
        except ValueError as error:
            self.complain("writes_refused", str(error), f"{error}.")
            return False
        if len(targets) < len(values):
            return False
        ids = [each.id for each in targets]
        results = await self.connected().uaclient.write_attributes(ids, converted, AttributeIds.Value) if ids else []
        for target, result in zip(targets, results, strict=True):
            if not result.is_good():
                self.complain(
                    "writes_refused", target.name, f"The server refused to write {target.name}: {result.name}."
                )
        return all(result.is_good() for result in results)
