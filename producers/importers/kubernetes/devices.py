"""The events of dynamic resource allocation: the devices in slices, and the claims on them."""

from collections.abc import Iterator

from fabriclog.producers.importers.declarations import declare_host
from fabriclog.producers.importers.format import Draft
from fabriclog.producers.importers.gpu_shares import GPU_MILLI, mig_milli
from fabriclog.producers.importers.kernel.nvidia_codes import XID_OFF_THE_BUS, xid_severity
from fabriclog.producers.importers.kubernetes.objects import ESTIMATED, Sighting
from fabriclog.producers.importers.namesakes import JobNames
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.hardware_names import gpu_uuid, host_name, slot_names


class Devices:
    """Remembers `freed:` for a claim that may be allocated again, and `claims:` for a pod's own."""

    def __init__(self, known: KnownState, scope: str) -> None:
        self._known, self._scope = known, scope

    def claim(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        claim, name = sighting.object, f"{self._scope}resourceclaim/{sighting.identity}"
        allocation, where, memory = claim["status"]["allocation"], claim.where, self._known.memory
        claims = []
        for result in allocation["devices"].each("results"):
            device = "/".join(result.name(part) for part in ("driver", "pool", "device"))
            claims.append({"resource": device, "gpu_milli": self._share(result, device)})
        users = [
            f"{sighting.namespace}/{user}"
            for each in claim["status"].each("reservedFor")
            if (user := each.text("name"))
        ]
        if claims:
            owner = {
                "job": self._job(sighting, users, now),
                "tenant": claim["metadata"].text("namespace"),
            }
            was_freed = memory.pop(f"freed:{name}", None)
            time = allocation.time("allocationTimestamp") or (now if was_freed else created)
            is_new = f"allocation:{name}" not in memory
            yield from self._known.begin(where, time, "allocation", name, claims=claims, **owner)
            # A claim says nothing of why it ended, so one that has a single pod ends with that.
            if is_new and len(users) == 1 and f"owner:{users[0]}" in memory:
                memory[f"claims:{users[0]}"] = [*memory.get(f"claims:{users[0]}", ()), name]
                memory[f"bound:{name}"] = True
        if sighting.is_deleted or not claims:
            ended = list(self._known.end(where, now, "allocation", name, attrs=ESTIMATED))
            was_bound = memory.pop(f"bound:{name}", None)
            if sighting.is_deleted:
                memory.pop(f"freed:{name}", None)
            elif ended or was_bound:
                memory[f"freed:{name}"] = True
            yield from ended

    def _job(self, sighting: Sighting, users: list[str], now: int) -> str:
        memory = self._known.memory
        if job := next(filter(None, (memory.get(f"owner:{user}") for user in users)), None):
            return str(job)
        name = users[0].partition("/")[2] if users else sighting.object["metadata"].name("name")
        return JobNames(memory).name(self._scope + sighting.namespace, name, now)

    def _share(self, result: Fields, device: str) -> int:
        """A share, or an administrator's access, takes nothing from other users."""
        is_shared = result.is_true("adminAccess") or result.text("shareID")
        if is_shared or "gpu" not in result.name("driver").lower():
            return 0
        if "-mig-" in device:
            return int(self._known.memory.get(f"mig:{device}") or mig_milli(device) or 0)
        return GPU_MILLI

    def slice(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        """Declares the devices of a resource slice, and raises their taints.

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
            # For passthrough, a GPU is listed a second time, under a UUID that the driver makes up.
            uuid = attributes.get("type") != "vfio" and gpu_uuid(attributes.get("uuid") or "")
            kind = "gpu" if uuid else attributes.get("type") or "device"
            address = attributes.get("pciBusID")
            places = [slot, *(slot_names(host, address) if host and address else ())]
            memory = round(details["capacity"]["memory"].quantity("value"))
            if share := mig_milli(f"{attributes.get('profile')} {attributes.get('productName')}"):
                self._known.memory[f"mig:{slot}"] = share
            if host:
                yield declare_host(where, host_name(host), created)
            yield from self._known.declare(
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
            yield from self._taints(details, uuid or slot, now)

    def _taints(self, device: Fields, resource: str, now: int) -> Iterator[Draft]:
        known, faults = self._known, []
        for taint in device.each("taints"):
            key, value = taint.name("key").rpartition("/")[2], taint.text("value") or ""
            code = str(XID_OFF_THE_BUS) if key == "gpu-lost" else value
            has_effect = taint.text("effect") not in (None, "None")
            if key in ("xid", "gpu-lost") and code.isdecimal() and len(code) < 6:
                fields = {"kind": "xid", "code": code, "severity": xid_severity(int(code))}
            else:
                fields = {
                    "kind": "taint",
                    "code": key,
                    "severity": "degraded" if has_effect else "info",
                }
            faults.append(fault := f"{resource}/taint/{key}{f'-{value}' if value else ''}")
            message = (
                f"its driver tainted it with {taint.name('key')}{f'={value}' if value else ''}"
            )
            time = taint.time("timeAdded") or now
            yield from known.begin(
                device.where, time, "fault", fault, resource=resource, message=message, **fields
            )
        for fault in set(known.memory.get(f"taints:{resource}", ())).difference(faults):
            yield from known.end(device.where, now, "fault", fault)
        if faults:
            known.memory[f"taints:{resource}"] = faults
        else:
            known.memory.pop(f"taints:{resource}", None)
