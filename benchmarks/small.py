"""The default recipe against its rivals on small simulated cohorts with rare outcomes and varied diseases."""

import argparse
import tempfile
from pathlib import Path

from sklearn.metrics import roc_auc_score

import ehr_rationale
from benchmarks.results import Results
from benchmarks.truth import against_causes, against_true_risks
from ehr_rationale.rivals.names import IS_RISK, NAMES

# Patients, share of cases, disease, and the scale of its effects.
COHORTS = (
    (2000, 0.10, "ga", 1.0), (2000, 0.05, "random", 1.0), (4000, 0.03, "ga", 1.0), (4000, 0.10, "random", 1.0),
    (8000, 0.03, "random", 1.0), (8000, 0.05, "ga", 0.5), (16000, 0.03, "ga", 1.0), (16000, 0.10, "random", 0.5),
)  # fmt: skip
TYPICAL = ((4000, 0.28, "ga", 1.0), *[(4000, 0.28, "random", 1.0)] * 3)
# A small cohort's own test split has too few cases to tell two models apart, so more patients are drawn to test on.
TEST_PATIENTS = 12_000


def measure(patients: int, case_rate: float, disease: str, signal: float, seed: int) -> dict[str, float | str]:
    drawn = ehr_rationale.simulate(
        patients + TEST_PATIENTS, case_rate=case_rate, disease=disease, signal=signal, seed=seed
    )
    held_out = drawn.patients.tail(TEST_PATIENTS)
    is_held_out = drawn.cohort["patient_id"].is_in(held_out["patient_id"].implode())
    with tempfile.TemporaryDirectory() as folder:
        run = ehr_rationale.train(drawn.cohort.filter(~is_held_out), out=Path(folder) / "run", audit=False)
        figures = ehr_rationale.evaluate(run, cohort=drawn.cohort.filter(is_held_out))
        scores = ehr_rationale.predict(drawn.cohort.filter(is_held_out), run=run)
    # The best on these very patients, which is harder on the model than the best on validation.
    best = max(IS_RISK, key=lambda name: figures["baselines"][name]["auc"])
    rival = figures["baselines"][best]
    return {
        "True risk": roc_auc_score(held_out["label"], held_out["true_risk"]),
        "AUC": figures["auc"],
        "Best rival": NAMES[best],
        "Difference": "{:+.3f} ({:+.3f} to {:+.3f})".format(rival["difference"], *rival["difference_interval"]),
        "Codes": f"{figures['rationales']['mean_codes']:.1f}",
        **against_causes(scores, drawn.causes),
        **against_true_risks(scores, drawn.patients),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=100, help="of the first cohort")
    parser.add_argument("--typical", action="store_true", help="cohorts of 4,000 with the simulator's usual rate")
    args, results = parser.parse_args(), Results()
    for seed, (patients, rate, disease, signal) in enumerate(TYPICAL if args.typical else COHORTS, args.seed):
        design = {"Patients": f"{patients:,}", "Cases": f"{rate:.0%}", "Disease": disease, "Signal": f"{signal:g}"}
        results.add(design | measure(patients, rate, disease, signal, seed))


if __name__ == "__main__":
    main()
