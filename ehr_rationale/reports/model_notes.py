"""What `train` and the report both say of a model, a sentence or two at a time."""

from collections.abc import Iterator

from ehr_rationale.reports.tables import Figures, Table
from ehr_rationale.reports.wording import percent
from ehr_rationale.runs.run import Run

COURSES_NAMED = 6


def pages(run: Run, figures: Figures) -> Iterator[str]:
    if run.card.settings.training.selects and "rationales" in figures:
        shown = figures["rationales"]
        used, recorded, empty = shown["mean_codes"], shown["mean_history_codes"], shown["empty_share"]
        none = f", and {percent(empty)} of pages have none" if empty else ""
        yield f"On average, a risk is made from {used:.1f} of a patient's {recorded:.1f} facts{none}."


def patterns(run: Run) -> list[str]:
    """The courses' names, the weightiest first."""
    name, found = run.tokenizer.vocabulary.name, run.scorecard.courses if run.scorecard else ()
    return [one.pattern(name(one.first.node), name(one.then.node) if one.then else "") for one in found]


def courses(run: Run) -> Table:
    names = patterns(run)
    more = f"And {len(names) - COURSES_NAMED} more, which `drivers` lists." if len(names) > COURSES_NAMED else ""
    return Table("Courses of events that raise the risk", [""], [[name] for name in names[:COURSES_NAMED]], more)


def encoder(run: Run) -> Iterator[str]:
    if (gain := run.card.encoder_gain) is not None:
        verdict = "and was kept" if run.card.network == "encoder" else "which is no clear gain, so it was not kept"
        yield f"The encoder changed the AUC on validation by {gain:+z.3f}, {verdict}."


def review(run: Run) -> Iterator[str]:
    """In full, since it is part of the model."""
    chosen = run.card.settings.training.scorecard
    for name, codes in chosen.concepts.items():
        yield f'The review reads {", ".join(codes)} as one fact, "{name}".'
    rules = {"keeps {} under consideration": chosen.always_consider}
    rules |= {"lets {} only raise the risk": chosen.raises, "lets {} only lower the risk": chosen.lowers}
    yield from (f"The review {rule.format(', '.join(codes))}." for rule, codes in rules.items() if codes)


def study_size(figures: Figures, may_count: bool = True) -> Iterator[str]:
    if not (size := figures.get("sample_size")):
        return
    needs = f"choosing among {size['candidates']:,} candidate parameters needs {size['cases_needed']:,} cases"
    if size["kept"]:
        needs += f", and fitting just the {size['kept']:,} that were kept needs {size['cases_needed_for_kept']:,}"
    if size["cases"] >= size["cases_needed"]:
        verdict = "enough"
    elif size["cases"] >= (size["cases_needed_for_kept"] or size["cases_needed"]):
        verdict = "enough for what was kept, but weaker risk factors may have been missed"
    else:
        verdict = "too few: expect missed risk factors and unsure risks"
    had = f"Training had {size['cases']:,}, which is" if may_count else "Training's cases were"
    yield f"By the criteria of Riley et al. (2020), {needs}. {had} {verdict}."
