"""No repair deletes an event that the log has dropped, whatever is wrong with the store."""

import os
import shutil

import pytest

from support.cli import Cli
from support.events import write
from support.kafka import Topics


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def blocks_in(cli):
    return [int(block) for (block,) in cli.rows("SELECT block FROM kv_blocks ORDER BY ALL")]


@pytest.fixture
def cli(tmp_path, kafka_url, monkeypatch):
    """A home with three KV events in a file each, of which Kafka has dropped two."""
    monkeypatch.setenv("FABRICLOG_GRACE_SECONDS", "0")
    cli = Cli(tmp_path / "home", f"{kafka_url}?partitions=1")
    for block in (1, 2, 3):
        cli.append(write(f"s{block}#1@{block}", block))
        cli.ok("project")
    Topics(kafka_url).drop_before("kv", 0, 2)
    return cli


def newest(cli, suffix):
    return max(cli.home.glob(f"store/generations/*.{suffix}"))


def oldest_file_of_events(cli):
    return min(cli.home.glob("store/data/kv_events-*"), key=os.path.getmtime)


@pytest.mark.parametrize("harm", [flip, os.unlink])
def test_a_damaged_manifest_costs_nothing(cli, harm):
    harm(newest(cli, "json"))

    cli.follow(cli.run("verify").stdout)

    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3], True)
    cli.ok("verify")


@pytest.mark.parametrize("table", ["kv_open", "runs"])
def test_a_damaged_file_that_can_be_derived_heals_unasked(cli, table):
    for path in cli.home.glob(f"store/data/{table}-*"):
        flip(path)

    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3], True)


def test_an_earlier_manifest_stands_in_for_both_copies(cli, monkeypatch):
    monkeypatch.delenv("FABRICLOG_GRACE_SECONDS")
    cli.append(write("s4#1@4", 4))
    cli.ok("project")

    flip(newest(cli, "json"))
    flip(newest(cli, "spare"))

    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3, 4], True)


def damage_all_manifests(cli):
    for suffix in ("json", "spare"):
        for path in cli.home.glob(f"store/generations/*.{suffix}"):
            flip(path)


def delete_all_manifests(cli):
    shutil.rmtree(cli.home / "store" / "generations")


@pytest.mark.parametrize("harm", [damage_all_manifests, delete_all_manifests])
@pytest.mark.parametrize("has_format_1_names", [False, True])
def test_without_a_manifest_the_files_are_taken_up_again(cli, harm, has_format_1_names):
    harm(cli)
    for path in cli.home.glob("store/data/*") if has_format_1_names else ():
        path.rename(path.with_stem(path.stem.rpartition("-")[0]))

    refused = cli.run("state")

    assert refused.exit_code == 3
    cli.follow(refused.stderr)
    cli.ok("project", "--rebuild")
    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3], False)


def test_a_damaged_only_copy_is_kept_and_named_until_it_is_put_back(cli):
    path = oldest_file_of_events(cli)
    intact = path.read_bytes()
    flip(path)

    for _ in range(2):
        state = cli.json("state")
        assert (blocks_in(cli), state["coverage"]["topics"]["kv"]) == ([2, 3], False)
        cli.ok("project", "--rebuild")

    assert len(path.read_bytes()) == len(intact)
    path.write_bytes(intact)
    cli.follow(state["coverage"]["notes"][0])
    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3], True)


def test_nothing_is_pruned_until_a_damaged_only_copy_is_put_back(cli):
    path, prune = oldest_file_of_events(cli), ("prune", "--topic", "kv", "--before", "head")
    intact = path.read_bytes()
    flip(path)
    cli.ok("project", "--rebuild")

    refused = cli.run(*prune)

    assert "nothing was pruned" in refused.stderr
    path.write_bytes(intact)
    cli.follow(refused.stderr)
    cli.ok(*prune)
    assert (blocks_in(cli), cli.value("SELECT count(*) FROM kv_events")) == ([1, 2, 3], 0)


def test_a_damaged_file_whose_events_the_log_has_is_no_loss(cli):
    flip(max(cli.home.glob("store/data/kv_events-*"), key=os.path.getmtime))

    assert (blocks_in(cli), cli.json("state")["complete"]) == ([1, 2, 3], True)


def test_the_winner_of_a_conflict_outlives_its_record(cli, kafka_url):
    cli.append(write("t#1@4", 4))
    cli.append(write("t#1@5", 5))
    cli.ok("project")
    Topics(kafka_url).drop_before("kv", 0, 4)

    cli.ok("project", "--rebuild")

    assert blocks_in(cli) == [1, 2, 3, 4]
    cli.ok("verify")
