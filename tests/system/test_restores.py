"""A log that goes back to a backup, and grows again. Those on Kafka run a broker of their own."""

import shutil
from contextlib import closing, contextmanager

import pytest

import fabriclog
from fabriclog.events import Lost, Truncated
from fabriclog.log.open_log import open_log
from fabriclog.projections.store.home import Home
from fabriclog.schemas.model import TOPICS
from fabriclog.subscription.bookmark import Bookmark
from support.cli import Cli, run
from support.events import event, note
from support.kafka import Cluster, Topics
from support.logs import append_raw
from support.subscribing import ids, signals


def fault(name, clock=1):
    return event(f"{name}#1@{clock}", "fault.raised", fault=name, resource="gpu0")


def faults_in(cli):
    return "".join(name for (name,) in cli.rows("SELECT fault FROM faults ORDER BY ALL"))


def failed_checks(cli):
    result = cli.run("verify")
    failures = [line for line in result.stdout.splitlines() if line.startswith("FAILED")]
    assert result.exit_code == bool(failures)
    return "\n".join(failures)


def drain(home, url=None, start="start"):
    with fabriclog.subscribe(home, url, start=start, follow=False) as subscription:
        return list(subscription), subscription.position


@contextmanager
def undone(cli):
    """What is appended in this block is lost, as the log's file goes back to a backup."""
    log = cli.home / "log.sqlite"
    backup = log.read_bytes()
    yield
    log.write_bytes(backup)


@pytest.fixture
def cli(tmp_path):
    cli = Cli(tmp_path / "home")
    cli.append(fault("A"))
    return cli


def assert_the_way_out_keeps(cli, everything, copy_of_log):
    """Follow what `verify` advises, and then what that advises."""
    refilled = cli.follow(failed_checks(cli))
    assert (faults_in(cli), cli.json("state")["complete"]) == (everything, False)
    cli.follow(refilled.stderr)
    assert (failed_checks(cli), cli.json("state")["complete"]) == ("", True)
    assert faults_in(copy_of_log()) == everything


def copied(source, target):
    assert run("copy", source, target).exit_code == 0
    return Cli(target)


@pytest.mark.parametrize("later", ["", "C", "CD"], ids=["shorter", "as long", "longer"])
@pytest.mark.parametrize("first_command", ["state", "project --rebuild"])
def test_nothing_is_lost_to_a_restore(cli, tmp_path, later, first_command):
    with undone(cli):
        cli.append(fault("B"))
        assert faults_in(cli) == "AB"
    for name in later:
        cli.append(fault(name))

    cli.ok(*first_command.split())

    state = cli.json("state")
    assert (faults_in(cli), state["complete"]) == (f"AB{later}", False)
    assert "project --refill" in state["coverage"]["notes"][0]
    cli.ok("project", "--rebuild")
    assert_the_way_out_keeps(cli, f"AB{later}", lambda: copied(cli.home, tmp_path / "copy"))


def test_a_record_that_is_sent_again_to_its_old_offset_hides_nothing(cli):
    with undone(cli):
        cli.append(fault("B"))
        cli.append(fault("D"))
        cli.ok("project")
    cli.append(fault("C"))
    cli.append(fault("D"))

    assert faults_in(cli) == "ABCD"


def test_a_restore_that_loses_nothing_that_was_read_is_no_trouble(cli):
    cli.ok("project")
    with undone(cli):
        cli.append(fault("B"))
    cli.append(fault("C"))

    assert (faults_in(cli), cli.json("state")["complete"], failed_checks(cli)) == ("AC", True, "")


def test_an_id_that_is_used_again_after_a_restore_is_a_conflict_and_keeps_both(cli):
    with undone(cli):
        cli.append(fault("B", clock=1))
        cli.ok("project")
    cli.append(fault("B", clock=2) | {"fault": "other"})

    cli.ok("project", "--rebuild")

    assert faults_in(cli) == "AB"
    assert cli.value("SELECT count(*) FROM store.conflicts") == 2


def test_a_reject_that_is_read_again_counts_once(cli):
    with closing(open_log(cli.home)) as log:
        append_raw(log, "faults", [b"junk"])
    with undone(cli):
        cli.append(fault("B"))
        cli.ok("project")

    assert cli.value("SELECT count(*) FROM rejects") == 1


def test_a_store_that_has_already_skipped_a_record_is_mended_by_the_advice(cli, tmp_path):
    with undone(cli):
        cli.append(fault("B"))
        cli.ok("project")
    cli.append(fault("C"), fault("D"))
    home = Home(cli.home)
    with closing(home.newest()) as generation:
        # Format 1 has no marks.
        generation.manifest.marks.clear()
        home.commit(generation.manifest)
    assert faults_in(cli) == "ABD"

    assert "--rebuild" in failed_checks(cli)
    cli.ok("project", "--rebuild")

    assert_the_way_out_keeps(cli, "ABCD", lambda: copied(cli.home, tmp_path / "copy"))


def test_a_log_that_was_deleted_is_refilled_only_on_request(cli, tmp_path):
    cli.ok("project")
    (cli.home / "log.sqlite").unlink()
    cli.append(fault("C"))

    refused = cli.run("state")

    assert refused.exit_code == 3
    cli.follow(cli.follow(refused.stderr).stderr)
    assert (failed_checks(cli), faults_in(copied(cli.home, tmp_path / "copy"))) == ("", "AC")


def test_a_refill_of_a_whole_log_adds_nothing(cli):
    with fabriclog.open(cli.home) as recorder:
        end = recorder.log.end()
        refilled = recorder.refill()

        assert (refilled.events, refilled.marker, recorder.log.end()) == (0, None, end)


def test_after_a_refill_new_events_sort_after_those_that_were_lost(cli):
    with undone(cli):
        for _ in range(20):
            cli.append({"type": "fault.cleared", "fault": "A"})
        cli.ok("project")
    cli.ok("project", "--refill")

    cli.append({"type": "fault.raised", "fault": "A", "resource": "gpu0"})

    assert faults_in(cli) == "A"


def test_a_copy_says_that_the_store_has_more_and_a_salvage_takes_it(cli, tmp_path):
    with undone(cli):
        cli.append(fault("B"))
        cli.ok("project")

    warned = run("copy", cli.home, tmp_path / "copy")
    run("copy", "--salvage", cli.home, tmp_path / "saved")

    assert "project --refill" in warned.stderr
    saved = Cli(tmp_path / "saved")
    assert (faults_in(saved), saved.json("state")["complete"]) == ("AB", False)


def test_a_writer_goes_on_in_a_backup_that_was_moved_into_place(cli, tmp_path):
    fabriclog.copy_log(cli.home, tmp_path / "backup")
    with fabriclog.producer("p", home=cli.home) as producer:
        producer.note("before")
        producer.flush()
        for path in cli.home.glob("log.sqlite*"):
            path.unlink()
        (tmp_path / "backup" / "log.sqlite").rename(cli.home / "log.sqlite")
        producer.note("after")

    assert cli.rows("SELECT message FROM control_events WHERE type = 'note'") == [("after",)]


@pytest.mark.parametrize("later", ["", "C", "CD"], ids=["shorter", "as long", "longer"])
def test_a_resumed_subscription_is_told_and_gets_each_new_event_once(cli, later):
    with undone(cli):
        cli.append(fault("B"))
        _, position = drain(cli.home)
    for name in later:
        cli.append(fault(name))

    items, position = drain(cli.home, start=position)

    assert ids(items) == [f"{name}/1#1" for name in later]
    assert signals(items) == [Truncated("faults/0", 1, 1)]
    assert isinstance(items[0], Lost), "programs that know only `Lost` must still match it"
    assert drain(cli.home, start=position)[0] == []


def test_a_position_without_marks_gains_them(cli):
    with undone(cli):
        cli.append(fault("B"))
        bookmark = Bookmark.parse(drain(cli.home)[1], TOPICS)
        bookmark.marks.clear()
        cli.append(note("n#1@1"))
        items, position = drain(cli.home, start=str(bookmark))
        assert ids(items) == ["n/1#1"]
    cli.append(fault("C"))

    assert ids(drain(cli.home, start=position)[0]) == ["C/1#1"]


@pytest.mark.xdist_group("own-brokers")
def test_a_broker_whose_disk_is_restored(tmp_path):
    cluster = Cluster(tmp_path / "kafka")
    data, backup = cluster.folder / "node-1" / "data", tmp_path / "backup"
    try:
        url = f"{cluster.up().new_url()}?partitions=1"
        cli, running = Cli(tmp_path / "home", url), fabriclog.open(tmp_path / "running", url)
        cli.append(fault("A"))
        cluster.stop()
        shutil.copytree(data, backup)
        cluster.up()
        cli.append(fault("B"))
        assert faults_in(cli) == "AB"
        running.project()
        _, position = drain(cli.home, url)
        cluster.stop()
        shutil.rmtree(data)
        backup.rename(data)
        cluster.up()
        cli.append(fault("C"), fault("D"))

        items, _ = drain(cli.home, url, position)
        assert (ids(items), signals(items)) == (["C/1#1", "D/1#1"], [Truncated("faults/0", 1, 1)])
        with running, running.at() as state:
            assert (state.events, state.complete) == (4, False)
        assert (faults_in(cli), cli.json("state")["complete"]) == ("ABCD", False)
        assert_the_way_out_keeps(cli, "ABCD", lambda: Cli(tmp_path / "replica", url))
    finally:
        cluster.down()


def test_a_kafka_topic_that_was_deleted_is_refilled(tmp_path, kafka_url):
    cli = Cli(tmp_path / "home", kafka_url)
    cli.append(fault("A"))
    cli.ok("project")
    Topics(kafka_url).delete("faults")
    cli.append(fault("C"))

    cli.follow(cli.follow(cli.run("state").stderr).stderr)

    assert (failed_checks(cli), faults_in(Cli(tmp_path / "replica", kafka_url))) == ("", "AC")
