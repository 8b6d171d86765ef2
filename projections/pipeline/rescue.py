"""Finds the events of an old store that a rebuilt one lacks, so that no repair loses any.

A log can lose events: by retention, by being restored from a backup, or by truncation. The store
then has their only copy. So a rebuild, once it has read the log, looks at the old store too.

That relies on no manifest. A file's name says which topic it has events of, and its checksum. It may
have rows that were retracted or that other files repeat, which is harmless, as an id counts once
and the same version of it always wins.
"""

import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa

from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import Manifest, Part, StoreDamaged, intact_manifests
from fabriclog.projections.store.parts import checksum_in_name, read_part
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.model import TOPICS
from fabriclog.schemas.tables import conform

_TOPIC_OF_TABLE = {events_table(topic): topic for topic in TOPICS}
_RUNS_NOT_COVERED = """
SELECT count(*) FROM old_runs AS old
ASOF LEFT JOIN new_runs AS new
    ON new.source = old.source AND new.epoch = old.epoch AND old.from_seq >= new.from_seq
WHERE new.to_seq IS NULL OR new.to_seq < old.to_seq
"""


class OldStore:
    """What is left of a store: a manifest, which may be empty, and the files in its folder.

    With `listed_only`, files that the manifest does not name are passed over, as another process
    may be writing them.
    """

    def __init__(self, home: Home, manifest: Manifest, *, listed_only: bool = False) -> None:
        self.manifest = manifest
        self.damaged: dict[str, str] = {}
        """What is wrong with each file of events that could not be read."""

        self.checksums = {part.file: part.checksum for part in manifest.all_parts()}
        self.is_newest = listed_only or manifest.generation == home.last_generation() > 0
        """False if a later manifest was lost, whose store may have had more events."""

        self._folder = home.data
        self._unlisted: set[str] = set()
        if not listed_only:
            present = {path.name for path in home.data.glob("*.parquet")}
            for earlier in intact_manifests(home.generations):
                parts = (part for part in earlier.all_parts() if part.file in present)
                self.checksums |= {part.file: part.checksum for part in parts}
            self._unlisted = (present - self.checksums.keys()) | manifest.set_aside.keys()
            self.checksums |= {f: sum for f, sum in manifest.set_aside.items() if sum is not None}

    @classmethod
    def newest(cls, home: Home) -> "OldStore":
        """A home's store as of the last generation that can be read."""
        return cls(home, home.last_intact())

    def small_table(self, name: str) -> pa.Table | None:
        """A table as the manifest has it, or None if a file of it is damaged."""
        with suppress(StoreDamaged), closing(Store(self._folder, self.manifest)) as store:
            return store.read(name)
        return None

    def is_within(self, db: Database, runs: pa.Table, table: str = "runs") -> bool | None:
        """Whether these runs have every id in the ranges of the manifest's table. None if unknown."""
        if (old := self.small_table(table)) is None:
            return None
        db.register("old_runs", old)
        db.register("new_runs", runs)
        return not db.value(_RUNS_NOT_COVERED)

    def events(
        self, topics: Collection[str] = TOPICS, *, unlisted_only: bool = False
    ) -> Iterator[tuple[str, pa.Table]]:
        """The events of each intact file, with their topic. The others go into `damaged`."""
        files = self._unlisted if unlisted_only else self._unlisted | self.checksums.keys()
        for file in sorted(files):
            if (topic := topic_of_file(file)) not in topics:
                continue
            try:
                table = self._read(file, TABLES[events_table(topic)].schema)
            except StoreDamaged as error:
                self.damaged[file] = error.damage
            else:
                yield topic, table.drop_columns("row_id")

    def _read(self, file: str, schema: pa.Schema) -> pa.Table:
        checksum = self.checksums.get(file, checksum_in_name(file))
        try:
            part = Part(file, 0, 0, 0, None, _or_own(checksum, self._folder / file))
            return conform(read_part(self._folder, part), schema)
        except (OSError, ValueError, pa.ArrowException) as error:
            raise StoreDamaged(f"{self._folder / file} cannot be read ({error})") from error


def topic_of_file(file: str) -> str:
    """The topic whose events a file of the store has, or "" if it has none."""
    return _TOPIC_OF_TABLE.get(file.partition("-")[0], "")


def _or_own(checksum: int | None, path: Path) -> int:
    """A file of format 1 whose manifest is lost can only be taken at its word."""
    return zlib.crc32(path.read_bytes()) if checksum is None else checksum
