"""The one floor under everything that is shared: a model, a run's summary and the report."""

from typing import Any

# No name, count or value may rest on fewer people. It is CMS's rule for published counts.
MIN_PEOPLE = 11


def floored_flow(steps: list[dict[str, Any]], floor: int = MIN_PEOPLE) -> list[dict[str, Any]]:
    """A flow table in which a loss of a few patients has no `count`, but is `between` two numbers.

    So is the number that they were taken from, or subtraction would give them.
    """
    floored = [dict(step) for step in steps]
    people = [step for step in floored if step["unit"] == "patients"]
    for step in people:
        if step["lost"] and 0 < (step["count"] or 0) < floor:
            step |= {"count": None, "between": [1, floor - 1]}
    if any(step["count"] is None for step in people):
        ranges = [step.get("between") or [step["count"]] * 2 for step in people[1:]]
        people[0] |= {"count": None, "between": [sum(ends) for ends in zip(*ranges, strict=True)]}
    return floored
