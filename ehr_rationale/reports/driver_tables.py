"""The tables of `drivers` and `compare`."""

from ehr_rationale.reports.readings import amount
from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import MISSING, figure, percent


def _driver_words(row: Figures) -> str:
    notes = []
    values = " or ".join(amount(row[side]) for side in ("low_value", "high_value") if row[side] is not None)
    if values:
        trend = f" and {row['trend']}" if row["trend"] else ""
        notes.append(f"raises at about {values} {row['unit']}".strip() + trend)
    if row["typical"] is not None:
        notes.append(f"typical {amount(row['typical'])} {'' if values else row['unit']}".strip())
    related = {
        "also": row["also_recorded_as"],
        "cannot be told from": [twin["code"] for twin in row["twins"]],
        "likely proxy:": [proxy["code"] for proxy in row["proxies"]],
    }
    notes += [f"{relation} {', '.join(codes)}" for relation, codes in related.items() if codes]
    description = "" if row["description"].lower() == row["code"].lower() else row["description"]
    return f"{description} [{'; '.join(notes)}]".strip() if notes else str(description)


def _driver_cells(row: Figures) -> list[str]:
    if row["shown"] is None:
        return ["seldom", "", "", "too few", "", ""]
    is_tested, is_held_out = row["q_value"] is not None, row["held_out_effect"] is not None
    interval = [100 * row["effect_low"], 100 * row["effect_high"]] if is_held_out else None
    return [
        percent(row["share"]),
        f"{100 * row['effect']:+z.1f}",
        figure(100 * row["held_out_effect"], interval, "+z.1f") if is_held_out else "",
        "yes" if row["confirmed"] else "no" if is_tested else "too few",
        "hidden" if row["cases"] is None else f"{row['cases']:,} / {row['controls']:,}",
        MISSING if row["days_before"] is None else f"{row['days_before']:.0f}",
    ]


def drivers(found: list[Figures], min_count: int) -> Table:
    rows = [[" ".join(row["course_codes"]) or row["code"], _driver_words(row), *_driver_cells(row)] for row in found]
    note = (
        "Ordered by how far each moves risks in all, up or down. Effect: the mean change in risk, in points, where it "
        "is shown; a measurement's rises and falls cancel in it. Held out: the same on patients whom the model was not "
        "fitted to. Confirmed: it holds beside the other reasons, allowing for how many could have been chosen (false "
        "discovery rate 5%). Days: the median from its last date to the index date. A likely proxy travels with it and "
        f"is seldom shown. Counts under {min_count} are hidden. These are the model's reasons, not proof of cause."
    )
    header = [
        "Code",
        "Description",
        "Shown",
        "Effect",
        "Held out (95% CI)",
        "Confirmed",
        "Cases/controls",
        "Days",
    ]
    return Table("Drivers of risk", header, rows, note, 2)


def paired_runs(found: list[Figures]) -> Table:
    def cells(row: Figures) -> list[str]:
        interval = None if row["difference_low"] is None else [row["difference_low"], row["difference_high"]]
        difference = "" if row["difference"] is None else figure(row["difference"], interval, "+z.3f")
        return [
            row["run"],
            figure(row["auc"]),
            difference,
            figure(row["auprc"]),
            figure(row["codes_shown"], spec=".1f"),
        ]

    note = (
        "The difference is in AUC, from the first run. Its interval is paired: it resamples the patients once for both."
    )
    reviews = [f"{row['run']} has a review: {row['review']}." for row in found if row["review"]]
    header = ["Run", "AUC", "Difference (95% CI)", "AUPRC", "Facts shown"]
    return Table("On the same test patients", header, list(map(cells, found)), " ".join([note, *reviews]))


def comparison(found: list[Figures]) -> Table:
    names = [name for name in found[0] if name not in ("method", "seeds") and not name.endswith("_sd")]

    def cell(row: Figures, name: str) -> str:
        spread = row.get(f"{name}_sd")
        return "" if row[name] is None else f"{row[name]:.3f}" + ("" if spread is None else f" ± {spread:.3f}")

    rows = [[row["method"], *(cell(row, name) for name in names)] for row in found]
    note = "Agreement is the mean overlap (Jaccard) between the rationales of two seeds."
    if "lead" in names:
        note += " Lead is the AUC over the rival that did best on validation."
    return Table(
        f"Mean ± sd over {found[0]['seeds']} seeds", ["", *(name.replace("_", " ") for name in names)], rows, note
    )
