"""The facts that drive risk across a cohort, with no count small enough to point at a person."""

import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.evaluation.drivers.confirmation import Z, confirmations
from ehr_rationale.evaluation.drivers.headings import HEADING, headings
from ehr_rationale.evaluation.drivers.reasons import Reasons, risk_of
from ehr_rationale.evaluation.scored import PATIENTS
from ehr_rationale.model.card import Card

PROXIES_NAMED = 3
# Of the patients whose risk a measurement raises: the share that makes a side worth naming, and a trend.
SIDE_SHARE, TREND_SHARE = 0.1, 0.75
COLUMNS = [
    *("code", "code_system", "description", "shown", "share", "effect", "effect_low", "effect_high", "cases"),
    *("controls", "days_before", "strength", "proxies", "confirmed", "q_value", "held_out_effect", "patients"),
    *("twins", "also_recorded_as", "unit", "typical", "low_value", "high_value", "trend", "course"),
    "course_codes",
]
_NAMED = pl.List(pl.Struct({"code": pl.String, "description": pl.String}))


def _splits_safely(min_count: int) -> pl.Expr:
    """Cases and controls add up to a count that is shown, so a small one hides both."""
    cases, controls = (pl.col("patient_id").filter(pl.col("label") == label).n_unique() for label in (1, 0))
    return pl.min_horizontal(cases, controls) >= min_count


def _listable(rows: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """A heading less the facts listed on their own must not reveal a rare fact's count.

    So its rare facts count only if together they have enough patients who are under no listed one.
    """
    rows = rows.with_columns(is_listed=PATIENTS.over("fact") >= min_count)
    rows = rows.with_columns(is_covered=pl.col("is_listed").any().over("driver", "patient_id"))
    added = pl.col("patient_id").filter(~pl.col("is_covered")).n_unique().over("driver")
    rows = rows.filter(pl.col("is_listed") | (added >= min_count))
    cell = pl.when("is_listed").then(pl.col("fact").cast(pl.Int64)).when(~pl.col("is_covered")).then(-1)
    is_safe = _splits_safely(min_count).over("driver", "cell") | pl.col("cell").is_null()
    return rows.with_columns(cell=cell).with_columns(is_safe=is_safe)


def _effect_at(multiple: pl.Expr) -> pl.Expr:
    """The mean change in risk, had the model given the driver this multiple of its log odds."""
    return (risk_of(pl.col("without") + multiple * pl.col("log_odds")) - risk_of(pl.col("without"))).mean()


def _effects(rows: pl.DataFrame, tests: pl.DataFrame, examples: int, min_count: int) -> pl.DataFrame:
    per_example = rows.group_by("driver", "example", maintain_order=True).agg(
        pl.col("patient_id", "label").first(),
        pl.col("effect", "log_odds").sum(),
        pl.col("days").min(),
        pl.col("is_safe").all(),
        without=(pl.col("without") + pl.col("log_odds")).first() - pl.col("log_odds").sum(),
    )
    effect, multiple, margin = pl.col("effect"), pl.col("multiple"), Z * pl.col("error")
    # The interval is the held-out patients', widened if need be to take in the model's own figure.
    ends = [effect.mean(), *(_effect_at(multiple + side * margin) for side in (-1, 0, 1))]
    if_held_out = pl.when(multiple.first().is_not_null())
    is_safe = pl.col("is_safe").all() & _splits_safely(min_count)
    by_driver = per_example.join(tests, on="driver", how="left", maintain_order="left").group_by("driver")
    return by_driver.agg(
        pl.first("confirmed").fill_null(False),
        pl.first("q_value"),
        shown=pl.len(),
        patients=PATIENTS,
        share=pl.len() / examples,
        effect=effect.mean(),
        effect_low=if_held_out.then(pl.min_horizontal(ends)),
        effect_high=if_held_out.then(pl.max_horizontal(ends)),
        held_out_effect=if_held_out.then(_effect_at(multiple)),
        cases=pl.when(is_safe).then(pl.col("label").sum()),
        controls=pl.when(is_safe).then((1 - pl.col("label")).sum()),
        days_before=pl.col("days").median(),
        strength=effect.abs().sum() / examples,
    )


def _values(rows: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """Where a measurement raises risk: its median below typical and above, since both may, and its usual trend."""
    raises, value, change = pl.col("effect") > 0, pl.col("value"), pl.col("change")

    def are_enough(chosen: pl.Expr, share: float) -> pl.Expr:
        patients = pl.col("patient_id").filter(raises & chosen).n_unique()
        return (patients >= min_count) & ((raises & chosen).sum() >= share * raises.sum())

    def median(side: pl.Expr) -> pl.Expr:
        """Of those whom it raises most. A test can add a little merely for having been done."""
        most = side & (pl.col("effect") >= pl.col("effect").filter(raises).median())
        return pl.when(are_enough(most, SIDE_SHARE)).then(value.filter(raises & most).median())

    if_rising = pl.when(are_enough(change > 0, TREND_SHARE)).then(pl.lit("rising"))
    trend = if_rising.when(are_enough(change < 0, TREND_SHARE)).then(pl.lit("falling"))
    measured = rows.filter(pl.col("fact").n_unique().over("driver") == 1).drop_nulls(["value", "typical"])
    return measured.group_by("driver").agg(
        pl.col("typical").first(),
        low_value=median(value < pl.col("typical")),
        high_value=median(value > pl.col("typical")),
        trend=trend,
    )


def _described(table: pl.DataFrame, rows: pl.DataFrame, reasons: Reasons, by: str) -> pl.Series:
    """CCSR's titles do not ship, so such a group is described by its commonest code."""
    commonest = dict(rows.filter("is_listed").group_by("driver").agg(pl.col("fact").mode().min()).iter_rows())

    def description(driver: int, title: str, code: str) -> str:
        if title or driver not in commonest:
            return title or (reasons.title(driver) if by == "code" else "")
        own = reasons.title(commonest[driver])
        return own if by == "code" or code == reasons.facts["code"][commonest[driver]] else f"Includes: {own}"

    return pl.Series([description(*row) for row in table.select("driver", "title", "code").rows()], dtype=pl.String)


def _relations(table: pl.DataFrame, reasons: Reasons, card: Card, min_count: int) -> dict[str, pl.Series]:
    """For a table of single facts. A companion is called a proxy only once the driver is confirmed beside it."""
    facts = dict(
        reasons.facts.filter(~pl.col("unseen"), pl.col("course").is_null()).select("token", "fact").iter_rows()
    )
    pairs = {(facts[one], facts[other]) for one, other in card.twins if one in facts and other in facts}
    pairs |= {(other, one) for one, other in pairs}
    companions = reasons.companions.filter(pl.col("together") >= min_count).select("fact", "companion").rows()
    recorded = reasons.entries.group_by("fact", "code").agg(PATIENTS).filter(pl.col("patient_id") >= min_count)
    spellings = dict(recorded.group_by("fact").agg(pl.col("code").sort()).iter_rows())

    def named(others: list[int]) -> list[dict[str, str]]:
        return [{"code": reasons.facts["code"][other], "description": reasons.title(other)} for other in others]

    proxies, twins, other_codes = [], [], []
    for fact, code, is_confirmed in table.select("driver", "code", "confirmed").iter_rows():
        idle = [other for one, other in companions if one == fact and (one, other) not in pairs and is_confirmed]
        proxies.append(named(idle[:PROXIES_NAMED]))
        twins.append(named(sorted(other for one, other in pairs if one == fact)))
        other_codes.append([other for other in spellings.get(fact, []) if other != code])
    return {
        "proxies": pl.Series(proxies, dtype=_NAMED),
        "twins": pl.Series(twins, dtype=_NAMED),
        "also_recorded_as": pl.Series(other_codes, dtype=pl.List(pl.String)),
    }


def _course_codes(reasons: Reasons, min_count: int) -> pl.DataFrame:
    members = reasons.members.filter(pl.col("patients") >= min_count)
    codes = members.select(driver="fact", course_codes=reasons.facts["code"].gather(members["member"]))
    return codes.group_by("driver").agg("course_codes")


def _with_considered(table: pl.DataFrame, named: pl.DataFrame, reasons: Reasons, tokens: Array) -> pl.DataFrame:
    """What a review keeps under consideration is listed even if too few patients are shown it to give any figure."""
    facts = reasons.facts.filter(pl.col("token").is_in(tokens.tolist()), ~pl.col("unseen"), pl.col("course").is_null())
    absent = named.join(facts, on="fact", how="semi").select("driver").unique().join(table, on="driver", how="anti")
    return pl.concat([table, absent.with_columns(confirmed=False)], how="diagonal")


def driver_table(
    reasons: Reasons,
    held_out: pl.DataFrame,
    fitted: pl.DataFrame,
    card: Card,
    considered: Array,
    by: str,
    min_count: int,
) -> pl.DataFrame:
    """Strongest first. The whole cohort is described. `held_out` and `fitted` are those of its patients who confirm."""
    named = headings(reasons, by)
    tests = confirmations(reasons, named["driver"], held_out, fitted, card)
    rows = _listable(reasons.rows.with_columns(driver=named["driver"].gather(reasons.rows["fact"])), min_count)
    table = _effects(rows, tests, len(reasons.cohort.examples), min_count)
    table = _with_considered(table, named, reasons, considered).join(_values(rows, min_count), on="driver", how="left")
    table = table.join(named.filter(pl.col("fact") == pl.col("driver")), on="driver").sort(
        -pl.col("strength").fill_null(0), *HEADING
    )
    table = table.join(_course_codes(reasons, min_count), on="driver", how="left", maintain_order="left")
    # A course may be of a category, in which no one code is common enough to name.
    is_named = pl.col("course").is_null() | pl.col("course_codes").is_not_null()
    table = table.with_columns(
        pl.col("course_codes").fill_null([]), code=pl.when(is_named).then("code").otherwise(pl.lit(""))
    )
    related = _relations(table if by == "code" else table.clear(), reasons, card, min_count)
    unrelated = (pl.lit([], values.dtype).alias(name) for name, values in related.items())
    table = table.with_columns(**related) if by == "code" else table.with_columns(unrelated)
    return table.with_columns(description=pl.coalesce("course", _described(table, rows, reasons, by))).select(COLUMNS)
