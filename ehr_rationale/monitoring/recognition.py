"""What a model makes of each recorded code: its kind, and whether it means anything to the model."""

import polars as pl

from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import ANY_CODE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab import systems
from ehr_rationale.vocab.eras import equivalent
from ehr_rationale.vocab.systems import KEY, Code

ALL_KINDS, VALUES = "all codes", "values"
CUT_LENGTHS = (3, 4)  # to which exports cut diagnoses
# In a hierarchy without ICD's categories, an ancestor further up than this says little.
NEAR_ANCESTORS = 2
_KINDS = {
    **dict.fromkeys(systems.DIAGNOSES, "diagnoses"),
    **dict.fromkeys([systems.ICD9PROC, systems.ICD10PCS, systems.HCPCS, systems.SOME_PROCEDURE], "procedures"),
    **dict.fromkeys([systems.NDC, systems.ATC, systems.RXNORM, systems.SOME_DRUG], "drugs"),
    **dict.fromkeys([systems.LOINC, systems.LAB], "measurements"),
}
_ADDED = {"kind": pl.String, "name": pl.String, "unknown": pl.Boolean, "usual_token": pl.Int32}


def kind_of(system: str, code: str) -> str:
    """Facts of one kind come from one feed, and go missing together."""
    if system == systems.COVARIATE:
        return f"the covariate {code.partition('=')[0]}"
    return _KINDS.get(system, f"{system} codes")


def longer_than(length: int) -> str:
    return f"codes of more than {length} characters"


def cut_to(length: int) -> pl.Expr:
    """The codes, with diagnoses cut short. A category counts as three characters, though ICD-9's E codes have four."""
    shorter = pl.col("code").str.extract(rf"^([^.]*\.?.{{0,{length - 3}}})").str.strip_suffix(".")
    return pl.when(pl.col("code_system").is_in(systems.DIAGNOSES)).then(shorter).otherwise("code").alias("code")


def _is_near(code: Code, ancestor: Code, cohort: Cohort) -> bool:
    if ancestor[0] in systems.HIERARCHICAL:
        return "-" not in ancestor[1]  # a category, and not a block such as E08-E13
    return ancestor in cohort.terminology.nearest_ancestors(*code)[:NEAR_ANCESTORS]


def recognised(cohort: Cohort, tokenizer: CodeTokenizer) -> pl.DataFrame:
    """`look_up`, with each code's `kind` and the `name` that it shares with its equivalents.

    A code is `unknown` if the model has neither it nor a near ancestor. `usual_token` is set where it is a
    measurement that the model can read only in another unit.
    """
    codes, vocabulary = tokenizer.look_up(cohort), tokenizer.vocabulary
    tokens = vocabulary.table.select(KEY).rows()
    by_use = vocabulary.table.with_row_index().drop_nulls("quantiles").sort("patients")
    measured = {(system, code): token for token, system, code in by_use.select("index", *KEY).iter_rows()}
    rows = []
    for system, code, unit, token, is_unseen in codes.select(*KEY, "unit", "token", "unseen").iter_rows():
        read_as = equivalent(system, code) if tokenizer.spec.shares_eras else (system, code)
        is_unknown = is_unseen and (token == ANY_CODE or not _is_near(read_as, tokens[token], cohort))
        has_scale = token in vocabulary.scales and not is_unseen
        usual_token = None if has_scale else measured.get(read_as)
        known_unit = unit if is_unseen else vocabulary.table["unit"][token]
        rows.append((kind_of(system, code), "|".join([*read_as, known_unit]), is_unknown, usual_token))
    return codes.hstack(pl.DataFrame(rows, schema=_ADDED, orient="row")).with_columns(
        is_covariate=pl.col("code_system") == systems.COVARIATE,
        has_scale=pl.col("token").is_in(list(vocabulary.scales)) & ~pl.col("unseen"),
    )


def token_name(tokenizer: CodeTokenizer, token: int) -> str:
    row = tokenizer.vocabulary.table.row(token, named=True)
    return f"{row['code']} {row['description'] or ''}".strip()
