"""Where each class lies in raw units, as the reference for a sensor's drift."""

from typing import NamedTuple

from beltwise.detectors.arrays import Floats

CLIP = 2.5
"""Residuals count up to this many spreads, so that no outlier can pass for drift."""


class Profile(NamedTuple):
    """Of items' mean frames. Clipped residuals have a mean of 0 and a variance of 1 on the training items."""

    centre: Floats
    """(classes, features)"""
    spread: Floats
    """(classes, features); 0 where a feature is no guide, being discrete or often constant."""
