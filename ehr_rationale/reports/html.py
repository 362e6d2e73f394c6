"""Pages as HTML. Everything is escaped by the template engine, and nothing is fetched."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ehr_rationale.reports.wording import percent, printable


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ehr_rationale.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "printable": printable}
    return environment


def render(template: str, embedded: bool = False, **content: Any) -> str:
    """A whole document or, if `embedded`, a fragment for a notebook, whose styles reach nothing outside it."""
    return _environment().get_template(template).render(content, embedded=embedded)
