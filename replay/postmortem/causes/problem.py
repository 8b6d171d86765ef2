"""Turns a job, an event or a resource into the stretch of history that has to be explained."""

from dataclasses import dataclass, field, replace

from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.jobs import FAILURES, Ending, Holding, Outcome
from fabriclog.replay.cluster.records import EventRow
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.subjects import Subject
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import DAY


@dataclass(frozen=True)
class Problem:
    """An attempt of a job, up to its end or the cut, or else one moment of some resources.

    Times are microseconds.
    """

    outcome: Outcome
    claims: list[Claim]
    low: int
    high: int
    job: str | None = None
    event: str | None = None
    """What is explained. None for the cut."""

    start: int | None = None
    time: int | None = None
    is_imported: bool = False
    citations: list[list[str]] = field(default_factory=list)
    """Pairs of one of its events and an event that this cites."""

    ending: Ending | None = None
    fault: Fault | None = None
    """The fault that is asked about."""

    @property
    def releases(self) -> list[str]:
        return self.ending.releases if self.ending else []

    @property
    def names(self) -> set[str]:
        """The job and the allocations whose problem it is."""
        return {self.job or "", *(claim.allocation for claim in self.claims)} - {""}


def of_ending(cluster: Cluster, ending: Ending) -> Problem:
    claims = [
        claim
        for allocation in _with_leases(cluster, ending)
        for claim in cluster.claims.of(allocation)
        if claim.from_clock <= ending.to_clock and claim.to_clock > ending.from_clock
    ]
    return Problem(
        ending.outcome,
        claims,
        ending.from_clock,
        ending.to_clock,
        ending.job,
        ending.event,
        ending.from_time,
        ending.time,
        ending.inferred,
        ending.citations,
        ending,
    )


def of_running_job(index: SuspectIndex, job: str) -> Problem:
    """What a job holds at the cut. The replicas that it has lost are troubles of their own."""
    current = [each for each in index.cluster.jobs.holdings(job) if each.outcome == "running"]
    return _of_holdings(index, job, current, "running")


def of_attempt(index: SuspectIndex, job: str, attempt: int) -> Problem:
    """All that a job held in one attempt, with every replica."""
    holdings = [each for each in index.cluster.jobs.holdings(job) if each.attempt == attempt]
    return _of_holdings(index, job, holdings, "running")


def find_problem(index: SuspectIndex, subject: Subject) -> Problem:
    """What a question about a subject asks to have explained."""
    cluster = index.cluster
    match subject.kind:
        case "job name":
            return _of_run(index, cluster.jobs.named(subject.name)[-1].job)
        case "job":
            return _of_job(index, subject.name, [subject.name])
        case "allocation":
            return _of_allocation(index, subject.name, CLOCK_LIMIT)
        case "resource":
            return Problem("running", [_standing_for(subject.name)], CLOCK_LIMIT - 1, CLOCK_LIMIT)
        case "fault":
            bursts = cluster.faults.named(subject.name)
            event = next(each for each in reversed(bursts) if not each.is_repeat).event
        case "event":
            event = subject.name
    return _of_event(index, cluster.records.fetch([event])[event])


def _of_run(index: SuspectIndex, job: str) -> Problem:
    jobs = index.cluster.jobs
    return _of_job(index, job, jobs.of_run(jobs.get(job).run))


def _of_job(index: SuspectIndex, job: str, earlier_jobs: list[str]) -> Problem:
    """A job's last ending. While it runs, that is its latest failure, unless a day has passed."""
    jobs = index.cluster.jobs
    work = [each for each in jobs.holdings(job) if each.attempt is not None]
    if not work:
        return _never_granted(index, job)
    last = max(work, key=lambda each: each.to_clock)
    if last.outcome != "running":
        return _of_holding(index, last)
    endings = [ending for each in earlier_jobs for ending in jobs.endings(each)]
    endings = [e for e in endings if e.outcome in FAILURES or (e.is_whole and e.job == job)]
    latest = max(endings, key=lambda each: each.clock, default=None)
    if latest and (
        latest.time is None or index.cluster.now is None or index.cluster.now - latest.time <= DAY
    ):
        return of_ending(index.cluster, latest)
    return of_running_job(index, job)


def _of_allocation(index: SuspectIndex, allocation: str, clock: int) -> Problem:
    holdings = index.cluster.jobs.holdings_of_allocation(allocation)
    if not (begun := [each for each in holdings if each.from_clock <= clock]):
        return _never_granted(index, allocation)
    return _of_holding(index, begun[-1])


def _of_holding(index: SuspectIndex, holding: Holding) -> Problem:
    jobs = index.cluster.jobs
    for ending in jobs.endings(holding.job):
        if holding.to_event in ending.releases:
            return of_ending(index.cluster, ending)
    if holding.outcome == "resized":
        same = (each for each in jobs.holdings(holding.job) if each.attempt == holding.attempt)
        if (last := max(same, key=lambda each: each.from_clock)).outcome != "resized":
            return _of_holding(index, last)
    together = [holding]
    if holding.outcome == "succeeded":
        together = [each for each in jobs.holdings(holding.job) if each.attempt == holding.attempt]
    problem = _of_holdings(index, holding.job, together, holding.outcome)
    if holding.to_event is None:
        return problem
    return _up_to(problem, index.cluster.records.fetch([holding.to_event])[holding.to_event])


def _of_holdings(
    index: SuspectIndex, job: str, holdings: list[Holding], outcome: Outcome
) -> Problem:
    first = min(holdings, key=lambda each: each.from_clock)
    claims = [
        claim
        for allocation in dict.fromkeys(each.allocation for each in holdings)
        for claim in index.cluster.claims.of(allocation)
        if claim.to_clock > first.from_clock
    ]
    return Problem(
        outcome,
        claims,
        first.from_clock,
        CLOCK_LIMIT,
        job,
        start=first.from_time,
        time=index.cluster.now,
    )


def _never_granted(index: SuspectIndex, name: str) -> Problem:
    query = "SELECT arg_max(to_event, to_clock) FROM queue_history WHERE ? IN (job, allocation)"
    problem = Problem("running", [], 0, CLOCK_LIMIT, name)
    if (withdrawal := index.context.snapshot.value(query, [name])) is None:
        return problem
    record = index.cluster.records.fetch([withdrawal])[withdrawal]
    return replace(_up_to(problem, record), outcome="cancelled")


def _of_event(index: SuspectIndex, record: EventRow) -> Problem:
    cluster = index.cluster
    if record.type == "allocation.released" and record.name:
        problem = _of_allocation(index, record.name, record.clock)
        if problem.ending and record.id in problem.ending.releases:
            return problem
        return _up_to(problem, record)
    if record.job:
        holdings = cluster.jobs.holdings(record.job)
        if held := [h for h in holdings if h.from_clock <= record.clock <= h.to_clock]:
            return _up_to(_of_holdings(index, record.job, held, "running"), record)
    topology = cluster.topology(record.clock)
    fault = cluster.faults.raised_by(record.id) if record.type == "fault.raised" else None
    reader = record.name if record.type == "kv.read" else None
    places = [topology.resolve(name) for name in (record.resource, reader) if name]
    claims = [_standing_for(place) for place in places]
    if fault and not fault.is_hardware_severity:
        # A program's error can come from anything that its job held.
        on_it = (
            c for place in places for c in cluster.claims.on(place, record.clock, record.clock)
        )
        claims += (
            claim
            for allocation in dict.fromkeys(each.allocation for each in on_it)
            for claim in cluster.claims.of(allocation)
            if claim.from_clock <= record.clock <= claim.to_clock
        )
    is_failure = fault is not None and not fault.is_hardware_severity
    low = min((c.from_clock for c in claims if c.allocation), default=record.clock)
    return _up_to(
        Problem("failed" if is_failure else "running", claims, low, 0, fault=fault), record
    )


def _up_to(problem: Problem, record: EventRow) -> Problem:
    return replace(
        problem,
        claims=[claim for claim in problem.claims if claim.from_clock <= record.clock],
        high=record.clock,
        event=record.id,
        time=record.time,
        is_imported=record.inferred,
        citations=[[record.id, cause] for cause in record.causes],
    )


def _with_leases(cluster: Cluster, ending: Ending) -> list[str]:
    """An ending's allocations, and the memory or launcher that its job had beside them."""
    if not ending.is_whole:
        return ending.allocations
    beside = (
        each.allocation
        for each in cluster.jobs.holdings(ending.job)
        if each.attempt is None and each.from_clock <= ending.clock <= each.to_clock
    )
    return list(dict.fromkeys((*ending.allocations, *beside)))


def _standing_for(resource: str) -> Claim:
    return Claim("", None, None, resource, 0, True, 0, CLOCK_LIMIT, "")
