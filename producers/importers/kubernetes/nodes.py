"""The events of Kubernetes' nodes: their sizes, their NVLink domains, and what is wrong with them."""

import re
from collections.abc import Iterator
from typing import Any

from fabriclog.producers.importers.data_tables import data_table
from fabriclog.producers.importers.format import Draft
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.producers.importers.kernel.nvidia_codes import xid_severity
from fabriclog.producers.importers.kubernetes.objects import Sighting
from fabriclog.producers.importers.kubernetes.quantities import amounts, units_of, units_text
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.hardware_names import host_aliases, host_name

_CONDITIONS = [
    (re.compile(row["pattern"]), row["fault_when"])
    for row in data_table(__package__, "conditions")["conditions"]
]
# "Xid 79", the driver's "Xid (PCI:0000:3b:00): 79", "Xid errors: [13, 79]", "ErrorCode:79 ... XID".
_XIDS = re.compile(
    r"(?:(?<!s)xid(?: \(PCI[^)]*\))?(?:[ :_=-]*(?:errors?|detected))*[ :_=\[-]*"
    r"|errorcode: ?(?=.*(?<!s)xid))([0-9]{1,3}(?:, ?[0-9]{1,3})*)(?![0-9])",
    re.IGNORECASE,
)
_OWN_LABELS = ("NotReady", "UnhealthyGpus", "Cordoned")


class Nodes:
    """Remembers `node:` for a node that exists, and `units:` for one that divides its GPUs."""

    def __init__(self, known: KnownState) -> None:
        self._known = known

    def learn(self, sighting: Sighting) -> dict[str, float]:
        """Take note of how a node divides its GPUs, which its pods' sizes depend on."""
        key, memory = f"units:{host_name(sighting.identity)}", self._known.memory
        if units := units_of(sighting.object):
            memory[key] = units
        elif sighting.object["status"]["capacity"]:
            memory.pop(key, None)
        return units

    def observe(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        node, known = sighting.object, self._known
        name, status, where = host_name(sighting.identity), node["status"], node.where
        if sighting.is_deleted:
            yield from self.retire(where, now, sighting.identity)
            return
        known.memory[f"node:{sighting.identity}"] = True
        units = self.learn(sighting)
        capacity, usable = (
            amounts(status[key], units, is_capacity=True) for key in ("capacity", "allocatable")
        )
        more: dict[str, Any] = {"attrs": {"gpu_units": units_text(units)}} if units else {}
        # The nodes of an NVL72 rack share one NVLink domain, and fail with its switches.
        if clique := node["metadata"]["labels"].text("nvidia.com/gpu.clique"):
            more["domains"] = [domain := f"nvlink/{clique}"]
            yield from known.declare(where, created, now, domain, kind="nvlink_domain")
        aliases = host_aliases(name) or None
        yield from known.declare(
            where, created, now, name, kind="node", aliases=aliases, **capacity, **more
        )

        def fault(label: str, is_open: bool, time: int, **fields: str | None) -> Iterator[Draft]:
            return known.set_fault(where, time, name, label, is_open, kind=label, **fields)

        for each in status.each("conditions"):
            label, time = each.name("type"), each.time("lastTransitionTime") or now
            said = {"code": each.text("reason"), "message": each.text("message")}
            if label == "Ready":
                yield from fault(
                    "NotReady", not each.is_true("status"), time, severity="fatal", **said
                )
            elif (is_bad := _is_bad(each)) is not None:
                yield from fault(label, is_bad, time, severity=_severity(each), **said)
        # An agent that is taken away takes its conditions with it.
        if listed := [each.name("type") for each in status.each("conditions")]:
            for open_fault in known.names("fault", f"{name}/"):
                label = open_fault.removeprefix(f"{name}/")
                if "/" not in label and label not in (*listed, *_OWN_LABELS):
                    yield from fault(label, False, now)
        gpus, free = (each.get("gpu_milli", 0) / GPU_MILLI for each in (capacity, usable))
        message = f"only {free:g} of its {gpus:g} GPUs are allocatable"
        is_short = bool(status["allocatable"]) and free < gpus
        yield from fault("UnhealthyGpus", is_short, now, severity="degraded", message=message)
        cordoned = (
            t.time("timeAdded")
            for t in node["spec"].each("taints")
            if t.text("key") == "node.kubernetes.io/unschedulable"
        )
        is_cordoned = node["spec"].is_true("unschedulable")
        yield from fault("Cordoned", is_cordoned, next(cordoned, None) or now, severity="info")

    def retire(self, where: str, time: int, node: str) -> Iterator[Draft]:
        for key in (f"node:{node}", f"units:{host_name(node)}"):
            self._known.memory.pop(key, None)
        for fault in self._known.names("fault", f"{host_name(node)}/"):
            yield from self._known.end(where, time, "fault", fault)
        yield from self._known.retire(where, time, host_name(node))


def _is_bad(condition: Fields) -> bool | None:
    """Whether a condition tells of a fault. None if it says nothing either way."""
    label, status = condition.name("type"), (condition.text("status") or "").lower()
    fault_when = next((when for pattern, when in _CONDITIONS if pattern.search(label)), None)
    if fault_when is None and status == "true":
        condition.file.leave_unused("conditions of nodes that are not known")
        warning = f"a node has the condition {label[:60]}, which is not known and may be a fault"
        condition.file.warn(warning, condition.line)
    # The kubelet's own conditions turn Unknown with the node, which is a fault by itself.
    return None if fault_when in (None, "never") else status == fault_when


def _severity(condition: Fields) -> str:
    """As grave as the Xid that it names. An agent has judged the node unwell, so at least degraded."""
    lists = _XIDS.findall(f"{condition.text('reason')} {condition.text('message')}")
    codes = [code for listed in lists for code in listed.split(",")]
    return "fatal" if any(xid_severity(int(code)) == "fatal" for code in codes) else "degraded"
