"""`incidents` and `incident`: the outages of a window, and one of them in full."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.blind_spots import blind_spot_notes
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.period import period_of
from fabriclog.replay.phrases import count, distinct, duration
from fabriclog.replay.postmortem.advice import UNCONNECTED
from fabriclog.replay.postmortem.answers import Incident, Incidents, LostWork
from fabriclog.replay.postmortem.causes.suspects import to_entry
from fabriclog.replay.postmortem.outages import Failure, Outage, Outages, outages_of
from fabriclog.replay.postmortem.timeline import Selection, timeline
from fabriclog.replay.postmortem.write_up import blank_incident, write_up
from fabriclog.replay.window import Window, clock_at, window_of
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import HOUR, SECOND, to_micros, to_naive_utc

_OTHERS_SHOWN = 5
_NEAR = HOUR


def incidents(
    context: Context, start: str = "start", limit: int | None = None, config: Config = None
) -> Incidents:
    """The incidents that began, or ended a job, between `start` and the cut. The costliest first."""
    if limit is not None and limit < 0:
        raise InvalidInput("the limit cannot be negative")
    outages, window = outages_of(context, config), window_of(context, start)
    period = period_of(context, start, window)
    failures = [each for each in outages.failures if each.ending.clock > window.start]
    listed = [outage for outage in outages.all if _is_within(outage, window)]
    listed.sort(
        key=lambda o: (-o.gpu_hours, not o.diagnoses, not outages.is_open(o), -o.root.clock)
    )
    shown = listed if limit is None else listed[:limit]
    unseen = blind_spot_notes(context.head, period.starts, period.ends, ("allocations", "faults"))
    notes = [*unseen, *period.doubts]
    if unmeasured := sum(bool(each.loss.wrong_times) for each in failures):
        notes.append(
            f"the cost of {count(unmeasured, 'failed attempt')} is left out, in whole or in part, "
            "as it rests on times that are not believed"
        )
    if minor := sum(outage.root.clock > window.start for outage in outages.minor):
        notes.append(
            f"not listed: {count(minor, 'lesser fault')} that hit no job, such as flaps and drains"
        )
    if not outages.index.reads_all:
        notes.append("the log is large, so KV reads were not checked: `findings` does that")
    written = tuple(write_up(outages, shown))
    notes += distinct(
        note for each in written for note in each.notes if note.startswith(UNCONNECTED)
    )
    uncaused = [each for each in failures if each.cause is None]
    return Incidents(
        start=start,
        end=str(context.position),
        from_time=None if period.starts is None else to_naive_utc(period.starts),
        to_time=None if period.ends is None else to_naive_utc(period.ends),
        incidents=written,
        left_out=len(listed) - len(shown),
        unexplained=_total(None, [each for each in uncaused if each.verdict != "preempted"]),
        preempted=_total(None, [each for each in uncaused if each.verdict == "preempted"]),
        failed_attempts=len(failures),
        gpu_hours_lost=_total(None, failures).gpu_hours_lost,
        by_verdict=_split(failures, lambda each: each.verdict),
        by_cause=_split(failures, lambda each: each.label),
        by_tenant=_split(failures, lambda each: each.loss.job.tenant),
        complete=context.coverage.complete and not unseen,
        notes=tuple(notes),
    )


def incident(context: Context, around: str | None = None, config: Config = None) -> Incident:
    """The incident nearest to a position. Without one, the latest that cost something, or at all."""
    outages = outages_of(context, config)
    notes: list[str] = []
    if around is None:
        costly = [outage for outage in outages.all if outage.failures]
        chosen = next(reversed(costly or outages.all or outages.minor), None)
    else:
        chosen, notes = _nearest(outages, around)
    if chosen is None:
        return _without_a_cause(outages, around, notes)
    [told] = write_up(outages, [chosen])
    others = (outage for outage in outages.all if outage is not chosen)
    near = sorted(others, key=lambda each: abs(each.root.clock - chosen.root.clock))[:_OTHERS_SHOWN]
    near.sort(key=lambda each: each.root.clock)
    return replace(
        told,
        around=around,
        other_incidents=tuple(to_entry(context.cluster, each.root) for each in near),
        notes=(*notes, *told.notes),
    )


def _nearest(outages: Outages, around: str) -> tuple[Outage | None, list[str]]:
    """The outage that an event belongs to, else the nearest by time or, with no times, by clock."""
    context = outages.index.context
    with context.at(around) as there:
        position = there.position
        clock = clock_at(context, around)
        time = period_of(there, around, Window(clock, clock)).ends
    candidates = [*outages.all, *outages.minor]
    if "#" in around:
        event = context.find(around.removeprefix("event:").strip())
        for outage in candidates:
            releases = (e for failure in outage.failures for e in failure.ending.releases)
            if event.id in {
                *releases,
                *(e for s in outages.family(outage) for e in (s.event, *s.events[-1:])),
            }:
                return outage, []
        if record := context.cluster.records.get(event.id):
            time = record.time
    elif position.time is not None:
        time = to_micros(position.time)
    if time is None or any(outage.root.time is None for outage in candidates):
        return min(
            outages.all or candidates, key=lambda o: _apart(_clocks(o), clock), default=None
        ), []
    moment = time

    def distance(outage: Outage) -> tuple[int, int]:
        """Where the moment lies within several, the one that began closest to it is meant."""
        began = outage.root.time or 0
        return min(abs(each - moment) for each in (began, *_times(outage))), abs(began - moment)

    for group in (outages.all, outages.minor):
        if group and distance(nearest := min(group, key=distance))[0] <= _NEAR:
            return nearest, []
    if not candidates:
        return None, []
    nearest = min(outages.all or candidates, key=distance)
    side = "later" if (nearest.root.time or 0) > moment else "earlier"
    away = duration(distance(nearest)[0] / SECOND)
    return nearest, [f"nothing happened near {around}: this is the nearest incident, {away} {side}"]


def _times(outage: Outage) -> list[int]:
    return [each.ending.time for each in outage.failures if each.ending.time is not None]


def _clocks(outage: Outage) -> list[int]:
    return [outage.root.clock, *(each.ending.clock for each in outage.failures)]


def _apart(points: Iterable[int], point: int) -> int:
    return min(abs(each - point) for each in points)


def _without_a_cause(outages: Outages, around: str | None, notes: list[str]) -> Incident:
    context = outages.index.context
    report = replace(blank_incident(outages), around=around)
    if not (failures := [each for each in outages.failures if each.verdict != "preempted"]):
        return replace(report, notes=("no fault, harmful finding or failed job is on record",))
    clock = clock_at(context, around) if around else failures[-1].ending.clock
    ending = min(failures, key=lambda each: abs(each.ending.clock - clock)).ending
    return replace(
        report,
        timeline=tuple(timeline(context, Selection(holders=[ending.job]))),
        notes=(*notes, f"{count(len(failures), 'attempt')} failed, and nothing on record says why"),
        next_commands=(shlex.join(["fabriclog", "why", ending.event]),),
    )


def _is_within(outage: Outage, window: Window) -> bool:
    return window.start == 0 or any(clock > window.start for clock in _clocks(outage))


def _total(name: str | None, failures: list[Failure]) -> LostWork:
    return LostWork(name, len(failures), sum(each.loss.gpu_hours for each in failures))


def _split(failures: list[Failure], key: Callable[[Failure], str | None]) -> tuple[LostWork, ...]:
    groups: dict[str | None, list[Failure]] = defaultdict(list)
    for failure in failures:
        groups[key(failure)].append(failure)
    totals = (_total(name, group) for name, group in groups.items())
    return tuple(sorted(totals, key=lambda each: (-each.gpu_hours_lost, each.name or "")))
