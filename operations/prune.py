"""Deletes a home's old KV events or samples, and keeps every later answer as it was.

Under the projector's lock, each step is durable before the next begins:

1. the archive, if one is asked for;
2. the base, with the state at the horizon;
3. the store without those events;
4. the embedded log without them. Kafka has a retention of its own.

After a kill at any point the home gives the same answers, and the same command finishes the work.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from fabriclog.log.embedded import LOG_FILE, EmbeddedLog
from fabriclog.log.embedded_pruning import give_disk_back, remove_up_to
from fabriclog.log.protocol import Log
from fabriclog.operations.location import PathLike
from fabriclog.projections.pipeline.base import write_base
from fabriclog.projections.pipeline.projector import changing, exclusive, project
from fabriclog.projections.pipeline.pruning import events_up_to, prune_store
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import PRUNABLE_TOPICS, events_table
from fabriclog.replay.cuts.coverage import LogStatus, truncation_note
from fabriclog.replay.cuts.horizon import (
    Limit,
    checkpoints_passed,
    clock_within,
    limits,
    require_agreement,
)
from fabriclog.replay.cuts.pruned import horizons
from fabriclog.replay.exports.avro import write_events
from fabriclog.replay.exports.files import replacing
from fabriclog.replay.state import State
from fabriclog.schemas.durable import sync
from fabriclog.schemas.errors import IncompleteCut, InvalidInput
from fabriclog.schemas.typed_times import read_duration


@dataclass(frozen=True)
class PrunedTopic:
    """What goes of one topic."""

    topic: str
    events: int
    horizon: int | None
    """The clock of the last event that is gone, now or from before. None if none is."""

    archive: str | None = None


@dataclass(frozen=True)
class Pruned:
    """What `prune` deleted. After a dry run, it is what would have been deleted."""

    topics: tuple[PrunedTopic, ...]
    position: str
    clock: int
    """The clock that the position stands for, once it is held below all that may still arrive."""

    time: datetime | None
    """What `keep` or a `time:` position resolved to, in UTC with no zone."""

    held_back: str | None
    """Why older events than were asked for stay, if any do."""

    checkpoints: tuple[str, ...]
    """Those that could be verified before, and no longer can."""

    bytes_freed: int
    dry_run: bool

    @property
    def events(self) -> int:
        return sum(each.events for each in self.topics)


@dataclass(frozen=True)
class PruneRequest:
    """Which events to delete. It is checked as it is made."""

    topics: tuple[str, ...]
    before: str | None = None
    keep: str | None = None
    archive: PathLike | None = None

    def __post_init__(self) -> None:
        for topic in {*self.topics} - {*PRUNABLE_TOPICS} or ([] if self.topics else [""]):
            raise InvalidInput(
                f"{topic!r} cannot be pruned: name {' or '.join(PRUNABLE_TOPICS)}. The other "
                "topics keep their whole history"
            )
        if (self.before is None) == (self.keep is None):
            raise InvalidInput("say what to prune with one of --before POSITION and --keep 7d")
        if self.keep is not None:
            read_duration(self.keep)

    @property
    def position(self) -> str:
        return self.before or f"time:-{self.keep}"


def plan_prune(state: State, request: PruneRequest) -> Pruned:
    """What a request would delete from the log whose head is `state`."""
    head = state.head
    _require_sound(head)
    with state.at(request.position) as then:
        asked, time = clock_within(then.snapshot), then.position.time
    top = head.value("SELECT coalesce(max(last_clock), 0) FROM store.frontier")
    limit = min([Limit(min(asked, top), ""), *limits(head)], key=lambda each: each.clock)
    topics, held_back = [], None
    for topic in dict.fromkeys(request.topics):
        # Events that came too late for an earlier pruning lie below its horizon, and go in any case.
        old = horizons(head).get(topic, 0)
        [(events, first, last, staying)] = head.rows(
            "SELECT count(*) FILTER (goes), min(clock) FILTER (goes), max(clock) FILTER (goes),"
            f" count(*) FILTER (NOT goes) FROM (SELECT clock, clock <= {max(limit.clock, old)} AS goes"
            f" FROM store.{events_table(topic)} WHERE clock <= {max(asked, old)})"
        )
        if events and last > old and request.keep is not None and time is not None:
            clocks = range(max(first, old + 1), asked + 1)
            require_agreement(head, time, read_duration(request.keep), clocks, datetime.now(UTC))
        held_back = limit.reason if staying else held_back
        topics.append(PrunedTopic(topic, events, max(last or 0, old) or None))
    passed = tuple(checkpoints_passed(head, {t.topic: t.horizon or 0 for t in topics if t.events}))
    return Pruned(tuple(topics), request.position, limit.clock, time, held_back, passed, 0, True)


def prune(
    home: Home,
    log: Log,
    request: PruneRequest,
    *,
    dry_run: bool = False,
    before_deleting: Callable[[Pruned], None] | None = None,
    frees_at_once: bool = True,
) -> Pruned:
    """Delete the events that a request names. `before_deleting` is shown the plan first."""
    project(home, log)
    with exclusive(home, -1):
        size = _bytes_on_disk(home)
        with State(home.newest(), "head", LogStatus()) as state:
            plan, manifest = plan_prune(state, request), state.head.generation.manifest
        if before_deleting:
            before_deleting(plan)
        if dry_run:
            return plan
        topics = _prune_store(home, plan.topics, request.archive) if plan.events else plan.topics
        if isinstance(log, EmbeddedLog):
            for each in topics:
                if each.horizon:
                    end = manifest.offsets.get(f"{each.topic}/0", 0)
                    remove_up_to(log, each.topic, each.horizon, end, each.events)
            give_disk_back(log)
        home.sweep(at_once=frees_at_once)
        freed = max(0, size - _bytes_on_disk(home))
    return replace(plan, topics=topics, bytes_freed=freed, dry_run=False)


def _prune_store(
    home: Home, topics: Iterable[PrunedTopic], archive: PathLike | None
) -> tuple[PrunedTopic, ...]:
    done = []
    with changing(home) as store, closing(Database(keep_order=False)) as db:
        store.manifest.prunes += 1
        for each in topics:
            path = None
            if each.events and (horizon := each.horizon):
                if archive is not None:
                    path = str(_archive(db, store, each.topic, horizon, Path(archive)))
                prune_store(db, store, each.topic, horizon)
            done.append(replace(each, archive=path))
        write_base(db, store, home)
    return tuple(done)


def _archive(db: Database, store: Store, topic: str, horizon: int, folder: Path) -> Path:
    def events_of(topic: str) -> Iterator[pa.RecordBatch]:
        return db.batches(f"SELECT * EXCLUDE (row_id) FROM {events_up_to(store, topic, horizon)}")

    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"cannot archive to {folder}: {cause}. Nothing was pruned") from None
    # Only a repeat of the very same pruning, as after a kill, writes over an earlier file.
    occasion = repr((store.horizons, store.manifest.log_identity, store.manifest.offsets))
    path = folder / f"{topic}-to-{horizon}-{zlib.crc32(occasion.encode()):08x}.avro"
    with replacing(path) as draft:
        write_events(events_of, [topic], draft)
    sync(folder)
    return path


def _require_sound(head: Snapshot) -> None:
    """Refuse to build a base from a store that is known to lack events which it can get back."""
    manifest = head.generation.manifest
    if manifest.truncated:
        raise IncompleteCut(f"nothing was pruned, as {truncation_note(manifest.truncated)}")
    for file in manifest.set_aside:
        raise IncompleteCut(
            f"nothing was pruned, as the store's file {file} is damaged. Put it back from a "
            "backup, and run `fabriclog project --rebuild`"
        )


def _bytes_on_disk(home: Home) -> int:
    folders = (home.data, home.generations, home.base.data)
    files = [*home.path.glob(f"{LOG_FILE}*"), *(f for each in folders for f in each.glob("*"))]
    return sum(file.stat().st_size for file in files if file.exists())
