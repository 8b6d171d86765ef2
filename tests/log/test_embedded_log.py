import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.schemas.errors import LogDamaged
from support.logs import append, append_raw, batches, event, faults, read_events
from support.paths import TESTS

PRELUDE = """
import os, signal, sys
from pathlib import Path
from fabriclog.log.open_log import open_log
from support.logs import append, batches, event, faults
log = open_log(Path(sys.argv[1]), create=True)
"""


def start_writer(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=TESTS)


@pytest.fixture
def log(tmp_path):
    with closing(open_log(tmp_path, create=True)) as log:
        yield log


def change(log, statement):
    with closing(sqlite3.connect(log.path)) as connection, connection:
        connection.execute(statement)


def test_processes_create_one_log_and_append_at_once(tmp_path):
    code = "for seq in range(1, 41): append(log, [event(seq, source=sys.argv[2])])"
    writers = [start_writer(code, tmp_path, source) for source in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    with closing(open_log(tmp_path)) as log:
        assert read_events(log) == [e for source in "abc" for e in faults(1, 40, source=source)]


def test_a_writer_killed_inside_an_append_leaves_none_of_it(log, tmp_path):
    code = """
def killed_halfway():
    # More than SQLite's cache, so that some of it reaches the disk.
    yield from batches(log, faults(2, 20, message="x" * 500_000))
    os.kill(os.getpid(), signal.SIGKILL)

append(log, faults(1, 1))
log.append(killed_halfway())
"""
    assert start_writer(code, tmp_path).wait() == -signal.SIGKILL
    append(log, faults(21, 21))
    assert read_events(log) == [event(1), event(21)]
    assert log.check() == []


def test_a_reader_neither_waits_for_nor_sees_an_unfinished_append(log, tmp_path):
    def read_halfway():
        yield from batches(log, faults(2, 3))
        with closing(open_log(tmp_path)) as reader:
            assert read_events(reader) == faults(1, 1)
        yield from batches(log, [event(4, "note", message="m")])

    append(log, faults(1, 1))
    log.append(read_halfway())
    assert len(read_events(log)) == 4


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("UPDATE batches SET records = zeroblob(length(records))", "fail their checksum"),
        ("UPDATE batches SET lengths = 7", "fail their checksum"),
        ("UPDATE batches SET first_offset = 1", "fail their checksum"),
        ("UPDATE batches SET topic = 'jobs'", "are missing"),
        ("DELETE FROM batches", "are missing"),
    ],
)
def test_a_damaged_row_is_named(log, damage, message):
    for first in (1, 3, 5):
        append(log, faults(first, first + 1))
    change(log, f"{damage} WHERE first_offset = 2")
    with pytest.raises(LogDamaged, match=f"faults records from offset 2 {message}"):
        read_events(log, topics=["faults"])


def test_a_changed_writer_schema_is_damage(log):
    change(log, "INSERT INTO schemas VALUES (x'c3010102030405060708', '\"long\"')")
    append_raw(log, "faults", [bytes.fromhex("c3010102030405060708") + b"body"])
    with pytest.raises(LogDamaged, match="schema"):
        read_events(log)


@pytest.mark.parametrize("keep", [0, 50, 20_000])
def test_a_cut_off_file_is_damage_and_never_an_empty_log(log, tmp_path, keep):
    append(log, faults(1, 2000))
    log.close()
    log.path.write_bytes(log.path.read_bytes()[:keep])
    with pytest.raises(LogDamaged, match=LOG_FILE):
        read_events(open_log(tmp_path, create=True))


def test_a_log_of_a_later_format_asks_for_an_upgrade(log, tmp_path):
    change(log, "PRAGMA user_version = 99")
    with pytest.raises(LogDamaged, match="upgrade fabriclog"):
        open_log(tmp_path)


def test_the_embedded_log_does_not_load_the_kafka_client(tmp_path):
    code = "append(log, faults(1, 1)); sys.exit('confluent_kafka' in sys.modules)"
    assert start_writer(code, tmp_path).wait() == 0
