"""Valid records of writers that type their fields otherwise than fabriclog does."""

import json
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import fabriclog
from fabriclog.events import Rejected
from fabriclog.log.open_log import open_log
from fabriclog.schemas.header import fingerprint_header
from fabriclog.schemas.model import schema_text
from support.cli import Cli, run
from support.kafka import Topics
from support.logs import append, append_raw, avro_body, event

MOMENT = datetime(2026, 3, 12, 3, 14, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())
NAME = "8b1f0c7e-3f55-4c1a-9d0e-2a6f5b7c9d11"


def retyped(field, avro_type, *, omitting="message"):
    """The schema of faults with one field changed. Omitting another gives a new fingerprint."""
    schema = json.loads(schema_text("faults"))
    schema["fields"] = [
        each | {"type": ["null", avro_type]} if each["name"] == field else each
        for each in schema["fields"]
        if each["name"] != omitting
    ]
    return json.dumps(schema)


def logical(name, base="long", **more):
    return {"type": base, "logicalType": name, **more}


@pytest.fixture(params=["embedded", "kafka"])
def place(request, tmp_path):
    url = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    with closing(open_log(tmp_path / "home", url, create=True)) as log:
        yield log, Cli(tmp_path / "home", url), url or tmp_path / "home"


def write_foreign(log, schema, *records):
    header = log.codec.learn(schema)
    append_raw(log, "faults", [header + avro_body(schema, record) for record in records])


def test_a_uuid_is_its_text_for_every_reader(place, tmp_path):
    log, cli, location = place
    write_foreign(log, retyped("fault", logical("uuid", "string")), event(1, fault=uuid.UUID(NAME)))

    assert cli.rows("SELECT fault FROM faults") == [(NAME,)]
    with fabriclog.subscribe(cli.home, *cli.where[3:], follow=False) as subscription:
        assert [item.fault for item in subscription] == [NAME]
    assert run("copy", location, tmp_path / "copy").exit_code == 0
    assert Cli(tmp_path / "copy").rows("SELECT fault FROM faults") == [(NAME,)]


@pytest.mark.parametrize(
    ("unit", "ticks"),
    [
        ("timestamp-millis", 10**3),
        ("timestamp-nanos", 10**9),
        ("local-timestamp-millis", 10**3),
        ("local-timestamp-micros", 10**6),
    ],
)
def test_a_time_is_read_in_its_writers_unit(tmp_path, unit, ticks):
    with closing(open_log(tmp_path, create=True)) as log:
        write_foreign(log, retyped("time", logical(unit)), event(1, time=SECONDS * ticks))

    assert Cli(tmp_path).rows("SELECT time FROM fault_events") == [("2026-03-12T03:14:00Z",)]


@pytest.mark.parametrize(
    ("field", "avro_type", "value", "reason"),
    [
        ("time", logical("date", "int"), date(2026, 3, 12), "not one kind of timestamp"),
        ("time", logical("timestamp-millis"), 2**62, "does not fit its field"),
        ("time", "double", 1.5, "does not fit this release's"),
        ("code", logical("decimal", "bytes", precision=4, scale=0), Decimal(-1), "malformed"),
    ],
)
def test_what_cannot_be_converted_is_rejected_and_stops_nothing(
    tmp_path, field, avro_type, value, reason
):
    with closing(open_log(tmp_path, create=True)) as log:
        write_foreign(log, retyped(field, avro_type), event(1, source="x", **{field: value}))
        append(log, [event(1)])
    cli = Cli(tmp_path)

    assert cli.rows("SELECT fault FROM faults") == [("f1",)]
    assert reason in cli.value("SELECT reason FROM rejects")
    with fabriclog.subscribe(tmp_path, follow=False) as subscription:
        assert isinstance(next(subscription), Rejected)


def test_one_record_that_does_not_convert_leaves_its_neighbours(tmp_path):
    records = [event(seq, time=2**62 if seq == 3 else 1000) for seq in range(1, 6)]
    with closing(open_log(tmp_path, create=True)) as log:
        write_foreign(log, retyped("time", logical("timestamp-millis")), *records)

    assert Cli(tmp_path).rows("SELECT seq FROM events ORDER BY ALL") == [(1,), (2,), (4,), (5,)]


IN_MILLIS = retyped("time", logical("timestamp-millis"), omitting=None)


def test_a_schema_whose_fingerprint_would_hide_its_unit_is_refused(tmp_path):
    with closing(open_log(tmp_path, create=True)) as log:
        with pytest.raises(fabriclog.InvalidInput, match="only in the unit of `time`"):
            log.codec.learn(IN_MILLIS)
        renamed = json.dumps(json.loads(IN_MILLIS) | {"namespace": "site"})
        write_foreign(log, renamed, event(1, time=MOMENT))

    assert Cli(tmp_path).rows("SELECT time FROM fault_events") == [("2026-03-12T03:14:00Z",)]


def test_such_a_schema_from_a_foreign_writer_is_told_by_its_times(tmp_path, kafka_url):
    cli, topics = Cli(tmp_path / "home", kafka_url), Topics(kafka_url)
    cli.append(event(1, time="2026-03-12T03:14:00Z"))
    header = fingerprint_header(IN_MILLIS)
    topics.produce("schemas", [IN_MILLIS.encode()], key=header)
    topics.produce("faults", [header + avro_body(IN_MILLIS, event(2, time=MOMENT))])

    assert run("copy", kafka_url, tmp_path / "copy").exit_code == 0

    for each in (cli, Cli(tmp_path / "copy")):
        assert each.rows("SELECT time FROM fault_events") == [("2026-03-12T03:14:00Z",)] * 2


def test_an_early_time_stays_as_it_is_where_nobody_writes_milliseconds(tmp_path):
    cli = Cli(tmp_path)
    cli.append(event(1, time="1970-01-21T12:00:00Z"))

    assert cli.rows("SELECT time FROM fault_events") == [("1970-01-21T12:00:00Z",)]


def test_a_reject_puts_its_topic_in_doubt(place):
    log, cli, _ = place
    append(log, [event(1)])
    append_raw(log, "faults", [b"\xc3\x01" + bytes(8) + b"of an unknown schema"])

    coverage = cli.json("state")["coverage"]

    assert not coverage["complete"]
    assert [topic for topic, is_whole in coverage["topics"].items() if not is_whole] == ["faults"]
    refused = cli.run("checkpoint", "create", "c")
    assert "Use --at stable" in refused.stderr
    cli.ok("checkpoint", "create", "c", "--at", "stable")
