"""Commands on a real broker, with the troubles that only Kafka has."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from fabriclog.log.open_log import open_log
from support.cli import Cli, run
from support.kafka import Topics, wait_until
from support.logs import (
    ONE_OF_EACH_TOPIC,
    append_raw,
    avro_body,
    encoded,
    event,
    faults,
    optional,
    raw_values,
    schema_with,
)
from support.registry import free_port
from support.shared import TRACES, needs_shared


@pytest.fixture
def url(kafka_url):
    return f"{kafka_url}?partitions=1"


@pytest.fixture
def cli(tmp_path, url):
    return Cli(tmp_path / "home", url)


@pytest.fixture
def topics(url):
    return Topics(url)


def summary(cli):
    state = cli.json("state")
    return state["events"], state["complete"]


def settle(url):
    """A transaction's markers are written after its producer has been answered."""
    with closing(open_log(Path(), url)) as log:
        wait_until(lambda: not log.withheld())


@needs_shared
def test_real_traces_give_the_same_digest_on_both_logs(tmp_path, kafka_url):
    embedded, kafka = Cli(tmp_path / "embedded"), Cli(tmp_path / "kafka", kafka_url)
    traces = [TRACES / name for name in ("alibaba-gpu-v2023", "infinitehbd", "mooncake")]
    for cli in (embedded, kafka):
        cli.ok("import", *traces)
    digests = set()
    for at in ("time:600", "time:12523649", "head"):
        ours, theirs = (cli.json("state", "--at", at) for cli in (embedded, kafka))
        assert (ours["digest"], ours["events"]) == (theirs["digest"], theirs["events"])
        assert theirs["complete"]
        digests.add(theirs["digest"])
    assert len(digests) == 3


def test_replay_ends_on_markers_and_reports_an_open_transaction(cli, topics, url):
    cli.append(event(1))
    topics.begin("faults", encoded(faults(2, 2))).commit_transaction(60)
    settle(url)
    assert summary(cli) == (2, True)

    transaction = topics.begin("faults", encoded(faults(9, 9)))
    cli.append(event(3))
    result = cli.run("state", "--format", "json")
    assert json.loads(result.stdout)["complete"] is False
    assert "open transaction" in result.stderr
    assert cli.run("checkpoint", "create", "early").exit_code == 2

    transaction.abort_transaction(60)
    settle(url)
    assert summary(cli) == (3, True)


def test_offsets_lost_before_they_were_read_stop_the_projector(cli, topics):
    cli.append(*faults(1, 2))
    cli.ok("project")
    cli.append(*faults(3, 5))
    topics.drop_before("faults", 0, 5)
    for command in ("project", "state"):
        result = cli.run(command)
        assert result.exit_code == 3
        assert "faults/0 offsets 2..4" in result.stderr
    cli.ok("project", "--skip-lost")
    assert summary(cli) == (2, False)
    cli.ok("project", "--rebuild")
    assert summary(cli) == (2, False)


def test_stored_events_outlive_retention_and_a_rebuild(cli, topics):
    cli.append(*faults(1, 5))
    before = cli.json("state")["digest"]
    topics.drop_before("faults", 0, 3)
    cli.ok("project", "--rebuild")
    assert (cli.json("state")["digest"], summary(cli)) == (before, (5, True))
    cli.ok("verify")


def test_a_topic_made_again_is_refused_even_when_it_is_longer(cli, topics):
    cli.append(*faults(1, 2))
    cli.ok("project")
    topics.delete("faults")
    topics.create("faults")
    topics.produce("faults", encoded(faults(1, 9)))
    for command in (["state"], ["project"], ["project", "--rebuild"]):
        result = cli.run(*command)
        assert result.exit_code == 3
        assert "faults" in result.stderr
        assert "made again" in result.stderr


def test_an_unreachable_or_missing_log_is_never_an_empty_one(cli, url, tmp_path):
    nowhere = f"kafka://127.0.0.1:{free_port()}/p?timeout=200ms"
    for log, message in ((nowhere, "no broker answers"), (url, "does not exist")):
        result = Cli(tmp_path / "new", log).run("state")
        assert (result.exit_code, result.stdout) == (3, "")
        assert message in result.stderr
    assert Cli(tmp_path / "new", nowhere).run("append", stdin=json.dumps(event(1))).exit_code == 3

    cli.append(*faults(1, 2))
    cli.ok("project")
    result = Cli(cli.home, nowhere).run("state", "--format", "json")
    assert json.loads(result.stdout)["events"] == 2
    assert "no broker answers" in result.stderr


def test_garbage_lands_in_rejects_and_its_neighbours_are_applied(cli, topics):
    cli.append(event(1))
    second, third = encoded(faults(2, 3))
    topics.produce("faults", [b"garbage", second, None, third[:-3], third])
    assert cli.rows("SELECT fault FROM faults ORDER BY 1") == [("f1",), ("f2",), ("f3",)]
    rejects = cli.rows('SELECT partition, "offset", reason FROM rejects ORDER BY 2')
    assert [row[:2] for row in rejects] == [("faults/0", 1), ("faults/0", 3), ("faults/0", 4)]
    assert "not an Avro record" in rejects[0][2]
    assert "cut off" in rejects[2][2]


def test_a_later_releases_field_and_type_do_not_stop_a_question(cli, url):
    newer = schema_with("faults", optional("ticket", "string"))
    events = [event(1), event(2, "fault.escalated", fault="f1"), event(3, causes=["s/1#2"])]
    with closing(open_log(Path(), url, create=True)) as log:
        header = log.codec.learn(newer)
        bodies = [avro_body(newer, {**each, "ticket": "T-1"}) for each in events]
        append_raw(log, "faults", [header + body for body in bodies])
    assert summary(cli) == (3, True)
    assert cli.rows("SELECT fault FROM faults ORDER BY 1") == [("f1",), ("f3",)]


def test_unsafe_topics_warn_a_writer_and_fail_verify(cli, topics):
    topics.create("faults", cleanup_policy="compact")
    result = cli.run("append", stdin=json.dumps(event(1)))
    assert result.exit_code == 0
    assert "cleanup.policy=compact" in result.stderr
    result = cli.run("verify")
    assert result.exit_code != 0
    assert "cleanup.policy=compact" in result.output


def test_a_copy_to_kafka_and_back_keeps_bytes_state_and_rounds(cli, url, tmp_path):
    first, last = Cli(tmp_path / "first"), Cli(tmp_path / "last")
    first.append(*ONE_OF_EACH_TOPIC)
    assert run("copy", first.home, url).stdout == "Copied 8 events.\n"
    assert run("copy", url, last.home).exit_code == 0
    with closing(open_log(first.home)) as old, closing(open_log(last.home)) as new:
        assert sorted(raw_values(new)) == sorted(raw_values(old))
        with closing(new.rounds()) as feed:
            assert len(feed.poll()) == 1

    assert run("copy", first.home, url).exit_code == 0
    assert summary(cli) == (8, True)
    assert len({each.json("state")["digest"] for each in (first, cli, last)}) == 1


def test_a_copy_says_what_it_leaves_behind(cli, topics, url, tmp_path):
    cli.append(*faults(1, 4))
    topics.produce("faults", [b"garbage"])
    topics.drop_before("faults", 0, 1)
    refused = run("copy", url, tmp_path / "copy")
    assert refused.exit_code == 3
    assert "faults/0 offsets 0..0" in refused.stderr
    assert not (tmp_path / "copy").exists()

    result = run("copy", url, tmp_path / "copy", "--skip-lost", "--format", "json")
    counts = {"events": 3, "rejects": 1, "lost": 1, "withheld": 0}
    assert json.loads(result.stdout) == counts | {"json_version": 1}
    assert "malformed" in result.stderr
    assert summary(Cli(tmp_path / "copy")) == (3, False)


def test_a_copy_needs_a_source_that_is_not_its_target(tmp_path):
    Cli(tmp_path).append(event(1))
    for source, message in ((tmp_path / "no", "no embedded log"), (f"{tmp_path}/.", "same log")):
        result = run("copy", source, tmp_path)
        assert result.exit_code == 2
        assert message in result.stderr
