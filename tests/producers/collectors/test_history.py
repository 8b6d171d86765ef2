"""What a collector reads of the past lands at its own time, as an import's does."""

import json
import re
import signal
import subprocess
import sys
import tarfile
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

import fabriclog
from fabriclog.collecting import KvEvents, Slurm, collect
from fabriclog.extending import polling_collector
from fabriclog.operations import past_events
from fabriclog.schemas.errors import LogUnavailable
from support.collecting import Collecting, job
from support.engine import Engine, stored
from support.kafka import Topics
from support.kernel_logs import EVICTED, LOCKUP, RESTORED, journal, xid
from support.kube import listing, node, pod

# Made by the first release, with `collect KIND --once` on the rows below, on the node k1 with the
# pod a, on one Xid 79 in kmsg, and on an engine's batches for the blocks 1 and 2.
RELEASED_HOME = Path(__file__).with_name("released-home.tar.gz")
JOBS = job(1, "2026-03-09T01:00:00", "2026-03-09T03:00:00", "NODE_FAIL") + job(
    2, "2026-03-09T02:00:00", node="n2"
)
NODES = "n1|2026-03-09T03:00:00|2026-03-09T04:00:00|DOWN*\n"
TIMES = [f"2026-03-09T0{hour}:30Z" for hour in range(5)]
BACKFILL = ("collect", "slurm", "--since", "2026-03-01", "--once")
HELD = "SELECT job FROM allocations ORDER BY 1"
BLOCKS = "SELECT block::INTEGER, copies FROM kv_blocks ORDER BY 1"


@pytest.fixture
def imported(tmp_path):
    return Collecting(tmp_path / "imported")


def digests(home, times=TIMES):
    with fabriclog.open(home.home, home.log) as recorder, recorder.at() as head:
        return [head.at(f"time:{each}").digest for each in times] + [head.digest]


def moment():
    """A time that lies between what was done before and what is done next."""
    time.sleep(0.3)
    now = time.time()
    time.sleep(0.3)
    return now


def next_second():
    """A time as Slurm writes it, which is after all that was done before."""
    time.sleep(1.1)
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}"


def note(home):
    home.append({"type": "note", "message": "life goes on"})


def evicted(block, time):
    return msgspec.msgpack.encode([time, [{"type": "BlockRemoved", "block_hashes": [block]}], 0])


def replaying(engine):
    return (
        "collect",
        "vllm",
        engine.endpoint,
        "--replay",
        engine.replay,
        "--holder",
        "e0",
        "--once",
    )


def test_a_backfill_answers_as_an_import_does_and_a_later_import_adds_nothing(
    either, imported, program
):
    dumps = program.slurm(JOBS, NODES)
    imported.ok("import", *dumps, "--tz", "UTC")

    assert either.json(*BACKFILL)["added"] == 7

    assert either.rows(HELD, "time:2026-03-09T02:30Z") == [("1",), ("2",)]
    assert digests(either) == digests(imported)
    assert either.ok("report", "capacity") == imported.ok("report", "capacity")
    assert [cause["resource"] for cause in either.json("why", "1")["causes"]] == ["n1"]
    assert either.json("import", *dumps, "--tz", "UTC")["added"] == 0


def test_a_backfill_adds_only_what_an_earlier_import_lacks(either, imported, program):
    either.ok("import", program.slurm(job(1, "2026-03-09T01:00:00"))[0], "--tz", "UTC")
    imported.ok("import", *program.slurm(JOBS, NODES), "--tz", "UTC")

    report = either.json(*BACKFILL)

    assert (report["added"], report["already_had"]) == (5, 2)
    assert digests(either) == digests(imported)
    assert either.rows("FROM findings") == imported.rows("FROM findings")


def test_what_ended_during_downtime_sorts_among_other_sources_events(either, program):
    program.slurm(job(1, "2026-03-09T01:00:00"))
    either.ok(*BACKFILL)
    note(either)
    program.slurm(job(1, "2026-03-09T01:00:00", next_second()))
    after = moment()
    note(either)

    either.ok(*BACKFILL)

    order = "SELECT type FROM events WHERE type IN ('note', 'allocation.released') ORDER BY clock"
    assert either.rows(order) == [("note",), ("allocation.released",), ("note",)]
    assert either.rows(HELD, f"time:{after}") == []


def test_live_events_sort_after_history_that_lies_beyond_the_last_round(either, program):
    note(either)
    start = next_second()
    program.slurm(job(1, start))
    with either.running(Slurm(interval=0.2)):
        either.await_rows(HELD, [("1",)])
        program.slurm(job(1, start, start))
        either.await_rows(HELD, [])

    steps = "SELECT inferred, len(causes) FROM allocation_events ORDER BY clock"
    assert either.rows(steps) == [(True, 0), (True, 1), (False, 1)]
    assert either.rows("FROM findings") == []


def test_a_first_read_of_the_journal_is_an_import_of_it(home, imported, program):
    lines = [xid(79), xid(79), LOCKUP, LOCKUP, EVICTED, RESTORED, xid(79)]
    text = "".join(journal(10 * n, line) for n, line in enumerate(lines))
    path = program.write("journal", text + journal(900, "Linux version 6.1", boot="b"))
    program("journalctl", "print(open('journal').read())")
    imported.ok("import", path)
    times = [1_000_005 + 10 * n for n in range(len(lines))]

    home.ok("collect", "kernel", "--once", "--host", "n1")

    assert home.rows("SELECT code FROM faults", "time:1000800") == [("79",)]
    assert digests(home, times) == digests(imported, times)
    assert home.json("import", path)["added"] == 0
    assert imported.json("collect", "kernel", "--once", "--host", "n1")["added"] == 0


def test_a_fault_stays_open_where_the_clock_was_set_back_before_it(home, program):
    down, up = (f"mlx5_core 0000:18:00.0 eth0: Link {state}" for state in ("down", "up"))
    program.write("journal", journal(5000, down) + journal(5010, up) + journal(100, down))
    program("journalctl", "print(open('journal').read())")

    home.ok("collect", "kernel", "--once", "--host", "n1")

    assert home.value("SELECT count(*) FROM faults") == 1


def test_kmsg_is_placed_unless_its_time_is_yet_to_come(home, imported, tmp_path):
    (kmsg := tmp_path / "kmsg").write_text(f"4,1,60000000,-;{xid(79)}\n")
    command = ("collect", "kernel", "--kmsg", kmsg, "--host", "n1", "--once", "--boot-time")

    home.ok(*command, 10**9)
    imported.ok(*command, int(time.time()) + 10**7)

    assert home.rows("SELECT code FROM faults", f"time:{10**9 + 59}") == []
    assert home.rows("SELECT code FROM faults", f"time:{10**9 + 61}") == [("79",)]
    assert imported.rows("SELECT inferred FROM fault_events") == [(False,)]


def test_pods_and_nodes_that_are_already_there_are_placed(home, imported, program, tmp_path):
    pods = listing(pod("a"), pod("b", "u2", phase="Failed", ended=9))
    program.kubectl(nodes=listing(node("n1", "False", 5)), pods=pods)
    dumps = tmp_path / "nodes", tmp_path / "pods"
    imported.ok("import", *dumps)
    times = [f"2026-03-09T01:{minute:02}:30Z" for minute in (0, 1, 2, 5, 9)]

    home.ok("collect", "kubernetes", "--once")

    assert home.rows(HELD, "time:2026-03-09T01:05Z") == [("a",), ("b",)]
    assert digests(home, times) == digests(imported, times)
    assert home.json("import", *dumps)["added"] == 0
    assert imported.json("collect", "kubernetes", "--once")["added"] == 0


def test_a_replay_buffer_is_placed_and_known_to_an_import_of_its_frames(either, tmp_path):
    payloads = [stored(1, time=1.7e9), stored(2, time=1.7e9 + 60), evicted(1, 1.7e9 + 120)]
    frames = ({"frames_hex": ["", f"{n:016x}", one.hex()]} for n, one in enumerate(payloads))
    (path := tmp_path / "frames").write_text("".join(f"{json.dumps(one)}\n" for one in frames))
    with closing(Engine()) as engine:
        for payload in payloads:
            engine.publish(payload)
        either.ok(*replaying(engine), "--model", "m")

    assert either.rows(BLOCKS, "time:1700000090") == [(1, 1), (2, 1)]
    assert either.rows("SELECT block::INTEGER, model FROM kv_blocks") == [(2, "m")]
    assert either.json("import", path, "--holder", "e0")["added"] == 0


@pytest.mark.parametrize(("behind", "is_placed"), [(30, True), (3600, False)])
def test_a_slow_engine_clock_never_puts_an_eviction_before_its_write(home, behind, is_placed):
    with closing(Engine()) as engine:
        with home.running(KvEvents([engine.endpoint], holders=["e0"])):
            engine.await_subscriber()
            engine.publish(stored(1, time=time.time() - behind))
            home.await_rows(BLOCKS, [(1, 1)])
        engine.publish(evicted(1, time.time() - behind))
        home.ok(*replaying(engine))

    assert home.rows(BLOCKS) == []
    assert home.rows("SELECT inferred FROM kv_events ORDER BY clock") == [(False,), (is_placed,)]


def test_a_restart_during_downtime_empties_the_cache_at_its_own_time(home):
    with closing(Engine()) as engine:
        engine.publish(stored(1, time=1.7e9))
        home.ok(*replaying(engine))
    with closing(Engine(engine.ports)) as engine:
        engine.publish(stored(2, time=1.7e9 + 600))
        home.ok(*replaying(engine))

    assert home.rows(BLOCKS, "time:1700000300") == [(1, 1)]
    assert home.rows(BLOCKS, "time:1700000601") == [(2, 1)]


def test_a_sites_history_is_placed_and_known_to_an_import_of_its_lines(home, tmp_path):
    event = {"type": "fault.raised", "fault": "f", "resource": "pdu", "time": "2026-03-09T02:00Z"}
    (path := tmp_path / "lines").write_text(f"{json.dumps(event)}\n")
    poller = polling_collector("pdu", lambda recording: recording.add_history(event)).create()
    note(home)

    assert collect(poller, home=home.home, once=True).added == 1
    assert collect(poller, home=home.home, once=True).added == 0

    assert home.rows("SELECT fault FROM faults", "time:2026-03-09T02:01Z") == [("f",)]
    assert home.json("import", path)["added"] == 0


def test_history_with_no_time_is_refused(home):
    event = {"type": "note", "message": "when?"}
    poller = polling_collector("pdu", lambda recording: recording.add_history(event)).create()

    with pytest.raises(fabriclog.InvalidEvent, match=r"collector 'pdu'.*'time'"):
        collect(poller, home=home.home, once=True)


@pytest.mark.parametrize(
    "step", ["PositionStore.commit", "WriteAheadProducer.resend", "PositionStore.forget"]
)
def test_a_kill_at_each_step_of_a_backfill_loses_nothing_and_adds_nothing_twice(
    either, imported, program, step
):
    imported.ok("import", *program.slurm(JOBS, NODES), "--tz", "UTC")
    script = f"""
import os, signal
from fabriclog.collecting import KvEvents, Slurm, collect
from fabriclog.producers.collectors.session import PositionStore, WriteAheadProducer
{step} = lambda self, first, *rest, **more: first == [] or os.kill(os.getpid(), signal.SIGKILL)
collect(Slurm(since="2026-03-01"), home={str(either.home)!r}, log={either.log!r}, once=True)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    if step != "PositionStore.commit":
        program.slurm()

    either.ok(*BACKFILL)

    assert digests(either) == digests(imported)
    assert either.value("SELECT count(*) FROM events WHERE fact IS NOT NULL") == 7
    assert either.json("state")["complete"]


def test_history_that_could_not_be_placed_says_so_and_the_advice_places_it(
    either, imported, program, monkeypatch
):
    def unreadable(*_):
        raise LogUnavailable("no broker answers")

    # The grant of job 3 is too large for one record.
    jobs = JOBS + job(3, "2026-03-09T01:10:00", node=f"{'x' * 60}[00001-15000]")
    imported.ok("import", *program.slurm(jobs, NODES), "--tz", "UTC")
    note(either)
    with monkeypatch.context() as patch:
        patch.setattr(past_events, "read_past", unreadable)
        assert "no broker answers" in either.run(*BACKFILL).stderr
    before = either.json("state", "--at", "time:2026-03-09T02:30Z")

    [advice] = set(re.findall(r"`fabriclog (.*?)`", " ".join(before["coverage"]["notes"])))
    either.ok(*advice.split())

    after = either.json("state", "--at", "time:2026-03-09T02:30Z")
    assert (before["complete"], after["complete"], after["coverage"]["notes"]) == (False, True, [])
    assert digests(either) == digests(imported)


def test_a_backfill_with_the_brokers_down_is_spooled_sent_and_repaired(
    kafka_url, imported, program, tmp_path
):
    imported.ok("import", *program.slurm(JOBS, NODES), "--tz", "UTC")
    nowhere = re.sub("//[^/]+", "//127.0.0.1:1", kafka_url) + "?timeout=1s"
    one_more = kafka_url.replace("//", "//127.0.0.1:1,")
    cut_off, home = (Collecting(tmp_path / "home", url) for url in (nowhere, one_more))
    assert not cut_off.json(*BACKFILL)["delivered"]
    program.slurm()

    home.ok(*BACKFILL)
    home.ok("collect", "repair")

    assert digests(home) == digests(imported)


def test_a_producers_rights_are_enough_to_place_history(
    broker, kafka_url, imported, program, tmp_path
):
    note(operator := Collecting(tmp_path / "operator", kafka_url))
    topics, login = Topics(kafka_url), (broker.folder / "client.properties").read_text()
    rights = [("", "WRITE"), ("", "DESCRIBE_CONFIGS"), ("control", "READ"), ("schemas", "READ")]
    bindings = [
        AclBinding(
            ResourceType.TOPIC,
            topics.name(name),
            ResourcePatternType.PREFIXED,
            "User:producer",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for name, operation in rights
    ]
    for answer in topics.admin.create_acls(bindings).values():
        answer.result(60)
    config = program.write("login", login.replace("username=fabriclog", "username=producer"))
    address = re.search(r"bootstrap.servers=(.*)", login)[1]
    host = Collecting(tmp_path / "host", f"kafka://{address}/{topics.prefix}?config={config}")
    operator.ok("import", program.slurm(job(1, "2026-03-09T01:00:00"))[0], "--tz", "UTC")
    imported.ok("import", *program.slurm(JOBS, NODES), "--tz", "UTC")

    host.ok(*BACKFILL)

    assert digests(operator) == digests(imported)
    assert not (host.home / "store").exists()


def test_a_backlog_of_kv_events_is_not_projected_to_place_history(home, program):
    writes = ({"type": "kv.written", "holder": "e", "blocks": [n]} for n in range(200))
    home.append(*writes)
    program.slurm(JOBS, NODES)

    home.ok(*BACKFILL)

    assert not (home.home / "state.duckdb").exists()
    assert home.rows(HELD, "time:2026-03-09T01:30Z") == [("1",)]


@pytest.fixture
def released(home):
    with tarfile.open(RELEASED_HOME) as packed:
        packed.extractall(home.home, filter="data")
    return home


def test_repair_moves_what_the_release_backfilled_and_can_be_undone(
    released, imported, program, tmp_path
):
    program.kubectl(nodes=listing(node("k1", "False", 5)), pods=listing(pod("a", node="k1")))
    files = [*program.slurm(JOBS, NODES), tmp_path / "nodes", tmp_path / "pods"]
    files.append(program.write("kmsg", f"4,1,1000000,-;{xid(79)}\n"))
    kernel = ("--host", "n1", "--boot-time", "2026-03-09T02:59:00Z")
    imported.ok("import", *files, *kernel, "--tz", "UTC")
    released.ok("checkpoint", "create", "before")
    before = digests(released)
    assert released.json("collect", "repair", "--dry-run")["moved"] == 15
    assert digests(released) == before

    undoing = re.findall("To undo: fabriclog (.*)", released.ok("collect", "repair"))

    assert digests(released)[:-1] == digests(imported)[:-1]
    assert released.rows(BLOCKS) == [(1, 1), (2, 1)]
    assert released.rows("SELECT kind FROM findings") == imported.rows("SELECT kind FROM findings")
    assert released.json("collect", "repair")["moved"] == 0
    released.ok("checkpoint", "verify", "before")
    for command in undoing:
        released.ok(*command.split())
    assert digests(released) == before


def test_repair_leaves_a_programs_own_old_events_alone(home):
    home.append({"type": "note", "message": "late", "fact": "mine/1", "time": "2026-03-09T01:00Z"})

    assert home.ok("collect", "repair") == "No collected event is out of place.\n"


def test_every_collector_resumes_from_the_releases_positions(released, program):
    program.slurm(job(2, "2026-03-09T02:00:00", next_second(), node="n2"))
    program.kubectl(nodes=listing(node("k1", "False", 5)), pods=listing(pod("a", node="k1")))
    kmsg = program.write("kmsg", f"4,1,1000000,-;{xid(79)}\n")
    kernel = ("--kmsg", kmsg, "--host", "n1", "--boot-time", "2026-03-09T02:59:00Z")

    assert released.json(*BACKFILL)["added"] == 1
    assert released.json("collect", "kubernetes", "--once")["added"] == 0
    assert released.json("collect", "kernel", *kernel, "--once")["added"] == 0
    with closing(Engine()) as engine:
        for payload in (stored(1), stored(2), evicted(1, 1.75e9)):
            engine.publish(payload)
        assert released.json(*replaying(engine))["added"] == 1

    assert released.rows(HELD) == [("a",)]
    assert released.rows(BLOCKS) == [(2, 1)]
