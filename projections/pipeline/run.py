"""Moves one store forward through a log, an increment at a time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from fabriclog.log.protocol import Log, Offsets, topic_of
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.folds.kv_steps import steps_of_table
from fabriclog.projections.intake.intake import Intake
from fabriclog.projections.intake.log_reader import Chunk
from fabriclog.projections.intake.pruned_ids import SpannedIds, among
from fabriclog.projections.pipeline.base import carry
from fabriclog.projections.pipeline.increment import fold_in
from fabriclog.projections.pipeline.rescue import OldStore, topic_of_file
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation
from fabriclog.projections.store.horizon import count_unrestored
from fabriclog.projections.store.manifest import LostRange, Manifest
from fabriclog.projections.store.store import Store, Wear
from fabriclog.projections.store.tables import TABLES
from fabriclog.schemas.errors import LogDamaged
from fabriclog.schemas.model import TOPICS

Progress = Callable[[int, int], None]
"""Told how many records are done, of how many."""

logger = logging.getLogger("fabriclog")

# Larger increments fold a little faster, but their KV steps are held in memory.
_INCREMENT_BYTES = 320 << 20


class ProjectionRun:
    """One pass over the log into a store. The caller commits the manifests that it yields."""

    def __init__(
        self, db: Database, store: Store, log: Log, engine: Engine, progress: Progress | None
    ) -> None:
        self._db, self._store, self._log, self._progress = db, store, log, progress
        self._engine = engine
        self._start = log.start()
        self._spanned: SpannedIds | None = None
        self.read = 0
        store.manifest.log_identity = log.identity()
        store.manifest.log_location = log.location

    def start_over(self, old: OldStore, base: Generation) -> None:
        """Prepare an empty store to read all that the log still has. `rescue` adds the rest."""
        store, start, known = self._store, self._start, later_of(old.manifest, base.manifest)
        store.manifest.lost = list(known.lost)
        store.manifest.truncated = known.truncated
        for partition, offset in known.offsets.items():
            store.cursor.offsets[partition] = min(start.get(partition, 0), offset)
        if base.manifest.prunes:
            with closing(Store(base.folder, base.manifest)) as pruned:
                carry(self._db, pruned, store, "kv_open")
            Intake(self._db, store).rederive()
            self._spanned = SpannedIds(self._db, store.read("runs"))
        if any(start.values()) and (rejects := old.small_table("rejects")):
            rows = rejects.to_pylist()
            self._reject([row for row in rows if row["offset"] < start.get(row["partition"], 0)])

    def rewind(self, partitions: list[str]) -> None:
        """Read these partitions again, as the log has written over what was read of them."""
        store = self._store
        for partition in partitions:
            store.cursor.rewind(partition, self._start)
        self._note_truncated({topic_of(partition) for partition in partitions})
        rejects = store.read("rejects")
        found_again = [
            row["row_id"]
            for row in rejects.select(["row_id", "partition", "offset"]).to_pylist()
            if row["partition"] in partitions
            and row["offset"] >= self._start.get(row["partition"], 0)
        ]
        store.retract("rejects", pa.chunked_array([found_again], pa.int64()))

    def pass_lost(self, *, allowed: bool) -> bool:
        """Step over what retention removed before it was read, and say whether there was any."""
        store = self._store
        lost = [
            LostRange(each.partition, each.from_offset, each.to_offset)
            for each in store.cursor.expired(self._start)
        ]
        self._note_lost(lost, allowed)
        store.cursor.offsets.update({each.partition: each.to_offset + 1 for each in lost})
        return bool(lost)

    def require_all_since(self, base: OldStore, *, allowed: bool) -> None:
        """End a rebuild that took the base's word for what the log has dropped.

        Kafka's own retention may also have dropped events that the base does not stand for.
        """
        if base.manifest.offsets and not self._has_all_of(base):
            dropped = [LostRange(name, 0, at - 1) for name, at in sorted(self._start.items()) if at]
            self._note_lost(dropped, allowed)

    def _note_lost(self, lost: list[LostRange], allowed: bool) -> None:
        if lost and not allowed:
            raise LogDamaged(
                f"{self._log.location} dropped records before they were read: "
                f"{'; '.join(map(str, lost))}. A new home can start from another's base, with "
                "--from-base FOLDER. To go on without them, and have answers "
                "marked incomplete, run `fabriclog project --skip-lost`. It deletes no stored event"
            )
        self._store.manifest.lost += lost

    def _has_all_of(self, old: OldStore) -> bool | None:
        """Whether the store has, or has pruned, every event of another. None if that is unknown."""
        is_within = old.is_within(self._db, self._store.read("runs"))
        return is_within and not count_unrestored(self._store)

    def take_up_strays(self, old: OldStore) -> None:
        """Take in what an interrupted run had written, before the sweep deletes it."""
        intake = Intake(self._db, self._store)
        for topic, events in old.events(unlisted_only=True):
            intake.add({topic: events.filter(~intake.has(topic, events))})
        fold_in(self._db, self._store, intake, self._engine)

    def rescue(self, old: OldStore) -> None:
        """Finish a rebuild: take in those of the old store's events that the log did not give."""
        db, store = self._db, self._store
        truncated = set(store.manifest.truncated)
        lossy = truncated | {topic_of(name) for name, first in self._start.items() if first}
        conflicts = (lossy and old.small_table("conflicts")) or TABLES[
            "conflicts"
        ].schema.empty_table()
        is_covered = self._has_all_of(old) and not (truncated or len(conflicts))
        intake = Intake(db, store, spanned=self._spanned)
        for topic, events in old.events(unlisted_only=bool(is_covered)):
            is_lacking = ~intake.has(topic, events)
            if is_lacking.any() and topic not in lossy:
                self._note_truncated({topic})
            # The log may have only the losing version of an id, or a new one since its truncation.
            if topic not in truncated:
                events = events.filter(is_lacking | among(events, conflicts))
            intake.add({topic: events})
        fold_in(db, store, intake, self._engine)
        if len(conflicts):
            db.register("old_conflicts", conflicts.drop_columns("row_id"))
            found = f"SELECT * EXCLUDE (row_id) FROM {store.scan('conflicts')}"
            store.append("conflicts", db.arrow(f"FROM old_conflicts EXCEPT {found}"))
        self._set_aside(old, lossy)

    def _set_aside(self, old: OldStore, lossy: set[str]) -> None:
        """Keep each damaged file whose events are not known to be in the new store."""
        store, is_within = self._store, self._has_all_of(old)
        for file, damage in old.damaged.items():
            may_be_lost = topic_of_file(file) in lossy and not (is_within and old.is_newest)
            if file in old.manifest.set_aside or may_be_lost or is_within is False:
                logger.warning("%s, and may have had the only copy of some events", damage)
                store.manifest.set_aside[file] = old.checksums.get(file)

    def _note_truncated(self, topics: set[str]) -> None:
        manifest = self._store.manifest
        manifest.truncated = sorted({*manifest.truncated, *topics})

    def increments(self, end: Offsets) -> Iterator[Manifest]:
        """Read up to `end`. Each manifest on the way is whole, and can be committed."""
        offsets = self._store.cursor.offsets
        first = sum(offsets.values())
        total = sum((offsets | end).values()) - first
        intake, size, wear = None, 0, Wear.USUAL
        for chunk in self._engine.read(self._log, dict(offsets), end, self._store):
            intake = intake or Intake(self._db, self._store, steps_of_table, self._spanned)
            self._take(intake, chunk)
            self.read = sum(offsets.values()) - first
            if self._progress:
                self._progress(self.read, total)
            if (size := size + chunk.size) >= _INCREMENT_BYTES:
                fold_in(self._db, self._store, intake, self._engine, Wear.MID_LOAD)
                intake, size, wear = None, 0, Wear.AFTER_LOAD
                yield self._store.manifest
        if intake or wear is Wear.AFTER_LOAD:
            last = intake or Intake(self._db, self._store)
            fold_in(self._db, self._store, last, self._engine, wear)
            yield self._store.manifest

    def _take(self, intake: Intake, chunk: Chunk) -> None:
        intake.adopt(chunk.written)
        intake.add(chunk.tables())
        self._reject(chunk.rejects)
        self._store.cursor.advance(chunk.reached)

    def _reject(self, rows: list[dict[str, object]]) -> None:
        self._store.append("rejects", pa.Table.from_pylist(rows, TABLES["rejects"].schema))


def later_of(store: Manifest, base: Manifest) -> Manifest:
    """The one that says how far the log was read: the store's, unless it is older than its base."""
    return store if store.prunes >= base.prunes else base


def rewritten_partitions(
    manifest: Manifest, log: Log, end: Offsets, *, adopt_log: bool = False
) -> list[str]:
    """The partitions in which the log no longer has what the manifest's store read.

    Another log is refused, unless it is to be adopted.
    """
    cursor = manifest.cursor
    other = cursor.replaced_topics(log.identity())
    if other and not adopt_log:
        if manifest.log_location == log.location and log.location.startswith("kafka:"):
            what = f"its topics {', '.join(other)} have been deleted and made again"
        else:
            what = f"{log.location} is now another log"
        raise LogDamaged(
            f"these projections were made from {manifest.log_location}, and {what}. They may hold "
            "the only copy of its events. To keep the two apart, use another --home. To append "
            "those events to this log, run `fabriclog project --refill`"
        )
    same = cursor.of_topics(set(TOPICS) - set(other))
    replaced = [name for name, offset in cursor.of_topics(other).offsets.items() if offset]
    return replaced + [each.partition for each in same.truncated(log, end)]
