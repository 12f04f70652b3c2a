"""Random numbers that depend on nothing but an item's place, so that any run or task draws the same."""

import numpy as np

from beltwise.detectors.arrays import Floats, Ints, Values


def uniform_at(places: Ints, keys: Values) -> Floats:
    """On [0, 1), by SplitMix64. `keys` are 64 bits that choose the sequence: one for all places, or one for each."""
    bits = keys + places.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    uniform: Floats = (bits >> np.uint64(11)) * 2.0**-53
    return uniform
