"""What the page can draw and pick, under the names and in the places that the model gives."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import pyarrow as pa

from fabriclog.replay.cluster.topology import Placement, Topology
from fabriclog.replay.context import Context
from fabriclog.replay.exports.page.packing import table_of
from fabriclog.replay.window import Window

_RESOURCES = pa.schema(
    {
        **dict.fromkeys(("name", "label", "kind", "whole", "group"), pa.string()),
        "aliases": pa.list_(pa.string()),
        "gpu_milli": pa.int64(),
        **dict.fromkeys(("is_host", "is_gpu", "is_size_declared", "has_cells"), pa.bool_()),
    }
)
_PLACES = pa.schema(
    {
        "resource": pa.string(),
        "whole": pa.string(),
        "from_clock": pa.int64(),
        "to_clock": pa.int64(),
    }
)
_MEMBERS = pa.schema({"resource": pa.string(), "member": pa.string()})
_IN_USE = """
SELECT resource, bool_or(gpu_milli > 0) FROM (
    SELECT resource, gpu_milli, to_clock FROM resolved_allocation_history
    UNION ALL SELECT resource, 0, to_clock FROM resolved_fault_history
)
WHERE to_clock IS NULL OR to_clock > ? GROUP BY resource
"""


class Inventory:
    """The resources of a window. Links are many, so only those that were claimed or faulty count."""

    def __init__(self, context: Context, window: Window) -> None:
        self._cluster = context.cluster
        self._topology = context.cluster.topology()
        self._had_gpus_claimed: dict[str, bool] = dict(
            context.snapshot.rows(_IN_USE, [window.start])
        )
        self._placements = {
            name: spans
            for name, spans in sorted(context.cluster.history.placements.items())
            if name in self._had_gpus_claimed
            or (spans[-1].kind != "link" and spans[-1].to_clock > window.start)
        }
        sizes = context.snapshot.rows("SELECT host, gpu_milli, is_declared FROM host_sizes")
        self._sizes = {host: (size, is_declared) for host, size, is_declared in sizes}
        self.hosts = {name for name in self._placements if self._topology.host(name) == name}

    def __contains__(self, name: str | None) -> bool:
        return name in self._placements

    def resources(self) -> pa.Table:
        """A row for each resource, as it was last known."""
        return table_of(map(self._describe, self._placements), _RESOURCES)

    def places(self) -> pa.Table:
        """The spans in which each resource existed, with the host, switch or pool that it lay in."""
        spans = (span for its in self._placements.values() for span in its)
        rows: list[tuple[str, str | None, int, int]] = []
        for span in spans:
            whole = whole_of(self._cluster.topology(span.from_clock), span.resource)
            start = self._since(span, whole)
            if rows and (*rows[-1][:2], rows[-1][3]) == (span.resource, whole, start):
                start = rows.pop()[2]
            rows.append((span.resource, whole, start, span.to_clock))
        return table_of(rows, _PLACES)

    def members(self) -> pa.Table:
        """For each rack, PDU or switch, the hosts that fail with it or are plugged into it."""
        fabric = self._cluster.fabric()
        pairs = (
            (shared, host)
            for host in self.hosts
            for shared in self._topology.fails_with(host) | fabric.switches_of(host)
            if shared in self
        )
        return table_of(sorted(pairs), _MEMBERS)

    def _describe(self, name: str) -> tuple[object, ...]:
        topology, is_host = self._topology, name in self.hosts
        label = topology.label(name)
        others = {alias for alias, _, _ in self._cluster.history.other_names.get(name, ())}
        size, is_declared = self._sizes.get(name, (0, False))
        return (
            name,
            None if label == name else label,
            topology.kind(name),
            whole_of(topology, name),
            next(self._groups(name), None) if is_host else None,
            sorted(others - {label}) or None,
            size,
            is_host,
            self._is_gpu(self._placements[name][-1]),
            is_declared,
            is_host and self._has_cells(name, size),
        )

    def _groups(self, host: str) -> Iterator[str]:
        """What a host could be drawn under, the best first."""
        topology = self._topology
        above, domains = topology.ancestors(host), topology.domains(host)
        yield from (name for name in (*above, *domains) if topology.kind(name) == "rack")
        yield from above
        yield from (name for name in domains if topology.kind(name) == "switch")
        yield from domains
        yield from sorted(self._cluster.fabric().switches_of(host))

    def _has_cells(self, host: str, gpu_milli: int) -> bool:
        """Whether a host can be drawn GPU by GPU.

        Where a job names only a count of them, a cell would say who had a GPU, and nobody knows.
        And a kernel log names only the GPUs that it has news of.
        """
        gpus = self._gpus.get(host, set())
        if not gpus or self._had_gpus_claimed.get(host):
            return False
        return 1000 * len(gpus) >= gpu_milli or any(map(self._had_gpus_claimed.get, gpus))

    def _is_gpu(self, span: Placement) -> bool:
        is_claimed_as_one = span.kind is None and self._had_gpus_claimed.get(span.resource, False)
        return span.kind == "gpu" or is_claimed_as_one

    def _since(self, span: Placement, whole: str | None) -> int:
        """When it took its place. Hindsight does not hold for a GPU that replaced another."""
        gpus = self._gpus.get(whole or "", set())
        if span.resource not in gpus:
            return span.from_clock
        is_replacement = 1000 * len(gpus) > self._sizes.get(whole or "", (0, False))[0] > 0
        return max(span.from_clock, span.known_from) if is_replacement else span.from_clock

    @cached_property
    def _gpus(self) -> dict[str, set[str]]:
        """The GPUs that each host ever had by name."""
        found = defaultdict(set)
        for name, spans in self._placements.items():
            for span in spans:
                if self._is_gpu(span):
                    host = self._cluster.topology(span.from_clock).host(name)
                    if host not in (None, name):
                        found[host or ""].add(name)
        return found


def whole_of(topology: Topology, name: str) -> str | None:
    """The host, switch or pool of which a resource is a part."""
    whole = topology.host(name) or topology.unit(name)
    return None if whole == name else whole
