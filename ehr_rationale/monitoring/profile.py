"""Training's patients in aggregate. The profile travels in model/, so nothing in it rests on a few people."""

import math
from dataclasses import replace
from pathlib import Path

import polars as pl

from ehr_rationale.facts.tokenizer import CodeTokenizer
from ehr_rationale.files import write_text
from ehr_rationale.monitoring.aspects import UNKNOWN_FACTS, aspects_of, unknown_shares
from ehr_rationale.monitoring.distributions import Distribution, rounded
from ehr_rationale.monitoring.harms import Harms, Score
from ehr_rationale.monitoring.tally import Tally
from ehr_rationale.privacy import MIN_PEOPLE
from ehr_rationale.run_files import PROFILE
from ehr_rationale.schema import TEST, VAL
from ehr_rationale.settings.base import Frozen
from ehr_rationale.settings.training import Training
from ehr_rationale.study.cohort import Cohort

MOST_DRIVERS = 50
COMMON_SHARE = 0.005


def _as_in_population(cohort: Cohort, prevalence: float | None) -> Cohort:
    """A case-control sample, thinned until its cases are as common as they are among those who will be scored."""
    cases, controls = (cohort.examples.filter(label=label) for label in (1, 0))
    if prevalence is None or not (len(cases) and len(controls)):
        return cohort
    total = min(len(cases) / prevalence, len(controls) / (1 - prevalence))
    kept = [cases.sample(round(total * prevalence), seed=0), controls.sample(round(total * (1 - prevalence)), seed=0)]
    return replace(cohort, examples=pl.concat(kept).sort("example"))


def _age_limits(people: pl.DataFrame) -> tuple[int, int] | None:
    """The very youngest and oldest may not be told, so each limit is reckoned from how fast the ages thin out."""
    ages = people.drop_nulls("age").group_by("patient_id").agg(first=pl.col("age").min(), last=pl.col("age").max())
    if len(ages) < 8 * MIN_PEOPLE:
        return None
    ranks = [MIN_PEOPLE - 1, 4 * MIN_PEOPLE - 1]
    (young, less_young), (old, less_old) = ages["first"].sort()[ranks], ages["last"].sort(descending=True)[ranks]
    least = (old - young) / 20 + 1
    below, above = max(least, 3 * (less_young - young)), max(least, 3 * (old - less_old))
    return max(0, math.floor(young - below)), math.ceil(old + above)


def _drivers(tally: Tally, scores: pl.DataFrame, least: int) -> dict[int, float]:
    """What each fact in rationales adds to the mean risk, by token. The weightiest comes first."""
    carriers = tally.facts.filter(~pl.col("unknown")).group_by("token").agg(patients=pl.col("example").n_unique())
    effect = pl.col("effect") / len(scores)
    summed = tally.reasons(scores).filter(~pl.col("unknown")).group_by("token")
    common = summed.agg(net=effect.sum(), gross=effect.abs().sum()).join(carriers, on="token")
    ranked = common.filter(pl.col("patients") >= least).sort("gross", "token", descending=True)
    return {token: rounded(net) for token, net in ranked.select("token", "net").iter_rows()}


class Profile(Frozen):
    """An empty one stands for a model that kept none."""

    patients: int = 0
    distributions: dict[str, dict[str, Distribution]] = {}  # noqa: RUF012 - pydantic copies it
    common: tuple[str, ...] = ()  # the facts that at least `common_from` patients had
    common_from: int = MIN_PEOPLE
    # What each token and each course adds to the mean risk.
    effects: dict[int, float] = {}  # noqa: RUF012
    courses: dict[str, float] = {}  # noqa: RUF012
    ages: tuple[int, int] | None = None  # beyond these the model has nobody to go by
    harms: Harms = Harms()

    @classmethod
    def of(
        cls,
        cohort: Cohort,
        tokenizer: CodeTokenizer,
        predicted: pl.DataFrame | pl.LazyFrame,
        training: Training,
        score: Score | None = None,
    ) -> "Profile":
        """Of those outside the test split. `predicted` has `predict`'s rows for them, and `score` makes more."""
        least, known = training.facts.fewest, cohort.where(pl.col("split") != TEST)
        tally = Tally.of(_as_in_population(known, training.prevalence), tokenizer)
        if len(tally.people) < least:
            return cls()
        scores = tally.scores(predicted)
        kinds, effects = [kind for kind, count in tally.kinds.items() if count >= least], _drivers(tally, scores, least)
        common = tally.courses(scores).filter(pl.col("patients") >= least)
        courses = {pattern: rounded(net) for pattern, net in common.select("pattern", "net").iter_rows()}
        aspects = aspects_of(tally, scores, kinds, list(effects)[:MOST_DRIVERS], courses)
        # The vocabulary was chosen on the training split, where unknown codes are therefore too few.
        held_out = tally.recorded.join(tally.people.filter(split=VAL).select("example"), on="example", how="semi")
        if held_out["example"].n_unique() >= least:
            aspects["unknown"] = {UNKNOWN_FACTS: unknown_shares(held_out)}
        common_from = max(least, round(COMMON_SHARE * len(tally.people)))
        return cls(
            patients=len(tally.people),
            distributions={
                topic: {name: Distribution.of(found[name]) for name in sorted(found) if len(found[name]) >= least}
                for topic, found in aspects.items()
            },
            common=tuple(tally.carriers().filter(pl.col("patients") >= common_from)["name"].sort()),
            common_from=common_from,
            effects=effects,
            courses=courses,
            ages=_age_limits(known.examples) if tokenizer.spec.demographics.has_age else None,
            harms=Harms.of(tally, scores, [*kinds, *map(str, effects)], score) if score else Harms(),
        )

    def usual(self, topic: str, name: str) -> Distribution | None:
        return self.distributions.get(topic, {}).get(name)

    def save(self, model_folder: Path) -> None:
        """Before the model is saved, which seals it."""
        model_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(model_folder / PROFILE, self.model_dump_json())
