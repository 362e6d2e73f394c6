"""The reading plan: each file's use and each column's role, decided before anything is read in full."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.reading.layouts import LAYOUTS
from ehr_rationale.reading.plan.choices import as_chosen, chosen_roles, entry_for, flag_for
from ehr_rationale.reading.plan.code_columns import asked_for
from ehr_rationale.reading.plan.guessing import guess
from ehr_rationale.reading.plan.names import CARE_ID, is_admission, is_first_day
from ehr_rationale.reading.plan.omissions import Omissions, Stakes, lacking
from ehr_rationale.reading.plan.sample import Sample
from ehr_rationale.reading.plan.stated import Found, Stated, Use
from ehr_rationale.reading.sources.delivery import Delivery
from ehr_rationale.reading.sources.files import File
from ehr_rationale.reading.sources.strangers import unknown_kind
from ehr_rationale.settings.design import Design
from ehr_rationale.settings.plan import Plan, PlannedCodes, PlannedTable

PLAIN = "plain"
_PASSIVE = (Use.SKIP, Use.LOOKUP, None)
_PREDICTIONS = {"risk", "rationale", "history_codes"}


@dataclass(frozen=True)
class _Draft:
    stated: Stated
    layout: str
    sample: Sample
    entry: PlannedTable | None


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
        for layout in LAYOUTS:
            if found := layout.read(delivery):
                self._add_layout(layout.NAME, found)
        given = {None: delivery.files, Use.PATIENTS: delivery.patients, Use.ENROLMENT: delivery.enrolment}
        for use, files in given.items():
            for file in files:
                self._add_plain(file, use, is_alone=len(files) == 1 and (use is not None or not self.layouts))
        stakes = self._stakes(design)
        return Plan(tables=(*(self._entry(draft, stakes) for draft in self._drafts), *self._passed))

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
            self._add(guess(table, self.delivery.reading, wanted, sample), PLAIN, sample, entry)

    def _stakes(self, design: Design) -> Stakes:
        columns = [stated.columns for stated in self.tables]
        has_index = bool(design.index_date or design.index_codes) or any(c.has_index for c in columns)
        return Stakes(
            makes_labels=bool(design.outcome),
            has_index=has_index,
            lacks_index=not has_index and any(c.has("date") for c in columns),
            lacks_deaths=has_index and not any(c.has("death") for c in columns),
            lacks_enrolment=bool(design.outcome or design.lookback) and not any(c.is_enrolment for c in columns),
        )

    def _requirements(self, stated: Stated) -> Iterator[str]:
        name, header, columns = stated.table.name, stated.table.header, stated.columns
        has_claims = any(other.use == Use.CLAIMS and other.columns.has("patient_id") for other in self.tables)
        is_last_hope = not has_claims and stated is self._likeliest_claims()
        if not columns.has("patient_id") and stated.use not in _PASSIVE and (link := self._link(stated)):
            yield (
                f"{name} has no patient id, and shares '{link[0]}' with {link[1]}. Tables of your own are not joined: "
                "join the two on that column, so that each code's row has its patient, dates and status."
            )
        elif not columns.has("patient_id") and (stated.use not in _PASSIVE or is_last_hope):
            option = flag_for("patient_id", "") + ", if it is the unnamed one" if "" in header else "--id-column"
            yield lacking(name, header, "patient_id", f"Name it with {option}.")
        elif not columns.codes and (stated.use == Use.CLAIMS or is_last_hope):
            yield lacking(name, header, "code", "Name it with --code-columns.")
        elif stated.use == Use.ENROLMENT and not columns.is_enrolment:
            remedy = "Name a span's ends, or one column of months twice, with --column start=NAME --column end=NAME."
            yield lacking(name, header, "start_date and end_date", remedy)

    def _link(self, stated: Stated) -> tuple[str, str] | None:
        """A claim's or visit's id, and another table that has it beside a patient id."""
        others = [draft.stated for draft in self._drafts if draft.stated.columns.has("patient_id")]
        keys = stated.table.names.matching(CARE_ID)
        return next(((key, other.table.name) for key in keys for other in others if other.table.column(key)), None)

    def _likeliest_claims(self) -> Stated:
        order = [Use.CLAIMS, Use.SKIP, Use.REGISTER, Use.PATIENTS, Use.ENROLMENT, Use.LOOKUP]
        return min((draft.stated for draft in self._drafts), key=lambda stated: order.index(stated.use))

    def _omissions(self, draft: _Draft) -> Omissions:
        stated, entry, reading = draft.stated, draft.entry, self.delivery.reading
        denied = [role for role, column in ((entry and entry.roles) or {}).items() if column is None]
        settled = {*chosen_roles(stated.table, reading), *denied}
        settled |= {"codes"} if asked_for(stated.table.header, reading.code_columns) else set()
        # A layout's specification says which of a table's many dates and ids count.
        settled |= set() if draft.layout == PLAIN else {"date", "patient_id"}
        accepted = [*stated.drawn_on, *stated.left_out, *(entry.unused if entry and not entry.questions else ())]
        if self.is_thorough and draft.layout == PLAIN:
            draft.sample.look_further(set(stated.table.header) - {*stated.columns.used(), *accepted})
        return Omissions(stated, draft.sample, settled, accepted)

    def _entry(self, draft: _Draft, stakes: Stakes) -> PlannedTable:
        stated = draft.stated
        table, columns = stated.table, stated.columns
        omissions = self._omissions(draft)
        questions = [*self._requirements(stated), *omissions.questions(stakes)]
        warnings = list(omissions.warnings(stakes))
        is_dated_early = is_first_day(columns.roles.get("date", "")) or is_admission(
            columns.roles.get("fallback_date", "")
        )
        if is_dated_early and draft.layout == PLAIN:
            warnings.append(
                f"{table.name} dates its codes by admission. A stay's diagnoses are known only at discharge, so one "
                "that spans the index date leaks them. Give the discharge date with --date-column."
            )
        used = set(columns.used())
        return PlannedTable(
            file=table.name,
            use=stated.use,
            roles=dict(columns.roles),
            codes=tuple(
                PlannedCodes.model_validate(dict(zip(PlannedCodes.model_fields, c, strict=True))) for c in columns.codes
            ),
            drop_status=columns.dropped,
            layout=draft.layout,
            drawn_on=tuple(name for name in stated.drawn_on if name not in used),
            unused=tuple(name for name in table.header if name not in used and name not in stated.drawn_on),
            notes=(stated.note,) if stated.note else (),
            warnings=tuple(warnings),
            questions=tuple(questions),
        )
