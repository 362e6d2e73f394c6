"""Which of an OMOP row's codes is read: the source value or the standard concept."""

import re
from typing import NamedTuple

import polars as pl

from ehr_rationale.reading.layouts.omop_vocabulary import Vocabulary
from ehr_rationale.reading.layouts.spec_table import SpecTable
from ehr_rationale.reading.plan.columns import DIAGNOSIS, DRUG, MEASUREMENT, PROCEDURE
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.candidates import candidates

_ICD_DIAGNOSES = ["ICD9CM", "ICD10CM", "ICD10"]
# Analysts write their code lists in these, so a row that was recorded in one keeps its code.
_BILLING_VOCABULARIES = [*_ICD_DIAGNOSES, "ICD9Proc", "ICD10PCS", "HCPCS", "CPT4", "NDC"]
_SYSTEM_NAMES = {name: systems.system_name(name) for name in _BILLING_VOCABULARIES}
_HCPCS = re.compile(r"[A-U]\d{4}|V(2[0-7]|5[0-3])\d\d")
# The systems that a source value of each kind may turn out to be in.
_POSSIBLE_SYSTEMS = {
    DIAGNOSIS: [*systems.DIAGNOSES, systems.SNOMED, systems.OTHER],
    PROCEDURE: [systems.ICD9PROC, systems.ICD10PCS, systems.HCPCS, systems.SOME_PROCEDURE],
    DRUG: [systems.NDC, systems.SOME_DRUG],
    MEASUREMENT: [systems.LOINC, systems.LAB],
}


class Domain(NamedTuple):
    prefix: str
    date: str
    kind: str
    era_of: str | None = None  # the date column of the table that this one summarises


def _is_diagnosis(value: str) -> bool:
    return bool(candidates(value).listed)


def _is_routed_diagnosis(value: str) -> bool:
    """OMOP files diagnoses such as Z12.31 in other tables, where they must not pass for procedures or tests."""
    if value.isdigit() or _HCPCS.fullmatch(value) or systems.fits(systems.ICD9PROC, value):
        return False
    return (len(value) > 3 or value.startswith("Z")) and _is_diagnosis(value)


def _is_icd(table: SpecTable, domain: Domain, source: pl.Expr) -> pl.Expr:
    test = _is_diagnosis if domain.kind == DIAGNOSIS else _is_routed_diagnosis

    def tested(values: pl.Series) -> pl.Series:
        return values.is_in([value for value in values.drop_nulls().unique() if test(value)])

    is_icd = source.map_batches(tested, pl.Boolean, is_elementwise=True).fill_null(False)
    # A few of a hospital's own serial numbers are ICD-9 codes by chance.
    sampled = table.sampled(source).unique()
    return is_icd if 2 * tested(sampled).sum() >= len(sampled) else is_icd & source.str.contains(r"\D")


def with_codes(table: SpecTable, domain: Domain, vocabulary: Vocabulary) -> SpecTable:
    """Adds `__code`, `__system`, `__is_diagnosis`, and the ids `__concept`, `__source` and `__answer`."""
    prefix = domain.prefix
    concept = table.number(f"{prefix}_concept_id").replace(0, None)
    source_concept = table.number(f"{prefix}_source_concept_id").replace(0, None)
    source = table.text(f"{prefix}_source_value")
    column = table.column(f"{prefix}_source_value")
    if column and table.frame.collect_schema()[column].is_numeric():
        source = pl.lit(None, pl.String)  # its leading zeros are lost
    is_icd = _is_icd(table, domain, source)
    is_standardised = vocabulary.has_names and not table.reading.source_codes
    recorded_in = pl.lit(None, pl.String)
    if is_standardised:
        billing = vocabulary.concepts().filter(pl.col("vocabulary").is_in(_BILLING_VOCABULARIES))
        table = table.joined(
            billing.select(__id="id", __vocabulary="vocabulary", __recorded="code"), __id=source_concept
        )
        recorded_in = pl.when(pl.col("__recorded").is_not_null()).then("__vocabulary")
        source = pl.coalesce("__recorded", source)
    # As columns, so that each is worked out once.
    frame = table.frame.with_columns(
        __mapped=concept,
        __source=source_concept,
        __written=source,
        __is_icd=pl.coalesce(recorded_in.is_in(_ICD_DIAGNOSES), is_icd),
    )
    concept, source_concept, source, is_icd = map(pl.col, ("__mapped", "__source", "__written", "__is_icd"))
    has_number = table.text("value_as_number").is_not_null()
    answer = pl.when(concept.is_not_null() & ~is_icd & ~has_number).then(
        table.number("value_as_concept_id").replace(0, None)
    )
    is_preferred = (recorded_in.is_not_null() | is_icd | concept.is_null()) if is_standardised else pl.lit(True)
    is_source = source.is_not_null() & is_preferred & answer.is_null()
    standard = pl.concat_str(pl.coalesce(concept, source_concept), answer, separator="=", ignore_nulls=True)
    frame = frame.with_columns(
        __code=pl.when(is_source).then(source).otherwise(standard.replace("", None)),
        __system=pl.when(is_source).then(recorded_in).otherwise(pl.lit(systems.OMOP)),
        __is_diagnosis=(is_source & is_icd) | (domain.kind == DIAGNOSIS and recorded_in.is_null()),
        __concept=pl.coalesce(concept, pl.when(~is_source).then(source_concept)),
        __answer=answer,
    )
    return table.with_frame(frame)


def usage(coded: SpecTable, domain: Domain) -> pl.LazyFrame:
    """Each code with its concepts. One whose system is not settled yet is listed under all that it could be in."""
    given = [systems.system_name(coded.reading.code_system)] if coded.reading.code_system else []
    distinct = coded.frame.select("__code", "__system", "__is_diagnosis", "__concept", "__source", "__answer").unique()
    possible = (
        pl.when(pl.col("__system").is_not_null())
        .then(pl.concat_list("__system"))
        .when("__is_diagnosis")
        .then(pl.lit([*_POSSIBLE_SYSTEMS[DIAGNOSIS], *given]))
        .otherwise(pl.lit(_POSSIBLE_SYSTEMS[domain.kind]))
    )
    code = pl.col("__code").str.replace(r"^(\d{4,})\.0+$", "${1}")
    listed = distinct.select(code_system=possible, code=code, concept="__concept", source="__source", answer="__answer")
    return listed.explode("code_system").with_columns(pl.col("code_system").replace(_SYSTEM_NAMES))
