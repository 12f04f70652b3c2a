"""Slow, plain versions of the mathematics, and data to try them on."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, multivariate_t

import beltwise


def random_densities(rng, features, classes, components=1):
    def component():
        root = rng.normal(size=(features, 2 * features + 1))
        return {
            "share": rng.uniform(0.2, 1),
            "mean": 2 * rng.normal(size=features),
            "covariance": root @ root.T / features,
        }

    return {f"c{k}": [component() for _ in range(components)] for k in range(classes)}


def draw(rng, densities, rows):
    labels = rng.choice(list(densities), size=rows)
    X = np.empty((rows, len(densities[labels[0]][0]["mean"])))
    for label, parts in densities.items():
        shares = np.array([part["share"] for part in parts])
        chosen = rng.choice(len(parts), size=rows, p=shares / shares.sum())
        for at, part in enumerate(parts):
            own = (labels == label) & (chosen == at)
            X[own] = rng.multivariate_normal(part["mean"], part["covariance"], size=own.sum())
    return X, labels


def log_density(parts, x, degrees_of_freedom=np.inf):
    """Of one row under a mixture, with missing values marginalised by dropping their rows and columns."""
    seen, mass = ~np.isnan(x), sum(part["share"] for part in parts)
    if not seen.any():
        return 0.0
    terms = []
    for part in parts:
        mean, covariance = part["mean"][seen], part["covariance"][np.ix_(seen, seen)]
        density = (
            multivariate_normal(mean, covariance)
            if np.isinf(degrees_of_freedom)
            else multivariate_t(mean, covariance, df=degrees_of_freedom)
        )
        terms.append(np.log(part["share"] / mass) + density.logpdf(x[seen]))
    return logsumexp(terms)


def log_densities(densities, X, degrees_of_freedom=np.inf):
    return np.array([[log_density(densities[label], x, degrees_of_freedom) for label in sorted(densities)] for x in X])


def densities_of(model):
    return {label: [part._asdict() for part in beltwise.gaussians(model, label)] for label in model.labels}


def normals(mix=None, **means):
    """A model of unit normals in one feature."""
    return beltwise.define({name: {"mean": mean, "covariance": 1} for name, mean in means.items()}, mix)


def with_gaps(rng, X, share):
    return np.where(rng.random(X.shape) < share, np.nan, X)
