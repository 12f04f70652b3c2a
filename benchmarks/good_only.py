"""Detectors from good items alone, beside nearest neighbours on tables and shrunk Mahalanobis on embeddings.

Each trains on a file's `train` rows and scores the rest. A peer's limit is the 99% quantile of its scores in five
folds of the training rows. In alphabetical order, every second file of each family had no part in the design.
"""

from functools import partial

import numpy as np
import polars as pl
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import beltwise
from benchmarks._common import DATA, best_seconds, geometric_mean, has_data, one_core, print_table

SIMULATED = {
    "Normal": lambda rng, shape: rng.normal(size=shape),
    "Uniform": lambda rng, shape: rng.random(shape),
    "Three varieties": lambda rng, shape: rng.normal(size=shape) + rng.choice([0, 0, 0, 0, 4, 4, 9], (shape[0], 1)),
    "A tenth missing": lambda rng, shape: np.where(rng.random(shape) < 0.1, np.nan, rng.normal(size=shape)),
    "Student's t, 3 degrees": lambda rng, shape: rng.standard_t(3, shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "Log-normal": lambda rng, shape: rng.lognormal(0, 1.5, shape),
    "Bursts": lambda rng, shape: rng.normal(size=shape) * np.where(rng.random(shape) < 0.005, 30, 1),
    "Rare counts": lambda rng, shape: rng.poisson(np.geomspace(0.01, 5, shape[1]), shape).astype(float),
}


def neighbours(known):
    scaler = StandardScaler().fit(known)
    index = NearestNeighbors(n_neighbors=5).fit(scaler.transform(known))
    return lambda X: index.kneighbors(scaler.transform(X))[0].mean(axis=1)


def mahalanobis(known):
    """By a matrix product, which is many times quicker than scikit-learn's own `mahalanobis`."""
    fitted = LedoitWolf().fit(known)
    return lambda X: np.einsum("ij,ij->i", (centred := X - fitted.location_) @ fitted.precision_, centred)


def ours(good):
    """A detector is the function that scores rows, and its limit."""
    model = beltwise.fit(good)
    return model.anomaly_score, model.novelty.limit


def theirs(peer, good):
    held_out = [peer(good[known])(good[test]) for known, test in KFold(5, shuffle=True, random_state=0).split(good)]
    return peer(good), np.quantile(np.concatenate(held_out), 0.99)


def figures(scores, limit, is_bad):
    return roc_auc_score(is_bad, scores), (scores[is_bad] > limit).mean(), (scores[~is_bad] > limit).mean()


def read(path):
    """The training rows, the rest, and which of those are bad."""
    table = pl.read_parquet(path)
    X, is_training = table.drop("label", "split").cast(pl.Float64).to_numpy(), (table["split"] == "train").to_numpy()
    return X[is_training], X[~is_training], table["label"].to_numpy()[~is_training] == 1


def measured(path):
    """(Beltwise and the two peers, the three figures)"""
    good, rest, is_bad = read(path)
    detectors = ours(good), theirs(neighbours, good), theirs(mahalanobis, good)
    return np.array([figures(score(rest), limit, is_bad) for score, limit in detectors])


def timed(path, peer):
    """The seconds that Beltwise and the peer take to train, with the limit; then to score the rest."""
    good, rest, _ = read(path)
    trainers = partial(ours, good), partial(theirs, peer, good)
    scorers = [partial(train()[0], rest) for train in trainers]
    return *best_seconds(*trainers, repeats=2), *best_seconds(*scorers, repeats=3)


def speeds(paths, peer):
    seconds = np.array([timed(path, peer) for path in paths])
    for work, (own, peers) in (("train", seconds.T[:2]), ("score", seconds.T[2:])):
        over = peers / own
        yield work, 1e3 * geometric_mean(own), 1e3 * geometric_mean(peers), geometric_mean(over), over.min(), over.max()


def rows(paths):
    def written(found):
        return [f"{auc:.3f}, {caught:.0%}, {flagged:.1%}" for auc, caught, flagged in found]

    results = []
    for at, path in enumerate(paths):
        results.append(measured(path))
        yield path.stem, "aside" if at % 2 else "design", *written(results[-1])
    for part, some in (("design", results[::2]), ("aside", results[1::2]), ("all", results)):
        yield "mean", part, *written(np.mean(some, axis=0))


def flagged_on_simulated(draw, items, features):
    """The mean share of fresh items that are flagged. Fewer items vary more, and get more trainings."""
    rng = np.random.default_rng(0)
    fresh = draw(rng, (2000, features))
    detectors = (ours(draw(rng, (items, features))) for _ in range(max(6000 // items, 8)))
    return f"{np.mean([(score(fresh) > limit).mean() for score, limit in detectors]):.1%}"


def run():
    shapes = [(items, features) for features in (4, 20) for items in (30, 100, 300, 1500)]
    rates = ([name, *(flagged_on_simulated(draw, *shape) for shape in shapes)] for name, draw in SIMULATED.items())
    header = ["Table", *(f"{items:,} x {features}" for items, features in shapes)]
    print_table("Good items flagged, by the items and features in training", header, rates)
    if not has_data():
        return
    paths = sorted((DATA / "good_only").glob("*.parquet"))
    header = ["File", "Part", "Beltwise", "5 neighbours", "Ledoit-Wolf"]
    for title, peer in (("tables", neighbours), ("image embeddings", mahalanobis)):
        own = [path for path in paths if path.stem.startswith("mvtec") == (peer is mahalanobis)]
        print_table(f"Good items alone, {title}: AUC, bad caught, good flagged", header, rows(own))
        with one_core():
            columns = ["Work", "Beltwise, ms", "Peer, ms", "Over the peer", "Least", "Most"]
            print_table(f"Speed on {title}: geometric means over the files", columns, speeds(own, peer))
