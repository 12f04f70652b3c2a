"""The service's learner as a river classifier."""

import math
from collections.abc import Hashable, Mapping
from operator import itemgetter
from struct import Struct, error
from typing import Any

import numpy as np
from river import base

from beltwise.detectors.archive import pack, unpack
from beltwise.detectors.arrays import Floats
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model
from beltwise.detectors.names import name_of
from beltwise.detectors.online.growth import blank
from beltwise.detectors.online.learner import LabelledExample, Learner
from beltwise.detectors.online.settings import Learning
from beltwise.detectors.rows import is_missing
from beltwise.detectors.training.settings import Training

_PREDICTIONS_KEPT = 4096
_NO_NOTES = np.empty((1, 0))


class BayesClassifier(base.Classifier):
    """Gaussian class models that learn from nothing, and follow drift without being told how fast.

    Features are numbers. One that is absent or None is missing, and new ones may appear. Labels may come late:
    what was predicted for a row is kept until its label does, and shows how far to trust each memory.
    Labels that read alike, such as 1 and "1", are one class, as on the line. It is predicted as it was first given.

    Parameters
    ----------
    covariance
        `spherical`, `shared`, `diagonal` or `full`. This or `components` selects just that textbook model.
    components
        The most Gaussians that a class may grow.
    half_life
        Labels of a class after which its earlier rows count half. It replaces the default's blend of memories.

    Examples
    --------
    >>> from river import datasets, evaluate, metrics
    >>> accuracy = evaluate.progressive_val_score(datasets.Phishing(), BayesClassifier(), metrics.Accuracy(), delay=20)
    >>> accuracy.get() > 0.87
    True
    """

    def __init__(
        self, covariance: str | None = None, components: int | None = None, half_life: float | None = None
    ) -> None:
        self.covariance, self.components, self.half_life = covariance, components, half_life
        Training(covariance=covariance, components=components)  # type: ignore[arg-type]
        most = components if components and components > 1 else None
        self._settings = Learning(half_life=half_life, max_components=most)
        self._learner: Learner | None = None
        self._keys: list[Hashable] = []
        self._labels: list[Any] = []
        self._noted: dict[bytes, Floats] = {}
        self._index()

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def model(self) -> Model:
        """A snapshot, which the service can run."""
        if self._learner is None:
            raise InputError("nothing has been learnt yet; call learn_one first")
        return self._learner.snapshot(self._settings)

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in vars(self).items() if name not in ("_pick", "_pack", "_places", "_absent")
        }
        return state | {"_learner": self._learner and pack(self._learner)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _learner=state["_learner"] and unpack(state["_learner"], Learner))
        self._index()

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        if (learner := self._learner) is None:
            return {}
        packed, values = self._packed(x, may_grow=False)
        row = np.ndarray((1, len(values)), np.float64, packed)
        k, posterior = learner.plain_posterior(row, len(x) < len(values))
        if k >= 0:
            return dict(zip(self._labels, posterior.tolist(), strict=True))
        joint = self._joint(learner, packed, row)
        peak = max(joint)
        odds = [math.exp(each - peak) for each in joint]
        mass = sum(odds)
        return {label: each / mass for label, each in zip(self._labels, odds, strict=True)}

    def predict_one(self, x: Mapping[Any, Any], **kwargs: Any) -> Any:
        if (learner := self._learner) is None:
            return None
        packed, values = self._packed(x, may_grow=False)
        row = np.ndarray((1, len(values)), np.float64, packed)
        k, notes = learner.likeliest(row) if self._is_adaptive else learner.plain_posterior(row, len(x) < len(values))
        if k < 0:
            joint = self._joint(learner, packed, row)
            k = joint.index(max(joint))
        elif self._is_adaptive:
            self._note(packed, notes)
        return self._labels[k]

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        packed, values = self._packed(x, may_grow=True)
        size = math.hypot(*values)  # infinite if any value is, even beside NaN
        if not 0 < size < math.inf and (size == math.inf or all(map(math.isnan, values))):
            return  # nothing can be learnt from such a row
        if self._learner is None:
            self._learner = Learner.of(blank(list(map(str, self._keys)), self.covariance, self.components))
        learner, row, k = self._learner, np.ndarray((1, len(values)), np.float64, packed), self._places.get(y)
        if k is None and self._labels and name_of(y) in learner.model.class_names:
            k = learner.model.class_names.index(name_of(y))
        if k is None:
            label = y.item() if isinstance(y, np.generic) else y
            k = learner.add_class(label if isinstance(label, str | int | float) else name_of(label), row)
            self._labels.insert(k, y)
            self._noted = {key: np.insert(notes, k, np.nan, axis=1) for key, notes in self._noted.items()}
            self._index()
            return
        notes = self._noted.pop(packed, None) if self._is_adaptive else _NO_NOTES
        if notes is None:
            _, notes = self._scores(learner, row)
        learner.learn(LabelledExample(row, k, notes, has_gaps=math.isnan(size)), self._settings)

    def _joint(self, learner: Learner, packed: bytes, row: Floats) -> list[float]:
        """Each class's log-likelihood plus its log prior."""
        scores, notes = self._scores(learner, row)
        if self._is_adaptive:
            self._note(packed, notes)
        return list(map(float.__add__, scores.tolist(), map(math.log, learner.priors or ())))

    def _scores(self, learner: Learner, row: Floats) -> tuple[Floats, Floats]:
        """Each class's log-likelihood, and the notes that the row's label will need."""
        if not self._is_adaptive:
            return learner.model.scores(row)[0][0], _NO_NOTES
        k, notes = learner.likeliest(row)
        if k >= 0:
            return learner.model.blend @ notes[: len(learner.model.blend)], notes
        scores, terms = learner.model.scores(row)
        return scores[0], learner.notes(terms, self._settings)[0]

    def _note(self, packed: bytes, notes: Floats) -> None:
        if len(self._noted) == _PREDICTIONS_KEPT:
            del self._noted[next(iter(self._noted))]
        self._noted[packed] = notes

    def _packed(self, x: Mapping[Any, Any], may_grow: bool) -> tuple[bytes, Any]:
        """The row as bytes, and as numbers."""
        try:
            known = x if len(x) == len(self._keys) else {**self._absent, **x}
            if len(known) == len(self._keys):
                values = self._pick(known)
                return self._pack(*values), values
        except (KeyError, TypeError, error):
            pass
        numbers = {key: value if type(value) is float else _number(key, value) for key, value in x.items()}
        for key in sorted(numbers.keys() - self._keys, key=str) if may_grow else ():
            if math.isfinite(numbers[key]):
                self._keys.append(key)
                if self._learner:
                    self._learner.add_feature(str(key), numbers[key], self._settings)
                self._noted = {}
                self._index()
        values = [numbers.get(key, math.nan) for key in self._keys]
        return self._pack(*values), values

    def _index(self) -> None:
        self._places = {label: k for k, label in enumerate(self._labels)}
        self._absent = dict.fromkeys(self._keys, math.nan)
        self._pick, self._pack = itemgetter(*self._keys or [None]), Struct(f"{len(self._keys)}d").pack
        self._is_adaptive = self._learner is not None and self._learner.is_adaptive(self._settings)


def _number(key: Hashable, value: Any) -> float:
    try:
        return math.nan if is_missing(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"feature {key!r}: {value!r:.40} is not a number; encode it, as OneHotEncoder does") from None
