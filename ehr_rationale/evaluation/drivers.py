"""The codes that drive risk across a cohort, with no count small enough to point at a person."""

import numpy as np
import polars as pl

from ehr_rationale.study.cohort import Cohort
from ehr_rationale.study.matrix import MAX_EXAMPLES, presence
from ehr_rationale.vocab.systems import KEY
from ehr_rationale.vocab.titles import category, clinical_group, describe

LEVELS = ("code", "category", "ccs")
Z = 1.96
PROXY_CORRELATION, PROXY_SHOWN, PROXIES_NAMED, DRIVERS_WITH_PROXIES = 0.2, 0.2, 3, 200
_PATIENTS = pl.col("patient_id").n_unique()


def _reasons(scores: pl.LazyFrame) -> pl.DataFrame:
    """One row for each code of each rationale."""
    shown = scores.select("example", "patient_id", "index_date", "label", "rationale").filter(
        pl.col("rationale").list.len() > 0
    )
    days = (pl.col("index_date") - pl.col("dates").list.max()).dt.total_days()
    return shown.explode("rationale").unnest("rationale").with_columns(days=days).drop("dates", "index_date").collect()


def _heading(system: str, code: str, by: str) -> tuple[str, str]:
    if by == "code":
        return code, ""
    if by == "ccs" and (group := clinical_group(system, code)):
        scheme, number, *name = group.split(" ", 2)
        return f"{scheme} {number}", "".join(name)
    return category(system, code), describe(system, category(system, code))


def _splits_safely(min_count: int) -> pl.Expr:
    """Cases and controls add up to a count that is shown, so a small one hides both."""
    cases, controls = (pl.col("patient_id").filter(pl.col("label") == label).n_unique() for label in (1, 0))
    return pl.min_horizontal(cases, controls) >= min_count


def _rolled_up(reasons: pl.DataFrame, by: str, min_count: int) -> pl.DataFrame:
    """Adds `heading`. A heading less the codes listed on their own must not reveal a rare code's count,
    so its rare codes count only if together they have enough patients who are not under any listed one."""
    codes = reasons.group_by(KEY).agg(is_listed=min_count <= _PATIENTS)
    headings = [_heading(system, code, by) for system, code, _ in codes.iter_rows()]
    codes = codes.hstack(pl.DataFrame(headings, schema={"heading": pl.String, "title": pl.String}, orient="row"))
    group = ["code_system", "heading"]
    reasons = reasons.join(codes, on=KEY).with_columns(is_covered=pl.col("is_listed").any().over(*group, "patient_id"))
    added = pl.col("patient_id").filter(~pl.col("is_covered")).n_unique().over(group)
    reasons = reasons.filter(pl.col("is_listed") | (added >= min_count))
    cell = pl.when("is_listed").then("code").when(~pl.col("is_covered")).then(pl.lit(""))
    is_safe = _splits_safely(min_count).over(*group, "cell") | pl.col("cell").is_null()
    return reasons.with_columns(cell=cell).with_columns(is_safe=is_safe)


def driver_table(scores: pl.LazyFrame, cohort: Cohort, by: str, min_count: int) -> pl.DataFrame:
    reasons = _reasons(scores)
    group = ["code_system", "heading"]
    rolled = _rolled_up(reasons, by, min_count).sort("example", *KEY)
    # CCSR's titles do not ship, so a group is described by its commonest code.
    example_title = pl.col("description").filter("is_listed").mode().min()
    title = pl.col("title").first()
    titles = rolled.group_by(group).agg(
        description=example_title
        if by == "code"
        else pl.when(title != "").then(title).otherwise("Includes: " + example_title)
    )
    per_example = rolled.group_by(*group, "example", maintain_order=True).agg(
        pl.col("patient_id", "label").first(), pl.col("effect").sum(), pl.col("days").min(), pl.col("is_safe").all()
    )
    effect, is_safe = pl.col("effect"), pl.col("is_safe").all() & _splits_safely(min_count)
    margin = Z * effect.std() / _PATIENTS.sqrt()
    table = per_example.group_by(group).agg(
        shown=pl.len(),
        share=pl.len() / len(cohort.examples),
        effect=effect.mean(),
        effect_low=effect.mean() - margin,
        effect_high=effect.mean() + margin,
        cases=pl.when(is_safe).then(pl.col("label").sum()),
        controls=pl.when(is_safe).then(pl.len() - pl.col("label").sum()),
        days_before=pl.col("days").median(),
        strength=effect.abs().sum() / len(cohort.examples),
    )
    table = titles.join(table, on=group).rename({"heading": "code"}).sort("strength", "code", descending=[True, False])
    table = table.select("code", "code_system", pl.col("description").fill_null(""), pl.exclude(*KEY, "description"))
    proxies = _proxies(table.head(DRIVERS_WITH_PROXIES), reasons, cohort, min_count) if by == "code" else []
    kind = pl.List(pl.Struct({"code": pl.String, "description": pl.String}))
    return table.with_columns(proxies=pl.Series(proxies + [[]] * (len(table) - len(proxies)), dtype=kind))


def _proxies(
    drivers: pl.DataFrame, reasons: pl.DataFrame, cohort: Cohort, min_count: int
) -> list[list[dict[str, str]]]:
    """For each driver, codes that are correlated with it in the histories and yet are seldom selected."""
    sample = cohort.sample(MAX_EXAMPLES)
    present, count = presence(sample).tocsc(), len(sample.examples)
    selected = reasons.join(sample.examples, on="example", how="semi").group_by(KEY).len()
    shown = cohort.codes.join(selected, on=KEY, how="left", maintain_order="left")["len"].fill_null(0).to_numpy()
    carriers = present.sum(0)
    shares, is_idle = carriers / count, shown < PROXY_SHOWN * carriers
    spread = np.sqrt(np.maximum(shares * (1 - shares), 1e-12))
    found = []
    for column in drivers.join(cohort.codes, on=KEY, maintain_order="left")["code_id"]:
        together = present.T @ present[:, [column]].toarray()[:, 0]
        correlation = (together / count - shares * shares[column]) / (spread * spread[column])
        likely = np.flatnonzero(is_idle & (correlation >= PROXY_CORRELATION) & (together >= min_count))
        best = [int(other) for other in likely[np.argsort(-correlation[likely])] if other != column][:PROXIES_NAMED]
        found.append(
            [
                {"code": code, "description": describe(system, code)}
                for _, system, code, _ in map(cohort.codes.row, best)
            ]
        )
    return found
