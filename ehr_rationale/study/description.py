"""A study design in plain sentences. Pages import this, so it loads nothing heavy."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ehr_rationale.settings.base import is_in_hours
from ehr_rationale.settings.definitions import ANY_CODE, DEATH, ONE_ERA, Rule, named, plain_codes
from ehr_rationale.settings.design import Design

if TYPE_CHECKING:
    from ehr_rationale.study.cohort import Cohort

MOST_LISTED = 8
_YEAR = 365.25


def listing(items: Sequence[str], conjunction: str) -> str:
    """`a, b or c`, cut short if long."""
    shown = [*items[: MOST_LISTED - 1], f"{len(items) - MOST_LISTED + 1:,} more"] if len(items) > MOST_LISTED else items
    return f" {conjunction} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def criteria(items: Sequence[str]) -> list[tuple[str, ...]]:
    """Each definition in `include` or `exclude` is a criterion of its own. The plain codes together are one more."""
    definitions = [(item,) for item in items if item.startswith("@") and item != ONE_ERA]
    codes = tuple(item for item in items if (item,) not in definitions)
    return [*definitions, codes] if plain_codes(codes) else [*definitions]


def period(days: float) -> str:
    """`12 hours`, `30 days`, `1 year`, `5 years`."""
    years = round(days / _YEAR)
    count, unit = (years, "year") if years and 365 * years <= days <= int(_YEAR * years) + 1 else (days, "day")
    if is_in_hours(days):
        count, unit = round(days * 24, 4), "hour"
    return f"{count:,g} {unit}" + ("" if count == 1 else "s")


def _the_period(days: float) -> str:
    return f"the {period(days).removeprefix('1 ')}"


def _spoken(name: str) -> str:
    return name.removeprefix("@").replace("_", " ")


def _any_of(items: Sequence[str]) -> str:
    parts = [_spoken(item) for item in items if item.startswith("@") and item != ONE_ERA]
    if ANY_CODE in items:
        parts.append("any code")
    elif codes := plain_codes(items):
        parts.append(f"a code under {listing(codes, 'or')}")
    return listing(parts, "or")


def outcome_name(design: Design) -> str:
    """What the risk is of, to follow "risk of": the definitions' names, one code's title, or the codes."""
    if not design.outcome:
        return "the outcome"
    if len(design.outcome) == 1 and (title := _title(design.outcome[0])):
        return f"{title} ({design.outcome[0]})"
    return _any_of(design.outcome)


def _title(pattern: str) -> str | None:
    """The title of an ICD code, if it can only be one."""
    from ehr_rationale.vocab import systems, titles

    system, _, code = pattern.rpartition(":")
    candidates = [name for name in systems.DIAGNOSES if not system or name == systems.system_name(system)]
    listed = [(name, systems.canonical(name, code)) for name in candidates if systems.fits(name, code)]
    found = [titles.describe(*entry) for entry in listed if titles.is_listed(*entry)]
    if len(found) != 1:
        return None
    title = found[0]
    return title[0].lower() + title[1:] if title.split()[0][1:].islower() else title


def _rule(rule: Rule) -> str:
    kind = " ".join([listing(rule.setting, "or"), "reading" if rule.limits else "claim"]).strip()
    article = "an" if kind[0] in "ieo" else "a"
    words = [f"{article} {kind}" if rule.count == 1 else f"{rule.count} {kind}s"]
    if rule.count > 1:
        words.append(f"at least {rule.apart} days apart" if rule.apart > 1 else "on different days")
    if rule.within is not None:
        words.append(f"and within {period(rule.within)}")
    words.append(f"with {_any_of(rule.codes)}")
    if rule.position:
        words.append("as the principal diagnosis" if rule.position == 1 else f"in the first {rule.position} positions")
    limits = [f"{_spoken(side)} {limit:g}" for side, limit in rule.limits.items()]
    words += [" and ".join(limits), rule.unit or ""]
    return " ".join(filter(None, words))


def _index(design: Design, cohort: "Cohort") -> str:
    if design.index_time:
        return f"The index date is {design.index_time} for everyone."
    when = "the moment of" if design.has_hours else "the day after"
    if design.index_every:
        return f"A patient has an index date for each record of {_any_of(design.index_codes)}: {when} it."
    if design.index_codes:
        return f"The index date is {when} a patient's first record of {_any_of(design.index_codes)}."
    return "The index dates came with the data." if cohort.has_index_dates else "There is no index date."


def _entry_rules(include: Sequence[str], exclude: Sequence[str], window: str) -> Iterator[str]:
    if include:
        yield f"Patients have {', and '.join(map(_any_of, criteria(include)))} {window}."
    if exclude:
        yield f"Those with {_any_of(exclude)} {window} are left out."


def _population(design: Design, cohort: "Cohort") -> list[str]:
    window = f"in {_the_period(design.lookback)} before the index date" if design.lookback else "before the index date"
    sentences = ["Only the people in the list of patients are studied."] if design.only_listed else []
    if design.min_age is not None and design.max_age is not None:
        sentences.append(f"Patients are {design.min_age} to {design.max_age} years old at the index date.")
    elif design.min_age is not None:
        sentences.append(f"Patients are {design.min_age} or older at the index date.")
    elif design.max_age is not None:
        sentences.append(f"Patients are {design.max_age} or younger at the index date.")
    sentences += _entry_rules(design.include, design.exclude, window)
    sentences += _entry_rules(design.include_ever, design.exclude_ever, "at any time before the index date")
    if design.outcome not in ((), (DEATH,)) and design.washout_days != 0:
        when = "at any earlier time" if design.washout is None else f"in {_the_period(design.washout)} before"
        besides = ", other than as the index event," if design.outcome_recurs else ""
        sentences.append(f"Those who had the outcome {when}{besides} are left out.")
    elif design.outcome not in ((), (DEATH,)):
        sentences.append("Those who had the outcome before stay in the study.")
    if "enrolment" in cohort.known:
        covered = "through the look-back" if design.lookback else "at the index date"
        sentences.append(
            f"Patients are enrolled {covered}, with breaks of up to {period(design.enrolment_gap)} bridged."
        )
    if "deaths" in cohort.known and cohort.has_index_dates:
        sentences.append("Those who died before the index date are left out.")
    return sentences


def _history(design: Design, cohort: "Cohort") -> list[str]:
    span = _the_period(design.lookback) if design.lookback else "the whole record"
    gap = f", less the last {period(design.gap).removeprefix('1 ')}" if design.gap else ""
    removed = plain_codes(design.codes_under(design.exclude_codes))
    removal = [f"Codes under {listing(removed, 'and')} are taken out of it."] if removed else []
    return [f"The history is {span}{' before the index date' * cohort.has_index_dates}{gap}.", *removal]


def _outcome(design: Design, cohort: "Cohort") -> list[str]:
    if design.horizon is None:
        return ["The labels came with the data."]
    what = _any_of(design.outcome) if design.outcome else "the event given with the data"
    sentences = [f"The outcome is {what} within {period(design.horizon)} from the index date."]
    if design.outcome not in ((), (DEATH,)) and "stays" in cohort.known:
        sentences.append(
            "A hospital stay counts as an outcome from its first day, where that is known. "
            "Those who are in such a stay at the index date are left out."
        )
    if "followup_days" not in cohort.examples.columns:
        return [*sentences, "Those without the outcome who were not followed that long are left out."]
    competing = "" if design.counts_death else " Death without the outcome, where recorded, is a competing event."
    return [*sentences, f"People lost to follow-up count for the time they were seen.{competing}"]


def _definitions(design: Design) -> list[str]:
    names = dict.fromkeys([*named(design.listed), *(name for name, _, _ in design.rules(design.listed))])
    return [f'"{_spoken(name)}" means {"; or ".join(map(_rule, design.definitions[name]))}.' for name in names]


def describe_study(design: Design, cohort: "Cohort") -> dict[str, list[str]]:
    """Sentences under the headings Population, History, Outcome and Definitions. They hold users' text, unescaped."""
    sections = {
        "Population": [_index(design, cohort), *_population(design, cohort)],
        "History": _history(design, cohort),
        "Outcome": _outcome(design, cohort),
        "Definitions": _definitions(design),
    }
    return {heading: sentences for heading, sentences in sections.items() if sentences}
