"""Made-up reviews whose label is set by one marked word."""

import json

import numpy as np

FILLER = ["the", "a", "film", "was", "plot", "and", "of", "it", "."]
VERDICTS = {"good": "splendid", "bad": "dreadful", "mixed": "uneven"}
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *FILLER, "splend", "##id", "dread", "##ful", "uneven", "how", "?"]
QUICK = {"batch_size": 16, "learning_rate": 5e-3, "pretrained_learning_rate": 5e-3}


def reviews(count, length=12, seed=0):
    rng = np.random.default_rng(seed)
    for number in range(count):
        words, label = rng.choice(FILLER, length).tolist(), list(VERDICTS)[number % len(VERDICTS)]
        place = int(rng.integers(length))
        words[place] = VERDICTS[label]
        split = ("train", "train", "train", "val", "test")[number % 5]
        yield {
            "id": f"d{number}",
            "text": " ".join(words),
            "label": label,
            "spans": [[place, place + 1]],
            "split": split,
        }


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_eraser(folder, rows):
    rows = list(rows)
    (folder / "docs").mkdir(parents=True)
    for row in rows:
        (folder / "docs" / row["id"]).write_text(row["text"])
    for split in ("train", "val", "test"):
        annotations = (
            {
                "annotation_id": row["id"],
                "query": "how was it ?",
                "classification": row["label"],
                "evidences": [[{"docid": row["id"], "start_token": a, "end_token": b} for a, b in row["spans"]]],
            }
            for row in rows
            if row["split"] == split
        )
        write_lines(folder / f"{split}.jsonl", annotations)
    return folder
