"""What the user wants: priors, losses or a cap on an error rate, and the fallback action."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from beltwise.detectors.errors import listing, suggestion
from beltwise.detectors.names import name_of
from beltwise.detectors.settings import Settings

PASS, EJECT, INSPECT, UNKNOWN = "pass", "eject", "inspect", "unknown"
GOOD, FAULTY = "good", "faulty"
"""The one class of a model that was given no labels, and what it calls an item that is unlike that class."""

Name = Annotated[str, BeforeValidator(name_of)]
Share = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(gt=0, lt=1)]
Cost = Annotated[float, Field(ge=-1e100, le=1e100)]
Penalty = Annotated[float, Field(gt=0, le=1e100)]


class Policy(Settings):
    """Changing it never needs retraining. With nothing set, priors are the training shares and every error costs 1."""

    priors: dict[Name, Share] | None = None
    """Each class's share of the items on the line. They add up to 1."""
    loss: dict[Name, dict[Name, Cost]] | None = None
    """`loss[class][action]`: what each action costs for each true class. A cell left out is an error."""
    target: Name | None = None
    """The class to catch, for the settings below. With costs or a cap, the actions are `pass` and `eject`."""
    prior: Rate | None = None
    """The target's share of the items. Other classes divide the rest by their shares of the training and the labels."""
    miss: Penalty | None = None
    """The cost of passing a target."""
    false_alarm: Penalty | None = None
    """The cost of ejecting any other item."""
    max_miss: Rate | None = None
    """In place of costs: pass at most this share of the targets. It needs a certified model."""
    max_false_alarm: Rate | None = None
    """In place of costs: eject at most this share of the other items. It needs a certified model."""
    confidence: Rate = 0.95
    """How sure it must be that the cap holds."""
    inspect: Cost | None = None
    """Adds the action `inspect`, at this cost for every class."""
    fallback: Name | None = None
    """The action for a flagged item. By default the one whose worst loss is least, or `unknown` on a tie."""

    @property
    def is_capped(self) -> bool:
        return self.max_miss is not None or self.max_false_alarm is not None

    @property
    def states_priors(self) -> bool:
        return self.priors is not None or self.prior is not None

    @property
    def named_classes(self) -> list[str]:
        return list(dict.fromkeys([*(self.loss or ()), *(self.priors or ()), *filter(None, [self.target])]))

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if (self.miss is None) != (self.false_alarm is None):
            raise ValueError("miss and false_alarm go together; give both")
        for rivals in (("loss", "miss", "max_miss", "max_false_alarm"), ("priors", "prior")):
            if len(given := [name for name in rivals if getattr(self, name) is not None]) > 1:
                raise ValueError(f"{given[0]} and {given[1]} exclude each other; keep one")
        if self.target is None and (self.prior is not None or self.miss is not None or self.is_capped):
            raise ValueError("target is missing; name the class to catch")
        if self.is_capped and self.inspect is not None:
            raise ValueError("inspect is weighed against costs, and a cap has none; keep one of the two")
        if self.priors is not None and abs(sum(self.priors.values()) - 1) > 0.02:
            raise ValueError(f"priors add up to {sum(self.priors.values()):g}; make them add up to 1")
        return self

    @model_validator(mode="after")
    def _check_losses(self) -> Self:
        if self.loss is None:
            return self
        actions = sorted({action for row in self.loss.values() for action in row})
        if not actions:
            raise ValueError("loss names no action; give loss[class][action]")
        for name, row in self.loss.items():
            if absent := [action for action in actions if action not in row]:
                raise ValueError(f"loss.{name} has no cost for {listing(absent)}; fill in every cell")
        if self.inspect is not None and INSPECT in actions:
            raise ValueError("the action inspect is in loss already; give its cost in one place")
        choices = [*actions, UNKNOWN] + [INSPECT] * (self.inspect is not None)
        if self.fallback is not None and self.fallback not in choices:
            raise ValueError(f"fallback {self.fallback!r} is not an action; {suggestion(self.fallback, choices)}")
        return self
