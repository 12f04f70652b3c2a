"""Which item a part belongs to, of those whose key or position agrees with its own. They may be of several laps."""

import math
from collections.abc import Iterator

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.parts import ARRIVAL, TIME, JoinedItem, Part
from beltwise.stream.pipeline.sensor_news import ABSENT_AFTER
from beltwise.stream.pipeline.waiting_items import WaitingItems

HALF_A_LAP = 0.5
"""Beyond it, ahead and behind look alike."""


class Chooser:
    def __init__(self, items: WaitingItems, join: Join) -> None:
        self._items, self._by_position = items, join.by == "position"
        self._identity, self._sensors, self._links = items.identity, items.sensors, items.links

    def choose(self, part: Part, candidates: list[JoinedItem]) -> tuple[JoinedItem | None, bool]:
        """The part's item, and whether its lap is known. Order decides, and times where order cannot."""
        other = candidates[0].first
        link = self._links[part.sensor][other.sensor]
        if len(candidates) == 1 and link.is_next(part, other):
            best: JoinedItem | None = candidates[0]
        else:
            best = self._nearest(part, list(self._in_this_lap(part, candidates)))
        if best and self._identity.lead(self._links[part.sensor][best.first.sensor], part, best.first) < HALF_A_LAP:
            return best, True
        if math.isfinite(part.marks[TIME] - other.marks[TIME]):
            timed = best if math.isnan(link.lag(TIME)) else self.by_clock(part, TIME)
            if best and timed and timed.first.sensor == best.first.sensor:
                timed = best if abs(self._identity.laps(timed.first, best.first)) < HALF_A_LAP else timed
            return timed, True
        if best or link.state.backlog or self._sensors[part.sensor].missed < ABSENT_AFTER:
            return best, False
        return self.by_clock(part, ARRIVAL), True

    def _in_this_lap(self, part: Part, candidates: list[JoinedItem]) -> Iterator[JoinedItem]:
        """Those that lie within half a lap of where the sensor's last pair leaves it."""
        laps = self._identity.laps
        for item in candidates[:]:
            other = item.first
            link, side = self._links[part.sensor][other.sensor], other.sensor > part.sensor
            anchor, own = link.state.anchor[side], link.state.anchor[not side]
            drift = laps(anchor, other) - laps(own, part)
            if other.number > anchor.number:
                following = next(
                    self._items.leftovers(other.sensor, part.sensor, anchor.number + 1, other.number), None
                )
                if drift >= HALF_A_LAP and following and not laps(following[1], other) < HALF_A_LAP:
                    if drift > 2 and len(item.parts) == 2:
                        return
                    continue
                # A sensor upstream may have been away, and a running line shows that.
                is_back = not side and other.marks[ARRIVAL] > anchor.marks[ARRIVAL]
                if not drift <= -HALF_A_LAP or (is_back and not self._identity.lead(link, part, other) >= HALF_A_LAP):
                    yield item
            elif drift <= -HALF_A_LAP:
                if item.decided < math.inf:
                    self._items.forget(item)
            elif not drift and (
                item.decided < math.inf or (side and link.state.pairs > ABSENT_AFTER and not link.state.depth)
            ):
                # It is late, or else keys come round and have not shown it yet. Then another sensor will see it too.
                part.is_echo = True
                link.count_overtaking(anchor.number - other.number)
            else:
                yield item

    def _nearest(self, part: Part, items: list[JoinedItem]) -> JoinedItem | None:
        """A key that waits twice has been misread once. Unless the marks show which, the item is in doubt."""
        if len(items) < 2:
            return items[0] if items else None

        def misfit(item: JoinedItem) -> tuple[float, bool, bool]:
            other = item.first
            link = self._links[part.sensor][other.sensor]
            is_passed = other.number <= link.state.anchor[other.sensor > part.sensor].number
            return (
                self._identity.distance(part, other),
                is_passed or item.decided < math.inf,
                not link.fits(part, other),
            )

        oldest, laps = items[0].first, self._identity.laps
        items = [item for item in items if item.first.sensor != oldest.sensor or laps(oldest, item.first) < HALF_A_LAP]
        best, *rest = sorted(items, key=misfit)
        if rest and not self._by_position and misfit(rest[0]) == misfit(best):
            is_next = self._links[part.sensor][best.first.sensor].is_next(part, best.first)
            best.is_doubtful |= not (is_next and rest[0].first.is_echo)
        return best

    def by_clock(self, part: Part, mark: int) -> JoinedItem | None:
        """The item of whichever lap that has the usual lag, within a quarter of a lap."""
        best, least = None, 0.25
        for item in self._identity.candidates(part) or ():
            other = item.first
            link, latest = self._links[part.sensor][other.sensor], self._sensors[other.sensor].latest or other
            start = link.state.proven[other.sensor > part.sensor]
            seconds = latest.marks[mark] - start.marks[mark]
            pace = self._identity.laps(start, latest) / seconds if seconds > 0 else math.nan
            surprise = link.surprise(part, other, link.lag(mark), mark) * pace
            if abs(surprise) < least and not (
                best and self._identity.distance(part, other) >= self.distance(part, best)
            ):
                best = item
            elif surprise < -1 and len(item.parts) == 2:
                break
        return best

    def distance(self, part: Part, item: JoinedItem) -> float:
        return self._identity.distance(part, next(each for each in item.parts if each and each.sensor != part.sensor))
