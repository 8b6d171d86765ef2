"""`link_flap` and `unreachable_peers`."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, combinations, takewhile

from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import causal_if
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    nothing,
    query_ahead,
    query_rows,
)
from fabriclog.replay.phrases import count, distinct, duration
from fabriclog.schemas.ids import CLOCK_LIMIT
from fabriclog.schemas.times import HOUR, SECOND

_MESHES_REMEMBERED = 8
_EVENTS_SHOWN = 6


def link_flaps(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find links that went down again and again."""
    needed, window = int(settings["downs"]), settings["hours"] * HOUR
    for link, faults in context.cluster.link_downs().items():
        episodes: list[range] = []
        before = [0, *accumulate(fault.downs for fault in faults)]
        for last in range(len(faults)):
            if (first := min(bisect_right(before, before[last + 1] - needed) - 1, last)) < 0:
                continue
            start, end = faults[first].time, faults[last].time
            if start is None or end is None or end - start <= window:
                # A storm is enough by itself, and goes on from the flaps that led to it.
                if episodes and first < episodes[-1].stop + faults[last].is_storm:
                    first = episodes.pop().start
                episodes.append(range(first, last + 1))
        for episode in episodes:
            yield _flap(link, faults[episode.start : episode.stop])


def _flap(link: str, faults: list[Fault]) -> Finding:
    start, end = faults[0].time, faults[-1].last_time if faults[-1].is_storm else faults[-1].time
    within = f" in {duration(abs(end - start) / SECOND)}" if start and end else ""
    events = distinct(event for fault in faults for event in (fault.event, fault.to_event))
    writers = {event.rpartition("#")[0] for event in events}
    return Finding(
        "link_flap",
        link,
        f"it went down {sum(fault.downs for fault in faults):,} times{within}: {faults[-1].summary}",
        causal_if(len(writers) == 1 and not faults[0].inferred),
        events[:_EVENTS_SHOWN],
        faults[0].clock,
        faults[-1].to_clock,
        faults=tuple(fault.event for fault in faults),
    )


def unreachable_peers(context: Context, settings: Settings) -> Iterator[Finding]:
    """Find grants of GPUs that cannot reach each other over NVLink.

    A grant is judged as it is made, and after each change of the links while it lasts.
    """
    cluster = context.cluster
    if "nvlink" not in cluster.history.link_media_known_from:
        return
    changes = cluster.wiring_changes
    before_rewirings = [bisect_left(changes, clock) for clock in cluster.history.rewirings]
    mesh_after = lru_cache(_MESHES_REMEMBERED)(lambda turn: _Mesh(cluster, [0, *changes][turn]))
    reported: set[tuple[str, str, str]] = set()
    for grant in query_rows(context, "gpu_grants"):
        start, end = grant["from_clock"], grant["to_clock"]
        first, last = bisect_right(changes, start), bisect_left(changes, end or CLOCK_LIMIT)
        # Links are declared one by one, so only the state in which a series of them ends counts.
        settled = before_rewirings[bisect_left(before_rewirings, first) :]
        for turn in (*takewhile(last.__gt__, settled), max(first, last)):
            mesh = mesh_after(turn)
            pair = mesh.first_unjoined(grant["resources"])
            if pair and (key := (grant["allocation"], *pair)) not in reported:
                reported.add(key)
                was_so = mesh_after(first).first_unjoined(grant["resources"]) == pair
                yield Finding(
                    "unreachable_peers",
                    grant["allocation"],
                    f"{mesh.explain(*pair)}; it holds {count(len(grant['resources']), 'GPU')}",
                    "causal",
                    (*_declarations(context, mesh.links_between(*pair)), grant["from_event"]),
                    start if was_so else changes[turn - 1],
                    end,
                    resource=pair[0],
                    related=pair,
                )


def _declarations(context: Context, links: list[str]) -> list[str]:
    query = "SELECT arg_max(from_event, from_clock) FROM link_history WHERE resource = ?"
    return list(distinct(context.snapshot.value(query, [link]) for link in links))


class _Mesh:
    """The NVLinks at one clock."""

    def __init__(self, cluster: Cluster, clock: int) -> None:
        self._topology, self._fabric = cluster.topology(clock), cluster.fabric(clock)
        self._sends: dict[str, dict[str, str]] = defaultdict(dict)
        self._linked: dict[str, set[str]] = defaultdict(set)
        for link in self._topology.links():
            if link.medium == "nvlink":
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
        topology, fabric = self._topology, self._fabric
        gpus = sorted({topology.resolve(name) for name in claimed})
        gpus = [gpu for gpu in gpus if topology.kind(gpu) in ("gpu", None)]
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

        return both_ways(a, b) or any(
            self._topology.kind(hub) == "switch" and both_ways(a, hub) and both_ways(b, hub)
            for hub in list(self._sends[a])
        )

    def _is_networked(self, gpu: str) -> bool:
        fabric = self._fabric
        return any(
            port.peer in fabric.switches and port.link.medium != "nvlink"
            for port in fabric.ports.get(fabric.unit(gpu), ())
        )


DETECTORS = (
    Detector(
        "link_flap",
        link_flaps,
        Harm.WEAR,
        is_hardware=True,
        explains=("degraded",),
        thresholds={
            "downs": Threshold(3, "How often a link must go down within the hours."),
            "hours": Threshold(12.0, "The hours within which they must come."),
        },
    ),
    Detector(
        "unreachable_peers",
        unreachable_peers,
        Harm.BREAKS,
        is_hardware=True,
        touches=nothing,
        is_about_job=True,
        read_ahead=query_ahead("gpu_grants"),
        is_incident=True,
    ),
)
