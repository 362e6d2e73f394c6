"""What `monitor` and `recalibrate` say."""

from collections.abc import Iterator
from itertools import groupby

from ehr_rationale.monitoring.drift import TOPICS
from ehr_rationale.observer import counted
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import percent
from ehr_rationale.risk.recalibration import ENOUGH_CASES, Recalibration

FINDINGS_SHOWN = 5  # of each topic
COURSES_SHOWN = 10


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


def courses(found: Figures) -> Table:
    rows = [
        [one["pattern"], f"{one['patients']:,}", percent(one["share"]), percent(one["training_share"])]
        for one in found["courses"][:COURSES_SHOWN]
    ]
    note = "The commonest are shown, and --json lists them all." if len(found["courses"]) > COURSES_SHOWN else ""
    return Table("Courses among the reasons", ["", "Patients", "Share", "In training"], rows, note)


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
