import inspect
import re
import threading
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from fabriclog.producers.live.producer import Producer
from fabriclog.schemas.errors import InvalidEvent, InvalidInput, LogUnavailable
from fabriclog.schemas.ids import EventId
from fabriclog.schemas.model import EVENT_TYPES, FIRST_LIVE_CLOCK, SPLIT_TYPES
from support.paths import ROOT
from support.producing import (
    OWN_TYPES,
    Cable,
    all_events,
    assert_sound,
    id_of,
    messages,
    new_log,
    of_type,
    user_events,
    wait_until,
)

USER_TYPES = [
    name for name in EVENT_TYPES if name not in (*OWN_TYPES, *SPLIT_TYPES, "checkpoint.marked")
]
NUMBERS = "gpu_milli cpu_milli bytes bandwidth_mbps term version tokens hit_tokens rank ranks step"
SAMPLES = {
    **{
        name: number
        for number, name in enumerate([*NUMBERS.split(), "voided_epoch", "duration_us"])
    },
    "domains": ["pdu-1"],
    "aliases": ["GPU-77"],
    "one_way": True,
    "claims": [{"resource": "n/gpu0", "gpu_milli": 500}],
    "severity": "degraded",
    "since": "other/1#3",
    "blocks": ["15760518052499183552", "7"],
    "parent_block": "9",
    "value": 2.5,
    "left_out": ["other/1#2-3"],
    "topics": ["faults"],
    "caught_up": True,
}


@pytest.fixture
def log(tmp_path):
    return new_log(tmp_path)


@pytest.mark.parametrize("type_name", USER_TYPES)
def test_each_method_records_every_field_of_its_type(log, type_name):
    fields = {name: SAMPLES.get(name, f"the {name}") for name in EVENT_TYPES[type_name].fields}
    arguments = {
        f"{name}_resource" if name in ("from", "to") else name: value
        for name, value in fields.items()
    }
    with Producer(log, "sched") as producer:
        method = getattr(producer, type_name.replace(".", "_"))
        assert set(inspect.signature(method).parameters) == {*arguments, "envelope"}
        returned = method(**arguments, time=600, fact="f", attrs={"k": "v"})
    (event,) = user_events(log)
    assert {name: event[name] for name in fields} == fields
    assert (event["type"], event["fact"], event["attrs"]) == (type_name, "f", {"k": "v"})
    assert event["time"] == "1970-01-01T00:10:00Z"
    assert (returned, returned.clock) == (id_of(event), event["clock"])


def test_events_are_in_the_log_when_flush_returns_and_soon_without_it(log):
    with Producer(log, "sched") as producer:
        producer.note("one")
        assert producer.flush() is True
        assert messages(log) == ["one"]
        producer.note("two")
        wait_until(lambda: messages(log) == ["one", "two"])


def test_a_producer_that_wrote_nothing_leaves_no_events(log, tmp_path):
    for _ in range(2):
        with Producer(log, "idle", state_dir=tmp_path / "state", heartbeat_seconds=0.001) as idle:
            with pytest.raises(InvalidEvent):
                idle.fault_cleared("")
            idle.token()
            assert idle.flush()
    assert all_events(log) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.kv_written("h", [2**64]), r"blocks\[0\].*64 bits"),
        (lambda p: p.note("m", colour="red"), "'colour': is not a field of note"),
        (lambda p: p.note("m", clock=5), "'clock': is not a field of note"),
        (lambda p: p.note("x" * 1_000_000), "the limit is 900,000"),
        (lambda p: p.note("m", causes=["other/1#1"]), r"plain id.*producer\.token\(\)"),
        (lambda p: p.note("m", causes=[f"s/{p.epoch}#99"]), "has not happened yet"),
        (lambda p: p.note("m", causes=["yesterday"]), "not an event id"),
        (lambda p: p.note("m", causes=[7]), "must be a string"),
        (lambda p: p.note("m", causes=7), "must be an event id, a token"),
        (lambda p: p.note("m", causes="fl1.a.1"), "token that was cut off"),
        (lambda p: p.note("m", causes="fl1.a.1.0.5"), "not an event id"),
        (lambda p: p.emit({"type": "note", "message": "m", "seq": 9}), "'seq': is set by"),
        (lambda p: p.emit({"type": "note", "message": "m", "source": "x"}), "'source': is set by"),
        (lambda p: p.emit({"type": "round.announced", "round": 9}), "by the producer itself"),
        (lambda p: p.emit({"type": ["note"]}), "not an event type"),
        (lambda p: p.emit("note"), "must be a mapping"),
    ],
)
def test_a_refused_event_uses_no_seq(log, call, message):
    with Producer(log, "s") as producer:
        producer.note("before")
        with pytest.raises(InvalidEvent, match=message):
            call(producer)
        producer.emit({"type": "note", "message": "after", "source": "s"})
    assert messages(log) == ["before", "after"]
    assert_sound(log)


@pytest.mark.parametrize(
    "options", [{"when_full": "block"}, {"buffer_events": 0}, {"stall_seconds": float("nan")}]
)
def test_a_bad_option_is_named(log, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        Producer(log, "s", **options)


def test_a_wrong_log_address_is_refused_and_not_retried():
    def open_log():
        raise InvalidInput("not a log")

    with pytest.raises(InvalidInput, match="not a log"):
        Producer(open_log, "s")


def test_a_caller_may_change_its_lists_after_the_call(log):
    blocks, attrs = [1, 2], {"k": "v"}
    with Producer(log, "s") as producer:
        producer.kv_written("h", blocks, attrs=attrs)
        blocks.clear()
        attrs.clear()
        producer.kv_evicted("h", np.array([2**63], np.uint64))
    written, evicted = user_events(log)
    assert (written["blocks"], written["attrs"]) == (["1", "2"], {"k": "v"})
    assert evicted["blocks"] == [str(2**63)]


def test_close_ends_the_epoch_and_its_threads(log):
    threads = set(threading.enumerate())
    cable = Cable(log)
    producer = Producer(cable, "s")
    producer.note("only")
    assert producer.close() and producer.close() and producer.flush()
    assert set(threading.enumerate()) <= threads
    assert cable.plugged
    with pytest.raises(InvalidInput, match="is closed"):
        producer.note("late")
    assert [event["type"] for event in all_events(log)].count("source.closed") == 1
    Producer(cable, "s", close_log=True).close()
    assert not cable.plugged


def test_an_error_in_the_block_is_not_hidden_by_one_from_the_log(log):
    with pytest.raises(KeyError), Producer(Cable(log, plugged=False), "s") as producer:
        producer.note("lost")
        raise KeyError


def test_threads_share_one_unbroken_sequence_through_a_small_buffer(log):
    def write(name):
        for step in range(300):
            producer.job_progressed(name, step=step)
            if step % 100 == 0:
                producer.emit_batch(pa.table({"type": ["kv.cleared"] * 50, "holder": [name] * 50}))
                producer.flush()

    with Producer(log, "s", buffer_events=64) as producer:
        threads = [threading.Thread(target=write, args=(name,)) for name in "abcd"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert_sound(log)
    progress = of_type(log, "job.progressed")
    for name in "abcd":
        assert [event["step"] for event in progress if event["job"] == name] == list(range(300))
    assert len(of_type(log, "kv.cleared")) == 4 * 3 * 50


@pytest.mark.parametrize("source", ["sched", "rack 7/nœud#3.a", "日本\r\nSet-Cookie: x"])
def test_a_token_carries_an_id_and_its_clock_through_a_header(log, source):
    ahead = EventId(source, 12, 7, FIRST_LIVE_CLOCK + 5_000_000_000)
    with Producer(log, "s") as producer:
        token = producer.token(ahead)
        effects = [producer.note("m", causes=form) for form in (token, [token.encode(), None])]
    assert re.fullmatch(r"[A-Za-z0-9._~%-]+", token)
    assert effects[0].clock == ahead.clock + 1
    assert [event["causes"] for event in user_events(log)] == [[ahead], [ahead]]


def test_a_token_stands_for_the_last_event_or_for_none(log):
    with Producer(log, "a") as a, Producer(log, "b") as b:
        b.note("unrelated", causes=a.token())
        for _ in range(100):
            last = a.fault_cleared("f")
        effect = b.note("effect", causes=a.token())
        with pytest.raises(InvalidInput, match="needs the id that a producer returned"):
            a.token(str(last))
    assert effect.clock > last.clock
    assert [event.get("causes") for event in of_type(log, "note")] == [None, [last]]
    assert_sound(log)


@pytest.mark.parametrize("clock", [2**61, 2**62 - 1, 2**100])
def test_a_huge_clock_in_a_token_is_not_adopted(log, clock, caplog):
    with Producer(log, "s") as producer:
        effect = producer.note("m", causes=f"fl1.bad.1.1.{clock:x}")
    assert effect.clock == FIRST_LIVE_CLOCK + 1
    assert user_events(log)[0]["causes"] == ["bad/1#1"]
    assert "did not adopt" in caplog.text


def test_plain_ids_are_looked_up_and_kept_when_not_found(log):
    high, asked = FIRST_LIVE_CLOCK + 9_000_000_000, []

    def clock_of(ids):
        asked.append(ids)
        if ids == ["away/1#1"]:
            raise LogUnavailable("away")
        return {"known/1#4": high}

    with Producer(log, "s", clock_of=clock_of) as producer:
        first = producer.note("m", causes=["known/1#4", "lost/1#1"])
        producer.note("m", causes=[str(first), "away/1#1"])
    assert first.clock == high + 1
    assert asked == [["known/1#4", "lost/1#1"], ["away/1#1"]]
    causes = [event["causes"] for event in user_events(log)]
    assert causes == [["known/1#4", "lost/1#1"], ["away/1#1", first]]


def test_a_batch_is_stamped_in_row_order_across_topics_and_appends(log):
    rows = 40_000
    is_kv = np.arange(rows) % 3 > 0
    names = np.arange(rows).astype(str)
    batch = pa.table(
        {
            "type": np.where(is_kv, "kv.cleared", "fault.cleared"),
            "holder": pa.array(names, mask=~is_kv),
            "fault": pa.array(names, mask=is_kv),
            "time": [datetime(2026, 3, 12, tzinfo=UTC)] + [None] * (rows - 1),
        }
    )
    with Producer(log, "other") as other, Producer(log, "s", wall_clock=lambda: 60) as producer:
        producer.kv_cleared("before")
        cause = other.note("cause")
        last = producer.emit_batch(batch, causes=other.token())
        producer.kv_cleared("after")
    events = [event for event in user_events(log) if event["source"] == "s"]
    assert [e.get("holder") or e["fault"] for e in events] == ["before", *names, "after"]
    assert (last, last.clock) == (id_of(events[-2]), events[-2]["clock"])
    assert [event.get("causes") for event in events[1:3]] == [[cause], None]
    assert [e["time"] for e in events[1:3]] == ["2026-03-12T00:00:00Z", "1970-01-01T00:01:00Z"]
    assert_sound(log)


def test_the_causes_column_of_a_batch_lifts_its_clocks(log):
    high = FIRST_LIVE_CLOCK + 9_000_000_000
    batch = pa.table({"type": ["note"], "message": ["m"], "causes": [["known/1#4"]]})
    with Producer(log, "s", clock_of=lambda ids: dict.fromkeys(ids, high)) as producer:
        assert producer.emit_batch(batch[:0]) is None
        assert producer.emit_batch(batch.to_batches()[0]).clock == high + 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"message": ["m", None]}, "row 1: field 'message': is required"),
        ({"message": ["m", "x" * 950_000]}, "row 1: the event is larger than the limit"),
        ({"attrs": [{"k": "v"}, {"k": "x" * 950_000}]}, "row 1: the event is larger"),
        ({"seq": [1, 2]}, "'seq': is set by the producer"),
        ({"causes": [[], ["other/1#1"]]}, "plain id"),
        ({"type": ["note", "source.closed"], "message": ["m", None]}, "row 1: .*producer itself"),
    ],
)
def test_a_refused_batch_records_none_of_its_rows(log, columns, message):
    with Producer(log, "s") as producer:
        with pytest.raises(InvalidEvent, match=message):
            producer.emit_batch(pa.table({"type": ["note"] * 2, "message": ["m"] * 2, **columns}))
        producer.note("after")
    assert messages(log) == ["after"]
    assert_sound(log)


def test_the_token_in_the_protocol_page_is_the_one_that_we_write(log):
    page = (ROOT / "docs" / "producer-protocol.md").read_text("utf-8")
    with Producer(log, "s") as producer:
        assert f"    {producer.token(EventId('rack-7/node-3', 1, 12, 2**52 + 41))}\n" in page
