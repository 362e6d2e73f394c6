"""A fixture for each engine. Those that need a server start it, on loopback, and belong to `make test-engines`."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.databases.engines import PASSWORD, DuckDB, Postgres, Spark, SQLite


def _postgres_programs():
    """Debian keeps them off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    assert found, "Install PostgreSQL's server, or put its initdb on the path."
    return Path(found).resolve().parent


@pytest.fixture(scope="session")
def postgres_port():
    programs = _postgres_programs()
    user = "nobody" if os.geteuid() == 0 else None  # the server will not run as root
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, user=user, check=True)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        call("initdb", "-U", "analyst", "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-E", "UTF8")
        call("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c fsync=off -c jit=off")
        try:
            yield port
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres(postgres_port):
    return Postgres(postgres_port)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    engine = Spark(tmp_path_factory.mktemp("spark"))
    yield engine
    engine.session.stop()


@pytest.fixture
def duckdb(tmp_path):
    return DuckDB(tmp_path / "records.duckdb")


@pytest.fixture
def sqlite(tmp_path):
    return SQLite(tmp_path / "records.sqlite")


@pytest.fixture
def engine(request):
    """See `engines.on`."""
    return request.getfixturevalue(request.param)
