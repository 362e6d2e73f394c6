"""Patient columns as facts: a number is the code NAME with a value, and a category is the code NAME=level."""

import polars as pl

from ehr_rationale.study.cohort import COVARIATE_PREFIX, shown_name
from ehr_rationale.vocab.systems import COVARIATE


def covariate_facts(examples: pl.DataFrame) -> pl.DataFrame:
    """`example`, `code_system`, `code`, `unit` and `value`, for each covariate that an example has."""
    facts = [pl.DataFrame(schema={"example": pl.UInt32, "code": pl.String, "value": pl.Float64})]
    for column in examples.select(pl.selectors.starts_with(COVARIATE_PREFIX)).columns:
        known, name = examples.select("example", column).drop_nulls(), shown_name(column)
        if examples[column].dtype.is_numeric():
            facts.append(known.select("example", code=pl.lit(name), value=pl.col(column).cast(pl.Float64)))
        else:
            facts.append(known.select("example", code=pl.lit(f"{name}=") + pl.col(column)))
    return pl.concat(facts, how="diagonal").with_columns(code_system=pl.lit(COVARIATE), unit=pl.lit(""))
