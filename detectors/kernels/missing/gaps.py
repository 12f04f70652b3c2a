"""Marginalising missing features, with every lane on a pattern of its own.

A frame's marginal distance is the least over its missing values, which they reach at their conditional means. With
the precision P = W'W, those solve a small system in P's missing rows and columns, whose determinant is also what the
density lacks. Forming P squares the condition number, so a lane that could lose digits is redone by `projection`.
"""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.detectors.kernels.compiling import inlined, kernel
from beltwise.detectors.kernels.missing.independent import independent_distances
from beltwise.detectors.kernels.missing.projection import marginalise
from beltwise.detectors.kernels.vectors.lanes import (
    WIDTH,
    Lanes,
    absolute,
    allocate,
    if_less,
    lanes_not_less,
    load,
    load_part,
    log,
    minimum,
    multiply_add,
    splat,
    square_root,
    store,
    total,
    trailing_zeros,
    zero_tiles,
)
from beltwise.detectors.kernels.vectors.products import BLOCK, add_products, dot, moved_length, whiten
from beltwise.detectors.kernels.vectors.transposing import transpose

_MOST_GROWTH = 1e4
"""By how much round-off may be magnified before a lane is redone."""
_MOST_SLOTS = 96
"""A frame with more gaps is left to `projection` too, since all its neighbours would pay for them."""


class Gaps(NamedTuple):
    """Room for one tile's gaps. A frame's first missing feature is in slot 0, its second in slot 1, and so on.

    A lane with fewer gaps than others is padded with the identity, which changes no bit of its result.
    """

    filled: Floats
    """(features, WIDTH): the tile, with numbers in its gaps."""
    frames: Floats
    """(WIDTH, features or more): the tile transposed, with zeros in its gaps."""
    features: Ints
    """(slots, WIDTH)"""
    counts: Ints
    """(WIDTH,): each lane's gaps."""
    cells: Ints
    """(gaps or more, 3): the slot, lane and feature of each."""
    system: Floats
    """(slots * (slots + 1) / 2, WIDTH): the lower triangle of P's missing rows and columns."""
    factor: Floats
    """Likewise its Cholesky factor, with the reciprocals of the diagonal."""
    slope: Floats
    """(slots, WIDTH): the system's right-hand side."""
    solution: Floats
    """(slots, WIDTH)"""


@inlined
def _packed(a: int, b: int) -> int:
    return (a * (a + 1) >> 1) + b


@inlined
def _most_gaps(observed: Floats, features: int) -> int:
    fewest, most = splat(features), 0
    for t in range(len(observed)):
        fewest = minimum(fewest, load(observed, t))
    while lanes_not_less(features - most - 1, fewest):
        most += 1
    return most


@kernel
def _precisions(values: Floats, whiteners: Floats, offsets: Floats) -> tuple[Ints, Floats, Floats]:
    """For just the features that are missing anywhere: each one's place among them, each whitener's rows of P, and
    minus each Gaussian's P @ mean. They are not kept with the factors, which learning changes in place."""
    features, panels = values.shape[1], -(-values.shape[1] // WIDTH)
    places, lacking, count = np.empty(features, np.int64), np.empty(features, np.int64), 0
    for j in range(features):
        summed = splat(0.0)
        for t in range(len(values)):
            summed += load(values, t * features + j)
        places[j], lacking[count] = count, j
        count += lanes_not_less(summed, np.inf) != 0
    room = count + -count % BLOCK
    rows = allocate(len(whiteners) * room * panels).reshape(len(whiteners), room, panels * WIDTH)
    pulls, columns, panel = np.empty((len(offsets), count)), np.zeros((room, features)), allocate(features)
    zeros = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for g in range(len(offsets)):
        if g < len(whiteners):
            for i in range(features):
                for c in range(count):
                    columns[c, i] = whiteners[g, i, lacking[c]]
            for p in range(panels):
                for i in range(p * WIDTH, features):
                    store(panel, i, load_part(whiteners[g, i], p * WIDTH, features))
                for c in range(0, count, BLOCK):
                    block = add_products(zeros, columns, c, panel, max(p * WIDTH, lacking[c]), features)
                    for r in range(BLOCK):
                        store(rows[g, c + r], p, block[r])
        for c in range(count):
            pulls[g, c] = dot(columns[c], offsets[g])
    return places, rows, pulls


@inlined
def _find(tile: Floats, left_out: int, gaps: Gaps) -> tuple[int, int]:
    """Returns how many slots and cells are in use."""
    counts, slots, found = gaps.counts, 0, 0
    for lane in range(WIDTH):
        counts[lane] = 0
    for j in range(len(tile)):
        store(gaps.filled, j, if_less(load(tile, j), np.inf, load(tile, j), 0.0))
        missing = lanes_not_less(load(tile, j), np.inf) & ~left_out
        while missing:
            lane = trailing_zeros(missing)
            gaps.features[counts[lane], lane] = j
            counts[lane] += 1
            slots, missing = max(slots, counts[lane]), missing & (missing - 1)
    transpose(gaps.filled, gaps.frames)
    for a in range(slots):  # by slot, so that loops over earlier slots have foreseeable lengths
        store(gaps.slope, a, splat(0.0))
        for b in range(a + 1):
            store(gaps.system, _packed(a, b), splat(1.0 * (a == b)))
        for lane in range(WIDTH):
            gaps.cells[found, 0], gaps.cells[found, 1], gaps.cells[found, 2] = a, lane, gaps.features[a, lane]
            found += counts[lane] > a
    return slots, found


@inlined
def _pose(gaps: Gaps, cells: Ints, places: Ints, precision: Floats, pulls: Floats) -> None:
    """Set the system, and the slope of half the squared distance along each missing feature."""
    for c in range(len(cells)):
        a, lane, own = cells[c, 0], np.uint64(cells[c, 1]), np.uint64(places[np.uint64(cells[c, 2])])
        row, sums = precision[own], splat(0.0)
        for p in range(len(row) // WIDTH):
            sums = multiply_add(load(row, p), load(gaps.frames[lane], p), sums)
        gaps.slope[np.uint64(a), lane] = total(sums) + pulls[own]
        for b in range(a + 1):
            gaps.system[np.uint64(_packed(a, b)), lane] = row[np.uint64(gaps.features[np.uint64(b), lane])]


@inlined
def _factorise(gaps: Gaps, slots: int) -> tuple[Lanes, Lanes]:
    """Returns half the log determinant, and an estimate of how much round-off has grown: NaN if a pivot is lost."""
    factor, growths = gaps.factor, gaps.solution
    half_log_determinant, growth = splat(0.0), splat(1.0)
    for a in range(slots):
        pivot = doubt = load(gaps.system, _packed(a, a))
        for b in range(a):
            entry = splat(0.0)
            for c in range(b):
                entry = multiply_add(load(factor, _packed(a, c)), load(factor, _packed(b, c)), entry)
            entry = (load(gaps.system, _packed(a, b)) - entry) * load(factor, _packed(b, b))
            store(factor, _packed(a, b), entry)
            pivot, doubt = pivot - entry * entry, multiply_add(entry * entry, load(growths, b), doubt)
        inverse = splat(1.0) / square_root(pivot)
        store(factor, _packed(a, a), inverse)
        store(growths, a, doubt * inverse * inverse)
        growth += load(growths, a) - 1.0
        half_log_determinant = multiply_add(log(pivot), 0.5, half_log_determinant)
    return half_log_determinant, growth


@inlined
def _forward(gaps: Gaps, slots: int) -> Lanes:
    """The first half of the solution. Its squared length is how far the distance can fall from a slope like this."""
    fall = splat(0.0)
    for a in range(slots):
        known = splat(0.0)
        for b in range(a):
            known = multiply_add(load(gaps.factor, _packed(a, b)), load(gaps.solution, b), known)
        step = (load(gaps.slope, a) - known) * load(gaps.factor, _packed(a, a))
        store(gaps.solution, a, step)
        fall = multiply_add(step, step, fall)
    return fall


@inlined
def _fill(gaps: Gaps, slots: int, cells: Ints, growth: Lanes) -> None:
    """The second half: put the conditional means in the gaps, or zeros in a lane that must be redone."""
    for a in range(slots - 1, -1, -1):
        step = load(gaps.solution, a)
        for b in range(a + 1, slots):
            step = multiply_add(load(gaps.factor, _packed(b, a)), load(gaps.solution, b), step)
        store(gaps.solution, a, if_less(growth, _MOST_GROWTH, step * load(gaps.factor, _packed(a, a)) * -1.0, 0.0))
    for c in range(len(cells)):
        lane = np.uint64(cells[c, 1])
        gaps.filled[np.uint64(cells[c, 2]), lane] = gaps.solution[np.uint64(cells[c, 0]), lane]


@kernel
def marginal_distances(values: Floats, observed: Floats, whiteners: Floats, offsets: Floats, diagonal: bool) -> Floats:
    """(tiles, 2, Gaussians, WIDTH): the squared distances, then what the missing features' leaving adds to the log
    scale. There is a whitener for each offset, or one for all. Complete tiles are passed over."""
    features, gaussians, panels = values.shape[1], len(offsets), -(-values.shape[1] // WIDTH)
    slots = min(_most_gaps(observed, features), _MOST_SLOTS)
    if slots == 0:
        return np.empty((len(values), 0, 0, WIDTH))
    if whiteners.shape[2] < features:
        return independent_distances(values, observed, whiteners, offsets)
    places, precisions, pulls = _precisions(values, whiteners, offsets)
    gaps = Gaps(
        allocate(features),
        zero_tiles(WIDTH, panels).reshape(WIDTH, panels * WIDTH),
        np.empty((slots, WIDTH), np.int64),
        np.empty(WIDTH, np.int64),
        np.empty((slots * WIDTH, 3), np.int64),
        allocate(_packed(slots, 0)),
        allocate(_packed(slots, 0)),
        allocate(slots),
        allocate(slots),
    )
    results = allocate(len(values) * 2 * gaussians).reshape(len(values), 2, gaussians, WIDTH)
    white, sharing = allocate(offsets.shape[1]), gaussians // len(whiteners)
    for t in range(len(values)):
        if total(load(observed, t)) == features * WIDTH:
            continue
        crowded = lanes_not_less(features - _MOST_SLOTS - 1, load(observed, t))
        used, found = _find(values[t], crowded, gaps)
        cells = gaps.cells[:found]
        for w in range(len(whiteners)):
            own = slice(w, w + sharing)
            squared, lift = results[t, 0, own], results[t, 1, own]
            _pose(gaps, cells, places, precisions[w], pulls[w])
            half_log_determinant, growth = _factorise(gaps, used)
            _forward(gaps, used)
            _fill(gaps, used, cells, growth)
            store(squared, 0, whiten(gaps.filled, whiteners[w], offsets[w], diagonal, white))
            doubtful = crowded | lanes_not_less(growth, _MOST_GROWTH)
            for g in range(1, sharing):  # they start from the first one's conditional means, where its slope is zero
                for c in range(len(cells)):
                    at = np.uint64(places[np.uint64(cells[c, 2])])
                    gaps.slope[np.uint64(cells[c, 0]), np.uint64(cells[c, 1])] = pulls[g, at] - pulls[0, at]
                fall = _forward(gaps, used)
                store(squared, g, moved_length(white, offsets[g], offsets[0]) - fall)
                doubtful |= lanes_not_less(fall * growth, (absolute(load(squared, g)) + 1.0) * _MOST_GROWTH)
            for g in range(sharing):
                store(lift, g, half_log_determinant * -1.0)
            if doubtful:
                marginalise(values[t], doubtful, whiteners[w], white, offsets[own], squared, lift)
    return results
