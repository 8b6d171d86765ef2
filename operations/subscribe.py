"""`subscribe`: the log as a downstream service wants it."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypedDict, Unpack, overload

import pyarrow as pa

from fabriclog.log.embedded import LOG_FILE
from fabriclog.log.open_log import open_log
from fabriclog.operations.location import Location, PathLike, locate
from fabriclog.replay.state import State
from fabriclog.schemas.errors import HomeNotFound, InvalidInput
from fabriclog.schemas.event_objects import to_objects
from fabriclog.schemas.events import Event
from fabriclog.schemas.model import TOPICS
from fabriclog.subscription.bookmark import Bookmark
from fabriclog.subscription.selection import Selection, TypeName
from fabriclog.subscription.subscription import Subscription, WaitLimits


class _Options(TypedDict, total=False):
    topics: str | Iterable[str] | None
    start: str | State | None
    follow: bool
    wait_seconds: float
    settle_seconds: float
    held_events_max: int
    types: TypeName | Iterable[TypeName] | None
    shard: tuple[int, int] | None
    signal_caught_up: bool


@overload
def subscribe(
    home: PathLike | None = None,
    log: str | None = None,
    *,
    batches: Literal[False] = False,
    **options: Unpack[_Options],
) -> Subscription[Event]: ...


@overload
def subscribe(
    home: PathLike | None = None,
    log: str | None = None,
    *,
    batches: Literal[True],
    **options: Unpack[_Options],
) -> Subscription[pa.Table]: ...


def subscribe(
    home: PathLike | None = None,
    log: str | None = None,
    *,
    topics: str | Iterable[str] | None = None,
    start: str | State | None = "start",
    follow: bool = True,
    batches: bool = False,
    wait_seconds: float = 5.0,
    settle_seconds: float = 0.5,
    held_events_max: int = 100_000,
    types: TypeName | Iterable[TypeName] | None = None,
    shard: tuple[int, int] | None = None,
    signal_caught_up: bool = False,
) -> Subscription[Any]:
    """Iterate over events, each once and after its causes, and over signals of what is missing.

    The items are the classes of `fabriclog.events`; with `batches`, events come as Arrow tables.
    `start` is "start" (or None), "end", a saved `position`, or a state at head. A missing event
    is awaited for `wait_seconds`, and one that may lie on an unread topic for `settle_seconds`.
    `shard=(i, n)` gives each key's events to one of n replicas.
    """
    for name, seconds in (("wait_seconds", wait_seconds), ("settle_seconds", settle_seconds)):
        if not isinstance(seconds, int | float) or not seconds >= 0:
            raise InvalidInput(f"{name} must be a number from 0 up, not {seconds!r}")
    if not isinstance(held_events_max, int) or held_events_max < 1:
        raise InvalidInput(f"held_events_max must be 1 or more, not {held_events_max!r}")
    selection = Selection.of(types, shard)
    chosen = selection.topics if topics is None else _chosen(topics)
    if types is not None and (unread := [each for each in selection.topics if each not in chosen]):
        raise InvalidInput(
            f"some of these types are on the topic {unread[0]}, which topics leaves out"
        )
    if isinstance(start, State) and home is None and log is None:
        where = Location(start.home, start.log_url)
    else:
        where = locate(home, log)
    if where.log_url is None and not (where.home / LOG_FILE).exists():
        raise HomeNotFound(f"there is no log in {where.home}: name a home, or a Kafka log")
    bookmark = _bookmark(where, chosen, start)
    limits = WaitLimits(follow, wait_seconds, settle_seconds, held_events_max, signal_caught_up)
    opened = open_log(where.home, where.log_url)
    if batches:
        return Subscription(opened, bookmark, limits, _as_batch, selection)
    return Subscription(opened, bookmark, limits, _as_objects, selection)


def _chosen(topics: str | Iterable[str]) -> tuple[str, ...]:
    names = [topics] if isinstance(topics, str) else list(topics)
    for name in names:
        if name not in TOPICS:
            raise InvalidInput(f"{name!r} is not a topic; there are {', '.join(TOPICS)}")
    if not names:
        raise InvalidInput("topics is empty: name some, or leave it out to read all")
    return tuple(topic for topic in TOPICS if topic in names)


def _bookmark(where: Location, topics: tuple[str, ...], start: object) -> Bookmark:
    if isinstance(start, State):
        return Bookmark.after(start, topics)
    if start is None or start == "start":
        return Bookmark(topics)
    if start == "end":
        # Without the ids that came before, every epoch would seem to begin with a gap.
        with subscribe(where.home, where.log_url, topics=topics, follow=False, batches=True) as old:
            for _ in old:
                pass
            start = old.position
    return Bookmark.parse(str(start), topics)


def _as_batch(events: pa.Table) -> Iterator[tuple[pa.Table, int]]:
    yield events, events.num_rows


def _as_objects(events: pa.Table) -> Iterator[tuple[Event, int]]:
    return ((event, 1) for event in to_objects(events))
