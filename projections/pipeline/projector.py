"""Brings a home's projections up to date with its log.

If the store already reaches the log's end, and its files pass a quick check, there is nothing to do
and no lock is taken. Otherwise, under the home's lock, the projector:

- checks that the log is the one that the store was made from;
- reads it in increments, each of which takes in the events, folds them and is committed;
- publishes `state.duckdb`, and sweeps away the files that no reader needs.

Invariants: one manifest commits the log's offsets together with all that was derived from them, so
after a crash each record still counts exactly once. A rebuild starts from an empty manifest and
commits only when it is whole, so readers keep the old generation until then. Events that the log
has dropped are carried over from the old store.
"""

import errno
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa
from filelock import FileLock, Timeout

from fabriclog.log.protocol import Log
from fabriclog.projections.folds.engine import Engine
from fabriclog.projections.pipeline.integrity import check_quickly, note_checked
from fabriclog.projections.pipeline.run import Progress, ProjectionRun, check_same_log
from fabriclog.projections.query.catalog import is_published, publish
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation, Home
from fabriclog.projections.store.manifest import FOLDS_VERSION, Manifest, StoreDamaged
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import events_table
from fabriclog.schemas.errors import StoreError
from fabriclog.schemas.model import TOPICS

logger = logging.getLogger("fabriclog")

_NO_ROOM_OR_RIGHT = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
)


@dataclass(frozen=True)
class Projected:
    """How many records one run of the projector read, and the store's totals after it."""

    read: int
    events: int
    rejects: int


class CannotProject(StoreError):
    """The projections are intact, but cannot be brought further just now."""


class ProjectorBusy(CannotProject):
    """Another process is projecting into the same home."""


def project(
    home: Home,
    log: Log,
    *,
    rebuild: bool = False,
    skip_lost: bool = False,
    wait_seconds: float = -1,
    progress: Progress | None = None,
    engine: Engine | None = None,
) -> Projected:
    """Read the log up to where it ends now. Whatever interrupts it, the last commit stands.

    A damaged store is rebuilt, unless it may have events that the log has dropped.
    """
    run = partial(_project, home, log, skip_lost, wait_seconds, progress, engine)
    try:
        if not rebuild and (manifest := _if_current(home, log)):
            return _summary(home, manifest, 0)
        return run(rebuild=rebuild)
    except StoreDamaged as error:
        if rebuild or any(log.start().values()):
            raise
        logger.warning("%s; rebuilding the projections from the log", error.damage)
        try:
            return run(rebuild=True)
        except CannotProject as obstacle:
            raise StoreError(f"{error.damage}, and {obstacle}") from obstacle


def require_intact(home: Home) -> Manifest:
    """The newest manifest, if its files pass a quick check. Otherwise raise `StoreDamaged`."""
    with closing(home.newest()) as generation:
        if damage := check_quickly(home, generation.manifest):
            more = f", and {len(damage) - 1} more files are damaged" if damage[1:] else ""
            raise StoreDamaged(damage[0] + more)
        return generation.manifest


def _project(
    home: Home,
    log: Log,
    skip_lost: bool,
    wait_seconds: float,
    progress: Progress | None,
    engine: Engine | None,
    *,
    rebuild: bool,
) -> Projected:
    with (
        _exclusive(home, wait_seconds),
        closing(_newest(home, even_if_damaged=rebuild)) as old,
        closing(Database(keep_order=False)) as db,
        closing(Engine()) as local,
    ):
        end = log.end()
        check_same_log(old.manifest, log, end)
        rebuild = rebuild or old.manifest.folds_version != FOLDS_VERSION
        with closing(Store(home.data, Manifest() if rebuild else old.manifest)) as store:
            run = ProjectionRun(db, store, log, engine or local, progress)
            if rebuild:
                run.carry_over(old)
            run.pass_lost(allowed=skip_lost)
            for manifest in run.increments(end):
                # Until a rebuild is whole, readers are better served by the old generation.
                if not rebuild:
                    home.commit(manifest)
            manifest = store.manifest
        if manifest.generation in (0, old.manifest.generation) and (
            manifest != old.manifest or not manifest.generation
        ):
            home.commit(manifest)
        if not is_published(home, manifest):
            publish(db, home, manifest)
        note_checked(home)
        old.close()
        home.sweep()
    return _summary(home, manifest, run.read)


def replace_table(home: Home, name: str, rows: pa.Table) -> None:
    """Commit and publish a table that no fold makes."""
    with _exclusive(home, -1), closing(home.newest()) as old, closing(Database()) as db:
        with closing(Store(home.data, old.manifest)) as store:
            store.replace(name, rows)
            manifest = store.manifest
        home.commit(manifest)
        publish(db, home, manifest)


def rebuild_aside(old: Generation, log: Log, scratch: Home, progress: Progress | None) -> None:
    """Build in another home what `old` should hold, from the same stretch of the log."""
    with (
        _exclusive(scratch, -1),
        closing(Database(keep_order=False)) as db,
        closing(Engine()) as engine,
        closing(Store(scratch.data, Manifest())) as store,
    ):
        run = ProjectionRun(db, store, log, engine, progress)
        run.carry_over(old)
        for _ in run.increments(old.manifest.offsets):
            pass
        scratch.commit(store.manifest)


def _if_current(home: Home, log: Log) -> Manifest | None:
    """The newest manifest, if it reaches the end of the log and is published.

    Needs no lock, so that readers of an idle log never wait for each other.
    """
    manifest = require_intact(home)
    end = log.end()
    check_same_log(manifest, log, end)
    reaches_end = all(manifest.offsets.get(name, 0) == offset for name, offset in end.items())
    if reaches_end and manifest.folds_version == FOLDS_VERSION and is_published(home, manifest):
        return manifest
    return None


def _newest(home: Home, *, even_if_damaged: bool) -> Generation:
    try:
        return home.newest()
    except StoreDamaged:
        if not even_if_damaged:
            raise
        return Generation(home.data, Manifest())


@contextmanager
def _exclusive(home: Home, wait_seconds: float) -> Iterator[None]:
    try:
        home.create()
        with FileLock(home.lock, timeout=wait_seconds):
            yield
    except Timeout:
        raise ProjectorBusy(f"another process is projecting into {home.path}") from None
    except (OSError, pa.ArrowException, duckdb.Error) as error:
        message = f"cannot update the projections in {home.path}: {error}"
        # DuckDB and Arrow give the system's words, and not its number.
        if any(os.strerror(number) in str(error) for number in _NO_ROOM_OR_RIGHT):
            raise CannotProject(message) from error
        raise StoreError(
            f"{message}. If they are damaged, `fabriclog project --rebuild` makes them anew"
        ) from error


def _summary(home: Home, manifest: Manifest, read: int) -> Projected:
    with closing(Store(home.data, manifest)) as store:
        events = sum(store.count(events_table(topic)) for topic in TOPICS)
        return Projected(read, events, store.count("rejects"))
