"""Publishes `state.duckdb`: a small file of views over the store's Parquet.

DuckDB lets a file have one writer or many readers, never both. So the catalog is never changed,
only replaced by a rename, and whoever has the old one open keeps a consistent view.
"""

import zlib
from contextlib import closing
from pathlib import Path

from fabriclog.projections.cut import Cut
from fabriclog.projections.database import Database, quote
from fabriclog.projections.home import Home
from fabriclog.projections.manifest import Manifest
from fabriclog.projections.store import Store
from fabriclog.projections.views import STORE_VIEWS, public_views, store_view


def is_published(home: Home, manifest: Manifest) -> bool:
    try:
        return _link(home, manifest).samefile(home.catalog)
    except FileNotFoundError:
        return False


def publish(db: Database, home: Home, manifest: Manifest) -> None:
    """The caller holds the projector's lock."""
    draft = home.generations / "draft-catalog"
    for path in home.generations.glob("draft-catalog*"):
        path.unlink()
    with closing(Store(home.data, manifest)) as store:
        statements = [store_view(name, store, Cut()) for name in STORE_VIEWS]
    statements += [definition.statement for definition in public_views().values()]
    with closing(db.connection.cursor()) as session:
        # Small blocks would be quicker to write, but DuckDB 1.0 reads only the default size.
        session.execute(f"ATTACH {quote(str(draft))} AS state (STORAGE_VERSION 'v1.0.0')")
        try:
            session.execute("USE state; BEGIN; CREATE SCHEMA store")
            session.execute(";\n".join(statement.rstrip(";") for statement in statements))
            session.execute("COMMIT")
        finally:
            db.run("DETACH state")
    link = _link(home, manifest)
    link.unlink(missing_ok=True)
    link.hardlink_to(draft)
    draft.replace(home.catalog)


def _link(home: Home, manifest: Manifest) -> Path:
    # Views hold absolute paths, so a catalog is also stale once the home has moved.
    views = "".join(definition.statement for definition in public_views().values())
    origin = zlib.crc32(bytes(home.path) + views.encode())
    return home.generations / f"{manifest.generation:012d}-{origin:08x}.duckdb"
