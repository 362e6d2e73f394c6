"""Files in a folder whose endings say nothing that is read. Each is named, and refused if it could change a label."""

import re

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.names import is_header
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import READABLE, File
from ehr_rationale.settings.plan import PlannedTable, Use

_DOCUMENTS = r"\.(pdf|md|rst|html?|docx?|pptx?|png|jpe?g|svg|toml|ya?ml|py|ipynb|sql|sas|r|sh|log)"
_OTHER_DATA = r"\.(zip|7z|rar|tar|tgz|zst|dta|sav|rds|rdata|rda|orc|avro|db|sqlite|duckdb|ods|xlsb)"
_FIRST_BYTES = 4096


def _names_a_patient_id(file: File) -> bool:
    with naming(file.name), file.open() as stream:
        top = stream.readline(_FIRST_BYTES)
    return is_header([word.decode() for word in re.findall(rb"[\w ]+", top)], None)


def unknown_kind(file: File, is_vital: bool) -> PlannedTable:
    """`is_vital` where claims, or people, that are left out would change labels."""
    if file.is_named:
        raise InputError(f"{file.name} is JSON, and no FHIR export. Tables are read from {', '.join(READABLE)}.")
    entry = PlannedTable(file=file.name, use=Use.SKIP)
    if re.fullmatch(_DOCUMENTS, file.suffix):
        return entry.model_copy(update={"notes": ("it is no table",)})
    is_data = bool(re.fullmatch(_OTHER_DATA, file.suffix))
    needs_converting = is_data or "json" in file.suffix or file.archive
    remedy = "Unpack it, or save it as CSV or Parquet." if needs_converting else "If it is text, name it with --cohort."
    if is_vital and (is_data or ("json" not in file.suffix and _names_a_patient_id(file))):
        question = f"{file.name} cannot be read by its ending, and could change labels. {remedy} Or move it away."
        return entry.model_copy(update={"questions": (question,)})
    warning = f"{file.name} was not read: its kind of file is not known. {remedy}"
    return entry.model_copy(update={"warnings": (warning,)})
