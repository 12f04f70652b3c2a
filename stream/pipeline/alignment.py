"""Sensors see the objects in the same order, so a join aligns their sequences of parts.

Two parts whose keys or positions agree are a pair. One that comes next in both sequences is believed at once. Any other
is held until later pairs confirm it, and its item is in doubt if they do not. `waiting_items.py` sees to the parts that
lie between the pairs.
"""

import math
from collections.abc import Callable

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.choosing import HALF_A_LAP, Chooser
from beltwise.stream.pipeline.links import Link
from beltwise.stream.pipeline.odometer import ENDLESS_LAP
from beltwise.stream.pipeline.parts import ARRIVAL, TIME, TRAVEL, Hold, JoinedItem, JoinState, LatePairs, Part
from beltwise.stream.pipeline.sensor_news import ABSENT_AFTER, Reporter
from beltwise.stream.pipeline.slip import KEPT, evidence_of_slip
from beltwise.stream.pipeline.waiting_items import WaitingItems

_QUIET = 0.1
"""Of the wait. A sensor that sends nothing for so long has no more in its queue."""
_PROBATION = 8
"""Pairs in a row that must show no slip. Even if a third of the slipped ones show none, so many do once in 6,000."""
_SOME_EVIDENCE, _MUCH_EVIDENCE = 2.5, 5.0
"""Of slip: for a pair that lies unusually, and for one that does not. An object that strays gives at most 2."""
_BOUNCE = 1 / 8
"""Of the tolerance and of the usual gap. A sensor that fires again so soon has seen the same object."""


class Aligner:
    def __init__(self, state: JoinState, join: Join, reporter: Reporter) -> None:
        self.items = items = WaitingItems(state, join, reporter)
        self._state, self._reporter = state, reporter
        self._chooser = Chooser(items, join)
        self._identity, self._sensors, self._links = items.identity, items.sensors, items.links
        self._all_links = [link for up, own in enumerate(items.links) for down, link in own.items() if up < down]
        self._by_position, self._lap, self._max_items = join.by == "position", join.wrap or ENDLESS_LAP, join.max_items
        self._tolerance = (join.tolerance or 0.0) if self._by_position else 0.0

    def take(self, part: Part) -> None:
        sensor = self._sensors[part.sensor]
        part.number = sensor.sent
        if not self._identity.identify(part, sensor) or (self._by_position and self._bounces(part, sensor.latest)):
            self._reporter.trouble("parts_repeated", part.sensor)
            return
        if part.is_echo and sensor.latest:
            part.is_echo = not self._lie_apart(part, sensor.latest)
        if not sensor.sent:
            for other, link in self._links[part.sensor].items():
                link.state.anchor[part.sensor > other].travel = part.travel
        sensor.sent += 1
        sensor.latest = part
        if part.name is None:
            self._reporter.trouble(self._identity.unread, part.sensor)
            self.items.begin(part)
        else:
            self._place(part)
        while self.items.count > self._max_items:
            self._reporter.trouble("items_crowded_out")
            oldest = (next(iter(each.waiting.values())) for each in self._sensors if each.waiting)
            self._give_up(min(oldest, key=lambda item: item.serial))

    def tick(self) -> None:
        items = self.items
        for link in self._all_links:
            state, wait = link.state, min(items.waits[part.sensor] for part in link.state.anchor)
            if self._is_level(link, quiet_since=items.uptime - wait * _QUIET):
                self._end_backlog(link)
            while state.held and (hold := state.held[0]).until <= items.uptime and (item := items.get(hold.serial)):
                self._release(link, hold, item)
            for item in filter(None, map(items.get, list(state.backlog.serials) if state.backlog else ())):
                if max(part.marks[ARRIVAL] for part in item.parts if part) + wait > items.uptime:
                    break
                self._stop_holding(link, item)
        items.decide_due()

    def finish(self) -> None:
        for link in self._all_links:
            state = link.state
            if self._is_level(link, quiet_since=math.inf):
                self._end_backlog(link)
            held = [hold.serial for hold in state.held] + list(state.backlog.serials if state.backlog else ())
            for item in filter(None, map(self.items.get, held)):
                self._stop_holding(link, item)
            up, down = (self._sensors[part.sensor] for part in state.anchor)
            self.items.close_gap(link, (up.sent, down.sent), link.lag())
        self.items.decide_passed()
        self.items.decide_all(self.items.oldest_first())
        for link in self._all_links:
            link.state.backlog = None

    def have_lost_the_lap(self) -> bool:
        """Whether a sensor has gone half a lap beyond its last pair, and no times show that the pairs are right."""
        return any(
            latest.number - part.number >= ABSENT_AFTER and self._identity.laps(part, latest) >= HALF_A_LAP
            for link in self._all_links
            for part in link.state.anchor
            if math.isnan(link.lag(TIME)) and part.number >= 0 and (latest := self._sensors[part.sensor].latest)
        )

    def _bounces(self, part: Part, before: Part | None) -> bool:
        step = abs(part.travel - before.travel) / _BOUNCE if before else math.nan
        return step < self._tolerance and any(step < link.state.spacing for link in self._links[part.sensor].values())

    def _place(self, part: Part) -> None:
        if self._by_position and self._sensors[part.sensor].missed >= ABSENT_AFTER:
            self._catch_up(part, self._resumes_here)
        candidates = self._identity.candidates(part)
        if candidates and self._completes_in_step(candidates, part):
            return
        item, is_proven = self._chooser.choose(part, candidates) if candidates else (None, True)
        for link in self._links[part.sensor].values():
            if link.state.held and (held := self._displace(link, part, item)):
                item, is_proven = held, True
                break
        if item:
            self._pair(item, part, is_proven)
        else:
            self._begin(part)

    def _completes_in_step(self, candidates: list[JoinedItem], part: Part) -> bool:
        """The short way for nearly all parts of two sensors: the pair comes next in both, and nothing is unsettled."""
        item = candidates[0]
        other = item.first
        link = self._links[part.sensor][other.sensor]
        state = link.state
        up, down = (other, part) if other.sensor < part.sensor else (part, other)
        if (
            len(candidates) > 1
            or len(item.parts) > 2
            or item.is_doubtful
            or item.gaps
            or state.held
            or state.backlog
            or state.probation
        ):
            return False
        if (
            item.decided < math.inf
            or not link.is_next(part, other)
            or self._identity.lead(link, part, other) >= HALF_A_LAP
        ):
            return False
        if self._by_position and not self._is_tight(link, up, down):
            return False
        link.count_pair()
        self._move_anchor(link, up, down)
        if self._state.passed:
            self.items.decide_passed()
        self.items.complete(item, part)
        return True

    def _is_tight(self, link: Link, up: Part, down: Part) -> bool:
        """Whether no other part can fit better, by position, however close the items lie."""
        return link.fits(down, up) and 4 * self._identity.distance(up, down) < link.state.spacing

    def _begin(self, part: Part) -> None:
        if part.travel == part.travel:
            self._catch_up(part, self._owes_nothing)
        self.items.begin(part)

    def _catch_up(self, part: Part, is_current: Callable[[Part, int], bool]) -> None:
        """A sensor that was quiet for a lap has lost count, unless it is just behind."""
        for other in self._links[part.sensor]:
            travel = self._sensors[other].odometer.travel
            if travel - part.travel > self._lap / 2 and is_current(part, other):
                self._move_on(part, travel - self.items.offsets[part.sensor])

    def _owes_nothing(self, part: Part, _: int) -> bool:
        return all(item.parts[part.sensor] for each in self._sensors for item in each.waiting.values())

    def _resumes_here(self, part: Part, other: int) -> bool:
        """A backlog would go on where the sensor left off. This part lies where the belt is now instead."""
        state = self._links[part.sensor][other].state
        near, offset = ABSENT_AFTER * state.spacing, self.items.offsets[part.sensor]
        away = math.remainder(self._sensors[other].odometer.travel - offset - part.travel, self._lap)
        return abs(away) < near < part.travel - state.anchor[part.sensor > other].travel

    def _displace(self, link: Link, part: Part, chosen: JoinedItem | None) -> JoinedItem | None:
        """A held item takes a nearer part, or a second with its key. The one that it had is then alone."""
        for hold in link.state.held:
            item = self.items.get(hold.serial)
            assert item
            present, distance = item.parts[part.sensor], self._chooser.distance(part, item)
            assert present
            if distance == math.inf or self._identity.laps(present, part) >= HALF_A_LAP:
                continue
            to_beat = min(
                self._chooser.distance(present, item), self._chooser.distance(part, chosen) if chosen else math.inf
            )
            if self._by_position and distance >= to_beat:
                continue
            self._take_out(item, present)
            alone = self.items.begin(present)
            if not self._by_position:
                item.is_doubtful = alone.is_doubtful = True
                present.key, present.is_echo = None, part.is_echo
            return item
        return None

    def _take_out(self, item: JoinedItem, part: Part) -> None:
        """With it goes all that its pairs were held for."""
        for state in (link.state for link in self._links[part.sensor].values()):
            kept = [hold for hold in state.held if hold.serial != item.serial]
            item.holds -= len(state.held) - len(kept)
            state.held = kept
            if state.backlog:
                item.holds -= state.backlog.serials.pop(item.serial, False)
        self.items.take_out(item, part)

    def _pair(self, item: JoinedItem, part: Part, is_proven: bool) -> None:
        items, others = self.items, item.parts[:]
        items.add(item, part)
        if is_late := item.decided < math.inf:
            self._reporter.trouble("parts_late", part.sensor)
        item.holds += 1
        for other in others:
            if other:
                link = self._links[part.sensor][other.sensor]
                if link.state.backlog or not (is_proven or other is not item.first):
                    self._join_backlog(link, item, part, other, is_proven)
                self._judge(link, item, *((other, part) if other.sensor < part.sensor else (part, other)))
        item.holds -= 1
        if self._state.passed:
            items.decide_passed()
        if not (is_late or item.lacking or item.holds or item.serial not in self._sensors[item.first.sensor].waiting):
            items.decide(item)
        if not is_proven:
            self._check_backlog(self._links[part.sensor][item.first.sensor], item, part)

    def _judge(self, link: Link, item: JoinedItem, up: Part, down: Part) -> None:
        state = link.state
        link.count_pair()
        if state.held:
            self._confirm(link, up, down)
        steps = up.number - state.anchor[0].number, down.number - state.anchor[1].number
        is_tight = not self._by_position or self._is_tight(link, up, down)
        if steps == (1, 1) and is_tight and not state.probation:
            self._anchor(link, up, down)
            return
        surprise = abs(link.surprise(down, up, link.lag()))
        is_loose = surprise > link.margin and link.is_orderly
        if min(steps) <= 0:
            self._take_as_overtaken(link, item, 1 - min(steps), is_loose and state.mark == TRAVEL)
            return
        skipped = self._skipped(link, up, down)
        has_leapt = self._identity.laps(state.anchor[0], up) - self._identity.laps(state.anchor[1], down)
        follows_a_gap = 0 < state.last_gap >= state.pairs - _PROBATION
        if self._by_position:
            is_unusual = is_loose or state.probation > 0
            is_due = is_unusual or (follows_a_gap and bool(skipped))
            is_misplaced = is_due and self._slip(link, up, down) >= (_SOME_EVIDENCE if is_unusual else _MUCH_EVIDENCE)
        else:
            is_unusual = bool(skipped) or state.probation > 0 or follows_a_gap or surprise > state.spacing / 2
            is_misplaced = is_loose and is_unusual and (state.mark == TRAVEL or state.probation > 0)
        is_misplaced |= is_loose and abs(has_leapt) >= HALF_A_LAP and not state.backlog
        is_confirmed = surprise <= link.margin and not any(
            abs(link.surprise(part, down if part.sensor == up.sensor else up, link.lag())) <= link.reach
            for part in skipped
        )
        is_clear = not skipped or is_confirmed or link.is_shuffled
        if self._by_position:
            is_clear = is_tight or (surprise <= link.margin and math.isnan(state.spacing))
        if item.decided == math.inf and (is_misplaced or not is_clear):
            places = [(part.sensor, part.number) for part in skipped]
            is_suspect = is_loose and state.mark != ARRIVAL and not (state.backlog or self._by_position)
            until = self.items.uptime + self._time_to_confirm(up, down, skipped)
            state.held.append(Hold(item.serial, places, is_suspect, is_misplaced, until))
            item.holds += 1
            return
        if state.probation:
            state.probation -= 1
            item.is_doubtful = True
        self._anchor(link, up, down, item.is_doubtful)

    def _time_to_confirm(self, up: Part, down: Part, skipped: list[Part]) -> float:
        """If a skipped part is the true partner, the pair's own follows as closely. The ejector does not wait."""
        wait = min(self.items.waits[up.sensor], self.items.waits[down.sensor])
        apart = ((up if part.sensor == up.sensor else down).marks[ARRIVAL] - part.marks[ARRIVAL] for part in skipped)
        return min(wait * _QUIET + 1.5 * max(apart, default=0), wait)

    def _slip(self, link: Link, up: Part, down: Part) -> float:
        ups, downs = (
            [*known, *self._travels_between(start, part), part.travel][-KEPT:]
            for known, start, part in zip(link.state.travels, link.state.anchor, (up, down), strict=True)
        )
        usual = self._sensors[down.sensor].slip - self._sensors[up.sensor].slip
        return evidence_of_slip(ups, downs, usual, self._tolerance)

    def _travels_between(self, start: Part, stop: Part) -> list[float]:
        items = map(
            self.items.sequences[stop.sensor].get, range(max(start.number + 1, stop.number - KEPT), stop.number)
        )
        return [part.travel for item in items if item and (part := item.parts[stop.sensor]) and part.name is not None]

    def _skipped(self, link: Link, up: Part, down: Part) -> list[Part]:
        """On each side, the first part that the pair would leave over."""
        sides = zip((up, down), (down, up), link.state.anchor, strict=True)
        found = (
            next(self.items.leftovers(a.sensor, b.sensor, start.number + 1, a.number), None) for a, b, start in sides
        )
        return [each[1] for each in found if each]

    def _take_as_overtaken(self, link: Link, item: JoinedItem, places: int, is_misplaced: bool) -> None:
        """On an orderly line, a part that is left over in its place may be the item's true one."""
        if item.decided == math.inf and link.is_orderly and not self._by_position:
            rivals = (rival for other in item.gaps or () for rival in self.items.other_halves(item, other))
            item.is_doubtful |= is_misplaced or (link.has_proved_orderly and any(rivals))
        if not self._by_position:
            link.count_overtaking(places)

    def _confirm(self, link: Link, up: Part, down: Part) -> None:
        """This pair confirms the held ones that it follows, and tells against those that it crosses."""
        for hold in link.state.held[:]:
            item = self.items.get(hold.serial)
            assert item
            first, second = link.pair_in(item)
            if first.number < up.number and second.number < down.number:
                self._release(link, hold, item)
                continue
            hold.is_suspect = True
            hold.is_misplaced |= max(self._identity.laps(up, first), self._identity.laps(down, second)) >= HALF_A_LAP
            if not (self._by_position or self._is_left_over(link, hold) or hold.is_misplaced):
                link.count_overtaking(max(first.number - up.number, second.number - down.number))
                link.state.held.remove(hold)
                self._let_go(item)

    def _is_left_over(self, link: Link, hold: Hold) -> bool:
        both = sum(part.sensor for part in link.state.anchor)
        return any(any(self.items.leftovers(at, both - at, number, number + 1)) for at, number in hold.skipped)

    def _release(self, link: Link, hold: Hold, item: JoinedItem) -> None:
        state = link.state
        state.held.remove(hold)
        up, down = link.pair_in(item)
        is_crossed = up.number <= state.anchor[0].number or down.number <= state.anchor[1].number
        is_suspect = hold.is_suspect and link.has_proved_orderly and self._is_left_over(link, hold)
        if is_suspect and not is_crossed:  # marks that have merely moved, as after a stop, fit no other part either
            is_suspect = any(
                link.fits(part, down if part.sensor == up.sensor else up) for part in self._skipped(link, up, down)
            )
        if self._by_position:  # so far off, it may as well be the neighbour's part
            is_suspect |= state.spacing / 2 < self._identity.distance(up, down) > link.margin
        item.is_doubtful |= hold.is_misplaced or is_suspect or state.probation > 0
        if hold.is_misplaced and (self._by_position or state.mark != TRAVEL):
            state.probation = _PROBATION
        elif state.probation:
            state.probation -= 1
        if not is_crossed:
            self._anchor(link, up, down, hold.is_misplaced)
            self.items.decide_passed()
        self._let_go(item)

    def _let_go(self, item: JoinedItem) -> None:
        item.holds -= 1
        if not (item.holds or item.lacking) and item.decided == math.inf:
            self.items.decide(item)

    def _anchor(self, link: Link, up: Part, down: Part, is_doubtful: bool = False) -> None:
        state = link.state
        before = state.anchor
        if up.number > before[0].number + 1 or down.number > before[1].number + 1:
            lag = link.lag() if link.fits(down, up) or self._by_position else math.nan
            self.items.close_gap(link, (up.number, down.number), lag, is_doubtful)
            state.last_gap = state.pairs
            for known, start, part in zip(state.travels, before, (up, down), strict=True) if self._by_position else ():
                known += self._travels_between(start, part)
        self._move_anchor(link, up, down)

    def _move_anchor(self, link: Link, up: Part, down: Part) -> None:
        link.move_to(
            up, down, self._sensors[up.sensor].sent - up.number - self._sensors[down.sensor].sent + down.number
        )
        if abs(up.travel - down.travel) > self._lap / 2 and not link.state.backlog:
            self._move_on(*((up, down.travel) if up.travel < down.travel else (down, up.travel)))

    def _move_on(self, part: Part, travel: float) -> None:
        """Put the part, and its sensor from there on, in the lap that is nearest to this travel."""
        sensor, distance = self._sensors[part.sensor], self._lap * round((travel - part.travel) / self._lap)
        sensor.odometer.shift(distance)
        part.travel += distance
        for item in map(self.items.sequences[part.sensor].get, range(part.number + 1, sensor.sent)):
            if item and (later := item.parts[part.sensor]):
                later.travel += distance

    def _lie_apart(self, part: Part, before: Part) -> bool:
        """Whether two parts of one sensor are as far apart as two items."""
        states = [link.state for link in self._links[part.sensor].values()]
        return any(abs(part.marks[each.mark] - before.marks[each.mark]) > each.spacing / 2 for each in states)

    def _join_backlog(self, link: Link, item: JoinedItem, part: Part, other: Part, is_level: bool) -> None:
        """Only order has chosen the lap. That was right if the sensor catches up, and then stays with the other."""
        state, uptime = link.state, self.items.uptime
        backlog = state.backlog
        if not backlog or (not is_level and backlog.sensor != part.sensor):
            lead, earlier = self._identity.lead(link, part, other), backlog.serials if backlog else {}
            backlog = state.backlog = LatePairs(part.sensor, state.anchor, uptime, lead, part.number, serials=earlier)
        is_level &= backlog.sensor == part.sensor or backlog.level_at is not None
        sent = self._sensors[part.sensor + other.sensor - backlog.sensor].sent
        if is_level and backlog.level_at not in (None, sent):
            self._end_backlog(link)
            return
        backlog.level_at = sent if is_level else None
        backlog.serials[item.serial] = is_held = item.decided == math.inf
        item.holds += is_held

    def _is_level(self, link: Link, quiet_since: float) -> bool:
        """Whether a sensor has caught up, and has stopped there."""
        backlog = link.state.backlog
        if not (backlog and backlog.level_at is not None and (latest := self._sensors[backlog.sensor].latest)):
            return False
        (paired,) = (part for part in link.state.anchor if part.sensor == backlog.sensor)
        return latest.marks[ARRIVAL] <= quiet_since and not self._identity.laps(paired, latest) >= HALF_A_LAP

    def _end_backlog(self, link: Link) -> None:
        backlog, link.state.backlog = link.state.backlog, None
        for serial, is_held in backlog.serials.items() if backlog else ():
            if is_held and (item := self.items.get(serial)):
                self._let_go(item)
        self.items.decide_passed()

    def _check_backlog(self, link: Link, item: JoinedItem, part: Part) -> None:
        """A sensor that keeps the belt's pace is not catching up: it was away. So its parts are placed by arrival."""
        backlog, items = link.state.backlog, self.items
        if not backlog or backlog.sensor != part.sensor:
            return
        if part.number - backlog.number < ABSENT_AFTER or items.uptime - backlog.since < items.waits[part.sensor] / 2:
            return
        lead, then = self._identity.lead(link, part, item.first), items.sequences[part.sensor].get(backlog.number)
        gone = self._identity.laps((then and then.parts[part.sensor]) or link.state.anchor[0], part) if then else 0
        if backlog.lead - lead > gone / 2:
            backlog.since, backlog.lead, backlog.number = items.uptime, lead, part.number
            return
        parts = []
        start = backlog.anchor[part.sensor > item.first.sensor].number + 1
        for number in range(start, part.number + 1):
            if (old := items.sequences[part.sensor].get(number)) and (own := old.parts[part.sensor]):
                was_judged = own.marks[ARRIVAL] <= old.decided < math.inf and not old.is_doubtful
                if old.serial in backlog.serials and not was_judged:
                    self._take_out(old, own)
                    parts.append(own)
                elif old.decided == math.inf and old.lacking == len(old.parts) - 1 and own.name is not None:
                    items.forget(old)
                    parts.append(own)
        for old in filter(None, map(items.get, list(backlog.serials))):
            self._stop_holding(link, old)
        link.state.backlog, link.state.anchor = None, backlog.anchor
        for alone in list(map(items.begin, parts)):
            items.forget(alone)
            own = alone.first
            if found := self._chooser.by_clock(own, ARRIVAL):
                self._pair(found, own, is_proven=True)
            else:
                items.begin(own)

    def _stop_holding(self, link: Link, item: JoinedItem) -> None:
        for hold in [hold for hold in link.state.held if hold.serial == item.serial]:
            self._release(link, hold, item)
        backlog = link.state.backlog
        if backlog and backlog.serials.get(item.serial):
            backlog.serials[item.serial] = False
            self._reporter.trouble("parts_ambiguous", backlog.sensor)
            item.is_doubtful = backlog.is_doubted = True
            self._let_go(item)

    def _give_up(self, item: JoinedItem) -> None:
        for link in self._all_links:
            self._stop_holding(link, item)
        self.items.decide_all([item])
