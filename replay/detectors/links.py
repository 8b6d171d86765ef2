"""`link_flap` and `unreachable_peers`."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from itertools import combinations

from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.inquiry import Layout
from fabriclog.replay.detectors.case import Case, Finding, causal_if, distinct
from fabriclog.replay.wording import count, duration

_PORT_KINDS = ("link", "nic", "port")
_EVENTS_SHOWN = 6


def link_flaps(case: Case) -> Iterator[Finding]:
    limits = case.thresholds["link_flap"]
    needed, window = int(limits["downs"]), timedelta(hours=min(limits["hours"], 1e7))
    downs: dict[str, list[Fault]] = defaultdict(list)
    up_since: dict[str, int] = {}
    for fault in case.inquiry.faults.all:
        name = fault.resource
        kind = case.inquiry.layout_near(fault.clock).topology.kinds.get(name)
        if fault.is_real and kind in _PORT_KINDS:
            # A fault that takes the place of another, or joins it, is no new loss of the link.
            if fault.clock > up_since.get(name, 0):
                downs[name].append(fault)
            up_since[name] = max(up_since.get(name, 0), fault.to_clock or fault.ended)
    for link, faults in downs.items():
        episodes: list[range] = []
        for last in range(needed - 1, len(faults)):
            first = last - needed + 1
            start, end = faults[first].time, faults[last].time
            if start is None or end is None or end - start <= window:
                if episodes and first < episodes[-1].stop:
                    first = episodes.pop().start
                episodes.append(range(first, last + 1))
        for episode in episodes:
            yield _flap(link, faults[episode.start : episode.stop])


def _flap(link: str, faults: list[Fault]) -> Finding:
    start, end = faults[0].time, faults[-1].time
    within = f" in {duration(abs(end - start).total_seconds())}" if start and end else ""
    events = distinct(event for fault in faults for event in (fault.event, fault.to_event))
    writers = {event.rpartition("#")[0] for event in events}
    return Finding(
        "link_flap",
        link,
        f"it went down {len(faults):,} times{within}: {faults[-1].summary}",
        causal_if(len(writers) == 1 and not faults[0].inferred),
        events[:_EVENTS_SHOWN],
        faults[0].clock,
        faults[-1].to_clock,
    )


def unreachable_peers(case: Case) -> Iterator[Finding]:
    inquiry = case.inquiry
    if not inquiry.snapshot.rows("FROM link_history WHERE lower(medium) = 'nvlink' LIMIT 1"):
        return
    meshes: dict[int, _Mesh] = {}
    reported: set[tuple[str, str, str]] = set()
    for grant in case.rows("gpu_grants", {}):
        start, end = grant["from_clock"], grant["to_clock"]
        for clock in (start, *(c for c in inquiry.changes if start < c < (end or c + 1))):
            layout = inquiry.layout_near(clock)
            if id(layout) not in meshes:
                meshes[id(layout)] = _Mesh(layout)
            mesh = meshes[id(layout)]
            pair = mesh.first_unjoined(grant["resources"])
            if pair and (key := (grant["allocation"], *pair)) not in reported:
                reported.add(key)
                yield Finding(
                    "unreachable_peers",
                    grant["allocation"],
                    f"{mesh.explain(*pair)}; it holds {count(len(grant['resources']), 'GPU')}",
                    "causal",
                    (*_declarations(case, mesh.links_between(*pair)), grant["from_event"]),
                    clock,
                    end,
                    resource=pair[0],
                    related=pair,
                )


def _declarations(case: Case, links: list[str]) -> list[str]:
    query = "SELECT arg_max(from_event, from_clock) FROM link_history WHERE resource = ?"
    return list(distinct(case.inquiry.snapshot.value(query, [link]) for link in links))


class _Mesh:
    """The NVLinks of a layout."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._sends: dict[str, dict[str, str]] = defaultdict(dict)
        self._linked: dict[str, set[str]] = defaultdict(set)
        for link in layout.topology.links.values():
            if (link.medium or "").lower() == "nvlink":
                self._sends[link.start][link.end] = link.name
                if not link.one_way:
                    self._sends[link.end][link.start] = link.name
                self._linked[link.start].add(link.end)
                self._linked[link.end].add(link.start)
        self._island: dict[str, str] = {}
        for first in self._linked:
            pending = [first]
            while pending:
                if (name := pending.pop()) not in self._island:
                    self._island[name] = first
                    pending += self._linked[name]

    def first_unjoined(self, claimed: list[str]) -> tuple[str, str] | None:
        topology, fabric = self._layout
        gpus = sorted({topology.resolve(name) for name in claimed})
        gpus = [gpu for gpu in gpus if topology.kinds.get(gpu, "gpu") == "gpu"]
        together: dict[tuple[str, str], list[str]] = defaultdict(list)
        for gpu in gpus:
            together["island", self._island.get(gpu, gpu)].append(gpu)
            together["host", fabric.unit(gpu)].append(gpu)
        groups = [group for group in together.values() if any(g in self._linked for g in group)]
        for a, b in (pair for group in groups for pair in combinations(group, 2)):
            if (a in self._linked or b in self._linked) and not self._are_joined(a, b):
                return a, b
        # Hosts that a network joins are an ordinary multi-node job.
        for a in (gpu for gpu in gpus if not self._is_networked(gpu)):
            for b in gpus if a in self._linked else (gpu for gpu in gpus if gpu in self._linked):
                if a != b and not self._are_joined(a, b):
                    return a, b
        return None

    def explain(self, a: str, b: str) -> str:
        for start, end in ((a, b), (b, a)):
            if end in self._sends[start]:
                return f"the NVLink from {start} to {end} has no way back"
        return f"{a} and {b} have no direct NVLink"

    def links_between(self, a: str, b: str) -> list[str]:
        direct = [self._sends[x][y] for x, y in ((a, b), (b, a)) if y in self._sends[x]]
        return direct or [link for gpu in (a, b) for link in list(self._sends[gpu].values())[:1]]

    def _are_joined(self, a: str, b: str) -> bool:
        def both_ways(x: str, y: str) -> bool:
            return y in self._sends[x] and x in self._sends[y]

        kinds = self._layout.topology.kinds
        return both_ways(a, b) or any(
            kinds.get(hub) == "switch" and both_ways(a, hub) and both_ways(b, hub)
            for hub in list(self._sends[a])
        )

    def _is_networked(self, gpu: str) -> bool:
        fabric = self._layout.fabric
        return any(
            port.peer in fabric.switches and (port.link.medium or "").lower() != "nvlink"
            for port in fabric.ports.get(fabric.unit(gpu), ())
        )
