"""ExPred on an ERASER data set, scored by ERASER's own scorer, beside the published figures."""

import argparse
import json
import random
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import ehr_rationale
from ehr_rationale.runs.run import Run
from ehr_rationale.settings import Settings
from ehr_rationale.text.documents import read_documents
from ehr_rationale.text.eraser import with_span_first
from ehr_rationale.text.tfidf import tfidf_labels

# Table 1 of Zhang, Rudra and Anand (2021), with BERT-base.
PUBLISHED = {
    "movies": {"macro_f1": 0.915, "token_f1": 0.348},
    "multirc": {"macro_f1": 0.698, "token_f1": 0.640},
    "fever": {"macro_f1": 0.894, "token_f1": 0.837},
}
SETTINGS: dict[str, dict[str, Any]] = {
    "movies": {"audit": False},
    "multirc": {"preset": "queries", "audit": False},
    "fever": {"preset": "queries", "audit": False},
}
HELD_OUT = 0.2


def _rows(path: Path) -> list[Any]:
    with path.open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def _write(path: Path, rows: list[Any]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def _without_test(source: Path, folder: Path, most: dict[str, int | None]) -> Path:
    """A folder to train from. Where there is no training file, four fifths of validation's documents stand in."""
    rng, val = random.Random(0), _rows(source / "val.jsonl")
    if (source / "train.jsonl").exists():
        parts = {"train": _rows(source / "train.jsonl"), "val": val}
    else:
        names = sorted({row["docids"][0] for row in val})
        held = set(rng.sample(names, round(HELD_OUT * len(names))))
        parts = {"train": [row for row in val if row["docids"][0] not in held]}
        parts["val"] = [row for row in val if row["docids"][0] in held]
    folder.mkdir(parents=True)
    for documents in source.glob("docs*"):
        (folder / documents.name).symlink_to(documents.resolve())
    for split, rows in parts.items():
        chosen = rng.sample(range(len(rows)), min(len(rows), most[split] or len(rows)))
        _write(folder / f"{split}.jsonl", [rows[number] for number in sorted(chosen)])
    return folder


def _scored(rows: list[dict[str, Any]], path: Path, args: argparse.Namespace) -> dict[str, float]:
    results, scores = path.with_suffix(".jsonl").resolve(), path.with_suffix(".scores.json").resolve()
    _write(results, with_span_first(rows))
    files = ["--data_dir", args.folder.resolve(), "--results", results, "--score_file", scores]
    command = [sys.executable, "-m", "rationale_benchmark.metrics", "--split", "test", *files]
    subprocess.run(command, cwd=args.scorer, check=True, stdout=subprocess.DEVNULL)
    found = json.loads(scores.read_text(encoding="utf-8"))
    labels, tokens = found["classification_scores"], found["token_prf"]["instance_macro"]
    faithfulness = ("comprehensiveness", "comprehensiveness_aopc", "sufficiency", "sufficiency_aopc")
    return {
        "macro_f1": labels["prf"]["macro avg"]["f1-score"],
        **{"token_f1": tokens["f1"], "token_precision": tokens["p"], "token_recall": tokens["r"]},
        "iou_f1": found["iou_scores"][0]["macro"]["f1"],
        "auprc": found["token_soft_metrics"]["auprc"],
        **{name: labels[name] for name in faithfulness if labels[name] is not None},
        "words_shown": sum(map(_words_shown, rows)) / len(rows),
    }


def _words_shown(row: dict[str, Any]) -> int:
    spans = (span for passage in row["rationales"] for span in passage["hard_rationale_predictions"])
    return sum(span["end_token"] - span["start_token"] for span in spans)


def _baselines(training: Path, source: Path) -> list[dict[str, Any]]:
    """Test rows with TF-IDF's label, and every word as the rationale."""
    seen, test = read_documents(training, Settings()), read_documents(source, Settings())
    parts = [[d for d in seen if d.split == split] for split in ("train", "val")]
    parts.append([document for document in test if document.split == "test"])
    texts = [[" ".join([document.query, *document.words]) for document in part] for part in parts]
    train_labels, val_labels = (np.array([document.label for document in part]) for part in parts[:2])

    def whole(name: str, length: int) -> dict[str, Any]:
        spans = [{"start_token": 0, "end_token": length}]
        return {"docid": name, "hard_rationale_predictions": spans, "soft_rationale_predictions": [1.0] * length}

    classes = {str(label) for label in train_labels}
    return [
        {
            "annotation_id": document.id,
            "classification": str(label),
            "classification_scores": {name: float(name == str(label)) for name in classes},
            "rationales": [whole(*passage) for passage in document.sources],
        }
        for document, label in zip(parts[2], tfidf_labels(texts, train_labels, val_labels), strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=PUBLISHED)
    parser.add_argument("folder", type=Path, help="the data set in ERASER's layout")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the run; one that has a run is reused")
    parser.add_argument("--scorer", type=Path, help="a checkout of jayded/eraserbenchmark; without it, test is unread")
    parser.add_argument("--config", type=Path, help="other settings")
    parser.add_argument("--train", type=int, metavar="N", help="train on a sample of N rows")
    parser.add_argument("--val", type=int, metavar="N", help="validate on a sample of N rows")
    args = parser.parse_args()
    data, run, started = args.out / "data", args.out / "run", time.process_time()
    report: dict[str, Any] = {"published": PUBLISHED[args.name]}
    if not run.exists():
        _without_test(args.folder, data, {"train": args.train, "val": args.val})
        ehr_rationale.train(text=data, method="expred", config=args.config, out=run, **SETTINGS[args.name])
        report["cpu_minutes_to_train"] = (time.process_time() - started) / 60
    report["validation"] = Run.open(run).summary["validation"]
    if args.scorer:
        started = time.process_time()
        rows = ehr_rationale.predict(text=args.folder, run=run, split="test").to_dicts()
        report["cpu_minutes_to_predict"] = (time.process_time() - started) / 60
        report["test"] = _scored(rows, args.out / "test", args)
        report["tfidf_and_every_word"] = _scored(_baselines(data, args.folder), args.out / "baselines", args)
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
