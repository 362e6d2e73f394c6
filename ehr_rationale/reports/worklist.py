"""A worklist in words: as a frame, a terminal table, a spreadsheet and a page."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import TYPE_CHECKING

import polars as pl

from ehr_rationale.model.card import Card
from ehr_rationale.model.cautions import cautions
from ehr_rationale.monitoring.earlier import Reason, new_facts
from ehr_rationale.reports.breakdown import reason_lines
from ehr_rationale.reports.readings import amount
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import FOOTER, percent, printable, risk_of

if TYPE_CHECKING:
    from ehr_rationale.reports.page import PatientPage

REASONS = 3
_REASON_COLUMNS = [f"reason_{number + 1}" for number in range(REASONS)]
_WORDS = pl.List(pl.String)


def _worded(rationale: list[Reason]) -> list[str]:
    """`urea 68 mg/dL and rising; typical 14`."""
    measured = (reason for reason in rationale if reason["typical"] is not None and not reason["course"])
    typical = {line: f"; typical {amount(one['typical'])}" for one in measured for line in reason_lines([one])}
    return [line + typical.get(line, "") for line in reason_lines(rationale)[:REASONS]]


def title(is_since: bool) -> str:
    return "Patients newly at high risk" if is_since else "Patients at highest risk"


def reasons_of(row: Figures) -> list[str]:
    """What is new comes first."""
    news = row.get("new_facts") or []
    reasons = [row[name] for name in _REASON_COLUMNS if row[name] and row[name] not in news]
    if row.get("earlier_risk") is None:
        return [*news, *reasons] or ["No fact raises the risk"]
    return ([f"New: {fact}" for fact in news] or ["No new fact raises the risk"]) + reasons


def _moment(index_date: object) -> str:
    return "" if index_date is None else str(index_date)[:16]


def _before(row: Figures) -> str:
    return "new" if row["earlier_risk"] is None else percent(row["earlier_risk"])


def table(found: list[Figures]) -> Table:
    rows, is_since = [], any("earlier_risk" in row for row in found)
    has_dates = len({row["index_date"] for row in found}) > 1
    for row in found:
        cells = [*[_moment(row["index_date"])] * has_dates, percent(row["risk"]), *([_before(row)] if is_since else [])]
        first, *others = reasons_of(row) + ["Too little history"] * row["thin_history"]
        rows += [[row["patient_id"], *cells, first], *(["", *[""] * len(cells), reason] for reason in others)]
    header = ["Patient", *["As of"] * has_dates, "Risk", *["Before"] * is_since, "Top reasons"]
    as_of = "" if has_dates or found[0]["index_date"] is None else f", as of {_moment(found[0]['index_date'])}"
    return Table(title(is_since) + as_of, header, rows, FOOTER, len(header))


@dataclass(frozen=True)
class Worklist:
    card: Card
    rows: pl.DataFrame  # `predict`'s, highest first, with `age` and `sex`
    is_since: bool  # then they also have `earlier_risk` and `earlier_rationale`

    @cached_property
    def _described(self) -> pl.DataFrame:
        rationales = self.rows["rationale"].to_list()
        lines = pl.Series([*map(_worded, rationales)], dtype=_WORDS)
        reasons = {name: lines.list.get(number, null_on_oob=True) for number, name in enumerate(_REASON_COLUMNS)}
        listed = self.rows.select("patient_id", "index_date", "risk", **reasons, thin_history="thin_history")
        if self.is_since:
            news = map(new_facts, rationales, self.rows["earlier_rationale"].to_list())
            worded = pl.Series([*map(_worded, news)], dtype=_WORDS)
            listed = listed.with_columns(self.rows["earlier_risk"], new_facts=worded)
        return listed.hstack(self.rows.select("caution", "age", "sex")).with_row_index("rank", 1)

    def frame(self) -> pl.DataFrame:
        return self._described.drop("age", "sex")

    def notes(self) -> list[str]:
        """The title, and what holds for the whole list."""
        heading = f"{title(self.is_since)}: {printable(risk_of(self.card.settings))}"
        return [heading, *cautions(self.card), FOOTER]

    def _caution(self, row: Figures) -> str | None:
        """The patient's own."""
        return (row["caution"] or "").removeprefix(" ".join(cautions(self.card))).strip() or None

    def sheet(self) -> pl.DataFrame:
        """Columns that nobody has are left out."""
        rows = self._described.to_dicts()
        reasons = pl.Series([reasons_of(row)[:REASONS] for row in rows], dtype=_WORDS)
        risks = {"Risk": "risk"} | ({"Risk before": "earlier_risk"} if self.is_since else {})
        sheet = self._described.select(
            Rank="rank",
            Patient="patient_id",
            Age=pl.col("age").floor().cast(pl.Int32),
            Sex="sex",
            **{"As of": "index_date"},
            **{heading: _rounded(pl.col(name)) for heading, name in risks.items()},
            **{f"Reason {number + 1}": reasons.list.get(number, null_on_oob=True) for number in range(REASONS)},
            Caution=pl.Series([*map(self._caution, rows)], dtype=pl.String),
        )
        return sheet.select(column for column in sheet if column.count() or sheet.is_empty())

    def to_html(self, pages: Mapping[str, "PatientPage"]) -> str:
        from ehr_rationale.reports.html import render

        script = (files("ehr_rationale.reports") / "templates" / "worklist.js").read_text(encoding="utf-8")
        rows = [
            row | {"reasons": reasons_of(row), "as_of": _moment(row["index_date"]), "caution": self._caution(row)}
            for row in self._described.to_dicts()
        ]
        return render(
            "worklist.html",
            notes=self.notes(),
            rows=rows,
            has={column.name for column in self._described if column.count()},
            pages=pages,
            script=script,
            # The page's policy lets this one script run, and no other.
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )


def _rounded(risk: pl.Expr) -> pl.Expr:
    """As a page gives it: to a tenth of a point under 10%, and never certain."""
    return pl.when(risk < 0.0995).then(risk.round(3)).otherwise(risk.round(2).clip(upper_bound=0.99))
