"""Writes outages up as incidents: their causes, timelines, impacts and losses."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.phrases import distinct, some
from fabriclog.replay.postmortem.advice import is_unconnected, unconnected_note
from fabriclog.replay.postmortem.answers import Cause, Entry, Impact, Incident
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.lines import cause_lines
from fabriclog.replay.postmortem.causes.problem import find_problem
from fabriclog.replay.postmortem.causes.suspects import (
    Suspect,
    fold_alike,
    named,
    to_cause,
    to_entry,
)
from fabriclog.replay.postmortem.impact import Removal, impacts
from fabriclog.replay.postmortem.losses import RECORDED_TIMES, Loss
from fabriclog.replay.postmortem.outages import Outage, Outages
from fabriclog.replay.postmortem.timeline import Selection, timelines
from fabriclog.replay.subjects import Subject
from fabriclog.schemas.ids import CLOCK_LIMIT

_SILENT_SHOWN = 5


def blank_incident(outages: Outages) -> Incident:
    """An incident with no cause, which says how complete the record is."""
    index, context = outages.index, outages.index.context
    silent = [
        s.resource or ""
        for s in index.findings
        if s.kind == "silent_source" and s.ended == CLOCK_LIMIT
    ]
    silence = f"silent, so nothing is known of them since: {some(sorted(silent), _SILENT_SHOWN)}"
    return Incident(
        position=str(context.position),
        around=None,
        complete=context.coverage.complete,
        coverage=(*context.coverage.notes, *([silence] if silent else [])),
    )


def write_up(outages: Outages, chosen: Sequence[Outage]) -> list[Incident]:
    """The incident of each outage. Their timelines and impacts take one query each in all."""
    context, blank = outages.index.context, blank_incident(outages)
    drafts = [_WriteUp(outages, outage) for outage in chosen]
    removals = {draft: removal for draft in drafts if (removal := draft.removal())}
    found = dict(zip(removals, impacts(context, list(removals.values())), strict=True))
    lines = timelines(context, [draft.selection() for draft in drafts])
    return [
        draft.incident(blank, found.get(draft), entries)
        for draft, entries in zip(drafts, lines, strict=True)
    ]


class _WriteUp:
    """One outage on its way to being an incident."""

    def __init__(self, outages: Outages, outage: Outage) -> None:
        self._outages, self._outage, self._root = outages, outage, outage.root
        self._index, self._cluster = outages.index, outages.index.cluster
        self._family = outages.family(outage)
        own = set(self._family)
        # Its victims' other workers time out and are torn down, wherever they run.
        self._reports = list(
            dict.fromkeys(
                symptom
                for diagnosis in outage.diagnoses
                for symptom, parent in diagnosis.symptoms.items()
                if symptom not in own and parent in own
            )
        )

    def removal(self) -> Removal | None:
        """What it took away. None where it is about a job, and no resource."""
        root = self._root
        if root.resource is None:
            return None
        if root.finding and root.detector:
            if root.detector.harm == Harm.NOTICE:
                return None
            failing = [root.resource]
            if root.resource not in (touched := list(root.detector.touches(root.finding))):
                failing = touched or ([root.resource] if root.is_hardware else [])
            elif not root.is_hardware and len(touched) > 1:
                failing = touched[1:]
            last = (
                max(self._cluster.faults.by_event[e].clock for e in root.finding.faults)
                if root.finding.faults
                else root.clock
            )
            return Removal(root.resource, failing, clock=last) if failing else None
        if root.kind == "filesystem":
            clients = list(distinct(each.host for each in self._family))
            note = "these are the hosts that lost the server. Their jobs may have run on"
            return Removal(root.resource, clients, clock=root.clock, notes=[note])
        roots = [root, *self._outage.twins]
        faults = [each.fault for each in roots if each.fault]
        # A late report, or a wrong clock, may put the fault after its victims' ends.
        first_end = min((each.ending.clock for each in self._outage.failures), default=root.clock)
        failing = list(distinct(each.resource for each in roots))
        return Removal(root.resource, failing, faults[::-1], clock=min(first_end, root.clock))

    def selection(self) -> Selection:
        root, endings = self._root, [failure.ending for failure in self._outage.failures]
        places = distinct(name for each in self._family for name in (each.resource, each.host))
        low = min([self._began, *(ending.clock for ending in endings)])
        ends = [each.ended for each in self._family if each.ended < CLOCK_LIMIT]
        ends += (ending.to_clock for ending in endings)
        ends += (
            f.ending.restart_clock or 0
            for f in self._outage.failures
            if f.loss.stretches.restart is not None or f.ending.time is None
        )
        high = max([*ends, *(each.clock for each in self._family)]) if ends else CLOCK_LIMIT
        jobs = (
            d.problem.job for d in self._outage.diagnoses if d.is_failure or not self._only_slows
        )
        events = (
            e for s in (*self._family, *self._reports) if not self._is_proof(s) for e in s.events
        )
        return Selection(
            places if root.kind != "filesystem" else (),
            distinct((*jobs, *(ending.restart_job for ending in endings))),
            distinct(events),
            low,
            high,
        )

    def incident(self, blank: Incident, impact: Impact | None, entries: list[Entry]) -> Incident:
        outage, causes = self._outage, self._causes()
        losses = [failure.loss for failure in outage.failures]
        failed = {loss.job.job for loss in losses}
        losses += (
            Loss(self._index, each, self._root)
            for each in outage.diagnoses
            if not each.is_failure and each.problem.job not in failed and not self._only_slows
        )
        losses += self._corrupted(impact, {loss.job.job for loss in losses})
        answers = sorted((loss.answer() for loss in losses), key=lambda x: (-x.gpu_milli, x.job))
        slowed = (each.problem.job or "" for each in outage.diagnoses)
        hours = [each.gpu_hours for each in answers if each.gpu_hours is not None]
        assumed = (each for loss in losses for each in loss.stretches.assumptions)
        timed = (event for loss in losses for event in loss.wrong_times)
        proofs = map(self._entry, fold_alike([s for s in self._family if self._is_proof(s)]))
        return replace(
            blank,
            first_cause=causes[0],
            causes=causes,
            timeline=tuple(sorted([*entries, *proofs], key=lambda entry: entry.clock)),
            impact=impact and self._with_victims(impact),
            losses=tuple(answers),
            gpu_hours_lost=sum(hours) if hours else None,
            gpu_hours_basis=distinct((RECORDED_TIMES, *assumed)) if hours else (),
            next_commands=self._next_commands([*(each.job for each in answers), *slowed], impact),
            notes=(
                *self._cluster.wrong_times.notes((*timed, *(each.event for each in entries))),
                *self._unconnected(impact),
            ),
            event=self._root.event,
            verdict=outage.verdict,
            hosts=tuple(sorted(distinct(each.host for each in self._family))),
            is_open=self._outages.is_open(outage),
        )

    def _unconnected(self, impact: Impact | None) -> list[str]:
        """Say so if no job could be tied to its place."""
        has_jobs = impact is None or impact.jobs or self._outage.diagnoses
        if has_jobs or not is_unconnected(self._outages.index, self._root):
            return []
        return [unconnected_note(self._root.resource or "")]

    @property
    def _only_slows(self) -> bool:
        return all(each.harm == Harm.SLOWS for each in self._family)

    @property
    def _began(self) -> int:
        """The clock of its first harm.

        A clock has been wrong since long before it did harm.
        """
        harmful = (each.began for each in self._family if each.harm != Harm.NOTICE)
        return min(harmful, default=self._root.began)

    def _causes(self) -> tuple[Cause, ...]:
        """Its first cause as its victims' `why` gives it, then its symptoms, then any rivals."""
        root, diagnoses = self._root, self._outage.diagnoses
        if len(diagnoses) == 1 and diagnoses[0].account.shown and diagnoses[0].first is root:
            return self._with_own_account(diagnoses[0])
        head = [root, *self._outage.twins]
        rivals: list[Cause] = []
        firsts = {diagnosis.first for diagnosis in diagnoses}
        if len(firsts) == 1 and all(each and each.root is root for each in firsts):
            first, *others = cause_lines(diagnoses[0])
            lead = diagnoses[0].first or root
            own = {each.event for each in self._family} | {
                e for s in self._family for e in s.events
            }
            rivals = [c for c in others if c.symptom_of is None and own.isdisjoint(c.events)]
        else:
            lead = root
            reason = "all that it hit followed from it" if diagnoses else "it hit no job"
            first = to_cause(self._cluster, head, reason)
        lines = [first]
        if lead is not root:
            lines.append(to_cause(self._cluster, head, f"it led to {named(self._cluster, lead)}"))
        told = {(each.resource, each.signature) for each in (lead, *head)}
        rest = [s for s in (*self._family, *self._reports) if (s.resource, s.signature) not in told]
        twins = self._outage.twins if first.repeats < len(head) and lead is root else []
        lines += (
            to_cause(self._cluster, alike, "it hit the same job") for alike in fold_alike(twins)
        )
        reason = f"it followed from {named(self._cluster, root)}"
        lines += (to_cause(self._cluster, a, reason, symptom_of=root) for a in fold_alike(rest))
        return (*lines, *rivals)

    def _with_own_account(self, diagnosis: Diagnosis) -> tuple[Cause, ...]:
        """The lines of `why`, which has every rank at fault before any victim, and then the rest."""
        told = {*diagnosis.roots, *diagnosis.symptoms}
        rest = fold_alike([each for each in self._family if each not in told])
        reason = f"it followed from {named(self._cluster, self._root)}"
        others = (to_cause(self._cluster, alike, reason, symptom_of=self._root) for alike in rest)
        return (*cause_lines(diagnosis), *others)

    def _with_victims(self, impact: Impact) -> Impact:
        """The impact, with every job that the incident ended.

        A job that it ended was hit, also if it began later or had another path.
        """
        endings = [each.ending for each in self._outage.failures]
        missed = [each for each in endings if not set(each.allocations) & set(impact.allocations)]
        jobs = sorted({*impact.jobs, *(each.job for each in missed)})
        allocations = sorted(
            {*impact.allocations, *(a for each in missed for a in each.allocations)}
        )
        tenants = (self._cluster.jobs.get(each.job).tenant for each in missed)
        # An allocation of ranks holds no GPUs, so its job's are not yet counted.
        counted = () if self._root.account else impact.jobs
        held = {each.job: each.gpu_milli for each in missed if each.job not in counted}
        return replace(
            impact,
            allocations=tuple(allocations),
            jobs=tuple(jobs),
            tenants=tuple(sorted(distinct((*impact.tenants, *tenants)))),
            gpu_milli_held=impact.gpu_milli_held + sum(held.values()),
            degraded_allocations=tuple(sorted(set(impact.degraded_allocations) - set(allocations))),
            degraded_jobs=tuple(sorted(set(impact.degraded_jobs) - set(jobs))),
        )

    def _corrupted(self, impact: Impact | None, counted: set[str]) -> list[Loss]:
        """The jobs that ended well during a silent fault, whose saves may hold its errors."""
        root = self._root
        if impact is None or root.began == root.clock:
            return []
        jobs = (Subject("job", job) for job in impact.jobs if job not in counted)
        problems = (replace(find_problem(self._index, job), ending=None) for job in jobs)
        return [Loss(self._index, Diagnosis(self._index, problem), root) for problem in problems]

    @staticmethod
    def _is_proof(suspect: Suspect) -> bool:
        """Whether it is a finding that no fault's own line tells of."""
        return suspect.finding is not None and not suspect.finding.faults

    def _entry(self, alike: list[Suspect]) -> Entry:
        clock = max(alike[0].began, self._began)
        return replace(to_entry(self._cluster, alike[0]), clock=clock, repeats=len(alike))

    def _next_commands(self, jobs: list[str], impact: Impact | None) -> tuple[str, ...]:
        root = self._root
        is_known = impact is not None and root.kind != "filesystem"
        commands = [["history", root.host or impact.resource]] if impact and is_known else []
        commands += [["why", job] for job in jobs[:1]]
        if root.finding:
            commands.append(["findings", "--kind", root.kind])
        commands.append(["state", "--at", root.event])
        return tuple(shlex.join(["fabriclog", *words]) for words in commands)
