import io
import json
import math

import fastavro
import pyarrow as pa
import pytest

from fabriclog import InvalidEvent
from fabriclog.schemas.batches import check_batch
from fabriclog.schemas.codec import Codec, released_schemas
from fabriclog.schemas.header import fingerprint_header
from fabriclog.schemas.model import EVENT_TYPES, schema_text
from fabriclog.schemas.tables import to_json_events, to_tables
from fabriclog.schemas.times import to_micros
from fabriclog.schemas.validation import check_event
from support.events import EVERY_TYPE, event, grant, note, write


def test_every_type_survives_avro_and_reads_the_same_in_fastavro():
    assert {each["type"] for each in EVERY_TYPE} == set(EVENT_TYPES)
    codec, found = Codec(), []
    writers = {fingerprint_header(text): json.loads(text) for text in released_schemas()}
    for topic, table in to_tables(map(check_event, EVERY_TYPE)).items():
        records = codec.encode(topic, table)
        decoded = codec.decode(topic, records)
        assert decoded.rejects == {}
        found += to_json_events(decoded.table)
        schema = fastavro.parse_schema(json.loads(schema_text(topic)))
        for record, row in zip(
            records.to_pylist(), table.to_pylist(maps_as_pydicts="strict"), strict=True
        ):
            reference = fastavro.schemaless_reader(
                io.BytesIO(record[10:]), writers[record[:10]], schema
            )
            time = reference["time"] and reference["time"].replace(tzinfo=None)
            assert reference | {"time": time} == row
    assert sorted(found, key=lambda each: each["seq"]) == EVERY_TYPE


MALFORMED = [
    (grant("s#1@1", "a", "g", 1.9), "claims[0].gpu_milli", "integer"),
    (grant("s#1@1", "a", "g", True), "claims[0].gpu_milli", "integer"),
    (grant("s#1@1", "a", "g", -1), "claims", "from 0"),
    (grant("s#1@1", "a", "g", 2**63), "claims[0].gpu_milli", "below 2^63"),
    (grant("s#1@1", "a", "g") | {"claims": [{"gpus": 1}]}, "claims", "not a field"),
    (grant("s#1@1", "a", "g") | {"claims": None}, "claims", "required"),
    (grant("s#1@1", "", "g"), "allocation", "1 to 1024"),
    (grant("s#1@1", "a", "g", tennant="t"), "tennant", "did you mean 'tenant'"),
    (grant("s#1@1", "a", "g", reason="r"), "reason", "not a field of allocation.granted"),
    (grant("s#1@1", "a", "g", job=7), "job", "string"),
    (note("s#0@1"), "seq", "from 1"),
    (note(f"s#1@{2**62}"), "clock", "below 2^62"),
    (note("s#1@1", prev=1), "prev", "below seq"),
    (note("s#1@1", "sched#7"), "causes", "not an event id"),
    (note("s#1@1", f"sched/{2**63}#7"), "causes", "not an event id"),
    (note("s#1@1", attrs={"a": 1}), "attrs", "string"),
    (note("s#1@1", inferred="yes"), "inferred", "true or false"),
    (note("s#1@1") | {"type": "fault.raise"}, "type", "did you mean 'fault.raised'"),
    (write("s#1@1", str(2**64)), "blocks[0]", "64 bits"),
    (write("s#1@1", str(-(2**63) - 1)), "blocks[0]", "64 bits"),
    (write("s#1@1", 1.5760518052499184e19), "blocks[0]", "lost digits"),
    (write("s#1@1") | {"blocks": "12"}, "blocks", "list"),
    (event("s#1@1", "metric.sampled", resource="r", name="n", value=math.inf), "value", "finite"),
    (event("s#1@1", "fault.raised", fault="f", resource="r", severity="bad"), "severity", "one of"),
]


@pytest.mark.parametrize(("given", "field", "cause"), MALFORMED)
def test_both_validators_refuse_it_and_name_the_field(given, field, cause):
    with pytest.raises(InvalidEvent) as single:
        check_event(given)
    assert single.value.field.startswith(field)
    assert cause in single.value.cause
    if "2^63" in cause:
        return  # Arrow cannot even hold it.
    with pytest.raises(InvalidEvent) as batch:
        check_batch(pa.Table.from_pylist([given]))
    assert batch.value.field.startswith(field)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"message": "\ud800"}, "message"),
        ({"message": "x" * 1_000_000}, "message"),
        ({"time": "yesterday"}, "time"),
        ({"time": 1773285240000}, "time"),
    ],
)
def test_bad_text_and_times_are_refused(fields, field):
    with pytest.raises(InvalidEvent) as error:
        check_event(note("s#1@1", **fields))
    assert error.value.field == field


def test_integers_may_be_written_as_text_or_as_whole_floats():
    claims = check_event(grant("s#1@1", "a", "g") | {"claims": [{"bytes": "7", "cpu_milli": 2.0}]})
    assert claims["claims"] == [{"bytes": 7, "cpu_milli": 2}]


@pytest.mark.parametrize(
    "text",
    ["2026-03-12T03:14Z", "2026-03-12 03:14:00", "2026-03-12t04:14:00+01:00", "1773285240"],
)
def test_spellings_of_one_time(text):
    assert to_micros(text) == 1_773_285_240_000_000


@pytest.mark.parametrize(
    "blocks",
    [
        pa.array([[2**64 - 1, 5]], pa.list_(pa.uint64())),
        pa.array([[-1, 5]], pa.large_list(pa.int32())),
        pa.array([["18446744073709551615", "5"]]),
        pa.array([["9"], ["-1", "5"]])[1:],
    ],
)
def test_a_batch_takes_blocks_in_any_exact_type(blocks):
    types = pa.array(["kv.written"]).dictionary_encode()
    [checked] = check_batch(pa.table({"type": types, "holder": ["h"], "blocks": blocks})).values()
    assert checked.table["blocks"].to_pylist() == [[-1, 5]]


def test_a_batch_names_its_bad_row():
    batch = pa.table({"type": ["note", "kv.cleared", "kv.cleared"], "holder": [None, "h", None]})
    with pytest.raises(InvalidEvent, match="row 2: field 'holder': is required"):
        check_batch(batch.append_column("message", [["m", None, None]]))
