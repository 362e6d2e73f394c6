"""Files in a folder whose endings say nothing that is read. Each is named, and refused if it could hold records."""

import re

from ehr_rationale.errors import InputError
from ehr_rationale.reading.plan.names import is_header
from ehr_rationale.reading.sources import databases
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import READABLE, File
from ehr_rationale.settings.plan import PlannedTable, Use

_DOCUMENTS = r"\.(pdf|md|rst|html?|docx?|pptx?|png|jpe?g|svg|toml|ya?ml|py|ipynb|sql|sas|r|sh|log)"
_OTHER_DATA = r"\.(zip|7z|rar|tar|tgz|zst|rds|rdata|rda|orc|avro|ods|xlsb)"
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
    if file.suffix in (".bak", ".old", ".orig") and file.path.with_suffix("").is_file():
        return entry.model_copy(update={"notes": ("it is a backup of the file beside it",)})
    is_database, is_json = file.suffix in databases.SUFFIXES, "json" in file.suffix
    is_data = is_database or bool(re.fullmatch(_OTHER_DATA, file.suffix))
    if file.archive or is_json or (is_data and not is_database):
        remedy = "Unpack it, or save it as CSV or Parquet."
    else:
        remedy = f"If it is {'a database' if is_database else 'text'}, name it with --cohort."
    has_patients = not is_data and not is_json and _names_a_patient_id(file)
    if has_patients or (is_data and is_vital):
        at_stake = "labels" if is_vital else "risks"
        question = f"{file.name} cannot be read by its ending, and could change {at_stake}. {remedy} Or move it away."
        return entry.model_copy(update={"questions": (question,)})
    warning = f"{file.name} was not read: its kind of file is not known. {remedy}"
    return entry.model_copy(update={"warnings": (warning,)})
