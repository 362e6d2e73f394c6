"""Documents that lack the query which a model needs. It would answer all the same, and with confidence."""

from ehr_rationale.errors import InputError
from ehr_rationale.observer import log
from ehr_rationale.text.documents import Document


def without_query(documents: list[Document]) -> list[Document]:
    return [document for document in documents if not any(map(str.isalnum, document.query))]


def _shortfall(lacking: list[Document], documents: list[Document]) -> str:
    return f"{lacking[0].where} has no query ({len(lacking):,} of {len(documents):,} lack one)"


def require_queries(documents: list[Document]) -> None:
    if lacking := without_query(documents):
        raise InputError(
            f"{_shortfall(lacking, documents)}, and --preset queries needs it. "
            "Put each question or claim in a field named 'query'."
        )


def warn_of_missing_queries(documents: list[Document]) -> None:
    if lacking := without_query(documents):
        log.warning(
            "%s. Every training document had a field named 'query', so results without it may be wrong.",
            _shortfall(lacking, documents),
        )
