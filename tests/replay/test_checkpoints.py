import json

import pytest

from fabriclog.projections.query import digest
from fabriclog.replay.cuts import checkpoints
from support.cli import Cli
from support.events import gpu, grant, note, release


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.append(gpu("s#1@10", "g"), grant("s#2@20", "a", "g"))
    return cli


def failure(cli):
    result = cli.run("checkpoint", "verify", "c", "--format", "json")
    assert result.exit_code == 1
    [verdict] = json.loads(result.stdout)
    return verdict["changed"]


def test_it_still_verifies_after_a_late_event_with_a_lower_clock(cli):
    made = cli.json("checkpoint", "create", "c")
    cli.append(grant("late#1@5", "b", "g"))
    assert cli.json("checkpoint", "verify")[0]["ok"]
    state = cli.json("state", "--at", "checkpoint:c")
    assert (state["digest"], state["events"]) == (made["digest"], 2)
    assert cli.json("state", "--at", "clock:20")["digest"] != made["digest"]
    assert cli.run("checkpoint", "create", "c").exit_code == 2


def test_a_later_void_leaves_it_alone(cli):
    cli.ok("checkpoint", "create", "c")
    cli.ok("void", "s")
    assert cli.rows("SELECT allocation FROM allocations") == []
    assert cli.rows("SELECT allocation FROM allocations", at="checkpoint:c") == [("a",)]
    assert all(check["ok"] for check in cli.json("verify"))


def test_it_stays_complete_when_a_cause_in_a_void_epoch_arrives_later(cli):
    cli.append(note("bad#1@1"), note("s#3@30", "bad/1#2"))
    cli.ok("void", "bad")
    cli.ok("checkpoint", "create", "c")
    cli.append(note("bad#2@2"))
    assert cli.json("state", "--at", "checkpoint:c")["coverage"]["complete"]


def test_gaps_are_refused_or_stay_left_out(cli):
    cli.append(note("s#4@40"))
    refused = cli.run("checkpoint", "create", "c")
    assert refused.exit_code == 2
    assert "s/1#3" in refused.stderr
    assert "--allow-gaps" in refused.stderr
    assert cli.json("checkpoint", "list") == []

    assert not cli.json("checkpoint", "create", "c", "--allow-gaps")["complete"]
    cli.append(release("s#3@30", "a"))
    assert cli.json("checkpoint", "verify", "c")[0]["ok"]
    assert cli.rows("SELECT allocation FROM allocations", at="checkpoint:c") == [("a",)]
    assert cli.rows("SELECT from_seq, to_seq FROM gaps", at="checkpoint:c") == [(3, 3)]


def test_verify_tells_changed_events_from_changed_folds(cli, monkeypatch):
    cli.ok("checkpoint", "create", "c")
    with monkeypatch.context() as patch:
        patch.setitem(digest.STATE_COLUMNS, "resources", ("resource",))
        assert failure(cli) == "folds"
    cli.append(grant("s#2@19", "other", "g"))
    assert failure(cli) == "events"
    assert cli.run("verify").exit_code == 1


def test_a_large_one_spans_several_records(cli, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PART_BYTES", 100)
    cli.append(*(note(f"source-{number}#1@1") for number in range(30)))
    assert cli.json("checkpoint", "create", "c")["events"] == 32
    assert cli.value("SELECT count(*) FROM events WHERE type = 'checkpoint.marked'") > 3
    assert cli.json("checkpoint", "verify", "c")[0]["ok"]
