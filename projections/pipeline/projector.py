"""Brings a home's projections up to date with its log.

If the store already reaches the log's end, and its files pass a quick check, there is nothing to do
and no lock is taken. Otherwise, under the home's lock, the projector:

- checks that the log still has what the store was made from, and reads again what has changed;
- reads it in increments, each of which takes in the events, folds them and is committed;
- publishes `state.duckdb`, and sweeps away the files that no reader needs.

Invariants: one manifest commits the log's offsets together with all that was derived from them, so
after a crash each record still counts exactly once. A rebuild starts from an empty manifest, or
from the home's base if it was pruned, and commits only when it is whole, so readers keep the old
generation until then. It then takes from the old store every event that the log did not give, so no
repair loses one.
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
from fabriclog.projections.pipeline.base import sound_base
from fabriclog.projections.pipeline.integrity import check_quickly, note_checked
from fabriclog.projections.pipeline.rescue import OldStore
from fabriclog.projections.pipeline.run import (
    Progress,
    ProjectionRun,
    later_of,
    rewritten_partitions,
)
from fabriclog.projections.query.catalog import is_published, publish
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation, Home
from fabriclog.projections.store.manifest import (
    FOLDS_VERSION,
    Manifest,
    StoreDamaged,
)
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
    adopt_log: bool = False,
    wait_seconds: float = -1,
    progress: Progress | None = None,
    engine: Engine | None = None,
) -> Projected:
    """Read the log up to where it ends now. Whatever interrupts it, the last commit stands.

    A damaged store is rebuilt. With `adopt_log`, the store goes on from a log that is not its own.
    """
    run = partial(_project, home, log, skip_lost, adopt_log, wait_seconds, progress, engine)
    try:
        if not (rebuild or adopt_log) and (manifest := _if_current(home, log)):
            return _summary(home, manifest, 0)
        return run(rebuild=rebuild)
    except StoreDamaged as error:
        if rebuild:
            raise
        logger.warning("%s; rebuilding the projections", error.damage)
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
    adopt_log: bool,
    wait_seconds: float,
    progress: Progress | None,
    engine: Engine | None,
    *,
    rebuild: bool,
) -> Projected:
    with (
        exclusive(home, wait_seconds),
        closing(_newest(home, even_if_damaged=rebuild)) as old,
        closing(Database(keep_order=False)) as db,
        closing(Engine()) as local,
    ):
        end, committed = log.end(), old.manifest
        known = later_of(old.manifest, home.base.last_intact())
        is_behind_base = known is not old.manifest
        rewritten = rewritten_partitions(known, log, end, adopt_log=adopt_log)
        # Files with no manifest may be all that is left of a store.
        is_orphaned = not old.manifest.generation and any(home.data.iterdir())
        is_outdated = is_behind_base or old.manifest.folds_version != FOLDS_VERSION
        rebuild = rebuild or is_orphaned or is_outdated
        with closing(Store(home.data, Manifest() if rebuild else old.manifest)) as store:
            run = ProjectionRun(db, store, log, engine or local, progress)
            remains = OldStore(home, old.manifest) if rebuild else None
            if remains:
                run.start_over(remains, sound_base(db, home, old))
            if rewritten:
                run.rewind(rewritten)
            if (run.pass_lost(allowed=skip_lost) or rewritten) and not rebuild:
                run.take_up_strays(OldStore(home, old.manifest))
            if not rebuild and not old.manifest.marks:
                store.cursor.mark_unmarked(log)
            for manifest in run.increments(end):
                # Until a rebuild is whole, readers are better served by the old generation.
                if not rebuild:
                    home.commit(manifest)
                    committed = manifest.copy()
            if remains:
                run.rescue(remains)
            if is_behind_base:
                run.require_all_since(
                    OldStore(home.base, known, listed_only=True), allowed=skip_lost
                )
            manifest = store.manifest
        if manifest != committed or not manifest.generation:
            home.commit(manifest)
        if not is_published(home, manifest):
            publish(db, home, manifest)
        note_checked(home)
        old.close()
        home.sweep()
    return _summary(home, manifest, run.read)


@contextmanager
def amending(home: Home, *, settled: bool = False) -> Iterator[Store]:
    """The newest store, whose changes are committed and published if the block succeeds.

    `settled` is as for `publish`. Nothing is swept: only a pass over the log knows whether the
    files of an interrupted run have the last copy of some events.
    """
    with exclusive(home, -1), changing(home, settled=settled) as store:
        yield store


@contextmanager
def changing(home: Home, *, settled: bool = False) -> Iterator[Store]:
    """As `amending`, for a caller that holds the home's lock."""
    with closing(home.newest()) as old, closing(Database()) as db:
        with closing(Store(home.data, old.manifest)) as store:
            yield store
            manifest = store.manifest
        home.commit(manifest)
        publish(db, home, manifest, settled=settled)


def settle_catalog(home: Home) -> None:
    """Publish `state.duckdb` with the slow views worked out, unless it has them."""
    with exclusive(home, -1), closing(home.newest()) as newest, closing(Database()) as db:
        if not is_published(home, newest.manifest, settled=True):
            publish(db, home, newest.manifest, settled=True)


def rebuild_aside(
    old: Generation, base: Generation, log: Log, scratch: Home, progress: Progress | None
) -> None:
    """Build in another home what `old` should hold, from a base and the same stretch of the log."""
    with (
        exclusive(scratch, -1),
        closing(Database(keep_order=False)) as db,
        closing(Engine()) as engine,
        closing(Store(scratch.data, Manifest())) as store,
    ):
        run = ProjectionRun(db, store, log, engine, progress)
        remains = OldStore(Home(old.home), old.manifest, listed_only=True)
        run.start_over(remains, base)
        for _ in run.increments(old.manifest.offsets):
            pass
        run.rescue(remains)
        scratch.commit(store.manifest)


def _if_current(home: Home, log: Log) -> Manifest | None:
    """The newest manifest, if it reaches the end of the log and is published.

    Needs no lock, so that readers of an idle log never wait for each other.
    """
    manifest = require_intact(home)
    end = log.end()
    if home.base.last_intact().prunes > manifest.prunes or rewritten_partitions(manifest, log, end):
        return None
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
        return Generation(home.data, home.last_intact())


@contextmanager
def exclusive(home: Home, wait_seconds: float) -> Iterator[None]:
    """Hold the projector's lock, and explain any failure to write. A wait of -1 has no limit."""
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
