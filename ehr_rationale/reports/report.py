"""What the validation report holds, and its summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from ehr_rationale.evaluation.scored import Scored
from ehr_rationale.model.cautions import FAILED_AUDIT, NO_BETTER_THAN_CHANCE
from ehr_rationale.observer import counted
from ehr_rationale.privacy import floored_flow
from ehr_rationale.reports import characteristics, driver_tables, evaluation_tables, model_notes, tables
from ehr_rationale.reports.author import open_items
from ehr_rationale.reports.charts import performance_charts, value_chart
from ehr_rationale.reports.html import render
from ehr_rationale.reports.methods import Methods
from ehr_rationale.reports.page import PatientPage
from ehr_rationale.reports.service import recalibration_lines
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.value_curves import value_curves
from ehr_rationale.reports.verdicts import audit_verdict
from ehr_rationale.reports.wording import figure, percent, risk_of
from ehr_rationale.rivals.names import TREES
from ehr_rationale.runs.run import Run
from ehr_rationale.settings import resolve
from ehr_rationale.settings.scope import idle_settings
from ehr_rationale.study.cohort import Cohort

TOP_DRIVERS = 20


@dataclass(frozen=True)
class Report:
    run: Run
    scored: Scored
    figures: Figures  # as `evaluate` gives them
    drivers: list[Figures]
    pages: list[PatientPage]
    min_count: int
    has_trained_patients: bool  # among those scored

    def to_html(self) -> str:
        settings, methods = self.run.card.settings, Methods(self.run, self.scored, self._study_size)
        return render(
            "report.html",
            report=self,
            evaluation_tables=evaluation_tables,
            model_notes=model_notes,
            figures=self.figures,
            methods=methods.items(),
            open_items=open_items(settings.design),
        )

    @property
    def title(self) -> str:
        kind = "external validation" if self.scored.is_external else "validation report"
        return f"Risk of {risk_of(self.run.card.settings)}: {kind}"

    @property
    def _can_count_cases(self) -> bool:
        return evaluation_tables.can_count_cases(self.figures)

    @property
    def headline(self) -> str:
        return (
            f"AUC {figure(self.figures['auc'], self.figures['auc_interval'])} on {evaluation_tables.who(self.figures)}"
        )

    def summary(self) -> Iterator[str]:
        figures, calibration = self.figures, self.figures["calibration"]
        yield figures["verdict"]
        if (trees := figures["baselines"].get(TREES)) and figures["best_rival"] != TREES:
            lead = figure(trees["difference"], trees["difference_interval"], "+z.3f")
            yield f"Against LightGBM on the whole record, the AUC difference is {lead}."
        if self._can_count_cases:
            yield (
                f"The mean risk is {calibration['mean_risk']:.1%} against {calibration['observed_rate']:.1%} observed, "
                f"and the calibration slope is {figure(calibration['slope'], spec='.2f')} (1 is perfect)."
            )
        yield from model_notes.pages(self.run, figures)
        if self.drivers:
            confirmed = [row for row in self.drivers if row["confirmed"]]
            carried = sum(row["shown"] for row in confirmed) / self._reasons_shown
            tested = sum(row["q_value"] is not None for row in self.drivers)
            yield (
                f"Of {counted(len(self.drivers), 'driver')}, {tested:,} could be tested, and {len(confirmed):,} were "
                f"confirmed. Those give {percent(carried)} of the reasons."
            )
        if dropped := figures["dropped"]:
            yield f"The model never reads {counted(len(dropped), 'fact')} whose effect differed between sites."
        if not self._failed_audit:
            yield audit_verdict(figures) or ""
        yield from evaluation_tables.inequities(figures)
        yield from self._study_size

    @property
    def _study_size(self) -> list[str]:
        # Where any split's cases are hidden, training's count would give them away.
        return list(model_notes.study_size(self.figures, may_count=False))

    @property
    def _reasons_shown(self) -> int:
        scores = self.scored.scores.lazy() if self.scored.is_external else self.run.predictions()
        return int(scores.select(pl.col("rationale").list.len().sum()).collect().item())

    @property
    def _failed_audit(self) -> bool:
        return bool((self.figures.get("faithfulness", {}).get("smuggling") or {}).get("fires"))

    @property
    def warnings(self) -> list[str]:
        leaks, interval = self.figures.get("leaks", {}), self.figures["auc_interval"]
        beats_chance = self.run.card.outcome.beats_chance
        applies = {
            NO_BETTER_THAN_CHANCE: not beats_chance,
            "On these patients the model is not clearly better than chance.": (
                beats_chance and interval and interval[0] <= 0.5
            ),
            "This model was trained in spite of a leak. See the leak audit.": leaks.get("flagrant"),
            "The outcome may have leaked into the histories. See the leak audit.": leaks.get("doubtful"),
            audit_verdict(self.figures) or "": self._failed_audit,
            FAILED_AUDIT: self.run.card.failed_audit and not self._failed_audit,
            "Some of these patients were used in training, which flatters the figures.": self.has_trained_patients,
            f"With under {self.min_count} cases or controls, the figures say little, and curves would reveal them.": (
                not self._can_count_cases
            ),
        }
        return [warning for warning, is_true in applies.items() if is_true]

    def charts(self) -> dict[str, str]:
        return performance_charts(self.scored, self.min_count) if self._can_count_cases else {}

    def value_charts(self) -> list[tuple[str, str]]:
        curves = value_curves(self.scored, self.run.tokenizer, self.drivers, self.min_count)
        return [(curve.title, value_chart(curve)) for curve in curves] if self._can_count_cases else []

    @property
    def _cohort(self) -> Cohort:
        return self.scored.cohort if self.scored.is_external else self.run.cohort

    @cached_property
    def _own_people(self) -> pl.DataFrame:
        return characteristics.people_of(self.run.scores().drop("rationale").collect(), self.run.card.settings.design)

    def participants(self) -> Iterator[Table]:
        yield tables.flow(floored_flow(self._cohort.flow, self.min_count))
        if not self.scored.is_external:
            yield characteristics.by_split(self._own_people, self.min_count)
            yield characteristics.cases_against_controls(self._own_people, self._cohort.groups, self.min_count)
            return
        people = characteristics.people_of(self.scored.scores, self.run.card.settings.design)
        people = people.with_columns(split=None)
        yield characteristics.cases_against_controls(people, self._cohort.groups, self.min_count)
        if self.run.is_whole:
            yield characteristics.against_training(self._own_people, people, self.min_count)
        shift = evaluation_tables.shift(self.figures)
        yield shift if self._can_count_cases else shift._replace(rows=shift.rows[1:])

    @property
    def driver_table(self) -> Table:
        table = driver_tables.drivers(self.drivers[:TOP_DRIVERS], self.min_count)
        is_cut = len(self.drivers) > TOP_DRIVERS
        return table._replace(title=f"The {TOP_DRIVERS} strongest drivers of risk") if is_cut else table

    def performance(self) -> Iterator[Table]:
        yield evaluation_tables.discrimination(self.figures)
        # Each of the others has a rate from which the cases could be counted.
        if self._can_count_cases:
            yield evaluation_tables.calibration(self.figures)
            yield evaluation_tables.deciles(self.figures)
            yield evaluation_tables.thresholds(self.figures)
            yield evaluation_tables.subgroups(self.figures)
            yield evaluation_tables.observed_against_expected(self.figures)
            yield evaluation_tables.sensitivities(self.figures)

    @property
    def updating(self) -> str:
        done = self.run.card.recalibration
        if done is None:
            return "None was done."
        if min(done.cases, done.controls) < self.min_count:
            return "The model was recalibrated on too few cases or controls to count here, which is not enough."
        return " ".join(recalibration_lines(done))

    def settings(self) -> Iterator[tuple[str, str]]:
        """Those that are not the defaults. The reading plan is left out, since it quotes the files."""
        own, usual = self.run.card.settings.flat(), resolve({}).flat()
        hidden = {"plan", "definitions", "time_to_event", *idle_settings(self.run.card.settings.training, text=False)}
        chosen = {name: value for name, value in own.items() if value != usual[name] and name not in hidden}
        for section, values in {"Settings other than the defaults": chosen, "Versions": self.run.card.versions}.items():
            texts = {name: ", ".join(map(str, v)) if isinstance(v, tuple | list) else v for name, v in values.items()}
            yield section, "; ".join(f"{name} = {text}" for name, text in texts.items()) or "None."
