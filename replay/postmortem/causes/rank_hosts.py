"""Links the fault of a rank to what its host or its GPU logged at the time."""

import re
from collections import defaultdict
from collections.abc import Iterable

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.postmortem.causes.suspects import Suspect
from fabriclog.replay.postmortem.causes.windows import Windows
from fabriclog.schemas.hardware_names import pci_address
from fabriclog.schemas.job_accounts import FAULT_KINDS

PROGRAMS_OWN = ("exception", "cuda_out_of_memory", "exited", "left_early", "mismatch", "deadlock")
"""The codes that show the job's own code at fault, whatever else was wrong on its host."""

_GRAVEST_FIRST = (
    *(Harm.FATAL, Harm.JOB_ERROR, Harm.LINK_DOWN, Harm.GLITCH, Harm.FILESYSTEM, Harm.HOST_DOWN),
    Harm.SLOWS,
)
_HANGS = ("never_issued", "never_finished", "no_dump", "silent", "unreachable")
_INDEX = re.compile(r"gpu[0-9]+")


def link_ranks(cluster: Cluster, windows: Windows, suspects: Iterable[Suspect]) -> None:
    on_host: dict[str | None, list[Suspect]] = defaultdict(list)
    told: list[Suspect] = []
    for each in suspects:
        (told if each.account else on_host[each.host]).append(each)
    for rank in (each for each in told if each.host and each.host != each.resource):
        causes = (each for each in on_host[rank.host] if _explains(cluster, windows, each, rank))
        rank.follows = min(
            causes, key=lambda each: (_GRAVEST_FIRST.index(each.harm), each.turn), default=None
        )


def is_at_address(cluster: Cluster, suspect: Suspect, addresses: set[str]) -> bool | None:
    """Whether a suspect is on a GPU with one of these PCI addresses. None if that is unknown."""
    own = {address for slot in _gpu_slots(cluster, suspect) if (address := pci_address(slot))}
    return not own.isdisjoint(addresses) if own and addresses else None


def _gpu_slots(cluster: Cluster, suspect: Suspect) -> set[str]:
    """What the GPU of a suspect is called within its host. Empty if it is on no GPU."""
    topology, name = cluster.topology(suspect.clock), suspect.resource or ""
    if topology.kind(name) != "gpu" and not suspect.label.startswith("xid"):
        return set()
    return {each.rpartition("/")[2] for each in topology.spellings([name])}


def _had_that_gpu(cluster: Cluster, cause: Suspect, rank: Suspect) -> bool | None:
    """A rank's GPU is known by its address, or else taken to have the index of its local rank."""
    address, local = rank.account.get("gpu"), rank.account.get("local_rank")
    if (is_its_own := is_at_address(cluster, cause, {address} if address else set())) is not None:
        return is_its_own
    indexes = set(filter(_INDEX.fullmatch, _gpu_slots(cluster, cause)))
    return f"gpu{local}" in indexes if indexes and local else None


def _explains(cluster: Cluster, windows: Windows, cause: Suspect, rank: Suspect) -> bool:
    assert rank.fault
    if cause.harm not in _GRAVEST_FIRST or cause.time is None or rank.time is None:
        return False
    other_job = cause.fault and cause.fault.job not in (None, rank.fault.job) and cause.fault.job
    had_it = _had_that_gpu(cluster, cause, rank)
    if had_it is False or cause.is_ridden_out or (other_job and cluster.jobs.holdings(other_job)):
        return False
    if Harm.SLOWS in (rank.harm, cause.harm):
        is_meanwhile = cause.began <= rank.ended and rank.began <= cause.ended
        return rank.harm == cause.harm and cause.is_hardware and is_meanwhile
    hangs = rank.code in _HANGS
    # A GPU that died under a rank shows only when the rank next waits for it.
    is_slow_to_show = hangs or (cause.harm == Harm.FATAL and rank.code not in PROGRAMS_OWN)
    earliest = rank.time - (windows.timeout if is_slow_to_show else windows.crash)
    if not earliest <= cause.time <= rank.time + windows.skew:
        return False
    if rank.code in PROGRAMS_OWN:
        return cause.harm == Harm.FATAL and bool(had_it) and rank.code == "exception"
    return _can_do_it(cause, rank.code or "", hangs=hangs)


def _can_do_it(cause: Suspect, code: str, *, hangs: bool) -> bool:
    """Whether such a fault of a host can do that to one of its processes."""
    kind = cause.fault.kind if cause.fault else None
    if cause.harm == Harm.JOB_ERROR:
        if kind == "xid":
            return FAULT_KINDS[code] in ("cuda", "gpu") or code in ("crashed", "never_finished")
        is_gone = code in ("killed", "out_of_memory", "no_dump")
        return (kind == "oom" and is_gone) or (
            kind == "segfault" and code in ("crashed", "no_dump")
        )
    if cause.harm in (Harm.LINK_DOWN, Harm.FILESYSTEM):
        return hangs or (code == "adapter_error" and cause.harm == Harm.LINK_DOWN)
    return code != "out_of_memory"
