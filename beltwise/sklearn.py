"""Beltwise's models as a scikit-learn classifier."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from beltwise.detectors.arrays import Floats, Ints, Values
from beltwise.detectors.decisions.policy import Policy
from beltwise.detectors.decisions.rule import Evidence, Rule
from beltwise.detectors.errors import InputError, listing
from beltwise.detectors.model import Model
from beltwise.detectors.online.blocks import with_block
from beltwise.detectors.online.growth import blank
from beltwise.detectors.rows import numbered_features, ready_numbers, unmasked
from beltwise.detectors.training.data.dataset import Dataset
from beltwise.detectors.training.data.reading import ranked
from beltwise.detectors.training.estimation.scaling import varying_columns
from beltwise.detectors.training.fitting import fit_for_scores, fit_items
from beltwise.detectors.training.settings import Training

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
    loss : array of shape (classes, classes), nested mapping or data frame, optional
        `loss[true class][predicted class]`, in the order of `classes_` or by label; a data frame has a row for each
        true class. By default every error costs 1.
    priors : array of shape (classes,), mapping or Series, optional
        By default the training shares. Neither this nor `loss` needs a new fit when it is changed.
    random_state : int
        The seed.

    Attributes
    ----------
    model_ : beltwise.Model
        For the service, and for novelty, which `predict` leaves out since it must name a class. With one
        textbook Gaussian for each class, its limit of novelty, profile and report take most of the work and change no
        prediction. They wait until it is first read or pickled, and until then the estimator keeps a copy of the rows.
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

    def __getstate__(self) -> Any:
        self._complete()  # so that no training row is stored
        return super().__getstate__()

    @property
    def model_(self) -> Model:
        check_is_fitted(self, "_model")
        self._complete()
        return self._model

    @model_.setter
    def model_(self, model: Model) -> None:
        self._model = model
        self._whole_fit: Callable[[], Model] | None = None

    def _complete(self) -> None:
        if whole_fit := getattr(self, "_whole_fit", None):
            self.model_ = whole_fit()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y, weights = self._examples(X, y, sample_weight, reset=True)
        self.classes_: Values = unique_labels(y) if y.dtype == object else np.array(ranked(y, "y")[0], y.dtype)
        return self._train(X, y, weights)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """The first call is a fit, and chooses the model's shape. Later ones add to its statistics.

        A first block that lacks a class, or in which a feature is constant, cannot choose. The model then has one
        Gaussian for each class, unless `components` says otherwise.
        """
        is_first = not hasattr(self, "_model")
        X, y, weights = self._examples(X, y, sample_weight, reset=is_first)
        if is_first:
            self.classes_ = unique_labels(y if classes is None else classes)
        given, places = ranked(y if classes is None else np.append(y, classes), "y")
        if unknown := sorted(set(given).difference(self.classes_.tolist())) or [None] * int(places.min() < 0):
            raise InputError(f"{listing(unknown)} is not among `classes`; give all of them in the first call")
        if is_first:
            is_telling = len(np.unique(y)) == len(self.classes_) and len(varying_columns(X)) == X.shape[1]
            if is_telling or (self.components or 1) > 1:
                return self._train(X, y, weights)
            self.model_ = blank(self._features(), self.covariance, self.components)
        self._complete()
        self.model_ = with_block(self._model, self._model.rows_like(self._model.frames_of(X)), y, weights)
        return self

    def predict_proba(self, X: Any) -> Floats:
        scores = self._scores(X)
        posterior = self._rule().posterior(scores)
        if posterior.shape[1] == len(self.classes_):
            return posterior
        with_untrained = np.zeros((len(scores), len(self.classes_)))
        with_untrained[:, self._trained()] = posterior
        return with_untrained

    def predict(self, X: Any) -> Values:
        if self.loss is None:  # risks would take the square of the number of classes
            action = self.predict_proba(X).argmax(axis=1)
        else:
            scores = self._scores(X)
            action = self._rule().decide(Evidence(scores, scores[:, 0], np.zeros(len(scores), np.uint8))).action
        predicted: Values = self.classes_.take(action)
        return predicted

    def _examples(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> tuple[Floats, Values, Floats]:
        is_plain = type(y) is np.ndarray and (y.dtype.kind in "biuU" if reset else y.dtype == self.classes_.dtype)
        rows = None if not is_plain else _plain_matrix(X) if reset else self._plain_rows(X)
        if rows is not None and y.shape == rows.shape[:1]:
            X = np.asarray(validate_data(self, rows, skip_check_array=True) if reset else rows, float)
        else:
            X, y = validate_data(self, unmasked(X), y, reset=reset, **_INPUT)
            check_classification_targets(y)
        weights = np.ones(len(y)) if sample_weight is None else check_array(sample_weight, ensure_2d=False, dtype=float)
        if weights.shape != y.shape or (weights < 0).any() or not weights.any():
            raise InputError("sample_weight needs one weight for each row, none negative and not all zero")
        return X, y, weights

    def _train(self, X: Floats, y: Values, weights: Floats) -> Self:
        # scikit-learn promises that a weight of 2 is the same as a repeated row, wherever that stands. So whole
        # weights are written out, and rows that are to be drawn from are first put in an order of their own.
        if (weights != 1).any() and not (weights % 1).any() and weights.sum() <= max(_MOST_REPEATED_ROWS, len(y)):
            X, y = (np.repeat(each, weights.astype(int), axis=0) for each in (X, y))
            weights = np.ones(len(y))
        settings: dict[str, Any] = {"covariance": self.covariance, "components": self.components}
        training = Training(**settings, seed=self.random_state or 0)
        dataset = Dataset.of(X, self._features()).with_columns(y=y, weights=weights)
        if model := fit_for_scores(dataset, training):
            self._model = model
            own_copy = dataset.take(np.arange(len(y)))
            self._whole_fit = partial(fit_items, own_copy, training)
        else:
            self.model_ = fit_items(dataset.take(_own_order(X, y)), training)
        self._rule()
        return self

    def _features(self) -> list[str]:
        return list(map(str, getattr(self, "feature_names_in_", numbered_features(self.n_features_in_))))

    def _plain_rows(self, X: Any) -> Values | None:
        """A `_plain_matrix` with the features that were fitted."""
        is_named_alike = hasattr(X, "columns") == hasattr(self, "feature_names_in_")
        return _plain_matrix(ready_numbers(X, self._model.inputs)) if is_named_alike else None

    def _scores(self, X: Any) -> Floats:
        if not hasattr(self, "_model"):
            check_is_fitted(self, "_model")
        if (rows := self._plain_rows(X)) is None:
            rows = validate_data(self, unmasked(X), reset=False, **_INPUT)
        return self._model.log_likelihood(rows)

    def _trained(self) -> Sequence[int]:
        """The places in `classes_` of the classes that have had rows."""
        if len(self._model.labels) == len(self.classes_):
            return range(len(self.classes_))
        return tuple(np.searchsorted(self.classes_, np.array(self._model.labels, self.classes_.dtype)).tolist())

    def _rule(self) -> Rule:
        loss = None if self.loss is None else self._table(self.loss, "loss", 2)
        priors = None if self.priors is None else self._table(self.priors, "priors", 1)
        return _rule_by_place(len(self.classes_), self._trained(), tuple(self._model.shares.tolist()), loss, priors)

    def _table(self, given: Any, setting: str, depth: int) -> tuple[Any, ...]:
        """As nested tuples, in the order of `classes_`."""
        labels = self.classes_.tolist()
        with suppress(KeyError, TypeError, ValueError):
            is_pandas = hasattr(given, "loc")
            by_label = given.loc if is_pandas else given
            entries = [by_label[label] for label in labels] if is_pandas or isinstance(given, Mapping) else list(given)
            if len(entries) == len(labels):
                return (
                    tuple(self._table(each, setting, 1) for each in entries)
                    if depth > 1
                    else tuple(map(float, entries))
                )
        raise InputError(f"{setting} does not match the classes; give an entry for each of {listing(labels)}")


@lru_cache(maxsize=4)
def _rule_by_place(count: int, trained: Sequence[int], shares: tuple[float, ...], loss: Any, priors: Any) -> Rule:
    """Classes and actions are named by their places, so that an action's index is its class's."""
    names = [f"{place:04}" for place in range(count)]

    def named(entries: Iterable[Any]) -> dict[str, Any]:
        return dict(zip(names, entries, strict=True))

    policy = Policy(loss=loss and named(map(named, loss)), priors=priors and named(priors))
    return Rule(policy, [names[place] for place in trained], np.array(shares))


def _plain_matrix(X: Any) -> Values | None:
    """Rows that are sure to pass scikit-learn's checks, which take far longer than scoring a few does."""
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "biuf"
    return X if is_matrix and not np.isinf(X).any() else None


def _own_order(X: Floats, y: Values) -> Ints:
    """By the first three features, then the label. The first is usually enough, and sorts many times faster alone."""
    order = np.argsort(X[:, 0])
    first = X[order, 0]
    return order if (first[1:] > first[:-1]).all() else np.lexsort([ranked(y, "y")[1], *X.T[:3][::-1]])
