"""`predict` for text: ERASER's results for documents."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from ehr_rationale.api.text_scoring import as_asked, documents_for, results
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_text
from ehr_rationale.networks.training.team import Team
from ehr_rationale.observer import Observer
from ehr_rationale.reading.sources.frames import Input
from ehr_rationale.runs.models import load_model
from ehr_rationale.runs.run import Run
from ehr_rationale.text.eraser import with_span_first


def predict_text(run: Run, text: Input, split: str | None, options: Mapping[str, Any]) -> pl.DataFrame:
    model = as_asked(load_model(run.model_folder), options)
    found = results(model, documents_for(model, text, split))
    return pl.DataFrame(found.rows(), infer_schema_length=None)


def predict_text_to(
    out: Path, run: Run, text: Path, split: str | None, options: Mapping[str, Any], observer: Observer
) -> int:
    check_output(out, [text], (".jsonl",))
    team = Team.launched()
    model = as_asked(load_model(run.model_folder, team.device), options)
    documents = documents_for(model, text, split)
    share = documents[team.share]
    shares = team.gathered(results(model, share, observer).rows() if share else [])
    lines = (json.dumps(row) + "\n" for row in with_span_first([row for rows in shares for row in rows]))
    team.on_main(lambda: write_text(out, "".join(lines)))
    return len(documents)
