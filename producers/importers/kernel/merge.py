"""Joins the records of kernel logs with each other, and with what the log already has.

Logs overlap, tools disagree a little on times, and a boot may be imported before or after the
faults that it ends. So each host's faults are worked out anew from all that is known:

1. The log's kernel events are read back into the records that they were made from. Each file's
   storms of flaps are folded, and a flap inside a storm that is known already is left out.
2. Boots and recoveries are what ends faults. Each is kept once: boots are the same if their ids
   are, or else if they lie within two minutes, and recoveries if they lie within two seconds.
3. A fault's bursts of lines are joined into episodes, until an end or a long pause comes between.
   Bursts that overlap are copies and give the larger count. Bursts in a row add up.
4. An episode that these files tell of is raised, and raised again if its count has grown. It is
   cleared at the first end that applies to it, or a momentary one at its last line.

What the log has keeps its fact, even where another tool's copy has a slightly different time. That
is why a second import adds nothing, and why the order of imports does not change the outcome.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse, zip_longest
from typing import Any

from fabriclog.producers.importers.fault_timeline import still_needed
from fabriclog.producers.importers.format import Draft, ImportContext, ParsedFile, PastEvents
from fabriclog.producers.importers.kernel.meanings import Symptom
from fabriclog.producers.importers.kernel.records import (
    NAME,
    Boot,
    Burst,
    KernelRecord,
    LineTime,
    PartSeen,
    RecoverySeen,
    cleared,
    passed,
)
from fabriclog.producers.importers.kernel.storms import StormFolder, is_storm
from fabriclog.producers.importers.kernel.stream import DISORDER_US
from fabriclog.schemas.model import Event
from fabriclog.schemas.times import MINUTE

# Boot times are worked out from clocks that drift, or typed by hand.
_SAME_BOOT_US = 2 * MINUTE
_RECOUNTS_CITED = 4
_SYMPTOM_ATTRS = ("job", "pod", "process", "server", "dimm", "device", "port", "storm")


@dataclass
class _FaultEnd:
    """A boot or a recovery, which ends faults, and the fact that it is known by."""

    by: Boot | RecoverySeen
    fact: str
    # The files' own record of it, if they have one.
    is_given: bool


@dataclass
class _JoinedBursts:
    """Bursts that are one. `fact` is that of its raise, and `held` is what the log has of it."""

    burst: Burst
    fact: str
    held: Burst | None = None
    is_given: bool = False
    recounts: tuple[str, ...] = ()


def relate(files: list[ParsedFile[KernelRecord]], context: ImportContext) -> Iterator[Draft]:
    given: defaultdict[str, defaultdict[int, list[KernelRecord]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for number, file in enumerate(files):
        for record in file.records:
            given[record.host][number].append(record)
    held = _AlreadyLogged(context.history, set(given))
    for host, of_files in sorted(given.items()):
        records = _with_storms_folded(of_files.values(), held.episodes[host], held.ends[host])
        yield from _parts([one for one in records if isinstance(one, PartSeen)], held.gpus[host])
        ends = _ends(
            [one for one in records if isinstance(one, Boot | RecoverySeen)], held.ends[host]
        )
        for end in (end for end in ends if end.is_given):
            *declarations, last = end.by.drafts()
            yield from (*declarations, Draft(last.event | {"fact": end.fact}))
        bursts = [
            _JoinedBursts(one, one.fact, None, True)
            for one in records
            if isinstance(one, Burst) and not _is_held_as_before(one, held.episodes[host])
        ]
        yield from _faults([*held.episodes[host], *bursts], ends, held.clears)


class _AlreadyLogged:
    """What earlier imports and collectors recorded of these hosts."""

    def __init__(self, history: PastEvents, hosts: set[str]) -> None:
        prefix = f"{NAME}/{min(hosts)}/" if len(hosts) == 1 else f"{NAME}/"

        def events(type_name: str, *fields: str) -> Iterator[tuple[str, Event, dict[str, str]]]:
            for event in history.events(type_name, prefix, [*fields, "attrs"]) if hosts else ():
                if (host := event["fact"].split("/")[1]) in hosts:
                    yield host, event, dict(event["attrs"] or ())

        self.gpus: defaultdict[str, list[Event]] = defaultdict(list)
        self.ends: defaultdict[str, list[_FaultEnd]] = defaultdict(list)
        self.episodes: defaultdict[str, list[_JoinedBursts]] = defaultdict(list)
        self.clears: defaultdict[str, list[Event]] = defaultdict(list)
        for host, event, _ in events("resource.declared"):
            self.gpus[host].append(event)
        for host, event, attrs in events("operator.acted"):
            boot = Boot(host, event["time"], attrs.get("boot_id"))
            self.ends[host].append(_FaultEnd(boot, event["fact"], False))
        for host, event, attrs in events("note"):
            mend = RecoverySeen(host, attrs.get("mends", ""), LineTime(event["time"]), "")
            self.ends[host].append(_FaultEnd(mend, event["fact"], False))
        for _, event, _ in events("fault.cleared", "fault"):
            self.clears[event["fault"]].append(event)
        fields = ("fault", "kind", "code", "severity", "message")
        for host, event, attrs in events("fault.raised", *fields):
            burst = _burst(host, event, attrs)
            fact, is_recount, _ = event["fact"].partition("*")
            recounts = (event["fact"],) if is_recount else ()
            self.episodes[host].append(_JoinedBursts(burst, fact, burst, recounts=recounts))


def _with_storms_folded(
    files: Iterable[list[KernelRecord]], episodes: list[_JoinedBursts], ends: list[_FaultEnd]
) -> list[KernelRecord]:
    """The records of one host's files. What the log or an earlier file has is not folded anew."""
    storms = [one.burst for one in episodes if is_storm(one.burst)]
    ups = sorted((_subject(end.by), end.by.time) for end in ends)

    def is_held(up: RecoverySeen) -> bool:
        near = bisect_left(ups, (up.faults, up.time - DISORDER_US))
        return near < len(ups) and ups[near] <= (up.faults, up.time + DISORDER_US)

    def is_in_a_storm(record: KernelRecord) -> bool:
        if isinstance(record, Burst):
            return any(
                s.fault == record.fault and s.first.time <= record.first.time <= s.last
                for s in storms
            )
        return isinstance(record, RecoverySeen) and any(
            s.first.time <= record.time < s.last and record.mends(s) for s in storms
        )

    records: list[KernelRecord] = []
    for its in files:
        folded = list(StormFolder(is_held).fold(filterfalse(is_in_a_storm, its)))
        storms += (one for one in folded if isinstance(one, Burst) and is_storm(one))
        ups = sorted([*ups, *((r.faults, r.time) for r in folded if isinstance(r, RecoverySeen))])
        records += folded
    return records


def _burst(host: str, event: Event, attrs: dict[str, Any]) -> Burst:
    place, _, label = event["fault"].removeprefix(f"{host}/").partition("/")
    verdict = (event["kind"], event["code"], event["severity"], event["message"] or "")
    symptom = Symptom(place, "", label, *verdict, attrs.get("after"), "outlasts_reboot" in attrs)
    symptom = symptom._replace(
        is_momentary="momentary" in attrs,
        attrs=tuple((name, attrs[name]) for name in _SYMPTOM_ATTRS if name in attrs),
    )
    uptime = int(attrs["uptime_us"]) if "uptime_us" in attrs else None
    first = LineTime(int(attrs.get("first_us") or event["time"]), uptime, attrs.get("boot_id"))
    last, count = int(attrs.get("last_us", first.time)), int(attrs.get("count", 1))
    return Burst(host, symptom, first, last, count)


def _is_held_as_before(burst: Burst, held: list[_JoinedBursts]) -> bool:
    """Whether the log has its lines under the label that an earlier release gave them."""
    symptom = burst.symptom
    return symptom.former_label is not None and any(
        one.burst.fault == f"{burst.host}/{symptom.place}/{symptom.former_label}"
        and one.burst.first.time - DISORDER_US <= burst.first.time
        and burst.last <= one.burst.last + DISORDER_US
        for one in held
    )


def _parts(parts: list[PartSeen], held: list[Event]) -> Iterator[Draft]:
    seen: defaultdict[str, list[Event]] = defaultdict(list)
    for event in held:
        seen[event["fact"].partition("@")[0]].append(event)
    for part in sorted(parts, key=lambda part: part.at.time):
        host, *devices = part.drafts()
        yield host
        if not devices:
            continue
        one = devices[0]
        sightings = seen[one.fact.partition("@")[0]]
        near = (event for event in sightings if abs(event["time"] - one.time) <= _SAME_BOOT_US)
        fact = next(near, one.event)["fact"]
        sightings.append(one.event | {"fact": fact})
        yield one._replace(event=one.event | {"fact": fact})


def _ends(given: list[Boot | RecoverySeen], held: list[_FaultEnd]) -> list[_FaultEnd]:
    """Each boot and recovery once, by time."""
    groups: defaultdict[str, list[_FaultEnd]] = defaultdict(list)
    for end in held:
        groups[_subject(end.by)].append(end)
    for group in groups.values():
        group.sort(key=_time)
    for by in sorted(given, key=lambda by: (by.time, by.fact)):
        group = groups[_subject(by)]
        if same := next((end for end in _candidates(by, group) if _is_same(by, end)), None):
            same.is_given = True
        else:
            group.insert(bisect_right(group, by.time, key=_time), _FaultEnd(by, by.fact, True))
    return sorted((end for group in groups.values() for end in group), key=_time)


def _time(end: _FaultEnd) -> int:
    return end.by.time


def _subject(by: Boot | RecoverySeen) -> str:
    return by.faults if isinstance(by, RecoverySeen) else ""


def _candidates(by: Boot | RecoverySeen, group: list[_FaultEnd]) -> list[_FaultEnd]:
    if isinstance(by, Boot):
        return group
    low = bisect_left(group, by.time - DISORDER_US, key=_time)
    return group[low : bisect_right(group, by.time + DISORDER_US, key=_time)]


def _is_same(by: Boot | RecoverySeen, end: _FaultEnd) -> bool:
    if by.fact == end.fact:
        return True
    if isinstance(by, Boot) and isinstance(end.by, Boot):
        if by.boot_id and end.by.boot_id:
            return by.boot_id == end.by.boot_id
        return abs(by.time - end.by.time) <= _SAME_BOOT_US
    # A link can come up twice in a second, so one log's recoveries are never taken for each other.
    return not end.is_given


def _faults(
    bursts: list[_JoinedBursts], ends: list[_FaultEnd], clears: dict[str, list[Event]]
) -> Iterator[Draft]:
    by_fault: defaultdict[str, list[_JoinedBursts]] = defaultdict(list)
    for one in sorted(bursts, key=lambda one: (one.burst.first.time, one.is_given, one.fact)):
        by_fault[one.burst.fault].append(one)
    episodes = {fault: _merged(its, ends) for fault, its in by_fault.items()}
    for fault, its in episodes.items():
        wanted: dict[str, Draft] = {}
        held = clears.get(fault, [])
        for one, following in zip_longest(its, its[1:]):
            raises = list(_raises(one, episodes.values())) if one.is_given else []
            end = _first_end(one.burst, ends)
            if one.burst.symptom.is_momentary:
                if end and following and following.burst.first.time <= end.by.time:
                    end = None
                yield from _raised_and_passed(one, raises, end, held)
                continue
            yield from raises
            if end:
                clear = cleared(fault, one.fact, end.by)
                wanted[end.fact] = clear._replace(follows=(one.fact, end.fact))
        times, is_given = {event["time"] for event in held}, any(one.is_given for one in its)
        for clear in still_needed(list(wanted.values()), held):
            if is_given or clear.time not in times:
                yield clear


def _raised_and_passed(
    one: _JoinedBursts, raises: list[Draft], end: _FaultEnd | None, clears: list[Event]
) -> Iterator[Draft]:
    """A momentary fault's raises and its clear. A recount follows the clear that the log has."""
    if not raises:
        return
    first, *recounts = raises
    yield first
    burst, raised_as = one.burst, (one.fact, *one.recounts)[-1]
    for recount in recounts:
        ended = [
            clear["fact"] for clear in clears if burst.first.time <= clear["time"] <= burst.last
        ]
        ended = [*ended[-1:], f"{raised_as}@cleared"] if recount.fact != raised_as else []
        yield recount._replace(follows=(*recount.follows, *ended))
        raised_as = recount.fact
    clear = passed(burst, raised_as, end.by if end else None)
    # The log may hold the recovery under the fact of another tool's copy.
    facts = {end.by.fact: end.fact} if end else {}
    yield clear._replace(follows=tuple(facts.get(fact, fact) for fact in clear.follows))


def _first_end(burst: Burst, ends: list[_FaultEnd]) -> _FaultEnd | None:
    for index in range(bisect_left(ends, burst.first.time, key=_time), len(ends)):
        by = ends[index].by
        # A fault in a boot's first second is of that boot.
        if by.mends(burst) and (by.time > burst.first.time or isinstance(by, RecoverySeen)):
            return ends[index]
    return None


def _merged(bursts: list[_JoinedBursts], ends: list[_FaultEnd]) -> list[_JoinedBursts]:
    episodes: list[_JoinedBursts] = []
    for one in bursts:
        if not episodes or not _goes_on(episodes[-1].burst, one.burst, ends):
            episodes.append(one)
            continue
        episode = episodes[-1]
        episode.burst = _joined(episode.burst, one.burst)
        episode.is_given |= one.is_given
        if one.held:
            episode.recounts = (*episode.recounts, *one.recounts)[-_RECOUNTS_CITED:]
            episode.fact = episode.fact if episode.held else one.fact
            episode.held = _joined(episode.held, one.held) if episode.held else one.held
    return episodes


def _goes_on(earlier: Burst, later: Burst, ends: list[_FaultEnd]) -> bool:
    end = _first_end(earlier, ends)
    is_ended = end is not None and end.by.time <= later.first.time != earlier.first.time
    return not is_ended and later.first.time - earlier.last <= earlier.pause


def _joined(earlier: Burst, later: Burst) -> Burst:
    """One burst for two of the same episode.

    Bursts that overlap are copies, so the larger count is the one that is sure.
    """
    first, next_first = earlier.first, later.first
    if first.uptime is not None and next_first.uptime is not None:
        offset, slack = next_first.uptime - first.uptime, 0
    else:
        offset, slack = next_first.time - first.time, DISORDER_US
    if offset > earlier.last - first.time + slack:
        return replace(earlier, last=later.last, lines=earlier.count + later.count)
    last = first.time + max(earlier.last - first.time, offset + later.last - next_first.time)
    return replace(earlier, last=last, lines=max(earlier.count, later.count))


def _raises(one: _JoinedBursts, others: Iterable[list[_JoinedBursts]]) -> Iterator[Draft]:
    burst, held = one.burst, one.held
    causes = []
    for its in others if burst.symptom.after else ():
        if burst.names_as_cause(its[0].burst):
            before = bisect_right(its, burst.first.time, key=lambda one: one.burst.first.time)
            causes += [cause.fact for cause in its[:before][-1:] if burst.comes_of(cause.burst)]
    # Another tool's copy of the same lines is no news, though its times are a little earlier.
    is_news = held is not None and (
        burst.count > held.count or burst.symptom.message != held.symptom.message
    )
    yield burst.raised(one.fact, burst.first.time, causes)._replace(may_move_earlier=is_news)
    if is_news:
        recount = burst.recounted(one.fact, *one.recounts)
        yield recount._replace(follows=(*recount.follows, *causes))
