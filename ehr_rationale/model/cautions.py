"""What anyone must be told before they rely on a model, or on one of its risks."""

import polars as pl

from ehr_rationale.model.card import Card

NO_BETTER_THAN_CHANCE = (
    "This model did no better than chance on validation patients. Do not rely on its risks or reasons."
)
FAILED_AUDIT = "This model failed its audit: which facts it shows may say more than the facts do."
THIN_HISTORY = "Too little history: this risk rests on almost no information."
MANY_UNSEEN = 1 / 3  # of a patient's codes. Nearly every real record has a few.


def cautions(card: Card) -> list[str]:
    """Those that hold for every patient."""
    faults = {NO_BETTER_THAN_CHANCE: not card.outcome.beats_chance, FAILED_AUDIT: card.failed_audit}
    return [sentence for sentence, applies in faults.items() if applies]


def patient_cautions(card: Card) -> list[pl.Expr]:
    """Each is a sentence or null, for a frame with `age`, `sex` and `predict`'s columns."""
    known, unseen, codes = card.facts.demographics, pl.col("unseen_codes"), pl.col("history_codes")
    outside = pl.format("Outside the study, so the model is not meant for this patient: {}.", "outside_study")
    found = [*map(pl.lit, cautions(card)), outside]
    if known.usual_age is not None:
        sentence = f"Age is unknown: the cohort's usual age, {known.usual_age:g}, stands in."
        found.append(pl.when(pl.col("age").is_null()).then(pl.lit(sentence)))
    if known.sex_shares is not None:
        sexes = " and ".join(known.sexes)
        sentence = f"Sex is unknown, or not one seen in training: the risk lies between those for {sexes}."
        found.append(pl.when(~pl.col("sex").is_in(known.sexes).fill_null(False)).then(pl.lit(sentence)))
    unread = pl.format(
        "{} of {} codes are unseen or rare in training: read as a broader category, if any.", unseen, codes
    )
    return [
        *found,
        pl.when("thin_history").then(pl.lit(THIN_HISTORY)),
        pl.when(unseen > 0, unseen >= MANY_UNSEEN * codes).then(unread),
    ]
