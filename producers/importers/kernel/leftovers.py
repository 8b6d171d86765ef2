"""Sorts the kernel's lines that no table explains: the routine ones, and those that look like trouble."""

import re

ROUTINE = "kernel lines that tell of no fault"
PROGRAMS = "lines of programs other than the kernel"

_DRIVERS = re.compile(
    r"(?P<nvidia>NVRM|nvidia-nvswitch\d*:|nvidia-nvlink:)|(?P<amd>amdgpu)"
    r"|(?P<network>mlx[45]_(?:core|ib)|bnxt_|\befa\b|hfi1)|(?P<bus>Hardware Error|AER:|DPC:|pciehp)"
)
_KINDS = {
    "nvidia": "the GPU driver",
    "amd": "the GPU driver",
    "network": "a network adapter's driver",
    "bus": "PCIe or the firmware",
}
# What NVIDIA's driver says at every boot, and around an Xid that is read from its own line.
_NVIDIA_ROUTINE = re.compile(
    r"loading NVIDIA|Serial Number|[Pp]ersistence mode|crash dump|nvidia-bug-report|is unloaded"
    r"|module is unloaded|The NVIDIA GPU|\(PCI ID: |Severity \d|, Data \{|Nvlink Core|Probing device"
    r"|using MSI|open \(major|Unregistered"
)
_TROUBLE = re.compile(
    r"(?<![a-z_])(?:fail|fatal|unrecoverable|hang|hung|timed? ?out|lost|not responding|link down"
    r"|uncorrectable hardware error\(|replace this|card not present|\*error\*)",
    re.IGNORECASE,
)
# The details that follow a report which is read from its first line.
_DETAILS = re.compile(r"recovery failed|severity|, type: |error received|detected")


def suspicious_source(message: str) -> str | None:
    """Whose line it is, if it may tell of a fault that no table knows."""
    if not (found := _DRIVERS.search(message, 0, 200)):
        return None
    if found.lastgroup == "nvidia":
        return None if _NVIDIA_ROUTINE.search(message) else _KINDS["nvidia"]
    is_detail = found.lastgroup == "bus" and _DETAILS.search(message)
    return _KINDS[found.lastgroup or ""] if _TROUBLE.search(message) and not is_detail else None
