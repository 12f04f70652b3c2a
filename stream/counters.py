"""What a sender and the pipeline agree on about frame numbers that go back."""

ALWAYS_CHECKED = 256
"""The lowest numbers of any remembered epoch, whose frames can be recognised."""
LATEST_CHECKED = 1024
"""And the latest of the present one, where most retries land. Each costs a source four bytes."""
_PERIODS = (1 << 8, 1 << 15, 1 << 16, 1 << 24, 1 << 31, 1 << 32)
"""Of the usual hardware counters."""


def looks_like_a_wrap(expected: int, seq: int) -> bool:
    """A counter lands near its lowest value: above it only by what the last block held beyond the highest."""
    return expected - seq in _PERIODS and seq < (expected - seq) // 4


def wrapped_by(so_far: int, expected: int, seq: int) -> int:
    """What to add to `seq`, so that the numbers count on through each wrap. It is 0 again after a restart."""
    if looks_like_a_wrap(expected - so_far, seq):
        return expected - seq
    return so_far if seq + so_far >= expected else 0
