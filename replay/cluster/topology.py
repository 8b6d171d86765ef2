"""What contains what, what fails with what, and what is linked, at any clock.

`TopologyHistory` holds every span of the view `store.placements`, and a `Topology` reads it at one
clock. Nothing is copied for a clock, so the answer is exact however often the cluster changed.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.replay.cluster.rows import tuples
from fabriclog.schemas.ids import CLOCK_LIMIT

STORES = ("pool", "storage")
PORT_KINDS = ("link", "nic", "port")
PATH_KINDS = (*PORT_KINDS, "switch")

_PLACEMENTS = """
SELECT
    resource, kind, parent, domains, gpu_milli, from_resource, to_resource, medium, one_way,
    data_shards, parity_shards, host_rank, slot, from_clock, coalesce(to_clock, store.never()),
    known_from, known_parent_from, known_domains_from
FROM store.placements ORDER BY from_clock, resource
"""
_ALIASES = """
SELECT alias, resource, from_clock, coalesce(to_clock, store.never()) FROM aliases ORDER BY ALL
"""
_ERAS_REMEMBERED = 64


class Link(NamedTuple):
    """A link between two resources."""

    name: str
    start: str
    end: str
    medium: str | None
    one_way: bool


class Placement(NamedTuple):
    """A row of `store.placements`: where one resource stood for a span of clocks."""

    resource: str
    kind: str | None
    parent: str | None
    domains: list[str]
    gpu_milli: int | None
    start: str | None
    end: str | None
    medium: str | None
    one_way: bool
    data_shards: int | None
    parity_shards: int | None
    host_rank: int | None
    slot: str | None
    from_clock: int
    to_clock: int
    known_from: int
    known_parent_from: int
    known_domains_from: int

    @property
    def link(self) -> Link | None:
        if self.kind != "link" or self.start is None or self.end is None:
            return None
        return Link(self.resource, self.start, self.end, self.medium, self.one_way)


_UNDECLARED = Placement._make(None for _ in Placement._fields)._replace(domains=[])


class Whereabouts(NamedTuple):
    """All that lies above a resource."""

    ancestors: tuple[str, ...]
    fails_with: frozenset[str]
    host: str | None
    unit: str


class TopologyHistory:
    """Every place that every resource had, with aliases resolved."""

    @staticmethod
    def read_ahead(snapshot: Snapshot) -> None:
        snapshot.ask_ahead(_PLACEMENTS)

    def __init__(self, snapshot: Snapshot) -> None:
        self.placements: dict[str, list[Placement]] = {}
        self.children: dict[str, list[Placement]] = {}
        self.members: dict[str, list[Placement]] = {}
        self.links_at: dict[str, list[Placement]] = {}
        self.links: list[Placement] = []
        for placed in map(Placement._make, tuples(snapshot.arrow(_PLACEMENTS))):
            self.placements.setdefault(placed.resource, []).append(placed)
            if placed.parent is not None:
                self.children.setdefault(placed.parent, []).append(placed)
            for domain in placed.domains:
                self.members.setdefault(domain, []).append(placed)
            if link := placed.link:
                self.links.append(placed)
                for end in {link.start, link.end}:
                    self.links_at.setdefault(end, []).append(placed)
        self.aliases: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        self.other_names: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
        for alias, resource, low, high in snapshot.rows(_ALIASES):
            self.aliases[alias].append((resource, low, high))
            self.other_names[resource].append((alias, low, high))
        self._whereabouts: Callable[[int], dict[str, Whereabouts]] = lru_cache(_ERAS_REMEMBERED)(
            lambda era: {}
        )

    def at(self, clock: int = CLOCK_LIMIT) -> "Topology":
        """The topology at a clock, or at the cut."""
        clock = min(clock, CLOCK_LIMIT - 1)
        return Topology(self, clock, self._whereabouts(bisect_right(self._moves, clock)))

    def parts_ever(self, name: str) -> set[str]:
        """A resource, all that it ever contained, and their links."""
        parts = closure([name], lambda n: (part.resource for part in self.children.get(n, ())))
        return parts | {link.resource for part in parts for link in self.links_at.get(part, ())}

    @cached_property
    def link_media_known_from(self) -> dict[str | None, int]:
        """The clock at which the first link of each medium was declared."""
        ordered = sorted(self.links, key=lambda link: -link.known_from)
        return {link.medium: link.known_from for link in ordered}

    @cached_property
    def rewirings(self) -> list[int]:
        """The clocks at which a link was retired or changed, or one of its ends was moved."""
        clocks: set[int] = set()
        for name in {*self.links_at, *(link.resource for link in self.links)}:
            spans = self.placements.get(name, [])
            clocks.update(b.from_clock for a, b in pairwise(spans) if _differ(a, b))
            clocks.update(span.to_clock for span in spans[-1:])
        return sorted(clocks - {CLOCK_LIMIT})

    @cached_property
    def _moves(self) -> list[int]:
        """The clocks at which what lies above some resource changed."""
        pairs = (pair for spans in self.placements.values() for pair in pairwise(spans))
        return sorted({b.from_clock for a, b in pairs if _differ(a, b)})


class Topology:
    """The cluster's shape at one clock.

    A resource that was retired by then keeps its last place, for questions about itself, and is no
    longer a part or a member of anything. Where nothing had yet been declared in a whole, the parts
    that were declared later stand in.
    """

    def __init__(self, history: TopologyHistory, clock: int, known: dict[str, Whereabouts]) -> None:
        self._history, self._clock, self._whereabouts = history, clock, known

    def resolve(self, name: str) -> str:
        """The resource that a name stood for."""
        return next(iter(self._current(self._history.aliases.get(name, ()))), name)

    def spellings(self, names: Iterable[str]) -> list[str]:
        """These, and their aliases."""
        others = self._history.other_names
        return [n for name in set(names) for n in (name, *self._current(others.get(name, ())))]

    def kind(self, name: str) -> str | None:
        """What it was declared as. None if it never was."""
        return placed.kind if (placed := self._placement(name)) else None

    def domains(self, name: str) -> list[str]:
        return placed.domains if (placed := self._placement(name)) else []

    def link(self, name: str) -> Link | None:
        return placed.link if (placed := self._placement(name)) else None

    def ends(self, name: str) -> tuple[str, ...]:
        """A link's two ends. Anything else has none."""
        return (link.start, link.end) if (link := self.link(name)) else ()

    def shards(self, name: str) -> tuple[int, int] | None:
        """The data and parity shards of a store that can lose some of its parts."""
        placed = self._placement(name)
        if placed is None or not placed.data_shards or placed.parity_shards is None:
            return None
        return placed.data_shards, placed.parity_shards

    def ancestors(self, name: str) -> tuple[str, ...]:
        """What contains it, nearest first."""
        return self._above(name).ancestors

    def fails_with(self, name: str) -> frozenset[str]:
        """What contains it or is its domain, at any distance."""
        return self._above(name).fails_with

    def host(self, name: str) -> str | None:
        """The machine that it is, or lies in. A link has the one at its end, if there is one."""
        if ends := self.ends(name):
            hosts = {self._above(end).host for end in ends} - {None}
            return hosts.pop() if len(hosts) == 1 else None
        return self._above(name).host

    def unit(self, name: str) -> str:
        """The host, switch or pool that it is, or is a part of: what the fabric joins."""
        return self._above(name).unit

    def label(self, name: str) -> str:
        """The name by which people know it: a part by its host and slot."""
        placed, host = self._placement(name), self._above(name).host
        known_as = placed.slot if placed and placed.slot else name
        if host is None or known_as.startswith(host.partition(".")[0]) or "/" in known_as:
            return known_as
        return f"{host} {known_as}"

    def children(self, name: str) -> list[str]:
        parts = self._holding(self._history.children.get(name, ()))
        known = [part for part in parts if part.known_parent_from <= self._clock]
        return [part.resource for part in known or parts]

    def members(self, name: str) -> list[str]:
        """Those that name it among their domains."""
        members = self._holding(self._history.members.get(name, ()))
        known = [member for member in members if member.known_domains_from <= self._clock]
        return [member.resource for member in known or members]

    def links(self) -> list[Link]:
        return self._wired(self._history.links)

    def links_at(self, name: str) -> list[Link]:
        return self._wired(self._history.links_at.get(name, ()))

    def parts(self, names: Iterable[str]) -> set[str]:
        """These, and all that they contain."""
        return closure(names, self.children)

    def below(self, names: Iterable[str]) -> set[str]:
        """These, and all that fails with them."""
        return closure(names, lambda name: (*self.children(name), *self.members(name)))

    def above(self, names: Iterable[str]) -> set[str]:
        """These, and all that they fail with."""
        return {each for name in names for each in (name, *self.fails_with(name))}

    def _placement(self, name: str) -> Placement | None:
        if (spans := self._history.placements.get(name)) is None:
            # A part that only samples or findings name, such as n1/fan0, lies in its host too.
            whole = self.resolve(name.partition("/")[0])
            is_part = "/" in name and whole in self._history.placements
            return _UNDECLARED._replace(resource=name, parent=whole) if is_part else None
        if len(spans) == 1:
            return spans[0]
        return spans[bisect_right(spans, self._clock, key=lambda span: span.from_clock) - 1]

    def _holding(self, spans: Iterable[Placement]) -> list[Placement]:
        return [span for span in spans if span.from_clock <= self._clock < span.to_clock]

    def _current(self, spans: Iterable[tuple[str, int, int]]) -> list[str]:
        return [name for name, low, high in spans if low <= self._clock < high]

    def _wired(self, spans: Iterable[Placement]) -> list[Link]:
        """The links among some spans that existed at this clock.

        A link that was declared later counts only while none of its medium was known.
        """
        first = self._history.link_media_known_from
        return [
            link
            for span in self._holding(spans)
            if (link := span.link) and not first[span.medium] <= self._clock < span.known_from
        ]

    def _above(self, name: str) -> Whereabouts:
        if name not in self._whereabouts:
            self._whereabouts[name] = self._climb(name)
        return self._whereabouts[name]

    def _climb(self, name: str) -> Whereabouts:
        chain: dict[str, Placement] = {}
        step: str | None = name
        while step is not None and step not in chain and (placed := self._placement(step)):
            chain[step], step = placed, placed.parent
        ranked = [placed for placed in chain.values() if placed.host_rank]
        host = min(ranked, key=lambda each: each.host_rank or 0).resource if ranked else None
        # The GPUs of a chassis with no node reach the fabric each by itself.
        units = (
            each
            for each, placed in chain.items()
            if placed.kind in ("switch", *STORES)
            or (each == host and (placed.kind != "chassis" or chain[name].kind == "nic"))
        )
        fails_with = closure([name], self._depends_on) - {name}
        return Whereabouts(tuple(chain)[1:], frozenset(fails_with), host, next(units, name))

    def _depends_on(self, name: str) -> list[str]:
        if (placed := self._placement(name)) is None:
            return []
        return placed.domains if placed.parent is None else [placed.parent, *placed.domains]


def closure(names: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    """These names, and all that any number of steps lead to."""
    found = set(names)
    pending = list(found)
    while pending:
        for other in step(pending.pop()):
            if other not in found:
                found.add(other)
                pending.append(other)
    return found


def _differ(a: Placement, b: Placement) -> bool:
    return (a.kind, a.parent, a.domains, a.link) != (b.kind, b.parent, b.domains, b.link)
