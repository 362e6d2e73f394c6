"""The tables of `evaluate`, which the terminal and the report both show."""

import math
import statistics
from collections.abc import Iterator

from ehr_rationale.evaluation.scored import EXTERNAL, FOLDS
from ehr_rationale.observer import counted
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.verdicts import audit_verdict
from ehr_rationale.reports.wording import figure, percent
from ehr_rationale.rivals.names import IN_A_SENTENCE, NAMES

_WHO = {"train": "training", "val": "validation", "test": "test", EXTERNAL: "external", FOLDS: "cross-validated"}
_FLATTERED = {
    "train": "The model was fitted to these patients, which flatters it.",
    "val": "These patients chose the model's settings and the rivals', which flatters both.",
}
_SITE = "site"
_FAIR_RATIO = 1.1


def can_count_cases(figures: Figures) -> bool:
    return bool(min(figures["case_patients"], figures["control_patients"]) >= figures["min_count"])


def who(figures: Figures) -> str:
    details = [f"{figures['examples']:,} index dates"] if figures["examples"] > figures["patients"] else []
    if can_count_cases(figures):
        details.append(counted(figures["cases"], "case"))
    if figures["censored"] >= figures["min_count"]:
        details.append(f"{figures['censored']:,} left early")
    people = counted(figures["patients"], f"{_WHO[figures['split']]} patient")
    return people + (f" ({', '.join(details)})" if details else "")


def discrimination(figures: Figures) -> Table:
    models = {"Model": figures} | {NAMES[name]: values for name, values in figures["baselines"].items()}
    rows = [
        [name, figure(m["auc"], m["auc_interval"]), figure(m["auprc"], m["auprc_interval"])]
        for name, m in models.items()
    ]
    notes = [figures["verdict"], _FLATTERED.get(figures["split"])]
    if figures["censored"]:
        notes.append("Those whose outcome was seen are weighted to stand for those who left.")
    if not can_count_cases(figures):
        notes.append(f"With under {figures['min_count']} cases or controls, these figures say little.")
    header = ["", "AUC (95% interval)", "AUPRC (95% interval)"]
    return Table(f"Accuracy on {who(figures)}", header, rows, " ".join(filter(None, notes)))


def calibration(figures: Figures) -> Table:
    found = figures["calibration"]
    row = [
        figure(found["slope"], spec=".2f"),
        figure(found["intercept"], spec="+.2f"),
        figure(found["brier"], spec=".4f"),
        figure(found["mean_risk"], spec=".1%"),
        figure(found["observed_rate"], spec=".1%") if can_count_cases(figures) else "hidden",
    ]
    note = "A slope of 1 and an intercept of 0 are perfect."
    if figures["prevalence"]:
        note += f" Patients are weighted to a prevalence of {percent(figures['prevalence'])}."
    return Table("Calibration", ["Slope", "Intercept", "Brier score", "Mean risk", "Observed rate"], [row], note, 0)


def deciles(figures: Figures) -> Table:
    """With follow-up times only."""
    rows = [
        [str(number), *(figure(row[name], spec=".1%") for name in ("risk", "observed", "aalen_johansen"))]
        for number, row in enumerate(figures["deciles"], 1)
    ]
    is_known = [row["aalen_johansen"] is not None for row in figures["deciles"]]
    rows = rows if any(is_known) and can_count_cases(figures) else []
    note = "Tenths with few cases are joined. Aalen-Johansen is Kaplan-Meier with death as a competing event."
    if not all(is_known):
        note += " It is missing where nobody was followed to the horizon, and there the weighted rate says little."
    return Table(
        "Calibration by group of risk", ["Group", "Mean risk", "Weighted rate", "Aalen-Johansen"], rows, note, 0
    )


def _singles_out(row: Figures, patients: int, min_count: int) -> bool:
    """So few are flagged, or not flagged, that the row would tell their outcomes."""
    flagged = row["flagged"] or 0
    return 0 < round(min(flagged, 1 - flagged) * patients) < min_count


def thresholds(figures: Figures) -> Table:
    shares = ("threshold", "flagged", "specificity", "sensitivity", "ppv")
    rows = [
        [*(percent(row[name]) for name in shares), f"{100 * row['net_benefit']:z.1f}"]
        for row in figures["thresholds"]
        if can_count_cases(figures) and not _singles_out(row, figures["patients"], figures["min_count"])
    ]
    header = ["Risk from", "Flagged", "Specificity", "Sensitivity", "PPV", "Net benefit"]
    note = "Net benefit is true cases found per 100 patients, less weighted false alarms."
    return Table("Flagging patients", header, rows, note, 0)


def _against_rival(figures: Figures, group: Figures) -> list[str]:
    lead = group["baselines"].get(figures["best_rival"], {}).get("difference")
    auc = "too few" if group["hidden"] else figure(group["auc"], group["auc_interval"], ".2f")
    return [auc, figure(lead, spec="+.3f"), figure(group["calibration"]["slope"], spec=".2f")]


def _group_note(figures: Figures) -> str:
    lead = f"Lead is the AUC over {IN_A_SENTENCE[figures['best_rival']]}. " if figures["best_rival"] else ""
    return f"{lead}Figures that would reveal a count under {figures['min_count']} are left out."


def _named(group: Figures) -> str:
    return f"{group['group']} {group['value']}"


def subgroups(figures: Figures) -> Table:
    rows = [[_named(g), *_against_rival(figures, g)] for g in figures["subgroups"] if g["group"] != _SITE]
    return Table("Accuracy by group", ["", "AUC (95% interval)", "Lead", "Slope"], rows, _group_note(figures))


def _estimate(found: Figures | None, spec: str, scale: int = 1) -> str:
    if found is None:
        return ""
    return figure(scale * found["value"], [scale * found["low"], scale * found["high"]], spec)


def _judged(figures: Figures) -> dict[str, Figures]:
    groups = (group for group in figures["subgroups"] if group["equity"] and group["group"] != _SITE)
    return {_named(group) + " and small groups" * group["equity"]["is_pooled"]: group["equity"] for group in groups}


def observed_against_expected(figures: Figures) -> Table:
    rows = [
        [
            name,
            f"{g['patients']:,}",
            percent(g["observed_rate"]),
            percent(g["expected_rate"]),
            _estimate(g["observed_to_expected"], ".2f"),
        ]
        for name, g in _judged(figures).items()
    ]
    note = "Expected is the group's mean risk. A ratio above 1 means that the model understates the group's risk."
    return Table(
        "Observed against expected, by group",
        ["", "Patients", "Observed", "Expected", "Ratio (95% interval)"],
        rows,
        note,
    )


def sensitivities(figures: Figures) -> Table:
    groups = _judged(figures)
    rows = [
        [name, _estimate(g["sensitivity"], ".0f", 100), _estimate(g["sensitivity_gap"], "+z.0f", 100)]
        for name, g in groups.items()
    ]
    lowest = next((percent(group["threshold"]) for group in groups.values()), "")
    note = (
        f"Sensitivity is the share of a group's cases whose risk is {lowest} or more. The gap is from all other "
        "patients' sensitivity. A group at lower risk has fewer cases flagged even when its risks are right."
    )
    return Table("Cases found, by group", ["", "Sensitivity, % (95% interval)", "Gap, points"], rows, note)


def inequities(figures: Figures) -> Iterator[str]:
    """Groups whose risks are clearly off, and by enough to matter."""
    for name, group in _judged(figures).items():
        ratio = group["observed_to_expected"]
        if ratio["low"] > _FAIR_RATIO or ratio["high"] < 1 / _FAIR_RATIO:
            observed, expected = percent(group["observed_rate"]), percent(group["expected_rate"])
            yield f"In the group {name}, {observed} had the outcome where the model expected {expected}."


def _by_part(title: str, figures: Figures, parts: list[Figures], note: str = "") -> Table:
    rows = [
        [
            part["value"],
            f"{part['patients']:,}",
            *_against_rival(figures, part),
            *(percent(part["calibration"][name]) for name in ("mean_risk", "observed_rate")),
        ]
        for part in parts
    ]
    header = ["", "Patients", "AUC (95% interval)", "Lead", "Slope", "Mean risk", "Observed"]
    return Table(title, header, rows, f"{note} {_group_note(figures)}".strip())


def sites(figures: Figures) -> Table:
    return _by_part("By site", figures, [group for group in figures["subgroups"] if group["group"] == _SITE])


def folds(figures: Figures) -> Table:
    aucs = [fold["auc"] for fold in figures["folds"] if fold["auc"] is not None]
    note = f"Their mean AUC is {statistics.fmean(aucs):.3f}; the other tables pool the folds." if aucs else ""
    return _by_part(f"Folds by {figures.get('folds_by')}", figures, figures["folds"], note)


def dropped(figures: Figures) -> Table:
    def at_sites(effects: dict[str, float | None]) -> str:
        known = {site: math.exp(effect) for site, effect in effects.items() if effect is not None}
        return "; ".join(f"{site}: {ratio:.1f}" for site, ratio in known.items())

    rows = [[f"{fact['code']} {fact['description']}", at_sites(fact["effects"])] for fact in figures["dropped"]]
    note = "The model never reads these. A site with too few patients who have one is not named."
    return Table("Dropped, because the effect differs between sites", ["", "Odds ratio at each site"], rows, note, 2)


def rationales(figures: Figures) -> Table:
    found, audit = figures["rationales"], figures.get("faithfulness", {})
    rows = [
        ["Facts shown, mean", f"{found['mean_codes']:.2f} of {found['mean_history_codes']:.1f}"],
        ["Empty rationales", percent(found["empty_share"])],
        ["Log OCPNS (per patient)", f"{found['log_ocpns']:.1f} ({figure(found['log_ocpns_per_patient'])})"],
    ]
    names = {
        "comprehensiveness": "Comprehensiveness",
        "sufficiency": "Sufficiency (nearer 0 is better)",
        "risk_moved_without": "Risk moves without the rationale, mean",
        "random_rationale_auc": "AUC of random codes, as many",
        "size_alone_auc": "AUC of the rationale's size alone",
    }
    rows += [[name, figure(audit[key])] for key, name in names.items() if key in audit]
    if marks := audit.get("marks"):
        rows.append([f"F1 against the marks of {marks['examples']:,} patients", figure(marks["micro_f1"])])
    smuggling = audit.get("smuggling")
    if smuggling:
        if smuggling["auditor_whole_auc"] is not None:
            rows.append(["The auditor's AUC on whole histories", figure(smuggling["auditor_whole_auc"])])
        rows.append(["The auditor's AUC on the rationales", figure(smuggling["auditor_auc"])])
        rows.append(["The model's lead over that", figure(smuggling["gap"], smuggling["gap_interval"], "+.3f")])
    return Table("Rationales", ["", ""], rows, audit_verdict(figures) or "")


def by_size(figures: Figures) -> Table:
    rows = [
        [str(r["most_codes"]), f"{r['mean_codes']:.2f}", figure(r["auc"])]
        for r in figures.get("faithfulness", {}).get("by_size", [])
    ]
    return Table("Accuracy against rationale size", ["At most", "Mean codes", "AUC"], rows, text_columns=0)


def necessity(figures: Figures, most: int = 10) -> Table:
    rows = [
        [r["code"], r["description"], f"{r['patients']:,}", f"{r['cpns']:+.3f}"]
        for r in figures["rationales"]["cpns"][:most]
    ]
    note = "CPNS is what a code adds to the model's probability of the true label. It is no proof of cause."
    return Table("CPNS of the codes shown most", ["Code", "Description", "Patients", "CPNS"], rows, note, 2)


def leaks(figures: Figures) -> Table:
    audit = figures["leaks"]
    rows = [[f"From the {name} alone", figure(value)] for name, value in audit["shape_auc"].items()]
    rows += [
        [
            f"Regression without the last {row['gap']} days" if row["gap"] else "Regression on the whole history",
            figure(row["auc"]),
        ]
        for row in audit["gap_auc"]
    ]
    findings = [f"LEAK, overridden: {text}" for text in audit["flagrant"]] + [
        f"Possible leak: {text}" for text in audit["doubtful"]
    ]
    return Table(
        "Leak audit, on training and validation patients", ["", "AUC"], rows, " ".join(findings) or "No leak was found."
    )


def shift(figures: Figures) -> Table:
    found = figures["shift"]
    rows = [
        ["Outcome rate", percent(found["base_rate_trained"]), percent(found["base_rate_here"])],
        [
            "Codes per patient",
            *(figure(found.get(f"codes_per_patient_{side}"), spec=".1f") for side in ("trained", "here")),
        ],
        ["Codes unseen or rare in training", "", percent(found["unseen_share"])],
        *(
            [
                f"{r['code']} {r['description']}",
                *("few" if r[side] is None else percent(r[side]) for side in ("trained", "here")),
            ]
            for r in found.get("codes", [])
        ),
    ]
    header = ["", "Training", "Here"]
    if "codes" not in found:
        return Table("How this cohort differs", header, rows, "For what else moved, run `ehr-rat monitor` on it.")
    return Table("How this cohort differs, and the codes that moved most", header, rows)


def evaluation(figures: Figures) -> Iterator[Table]:
    overall = (discrimination, folds, calibration, deciles, thresholds)
    by_group = (subgroups, observed_against_expected, sensitivities, sites, dropped)
    yield from (table(figures) for table in (*overall, *by_group, rationales, by_size, necessity))
    yield from (table(figures) for name, table in (("leaks", leaks), ("shift", shift)) if name in figures)


def text_evaluation(figures: Figures) -> Table:
    names = {
        "accuracy": "Accuracy",
        "macro_f1": "Macro F1",
        "token_precision": "Token precision",
        "token_recall": "Token recall",
        "token_f1": "Token F1",
        "token_micro_f1": "Token F1, pooled",
        "iou_f1": "IOU F1",
        "auprc": "AUPRC",
        "average_precision": "Average precision",
        "comprehensiveness": "Comprehensiveness",
        "sufficiency": "Sufficiency",
        "aopc_comprehensiveness": "AOPC comprehensiveness",
        "aopc_sufficiency": "AOPC sufficiency",
    }
    columns = [figures, figures.get("select_everything", {}), figures.get("tfidf", {})]
    rows = [
        [name, *(figure(c[key]) if key in c else "" for c in columns)] for key, name in names.items() if key in figures
    ]
    rows.append(["Words selected", f"{figures['rationale_length']:.0f}", f"{figures['document_length']:.0f}", ""])
    return Table(f"Results on {figures['examples']:,} documents", ["", "Model", "Select everything", "TF-IDF"], rows)
