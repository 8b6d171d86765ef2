"""What a kernel message says about hardware. The tables here are the whole verdict."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from fabriclog.producers.naming import gpu_uuid, pci_address

_MESSAGE_LENGTH_MAX = 500
_ADDRESS = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?)"

_XID_SEVERITIES = {
    **dict.fromkeys((13, 31, 32, 94), "app"),
    **dict.fromkeys((43, 45, 63), "info"),
    **dict.fromkeys((48, 62, 64, 74, 79, 95, 109, 119, 120, 136, 140, 143, 158, 171, 172), "fatal"),
}
_XIDS_OF_NVLINK_5 = range(144, 151)
_XID_RECOVERY_ACTION = 154
_XID_OFF_THE_BUS = "79"
# The GPU has run out of spare memory rows, and remembers it.
_XID_REMAPPING_FAILED = 64

_SEVERITY_WORDS = {
    **dict.fromkeys(("correctable", "corrected", "informational"), "info"),
    **dict.fromkeys(("non-fatal", "nonfatal", "warning"), "degraded"),
    **dict.fromkeys(("fatal", "failure", "uncorrectable"), "fatal"),
}
_KINDS_BY_DRIVER = {
    "nvidia": "gpu",
    "amdgpu": "gpu",
    "nvidia-nvswitch": "switch",
    "mlx5_core": "nic",
    "nvme": "storage",
    "cxl_pci": "pool",
}


class Symptom(NamedTuple):
    """One line's report of a fault. Lines with one `place` and `label` are alike."""

    place: str
    part: str
    label: str
    kind: str
    code: str
    severity: str
    message: str
    # The label of the fault on the same part that the line names as its cause.
    after: str | None = None
    outlasts_reboot: bool = False
    # It says again what another line says, so it does not raise the count.
    is_echo: bool = False


class Recovery(NamedTuple):
    """Ends the fault with this label, and those whose labels go on from it with a slash."""

    place: str
    label: str
    message: str


class GpuSeen(NamedTuple):
    place: str
    uuid: str


class Garbled(NamedTuple):
    """It starts like a report of a fault, and does not go on like one."""

    what: str


Meaning = Symptom | Recovery | GpuSeen | Garbled


def xid_severity(code: int) -> str:
    return _XID_SEVERITIES.get(code, "degraded")


def _place(address: str) -> str:
    return pci_address(address) or address.lower()


def _xid(found: re.Match[str]) -> Meaning:
    place, code, rest = _place(found[1]), int(found[2]), found[3]
    text = re.sub(r"^pid=[^,]*, (name=[^,]*, )?", "", rest)
    label, severity = f"xid-{code}", xid_severity(code)
    if code == _XID_RECOVERY_ACTION:
        action = text.lower().rpartition(" to ")[2]
        if "(none)" in action:
            return Recovery(place, label, text)
        severity = "fatal" if "reset" in action or "reboot" in action else "degraded"
        label += f"/{severity}"
    elif code in _XIDS_OF_NVLINK_5:
        severity = "fatal" if re.search(r"(?<![\w-])fatal\b", text, re.I) else "degraded"
        label += f"/{severity}"
    cause = re.search(r"caused by previous Xid ([0-9]{1,5})", text, re.I)
    after = f"xid-{int(cause[1])}" if cause else None
    lasts = code == _XID_REMAPPING_FAILED
    return Symptom(place, "gpu", label, "xid", str(code), severity, text, after, lasts)


def _off_the_bus(found: re.Match[str]) -> Meaning:
    code, text = _XID_OFF_THE_BUS, "GPU has fallen off the bus."
    return Symptom(_place(found[1]), "gpu", f"xid-{code}", "xid", code, "fatal", text, is_echo=True)


def _gpu_seen(found: re.Match[str]) -> Meaning:
    uuid = gpu_uuid(found[2])
    return GpuSeen(_place(found[1]), uuid) if uuid else Garbled("a GPU's UUID")


def _sxid(found: re.Match[str]) -> Meaning | None:
    code, text = str(int(found[2])), found[3]
    word = re.split("[ ,]", text.lower())[0]
    if word in ("severity", "data"):
        return None
    severity = _SEVERITY_WORDS.get(word, "degraded")
    label = f"sxid-{code}/{severity}"
    return Symptom(_place(found[1]), "switch", label, "sxid", code, severity, text)


# The text, the fault's code, and its severity, or None where the text ends the fault.
_MLX5 = (
    (r"\blink down\s*$", "link", "degraded"),
    (r"\blink up\s*$", "link", None),
    (r"port module event.*cable (unplugged|error).*", "cable", "degraded"),
    (r"port module event.*cable plugged", "cable", None),
    (r"health recovery succeeded", "health", None),
    (r"health issue observed.*severity\([4-7]\).*", "health", "degraded"),
    (r"device's health compromised.*|fatal error \d+ detected", "health", "fatal"),
    (r"health issue observed.*|health recovery failed", "health", "fatal"),
    (r"high temperature on sensors.*", "temperature", "degraded"),
)


def _mlx5(found: re.Match[str]) -> Meaning | None:
    place = _place(found[1])
    for pattern, code, severity in _MLX5:
        if said := re.search(pattern, found[2], re.I):
            if severity is None:
                return Recovery(place, f"mlx5-{code}", said[0])
            label, lasts = f"mlx5-{code}/{severity}", code == "cable"
            return Symptom(place, "nic", label, "mlx5", code, severity, said[0], None, lasts)
    return None


def _pcie(found: re.Match[str]) -> Meaning:
    driver, address, text, said = found.groups()
    if not (word := re.search(r"non-fatal|fatal|\bcorrect(ed|able)", said.lower())):
        return Garbled("a PCIe error")
    severity = _SEVERITY_WORDS[word[0]]
    code = "corrected" if severity == "info" else word[0]
    part = _KINDS_BY_DRIVER.get(driver.lower(), "device")
    return Symptom(_place(address), part, f"pcie/{code}", "pcie", code, severity, text)


def _cxl(found: re.Match[str]) -> Meaning | None:
    device, rest = found[2], found[3]
    word = re.search(r"\blog=(\w+)", rest.lower()) or re.search(
        r"cxl_aer_(\w+)_error", found.string.lower()
    )
    if word:
        code = word[1]
    elif "status:" in rest:
        code = "uncorrectable" if "first_error:" in rest else "correctable"
    else:
        return None
    severity = _SEVERITY_WORDS.get(code, "degraded")
    text = f"{found[1]} {rest.strip()}"
    return Symptom(_place(device), "pool", f"cxl/{code}", "cxl", code, severity, text)


_Reader = Callable[[re.Match[str]], Meaning | None]
_PATTERNS: tuple[tuple[str, _Reader], ...] = (
    (rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}[^)]{{0,40}}\): ([0-9]{{1,5}}), ?(.*)", _xid),
    (rf"SXid \((?:PCI:)?{_ADDRESS}\): ([0-9]{{1,6}}), ?(.+)", _sxid),
    (rf"NVRM: GPU at (?:PCI:)?{_ADDRESS}: (GPU-\S*)", _gpu_seen),
    (rf"NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_ADDRESS}.*fallen off the bus", _off_the_bus),
    (rf"(?<!\S)(\S+) {_ADDRESS}: (?:AER: +)?(PCIe Bus Error: severity=([^,]*).*)", _pcie),
    (rf"mlx5_core {_ADDRESS}(.*)", _mlx5),
    (r"\bmemdev=(\w+) host=([\w:.]{1,64}) serial=\w+:?(.*)", _cxl),
    (r"\bS?Xid \(", lambda found: Garbled("an Xid")),
)
_READERS = [(re.compile(pattern, re.I), reader) for pattern, reader in _PATTERNS]
_HINT = re.compile("xid|nvrm: |mlx5_core|pcie bus|memdev=")


def meaning_of(message: str) -> Meaning | None:
    """None for the many messages that say nothing of hardware faults."""
    return _meaning(message[:_MESSAGE_LENGTH_MAX]) if _HINT.search(message.lower()) else None


@lru_cache(maxsize=1024)
def _meaning(message: str) -> Meaning | None:
    message = " ".join(message.encode(errors="replace").decode().split())
    for pattern, reader in _READERS:
        if found := pattern.search(message):
            return reader(found)
    return None
