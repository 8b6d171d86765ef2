"""Follows a log as it is: in order of arrival, with its duplicates, and with no projections."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from fabriclog.log.cursor import Cursor
from fabriclog.log.protocol import Log, Offsets
from fabriclog.schemas.errors import InvalidInput, LogUnavailable
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.tables import to_json_events

JsonEvents = Iterable[dict[str, Any]]

logger = logging.getLogger("fabriclog")

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 2


def tail_events(
    log: Log, *, last: int | None, follow: bool, topics: Collection[str] | None = None
) -> Iterator[JsonEvents]:
    """Events in the JSON form, some at a time: the `last` few or all, then those that follow."""
    for topic in set(topics or ()) - set(TOPICS):
        raise InvalidInput(f"{topic!r} is not a topic; there are {', '.join(TOPICS)}")
    position, end = Cursor(offsets=log.start()), log.end()
    if last is not None:
        position.offsets |= {n: max(position.offsets.get(n, 0), at - last) for n, at in end.items()}
        recent = [event for events in _read(log, position, end, topics) for event in events]
        # Partitions have no order among them, so the clocks say which events are the last.
        recent.sort(key=lambda event: [event[key] for key in ("clock", "source", "epoch", "seq")])
        yield recent[-last:] if last else []
    yield from _read(log, position, end, topics)
    is_reachable = True
    while follow:
        time.sleep(_POLL_SECONDS if is_reachable else _RETRY_SECONDS)
        try:
            end = log.end()
            for truncated in position.truncated(log, end):
                logger.warning(
                    "%s was restored or truncated: showing it again", truncated.partition
                )
                position.rewind(truncated.partition, log.start())
            yield from _read(log, position, end, topics)
            is_reachable = True
        except LogUnavailable as error:
            if is_reachable:
                logger.warning("%s; still trying", error)
            is_reachable = False


def _read(
    log: Log, position: Cursor, end: Offsets, topics: Collection[str] | None
) -> Iterator[JsonEvents]:
    """Moves `position` along."""
    for records in log.read(dict(position.offsets), end, topics):
        table, rejects = log.codec.decode(records.topic, records.values)
        for index, reason in sorted(rejects.items()):
            logger.warning("%s offset %d: %s", records.partition, records.offsets[index], reason)
        position.pass_over(records)
        yield to_json_events(table)
