"""What a fact is listed under: itself, its ICD category, or its clinical group."""

import polars as pl

from ehr_rationale.evaluation.drivers.reasons import Reasons
from ehr_rationale.vocab.eras import clinical_groups, equivalent
from ehr_rationale.vocab.systems import ICD10CM, KEY
from ehr_rationale.vocab.titles import category

LEVELS = ("code", "category", "ccs")
HEADING = ["code_system", "code", "unit", "course"]


def headings(reasons: Reasons, by: str) -> pl.DataFrame:
    """For each fact: its HEADING, that heading's `title` if it has its own, and a number for it, `driver`."""
    facts = reasons.facts
    if by == "code":
        return facts.select("fact", *HEADING, title=pl.lit(""), driver="fact")
    is_later_era = ICD10CM in facts["code_system"]
    groups = {row[:2]: row[2:] for row in clinical_groups(facts).iter_rows()} if by == "ccs" else {}

    def heading(system: str, code: str) -> tuple[str, str, str]:
        grouped = groups.get((system, code))
        if grouped and grouped[1]:
            return grouped
        read_as = equivalent(system, code) if is_later_era else (system, code)
        above = read_as[1] if "-" in read_as[1] else category(*read_as)
        return read_as[0], above, reasons.cohort.terminology.describe(read_as[0], above)

    schema = dict.fromkeys([*KEY, "title"], pl.String)
    named = pl.DataFrame([heading(*code) for code in facts.select(KEY).iter_rows()], schema=schema, orient="row")
    return named.hstack(facts["fact", "unit", "course"]).with_columns(driver=pl.col("fact").min().over(HEADING))
