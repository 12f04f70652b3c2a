"""What is measured: the sensor's flaws, and how one who knows them undoes them."""

from collections.abc import Callable

import numpy as np

from beltwise.detectors.arrays import Floats, Ints
from beltwise.simulators.belt import Scene
from beltwise.simulators.timeline import Timeline


class Measurement:
    """The sensor's view of one scene. Its state is constant within an item, which keeps the posterior exact."""

    def __init__(self, scene: Scene, timeline: Timeline, rng: np.random.Generator) -> None:
        sticking, blurring, dropping, losing, missing = rng.spawn(5)
        self._scene = scene
        self._gain, self._noise, self._bend, self._offset = map(timeline.sensor, ("gain", "noise", "bend", "offset"))
        self._working = sticking.random(self._gain.shape) >= timeline.sensor("stuck")

        readings = self._by_frame(self._gain * self._working) * scene.signal
        readings += self._by_frame(self._noise * self._working) * blurring.standard_normal(readings.shape)
        readings = self._curved(np.arcsinh, readings) + self._by_frame(self._offset)
        if (dropout := timeline.sensor("dropout")).any():
            readings[dropping.random(readings.shape) < self._by_frame(dropout)] = np.nan
        stations = timeline.stations()
        for (station, columns), draw in zip(stations, missing.random((len(scene.truth), len(stations))).T, strict=True):
            is_unseen = self._by_frame(draw) < station.missed
            is_unseen |= station.once & (np.arange(len(readings)) != scene.first[scene.owner])
            readings[np.ix_(np.flatnonzero(is_unseen), np.array(columns))] = np.nan
        self._readings = readings

        self._arrived = losing.random(len(readings)) >= self._by_frame(timeline.lost_frames())
        self._arrived[-1] = True  # so that a run is seen to end with empty belt

    def delivered(self) -> tuple[Ints, Floats]:
        """The positions of the frames that arrive, and their readings (frames, channels)."""
        positions = np.flatnonzero(self._arrived)
        return positions, self._readings.take(positions, axis=0)

    def estimates(self) -> tuple[Floats, Floats]:
        """Each item's features as its delivered frames show them, and the variances of those estimates.

        Both are (items, features), and NaN where nothing was seen. The noise is Gaussian and the same for every
        class, so the mean of the corrected readings holds all that the frames say about the class.
        """
        scene = self._scene
        corrected = self._curved(np.sinh, self._readings - self._by_frame(self._offset))
        seen = (scene.occupied & self._arrived)[:, None] & self._working[scene.owner] & ~np.isnan(corrected)
        totals = np.add.reduceat(np.where(seen, corrected, 0), scene.first)
        counts = np.add.reduceat(seen, scene.first, dtype=np.float64)
        counts[counts == 0] = np.nan
        return (totals / counts / self._gain)[:, :-1], ((self._noise / self._gain) ** 2 / counts)[:, :-1]

    def _by_frame(self, by_item: Floats) -> Floats:
        return by_item.take(self._scene.owner, axis=0)

    def _curved(self, curve: Callable[[Floats], Floats], values: Floats) -> Floats:
        if not self._bend.any():
            return values
        bend = self._by_frame(self._bend)
        return np.divide(curve(bend * values), bend, out=values.copy(), where=bend > 0)
