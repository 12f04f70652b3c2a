"""What is wrong with an item. Any flag but `INCOMPLETE` gives it the fallback action."""

from enum import IntFlag
from functools import cache


class Flag(IntFlag):
    NOVEL = 1
    """It is unlike every class."""
    INFINITE = 2
    """It has an infinite value."""
    BLANK = 4
    """It has no usable feature."""
    GAP = 8
    """Some of its frames may have been lost."""
    OVERLONG = 16
    """It outlasted the longest item allowed, and was cut."""
    UNKNOWN_CONTEXT = 32
    """Its source named a context that the line lacks, so the model may be another product's."""
    INCOMPLETE = 64
    """One of its sensors' parts did not come in time. It is judged on the others, or is also `BLANK`."""


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    return tuple(name.lower() for name, flag in Flag.__members__.items() if bits & flag)
