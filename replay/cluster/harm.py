"""What a fault can do to a job, judged by its kind, code, severity and words."""

import re
from enum import Enum, auto

from fabriclog.schemas.job_accounts import ECHOES, FAULT_KINDS, HARDWARE_KINDS


class Harm(Enum):
    """The kinds of harm. docs/postmortem.md says which endings each can explain."""

    FATAL = auto()
    """Hardware stopped working: an Xid 79, a panic, a dead switch."""

    HOST_DOWN = auto()
    """The scheduler reports a host as down. It learns so minutes after the cause."""

    LINK_DOWN = auto()
    """A port or a link was down, which breaks the collectives that cross it."""

    FILESYSTEM = auto()
    """A client lost its file server."""

    GLITCH = auto()
    """A hardware error that some jobs die of and others outlive."""

    HEALTH_CHECK = auto()
    """A host was drained for its hardware. That ends no job, and tells of something that may."""

    JOB_ERROR = auto()
    """A program's own failure: an OOM kill, an illegal address, a segfault, a hang."""

    TIMEOUT = auto()
    """A program gave up waiting for something else."""

    BREAKS = auto()
    """A condition under which work fails or goes wrong, such as a leak or a torn save."""

    SLOWS = auto()
    """Work goes on, more slowly: throttling, a narrow link, a straggler."""

    WEAR = auto()
    """A part is wearing out, and harms no job yet: remapped rows, a RAID member, a flapping link."""

    DRAIN = auto()
    """A host was taken out of service for a reason that is not its hardware."""

    NOTICE = auto()
    """It harms nothing: a corrected error, or the cleaning up after a killed process."""


HARDWARE = frozenset(
    (Harm.FATAL, Harm.HOST_DOWN, Harm.LINK_DOWN, Harm.FILESYSTEM, Harm.GLITCH, Harm.HEALTH_CHECK)
)
"""The harms that show hardware or infrastructure to have failed."""

STATES = (Harm.HOST_DOWN, Harm.HEALTH_CHECK, Harm.DRAIN)
"""What a scheduler says of a host. It is dated by another clock than the host's own faults."""

_DOWN_KINDS = ("down", "not_responding", "notready")
_DRAIN_KINDS = ("drain", "failing", "cordon", "cordoned", "maintenance", "reboot", "out_of_service")
# The driver stops a channel after the program's own error, and contains an ECC error to one process.
_PROGRAMS_XIDS = {
    "13": Harm.JOB_ERROR,
    "31": Harm.JOB_ERROR,
    "43": Harm.JOB_ERROR,
    "45": Harm.NOTICE,
}
_LESSER_XIDS = {"94": Harm.GLITCH, "92": Harm.WEAR, "63": Harm.WEAR}


def _words(*words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{'|'.join(words)})", re.IGNORECASE)


_PROGRAMS_OWN = _words(
    *("oom(?:.?kill(?:ed|er)?)?(?![a-z])", "out.?of.?memory", "segfault"),
    *("^(?:job.|user.|app.)?(?:hang|hung|deadlock)", "^collective$"),
)
_COLLECTIVE_TIMEOUT = re.compile(r"(?:nccl|gloo|collective).*(?:time.?out|timed.out|watchdog)")
_WAITING = _words("time.?out", "timed.out", "watchdog", "nccl")
_FILESYSTEM = _words("file.?system", "lustre", "nfs", "gpfs", "ceph")
_LINK_LOSS = _words("link.?down", "port.?down", "link$", "cable", "flap")
_SLOWNESS = _words(
    *("therm", "temp", "hot$", "overheat", "throttl", "slow", "power.?cap", "fan", "clock"),
    *("width", "speed", "symbol", "congest", "latency", r"\w*pressure"),
)
_WEAR = _words("correct(?:ed|able)", "remap", "retire", "raid_member", "sbe", "single.bit")
_PLANNED = _words(
    *("upgrad", "updat", "maint", "firmware", "reserv", "reboot", "reimag", "lent", "loan"),
    *("test", "bench", "decommission", "patch", "rollout", "install"),
)
# One of these makes a reason no plan, whatever else it says: "bad DIMM, needs maintenance".
_FAILURE = _words(
    *("fail", "fell", "fallen", "bad(?![a-z])", "unexpected", "error", "ecc", "s?xid", "broken"),
    *("rma(?![a-z])", "fault", "nhc", "unhealthy", "dead", "missing", "respond"),
)
_HEALTH = _words(
    *("nhc", "health", "unhealthy", "s?xid", "ecc", "gpu", "nv", "dcgm", r"ib\b", "infiniband"),
    *("link", r"port\b", "hca", "pci", "dimm", "realmemory", "gres", "hardware", "fallen", "psu"),
    *("cuda", "driver", "nccl", "fault", "broken", "bad(?![a-z])", "rma(?![a-z])", "cable"),
)
_NETWORK = _words(r"ib\d*\b", "infiniband", "hca", "mlx5", "roce", "cable", "link", r"port\b")
_IN_A_HOST = _words(
    "s?xid", "ecc", "gpu", "nv", "dcgm", "pci", "dimm", "mem", "gres", "psu", "cuda"
)


def harm_of(
    kind: str | None,
    code: str | None,
    severity: str,
    message: str | None,
    *,
    on: str | None,
    in_host: bool,
) -> Harm:
    """Classify a fault. `on` is the kind of its resource, which may lie in a host."""
    kind, code = (kind or "").lower(), (code or "").lower()

    def says(words: re.Pattern[str]) -> bool:
        return bool(words.search(kind) or words.search(code))

    xids = _PROGRAMS_XIDS if severity == "fatal" else _PROGRAMS_XIDS | _LESSER_XIDS
    if kind == "xid" and code in xids:
        return xids[code]
    if kind in _DOWN_KINDS and severity == "fatal" and in_host and on in (None, "node", "host"):
        return Harm.DRAIN if is_planned(message) else Harm.HOST_DOWN
    if kind in _DRAIN_KINDS or kind == "unhealthygpus":
        return _harm_of_drain(kind, severity, message or "")
    if severity == "info":
        return Harm.NOTICE
    if _PROGRAMS_OWN.search(kind):
        return Harm.JOB_ERROR
    if _COLLECTIVE_TIMEOUT.match(f"{kind} {code}"):
        return Harm.TIMEOUT
    if severity == "app":
        return Harm.TIMEOUT if says(_WAITING) else Harm.JOB_ERROR
    if says(_FILESYSTEM) and in_host:
        return Harm.FILESYSTEM
    if severity == "fatal":
        return Harm.FATAL
    if says(_WEAR) or (not code and _WEAR.search(message or "")):
        return Harm.WEAR
    if says(_SLOWNESS) or (not code and _SLOWNESS.search(message or "")):
        return Harm.SLOWS
    if says(_LINK_LOSS) or (on in ("link", "port", "nic") and kind not in ("mlx5", "pcie")):
        return Harm.LINK_DOWN
    # A switch, a pool or a PDU that is only degraded still serves all its users.
    return Harm.GLITCH if in_host else Harm.SLOWS


def harm_of_account(code: str) -> Harm:
    """Classify a fault that a job's own output or dumps tell of."""
    kind = FAULT_KINDS[code]
    if kind in HARDWARE_KINDS:
        return Harm.HOST_DOWN if kind == "node_failure" else Harm.FATAL
    if kind == "scheduler":
        return Harm.NOTICE
    return Harm.SLOWS if code == "straggler" else Harm.TIMEOUT if code in ECHOES else Harm.JOB_ERROR


def is_planned(reason: str | None) -> bool:
    """Whether the reason of a drain tells of work that someone planned, such as an upgrade."""
    return bool(_PLANNED.search(reason or "")) and not _FAILURE.search(reason or "")


def is_of_the_network(reason: str | None) -> bool:
    """Whether a drain's reason names the host's network, and no other hardware."""
    others = _NETWORK.sub("", reason or "")
    return others != (reason or "") and not _IN_A_HOST.search(others)


def _harm_of_drain(kind: str, severity: str, reason: str) -> Harm:
    if kind in ("failing", "unhealthygpus"):
        return Harm.HEALTH_CHECK
    is_for_health = severity != "info" and _HEALTH.search(reason) and not is_planned(reason)
    return Harm.HEALTH_CHECK if is_for_health else Harm.DRAIN
