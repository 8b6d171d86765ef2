import signal
import sqlite3
import threading
import time
from contextlib import closing

import pyarrow as pa
import pytest

from fabriclog.log.embedded import EmbeddedLog
from fabriclog.producers.live.producer import Producer
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from fabriclog.schemas.model import FIRST_LIVE_CLOCK
from support.producing import (
    Cable,
    all_events,
    append_events,
    assert_sound,
    id_of,
    messages,
    new_log,
    of_type,
    run_host,
    wait_until,
)


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path / "home")


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def spool_files(state):
    return sorted(state.glob("*/*/*.spool"))


def reported(log, field, epoch):
    """The ranges in that epoch's latest heartbeat or close."""
    return [e[field] for e in all_events(log) if field in e and e["epoch"] == epoch][-1]


def others_go_on(log):
    return [append_events(log, {"type": "kv.cleared", "holder": "h"}).first for _ in range(3)]


def assert_covered(log, written, meanwhile):
    """One stretch holds the events written, and reaches over what others wrote meanwhile."""
    (stretch,) = reported(log, "cut_off", written[0].epoch)
    assert stretch["from_seq"] <= written[0].seq <= written[-1].seq <= stretch["to_seq"]
    for event in (*written, *meanwhile):
        assert stretch["from_clock"] <= event.clock <= stretch["to_clock"]
    return stretch


def test_a_producer_cut_off_while_others_go_on_delivers_later_and_says_so(log, state):
    cable = Cable(log)
    with Producer(cable, "node", state_dir=state) as producer:
        before = producer.note("before")
        assert producer.flush()
        wait_until(lambda: len(of_type(log, "round.announced")) == 2)
        cable.plugged = False
        meanwhile = others_go_on(log)
        written = [producer.note("during")]
        written.append(producer.emit_batch(pa.table({"type": ["note"], "message": ["batch"]})))
        assert producer.flush() is False
        assert messages(log) == ["before"]
        assert spool_files(state)

        cable.plugged = True
        wait_until(lambda: of_type(log, "source.heartbeat"))
        after = producer.note("after")
    assert messages(log) == ["before", "during", "batch", "after"]
    assert written[-1].clock < meanwhile[-1].clock
    stretch = assert_covered(log, written, meanwhile[1:])
    assert before.seq < stretch["from_seq"]
    assert stretch["to_clock"] < after.clock
    assert spool_files(state) == []
    assert_sound(log)


def test_a_producer_needs_no_log_to_start(tmp_path, state):
    with Producer(lambda: EmbeddedLog(tmp_path / "home"), "node", state_dir=state) as producer:
        written = producer.note("no log yet")
        assert producer.flush() is False
        log = new_log(tmp_path / "home")
        assert producer.flush(wait_seconds=60) is True
    assert written.clock == FIRST_LIVE_CLOCK
    assert_covered(log, [written], [])
    assert_sound(log)


def test_an_outage_with_nothing_written_is_not_reported(log, state):
    cable = Cable(log, plugged=False)
    with Producer(cable, "node", state_dir=state) as producer:
        meanwhile = others_go_on(log)
        cable.plugged = True
        wait_until(lambda: int(producer.token().rpartition(".")[2], 16) > meanwhile[-1].clock)
        producer.note("m")
    assert reported(log, "cut_off", producer.epoch) == []


def test_restarts_while_cut_off_chain_their_epochs_and_close_them_later(log, state):
    with Producer(log, "node", state_dir=state) as producer:
        producer.note("online")
    written = []
    for name in ("first", "second"):
        producer = Producer(Cable(log, plugged=False), "node", state_dir=state)
        written.append(producer.note(name))
        assert producer.close() is False
    meanwhile = others_go_on(log)
    assert Producer(log, "node", state_dir=state).close() is True

    assert messages(log) == ["online", "first", "second"]
    for event in written:
        assert_covered(log, [event], meanwhile[-1:])
    node = [event for event in all_events(log) if event["source"] == "node"]
    closes = [event for event in node if event["type"] == "source.closed"]
    assert len(closes) == 3
    firsts = [event.get("causes") for event in node if event["seq"] == 1]
    assert firsts == [None, [id_of(closes[0])], [written[0]]]
    assert len(list(state.glob("*/*/state.json"))) == 1
    assert_sound(log)


def test_a_spool_survives_kill_9(log, tmp_path, state):
    script = """
        producer = Producer(lambda: EmbeddedLog(paths[0]), "node", state_dir=paths[1])
        for number in range(100):
            producer.note(str(number))
            if number % 25 == 24:
                assert producer.flush() is False
        os.kill(os.getpid(), signal.SIGKILL)
    """
    assert run_host(script, tmp_path / "unmounted", state).returncode == -signal.SIGKILL
    meanwhile = others_go_on(log)
    with Producer(log, "node", state_dir=state) as producer:
        producer.note("restarted")
    assert messages(log) == [*map(str, range(100)), "restarted"]
    (heartbeat,) = of_type(log, "source.heartbeat")
    (stretch,) = heartbeat["cut_off"]
    assert (heartbeat["seq"], stretch["from_seq"], stretch["to_seq"]) == (101, 1, 100)
    assert stretch["to_clock"] > meanwhile[-1].clock
    assert_sound(log)


def test_events_that_a_kill_took_from_memory_are_listed_as_dropped(log, tmp_path, state):
    script = """
        from fabriclog.producers.live.spool import Spool
        producer = Producer(lambda: EmbeddedLog(paths[0]), "node", state_dir=paths[1])
        producer.note("spooled")
        producer.flush()
        Spool.add = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        producer.note("lost")
        producer.flush()
    """
    assert run_host(script, tmp_path / "unmounted", state).returncode == -signal.SIGKILL
    Producer(log, "node", state_dir=state).close()
    spooled, heartbeat = all_events(log)
    assert (spooled["seq"], heartbeat["seq"]) == (1, 3)
    assert heartbeat["dropped"] == [{"from_seq": 2, "to_seq": 2}]


def test_processes_that_share_a_state_folder_leave_no_spool_behind(log, state):
    sources = ["node", "node", "../other"]
    producers = [Producer(Cable(log, plugged=False), s, state_dir=state) for s in sources]
    for number, producer in enumerate(producers):
        producer.note(str(number))
        assert producer.flush() is False
    Producer(log, "node", state_dir=state).close()
    assert messages(log) == []
    for producer in producers:
        producer.close()
    Producer(log, "node", state_dir=state).close()
    assert sorted(messages(log)) == ["0", "1"]
    Producer(log, "../other", state_dir=state).close()
    assert sorted(messages(log)) == ["0", "1", "2"]
    assert_sound(log)


def test_a_full_spool_raises_and_uses_no_seq(log, state):
    cable = Cable(log, plugged=False)
    with Producer(cable, "node", state_dir=state, spool_bytes_max=1) as producer:
        producer.note("fits")
        assert producer.flush() is False
        with pytest.raises(LogUnavailable, match=r"not recorded: the spool .* is full.*unplugged"):
            producer.note("refused")
        cable.plugged = True
        assert producer.flush(wait_seconds=60)
        producer.note("later")
    assert messages(log) == ["fits", "later"]
    assert_sound(log)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_full_spool_drops_and_the_gap_is_listed(log, state, restarts):
    cable = Cable(log, plugged=False)
    producer = Producer(cable, "node", state_dir=state, spool_bytes_max=1, when_full="drop")
    kept = producer.note("fits")
    producer.flush()
    first = producer.note("dropped")
    last = producer.emit_batch(pa.table({"type": ["kv.cleared"] * 5, "holder": ["h"] * 5}))
    assert producer.token() == producer.token(kept)
    assert producer.flush() is False
    assert len(spool_files(state)) == 1
    if restarts:
        producer.close()
        Producer(log, "node", state_dir=state).close()
    else:
        cable.plugged = True
        assert producer.close(wait_seconds=60)
    assert reported(log, "dropped", kept.epoch) == [{"from_seq": first.seq, "to_seq": last.seq}]
    seqs = {event["seq"] for event in all_events(log)}
    assert set(range(1, max(seqs))) - seqs == set(range(first.seq, last.seq + 1))
    assert reported(log, "last_on_topic", kept.epoch)["kv"] == last.seq


def test_without_a_state_folder_memory_holds_a_bounded_backlog(log):
    cable = Cable(log, plugged=False)
    with Producer(cable, "node", buffer_events=10) as producer:
        written = [producer.note(str(number)) for number in range(10)]
        with pytest.raises(LogUnavailable, match=r"in memory only.*no usable state_dir"):
            producer.flush()
        with pytest.raises(LogUnavailable, match="the buffer is full"):
            producer.note("refused")
        cable.plugged = True
        assert producer.flush(wait_seconds=60)
    assert messages(log) == list(map(str, range(10)))
    assert_covered(log, written, [])
    assert_sound(log)


def test_a_dropping_producer_never_raises_for_the_log(log, caplog):
    with Producer(Cable(log, plugged=False), "s", buffer_events=10, when_full="drop") as producer:
        assert [producer.note("m").seq for _ in range(100)] == list(range(1, 101))
        assert producer.flush() is False
    assert caplog.text.count("is dropping events") == 1
    assert "events are lost" in caplog.text


def test_a_log_that_hangs_holds_up_neither_start_nor_calls_nor_close(log, state):
    cable = Cable(log)
    cable.flowing.clear()
    producer = Producer(cable, "node", state_dir=state, stall_seconds=0.05, buffer_events=20)
    for number in range(50):
        producer.note(str(number))
    assert producer.close() is False
    cable.flowing.set()
    Producer(log, "node", state_dir=state).close()
    assert messages(log) == list(map(str, range(50)))
    assert_sound(log)


def test_a_poll_that_returns_after_close_stamps_nothing_that_the_successor_will(log, state):
    cable, others = Cable(log), set(threading.enumerate())
    cable.flowing.clear()
    producer = Producer(cable, "node", state_dir=state, stall_seconds=0.05)
    producer.note("m")
    assert producer.close() is False
    last_seq = producer._delivery.outbox.stamper.seq

    cable.flowing.set()
    for thread in set(threading.enumerate()) - others:
        thread.join()

    assert producer._delivery.outbox.stamper.seq == last_seq
    Producer(log, "node", state_dir=state).close()
    assert messages(log) == ["m"]
    assert_sound(log)


def test_without_a_spool_flush_waits_for_a_log_that_is_only_busy(log):
    with closing(sqlite3.connect(log.path, check_same_thread=False)) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        threading.Timer(0.6, other_writer.rollback).start()
        with Producer(log, "s", stall_seconds=0.1) as producer:
            producer.note("m")
            assert producer.flush() is True
            assert messages(log) == ["m"]


def test_an_append_that_failed_after_writing_is_repeated_unchanged(log, state):
    class LosesFirstAnswer(Cable):
        def append(self, batches):
            super().append(batches)
            if self.appends == 1:
                raise LogUnavailable("timed out")

    with Producer(LosesFirstAnswer(log), "node", state_dir=state) as producer:
        producer.fault_raised("f", "gpu0")
        producer.flush()
        assert producer.flush(wait_seconds=60)
    assert log.end()["faults/0"] >= 2
    assert_sound(log)


def test_a_damaged_spool_file_is_set_aside_and_the_rest_is_sent(log, state, caplog):
    with Producer(Cable(log, plugged=False), "node", state_dir=state) as producer:
        for message in ("one", "two", "three"):
            producer.note(message)
            producer.flush()
    second = spool_files(state)[1]
    second.write_bytes(second.read_bytes().replace(b"two", b"twa"))
    assert Producer(log, "node", state_dir=state).close()
    assert messages(log) == ["one", "three"]
    assert len(list(state.glob("*/*.damaged"))) == 1
    assert "damaged" in caplog.text


@pytest.mark.parametrize("content", [b"", b"[]", b'{"clock": "soon"}', b"\xff\x00"])
def test_a_damaged_state_file_does_not_stop_a_start_or_lose_the_spool(log, state, content):
    with Producer(Cable(log, plugged=False), "node", state_dir=state) as producer:
        producer.note("spooled")
    next(state.glob("*/*/state.json")).write_bytes(content)
    with Producer(log, "node", state_dir=state) as producer:
        producer.note("restarted")
    assert sorted(messages(log)) == ["restarted", "spooled"]


def test_a_spool_that_cannot_be_written_keeps_events_in_memory(log, state):
    cable = Cable(log, plugged=False)
    with Producer(cable, "node", state_dir=state) as producer:
        state.rename(state.with_name("unmounted"))
        producer.note("m")
        with pytest.raises(LogUnavailable, match="the spool cannot be written"):
            producer.flush()
        cable.plugged = True
        assert producer.flush(wait_seconds=60)
    assert messages(log) == ["m"]


def test_a_state_folder_is_private_and_a_wrong_one_is_named(log, state):
    Producer(log, "node", state_dir=state).close()
    assert state.stat().st_mode & 0o077 == 0
    with pytest.raises(InvalidInput, match=r"cannot use .*log\.sqlite as a state folder"):
        Producer(log, "node", state_dir=log.path)


def test_a_full_disk_does_not_keep_a_host_from_starting(state):
    script = """
        import resource
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        options = {"state_dir": paths[0], "when_full": "drop"}
        Producer(lambda: EmbeddedLog(paths[0]), "node", **options).note("m")
    """
    host = run_host(script, state)
    assert host.returncode == 0, host.stderr
    assert "runs without its state folder" in host.stderr


def test_a_flapping_log_loses_and_changes_nothing(log, state):
    cable, count = Cable(log), 0
    for _ in range(4):
        with Producer(cable, "node", state_dir=state, buffer_events=200) as producer:
            for _ in range(5):
                cable.plugged = not cable.plugged
                for _ in range(30):
                    producer.note(str(count))
                    count += 1
                    time.sleep(0.003)
    assert Producer(log, "node", state_dir=state).close(wait_seconds=60)
    assert messages(log) == list(map(str, range(count)))
    assert len(of_type(log, "source.closed")) == 4
    assert_sound(log)
