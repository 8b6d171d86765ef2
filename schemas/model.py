"""The event types, and what each field may hold beyond what Avro can say.

The `.avsc` files give each topic's fields. Both validators, for single events and for Arrow
batches, take their rules from the tables here. docs/wire-format.md says how to add a field or an
event type.
"""

import json
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from importlib.resources import files
from typing import Any

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT, INT64_LIMIT, SEQ_LIMIT

Event = dict[str, Any]
"""A checked event as Avro holds it: no null fields, blocks signed, `time` in microseconds."""

TOPICS = ("topology", "allocations", "faults", "kv", "jobs", "metrics", "control")
QUANTITIES = ("gpu_milli", "cpu_milli", "bytes", "bandwidth_mbps")
SEVERITIES = ("info", "app", "degraded", "fatal")

STAMP_FIELDS = ("source", "epoch", "seq", "clock")
ENVELOPE_FIELDS = (*STAMP_FIELDS, "type", "causes", "prev", "time", "inferred", "fact", "attrs")

# Leaves room for the key and the record's own framing under Kafka's default of 1,000,000.
EVENT_BYTES_MAX = 900_000
NAME_LENGTH_MAX = 1024

# A live clock is round * 2^20 plus a count, so it is above every imported time before 2112.
ROUND_BITS = 20
FIRST_ROUND = 2**32
FIRST_LIVE_CLOCK = FIRST_ROUND << ROUND_BITS


@dataclass(frozen=True)
class EventType:
    """The topic of one type of event, and its fields beyond the envelope."""

    topic: str
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def fields(self) -> tuple[str, ...]:
        return self.required + self.optional


_LIVENESS = ("last_on_topic", "dropped", "cut_off")

EVENT_TYPES = {
    "resource.declared": EventType(
        "topology", ("resource", "kind"), ("parent", "domains", "aliases", *QUANTITIES)
    ),
    "link.declared": EventType(
        "topology", ("resource", "from", "to"), ("medium", "one_way", "bandwidth_mbps")
    ),
    "resource.retired": EventType("topology", ("resource",)),
    "allocation.requested": EventType("allocations", ("allocation",), ("job", "tenant", "claims")),
    "allocation.granted": EventType(
        "allocations", ("allocation", "claims"), ("job", "tenant", "term")
    ),
    "allocation.released": EventType("allocations", ("allocation",), ("reason",)),
    "allocation.part": EventType("allocations", ("allocation", "claims", "part", "parts")),
    "allocation.requested_in_parts": EventType(
        "allocations", ("allocation", "parts"), ("job", "tenant")
    ),
    "allocation.granted_in_parts": EventType(
        "allocations", ("allocation", "parts"), ("job", "tenant", "term")
    ),
    "fault.raised": EventType(
        "faults", ("fault", "resource"), ("kind", "severity", "code", "message", "since")
    ),
    "fault.cleared": EventType("faults", ("fault",)),
    "kv.written": EventType(
        "kv",
        ("holder", "blocks"),
        ("tier", "group", "version", "bytes", "parent_block", "hash_space", "model", "request"),
    ),
    "kv.evicted": EventType("kv", ("holder", "blocks"), ("tier", "group")),
    "kv.cleared": EventType("kv", ("holder",), ("tier",)),
    "kv.read": EventType(
        "kv",
        ("holder",),
        (
            *("blocks", "tier", "group", "version", "reader", "request", "tokens", "hit_tokens"),
            *("tenant", "model", "hash_space"),
        ),
    ),
    "kv.transferred": EventType(
        "kv", ("holder", "to_holder"), ("blocks", "bytes", "duration_us", "request")
    ),
    "job.saved": EventType("jobs", ("job", "save", "rank", "ranks", "step")),
    "job.progressed": EventType("jobs", ("job",), ("rank", "step")),
    "metric.sampled": EventType("metrics", ("resource", "name", "value")),
    "operator.acted": EventType("control", ("action",), ("resource", "actor", "message")),
    "note": EventType("control", ("message",)),
    "source.voided": EventType("control", ("voided_source", "voided_epoch"), ("message",)),
    "checkpoint.marked": EventType(
        "control",
        ("name", "part", "parts", "events", "events_hash", "folds_version", "digest"),
        ("vector", "left_out", "voided_epochs"),
    ),
    "gap.accepted": EventType("control", ("left_out",), ("message",)),
    "source.blinded": EventType("control", ("stream",), ("topics", "message")),
    "source.recovered": EventType("control", ("stream",), ("caught_up",)),
    "round.announced": EventType("control", ("round",)),
    "source.heartbeat": EventType("control", (), _LIVENESS),
    "source.closed": EventType("control", (), _LIVENESS),
}

# What producers write about themselves, and not about the cluster.
BOOKKEEPING_TYPES = ("round.announced", "source.heartbeat", "source.closed")

# What changes the blocks that a holder has, with the copies that it adds. A clear takes them all.
KV_DELTAS = {"kv.written": 1, "kv.evicted": -1, "kv.cleared": 0}

# What an event with too many claims for one record is written as: see `split_claims`.
PART_TYPE = "allocation.part"
CLOSING_TYPE_OF = {
    "allocation.requested": "allocation.requested_in_parts",
    "allocation.granted": "allocation.granted_in_parts",
}
CLOSING_TYPES = tuple(CLOSING_TYPE_OF.values())
SPLIT_TYPES = (PART_TYPE, *CLOSING_TYPES)

# The field whose value keeps related events in one partition.
KEY_FIELDS = {
    "topology": "resource",
    "allocations": "allocation",
    "faults": "fault",
    "kv": "holder",
    "jobs": "job",
    "metrics": "resource",
    "control": "source",
}


class Kind(Enum):
    """The rule for a single value other than an integer."""

    NAME = auto()
    TEXT = auto()
    EVENT_ID = auto()
    SEVERITY = auto()
    BLOCK = auto()
    NUMBER = auto()
    FLAG = auto()
    TIME = auto()


@dataclass(frozen=True)
class Integer:
    """The rule for an integer from `low` to below `limit`."""

    low: int = 0
    limit: int = INT64_LIMIT

    def describe(self) -> str:
        low = "-2^63" if self.low == -INT64_LIMIT else self.low
        return f"from {low} to below 2^{self.limit.bit_length() - 1}"


@dataclass(frozen=True)
class ListOf:
    """The rule for a list. A set is kept sorted, and without repeats."""

    item: "Rule"
    is_set: bool = False


@dataclass(frozen=True)
class MapOf:
    """The rule for a map from texts to values."""

    value: "Rule"


@dataclass(frozen=True)
class RecordOf:
    """The rule for an object with named fields. They are all required, or all optional."""

    fields: "dict[str, Rule]"
    required: bool = False


Rule = Kind | Integer | ListOf | MapOf | RecordOf

_COUNT = Integer()
_SEQ = Integer(1, SEQ_LIMIT)
_CLOCK = Integer(1, CLOCK_LIMIT)
_SEQ_RANGE: dict[str, Rule] = {"from_seq": _SEQ, "to_seq": _SEQ}

_AVRO_RULES: dict[str, Rule] = {
    "string": Kind.TEXT,
    "long": Integer(-INT64_LIMIT),
    "double": Kind.NUMBER,
    "boolean": Kind.FLAG,
}

# The fields that may hold less than their Avro type allows, and those that are records or times.
_STRICTER_RULES: dict[str, Rule] = {
    **dict.fromkeys(("source", "type", "resource", "from", "to", "allocation", "fault"), Kind.NAME),
    **dict.fromkeys(("holder", "job", "save", "name", "action", "voided_source"), Kind.NAME),
    **dict.fromkeys(("parent", "fact", "events_hash", "digest", "stream", "to_holder"), Kind.NAME),
    **dict.fromkeys((*QUANTITIES, "epoch", "voided_epoch", "prev", "events"), _COUNT),
    **dict.fromkeys(("tokens", "hit_tokens", "duration_us", "folds_version"), _COUNT),
    **dict.fromkeys(("seq", "part", "parts"), _SEQ),
    **dict.fromkeys(("domains", "aliases", "topics"), ListOf(Kind.NAME, is_set=True)),
    **dict.fromkeys(("causes", "vector"), ListOf(Kind.EVENT_ID, is_set=True)),
    **dict.fromkeys(("left_out", "voided_epochs"), ListOf(Kind.TEXT, is_set=True)),
    "clock": _CLOCK,
    "round": Integer(1, CLOCK_LIMIT >> ROUND_BITS),
    "time": Kind.TIME,
    "since": Kind.EVENT_ID,
    "severity": Kind.SEVERITY,
    "blocks": ListOf(Kind.BLOCK),
    "parent_block": Kind.BLOCK,
    "claims": ListOf(RecordOf({"resource": Kind.NAME, **dict.fromkeys(QUANTITIES, _COUNT)})),
    "last_on_topic": MapOf(_COUNT),
    "dropped": ListOf(RecordOf(_SEQ_RANGE, required=True)),
    "cut_off": ListOf(
        RecordOf({**_SEQ_RANGE, "from_clock": _CLOCK, "to_clock": _CLOCK}, required=True)
    ),
}


def types_meant(word: str) -> list[str]:
    """The event type of this name, or all that begin with this word, such as `fault`."""
    if not (names := [name for name in EVENT_TYPES if word in (name, name.partition(".")[0])]):
        raise InvalidInput(f"{word!r} is not an event type: {', '.join(EVENT_TYPES)}")
    return names


@cache
def schema_text(topic: str) -> str:
    """The topic's Avro schema, as its `.avsc` file has it."""
    return (files("fabriclog.schemas") / "avro" / f"{topic}.avsc").read_text(encoding="utf-8")


@cache
def topic_fields(topic: str) -> dict[str, dict[str, Any]]:
    """The topic's fields in wire order, each with its entry in the `.avsc` file."""
    return {field["name"]: field for field in json.loads(schema_text(topic))["fields"]}


def _rule_of(avro_type: Any) -> Rule:
    match avro_type:
        case ["null", inner]:
            return _rule_of(inner)
        case {"type": "array", "items": inner}:
            return ListOf(_rule_of(inner))
        case {"type": "map", "values": inner}:
            return MapOf(_rule_of(inner))
        case str() if avro_type in _AVRO_RULES:
            return _AVRO_RULES[avro_type]
    raise TypeError(f"a field of the Avro type {avro_type} needs an entry in _STRICTER_RULES")


RULES: dict[str, Rule] = {
    name: _STRICTER_RULES.get(name) or _rule_of(field["type"])
    for topic in TOPICS
    for name, field in topic_fields(topic).items()
}
"""What each field may hold. A name means the same in every topic that has it."""
