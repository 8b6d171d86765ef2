"""Keeps compacted Kafka topics equal to the current allocations, faults and resources.

It sends the difference between the state and what the topics hold, which it learns from the topics
themselves. So it keeps no position, and a crash at any point is mended by the next run.
"""

import json
import logging
import math
import time
from typing import NamedTuple

from fabriclog.log.kafka.log import KafkaLog
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.model import EVENT_BYTES_MAX

logger = logging.getLogger("fabriclog")

# Reading the topics again finds what someone else deleted or wrote.
_REREAD_SECONDS = 300
_TIME = "strftime(from_time, '%Y-%m-%dT%H:%M:%S.%fZ') AS from_time"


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

    values: dict[bytes, bytes]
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
        before = before or _Published(self._log.read_compacted(name), None, time.monotonic())
        values = _values(head, spec)
        changes: list[tuple[bytes, bytes | None]] = [
            *((key, value) for key, value in values.items() if before.values.get(key) != value),
            *((key, None) for key in sorted(before.values.keys() - values.keys())),
        ]
        self._log.write_compacted(name, changes)
        self._published[name] = _Published(values, files, before.read_at)
        return len(changes)


def _values(head: Snapshot, spec: _TopicSpec) -> dict[bytes, bytes]:
    query = f"SELECT encode({spec.key}), encode(to_json(r)::VARCHAR) FROM ({spec.rows}) AS r"
    values: dict[bytes, bytes] = dict(head.rows(query))
    for key, value in values.items():
        if len(value) > EVENT_BYTES_MAX:
            # The brokers would refuse it, and hold up every other key.
            logger.warning("the %s %s is too large to publish in full", spec.key, key.decode())
            values[key] = json.dumps({spec.key: key.decode(), "too_large": True}).encode()
    return values
