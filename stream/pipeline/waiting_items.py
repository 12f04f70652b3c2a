"""The items of a join, from their first part to their decision, and what becomes of the parts that find no other.

Between two pairs, a sensor may have parts left over. If only one has, the other missed those objects. If both have, two
of the parts may be the halves of one object, so each gets the fallback, unless their marks lie too far apart for that.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from itertools import combinations
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from beltwise.detectors.join import Join
from beltwise.detectors.names import name_of
from beltwise.stream.pipeline.identities import Keys, Positions
from beltwise.stream.pipeline.links import LOOK_AROUND, Link
from beltwise.stream.pipeline.odometer import position_of
from beltwise.stream.pipeline.parts import ARRIVAL, REMEMBERED, Gap, JoinedItem, JoinState, LinkState, Part, no_part
from beltwise.stream.pipeline.sensor_news import Reporter

_STEPS_A_WAIT = 100
"""To which the time of the belt's progress is kept."""


class WaitingItems:
    """
    Attributes:
        sequences: For each sensor, the waiting and the remembered items, by the number of its part.
        links: By two sensors, in either order.
    """

    def __init__(self, state: JoinState, join: Join, reporter: Reporter) -> None:
        self._state, self._join, self._reporter = state, join, reporter
        self.sensors = [state.sensors[name] for name in join.features]
        self.offsets = [join.sensors[name].offset for name in join.features]
        self.waits = list(map(join.wait_for, join.features))
        self.sequences: list[dict[int, JoinedItem]] = [{} for _ in self.sensors]
        self.identity = (Keys if join.by == "key" else Positions)(join, self.sensors, self.sequences)
        self.links: list[dict[int, Link]] = [{} for _ in self.sensors]
        for at, (up, down) in enumerate(combinations(range(len(self.sensors)), 2)):
            if at == len(state.links):
                state.links.append(LinkState([no_part(up), no_part(down)], [no_part(up), no_part(down)]))
            self.links[up][down] = self.links[down][up] = Link(
                state.links[at], join, self.offsets[down] - self.offsets[up]
            )
        self.uptime = 0.0
        self.count = len(waiting := self.oldest_first())
        for item in sorted([*state.remembered.values(), *waiting], key=attrgetter("serial")):
            item.first = item.parts[item.first.sensor] or item.first  # a snapshot makes two of one
            self._file(item)

    def oldest_first(self) -> list[JoinedItem]:
        return sorted((item for each in self.sensors for item in each.waiting.values()), key=attrgetter("serial"))

    def get(self, serial: int) -> JoinedItem | None:
        for sensor in self.sensors:
            if item := sensor.waiting.get(serial):
                return item
        return self._state.remembered.get(serial)

    def travel(self) -> float:
        """How far the belt is known to have run."""
        return max([-math.inf, *(each.odometer.travel for each in self.sensors)])  # which passes over a NaN

    def begin(self, part: Part) -> JoinedItem:
        state, at, sensor = self._state, part.sensor, self.sensors[part.sensor]
        parts: list[Part | None] = [None] * len(self.sensors)
        parts[at] = part
        item = sensor.waiting[state.next_serial] = JoinedItem(state.next_serial, part, parts, len(parts) - 1)
        state.next_serial += 1
        self.count += 1
        self.sequences[at][part.number] = item
        if (name := part.name) is not None:
            for other in self.links[at]:
                self.identity.owed[other].setdefault(name, []).append(item)
        sensor.joined = item.serial
        if sensor.missed:
            self._reporter.note_return(at)
        return item

    def add(self, item: JoinedItem, part: Part) -> None:
        at, sensor = part.sensor, self.sensors[part.sensor]
        self._stop_owing(item, at)
        item.parts[at] = part
        item.lacking -= 1
        self.sequences[at][part.number] = item
        if item.decided == math.inf and item.serial > sensor.joined:
            sensor.joined = item.serial
            if sensor.missed:
                self._reporter.note_return(at)

    def complete(self, item: JoinedItem, part: Part) -> None:
        """Add the last of two parts, to an item in no doubt, and decide it. Nothing of it need be remembered."""
        at, first, sensor = part.sensor, item.first, self.sensors[part.sensor]
        self._stop_owing(item, at)
        item.parts[at], item.lacking = part, 0
        del self.sequences[first.sensor][first.number], self.sensors[first.sensor].waiting[item.serial]
        self.count -= 1
        if item.serial > sensor.joined:
            sensor.joined = item.serial
            if sensor.missed:
                self._reporter.note_return(at)
        self._reporter.hand_over(item)

    def take_out(self, item: JoinedItem, part: Part) -> None:
        """The part is another object's after all. The item must have a second one."""
        self._unfile(item)
        del self.sequences[part.sensor][part.number]
        item.parts[part.sensor] = None
        item.lacking += 1
        if item.first is part:
            self.sensors[part.sensor].waiting.pop(item.serial, None)
            item.first = next(filter(None, item.parts))
            if item.decided == math.inf:
                self.sensors[item.first.sensor].waiting[item.serial] = item
        self._file(item)

    def forget(self, item: JoinedItem) -> None:
        if item.lacking:
            self._unfile(item)
        for part in item.parts:
            if part:
                del self.sequences[part.sensor][part.number]
        if self.sensors[item.first.sensor].waiting.pop(item.serial, None):
            self.count -= 1
        else:
            del self._state.remembered[item.serial]

    def decide(self, item: JoinedItem) -> None:
        if not (item.lacking or item.is_doubtful):
            self.forget(item)
            self._reporter.hand_over(item)
            return
        first, remembered = item.first, self._state.remembered
        if first.name is None and self._is_of_another_item(item):
            return
        if first.name is not None and item.lacking:
            self._look_for_other_halves(item)
        item.decided = self.uptime
        remembered[item.serial] = self.sensors[first.sensor].waiting.pop(item.serial)
        self.count -= 1
        if first.is_echo and item.lacking == len(item.parts) - 1:
            self._reporter.trouble("parts_repeated" if first.to_duplicate == 1 else "parts_late", first.sensor)
        else:
            self._reporter.hand_over(replace(item, parts=list(item.parts), is_doubtful=self._gets_the_fallback(item)))
        if len(remembered) > REMEMBERED:
            self.forget(next(iter(remembered.values())))

    def leftovers(self, sensor: int, other: int, start: int, stop: int) -> Iterator[tuple[JoinedItem, Part]]:
        """The sensor's parts of these numbers that have none of the other's."""
        for item in map(self.sequences[sensor].get, range(start, stop)):
            if item and not item.parts[other] and (part := item.parts[sensor]):
                yield item, part

    def close_gap(self, link: Link, stops: tuple[int, int], lag: float, is_doubtful: bool = False) -> None:
        """Both sensors have gone past all that lies between the link's anchor and the parts of these numbers."""
        anchor, found = link.state.anchor, []
        ranges = [(part.number + 1, max(stop, part.number + 1)) for part, stop in zip(anchor, stops, strict=True)]
        for side in (0, 1):
            own, other = anchor[side].sensor, anchor[1 - side].sensor
            gap = Gap(own, ranges[side], ranges[1 - side], lag, link.state.pairs)
            for item, _ in self.leftovers(own, other, *ranges[side]):
                if item.decided == math.inf:
                    item.gaps = {other: gap} | (item.gaps or {})
                    item.is_doubtful |= is_doubtful
                    found.append(item)
        for item in found:
            if item.first.name is None and self.get(item.serial):
                self._is_of_another_item(item)
        if self._join.by == "position":
            found.sort(key=lambda item: item.first.travel)
        for item in found:
            if all(part or at in (item.gaps or ()) for at, part in enumerate(item.parts)):
                self._state.passed.append(item.serial)

    def decide_passed(self) -> None:
        passed = self._state.passed
        for done, item in enumerate(map(self.get, passed)):
            if item and item.decided == math.inf and not item.holds:
                for other, gap in (item.gaps or {}).items():
                    link = self.links[gap.sensor][other]
                    is_explained = item.parts[other] or (other in item.unread and link.is_orderly)
                    may_come = link.state.pairs - gap.pairs < self.identity.patience(link)
                    if link.state.backlog or (may_come and not is_explained):
                        del passed[:done]
                        return
                self.decide(item)
        passed.clear()

    def decide_due(self) -> None:
        self._note_progress()
        for sensor in self.sensors:
            while item := next((each for each in sensor.waiting.values() if not each.holds), None):
                if not all(part or self._is_overdue(item, at) for at, part in enumerate(item.parts)):
                    break
                self.decide(item)

    def decide_all(self, items: list[JoinedItem]) -> None:
        for item in sorted(items, key=attrgetter("serial")):
            if item.serial in self.sensors[item.first.sensor].waiting:
                self.decide(item)

    def other_halves(self, item: JoinedItem, other: int) -> Iterator[JoinedItem]:
        """The items whose part from that sensor may be of this one's object, the likeliest first."""
        gap = (item.gaps or {}).get(other)
        own = (item.parts[gap.sensor] if gap else None) or item.first
        link = self.links[own.sensor][other]
        numbers, lag = self._in_gap(link, own, gap) if gap else self._beyond_anchor(link, own, other)
        for rival in map(self.sequences[other].get, numbers):
            if rival and rival is not item and (part := rival.parts[other]):
                is_free = not rival.parts[own.sensor] and own.sensor not in rival.unread
                is_unsettled = rival.is_doubtful or (gap and rival.holds and not link.state.backlog)
                if (is_free or (is_unsettled and own.name is not None)) and not (
                    abs(link.surprise(own, part, lag)) > link.reach
                ):
                    yield rival

    def _in_gap(self, link: Link, own: Part, gap: Gap) -> tuple[list[int], float]:
        """The numbers to look at, nearest to the part's own place first, and the lag that can be trusted."""
        depth = math.ceil(link.state.depth) if not (link.is_orderly or link.is_shuffled) else 0
        start, stop = gap.others[0] - depth, gap.others[1] + depth
        place = min(gap.others[0] + own.number - gap.own[0], stop)
        if min(gap.own[1] - gap.own[0], stop - start - 2 * depth) > LOOK_AROUND:
            start, stop, lag = max(start, place - LOOK_AROUND), min(stop, place + LOOK_AROUND), math.nan
        else:
            lag = gap.lag
        return sorted(range(start, stop), key=lambda number: abs(number - place)), lag

    def _beyond_anchor(self, link: Link, own: Part, other: int) -> tuple[range, float]:
        """Likewise, where the gap is still open."""
        side, state, sent = int(other > own.sensor), link.state, self.sensors[other].sent
        is_far = own.name is None and own.number - state.anchor[1 - side].number > LOOK_AROUND
        lag = math.nan if is_far else link.lag()  # the belt may have changed its speed since
        start = max(state.swept[side], state.anchor[side].number + 1)
        for rival in map(self.sequences[other].get, range(start, sent)):
            if rival and (part := rival.parts[other]) and own.sensor not in rival.unread:
                is_gone = rival.decided < own.marks[ARRIVAL] - self.waits[own.sensor]
                if not (is_gone or link.surprise(own, part, lag) > link.reach):
                    break
            start += 1
        state.swept[side] = start
        return range(start, min(start + LOOK_AROUND, sent)), lag

    def _is_of_another_item(self, item: JoinedItem) -> bool:
        """An unidentified part needs no decision if another sensor's may be of its object."""
        for other in self.links[item.first.sensor]:
            if other not in item.unread and (rival := next(self.other_halves(item, other), None)):
                rival.unread += (item.first.sensor, *item.unread)
                self.forget(item)
                return True
        return False

    def _look_for_other_halves(self, item: JoinedItem) -> None:
        first = item.first
        is_duplicate = item.lacking == len(item.parts) - 1 and self.identity.is_duplicate(first)
        item.is_doubtful |= is_duplicate
        for other, link in self.links[first.sensor].items():
            if item.parts[other] or other in item.unread or link.is_shuffled:
                continue
            item.is_doubtful |= link.state.probation > 0 or bool(link.state.backlog and link.state.backlog.is_doubted)
            if any(rival.first.name is not None for rival in self.other_halves(item, other)):
                item.is_doubtful = True
                if is_duplicate and link.is_orderly:  # it is another item's, which has its own decision
                    first.key = None

    def _gets_the_fallback(self, item: JoinedItem) -> bool:
        if item.first.name is None:
            self._reporter.trouble("items_unidentified")
        elif item.is_doubtful:
            self._reporter.trouble("items_doubtful")
        return item.is_doubtful or item.first.name is None

    def _note_progress(self) -> None:
        progress, heard, longest_wait = self._state.progress, self._state.heard, max(self.waits)
        if (travel := self.travel()) > (progress[-1][0] if progress else -math.inf):
            if len(progress) > 1 and heard - progress[-2][1] < longest_wait / _STEPS_A_WAIT:
                progress.pop()
            progress.append((travel, heard))
        while len(progress) > 1 and progress[1][1] < self.uptime - longest_wait:
            del progress[0]

    def _is_overdue(self, item: JoinedItem, sensor: int) -> bool:
        first, offset, progress = item.first, self.offsets[sensor], self._state.progress
        since = first.marks[ARRIVAL]
        if self._join.by == "position" and self._has_gone_by(item, sensor):
            return True
        if first.travel == first.travel and all(self.offsets[part.sensor] < offset for part in item.parts if part):
            at = bisect_left(progress, first.travel + offset + (self._join.tolerance or 0), key=itemgetter(0))
            if at == len(progress):  # the belt may have stopped with the item on its way
                return self.uptime >= max(since, self._state.heard) + self._join.standstill
            since = max(since, progress[at][1])
        return self.uptime >= since + self.waits[sensor] and not self._is_being_read(first, sensor)

    def _has_gone_by(self, item: JoinedItem, sensor: int) -> bool:
        """Whether the sensor's own position is well past the item, and the parts near it can find no partner either."""
        own, link = item.first.sensor, self.links[item.first.sensor][sensor]
        if link.state.backlog or not self._is_past(sensor, item, link.reach):
            return False
        return all(self._is_past(own, rival, self._join.tolerance or 0) for rival in self.other_halves(item, sensor))

    def _is_past(self, sensor: int, item: JoinedItem, distance: float) -> bool:
        state = self.sensors[sensor]
        beyond = state.odometer.travel - self.offsets[sensor] - item.first.travel
        return distance < beyond < (self._join.wrap or math.inf) / 2 and not state.source.segmenter.frames_held

    def _is_being_read(self, first: Part, sensor: int) -> bool:
        """Whether the sensor's open part may be the item's."""
        if not (item := self.sensors[sensor].source.segmenter.item) or item.decided or first.name is None:
            return False
        travel = position_of(item.head.position_at(0)) - self.offsets[sensor]
        return self.identity.distance(replace(first, name=name_of(item.head.key), travel=travel), first) < math.inf

    def _file(self, item: JoinedItem) -> None:
        for at, part in enumerate(item.parts):
            if part:
                self.sequences[at][part.number] = item
            elif item.first.name is not None:
                owed = self.identity.owed[at].setdefault(item.first.name, [])
                owed.insert(bisect_left(owed, item.serial, key=attrgetter("serial")), item)

    def _unfile(self, item: JoinedItem) -> None:
        for at, part in enumerate(item.parts):
            if not part and item.first.name is not None:
                self._stop_owing(item, at)

    def _stop_owing(self, item: JoinedItem, sensor: int) -> None:
        owed = self.identity.owed[sensor]
        if len(items := owed[item.first.name]) == 1:
            del owed[item.first.name]
        else:
            items.remove(item)
