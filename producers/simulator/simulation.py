"""One run of a scenario. The same settings always give the same events."""

import zlib
from collections.abc import Iterator

import pyarrow as pa

from fabriclog.producers.simulator.night.run import HOSTS_MAX, HOSTS_MIN, Night, run_night
from fabriclog.producers.simulator.night.site import HOSTS_DEFAULT
from fabriclog.producers.simulator.rack.hardware import NODES_MAX, NODES_PER_RACK
from fabriclog.producers.simulator.rack.scenarios import SCENARIOS, Planted
from fabriclog.producers.simulator.rack.world import TICKS, World
from fabriclog.schemas.errors import InvalidInput

NIGHT = "night"
"""The scenario that is written as a cluster's files, and not as events."""

_EVENTS_DEFAULT, _EVENTS_MAX = 20_000, 200_000_000
_SEED_MAX = 2**63 - 1


def simulate_night(*, seed: int = 1, nodes: int | None = None) -> Night:
    nodes = HOSTS_DEFAULT if nodes is None else nodes
    _check_range("--nodes", nodes, HOSTS_MIN, HOSTS_MAX)
    _check_range("--seed", seed, 0, _SEED_MAX)
    return run_night(seed, nodes)


def _check_range(flag: str, value: int, low: int, high: int) -> None:
    if not low <= value <= high:
        raise InvalidInput(f"{flag} must be from {low:,} to {high:,}, not {value:,}")


class Simulation:
    """One run of a scenario, which gives its events as they would be delivered."""

    def __init__(
        self, scenario: str, *, seed: int = 1, nodes: int | None = None, events: int | None = None
    ) -> None:
        self.scenario = scenario.lower().replace("_", "-")
        if self.scenario not in SCENARIOS:
            raise InvalidInput(f"{scenario!r} is not a scenario: {', '.join(SCENARIOS)}, {NIGHT}")
        chosen = SCENARIOS[self.scenario]
        self.nodes = chosen.nodes if nodes is None else nodes
        events = _EVENTS_DEFAULT if events is None else events
        _check_range("--nodes", self.nodes, NODES_PER_RACK, NODES_MAX)
        _check_range("--events", events, 1, _EVENTS_MAX)
        _check_range("--seed", seed, 0, _SEED_MAX)
        self.epoch = zlib.crc32(f"{self.scenario} {seed} {self.nodes} {events}".encode())
        has_room = chosen.trains_on_most and self.nodes >= 2 * NODES_PER_RACK
        trainers = self.nodes - NODES_PER_RACK if has_room else None
        self._world = World(seed, self.epoch, self.nodes, events, trainers)
        self.planted: Planted | None = None
        """Known once all is delivered."""

    @property
    def events(self) -> int:
        return self._world.recording.count

    @property
    def progress(self) -> tuple[int, int]:
        return self._world.tick + 1, TICKS

    def deliveries(self) -> Iterator[dict[str, pa.Table]]:
        """Checked, stamped events by topic, in their order of arrival."""

        def script() -> Iterator[int]:
            self.planted = yield from SCENARIOS[self.scenario].script(self._world)

        return self._world.run(script())
