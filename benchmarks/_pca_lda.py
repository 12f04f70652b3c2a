"""What a scikit-learn user does with spectra. As a script it takes a CSV and a file to write, and loads no Beltwise."""

import sys

import joblib
import polars as pl
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits


@threadpool_limits.wrap(1)  # quicker than with its threads
def pca_and_lda(X, y):
    steps = make_pipeline(StandardScaler(), PCA(random_state=0), LinearDiscriminantAnalysis())
    return GridSearchCV(steps, {"pca__n_components": [5, 10, 20, 40]}, cv=5).fit(X, y).best_estimator_


if __name__ == "__main__":
    table = pl.read_csv(sys.argv[1])
    joblib.dump(pca_and_lda(table.drop("label").to_numpy(), table["label"].to_numpy()), sys.argv[2])
