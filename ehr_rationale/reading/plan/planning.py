"""The reading plan: each file's use and each column's role, decided before anything is read in full."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.reading.fields import PERSON_DATES, ROW_DATES
from ehr_rationale.reading.layouts import LAYOUTS
from ehr_rationale.reading.plan import unmatched
from ehr_rationale.reading.plan.choices import as_chosen, chosen_roles, entry_for, flag_for, is_called
from ehr_rationale.reading.plan.code_columns import asked_for, causes_of_death
from ehr_rationale.reading.plan.columns import KEY, Columns
from ehr_rationale.reading.plan.guessing import guess
from ehr_rationale.reading.plan.joining import Candidate, Link, link
from ehr_rationale.reading.plan.omissions import Omissions, Stakes, lacking
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.scratch import Scratch
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.strangers import unknown_kind
from ehr_rationale.reading.sources.tables import Inputs, files_of, open_table
from ehr_rationale.settings import Settings
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.plan import Plan, PlannedCodes, PlannedTable
from ehr_rationale.settings.reading import Reading

PLAIN = "plain"
_PASSIVE = (Use.SKIP, Use.LOOKUP, None)
_PREDICTIONS = {"risk", "rationale", "history_codes"}
# These describe one delivery of files, so a run does not hand them on to the next.
_OF_ONE_DELIVERY = ("vocabulary", "decimal_mark", "no_quotes", "cohort_definition_id", "task")


@dataclass
class _Draft:
    stated: Stated
    layout: str
    sample: Sample
    entry: PlannedTable | None
    is_found: bool = False  # among the cohort's files, with no use given


def _with_roles(stated: Stated, roles: dict[str, str], headers: dict[str, str | None]) -> Stated:
    return replace(stated, columns=replace(stated.columns, roles=stated.columns.roles | roles, headers=headers))


@dataclass
class Planner:
    delivery: Delivery
    is_inherited: bool = False  # the settings' plan is a run's, and was made for other files
    is_thorough: bool = False  # the files are about to be read in full, so more than their first rows may be seen
    terms: list[pl.LazyFrame] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)
    _makes_labels: bool = False
    _drafts: list[_Draft] = field(default_factory=list)
    _passed: list[PlannedTable] = field(default_factory=list)

    @property
    def tables(self) -> list[Stated]:
        return [draft.stated for draft in self._drafts if draft.stated.use not in _PASSIVE]

    def plan(self, design: Design) -> Plan:
        delivery = self.delivery
        if not delivery.files:
            raise InputError("No claims file was given. Give --cohort FILE.")
        self._makes_labels = bool(design.outcome)
        self._set_aside()
        self._open_as_planned()
        for layout in LAYOUTS:
            if found := layout.read(delivery):
                self._add_layout(layout.NAME, found)
        given = {None: delivery.files, Use.PATIENTS: delivery.patients, Use.ENROLMENT: delivery.enrolment}
        for use, files in given.items():
            for file in files:
                self._add_plain(file, use, is_alone=len(files) == 1 and (use is not None or not self.layouts))
        self._read_alone()
        self._join()
        self._add_causes_of_death()
        stakes = self._stakes(design)
        return Plan(version=2, tables=(*(self._entry(draft, stakes) for draft in self._drafts), *self._passed))

    def _entry_for(self, name: str, header: list[str] | None = None) -> PlannedTable | None:
        return entry_for(self.delivery.reading.plan, name, header or [], self.is_inherited)

    def _pass_over(self, name: str, why: str, use: Use = Use.SKIP, layout: str | None = None) -> None:
        self._passed.append(PlannedTable(file=name, use=use, layout=layout, notes=(why,)))

    def _set_aside(self) -> None:
        """Before a layout can take them: files that the plan skips, and what `prepare` wrote among its inputs."""
        delivery = self.delivery
        has_inputs = any(file.is_table and not file.is_earlier_output for file in delivery.files)
        for file in [*delivery.files, *delivery.patients, *delivery.enrolment]:
            entry = self._entry_for(file.name)
            if entry and entry.use == Use.SKIP and not entry.questions:
                self._pass_over(file.name, "; ".join(entry.notes) or "the plan leaves it out")
            elif has_inputs and file.is_earlier_output and (not entry or entry.use in _PASSIVE):
                self._pass_over(file.name, "`prepare` wrote it; to read it, name it with --cohort")
            else:
                continue
            delivery.take([file])

    def _open_as_planned(self) -> None:
        """With the separator and date format that the plan gives a file, unless an option overrules them."""
        delivery, reading = self.delivery, self.delivery.reading
        for file in [*delivery.files, *delivery.patients, *delivery.enrolment]:
            if (entry := self._entry_for(file.name)) and entry.use not in _PASSIVE and file.is_table:
                own = reading.model_copy(update={"separator": reading.separator or entry.separator})
                table = open_table(file, own, delivery.scratch)
                delivery.opened[file] = replace(table, date_format=entry.date_format or table.date_format)

    def _add(self, stated: Stated, layout: str, sample: Sample, entry: PlannedTable | None) -> None:
        self._drafts.append(_Draft(as_chosen(stated, self.delivery.reading, entry), layout, sample, entry))

    def _add_layout(self, layout: str, found: Found) -> None:
        self.layouts.append(layout)
        self.terms += found.terms
        for stated in found.tables:
            if stated.table.is_empty:
                self._pass_over(stated.table.name, "it has no rows", layout=layout)
            else:
                self._add(stated, layout, Sample(stated.table), self._entry_for(stated.table.name, stated.table.header))
        names = {stated.table.name for stated in found.tables}
        for file in dict.fromkeys([*found.taken, *found.unread]):
            entry = self._entry_for(file.name)
            if file.name not in names and entry and entry.use not in _PASSIVE:
                continue
            self.delivery.take([file])
            if file in found.unread:
                self._pass_over(file.name, found.unread[file], layout=layout)
                self.delivery.opened.pop(file, None)
            elif file.name not in names:
                self._pass_over(file.name, f"the {layout} tables draw on it", Use.LOOKUP, layout)

    def _add_plain(self, file: File, use: Use | None, is_alone: bool) -> None:
        entry = self._entry_for(file.name)
        if not file.is_table and (not entry or entry.use in _PASSIVE):
            self._passed.append(unknown_kind(file, is_vital=self._makes_labels or use is not None))
            return
        table = self.delivery.table(file)
        if table.is_empty and is_alone:
            raise InputError(f"{file.name} has a header but no rows. Export it again.")
        if table.is_empty:
            self._passed.append(PlannedTable(file=file.name, use=Use.SKIP, warnings=(f"{file.name} has no rows.",)))
        elif use is None and not file.is_named and set(table.header) >= _PREDICTIONS:
            self._pass_over(file.name, "`predict` wrote it")
        else:
            entry, sample = self._entry_for(file.name, table.header), Sample(table)
            if entry and use is not None:
                entry = entry.model_copy(update={"use": use})
            wanted = entry.use if entry and entry.use not in _PASSIVE else use
            if entry and entry.date_format and not self.is_inherited:  # the same table, under another name
                table = replace(table, date_format=entry.date_format)
            self._add(guess(table, self.delivery.reading, wanted, sample), PLAIN, sample, entry)
            self._drafts[-1].is_found = wanted is None

    def _guessed(self, draft: _Draft, use: Use | None, is_alone: bool = False) -> Stated:
        reading = self.delivery.reading
        return as_chosen(guess(draft.stated.table, reading, use, draft.sample, is_alone), reading, draft.entry)

    def _read_alone(self) -> None:
        """With no codes anywhere, one row for each patient holds measurements, or the covariates that were named."""
        if any(stated.use == Use.CLAIMS for stated in self.tables):
            return
        for draft in (draft for draft in self._drafts if draft.is_found and draft.stated.columns.has("patient_id")):
            if draft.stated.columns.has_covariates:
                draft.stated = self._guessed(draft, Use.PATIENTS)
            elif (alone := self._guessed(draft, None, is_alone=True)).use == Use.CLAIMS:
                draft.stated = alone

    def _link(self, lines: _Draft, candidates: list[Candidate]) -> Link | None:
        entry, columns = lines.entry, lines.stated.columns
        roles = ((entry and entry.roles) or {}) | chosen_roles(lines.stated.table, self.delivery.reading)
        if roles.get("key", "") is None or (entry and entry.headers == {}):
            return None
        if not (entry and entry.headers):
            return link(lines.stated, candidates)
        headers = {}
        for name, key in entry.headers.items():
            tables = [
                c.table for c in candidates if is_called(c.table.name, Path(name).name) and c.columns.has("patient_id")
            ]
            if not tables and self.is_inherited:
                return link(lines.stated, candidates)
            if not tables or bool(key) != columns.has("key") or not (key is None or tables[0].column(key)):
                raise InputError(f"The plan joins {entry.file} to {name}, but that table or its key is not there.")
            headers[tables[0].name] = key and tables[0].column(key)
        return Link(columns.roles.get("key"), headers)

    def _join(self) -> None:
        drafts = {draft.stated.table.name: draft for draft in self._drafts if draft.layout == PLAIN}
        as_headers = {
            name: self._guessed(draft, Use.HEADER)
            if draft.is_found and draft.stated.use != Use.CLAIMS
            else draft.stated
            for name, draft in drafts.items()
            if len(drafts) > 1 and not draft.stated.columns.is_enrolment
        }
        candidates = [
            Candidate(stated.table, stated.columns, drafts[name].sample) for name, stated in as_headers.items()
        ]
        lines = [draft for draft in drafts.values() if draft.stated.use == Use.CLAIMS]
        links = [(draft, found) for draft in lines if (found := self._link(draft, candidates))]
        joined = {draft.stated.table.name for draft, _ in links}
        for draft, (key, headers) in links:
            if not joined.isdisjoint(headers) and draft.stated.columns.has("patient_id", "date"):
                continue
            draft.stated = _with_roles(draft.stated, {"key": key} if key else {}, headers)
            for name, column in headers.items():
                header = drafts[name]
                stated = header.stated if header.stated.use in (Use.CLAIMS, Use.HEADER) else as_headers[name]
                header.stated = _with_roles(stated, {KEY + column: column} if column else {}, stated.columns.headers)

    def _add_causes_of_death(self) -> None:
        for draft in list(self._drafts):
            table, columns = draft.stated.table, draft.stated.columns
            causes = causes_of_death(table, draft.sample, set(table.header) - set(columns.used()))
            if causes and columns.has("patient_id", "death") and draft.stated.use not in _PASSIVE:
                roles = {"patient_id": columns.roles["patient_id"], "date": columns.roles["death"]}
                dead = table.frame.filter(pl.col(causes[0].name).is_not_null() | pl.col(roles["date"]).is_not_null())
                stated = Stated(
                    replace(table, name=f"{table.name} (causes)", frame=dead), Use.CLAIMS, Columns(roles, causes)
                )
                draft.stated = replace(draft.stated, drawn_on=(*draft.stated.drawn_on, *(c.name for c in causes)))
                stated = replace(stated, note="causes of death count for outcomes", left_out=tuple(table.header))
                self._drafts.append(_Draft(stated, draft.layout, draft.sample, None))

    def _stakes(self, design: Design) -> Stakes:
        columns = [stated.columns for stated in self.tables]
        has_index = bool(design.index_date or design.index_codes) or any(c.has_index for c in columns)
        return Stakes(
            makes_labels=bool(design.outcome),
            has_index=has_index,
            has_labels=any(c.has("label") for c in columns),
            lacks_index=not has_index and any(c.has("date") for c in columns),
            lacks_enrolment=bool(design.outcome or design.lookback) and not any(c.is_enrolment for c in columns),
        )

    def _requirements(self, stated: Stated) -> Iterator[str]:
        name, header, columns = stated.table.name, stated.table.header, stated.columns
        has_claims = any(other.use == Use.CLAIMS and other.columns.has("patient_id") for other in self.tables)
        has_claims |= any(other.columns.headers or other.columns.has_covariates for other in self.tables)
        is_last_hope = not has_claims and stated is self._likeliest_claims()
        if not (columns.has("patient_id") or columns.headers) and (stated.use not in _PASSIVE or is_last_hope):
            option = flag_for("patient_id", "") + ", if it is the unnamed one" if "" in header else "--id-column"
            yield lacking(
                name,
                header,
                "patient_id",
                f"Name it with {option}, or the key to a table that has it with --column key=NAME.",
            )
        elif not columns.codes and (stated.use == Use.CLAIMS or is_last_hope):
            yield lacking(name, header, "code", "Name it, or the columns of measurements, with --code-columns.")
        elif stated.use == Use.ENROLMENT and not columns.is_enrolment:
            remedy = "Name a span's ends, or one column of months twice, with --column start=NAME --column end=NAME."
            yield lacking(name, header, "start_date and end_date", remedy)

    def _likeliest_claims(self) -> Stated:
        order = [Use.CLAIMS, Use.SKIP, Use.REGISTER, Use.PATIENTS, Use.ENROLMENT, Use.LOOKUP]
        return min((draft.stated for draft in self._drafts), key=lambda stated: order.index(stated.use))

    def _omissions(self, draft: _Draft) -> Omissions:
        stated, entry, reading = draft.stated, draft.entry, self.delivery.reading
        denied = [role for role, column in ((entry and entry.roles) or {}).items() if column is None]
        settled = {*chosen_roles(stated.table, reading), *denied}
        settled |= {"codes"} if asked_for(stated.table.header, reading.code_columns) else set()
        # A layout's specification says which of a table's many dates and ids count.
        settled |= set() if draft.layout == PLAIN else {"date", "patient_id", "value"}
        headers = [other.columns for other in self.tables if other.table.name in stated.columns.headers]
        settled |= {"date"} if not stated.columns.has("date") and any(c.has("date") for c in headers) else set()
        accepted = [*stated.drawn_on, *stated.left_out, *(entry.unused if entry and not entry.questions else ())]
        if self.is_thorough and draft.layout == PLAIN:
            draft.sample.look_further(set(stated.table.header) - {*stated.columns.used(), *accepted})
        return Omissions(stated, draft.sample, settled, accepted)

    def _entry(self, draft: _Draft, stakes: Stakes) -> PlannedTable:
        stated = draft.stated
        table, columns = stated.table, stated.columns
        omissions = self._omissions(draft)
        questions = [*self._requirements(stated), *omissions.questions(stakes)]
        used, reading = set(columns.used()), self.delivery.reading
        dates = [name for role, name in columns.roles.items() if role in (*PERSON_DATES, *ROW_DATES)]
        is_sampled = not self.is_thorough and draft.layout == PLAIN
        return PlannedTable(
            file=table.name,
            use=stated.use,
            roles=dict(columns.roles),
            codes=tuple(
                PlannedCodes.model_validate(dict(zip(PlannedCodes.model_fields, c, strict=True))) for c in columns.codes
            ),
            drop_status=columns.dropped,
            headers=columns.headers or None,
            separator=table.separator,
            date_format=reading.date_format or (draft.sample.date_format(dates) if is_sampled else table.date_format),
            decimal_mark=reading.decimal_mark
            or (draft.entry.decimal_mark if draft.entry and not self.is_inherited else None),
            layout=draft.layout,
            drawn_on=tuple(name for name in stated.drawn_on if name not in used),
            unused=tuple(name for name in table.header if name not in used and name not in stated.drawn_on),
            notes=(stated.note,) if stated.note else (),
            warnings=tuple(omissions.warnings()),
            questions=tuple(questions),
        )


def planned(
    cohort: Inputs, patients: Inputs | None, enrolment: Inputs | None, settings: Settings, scratch: Scratch,
    demanded: Reading | None = None, is_thorough: bool = False,
) -> tuple[Planner, Plan]:  # fmt: skip
    """`demanded` is the part of the reading that the user asked for this time, where the rest comes from a run."""
    reading, split_by = settings.reading, settings.design.split_by
    if split_by not in ("patient", "time"):
        reading = reading.model_copy(update={"groups": tuple(dict.fromkeys([*reading.groups, split_by]))})
    asked = demanded or reading
    reading = reading.model_copy(update={name: getattr(asked, name) for name in _OF_ONE_DELIVERY})
    given = [files_of(inputs) for inputs in (cohort, patients, enrolment)]
    files = [file for group in given for file in group]
    delivery = Delivery(reading, scratch, given[0], given[1], given[2], settings.design.sets_index)
    planner = Planner(delivery, is_inherited=asked.plan is None, is_thorough=is_thorough)
    plan = planner.plan(settings.design)
    if planner.tables:
        unmatched.check_columns(asked, planner.tables, split_by)
    for warning in unmatched.idle_options(asked, plan, planner.tables, files):
        log.warning("%s", warning)
    return planner, plan
