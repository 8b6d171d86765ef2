"""The links as a network: who can reach whom, and what a failure cuts off.

Only switches forward. A link that ends at a NIC or a GPU attaches the host that contains it. The
switches and the links between them are the trunk. Which switches reach the core is worked out once
for each set of failures on the trunk, and hosts are looked at only where a failure comes near them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from functools import cached_property
from typing import NamedTuple

from fabriclog.replay.cluster.topology import PATH_KINDS, STORES, Link, Topology, closure

# A host's NVLink or CXL path does not stand in for its network.
_MEDIUM_RANK = {"nvlink": 2, "cxl": 1, "pcie": 1}


class Port(NamedTuple):
    """A link as one of its two units sees it."""

    link: Link
    near: str
    peer: str
    sends: bool
    receives: bool


class _Reach(NamedTuple):
    """The switches that can send to the core, and those that the core can send to."""

    sending: set[str]
    receiving: set[str]


class Fabric:
    """The network that the links of one topology make."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self.unit = topology.unit
        self._reaches: dict[frozenset[str], _Reach] = {}
        self._paths: dict[frozenset[str], frozenset[str]] = {}
        self.ports: dict[str, list[Port]] = {}
        for link in topology.links():
            start, end = self.unit(link.start), self.unit(link.end)
            if start != end:
                both = not link.one_way
                self.ports.setdefault(start, []).append(Port(link, link.start, end, True, both))
                self.ports.setdefault(end, []).append(Port(link, link.end, start, both, True))
        self.switches = {unit for unit in self.ports if self._forwards(unit)}
        self._trunks = {
            switch: [port for port in self.ports[switch] if port.peer in self.switches]
            for switch in self.switches
        }
        self.trunk = self.switches | {
            name
            for ports in self._trunks.values()
            for port in ports
            for name in (port.link.name, port.near)
        }

    def is_path(self, name: str) -> bool:
        """Whether it carries traffic for others, and does no work itself."""
        return self._topology.kind(name) in PATH_KINDS or self.unit(name) in self.switches

    def units_near(self, down: Set[str], before: Set[str] = frozenset()) -> set[str]:
        """The only units that can lose a path when `down` fails, alone or after `before`."""
        near = self._units_touching(down)
        if not self.trunk.isdisjoint(down):
            for earlier in (frozenset(), before):
                pairs = zip(self._reach(earlier), self._reach(earlier | down), strict=True)
                changed = {switch for had, has in pairs for switch in had - has}
                near |= changed | {port.peer for each in changed for port in self.ports[each]}
        return near

    def cut_off(self, down: Set[str], among: Iterable[str]) -> set[str]:
        """Those of some units that had a path, and have none once `down` has failed."""
        before, after = self._reach(frozenset()), self._reach(down)
        lost: set[str] = set()
        for unit in among:
            if unit in down or unit not in self.ports:
                continue
            if unit in self.switches:
                if any(unit in a and unit not in b for a, b in zip(before, after, strict=True)):
                    lost.add(unit)
                continue
            ports = self._lifelines(unit)
            had = self._directions(ports, frozenset(), before)
            if had - self._directions(ports, down, after):
                ends = {port.near for port in ports}
                on_gpus = all(self._topology.kind(end) == "gpu" for end in ends)
                lost |= ends if on_gpus else {unit}
        return lost

    def weakened(self, down: Set[str]) -> set[str]:
        """What has lost a path, whether or not it has another."""
        ends = {
            port.near if self._topology.kind(port.near) == "gpu" else unit
            for unit in self._units_touching(down)
            for port in self.ports[unit]
            if self._is_broken(port, down) and self._tier(port.peer) >= self._tier(unit)
        }
        return closure(ends - down, self._downlinks)

    def switches_of(self, unit: str) -> set[str]:
        """The switches that a unit is plugged into."""
        return {port.peer for port in self.ports.get(unit, ()) if port.peer in self.switches}

    def paths_from(self, unit: str) -> frozenset[str]:
        """The switches and links between the unit's own switches and the core."""
        first = frozenset(self.switches_of(unit))
        # All the hosts under a leaf have the same paths.
        if first not in self._paths:
            switches = closure(first, lambda switch: (port.peer for port in self._uplinks(switch)))
            links = {port.link.name for each in switches for port in self._uplinks(each)}
            self._paths[first] = frozenset(switches | links)
        return self._paths[first]

    def piece_counter(self, down: Set[str]) -> Callable[[Set[str]], int]:
        """Counts the groups into which some hosts fall, each able to talk within itself."""
        islands = self._islands(self.switches, down)
        island_of = {
            switch: name for island in islands if (name := min(island)) for switch in island
        }

        def count(hosts: Set[str]) -> int:
            joined = defaultdict(list)
            for host in hosts:
                for port in self.ports.get(host, ()):
                    peer = port.peer if port.peer in hosts else island_of.get(port.peer)
                    if peer is not None and _is_up(port, down):
                        joined[host].append(peer)
                        joined[peer].append(host)
            left, pieces = set(hosts), 0
            while left:
                left -= closure([left.pop()], joined.__getitem__)
                pieces += 1
            return pieces

        return count

    def _units_touching(self, names: Iterable[str]) -> set[str]:
        """The units at both ends of these links, and of the links at these resources."""
        topology = self._topology
        links = (link for name in names for link in (topology.link(name), *topology.links_at(name)))
        ends = {self.unit(end) for link in links if link for end in (link.start, link.end)}
        return {unit for unit in ends if unit in self.ports}

    def _forwards(self, unit: str) -> bool:
        kind = self._topology.kind
        if kind(unit) or self._topology.children(unit):
            return kind(unit) == "switch"
        # It was never declared, so its neighbours have to tell.
        peers = {port.peer for port in self.ports[unit]}
        known = set(filter(None, map(kind, peers)))
        return bool(known - {"switch"}) or (not known and len(peers) > 1)

    def _lifelines(self, host: str) -> list[Port]:
        ports = [
            port
            for port in self.ports[host]
            if port.peer in self.switches or port.link.medium != "nvlink"
        ]
        if self._topology.kind(host) in STORES:
            return ports
        ranks = [
            (
                _MEDIUM_RANK.get(port.link.medium or "", 0),
                self._topology.kind(port.peer) in STORES,
            )
            for port in ports
        ]
        best = min(ranks, default=None)
        return [port for port, rank in zip(ports, ranks, strict=True) if rank == best]

    def _directions(self, ports: list[Port], down: Set[str], reach: _Reach) -> set[str]:
        ways = set()
        for port in ports:
            if port.peer not in self.switches:
                if port.receives and not self._is_broken(port, down):
                    ways |= {"in", "out"} if port.sends else {"in"}
            elif _is_up(port, down):
                if port.sends and port.peer in reach.sending:
                    ways.add("out")
                if port.receives and port.peer in reach.receiving:
                    ways.add("in")
        return ways

    def _is_broken(self, port: Port, down: Set[str]) -> bool:
        """Whether a port has lost a path.

        A host at the other end that has died takes no path away.
        """
        if _is_up(port, down):
            return False
        far = port.link.end if port.near == port.link.start else port.link.start
        has_died = port.peer in down or (far in down and self._topology.kind(far) == "gpu")
        if port.near in down and self._topology.kind(port.near) == "gpu":
            return port.peer in self.switches and port.peer in down
        return port.peer in self.switches or not has_died

    @cached_property
    def _tiers(self) -> dict[str, int]:
        """How many links lie between a switch and the nearest host."""
        level = {switch for switch in self.switches if self._hosts(switch)}
        tiers: dict[str, int] = {}
        height = 0
        while level:
            height += 1
            tiers |= dict.fromkeys(level, height)
            level = {port.peer for each in level for port in self._trunks[each]} - tiers.keys()
        # A spine stays above its leaves when a pool is attached to it.
        for switch in self.switches - self._leaves:
            if tiers.get(switch) == 1 and any(p.peer in self._leaves for p in self._trunks[switch]):
                tiers[switch] = 2
        return tiers

    @cached_property
    def _leaves(self) -> set[str]:
        kind = self._topology.kind
        return {
            switch
            for switch in self.switches
            if any(kind(host) not in STORES for host in self._hosts(switch))
        }

    def _hosts(self, switch: str) -> list[str]:
        attached = [port.peer for port in self.ports[switch] if port.peer not in self.switches]
        members = self._topology.members(switch)
        return attached + [name for name in members if self._topology.kind(name) not in PATH_KINDS]

    def _tier(self, unit: str) -> int:
        return self._tiers.get(unit, 1) if unit in self.switches else 0

    def _uplinks(self, switch: str) -> list[Port]:
        return [
            port for port in self._trunks[switch] if self._tier(port.peer) >= self._tier(switch)
        ]

    def _downlinks(self, unit: str) -> list[str]:
        ports = self.ports[unit] if unit in self.switches else []
        return [port.peer for port in ports if self._tier(port.peer) < self._tier(unit)]

    @cached_property
    def _networks(self) -> list[tuple[set[str], set[str]]]:
        """Each set of joined switches, and its core: the top tier, spare leaves aside."""
        networks = []
        for switches in self._islands(self.switches, frozenset()):
            spare = {switch for switch in switches if self._is_spare(switch)}
            by_tier = defaultdict(set)
            for switch in switches - spare or switches:
                by_tier[self._tier(switch)].add(switch)
            networks.append((switches, by_tier[max(by_tier)]))
        return networks

    def _is_spare(self, switch: str) -> bool:
        peers = {port.peer for port in self._trunks[switch]}
        return len(peers) == 1 and not self._hosts(switch) and not peers & self._leaves

    def _islands(self, switches: set[str], down: Set[str]) -> Iterator[set[str]]:
        left = switches - down
        while left:
            island = closure(
                [left.pop()], lambda each: (p.peer for p in self._trunks[each] if _is_up(p, down))
            )
            left -= island
            yield island

    def _reach(self, down: Set[str]) -> _Reach:
        if (on_trunk := frozenset(self.trunk.intersection(down))) not in self._reaches:
            self._reaches[on_trunk] = self._search_trunk(on_trunk)
        return self._reaches[on_trunk]

    def _search_trunk(self, down: Set[str]) -> _Reach:
        core: set[str] = set()
        for switches, top in self._networks:
            core |= top - down
            if top <= down:
                # Spines that still join all the leaves need nothing above them.
                leaves = (switches & self._leaves) - down
                for island in self._islands(switches, down):
                    core |= island - leaves if leaves <= island else set()

        def spread(*, inwards: bool) -> set[str]:
            return closure(
                core,
                lambda switch: (
                    port.peer
                    for port in self._trunks[switch]
                    if (port.receives if inwards else port.sends) and _is_up(port, down)
                ),
            )

        return _Reach(spread(inwards=True), spread(inwards=False))


def _is_up(port: Port, down: Set[str]) -> bool:
    return down.isdisjoint((port.link.name, port.link.start, port.link.end))
