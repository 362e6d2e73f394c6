"""No confident risk from a misread: a file is compared with training before it is scored.

Each check looks for one fault, which a healthier or sicker population would not imitate. The fault is then judged by
the share of patients whose risk it would move. A few patients cannot prove a fault, so for them it is only a warning.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.facts.scales import SCORES
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.monitoring import aspects, harms
from ehr_rationale.monitoring.distributions import chance_bound
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.monitoring.recognition import ALL_KINDS, kind_of, token_name
from ehr_rationale.monitoring.tally import Tally, inside_study
from ehr_rationale.observer import counted, log
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import DIAGNOSES, KEY

# The share of patients whose risk may move before a file is refused. A wrong unit is certain, and easily put right.
TOLERATED, TOLERATED_UNIT = 0.05, 0.005
WARNED_FROM = 0.4  # of that
# Shares of what training had that is lost here.
MANY, MOST, NEARLY_ALL = 0.25, 0.5, 0.9
ENOUGH_PATIENTS, ENOUGH_CODES = 10, 30
UNLIKELY, DOUBTFUL = 1e-4, 0.015
STRAYS = 0.02  # of patients, who may have a record in a time that the feed lacks
FAR_TIMES = 2
MOST_CHECKED = 4_000


class _Tail(NamedTuple):
    score: float  # the normal score where it starts
    share: float  # of like patients, at most
    doubtful: float  # the share of the other patients that has moved into it
    grave: float


# Bilirubin runs from 0.2 to 40, so in a unit 17 times smaller most values are still short of the far tail.
TAILS = (_Tail(2.0, 0.05, MANY, MOST), _Tail(1.0, 0.2, MOST, 0.8))


class Doubt(NamedTuple):
    text: str
    moved: float  # the share of patients whose risk it would move
    is_sure: bool  # that it is a fault in the file
    tolerated: float = TOLERATED

    @property
    def is_grave(self) -> bool:
        return self.is_sure and self.moved >= self.tolerated


def _shortfall(count: int, total: int, share: float) -> tuple[float, bool]:
    """How much of the expected share is lacking, if that could not well be chance; and whether it surely is not."""
    if not total or count >= total * share:
        return 0, False
    chance, is_enough = chance_bound(count, total, share), total >= ENOUGH_PATIENTS
    is_telling = chance < UNLIKELY if is_enough else not count and chance < DOUBTFUL
    return (1 - count / total / share if is_telling else 0), is_telling and is_enough


def _span(days: float) -> str:
    return counted(int(days), "day") if days >= 2 else counted(int(days * 24), "hour")


def _unknown_codes(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    vocabulary, usual = tally.tokenizer.vocabulary.table, profile.usual("unknown", aspects.UNKNOWN_FACTS)
    # A further feed, which the model never read, takes nothing from a patient who still has the usual ones.
    is_read = pl.col("kind").cast(pl.String).is_in({kind_of(*code) for code in vocabulary.select(KEY).iter_rows()})
    facts = tally.recorded.filter(is_read | ~is_read.any().over("example"))
    unknown, expected = facts.filter("unknown"), usual.mean if usual else 0
    share = len(unknown) / max(1, len(facts))
    lost = (share - expected) / max(1 - expected, 1e-9)
    is_chance = chance_bound(len(unknown), len(facts), expected) > UNLIKELY
    if lost <= MANY or (is_chance and share < 1):
        return
    systems = tally.codes["code_system"].gather(unknown["code_id"])
    system, own = systems.mode().sort()[0], set(vocabulary["code_system"]) - {""}
    if tally.tokenizer.spec.shares_eras and own & {*DIAGNOSES}:
        own |= {*DIAGNOSES}
    text = f"{share:.0%} of the codes are unknown to the model" + f", against {expected:.0%} in training" * bool(usual)
    if system not in own:
        text += f". They are read as {system}, and the model knows {', '.join(sorted(own))}; see --code-system"
    is_other_era = system in {*DIAGNOSES} - own and bool(own & {*DIAGNOSES})
    text += ". A newly trained model would read both editions." if is_other_era else "."
    is_sure = len(unknown) >= ENOUGH_CODES and (lost > MOST or len(tally.people) >= ENOUGH_PATIENTS)
    yield Doubt(text, lost * profile.harms.of_losing(ALL_KINDS), is_sure or (is_other_era and lost > MOST))


def _cut_codes(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    for name, has_longer in aspects.detail(tally).items():
        if (usual := profile.usual("detail", name)) is None:
            continue
        lost, is_sure = _shortfall(int(has_longer.sum()), len(has_longer), usual.share_above(0))
        if lost > MOST and len(has_longer) >= ENOUGH_PATIENTS:
            text = (
                f"{has_longer.mean():.0%} of the patients with diagnoses have {name}, against {usual.mean:.0%} in "
                "training. If the codes were cut short, export them in full."
            )
            yield Doubt(text, lost * profile.harms.of_losing(name), is_sure and lost > NEARLY_ALL)
            return


def _empty_histories(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    count, total = tally.recorded["example"].n_unique(), len(tally.people)
    usual = profile.usual("volume", aspects.ANY_FACT)
    lost, is_sure = _shortfall(count, total, usual.share_above(0) if usual else MOST)
    if lost > MANY:
        against = f", against {1 - usual.mean:.0%} in training" if usual else ""
        text = (
            f"{1 - count / total:.0%} of the patients have an empty history{against}. "
            "Check the index date, the dates and that the files' ids match."
        )
        yield Doubt(text, lost * profile.harms.of_losing(ALL_KINDS), is_sure and lost > MOST)


def _absent_feeds(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    total = len(tally.people)
    for kind, usual in profile.distributions.get("feeds", {}).items():
        count = tally.kinds.get(kind, 0)
        lost, is_sure = _shortfall(count, total, usual.share_above(0))
        if lost > MOST:
            text = (
                f"The model reads {kind}, and finds that in {count / total:.0%} of the patients, against "
                f"{usual.mean:.0%} in training. Check that no file or column is missing."
            )
            yield Doubt(text, lost * profile.harms.of_losing(kind), is_sure and lost > NEARLY_ALL)


def _absent_measurements(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    """Hospitals differ in how often they order a test, so only one that nobody has is taken for a fault."""
    present = {*tally.readings["token"], *tally.codes["usual_token"]}
    measured = tally.readings.filter(~pl.col("is_covariate"))["example"].n_unique()
    for token, usual in profile.distributions.get("values", {}).items():
        share = usual.patients / profile.patients
        if int(token) not in present and _shortfall(0, measured, share)[1]:
            name = token_name(tally.tokenizer, int(token))
            text = f"Nobody has {name}, which {share:.0%} had in training. Check that it is there under that name."
            yield Doubt(text, profile.harms.of_losing(token), is_sure=profile.harms.is_measured and share > MOST)


def _missing_times(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    """A late feed lacks the newest records, and a short extract the oldest. One kind of code may do so alone."""
    for topic, found in (("recency", aspects.recency(tally)), ("history", aspects.history(tally))):
        for kind, days in found.items():
            if (usual := profile.usual(topic, kind)) is None:
                continue
            records = "a record" if kind == ALL_KINDS else kind
            if topic == "recency":
                edge = float(np.quantile(days, STRAYS, method="lower"))
                count, share, curve = (days < edge).sum(), usual.share_below(edge), profile.harms.late
                gap, cause = (
                    f"in the {_span(edge)} before the index date",
                    "that the feed is not late, and --index-date",
                )
            else:
                edge = float(np.quantile(days, 1 - STRAYS, method="higher"))
                count, share, curve = (days > edge).sum(), usual.share_above(edge), profile.harms.short
                gap, cause = f"from more than {_span(edge)} before the index date", "that the extract goes as far back"
            lost, is_sure = _shortfall(int(count), len(days), share)
            if lost > NEARLY_ALL and is_sure:
                who = "Hardly anybody" if count else "Nobody"
                text = f"{who} has {records} {gap}, though {share:.0%} or more did in training. Check {cause}."
                yield Doubt(text, min(harms.at(curve, edge), profile.harms.of_losing(kind)), is_sure)
                if kind == ALL_KINDS:
                    break


def _other_units(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    valued = tally.facts.drop_nulls("value").group_by("code_id").len()
    strange = tally.codes.drop_nulls("usual_token").join(valued, on="code_id").sort("code_id")
    for token, unit, count in strange.select("usual_token", "unit", "len").iter_rows():
        own = tally.tokenizer.vocabulary.table["unit"][token]
        lost = count / (count + len(tally.readings.filter(token=token)))
        text = (
            f"{token_name(tally.tokenizer, token)} comes in {unit or 'no unit'}, and the model learned it in "
            f"{own or 'no unit'}, so these values cannot be read. Convert them."
        )
        is_sure = count >= ENOUGH_PATIENTS and lost >= MANY
        yield Doubt(text, lost * profile.harms.of_losing(str(token)), is_sure, TOLERATED_UNIT)


def _other_scales(tally: Tally, profile: Profile) -> Iterator[Doubt]:
    """A unit changed without a word. Many values in one tail show it, and so do a few that are all far outside."""
    vocabulary = tally.tokenizer.vocabulary
    for (token,), facts in sorted(tally.readings.partition_by("token", as_dict=True).items()):
        values, quantiles = facts["value"].to_numpy(), vocabulary.scales[token].quantiles
        is_far = (values > FAR_TIMES * quantiles[-1]) & (quantiles[-1] > 0)
        is_far |= (values < quantiles[0] / FAR_TIMES) & (quantiles[0] > 0)
        are_far = is_far.mean() > MOST and is_far.sum() >= min(3, MOST * len(tally.people))
        # The scale of a rare measurement stops well short of its ends.
        least_share = MIN_PEOPLE / (vocabulary.table["patients"][token] or np.inf)
        found = []
        for tail in TAILS:
            low, high = np.interp([-tail.score, tail.score], SCORES, quantiles)
            in_tail = int(max((values < low).sum(), (values > high).sum()))
            lost, is_sure = _shortfall(len(values) - in_tail, len(values), 1 - min(max(tail.share, least_share), 0.5))
            if (is_sure and lost > tail.doubtful) or are_far:
                span = f"{low:,.4g} to {high:,.4g} {vocabulary.table['unit'][token]}".strip()
                side = "above" if (values > high).sum() == in_tail else "below"
                text = f"{in_tail / len(values):.0%} of the patients measured are {side} training's usual {span}"
                # In training it was the few in the tail whose risk the measurement moved.
                moved = min(profile.harms.of_losing(str(token)) / tail.share, in_tail / len(tally.people))
                text = f"{token_name(tally.tokenizer, token)}: {text}. Check its unit."
                found.append(Doubt(text, moved, is_sure and lost > tail.grave, TOLERATED_UNIT))
        if found:
            yield max(found, key=lambda doubt: doubt.is_grave)


def doubts(tally: Tally, profile: Profile, is_whole: bool = True) -> list[Doubt]:
    """Those that matter. Histories that are not whole, because they were cut on purpose, can only be misread."""
    checks = [_unknown_codes, _other_units]
    if is_whole:
        checks += [_cut_codes, _empty_histories, _absent_feeds, _absent_measurements, _missing_times, _other_scales]
    found = (doubt for check in checks for doubt in check(tally, profile))
    return [doubt for doubt in found if doubt.moved >= WARNED_FROM * doubt.tolerated]


def _with_ages_checked(cohort: Cohort, ages: tuple[int, int] | None) -> Cohort:
    if ages is None:
        return cohort
    age, (youngest, oldest) = pl.col("age").floor(), ages
    too_young = pl.when(age < youngest).then(pl.lit(f"younger than the model's patients (under {youngest})"))
    beyond = too_young.when(age > oldest).then(pl.lit(f"older than the model's patients (over {oldest})"))
    earlier = pl.col("outside_study") if "outside_study" in cohort.examples.columns else pl.lit(None, pl.String)
    return replace(cohort, examples=cohort.examples.with_columns(outside_study=earlier.fill_null(beyond)))


def check_familiar(
    cohort: Cohort, tokenizer: CodeTokenizer, profile: Profile | None, allowed: bool = False, is_whole: bool = True
) -> Cohort:
    """Every cohort passes through here to be scored. Anyone of an age that training lacked is put outside the study."""
    profile = profile or Profile()
    cohort = _with_ages_checked(cohort, profile.ages)
    inside = inside_study(cohort)
    sample = (inside if len(inside.examples) else cohort).sample(MOST_CHECKED)
    found = doubts(Tally.of(sample, tokenizer), profile, is_whole)
    if grave := [doubt for doubt in found if doubt.is_grave and not allowed]:
        moved = max(doubt.moved for doubt in grave)
        cost = [f"That would change the risk of about {max(moved, 0.01):.0%} of them."] * profile.harms.is_measured
        sentences = " ".join([*(doubt.text for doubt in grave), *cost])
        raise InputError(
            f"These patients are too unlike those the model was trained on for its risks to hold. {sentences} "
            "To score them anyway, give --allow-unfamiliar."
        )
    for doubt in found:
        log.warning("%s", doubt.text)
    return cohort
