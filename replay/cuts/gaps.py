"""The events that a cut is known to lack, and accepting their loss."""

import getpass
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.cut import SeqRange
from fabriclog.replay.cuts.doubt import EXAMPLES, Doubt, examples, seq_text
from fabriclog.replay.cuts.lookup import ambiguous, known_epochs_like
from fabriclog.replay.phrases import count
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import SEQ_LIMIT, Epoch
from fabriclog.schemas.model import EVENT_BYTES_MAX, TOPICS, Event
from fabriclog.schemas.validation import check_event

IS_AWAITED = "NOT (dropped OR accepted)"
"""The condition on a row of `gaps` under which `stable` waits for it."""

_TYPED_RANGE = re.compile(r"(?s)(.+)#([0-9]{1,19})(?:(?:\.\.|-)([0-9]{1,19}))?")
# The other half of an event is room for the message.
_RANGES_BYTES_MAX = EVENT_BYTES_MAX // 2

# The next event on a topic names the one before it, and so does a heartbeat, for every topic.
# If that one lies before a gap, the gap holds nothing of the topic.
_TOPICS_IN_DOUBT = """
WITH witnesses AS (
    SELECT source, epoch, topic, seq, prev FROM events WHERE prev IS NOT NULL
    UNION ALL
    SELECT source, epoch, topic, from_seq, from_prev FROM store.pruned_at_head WHERE from_prev IS NOT NULL
    UNION ALL
    SELECT source, epoch, other, seq, coalesce(last_on_topic[other], 0)
    FROM control_events, unnest($topics) AS topics(other)
    WHERE last_on_topic IS NOT NULL AND other <> 'control'
)
SELECT DISTINCT g.topic
FROM (SELECT * FROM cut_gaps, unnest($topics) AS topics(topic)) AS g
ASOF LEFT JOIN (FROM witnesses SEMI JOIN cut_gaps USING (source, epoch)) AS w
    ON w.source = g.source AND w.epoch = g.epoch AND w.topic = g.topic AND g.to_seq < w.seq
WHERE w.prev IS NULL OR w.prev >= g.from_seq
"""


_TOTALS = """
SELECT sum(n) AS missing, sum(n) FILTER (dropped) AS dropped, sum(n) FILTER (accepted) AS accepted
FROM (SELECT *, to_seq - from_seq + 1 AS n FROM cut_gaps)
"""

_WITH_ACCEPTANCES = """
SELECT g.*, a.attrs, a.time, a.message
FROM cut_gaps AS g
LEFT JOIN (FROM control_events WHERE type = 'gap.accepted') AS a ON a.id = g.accepted_by
ORDER BY g.source, g.epoch, g.from_seq
"""


@dataclass(frozen=True)
class Gap:
    """A range of events that a cut lacks, and who accepted its loss, if anyone did."""

    seqs: SeqRange
    dropped: bool
    accepted_by: str | None
    """The id of the event that accepted it."""

    user: str | None
    time: datetime | None
    message: str | None

    @property
    def events(self) -> int:
        return self.seqs.to_seq - self.seqs.from_seq + 1

    @property
    def status(self) -> str:
        """`accepted`, `dropped`, or `missing`, which alone holds `stable` back."""
        return "accepted" if self.accepted_by else "dropped" if self.dropped else "missing"


class Missing(NamedTuple):
    """How many gaps a cut has, how many events they hold, and what to say of them."""

    gaps: int
    events: int
    doubts: list[Doubt]


def missing_from(head: Snapshot, at: Snapshot) -> Missing:
    """Count what the cut `at` lacks."""
    in_log = head.value("SELECT count(*) FROM store.holes")
    if not in_log and not at.cut.left_out:
        return Missing(0, 0, [])
    # A note names the first few, and those that are awaited matter most.
    table = at.arrow(f"FROM gaps ORDER BY {IS_AWAITED} DESC, source, epoch, from_seq")
    if not table.num_rows:
        note = f"the log has {count(in_log, 'gap')} that may lie before or after this cut"
        return Missing(0, 0, [] if at.cut.names_events else [Doubt(note)])
    [row] = head.arrow(_TOTALS, cut_gaps=table).to_pylist()
    missing, dropped, accepted = (int(total or 0) for total in row.values())
    shown = [seq_text(SeqRange(*list(r.values())[:4])) for r in table[:EXAMPLES].to_pylist()]
    fates = {"dropped by their producer": dropped, "accepted as lost": accepted}
    known = ", ".join(f"{number:,} {fate}" for fate, number in fates.items() if number)
    note = (
        f"{count(missing, 'event')} missing{f' ({known})' if known else ''}: "
        f"{examples(shown, table.num_rows)} (see `fabriclog gaps`)"
    )
    in_doubt = head.arrow(_TOPICS_IN_DOUBT, {"topics": list(TOPICS)}, cut_gaps=table)
    return Missing(table.num_rows, missing, [Doubt(note, tuple(in_doubt["topic"].to_pylist()))])


def notes_beside_gaps(head: Snapshot, at: Snapshot, notes: Iterable[str]) -> list[str]:
    """Those of a cut's coverage notes that tell of something other than its gaps."""
    of_gaps = [str(doubt) for doubt in missing_from(head, at).doubts if doubt.topics is not None]
    return [note for note in notes if note not in of_gaps]


def list_gaps(head: Snapshot, at: Snapshot) -> list[Gap]:
    """The gaps of the cut `at`, in the order of their ids."""
    rows = head.arrow(_WITH_ACCEPTANCES, cut_gaps=at.arrow("FROM gaps")).to_pylist()
    return [
        Gap(
            SeqRange(*(row[name] for name in SeqRange._fields)),
            row["dropped"],
            row["accepted_by"],
            dict(row["attrs"] or ()).get("user"),
            row["time"],
            row["message"],
        )
        for row in rows
    ]


def to_accept(head: Snapshot, ranges: Iterable[str] | None) -> list[SeqRange]:
    """The missing events within some typed ranges whose loss is not yet accepted.

    A range with no `#` is a whole epoch, and None means all that `stable` waits for. A range that
    holds no missing event raises `InvalidInput`.
    """
    gaps = list_gaps(head, head)
    if ranges is None:
        return [gap.seqs for gap in gaps if gap.status == "missing"]
    finder = _GapFinder(head, gaps)
    texts = [ranges] if isinstance(ranges, str) else ranges
    found = [part for text in texts for part in finder.find(text)]
    return merge_ranges(seqs for gap, seqs in found if not gap.accepted_by)


def accepting_events(ranges: list[SeqRange], message: str | None) -> list[Event]:
    """The events that accept the loss of these ranges, in the JSON form. All are checked."""
    common: Event = {"type": "gap.accepted", "message": message}
    # A container's user may have no name.
    with suppress(KeyError, OSError):
        common["attrs"] = {"user": getpass.getuser()}
    parts: list[list[str]] = []
    room = 0
    for text in map(str, ranges):
        size = len(text.encode()) + 16
        if size > room:
            parts.append([])
            room = _RANGES_BYTES_MAX
        parts[-1].append(text)
        room -= size
    events = [common | {"left_out": part} for part in parts]
    for event in events:
        check_event(event)
    return events


def merge_ranges(ranges: Iterable[SeqRange]) -> list[SeqRange]:
    """Sort ranges, and join those that overlap or touch."""
    merged: list[SeqRange] = []
    for seqs in sorted(ranges):
        if merged and merged[-1][:2] == seqs[:2] and seqs.from_seq <= merged[-1].to_seq + 1:
            merged[-1] = merged[-1]._replace(to_seq=max(merged[-1].to_seq, seqs.to_seq))
        else:
            merged.append(seqs)
    return merged


class _GapFinder:
    """Finds the gaps that a typed range means."""

    def __init__(self, head: Snapshot, gaps: list[Gap]) -> None:
        self._head = head
        self._epochs_like = cache(partial(known_epochs_like, head))
        self._gaps: dict[Epoch, list[Gap]] = defaultdict(list)
        for gap in gaps:
            self._gaps[Epoch(*gap.seqs[:2])].append(gap)

    def find(self, text: str) -> list[tuple[Gap, SeqRange]]:
        """Each gap that the range touches, with the part of it that lies inside."""
        name, first, last = _read_range(text)
        epochs = self._epochs_like(name)
        found = {epoch: list(self._within(SeqRange(*epoch, first, last))) for epoch in epochs}
        meant = [epoch for epoch in epochs if found[epoch]]
        if len(meant) > 1:
            raise ambiguous(name, list(map(str, meant)))
        if not meant:
            raise InvalidInput(
                f"{text!r} is no gap: {self._why_not(epochs, first)}. "
                "`fabriclog gaps` lists what is missing"
            )
        return found[meant[0]]

    def _within(self, wanted: SeqRange) -> Iterator[tuple[Gap, SeqRange]]:
        gaps = self._gaps[Epoch(*wanted[:2])]
        start = bisect_left(gaps, wanted.from_seq, key=attrgetter("seqs.to_seq"))
        stop = bisect_left(gaps, wanted.to_seq + 1, key=attrgetter("seqs.from_seq"))
        for gap in gaps[start:stop]:
            first = max(gap.seqs.from_seq, wanted.from_seq)
            yield gap, gap.seqs._replace(from_seq=first, to_seq=min(gap.seqs.to_seq, wanted.to_seq))

    def _why_not(self, epochs: list[Epoch], first: int) -> str:
        if len(epochs) > 1:
            return "no epoch of that name lacks such an event"
        [epoch] = epochs
        of_epoch = "WHERE source = ? AND epoch = ?"
        if self._head.value(f"SELECT count(*) FROM store.voided {of_epoch}", list(epoch)):
            return f"{epoch} is void"
        last = self._head.value(f"SELECT max(to_seq) FROM store.runs {of_epoch}", list(epoch))
        if first > (last or 0):
            return f"nothing shows that {epoch} came as far as #{first}"
        return "the log lacks none of those events"


def _read_range(text: str) -> tuple[str, int, int]:
    """Split a typed range into its epoch, its first seq and its last."""
    # A list that is copied from a note has commas.
    if match := _TYPED_RANGE.fullmatch(text.removesuffix(",")):
        first, last = int(match[2]), int(match[3] or match[2])
        if 0 < first <= last:
            return match[1], first, last
    elif "#" not in text.rpartition("/")[2]:
        return text, 1, SEQ_LIMIT
    raise InvalidInput(f"{text!r} is not a range, which looks like sched/1#7 or sched/1#7..9")
