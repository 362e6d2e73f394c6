"""A file as people save it gives the same cohort as a clean one, or a message that names the cause."""

import bz2
import datetime as dt
import gzip
import lzma
import zipfile

import polars as pl
import pyarrow.parquet as pq
import pyreadstat
import pytest
from polars.testing import assert_frame_equal

from ehr_rationale import InputError, prepare
from ehr_rationale.reading.sources import delimited
from ehr_rationale.schema import MAX_COLUMNS, MAX_EVENTS_PER_PATIENT, MAX_FIELD_LENGTH

CLEAN = "patient_id,code,date,label\n007,0389,2012-01-20,1\n007,4019,2012-03-01,1\n8,25000,2013-02-02,0\n"
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "byte-order mark": "\ufeff" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace(HEADER, "Patient ID,CODE,Date,Label\n"),
    "empty rows": CLEAN.replace("\n", "\n\n") + ",,,\n",
    "title": "Claims extract, by patient\nRun on 2024-01-01\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "joined end to end": HEADER + ROWS[0] + HEADER + "".join(ROWS[1:]),
    "shuffled and repeated": HEADER + "".join(ROWS[::-1] + ROWS),
    "trailing separator": CLEAN.replace("\n", ",\n"),
}


@pytest.fixture
def clean(write):
    cohort = prepare(write(CLEAN, "clean.csv")).cohort
    assert cohort.select("patient_id", "code").rows() == [("007", "038.9"), ("007", "401.9"), ("8", "250.00")]
    return cohort


@pytest.fixture
def typed(write):
    return pl.read_csv(write(CLEAN, "clean.csv"), schema_overrides=[pl.String, pl.String, pl.Date, pl.Int8])


@pytest.mark.parametrize("name", SAVED)
def test_text_files(write, clean, name):
    assert_frame_equal(prepare(write(SAVED[name])).cohort, clean)


def test_gzip_parquet_and_excel(tmp_path, clean, typed):
    (tmp_path / "a.tsv.gz").write_bytes(gzip.compress(SAVED["tabs"].encode()))
    typed.write_parquet(tmp_path / "a [1].parquet")
    typed.write_excel(tmp_path / "a.xlsx", position="A3")
    for name in ("a.tsv.gz", "a [1].parquet", "a.xlsx"):
        assert_frame_equal(prepare(tmp_path / name).cohort, clean)


def test_a_sas_day_number_counts_from_1960(tmp_path):
    frame = pl.DataFrame({"patid": ["a"], "dx": ["I10"], "svcdate": [21915.0]})
    pyreadstat.write_xport(frame, str(tmp_path / "claims.xpt"))
    assert prepare(tmp_path / "claims.xpt").cohort["date"].to_list() == [dt.date(2020, 1, 1)]


@pytest.mark.parametrize(("name", "save"), [("a.dta", pyreadstat.write_dta), ("a.sav", pyreadstat.write_sav)])
def test_stata_and_spss_with_numbered_categories(clean, typed, name, save):
    labels = {"code": dict(enumerate(typed["code"], 1)), "label": {0: "Well", 1: "Ill"}}
    save(typed.with_columns(code=pl.Series([1, 2, 3])), name, variable_value_labels=labels)
    assert_frame_equal(prepare(name).cohort, clean)


@pytest.mark.parametrize("is_spark", [True, False])
def test_times_in_nanoseconds_keep_their_day(typed, is_spark):
    end = dt.datetime(9999 if is_spark else 2200, 12, 31)
    spans = pl.DataFrame({"patient_id": ["007"], "start_date": dt.datetime(2010, 1, 1), "end_date": end})
    spans = spans if is_spark else spans.cast({pl.Datetime: pl.Datetime("ns")})
    pq.write_table(spans.to_arrow(), "spans.parquet", use_deprecated_int96_timestamps=is_spark, store_schema=False)
    found = prepare(typed, enrolment="spans.parquet", index_date="2013-01-01", lookback=365).cohort
    assert found["patient_id"].to_list() == ["007", "007"]


def test_many_files_or_their_folder(write, clean):
    files = [write(HEADER + ROWS[0], "extract/a.csv"), write(HEADER + "".join(ROWS[1:]), "extract/b.csv")]
    assert_frame_equal(prepare(files).cohort, clean)
    assert_frame_equal(prepare(files[0].parent).cohort, clean)


def test_another_encoding_is_asked_for(write):
    path = write("patient_id,code Zoë,I10", encoding="cp1252")
    with pytest.raises(InputError, match="--encoding"):
        prepare(path)
    assert prepare(path, encoding="cp1252").cohort["patient_id"].to_list() == ["Zoë"]


def test_any_other_file_is_mapped_by_options_or_config(write, clean):
    path = write(CLEAN.replace(HEADER, "who,what,when,outcome\n"))
    config = write('[reading]\nid-column = "who"\ncode_columns = "wha*"\nlabel_column = "outcome"\n', "study.toml")
    assert_frame_equal(prepare(path, config=config, date_column="when").cohort, clean)


def test_reversed_claims_are_left_out(write):
    path = write("patient_id,code,state a,I10,PAID a,E119,Reversed")
    found = prepare(path, status_column="state", drop_status="reversed, denied")
    assert found.cohort["code"].to_list() == ["I10"]
    assert found.lost_rows["reason"].to_list() == ["left out by status"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("\n", {}, "is empty"),
        ("patient_id,code", {}, "no rows"),
        ("who,code a,I10", {}, "--id-column"),
        ("patient_id,what a,I10", {}, "--code-columns"),
        ("patient_id,code a,I10", {"date_column": "day"}, "no 'day' column"),
        ("patient_id,code,paid_dt a,I10,2020-01-01", {}, "--date-column 'paid_dt'"),
        ("patient_id,code,code a,I10,E119", {}, "2 columns named"),
        ("patient_id,note,code a,x,I10 b,x,y,I10", {}, "more fields than the header"),
        ("patient_id,code a," + "x" * (MAX_FIELD_LENGTH + 1), {}, "limit of 1,000 characters"),
        ("patient_id,code," + ",".join(f"c{n}" for n in range(MAX_COLUMNS)) + " a,I10", {}, "limit is 5,000"),
        ("patient_id,code" + " a,I10" * (MAX_EVENTS_PER_PATIENT + 1), {}, "limit is 200,000"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_refusals_name_the_cause(write, text, options, message):
    with pytest.raises(InputError, match=message):
        prepare(write(text), **options)


def test_a_cut_off_gzip_is_refused(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((CLEAN + ROWS[0] * 5000).encode())[:-30])
    with pytest.raises(InputError, match=r"Cannot read .*a\.csv\.gz"):
        prepare(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("note", ['5" tall', '"left open'])
@pytest.mark.parametrize("closing", ["x", 'x"'])
def test_a_stray_quote_never_swallows_rows(write, note, closing):
    path = write(f"patient_id,code,note\na,I10,{note}\nb,E119,y\nc,J45,{closing}\nd,I10,z\n")
    with pytest.raises(InputError, match=r"stray quote.*--no-quotes"):
        prepare(path)
    assert prepare(path, no_quotes=True).cohort["patient_id"].to_list() == list("abcd")


def test_a_stray_quote_is_found_whatever_the_quoted_values_hold(write):
    with pytest.raises(InputError, match="stray quote"):
        prepare(write('patient_id,code,note\n1,I10,"2 falls\n2,E119,none\n3,J45,well"\n'))


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "csv.bz2", "csv.xz", "zip"])
@pytest.mark.parametrize(
    "row", ["{}", "a,I10,{}", "b,I10,\n" * 200_000 + 'a,I10,"{}\n"'], ids=["header", "first", "late"]
)
def test_a_huge_row_is_refused_however_it_is_packed(tmp_path, monkeypatch, ending, row):
    monkeypatch.setattr(delimited, "MAX_ROW_CHARACTERS", 200_000)
    header = "patient_id,code,note" + ("" if row == "{}" else "\n")
    text = (header + row.format("x" * 1_500_000) + "\nc,I10,\n").encode()
    packers = {"csv.gz": gzip.compress, "csv.bz2": bz2.compress, "csv.xz": lambda text: lzma.compress(text, preset=0)}
    path = tmp_path / f"a.{ending}"
    path.write_bytes(packers.get(ending, bytes)(text))
    if ending == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.csv", text)
    with pytest.raises(InputError, match="row longer than the limit of 200,000"):
        prepare(path)


def test_a_long_note_in_an_unused_column_is_no_fault(write):
    note = "Seen today, well.\n" * 20_000
    assert len(prepare(write(f'patient_id,code,note\na,I10,"{note}"\nb,E119,y\n')).cohort) == 2


def test_a_thousand_code_columns(write):
    header = ",".join(f"dx{number}" for number in range(1, 1001))
    found = prepare(write(f"patient_id,{header} a,I10{',' * 999}E119 b{',' * 1000}"))
    assert found.cohort.select("code", "position").rows() == [("E11.9", 1000), ("I10", 1), (None, None)]
    assert found.lost_rows.select("row", "reason").rows() == [(3, "no code")]
