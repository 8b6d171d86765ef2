"""What a job's own output and dumps say of one attempt, and how that weighs against the cluster's record.

The importer has already told culprits from victims, so these faults need not pass the rules.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property

from fabriclog.replay.cluster.claims import Claim
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.jobs import Holding, RankPlace
from fabriclog.replay.postmortem.causes.problem import Problem
from fabriclog.replay.postmortem.causes.rank_hosts import PROGRAMS_OWN, is_at_address
from fabriclog.replay.postmortem.causes.suspect_index import SuspectIndex
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.schemas.job_accounts import OWN_KINDS
from fabriclog.schemas.times import DAY

_REASONS = {
    "stated": "the job's own records say so",
    "inferred": "the job's own records point to it",
    "possible": "the job failed, and its dumps point to it",
}
_BROKEN = ("failed", "out_of_memory", "node_failed")


class OwnAccount:
    """The faults that the output and dumps of a problem's attempt tell of. It is empty without them."""

    def __init__(self, index: SuspectIndex, problem: Problem) -> None:
        self._cluster, self._problem = index.cluster, problem
        told = index.told.get(problem.job or "", [])
        self._allocations = _rank_allocations(index.cluster, problem) if told else {}
        self.culprits: list[Suspect] = []
        self.harmless: list[Suspect] = []
        """A time limit, a cancellation or a straggler: the answer, and no failure."""

        self.echoes: list[Suspect] = []
        self.set_aside: dict[Suspect, str] = {}
        own = (each for each in told if each.account["allocation"] in self._allocations)
        for suspect in _strongest(own):
            self._sort(suspect)
        self.shown = dict.fromkeys((*self.culprits, *self.harmless, *self.echoes))

    @property
    def is_the_programs_own(self) -> bool:
        """Whether the job's code shows itself at fault."""
        return bool(self.culprits) and self.culprits[0].root.code in PROGRAMS_OWN

    @property
    def is_settled(self) -> bool:
        """Whether the culprit's own host has been looked at, or need not be."""
        return self.is_the_programs_own or any(each.host for each in self.culprits[:1])

    def reason(self, suspect: Suspect) -> str:
        told = suspect.account
        place = f" ({told['file']}, line {told.get('line')})" if "file" in told else ""
        return _REASONS.get(told["basis"], _REASONS["inferred"]) + place

    def ranked_with(self, others: list[Suspect], hardware: Collection[Suspect]) -> list[Suspect]:
        """All the roots in order. `hardware` are those `others` that can stop a rank."""
        own = list(dict.fromkeys(each.root for each in self.culprits))
        if not own:
            roots = [*others, *(each.root for each in self.harmless)] or self.echoes[:1]
            return list(dict.fromkeys(roots))
        if hardware and own[0].account and not self.is_the_programs_own:
            # A rank that may have run on the failed host is its victim.
            hosts = {None, *(each.host for each in hardware)}
            own = [*hardware, *(each for each in own if each.host not in hosts)]
        return list(dict.fromkeys((*own, *others)))

    def objection(self, suspect: Suspect) -> str | None:
        """Why a GPU is none of the job's, where its output says which each rank had."""
        ending, known = self._problem.ending, [one for one in self._places if one.gpu]
        if not known or ending is None or 1000 * len(known) < ending.gpu_milli:
            return None
        resolve = self._cluster.topology(suspect.clock).resolve
        addresses = {one.gpu or "" for one in known if resolve(one.host) == suspect.host}
        is_anothers = is_at_address(self._cluster, suspect, addresses) is False
        return "no rank of the job ran on this GPU" if is_anothers else None

    def host_claims(self) -> Iterator[Claim]:
        """What the job must have held, for when no scheduler's record says so."""
        if not self._places or any(each.attempt is None for each in self._allocations.values()):
            return
        resolve = self._cluster.topology(self._problem.high).resolve
        for (allocation, host), ranks in Counter(
            (p.allocation, p.host) for p in self._places
        ).items():
            held = self._allocations[allocation]
            owner = allocation, held.job, None
            span = held.from_clock, held.to_clock, held.from_event
            yield Claim(*owner, resolve(host), 1000 * ranks, False, *span)

    @cached_property
    def _places(self) -> list[RankPlace]:
        places = (place for name in self._allocations for place in self._cluster.jobs.ranks(name))
        return list({place.rank: place for place in places}.values())

    def _sort(self, suspect: Suspect) -> None:
        is_broken = self._problem.outcome in _BROKEN
        if suspect.account["basis"] == "possible" and not is_broken:
            self.set_aside[suspect] = "nothing says that the job had stalled when it was dumped"
        elif suspect.harm == Harm.TIMEOUT:
            self.echoes.append(suspect)
        elif suspect.harm not in (Harm.NOTICE, Harm.SLOWS):
            self.culprits.append(suspect)
        elif is_broken:
            self.set_aside[suspect] = "it does not explain a failure"
        else:
            self.harmless.append(suspect)


def _strongest(told: Iterator[Suspect]) -> list[Suspect]:
    """The faults in order. Of a job's files that were imported one by one, the surest import decides."""
    bases = [*_REASONS]

    def weakness(each: Suspect) -> tuple[bool, int]:
        basis = each.account["basis"]
        return not is_a_culprit(each), bases.index(basis) if basis in bases else 1

    def is_a_culprit(each: Suspect) -> bool:
        return each.harm not in (Harm.TIMEOUT, Harm.NOTICE, Harm.SLOWS)

    def place(each: Suspect) -> int:
        text = each.account.get("place", "")
        return int(text) if text.isdecimal() else 0

    found = sorted(told, key=place)
    if not found:
        return []
    best = min(found, key=lambda each: (*weakness(each), each.host is None, -each.clock))
    kept = (
        each
        for each in found
        if each.account["allocation"] == best.account["allocation"] or not is_a_culprit(each)
    )
    return list({each.signature: each for each in kept}.values())


def _rank_allocations(cluster: Cluster, problem: Problem) -> dict[str, Holding]:
    """The allocations of ranks that tell of this attempt: the last to end, and those beside it."""
    if problem.fault or (problem.ending and not problem.ending.is_whole):
        return {}
    holdings = cluster.jobs.holdings(problem.job or "")
    work = [each for each in holdings if each.attempt is not None]
    attempts = {each.attempt for each in work if each.allocation in problem.names}
    attempt = problem.ending.attempt if problem.ending else max(filter(None, attempts), default=0)
    own = [
        each
        for each in holdings
        if _is_of_ranks(cluster, each) and (each.attempt or _nearest_attempt(each, work)) == attempt
    ]
    last = max(own, key=lambda each: each.to_clock, default=None)
    if last is None or (problem.outcome == "running" and last.to_clock > problem.high):
        return {}
    return {each.allocation: each for each in own if each.to_clock > last.from_clock}


def _is_of_ranks(cluster: Cluster, holding: Holding) -> bool:
    topology, claims = cluster.topology(holding.from_clock), cluster.claims.of(holding.allocation)
    return any(topology.kind(claim.resource or "") in OWN_KINDS for claim in claims[:1])


def _nearest_attempt(ranks: Holding, work: list[Holding]) -> int | None:
    """The scheduler's attempt in which some ranks ran. A wrong zone may put them hours beside it."""
    end = ranks.to_time or 0

    def distance(each: Holding) -> int:
        return max((each.from_time or 0) - end, end - (each.to_time or end), 0)

    # Output with no times at all lies at time 0.
    if end < DAY:
        return work[-1].attempt
    nearest = min(work, key=distance)
    return nearest.attempt if distance(nearest) <= DAY else None
