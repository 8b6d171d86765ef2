"""What really happened in a night, and how much of that its files show."""

from collections import Counter
from dataclasses import dataclass

from fabriclog.producers.simulator.night.agenda import HOUR, MINUTE, moment, slurm_time
from fabriclog.producers.simulator.night.records import Attempt, Trouble
from fabriclog.producers.simulator.night.site import Site

_VERDICTS_OF_STATES = {
    "TIMEOUT": "time_limit",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
    "OUT_OF_MEMORY": "software",
    "NODE_FAIL": "hardware",
    "FAILED": "unknown",
}
_ENDED_BY_SLURM = ("TIMEOUT", "PREEMPTED", "CANCELLED")
# A drain that opens later than this after a job's end no longer tells why the job ended.
_NOTICE_SECONDS_MAX = 10 * MINUTE


@dataclass(frozen=True)
class PlantedTrouble:
    """`culprit` is a host, a switch or a file server, and `hosts` are those that felt it."""

    name: str
    kind: str
    verdict: str
    time: str
    culprit: str
    hosts: list[str]
    is_in_kernel_log: bool
    gpu_hours_lost: float


@dataclass(frozen=True)
class Ending:
    """An attempt that ended badly.

    `troubles` names those that struck it, and `is_on_record` says whether the files tie one of them
    to it. `verdict` is what the files bear out. `asked_as` is what `why` takes for this attempt.
    """

    job: str
    allocation: str
    asked_as: str
    state: str
    end: str
    kind: str
    troubles: list[str]
    is_on_record: bool
    verdict: str


@dataclass(frozen=True)
class Truth:
    """`survivors` are jobs that completed on a host while it felt a hardware trouble.

    `broken_hosts` are those with a fault that nobody has mended by the morning.
    """

    seed: int
    nodes: int
    troubles: list[PlantedTrouble]
    endings: list[Ending]
    survivors: list[str]
    broken_hosts: list[str]
    hosts_without_logs: list[str]
    clock_errors: dict[str, float]


def tell_truth(site: Site, attempts: list[Attempt], seed: int) -> Truth:
    """Sums a night up. `attempts` are those in its dump."""
    hosts = site.cluster.hosts
    struck = {trouble for attempt in attempts for trouble in attempt.troubles}
    troubles = [each for each in site.troubles if each.time >= 0 or each in struck]
    names = {trouble: f"trouble-{number}" for number, trouble in enumerate(troubles, 1)}
    ended = [attempt for attempt in attempts if attempt.end is not None]
    last_ended = {attempt.job: attempt for attempt in ended}
    lost: dict[Trouble, float] = dict.fromkeys(troubles, 0)
    for attempt in ended:
        if attempt.troubles:
            lost[attempt.troubles[0]] += _gpu_hours_lost(attempt)
    return Truth(
        seed=seed,
        nodes=len(hosts),
        troubles=[_planted(trouble, names[trouble], lost[trouble]) for trouble in troubles],
        endings=[
            _ending(attempt, names, is_last=last_ended[attempt.job] is attempt)
            for attempt in ended
            if attempt.state not in ("COMPLETED", "REQUEUED")
        ],
        survivors=_survivors(attempts, troubles),
        broken_hosts=[host.name for host in hosts if host.trouble or not host.is_up],
        hosts_without_logs=[host.name for host in hosts if not host.has_logs],
        clock_errors={h.name: round(h.clock_error, 1) for h in hosts if abs(h.clock_error) > 1},
    )


def _planted(trouble: Trouble, name: str, gpu_hours_lost: float) -> PlantedTrouble:
    return PlantedTrouble(
        name=name,
        kind=trouble.kind,
        verdict=trouble.verdict,
        time=moment(trouble.time).isoformat(timespec="seconds"),
        culprit=trouble.culprit,
        hosts=sorted(trouble.hosts),
        is_in_kernel_log=bool(trouble.logged_by),
        gpu_hours_lost=round(gpu_hours_lost, 1),
    )


def _ending(attempt: Attempt, names: dict[Trouble, str], *, is_last: bool) -> Ending:
    assert attempt.end is not None
    state = attempt.state.split()[0]
    verdict = _VERDICTS_OF_STATES[state]
    shown = [trouble for trouble in attempt.troubles if _is_shown(trouble, attempt)]
    if state in _ENDED_BY_SLURM:
        # Slurm's reason is true as well, and the files cannot show that the job already hung.
        kind, shown = "ended_while_hung" if attempt.troubles else verdict, []
    elif attempt.troubles:
        first = (shown or attempt.troubles)[0]
        came_later = attempt.start is not None and attempt.start > first.time
        kind = "given_a_broken_gpu" if came_later and first.kind.startswith("xid") else first.kind
    else:
        kind = "bug"
    return Ending(
        job=attempt.job.id,
        allocation=attempt.allocation,
        asked_as=attempt.job.id if is_last else attempt.allocation,
        state=state,
        end=f"{slurm_time(attempt.end)}+00:00",
        kind=kind,
        troubles=[names[trouble] for trouble in dict.fromkeys(shown + attempt.troubles)],
        is_on_record=bool(shown),
        verdict=shown[0].verdict if shown else verdict,
    )


def _is_shown(trouble: Trouble, attempt: Attempt) -> bool:
    """Says whether the files hold a trace of a trouble that leads to an attempt."""
    assert attempt.end is not None
    # The topology leads from any host of a leaf to the others.
    if trouble.kind == "leaf_reboot":
        return bool(trouble.logged_by)
    if any(host.name in trouble.logged_by for host in attempt.gpus):
        return True
    return trouble.noticed is not None and trouble.noticed <= attempt.end + _NOTICE_SECONDS_MAX


def _gpu_hours_lost(attempt: Attempt) -> float:
    assert attempt.start is not None
    assert attempt.end is not None
    kept_until = attempt.saves[-1][0] if attempt.saves else attempt.start
    return attempt.job.gpus * (attempt.end - kept_until) / HOUR


def _survivors(attempts: list[Attempt], troubles: list[Trouble]) -> list[str]:
    felt_at: dict[str, list[float]] = {}
    for trouble in troubles:
        for host in trouble.hosts if trouble.verdict == "hardware" else ():
            felt_at.setdefault(host, []).append(trouble.time)
    tries = Counter(attempt.job for attempt in attempts)
    return [
        each.job.id
        for each in attempts
        if each.state == "COMPLETED" and tries[each.job] == 1
        if each.start is not None and each.end is not None
        if any(
            each.start < at < each.end for host in each.gpus for at in felt_at.get(host.name, ())
        )
    ]
