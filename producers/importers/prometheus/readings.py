"""Turns scrapes of dcgm-exporter and node_exporter into events, for what has changed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.format import Draft, draft, natural_key
from fabriclog.producers.importers.kernel.device_messages import xid_severity
from fabriclog.producers.importers.prometheus.exposition import DCGM, INFINIBAND, Series
from fabriclog.producers.importers.state_changes import KnownState, Memory
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import gpu_uuid, host_aliases, host_name, slot_names

NAME = "prometheus"
_MIB = 1 << 20
_ACTIVE = 4

# Each series by its name after the prefix: what it is called here, and its scale.
_GAUGES = {
    "gpu_temp": ("temperature_c", 1),
    "memory_temp": ("memory_temperature_c", 1),
    "power_usage": ("power_w", 1),
    "gpu_util": ("utilisation_percent", 1),
    "sm_clock": ("sm_clock_mhz", 1),
    "fb_used": ("used_bytes", _MIB),
    "rate_bytes_per_second": ("link_rate_gbps", 8e-9),
}
# And the bits of the basic InfiniBand counter, which sticks at its highest value.
_ERROR_COUNTERS = {
    "pcie_replay_counter": ("pcie_replays", 64),
    "correctable_remapped_rows": ("correctable_remapped_rows", 64),
    "uncorrectable_remapped_rows": ("uncorrectable_remapped_rows", 64),
    "ecc_sbe_vol_total": ("single_bit_errors", 64),
    "ecc_dbe_vol_total": ("double_bit_errors", 64),
    "nvlink_crc_flit_error_count_total": ("nvlink_flit_errors", 64),
    "nvlink_crc_data_error_count_total": ("nvlink_data_errors", 64),
    "nvlink_replay_error_count_total": ("nvlink_replays", 64),
    "nvlink_recovery_error_count_total": ("nvlink_recoveries", 64),
    "link_downed_total": ("link_downs", 8),
    "link_error_recovery_total": ("link_recoveries", 8),
    "symbol_error_total": ("symbol_errors", 16),
    "port_errors_received_total": ("receive_errors", 16),
    "port_discards_transmitted_total": ("transmit_discards", 16),
    "local_link_integrity_errors_total": ("integrity_errors", 4),
    "port_transmit_wait_total": ("transmit_wait", 32),
}
_PACKETS = ("port_packets_received_total", "port_packets_transmitted_total")
_TRAFFIC = {
    "port_data_received_bytes_total": "receive_gbps",
    "port_data_transmitted_bytes_total": "transmit_gbps",
}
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
        self._memory = memory

    def observe(
        self,
        where: str,
        series: list[Series],
        time: int,
        host: str | None,
        fallback: str | None = None,
    ) -> Iterator[Draft]:
        """The events that one scrape gives.

        `host` overrides what the labels say, and `fallback` serves where they say nothing.
        """
        devices: dict[tuple[str, str, str], list[Series]] = defaultdict(list)
        for each in series:
            labels = each.labels
            instance = labels.get("instance", "").rpartition(":")[0]
            machine = host or labels.get("hostname") or instance or fallback
            if uuid := gpu_uuid(labels.get("uuid") or labels.get("gpu_uuid") or ""):
                devices["gpu", host_name(machine or ""), uuid].append(each)
            elif each.name.startswith(INFINIBAND) and {"device", "port"} <= labels.keys():
                if not machine:
                    raise InvalidInput(f"{where}: InfiniBand series name no host: give --host NAME")
                port = "" if labels["port"] == "1" else f":{labels['port']}"
                devices["port", host_name(machine), labels["device"] + port].append(each)
        for machine in sorted({key[1] for key in devices} - {""}):
            aliases = host_aliases(machine) or None
            yield from self.known.declare(where, time, time, machine, kind="node", aliases=aliases)
        for (kind, machine, name), its in devices.items():
            values = {
                _short(each.name): each.value
                for each in its
                if "gpu_i_id" not in each.labels or "fb_" not in each.name
            }
            if kind == "gpu":
                yield from self._gpu(_Device(where, name, time, values), machine, its)
            else:
                name, *aliases = slot_names(machine, name)
                yield from self._port(_Device(where, name, time, values), machine, aliases)

    def _gpu(self, gpu: _Device, host: str, series: list[Series]) -> Iterator[Draft]:
        labels = {name: value for each in series for name, value in each.labels.items()}
        places = [f"gpu{labels['gpu']}"] if "gpu" in labels else []
        places += [labels["pci_bus_id"]] if "pci_bus_id" in labels else []
        model = labels.get("modelname") or labels.get("model_name")
        yield from self.known.declare(
            gpu.where,
            gpu.time,
            gpu.time,
            gpu.name,
            kind="gpu",
            parent=host or None,
            aliases=slot_names(host, *places) if host and places else None,
            gpu_milli=1000,
            attrs={"model": model} if model else None,
        )
        if host and places:
            yield from self._swapped_out(
                gpu, slot_names(host, places[-1])[0], "pci_bus_id" in labels
            )
        increases: dict[str, float] = {}
        yield from self._samples(gpu, increases)
        # It is the code of the latest Xid, and stays until the next one or a reset. For a sound
        # GPU, some exporters give 0 and others leave the series out.
        if code := gpu.values.get("xid_errors"):
            fields = {"severity": xid_severity(int(code)), "message": labels.get("err_msg")}
            yield from self._fault(
                gpu, f"xid-{int(code)}", True, kind="xid", code=str(int(code)), **fields
            )
        else:
            for fault in self.known.names("fault", f"{gpu.name}/xid-"):
                # Another file of the same moment may have had the series.
                if code is not None or self.known.began("fault", fault) < gpu.time:
                    yield from self.known.end(gpu.where, gpu.time, "fault", fault)
        for name, label in (("row_remap_failure", "remap"), ("ecc_dbe_vol_total", "ecc")):
            if name in gpu.values:
                yield from self._fault(gpu, label, gpu.values[name] > 0, kind=label, message=name)
        yield from self._users(gpu, series)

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
        for labels in (each.labels for each in series):
            if job := labels.get("pod") or labels.get("pod_name") or labels.get("hpc_job"):
                tenant = labels.get("namespace") or labels.get("pod_namespace")
                users[f"dcgm/{gpu.name}/{tenant or ''}/{job}"] = {"job": job, "tenant": tenant}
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
            if series in _GAUGES:
                name, scale = _GAUGES[series]
                yield from self._sample(device, name, round(value * scale, 6))
            elif series in _ERROR_COUNTERS:
                name, bits = _ERROR_COUNTERS[series]
                before = self._memory.get(f"value:{device.name} {name}_total")
                is_stuck = value == 2**bits - 1
                message = f"{name} is at its highest value, so further errors go uncounted"
                yield from self._fault(
                    device,
                    f"{name}-saturated",
                    is_stuck,
                    kind="counter_saturated",
                    severity="info",
                    message=message,
                )
                yield from self._sample(device, f"{name}_total", value)
                if before is not None and (increase := _increase(before, value)):
                    increases[name] = increase
                    yield _sampled(device, name, increase)

    def _traffic(self, port: _Device, increases: dict[str, float]) -> Iterator[Draft]:
        now = {name: port.values[name] for name in (*_TRAFFIC, *_PACKETS) if name in port.values}
        then, before = self._memory.get(f"traffic:{port.name}", (port.time, {}))
        self._memory[f"traffic:{port.name}"] = [port.time, now]
        moved = {name: _increase(before[name], now[name]) for name in now.keys() & before.keys()}
        for series in sorted(_TRAFFIC.keys() & moved.keys()) if port.time > then else ():
            yield from self._sample(
                port, _TRAFFIC[series], round(moved[series] * 8e-3 / (port.time - then), 1)
            )
        if (packets := sum(moved.get(name, 0) for name in _PACKETS)) >= _PACKETS_FOR_A_RATIO:
            lost = sum(increases.get(name, 0) for name in _LOSSES)
            yield from self._sample(port, "loss_ratio", lost / (packets + lost))

    def _sample(self, device: _Device, name: str, value: float) -> Iterator[Draft]:
        if self._memory.get(key := f"value:{device.name} {name}") != value:
            self._memory[key] = value
            yield _sampled(device, name, value)

    def _fault(
        self, device: _Device, label: str, is_open: bool, **fields: str | None
    ) -> Iterator[Draft]:
        where, name, time, _ = device
        return self.known.set_fault(where, time, name, label, is_open, **fields)


def _sampled(device: _Device, name: str, value: float) -> Draft:
    fact = natural_key(NAME, device.name, name, device.time)
    sample = {"resource": device.name, "name": name, "value": value}
    return draft(device.where, "metric.sampled", device.time, fact, (), **sample)


def _increase(before: float, now: float) -> float:
    """How much a counter has risen. One that fell was zeroed, and all of it has come since."""
    return now - before if now >= before else now


def _short(name: str) -> str:
    return name.removeprefix(INFINIBAND).removeprefix(f"{DCGM.lower()}fi_dev_")
