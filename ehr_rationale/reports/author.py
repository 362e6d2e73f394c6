"""The items of TRIPOD+AI that only a study's author can fill, by section."""

from ehr_rationale.settings.design import Design

_OPEN = {
    "Introduction": {
        "1 and 2": "A title and an abstract that name the population and the outcome.",
        "3": "The clinical context, existing models, who will use this one and when, and known health inequalities.",
        "4": "The objectives.",
    },
    "Methods": {
        "5": "Where the data came from, why it was chosen, whom it represents, and when follow-up ended.",
        "6a and 6c": "The setting and the centres, and any treatment that bears on the outcome.",
        "7": "Whether the data's quality differs between groups of people.",
        "8": "Why this outcome, who assessed it and how blindly, and whether alike in all groups.",
        "9b and 9c": "How the predictors were measured, by whom, and how blindly.",
        "10": "How the study's size was arrived at.",
        "14": "Which groups matter here, and what else was done for fairness.",
        "16": "Any differences in setting between development and evaluation.",
        "17": "Ethical approval and consent.",
    },
    "Open science": {
        "18": "Funding, conflicts of interest, protocol, registration, and how data and code are shared.",
        "19": "How patients and the public were involved.",
    },
    "Results": {"22": "Where others can get the model folder, and on what terms."},
    "Discussion": {
        "25": "What the results mean beside earlier studies, fairness included.",
        "26": "The study's limitations.",
        "27": "How poor input will be handled in use, what users must know, and what should be studied next.",
    },
}
_UNDEFINED = {"6b and 8a": "Who was eligible, and what the outcome is and when it was assessed: the labels were given."}


def open_items(design: Design) -> dict[str, dict[str, str]]:
    return _OPEN if design.outcome else _OPEN | {"Methods": _UNDEFINED | _OPEN["Methods"]}
