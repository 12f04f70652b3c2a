"""MQTT topics: which table takes a message, what its tags are called, and how text gets into a topic."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import zip_longest
from typing import Any
from urllib.parse import quote

from beltwise.bridges.intake import STAMPS, Intake, checked
from beltwise.bridges.payloads import Found, Unpacker, at_path, parsed, value_of
from beltwise.configs.bridge import PLACEHOLDER, FramesTopic, Mqtt, ReadingsTopic, Topic, ValuesTopic
from beltwise.stream.service.turn import Complaints

_TOPICS_KEPT, _TAGS_KEPT = 100_000, 4096
_JSON_STARTS = b'{["'
_MALFORMED = (ValueError, TypeError, OverflowError, RecursionError)


def filter_of(template: str) -> str:
    return "/".join("+" if PLACEHOLDER.search(level) else level for level in template.split("/"))


def _covering(one: str, other: str) -> str | None:
    """The narrowest filter that takes all that these two do. None if no topic matches both."""
    if one.startswith("$") != other.startswith("$"):  # no wildcard matches a broker's own topics
        return None
    levels: list[str] = []
    for mine, theirs in zip_longest(one.split("/"), other.split("/")):
        if "#" in (mine, theirs):
            return "/".join([*levels, "#"])
        if None in (mine, theirs) or (mine != theirs and "+" not in (mine, theirs)):
            return None
        levels.append(mine if mine == theirs else "+")
    return "/".join(levels)


def without_overlap(filters: Iterable[str]) -> list[str]:
    """A broker may send a message once for each subscription that matches it."""
    apart: list[str] = []
    for each in filters:
        while overlap := next((other for other in apart if _covering(each, other)), None):
            apart.remove(overlap)
            each = _covering(each, overlap) or each
        apart.append(each)
    return apart


@lru_cache(maxsize=_TAGS_KEPT)
def _escaped(text: str) -> str:
    return "".join(each if each.isprintable() and each not in "/+#$%" else quote(each, safe="") for each in text)


def topic_for(template: str, names: Mapping[str, Any]) -> str:
    """A name stays within its level, and is never a wildcard."""
    return PLACEHOLDER.sub(lambda name: _escaped(str(names.get(name[1]) or "line")), template)


def matched(template: str, topic: str) -> list[tuple[str, str]] | None:
    """Each wildcard's name, if it has one, and what it stands for."""
    wanted, levels, found = template.split("/"), topic.split("/"), []
    if wanted[0] == "$share":
        wanted = wanted[2:]
    if wanted[-1:] == ["#"]:
        levels[len(wanted) - 1 :] = ["/".join(levels[len(wanted) - 1 :])]
    if len(wanted) != len(levels):
        return None
    for pattern, level in zip(wanted, levels, strict=True):
        if pattern in ("+", "#") or pattern.startswith("{"):
            found.append((pattern.strip("{}+#"), level))
        elif pattern != level:
            return None
    return found


class Route:
    """Where the messages of one topic go."""

    def __init__(self, topic: str, table: Topic, wildcards: list[tuple[str, str]], router: "Router") -> None:
        self._topic, self._table, self._router, self._intake = topic, table, router, router.intake
        self._names = {name: level for name, level in wildcards if name}
        self._source = checked(self._names.get("source") or table.source or router.source, "source")
        self._stem = "/".join(level for name, level in wildcards if level and name != "source")
        self._tags: dict[str, str] = {}
        self._stamps: Mapping[str, Any] = self._names
        self._stamp_paths = {name: getattr(table, name, name) for name in STAMPS}
        if "position" in self._names:
            self._stamps = self._names | {"position": value_of(self._names["position"])}
        self.takes_retained = isinstance(table, ReadingsTopic) and table.retained
        self.is_of_frames = isinstance(table, FramesTopic)
        self.take = {ReadingsTopic: self._readings, FramesTopic: self._frames, Topic: self._labels}[type(table)]

    def _values(self, document: Any, now: float) -> list[Found]:
        return self._router.unpackers[id(self._table)].values(document, self._topic, now)

    def _readings(self, payload: bytes, now: float) -> None:
        if payload[0] not in _JSON_STARTS:
            try:
                return self._intake.reading(self._source, self._tags[""], float(payload), now)
            except (KeyError, ValueError):
                pass
        found = self._values(parsed(payload), now)
        tags = [self._tags.get(each.field) or self._tag(each) for each in found]
        if len(found) > 1 and len(set(tags)) < len({each.field for each in found}):
            raise ValueError("it holds several values for one tag; set `value`, or put {field} into `tag`")
        for tag, each in zip(tags, found, strict=True):
            self._intake.reading(self._source, tag, each.value, each.time)
        return None

    def _tag(self, found: Found) -> str:
        """By default it has all that tells this value from the table's others."""
        field, last_level = found.field, self._topic.rpartition("/")[2]
        if template := getattr(self._table, "tag", None):
            names = {"field": field, "topic": self._topic} | self._names
            tag = PLACEHOLDER.sub(lambda name: names[name[1]], template)
        elif not field or field.startswith("["):
            tag = (self._stem or last_level) + field
        else:
            tag = f"{self._stem}/{field}" if self._stem and not found.is_tag else field
        checked(tag, "tag")
        if len(self._tags) < _TAGS_KEPT:
            self._tags[field] = tag
        return tag

    def _frames(self, payload: bytes, now: float) -> None:
        document = parsed(payload)
        is_several = isinstance(document, list) and document and isinstance(document[0], dict | list)
        self._take_each(self._frame, document if is_several else [document], now)

    def _labels(self, payload: bytes, now: float) -> None:
        document = parsed(payload)
        self._take_each(self._label, document if isinstance(document, list) else [document], now)

    def _take_each(self, take: Callable[[Any, float], None], documents: list[Any], now: float) -> None:
        """A bad one does not take the others with it."""
        for document in documents:
            try:
                take(document, now)
            except _MALFORMED as error:
                self._router.leave_out(self._topic, error)

    def _frame(self, document: Any, now: float) -> None:
        found = self._values(document, now)
        if not isinstance(document, dict):
            self._intake.frame(self._source, [each.value for each in found], found[0].time, self._stamps)
            return
        paths = self._stamp_paths
        stamps = {name: given for name, path in paths.items() if (given := at_path(document, path)) is not None}
        x: Any
        if isinstance(document.get("x"), list):  # as in the line's own messages
            x = [each.value for each in found if each.field.startswith("x[")]
        else:  # a number may be both a stamp and a channel, as a position can
            x = {
                each.field: each.value
                for each in found
                if type(each.value) is not str or each.field not in paths.values()
            }
            x = [x[""]] if "" in x else x
        self._intake.frame(self._source, x, found[0].time, {**self._stamps, **stamps})

    def _label(self, document: Any, now: float) -> None:
        given = self._names | (document if isinstance(document, dict) else {"label": document})
        self._intake.label(str(checked(given.get("source"), "source") or self._source), given)


class Router:
    """A message goes to the first table whose topic matches. Those without wildcards come first."""

    def __init__(self, settings: Mqtt, source: str, intake: Intake, complaints: Complaints) -> None:
        self.source, self.intake, self._complaints = source, intake, complaints
        tables: list[Topic] = [*settings.labels, *settings.frames, *settings.readings]
        self._tables = sorted(tables, key=lambda table: ("#" in table.topic, filter_of(table.topic).count("+")))
        self.filters = without_overlap(filter_of(table.topic) for table in tables)
        self.unpackers = {id(table): Unpacker(table, complaints) for table in tables if isinstance(table, ValuesTopic)}
        outputs = (settings.decisions, settings.alarms, settings.events, settings.heartbeat)
        self._outputs = [filter_of(topic) for topic in outputs if topic]
        self._routes: dict[str, list[Route]] = {}

    def take(self, topic: str, payload: bytes, is_retained: bool, now: float, kept_since: float | None = None) -> None:
        """A frame that the broker has kept gets the earliest time that it can have, so that it misses its deadline."""
        try:
            if (routes := self._routes.get(topic)) is None:
                routes = self._routes_of(topic)
            for route in routes:
                if is_retained and not route.takes_retained:
                    self._complaints.count("retained_skipped", f"{topic}: its retained message is old, and is skipped.")
                elif payload:  # an empty one only clears what is retained
                    route.take(payload, kept_since if kept_since and route.is_of_frames else now)
        except _MALFORMED as error:
            self.leave_out(topic, error)

    def leave_out(self, topic: str, error: Exception) -> None:
        self._complaints.count("messages_malformed", f"{topic:.200}: a message is left out, since {error!s:.200}.")

    def _routes_of(self, topic: str) -> list[Route]:
        """Tables with the very same topic all get it, so that each can take one value."""
        matches = [(table, found) for table in self._tables if (found := matched(table.topic, topic)) is not None]
        if any(matched(own, topic) is not None for own in self._outputs):
            matches = []
        elif not matches and all(matched(each, topic) is None for each in self.filters):
            raise ValueError("no table has its topic, which the broker remembers from an earlier config")
        routes = [Route(topic, table, found, self) for table, found in matches if table.topic == matches[0][0].topic]
        if len(self._routes) < _TOPICS_KEPT:
            self._routes[topic] = routes
        return routes
