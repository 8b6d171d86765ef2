"""Diagnoses every failed attempt of a cut, and gathers them under their root causes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from fabriclog.replay.cluster.harm import HARDWARE, STATES, Harm
from fabriclog.replay.cluster.jobs import FAILURES, Ending
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.thresholds import Config
from fabriclog.replay.postmortem.answers import Verdict
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis, verdict_of
from fabriclog.replay.postmortem.causes.problem import find_problem, of_ending, of_running_job
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex, index_suspects
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.replay.postmortem.losses import USUAL_SAVE_INTERVAL, Loss
from fabriclog.replay.subjects import Subject
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import MINUTE

_DRIVERS = ("xid", "sxid", "pcie", "cxl")
_GRAVE = (Harm.FATAL, Harm.HOST_DOWN, Harm.HEALTH_CHECK, Harm.LINK_DOWN, Harm.FILESYSTEM)


class Failure(NamedTuple):
    """A failed attempt, or a failed replica, with its cause and its cost."""

    ending: Ending
    verdict: Verdict
    cause: Suspect | None
    loss: Loss

    @property
    def label(self) -> str | None:
        """The sort of its root cause, such as xid 79."""
        return self.cause.root.label if self.cause else None


@dataclass(eq=False)
class Outage:
    """A root cause with the jobs that it hit. `Incident` is how it is shown."""

    root: Suspect
    twins: list[Suspect] = field(default_factory=list)
    """Faults like it that hit the same job at the same time, with no known common cause."""

    failures: list[Failure] = field(default_factory=list)
    diagnoses: list[Diagnosis] = field(default_factory=list)
    """Those of the jobs that it hit, also where they still run."""

    @property
    def gpu_hours(self) -> float:
        return sum(failure.loss.gpu_hours for failure in self.failures)

    @property
    def verdict(self) -> Verdict:
        return self.failures[0].verdict if self.failures else verdict_of(self.root)


def outages_of(
    context: Context, config: Config = None, save_interval: int = USUAL_SAVE_INTERVAL
) -> "Outages":
    """The outages of a cut, found once for each set of thresholds."""
    index = index_suspects(context, config)
    return context.once((index, save_interval), lambda: Outages(index, save_interval))


class Outages:
    """All the failures and outages of a cut. Each failure is in one outage at most."""

    def __init__(self, index: SuspectIndex, save_interval: int) -> None:
        self.index = index
        self.failures: list[Failure] = []
        self._by_root: dict[Suspect, Outage] = {}
        for diagnosis in self._diagnose_endings():
            ending, cause = diagnosis.problem.ending, _true_cause(diagnosis)
            assert ending is not None
            loss = Loss(index, diagnosis, cause and cause.root, save_interval)
            failure = Failure(ending, diagnosis.verdict or "unknown", cause, loss)
            self.failures.append(failure)
            if cause:
                outage = self._outage(cause.root)
                outage.failures.append(failure)
                outage.diagnoses.append(diagnosis)
        self._twins = self._gather_twins()

    @cached_property
    def all(self) -> list[Outage]:
        """Those that hit a job or are grave in themselves, in order."""
        self._add_running_jobs()
        self._add_own_accounts()
        for suspect in self._roots():
            if self._is_grave(suspect):
                self._outage(suspect)
        return sorted(self._by_root.values(), key=lambda each: (each.root.clock, each.root.event))

    @cached_property
    def minor(self) -> list[Outage]:
        """The other hardware faults, which hit no job: wear, glitches, flaps and drains."""
        listed = {outage.root for outage in self.all}
        rest = (
            s for s in self._roots() if s not in listed and s.fault and s.fault.is_hardware_severity
        )
        return [Outage(suspect) for suspect in rest if not suspect.account]

    @cached_property
    def hardware_failures(self) -> list[Suspect]:
        """The roots of the incidents in which hardware failed. Failure rates count these."""
        return [
            root
            for outage in self.all
            for root in (outage.root, *outage.twins)
            # A client that lost its file server has not failed.
            if (root.harm in HARDWARE and not (root.harm == Harm.FILESYSTEM and root.host))
            or (root.finding and root.is_hardware and outage.failures)
        ]

    def family(self, outage: Outage) -> list[Suspect]:
        """An outage's roots, and all that followed from them."""
        roots = [outage.root, *outage.twins]
        return [*roots, *(each for root in roots for each in self.index.followers.get(root, ()))]

    def is_open(self, outage: Outage) -> bool:
        """Whether something that it broke is still broken, or out of service."""
        return any(map(self.is_unmended, self.family(outage)))

    def is_unmended(self, suspect: Suspect) -> bool:
        if suspect.finding:
            return suspect.ended == CLOCK_LIMIT and not suspect.finding.faults
        fault = suspect.fault
        # A driver's error that the part outlives is over as it happens, though no event says so.
        if fault is None or (
            fault.inferred and suspect.harm == Harm.GLITCH and fault.kind in _DRIVERS
        ):
            return False
        is_physical = suspect.is_hardware or suspect.harm in STATES
        return is_physical and self.index.context.repairs.is_open(fault)

    def _diagnose_endings(self) -> Iterator[Diagnosis]:
        index, cluster = self.index, self.index.cluster
        endings = cluster.jobs.all_endings
        # One query for all that is cited, in place of one for each ending.
        cited = cluster.records.fetch(cause for each in endings for _, cause in each.citations)
        cluster.records.fetch(cause for record in cited.values() for cause in record.causes)
        cluster.records.fetch(each.event for each in endings if each.outcome == "node_failed")
        for ending in endings:
            if ending.outcome in FAILURES or index.suspects:
                diagnosis = Diagnosis(index, of_ending(cluster, ending))
                if diagnosis.is_failure:
                    yield diagnosis

    def _add_running_jobs(self) -> None:
        for job in self.index.cluster.jobs.running if self.index.suspects else ():
            diagnosis = Diagnosis(self.index, of_running_job(self.index, job))
            if (cause := diagnosis.culprit) and (
                cause.root in self._by_root or self._is_grave(cause.root)
            ):
                outage = self._twins.get(cause.root) or self._outage(cause.root)
                outage.diagnoses.append(diagnosis)

    def _add_own_accounts(self) -> None:
        """What jobs' own output tells of, though they did not fail: a time limit, a straggler."""
        for job in list(self.index.told):
            diagnosis = Diagnosis(self.index, find_problem(self.index, Subject("job", job)))
            cause = diagnosis.culprit if diagnosis.account.shown else None
            if cause and cause.root not in self._by_root and cause.root not in self._twins:
                self._outage(cause.root).diagnoses.append(diagnosis)

    def _gather_twins(self) -> dict[Suspect, Outage]:
        twins: dict[Suspect, Outage] = {}
        for outage in self._by_root.values():
            root = outage.root
            for other in (each for diagnosis in outage.diagnoses for each in diagnosis.roots):
                is_together = abs((other.time or 0) - (root.time or 0)) <= self.index.windows.skew
                is_free = (
                    other.follows is None and other not in self._by_root and other not in twins
                )
                if is_free and is_together and other.signature == root.signature:
                    twins[other] = outage
                    outage.twins.append(other)
        return twins

    def _roots(self) -> Iterator[Suspect]:
        symptoms = {s for o in self._by_root.values() for d in o.diagnoses for s in d.symptoms}
        for suspect in self.index.suspects:
            if suspect.follows is None and suspect not in self._twins and suspect not in symptoms:
                yield suspect

    def _is_grave(self, suspect: Suspect) -> bool:
        """Whether it is an incident even if it hit no job."""
        is_brief = suspect.harm == Harm.LINK_DOWN and (suspect.lasted or MINUTE) < MINUTE
        if is_brief or suspect.is_ridden_out or suspect.account:
            return False
        if suspect.detector:
            return suspect.detector.is_incident
        if suspect.fault and self.index.cluster.faults.is_off_the_fabric(suspect.fault):
            return False
        followers = self.index.followers.get(suspect, ())
        return any(each.harm in _GRAVE for each in (suspect, *followers))

    def _outage(self, root: Suspect) -> Outage:
        if root not in self._by_root:
            self._by_root[root] = Outage(root)
        return self._by_root[root]


def _true_cause(diagnosis: Diagnosis) -> Suspect | None:
    """The cause of a failure. What only slowed the job is none, and nor is another job's grant."""
    first = diagnosis.culprit
    if first is None or (first.harm == Harm.SLOWS and first.finding):
        return None
    return None if diagnosis.verdict == "preempted" else first
