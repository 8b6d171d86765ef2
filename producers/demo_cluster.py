"""A small seeded cluster with skewed wall clocks, in which one GPU fails under a training job."""

import random
from dataclasses import dataclass
from typing import Any

from fabriclog.schemas.ids import EventId
from fabriclog.schemas.times import format_time, to_datetime, to_micros

_NODES, _GPUS_PER_NODE, _GIB = 8, 4, 1 << 30
_JOB = "train-70b"


@dataclass(frozen=True)
class Outage:
    events: list[dict[str, Any]]
    """In the JSON form, shuffled as a network would."""

    job: str
    fault: EventId
    release: EventId
    restart: EventId


class _Cluster:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.events: list[dict[str, Any]] = []
        self._epoch = seed
        self._now = to_micros("2026-03-12T03:00:00Z")
        self._seqs: dict[str, int] = {}
        # The scheduler's clock is behind every node's, by more than a failover takes.
        self._skews = {"sched": -self.random.uniform(20, 40)}

    def wait(self, seconds: float) -> None:
        self._now += round(seconds * 1e6)

    def emit(self, source: str, type_name: str, *causes: EventId, **fields: Any) -> EventId:
        self.wait(self.random.uniform(0.05, 0.4))
        seq = self._seqs[source] = self._seqs.get(source, 0) + 1
        skew = self._skews.setdefault(source, self.random.uniform(-2, 2))
        time = format_time(to_datetime((self._now + round(skew * 1e6)) // 1000 * 1000))
        stamp = {"source": source, "epoch": self._epoch, "seq": seq, "clock": len(self.events) + 1}
        self.events.append({**stamp, "causes": causes, "time": time, "type": type_name, **fields})
        return EventId(source, self._epoch, seq, len(self.events))

    def grant(self, name: str, job: str, nodes: list[str], pool: str, *causes: EventId) -> EventId:
        claims: list[dict[str, Any]] = [
            {"resource": gpu, "gpu_milli": 1000} for gpu in _gpus(nodes)
        ]
        claims.append({"resource": pool, "bytes": 96 * _GIB * len(nodes)})
        owner = {"job": job, "tenant": "research" if job == _JOB else "serving"}
        return self.emit(
            "sched", "allocation.granted", *causes, allocation=name, claims=claims, **owner
        )


def demo_outage(seed: int) -> Outage:
    cluster = _Cluster(seed)
    nodes = [f"node-{number}" for number in range(_NODES)]
    _declare(cluster, nodes)
    shuffled = cluster.random.sample(nodes, len(nodes))
    training, serving, spare = sorted(shuffled[:4]), sorted(shuffled[4:7]), shuffled[7]
    cluster.grant("a1", _JOB, training, "pool-0")
    cluster.grant("a2", "chat-8b", serving, "pool-1")
    for step in range(100, 1300, 100):
        cluster.wait(60)
        cluster.emit(training[0], "job.progressed", job=_JOB, step=step)
        for gpu in cluster.random.sample(_gpus(serving), 4):
            blocks = [str(cluster.random.getrandbits(64)) for _ in range(16)]
            node = gpu.partition("/")[0]
            cluster.emit(node, "kv.written", holder=gpu, blocks=blocks, tier="gpu", bytes=2 << 20)

    gpu = cluster.random.choice(_gpus(training))
    failed = gpu.partition("/")[0]
    xid = {"kind": "xid", "code": "79", "message": "GPU has fallen off the bus"}
    fault = cluster.emit(failed, "fault.raised", fault="f1", resource=gpu, **xid)
    release = cluster.emit(
        "sched", "allocation.released", fault, allocation="a1", reason="NODE_FAIL"
    )
    cluster.emit("sched", "operator.acted", action="cordon", resource=failed, actor="health-check")
    healthy = sorted({*training, spare} - {failed})
    granted = cluster.grant("a3", _JOB, healthy, "pool-0")
    restart = cluster.emit(healthy[0], "job.progressed", granted, job=_JOB, step=1000)
    for source in ("sched", *nodes):
        cluster.emit(source, "source.closed")
    events = cluster.random.sample(cluster.events, len(cluster.events))
    return Outage(events, _JOB, fault, release, restart)


def _declare(cluster: _Cluster, nodes: list[str]) -> None:
    for pool in ("pool-0", "pool-1"):
        cluster.emit("sched", "resource.declared", resource=pool, kind="pool", bytes=512 * _GIB)
    for node in nodes:
        cluster.emit(node, "resource.declared", resource=node, kind="node")
        for gpu in _gpus([node]):
            cluster.emit(
                node, "resource.declared", resource=gpu, kind="gpu", parent=node, gpu_milli=1000
            )


def _gpus(nodes: list[str]) -> list[str]:
    return [f"{node}/gpu{number}" for node in nodes for number in range(_GPUS_PER_NODE)]
