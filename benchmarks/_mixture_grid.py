"""What a scikit-learn user does to size a mixture for each class. As a script it takes a CSV, and loads no Beltwise."""

import sys

import numpy as np
import polars as pl
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits


@threadpool_limits.wrap(1)  # twice as fast as with its threads
def grid_of_mixtures(X, y):
    X = scale(X)
    for training, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        for components in (1, 2, 4, 8):
            for label in np.unique(y):
                GaussianMixture(components, random_state=0).fit(X[training][y[training] == label]).score_samples(
                    X[test]
                )


if __name__ == "__main__":
    table = pl.read_csv(sys.argv[1], infer_schema_length=None)
    grid_of_mixtures(table.drop("label").to_numpy(), table["label"].to_numpy())
