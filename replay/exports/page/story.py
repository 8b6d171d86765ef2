"""The incidents and findings of the page's window, as the post-mortems tell them."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import islice

from fabriclog.replay.context import Context
from fabriclog.replay.cuts.lookup import id_shortener
from fabriclog.replay.cuts.wall_time import last_recorded_time
from fabriclog.replay.detectors.detector import Finding
from fabriclog.replay.detectors.run import find
from fabriclog.replay.exports.page.budgets import BUDGETS, Budget
from fabriclog.replay.exports.page.packing import Json
from fabriclog.replay.exports.page.stops import Stops
from fabriclog.replay.postmortem.answers import Cause, Entry, Impact, Incident, JobLoss
from fabriclog.replay.postmortem.incidents import incident, incidents
from fabriclog.replay.postmortem.outages import outages_of
from fabriclog.replay.postmortem.write_up import blank_incident
from fabriclog.replay.window import Window
from fabriclog.schemas.hostlists import hostlist
from fabriclog.schemas.times import to_micros

_TEXT_MAX = 1000


class Story:
    """What went wrong in a window, and the incident at which the page opens."""

    def __init__(self, context: Context, window: Window, start: str, around: str | None) -> None:
        self._context, self._window = context, window
        self._shorten = id_shortener(context.head)
        self._listing = incidents(context, start, BUDGETS[0].incidents)
        self._opening = self._choose_opening(around)
        opening = self._opening.event if self._opening else None
        self._others = [each for each in self._listing.incidents if each.event != opening]
        self._outages = {outage.root.event: outage for outage in outages_of(context).all}
        self._findings = [each for each in find(context) if each.ended > window.start]
        onset = self._onset(self._opening) if self._opening else None
        self.focus = min(max(onset[0], window.start), window.end) if onset else window.end
        """The clock at which the page opens."""

    def evidence(self, budget: Budget) -> list[str]:
        """The events that the page should be able to go to, as many as the budget allows."""
        shown = self._shown(budget)
        onsets = [onset[1] for onset in map(self._onset, shown) if onset]

        def by_importance() -> Iterator[str]:
            yield from self._lines(shown[:1], budget)
            yield from (event for each in self._first_findings(budget) for event in each.events)
            yield from self._lines(shown[1:], budget)

        return [*onsets, *islice(by_importance(), budget.stops)]

    def told(self, stops: Stops, budget: Budget) -> Json:
        """The story's part of the page's data."""
        context, listing, shown = self._context, self._listing, self._shown(budget)
        shown.sort(key=lambda each: -(each.gpu_hours_lost or 0))
        # The incident that was asked for, or a lesser one, may be none of the window's.
        left_out = {each.event for each in listing.incidents} - {each.event for each in shown}
        return {
            "position": context.position.text,
            "is_cut_by_clock": context.position.cut.vector is None,
            "digest": context.digest,
            "focus": stops.clocks.index(self.focus),
            "from_time": _micros(listing.from_time),
            "to_time": _micros(listing.to_time),
            "last_recorded_time": _micros(last_recorded_time(context.head)),
            "complete": listing.complete,
            "coverage": blank_incident(outages_of(context)).coverage,
            "notes": listing.notes,
            "failed_attempts": listing.failed_attempts,
            "gpu_hours_lost": listing.gpu_hours_lost,
            "unexplained_attempts": listing.unexplained.failed_attempts,
            "opening": next((n for n, each in enumerate(shown) if each is self._opening), None),
            "incidents": [self._incident(each, stops, budget.lines) for each in shown],
            "incidents_left_out": listing.left_out + len(left_out),
            "findings": [self._finding(each, stops) for each in self._first_findings(budget)],
            "findings_total": len(self._findings),
        }

    def _choose_opening(self, around: str | None) -> Incident | None:
        """The one that was asked for, else the costliest, and by choice one that began in the window."""
        listed, start = self._listing.incidents, self._window.start
        if around is None and listed:
            return next((each for each in listed if _clock_of(each) > start), listed[0])
        # This also finds a lesser fault, or a failure with no cause.
        told = incident(self._context, around)
        if not told.first_cause and not told.timeline:
            return None
        return told if around is not None or _clock_of(told) > start else None

    def _shown(self, budget: Budget) -> list[Incident]:
        return [*filter(None, [self._opening]), *self._others][: budget.incidents]

    def _onset(self, told: Incident) -> tuple[int, str] | None:
        """The clock and the event by which the faults that prove a first cause were all raised."""
        if (cause := told.first_cause) is None:
            return None
        proofs = list(cause.events)
        if outage := self._outages.get(told.event or ""):
            proofs += outage.root.finding.faults if outage.root.finding else ()
            proofs += (twin.event for twin in outage.twins)
        raised = map(self._context.cluster.faults.by_event.get, proofs)
        first = cause.clock, told.event or cause.events[0]
        return max(((fault.clock, fault.event) for fault in raised if fault), default=first)

    @staticmethod
    def _lines(shown: list[Incident], budget: Budget) -> Iterator[str]:
        for told in shown:
            yield from (event for cause in told.causes[: budget.lines] for event in cause.events)
            yield from (entry.event for entry in told.timeline[: budget.lines])

    def _first_findings(self, budget: Budget) -> list[Finding]:
        """The first of each kind, so that a flood of one kind hides no other."""
        seen: Counter[str] = Counter()
        kept = []
        for finding in sorted(self._findings, key=lambda each: each.clock):
            seen[finding.kind] += 1
            if seen[finding.kind] <= budget.lines:
                kept.append(finding)
        return kept

    def _incident(self, told: Incident, stops: Stops, lines: int) -> Json:
        onset = self._onset(told)
        rivals = [cause for cause in told.causes[1:] if cause.symptom_of is None]
        return {
            "id": told.event and self._shorten(told.event),
            "clock": str(_clock_of(told)),
            "onset": onset and self._event(onset[1], stops, onset[0]),
            "verdict": told.verdict,
            "is_open": told.is_open,
            "hosts": told.hosts,
            "notes": told.notes,
            "cause": told.first_cause and self._cause(told.first_cause, stops),
            "rivals": [self._cause(cause, stops) for cause in rivals[:lines]],
            "rivals_total": len(rivals),
            "timeline": [self._entry(entry, stops) for entry in told.timeline[:lines]],
            "timeline_total": len(told.timeline),
            "impact": told.impact and self._impact(told, told.impact, lines),
            "losses": [_loss(loss) for loss in told.losses],
            "gpu_hours_lost": told.gpu_hours_lost,
            "gpu_hours_basis": told.gpu_hours_basis,
        }

    def _impact(self, told: Incident, impact: Impact, lines: int) -> Json:
        cluster = self._context.cluster
        topology = cluster.topology(_clock_of(told))
        owners = {
            allocation: claims[0].owner
            for allocation in impact.allocations
            if (claims := cluster.claims.of(allocation))
        }
        unsure = set(impact.uncertain_allocations)
        ended = {loss.job for loss in told.losses if loss.event}
        sure = {job for allocation, job in owners.items() if allocation not in unsure}
        maybe = set(owners.values()) - sure - ended
        fates = {
            "ended": sorted(ended),
            "hit": sorted((sure | set(impact.jobs)) - ended - maybe),
            "perhaps hit": sorted(maybe),
            "degraded": impact.degraded_jobs,
        }
        return {
            "jobs": [{"job": job, "fate": fate} for fate, jobs in fates.items() for job in jobs],
            "kinds": impact.kinds,
            "resources": hostlist(map(topology.label, impact.resources), lines, ", "),
            "kv_blocks_lost": impact.kv_blocks_lost,
            "kv_blocks_surviving": impact.kv_blocks_surviving,
        }

    def _cause(self, cause: Cause, stops: Stops) -> Json:
        return {
            "resource": cause.resource,
            "place": cause.place,
            "summary": _clipped(cause.summary),
            "evidence": cause.evidence,
            "reason": _clipped(cause.reason),
            "time": _micros(cause.time),
            "event": self._event(cause.events[0], stops, cause.clock),
        }

    def _entry(self, entry: Entry, stops: Stops) -> Json:
        return {
            "event": self._event(entry.event, stops, entry.clock),
            "time": _micros(entry.time),
            "resource": entry.resource,
            "place": entry.place,
            "summary": _clipped(entry.summary),
            "repeats": entry.repeats,
        }

    def _finding(self, finding: Finding, stops: Stops) -> Json:
        return {
            "kind": finding.kind,
            "subject": finding.subject,
            "message": _clipped(finding.message),
            "evidence": finding.evidence,
            "events": [self._event(event, stops) for event in finding.events],
        }

    def _event(self, event: str, stops: Stops, clock: int | None = None) -> Json:
        """A mention of an event: its row if the page lists it, and else its clock if that is known."""
        if event in stops.rows:
            return {"row": stops.rows[event]}
        return {"id": self._shorten(event), "clock": None if clock is None else str(clock)}


def _clock_of(told: Incident) -> int:
    """Where it began. Failures with no cause on record have only their timeline."""
    return told.first_cause.clock if told.first_cause else told.timeline[-1].clock


def _loss(loss: JobLoss) -> Json:
    names = ("job", "gpu_hours", "last_safe_save", "unsafe_saves", "steps_since")
    return {name: getattr(loss, name) for name in names}


def _micros(time: datetime | None) -> int | None:
    return None if time is None else to_micros(time)


def _clipped(text: str) -> str:
    return text if len(text) <= _TEXT_MAX else f"{text[:_TEXT_MAX]}\N{HORIZONTAL ELLIPSIS}"
