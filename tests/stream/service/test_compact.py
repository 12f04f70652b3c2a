"""The journal's form of decisions gives back what was decided, to the bit."""

import numpy as np
import pytest
from msgspec.structs import replace

from beltwise import Pipeline
from beltwise.stream.log import Block
from beltwise.stream.service.journalling.compact import compacted, expanded
from beltwise.stream.wire.columns import encode_columns


def decided(model, sizes, seed=0):
    """Sources take turns, and their numbers jump about."""
    rng = np.random.default_rng(seed)
    blocks = [
        Block(
            rng.normal(size=(size, 2)), f"belt {rng.integers(3)}", int(rng.integers(2**62)), key="k" if seed else None
        )
        for size in sizes
    ]
    [decisions] = Pipeline(model, learning={"enabled": False, "alarms": False}).process(blocks)
    return decisions


@pytest.mark.parametrize("sizes", [[1], [255], [256], [1] * 300, [300, 1, 200, 100], [64] * 20])
@pytest.mark.parametrize("seed", range(3))
def test_any_numbering_comes_back(model, sizes, seed):
    decisions = decided(model, sizes, seed)
    for given in (decisions, replace(decisions, basis=None)):
        restored = expanded(compacted(given))
        assert encode_columns(restored) == encode_columns(given)
        assert list(restored) == list(given)


def test_a_block_takes_little_more_than_its_scores(model):
    decisions = decided(model, [2000, 2000])
    assert len(compacted(decisions)) < decisions.log_likelihood.nbytes + 5 * len(decisions) + 600


def test_a_damaged_numbering_is_refused(model):
    content = compacted(decided(model, [1000]))
    with pytest.raises(ValueError, match="numbering"):
        expanded(content.replace((999).to_bytes(8, "little"), (2**40).to_bytes(8, "little")))
