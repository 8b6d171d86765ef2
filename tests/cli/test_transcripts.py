"""What a person sees. In a page's `console` blocks, each command is followed by its exact output.

FABRICLOG_TEST_REWRITE=1 writes the outputs anew, to be reviewed as a diff.
"""

import os
import re
import shlex

import pytest

from support.cli import run
from support.paths import TESTS

HERE = TESTS
DOCS = [HERE.parent / "README.md", HERE.parent / "docs" / "walkthrough.md"]
PAGES = [*DOCS, *sorted((HERE / "transcripts").glob("*.md"))]


def without_drawn_epochs(text):
    """Each import draws a new epoch."""
    return re.sub(r"(?m)^(To undo: fabriclog void \S+/)\d+$", r"\1", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_shows_what_its_commands_print(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FABRICLOG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("COLUMNS", "110")

    def played(block):
        text = ""
        for command in re.findall(r"(?m)^\$ fabriclog (.*)", block[1]):
            result = run(*shlex.split(command))
            output = (result.stderr + result.stdout).replace(str(tmp_path / "home"), ".fabriclog")
            text += f"$ fabriclog {command}\n{output}"
        return f"```console\n{text}```"

    expected = page.read_text()
    actual, blocks = re.subn(r"(?ms)^```console\n(.*?)^```", played, expected)
    if os.environ.get("FABRICLOG_TEST_REWRITE"):
        page.write_text(expected := actual)
    assert blocks
    assert without_drawn_epochs(actual) == without_drawn_epochs(expected)
