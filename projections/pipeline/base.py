"""A home's base: all that a rebuild needs in place of the events that were pruned.

It has the KV spans that were open at the horizon, what is known of the pruned events, and how far
the log had been read. It lies outside `store/`, so that the store can still be thrown away. The
store has all of it too, so either mends the other.

Invariant: a base is committed before the store that lacks its events, and that before the log loses
any. A store that is older than its base, as after a kill in between, is rebuilt.
"""

from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from fabriclog.projections.store.database import Database
from fabriclog.projections.store.home import Generation, Home
from fabriclog.projections.store.horizon import kv_at_horizon
from fabriclog.projections.store.manifest import Manifest, StoreDamaged
from fabriclog.projections.store.parts import find_damage, require_undamaged
from fabriclog.projections.store.store import Store
from fabriclog.schemas.errors import StoreError

# The last three are kept for their rows on pruned events, which no rebuild could find again.
_CARRIED = ("pruned", "pruned_winners", "runs", "violations", "dangling", "conflicts")


def write_base(db: Database, store: Store, home: Home) -> None:
    """Make a home's base that of this pruned store, or a copy of this base."""
    home.base.create()
    empty = replace(store.manifest.copy(), parts={}, retractions={}, set_aside={}, next_row=0)
    with closing(Store(home.base.data, empty)) as base:
        carry(db, store, base, "kv_base")
        home.base.commit(base.manifest)
    home.base.sweep(at_once=True)


def carry(db: Database, source: Store, target: Store, spans_table: str) -> None:
    """Give an empty store or base all that another knows of the pruned stretch."""
    for table in ("kv_base", "kv_open", "kv_closed"):
        # DuckDB tests no checksum, and damaged rows would be given a valid one.
        require_undamaged(source.folder, [*source.parts(table), *source.retractions(table)])
    for name in _CARRIED:
        target.append(name, source.read(name))
    for spans in db.batches(kv_at_horizon(source)):
        target.append(spans_table, pa.Table.from_batches([spans]))
    target.horizons.update(source.horizons)
    target.manifest.prunes = source.manifest.prunes


def base_damage(home: Home, store: Manifest) -> list[str]:
    """What is wrong with the base of a home whose store has this manifest."""
    base = home.base.last_intact()
    if base.prunes < store.prunes:
        return [f"the base in {home.base.path} is missing or out of date"]
    return [found for part in base.all_parts() if (found := find_damage(home.base.data, part))]


def sound_base(db: Database, home: Home, old: Generation) -> Generation:
    """The home's base, which is first made anew from the store if need be. It may be empty."""
    if damage := base_damage(home, old.manifest):
        advice = "It stands for the events that were pruned: put it back from a backup"
        if old.manifest.prunes < home.base.last_intact().prunes:
            raise StoreError(f"{damage[0]}. {advice}")
        try:
            with closing(Store(old.folder, old.manifest)) as store:
                write_base(db, store, home)
        except StoreDamaged as error:
            raise StoreError(f"{damage[0]}, and {error.damage}. {advice}") from error
    return Generation(home.base.data, home.base.last_intact())
