"""Collects the suspects of some trouble: what it cites, then what was wrong with what it needed."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Inquiry
from fabriclog.replay.cluster.records import Record
from fabriclog.replay.detectors.case import Case, Finding
from fabriclog.replay.detectors.running import detect
from fabriclog.replay.detectors.samples import excursions
from fabriclog.replay.detectors.thresholds import Thresholds
from fabriclog.replay.postmortem.chain import Chain
from fabriclog.replay.postmortem.reliance import Reliance
from fabriclog.replay.postmortem.suspects import (
    Force,
    Suspect,
    date_findings,
    of_event,
    of_fault,
    of_finding,
)
from fabriclog.replay.postmortem.trouble import Trouble

_EVENTS_READ_UNASKED = 1_500_000
_MOMENTARY = ("overcommit", "stale_leader")
_ABOUT_RESOURCES = ("pool_pressure", "degraded", "pause_storm", "link_flap", "overcommit")
_ABOUT_HOLDERS = ("pool_leak", "unreachable_peers", "stale_leader", "torn_save")
_ABOUT_READS = ("stale_read", "read_after_evict", "unauthorized_read", "bulk_read")
# These pass a cause on, and are none themselves.
_MESSENGERS = ("source.", "round.", "job.", "kv.written", "kv.read", "link.", "resource.declared")


class Gathering:
    def __init__(
        self, inquiry: Inquiry, trouble: Trouble, thresholds: Thresholds, *, deep: bool = False
    ) -> None:
        self.has_skipped_reads = False
        self._deep = deep
        self._inquiry, self._trouble = inquiry, trouble
        self.layout = inquiry.layout(trouble.low, trouble.high, hindsight=True)
        self.reliance = Reliance(inquiry, self.layout, trouble.claims)
        self._case = Case(inquiry, thresholds, self.reliance.names)
        self.chain = Chain(inquiry.records, trouble)

    @cached_property
    def suspects(self) -> list[Suspect]:
        found = list(self._cited())
        found += self._open_faults({each.fault for each in found})
        found += self._findings(found, "shared_domain_failure", *_ABOUT_RESOURCES, *_ABOUT_HOLDERS)
        if any(each.kind == "torn_save" for each in found):
            writers = {each.resource for each in found if each.kind == "torn_save"}
            found += [
                of_finding(skew, "it wrote a shard that is out of line")
                for skew in detect(self._case, "clock_skew")
                if skew.subject in writers
            ]
        # These read the KV stream or every source, which an outage with a plain cause can skip.
        if all(each.force > Force.BREAKS for each in found):
            found += self._stragglers()
            size = self._inquiry.snapshot.value("SELECT sum(events) FROM store.frontier") or 0
            self.has_skipped_reads = size > _EVENTS_READ_UNASKED and not self._deep
            found += [] if self.has_skipped_reads else self._findings(found, *_ABOUT_READS)
        is_open = all(each.force > Force.BREAKS for each in found) and not self.has_skipped_reads
        if is_open and self._trouble.event:
            found += self._findings(found, "silent_source")
        date_findings(found, self._inquiry.records)
        return found

    def _cited(self) -> Iterator[Suspect]:
        trouble = self._trouble
        if trouble.event is None:
            return
        self.chain.follow(trouble.event.causes)
        resolve = self.layout.topology.resolve
        for record in list(self.chain.events.values()):
            is_direct = record.id in trouble.event.causes
            reason = "it is cited as a cause" if is_direct else "a chain of causes leads to it"
            if fault := self._raised_by(record):
                if fault.ended <= trouble.low < trouble.high:
                    continue
                suspect = of_fault(fault, reason, is_cited=True)
            elif self.chain.is_own(record) or record.type.startswith((*_MESSENGERS, "fault.")):
                continue
            else:
                suspect = of_event(record, record.resource and resolve(record.resource), reason)
            suspect.cites = self.chain.ancestry(record.causes)
            yield suspect

    def _open_faults(self, known: set[Fault | None]) -> list[Suspect]:
        trouble, reliance = self._trouble, self.reliance
        tied = [
            (fault, tie)
            for fault in self._inquiry.faults.all
            if fault not in known
            and fault.overlaps(trouble.low, trouble.high)
            and (tie := reliance.tie(fault.resource, fault.began, fault.ended))
        ]
        self.chain.follow(cause for fault, _ in tied for cause in fault.causes)
        suspects = []
        for fault, tie in tied:
            cites = self.chain.ancestry(fault.causes)
            if fault is trouble.fault or self._is_consequence(fault, cites):
                continue
            is_needed = not tie.is_path or (fault.severity == "fatal" and reliance.is_cut_by(fault))
            # One host that still has a path has lost nothing that it used.
            if (
                tie.is_path
                and not is_needed
                and fault.severity == "fatal"
                and len(reliance.units) < 2
            ):
                continue
            reason = tie.reason + (", which had no other" if tie.is_path and is_needed else "")
            suspects.append(suspect := of_fault(fault, reason, is_needed=is_needed))
            suspect.cites = cites
        # What those faults cite in turn is further upstream.
        seen = known | {suspect.fault for suspect in suspects} | {trouble.fault}
        for event in sorted({event for suspect in suspects for event in suspect.cites}):
            upstream = self._raised_by(self.chain.events[event])
            if upstream not in seen and upstream and upstream.ended > trouble.low:
                seen.add(upstream)
                suspects.append(suspect := of_fault(upstream, "a fault of what it held cites this"))
                suspect.cites = self.chain.ancestry(upstream.causes)
        return suspects

    def _findings(self, others: list[Suspect], *kinds: str) -> list[Suspect]:
        return [
            of_finding(finding, reason)
            for finding in detect(self._case, *kinds)
            if self._is_timely(finding, others) and (reason := self._tie(finding))
        ]

    def _is_timely(self, finding: Finding, others: list[Suspect]) -> bool:
        # A torn save does its harm when a later attempt starts from it.
        is_stopped = any(each.force == Force.STOPS for each in others)
        if finding.kind == "torn_save" and is_stopped and finding.clock >= self._trouble.low:
            return False
        # With no member of its own among them, the others must have failed by then.
        if finding.kind == "shared_domain_failure" and not any(
            each.fault and each.resource in finding.related for each in others
        ):
            members = (self._inquiry.faults.by_event[event] for event in finding.events)
            failed = sum(
                f.began <= self._trouble.high and f.resource in finding.related for f in members
            )
            if failed < min(self._case.thresholds[finding.kind]["members"], len(finding.events)):
                return False
        ended = finding.clock if finding.kind in _MOMENTARY else finding.ended
        return finding.clock <= self._trouble.high and ended >= self._trouble.low

    def _tie(self, finding: Finding) -> str | None:
        trouble = self._trouble
        is_about_it = finding.subject in trouble.names and finding.kind in _ABOUT_HOLDERS
        if is_about_it or (trouble.event and trouble.event.id == finding.events[-1]):
            return "it concerns this directly"
        for name in self._places_of(finding):
            if tie := self.reliance.tie(name, finding.clock, finding.ended + 1):
                is_own = name == (finding.resource or finding.subject)
                return tie.reason if is_own else f"it concerns {name}, which was in use"
        return None

    def _places_of(self, finding: Finding) -> Iterable[str]:
        """The resources whose users a finding concerns."""
        match finding.kind:
            case "torn_save" | "unreachable_peers":
                return ()
            case "pool_leak":
                return [finding.resource or ""]
            case "stale_leader":
                return finding.related
            case "stale_read" | "read_after_evict" | "shared_domain_failure":
                return [finding.subject]
        return finding.subject, *finding.related

    def _stragglers(self) -> list[Suspect]:
        """A slow fabric slows every rank's step. Where only a few slow down, it is they."""
        trouble = self._trouble
        slow = [
            Finding("straggler", e.resource, e.summary, "inferred", e.events, e.clock, e.to_clock)
            for e in excursions(self._case, ["step_ms"])
            if e.clock <= trouble.high and (e.to_clock or trouble.high) >= trouble.low
        ]
        sampled = self._case.rows("sampled", {"gauges": ["step_ms"]}) if slow else []
        if 2 * len({each.subject for each in slow}) > len(sampled):
            return []
        return [of_finding(each, "its steps slowed, and most others' did not") for each in slow]

    def _is_consequence(self, fault: Fault, cites: set[str]) -> bool:
        """A fault found late may cite what revealed it. Its `since` says when it began."""
        trouble = self._trouble
        if fault.began < fault.clock:
            return False
        is_after = trouble.event is not None and trouble.event.id in cites
        is_asked_about = trouble.fault is not None
        return is_after or (
            not is_asked_about and any(self.chain.is_own(self.chain.events[e]) for e in cites)
        )

    def _raised_by(self, record: Record) -> Fault | None:
        return self._inquiry.faults.raised_by(record.id) if record.type == "fault.raised" else None
