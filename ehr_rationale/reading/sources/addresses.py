"""Where a database is, and which part of it is meant. The password is kept out of everything that is shown."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from ehr_rationale.errors import InputError

# `Path` turns the two slashes into one.
_URI = re.compile(r"(?is)\s*(?:jdbc:)?(?:([a-z][a-z0-9]+)(?:\+\w+)?://|(postgres(?:ql)?)(?:\+\w+)?:/)(.*)")
# A password may be typed as it is, so it runs to the last @.
_SERVER = re.compile(r"(?s)(?:([^:]*)(?::(.*))?@)?((?:[\w.%-]*|\[[\da-fA-F:]+\])(?::\d+)?)(?:/([^@]*))?")
_SECRETS = ("password", "sslpassword")
_FORM = "postgresql://USER@HOST:PORT/DATABASE, with the password in PGPASSWORD"


@dataclass(frozen=True)
class Server:
    """A PostgreSQL database. As text, it is its URI without the password."""

    host: str
    database: str
    within: tuple[str, ...]  # a schema, a table, both or neither
    options: dict[str, str] = field(repr=False, hash=False)  # libpq's, with the user and the password

    @property
    def name(self) -> str:
        return f"postgresql://{self.host}/{quote(self.database)}"

    def uri(self) -> str:
        """For the driver alone."""
        return f"{self.name}?{urlencode({'connect_timeout': '10'} | self.options, quote_via=quote)}"

    def __str__(self) -> str:
        shown = urlencode({key: value for key, value in self.options.items() if key not in _SECRETS}, quote_via=quote)
        return "/".join([self.name, *map(quote, self.within)]) + (f"?{shown}" if shown else "")


def _server(address: str) -> Server:
    address, *query = re.split(r"\?(?=\w+=)", address.strip(), maxsplit=1)
    if not (parts := _SERVER.fullmatch(address)):
        raise InputError(f"Cannot read the database's URI. Write it as {_FORM}.")
    user, password, host, path = (part or "" for part in parts.groups())
    pairs = [pair.split("=", 1) for text in query for pair in re.split(r"&(?=\w+=)", text)]
    options = {key.lower(): unquote(value) for key, value in [("user", user), ("password", password), *pairs] if value}
    database, *within = map(unquote, path.rstrip("/").split("/"))
    # Other tools name a schema in these ways.
    searched = re.findall(r"search_path=\"?([^\s,\"]+)", options.get("options", ""))
    named = [options.pop(key) for key in ("currentschema", "schema", "table") if key in options]
    return Server(host, database, tuple(within + named or searched), options)


def located(source: str | Path) -> str | Path | Server:
    """A path stays as it is. The URI of a database file becomes its path."""
    if not (uri := _URI.fullmatch(str(source))):
        if re.search(r"(?i)\b(password|pwd)\s*=|\w:[^/\\]+@", str(source)) and not Path(source).exists():
            raise InputError(f"That is no file, and no database URI. Write one as {_FORM}.")
        return source
    scheme, rest = (uri[1] or uri[2]).lower(), uri[3]
    if scheme in ("postgres", "postgresql"):
        return _server(rest)
    if scheme in ("sqlite", "duckdb"):
        return Path(unquote(rest.removeprefix("/")))  # as in SQLAlchemy, a fourth slash starts an absolute path
    raise InputError(
        f"Cannot read from {scheme}://. The databases that are read are PostgreSQL, DuckDB and SQLite. "
        "Export the tables as Parquet or CSV."
    )
