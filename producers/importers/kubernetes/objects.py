"""A Kubernetes object as a list or a watch showed it, and whose job a pod is.

Only the few fields that the modules here name are read, and never a container's environment.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.parsers.objects import Fields

NAME = "kubernetes"
KINDS = ("Pod", "Node", "ResourceClaim", "ResourceSlice")
ESTIMATED = {"estimated": "time"}

# These name what owns the Job that owns a pod.
_JOB_LABELS = ("jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name")
# These name a gang of pods that no Job owns, as a label or as an annotation.
_GANG_KEYS = (
    *("ray.io/cluster", "kueue.x-k8s.io/pod-group-name", "scheduling.x-k8s.io/pod-group"),
    *("pod-group.scheduling.sigs.k8s.io", "pod-group.scheduling.sigs.k8s.io/name"),
    *("gang.scheduling.koordinator.sh/name", "volcano.sh/job-name", "scheduling.k8s.io/group-name"),
    *("scheduling.volcano.sh/group-name", "pod-group-name"),
)
_LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io"
# Volcano and KAI make up a group for every pod or ReplicaSet that has none.
_MADE_UP = re.compile(r"(?:podgroup|pg-.*)-[0-9a-f]{8}-[0-9a-f-]{27}")


class Sighting(NamedTuple):
    """An object as a list or a watch showed it."""

    kind: str
    object: Fields
    is_deleted: bool = False

    @property
    def namespace(self) -> str:
        return self.object["metadata"].text("namespace") or "default"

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
        return f"{self.namespace}/{name}@{run}"


def job_of(metadata: Fields) -> str:
    """The name of the work that a pod is a part of, within its namespace."""
    return next(filter(None, _job_names(metadata)))


def _job_names(metadata: Fields) -> Iterator[str | None]:
    labels, notes = metadata["labels"], metadata["annotations"]
    yield from map(labels.text, _JOB_LABELS)
    for owner in metadata.each("ownerReferences"):
        if (owner.text("kind") or "").endswith("Job"):
            yield owner.text("name")
    # Each group of a set is one replica, which starts and fails as a whole.
    if name := labels.text(f"{_LEADER_WORKER_SET}/name"):
        yield "-".join(filter(None, (name, labels.text(f"{_LEADER_WORKER_SET}/group-index"))))
    for key in _GANG_KEYS:
        if not _MADE_UP.fullmatch(gang := labels.text(key) or notes.text(key) or ""):
            yield gang
    yield metadata.name("name")
