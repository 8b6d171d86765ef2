"""Turns Kubernetes objects, as they are seen, into events. `import` and `collect` share it.

The API shows how an object stands, and not what happened to it. So each sighting is compared with
what is remembered, and only the difference gives events. An event takes the object's own time for
it where there is one. Otherwise it takes the time of the sighting, and an end is marked estimated.

`state_changes.py` remembers the open allocations and faults, and the declarations. This module adds
`queued:` for a pod that has no node yet, `node:` for a node that exists, and `freed:` for a claim
that was released and may be allocated again. A collector keeps that memory on disk.

An object that is seen again unchanged gives no new fact. Pods and claims go by their uids, so a
name that is used again is another allocation. Only a whole list shows that an object is gone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.allocations import GPU_MILLI
from fabriclog.producers.importers.declarations import declare_host
from fabriclog.producers.importers.format import Draft, draft, natural_key
from fabriclog.producers.importers.kubernetes.objects import Fields, pod_amounts
from fabriclog.producers.importers.state_changes import KnownState, Memory
from fabriclog.schemas.hardware_names import gpu_uuid, host_aliases, host_name, slot_names

NAME = "kubernetes"
_ENDED = ("succeeded", "failed")
_JOB_LABELS = ("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name")
_ESTIMATED = {"estimated": "time"}


class Sighting(NamedTuple):
    """An object as a list or a watch showed it."""

    kind: str
    object: Fields
    is_deleted: bool = False

    @property
    def identity(self) -> str:
        """What tells this object from all others of its kind.

        Names are reused, and uids are not. A trimmed listing may have only the creation time.
        """
        metadata = self.object["metadata"]
        name = metadata.name("name")
        if self.kind in ("Node", "ResourceSlice"):
            return name
        run = metadata.text("uid") or metadata.text("creationTimestamp") or ""
        return f"{metadata.text('namespace') or 'default'}/{name}@{run}"


class Tracker:
    """Compares each sighting with what it remembers, and gives events for what has changed."""

    def __init__(self, memory: Memory, cluster: str | None) -> None:
        self.known = KnownState(natural_key(NAME, cluster or ""), memory)
        self.latest = 0
        """The latest time that any object has told of. A watch's events have none."""
        self._scope = f"{cluster}/" if cluster else ""

    def observe(self, sighting: Sighting, now: int | None) -> list[Draft]:
        """The events that a sighting gives. `now` is when it was seen, if that is known."""
        metadata = sighting.object["metadata"]
        created = metadata.time("creationTimestamp")
        grace = round(metadata.quantity("deletionGracePeriodSeconds") * 10**6)
        conditions = sighting.object["status"].each("conditions")
        told = [created, *(each.time("lastTransitionTime") for each in conditions)]
        told.append((metadata.time("deletionTimestamp") or 0) - grace)
        self.latest = max(self.latest, *filter(None, told), 0)
        observe = {
            "Pod": self._pod,
            "Node": self._node,
            "ResourceClaim": self._claim,
            "ResourceSlice": self._slice,
        }[sighting.kind]
        since = (now or 0) if created is None else created
        return list(observe(sighting, since, self.latest if now is None else now))

    def missing(self, kind: str, present: set[str], now: int, namespace: str = "") -> list[Draft]:
        """Ends what a whole listing no longer has."""
        if kind == "Node":
            nodes = {name for name in self.known.names("node") if name not in present}
            return [one for name in sorted(nodes) for one in self._retire(NAME, now, name)]
        prefix = f"{self._scope}{kind.lower()}/"
        drafts: list[Draft] = []
        for noun, end in (("allocation", self._release_about), ("queued", self._withdraw)):
            for name in self.known.names(noun, prefix + namespace):
                if name.removeprefix(prefix) not in present:
                    drafts += end(NAME, now, name, "deleted")
        return drafts

    def _release_about(
        self, where: str, time: int, name: str, reason: str | None
    ) -> Iterator[Draft]:
        """Ends an allocation whose end was not seen, with the time marked as an estimate."""
        return self.known.end(where, time, "allocation", name, reason=reason, attrs=_ESTIMATED)

    def _pod(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        pod, known = sighting.object, self.known
        spec, status, where = pod["spec"], pod["status"], pod.where
        name = f"{self._scope}pod/{sighting.identity}"
        if not spec:
            return
        owner = {"job": _job_of(pod["metadata"]), "tenant": pod["metadata"].text("namespace")}
        amounts, asked = pod_amounts(spec), f"{known.prefix}/{natural_key(name)}/requested"
        yield draft(
            where,
            "allocation.requested",
            created,
            asked,
            allocation=name,
            claims=[amounts],
            **owner,
        )
        conditions = {each.text("type"): each for each in status.each("conditions")}
        known.memory[f"queued:{name}"] = asked
        if node := spec.text("nodeName"):
            del known.memory[f"queued:{name}"]
            scheduled = conditions.get("PodScheduled")
            start = (scheduled and scheduled.time("lastTransitionTime")) or status.time("startTime")
            claims = [{"resource": host_name(node), **amounts}]
            yield from known.begin(
                where,
                max(start or 0, created),
                "allocation",
                name,
                (asked,),
                claims=claims,
                **owner,
            )
        phase = status.text("phase") or ""
        if phase.lower() not in _ENDED and not sighting.is_deleted:
            return
        ends = [each["state"]["terminated"] for each in status.each("containerStatuses")]
        finished = max(filter(None, (end.time("finishedAt") for end in ends)), default=None)
        disruption = conditions.get("DisruptionTarget")
        words = [phase if phase.lower() in _ENDED else "deleted", status.text("reason")]
        words += [disruption.text("reason")] if disruption else []
        words += [end.text("reason") for end in ends if end.text("reason") != "Completed"]
        reason = " ".join(dict.fromkeys(filter(None, words)))
        attrs = None if finished else _ESTIMATED
        yield from known.end(where, finished or now, "allocation", name, reason=reason, attrs=attrs)
        yield from self._withdraw(where, max(now, created), name, reason)

    def _withdraw(self, where: str, time: int, name: str, reason: str) -> Iterator[Draft]:
        if asked := self.known.memory.pop(f"queued:{name}", None):
            fact = f"{asked.rpartition('/')[0]}/released"
            yield draft(
                where, "allocation.released", time, fact, [asked], allocation=name, reason=reason
            )

    def _node(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        node, known = sighting.object, self.known
        name, status, where = host_name(sighting.identity), node["status"], node.where
        if sighting.is_deleted:
            yield from self._retire(where, now, sighting.identity)
            return
        known.memory[f"node:{sighting.identity}"] = True
        capacity = status["capacity"].amounts()
        aliases = host_aliases(name) or None
        yield from known.declare(
            where, created, now, name, kind="node", aliases=aliases, **capacity
        )

        def fault(label: str, is_open: bool, time: int, **fields: str | None) -> Iterator[Draft]:
            return known.set_fault(where, time, name, label, is_open, kind=label, **fields)

        for each in status.each("conditions"):
            label, holds = each.name("type"), each.is_true("status")
            time = each.time("lastTransitionTime") or now
            said = {"code": each.text("reason"), "message": each.text("message")}
            if label == "Ready":
                yield from fault("NotReady", not holds, time, severity="fatal", **said)
            elif label.endswith(("Pressure", "Unavailable", "Problem", "Deadlock")):
                yield from fault(label, holds, time, severity="degraded", **said)
        gpus, usable = (
            each.amounts().get("gpu_milli", 0)
            for each in (status["capacity"], status["allocatable"])
        )
        message = f"only {usable / GPU_MILLI:g} of its {gpus / GPU_MILLI:g} GPUs are allocatable"
        is_short = bool(status["allocatable"]) and usable < gpus
        yield from fault("UnhealthyGpus", is_short, now, severity="degraded", message=message)
        cordoned = (
            t.time("timeAdded")
            for t in node["spec"].each("taints")
            if t.text("key") == "node.kubernetes.io/unschedulable"
        )
        is_cordoned = node["spec"].is_true("unschedulable")
        yield from fault("Cordoned", is_cordoned, next(cordoned, None) or now, severity="info")

    def _retire(self, where: str, time: int, node: str) -> Iterator[Draft]:
        self.known.memory.pop(f"node:{node}", None)
        for fault in self.known.names("fault", f"{host_name(node)}/"):
            yield from self.known.end(where, time, "fault", fault)
        yield from self.known.retire(where, time, host_name(node))

    def _claim(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        claim, name = sighting.object, f"{self._scope}resourceclaim/{sighting.identity}"
        allocation, where = claim["status"]["allocation"], claim.where
        claims = []
        for result in allocation["devices"].each("results"):
            device = "/".join(result.name(part) for part in ("driver", "pool", "device"))
            # A share, or an administrator's access, takes nothing from other users.
            is_shared = result.is_true("adminAccess") or result.text("shareID")
            is_gpu = "gpu" in result.name("driver").lower() and "-mig-" not in device
            claims.append({"resource": device, "gpu_milli": GPU_MILLI * (is_gpu and not is_shared)})
        if claims:
            users = [user.text("name") for user in claim["status"].each("reservedFor")]
            metadata = claim["metadata"]
            owner = {
                "job": next(filter(None, users), metadata.name("name")),
                "tenant": metadata.text("namespace"),
            }
            was_freed = self.known.memory.pop(f"freed:{name}", None)
            time = allocation.time("allocationTimestamp") or (now if was_freed else created)
            yield from self.known.begin(where, time, "allocation", name, claims=claims, **owner)
        if sighting.is_deleted or not claims:
            ended = list(self._release_about(where, now, name, None))
            if sighting.is_deleted:
                self.known.memory.pop(f"freed:{name}", None)
            elif ended:
                self.known.memory[f"freed:{name}"] = True
            yield from ended

    def _slice(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        """Declares the devices of a resource slice.

        A slice is made anew whenever its driver restarts, so its deletion retires nothing.
        """
        spec, where = sighting.object["spec"], sighting.object.where
        host = spec.text("nodeName")
        for device in () if sighting.is_deleted else spec.each("devices"):
            # Before v1beta2 a device's details lay one level down.
            details = device["basic"] or device
            attributes = {
                key.rpartition("/")[2]: details["attributes"][key].text("string")
                for key in details["attributes"].values
            }
            slot = f"{spec.name('driver')}/{spec['pool'].name('name')}/{device.name('name')}"
            uuid = gpu_uuid(attributes.get("uuid") or "")
            kind = "gpu" if uuid else attributes.get("type") or "device"
            address = attributes.get("pciBusID")
            places = [slot, *(slot_names(host, address) if host and address else ())]
            memory = round(details["capacity"]["memory"].quantity("value"))
            if host:
                yield declare_host(where, host_name(host), created)
            yield from self.known.declare(
                where,
                created,
                now,
                uuid or slot,
                kind=kind,
                parent=host and host_name(host),
                aliases=places if uuid else None,
                gpu_milli=GPU_MILLI if kind == "gpu" else None,
                bytes=memory or None,
                attrs={"model": model} if (model := attributes.get("productName")) else None,
            )


def _job_of(metadata: Fields) -> str:
    labelled = (metadata["labels"].text(label) for label in _JOB_LABELS)
    owners = (
        o.text("name")
        for o in metadata.each("ownerReferences")
        if (o.text("kind") or "").endswith("Job")
    )
    return next(filter(None, (*labelled, *owners)), metadata.name("name"))
