"""A small cluster whose jobs and troubles are given by their times, in seconds."""

from support.stories import Story

MINUTE, HOUR = 60, 3600
END = 10 * HOUR
XID_79 = {"kind": "xid", "code": "79"}
LINK = {"kind": "mlx5", "code": "link", "severity": "degraded"}


class Night(Story):
    """Hosts of eight GPUs. Steps are given with their times, and written in that order."""

    def __init__(self, hosts=4, **placing):
        super().__init__()
        self._steps = []
        for host in (f"n{number}" for number in range(hosts)):
            self.node(host, 8, **placing)
            self.declare("nic", f"{host}/ib0", f"{host}/eth0", parent=host)

    def at(self, time, method, *arguments, **fields):
        self._steps.append((time, method, arguments, fields))

    def job(self, name, hosts, reason="FAILED", *, gpus=8, start=0, end=END, owner=None, **fields):
        claims = [{"resource": host, "gpu_milli": 1000 * gpus} for host in hosts.split()]
        self.at(start, self.grant, name, job=name, claims=claims, **owner or {})
        if reason:
            self.at(end, self.release, name, reason, **fields)

    def trouble(self, before_end, resource, lasts=None, **fields):
        name = f"fault-{len(self._steps)}"
        self.at(END - before_end, self.fault, resource, name, **fields)
        if lasts is not None:
            self.at(END - before_end + lasts, self.emit, "fault.cleared", fault=name)

    def opened(self, home):
        for time, method, arguments, fields in sorted(self._steps, key=lambda step: step[0]):
            method(*arguments, time=time, **fields)
        return super().opened(home)
