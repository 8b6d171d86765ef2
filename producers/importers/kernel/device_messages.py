"""What the kernel says of GPUs, NVSwitches, NICs and buses. The tables are the whole verdict."""

import re

from fabriclog.producers.importers.kernel.meanings import (
    BusRecovery,
    Garbled,
    GpuSeen,
    Meaning,
    Recovery,
    Symptom,
)
from fabriclog.producers.importers.kernel.nvidia_codes import (
    HARMLESS_SXIDS,
    XID_OFF_THE_BUS,
    xid_severity,
)
from fabriclog.schemas.hardware_names import gpu_uuid, pci_address

_ADDRESS = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2}(?:\.[0-7])?)"

_XIDS_OF_NVLINK_5 = range(144, 151)
_XID_RECOVERY_ACTION = 154
# The GPU has run out of spare memory rows, and remembers it.
_XID_REMAPPING_FAILED = 64

_SXID_SLOWDOWN_BEGINS, _SXID_SLOWDOWN_ENDS = 10004, 10005
_SLOWDOWN = f"sxid-{_SXID_SLOWDOWN_BEGINS}/degraded"

ALSO_ENDED = {
    # The GPU needs no recovery any more, so the errors that called for one are over.
    f"xid-{_XID_RECOVERY_ACTION}": "xid-",
    # Logs written by an earlier release hold the end of a slowdown as a fault.
    _SLOWDOWN: f"sxid-{_SXID_SLOWDOWN_ENDS}/",
}
"""From a recovery's label to the start of other labels that it ends on the same part."""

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


def _place(address: str) -> str:
    return pci_address(address) or address.lower()


def _xid(found: re.Match[str]) -> Meaning:
    place, code, rest = _place(found[1]), int(found[2]), found[3]
    text = re.sub(r"^pid=[^,]*, (name=[^,]*, )?", "", rest)
    label, severity, former = f"xid-{code}", xid_severity(code), None
    if code == _XID_RECOVERY_ACTION:
        action = text.lower().rpartition(" to ")[2]
        if "(none)" in action:
            return Recovery(place, label, text)
        severity = "fatal" if "reset" in action or "reboot" in action else "degraded"
        label += f"/{severity}"
    elif code in _XIDS_OF_NVLINK_5:
        severity = "fatal" if re.search(r"(?<![\w-])fatal\b", text, re.I) else "degraded"
        # Of those that are not fatal, the few that need a reset are followed by an Xid 154.
        if severity != "fatal" and re.search(r"\bnon-?fatal\b", text, re.I):
            severity, former = "info", f"{label}/degraded"
        label += f"/{severity}"
    cause = re.search(r"caused by previous Xid ([0-9]{1,5})", text, re.I)
    after = f"xid-{int(cause[1])}" if cause else None
    lasts = code == _XID_REMAPPING_FAILED
    verdict = ("xid", str(code), severity)
    return Symptom(place, "gpu", label, *verdict, text, after, lasts, former_label=former)


def _off_the_bus(found: re.Match[str]) -> Meaning:
    code, text = str(XID_OFF_THE_BUS), "GPU has fallen off the bus."
    return Symptom(_place(found[1]), "gpu", f"xid-{code}", "xid", code, "fatal", text, is_echo=True)


def _not_initialised(found: re.Match[str]) -> Meaning:
    """The driver could not start a GPU. It says so in two lines, at each try."""
    verdict, is_echo = ("gpu_init", "failed", "fatal"), "_" in found[2].partition(" ")[0]
    return Symptom(_place(found[1]), "gpu", "init", *verdict, found[2], is_echo=is_echo)


# From amdgpu_ras.c, amdgpu_job.c, amdgpu_device.c and gmc_v9_0.c of Linux: the text, the fault's
# code, its severity, and whether it is over at once.
_AMDGPU = (
    (r"(?<![\d.])0 (?:new )?(?:(?:un)?correctable|deferred) hardware errors", None, None, False),
    (r"uncorrectable hardware errors?\b.*detected.*", "uncorrectable", "fatal", False),
    (r"\bcorrectable hardware errors? detected.*", "correctable", "info", True),
    (r"poison is consumed.*|poison consumption.*", "poison", "degraded", True),
    (r"deferred hardware errors? detected.*", "deferred", "degraded", True),
    (r"(?:gpu reset\(\d+\)|asic reset|gpu recovery) failed.*", "reset_failed", "fatal", False),
    (r"gpu reset begin.*", "reset", "degraded", False),
    (r"device lost from bus.*", "lost", "fatal", False),
    (r"fatal error during gpu init.*", "init", "fatal", False),
    (r"ring \S+ timeout.*", "hang", "degraded", True),
    (r"(?:no-)?retry page fault.*|\] page fault.*", "page_fault", "app", True),
    (r"over temperature range.*|critical temperature fault.*", "shutdown", "fatal", False),
    (r"thermal throttling temperature reached.*", "throttling", "degraded", True),
    (r"(?:bad pages? |ras records).*(?:exceed|reach)\w* threshold.*", "bad_pages", "fatal", False),
)


def _amdgpu(found: re.Match[str]) -> Meaning | None:
    place = _place(found[1])
    if said := re.search(r"gpu reset\(\d+\) succeeded.*", found[2], re.I):
        return Recovery(place, "amdgpu", said[0])
    for pattern, code, severity, is_momentary in _AMDGPU:
        if said := re.search(pattern, found[2], re.I):
            if code is None or severity is None:
                return None
            verdict, text = ("amdgpu", code, severity), said[0].lstrip("] ")
            # Worn-out memory stays so, and is labelled apart from what a reset mends.
            lasts = code == "bad_pages"
            label = f"amdgpu{'-' if lasts else '/'}{code}"
            return Symptom(place, "gpu", label, *verdict, text, None, lasts, False, is_momentary)
    return None


def _gpu_seen(found: re.Match[str]) -> Meaning:
    uuid = gpu_uuid(found[2])
    return GpuSeen(_place(found[1]), uuid) if uuid else Garbled("a GPU's UUID")


def _sxid(found: re.Match[str]) -> Meaning | None:
    place, code, text = _place(found[1]), int(found[2]), found[3]
    word = re.split("[ ,]", text.lower())[0]
    if word in ("severity", "data"):
        return None
    if code == _SXID_SLOWDOWN_ENDS:
        return Recovery(place, _SLOWDOWN, text)
    severity = said = _SEVERITY_WORDS.get(word, "degraded")
    if "OVERT Threshold" in text:
        severity = "fatal"
    elif code in HARMLESS_SXIDS and said != "fatal":
        severity = "info"
    label, former = f"sxid-{code}/{severity}", f"sxid-{code}/{said}" if said != severity else None
    return Symptom(place, "switch", label, "sxid", str(code), severity, text, former_label=former)


# The text, the fault's code, and its severity, or None where the text ends the fault.
_MLX5 = (
    (r"\blink down\s*$", "link", "degraded"),
    (r"\blink (up|active)\s*$", "link", None),
    (r"port module event.*cable (unplugged|error).*", "cable", "degraded"),
    (r"port module event.*cable plugged", "cable", None),
    (r"health recovery succeeded", "health", None),
    (r"device's health compromised.*|fatal error \d+ detected", "health", "fatal"),
    (r"health issue observed.*severity\([0-2]\).*|health recovery failed", "health", "fatal"),
    (r"pci slot is unavailable|health recovery flow aborted.*", "health", "fatal"),
    (r"high temperature on sensors.*", "temperature", "degraded"),
)
# The network interface in "ib0: Link down", or the RDMA device in "mlx5_0: Port: 1 Link DOWN".
_MLX5_PORT = re.compile(r":? ([\w.-]{1,64}): (?:port: \d+ )?link down", re.I)


def _mlx5(found: re.Match[str]) -> Meaning | None:
    place = _place(found[1])
    for pattern, code, severity in _MLX5:
        if said := re.search(pattern, found[2], re.I):
            if severity is None:
                return Recovery(place, f"mlx5-{code}", said[0])
            label, lasts = f"mlx5-{code}/{severity}", code == "cable"
            port = _MLX5_PORT.match(found[2]) if code == "link" else None
            attrs = (("port", port[1]),) if port else ()
            verdict = ("mlx5", code, severity)
            return Symptom(place, "nic", label, *verdict, said[0], None, lasts, attrs=attrs)
    if said := re.search("health issue observed.*", found[2], re.I):
        return _mlx5_health_report(place, said[0])
    return None


def _mlx5_health_report(place: str, text: str) -> Symptom:
    """A momentary fault for a health report of a NIC.

    The NIC works on, and no line ends the report. A NIC that stops says so in other lines.

    Severity 3 is no verdict: the driver prints it whenever the firmware gives none.
    """
    former = None if re.search(r"severity\([4-7]\)", text, re.I) else "mlx5-health/fatal"
    label, verdict = "mlx5-health/degraded", ("mlx5", "health", "degraded")
    return Symptom(place, "nic", label, *verdict, text, is_momentary=True, former_label=former)


def _pcie(found: re.Match[str]) -> Meaning:
    driver, address, text, said = found.groups()
    if not (word := re.search(r"non-fatal|fatal|\bcorrect(ed|able)", said.lower())):
        return Garbled("a PCIe error")
    severity = _SEVERITY_WORDS[word[0]]
    code = "corrected" if severity == "info" else word[0]
    part = _KINDS_BY_DRIVER.get(driver.lower(), "device")
    return Symptom(_place(address), part, f"pcie/{code}", "pcie", code, severity, text)


def _containment(found: re.Match[str]) -> Meaning:
    """A port took its link down to contain an error, which cuts off all that is below it."""
    verdict = ("pcie", "fatal", "fatal")
    return Symptom(_place(found[1]), "device", "pcie/fatal", *verdict, found[2], is_echo=True)


def _pcie_recovery(found: re.Match[str]) -> Meaning:
    return BusRecovery(_place(found[1]), found[3].lower() == "successful", found[2])


def _cxl(found: re.Match[str]) -> Meaning | None:
    device, rest = found[2], found[3]
    word = re.search(r"\blog=(\w+)", rest.lower()) or re.search(
        r"cxl_(?:port_)?aer_(\w+)_error", found.string.lower()
    )
    if word:
        code = word[1]
    elif "trace_type=" in rest:
        code = "poison"
    elif "status:" in rest:
        code = "uncorrectable" if "first_error:" in rest else "correctable"
    else:
        return None
    severity = _SEVERITY_WORDS.get(code, "degraded")
    text = f"{found[1]} {rest.strip()}"
    return Symptom(_place(device), "pool", f"cxl/{code}", "cxl", code, severity, text)


PATTERNS = (
    (rf"NVRM: Xid \((?:PCI:)?{_ADDRESS}[^)]{{0,40}}\): ([0-9]{{1,5}}), ?(.*)", _xid),
    (rf"SXid \((?:PCI:)?{_ADDRESS}\): ([0-9]{{1,6}}), ?(.+)", _sxid),
    (rf"NVRM: GPU at (?:PCI:)?{_ADDRESS}: (GPU-\S*)", _gpu_seen),
    (rf"NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?{_ADDRESS}.*fallen off the bus", _off_the_bus),
    (rf"(?<!\S)(\S+) {_ADDRESS}: (?:AER: +)?(PCIe Bus Error: severity=([^,]*).*)", _pcie),
    (rf"NVRM: GPU {_ADDRESS}: ((?:RmInitAdapter|rm_init_adapter) failed.*)", _not_initialised),
    (rf"{_ADDRESS}: (DPC: containment event.*)", _containment),
    (rf"{_ADDRESS}: (AER: device recovery (successful|failed))", _pcie_recovery),
    (rf"mlx5_core {_ADDRESS}(.*)", _mlx5),
    (rf"amdgpu {_ADDRESS}:(.*)", _amdgpu),
    (r"\bmemdev=(\w+) host=([\w:.]{1,64}) serial=-?\w+:?(.*)", _cxl),
    (r"cxl_port_aer_\w+: device=([\w:.]+) host=([\w:.]{1,64}):? (.*)", _cxl),
    (r"\bS?Xid \(", lambda found: Garbled("an Xid")),
)
HINTS = (
    "xid",
    "nvrm: ",
    "mlx5_core",
    "pcie bus",
    "aer: device recovery",
    "memdev=",
    "amdgpu ",
    "dpc: ",
    "cxl_port_",
)
