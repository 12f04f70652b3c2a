"""Beltwise's models as a scikit-learn classifier."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.learning.blocks import taught
from beltwise.detectors.learning.growth import blank
from beltwise.detectors.model import Model
from beltwise.detectors.rows import numbered_features
from beltwise.detectors.training.estimation.scaling import varying_columns
from beltwise.detectors.training.fitting import fit

_MOST_REPEATED_ROWS = 1_000_000
_INPUT = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}


class BayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Gaussian class models that predict the class of least expected loss. NaN is a missing value.

    Parameters
    ----------
    covariance : {"spherical", "shared", "diagonal", "full"}, optional
        This or `components` selects just that textbook model. With neither, `fit` chooses and calibrates.
    components : int, optional
        Gaussians for each class.
    loss : array of shape (classes, classes), or nested mapping, optional
        `loss[true class][predicted class]`, in the order of `classes_` or by label. By default every error costs 1.
    priors : array of shape (classes,), or mapping, optional
        By default the training shares. Neither this nor `loss` needs a new fit when it is changed.
    random_state : int
        The seed.

    Attributes
    ----------
    model_ : beltwise.Model
        For the service, and for novelty, which `predict` leaves out since it must name a class.
    """

    def __init__(
        self,
        covariance: str | None = None,
        components: int | None = None,
        loss: Any = None,
        priors: Any = None,
        random_state: int | None = 0,
    ) -> None:
        self.covariance, self.components, self.random_state = covariance, components, random_state
        self.loss, self.priors = loss, priors

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._examples(X, y, sample_weight, reset=True)
        self.classes_: Values = unique_labels(y)
        return self._train(X, y, weights)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """The first call is a fit, and chooses the model's shape. Later ones add to its statistics.

        A first block that lacks a class, or in which a feature is constant, cannot choose. The model then has one
        Gaussian for each class, unless `components` says otherwise.
        """
        is_first = not hasattr(self, "model_")
        X, y, weights = self._examples(X, y, sample_weight, reset=is_first)
        if is_first:
            self.classes_ = unique_labels(y if classes is None else classes)
        if len(unknown := np.setdiff1d(y if classes is None else np.append(y, classes), self.classes_)):
            raise InputError(f"{listing(unknown.tolist())} is not among `classes`; give all of them in the first call")
        if is_first:
            is_telling = len(np.unique(y)) == len(self.classes_) and len(varying_columns(X)) == X.shape[1]
            if is_telling or (self.components or 1) > 1:
                return self._train(X, y, weights)
            self.model_: Model = blank(self._features(), self.covariance or ("full" if self.components else None))
        self.model_ = taught(self.model_, X, y, weights)
        return self

    def predict_proba(self, X: Any) -> Floats:
        scores = self._scores(X)
        posterior = np.zeros((len(scores), len(self.classes_)))
        posterior[:, self._trained()] = self._rule().posterior(scores)
        return posterior

    def predict(self, X: Any) -> Values:
        scores = self._scores(X)
        action = self._rule().decide(Evidence(scores, scores[:, 0], np.zeros(len(scores), np.uint8))).action
        return self.classes_[action]

    def _examples(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Floats, Values, Floats]:
        X, y = validate_data(self, X, y, reset=reset, **_INPUT)
        check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else check_array(sample_weight, ensure_2d=False, dtype=float)
        if weights.shape != y.shape or (weights < 0).any() or not weights.any():
            raise InputError("sample_weight needs one weight for each row, none negative and not all zero")
        return X, y, weights

    def _train(self, X: Floats, y: Values, weights: Floats) -> Self:
        # scikit-learn promises that a weight of 2 is the same as a repeated row, wherever that stands. So whole
        # weights are written out, and the rows are put in an order of their own before they are dealt into folds.
        if not (weights % 1).any() and weights.sum() <= max(_MOST_REPEATED_ROWS, len(y)):
            X, y, weights = (
                *(np.repeat(each, weights.astype(int), axis=0) for each in (X, y)),
                np.ones(int(weights.sum())),
            )
        order = np.lexsort([np.searchsorted(self.classes_, y), *X.T[:3][::-1]])
        settings: dict[str, Any] = {"covariance": self.covariance, "components": self.components}
        self.model_ = fit(
            X[order],
            y[order],
            weights=weights[order],
            features=self._features(),
            seed=self.random_state or 0,
            **settings,
        )
        self._rule()
        return self

    def _features(self) -> list[str]:
        return list(map(str, getattr(self, "feature_names_in_", numbered_features(self.n_features_in_))))

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        return self.model_.log_likelihood(validate_data(self, X, reset=False, **_INPUT))

    def _trained(self) -> Ints:
        """The places in `classes_` of the classes that have had rows."""
        return np.searchsorted(self.classes_, np.array(self.model_.labels, self.classes_.dtype))

    def _rule(self) -> Rule:
        """Classes and actions are named by their places, so that an action's index is its class's."""
        count, labels = len(self.classes_), self.classes_.tolist()
        names = [f"{place:04}" for place in range(count)]

        def table(given: Any, setting: str, depth: int) -> Any:
            try:
                entries = [given[label] for label in labels] if isinstance(given, Mapping) else list(given)
                return {
                    name: table(each, setting, depth - 1) if depth > 1 else float(each)
                    for name, each in zip(names, entries, strict=True)
                }
            except (KeyError, TypeError, ValueError):
                raise InputError(
                    f"{setting} does not match the classes; give an entry for each of {listing(labels)}"
                ) from None

        loss = table(1 - np.eye(count) if self.loss is None else self.loss, "loss", 2)
        policy = Policy(loss=loss, priors=None if self.priors is None else table(self.priors, "priors", 1))
        return Rule(policy, [names[place] for place in self._trained()], self.model_.shares)
