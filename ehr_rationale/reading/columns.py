"""Which column is which. Known layouts are only a table of names.

The names cover DE-SynPUF, the Medicare research files, OMOP, MIMIC, MEDS, NHDS and everyday spellings.
Case, spaces and punctuation are ignored, and earlier names win.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from ehr_rationale.errors import InputError
from ehr_rationale.settings.reading import Reading

ADMISSION_DATES = "admit_date admission_date admittime clm_admsn_dt clm_from_dt from_date"
NAMES = {
    "patient_id": "patient_id desynpuf_id bene_id person_id subject_id member_id patid pat_id enrolid patient mrn id",
    # A claim is dated by its last day, when its diagnoses are known.
    "date": "date clm_thru_dt dischtime discharge_date thru_date service_end_date condition_start_date procedure_date "
    "drug_exposure_start_date srvc_dt service_date date_of_service svcdate claim_date event_date diagnosis_date "
    f"visit_date fill_date chartdate {ADMISSION_DATES}",
    "index_date": "index_date cohort_start_date",
    "label": "label boolean_value",
    "split": "split",
    "age": "age age_at_index",
    "sex": "sex gender bene_sex_ident_cd sex_ident_cd gender_concept_id",
    "birth": "birth_date date_of_birth dob bene_birth_dt",
    "birth_year": "birth_year year_of_birth",
    "anchor_age": "anchor_age",
    "anchor_year": "anchor_year",
    "death": "death_date date_of_death dod bene_death_dt death_dt",
    "prediction_time": "prediction_time",
    "system": "code_system icd_version code_type dx_version dxver vocabulary_id",
    "stay": "hadm_id",
    "start": "enrolment_start enrollment_start observation_period_start_date coverage_start start_date start",
    "end": "enrolment_end enrollment_end observation_period_end_date coverage_end end_date end",
    "value": "value numeric_value value_as_number valuenum result_value",
    "unit": "unit units valueuom unit_source_value",
    "time": "time",
    "setting": "setting care_setting",
    "position": "position seq_num",
    "start_date": "start_date",
    "followup_days": "followup_days",
    "event": "event",
    "months": "bene_hi_cvrage_tot_mons a_mo_cnt",
    "year": "rfrnc_yr bene_enrollmt_ref_yr",
}
DIAGNOSIS, PROCEDURE, DRUG = "diagnosis", "procedure", "drug"
_CODES = (
    (r"(icd9)dgnscd\d+", DIAGNOSIS),
    (r"icd(?:dgns)cd\d+|code\d*|conditionsourcevalue|icdcode", DIAGNOSIS),
    (r"(icd9|icd10)(?:cm)?(?:code)?\d*", DIAGNOSIS),
    (r"(?:dx|diag|diagnosis|icd)(?:code|cd)?\d*", DIAGNOSIS),
    (r"(icd9)prcdrcd\d+", PROCEDURE),
    (r"icdprcdrcd\d+|proceduresourcevalue|(?:px|proc|procedure)(?:code|cd)?\d*", PROCEDURE),
    (r"(hcpcs|cpt)(?:code|cd)?\d*", PROCEDURE),
    (r"(ndc)(?:code|num)?|prodsrvcid|drugsourcevalue|drug(?:code)?", DRUG),
)
_MEDICARE_IDS = ("desynpufid", "beneid")
_OPTIONS = {"patient_id": "id", "date": "date", "index_date": "index_date", "label": "label", "system": "system"}
NONE = "none"
GROUP, COVARIATE = "group:", "covariate:"  # users' own columns, kept apart from the roles


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


_KNOWN = {role: [simplified(name) for name in names.split()] for role, names in NAMES.items()}


class CodeColumn(NamedTuple):
    name: str
    kind: str
    system: str | None  # as the column's own name says
    version_column: str | None


def _named(header: Sequence[str], wanted: str, file: str) -> str | None:
    found = [name for name in header if simplified(re.sub(r"_duplicated_\d+$", "", name)) == simplified(wanted)]
    if len(found) > 1:
        raise InputError(f"{file} has {len(found)} columns named '{wanted}'. Keep one, or rename the others.")
    return found[0] if found else None


def is_header(fields: Sequence[str], reading: Reading) -> bool:
    ids = {*_KNOWN["patient_id"], simplified(reading.id_column or "id")}
    return any(simplified(field) in ids for field in fields)


def _kind(name: str) -> tuple[str, str | None] | None:
    for pattern, kind in _CODES:
        if match := re.fullmatch(pattern, simplified(name)):
            return kind, match.group(1) if match.groups() else None
    return None


def _code_columns(header: Sequence[str], roles: dict[str, str], file: str, reading: Reading) -> list[CodeColumn]:
    patterns = [pattern.casefold() for pattern in reading.code_columns]
    free = [name for name in header if name not in roles.values()]
    chosen = [name for name in free if any(fnmatchcase(name.strip().casefold(), pattern) for pattern in patterns)]
    columns = []
    for name in chosen or filter(_kind, free):
        _named(header, name, file)
        kind, system = _kind(name) or (
            PROCEDURE if re.search("proc|prcdr|cpt|hcpcs", name.lower()) else DIAGNOSIS,
            None,
        )
        if "procedures_icd" in file.lower():
            kind = PROCEDURE
        twin = re.sub(r"cd(\d+)$", r"vrsncd\1", simplified(name))
        version = _named(header, twin, file) if twin != simplified(name) else None
        columns.append(CodeColumn(name, kind, system, version))
    diagnoses = [column for column in columns if column.kind == DIAGNOSIS]
    medicare = simplified(roles.get("patient_id", "")) in _MEDICARE_IDS
    if diagnoses and medicare and not (chosen or reading.procedures):
        columns = diagnoses
    # One version column speaks for the diagnoses where a file has procedures beside them.
    versioned = diagnoses or columns
    return [
        c._replace(version_column=c.version_column or roles.get("system")) if c in versioned else c for c in columns
    ]


@dataclass(frozen=True)
class Columns:
    roles: dict[str, str]  # a role in NAMES, "status", or a group's name, to the file's own name for it
    codes: list[CodeColumn]

    @classmethod
    def of(cls, header: Sequence[str], file: str, reading: Reading, groups: Sequence[str] = ()) -> "Columns":
        roles = {}
        wanted = {role: list(names) for role, names in _KNOWN.items()}
        wanted |= {GROUP + group: [group] for group in groups if group not in ("age", "sex")}
        wanted |= {COVARIATE + name: [name] for name in reading.covariates}
        for role, option in _OPTIONS.items():
            if given := getattr(reading, f"{option}_column"):
                wanted[role] = [] if given == NONE else [given, *wanted[role]]
        for role in ("status", "site", "incumbent"):
            wanted[role] = [given] if (given := getattr(reading, f"{role}_column")) else []
        for role, names in wanted.items():
            if found := next(filter(None, (_named(header, name, file) for name in names)), None):
                roles[role] = found
        for role, needed in (("unit", "value"), ("time", "value"), ("event", "followup_days"), ("start_date", "date")):
            if needed not in roles:
                roles.pop(role, None)
        return cls(roles, _code_columns(header, roles, file, reading))

    def used(self) -> list[str]:
        codes = [name for column in self.codes for name in (column.name, column.version_column) if name]
        return list(dict.fromkeys([*self.roles.values(), *codes]))

    def is_dated_by_admission(self) -> bool:
        return simplified(self.roles.get("date", "")) in map(simplified, ADMISSION_DATES.split())
