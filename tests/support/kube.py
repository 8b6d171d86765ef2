"""Kubernetes objects, with little more than the fields that matter."""

import json


def at(minute):
    return f"2026-03-09T01:{minute:02}:00Z"


def pod(name, uid="u1", node="n1", phase="Running", ended=None, gpus="2", **spec):
    container = {
        "env": [{"name": "TOKEN", "value": "hunter2"}],
        "resources": {"limits": {"nvidia.com/gpu": gpus}},
    }
    state = {"terminated": {"finishedAt": at(ended), "reason": "OOMKilled"}} if ended else {}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "lab", "uid": uid, "creationTimestamp": at(1)},
        "spec": {"nodeName": node, "containers": [container], **spec},
        "status": {"phase": phase, "startTime": at(2), "containerStatuses": [{"state": state}]},
    }


def node(name, ready, since):
    condition = {"type": "Ready", "status": ready, "lastTransitionTime": at(since)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "creationTimestamp": at(0)},
        "status": {"capacity": {"nvidia.com/gpu": "8"}, "conditions": [condition]},
    }


def listing(*items):
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=2) + "\n"


def watch(*changes):
    return "".join(json.dumps({"type": change, "object": each}) + "\n" for change, each in changes)
