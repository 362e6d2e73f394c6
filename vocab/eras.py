"""One history across the two ICD eras: an ICD-9-CM diagnosis is read as its ICD-10-CM equivalent.

The table is made by `rebuild.py` from CMS's General Equivalence Mappings. Only models read the equivalent;
a page always shows the code that was recorded.
"""

from functools import cache
from pathlib import Path

import polars as pl

from ehr_rationale.vocab.systems import ICD9CM, ICD10CM, KEY, Code
from ehr_rationale.vocab.titles import ancestors, clinical_group

TABLE = Path(__file__).with_name("eras.parquet")


@cache
def _equivalents() -> dict[str, str | None]:
    """None marks a code that the mappings list as having no equivalent."""
    return dict(pl.read_parquet(TABLE).iter_rows())


def equivalent(system: str, code: str) -> Code:
    """The ICD-10-CM code or ancestor that an ICD-9-CM diagnosis is read as. Any other code is returned as it is."""
    if system != ICD9CM:
        return system, code
    table = _equivalents()
    if code in table:
        later = table[code]
    else:
        later = next((table[above] for above in ancestors(system, code) if table.get(above)), None)
    return (ICD10CM, later) if later else (system, code)


def clinical_groups(codes: pl.DataFrame) -> pl.DataFrame:
    """Each distinct code's `group_system`, `group` ("CCS 98") and `title`, in one scheme for all of them.

    Beside ICD-10-CM codes, an ICD-9-CM code joins its equivalent's group. `group` is null for a code that has none.
    """
    distinct = codes.select(KEY).unique(maintain_order=True)
    has_icd10 = ICD10CM in distinct["code_system"]
    rows = []
    for code in distinct.iter_rows():
        system, read_as = equivalent(*code) if has_icd10 else code
        words = (clinical_group(system, read_as) or "").split()
        rows.append((*code, system, " ".join(words[:2]) or None, " ".join(words[2:])))
    return pl.DataFrame(rows, schema=dict.fromkeys([*KEY, "group_system", "group", "title"], pl.String), orient="row")
