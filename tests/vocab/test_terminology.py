"""Names and hierarchies from several sources."""

import polars as pl

from ehr_rationale.vocab import titles
from ehr_rationale.vocab.terminology import MAX_ANCESTORS, TERMS, Dictionary, Terminology


def terms(*rows):
    return pl.DataFrame(rows, schema=TERMS, orient="row")


def codes(*pairs):
    return pl.DataFrame([pair.split(":") for pair in pairs], schema=["code_system", "code"], orient="row")


def chain(length):
    return terms(*[("OMOP", str(n), f"Concept {n}", "OMOP", str(n + 1)) for n in range(1, length)])


def test_the_earlier_source_wins_and_the_later_fills_its_gaps():
    own = terms(("SNOMED", "1", "Mine", None, None), ("SNOMED", "2", None, "SNOMED", "9"))
    found = terms(("SNOMED", "1", "Theirs", "SNOMED", "8"), ("SNOMED", "2", "Two", "SNOMED", "8"))
    merged = Terminology(own, found.lazy())
    assert [merged.describe("SNOMED", code) for code in "12"] == ["Mine", "Two"]
    assert [merged.ancestors("SNOMED", code) for code in "12"] == [[("SNOMED", "8")], [("SNOMED", "9")]]


def test_terms_are_spelled_as_the_claims_are():
    given = terms(
        ("icd-10-cm", "e119", "Diabetes", "group", "Metabolic"),
        ("http://snomed.info/sct", "38341003.0", "Hypertension", None, None),
        ("ndc", "0093-1048-01", "Metformin", None, None),
        ("CVX", "8", "Hepatitis B vaccine", None, None),
        (None, "4019", "High blood pressure", None, None),
    )
    cohort = codes("ICD10CM:E11.9", "SNOMED:38341003", "NDC:00093104801", "CVX:08", "ICD9CM:401.9")
    pruned = Terminology(given).pruned(cohort)
    assert [pruned.describe(*code) for code in cohort.rows()] == given["description"].to_list()
    assert ("GROUP", "Metabolic") in pruned.ancestors("ICD10CM", "E11.9")
    assert Terminology(pruned.table).table.equals(pruned.table)


def test_pruning_keeps_every_ancestor_and_nothing_else():
    pruned = Terminology(chain(60).lazy()).pruned(codes("OMOP:20"))
    assert set(pruned.table["code"]) == {str(n) for n in range(20, 60)}
    assert len(pruned.ancestors("OMOP", "20")) == 40
    assert pruned.nearest_ancestors("OMOP", "20") == pruned.ancestors("OMOP", "20")[:MAX_ANCESTORS]


def test_cycles_and_many_parents():
    edges = [("a", "a"), ("a", "b"), ("a", "c"), ("b", "d"), ("c", "d"), ("d", "a")]
    pruned = Terminology(terms(*[("X", child, None, "X", parent) for child, parent in edges])).pruned(codes("X:a"))
    assert [code for _, code in pruned.ancestors("X", "a")] == ["b", "c", "d"]


def test_an_icd_code_keeps_its_place_and_inherits_groups_but_no_mapping():
    given = terms(
        ("ICD10CM", "K92.2", None, "OMOP", "1"),
        ("ICD10CM", "K92", None, "OMOP", "2"),
        ("ICD10CM", "K92", None, "GROUP", "gut"),
    )
    found = Terminology(given).pruned(codes("ICD10CM:K92.2")).ancestors("ICD10CM", "K92.2")
    assert [code for _, code in found] == [*titles.ancestors("ICD10CM", "K92.2"), "1", "gut"]


def test_a_dictionary_of_other_codes_is_mentioned(caplog):
    Terminology(Dictionary("names.csv", chain(3))).pruned(codes("ICD10CM:I10"))
    assert "names.csv has none of the claims' codes" in caplog.text
