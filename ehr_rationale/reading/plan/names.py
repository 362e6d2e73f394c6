"""What a column's name suggests. Case and punctuation are ignored, and abbreviations are spelled out."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

from ehr_rationale.errors import InputError
from ehr_rationale.schema import MAX_COLUMNS

# The usual names of each role, the likeliest first. A claim is dated by its last day, when its diagnoses are known.
_USUAL = {
    "patient_id": "patient_id desynpuf_id bene_id person_id subject_id member_id patid pat_id enrolid "
    "usubjid patient mrn",
    "date": "date clm_thru_dt dischtime discharge_date thru_date thru_dt through_date service_end_date "
    "condition_start_date procedure_date drug_exposure_start_date srvc_dt service_date date_of_service svcdate "
    "claim_date event_date diagnosis_date visit_date fill_date chartdate",
    "start_date": "start_date admittime",
    "index_date": "index_date cohort_start_date",
    "label": "label boolean_value",
    "age": "age age_at_index",
    "sex": "sex gender bene_sex_ident_cd sex_ident_cd gender_concept_id",
    "birth": "birth_date date_of_birth dob brthdtc",
    "birth_year": "birth_year year_of_birth yob",
    "death": "death_date date_of_death dod dthdtc",
    "is_dead": "is_dead dthfl expire_flag",
    "system": "code_system icd_version code_type dx_version dxver vocabulary_id",
    "value": "value numeric_value value_as_number valuenum nval_num lbstresn vsstresn",
    "text_value": "categorical_value text_value",
    "unit": "unit units valueuom unit_source_value labmeasurenamesystem lbstresu vsstresu",
    "comparator": "comparator tval_char",
    "position": "position seq_num",
    "start": "enrolment_start observation_period_start_date",
    "end": "enrolment_end observation_period_end_date",
    "months": "bene_hi_cvrage_tot_mons a_mo_cnt",
    "year": "rfrnc_yr bene_enrollmt_ref_yr",
}
_SPELLED_OUT = {
    "date": "dt dte datetime dttm timestamp",
    "code": "cd cde codes",
    "id": "no nbr num number key identifier",
    "patient": "pat pt member mbr person subject bene beneficiary enrollee participant",
    "service": "svc srvc serv",
    "claim": "clm",
    "start": "from begin beg eff effective",
    "end": "thru through to stop term termination",
    "admission": "adm admit admsn admitting admtg admtng",
    "discharge": "disch dschrg dis dsch dc",
    "admission date": "adate",
    "discharge date": "ddate",
    "encounter": "enc",
    "hospital": "hosp",
    "diagnosis": "dx diag dgns diagnoses",
    "procedure": "px proc prcdr procedures",
    "principal": "prncpal princ prin prim primary pri main",
    "secondary": "sec other oth additional",
    "enrolment": "enrollment enrol enroll elig eligibility coverage cov membership",
    "index": "idx",
    "birth": "born",
    "death": "deceased died dead",
    "description": "desc descr display title",
    "system": "version ver vrsn vocabulary codesystem",
    "amount": "amt",
    "unit": "units uom",
}
_WORDS = {short: word for word, spellings in _SPELLED_OUT.items() for short in spellings.split()}
_RUN_TOGETHER = re.compile(
    r"(?<![a-z])(?:(elig|enrol+|cov|dt|start|end)(start|eff|beg|end|term|date|dt)"
    r"|(adm|admit|dis|disch|enc|encounter|claim|visit|lab|labresult|result|test|drug|chart|store|site|hospital|facility"
    r"|code|obs|event)(date|dt|time|type|id|name|result|text|value|status))(?![a-z])"
)
_EVENT = "(claim|service|encounter|visit)"
_ADMISSION = "(claim |hospital )?(admission|arrival) (date|time|date time)|date of admission"
_DISCHARGE = "(hospital |nch patient )?(discharge|departure) (date|time|date time)|date of discharge"
_AT = "( date| time| date time| at)"
_TEST = "((lab|test|labresult|result|obs|observation|measurement|vital|ord) )*"
_MADE_KNOWN = (
    "result(ed)?|report(ed)?|stored?|issued|verif(ied|ication)|released?|final(i[sz]ed)?|available|recorded"
    "|authori[sz]ed|validat(ed|ion)|signed"
)
_FIRST_DAY = f"{_ADMISSION}|{_EVENT} start( date)?"
# Whatever such a column holds is the name of a system.
CODE_SYSTEM = "cod(e|ing) ?(system|set|scheme)|system id|terminology"
CARE_ID = (
    "(patient )?(appointment|encounter|visit|admission|hadm|hospitali[sz]ation|stay|spell|episode|claim|bill|order"
    "|prescription|rx)( occurrence| csn)? id|csn"
)
DEATH_FILES = r"(?i)death|mortality"
ENROLMENT_FILES = r"(?i)enrol|elig|member.?month|coverage"
# Phrases that name a role however they are abbreviated, tried in order after the usual names.
_PHRASES = {
    "patient_id": ["(patient|member|person|subject|pat|pt|mbr) ?(id|no|num|nbr|number|key)|patient id id", "id"],
    "merged_into": ["(merged (to|end|into)|replaced by)( patient)?( id| mrn)?|(surviv\\w+|master) (patient )?(id|mrn)"],
    "date": [
        f"{_EVENT} end( date)?|end date of service|{_DISCHARGE}",
        f"(specimen |sample |lab )?(collection|collect|collected|specimen|sample|drawn|draw|taken){_AT}",
        "collected|drawn|sampled",
        f"({_EVENT}|event|diagnosis|procedure|fill|dispense|lab|test|obs|observation|measurement|chart) (date|time)"
        "|date|dos",
        f"(measured|observed|performed|contact|admin|administration|procedure billed){_AT}",
        f"(recorded|(lab )?(result|resulted|report|reported)){_AT}",
        _FIRST_DAY,
        "time",
    ],
    "start_date": [_ADMISSION],
    "end_date": [_DISCHARGE],
    "reported": [f"{_TEST}({_MADE_KNOWN})({_AT}| on)?|date (of )?({_MADE_KNOWN})"],
    "is_dead": [
        "(is |patient )?(death|expired?)( flag| ind| indicator| yn| status| year| yr)?|year of death"
        "|vital status|(patient|living) status"
    ],
    "site": [
        "(study |care |treating )?(site|hospital|facility|cent(er|re)|clinic|practice|institution)( id| code| name)?"
    ],
    "index_date": ["index (date|time)|date of index"],
    "birth": ["(patient )?(birth( date| on)?|date of birth|date birth|dob)"],
    "birth_year": ["(patient )?(birth|dob) (year|yr)"],
    "death": ["(patient )?(death( date| on)?|date of death|date death|dod)"],
    "sex": ["patient (sex|gender)|(patient )?(sex|gender) (code|category|name|at birth)|(birth|legal) sex"],
    "system": [
        CODE_SYSTEM,
        "(code |icd |diagnosis |diagnosis code )?(system|type)( code| ind| indicator)?|icd ?v",
        "(diagnosis|procedure|icd)( code)? (system|type|format|qualifier|flag|ind|indicator)",
    ],
    "value": [
        f"{_TEST}(numeric|numerical|id) (value|val|result)|{_TEST}(value|val|result) (numeric|id|as id)",
        f"{_TEST}(value|val|result|reading)",
    ],
    "text_value": [
        f"{_TEST}((categorical|qualitative) (value|result)|(value|result) qual)",
        f"{_TEST}((text|string) (value|result)|(value|result) (text|string|as string))",
        f"labresult text|answer|{_TEST}(value|val|result)",
    ],
    "comparator": [f"{_TEST}(value )?(comparator|operator|modifier|qualifier|sign|inequality|prefix)"],
    "unit": [f"{_TEST}(value |reference )?unit( of measure| code)?|labmeasurename"],
    "time": ["(event |lab )?time( of day)?"],
    "setting": ["(care )?setting|(encounter|patient|visit) (class|type)"],
    "position": [
        "(diagnosis|code) (position|rank|priority|seq|sequence|type)",
        "pdx|(is |diagnosis )?principal( diagnosis)?( flag| ind| indicator| yn)?",
    ],
    "description": ["(code |diagnosis |long )?description|(code|diagnosis|drug|lab|test) name"],
    "cost": ["cost|paid amount|amount paid"],
    "start": ["enrolment start( date| month)?|start( date| month)?|date start"],
    "end": ["enrolment end( date| month)?|end( date| month)?|date end"],
}


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


@lru_cache(maxsize=MAX_COLUMNS)
def phrase(name: str) -> str:
    """`PRNCPAL_DGNS_CD2` is `principal diagnosis code 2`, and `ELIGEFF` is `enrolment start`."""
    spaced = _RUN_TOGETHER.sub(r"\1\3 \2\4", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    words = re.findall(r"[^\W\d_]+|\d+", spaced)
    return " ".join(_WORDS.get(word, word) for word in words)


def is_admission(name: str) -> bool:
    return bool(re.fullmatch(_ADMISSION, phrase(name)))


def is_place_of_service(name: str) -> bool:
    return bool(re.search(r"\b(pos|plc)\b|plac", phrase(name)))


def is_last_day(name: str) -> bool:
    return bool(re.search(r"\bend\b|disch|depart", phrase(name)))


def is_first_day(name: str) -> bool:
    return bool(re.fullmatch(f"{_FIRST_DAY}|start date", phrase(name)))


class Header:
    def __init__(self, columns: Sequence[str], file: str) -> None:
        self.columns, self._file = columns, file
        self._by_name: dict[str, list[str]] = {}
        for column in columns:
            self._by_name.setdefault(simplified(re.sub(r"_duplicated_\d+$", "", column)), []).append(column)

    @cached_property
    def phrases(self) -> dict[str, str]:
        return {column: phrase(column) for column in self.columns}

    def find(self, name: str) -> str | None:
        found = self._by_name.get(simplified(name), [])
        if len(found) > 1:
            raise InputError(f"{self._file} has {len(found)} columns named '{name}'. Keep one, or rename the others.")
        return found[0] if found else None

    def matching(self, pattern: str) -> list[str]:
        compiled = re.compile(pattern)
        return [column for column, words in self.phrases.items() if compiled.fullmatch(words)]

    def candidates(self, role: str) -> list[str]:
        """The columns whose names suggest a role, the likeliest first."""
        usual = [found for name in _USUAL.get(role, role).split() if (found := self.find(name))]
        spelled = [column for pattern in _PHRASES.get(role, []) for column in self.matching(pattern)]
        if role == "birth_year":
            spelled += self.candidates("birth")
        if role == "date":
            spelled += [found for found in [self.find("from_date")] if found]
        return list(dict.fromkeys([*usual, *spelled]))


def is_header(fields: Sequence[str], id_column: str | None) -> bool:
    """Whether a line names a patient id, or the key to a table that has one."""
    usual = {simplified(name) for name in (*_USUAL["patient_id"].split(), id_column or "id")}
    if any(re.match(r"\s*(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|[A-Z]\d\d\.?\d*\s*$)", field) for field in fields):
        usual -= {"id", "patient"}  # in a record, ID is Idaho
    named = f"{_PHRASES['patient_id'][0]}|{CARE_ID}"
    return any(
        simplified(field) in usual or (len(field) < 30 and re.fullmatch(named, phrase(field))) for field in fields
    )
