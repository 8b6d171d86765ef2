"""Runs the fenced examples of the README and the manual on the demo's home, and checks links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import fabriclog
from fabriclog.cli.main import app
from support.cli import run
from support.paths import ROOT
from support.reference import commands_page, python_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PARTS = (
    "cli",
    "log",
    "operations",
    "producers",
    "projections",
    "replay",
    "schemas",
    "subscription",
)
# Its examples follow a log for ever. tests/subscription/test_subscribe.py runs the like.
NEVER_ENDS = "services.md"


def examples(*languages):
    return [
        pytest.param(language, text, id=f"{page.name}-{number}")
        for page in PAGES
        if page.name != NEVER_ENDS
        for number, (language, text) in enumerate(
            re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page.read_text())
        )
        if language in languages
    ]


@pytest.fixture(scope="module")
def demo_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("docs") / ".fabriclog-demo"
    assert run("demo", "--home", home).exit_code == 0
    return home


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize(("language", "text"), examples("sh", "python"))
def test_a_program_in_the_docs_runs(demo_home, tmp_path, language, text):
    home = shutil.copytree(demo_home, tmp_path / demo_home.name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(
        ["bash", "-euc", text] if language == "sh" else [sys.executable, "-c", text],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "FABRICLOG_HOME": str(home)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize(("language", "text"), examples("sql"))
def test_a_query_in_the_docs_finds_rows(demo_home, language, text):
    with fabriclog.open(demo_home) as recorder, recorder.at() as state:
        for query in filter(str.strip, re.split(r";\s*$", text, flags=re.MULTILINE)):
            assert state.sql(query).num_rows, query


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_manual_lists_every_command():
    listed = set(re.findall(r"(?m)^\| `(\w+)", (ROOT / "docs/commands.md").read_text()))
    assert set(get_command(app).commands) <= listed


@pytest.mark.parametrize(
    ("name", "make"),
    [("command-reference.md", commands_page), ("python-reference.md", python_page)],
)
def test_a_reference_page_is_what_the_code_says(name, make):
    page = ROOT / "docs" / name
    if os.environ.get("FABRICLOG_TEST_REWRITE"):
        page.write_text(make())
    assert page.read_text() == make(), "FABRICLOG_TEST_REWRITE=1 writes it anew"


def test_the_index_leads_to_every_page_and_the_map_names_every_folder():
    index, layout = (
        (ROOT / "docs" / name).read_text() for name in ("README.md", "architecture.md")
    )
    pages = [page.name for page in (ROOT / "docs").glob("*.md") if page.name != "README.md"]
    folders = [each.parent.name for part in PARTS for each in (ROOT / part).rglob("__init__.py")]

    assert [name for name in pages if f"({name})" not in index] == []
    assert [name for name in folders if f"{name}/`" not in layout] == []
