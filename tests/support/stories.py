"""Writes a history in the order in which it happens, and stamps it."""

from contextlib import contextmanager

import fabriclog
from support.events import add

GIB = 1 << 30


class Story:
    """Each method returns the event's id. `by` names its source and `after` its causes."""

    def __init__(self):
        self.events = []
        self._seqs = {}

    def emit(self, type_name, by="agent", after=(), **fields):
        seq = self._seqs[by] = self._seqs.get(by, 0) + 1
        stamp = {"source": by, "epoch": 1, "seq": seq, "clock": len(self.events) + 1}
        causes = [after] if isinstance(after, str) else list(after)
        self.events.append({**stamp, "type": type_name, "causes": causes, **fields})
        return f"{by}/1#{seq}"

    def declare(self, kind, *names, **fields):
        for name in names:
            self.emit("resource.declared", "inventory", resource=name, kind=kind, **fields)

    def node(self, name, gpus=2, **fields):
        self.declare("node", name, **fields)
        self.declare("gpu", *(f"{name}/g{n}" for n in range(gpus)), parent=name, gpu_milli=1000)

    def link(self, start, end, medium="infiniband", **fields):
        ends = {"resource": f"{start}~{end}", "from": start, "to": end}
        return self.emit("link.declared", "inventory", medium=medium, **ends, **fields)

    def grant(self, name, *gpus, memory=None, by="sched", **fields):
        claims = [{"resource": gpu, "gpu_milli": 1000} for gpu in gpus]
        claims += [{"resource": pool, "bytes": size} for pool, size in (memory or {}).items()]
        fields = {"job": f"{name}-job", "claims": claims, **fields}
        return self.emit("allocation.granted", by, allocation=name, **fields)

    def release(self, name, reason="FAILED", by="sched", **fields):
        return self.emit("allocation.released", by, allocation=name, reason=reason, **fields)

    def fault(self, resource, name=None, **fields):
        return self.emit("fault.raised", fault=name or f"f:{resource}", resource=resource, **fields)

    def clear(self, resource, **fields):
        return self.emit("fault.cleared", fault=f"f:{resource}", **fields)

    def samples(self, resource, name, *values, **fields):
        for value in values:
            self.emit("metric.sampled", resource=resource, name=name, value=value, **fields)

    def write(self, holder, *blocks, **fields):
        return self.emit("kv.written", **{"by": holder, **fields}, holder=holder, blocks=blocks)

    def read(self, reader, holder, *blocks, **fields):
        return self.emit("kv.read", reader, reader=reader, holder=holder, blocks=blocks, **fields)

    def shard(self, save, rank, step, ranks=2, job="a-job", **fields):
        shard = {"job": job, "save": save, "rank": rank, "ranks": ranks, "step": step}
        return self.emit("job.saved", f"{job}-r{rank}", **shard, **fields)

    def step(self, rank, step, job="a-job", **fields):
        return self.emit(
            "job.progressed", f"{job}-r{rank}", job=job, rank=rank, step=step, **fields
        )

    @contextmanager
    def opened(self, home, at="head"):
        with fabriclog.open(home, create=True) as recorder:
            add(recorder, *self.events)
            with recorder.at(at) as state:
                yield state
