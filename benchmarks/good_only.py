"""Detectors from good items alone, beside nearest neighbours on tables and shrunk Mahalanobis on embeddings.

Each trains on a file's `train` rows and scores the rest. A peer's limit is the 99% quantile of its scores in five
folds of the training rows. In alphabetical order, every second file of each family had no part in the design.
"""

import numpy as np
import polars as pl
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

import beltwise
from benchmarks._common import DATA, has_data, print_table


def neighbours(known, X):
    scaler = StandardScaler().fit(known)
    return NearestNeighbors(n_neighbors=5).fit(scaler.transform(known)).kneighbors(scaler.transform(X))[0].mean(axis=1)


def mahalanobis(known, X):
    return LedoitWolf().fit(known).mahalanobis(X)


def figures(scores, limit, is_bad):
    return roc_auc_score(is_bad, scores), (scores[is_bad] > limit).mean(), (scores[~is_bad] > limit).mean()


def measured(path):
    """(Beltwise and the two peers, the three figures)"""
    table = pl.read_parquet(path)
    X, is_training = table.drop("label", "split").cast(pl.Float64).to_numpy(), (table["split"] == "train").to_numpy()
    good, rest, is_bad = X[is_training], X[~is_training], table["label"].to_numpy()[~is_training] == 1
    model = beltwise.fit(good)
    found = [figures(model.anomaly_score(rest), model.novelty.limit, is_bad)]
    for peer in (neighbours, mahalanobis):
        held_out = [peer(good[known], good[test]) for known, test in KFold(5, shuffle=True, random_state=0).split(good)]
        found.append(figures(peer(good, rest), np.quantile(np.concatenate(held_out), 0.99), is_bad))
    return np.array(found)


def rows(paths):
    def written(found):
        return [f"{auc:.3f}, {caught:.0%}, {flagged:.1%}" for auc, caught, flagged in found]

    results = []
    for at, path in enumerate(paths):
        results.append(measured(path))
        yield path.stem, "aside" if at % 2 else "design", *written(results[-1])
    for part, some in (("design", results[::2]), ("aside", results[1::2]), ("all", results)):
        yield "mean", part, *written(np.mean(some, axis=0))


def run():
    if not has_data():
        return
    paths = sorted((DATA / "good_only").glob("*.parquet"))
    header = ["File", "Part", "Beltwise", "5 neighbours", "Ledoit-Wolf"]
    for title, are_embeddings in (("tables", False), ("image embeddings", True)):
        own = [path for path in paths if path.stem.startswith("mvtec") == are_embeddings]
        print_table(f"Good items alone, {title}: AUC, bad caught, good flagged", header, rows(own))
