"""The tables of `evaluate`, `drivers` and `compare`, which the terminal and the HTML report both show."""

from collections.abc import Iterator

from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import MISSING, figure, percent


def discrimination(figures: Figures) -> Table:
    names = {"regression": "Logistic regression", "code_count": "Number of codes alone"}
    models = {"Model": figures} | {names[name]: values for name, values in figures["baselines"].items()}
    rows = [
        [name, figure(m["auc"], m["auc_interval"]), figure(m["auprc"], m["auprc_interval"])]
        for name, m in models.items()
    ]
    kind = "external" if "shift" in figures else "test"
    title = f"Accuracy on {figures['examples']:,} {kind} patients ({figures['cases']:,} cases)"
    return Table(title, ["", "AUC (95% interval)", "AUPRC (95% interval)"], rows, figures["verdict"] or "")


def calibration(figures: Figures) -> Table:
    found = figures["calibration"]
    row = [
        figure(found["slope"], spec=".2f"),
        figure(found["intercept"], spec="+.2f"),
        figure(found["brier"], spec=".4f"),
    ]
    note = "A slope of 1 and an intercept of 0 are perfect."
    if figures["prevalence"]:
        note += f" Patients are weighted to a prevalence of {percent(figures['prevalence'])}."
    header = ["Slope", "Intercept", "Brier score", "Mean risk", "Observed rate"]
    return Table("Calibration", header, [[*row, f"{found['mean_risk']:.1%}", f"{found['observed_rate']:.1%}"]], note, 0)


def _threshold_cells(row: Figures) -> list[str]:
    return [*(percent(row[name]) for name in ("sensitivity", "ppv")), figure(100 * row["net_benefit"], spec=".1f")]


def thresholds(figures: Figures) -> Table:
    rows = [
        [percent(row["threshold"]), percent(row["flagged"]), percent(row["specificity"]), *_threshold_cells(row)]
        for row in figures["thresholds"]
    ]
    header = ["Risk from", "Flagged", "Specificity", "Sensitivity", "PPV", "Net benefit"]
    return Table(
        "Flagging patients",
        header,
        rows,
        "Net benefit is true cases found per 100 patients, less weighted false alarms.",
        0,
    )


def subgroups(figures: Figures, min_count: int = 0) -> Table:
    rows, middle = [], (len(figures["thresholds"]) - 1) // 2
    for group in figures["subgroups"]:
        name = f"{group['group']} {group['value']}"
        if min(group["cases"], group["examples"] - group["cases"]) < min_count:
            rows.append([name, "too few", *[""] * 5])
            continue
        gap = group["baselines"].get("regression", {}).get("difference")
        cells = [
            figure(group["auc"], group["auc_interval"], ".2f"),
            figure(gap, spec="+.3f"),
            figure(group["calibration"]["slope"], spec=".2f"),
        ]
        rows.append([name, *cells, *_threshold_cells(group["thresholds"][middle])])
    note = f"The last three are for flagging risks from {percent(figures['thresholds'][middle]['threshold'])}."
    return Table(
        "By subgroup", ["", "AUC (95% interval)", "Over regr.", "Slope", "Sens.", "PPV", "Net benefit"], rows, note
    )


def rationales(figures: Figures) -> Table:
    found, audit = figures["rationales"], figures.get("faithfulness", {})
    rows = [
        ["Codes shown, mean", f"{found['mean_codes']:.2f} of {found['mean_history_codes']:.1f}"],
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
        rows.append(["AUC of an independent model on them", figure(smuggling["auditor_auc"])])
        rows.append(["The predictor's lead over it", figure(smuggling["gap"], smuggling["gap_interval"], "+.3f")])
    return Table("Rationales", ["", ""], rows, audit_verdict(figures) or "")


def audit_verdict(figures: Figures) -> str | None:
    smuggling = figures.get("faithfulness", {}).get("smuggling")
    if not smuggling or smuggling["gap"] is None:
        return None
    if smuggling["fires"]:
        return "AUDIT FAILED: the selector may be signalling the label by its choice. Do not read the codes as reasons."
    return "Audit passed: an independent model reads these rationales about as well."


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
    return Table("CPNS of the codes shown most", ["Code", "Description", "Shown", "CPNS"], rows, note, 2)


def leaks(figures: Figures) -> Table:
    audit = figures["leaks"]
    rows = [[f"From the {name} alone", figure(value)] for name, value in audit["shape_auc"].items()]
    rows += [
        [
            f"Regression without the last {row['gap']} days" if row["gap"] else "Regression on everything",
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
        ["Codes unseen in training", "", percent(found["unseen_share"])],
        *(
            [f"{r['code']} {r['description']}", percent(r["trained"]), percent(r["here"])]
            for r in found.get("codes", [])
        ),
    ]
    return Table("How this cohort differs, and the codes that moved most", ["", "Training", "Here"], rows)


def evaluation(figures: Figures) -> Iterator[Table]:
    yield from (
        table(figures) for table in (discrimination, calibration, thresholds, subgroups, rationales, by_size, necessity)
    )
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


def drivers(found: list[Figures], min_count: int) -> Table:
    rows = [
        [
            row["code"],
            row["description"] + "".join(f" [likely proxy: {proxy['code']}]" for proxy in row["proxies"]),
            percent(row["share"]),
            figure(
                100 * row["effect"], row["effect_low"] and [100 * row["effect_low"], 100 * row["effect_high"]], "+.1f"
            ),
            "hidden" if row["cases"] is None else f"{row['cases']:,} / {row['controls']:,}",
            MISSING if row["days_before"] is None else f"{row['days_before']:.0f}",
        ]
        for row in found
    ]
    note = (
        "Effect: mean change in risk, in points, where the code is shown. Days: median from its last date to the index "
        f"date. A likely proxy travels with the code but adds nothing. Counts under {min_count} are hidden. "
        "These are the model's reasons, not proof of cause."
    )
    return Table(
        "Drivers of risk",
        ["Code", "Description", "Shown in", "Effect (95% interval)", "Cases / controls", "Days"],
        rows,
        note,
        2,
    )


def comparison(found: list[Figures]) -> Table:
    names = [name for name in found[0] if name not in ("method", "seeds") and not name.endswith("_sd")]

    def cell(row: Figures, name: str) -> str:
        spread = row.get(f"{name}_sd")
        return "" if row[name] is None else f"{row[name]:.3f}" + ("" if spread is None else f" ± {spread:.3f}")

    rows = [[row["method"], *(cell(row, name) for name in names)] for row in found]
    note = "Agreement is the mean overlap (Jaccard) between the rationales of two seeds."
    return Table(
        f"Mean ± sd over {found[0]['seeds']} seeds", ["", *(name.replace("_", " ") for name in names)], rows, note
    )
