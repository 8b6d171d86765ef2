"""What the kernel says of shared file systems and of local disks."""

import re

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


def _lost(system: str, how: str, server: str | None, message: str) -> Symptom:
    """The client lost a server. It is momentary, since the line of recovery is often left out."""
    attrs = {"server": server}
    symptom = host_symptom(
        "filesystem", f"{system}_{how}", "degraded", message, is_momentary=True, attrs=attrs
    )
    return symptom._replace(label=f"{_label(system, server)}/{how}")


def _lustre_evicted(found: re.Match[str]) -> Symptom:
    return _lost("lustre", "evicted", found[1], found.string)


def _lustre_lost(found: re.Match[str]) -> Symptom:
    return _lost("lustre", "not_responding", found[1], found.string)


def _lustre_restored(found: re.Match[str]) -> Recovery:
    # The device's name has the target. After "restored to", some versions give an address.
    return Recovery(HOST, _label("lustre", found[1]), found.string)


def _nfs_silent(found: re.Match[str]) -> Symptom:
    """A hard mount waits, and says "OK" when it is answered. A soft one gives up."""
    if "timed out" in found.string:
        return _lost("nfs", "timed_out", found[1], found.string)
    return _lost("nfs", "not_responding", found[1], found.string)._replace(is_momentary=False)


def _nfs_ok(found: re.Match[str]) -> Recovery:
    return Recovery(HOST, _label("nfs", found[1]), found.string)


def _ceph_evicted(found: re.Match[str]) -> Symptom:
    return _lost("ceph", "evicted", found[1], found.string)


def _ceph_hung(found: re.Match[str]) -> Symptom:
    return _lost("ceph", "not_responding", found[1], found.string)


def _ceph_back(found: re.Match[str]) -> Recovery:
    return Recovery(HOST, _label("ceph", found[1]), found.string)


def _gpfs_expelled(found: re.Match[str]) -> Symptom:
    cluster = re.search(r"(?:from|in) cluster (\S+?)\.?(?: |$)", found.string)
    symptom = _lost("gpfs", "expelled", cluster[1] if cluster else None, found.string)
    # Only some lines of one expel name the cluster.
    return symptom._replace(label="gpfs/expelled", is_echo="membership" not in found[0])


def _gpfs_unmounted(found: re.Match[str]) -> Symptom:
    return _lost("gpfs", "unmounted", found[1], found.string)


def _gpfs_remounted(found: re.Match[str]) -> Recovery:
    return Recovery(HOST, "gpfs", found.string)


def _disk(
    device: str, code: str, severity: str, message: str, *, is_momentary: bool = False
) -> Symptom | None:
    if device.startswith(_IMAGES):
        return None
    symptom = host_symptom(
        "disk", code, severity, message, is_momentary=is_momentary, attrs={"device": device}
    )
    return symptom._replace(label=f"{_label('disk', device)}/{code}")


def _io_error(found: re.Match[str]) -> Symptom | None:
    return _disk(found[1], "io_error", "degraded", found.string, is_momentary=True)


def _nvme_reset(found: re.Match[str]) -> Symptom | None:
    """If the reset fails, another line says that the device is offline."""
    return _disk(found[1], "reset", "degraded", found.string, is_momentary=True)


def _offline(found: re.Match[str]) -> Symptom | None:
    return _disk(found[1], "offline", "fatal", found.string)


def _scsi_offline(found: re.Match[str]) -> Symptom | None:
    return _disk(f"scsi-{found[1]}", "offline", "fatal", found.string)


def _raid_member(found: re.Match[str]) -> Symptom | None:
    return _disk(found[1], "raid_member_failed", "degraded", found.string)


def _read_only(found: re.Match[str]) -> Symptom | None:
    return _disk(found[1], "read_only", "fatal", found.string)


def _shut_down(found: re.Match[str]) -> Symptom | None:
    return _disk(found[1], "shut_down", "fatal", found.string)


def _disk_works(found: re.Match[str]) -> Recovery:
    return Recovery(HOST, _label("disk", found[1]), found.string, is_routine=True)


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
    (rf"{_LUSTRE}{_CLIENT}Connection to .* was lost", _lustre_lost),
    (rf"{_LUSTRE}{_CLIENT}Connection restored", _lustre_restored),
    (r"nfs: server (\S+) not responding", _nfs_silent),
    (r"nfs: server (\S+) OK", _nfs_ok),
    (
        rf"{_CEPH}(mds\d+) (?:reconnect denied|rejected session|session bl[ao]cklisted)",
        _ceph_evicted,
    ),
    (rf"{_CEPH}(mds\d+) hung", _ceph_hung),
    (rf"{_CEPH}(?:(mds\d+) (?:came back|reconnect success)|auto reconnect after)", _ceph_back),
    (rf"{_GPFS}This node (?:is being|will be|was|has been) expelled from", _gpfs_expelled),
    (rf"{_GPFS}Lost membership in cluster", _gpfs_expelled),
    (rf"{_GPFS}File System (\S+) unmounted by the system", _gpfs_unmounted),
    (rf"{_GPFS}Remounted \S+$", _gpfs_remounted),
    (rf"{_NVME}(?:controller is down; will reset|I/O .* timeout, reset controller)", _nvme_reset),
    (rf"{_NVME}(?:Disabling device after reset failure|Removing after probe failure)", _offline),
    (rf"{_NVME}\d+/\d+/\d+ default/read/poll queues", _disk_works),
    (
        r"(?:\w+: )?(?:critical medium|I/O) error, dev (nvme\w+|[sv]d[a-z]+), sector \d+"
        # A disk that lacks an optional command, such as DISCARD, refuses it in the same words.
        r"(?: op 0x[01]:| flags |$)",
        _io_error,
    ),
    (
        r"sd (\d+:\d+:\d+:\d+): (?:\[\w+\] )?(?:Device offlined|rejecting I/O to offline device)",
        _scsi_offline,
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
