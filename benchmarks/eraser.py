"""ExPred on an ERASER data set, beside the published figures."""

import argparse
import json
import time
from pathlib import Path

import torch

import ehr_rationale

# Table 1 of Zhang, Rudra and Anand (2021), with BERT-base, and the lambda they chose.
PUBLISHED = {
    "movies": {"macro_f1": 0.915, "token_f1": 0.348, "mark_weight": 5.0},
    "multirc": {"macro_f1": 0.698, "token_f1": 0.640, "mark_weight": 20.0},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PUBLISHED)
    parser.add_argument("folder", type=Path, help="the data set in ERASER's layout")
    parser.add_argument("--out", type=Path, help="the run's folder")
    parser.add_argument("--config", type=Path, help="settings other than the defaults")
    args = parser.parse_args()
    published, started = PUBLISHED[args.name], time.perf_counter()
    run = ehr_rationale.train(
        text=args.folder, method="expred", mark_weight=published["mark_weight"], config=args.config, out=args.out
    )
    cost = {"minutes": (time.perf_counter() - started) / 60, "threads": torch.get_num_threads()}
    print(json.dumps({**cost, "published": published, "measured": ehr_rationale.evaluate(run)}, indent=1))


if __name__ == "__main__":
    main()
