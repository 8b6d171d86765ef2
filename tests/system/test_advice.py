"""Following an error's advice loses nothing. The last test finds advice that no test follows."""

import ast
import json
import os
import re

import pytest

from fabriclog.projections.pipeline import integrity
from fabriclog.projections.store.home import Home
from support.cli import Cli, run
from support.engine import stored
from support.events import evict, gpu, note, write
from support.paths import ROOT, TESTS

PARTS = ("api", "cli", "log", "operations", "producers", "projections", "replay", "subscription")
CHANGES_SOMETHING = re.compile(
    r"`fabriclog (project --[a-z-]+|copy --salvage|void|collect repair|append)"
    r"|(--skip-lost|--allow-gaps|spools send|gaps accept)"
)
FOLLOWED_BY = {
    "cli/commands/copy.py: void": "test_a_tail_of_unknown_length_is_marked_until_accepted",
    "cli/commands/gaps.py: gaps accept": (
        "test_a_refused_checkpoint_leads_to_gaps_and_is_made_once_they_are_accepted"
    ),
    "cli/commands/project.py: void": "test_nothing_is_lost_to_a_restore",
    "cli/commands/spools.py: spools send": (
        "test_answers_tell_of_a_spool_until_it_is_sent_and_its_epoch_closed"
    ),
    "log/embedded.py: copy --salvage": "test_the_store_gives_back_what_the_log_lost",
    "operations/bases.py: project --share-base": "test_a_follower_shares_its_base",
    "operations/prune.py: project --rebuild": (
        "test_nothing_is_pruned_until_a_damaged_only_copy_is_put_back"
    ),
    "replay/cuts/horizon.py: gaps accept": "test_pruning_goes_past_a_gap_once_it_is_accepted",
    "operations/copy.py: --skip-lost": "test_a_copy_says_what_it_leaves_behind",
    "operations/copy.py: project --refill": "test_a_copy_is_whole_once_its_log_is_refilled",
    "operations/recorder.py: --allow-gaps": "test_a_refused_checkpoint_is_made_with_its_gaps",
    "operations/recorder.py: append": "test_a_missing_home_is_started_by_an_append",
    "operations/salvage.py: --skip-lost": "test_a_copy_says_what_it_leaves_behind",
    "producers/collectors/history.py: collect repair": (
        "test_a_backfill_with_the_brokers_down_is_spooled_sent_and_repaired"
    ),
    "producers/importers/generic/event_lines.py: append": (
        "test_an_event_without_a_time_is_recorded_in_either_way"
    ),
    "producers/importers/kv/lost_batches.py: void": (
        "test_the_gap_of_a_recording_is_closed_once_its_batches_are_in"
    ),
    "projections/pipeline/projector.py: project --rebuild": (
        "test_damage_that_the_quick_check_misses_is_rebuilt"
    ),
    "projections/pipeline/run.py: project --refill": (
        "test_a_kafka_topic_that_was_deleted_is_refilled"
    ),
    "projections/pipeline/run.py: project --skip-lost": (
        "test_without_a_manifest_the_files_are_taken_up_again"
    ),
    "projections/query/snapshot.py: project --rebuild": (
        "test_damage_that_the_quick_check_misses_is_rebuilt"
    ),
    "projections/store/manifest.py: project --rebuild": "test_a_damaged_manifest_costs_nothing",
    "replay/cuts/coverage.py: project --rebuild": (
        "test_a_damaged_only_copy_is_kept_and_named_until_it_is_put_back"
    ),
    "replay/cuts/coverage.py: project --refill": "test_a_broker_whose_disk_is_restored",
    "replay/cuts/partial_grants.py: project --rebuild": (
        "test_the_release_skips_a_large_grant_and_its_store_is_then_mended"
    ),
    "replay/cuts/verification.py: project --rebuild": (
        "test_a_store_that_has_already_skipped_a_record_is_mended_by_the_advice"
    ),
}


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.append(gpu("s#1@1", "g"), write("s#2@2", 1, 2))
    cli.ok("project")
    return cli


@pytest.mark.parametrize("is_projecting", [False, True], ids=["in a query", "in a fold"])
def test_damage_that_the_quick_check_misses_is_rebuilt(cli, monkeypatch, is_projecting):
    damage_unseen(cli, monkeypatch, "topology_open")
    if is_projecting:
        cli.append(gpu("s#3@3", "h"))

    refused = cli.run("sql", "FROM resources")

    assert refused.exit_code == 3
    cli.follow(refused.stderr)
    assert cli.value("SELECT count(*) FROM resources") == 1 + is_projecting


def test_pruning_goes_past_a_gap_once_it_is_accepted(cli):
    cli.append(write("s#4@4", 3))
    prune = ("prune", "--topic", "kv", "--before", "head")

    held_back = cli.run(*prune)

    assert "gaps accept" in held_back.output
    assert cli.value("SELECT count(*) FROM kv_events") == 1
    cli.ok("gaps", "accept", "--all")
    cli.ok(*prune)
    assert cli.value("SELECT count(*) FROM kv_events") == 0
    assert cli.rows("SELECT block FROM kv_blocks ORDER BY 1") == [("1",), ("2",), ("3",)]


def test_the_kv_fold_finds_such_damage_by_its_checksum_and_needs_no_advice(cli, monkeypatch):
    damage_unseen(cli, monkeypatch, "kv_open")
    cli.append(evict("s#3@3", 2))

    assert "rebuilding the projections" in cli.run("project").stderr
    assert cli.rows("SELECT block FROM kv_blocks") == [("1",)]


def damage_unseen(cli, monkeypatch, table):
    monkeypatch.setattr(integrity, "_ALWAYS_CHECKED_BYTES", 0)
    [path] = cli.home.glob(f"store/data/{table}-*")
    cli.ok("sql", "FROM kv_blocks, resources")
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(len(content) // 3) + content[4 + len(content) // 3 :])
    integrity.note_checked(Home(cli.home))
    os.utime(cli.home / "store" / "generations" / "checked", (2**32, 2**32))


def test_a_refused_checkpoint_is_made_with_its_gaps(cli):
    cli.append(note("s#4@4"))
    refused = cli.run("checkpoint", "create", "c")

    assert "--allow-gaps" in refused.stderr
    assert cli.json("checkpoint", "create", "c", "--allow-gaps")["events"] == 3


def test_a_missing_home_is_started_by_an_append(tmp_path):
    cli = Cli(tmp_path / "new")

    assert "`fabriclog append`" in cli.run("state").stderr
    cli.append(note("s#1@1"))
    assert cli.json("state")["events"] == 1


@pytest.mark.parametrize("command", [["append"], ["import", "--observed-at", "2026-03-12"]])
def test_an_event_without_a_time_is_recorded_in_either_way(cli, tmp_path, command):
    path = tmp_path / "notes.jsonl"
    path.write_text(json.dumps({"type": "note", "message": "untimed"}) + "\n")

    assert command[:2][-1] in cli.run("import", path).stderr
    cli.ok(*command, path)
    assert cli.rows("SELECT message FROM control_events WHERE type = 'note'") == [("untimed",)]


def test_a_copy_is_whole_once_its_log_is_refilled(cli, tmp_path):
    backup = (cli.home / "log.sqlite").read_bytes()
    cli.append(note("s#3@3"))
    cli.ok("project")
    (cli.home / "log.sqlite").write_bytes(backup)

    cli.follow(run("copy", cli.home, tmp_path / "copy").stderr)

    assert run("copy", cli.home, tmp_path / "copy").stderr == ""
    assert Cli(tmp_path / "copy").value("SELECT count(*) FROM events WHERE source = 's'") == 3


def test_the_gap_of_a_recording_is_closed_once_its_batches_are_in(cli, tmp_path):
    def recording(*numbers):
        path = tmp_path / f"batches-{len(numbers)}.jsonl"
        frames = ([b"", n.to_bytes(8), stored(10 + n, time=1.75e9 + n)] for n in numbers)
        lines = (json.dumps({"frames_hex": [frame.hex() for frame in each]}) for each in frames)
        path.write_text("\n".join(lines) + "\n")
        return path

    warned = cli.run("import", recording(0, 2))
    assert not cli.json("state")["complete"]
    cli.ok("import", recording(1))

    cli.follow(warned.stderr.partition("note: state.duckdb")[0])

    assert cli.json("state")["complete"]
    assert cli.value("SELECT count(*) FROM kv_blocks WHERE block >= 10") == 3


def advice_in(path):
    """The commands that a module's messages advise. Docstrings and options' names are left out."""
    tree = ast.parse(path.read_text())
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and id(node) not in docstrings and " " in node.value:
            yield from ("".join(found) for found in CHANGES_SOMETHING.findall(node.value))


def test_all_advice_to_change_something_has_a_test_that_follows_it():
    advised = {
        f"{path.relative_to(ROOT)}: {command}"
        for part in PARTS
        for path in (ROOT / part).rglob("*.py")
        for command in advice_in(path)
    }
    tests = {
        name
        for path in TESTS.rglob("test_*.py")
        for name in re.findall(r"def (test_\w+)", path.read_text())
    }

    assert advised == FOLLOWED_BY.keys()
    assert set(FOLLOWED_BY.values()) <= tests
