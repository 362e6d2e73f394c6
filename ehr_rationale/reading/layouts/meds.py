"""The Medical Event Data Standard."""

from ehr_rationale.reading import meds
from ehr_rationale.reading.delivery import Delivery
from ehr_rationale.reading.guessing import guess
from ehr_rationale.reading.stated import Found, Use

NAME = "MEDS"


def read(delivery: Delivery) -> Found | None:
    folders = (folder for file in delivery.files if not file.is_named for folder in file.path.parents)
    root = next((folder.parent for folder in folders if folder.name == "data" and meds.is_dataset(folder.parent)), None)
    if root is None:
        return None
    events, facts = meds.read_dataset(root, [file.path for file in delivery.patients])
    uses = {Use.CLAIMS: [events], Use.PATIENTS: facts.cohort, Use.REGISTER: facts.registers}
    tables = [guess(table, delivery.reading, use) for use, tables in uses.items() for table in tables]
    labels = [file for file in delivery.patients if file.path not in facts.other_patients]
    return Found(tables, [*delivery.files, *labels])
