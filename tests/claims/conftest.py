import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text as a file. Words on one line, each a row, make a short table: `write("id,code 1,I10")`."""

    def save(text, name="claims.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        lines = textwrap.dedent(text).lstrip("\n") if {"\n", "\r"} & set(text) else text.replace(" ", "\n") + "\n"
        path.write_bytes(lines.encode(encoding))
        return path

    return save
