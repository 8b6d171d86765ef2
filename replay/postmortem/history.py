"""`history`: all that happened to one resource, job, allocation, fault, KV request or block."""

from collections import Counter
from collections.abc import Sequence

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.jobs import Holding
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.pruned import window_notes
from fabriclog.replay.phrases import distinct
from fabriclog.replay.postmortem.answers import Entry, History
from fabriclog.replay.postmortem.causes.dependencies import Dependencies
from fabriclog.replay.postmortem.causes.diagnosis import Diagnosis
from fabriclog.replay.postmortem.causes.problem import Problem, of_ending
from fabriclog.replay.postmortem.causes.suspect_index import index_suspects
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.replay.postmortem.kv_timeline import block_entries, holder_entries, request_entries
from fabriclog.replay.postmortem.timeline import Selection, timeline
from fabriclog.replay.subjects import identify
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.ids import CLOCK_LIMIT

_UNSURE = "some events were written while the log was out of reach, and may belong later"
_Story = tuple[list[Entry], list[Fault], set[str], list[Suspect]]
"""The entries, the faults, the jobs that failed, and the findings that can do harm."""


def history(context: Context, name: str, limit: int | None = None) -> History:
    """The timeline of a subject, with its faults and failures. With a limit, the latest entries."""
    if limit is not None and limit < 0:
        raise InvalidInput("the limit cannot be negative")
    cluster = context.cluster
    subject = identify(
        context, name, ("resource", "job", "allocation", "fault", "request", "block")
    )
    aliases: list[str] = []
    peers = None
    if subject.kind == "resource":
        aliases = sorted(set(cluster.topology().spellings([subject.name])) - {subject.name})
        entries, faults, failed, found = _of_resource(context, subject.name)
        entries += holder_entries(context, [subject.name, *aliases])
        entries.sort(key=lambda entry: entry.clock)
        peers = _peer_faults(context, subject.name)
    elif subject.kind == "request":
        entries, faults, failed, found = request_entries(context, subject.name), [], set(), []
    elif subject.kind == "block":
        entries, faults, failed, found = block_entries(context, int(subject.name)), [], set(), []
    elif subject.kind == "fault":
        entries = timeline(context, Selection(), faults=[subject.name])
        faults, failed, found = cluster.faults.named(subject.name), set(), []
    else:
        entries, faults, failed, found = _of_holder(context, subject.name)
    left_out = max(len(entries) - (len(entries) if limit is None else limit), 0)
    real = [fault for fault in faults if fault.is_hardware_severity]
    is_unsure = not all(entry.order_known for entry in entries)
    has_kv = any(entry.type.startswith("kv.") for entry in entries)
    pruned = window_notes(context.head, 0, ("kv",)) if has_kv else []
    return History(
        subject=subject.name,
        kind=subject.kind,
        aliases=tuple(aliases),
        entries=tuple(entries[left_out:]),
        left_out=left_out,
        faults=sum(not fault.is_repeat for fault in real),
        open_faults=sum(fault.to_event is None for fault in real),
        failed_jobs=tuple(sorted(failed)),
        peer_faults=peers,
        complete=context.is_complete(
            "topology", "allocations", "faults", "jobs", "control", *["kv"] * has_kv
        ),
        notes=(
            *[_UNSURE] * is_unsure,
            *cluster.wrong_times.notes(e.event for e in entries),
            *pruned,
        ),
        findings=distinct(f"{each.resource}: {each.summary}" for each in found),
    )


def _of_resource(context: Context, name: str) -> _Story:
    cluster = context.cluster
    topology = cluster.topology()
    # Every part that it ever had, so that a GPU that was swapped out stays in its node's history.
    parts = cluster.history.parts_ever(name)
    faults = [fault for part in parts for fault in cluster.faults.on(part)]
    inherited = [f.event for whole in topology.fails_with(name) for f in cluster.faults.on(whole)]
    places = {*parts, *topology.fails_with(name)}
    findings = [each for each in index_suspects(context).suspects if each.finding]
    found = [each for each in findings if each.resource in places or each.host == name]
    users = topology.below(parts) | set(topology.ancestors(name)[:1]) if faults or found else set()
    jobs = {claim.owner for each in users for claim in cluster.claims.on(each, 0, CLOCK_LIMIT)}
    failed = {
        job
        for job in jobs
        for diagnosis in _failures_of(context, job)
        if any(
            (each.resource in parts or each.host == name) and each.is_hardware
            for each in (*diagnosis.roots, *diagnosis.symptoms)
        )
    }
    selection = Selection(sorted(parts), events=[*inherited, *(each.event for each in found)])
    return timeline(context, selection, claimed=parts), faults, failed, found


def faults_met(context: Context, name: str) -> list[Fault]:
    """The faults of what a job or an allocation depended on while it ran. Other names have none."""
    return _faults_among(_touching(context, name, _holdings(context, name)))


def _holdings(context: Context, name: str) -> Sequence[Holding]:
    """What the job of this name held, or else the allocation."""
    jobs = context.cluster.jobs
    return jobs.holdings(name) or jobs.holdings_of_allocation(name)


def _faults_among(suspects: Sequence[Suspect]) -> list[Fault]:
    return list({each.fault for each in suspects if each.fault})


def _touching(context: Context, holder: str, holdings: Sequence[Holding]) -> list[Suspect]:
    cluster = context.cluster
    claims = [c for name in {h.allocation for h in holdings} for c in cluster.claims.of(name)]
    if not claims:
        return []
    low = min(claim.from_clock for claim in claims)
    dependencies = Dependencies(cluster, Problem("running", claims, low, CLOCK_LIMIT, holder))
    near = index_suspects(context).near(dependencies.places)
    return list(dict.fromkeys(s for name, s in near if dependencies.on(name, s)))


def _of_holder(context: Context, name: str) -> _Story:
    holdings = _holdings(context, name)
    touching = _touching(context, name, holdings)
    faults = _faults_among(touching)
    found = [each for each in touching if each.finding]
    releases = {each.to_event for each in holdings}
    failed = {
        job
        for job in {each.job for each in holdings}
        for diagnosis in _failures_of(context, job)
        if diagnosis.problem.ending and releases.intersection(diagnosis.problem.ending.releases)
    }
    events = [*(fault.event for fault in faults), *(each.event for each in found)]
    return timeline(context, Selection(holders=[name], events=events)), faults, failed, found


def _failures_of(context: Context, job: str) -> list[Diagnosis]:
    index, cluster = index_suspects(context), context.cluster
    diagnoses = (Diagnosis(index, of_ending(cluster, each)) for each in cluster.jobs.endings(job))
    return [each for each in diagnoses if each.is_failure]


def _peer_faults(context: Context, name: str) -> float | None:
    cluster = context.cluster
    topology = cluster.topology()
    if (kind := topology.kind(name)) is None:
        return None
    peers = {other for other in cluster.history.placements if topology.kind(other) == kind} - {name}
    if not peers:
        return None
    faults = Counter(
        f.resource for f in cluster.faults.all if f.is_hardware_severity and not f.is_repeat
    )
    total = 0
    for part, number in faults.items():
        ends = (part, *topology.ends(part))
        total += number * len(peers & {w for end in ends for w in (end, *topology.ancestors(end))})
    return total / len(peers)
