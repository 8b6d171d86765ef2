"""What the kernel says of shared file systems and of local disks."""

import re
from functools import partial

from fabriclog.producers.importers.kernel.meanings import (
    HOST,
    Recovery,
    Symptom,
    host_symptom,
    label_part,
)

# Images that users mount. Their errors say nothing of the host's disks.
_IMAGES = ("loop", "nbd")


def _label(system: str, server: str | None) -> str:
    return f"{system}/{label_part(server)}" if server else system


def _lost(system: str, how: str, found: re.Match[str], server: str | None = None) -> Symptom:
    """The client lost a server. It is momentary, since the line of recovery is often left out."""
    server = found[1] if found.re.groups else server
    code, attrs = f"{system}_{how}", {"server": server}
    symptom = host_symptom(
        "filesystem", code, "degraded", found.string, is_momentary=True, attrs=attrs
    )
    return symptom._replace(label=f"{_label(system, server)}/{how}")


def _back(system: str, found: re.Match[str]) -> Recovery:
    """The server that the line names is back, or else all of that file system's."""
    return Recovery(HOST, _label(system, found[1] if found.re.groups else None), found.string)


def _nfs_silent(found: re.Match[str]) -> Symptom:
    """An NFS server that does not answer.

    A hard mount waits, and says "OK" when it is answered. A soft one gives up.
    """
    if "timed out" in found.string:
        return _lost("nfs", "timed_out", found)
    return _lost("nfs", "not_responding", found)._replace(is_momentary=False)


def _gpfs_expelled(found: re.Match[str]) -> Symptom:
    cluster = re.search(r"(?:from|in) cluster (\S+?)\.?(?: |$)", found.string)
    symptom = _lost("gpfs", "expelled", found, cluster[1] if cluster else None)
    # Only some lines of one expel name the cluster.
    return symptom._replace(label="gpfs/expelled", is_echo="membership" not in found[0])


def _disk(code: str, severity: str, found: re.Match[str], prefix: str = "") -> Symptom | None:
    device = prefix + found[1]
    if device.startswith(_IMAGES):
        return None
    # If a reset fails, another line says that the device is offline.
    is_momentary = code in ("io_error", "reset")
    symptom = host_symptom(
        "disk", code, severity, found.string, is_momentary=is_momentary, attrs={"device": device}
    )
    return symptom._replace(label=f"{_label('disk', device)}/{code}")


def _disk_works(found: re.Match[str]) -> Recovery:
    return Recovery(HOST, _label("disk", found[1]), found.string, is_routine=True)


_lustre_evicted = partial(_lost, "lustre", "evicted")
_ceph_back = partial(_back, "ceph")
_nvme_reset = partial(_disk, "reset", "degraded")
_offline = partial(_disk, "offline", "fatal")
_raid_member = partial(_disk, "raid_member_failed", "degraded")
_read_only = partial(_disk, "read_only", "fatal")
_shut_down = partial(_disk, "shut_down", "fatal")

_LUSTRE = r"Lustre(?:Error)?: (?:[0-9a-f]+-[0-9a-f]: )?"
_TARGET = r"([\w-]{1,64}-(?:OST|MDT)[0-9a-f]{4})"
# A server's log has the same lines for its own connections, whose devices end in a target's name.
_CLIENT = rf"{_TARGET}-(?:osc|mdc)-[0-9a-f]+: "
_CEPH = r"ceph: (?:\[[\w -]+\]:? )?"
_GPFS = r"(?:mmfs: )?(?:GPFS: )?(?:6027-\d+ )?(?:\[[A-Z]\] )?"
_NVME = r"nvme (nvme\d+): "
_DEVICE = r"([\w.-]{1,64})"

PATTERNS = (
    (rf"{_LUSTRE}(?:\S+: )?This client was evicted by ([\w-]+)", _lustre_evicted),
    (rf"{_LUSTRE}{_CLIENT}Connection to .* was lost", partial(_lost, "lustre", "not_responding")),
    # The device's name has the target. After "restored to", some versions give an address.
    (rf"{_LUSTRE}{_CLIENT}Connection restored", partial(_back, "lustre")),
    (r"nfs: server (\S+) not responding", _nfs_silent),
    (r"nfs: server (\S+) OK", partial(_back, "nfs")),
    (
        rf"{_CEPH}(mds\d+) (?:reconnect denied|rejected session|session bl[ao]cklisted)",
        partial(_lost, "ceph", "evicted"),
    ),
    (rf"{_CEPH}(mds\d+) hung", partial(_lost, "ceph", "not_responding")),
    (rf"{_CEPH}(?:(mds\d+) (?:came back|reconnect success)|auto reconnect after)", _ceph_back),
    (rf"{_GPFS}This node (?:is being|will be|was|has been) expelled from", _gpfs_expelled),
    (rf"{_GPFS}Lost membership in cluster", _gpfs_expelled),
    (rf"{_GPFS}File System (\S+) unmounted by the system", partial(_lost, "gpfs", "unmounted")),
    (rf"{_GPFS}Remounted \S+$", partial(_back, "gpfs")),
    (rf"{_NVME}(?:controller is down; will reset|I/O .* timeout, reset controller)", _nvme_reset),
    (rf"{_NVME}(?:Disabling device after reset failure|Removing after probe failure)", _offline),
    (rf"{_NVME}\d+/\d+/\d+ default/read/poll queues", _disk_works),
    (
        r"(?:\w+: )?(?:critical medium|I/O) error, dev (nvme\w+|[sv]d[a-z]+), sector \d+"
        # A disk that lacks an optional command, such as DISCARD, refuses it in the same words.
        r"(?: op 0x[01]:| flags |$)",
        partial(_disk, "io_error", "degraded"),
    ),
    (
        r"sd (\d+:\d+:\d+:\d+): (?:\[\w+\] )?(?:Device offlined|rejecting I/O to offline device)",
        partial(_offline, prefix="scsi-"),
    ),
    (rf"md/raid\d*:\w+: Disk failure on {_DEVICE}, disabling device", _raid_member),
    (rf"EXT[234]-fs \({_DEVICE}\): (?:error: )?Remounting filesystem read-only", _read_only),
    (rf"BTRFS \w+ \(device {_DEVICE}[^)]*\): forced readonly", _read_only),
    (rf"XFS \({_DEVICE}\): (?!User initiated).*Shutting down filesystem", _shut_down),
    (rf"XFS \({_DEVICE}\): Filesystem has been shut down due to log error", _shut_down),
    (rf"EXT[234]-fs \({_DEVICE}\): mounted filesystem(?! \S+ ro\b)", _disk_works),
    (rf"XFS \({_DEVICE}\): Ending (?:clean mount|recovery)", _disk_works),
)
HINTS = (
    *("lustre", "nfs: ", "ceph: ", "expelled", "membership", "unmounted by", "remounted "),
    *("nvme nvme", "offline", "md/raid", r"fs \(", "btrfs", "error, dev "),
)
