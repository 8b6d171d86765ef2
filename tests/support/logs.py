"""Puts events into a log and takes them out again, with nothing but the log's own protocol."""

import io
import json

import fastavro
import pyarrow as pa

from fabriclog.log.protocol import Batch, to_batches
from fabriclog.schemas.codec import Codec
from fabriclog.schemas.model import schema_text
from fabriclog.schemas.tables import to_json_events, to_tables


def event(seq, type="fault.raised", **fields):
    if type == "fault.raised":
        fields = {"fault": f"f{seq}", "resource": "gpu0", **fields}
    return {"source": "s", "epoch": 1, "seq": seq, "clock": seq, "type": type, **fields}


def faults(first, last, **fields):
    return [event(seq, **fields) for seq in range(first, last + 1)]


ONE_OF_EACH_TOPIC = [
    event(1, "resource.declared", resource="gpu0", kind="gpu", domains=["pdu"]),
    event(2, "allocation.granted", allocation="a", claims=[{"resource": "gpu0", "gpu_milli": 5}]),
    event(3, causes=["s/1#1"], message="größer 🔥"),
    event(4, "kv.cleared", holder="h"),
    event(5, "job.progressed", job="j", step=-1),
    event(6, "metric.sampled", resource="gpu0", name="step_ms", value=0.5),
    event(7, "note", message="hello"),
    event(8, "round.announced", round=2**32),
]


def encoded(events):
    """Events of one topic, as records."""
    ((topic, table),) = to_tables(events).items()
    return Codec().encode(topic, table).to_pylist()


def batches(log, events):
    tables = to_tables(events).items()
    return [batch for topic, table in tables for batch in to_batches(log.codec, topic, table)]


def append(log, events):
    log.append(batches(log, events))


def append_raw(log, topic, values, key="k"):
    log.append([Batch(topic, pa.array(values, pa.binary()), pa.array([key] * len(values)))])


def read_events(log, start=None, end=None, topics=None):
    """In the order of their ids. Fails if a record is rejected."""
    events = []
    for records in log.read(start or {}, log.end() if end is None else end, topics):
        table, rejects = log.codec.decode(records.topic, records.values)
        assert rejects == {}
        events += to_json_events(table)
    return sorted(events, key=lambda each: (each["source"], each["seq"]))


def raw_values(log, topics=None):
    return [value for each in log.read({}, log.end(), topics) for value in each.values.to_pylist()]


def schema_with(topic, *fields):
    """The topic's schema as a later release might have it."""
    schema = json.loads(schema_text(topic))
    schema["fields"] += fields
    return json.dumps(schema)


def optional(name, avro_type):
    return {"name": name, "type": ["null", avro_type], "default": None}


def avro_body(schema, record):
    stream = io.BytesIO()
    fastavro.schemaless_writer(stream, json.loads(schema), record)
    return stream.getvalue()
