"""Which machine, GPU and job a series is about, by all its labels.

A Prometheus server adds labels of its own, and renames those of the exporter that clash with them.
"""

import ipaddress
import re
from collections.abc import Mapping

from fabriclog.schemas.hardware_names import gpu_uuid, host_name

Labels = Mapping[str, str]

# Where relabelling puts the name that the scheduler has for the machine.
_NODE_LABELS = (
    *("exported_node", "node", "kubernetes_node", "kubernetes_node_name", "k8s_node_name"),
    *("node_name", "nodename", "kubernetes_io_hostname"),
)
# An agent that forwards series often puts its own name in these.
_AGENT_LABELS = ("host_name", "host")
_EXPORTER = re.compile(r"exporter|dcgm")
_CONTAINER_ID = re.compile(r"[0-9a-f]{12}(?:[0-9a-f]{52})?|localhost")


def stated_host(labels: Labels) -> str:
    """The machine as the exporter or its address gives it, which may be a pod's name or an IP."""
    return host_name(labels.get("hostname") or _address(labels))


def host_of(labels: Labels, unames: Mapping[str, str]) -> str:
    """The machine, or nothing if no label names it. `unames` has node_exporter's, by instance."""
    own = host_name(labels.get("exported_hostname") or labels.get("hostname") or "")
    if own == labels.get("pod") or _EXPORTER.search(own) or _CONTAINER_ID.fullmatch(own):
        own = ""
    address, nodes = host_name(_address(labels)), (labels.get(key) for key in _NODE_LABELS)
    if _EXPORTER.search(address) or ".svc" in address:
        address = ""
    others = (
        *nodes,
        own,
        *map(labels.get, _AGENT_LABELS),
        address,
        unames.get(labels.get("instance", "")),
    )
    best = next((host_name(one) for one in others if one and not _is_address(one)), "")
    # A short and a full name are aliases, so the one that the exporter gives can stay.
    stated = own or address
    return stated if not best or best.partition(".")[0] == stated.partition(".")[0] else best


def _address(labels: Labels) -> str:
    instance = labels.get("instance", "")
    return instance.rpartition(":")[0] if re.search(r":[0-9]+$", instance) else instance


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name.strip("[]"))
    except ValueError:
        return name == "localhost"
    return True


def uuid_of(labels: Labels) -> str | None:
    """The GPU's UUID, under whatever name a site has given its label."""
    if usual := gpu_uuid(labels.get("uuid") or labels.get("gpu_uuid") or ""):
        return usual
    values = (value for value in labels.values() if value.startswith("GPU-"))
    return next(filter(None, map(gpu_uuid, values)), None)


def places_of(labels: Labels) -> list[str]:
    """The GPU's slots in its host: its index, and then its PCI address."""
    index = labels.get("gpu") or labels.get("device", "").removeprefix("nvidia")
    return [*[f"gpu{index}"] * index.isdecimal(), *filter(None, [labels.get("pci_bus_id")])]


def user_of(labels: Labels) -> tuple[str, str | None] | None:
    """The job that uses the GPU and its namespace. The exporter's own pod is none."""
    for prefix in ("exported_", ""):
        job = labels.get(f"{prefix}pod") or labels.get(f"{prefix}pod_name")
        is_own = (
            job == labels.get("hostname")
            or "exporter" in f"{labels.get(f'{prefix}container')}"
            or re.search("(?:dcgm|metrics|gpu)-exporter", job or "")
        )
        if job and (prefix or not is_own):
            return job, labels.get(f"{prefix}namespace") or labels.get(f"{prefix}pod_namespace")
    job = labels.get("hpc_job")
    return (job, None) if job else None
