"""No confident risk from a misread: a file is compared with training before it is scored.

A gross difference is refused and a lesser one is warned of. A few patients cannot show that a file was misread, so for
them it is nearly always a warning.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.errors import InputError
from ehr_rationale.facts.scales import SCORES
from ehr_rationale.facts.spec import Demographics
from ehr_rationale.facts.tokenizer import THIN_CODES, CodeTokenizer
from ehr_rationale.facts.vocabulary import RESERVED
from ehr_rationale.monitoring.aspects import ALL_KINDS, ANY_FACT, UNKNOWN_FACTS
from ehr_rationale.monitoring.profile import Distribution, Profile
from ehr_rationale.monitoring.recognition import COVARIATE_KIND, VALUES, kind_of, token_name
from ehr_rationale.monitoring.tally import Tally, inside_study
from ehr_rationale.observer import log
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab.systems import DIAGNOSES, KEY

# Shares of what training had that is lost here.
MANY, MOST, NEARLY_ALL = 0.2, 0.5, 0.9
ENOUGH_PATIENTS, ENOUGH_CODES = 10, 30
UNLIKELY, DOUBTFUL = 1e-4, 0.05
RELIED_ON = 0.02  # of all the effects in training's rationales
COMMON_KIND = 0.05  # of a vocabulary
FAR_TIMES = 2


class _Tail(NamedTuple):
    score: float  # the normal score where it starts
    share: float  # of like patients, at most
    doubtful: float  # the share of the other patients that has moved into it
    grave: float


# Bilirubin runs from 0.2 to 40, so in a unit 17 times smaller most values are still short of the far tail.
TAILS = (_Tail(2.0, 0.05, MANY, MOST), _Tail(1.0, 0.2, MOST, 0.8))


class Doubt(NamedTuple):
    text: str
    is_grave: bool


@dataclass(frozen=True)
class _Usual:
    """Shares in training."""

    with_codes: float
    unknown: float
    kinds: dict[str, float]
    reliance: dict[str, float] | None = None
    recency: Distribution | None = None  # of the days since a patient's newest record
    is_measured: bool = True  # otherwise the shares are assumed

    @classmethod
    def of(cls, profile: Profile | None, tokenizer: CodeTokenizer) -> "_Usual":
        if profile is None or ANY_FACT not in profile.distributions["volume"]:
            return cls._assumed(tokenizer)
        found = profile.distributions
        unknown = found["unknown"].get(UNKNOWN_FACTS)
        kinds = {kind: share.mean for kind, share in found["feeds"].items()}
        with_codes, recency = found["volume"][ANY_FACT].mean, found["recency"].get(ALL_KINDS)
        return cls(with_codes, unknown.mean if unknown else 0, kinds, profile.reliance, recency)

    @classmethod
    def _assumed(cls, tokenizer: CodeTokenizer) -> "_Usual":
        """A format-1 model on its own knows only its vocabulary, and whether thin histories were common."""
        codes = tokenizer.vocabulary.table.select(KEY).rows()[len(RESERVED) :]
        sizes = Counter(kind_of(*code) for code in codes)
        kinds = {kind: MANY for kind, size in sizes.items() if size >= COMMON_KIND * len(codes)}
        return cls(1 if tokenizer.spec.thin_below >= THIN_CODES else 0.4, 0, kinds, is_measured=False)

    def relies_on(self, name: str) -> bool:
        return self.is_measured and (self.reliance is None or self.reliance.get(name, 0) >= RELIED_ON)

    def against(self, share: float) -> str:
        return f", against {share:.0%} in training" if self.is_measured else ""


def _chance(count: int, total: int, share: float) -> float:
    """Chernoff's bound on the chance of a count as far as this from its expected share."""
    share = min(max(share, 0.01), 0.99)
    cells = ((count, total * share), (total - count, total * (1 - share)))
    return math.exp(-sum(seen * math.log(seen / expected) for seen, expected in cells if seen))


def _shortfall(count: int, total: int, share: float) -> tuple[float, bool]:
    """How much of the expected share is lacking, if that could not well be chance; and whether it surely is not."""
    chance = _chance(count, total, share)
    is_sure = chance < UNLIKELY and total >= ENOUGH_PATIENTS
    is_telling = is_sure or (not count and chance < DOUBTFUL)
    return (1 - count / total / share if is_telling and share else 0), is_sure


def _unknown_codes(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    unknown = tally.recorded.filter("unknown")
    share = len(unknown) / max(1, len(tally.recorded))
    lost = (share - usual.unknown) / max(1 - usual.unknown, 1e-9)
    if lost <= MANY or _chance(len(unknown), len(tally.recorded), usual.unknown) > DOUBTFUL:
        return
    systems = tally.codes["code_system"].gather(unknown["code_id"])
    system, own = systems.mode().sort()[0], set(tally.tokenizer.vocabulary.table["code_system"]) - {""}
    if tally.tokenizer.spec.shares_eras and own & {*DIAGNOSES}:
        own |= {*DIAGNOSES}
    text = f"{share:.0%} of the codes are unknown to the model{usual.against(usual.unknown)}."
    if system not in own:
        text += f" They are read as {system}, and the model knows {', '.join(sorted(own))}; see --code-system."
    is_other_era = system in {*DIAGNOSES} - own and bool(own & {*DIAGNOSES})
    if is_other_era:
        text += " A newly trained model would read both editions."
    yield Doubt(text, lost > MOST and (is_other_era or len(unknown) >= ENOUGH_CODES))


def _empty_histories(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    count, total = tally.recorded["example"].n_unique(), len(tally.people)
    lost, is_sure = _shortfall(count, total, usual.with_codes)
    if lost > MANY:
        yield Doubt(
            f"{1 - count / total:.0%} of the patients have an empty history{usual.against(1 - usual.with_codes)}. "
            "Check the index date, the dates and that the files' ids match.",
            lost > MOST and is_sure,
        )


def _absent_kinds(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    # A model's only kind of code is covered by the two checks above.
    coded = [kind for kind in usual.kinds if kind != VALUES and not kind.startswith(COVARIATE_KIND)]
    for kind, share in usual.kinds.items():
        count, total = tally.kinds.get(kind, 0), len(tally.people)
        lost, is_sure = _shortfall(count, total, share)
        if lost > MOST and [kind] != coded:
            yield Doubt(
                f"The model reads {kind}, and finds that in {count / total:.0%} of the patients{usual.against(share)}. "
                "Check that no file or column is missing.",
                lost > NEARLY_ALL and is_sure and usual.relies_on(kind),
            )


def _late_feed(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    days = tally.recorded["days"].drop_nulls().to_numpy()
    if usual.recency is None or not len(days):
        return
    recency, patients = usual.recency, tally.recorded["example"].n_unique()
    older = [count for cut, count in zip(recency.cuts, recency.above, strict=True) if cut < days.min()]
    newer_share = 1 - min(older, default=recency.patients) / recency.patients
    if _shortfall(0, patients, newer_share)[1]:
        yield Doubt(
            f"Nobody has a record in the {days.min() - 1:,} days before the index date, though {newer_share:.0%} or "
            "more did in training. If the feed is late, the risks will be wrong; check --index-date.",
            is_grave=False,
        )


def _other_units(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    valued = tally.facts.drop_nulls("value").group_by("code_id").len()
    strange = tally.codes.drop_nulls("usual_token").join(valued, on="code_id").sort("code_id")
    for token, unit, count in strange.select("usual_token", "unit", "len").iter_rows():
        own = tally.tokenizer.vocabulary.table["unit"][token]
        is_most = count >= max(ENOUGH_PATIENTS, len(tally.readings.filter(token=token)))
        yield Doubt(
            f"{token_name(tally.tokenizer, token)} comes in {unit or 'no unit'}, and the model learned it in "
            f"{own or 'no unit'}, so these values cannot be read. Convert them.",
            is_most and usual.relies_on(str(token)),
        )


def _other_scales(tally: Tally, usual: _Usual) -> Iterator[Doubt]:
    """A unit changed without a word. Many values in one tail show it, and so does even one that is far outside."""
    vocabulary = tally.tokenizer.vocabulary
    for (token,), facts in sorted(tally.readings.partition_by("token", as_dict=True).items()):
        values, quantiles = facts["value"].to_numpy(), vocabulary.scales[token].quantiles
        is_far = (values > FAR_TIMES * quantiles[-1]) & (quantiles[-1] > 0)
        is_far |= (values < quantiles[0] / FAR_TIMES) & (quantiles[0] > 0)
        # The scale of a rare measurement stops well short of its ends.
        least_share = ENOUGH_PATIENTS / (vocabulary.table["patients"][token] or math.inf)
        found = []
        for tail in TAILS:
            low, high = np.interp([-tail.score, tail.score], SCORES, quantiles)
            in_tail = int(max((values < low).sum(), (values > high).sum()))
            expected = min(max(tail.share, least_share), 0.5)
            lost, is_sure = _shortfall(len(values) - in_tail, len(values), 1 - expected)
            if (is_sure and lost > tail.doubtful) or is_far.mean() > MOST:
                span = f"{low:,.4g} to {high:,.4g} {vocabulary.table['unit'][token]}".strip()
                side = "above" if (values > high).sum() == in_tail else "below"
                text = f"{in_tail / len(values):.0%} of the patients measured are {side} training's usual {span}"
                is_grave = is_sure and lost > tail.grave and usual.relies_on(str(token))
                found.append(Doubt(f"{token_name(tally.tokenizer, token)}: {text}. Check its unit.", is_grave))
        if found:
            yield max(found, key=lambda doubt: doubt.is_grave)


def doubts(tally: Tally, profile: Profile | None) -> list[Doubt]:
    usual = _Usual.of(profile, tally.tokenizer)
    checks = (_unknown_codes, _empty_histories, _absent_kinds, _late_feed, _other_units, _other_scales)
    return [doubt for check in checks for doubt in check(tally, usual)]


def _warn_of_stand_ins(people: pl.DataFrame, known: Demographics) -> None:
    """Where nobody has one, the tokenizer has said so."""
    lacking = {
        "age is unknown": people["age"].is_null() & (known.usual_age is not None),
        f"sex is not {' or '.join(known.sexes)}": ~people["sex"].is_in(known.sexes).fill_null(False)
        & (known.sex_shares is not None),
    }
    for what, lacks in lacking.items():
        if lacks.any() and not lacks.all():
            log.warning(
                "Patients whose %s: %s. Training had too few such to learn from, so a typical value stands in.",
                what, f"{people.filter(lacks)['patient_id'].n_unique():,}",
            )  # fmt: skip


def check_familiar(cohort: Cohort, tokenizer: CodeTokenizer, profile: Profile | None, allowed: bool = False) -> None:
    """Every cohort passes through here on its way to be scored."""
    inside = inside_study(cohort)
    found = doubts(Tally.of(inside if len(inside.examples) else cohort, tokenizer), profile)
    grave = [doubt.text for doubt in found if doubt.is_grave and not allowed]
    if grave:
        raise InputError(
            f"These patients are too unlike those the model was trained on for its risks to hold. {' '.join(grave)} "
            "To score them anyway, give --allow-unfamiliar."
        )
    for doubt in found:
        log.warning("%s", doubt.text)
    _warn_of_stand_ins(cohort.examples, tokenizer.spec.demographics)
