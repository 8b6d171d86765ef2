"""The events of Kubernetes' pods: their waits, what they hold, their restarts and their ends."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Draft, draft, natural_key
from fabriclog.producers.importers.kubernetes.objects import ESTIMATED, Sighting, job_of
from fabriclog.producers.importers.kubernetes.quantities import pod_amounts
from fabriclog.producers.importers.namesakes import JobNames
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.hardware_names import host_name

_ENDED = ("succeeded", "failed")


class Pods:
    """Remembers `queued:` for a pod that has no node yet, and `owner:` for one that has claims."""

    def __init__(self, known: KnownState, scope: str) -> None:
        self._known, self._scope = known, scope
        self.names = JobNames(known.memory)

    def learn(self, sighting: Sighting, now: int) -> str:
        """The pod's job. It is noted for the resource claims, which name only the pod."""
        metadata = sighting.object["metadata"]
        job = self.names.name(self._scope + sighting.namespace, job_of(metadata), now)
        if sighting.object["spec"].values.get("resourceClaims"):
            self._known.memory[f"owner:{sighting.namespace}/{metadata.name('name')}"] = job
        return job

    def observe(self, sighting: Sighting, created: int, now: int) -> Iterator[Draft]:
        pod, known = sighting.object, self._known
        spec, status, where = pod["spec"], pod["status"], pod.where
        name = f"{self._scope}pod/{sighting.identity}"
        if not spec:
            pod.file.leave_unused("pods without a spec")
            return
        job, node = self.learn(sighting, now), host_name(spec.text("nodeName") or "")
        owner = {"job": job, "tenant": pod["metadata"].text("namespace")}
        held = pod_amounts(pod, known.memory.get(f"units:{node}", {}))
        asked = f"{known.prefix}/{natural_key(name)}/requested"
        yield draft(
            where, "allocation.requested", created, asked, allocation=name, claims=[held], **owner
        )
        was_held = f"allocation:{name}" in known.memory
        conditions = {each.text("type"): each for each in status.each("conditions")}
        scheduled = conditions.get("PodScheduled")
        start = (scheduled and scheduled.time("lastTransitionTime")) or status.time("startTime")
        start = max(start or 0, created)
        known.memory[f"queued:{name}"] = asked
        has_ended = (status.text("phase") or "").lower() in _ENDED or sighting.is_deleted
        if node:
            del known.memory[f"queued:{name}"]
            claims = [{"resource": node, **held}]
            yield from known.begin(
                where, start, "allocation", name, (asked,), claims=claims, **owner
            )
            yield from self._restarts(pod, name, node, job, has_ended=has_ended)
        if not has_ended:
            return
        finished, reason = _finished(status), _reason(status, conditions.get("DisruptionTarget"))
        # A pod that is first seen when it has ended did so at the last time that it tells of.
        told = max(
            filter(None, (each.time("lastTransitionTime") for each in conditions.values())),
            default=0,
        )
        is_witnessed = sighting.is_deleted or (was_held and told <= start)
        time = finished or (now if is_witnessed else max(told, start))
        fields = {"reason": reason, "attrs": None if finished else ESTIMATED}
        yield from known.end(where, time, "allocation", name, **fields)
        yield from self.withdraw(where, max(now, created), name, reason)
        yield from self.forget(where, time, name)
        for claim in known.memory.pop(f"claims:{sighting.identity.partition('@')[0]}", ()):
            yield from known.end(where, time, "allocation", claim, **fields)

    def withdraw(self, where: str, time: int, name: str, reason: str) -> Iterator[Draft]:
        if asked := self._known.memory.pop(f"queued:{name}", None):
            fact = f"{asked.rpartition('/')[0]}/released"
            yield draft(
                where, "allocation.released", time, fact, [asked], allocation=name, reason=reason
            )

    def forget(self, where: str, time: int, name: str) -> Iterator[Draft]:
        """Ends what was remembered of a pod that is gone."""
        pod = name.removeprefix(f"{self._scope}pod/").partition("@")[0]
        if self._known.memory.pop(f"crashing:{name}", None):
            for fault in self._known.names("fault", f"{name}/"):
                yield from self._known.end(where, time, "fault", fault)
        self._known.memory.pop(f"owner:{pod}", None)

    def _restarts(
        self, pod: Fields, name: str, node: str, job: str, *, has_ended: bool
    ) -> Iterator[Draft]:
        """A fault for each container's last death. It lasts until the container runs again."""
        known = self._known
        for container in _containers(pod["status"]):
            state = container["state"]
            # While others run on, or before the kubelet has begun to back off.
            is_dead = not has_ended and state["terminated"].text("exitCode") not in (None, "0")
            death = (state if is_dead else container["lastState"])["terminated"]
            if death.text("exitCode") in (None, "0") or not (died := death.time("finishedAt")):
                continue
            fault = f"{name}/{container.text('name')}"
            if f"fault:{fault}" in known.memory and known.began("fault", fault) < died:
                yield from known.end(pod.where, death.time("startedAt") or died, "fault", fault)
            reason, count = death.text("reason") or "Error", container.text("restartCount")
            restarted = "" if is_dead else f", and has been restarted {count or 1} times"
            known.memory[f"crashing:{name}"] = True
            yield from known.begin(
                pod.where,
                died,
                "fault",
                fault,
                resource=node,
                kind="oom" if reason == "OOMKilled" else "crash",
                severity="app",
                code=reason,
                message=f"its container {container.text('name')} exited with status "
                f"{death.text('exitCode')}{restarted}",
                attrs={"job": job, "restarts": count or "1"},
            )
            again = state["running"].time("startedAt") or state["terminated"].time("startedAt")
            if not is_dead and (again or not (state["waiting"] or has_ended)):
                yield from known.end(pod.where, again or died, "fault", fault)


def _containers(status: Fields) -> list[Fields]:
    return [*status.each("initContainerStatuses"), *status.each("containerStatuses")]


def _ends(status: Fields) -> list[Fields]:
    """How the containers ended. Init containers count only if no other ever ran."""
    own, first = (
        [end for each in status.each(key) if (end := each["state"]["terminated"])]
        for key in ("containerStatuses", "initContainerStatuses")
    )
    return own or [end for end in first if end.text("exitCode") != "0"]


def _finished(status: Fields) -> int | None:
    return max(filter(None, (end.time("finishedAt") for end in _ends(status))), default=None)


def _reason(status: Fields, disruption: Fields | None) -> str:
    phase = status.text("phase") or ""
    words = [phase if phase.lower() in _ENDED else "deleted", status.text("reason")]
    words += [disruption.text("reason")] if disruption else []
    words += [end.text("reason") for end in _ends(status) if end.text("reason") != "Completed"]
    return " ".join(dict.fromkeys(filter(None, words)))
