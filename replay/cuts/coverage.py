"""How far an answer can be trusted: what its cut lacks, and what is uncertain about it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from fabriclog.log.protocol import topic_of
from fabriclog.projections.folds.large_grants import IS_SPLIT
from fabriclog.projections.pipeline.rescue import topic_of_file
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import SeqRange
from fabriclog.replay.cuts.blind_spots import blind_spot_doubts
from fabriclog.replay.cuts.doubt import EXAMPLES, Doubt, examples, seq_text
from fabriclog.replay.cuts.gaps import missing_from
from fabriclog.replay.cuts.partial_grants import partial_grant_doubts
from fabriclog.replay.cuts.pruned import horizons, pruned_doubts
from fabriclog.replay.phrases import count
from fabriclog.schemas.model import TOPICS

# What the doubts of `assess` that come and go with the clock rest on, apart from pruning.
_PLACED_DOUBTS = (
    *("store.holes", "store.violations", "cut_offs"),
    f"store.allocations_events WHERE {IS_SPLIT}",
    "store.control_at_head WHERE type = 'source.blinded'",
)


@dataclass(frozen=True)
class LogStatus:
    """What was learnt about the log while catching up."""

    stale: str | None = None
    """Why the projections could not be brought up to date."""

    withheld: dict[str, int] = field(default_factory=dict)
    on_their_way: tuple[Doubt, ...] = ()
    """Events that exist and have not reached the log, such as those in a spool."""


@dataclass(frozen=True)
class Coverage:
    """What a cut is known to lack."""

    complete: bool
    topics: dict[str, bool]
    """For each topic, whether the cut has all of its events, as far as can be known."""

    gaps: int
    missing_events: int
    stale: bool
    """True if the log could not be read, so that it may have more by now."""

    uncertain: bool
    """True if events of a producer that was cut off may belong on either side of the cut."""

    notes: tuple[str, ...]
    """All of this in sentences. Empty when there is nothing to warn of."""


def assess(
    head: Snapshot, at: Snapshot, status: LogStatus, time: datetime | None = None
) -> Coverage:
    """Work out what the cut `at` lacks, given all that the log has at `head`."""
    missing = missing_from(head, at)
    doubts = [
        *missing.doubts,
        *_severed_doubts(at),
        *_log_doubts(head, at, status),
        *partial_grant_doubts(head, at),
        *pruned_doubts(head, at),
        *blind_spot_doubts(head, at, time),
    ]
    losses = [doubt for doubt in doubts if doubt.topics is not None]
    topics = {topic: not any(topic in (loss.topics or ()) for loss in losses) for topic in TOPICS}
    notes = list(map(str, losses))
    if 0 < len(whole := [topic for topic in TOPICS if topics[topic]]) < len(TOPICS):
        notes.append(f"nothing is known to be missing from {', '.join(whole)}")
    uncertain = _cut_off_notes(head, at)
    notes += [*uncertain, *(str(doubt) for doubt in doubts if doubt.topics is None)]
    stale = status.stale is not None
    return Coverage(
        not losses, topics, missing.gaps, missing.events, stale, bool(uncertain), tuple(notes)
    )


def is_alike_at_every_clock(head: Snapshot) -> bool:
    """Whether every cut by clock has the head's coverage, as no doubt of `assess` has a place."""
    return not horizons(head) and not any(
        head.rows(f"SELECT 1 FROM {rows} LIMIT 1") for rows in _PLACED_DOUBTS
    )


def _log_doubts(head: Snapshot, at: Snapshot, status: LogStatus) -> Iterator[Doubt]:
    """What the log has dropped, could not give, or has yet to get."""
    manifest = head.generation.manifest
    for lost in manifest.lost:
        yield Doubt(f"the log dropped {lost} before they were read", (topic_of(lost.partition),))
    for file in manifest.set_aside:
        yield Doubt(
            f"the store's file {file} is damaged, and may have had the only copy of some events. "
            "Put it back from a backup, and run `fabriclog project --rebuild`",
            (topic_of_file(file),),
        )
    # A checkpoint names its events, so no other record can belong to it.
    if at.cut.voided is None:
        if manifest.truncated:
            yield Doubt(truncation_note(manifest.truncated), TOPICS)
        for partition, offsets in sorted(status.withheld.items()):
            note = f"an open transaction holds back {offsets:,} offsets of {partition}"
            yield Doubt(note, (topic_of(partition),))
        yield from status.on_their_way
    if status.stale:
        yield Doubt(f"the log may have more: {status.stale}")
    if rejects := dict(head.rows('SELECT "partition", count(*) FROM rejects GROUP BY ALL')):
        # An unreadable record may belong anywhere, except in a cut that names its events.
        yield Doubt(
            f"{count(sum(rejects.values()), 'record')} could not be read: see the `rejects` view",
            None if at.cut.names_events else tuple(map(topic_of, rejects)),
        )


def truncation_note(topics: list[str]) -> str:
    """Say that the log has lost records of these topics, and what to do."""
    return (
        f"the log was restored or truncated, and has lost records of {', '.join(topics)}. This "
        "home's store has the only copy of those that it had read: `fabriclog project --refill` "
        "appends them to the log again"
    )


def _severed_doubts(at: Snapshot) -> Iterator[Doubt]:
    if severed := severed_causes(at):
        pairs = [f"{later} lacks {seq_text(earlier)}" for later, earlier in severed[:EXAMPLES]]
        note = f"a clock puts an effect before its cause: {examples(pairs, len(severed))}"
        yield Doubt(note, TOPICS)


def severed_causes(at: Snapshot) -> list[tuple[str, SeqRange]]:
    """Events in a cut by clock, each with one that it follows and that the clock shuts out."""
    if at.cut.clock is None or at.cut.names_events:
        return []
    rows = at.rows(
        "SELECT source || '/' || epoch || '#' || seq, earlier_source, earlier_epoch, earlier_seq"
        " FROM store.violations ANTI JOIN store.voided USING (source, epoch)"
        " WHERE earlier_clock > ? ORDER BY ALL",
        [at.cut.clock],
    )
    return [(later, SeqRange(source, epoch, seq, seq)) for later, source, epoch, seq in rows]


def _cut_off_notes(head: Snapshot, at: Snapshot) -> list[str]:
    if at.cut.clock is None or at.cut.names_events:
        return []
    rows = head.rows(
        "SELECT source, epoch, from_seq, to_seq, from_clock, to_clock FROM cut_offs"
        " WHERE from_clock <= $clock AND $clock < to_clock ORDER BY ALL",
        {"clock": at.cut.clock},
    )
    stretches = [f"{seq_text(SeqRange(*row[:4]))} (clocks {row[4]}..{row[5]})" for row in rows]
    if not stretches:
        return []
    return [
        "uncertain: these were written while their producer could not reach the log, and may belong "
        f"before or after this position: {examples(stretches[:EXAMPLES], len(stretches))}"
    ]
