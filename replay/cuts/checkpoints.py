"""Checkpoints: named sets of events, with the digest of the state that they give."""

from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fabriclog.projections.query.digest import DIGEST_VERSION, events_hash, state_digest
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import Cut, SeqRange
from fabriclog.projections.store.manifest import FOLDS_VERSION
from fabriclog.replay.cuts.checkpoint_vectors import LayeredVector, malformed, read_layers
from fabriclog.replay.cuts.coverage import Coverage, severed_causes
from fabriclog.replay.cuts.doubt import Doubt
from fabriclog.replay.cuts.gaps import IS_AWAITED, merge_ranges, notes_beside_gaps
from fabriclog.replay.cuts.pruned import EVENTS_OF, frozen_doubts, topics_gone
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import Epoch

_PART_BYTES = 400_000
_NAMES_SHOWN = 10

PRUNED = "pruned"


@dataclass(frozen=True)
class Checkpoint:
    """A named set of events, with the digest of the state that they give."""

    name: str
    id: str
    """The event that marks it."""

    time: datetime | None
    events: int
    digest: str
    events_hash: str
    folds_version: int
    cut: Cut = field(repr=False)

    @property
    def complete(self) -> bool:
        return not self.cut.left_out


@dataclass(frozen=True)
class CheckpointVerdict:
    """Whether a checkpoint's events still give its digest."""

    name: str
    ok: bool
    changed: str | None
    """`events` or `folds`, if it does not verify, or `pruned` if that can no longer be known."""

    message: str


def each_checkpoint(head: Snapshot, name: str | None = None) -> Iterator[Checkpoint]:
    """The checkpoints of a log, oldest first, or the one with a name."""
    rows = head.arrow(
        "FROM store.named_checkpoints JOIN store.checkpoint_exceptions USING (id)"
        " WHERE coalesce(name = ?::VARCHAR, true) ORDER BY clock, id",
        [name],
    ).to_pylist()
    layers = read_layers(head, [row["id"] for row in rows]) if rows else {}
    return (_checkpoint(row, LayeredVector(row["name"], layers[row["id"]])) for row in rows)


def list_checkpoints(head: Snapshot) -> list[Checkpoint]:
    return list(each_checkpoint(head))


def checkpoint_names(head: Snapshot) -> list[str]:
    """The latest first."""
    query = "SELECT name FROM store.named_checkpoints ORDER BY clock DESC, id"
    return [name for (name,) in head.rows(query)]


def find_checkpoint(head: Snapshot, name: str) -> Checkpoint:
    if checkpoint := next(each_checkpoint(head, name), None):
        return checkpoint
    names = checkpoint_names(head)[:_NAMES_SHOWN]
    known = f"the latest are {', '.join(names)}" if names else "this log has none"
    raise InvalidInput(f"there is no checkpoint {name!r}; {known}")


def obstacles(head: Snapshot, at: Snapshot, coverage: Coverage) -> list[str]:
    """The notes on what stands against a checkpoint of a cut. Dropped or accepted gaps do not."""
    losses = [note for note in coverage.notes if note.startswith(str(Doubt("", topics=())))]
    if losses and not at.value(f"SELECT count(*) FROM gaps WHERE {IS_AWAITED}"):
        return notes_beside_gaps(head, at, losses)
    return losses


def marking_events(at: Snapshot, name: str) -> list[dict[str, Any]]:
    """The events that record a checkpoint of this cut, in the JSON form."""
    frontier = at.rows("SELECT source, epoch, last_seq, events FROM store.frontier ORDER BY ALL")
    voided = at.rows("SELECT source, epoch FROM store.voided ORDER BY ALL")
    base, listed = _on_a_base(at, {Epoch(source, epoch): seq for source, epoch, seq, _ in frontier})
    entries = [
        *(("vector", f"{epoch}#{seq}") for epoch, seq in listed.items()),
        *(("left_out", str(seqs)) for seqs in _left_out(at)),
        *(("voided_epochs", str(Epoch(*row))) for row in voided),
    ]
    parts: list[dict[str, list[str]]] = [{}]
    size = 0
    for key, text in entries:
        if (size := size + len(text.encode()) + 4) > _PART_BYTES:
            parts.append({})
            size = len(text.encode())
        parts[-1].setdefault(key, []).append(text)
    # The base counts as part 1. So a reader that knows no bases waits for that part, and does not
    # take the changes for the whole.
    first = 2 if base else 1
    common = {
        "type": "checkpoint.marked",
        "name": name,
        "parts": first - 1 + len(parts),
        "events": sum(row[3] for row in frontier),
        "events_hash": events_hash(at),
        "folds_version": FOLDS_VERSION,
        "digest": state_digest(at),
        **({"attrs": {"base": base}} if base else {}),
    }
    return [common | {"part": number, **part} for number, part in enumerate(parts, first)]


def verify_checkpoint(head: Snapshot, checkpoint: Checkpoint) -> CheckpointVerdict:
    """Fold its events again from nothing, and compare."""

    def verdict(changed: str | None, message: str) -> CheckpointVerdict:
        return CheckpointVerdict(checkpoint.name, changed is None, changed, message)

    version = checkpoint.digest.partition(":")[0]
    if version.isdecimal() and (len(version) > 9 or int(version) > DIGEST_VERSION):
        raise InvalidInput(
            f"checkpoint {checkpoint.name!r} has a digest of version {version}, and this release "
            f"makes version {DIGEST_VERSION}: upgrade fabriclog"
        )
    with closing(Snapshot(head.generation, checkpoint.cut, refold=True)) as refolded:
        if gone := topics_gone(refolded):
            events = " and ".join(EVENTS_OF[topic] for topic in gone)
            return verdict(PRUNED, f"it can no longer be verified, as its {events} were pruned")
        count = refolded.value("SELECT coalesce(sum(events), 0) FROM store.frontier")
        if count != checkpoint.events:
            return verdict("events", f"the log has {count:,} of its {checkpoint.events:,} events")
        if events_hash(refolded) != checkpoint.events_hash:
            return verdict(
                "events", "an event's content changed: look for a conflicting_duplicate finding"
            )
        if (digest := state_digest(refolded)) != checkpoint.digest:
            if doubt := next(frozen_doubts(refolded), None):
                return verdict(PRUNED, f"it can no longer be verified, as {doubt.note}")
            return verdict(
                "folds",
                f"the events are the same, but folds version {checkpoint.folds_version} gave "
                f"{checkpoint.digest}, and version {FOLDS_VERSION} gives {digest}",
            )
    return verdict(None, f"{count:,} events give {digest}")


def _on_a_base(at: Snapshot, vector: dict[Epoch, int]) -> tuple[str | None, dict[Epoch, int]]:
    """The latest checkpoint's id and what differs from it, or else no id and the whole vector."""
    # One that is malformed must not stop all later ones.
    with suppress(InvalidInput):
        for name in checkpoint_names(at)[:1]:
            base = find_checkpoint(at, name)
            assert isinstance(base.cut.vector, LayeredVector)
            if (changes := base.cut.vector.changes_to(vector)) is not None:
                return base.id, changes
    return None, vector


def _checkpoint(row: dict[str, Any], vector: LayeredVector) -> Checkpoint:
    try:
        cut = Cut(
            vector=vector,
            left_out=tuple(map(SeqRange.parse, row["left_out"])),
            voided=frozenset(map(Epoch.parse, row["voided_epochs"])),
            names_events=True,
        )
    except ValueError as error:
        raise malformed(row["name"], error) from None
    keys = ("name", "id", "time", "events", "digest", "events_hash", "folds_version")
    return Checkpoint(**{key: row[key] for key in keys}, cut=cut)


def _left_out(at: Snapshot) -> list[SeqRange]:
    """All that the cut lacks, so that the checkpoint stays the same when any of it arrives."""
    rows = at.rows("SELECT source, epoch, from_seq, to_seq FROM gaps")
    if at.value("SELECT count(*) FROM store.frontier WHERE events < last_seq"):
        rows += at.rows(
            """
            SELECT source, epoch, coalesce(max(last) OVER earlier, 0) + 1 AS from_seq, seq - 1
            FROM (
                SELECT source, epoch, seq, seq AS last FROM events
                UNION ALL SELECT source, epoch, from_seq, to_seq FROM store.pruned
            )
            SEMI JOIN (FROM store.frontier WHERE events < last_seq) USING (source, epoch)
            WINDOW earlier AS (
                PARTITION BY source, epoch ORDER BY seq
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
            QUALIFY from_seq < seq
            """
        )
    return merge_ranges(
        [*(SeqRange(*row) for row in rows), *(seqs for _, seqs in severed_causes(at))]
    )
