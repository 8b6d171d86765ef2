"""Whatever a job is called, its name stays text."""

import csv
import io

import pytest

from support.browser import needs_browser, opened
from support.cli import Cli
from support.stories import Story

SCRIPT, FORMULA, ESCAPES = (
    "</script><img src=x onerror=alert(1)>",
    "=cmd()",
    "\x1b[2J\x1b]0;x\x07red",
)
NAMES = [SCRIPT, FORMULA, "[bold]", "'; DROP", ESCAPES, "$data {history} ${x}"]

pytestmark = pytest.mark.xdist_group("hostile")


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    story = Story()
    story.node("n1", len(NAMES))
    for number, name in enumerate(NAMES):
        story.grant(f"a{number}", f"n1/g{number}", job=name, tenant=name, time=100)
    raised = story.fault("n1", kind=SCRIPT, message=ESCAPES, time=200)
    for number in range(len(NAMES)):
        story.release(f"a{number}", after=raised, time=300)
    cli = Cli(tmp_path_factory.mktemp("hostile") / "home")
    cli.append(*story.events)
    return cli


@needs_browser
def test_in_the_page(cli, tmp_path):
    cli.ok("export", "html", "--output", tmp_path / "page.html")
    with opened(tmp_path / "page.html") as page:
        assert sorted(page.locator("#holders .job").all_text_contents()) == sorted(NAMES)
        assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    "command",
    [
        ["state", "--at", "time:200", "--limit", 0],
        ["report", "capacity.tenants", "reliability.ettr"],
        ["replay"],
        ["impact", "f:n1"],
        ["incident"],
        ["history", "n1"],
    ],
    ids=lambda command: command[0],
)
def test_in_the_terminal(cli, command):
    screen = cli.ok(*command)
    assert not {"\x1b", "\x07"} & set(screen)
    assert "\\x1b[2J" in screen


def test_in_a_spreadsheet(cli):
    cells = {
        cell
        for row in csv.reader(io.StringIO(cli.ok("report", "capacity", "--format", "csv")))
        for cell in row
    }
    assert {f"'{FORMULA}", SCRIPT, "[bold]"} <= cells
    assert FORMULA not in cells


def test_in_markdown(cli):
    document = cli.ok("incident", "--format", "markdown")
    prose = "\n".join(line for line in document.splitlines() if not line.startswith("    "))
    assert "\\<img src=x" in prose
    assert "\\[bold\\]" in prose
    assert "<" not in prose.replace("\\<", "")
    assert "\x1b" not in document


@pytest.mark.parametrize("name", NAMES)
def test_in_sql(cli, name):
    assert cli.json("why", name)["causes"][0]["resource"] == "n1"
    assert cli.json("state", "--at", "time:200", "--job", name)["allocations"][0]["job"] == name
