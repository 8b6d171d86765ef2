import io
import json
import random
import re

import avro.compatibility
import avro.schema
import fastavro
import numpy as np
import pyarrow as pa
import pytest

from fabriclog.schemas.codec import Codec, single_object_header
from fabriclog.schemas.errors import LogUnavailable
from fabriclog.schemas.header import confluent_header, fingerprint_header, reframe
from fabriclog.schemas.model import TOPICS, schema_text
from fabriclog.schemas.resolution import body_reader
from fabriclog.schemas.tables import to_json_events, to_table
from support.logs import avro_body, event, faults, optional, schema_with
from support.paths import ROOT

RELEASED = ROOT / "schemas" / "avro" / "released"
GRANT = event(
    2,
    "allocation.granted",
    allocation="a",
    claims=[{"resource": "gpu0", "gpu_milli": 5}, {"bytes": 2**62}],
    causes=["s/1#1"],
    attrs={"k": "v"},
)


def decode(codec, topic, values):
    table, rejects = codec.decode(topic, pa.array(values, pa.binary()))
    return list(to_json_events(table)), rejects


def framed(topic, record):
    return single_object_header(topic) + avro_body(schema_text(topic), record)


def random_value(schema, rng):
    """Any value that Avro allows, whether or not it makes a sound event."""
    match schema:
        case list():
            return random_value(rng.choice(schema), rng)
        case {"type": "record"}:
            return {field["name"]: random_value(field["type"], rng) for field in schema["fields"]}
        case {"type": "array"}:
            return [random_value(schema["items"], rng) for _ in range(rng.randrange(3))]
        case {"type": "map"}:
            return {f"k{n}": random_value(schema["values"], rng) for n in range(rng.randrange(3))}
        case {"logicalType": "timestamp-micros"}:
            return rng.randrange(-(2**55), 2**57)
    return {
        "null": None,
        "boolean": rng.random() < 0.5,
        "long": rng.choice([0, -1, 64, 2**63 - 1, -(2**63), rng.getrandbits(40)]),
        "double": rng.uniform(-1e9, 1e9),
        "string": rng.choice(["", "a", "\0", "größer 🔥", "x" * 200]),
    }[schema]


def versions_of(topic):
    return [path.read_text() for path in sorted(RELEASED.glob(f"{topic}.v*.avsc"))]


def can_read(reader, writer):
    checker = avro.compatibility.ReaderWriterCompatibilityChecker()
    result = checker.get_compatibility(avro.schema.parse(reader), avro.schema.parse(writer))
    return result.compatibility is avro.compatibility.SchemaCompatibilityType.compatible


def logical_types(schema):
    fields = json.loads(schema)["fields"]
    return {f["name"]: re.findall(r'"logicalType": "(.*?)"', json.dumps(f["type"])) for f in fields}


@pytest.mark.parametrize("topic", TOPICS)
def test_each_schema_is_compatible_both_ways_with_all_its_released_versions(topic):
    current = schema_text(topic)
    assert fingerprint_header(current) in map(fingerprint_header, versions_of(topic)), (
        f"copy {topic}.avsc to {RELEASED} as its next version"
    )
    for released in versions_of(topic):
        assert can_read(current, released)
        assert can_read(released, current)
        assert body_reader(topic, released).is_fast
        # Neither fingerprints nor Avro's rules notice a change of unit.
        assert logical_types(released).items() <= logical_types(current).items()


def test_the_compatibility_check_notices_a_required_field():
    assert not can_read(schema_with("kv", {"name": "new", "type": "long"}), schema_text("kv"))


@pytest.mark.parametrize("topic", TOPICS)
def test_the_fast_path_agrees_with_fastavro_in_both_directions(topic):
    rng, schema = random.Random(topic), json.loads(schema_text(topic))
    parsed, bodies = fastavro.parse_schema(schema), []
    for _ in range(200):
        fastavro.schemaless_writer(stream := io.BytesIO(), parsed, random_value(schema, rng))
        bodies.append(stream.getvalue())
    reader, rows, rejects = body_reader(topic, schema_text(topic)), np.arange(200), {}
    (fast,) = reader.read(pa.array(bodies), rows, rejects)
    assert fast.table.equals(reader.read_each(pa.array(bodies), rows, rejects).table)
    assert rejects == {}

    def parse(body):
        return fastavro.schemaless_reader(io.BytesIO(body), parsed)

    encoded = Codec().encode(topic, fast.table).to_pylist()
    writers = {fingerprint_header(text): json.loads(text) for text in versions_of(topic)}
    assert [
        fastavro.schemaless_reader(io.BytesIO(record[10:]), writers[record[:10]], parsed)
        for record in encoded
    ] == [parse(body) for body in bodies]


def test_mixed_framings_and_versions_keep_their_order_and_are_looked_up_once():
    newer, asked = schema_with("faults", optional("ticket", "string")), []
    schemas = {confluent_header(7): schema_text("faults"), fingerprint_header(newer): newer}
    codec = Codec(lambda headers: asked.append(set(headers)) or schemas)
    choices = [*schemas.items(), (single_object_header("faults"), schema_text("faults"))]
    values = [
        choices[seq % 3][0] + avro_body(choices[seq % 3][1], event(seq)) for seq in range(1, 20)
    ]
    for _ in range(2):
        assert decode(codec, "faults", values) == (faults(1, 19), {})
    assert asked == [set(schemas)]


def test_reframing_changes_only_the_headers():
    old, new = single_object_header("faults"), confluent_header(1)
    values = pa.array([old + b"a", b"junk", confluent_header(2) + b"b", old])
    expected = [new + b"a", b"junk", confluent_header(2) + b"b", new]
    assert reframe(values, {old: new}).to_pylist() == expected


def with_claim_fields(change):
    schema = json.loads(schema_text("allocations"))
    (claims,) = [field for field in schema["fields"] if field["name"] == "claims"]
    claim = claims["type"][1]["items"]
    claim["fields"] = change(claim["fields"])
    return json.dumps(schema)


def with_fields(change):
    schema = json.loads(schema_text("allocations"))
    return json.dumps({**schema, "fields": change(schema["fields"])})


def without(*names):
    return lambda fields: [field for field in fields if field["name"] not in names]


def retyped(name, avro_type):
    return with_fields(lambda fields: [*without(name)(fields), {"name": name, "type": avro_type}])


def added(avro_type, default):
    return schema_with("allocations", {"name": "new", "type": avro_type, "default": default})


@pytest.mark.parametrize(
    ("schema", "is_fast"),
    [
        (added(["null", "string"], None), True),
        (added("int", 7), True),
        (added("float", 0.5), True),
        (added({"type": "map", "values": {"type": "array", "items": "double"}}, {"a": [1]}), True),
        (with_fields(without("prev", "inferred", "time", "reason")), True),
        (with_fields(lambda fields: fields[::-1]), True),
        (with_claim_fields(lambda fields: [optional("numa", "long"), *fields[::-1]]), True),
        (with_claim_fields(without("cpu_milli")), True),
        (retyped("source", {"type": "string", "avro.java.string": "String"}), True),
        (added(["null", "bytes"], None), False),
        (added({"type": "enum", "name": "E", "symbols": ["A"]}, "A"), False),
        (added(["long", "string"], 1), False),
        (retyped("seq", "int"), False),
        (retyped("allocation", "string"), False),
    ],
)
def test_other_versions_of_a_schema_are_read(schema, is_fast):
    codec = Codec(lambda _: {confluent_header(1): schema})
    values = [confluent_header(1) + avro_body(schema, GRANT)] * 3
    values[1] += b"\0"
    events, rejects = decode(codec, "allocations", values)
    assert (events, list(rejects)) == ([GRANT, GRANT], [1])
    assert body_reader("allocations", schema).is_fast == is_fast


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("not JSON", "not the Avro schema of a record"),
        ('"string"', "not the Avro schema of a record"),
        (schema_text("faults"), "describes a FaultEvent"),
        (added({"type": "array", "items": "null"}, []), "items that take no bytes"),
        (added(["null", "AllocationEvent"], None), "recursive"),
        (with_fields(without("clock")), "does not fit"),
    ],
)
def test_records_of_an_unusable_schema_are_rejected(schema, reason):
    body = avro_body(with_fields(without("clock")), GRANT)
    codec = Codec(lambda _: {confluent_header(1): schema})
    values = [confluent_header(1) + body, framed("allocations", GRANT)]
    events, rejects = decode(codec, "allocations", values)
    assert events == [GRANT]
    assert reason in rejects[0]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "not an Avro record"),
        (b"", "not an Avro record"),
        (b'{"type": "note"}', "not an Avro record"),
        (b"\xc3\x01short", "not an Avro record"),
        (b"\xc3\x01" + bytes(range(20)), "fingerprint 0001020304050607"),
        (confluent_header(99) + b"body", "id 99"),
        (framed("faults", event(2))[:-1], "cut off"),
        (framed("faults", event(2)) + b"\0", "too long"),
        (framed("faults", event(2, message="aa")).replace(b"aa", b"\xff\xfe"), "malformed"),
        (framed("faults", event(0)), "field 'seq'"),
        (framed("faults", event(2, fault=None)), "field 'fault'"),
        (framed("faults", event(2, "note")), "belongs on the control topic"),
    ],
)
def test_a_bad_record_is_rejected_with_its_reason_wherever_it_stands(value, reason):
    good = [framed("faults", event(1)), framed("faults", event(3))]
    for index in range(3):
        events, rejects = decode(Codec(), "faults", [*good[:index], value, *good[index:]])
        assert (events, list(rejects)) == ([event(1), event(3)], [index])
        assert reason in rejects[index]
    assert list(decode(Codec(), "faults", [value])[1]) == [0]


def test_a_failed_look_up_is_no_verdict_on_the_records():
    def away(_headers):
        raise LogUnavailable("away")

    with pytest.raises(LogUnavailable):
        decode(Codec(away), "faults", [confluent_header(1) + b"body"])


def test_the_verdict_on_a_mangled_record_does_not_depend_on_its_neighbours(capfd):
    rng, codec = random.Random(1), Codec()
    values = []
    for _ in range(600):
        value = bytearray(framed("allocations", GRANT))
        at = rng.randrange(len(value))
        huge_length = bytes([rng.choice([254, 255]), *[255] * rng.randrange(9), 1])
        value[at : at + 1] = rng.choice([b"", rng.randbytes(1), rng.randbytes(3), huge_length])
        values.append(bytes(value))
    events, rejects = codec.decode("allocations", pa.array(values))
    alone = [codec.decode("allocations", pa.array([value])) for value in values]
    assert sorted(rejects) == [row for row, each in enumerate(alone) if each.rejects]
    assert events.equals(pa.concat_tables(each.table for each in alone))
    assert 0 < len(rejects) < len(values)
    assert capfd.readouterr().err == ""


def test_a_slice_of_a_batch_decodes_like_a_whole_one():
    codec = Codec()
    values = codec.encode("faults", to_table("faults", faults(1, 9)))
    assert list(to_json_events(codec.decode("faults", values[3:6]).table)) == faults(4, 6)
    assert codec.decode("faults", values[:0]).table.num_rows == 0
