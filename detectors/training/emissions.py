"""An HMM's emission densities: the features and the form that decode held-out stretches best.

Frames come in thousands, but their states in far fewer runs. Counted by frames, any channel that drifts seems to tell
the states apart, and any flexible density seems worth having. So the evidence is counted by stretches.
For the same reason, and since no density is quite right, the transition scale and the insertion penalty are then set
by how the HMM decodes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from beltwise.detectors.arrays import Bools, Floats, Ints
from beltwise.detectors.errors import listing
from beltwise.detectors.model import HMM, Model
from beltwise.detectors.parts.topology import BACKGROUND, Topology, best_path, measurable
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.estimation.fusion import balanced
from beltwise.detectors.training.fitting import fit_items
from beltwise.detectors.training.settings import Training

STRETCHES = 12
"""A recording is cut into so many, which are held out whole, since neighbouring frames give each other away."""
_MOST_IDLE_FRAMES = 8
"""A machine has few ways to be off."""
_SHARED_SETTINGS = {"covariance", "components", "projection", "discrete", "seed"}
"""Those of the classifier that also hold for the emissions."""
_FOLDS = 4
_MOST_FRAMES_PER_STRETCH = 5000
"""Bounds the time that choosing takes on a long recording."""
_RIDGE = 1e-3
"""Keeps the covariance of standardised features invertible."""
_FRAMES_PER_BORDER = 4
"""A border between touching items that is missed or made up spoils more than one frame."""
_TRANSITION_SCALES = np.array([1, 2, 4, 8])
_PENALTY_FRACTIONS = np.linspace(-0.75, 0.75, 7)
"""The insertion penalties that are tried, as fractions of the margin by which a usual frame is decoded right."""
_TOLERANCE = 0.15
"""Errors come in runs, so a setting with this share more of them than the best is not much less likely to be right."""
_GAIN_TO_DROP_FEATURES = 0.2
"""Half the features stay, unless fewer save this share of the errors, as they do when the others drift. Where every
held-out stretch is hard to decode, a few features do about as badly as all, and that shows nothing against the rest."""
_DENSITIES = {"shared": "one covariance", "full": "a covariance for each state", None: "the automatic model"}


class _Form(NamedTuple):
    features: int
    """So many of the most telling continuous ones. Discrete features are always used."""
    covariance: str | None
    """None for the automatic model."""


def quick_fit(dataset: Dataset, training: Training) -> Model:
    """The textbook model of `training`, such that a handful of frames cannot make it singular."""
    return fit_items(dataset, training.model_copy(update={"prior_strength": 5.0, "folds": 2, "novelty_rate": 0}))


def phase_scores(model: Model, frames: Floats, phases: int) -> Floats:
    """(frames, phases). A phase that the model never saw gets the best of the others."""
    known = model.log_likelihood(measurable(frames))
    scores = np.repeat(known.max(axis=1, keepdims=True), phases, axis=1)
    scores[:, model.classes] = known
    return scores


def fit_emissions(dataset: Dataset, phase: Ints, topology: Topology, lag: int, training: Training) -> HMM:
    """A textbook model that `training` asks for is taken as it is."""
    features = dataset.names
    continuous = np.flatnonzero([name not in training.discrete for name in features])
    dataset = replace(dataset, categories={}, y=phase, items=None)
    training = Training(**training.model_dump(include=_SHARED_SETTINGS), novelty_rate=0)

    def fitted(form: _Form, rows: Ints) -> Model:
        own = dataset.take(rows)
        unused = continuous[_ranked(own.frames[:, continuous], phase[rows])[form.features :]]
        own.frames[:, unused] = 0  # training ignores a constant
        if form.covariance:
            return quick_fit(own, training.model_copy(update={"covariance": form.covariance}))
        return fit_items(own, training)

    decoding = _Decoding(dataset.frames, phase, topology, lag, fitted)
    form = _Form(len(continuous), None)
    notes = []
    if is_chosen := decoding.folds and len(continuous) and not training.is_textbook:
        form = decoding.choose(len(continuous))
    model = fitted(form, np.arange(len(phase)))
    if is_chosen:
        topology = decoding.tuned(model)
        used = [name for at, name in enumerate(features) if at in model.used_columns or at not in continuous]
        which = "every feature" if len(used) == len(features) else f"{len(used)} of the features, {listing(used)}"
        notes = [f"The HMM finds items by {which}, with {_DENSITIES[form.covariance]}."]
    return HMM(
        topology, replace(model, profile=None, report=tuple(notes)), _idle(dataset.frames[:, model.used_columns])
    )


def _idle(frames: Floats) -> Floats:
    """The frames that most often came twice in a row."""
    repeated, counts = np.unique(frames[1:][(frames[1:] == frames[:-1]).all(axis=1)], axis=0, return_counts=True)
    return repeated[np.argsort(-counts, kind="stable")[:_MOST_IDLE_FRAMES]]


class _Decoding:
    """Folds are unbroken quarters of the recording, so no chance enters, and drift shows as it will on the line."""

    def __init__(
        self, frames: Floats, phase: Ints, topology: Topology, lag: int, fitted: Callable[[_Form, Ints], Model]
    ) -> None:
        self._frames = frames
        self._phase = phase
        self._topology = topology
        self._lag = lag
        self._fitted = fitted
        self._weights = balanced(phase, np.ones(len(phase)))
        stretches = [rows[:_MOST_FRAMES_PER_STRETCH] for rows in np.array_split(np.arange(len(phase)), STRETCHES)]
        self._rows = np.concatenate(stretches)
        self.folds: list[tuple[Ints, list[Ints]]] = []
        for start in range(0, STRETCHES, size := STRETCHES // _FOLDS):
            known = np.concatenate(stretches[:start] + stretches[start + size :])
            if len(np.unique(phase[known])) > 1 and len(phase) >= STRETCHES:
                self.folds.append((known, stretches[start : start + size]))

    def choose(self, features: int) -> _Form:
        """First how many features, by plain Gaussians; then whether the automatic model does better with those."""
        errors: dict[_Form, Floats] = {}
        for count in [*(2**power for power in range((features - 1).bit_length())), features]:
            rivals = {form: self._errors(form) for form in (_Form(count, "shared"), _Form(count, "full"))}
            errors |= [min(rivals.items(), key=lambda rival: rival[1].sum())]
        totals = [each.sum() for each in errors.values()]
        if min(totals) > (1 - _GAIN_TO_DROP_FEATURES) * totals[-1]:
            errors = {form: each for form, each in errors.items() if 2 * form.features >= features}
        plain = _plainest(errors)
        automatic = plain._replace(covariance=None)
        return _plainest({plain: errors[plain], automatic: self._errors(automatic)})

    def tuned(self, model: Model) -> Topology:
        """The topology, with the middle of the transition scales and insertion penalties that decode well.

        The very best of them would favour one class.
        """
        topology = self._topology
        true = self._phase[self._rows]
        scores = phase_scores(model, self._frames[self._rows], len(topology.kind))
        inside = true != BACKGROUND
        if inside.all() or not inside.any():
            return topology
        lead = scores[:, BACKGROUND + 1 :].max(axis=1) - scores[:, BACKGROUND]
        usual = np.where(_PENALTY_FRACTIONS > 0, np.median(lead[inside]), -np.median(lead[~inside]))
        penalties = _PENALTY_FRACTIONS * np.maximum(usual, 0)
        # Halfway to balanced, and counted against what is found, or finding few would do best where items are rare.
        weights = np.where(inside, 1, np.sqrt(inside.sum() / (~inside).sum()))
        errors = np.empty((len(_TRANSITION_SCALES), len(penalties)))
        for row, column in np.ndindex(errors.shape):
            scale, penalty = _TRANSITION_SCALES[row], penalties[column]
            tried = structs.replace(topology, transition_scale=scale, insertion_penalty=penalty)
            decoded = self._decoded(tried, scores)
            found = (np.count_nonzero(decoded[inside] != BACKGROUND) + 1) / inside.sum()
            errors[row, column] = _wrong(topology, decoded, true, weights).sum() / found
        belief = np.exp((errors.min() - errors) / (_TOLERANCE * errors.min() + 1))
        belief /= belief.sum()
        scale = np.exp(belief.sum(axis=1) @ np.log(_TRANSITION_SCALES))
        penalty = np.interp(belief.sum(axis=0) @ _PENALTY_FRACTIONS, _PENALTY_FRACTIONS, penalties)
        return structs.replace(topology, transition_scale=float(scale), insertion_penalty=float(penalty))

    def _decoded(self, topology: Topology, scores: Floats) -> Ints:
        """With the line's lag, which decides how faint an item can be and still be found."""
        return topology.phase[best_path(topology.graph, scores, np.zeros(len(topology.phase)), lag=self._lag)[0]]

    def _errors(self, form: _Form) -> Floats:
        """For each held-out stretch."""
        topology = self._topology
        errors = []
        for known, stretches in self.folds:
            model = self._fitted(form, known)
            held = np.concatenate(stretches)
            decoded = self._decoded(topology, phase_scores(model, self._frames[held], len(topology.kind)))
            wrong = _wrong(topology, decoded, self._phase[held], self._weights[held])
            errors += [part.sum() for part in np.split(wrong, np.cumsum([len(rows) for rows in stretches[:-1]]))]
        return np.array(errors)


def _wrong(topology: Topology, decoded: Ints, true: Ints, weights: Floats) -> Floats:
    """The weight of each frame that is decoded as the wrong kind.

    Phases are only training's own guess, so they count just where they tell touching items apart.
    """
    borders = _touches(topology, decoded) != _touches(topology, true)
    wrong: Floats = (topology.kind[decoded] != topology.kind[true]) * weights + _FRAMES_PER_BORDER * borders
    return wrong


def _touches(topology: Topology, phase: Ints) -> Bools:
    """The frames at which one item follows another at once."""
    kind = topology.kind[phase]
    anew = (kind[1:] != kind[:-1]) | (phase[1:] < phase[:-1])
    return np.append(False, anew & (kind[1:] != BACKGROUND) & (kind[:-1] != BACKGROUND))


def _plainest(errors: dict[_Form, Floats]) -> _Form:
    """The first whose errors are within a standard error of the fewest."""
    table = np.array(list(errors.values()))
    excess = table - table[table.sum(axis=1).argmin()]
    return list(errors)[int(np.argmax(excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / np.sqrt(table.shape[1])))]


def _ranked(frames: Floats, phase: Ints) -> Ints:
    """The columns, each the one whose variance the phases explain best, given the columns before it."""
    frames = measurable(frames)
    present = np.maximum((~np.isnan(frames)).sum(axis=0), 1)
    z = np.nan_to_num(frames - np.nansum(frames, axis=0) / present)
    z /= np.maximum(np.sqrt((z * z).sum(axis=0) / present), 1e-300)
    weights = balanced(phase, np.ones(len(phase)))
    phases = np.unique(phase)
    masses = [weights, *(weights * (phase == k) for k in phases)]
    signs = np.array([1.0, *(-mass.sum() / weights.sum() for mass in masses[1:])])
    covariances = np.array([_covariance(z[mass > 0], mass[mass > 0]) for mass in masses])
    order: list[int] = []
    for _ in range(z.shape[1]):
        gains = signs @ np.log(np.maximum(np.diagonal(covariances, axis1=1, axis2=2), _RIDGE))
        gains[order] = -np.inf
        order.append(best := int(gains.argmax()))
        pivots = covariances[:, best]
        covariances = covariances - pivots[:, :, None] * pivots[:, None] / pivots[:, best, None, None]
    return np.array(order, np.int64)


def _covariance(z: Floats, weights: Floats) -> Floats:
    centred = z - weights @ z / weights.sum()
    covariance: Floats = (centred.T * weights) @ centred / weights.sum() + _RIDGE * np.eye(z.shape[1])
    return covariance
