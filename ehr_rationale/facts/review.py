"""What is known of each fact before any outcome is seen: what kind of thing it is, and what a review says of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.errors import InputError
from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.facts.vocabulary import ANY_CODE, CONCEPT, named_by
from ehr_rationale.observer import log
from ehr_rationale.settings.training import ScorecardSettings
from ehr_rationale.study.cohort import Cohort
from ehr_rationale.vocab import systems

_SYSTEM, _CODE = pl.col("code_system"), pl.col("code")
_IS_ICD9 = _SYSTEM == systems.ICD9CM
_IS_ICD10 = _SYSTEM.str.contains(r"^ICD[-_ ]?10") & (_SYSTEM != systems.ICD10PCS)
_IS_BLOCK = (_IS_ICD9 | _IS_ICD10) & _CODE.str.contains("-", literal=True)
# Check-ups, screening, follow-up, vaccination, counselling, and normal pregnancy and birth.
_IS_CARE = (
    pl.when(_IS_BLOCK)
    .then(False)
    .when(_IS_ICD10)
    .then(_CODE.str.contains(r"^(Z0[0-489]|Z1[1-3]|Z23|Z3[0-9A]|Z51\.81|Z71|Z76\.[0-2]|O80)"))
    .when(_IS_ICD9)
    .then(_CODE.str.contains(r"^(V0[3-6]|V2[02-8]|V3|V58\.83|V65|V67|V7[02-9]|V8[0-2]|650)"))
    .otherwise(
        pl.col("description").str.contains(
            r"(?i)check.?up|follow.?up|screening|vaccin|immuni[sz]ation|examination|wellness|normal pregnancy"
        )
    )
)
_IS_DIAGNOSIS = _IS_ICD9 | _IS_ICD10 | _SYSTEM.is_in([systems.SNOMED, systems.READ, "CTV3", "ICPC", "PHECODE"])
# Long-term medication and aftercare are coded as diagnoses, and can follow one up.
_IS_TREATMENT = (_IS_ICD10 & _CODE.str.contains("^Z(4[3-9]|51|79)")) | (_IS_ICD9 & _CODE.str.contains("^V5[3-8]"))
# The number beside one of these is an amount or a count, and no result that could be normal.
_IS_GIVEN = _SYSTEM.is_in([systems.SOME_DRUG, systems.NDC, systems.ATC, systems.RXNORM, systems.SOME_PROCEDURE])


@dataclass(frozen=True)
class Review:
    """Each array has one value for each token."""

    is_disease: Array
    is_care: Array  # a check-up or the like
    is_test: Array  # it has results, of which some are normal
    can_follow_up: Array  # its absence after another fact can be a course
    raises: Array
    lowers: Array
    is_considered: Array

    @classmethod
    def of(cls, tokenizer: CodeTokenizer, cohort: Cohort, said: ScorecardSettings) -> "Review":
        """Refuses a review that contradicts itself, or names something that the model cannot know."""
        facts = _Facts(tokenizer, cohort)
        facts.check_concepts()
        raises, lowers = facts.named("raises", said.raises), facts.named("lowers", said.lowers)
        if (both := np.flatnonzero(raises & lowers)).size:
            name = tokenizer.vocabulary.table["code"][int(both[0])]
            raise InputError(f"The review contradicts itself: {name} is in both raises and lowers. Keep it in one.")
        if said.raising_only and said.lowers:
            raise InputError("The review contradicts --raising-only, which lets nothing in lowers be shown.")
        is_test = np.zeros(len(raises), bool)
        is_test[[token for token, scale in tokenizer.vocabulary.scales.items() if len(scale.knots[0]) > 1]] = True
        is_care, is_test = facts.that(_IS_CARE), is_test & ~facts.that(_IS_GIVEN | _IS_ICD9 | _IS_ICD10)
        is_disease = facts.that(_IS_DIAGNOSIS & ~_IS_CARE) & ~is_test
        is_disease[ANY_CODE] = True  # an unknown code may be one
        is_measured = tokenizer.vocabulary.table["quantiles"].is_not_null().to_numpy() & ~facts.that(_IS_GIVEN)
        can_follow_up = (~is_disease & ~is_measured | facts.that(_IS_TREATMENT) | lowers) & ~raises
        considered = facts.named("always_consider", said.always_consider)
        return cls(is_disease, is_care & ~is_test, is_test, can_follow_up, raises, lowers, considered)


class _Facts:
    """The vocabulary's tokens, found by what they are or by the codes that are read as them."""

    def __init__(self, tokenizer: CodeTokenizer, cohort: Cohort) -> None:
        self._tokenizer, self._terminology = tokenizer, cohort.terminology
        self._table = tokenizer.vocabulary.table.with_row_index("token")
        self._recorded = tokenizer.look_up(cohort)
        known = self._recorded.filter(~pl.col("unseen"))
        self._members = known.filter(self._table["code_system"].gather(known["token"]) == CONCEPT)

    def _flags(self, *frames: pl.DataFrame) -> Array:
        return np.isin(np.arange(len(self._table)), np.concatenate([frame["token"] for frame in frames]))

    def that(self, condition: pl.Expr) -> Array:
        """[tokens]. A concept is whatever any of its codes is."""
        return self._flags(
            self._table.filter(condition), self._members.with_columns(description=pl.lit("")).filter(condition)
        )

    def _among(self, codes: pl.DataFrame, patterns: Sequence[str]) -> pl.DataFrame:
        return codes.filter(named_by(codes, patterns, self._terminology, self._tokenizer.spec.shares_eras))

    def named(self, setting: str, patterns: Sequence[str]) -> Array:
        """[tokens]. A list may name a concept, or one of its codes."""
        found = np.zeros(len(self._table), bool)
        for pattern in patterns:
            recorded = self._among(self._recorded, [pattern])
            own = self._flags(
                recorded.filter(~pl.col("unseen")),
                self._among(self._table.filter(~_IS_BLOCK, ~_SYSTEM.is_in(["", CONCEPT])), [pattern]),
                self._table.filter(_SYSTEM == CONCEPT, _CODE.str.to_lowercase() == pattern.lower()),
            )
            if not own.any():
                raise InputError(f"The review's {setting} names {pattern}, {_lacking(recorded)}")
            found |= own
        return found

    def check_concepts(self) -> None:
        concepts = self._tokenizer.spec.concepts
        members = {name: self._among(self._recorded, patterns) for name, patterns in concepts.items()}
        for one, other in combinations(concepts, 2):
            for code in members[one].join(members[other], on="code_id")["code"].head(1):
                raise InputError(f"The review contradicts itself: {code} is in both {one} and {other}. Keep it in one.")
        for name, own in members.items():
            if own["unseen"].all():
                raise InputError(f"The review's concept {name} is {', '.join(concepts[name])}, {_lacking(own)}")
            if absent := [pattern for pattern in concepts[name] if self._among(self._recorded, [pattern]).is_empty()]:
                log.warning("In the review's concept %s, no history has %s.", name, " or ".join(absent))


def _lacking(recorded: pl.DataFrame) -> str:
    if recorded.is_empty():
        return "which matches nothing in these histories. Correct it, or take it out."
    return "which too few training patients have to learn from. Put it in a concept with codes like it, or take it out."
