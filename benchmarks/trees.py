"""The peer for speed: from a tidy Parquet cohort to LightGBM's risks, with no reasons and no checks."""

import sys

import lightgbm
import numpy as np
import polars as pl
from scipy import sparse
from sklearn.metrics import roc_auc_score

MIN_PATIENTS = 10


def features(events: pl.DataFrame, people: pl.DataFrame) -> sparse.csr_matrix:
    """For each code: how often, how long ago first and last, and its last, lowest, highest and mean value."""
    days, value = (pl.col("index_date") - pl.col("date")).dt.total_days(), pl.col("value")
    summaries = {"count": pl.len(), "oldest": days.max(), "newest": days.min()}
    if "value" in events.columns:
        summaries |= {"last": value.sort_by("date").last(), "low": value.min(), "high": value.max()}
        summaries |= {"mean": value.mean()}
    cells = (
        events.group_by("patient_id", "code")
        .agg(**summaries)
        .filter(pl.len().over("code") >= MIN_PATIENTS)
        .unpivot(index=["patient_id", "code"], value_name="number")
        .drop_nulls("number")
        .join(people.select("patient_id").with_row_index("row"), on="patient_id")
        .with_columns(column=pl.struct("code", "variable").rank("dense") - 1)
    )
    shape = len(people), cells["column"].n_unique()
    facts = sparse.csr_matrix((cells["number"], (cells["row"], cells["column"])), shape)
    context = people.select(pl.col("^(age|sex)$").rank("dense").fill_null(0), intercept=pl.repeat(1, pl.len()))
    return sparse.hstack([facts, context.to_numpy()], format="csr", dtype=np.float32)


def main(path: str) -> None:
    events = pl.read_parquet(path)
    people = events.unique("patient_id").sort("patient_id")
    matrix, labels = features(events, people), people["label"].to_numpy()
    train, val, test = ((people["split"] == split).to_numpy() for split in ("train", "val", "test"))
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 8, "feature_fraction": 0.3, "verbose": -1}
    training = lightgbm.Dataset(matrix[train], labels[train])
    trees = lightgbm.train(
        settings | {"lambda_l2": 10, "num_threads": 1},
        training,
        num_boost_round=2000,
        valid_sets=[training.create_valid(matrix[val], labels[val])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    print(roc_auc_score(labels[test], np.asarray(trees.predict(matrix))[test]))


if __name__ == "__main__":
    main(sys.argv[1])
