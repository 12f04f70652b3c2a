"""Rates and costs of decisions, with intervals."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv

from beltwise.detectors.arrays import Floats, Indices, Ints

CONFIDENCE = 0.95


class Estimate(NamedTuple):
    """A number or an array, with its two-sided interval."""

    value: Any
    low: Any
    high: Any

    def scaled(self, factor: float) -> "Estimate":
        return Estimate(*(part * factor for part in self))

    def plus(self, other: "Estimate") -> "Estimate":
        """The sum of two independent estimates, whose intervals join in quadrature."""
        value = self.value + other.value
        down = np.hypot(self.value - self.low, other.value - other.low)
        up = np.hypot(self.high - self.value, other.high - other.value)
        return Estimate(value, value - down, value + up)


def ratio(part: Any, whole: Any) -> Any:
    """NaN where the whole is nothing."""
    return part / np.where(whole > 0, whole, np.nan)


@dataclass(frozen=True, eq=False)
class Confusion:
    """Weights are those of sampling: an item of weight 100 stands for 100, but is the evidence of one."""

    weight: Floats
    """(..., classes, actions)"""
    square: Floats
    """Likewise, of the squared weights."""
    heaviest: Floats
    """(..., 1, actions): the weight that an error which was not seen could have had."""

    @classmethod
    def of(
        cls, truth: Ints, action: Ints | Indices, shape: tuple[int, ...], weights: Floats | None = None
    ) -> "Confusion":
        """Items whose truth is -1 are left out."""
        cells, size = (truth + 1) * shape[1] + action, (shape[0] + 1) * shape[1]

        def table(values: Floats | None) -> Floats:
            return np.bincount(cells, values, size).reshape(-1, shape[1])[1:].astype(float)

        if weights is None:
            counts = table(None)
            return cls(counts, counts, np.ones((1, shape[1])))
        heaviest = np.zeros(size)
        np.maximum.at(heaviest, cells, weights)
        heaviest = heaviest.reshape(-1, shape[1])[1:].max(axis=0, keepdims=True)
        return cls(table(weights), table(weights**2), np.where(heaviest > 0, heaviest, heaviest.max() or 1))

    @cached_property
    def rates(self) -> Estimate:
        """Each action's share of each class. Without weights the intervals are Clopper and Pearson's.

        With weights, the cell and the rest of its class are each taken as a gamma variable of the same mean and
        variance, and one more item of the greatest weight is added to the side in doubt.
        """
        elsewhere = 1 - np.eye(self.weight.shape[-1])
        own, rest = (self.weight, self.square), (self.weight @ elsewhere, self.square @ elsewhere)
        ranked = np.sort(np.concatenate([np.zeros_like(self.heaviest[..., :1]), self.heaviest], axis=-1))
        heaviest_elsewhere = np.where(self.heaviest == ranked[..., -1:], ranked[..., -2:-1], ranked[..., -1:])
        value = ratio(own[0], own[0] + rest[0])
        low, high = 1 - _upper_share(rest, own, heaviest_elsewhere), _upper_share(own, rest, self.heaviest)
        return Estimate(value, np.minimum(low, value), np.maximum(high, value))

    def total(self, values: Floats) -> float:
        """The sum over all items of (classes, actions) values, such as losses."""
        return float((self.weight * values).sum())

    def mean(self, values: Floats, priors: Floats | None = None) -> Estimate:
        """The expectation of such values. Without priors, classes count as they came."""
        pooled = self._pooled(values)
        rate, low, high = pooled.rates
        is_first = _first_alike(values) == np.arange(values.shape[1])
        rates = Estimate(rate, np.where(is_first, low, rate), np.where(is_first, high, rate))
        return expectation(values, rates, self.weight.sum(axis=-1) if priors is None else priors)

    def _pooled(self, values: Floats) -> "Confusion":
        """A class's actions of equal value become the first of them. Apart, each would add its own doubt."""
        first = _first_alike(values)
        if (first == np.arange(values.shape[1])).all():
            return self
        into: Any = ..., np.arange(len(values))[:, None], first
        weight, square, heaviest = np.zeros((3, *self.weight.shape))
        np.add.at(weight, into, self.weight)
        np.add.at(square, into, self.square)
        np.maximum.at(heaviest, into, self.heaviest)
        return Confusion(weight, square, np.where(heaviest > 0, heaviest, self.heaviest))


def expectation(values: Floats, rates: Estimate, row_weights: Floats) -> Estimate:
    """Of a table of values, from each cell's share of its row.

    The cells' intervals are joined in quadrature (Zou and Donner's MOVER), so that a dear error which was never
    seen still widens the result.
    """
    mix = ratio(row_weights, row_weights.sum(axis=-1, keepdims=True))[..., None]
    rate, low, high = (np.where(mix == 0, 0, part) for part in rates)
    usual = np.take_along_axis(np.broadcast_to(values, rate.shape), rate.argmax(axis=-1)[..., None], -1)
    stakes = mix * (values - usual)
    moves = stakes * (low - rate), stakes * (high - rate)
    value = (mix * rate * values).sum(axis=(-2, -1))
    down, up = (np.sqrt((move**2).sum(axis=(-2, -1))) for move in (np.minimum(*moves), np.maximum(*moves)))
    return Estimate(value, np.maximum(value - down, values.min()), np.minimum(value + up, values.max()))


def _first_alike(values: Floats) -> Ints:
    distinct = (np.unique(row, return_index=True, return_inverse=True) for row in values)
    return np.array([first[which] for _, first, which in distinct])


def _upper_share(own: tuple[Floats, Floats], rest: tuple[Floats, Floats], extra: Floats) -> Floats:
    weight, square = own[0] + extra, own[1] + extra**2
    scale, rest_scale = ratio(square, weight), ratio(rest[1], rest[0])
    share = betaincinv(weight / scale, rest[0] / rest_scale, (1 + CONFIDENCE) / 2)
    return np.where(rest[0] > 0, scale * share / (scale * share + rest_scale * (1 - share)), 1.0)
