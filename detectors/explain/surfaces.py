"""The textbook models in closed form, in the features' own units."""

from typing import NamedTuple

import numpy as np

from beltwise.detectors.arrays import Floats
from beltwise.detectors.components import class_index, gaussians
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.errors import InputError
from beltwise.detectors.model import Model

_NEGLIGIBLE = 1e-9


class Quadric(NamedTuple):
    """The function x'Ax + b'x + c."""

    quadratic: Floats
    linear: Floats
    constant: float
    kind: str = ""
    """For a surface, the shape of the set where the function is zero."""

    def __call__(self, X: Floats) -> Floats:
        X = np.asarray(X, float)
        value: Floats = ((X @ self.quadratic + self.linear) * X).sum(axis=-1) + self.constant
        return value


def _in_transformed_units(model: Model, label: object, policy: Policy | None) -> Floats:
    """The discriminant as a symmetric form in (z, 1)."""
    if len(gaussians(model, label)) > 1:
        raise InputError(f"{label!r} is a mixture, whose discriminant is no quadric; train with one component")
    k, mixtures = class_index(model, label), model.primary.mixtures
    whitener = model.primary.whitener(k)
    affine = np.column_stack([whitener, mixtures.offset[k, : len(whitener)]])
    form: Floats = -affine.T @ affine / 2
    form[-1, -1] += mixtures.log_scale[k] + mixtures.log_norm[-1] - np.log(model.transform.scale).sum()
    form[-1, -1] += model.rule(policy).log_priors[k]
    return form


def _in_raw_units(model: Model, form: Floats) -> Quadric:
    transform = model.transform
    to_z = np.zeros((len(form), len(model.features) + 1))
    to_z[np.arange(len(form) - 1), transform.columns] = 1 / transform.scale
    to_z[:, -1] = [*(-transform.centre / transform.scale), 1]
    raw = to_z.T @ form @ to_z
    return Quadric(raw[:-1, :-1], 2 * raw[-1, :-1], float(raw[-1, -1]))


def discriminant(model: Model, label: object, policy: Policy | None = None) -> Quadric:
    """The class's log density plus its log prior. The greatest discriminant gives the likeliest class."""
    return _in_raw_units(model, _in_transformed_units(model, label, policy))


def surface(model: Model, one: object, other: object, policy: Policy | None = None) -> Quadric:
    """One discriminant less the other: zero where the two classes are equally likely."""
    forms = [_in_transformed_units(model, label, policy) for label in (one, other)]
    form = forms[0] - forms[1]
    size = max(abs(each[:-1, :-1]).max(initial=0) for each in forms)
    quadric = _in_raw_units(model, form)
    return quadric._replace(kind=_kind(form, quadric.quadratic, _NEGLIGIBLE * size))


def _kind(form: Floats, raw_quadratic: Floats, tolerance: float) -> str:
    """By the signs of the eigenvalues, which no change of units alters. Only roundness depends on the units."""
    curvatures, all_values = np.linalg.eigvalsh(form[:-1, :-1]), np.linalg.eigvalsh(form)
    rank, full_rank = (int((abs(values) > tolerance).sum()) for values in (curvatures, all_values))
    features, is_saddle = (
        len(curvatures),
        curvatures.min(initial=0) < -tolerance < tolerance < curvatures.max(initial=0),
    )
    if not all_values.min() < -tolerance < tolerance < all_values.max():
        return "empty"
    if features == 1:
        return "two points" if rank else "point"
    is_round = np.allclose(
        raw_quadratic, raw_quadratic[0, 0] * np.eye(len(raw_quadratic)), 0, _NEGLIGIBLE * abs(raw_quadratic).max()
    )
    kinds = [
        (rank == 0, "line", "plane"),
        (full_rank == 2, "pair of lines", "pair of planes"),
        (full_rank == rank, "", "cone"),
        (full_rank == rank + 2, "parabola", "paraboloid"),
        (rank < features, "", "cylinder"),
        (is_saddle, "hyperbola", "hyperboloid"),
        (is_round, "circle", "sphere"),
        (True, "ellipse", "ellipsoid"),
    ]
    return next(flat if features == 2 else solid for applies, flat, solid in kinds if applies)
