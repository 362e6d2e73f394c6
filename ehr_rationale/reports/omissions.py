"""Why a fact is not on a patient's page. The scorecard gives the account, and the vocabulary adds to it."""

from collections.abc import Collection

from ehr_rationale.facts.tokenizer import Encoded
from ehr_rationale.runs.run import Run
from ehr_rationale.scorecard import omissions as account

# With fewer training patients, finding no effect says little.
FEW_PATIENTS = 30
UNSEEN = "unseen or rare in training"
NOT_PICKED = "not picked by the selector"


def why_unread(run: Run, has_values: bool) -> str:
    """For a fact that never became a token."""
    newest = run.card.facts.newest_events
    return "its readings are implausible" if has_values and not newest else f"older than the {newest} events read"


def _without_effect(run: Run, token: int, shown_tokens: Collection[int]) -> str:
    table = run.tokenizer.vocabulary.table
    for one, other in run.card.twins:
        if other == token and one in shown_tokens:
            return f"the data cannot tell it from {table['code'][one]}"
    is_rare = (table["patients"][token] or FEW_PATIENTS) < FEW_PATIENTS
    return "too rare in training to tell" if is_rare else account.Omission.NO_EFFECT.value


def omissions(run: Run, patient: Encoded, shown: Collection[int]) -> dict[int, str]:
    """By fact, for those that were read and are not among the `shown`."""
    units = patient.units.select("fact", "token", "unseen").rows()
    if run.scorecard is None or run.card.network == "method":
        return {fact: UNSEEN if unseen else NOT_PICKED for fact, _, unseen in units}
    shown_tokens, found = {token for fact, token, _ in units if fact in shown}, {}
    for (fact, token, unseen), why in zip(units, account.omissions(run.scorecard, patient.examples), strict=True):
        if why == account.Omission.NO_EFFECT:
            found[fact] = UNSEEN if unseen else _without_effect(run, token, shown_tokens)
        else:
            found[fact] = why.value
    return found
