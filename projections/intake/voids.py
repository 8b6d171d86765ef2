"""Decides which epochs are void, that is, taken back by a `source.voided` event.

A void has no effect if its own epoch is void. So the voids whose authors nobody voids take effect
first, which decides others, and so on. If only cycles are left, the latest void in one wins.
"""

from fabriclog.projections.store.cut import rows_table
from fabriclog.projections.store.database import Database
from fabriclog.projections.store.store import Store
from fabriclog.schemas.ids import Epoch

_IS_VOID = "type = 'source.voided'"


def stored_voids(store: Store) -> frozenset[Epoch]:
    return frozenset(Epoch(row["source"], row["epoch"]) for row in store.read("voided").to_pylist())


def has_void(db: Database, subqueries: list[str]) -> bool:
    """Whether any of these subqueries for control events has a void."""
    return any(db.rows(f"SELECT 1 FROM {rows} WHERE {_IS_VOID} LIMIT 1") for rows in subqueries)


def find_voids(db: Database, store: Store) -> frozenset[Epoch]:
    """The void epochs, from all stored voids."""
    undecided = [
        (Epoch(*row[:2]), Epoch(*row[2:]))
        for row in db.rows(
            f"SELECT source, epoch, voided_source, voided_epoch FROM {store.scan('control_events')}"
            f" WHERE {_IS_VOID} ORDER BY clock, source, epoch, seq"
        )
    ]
    voided: set[Epoch] = set()
    while undecided:
        threatened = {target for author, target in undecided if target != author}
        standing = {author for author, _ in undecided} - threatened or {_winner_of_cycle(undecided)}
        targets = {target for author, target in undecided if author in standing}
        voided |= targets
        undecided = [
            (author, target)
            for author, target in undecided
            if author not in standing and author not in targets and target not in standing
        ]
    return frozenset(voided)


def _winner_of_cycle(voids: list[tuple[Epoch, Epoch]]) -> Epoch:
    """Where voids cancel each other in a circle, the author of the latest stands."""

    def opponents(epoch: Epoch) -> set[Epoch]:
        found: set[Epoch] = set()
        while new := {a for a, target in voids if target == epoch or target in found} - found:
            found |= new
        return found

    return next(
        author
        for author, target in reversed(voids)
        if target != author
        and target in opponents(author)
        and all(author in opponents(other) for other in opponents(author))
    )


def set_voids(db: Database, store: Store, voided: frozenset[Epoch]) -> bool:
    """Store the void epochs. If any differ, say so and name them in the table `void_changes`."""
    changes = voided ^ stored_voids(store)
    if changes:
        store.replace("voided", rows_table(sorted(voided), Epoch._fields))
        db.register("void_changes", rows_table(sorted(changes), Epoch._fields))
    return bool(changes)
