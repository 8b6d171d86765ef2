"""What is lost, and what is only degraded, when some resources fail."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from functools import cached_property

from fabriclog.replay.cluster.fabric import Fabric
from fabriclog.replay.cluster.topology import Topology


@dataclass(frozen=True)
class StorageMargin:
    """How a store with parity stands after some of its parts have failed."""

    resource: str
    data_shards: int
    parity_shards: int
    failed: tuple[str, ...]
    can_lose: int
    """How many more parts may fail before data is lost."""

    data_lost: bool


class Damage:
    """The effect of some resources' failure, at a moment when others may be dead already.

    What is dead already offers no other path and no spare shard. `has_failed` tells of a resource
    whether it has a fatal fault of its own. It is asked only about what lies near the failure, so
    that the work grows with the damage and not with the cluster.
    """

    def __init__(
        self,
        topology: Topology,
        fabric: Fabric,
        failing: Iterable[str],
        has_failed: Callable[[str], bool],
        failed_on_trunk: Iterable[str],
    ) -> None:
        self._topology, self._fabric, self._has_failed = topology, fabric, has_failed
        self._failing = set(failing)
        self.down = topology.below(self._failing)
        """What failed itself, as opposed to being cut off."""

        self.storage = tuple(self._margins())
        self.down |= topology.below(each.resource for each in self.storage if each.data_lost)
        # A fault on one of its own links is a symptom, and no earlier loss.
        own = self.down | self._links_of(self.down)
        dead_trunk = fabric.trunk.intersection(topology.below(failed_on_trunk)) - own
        near = fabric.units_near(self.down, dead_trunk)
        self.dead_paths = dead_trunk | (self._dead_ports(near) - own)
        """The switches and links nearby that other faults had taken away already."""

        self.cut_off = self._cut_off(near)
        """The hosts, switches and pools that work, and that nothing can reach."""

        self.lost = self.down | topology.below(self.cut_off)
        self.lost |= self._links_of(self.lost)
        self.lost |= self._stranded_adapters()

    @cached_property
    def degraded(self) -> set[str]:
        """What lost a path or a shard, and has another."""
        topology, unit = self._topology, self._topology.unit
        found = self._fabric.weakened(self.down) | {each.resource for each in self.storage}
        for name in self.down:
            if (link := topology.link(name)) and unit(link.start) == unit(link.end):
                found |= {link.start, link.end}
            elif topology.kind(name) == "nic":
                found.add(unit(name))
        wholes = {name for name in found - self.lost if not topology.shards(name)}
        return (found | topology.parts(wholes)) - self.lost

    @cached_property
    def can_split(self) -> bool:
        """Whether hosts that each keep a path might still be unable to reach each other."""
        fabric = self._fabric
        links = filter(None, map(self._topology.link, self.down))
        ends = ({fabric.unit(link.start), fabric.unit(link.end)} for link in links)
        return not fabric.trunk.isdisjoint(self.down) or any(
            len(units) == 2 and units.isdisjoint(fabric.switches) for units in ends
        )

    def splits(self, held: Iterable[str]) -> bool:
        """Whether some of the hosts of these resources can no longer reach the others."""
        if not self.can_split:
            return False
        hosts = {unit for unit in map(self._fabric.unit, held) if unit in self._fabric.ports}
        before, after = self._piece_counters
        return len(hosts) > 1 and after(hosts) > before(hosts)

    @cached_property
    def _piece_counters(self) -> tuple[Callable[[Set[str]], int], ...]:
        both = (self.dead_paths, self.dead_paths | self.down)
        return tuple(map(self._fabric.piece_counter, both))

    def _was_dead(self, name: str) -> bool:
        wholes = (name, *self._topology.fails_with(name))
        return any(each not in self._failing and self._has_failed(each) for each in wholes)

    def _dead_ports(self, units: Iterable[str]) -> set[str]:
        fabric = self._fabric
        return {
            name
            for unit in units
            if unit not in fabric.switches
            for port in fabric.ports[unit]
            for name in (port.link.name, port.link.start, port.link.end)
            if fabric.is_path(name) and self._was_dead(name)
        }

    def _cut_off(self, near: Set[str]) -> set[str]:
        fabric, before = self._fabric, self.dead_paths
        cut = fabric.cut_off(self.down, near)
        if before:
            newly = fabric.cut_off(self.down | before, near) - fabric.cut_off(before, near)
            cut |= {name for name in newly if not self._was_dead(name)}
        return cut

    def _links_of(self, names: Set[str]) -> set[str]:
        return {link.name for name in names for link in self._topology.links_at(name)}

    def _stranded_adapters(self) -> set[str]:
        topology = self._topology
        return {
            end
            for name in self.lost
            for end in topology.ends(name)
            if topology.kind(end) == "nic"
            and all(other.name in self.lost for other in topology.links_at(end))
        }

    def _margins(self) -> Iterable[StorageMargin]:
        topology = self._topology
        wholes = {whole for name in self.down for whole in topology.ancestors(name)[:1]}
        for name in sorted(self._failing | (wholes - self.down)):
            if shards := topology.shards(name):
                # Asked about the store itself, say how it stands: its parts do not all fail with it.
                gone = frozenset() if name in self._failing else self.down
                parts = topology.children(name)
                failed = sorted(part for part in parts if part in gone or self._was_dead(part))
                left = shards[1] - len(failed)
                yield StorageMargin(name, *shards, tuple(failed), max(left, 0), left < 0)
