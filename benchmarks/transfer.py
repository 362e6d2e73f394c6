"""Models fitted to a part of a cohort: two samples' reasons, the other ICD era, and a small study with pretraining."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import polars as pl
from sklearn.metrics import roc_auc_score

import ehr_rationale
from benchmarks.accuracy import shared_reasons
from benchmarks.results import Results, mean_and_sd

SAMPLE, SMALL_STUDY = 20_000, 4000


def fitted(rows: pl.DataFrame, **options: Any) -> "ehr_rationale.RationaleModel":
    return ehr_rationale.RationaleModel(**options).fit(rows.drop("label"), rows["label"].to_numpy())


def auc(model: "ehr_rationale.RationaleModel", rows: pl.DataFrame) -> float:
    return float(roc_auc_score(rows["label"], model.predict_proba(rows.drop("label"))[:, 1]))


def samples(known: pl.DataFrame, new: pl.DataFrame, seed: int, vectors: Path) -> dict[str, float]:
    """Two models, of samples with no patient in common, explain the same new patients."""
    drawn = known.sample(2 * SAMPLE, shuffle=True, seed=seed)
    category = pl.col("code").str.split(".").list.first()

    def shared(**options: Any) -> float:
        one, other = (fitted(half, **options).rationales(new.drop("label")) for half in drawn.iter_slices(SAMPLE))
        return shared_reasons(one, other, category)

    return {"Categories shared": shared(), "Raising only": shared(raising_only=True)}


def eras(known: pl.DataFrame, new: pl.DataFrame, seed: int, vectors: Path) -> dict[str, float]:
    """Fitted to patients with ICD-9 codes alone, and scored on those with ICD-10 codes alone."""

    def of_era(rows: pl.DataFrame, system: str) -> pl.DataFrame:
        systems = pl.col("history").list.eval(pl.element().struct.field("code_system")).list.unique()
        return rows.filter(systems == [system])

    early, late = of_era(known, "ICD9CM"), of_era(new, "ICD10CM")
    return {"AUC": auc(fitted(early, seed=seed), late)}


def pretrained(known: pl.DataFrame, new: pl.DataFrame, seed: int, vectors: Path) -> dict[str, float]:
    """A quarter of the small study serves as its validation."""
    study = known.sample(SMALL_STUDY, shuffle=True, seed=seed)
    return {
        "AUC": auc(fitted(study, seed=seed), new),
        "Pretrained": auc(fitted(study, seed=seed, pretrained=vectors), new),
    }


def main() -> None:
    trials = {trial.__name__: trial for trial in (samples, eras, pretrained)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--patients", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", choices=["val", "test"], default="test")
    args = parser.parse_args()
    histories, labels = ehr_rationale.histories(args.cohort, patients=args.patients)
    rows = histories.with_columns(label=labels)
    known, new = rows.filter(~pl.col("split").is_in(["test", args.split])), rows.filter(split=args.split)
    with tempfile.TemporaryDirectory() as folder:
        vectors = Path(folder) / "vectors"
        if args.trial == "pretrained":
            ehr_rationale.pretrain(args.cohort, patients=args.patients, out=vectors)
        Results().add(mean_and_sd([trials[args.trial](known, new, seed, vectors) for seed in range(args.seeds)]))


if __name__ == "__main__":
    main()
