"""Turns Kubernetes objects, as they are seen, into events. `import` and `collect` share it.

The API shows how an object stands, and not what happened to it. So each sighting is compared with
what is remembered, and only the difference gives events. An event takes the object's own time for
it where there is one. Otherwise it takes the time of the sighting, and an end is marked estimated.

`state_changes.py` remembers the open allocations and faults, and the declarations. The modules for
pods, nodes and devices add keys of their own. A collector keeps that memory on disk.

An object that is seen again unchanged gives no new fact. Pods and claims go by their uids, so a
name that is used again is another allocation. Only a whole list shows that an object is gone.
"""

import json
from collections.abc import Iterable
from urllib.parse import unquote

from fabriclog.producers.importers.format import Draft, PastEvents, natural_key
from fabriclog.producers.importers.kubernetes.devices import Devices
from fabriclog.producers.importers.kubernetes.nodes import Nodes
from fabriclog.producers.importers.kubernetes.objects import ESTIMATED, NAME, Sighting
from fabriclog.producers.importers.kubernetes.pods import Pods
from fabriclog.producers.importers.state_changes import KnownState, Memory


class Tracker:
    """Compares each sighting with what it remembers, and gives events for what has changed."""

    def __init__(self, memory: Memory, cluster: str | None) -> None:
        self.known = KnownState(natural_key(NAME, cluster or ""), memory)
        self.latest = 0
        """The latest time that any object has told of. A watch's events have none."""
        self._scope = f"{cluster}/" if cluster else ""
        self._pods, self._nodes = Pods(self.known, self._scope), Nodes(self.known)
        self._devices = Devices(self.known, self._scope)

    def recall(self, history: PastEvents, before: int) -> None:
        """Work out from the log what a collector would remember."""
        memory, own = self.known.memory, f"{self.known.prefix}/"
        self.known.recall(history, before)
        for event in history.events("resource.declared", own, ("resource", "attrs")):
            if units := dict(event["attrs"] or ()).get("gpu_units"):
                memory[f"units:{event['resource']}"] = json.loads(units)
        fields = ("allocation", "job", "tenant")
        for event in history.events("allocation.requested", f"{NAME}/", fields):
            cluster = unquote(event["fact"].split("/")[1])
            scope = "/".join(filter(None, (cluster, event["tenant"] or "default")))
            if "/" not in event["job"]:
                self._pods.names.name(scope, event["job"], 0)
            if event["fact"].startswith(own):
                pod = event["allocation"].removeprefix(f"{self._scope}pod/").partition("@")[0]
                memory[f"owner:{pod}"] = event["job"]
        for fault in self.known.names("fault"):
            resource, is_taint, _ = fault.partition("/taint/")
            if is_taint:
                memory[f"taints:{resource}"] = [*memory.get(f"taints:{resource}", ()), fault]
            elif fault.startswith(f"{self._scope}pod/"):
                memory[f"crashing:{fault.rpartition('/')[0]}"] = True

    def learn(self, sightings: Iterable[Sighting]) -> None:
        """Take in what other objects' events depend on, as files may come in any order."""
        pods = []
        for one in sightings:
            if one.kind == "Node":
                self._nodes.learn(one)
            elif one.kind == "Pod":
                pods.append((one.object["metadata"].time("creationTimestamp") or 0, one))
        for _, one in sorted(pods, key=lambda pair: (pair[0], pair[1].identity)):
            self._pods.learn(one, 0)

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
            "Pod": self._pods.observe,
            "Node": self._nodes.observe,
            "ResourceClaim": self._devices.claim,
            "ResourceSlice": self._devices.slice,
        }[sighting.kind]
        since = (now or 0) if created is None else created
        return list(observe(sighting, since, self.latest if now is None else now))

    def running_pods(self) -> set[str]:
        prefix = f"{self._scope}pod/"
        return {name.removeprefix(prefix) for name in self.known.names("allocation", prefix)}

    def missing(self, kind: str, present: set[str], now: int, namespace: str = "") -> list[Draft]:
        """Ends what a whole listing no longer has."""
        if kind == "Node":
            nodes = {name for name in self.known.names("node") if name not in present}
            return [one for name in sorted(nodes) for one in self._nodes.retire(NAME, now, name)]
        prefix = f"{self._scope}{kind.lower()}/"
        drafts: list[Draft] = []
        for noun in ("allocation", "queued"):
            for name in self.known.names(noun, prefix + namespace):
                if name.removeprefix(prefix) not in present:
                    ended = {"reason": "deleted", "attrs": ESTIMATED}
                    drafts += self.known.end(NAME, now, "allocation", name, **ended)
                    drafts += self._pods.withdraw(NAME, now, name, "deleted")
                    drafts += self._pods.forget(NAME, now, name)
        if kind == "Pod":
            self._pods.names.forget_old(now)
        return drafts
