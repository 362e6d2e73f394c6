"""Why a fact is not on a patient's page, as the screen accounts for it. The selector itself gives no account."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from ehr_rationale.arrays import Array
from ehr_rationale.facts.tokenizer import Encoded
from ehr_rationale.facts.vocabulary import ANY_CODE
from ehr_rationale.runs.run import Run
from ehr_rationale.runs.screens import Cutoffs, read_cutoffs, read_screen
from ehr_rationale.scorecard.pricing import shortlisted, stakes
from ehr_rationale.scorecard.screen import Screen
from ehr_rationale.tokens.examples import LAST, RECENCY, SCORE, Examples
from ehr_rationale.tokens.ranking import allowance

# With fewer training patients, finding no effect says little.
FEW_PATIENTS = 30
QUARTILE = 0.675  # as a normal score
UNSEEN = "unseen or rare in training"
NOT_PICKED = "not picked by the selector"


def why_unread(run: Run, has_values: bool) -> str:
    """For a fact that never became a token."""
    newest = run.card.facts.newest_events
    return "its readings are implausible" if has_values and not newest else f"older than the {newest} events read"


@dataclass(frozen=True)
class _Account:
    run: Run
    screen: Screen
    cutoffs: Cutoffs
    stakes: float  # the patient's; a fact's size is multiplied by it
    shown_tokens: Collection[int]
    is_full: bool

    def without_effect(self, token: int, is_unseen: bool) -> str:
        table = self.run.tokenizer.vocabulary.table
        if is_unseen:
            return UNSEEN
        for one, other in self.run.card.twins:
            if other == token and one in self.shown_tokens:
                return f"the data cannot tell it from {table['code'][one]}"
        is_rare = (table["patients"][token] or FEW_PATIENTS) < FEW_PATIENTS
        return "too rare in training to tell" if is_rare else "no effect found beyond other facts, though it may matter"

    def _would_pass(self, score: float, stakes: float) -> bool:
        return abs(score) * stakes > max(self.cutoffs.floor, self.cutoffs.threshold)

    def too_weak(self, unit: dict[str, Any]) -> str:
        if self._would_pass(unit["score"], stakes=1):
            return "too small to matter at so low a risk"
        if unit["is_typical"] and unit["token"] in self.run.tokenizer.vocabulary.scales and not unit["unseen"]:
            return "its value is typical"
        is_faded = self._would_pass(unit["score_today"], self.stakes)
        return "too old to matter here" if is_faded else "too small to matter here"

    def of(self, unit: dict[str, Any]) -> str:
        token = unit["token"]
        if self.screen.read_as[token] != token:
            return "dropped, since its effect differs between sites"
        if token == ANY_CODE or not self.screen.weights[token].any():
            return self.without_effect(token, unit["unseen"])
        if unit["score"] < 0 and self.run.card.settings.training.necessity.raising_only:
            return "does not raise the estimate"
        if not self._would_pass(unit["score"], self.stakes):
            return self.too_weak(unit)
        is_crowded_out = self.is_full or not unit["is_listed"]
        return "stronger facts fill the page" if is_crowded_out else "adds too little beside the other facts"


def _is_typical(examples: Examples) -> Array:
    if LAST not in examples.features:
        return np.zeros(examples.lengths.sum(), bool)
    return np.asarray(np.abs(examples.column(LAST)) <= QUARTILE)


def omissions(run: Run, patient: Encoded, shown: Collection[int]) -> dict[int, str]:
    """By fact, for those that were read and are not among the `shown`."""
    training, examples, units = run.card.settings.training, patient.examples, patient.units
    if training.recipe != "necessity":
        return {fact: UNSEEN if unseen else NOT_PICKED for fact, unseen in units.select("fact", "unseen").rows()}
    screen, cutoffs = read_screen(run.model_folder), read_cutoffs(run.model_folder)
    screened = screen.applied(examples)
    is_listed = shortlisted(screened, cutoffs.floor, cutoffs.focus, training.budget, training.necessity.raising_only)
    today = examples.with_columns(**{RECENCY: examples.column(RECENCY).clip(max=0)})
    units = units.with_columns(
        score=screened.column(SCORE),
        score_today=screen.scores(today),
        is_listed=is_listed,
        is_typical=_is_typical(examples),
    )
    is_shown = units["fact"].is_in(list(shown))
    is_full = len(shown) >= allowance(training.budget, examples.lengths)[0]
    at_stake = float(stakes(screened, cutoffs.focus).min(initial=1))
    account = _Account(run, screen, cutoffs, at_stake, set(units.filter(is_shown)["token"]), is_full)
    return {unit["fact"]: account.of(unit) for unit in units.filter(~is_shown).iter_rows(named=True)}
