"""Publishes `state.duckdb`: a small file of views over the store's Parquet.

DuckDB lets a file have one writer or many readers, never both. So the catalog is never changed,
only replaced by a rename, and whoever has the old one open keeps a consistent view.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from platformdirs import user_cache_path

from fabriclog.projections.query.kept_views import SLOW_VIEWS, keep_rows
from fabriclog.projections.query.views import (
    STORE_VIEWS,
    public_statements,
    store_query,
    views_version,
)
from fabriclog.projections.store.cached_files import read_cached, write_cached
from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.database import Database, quote
from fabriclog.projections.store.home import Home
from fabriclog.projections.store.manifest import Manifest
from fabriclog.projections.store.store import Store
from fabriclog.schemas.durable import write_file


def is_published(home: Home, manifest: Manifest, *, settled: bool = False) -> bool:
    """Whether `state.duckdb` has this manifest's files and this release's views."""
    return _link_to_catalog(home, f"{_link_prefix(home, manifest, settled)}-") is not None


def catalog_damage(home: Home) -> list[str]:
    """Test `state.duckdb` against the checksum in the name of its hard link."""
    link = _link_to_catalog(home)
    if link is None or link.stem.endswith(f"-{zlib.crc32(link.read_bytes()):08x}"):
        return []
    return [f"{home.catalog} fails its checksum"]


def publish(db: Database, home: Home, manifest: Manifest, *, settled: bool = False) -> None:
    """Replace `state.duckdb` with one for this manifest. The caller holds the projector's lock.

    One that is `settled` has the rows of the slow views in it, which takes a pass over the log.
    """
    work = db.scratch_folder() / "state.duckdb"
    work.write_bytes(_template(home))
    run_in(db, work, _store_statements(home.data, manifest))
    if settled:
        _settle(db, work)

    content, draft = work.read_bytes(), home.generations / "draft-catalog"
    link = (
        home.generations
        / f"{_link_prefix(home, manifest, settled)}-{zlib.crc32(content):08x}.duckdb"
    )
    for path in (draft, link):
        path.unlink(missing_ok=True)
    write_file(draft, content)
    link.hardlink_to(draft)
    draft.replace(home.catalog)


def _template(home: Home) -> bytes:
    """A catalog with all the views, over no files.

    Making the public views takes a second, and they never change. So the home keeps them, and the
    user's cache does for the next new home.
    """
    name = f"{views_version():08x}.template"
    in_cache = partial(_kept_at, user_cache_path("fabriclog") / name, _empty_catalog)
    return _kept_at(home.generations / name, in_cache)


def _kept_at(path: Path, make: Callable[[], bytes]) -> bytes:
    if (content := read_cached(path)) is None:
        write_cached(path, content := make())
    return content


@cache
def _empty_catalog() -> bytes:
    with closing(Database()) as db:
        path = db.scratch_folder() / "state.duckdb"
        over_nothing = _store_statements(path.parent, Manifest())
        run_in(db, path, ["CREATE SCHEMA store", *over_nothing, *public_statements()])
        return path.read_bytes()


def _store_statements(folder: Path, manifest: Manifest) -> list[str]:
    with closing(Store(folder, manifest)) as store:
        return [
            f"CREATE OR REPLACE VIEW {name} AS {store_query(name, store, Cut())}"
            for name in STORE_VIEWS
        ]


def attaching(path: Path, name: str) -> str:
    """The statement that opens or makes a file which every DuckDB from 1.0 on reads."""
    return f"ATTACH {quote(str(path))} AS {name} (STORAGE_VERSION 'v1.0.0')"


def run_in(db: Database, path: Path, statements: list[str]) -> None:
    """Run statements in such a file, as one transaction."""
    with _session_in(db, path) as session:
        session.run(";\n".join(["BEGIN", *statements, "COMMIT"]))


def _settle(db: Database, path: Path) -> None:
    with _session_in(db, path) as session:
        for name in SLOW_VIEWS:
            session.run(keep_rows(session.rows, name, f"FROM {name}", file="state"))


@contextmanager
def _session_in(db: Database, path: Path) -> Iterator[Database]:
    db.run(attaching(path, "state"))
    try:
        with closing(db.session()) as session:
            session.run("USE state")
            yield session
    finally:
        db.run("DETACH state")


def _link_prefix(home: Home, manifest: Manifest, settled: bool) -> str:
    # Views hold absolute paths, so a catalog is also stale once the home has moved.
    place = zlib.crc32(bytes(home.path), views_version())
    return f"{manifest.generation:012d}-{place:08x}" + "-settled" * settled


def _link_to_catalog(home: Home, prefix: str = "") -> Path | None:
    for link in home.catalog_links():
        with suppress(FileNotFoundError):
            if link.name.startswith(prefix) and link.samefile(home.catalog):
                return link
    return None
