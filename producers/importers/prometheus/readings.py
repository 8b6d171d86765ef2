"""Turns scrapes of dcgm-exporter and node_exporter into events, for what has changed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.error_counters import Samples, increase
from fabriclog.producers.importers.format import Draft
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.producers.importers.kernel.nvidia_codes import xid_severity
from fabriclog.producers.importers.namesakes import JobNames
from fabriclog.producers.importers.prometheus.exposition import Series
from fabriclog.producers.importers.prometheus.labels import (
    host_of,
    places_of,
    stated_host,
    user_of,
    uuid_of,
)
from fabriclog.producers.importers.prometheus.series import (
    GAUGES,
    HEALTH,
    HOST_NAME,
    INFINIBAND,
    PACKETS,
    TRAFFIC,
    XID_COUNTS,
    error_counter,
    is_xid,
    short_name,
)
from fabriclog.producers.importers.state_changes import KnownState, Memory
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import host_aliases, host_name, slot, slot_names
from fabriclog.schemas.times import SECOND

NAME = "prometheus"
_ACTIVE = 4
# DCGM's results of a health watch.
_HEALTH_SEVERITIES = {10: "degraded", 20: "fatal"}
_XID_MAX = 100_000
_LOSSES = ("receive_errors", "transmit_discards")
_PACKETS_FOR_A_RATIO = 10_000


class _Device(NamedTuple):
    """A GPU or a port, and its values in one scrape."""

    where: str
    name: str
    time: int
    values: dict[str, float]


class Readings:
    """Compares each scrape with what it remembers, and gives events for what has changed."""

    def __init__(self, memory: Memory) -> None:
        self.known = KnownState(NAME, memory)
        self.samples = Samples(self.known)
        self._memory = memory
        self._xid_shown: dict[str, int] = {}

    def observe(
        self,
        where: str,
        series: list[Series],
        time: int,
        host: str | None,
        fallback: str | None = None,
        *,
        has_xids: bool = True,
    ) -> Iterator[Draft]:
        """The events that one scrape gives.

        `host` overrides what the labels say, and `fallback` serves where they say nothing.
        """
        devices = self._by_device(where, series, host, fallback)
        for machine in sorted({key[1] for key in devices} - {""}):
            aliases = host_aliases(machine) or None
            yield from self.known.declare(where, time, time, machine, kind="node", aliases=aliases)
        for (kind, machine, name), its in devices.items():
            device = _Device(where, name, time, _values(its))
            if kind == "gpu":
                yield from self._gpu(device, machine, its)
                yield from self._xids(device, machine, its, is_complete=has_xids)
                yield from self._health(device, its)
                yield from self._users(device, its)
            else:
                name, *aliases = slot_names(machine, name)
                yield from self._port(device._replace(name=name), machine, aliases)

    def _by_device(
        self, where: str, series: list[Series], host: str | None, fallback: str | None
    ) -> dict[tuple[str, str, str], list[Series]]:
        unames = {
            each.labels.get("instance", ""): each.labels.get("nodename", "")
            for each in series
            if each.name == HOST_NAME and not fallback
        }
        devices: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
        for each in (one for one in series if one.name != HOST_NAME):
            labels = each.labels
            machine = host_name(host or host_of(labels, unames) or fallback or "")
            is_port = each.name.startswith(INFINIBAND)
            if not is_port and (uuid := uuid_of(labels)):
                devices["gpu", machine, uuid].append(each)
                continue
            # A port is named after its host, and keeps the name under which the log has it.
            if is_port and not host and f"port-host:{stated_host(labels)}" in self._memory:
                machine = stated_host(labels)
            if not machine:
                sort = "InfiniBand series" if is_port else "series with no UUID"
                raise InvalidInput(f"{where}: {sort} name no host: give --host NAME")
            if is_port:
                port = "" if labels["port"] == "1" else f":{labels['port']}"
                devices["port", machine, labels["device"] + port].append(each)
            else:
                devices["gpu", machine, slot(machine, places_of(labels)[0])].append(each)
        return devices

    def _gpu(self, gpu: _Device, host: str, series: list[Series]) -> Iterator[Draft]:
        labels = {name: value for each in series for name, value in each.labels.items()}
        places = places_of(labels)
        aliases = [name for name in slot_names(host, *places) if name != gpu.name] if host else []
        model = labels.get("modelname") or labels.get("model_name")
        yield from self.known.declare(
            gpu.where,
            gpu.time,
            gpu.time,
            gpu.name,
            kind="gpu",
            parent=host or None,
            aliases=aliases or None,
            gpu_milli=GPU_MILLI,
            attrs={"model": model} if model else None,
        )
        if host and places and uuid_of(labels):
            yield from self._swapped_out(
                gpu, slot_names(host, places[-1])[0], "pci_bus_id" in labels
            )
        yield from self._samples(gpu, {})
        for name, label in (("row_remap_failure", "remap"), ("ecc_dbe_vol_total", "ecc")):
            if name in gpu.values:
                yield from self._fault(gpu, label, gpu.values[name] > 0, kind=label, message=name)

    def _xids(
        self, gpu: _Device, host: str, series: list[Series], *, is_complete: bool
    ) -> Iterator[Draft]:
        """Raises the Xids that a GPU shows, and clears the others once it shows none.

        XID_ERRORS is the code of the latest, and stays until the next or a reset. For a sound GPU,
        some exporters give 0 and others leave the series out.
        """
        shown: dict[int, str | None] = {}
        own = [each for each in series if is_xid(each.name)]
        for each in own:
            code = each.labels.get("xid", "") if each.name in XID_COUNTS else f"{each.value:.0f}"
            if each.value > 0 and code.isdecimal() and 0 < int(code[:9]) < _XID_MAX:
                shown[int(code)] = shown.get(int(code)) or each.labels.get("err_msg")
        for number, message in shown.items():
            fields = {"code": str(number), "severity": xid_severity(number), "message": message}
            yield from self._fault(gpu, f"xid-{number}", True, kind="xid", **fields)
        if any(each.value != 0 for each in own):
            self._xid_shown[gpu.name] = gpu.time
        # The series of one scrape can be stamped a little apart, and lie in several files.
        elif is_complete and gpu.time - self._xid_shown.get(gpu.name, -SECOND) >= (
            1 if own else SECOND
        ):
            slots = slot_names(host, *places_of(series[0].labels)) if host else []
            for name in dict.fromkeys((gpu.name, *slots)):
                for fault in self.known.names("fault", f"{name}/xid-"):
                    yield from self.known.end(gpu.where, gpu.time, "fault", fault)

    def _health(self, gpu: _Device, series: list[Series]) -> Iterator[Draft]:
        for each in (one for one in series if one.name == HEALTH):
            watch, severity = (
                each.labels.get("health_watch", "all"),
                _HEALTH_SEVERITIES.get(int(each.value)),
            )
            said = {"code": watch, "message": each.labels.get("health_error_code")}
            for level in _HEALTH_SEVERITIES.values():
                label = f"health-{watch}-{level}".lower()
                yield from self._fault(
                    gpu, label, level == severity, kind="health", severity=level, **said
                )

    def _swapped_out(self, gpu: _Device, slot: str, is_sure: bool) -> Iterator[Draft]:
        """Retires the GPU that had this slot before.

        An index can pass to another GPU when one drops off the bus. A PCI address cannot.
        """
        before, self._memory[f"slot:{slot}"] = self._memory.get(f"slot:{slot}"), gpu.name
        if is_sure and before not in (None, gpu.name):
            yield from self.known.retire(gpu.where, gpu.time, before)

    def _users(self, gpu: _Device, series: list[Series]) -> Iterator[Draft]:
        """Allocations for the pods and jobs that the labels name.

        These claims give no quantity, as the scheduler's own record already counts the GPU.
        """
        users = {}
        for job, tenant in dict.fromkeys(filter(None, (user_of(each.labels) for each in series))):
            name = JobNames(self._memory).name(tenant, job, gpu.time) if tenant else job
            users[f"dcgm/{gpu.name}/{tenant or ''}/{job}"] = {"job": name, "tenant": tenant}
        for name in set(self.known.names("allocation", f"dcgm/{gpu.name}/")) - users.keys():
            yield from self.known.end(gpu.where, gpu.time, "allocation", name)
        for name, owner in users.items():
            claims = [{"resource": gpu.name}]
            yield from self.known.begin(
                gpu.where, gpu.time, "allocation", name, (), claims=claims, **owner
            )

    def _port(self, port: _Device, host: str, aliases: list[str]) -> Iterator[Draft]:
        where, name, time, values = port
        yield from self.known.declare(
            where, time, time, name, kind="nic", parent=host, aliases=aliases or None
        )
        increases: dict[str, float] = {}
        yield from self._samples(port, increases)
        yield from self._traffic(port, increases)
        rate, best = values.get("rate_bytes_per_second"), self._memory.get(f"best:{name}", 0)
        if (state := values.get("state_id")) == _ACTIVE:
            was_down = f"fault:{name}/link" in self._memory
            if increases.get("link_downs") and not was_down:
                message = "it went down and came back between two scrapes"
                yield from self._fault(
                    port, "link", True, kind="link_down", severity="degraded", message=message
                )
            yield from self._fault(port, "link", False)
            self._memory[f"best:{name}"] = max(best, rate or 1)
            if rate:
                message = f"it runs at {rate * 8e-9:g} Gb/s, and has run at {best * 8e-9:g}"
                yield from self._fault(
                    port,
                    "rate",
                    rate < best,
                    kind="link_slow",
                    severity="degraded",
                    message=message,
                )
        elif state is not None:
            # A port that was never seen up may have no cable.
            severity = "fatal" if best else "info"
            yield from self._fault(
                port, "link", True, kind="link_down", severity=severity, code=f"state {state:g}"
            )

    def _samples(self, device: _Device, increases: dict[str, float]) -> Iterator[Draft]:
        for series, value in device.values.items():
            if series in GAUGES:
                name, scale = GAUGES[series]
                yield from self._sample(device, name, round(value * scale, 6))
            elif counter := error_counter(series):
                where, resource, time, _ = device
                drafts, rise = self.samples.counter(where, time, resource, counter, value)
                increases[counter.name] = rise
                yield from drafts

    def _traffic(self, port: _Device, increases: dict[str, float]) -> Iterator[Draft]:
        now = {name: port.values[name] for name in (*TRAFFIC, *PACKETS) if name in port.values}
        then, before = self._memory.get(f"traffic:{port.name}", (port.time, {}))
        self._memory[f"traffic:{port.name}"] = [port.time, now]
        moved = {name: increase(before[name], now[name]) for name in now.keys() & before.keys()}
        for series in sorted(TRAFFIC.keys() & moved.keys()) if port.time > then else ():
            yield from self._sample(
                port, TRAFFIC[series], round(moved[series] * 8e-3 / (port.time - then), 1)
            )
        if (packets := sum(moved.get(name, 0) for name in PACKETS)) >= _PACKETS_FOR_A_RATIO:
            lost = sum(increases.get(name, 0) for name in _LOSSES)
            yield from self._sample(port, "loss_ratio", lost / (packets + lost))

    def _sample(self, device: _Device, name: str, value: float) -> Iterator[Draft]:
        return self.samples.gauge(device.where, device.time, device.name, name, value)

    def _fault(
        self, device: _Device, label: str, is_open: bool, **fields: str | None
    ) -> Iterator[Draft]:
        where, name, time, _ = device
        return self.known.set_fault(where, time, name, label, is_open, **fields)


def _values(series: list[Series]) -> dict[str, float]:
    """A device's value of each series. Counters that it has for each of its links are added up."""
    by_link = {
        (short_name(each.name), each.labels.get("nvlink") or each.labels.get("link")): each.value
        for each in series
        if "gpu_i_id" not in each.labels or "fb_" not in each.name
    }
    values: dict[str, float] = {}
    for (name, link), value in by_link.items():
        if (name, None) not in by_link and error_counter(name):
            values[name] = values.get(name, 0) + value
        elif link is None:
            values[name] = value
    return values
