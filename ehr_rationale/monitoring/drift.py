"""What has moved since training, and what that does to the risk."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ehr_rationale.arrays import Array
from ehr_rationale.monitoring.aspects import RISK, aspects_of
from ehr_rationale.monitoring.distributions import Difference, Distribution, chance_of
from ehr_rationale.monitoring.profile import Profile
from ehr_rationale.monitoring.recognition import ALL_KINDS, VALUES, kind_of, token_name
from ehr_rationale.monitoring.tally import Tally

# The most chance of any finding in a like month, shared among the topics and then among each one's comparisons.
FALSE_ALARMS = 0.02
# Each topic has its heading. Likely causes come before what follows from them.
TOPICS = {
    "units": "Units", "feeds": "Feeds", "recency": "Recency", "history": "Length of history",
    "detail": "Detail of codes", "values": "Values", "drivers": "Drivers", "courses": "Courses",
    "new codes": "New codes", "unknown": "Unknown codes", "volume": "Volume", "people": "Age and sex", "risk": "Risks",
}  # fmt: skip
_PHRASES = {"recency": "Days since the newest", "history": "Days since the oldest", "volume": "Number of"}
NEW_SHARE, NEW_RATIO = 0.02, 3
_LEVEL = FALSE_ALARMS / len(TOPICS)


class Finding(NamedTuple):
    topic: str
    name: str
    training: float | None  # a share of patients, or a median; None for a code that was too rare to record
    now: float
    risk_change: float | None  # in what the facts concerned add to the mean risk; None where that cannot be told
    message: str


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0 < share < 0.1 else f"{share:.0%}"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def _precedence(finding: Finding) -> tuple[int, float, str]:
    size = finding.now if finding.topic == "new codes" else abs(finding.risk_change or 0)
    return list(TOPICS).index(finding.topic), -size, finding.name


@dataclass(frozen=True)
class Month:
    """New patients beside training's."""

    profile: Profile
    tally: Tally
    scores: pl.DataFrame  # `predict`'s rows for the tally's patients

    @property
    def mean_risk(self) -> float:
        return float(self.scores["risk"].to_numpy().mean())

    @property
    def usual_risk(self) -> float | None:
        usual = self.profile.usual("risk", RISK)
        return None if usual is None else usual.mean

    def findings(self) -> list[Finding]:
        found = [*self._moved(), *self._newcomers()]
        # These would only say again, less exactly, what another finding says.
        repeats = {("drivers", one.name) for one in found if one.topic == "units"}
        repeats |= {(one.topic, ALL_KINDS) for one in found if one.name != ALL_KINDS}
        return sorted((one for one in found if (one.topic, one.name) not in repeats), key=_precedence)

    def courses(self) -> list[dict[str, Any]]:
        """How many patients have each, whether or not that has changed."""
        counts = dict.fromkeys(self.profile.courses, 0) | dict(self._courses.select("pattern", "patients").rows())
        usual = {pattern: share.mean for pattern, share in self.profile.distributions.get("courses", {}).items()}
        return [
            {"pattern": name, "patients": count, "share": count / len(self.scores), "training_share": usual.get(name)}
            for name, count in counts.items()
        ]

    @cached_property
    def _courses(self) -> pl.DataFrame:
        return self.tally.courses(self.scores)

    @cached_property
    def _effects(self) -> pl.DataFrame:
        """What each reason adds to the mean risk."""
        return self.tally.reasons(self.scores).with_columns(net=pl.col("effect") / len(self.scores))

    def _moved(self) -> Iterator[Finding]:
        trained = self.profile.distributions
        drivers = [int(token) for token in trained["drivers"]]
        aspects = aspects_of(self.tally, self.scores, trained["feeds"], drivers, self.profile.courses)
        for topic, distributions in trained.items():
            for name, usual in distributions.items():
                numbers = aspects[topic].get(name, np.zeros(0))
                if moved := usual.difference(numbers, _LEVEL / len(distributions)):
                    yield self._finding(topic, name, usual, numbers, moved)

    def _finding(self, topic: str, name: str, usual: Distribution, numbers: Array, moved: Difference) -> Finding:
        title = token_name(self.tally.tokenizer, int(name)) if topic in ("drivers", "values") else name
        unit = self.tally.tokenizer.vocabulary.table["unit"][int(name)] if topic == "values" else ""
        before, after = usual.median, float(np.median(numbers))
        if usual.is_share:
            before, after = moved.training, moved.now
            had = f'the course "{title}"' if topic == "courses" else title
            message = f"{_percent(after)} of patients have {had}, against {_percent(before)} in training."
        elif topic in ("unknown", "risk"):
            before, after = usual.mean, float(numbers.mean())
            subject = "The mean risk is" if topic == "risk" else "The share of codes unknown to the model is"
            message = (
                f"{subject} {_percent(after)}, against {_percent(before)} in training. {_percent(moved.now)} of "
                f"patients are above {_percent(moved.cut)}, against {_percent(moved.training)}."
            )
        else:
            subject = f"{_PHRASES[topic]} {title.removeprefix('all ')}" if topic in _PHRASES else title
            median = f"{_number(after)} {unit}".strip()
            message = (
                f"{subject}: median {median}, against {_number(before)} in training. "
                f"{_percent(moved.now)} are above {_number(moved.cut)}, against {_percent(moved.training)}."
            )
        return Finding(topic, title, before, after, self._risk_change(topic, name), message)

    def _risk_change(self, topic: str, name: str) -> float | None:
        if topic in ("detail", "unknown", "volume", "people") or self.usual_risk is None:
            return None
        if topic == "courses":
            return float(self._courses.filter(pattern=name)["net"].sum()) - self.profile.courses[name]
        if topic in ("drivers", "values"):
            return self._change_from([int(name)])
        if topic == "risk" or name == ALL_KINDS:
            return self.mean_risk - self.usual_risk
        vocabulary = self.tally.tokenizer.vocabulary
        kinds = (kind_of(*code) for code in vocabulary.table.select("code_system", "code").iter_rows())
        return self._change_from(
            list(vocabulary.scales) if name == VALUES else [token for token, kind in enumerate(kinds) if kind == name]
        )

    def _change_from(self, tokens: list[int]) -> float:
        now = self._effects.filter(pl.col("token").is_in(tokens), ~pl.col("unknown"))["net"].sum()
        return float(now) - sum(self.profile.effects.get(token, 0) for token in tokens)

    def _newcomers(self) -> Iterator[Finding]:
        """Codes that were rare in training, or absent, and are common now: where a recoded driver went."""
        profile, patients = self.profile, len(self.tally.people)
        rare, most = self.tally.carriers().filter(~pl.col("name").is_in(profile.common)), profile.common_from - 1
        large = rare.filter(pl.col("patients") >= patients * max(NEW_SHARE, NEW_RATIO * most / profile.patients))
        for code in large.join(self.tally.codes.unique("name", keep="first"), on="name").to_dicts():
            if chance_of(most, profile.patients, code["patients"], patients) < _LEVEL / len(rare):
                yield self._newcomer(code, code["patients"] / patients)

    def _newcomer(self, code: dict[str, Any], share: float) -> Finding:
        tokenizer, usual_token = self.tally.tokenizer, code["usual_token"]
        if usual_token is not None and code["unseen"]:
            title, own = token_name(tokenizer, usual_token), tokenizer.vocabulary.table["unit"][usual_token]
            message = (
                f"{title} comes in {code['unit'] or 'no unit'} for {_percent(share)} of patients. The model learned it "
                f"in {own or 'no unit'}, and cannot read these values."
            )
            return Finding("units", title, None, share, self._change_from([usual_token]), message)
        title = f"{code['code']} {self.tally.cohort.terminology.describe(code['code_system'], code['code'])}".strip()
        message = f"{_percent(share)} of patients have {title}, which was rare or absent in training."
        if code["unseen"]:
            read_as = "an unknown code" if code["unknown"] else token_name(tokenizer, code["token"])
            message += f" The model reads it as {read_as}."
        added = float(self._effects.filter(name=code["name"])["net"].sum())
        return Finding("new codes", title, None, share, added, message)
