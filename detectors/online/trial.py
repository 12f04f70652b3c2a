"""Champion and challenger: the one test of whether anything that was learnt may decide."""

import sys
from bisect import bisect
from typing import NamedTuple, Self

from msgspec import Struct, field

BAR = 3.0
"""The lead at which a challenger takes over. Luck with one or two costly items is not enough."""
_FADING = 0.5 ** (1 / 5000)
"""Of the record, for each label."""
_MOST_LEAD = 4.0
"""Times the lead that is needed, so that old success does not excuse new failure for ever."""
_MOST_STAKES = 4096
"""Beyond it, neighbours are merged. That can only overstate what is at risk."""


class Stake(NamedTuple):
    """An item on which the challenger differs from the champion."""

    serial: int
    amount: float
    """What the challenger's action loses if the trained model is right."""
    passes: bool


class Trial(Struct):
    """Both choose an action for an item before its label is known. Amounts are in units of the largest loss.

    The challenger takes over when its lead covers the bar and twice what it has at risk. It steps back when half of its
    best lead is gone, or when it has more at risk than its lead.
    """

    decides: bool = False
    since: int = sys.maxsize
    """The serial number of the first item that was staked. Labels of earlier ones are about another challenger."""
    is_trusted: bool = False
    """It has other grounds to decide, and steps back only if labels show that it has lost as much as the bar."""
    lead: float = 0.0
    """What the challenger has saved since it was last level with the champion: a CUSUM."""
    best_lead: float = 0.0
    record: float = 0.0
    """What it saved on the items that it did decide."""
    stakes: list[list[tuple[int, float]]] = field(default_factory=lambda: [[(-1, 0.0)], [(-1, 0.0)]])
    """For the items that it rejects and for those that it passes: serial numbers, each with the running total of the
    amounts. Labels have come as far as the first entry."""

    @classmethod
    def trusted(cls) -> Self:
        return cls(decides=True, since=0, is_trusted=True, lead=2 * BAR, best_lead=2 * BAR)

    @property
    def at_risk(self) -> float:
        rejected, passed = self.stakes
        return (rejected[-1][1] - rejected[0][1]) + (passed[-1][1] - passed[0][1])

    @property
    def needed(self) -> float:
        """The lead to take over. What is at risk counts double, since it is least just when labels have come. So do
        real losses, or late labels would let a challenger in just as each lot ends."""
        return BAR + 2 * (self.at_risk + max(-self.record, 0.0))

    def first_beyond_lead(self, further: list[Stake]) -> int | None:
        """The serial number of the first of these items that would put more at risk than the lead."""
        checked, totals = ([each[end][1] for each in self.stakes] for end in (0, -1))
        for serial, amount, passes in further:
            totals[passes] += amount
            if (totals[0] - checked[0]) + (totals[1] - checked[1]) > self.lead:
                return serial
        return None

    def stake(self, stake: Stake) -> None:
        stakes, self.since = self.stakes[stake.passes], min(self.since, stake.serial)
        stakes.append((stake.serial, stakes[-1][1] + stake.amount))
        if len(stakes) > _MOST_STAKES:
            del stakes[1:-1:2]

    def judge(self, serial: int, saving: float, weight: float, passes: bool, was_followed: bool) -> bool:
        """Take a label that stands for `weight` items with this `saving` each. Returns whether `decides` changed."""
        if serial < self.since:
            return False
        if len(stakes := self.stakes[passes]) > 1:
            del stakes[: max(bisect(stakes, (serial, float("inf"))) - 1, 0)]
        saving *= weight
        if saving:
            room = max(_MOST_LEAD * max(self.needed, weight) - self.lead, 0.0) if saving > 0 else 0.0
            self.lead = max(self.lead + min(saving, room, BAR / 2), 0.0)  # one wrong label must not be proof
            self.best_lead = max(self.best_lead, self.lead)
        self.record = _FADING * self.record + saving * was_followed
        if self.decides and self.lead <= self.best_lead / 2:
            self.step_back()
            return True
        if not self.decides and self.lead > BAR and self.lead > self.needed:
            self.decides, self.best_lead = True, self.lead
            return True
        return False

    def step_back(self) -> None:
        self.decides = self.is_trusted = False
        self.lead = self.best_lead = 0.0
