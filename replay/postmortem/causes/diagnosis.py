"""Finds the causes of one problem, and puts them in order.

What its own output says, and what its events cite, comes first. Every other suspect that touched
what the job depended on is put to the rules, and one that passes brings in its root: the Xid behind
a drain, the switch behind a link. Roots are ranked by `Rank`, and the rest of what was seen is
either a symptom of one of them or is set aside with the reason.
"""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import FAILURES
from fabriclog.replay.cluster.records import EventRow
from fabriclog.replay.postmortem.answers import Verdict
from fabriclog.replay.postmortem.causes.candidate import STOPS_A_HOST, Candidate, find_candidates
from fabriclog.replay.postmortem.causes.chain import Chain
from fabriclog.replay.postmortem.causes.dependencies import Dependencies, Reliance
from fabriclog.replay.postmortem.causes.own_account import OwnAccount
from fabriclog.replay.postmortem.causes.problem import Problem
from fabriclog.replay.postmortem.causes.rules import lateness_allowed, objection
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import Suspect

# These pass a cause on, and are none themselves.
_MESSENGERS = (
    *("source.", "round.", "job.", "kv.written", "kv.read", "link.", "resource.declared"),
    "fault.cleared",
)
REPORTS = (Harm.TIMEOUT, Harm.JOB_ERROR, Harm.NOTICE)
"""What programs say as they fail, which may be only the echo of a cause."""

_OWN_VERDICTS: dict[str, Verdict | None] = {
    "failed": "unknown",
    "node_failed": "hardware",
    "out_of_memory": "software",
    "preempted": "preempted",
    "time_limit": "time_limit",
    "cancelled": "cancelled",
}
_TOLD_VERDICTS: dict[str | None, Verdict] = {
    "time_limit": "time_limit",
    "preempted": "preempted",
    **dict.fromkeys(("cancelled", "requeued"), "cancelled"),
    # Hardware and software can each do these.
    **dict.fromkeys(
        ("killed", "cuda_error", "never_finished", "no_dump", "unreachable", "straggler"), "unknown"
    ),
}


class Strength(IntEnum):
    """How well a suspect that passed the rules explains the problem. Lower is better."""

    SURE = 0
    LIKELY = 1
    POSSIBLE = 2
    ONLY_SLOWS = 3


class Rank(NamedTuple):
    """The order of causes that nothing cites. Lowest first."""

    strength: Strength
    is_late: bool
    """It is dated after the end, and so needs a wrong clock."""

    is_stale: bool
    """It fits the time of the end less well, or had passed by then."""

    turn: tuple[bool, int, str]


class Diagnosis:
    """The causes of one problem."""

    def __init__(self, index: SuspectIndex, problem: Problem) -> None:
        self._index, self.cluster, self.problem = index, index.cluster, problem
        cited = (cause for _, cause in problem.citations)
        self.chain = Chain(self.cluster.records, cited, self._is_before_it)
        self.cited = dict(self._cited_suspects())
        self.account = OwnAccount(index, problem)
        self.reasons = {each: self.account.reason(each) for each in self.account.shown}
        self.objections = dict(self.account.set_aside)
        self.roots = self._rank(self._judge())
        """The causes that nothing else explains, the best first."""

    @property
    def first(self) -> Suspect | None:
        return self.roots[0] if self.roots else None

    @cached_property
    def dependencies(self) -> Dependencies:
        claims = [*self.problem.claims, *self.account.host_claims()]
        return Dependencies(self.cluster, replace(self.problem, claims=claims))

    @property
    def culprit(self) -> Suspect | None:
        """The first cause that is a fault or a finding. A cited note or decision may be its result."""
        return next((each for each in self.roots if not each.is_bare_event), self.first)

    @property
    def is_failure(self) -> bool:
        """Whether the job lost work: it failed, or was ended when it could no longer work."""
        if self.problem.outcome in ("running", "succeeded"):
            return False
        culprit = self.culprit
        if any(each.root is culprit for each in self.account.harmless):
            return self.problem.outcome in FAILURES
        is_forced = culprit is not None and (
            culprit.fault is not None or culprit.harm in STOPS_A_HOST
        )
        return self.problem.outcome in FAILURES or is_forced

    @property
    def verdict(self) -> Verdict | None:
        problem, culprit = self.problem, self.culprit
        own = _OWN_VERDICTS.get(problem.outcome)
        if problem.job is None:
            return None
        if culprit is None or culprit.harm == Harm.TIMEOUT:
            return own
        if own not in (None, "unknown") and not self.is_failure:
            return own
        if culprit.account and own in ("hardware", "software"):
            # The scheduler knows what killed a rank, where the output shows only that it died.
            return (
                own
                if own == "hardware" or verdict_of(culprit) == "unknown"
                else verdict_of(culprit)
            )
        if culprit.is_bare_event:
            return (
                "cancelled"
                if culprit.kind == "operator.acted" and own in (None, "unknown")
                else own
            )
        return verdict_of(culprit)

    @property
    def stopped_at(self) -> int | None:
        """When the culprit stopped the job's work. A leak or a torn save lets it work to its end."""
        if (culprit := self.culprit) is None or (culprit.finding and not culprit.finding.faults):
            return None
        root = culprit.root
        struck = (
            self.candidates[each].time if each in self.candidates else each.time
            for each in (*self.cited, *self.reasons)
            if each.root is root
        )
        first = min((time for time in struck if time is not None), default=root.time)
        # A part that has been broken for long stops a job only when it strikes again.
        if first is None or root.time is None or first - root.time > self._index.windows.hang:
            return first
        return first if root.harm == Harm.JOB_ERROR else min(first, root.time)

    @property
    def waited_for_peers(self) -> bool:
        """Whether it failed of another pod's fault, which shows that they work as one."""
        candidate = self.candidates.get(self.culprit) if self.culprit else None
        return candidate is not None and candidate.dependency.reliance == Reliance.PEER

    @property
    def dead_part(self) -> Suspect | None:
        """A fatal fault of what it surely held, still open at the end, and too old to be the cause."""
        return next(
            (
                suspect
                for suspect, candidate in self.candidates.items()
                if suspect.fault
                and suspect.harm == Harm.FATAL
                and candidate.is_sure
                and (candidate.gap or 0) > 0
                and not candidate.predates
                and self._index.context.repairs.is_open(suspect.fault, self.problem.high)
            ),
            None,
        )

    @cached_property
    def event(self) -> str | None:
        """The event that is explained. Of several releases, it is the one that cites the most."""
        for suspect in (*self.roots, *self.cited):
            for release, cause in self.problem.citations if suspect in self.cited else ():
                if self.cited[suspect] in self.chain.reach([cause]):
                    return release
        return self.problem.event

    @cached_property
    def causal_past(self) -> set[str]:
        """What the explained event itself leads back to. Only that is known to have come before it."""
        return self.chain.reach(cause for own, cause in self.problem.citations if own == self.event)

    @cached_property
    def symptoms(self) -> dict[Suspect, Suspect]:
        """What followed from a cause, each with the cause or the symptom that explains it."""
        roots, found = set(self.roots), {}
        known = {root.root: root for root in reversed(self.roots)}
        told = {*self.cited, *self.account.shown} - self.account.set_aside.keys()
        others = sorted(
            {*told, *self.candidates} - roots - self.account.shown.keys(), key=lambda s: s.turn
        )
        for suspect in (*others, *(each for each in self.account.shown if each not in roots)):
            if suspect.root in known and not self._is_later_harm(suspect):
                found[suspect] = known[suspect.root]
            elif self.first and (suspect in told or self._is_peers_report(suspect)):
                found[suspect] = self.first
        faults = {each.event: each for each in (*self.roots, *found)}
        for suspect in self.candidates:
            made_of = suspect.finding.faults if suspect.finding and suspect not in roots else ()
            if part := next((faults[event] for event in made_of if event in faults), None):
                found.setdefault(suspect, found.get(part, part))
        return found

    @cached_property
    def candidates(self) -> dict[Suspect, Candidate]:
        """The suspects that touched what the job depended on, but for those of its own doing."""
        if not self._index.suspects:
            return {}
        found = find_candidates(self._index, self.problem, self.dependencies)
        return {each.suspect: each for each in found if not self._came_of_the_job(each.suspect)}

    def _judge(self) -> dict[Suspect, Rank]:
        """Put each candidate to the rules. Gives the roots of those that pass."""
        ranks: dict[Suspect, Rank] = {}
        asked = self.problem.fault
        if asked and (asked.is_hardware_severity or asked.account):
            # Hardware fails by what it follows from, whatever else was wrong around it.
            root = self._index.of_fault(asked).root
            self.reasons[root] = "the fault followed from it"
            return (
                {} if root.fault is asked else {root: Rank(Strength.SURE, False, False, root.turn)}
            )
        for suspect, candidate in self.candidates.items():
            if reason := self.account.objection(suspect) or objection(candidate):
                self.objections[suspect] = reason
                continue
            self.reasons[suspect] = candidate.dependency.reason
            root, rank = suspect.root, _rank_of(candidate)
            ranks[root] = min(ranks.get(root, rank), rank)
        return ranks

    def _rank(self, ranks: dict[Suspect, Rank]) -> list[Suspect]:
        inferred = sorted(ranks, key=ranks.__getitem__)
        if not any(each.root.is_hardware for each in (*inferred, *self.account.culprits)):
            inferred = [*self._failed_node(), *self._preemption(), *inferred]
        named = [each for each in self.cited if not each.account]
        cited = [each for each in named if not self._is_cited_symptom(each, inferred)]
        cited.sort(key=lambda each: (each.harm == Harm.TIMEOUT, not each.is_hardware, each.turn))
        behind = [each.root for each in named if each.root not in self.cited]
        is_told = bool(behind) or any(not each.is_bare_event for each in cited)
        is_told |= self.account.is_settled
        if inferred and (is_told or inferred[0] in ranks):
            best = (Strength.SURE, False) if is_told else ranks[inferred[0]][:2]
            best = min(best, (Strength.LIKELY, False)) if self.account.culprits else best
            inferred = [each for each in inferred if not self._is_outdone(each, ranks, best)]
        roots = list(dict.fromkeys((*cited, *behind, *inferred)))
        hardware = [each for each in roots if each.is_hardware and each.harm != Harm.SLOWS]
        return self.account.ranked_with(roots, hardware)

    def _is_outdone(
        self, root: Suspect, ranks: dict[Suspect, Rank], best: tuple[Strength, bool]
    ) -> bool:
        """Whether a root gives way to a stronger one.

        Where times can tell, a weaker cause beside a stronger one is only a coincidence.
        """
        is_timed = root.time is not None and self.problem.time is not None
        if root not in ranks or not is_timed or self.problem.outcome in ("running", "succeeded"):
            return False
        if ranks[root][:2] <= best or root in self.cited or root.harm == Harm.BREAKS:
            return False
        self.objections[root] = "another cause explains the end better"
        return True

    def _failed_node(self) -> Iterator[Suspect]:
        """The host that the scheduler's word alone shows to have failed.

        A scheduler that says that a node failed may also say which, or leave no doubt.
        """
        ending = self.problem.ending
        if ending is None or ending.outcome != "node_failed":
            return
        hosts = [ending.failed_node] if ending.failed_node else sorted(self.dependencies.hosts)
        is_explained = any(each.harm == Harm.HOST_DOWN for each in self.reasons) or any(
            each.harm != Harm.TIMEOUT and not each.account for each in self.cited
        )
        if len(hosts) == 1 and not is_explained:
            host = self.cluster.topology(ending.clock).resolve(hosts[0])
            release = self.cluster.records.fetch([ending.event])[ending.event]
            suspect = self._index.of_failed_node(host, release)
            self.reasons[suspect] = "the job ran on this host"
            yield suspect

    def _preemption(self) -> Iterator[Suspect]:
        """The scheduler's own word on whom it made room for."""
        ending = self.problem.ending
        if ending and (event := self.cluster.jobs.preemption(ending)):
            record = self.cluster.records.fetch([event])[event]
            suspect = self._index.of_event(record)
            suspect.summary = record.text
            self.reasons[suspect] = "the scheduler says so"
            yield suspect

    def _cited_suspects(self) -> Iterator[tuple[Suspect, str]]:
        direct = {cause for _, cause in self.problem.citations}
        for record in sorted(self.chain.events.values(), key=lambda each: -each.clock):
            if self._is_own(record) or record.type.startswith(_MESSENGERS):
                continue
            suspect = self._index.of_event(record)
            # What was over before the job began is history, unless it is cited by name.
            if record.id in direct or not suspect.ended <= self.problem.low < self.problem.high:
                yield suspect, record.id

    def _is_cited_symptom(self, suspect: Suspect, inferred: list[Suspect]) -> bool:
        """Whether something cited gives way: to what it cites, or as a mere report to its cause."""
        parent = suspect.follows
        while parent is not None and parent not in self.cited:
            parent = parent.follows
        if parent is not None and (suspect.harm in REPORTS or parent.turn < suspect.turn):
            return True
        if suspect.harm == Harm.TIMEOUT:
            others = any(each.harm != Harm.TIMEOUT for each in self.cited)
            return others or (suspect.fault is not None and bool(inferred or suspect.follows))
        if (
            suspect.harm == Harm.JOB_ERROR
            and suspect.fault
            and not suspect.fault.is_hardware_severity
        ):
            is_provoked = any(each.harm == Harm.BREAKS for each in self.reasons)
            return is_provoked or suspect.root.harm == Harm.FATAL
        return False

    def _is_before_it(self, record: EventRow) -> bool:
        """Why a job was started, as after an earlier failure, is not why it ended."""
        problem = self.problem
        is_start = record.type in ("allocation.granted", "allocation.requested")
        is_own_past = is_start or (record.inferred and record.type == "job.progressed")
        is_history = record.clock < problem.low < problem.high and record.type != "fault.raised"
        return is_history or (is_own_past and self._is_own(record))

    def _is_own(self, record: EventRow) -> bool:
        names = self._names
        return record.job in names or (
            record.type.startswith("allocation.") and record.name in names
        )

    @cached_property
    def _names(self) -> set[str]:
        return self.problem.names

    def _came_of_the_job(self, suspect: Suspect) -> bool:
        """Whether a fault cites the job's own events, and so is its doing or came after its end."""
        fault = suspect.fault
        if fault is None or not fault.causes or fault.began < fault.clock or suspect in self.cited:
            return False
        cited = self.cluster.records.fetch(fault.causes).values()
        return self.problem.fault is None and any(
            self._is_own(record) and fault.is_hardware_severity for record in cited
        )

    def _is_peers_report(self, suspect: Suspect) -> bool:
        """Whether a worker's error came between the first cause and the end, as its peers' do."""
        first, candidate = self.first, self.candidates.get(suspect)
        if first is None or candidate is None or suspect.finding or suspect.harm not in REPORTS:
            return False
        if first.harm == Harm.SLOWS or candidate.is_another_jobs:
            return False
        if candidate.gap is None or first.time is None or suspect.time is None:
            return (suspect.began >= first.began or not first.order_known) and self.is_near(suspect)
        skew = self._index.windows.skew
        is_at_the_end = -skew <= candidate.gap <= self._index.windows.crash
        return suspect.time >= first.time - skew and (is_at_the_end or suspect.harm == Harm.TIMEOUT)

    def _is_later_harm(self, suspect: Suspect) -> bool:
        """Whether it is of the same incident, but came after the end and is no drain or the like."""
        is_state = suspect.harm in (Harm.HOST_DOWN, Harm.HEALTH_CHECK, Harm.DRAIN)
        return suspect not in self.cited and not is_state and not self.is_near(suspect)

    def is_near(self, suspect: Suspect) -> bool:
        """Whether it came before the end, or so soon after that a reader would want to know."""
        candidate = self.candidates.get(suspect)
        if candidate is None or candidate.gap is None:
            return suspect.began <= self.problem.high
        return -candidate.gap <= max(lateness_allowed(candidate), 0)


def verdict_of(suspect: Suspect) -> Verdict:
    """Whose fault a cause is."""
    if suspect.account and suspect.code in _TOLD_VERDICTS:
        return _TOLD_VERDICTS[suspect.code]
    if suspect.is_hardware or (suspect.harm == Harm.DRAIN and suspect.fault is not None):
        return "hardware"
    return "unknown" if suspect.is_bare_event or suspect.harm == Harm.TIMEOUT else "software"


def _rank_of(candidate: Candidate) -> Rank:
    suspect, gap = candidate.suspect, candidate.gap
    if candidate.is_sure:
        strength = Strength.SURE
        is_stale = (
            not candidate.fits_closely if gap is None else gap > candidate.index.windows.timeout
        )
    else:
        is_weak = candidate.is_slight or suspect.harm == Harm.HEALTH_CHECK or candidate.predates
        strength = Strength.POSSIBLE if is_weak and not candidate.is_condition else Strength.LIKELY
        strength = Strength.ONLY_SLOWS if suspect.harm == Harm.SLOWS else strength
        is_stale = not (candidate.fits_closely or candidate.is_condition)
    return Rank(strength, candidate.is_late, is_stale, suspect.root.turn)
