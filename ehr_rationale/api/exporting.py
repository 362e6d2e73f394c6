"""`export`: a model as a SQL query, or as a points card."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ehr_rationale.api.evaluating import scored_patients
from ehr_rationale.api.inputs import Claims, PathLike, scratch_beside
from ehr_rationale.api.scoring_options import warn_of_unused
from ehr_rationale.errors import InputError
from ehr_rationale.exports import check_output
from ehr_rationale.files import write_text
from ehr_rationale.reading.dictionaries import read_vocabulary
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.tables import Inputs, open_table
from ehr_rationale.reports.wording import warn_of_faults
from ehr_rationale.runs.run import Run
from ehr_rationale.settings.reading import Reading
from ehr_rationale.vocab.terminology import Terminology


def export(
    out: PathLike,
    *,
    run: PathLike | None = None,
    dialect: str | None = None,
    cohort: Inputs | None = None,
    patients: Inputs | None = None,
    **options: Any,
) -> Path:
    """Write a run's model to `out`: a `.sql` query in a `dialect`, or an `.html` points card.

    Given a `cohort`, the query is written for that extract's columns, and knows its codes' names and ancestors.
    """
    out, opened, claims = Path(out), Run.open(run), None if cohort is None else Claims(cohort, patients)
    check_output(out, claims.inputs() if claims else (), (".sql", ".html", ".htm"), options)
    if opened.card.kind == "text":
        raise InputError("Only a model of patient records can be exported, and this run was trained on text.")
    warn_of_faults(opened.card)
    if out.suffix.lower() == ".sql":
        with scratch_beside(out) as scratch:
            text = _query(opened, dialect, claims, options, scratch)
    else:
        from ehr_rationale.exporting.card import PointsCard

        warn_of_unused({"dialect": dialect, "cohort": claims, **options}, "it is for a .sql file")
        text = PointsCard.of(opened, scored_patients(opened)).to_html()
    write_text(out, text)
    return out


def _query(run: Run, dialect: str | None, claims: Claims | None, options: Mapping[str, Any], scratch: Scratch) -> str:
    if find_spec("sqlglot") is None:
        raise InputError("Writing SQL needs the 'sql' extra: pip install '.[sql]'.")
    from ehr_rationale.exporting.dialects import dialect_named
    from ehr_rationale.exporting.query import Query, scorecard_of

    dialect, scorecard, settings = dialect_named(dialect), scorecard_of(run), run.card.settings
    if claims is None:
        warn_of_unused({**options}, "it is for the files given with --cohort")
    extract = claims.read_for(settings, run.tokenizer, options, scratch, run=run) if claims else None
    # `predict` reads the model's own dictionaries again too.
    dictionaries = () if extract else settings.reading.vocabulary
    terms = [read_vocabulary(open_table(path, Reading(), scratch)) for path in dictionaries]
    terminology = extract.terminology if extract else Terminology(*terms)
    return Query.of(run, scorecard, extract, terminology, dialect).to_sql()
