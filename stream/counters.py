"""What a sender and the pipeline agree on about frame numbers that go back."""

FIRST_CHECKED = 256
"""The lowest numbers of an epoch, whose frames can be recognised. A counter that starts over lands among them."""
LATEST_CHECKED = 1024
"""And the latest, where most retries land. Each costs a source four bytes."""
_PERIODS = (1 << 15, 1 << 16, 1 << 24, 1 << 31, 1 << 32)
"""Of the usual hardware counters."""


def looks_like_a_wrap(expected: int, seq: int) -> bool:
    return expected - seq in _PERIODS and seq < expected - seq
