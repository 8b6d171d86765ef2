"""What the agents sample: steady values with a little noise, until a scenario bends one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from fabriclog.producers.simulator.rack import hardware
from fabriclog.producers.simulator.rack.hardware import FABRIC_MANAGER, POOLS, Hardware
from fabriclog.producers.simulator.rack.sources import Ints, Recording

_NOISE = 0.03


class _Gauge(NamedTuple):
    rows: dict[str, int]
    resources: pa.Array
    sources: Ints
    usual: npt.NDArray[np.float64]
    factors: npt.NDArray[np.float64]


class Gauges:
    """The metrics that the agents sample, each with a steady value that a scenario can bend."""

    def __init__(
        self,
        recording: Recording,
        rng: np.random.Generator,
        machines: Hardware,
        training: list[int],
    ) -> None:
        self._recording, self._rng = recording, rng
        numbers, ports = recording.numbers, machines.ports
        switches = [*machines.leaves, *machines.spines]
        watched = {
            "latency_us": [
                *((switch, numbers[FABRIC_MANAGER], 1.2) for switch in switches),
                *((hardware.cable_name(*port), port[0], 2.0) for port in ports),
                *((pool, numbers[pool], 0.6) for pool in POOLS),
            ],
            "pause_frames": [
                *((switch, numbers[FABRIC_MANAGER], 8.0) for switch in switches),
                *((hardware.nic_name(node, 0), node, 4.0) for node in machines.nodes),
            ],
            "step_ms": [(hardware.gpu_names(node)[0], node, 1000.0) for node in training],
        }
        self._gauges = {}
        for name, series in watched.items():
            resources, sources, usual = zip(*series, strict=True)
            rows = {resource: row for row, resource in enumerate(resources)}
            arrays = np.array(sources), np.array(usual), np.ones(len(series))
            self._gauges[name] = _Gauge(rows, pa.array(resources), *arrays)
        self.series = sum(map(len, watched.values()))

    def bend(self, name: str, factor: float, resources: Iterable[str] | None = None) -> None:
        """A change is sampled at once."""
        gauge = self._gauges[name]
        rows = np.array([gauge.rows[each] for each in resources or gauge.rows])
        gauge.factors[rows] = factor
        self._sample(name, rows)

    def sample(self) -> None:
        for name, gauge in self._gauges.items():
            self._sample(name, np.arange(len(gauge.rows)))

    def _sample(self, name: str, rows: Ints) -> None:
        gauge = self._gauges[name]
        values = (gauge.usual * gauge.factors)[rows] * self._rng.lognormal(0, _NOISE, len(rows))
        sample = {"resource": gauge.resources.take(rows), "name": name, "value": values.round(3)}
        self._recording.emit_many(gauge.sources[rows], "metric.sampled", None, **sample)
