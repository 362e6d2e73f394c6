"""Numbers as a reader would say them, and users' text made safe to show."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

import polars as pl

from ehr_rationale.model.card import Card
from ehr_rationale.model.cautions import cautions
from ehr_rationale.observer import log
from ehr_rationale.settings import Settings
from ehr_rationale.study.description import outcome_name, period

MISSING = "n/a"
FOOTER = "These are the model's reasons, not a diagnosis and not proof of cause."
# Controls, and the format characters that can reorder or hide what follows them.
_UNSAFE = ("Cc", "Cf", "Zl", "Zp")
NEAR_CANDIDATES = 200
_MONTH = 365.25 / 12
_GIVES_A_TIME = re.compile(r"\b(day|week|month|year)s?\b", re.IGNORECASE)


def printable(text: object) -> str:
    if (text := str(text)).isprintable():
        return text
    return "".join(c.encode("unicode_escape").decode() if unicodedata.category(c) in _UNSAFE else c for c in text)


def near_matches(wanted: str, ids: pl.Series) -> str:
    """The end of a message. Ids that share most of the wanted one's letter pairs are compared closely."""
    wanted, ids = wanted.lower(), ids.unique().sort()
    pairs = {wanted[start : start + size] for size in (1, 2, 3, 4) for start in range(min(len(wanted), 40))}
    shared = pl.sum_horizontal(0, *(pl.col("id").str.to_lowercase().str.contains(pair, literal=True) for pair in pairs))
    likely = ids.to_frame("id").sort(shared, descending=True, maintain_order=True)["id"].head(NEAR_CANDIDATES)
    likeness = {name: difflib.SequenceMatcher(None, wanted, name.lower()).ratio() for name in likely}
    near = [name for name in sorted(likeness, key=lambda name: -likeness[name])[:3] if likeness[name] >= 0.6]
    return f"Did you mean {' or '.join(near)}?" if near else f"Ids look like {ids[0]}."


def percent(share: float | None) -> str:
    if share is None:
        return MISSING
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def frequency(risk: float) -> str:
    if risk < 0.001:
        return "under 1 in 1,000"
    return f"about {risk * 1000:.0f} in 1,000" if risk < 0.0095 else f"about {min(99, round(risk * 100))} in 100"


def about_period(days: int) -> str:
    """A share of a horizon as people say it: 91 days is `3 months`."""
    months = round(days / _MONTH)
    is_whole = months > 1 and months % 12 and abs(days - months * _MONTH) <= max(2, days / 200)
    return f"{months} months" if is_whole else period(days)


def figure(value: float | None, interval: Sequence[float] | None = None, spec: str = "z.3f") -> str:
    if value is None:
        return MISSING
    return f"{value:{spec}}" + (f" ({interval[0]:{spec}} to {interval[1]:{spec}})" if interval else "")


def risk_of(settings: Settings) -> str:
    """To follow "risk of": `death within 5 years`. A name that gives its own time is left as it is."""
    given, horizon = settings.training.outcome_name, settings.design.horizon
    name = given or outcome_name(settings.design)
    return name if horizon is None or _GIVES_A_TIME.search(given or "") else f"{name} within {period(horizon)}"


def warn_of_faults(card: Card) -> None:
    for sentence in cautions(card):
        log.warning("%s", sentence)
