"""The cost of decisions on real items, beside what can be assembled from scikit-learn.

Stratified 5-fold, pooled. An error costs 1, or 10 when the truth is the rarest class. Each system takes the action of
least risk by its own posteriors. The figure is the cost over that of the best constant action.
"""

import warnings

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import beltwise
from benchmarks._common import geometric_mean, has_data, print_table, read_data

# The best Gaussian peer as the targets state it. A peer is credited with the lower of this and what it scores here.
STATED_PEERS = {
    "dry_bean": 0.0791,
    "rice": 0.3638,
    "steel_faults": 0.3863,
    "sonar": 0.9910,
    "htru2": 0.1259,
    "fishcatch": 0.2222,
    "insects_2013": 0.2846,
    "secom": 0.8529,
}


class MixtureForEachClass(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_, self.counts_ = np.unique(y, return_counts=True)
        self.mixtures_ = [self._by_bic(X[y == label]) for label in self.classes_]
        return self

    def _by_bic(self, X):
        sizes = [size for size in (1, 2, 4, 8) if size == 1 or len(X) >= size * X.shape[1]]
        fits = [GaussianMixture(size, reg_covar=1e-4, random_state=0).fit(X) for size in sizes]
        return min(fits, key=lambda fit: fit.bic(X))

    def predict_proba(self, X):
        return softmax(np.transpose([each.score_samples(X) for each in self.mixtures_]) + np.log(self.counts_), axis=1)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def gaussian_peers():
    qdas = [QuadraticDiscriminantAnalysis(solver="eigen", shrinkage=each, tol=0) for each in ("auto", 0.01)]
    models = [LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"), MixtureForEachClass(), *qdas]
    models += [CalibratedClassifierCV(qda, method="isotonic", cv=3) for qda in qdas]
    return [make_pipeline(SimpleImputer(), StandardScaler(), model) for model in models]


class Problem:
    def __init__(self, name):
        self.X, labels, _ = read_data(name)
        _, self.y, counts = np.unique(labels, return_inverse=True, return_counts=True)
        self.loss = (1 - np.eye(len(counts))) * np.where(np.arange(len(counts)) == counts.argmin(), 10, 1)[:, None]
        self.policy = beltwise.Policy(loss={k: dict(enumerate(row)) for k, row in enumerate(self.loss)})
        self.constant = (counts @ self.loss).min()

    def cost(self, actions):
        return float(self.loss[self.y, actions].sum() / self.constant)

    def peer_cost(self, model):
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        try:
            posterior = cross_val_predict(model, self.X, self.y, cv=folds, method="predict_proba")
        except np.linalg.LinAlgError:  # this peer cannot fit so small a class
            return np.inf
        return self.cost((posterior @ self.loss).argmin(axis=1))

    def own_costs(self, seed):
        """By least risk; with flagged items given the fallback; and the share flagged as novel."""
        least, charged, novel = np.empty((3, len(self.y)), int)
        for training, test in StratifiedKFold(5, shuffle=True, random_state=seed).split(self.X, self.y):
            outcome = beltwise.fit(self.X[training], self.y[training]).decide(self.X[test], self.policy)
            least[test], charged[test] = (outcome.posterior @ self.loss).argmin(axis=1), outcome.actions.astype(int)
            novel[test] = ["novel" in flags for flags in outcome.flags]
        return self.cost(least), self.cost(charged), novel.mean()


def rows():
    ratios = []
    for name, stated in STATED_PEERS.items():
        problem = Problem(name)
        measured = min(map(problem.peer_cost, gaussian_peers()))
        boosting = problem.peer_cost(HistGradientBoostingClassifier(random_state=0))
        own = np.array([problem.own_costs(seed) for seed in range(5)])
        peer, figures = min(measured, stated), [own[0, 0], own[:, 0].mean(), own[0, 1]]
        ratios.append(np.array(figures) / peer)
        yield name, *figures, f"{own[:, 2].mean():.2%}", measured, stated, boosting, ratios[-1][0]
    means = [geometric_mean(column) for column in np.transpose(ratios)]
    yield "geometric mean over the peer", *means, "", "", "", "", means[0]


def run():
    header = ["File", "Beltwise", "Mean of 5 fold seeds", "Fallbacks charged", "Novel", "Gaussian peer", "As stated"]
    if has_data():
        with warnings.catch_warnings(action="ignore"):
            print_table("Cost on real items", [*header, "Boosting", "Over the peer"], rows())
