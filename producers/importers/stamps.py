"""Gives drafts their ids and clocks, and leaves out those whose facts the log already has.

The drafts of all formats go through one pass:

1. A draft that brings its own stamp is kept as it is. Of the others, each fact is kept once.
2. They are sorted by time. One instant has first the ends, then declarations, then intervals of no
   length, then starts, so a GPU that changes hands is never held twice. A new fault goes ahead of
   the releases of its instant, and any cause is pulled ahead of its effect.
3. A fact that the log has is skipped, unless the draft may move it to an earlier time.
4. The rest get the clock that `Placement` gives their time, raised above the clock before and
   above those of their causes.

So clocks rise strictly within an import, no event lies below a cause, and the same drafts stamped
again add nothing. Each format is a source with one new epoch, which is closed at the end, so one
void takes back its part of the import.

The drafts wait on disk, and are stamped a stretch of time after another.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from fabriclog.producers.clock.stamper import Stamper
from fabriclog.producers.importers.draft_pile import DraftPile, Pending
from fabriclog.producers.importers.format import Draft, Format, LoggedFact, PastEvents
from fabriclog.producers.importers.scratch import scratch_database
from fabriclog.schemas.ids import split_id
from fabriclog.schemas.model import EVENT_TYPES, Event
from fabriclog.schemas.split_claims import split

_ENDS = frozenset(("allocation.released", "fault.cleared", "resource.retired"))
_DECLARATIONS = frozenset(("resource.declared", "link.declared"))
_FAULTS = frozenset(("fault.raised", "fault.cleared"))


@dataclass
class Stamped:
    """The events to append, and the counts for the report.

    `events` also has those that close each epoch and the parts of large grants, which `added` does
    not count.
    """

    events: list[Event] = field(default_factory=list)
    added: int = 0
    already_had: int = 0
    # How many found no room before a live round that began after them.
    too_late: int = 0
    # How many KV events were left out, as they belong to a stretch that was pruned.
    before_horizon: int = 0


def stamp(
    drafts: Iterable[tuple[Format[Any], Iterable[Draft]]],
    history: PastEvents,
    take: Callable[[list[Event]], None] | None = None,
) -> Stamped:
    """The events for the drafts that are new. All formats share one rising clock.

    With `take`, they are handed to that some at a time, and the result has only the counts.
    """
    result = Stamped()
    take = take or result.events.extend
    with scratch_database() as scratch:
        pile = DraftPile(scratch)
        for format, its_drafts in drafts:
            for draft in its_drafts:
                pile.add(format, draft)
        result.already_had = pile.repeats
        for events in pile.kept():
            result.added += len(events)
            take(events)
        stamping = None
        for stretch in pile.stretches():
            stamping = stamping or _Stamping(pile, history, result)
            take(stamping.stamp(stretch))
        if stamping:
            take(stamping.close())
    return result


class _Stamping:
    """The clock and the epochs of one import, which go on from one stretch to the next."""

    def __init__(self, pile: DraftPile, history: PastEvents, counts: Stamped) -> None:
        self._pile, self._history, self._counts = pile, history, counts
        self._placement, self._horizon = history.placement(), history.kv_horizon()
        self._stampers: dict[str, Stamper] = {}
        self._last_times: dict[str, int] = {}
        self._clock = 0

    def stamp(self, pending: dict[str, Pending]) -> list[Event]:
        counts, events, stamped = self._counts, list[Event](), dict[str, LoggedFact]()
        held, cited_clocks = self._still_held(pending), self._cited_clocks(pending)
        for draft, format in _in_order(pending):
            if (known := held.get(draft.fact)) and not _is_earlier(draft, known.time):
                counts.already_had += 1
                # What is new at this instant goes after the part of it that an earlier import had.
                if known.inferred and known.time == draft.time:
                    self._clock = max(self._clock, known.clock)
                continue
            causes = [held[fact] for fact in draft.follows if fact in held]
            cited = draft.event.get("causes", ())
            floors = (
                self._clock,
                *(one.clock for one in causes),
                *map(cited_clocks.__getitem__, cited),
            )
            clock = max(self._placement.clock_at(draft.time), max(floors) + 1)
            topic = EVENT_TYPES[draft.event["type"]].topic
            # Their facts went with the pruned events, so nothing else keeps them from counting twice.
            if topic == "kv" and self._horizon.covers(format.name, clock, draft.time):
                counts.before_horizon += 1
                continue
            if (stamper := self._stampers.get(format.name)) is None:
                stamper = self._stampers[format.name] = Stamper(format.name)
            # A stamp takes the clock after the stamper's own.
            stamper.clock, self._last_times[format.name] = clock - 1, draft.time
            ids = sorted({*cited, *(one.id for one in causes)})
            event = draft.event | {"causes": ids, "inferred": True}
            events += [stamper.stamp(record, topic) for record in split(event)]
            self._clock = stamper.clock
            id = f"{format.name}/{stamper.epoch}#{stamper.seq}"
            held[draft.fact] = stamped[draft.fact] = LoggedFact(id, self._clock, draft.time, True)
            counts.added += 1
            counts.too_late += self._placement.is_too_late(draft.time, self._clock)
        self._pile.note_stamped(stamped)
        return events

    def close(self) -> list[Event]:
        """The events that reserve the import's clocks and end its epochs."""
        events, times = [], self._last_times
        if last := max(self._stampers.values(), key=lambda stamper: stamper.clock, default=None):
            for reserved in self._placement.rounds_to_announce(times[last.source], last.clock):
                announcement = {"type": "round.announced", "round": reserved, "inferred": True}
                events.append(last.stamp(announcement, "control"))
        for source, stamper in self._stampers.items():
            events.append(stamper.report(closing=True) | {"time": times[source], "inferred": True})
        return events

    def _still_held(self, pending: dict[str, Pending]) -> dict[str, LoggedFact]:
        """The facts that an earlier stretch has, or the log, but for epochs that this import voids."""
        others = {fact for one in pending.values() for fact in one.draft.follows} - pending.keys()
        held, voided = self._history.holders({*pending, *others}), self._pile.voided
        if voided:
            held = {fact: one for fact, one in held.items() if split_id(one.id)[:2] not in voided}
        return held | self._pile.stamped(others)

    def _cited_clocks(self, pending: dict[str, Pending]) -> dict[str, int]:
        """The clocks of the events that drafts cite by id, and 0 for those that are nowhere yet."""
        ids = {id for one in pending.values() for id in one.draft.event.get("causes", ())}
        if not ids:
            return {}
        return dict.fromkeys(ids, 0) | self._pile.kept_clocks(ids) | self._history.clocks(ids)


def in_order(drafts: Iterable[tuple[Format[Any], list[Draft]]]) -> list[Draft]:
    """Each fact once, in the order in which an import would stamp them."""
    pending = {one.fact: Pending(one, format) for format, its in drafts for one in its}
    return [one.draft for one in _in_order(pending)]


def _is_earlier(draft: Draft, time: int | None) -> bool:
    return draft.may_move_earlier and time is not None and draft.time < time


def _ahead_of_releases(drafts: list[Draft]) -> set[str]:
    """The facts that go first at an instant which has both a raise and a release.

    Slurm marks a node down and ends its jobs in one second, and the fault is the earlier of the
    two. Clears go along to keep their order with the raises, and so do declarations of the faulty
    parts and their hosts.
    """
    releases = {one.time for one in drafts if one.event["type"] == "allocation.released"}
    tied = [one for one in drafts if one.time in releases]
    faulty = {
        (one.time, name)
        for one in tied
        if one.event["type"] == "fault.raised"
        for name in (one.event["resource"], one.event["resource"].partition("/")[0])
    }
    instants = {time for time, _ in faulty}

    def goes_first(one: Draft) -> bool:
        if one.event["type"] in _DECLARATIONS:
            names = (one.event["resource"], *one.event.get("aliases", ()))
            return any((one.time, name) in faulty for name in names)
        return one.event["type"] in _FAULTS and one.time in instants

    return {one.fact for one in tied if goes_first(one)}


def _in_order(pending: dict[str, Pending]) -> Iterator[Pending]:
    """By time, then by turn, then as the files had them, with each cause before its effect."""

    def turn(one: Pending) -> int:
        type_name = one.draft.event["type"]
        if type_name in _DECLARATIONS and not one.format.keeps_order:
            return 1
        if type_name not in _ENDS or one.format.keeps_order:
            return 3
        # The end of a zero-length interval takes its start along, so it waits for the other ends.
        starts = (pending[fact].draft for fact in one.draft.follows if fact in pending)
        return 2 if any(start.time == one.draft.time for start in starts) else 0

    ahead = _ahead_of_releases([one.draft for one in pending.values()])

    def place(one: Pending) -> tuple[int, bool, int]:
        return one.draft.time, one.draft.fact not in ahead, turn(one)

    waiting = dict(pending)
    for first in sorted(pending.values(), key=place):
        path = [first] if waiting.pop(first.draft.fact, None) else []
        while path:
            cause = next((fact for fact in path[-1].draft.follows if fact in waiting), None)
            if cause is None:
                yield path.pop()
            else:
                path.append(waiting.pop(cause))
