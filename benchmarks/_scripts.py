"""What users write today in place of a command: `python -m benchmarks._scripts NAME ARGUMENT ...`."""

import sys

import numpy as np
import polars as pl


def _read(path):
    return pl.read_parquet(path) if path.endswith(".parquet") else pl.read_csv(path)


def _decided(estimator, data):
    import joblib

    qda, table = joblib.load(estimator), _read(data)
    posterior = qda.predict_proba(table.drop("label").to_numpy())
    risk = posterior @ (1 - np.eye(len(qda.classes_)))
    return table["label"].to_numpy(), qda.classes_[risk.argmin(axis=1)], posterior, risk


def score(estimator, data):
    _, action, posterior, risk = _decided(estimator, data)
    pl.DataFrame(np.c_[posterior, risk]).with_columns(action=action).with_row_index().write_csv(sys.stdout.buffer)


def evaluate(estimator, data):
    from sklearn.metrics import classification_report, confusion_matrix, log_loss

    truth, action, posterior, _ = _decided(estimator, data)
    print(confusion_matrix(truth, action), classification_report(truth, action), log_loss(truth, posterior))


def metrics(data):
    from sklearn.metrics import det_curve

    table = _read(data)
    false_alarms, misses, _ = det_curve(table["label"], table["score"])
    print((misses + false_alarms).min())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
