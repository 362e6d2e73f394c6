"""What the worklist, `monitor` and `recalibrate` say."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from ehr_rationale.monitoring.drift import TOPICS
from ehr_rationale.observer import counted
from ehr_rationale.reports.reasons import Reason
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import FOOTER, percent
from ehr_rationale.risk.recalibration import ENOUGH_CASES, Recalibration

FINDINGS_SHOWN = 5  # of each topic


def worklist_reason(predicted: Mapping[str, Any]) -> str:
    """`urea 68 mg/dL and rising; typical 14`."""
    reason = Reason(**predicted)
    typical = [detail for detail in reason.readings.details if detail.startswith("typical")] if reason.readings else []
    return "; ".join([reason.line, *typical])


def worklist(found: list[Figures]) -> Table:
    rows, is_since = [], any("earlier_risk" in row for row in found)
    has_dates = len({row["index_date"] for row in found}) > 1
    for row in found:
        reasons = [text for name, text in row.items() if name.startswith("reason") and text]
        cells = [*[str(row["index_date"])] * has_dates, percent(row["risk"])]
        if is_since:
            is_new = row["earlier_risk"] is None
            cells.append("new" if is_new else percent(row["earlier_risk"]))
            news = [f"New: {fact}" for fact in row["new_facts"]] or ["No new fact raises the risk"] * (not is_new)
            reasons = news + [reason for reason in reasons if reason not in row["new_facts"]]
        first, *others = (reasons or ["No code raises the risk"]) + ["Too little history"] * row["thin_history"]
        rows += [[row["patient_id"], *cells, first], *(["", *[""] * len(cells), reason] for reason in others)]
    header = ["Patient", *["As of"] * has_dates, "Risk", *["Before"] * is_since, "Top reasons"]
    return Table(
        "Patients newly at high risk" if is_since else "Patients at highest risk", header, rows, FOOTER, len(header)
    )


def _consequence(finding: Figures) -> str:
    change = finding["risk_change"]
    if change is None or finding["topic"] == "risk":
        return ""
    if abs(change) < 0.0005:
        return " No effect on the mean risk."
    return f" Mean risk {change * 100:+.1f} points."


def drift_lines(found: Figures) -> Iterator[str]:
    """The verdict, and then its grounds."""
    patients = counted(found["patients"], "patient")
    yield f"Drift in {patients}." if found["drifted"] else f"No drift in {patients}."
    yield f"Mean risk {percent(found['mean_risk'])}, against {percent(found['training_mean_risk'])} in training."
    if not found["drifted"]:
        yield f"Compared: {', '.join(TOPICS[topic].lower() for topic in found['checked'])}."
    for topic, group in groupby(found["findings"], key=lambda finding: finding["topic"]):
        findings = list(group)
        yield ""
        yield TOPICS[topic]
        yield from (f"- {finding['message']}{_consequence(finding)}" for finding in findings[:FINDINGS_SHOWN])
        if len(findings) > FINDINGS_SHOWN:
            yield f"- And {len(findings) - FINDINGS_SHOWN} more, which --json lists."


def recalibration_lines(done: Recalibration) -> Iterator[str]:
    verdict = "enough" if done.enough_cases else f"not enough ({ENOUGH_CASES} of each are needed)"
    yield f"Recalibrated on {counted(done.cases, 'case')} and {counted(done.controls, 'control')}: {verdict}."
    interval = f" (95% interval {' to '.join(map(percent, done.rate_interval))})" if done.rate_interval else ""
    yield (
        f"The mean risk was {percent(done.mean_risk_before)}. It is now the local rate, "
        f"{percent(done.observed_rate)}{interval}."
    )
    changed = f"multiplied by {done.slope:.2f} and " if done.fits_slope else ""
    yield f"The log odds are {changed}moved by {done.intercept:+.2f}. Patients keep their order and their reasons."
    if done.held_out:
        yield f"{counted(done.held_out, 'patient')} were held out, and are the new run's test split."
    else:
        yield "Nobody could be spared for a test split. Check the new run on later patients with `evaluate --cohort`."
