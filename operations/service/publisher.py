"""Keeps compacted Kafka topics equal to the current allocations, faults and resources.

It sends the difference between the state and what the topics hold, which it learns from the topics
themselves. So it keeps no position, and a crash at any point is mended by the next run.

The claims of an allocation that is too large for one record go to a topic of their own, under keys
that its record lists. A key is a hash of its value, so no reader can mix the claims of two grants.
"""

import hashlib
import json
import logging
import math
import time
from typing import Any, NamedTuple

from fabriclog.log.kafka.log import KafkaLog
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.model import EVENT_BYTES_MAX
from fabriclog.schemas.split_claims import in_shares

logger = logging.getLogger("fabriclog")

# Reading the topics again finds what someone else deleted or wrote.
_REREAD_SECONDS = 300
_CLAIMS_TOPIC = "current-claims"
_TIME = "strftime(from_time, '%Y-%m-%dT%H:%M:%S.%fZ') AS from_time"

_Values = dict[bytes, bytes]


class _TopicSpec(NamedTuple):
    """What a topic holds: the fold that it mirrors, its key column, and the query for its rows."""

    fold: str
    key: str
    rows: str


_TOPICS = {
    "current-allocations": _TopicSpec(
        "allocations",
        "allocation",
        f"""
        SELECT
            allocation, job, tenant,
            list_sort(list(struct_pack(resource, gpu_milli, cpu_milli, bytes, bandwidth_mbps)))
                AS claims,
            term, attrs, from_clock, {_TIME}, from_event
        FROM allocations GROUP BY ALL
        """,
    ),
    "current-faults": _TopicSpec("faults", "fault", f"SELECT * REPLACE ({_TIME}) FROM faults"),
    "current-resources": _TopicSpec(
        "topology",
        "resource",
        f"""
        SELECT * REPLACE ({_TIME}) FROM resources
        LEFT JOIN (SELECT resource, from_resource, to_resource, medium, one_way FROM links)
            USING (resource)
        """,
    ),
}


class _Published(NamedTuple):
    """What a topic is known to hold, and when it was last read."""

    values: _Values
    claims: _Values
    """What the topic of claims holds, if these are the allocations."""

    files: object
    """The files of the store that the values came from."""

    read_at: float


class Publisher:
    """Writes the current state to the compacted topics, and caches what they hold."""

    def __init__(self, log: KafkaLog) -> None:
        self._log = log
        self._published: dict[str, _Published] = {}

    @property
    def is_due(self) -> bool:
        """Whether there may be something to send, even if the state has not changed."""
        return any(self._cached(name) is None for name in _TOPICS)

    def publish(self, head: Snapshot) -> int:
        """Send what differs from this state, and return how many records that took."""
        return sum(self._publish(head, name, spec) for name, spec in _TOPICS.items())

    def _cached(self, name: str) -> _Published | None:
        published = self._published.get(name)
        read_at = -math.inf if published is None else published.read_at
        return published if time.monotonic() - read_at < _REREAD_SECONDS else None

    def _publish(self, head: Snapshot, name: str, spec: _TopicSpec) -> int:
        manifest, table = head.generation.manifest, f"{spec.fold}_open"
        files = (manifest.parts.get(table), manifest.retractions.get(table))
        before = self._cached(name)
        if before is not None and before.files == files:
            return 0
        # If the write fails, any part of it may have arrived.
        self._published.pop(name, None)
        before = before or self._read(name, spec)
        values, claims = _within_limit(_values(head, spec), spec)
        changes = _changes(before.values, values)
        # Claims are there before any record names them, and until none does.
        sent = self._write_claims(before.claims, before.claims | claims)
        self._log.write_compacted(name, changes)
        sent += self._write_claims(before.claims | claims, claims)
        self._published[name] = _Published(values, claims, files, before.read_at)
        return sent + len(changes)

    def _read(self, name: str, spec: _TopicSpec) -> _Published:
        claims = self._log.read_compacted(_CLAIMS_TOPIC) if spec.fold == "allocations" else {}
        return _Published(self._log.read_compacted(name), claims, None, time.monotonic())

    def _write_claims(self, before: _Values, after: _Values) -> int:
        """Only a cluster that has a very large allocation gets the topic."""
        if changes := _changes(before, after):
            self._log.write_compacted(_CLAIMS_TOPIC, changes)
        return len(changes)


def _changes(before: _Values, after: _Values) -> list[tuple[bytes, bytes | None]]:
    return [
        *((key, value) for key, value in after.items() if before.get(key) != value),
        *((key, None) for key in sorted(before.keys() - after.keys())),
    ]


def _values(head: Snapshot, spec: _TopicSpec) -> _Values:
    query = f"SELECT encode({spec.key}), encode(to_json(r)::VARCHAR) FROM ({spec.rows}) AS r"
    return dict(head.rows(query))


def _within_limit(values: _Values, spec: _TopicSpec) -> tuple[_Values, _Values]:
    """The values as the brokers take them, and the claims that had to be moved out of them."""
    fitting = dict(values)
    moved: _Values = {}
    for key, value in values.items():
        if len(value) <= EVENT_BYTES_MAX:
            continue
        row = json.loads(value)
        shares = _shares(row.pop("claims", []))
        fitting[key] = _json(
            row | {"too_large": True, "claim_keys": list(map(bytes.decode, shares))}
        )
        if len(fitting[key]) <= EVENT_BYTES_MAX and shares:
            moved |= shares
        else:
            # The brokers would refuse it, and hold up every other key.
            logger.warning("the %s %s is too large to publish in full", spec.key, key.decode())
            fitting[key] = json.dumps({spec.key: key.decode(), "too_large": True}).encode()
    return fitting, moved


def _shares(claims: list[dict[str, Any]]) -> _Values:
    """Claims as JSON arrays that each fit a record. Their keys differ even if they do not."""
    shares = {}
    texts = map(_json, claims)
    for number, share in enumerate(in_shares(texts, lambda text: len(text) + 1), 1):
        value = b"[" + b",".join(share) + b"]"
        shares[f"{hashlib.sha256(value).hexdigest()[:32]}-{number}".encode()] = value
    return shares


def _json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
