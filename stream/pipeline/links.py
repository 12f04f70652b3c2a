"""What is usual between two sensors of a join, as their pairs of parts have shown it."""

import math

from beltwise.detectors.join import Join
from beltwise.stream.pipeline.odometer import ENDLESS_LAP
from beltwise.stream.pipeline.parts import ARRIVAL, TRAVEL, JoinedItem, LinkState, Part
from beltwise.stream.pipeline.sensor_news import SMOOTHING
from beltwise.stream.pipeline.slip import KEPT

LOOK_AROUND = 16
"""Places. An item that has been overtaken by more on an orderly line will not get its part."""
_SCATTERS = 4
"""Noise takes the lag so far from the last pair's once in a thousand pairs."""
_OVERTAKING = 1.5 * SMOOTHING
"""It takes two pairs out of order, not far apart, to show that a line's items overtake each other."""
_LEARNT_EVERY = 4
"""Pairs, once there have been enough. What is usual changes slowly, and learning it takes time."""
_DEPTH_KEPT = 0.99
"""From one pair to the next."""


class Link:
    """The lag is from the upstream part's mark to the downstream one's. NaN is unknown, and shows nothing."""

    def __init__(self, state: LinkState, join: Join, distance: float) -> None:
        self.state, self._distance = state, distance
        self._lap = join.wrap or ENDLESS_LAP
        self._tolerance = (join.tolerance or 0.0) if join.by == "position" else 0.0

    @property
    def is_orderly(self) -> bool:
        return self.state.overtaking < _OVERTAKING

    @property
    def has_proved_orderly(self) -> bool:
        return self.is_orderly and self.state.pairs > LOOK_AROUND

    @property
    def is_shuffled(self) -> bool:
        """So much that order says nothing of which parts belong together."""
        return not self.is_orderly and self.state.depth > LOOK_AROUND / 2

    @property
    def margin(self) -> float:
        """Within it, two parts lie as those of one item do."""
        state = self.state
        if self._tolerance:
            return _SCATTERS * state.scatter + self._tolerance / (8 if state.pairs > LOOK_AROUND else 4)
        return _SCATTERS * state.scatter + state.spacing / 2

    @property
    def reach(self) -> float:
        """Beyond it, two parts are of different objects. An object that slips strays further than a misread one, but
        none strays by more than its whole way between the sensors."""
        state = self.state
        way = abs(self.lag() + (self._distance if state.mark == TRAVEL else 0))
        stray = min(state.spacing * (0.75 if self._tolerance else 0.35), way)
        return max(stray + _SCATTERS * state.scatter, 2 * self._tolerance)

    def pair_in(self, item: JoinedItem) -> list[Part]:
        return [part for end in self.state.anchor if (part := item.parts[end.sensor])]

    def is_next(self, part: Part, other: Part) -> bool:
        """Whether each follows its sensor's part of the anchor."""
        anchor, side = self.state.anchor, part.sensor > other.sensor
        return part.number == anchor[side].number + 1 and other.number == anchor[not side].number + 1

    def lag(self, mark: int | None = None) -> float:
        """At the anchor. With a `mark`, at the latest pair whose lap is known."""
        up, down = self.state.anchor if mark is None else self.state.proven
        mark = self.state.mark if mark is None else mark
        return down.marks[mark] - up.marks[mark]

    def surprise(self, part: Part, other: Part, lag: float, mark: int | None = None) -> float:
        """How much later than expected the part lies, if it is of the other's object."""
        mark = self.state.mark if mark is None else mark
        away = part.marks[mark] - other.marks[mark] - (lag if part.sensor > other.sensor else -lag)
        return math.remainder(away, self._lap) if mark == TRAVEL and math.isfinite(away) else away

    def fits(self, part: Part, other: Part) -> bool:
        """Whether the marks show that they are of one object, or could be."""
        return abs(self.surprise(part, other, self.lag())) <= self.margin

    def move_to(self, up: Part, down: Part, lead: int) -> None:
        """The new anchor. `lead` is how many parts more the upstream sensor has sent since."""
        state, mark = self.state, TRAVEL
        before, before_down = state.anchor
        state.anchor = [up, down]
        if self._tolerance:
            ups, downs = state.travels
            ups.append(up.travel)
            downs.append(down.travel)
            if len(ups) > 4 * KEPT:
                del ups[:-KEPT], downs[:-KEPT]
        if not state.backlog:
            state.proven = state.anchor
        if state.pairs % _LEARNT_EVERY and state.pairs * SMOOTHING > 1:
            return
        while mark < ARRIVAL and not math.isfinite(down.marks[mark] - up.marks[mark]):
            mark += 1
        if mark != state.mark or before.number < 0:
            state.mark, state.spacing, state.scatter = mark, math.nan, 0.0
            return
        weight = SMOOTHING if state.pairs * SMOOTHING > 1 else 1 / state.pairs
        step = up.marks[mark] - before.marks[mark]
        change = down.marks[mark] - before_down.marks[mark] - step
        if up.number == before.number + 1 and 0 <= step < self._lap / 2:
            # A stop or an empty belt says little about how close the items lie.
            spacing = state.spacing if state.spacing > 0 else step
            state.spacing = spacing + weight * (min(step, 4 * spacing) - spacing)
        if state.spacing >= 0:
            state.scatter += weight * (min(abs(change), self.margin or math.inf) - state.scatter)
        is_live = up.marks[ARRIVAL] > before.marks[ARRIVAL] and down.marks[ARRIVAL] > before_down.marks[ARRIVAL]
        if is_live and not state.backlog:
            state.lead += weight * (lead - state.lead)

    def count_pair(self) -> None:
        state = self.state
        state.pairs += 1
        if state.overtaking:
            state.overtaking *= 1 - SMOOTHING / 2
            state.depth *= _DEPTH_KEPT

    def count_overtaking(self, places: int) -> None:
        self.state.overtaking += SMOOTHING
        self.state.depth = max(self.state.depth, places)
