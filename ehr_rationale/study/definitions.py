"""Which claims meet a list of codes and definitions, in one shard of patients.

`claims` has `patient`, `date`, `code_id` and whatever details the files give. A death is a claim with no code.
"""

from collections import Counter
from collections.abc import Collection, Sequence

import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.settings.definitions import ANY_CODE, DEATH, LIMITS, ONE_ERA, Rule, named, plain_codes
from ehr_rationale.settings.design import Design
from ehr_rationale.study import windows
from ehr_rationale.study.description import listing
from ehr_rationale.study.scales import two_scales
from ehr_rationale.vocab.code_lists import matching, missed_era
from ehr_rationale.vocab.terminology import Terminology
from ehr_rationale.vocab.units import same_unit

_TOLERATED_UNITS = 0.05  # of an outcome's readings may be in a unit that no rule covers


def with_deaths(entries: pl.DataFrame, examples: pl.DataFrame) -> pl.DataFrame:
    died = windows.died_at().cast(windows.MOMENT)
    deaths = examples.select("patient", date=died.dt.date(), time=died.dt.time()).drop_nulls().unique()
    deaths = deaths.drop("time") if examples["death"].dtype == pl.Date else deaths
    return pl.concat([entries, deaths], how="diagonal", rechunk=False)


class Matcher:
    """`available` names what the data has: the columns of `entries`, and death."""

    def __init__(
        self, design: Design, codes: pl.DataFrame, terms: Terminology, entries: pl.LazyFrame, available: Collection[str]
    ) -> None:
        self._design, self._codes, self._terms, self._available = design, codes, terms, available
        self._entries = entries
        self._readings: Counter[tuple[Rule, str]] = Counter()  # of a rule's codes, by unit
        self._matches: dict[tuple[str, ...], pl.DataFrame] = {}
        self._met: set[Rule] = set()
        self._undecided: dict[Rule, str] = {}

    def codes_matching(self, items: Sequence[str]) -> pl.DataFrame:
        """The codes that the list's own patterns match."""
        patterns = plain_codes(items)
        if patterns not in self._matches:
            matches = matching(self._codes, patterns, self._terms) if patterns else False
            self._matches[patterns] = self._codes.filter(matches)
        return self._matches[patterns]

    def lacking(self, items: Sequence[str]) -> str | None:
        """A sentence on what the list needs and the data lacks, if anything."""
        if DEATH in self._design.codes_under(items) and "death" not in self._available:
            return "@death needs dates of death, and no file has a death_date column."
        for name, number, rule in self._design.rules(items):
            needs = {
                "setting": rule.setting,
                "position": rule.position,
                "value": rule.limits,
                "date": rule.count > 1,
            }
            for column, is_needed in needs.items():
                if is_needed and column not in self._available:
                    return f"Rule {number} of @{name} needs a {column} column, and the claims have none."
            units = self._units(rule)
            if rule.unit and units == [""]:
                return f"Rule {number} of @{name} is in {rule.unit}, and its codes have no unit in the claims."
            if rule.limits and not rule.unit and len(stated := [unit for unit in units if unit]) > 1:
                return f"Rule {number} of @{name} needs a unit, since its codes come in {listing(stated, 'and')}."
        return None

    def _units(self, rule: Rule) -> list[str]:
        return self.codes_matching(self._design.codes_under(rule.codes))["unit"].unique().sort().to_list()

    def check_codes(self, option: str, items: Sequence[str], is_vital: bool) -> None:
        """A list that would find only one ICD era's cases is refused, and so is a vital one that matches nothing."""
        under = self._design.codes_under(items)
        codes = plain_codes(under)
        if codes and ONE_ERA not in under and (missed := self._missed_era(codes)):
            raise InputError(
                f"--{option} names codes of one ICD era, and the claims also have the other's for the same condition: "
                f"{listing(missed, 'and')}. Add that era's codes, or {ONE_ERA} if they are not wanted."
            )
        if is_vital and DEATH not in under and self.codes_matching(under).is_empty():
            raise InputError(f"No code in the claims matches --{option} {listing(items, 'or')}. Check the codes.")
        if unmatched := [code for code in codes if self.codes_matching([code]).is_empty()]:
            log.warning("No code in the claims matches %s (in --%s).", listing(unmatched, "or"), option)

    def _missed_era(self, codes: Sequence[str]) -> list[str]:
        """A row that is coded in both eras is not missed."""
        missed = missed_era(self._codes, codes, self._terms)
        if not missed or "is_alias" not in self._available:
            return missed
        found, others = (
            self._entries.join(chosen.lazy().select("code_id", "code"), on="code_id")
            for chosen in (self.codes_matching(codes), self._codes.filter(pl.col("code").is_in(missed)))
        )
        lost = others.join(found, on=["file", "row"], how="anti").select(pl.col("code").unique().sort())
        return lost.collect(engine="streaming")["code"].to_list()

    def _passed_units(self, name: str, rule: Rule) -> dict[str, int]:
        """The readings in each unit that no rule of the definition covers."""
        limited = [other.unit for other in self._design.definitions[name] if other.unit and other.codes == rule.codes]
        return {
            unit: count
            for (counted, unit), count in sorted(self._readings.items(), key=lambda item: item[0][1])
            if counted == rule and not any(same_unit(unit, covered) for covered in limited)
        }

    def refuse_passed_units(self, outcome: Sequence[str]) -> None:
        """Whoever was measured in another unit would be a control, whatever the result."""
        for name, _, rule in self._design.rules(outcome):
            passed = {unit: count for unit, count in self._passed_units(name, rule).items() if unit}
            total = sum(count for (counted, _), count in self._readings.items() if counted == rule)
            if sum(passed.values()) > _TOLERATED_UNITS * total:
                raise InputError(
                    f"@{name} has a limit in {rule.unit}, and passes over readings in {listing(list(passed), 'and')}. "
                    "Add a rule with the same codes for each unit."
                )

    def report(self, items: Sequence[str]) -> None:
        """Once every shard is done: the rules that nobody met, and those that some claims could not be held to."""
        for name, number, rule in self._design.rules(items):
            where = f"Rule {number} of @{name}"
            if rule not in self._met:
                log.warning("%s matches nothing: no patient meets it.", where)
            if rule in self._undecided:
                log.warning("%s passes over claims that have its codes but no %s.", where, self._undecided[rule])
            if others := [unit or "no unit" for unit in self._passed_units(name, rule)]:
                log.warning("%s is in %s, and passes over readings in %s.", where, rule.unit, listing(others, "and"))

    def moments(self, items: Sequence[str], claims: pl.DataFrame, as_outcome: bool = False) -> pl.DataFrame:
        """The `patient` of each claim that meets the list, when it `happened` and when it was `known`."""
        happened, known = windows.happened_at(claims), windows.known_at(claims)
        dated = claims.with_columns(day=pl.min_horizontal("date", "^start_date$") if as_outcome else "date")
        return dated.filter(self._meets(items, dated)).select("patient", happened=happened, known=known).unique()

    def _meets(self, items: Sequence[str], claims: pl.DataFrame) -> pl.Series:
        code_ids = self.codes_matching(items)["code_id"]
        meets = claims["code_id"].is_in(code_ids.implode()).fill_null(DEATH in items)
        for name in named(items):
            for rule in self._design.definitions[name]:
                meets |= self._meets_rule(rule, claims)
        return meets

    def _meets_rule(self, rule: Rule, claims: pl.DataFrame) -> pl.Series:
        meets = self._meets(rule.codes, claims)
        if rule.unit:
            readings = claims.select("code_id").filter(meets).join(self._codes, on="code_id")
            counts = dict(readings["unit"].value_counts().rows())
            self._readings.update({(rule, unit): count for unit, count in counts.items()})
            in_unit = self._codes.filter(pl.col("unit").is_in([unit for unit in counts if same_unit(unit, rule.unit)]))
            meets &= claims["code_id"].is_in(in_unit["code_id"].implode()).fill_null(False)
        if rule.limits:
            _refuse_two_scales(rule, claims["value"].filter(meets))
        for column, test in self._tests(rule):
            if column != "value" and ANY_CODE not in rule.codes and (meets & claims[column].is_null()).any():
                self._undecided[rule] = column
            meets &= claims.select(test.fill_null(False)).to_series()
        if rule.count > 1:
            days = claims.select("patient", "day")
            completing = _completing(days.filter(meets).drop_nulls().unique(), rule)
            found = days.join(completing, on=["patient", "day"], how="left", maintain_order="left")
            meets &= found["first"].is_not_null()
        if meets.any():
            self._met.add(rule)
        return meets

    def _tests(self, rule: Rule) -> list[tuple[str, pl.Expr]]:
        tests = []
        if rule.setting:
            tests.append(("setting", pl.col("setting").is_in(rule.setting)))
        if rule.position:
            tests.append(("position", pl.col("position") <= rule.position))
        has_bounds = "comparator" in self._available
        tests += [("value", _keeps_limit(side, limit, has_bounds)) for side, limit in rule.limits.items()]
        return tests


def _refuse_two_scales(rule: Rule, values: pl.Series) -> None:
    for limit in rule.limits.values():
        if scales := two_scales(values.drop_nulls().to_numpy(), limit):
            raise InputError(
                f"The readings of {listing(rule.codes, 'or')} seem to be on two scales, some near {scales[0]:.3g} "
                f"and some near {scales[1]:.3g}, so a limit of {limit:g} cannot be applied. Give each its own unit."
            )


def _keeps_limit(side: str, limit: float, has_bounds: bool) -> pl.Expr:
    """A bound such as `<60` keeps a limit only if every value that it allows does."""
    keeps: pl.Expr = LIMITS[side](pl.col("value"), limit)
    if not has_bounds:
        return keeps
    inward, comparator = ">" if side in ("above", "at_least") else "<", pl.col("comparator")
    is_just_past = (pl.col("value") == limit) & (comparator == inward)
    return (keeps & comparator.is_in([inward, f"{inward}="]).fill_null(True)) | is_just_past


def _completing(days: pl.DataFrame, rule: Rule) -> pl.DataFrame:
    """The days that complete the count, each with the latest `first` day that it can be counted from."""
    days = days.sort("patient", "day")
    counted, earlier = days.with_columns(first="day"), days.rename({"day": "first"})
    for _ in range(rule.count - 1):
        wanted = counted.select("patient", "day", latest=pl.col("first") - pl.duration(days=max(rule.apart, 1)))
        counted = wanted.join_asof(earlier, left_on="latest", right_on="first", by="patient", check_sortedness=False)
        counted = counted.drop_nulls("first")
    if rule.within is None:
        return counted
    return counted.filter((pl.col("day") - pl.col("first")).dt.total_days() <= rule.within)
