"""FHIR's files to resources, one at a time: NDJSON by the line, and a bundle by the file."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ehr_rationale.errors import InputError
from ehr_rationale.reading.sources.faults import naming
from ehr_rationale.reading.sources.files import File

Json = dict[str, Any]
SUFFIXES = (".ndjson", ".jsonl", ".json")
_SAMPLE_BYTES = 1 << 20
_RESOURCE = re.compile(rb'"resourceType"\s*:')


class Record(NamedTuple):
    resource: Json
    row: int  # its line in an NDJSON file, or its place in a bundle
    url: str | None  # what the other entries of its bundle call it


def holds_resources(file: File) -> bool:
    with naming(file.name), file.open() as stream:
        return bool(_RESOURCE.search(stream.read(_SAMPLE_BYTES)))


def has_one_on_each_line(file: File) -> bool:
    """Bulk exports are named .json as well as .ndjson, so the first two lines decide."""
    with file.open() as stream:
        lines = filter(None, map(bytes.strip, stream))
        first, second = next(lines, b""), next(lines, b"")
    return first.endswith(b"}") and second.startswith(b"{")


def _parsed(text: bytes, file: File, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(f"Line {line} of {file.name} is not JSON in UTF-8. Check that the file is whole.") from None


def _unpacked(item: Any, url: str | None = None) -> Iterator[tuple[Any, str | None]]:
    """A page of a search comes last, after its entries."""
    if isinstance(item, list):
        for member in item:
            yield from _unpacked(member)
    elif isinstance(item, dict) and item.get("resourceType") == "Bundle":
        for entry in item.get("entry") or []:
            if isinstance(entry, dict) and "resource" in entry:
                yield from _unpacked(entry["resource"], entry.get("fullUrl"))
        if item.get("type") == "searchset" and item.get("entry"):
            yield item, url
    else:
        yield item, url


def _checked(resource: Any, row: int, url: str | None, file: File) -> Record:
    if not isinstance(resource, dict) or not isinstance(resource.get("resourceType"), str):
        raise InputError(f"Record {row} of {file.name} has no resourceType, so it is not a FHIR resource.")
    return Record(resource, row, url)


def documents(file: File) -> Iterator[list[Record]]:
    """The resources of each JSON document in the file. Those of one document may refer to each other by `url`."""
    is_by_line = has_one_on_each_line(file)
    with file.open() as stream:
        if not is_by_line:
            members = _unpacked(_parsed(stream.read(), file, first_line=1))
            yield [_checked(resource, row, url, file) for row, (resource, url) in enumerate(members, 1)]
            return
        for row, line in enumerate(stream, 1):
            if line.strip():
                members = _unpacked(_parsed(line.strip(), file, first_line=row))
                yield [_checked(resource, row, url, file) for resource, url in members]
