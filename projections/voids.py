"""Which epochs are void."""

from fabriclog.projections.cut import rows_table
from fabriclog.projections.database import Database
from fabriclog.projections.store import Store
from fabriclog.schemas.ids import Epoch


def stored_voids(store: Store) -> frozenset[Epoch]:
    return frozenset(Epoch(row["source"], row["epoch"]) for row in store.read("voided").to_pylist())


def find_voids(db: Database, store: Store) -> frozenset[Epoch]:
    """A void has no effect if its own epoch is voided, so a void can be taken back too."""
    undecided = [
        (Epoch(*row[:2]), Epoch(*row[2:]))
        for row in db.rows(
            f"SELECT source, epoch, voided_source, voided_epoch FROM {store.scan('control_events')}"
            " WHERE type = 'source.voided' ORDER BY clock, source, epoch, seq"
        )
    ]
    voided: set[Epoch] = set()
    overruled: set[Epoch] = set()
    while undecided:
        threatened = {target for author, target in undecided if target != author}
        # Where voids cancel each other in a circle, the latest has the last word.
        settled = [void for void in undecided if void[0] not in threatened] or undecided[-1:]
        voided.update(target for _, target in settled)
        overruled.update(target for author, target in settled if target != author)
        authors = {author for author, target in settled if target != author}
        undecided = [
            (author, target)
            for author, target in undecided
            if (author, target) not in settled
            and author not in overruled
            and (target not in authors or target == author)
        ]
    return frozenset(voided)


def set_voids(db: Database, store: Store, voided: frozenset[Epoch]) -> bool:
    """Store them. If any differ, say so and name those in the table `void_changes`."""
    changes = voided ^ stored_voids(store)
    if changes:
        store.replace("voided", rows_table(sorted(voided), Epoch._fields))
        db.register("void_changes", rows_table(sorted(changes), Epoch._fields))
    return bool(changes)
