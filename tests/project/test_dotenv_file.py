"""A .env is read whole, or refused with its line and without its secrets."""

import pytest

from repro_pipelines import Project, ReproError
from repro_pipelines.project.dotenv_file import read_dotenv


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b'REPRO_STORE="/secret', 1),
        (b'REPRO_STORE="/secret\nREPRO_USER="me"\n', 1),
        (b"A=1\r\n\r\n\r\n  REPRO_STORE: /secret\r\n", 4),
        (b"# The store\nREPRO_STORE:/secret\n", 2),
        (b"A=1\nREPRO_STORE=/secret\xe9\n", 2),
        ("REPRO_STORE=/secret\n".encode("utf-16-le"), 1),
        ("REPRO_STORE=/secret\n".encode("utf-16-be"), 1),
    ],
)
def test_a_malformed_line_is_named_but_not_shown(tmp_path, monkeypatch, content, line):
    (tmp_path / ".env").write_bytes(content)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ReproError, match=rf"\.env.* line {line}\b") as refusal:
        Project()
    assert "secret" not in str(refusal.value)


def test_a_link_must_lead_to_a_file(tmp_path):
    file = tmp_path / ".env"
    file.symlink_to("shared.env")
    with pytest.raises(ReproError, match=r"\.env is a link to a file that is not there"):
        read_dotenv(file)
    (tmp_path / "shared.env").write_text("A=1")
    assert read_dotenv(file) == {"A": "1"}


def test_no_file_and_a_virtual_environment_of_that_name_set_nothing(tmp_path):
    file = tmp_path / ".env"
    assert read_dotenv(file) == {}
    file.mkdir()
    assert read_dotenv(file) == {}


def test_comments_exports_long_values_and_references_are_read(tmp_path):
    file = tmp_path / ".env"
    file.write_text('# Note: this\n\nexport A = 1 # one\nB="x\ny"\nc.d-e=${A}2\nBARE\n')
    assert read_dotenv(file) == {"A": "1", "B": "x\ny", "c.d-e": "12", "BARE": None}
