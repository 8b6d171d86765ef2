"""Every way of writing records an allocation that is too large for one record."""

import json

import pyarrow as pa
import pytest

import fabriclog
from fabriclog import InvalidEvent
from fabriclog.producers.clock.stamper import Stamper
from fabriclog.producers.live.outbox import Outbox
from fabriclog.producers.live.write_ahead import NewEvent, WriteAheadProducer
from fabriclog.schemas import split_claims
from fabriclog.schemas.model import EVENT_BYTES_MAX
from fabriclog.schemas.validation import check_event
from support.cli import Cli
from support.events import add, rows
from support.large_grants import gpu_claims, wide_claims
from support.model_checks import appended_since

TOTALS = "SELECT count(DISTINCT resource), sum(gpu_milli) // 1000 FROM allocations"
TYPES = "SELECT type FROM allocation_events ORDER BY clock"
IN_TWO_PARTS = [("allocation.part",), ("allocation.part",), ("allocation.granted_in_parts",)]
GRANT = {"type": "allocation.granted", "allocation": "big", "claims": wide_claims(), "job": "j"}


@pytest.fixture
def recorder(tmp_path):
    with fabriclog.open(tmp_path / "home", create=True) as opened:
        yield opened


@pytest.fixture(params=["embedded", "kafka"])
def on_either_log(request, tmp_path):
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    with fabriclog.open(tmp_path / "home", url, create=True) as opened:
        yield opened


def assert_holds_all(recorder, count):
    assert rows(recorder, TOTALS) == [(count, count)]
    with recorder.at("head") as state:
        assert state.coverage.notes == ()


def test_one_call_grants_a_hundred_thousand_gpus(on_either_log):
    recorder, claims = on_either_log, gpu_claims(100_000)
    with recorder.producer("sched") as producer:
        asked = producer.allocation_requested("big", claims, job="llm")
        granted = producer.allocation_granted("big", iter(claims), term=3, causes=[asked])
        noted = producer.note("started", causes=[granted])

    assert_holds_all(recorder, 100_000)
    owners = "SELECT DISTINCT job, term, from_event FROM allocations"
    assert rows(recorder, owners) == [("llm", 3, granted)]
    assert rows(recorder, "SELECT len(claims), from_event FROM queue_history") == [(100_000, asked)]
    assert rows(recorder, "SELECT id, cause FROM causes ORDER BY clock") == [
        (granted, asked),
        (noted, granted),
    ]
    assert rows(recorder, TOTALS, f"past:{noted}") == [(100_000, 100_000)]


def test_a_grant_that_fits_one_record_is_not_split(recorder):
    with recorder.producer("sched") as producer:
        producer.allocation_granted("a", gpu_claims(12_288))
    assert rows(recorder, "SELECT type, part, parts FROM allocation_events") == [
        ("allocation.granted", None, None)
    ]


@pytest.mark.parametrize("count", range(874, 890, 3))
def test_grants_around_the_limit_can_be_written_and_appended_again(recorder, count):
    name, claims = "\U0001f525" * 1024, wide_claims(count)
    with recorder.producer(name) as producer:
        producer.allocation_granted(name, claims)
    written = appended_since(recorder, {})

    assert [claim for each in written for claim in check_event(each).get("claims", [])] == claims


def test_emit_and_a_batch_keep_the_order_of_the_events_around_it(recorder):
    small = GRANT | {"allocation": "small", "claims": [{"gpu_milli": 1}]}
    note = {"type": "note", "message": "m"}
    events = [note, small, GRANT, note, GRANT | {"allocation": "next"}, small]
    columns = {name: [each.get(name) for each in events] for name in GRANT | note}
    with recorder.producer("one by one") as producer:
        for each in events:
            producer.emit(each)
    with recorder.producer("batch") as producer:
        last = producer.emit_batch(pa.table(columns))

    written = (
        "SELECT list((type, allocation, part, len(claims))::VARCHAR ORDER BY seq) FROM ("
        " FROM allocation_events UNION ALL BY NAME SELECT source, seq, type FROM events"
        " WHERE type = 'note') GROUP BY source"
    )
    one_by_one, batch = rows(recorder, written)
    assert batch == one_by_one
    assert rows(recorder, "SELECT from_event FROM allocations WHERE gpu_milli = 1") == [(last,)]
    assert rows(recorder, "SELECT count(*) FROM allocations") == [(2001,)]


def test_a_collector_stores_all_the_parts_before_it_sends_any(recorder, tmp_path):
    stored = []
    writes = [NewEvent(GRANT | {"fact": "f"}), NewEvent({"type": "note", "message": "m"}, ("f",))]
    with WriteAheadProducer(recorder.log, "collector", tmp_path / "state") as producer:
        producer.write_ahead(writes, stored.append)

    assert len(stored[0].tables) > EVENT_BYTES_MAX
    assert_holds_all(recorder, 1000)
    cited = "SELECT type FROM events WHERE id IN (SELECT cause FROM causes)"
    assert rows(recorder, cited) == [("allocation.granted_in_parts",)]


def test_a_producer_with_no_room_drops_all_the_parts():
    limits = {"buffer_events": 1, "heartbeat_seconds": 30, "stall_seconds": 5}
    outbox = Outbox(Stamper("s"), [], drops=True, wall_clock=lambda: 0, **limits)
    outbox.refusal = "the spool is full"
    last = outbox.put(check_event(GRANT), "allocations", None)

    assert outbox.stamper.dropped == [{"from_seq": last.seq - 2, "to_seq": last.seq}]
    assert "allocations" not in [topic for chunk in outbox.peek() for topic, _ in chunk.tables()]


def test_append_takes_a_hundred_thousand_gpus_on_one_line(on_either_log, tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text(json.dumps(GRANT | {"claims": gpu_claims(100_000)}) + "\n")
    appended = on_either_log.append(file)

    assert appended.events == 1
    assert_holds_all(on_either_log, 100_000)
    assert rows(on_either_log, "SELECT DISTINCT from_event FROM allocations") == [(appended.first,)]


def test_lines_after_a_large_one_get_later_clocks(recorder):
    add(recorder, GRANT, {"type": "allocation.released", "allocation": "big", "source": "a"})
    assert rows(recorder, TYPES) == [*IN_TWO_PARTS, ("allocation.released",)]


def _events_file(names):
    claims = [{"resource": name, "gpu_milli": 1000} for name in names]
    return json.dumps(GRANT | {"claims": claims, "time": "2026-03-12T03:00Z"}) + "\n", []


def _table(names):
    row = f'big,2026-03-12T03:00Z,{len(names)},"{",".join(names)}"'
    return f"allocation,start,gpus,resource\n{row}\n", ["--as", "allocations"]


def _sacct(names):
    row = f"7|2026-03-12T03:00:00|Unknown|RUNNING|gres/gpu={len(names)}|{','.join(names)}"
    return f"JobID|Start|End|State|AllocTRES|NodeList\n{row}\n", ["--tz", "UTC"]


@pytest.mark.parametrize("make", [_events_file, _table, _sacct])
def test_an_import_takes_a_hundred_thousand_gpus_once(recorder, tmp_path, make):
    text, options = make([claim["resource"] for claim in gpu_claims(100_000)])
    (tmp_path / "file").write_text(text)
    cli = Cli(recorder.home)
    assert cli.json("import", tmp_path / "file", *options)["added"] == 1
    again = cli.json("import", tmp_path / "file", *options)

    assert (again["added"], again["already_had"]) == (0, 1)
    assert_holds_all(recorder, 100_000)
    assert rows(recorder, TOTALS, "time:2026-03-12T03:00Z") == [(100_000, 100_000)]
    assert rows(recorder, "SELECT count(*) FROM events WHERE NOT inferred") == [(0,)]


def test_a_second_import_mends_one_that_lost_a_part(recorder, tmp_path):
    file = tmp_path / "events.jsonl"
    file.write_text(json.dumps(GRANT | {"time": 60}) + "\n")
    with fabriclog.open(tmp_path / "elsewhere", create=True) as elsewhere:
        fabriclog.import_files(elsewhere, file)
        add(recorder, *(each for each in appended_since(elsewhere, {}) if each.get("part") != 1))
    assert rows(recorder, "SELECT count(*) FROM allocations") == [(0,)]

    assert fabriclog.import_files(recorder, file).added == 1
    assert rows(recorder, TOTALS) == [(1000, 1000)]


def test_what_cannot_be_split_is_refused_with_the_reason(monkeypatch):
    with pytest.raises(InvalidEvent, match=r"'claims'.*leave out its stamp"):
        check_event(GRANT | {"source": "s", "seq": 1, "clock": 1})
    with pytest.raises(InvalidEvent, match=r"'attrs'.*the limit is 900,000"):
        check_event(GRANT | {"attrs": {"k": "x" * EVENT_BYTES_MAX}})
    monkeypatch.setattr(split_claims, "CLAIMS_BYTES_MAX", 1_000_000)
    with pytest.raises(InvalidEvent, match=r"'claims'.*several allocations"):
        check_event(GRANT)


def test_a_caller_cannot_write_parts_without_their_stamps(recorder):
    closing = {"type": "allocation.granted_in_parts", "allocation": "a", "parts": 1}
    advice = "give all the claims in one event"
    with recorder.producer("s") as producer:
        with pytest.raises(InvalidEvent, match=advice):
            producer.emit(closing)
        with pytest.raises(InvalidEvent, match=advice):
            producer.emit_batch(pa.Table.from_pylist([closing]))
    with pytest.raises(InvalidEvent, match=advice):
        add(recorder, closing)
