"""What a release stored still opens, what it named still exists, and a later format is refused."""

import json
import sqlite3
import tarfile
from contextlib import closing
from importlib import import_module

import pytest

from fabriclog.projections.store.manifest import _checksum
from support.cli import Cli
from support.events import event, gpu
from support.exposed import exposed_names
from support.kafka import Topics
from support.paths import TESTS
from support.public import PINNED, RELEASED, promises, public_lines

HOMES = sorted((TESTS / "released").glob("home-*.tar.gz"))


def test_no_public_name_flag_or_column_is_gone_and_new_ones_are_pinned(tmp_path):
    pinned, now = promises(PINNED.read_text().splitlines()), promises(public_lines(tmp_path))
    assert promises(RELEASED.read_text().splitlines()) - now == set(), "programs rely on these"
    assert now == pinned, "pin these with `python tests/support/public.py`"


def test_every_exposed_name_still_imports_from_where_it_was_pinned():
    pinned = PINNED.with_name("exposed.txt").read_text().split()
    for module, name in (line.split(":") for line in pinned):
        assert hasattr(import_module(module), name), f"programs import {name} from {module}"
    names = {line.partition(":")[2] for line in pinned}
    unpinned = [each for each in exposed_names() if each.partition(":")[2] not in names]
    assert unpinned == [], "add these to tests/exposed.txt"


@pytest.mark.parametrize("archive", HOMES or [None], ids=lambda path: path.name)
def test_a_released_home_opens_whole_and_goes_on(archive, tmp_path):
    with tarfile.open(archive) as packed:
        packed.extractall(tmp_path, filter="data")
    cli, said = Cli(tmp_path / "home"), json.loads((tmp_path / "answers.json").read_text())

    assert cli.json("project")["read"] == 0, "its store is used as it is"
    for position, digest in said["digests"].items():
        assert cli.json("state", "--at", position)["digest"] == digest, position
    assert [list(row) for row in cli.rows(said["query"])] == said["rows"]
    checks = cli.json("verify")
    assert {check["check"]: check["ok"] for check in checks} == dict.fromkeys(said["checks"], True)

    cli.append(gpu("newcomer#1@1", "new"))
    assert all(check["ok"] for check in cli.json("checkpoint", "verify"))


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path)
    cli.append(gpu("s#1@1", "g"))
    cli.ok("project")
    return cli


def assert_asks_for_an_upgrade(cli, *commands, status=3):
    def files():
        kept = [cli.home / "log.sqlite", *cli.home.glob("store/*/*.*")]
        return {path: path.read_bytes() for path in kept if path.exists()}

    before = files()
    for command in commands:
        result = cli.run(*command.split(), stdin='{"type": "note", "message": ""}')
        assert (result.exit_code, "upgrade fabriclog" in result.stderr) == (status, True), command
    assert files() == before


def test_a_later_log(cli):
    with closing(sqlite3.connect(cli.home / "log.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 3")
    assert_asks_for_an_upgrade(cli, "state", "append", "project --rebuild")


def test_a_later_log_on_kafka(tmp_path, kafka_url):
    Topics(kafka_url).create("format-2")
    assert_asks_for_an_upgrade(Cli(tmp_path, kafka_url), "state", "append")


@pytest.mark.parametrize("what", ["format", "folds_version"])
def test_a_later_store_is_not_rebuilt_over(cli, what):
    path = max(cli.home.glob("store/generations/*.json"))
    document = json.loads(path.read_text())
    (document if what == "format" else document["manifest"])[what] += 1
    path.write_text(json.dumps(document | {"checksum": _checksum(document["manifest"])}))
    assert_asks_for_an_upgrade(cli, "state", "project --rebuild", "verify")


def test_a_later_digest(cli):
    fields = {"part": 1, "parts": 1, "events": 0, "events_hash": "0", "folds_version": 1}
    cli.append(event("t#1@2", "checkpoint.marked", name="c", digest="2:00", **fields))
    cli.ok("project")
    assert_asks_for_an_upgrade(cli, "checkpoint verify c", status=2)


def test_json_says_its_version_and_a_script_can_insist_on_one(cli, monkeypatch):
    monkeypatch.setenv("FABRICLOG_JSON_VERSION", "1")
    assert cli.json("state")["json_version"] == 1
    monkeypatch.setenv("FABRICLOG_JSON_VERSION", "2")
    assert_asks_for_an_upgrade(cli, "state --format json", status=2)
