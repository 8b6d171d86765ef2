"""Every public view says what it means, to any client."""

import pytest

from fabriclog.projections.query.views import public_views
from support.cli import Cli
from support.events import note
from support.paths import ROOT
from support.reporting import needs_old_duckdb, plain_client

PUBLIC = "NOT internal AND schema_name = 'main'"
COMMENTS = f"""
SELECT view_name AS name, comment FROM duckdb_views() WHERE {PUBLIC}
UNION ALL SELECT table_name || '.' || column_name, comment FROM duckdb_columns() WHERE {PUBLIC}
UNION ALL SELECT function_name, comment FROM duckdb_functions() WHERE {PUBLIC}
"""


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("comments"))
    cli.append(note("s#1@1"))
    cli.ok("project")
    return cli


def check(rows):
    comments = {row["name"]: row["comment"] for row in rows}
    assert {name for name in public_views() if "." not in name} <= set(comments)
    assert [name for name, comment in comments.items() if not comment] == []
    assert "1000 is one GPU" in comments["allocations.gpu_milli"]


def test_no_view_column_or_macro_lacks_a_comment(cli):
    check(cli.sql(COMMENTS))


@pytest.mark.parametrize("old", [False, pytest.param(True, marks=needs_old_duckdb)])
def test_a_plain_client_sees_the_comments(cli, old):
    [rows] = plain_client(cli.home, [COMMENTS], old=old)
    check(rows)


def test_the_manual_names_every_view():
    manual = (ROOT / "docs" / "views.md").read_text()
    assert [name for name in public_views() if "." not in name and f"`{name}" not in manual] == []
