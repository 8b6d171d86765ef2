"""Moves one store forward through a log, an increment at a time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing

import pyarrow as pa

from fabriclog.log.protocol import Log, Offsets
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.intake.intake import Intake
from fabriclog.projections.intake.log_reader import Chunk
from fabriclog.projections.pipeline.increment import fold_in
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation
from fabriclog.projections.store.manifest import LostRange, Manifest
from fabriclog.projections.store.parts import find_damage
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.errors import LogDamaged
from fabriclog.schemas.model import TOPICS

Progress = Callable[[int, int], None]
"""Told how many records are done, of how many."""

logger = logging.getLogger("fabriclog")

# Larger increments fold faster, and lose more to a crash.
_INCREMENT_BYTES = 768 << 20
_MOVE_ASIDE = "use another --home, or move this home's `store` folder away"


class ProjectionRun:
    """One pass over the log into a store. The caller commits the manifests that it yields."""

    def __init__(
        self, db: Database, store: Store, log: Log, engine: Engine, progress: Progress | None
    ) -> None:
        self._db, self._store, self._log, self._progress = db, store, log, progress
        self._engine = engine
        self._start = log.start()
        self.read = 0
        store.manifest.log_identity = log.identity()
        store.manifest.log_location = log.location

    def carry_over(self, old: Generation) -> None:
        """Take in an older store's events, if the log can no longer give them all."""
        if not any(self._start.values()):
            return
        store, start = self._store, self._start
        store.manifest.lost = list(old.manifest.lost)
        store.manifest.offsets = {
            partition: min(start.get(partition, 0), offset)
            for partition, offset in old.manifest.offsets.items()
        }
        with closing(Store(old.folder, old.manifest)) as before:
            _set_damaged_aside(before)
            store.append("conflicts", before.read("conflicts"))
            rejects = before.read("rejects").to_pylist()
            self._reject([row for row in rejects if row["offset"] < start.get(row["partition"], 0)])
            intake = Intake(self._db, store)
            for topic in TOPICS:
                for table in before.read_parts(events_table(topic)):
                    intake.add({topic: table.drop_columns("row_id")})
            fold_in(self._db, store, intake, self._engine)

    def pass_lost(self, *, allowed: bool) -> None:
        """Step over what the log's retention removed before it was read."""
        manifest = self._store.manifest
        lost = [
            LostRange(partition, manifest.offsets.get(partition, 0), start - 1)
            for partition, start in sorted(self._start.items())
            if start > manifest.offsets.get(partition, 0)
        ]
        if lost and not allowed:
            raise LogDamaged(
                f"{self._log.location} dropped records before they were read: "
                f"{'; '.join(map(str, lost))}. To go on without them, and have answers marked "
                "incomplete, run `fabriclog project --skip-lost`"
            )
        manifest.lost += lost
        manifest.offsets.update({each.partition: each.to_offset + 1 for each in lost})

    def increments(self, end: Offsets) -> Iterator[Manifest]:
        """Read up to `end`. Each manifest on the way is whole, and can be committed."""
        offsets = self._store.manifest.offsets
        first = sum(offsets.values())
        total = sum((offsets | end).values()) - first
        intake, size = None, 0
        for chunk in self._engine.read(self._log, dict(offsets), end, self._store):
            intake = intake or Intake(self._db, self._store)
            self._take(intake, chunk)
            self.read = sum(offsets.values()) - first
            if self._progress:
                self._progress(self.read, total)
            if (size := size + chunk.size) >= _INCREMENT_BYTES:
                fold_in(self._db, self._store, intake, self._engine)
                intake, size = None, 0
                yield self._store.manifest
        if intake:
            fold_in(self._db, self._store, intake, self._engine)
            yield self._store.manifest

    def _take(self, intake: Intake, chunk: Chunk) -> None:
        intake.adopt(chunk.written)
        intake.add(chunk.tables())
        self._reject(chunk.rejects)
        self._store.advance(chunk.offsets)

    def _reject(self, rows: list[dict[str, object]]) -> None:
        self._store.append("rejects", pa.Table.from_pylist(rows, TABLES["rejects"].schema))


def check_same_log(manifest: Manifest, log: Log, end: Offsets) -> None:
    """Refuse a log that is not the one that the manifest was read from, or only a part of it."""
    identity = log.identity()
    if other := [
        topic for topic, was in manifest.log_identity.items() if identity.get(topic) != was
    ]:
        if manifest.log_location == log.location and log.location.startswith("kafka:"):
            what = f"its topics {', '.join(other)} have been deleted and made again"
        else:
            what = f"{log.location} is now another log"
        raise LogDamaged(
            f"these projections were made from {manifest.log_location}, and {what}. "
            f"They may hold the only copy of its events: {_MOVE_ASIDE}"
        )
    for partition, offset in manifest.offsets.items():
        if offset > end.get(partition, 0):
            raise LogDamaged(
                f"the log has lost records: {partition} ends at offset {end.get(partition, 0)}, "
                f"and the projections have read to {offset}. They hold the only copy of the "
                f"rest: {_MOVE_ASIDE}"
            )


def _set_damaged_aside(store: Store) -> None:
    for name in (*map(events_table, TOPICS), "conflicts", "rejects"):
        for part in store.parts(name):
            if damage := find_damage(store.folder, part):
                logger.warning("%s; those of its events that the log has dropped are lost", damage)
                store.manifest.parts[name].remove(part)
