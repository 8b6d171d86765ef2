"""How importers and collectors name hardware, so that one thing has one identity.

A part with a serial identity, such as a GPU's UUID, is the resource. The slots that it sits in,
`host/gpu3` and `host/0000:3b:00`, are its aliases. A source that knows only a slot uses that as
the name, and the `aliases` view joins the two when a question is asked.
"""

import ipaddress
import re

_PCI_ADDRESS = re.compile(
    r"(?:pci:)?(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}):([0-9a-f]{2})(?:\.([0-7]))?", re.IGNORECASE
)
_GPU_UUID = re.compile(r"(?:gpu-)?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})", re.IGNORECASE)


def host_name(text: str) -> str:
    return text.strip().rstrip(".").lower()


def host_aliases(text: str) -> list[str]:
    """The short name of a fully qualified host, which is what schedulers tend to use."""
    host = host_name(text)
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return [host.partition(".")[0]] if "." in host else []
    return []


def pci_address(text: str) -> str | None:
    """One spelling for all. Function 0 is left out, as Xid lines do not give it."""
    if not (match := _PCI_ADDRESS.fullmatch(text.strip())):
        return None
    domain, bus, device, function = (int(part or "0", 16) for part in match.groups())
    return f"{domain:04x}:{bus:02x}:{device:02x}" + (f".{function}" if function else "")


def gpu_uuid(text: str) -> str | None:
    match = _GPU_UUID.fullmatch(text.strip())
    return f"GPU-{match[1].lower()}" if match else None


def slot(host: str, place: str) -> str:
    """`place` is a PCI address in any spelling, or a name such as `gpu3` or `mlx5_0`."""
    return f"{host_name(host)}/{pci_address(place) or place.lower()}"


def slot_names(host: str, *places: str) -> list[str]:
    """All that a part in these slots may be called, to be its aliases."""
    return [slot(name, place) for name in (host, *host_aliases(host)) for place in places]
