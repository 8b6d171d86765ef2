"""What contains what, what fails with what, and what is linked, with aliases resolved."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

from fabriclog.projections.snapshot import Snapshot
from fabriclog.schemas.ids import CLOCK_LIMIT

# Of a resource's declarations, the last one in the span counts. Hindsight adds the first one of
# a resource that was declared only later, as by an inventory taken after the outage.
_DECLARATIONS = """
WITH first_seen AS (
    SELECT resource, min(from_clock) AS from_clock FROM store.topology_spans
    WHERE $hindsight GROUP BY resource HAVING min(from_clock) > $high
)
SELECT
    resource, kind, parent, domains, gpu_milli, from_resource, to_resource, medium,
    coalesce(one_way, false) AS one_way,
    try_cast(attrs['data_shards'] AS UINTEGER) AS data_shards,
    try_cast(attrs['parity_shards'] AS UINTEGER) AS parity_shards
FROM store.topology_spans
WHERE (from_clock <= $high AND (to_clock IS NULL OR to_clock > $low))
    OR (resource, from_clock) IN (SELECT (resource, from_clock) FROM first_seen)
ORDER BY from_clock, from_source, from_epoch, from_seq
"""


class Link(NamedTuple):
    name: str
    start: str
    end: str
    medium: str | None
    one_way: bool


class Topology:
    def __init__(
        self,
        snapshot: Snapshot,
        low: int = CLOCK_LIMIT,
        high: int = CLOCK_LIMIT,
        *,
        hindsight: bool = False,
    ) -> None:
        self.aliases: dict[str, str] = dict(snapshot.rows("FROM aliases_at(?)", [high]))
        self.kinds: dict[str, str] = {}
        self.parents: dict[str, str] = {}
        self.domains: dict[str, list[str]] = {}
        self.gpu_milli: dict[str, int] = {}
        self.links: dict[str, Link] = {}
        self.shards: dict[str, tuple[int, int]] = {}
        rows = snapshot.rows(_DECLARATIONS, {"low": low, "high": high, "hindsight": hindsight})
        resolve = self.resolve
        # What is said under a part's own name overrides what is said under an alias.
        if self.aliases:
            rows.sort(key=lambda row: row[0] not in self.aliases)
        for written, kind, parent, domains, milli, start, end, medium, one_way, *shards in rows:
            name = resolve(written)
            self.kinds[name] = kind
            if parent is not None and resolve(parent) != name:
                self.parents[name] = resolve(parent)
            if domains is not None:
                self.domains[name] = [resolve(domain) for domain in domains]
            if milli is not None:
                self.gpu_milli[name] = milli
            if kind == "link" and start is not None:
                self.links[name] = Link(name, resolve(start), resolve(end), medium, one_way)
            if shards[1] is not None and shards[0]:
                self.shards[name] = (shards[0], shards[1])

    def resolve(self, name: str) -> str:
        return self.aliases.get(name, name)

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children = defaultdict(list)
        for child, parent in self.parents.items():
            children[parent].append(child)
        return dict(children)

    @cached_property
    def members(self) -> dict[str, list[str]]:
        members = defaultdict(list)
        for member, domains in self.domains.items():
            for domain in domains:
                members[domain].append(member)
        return dict(members)

    @cached_property
    def links_at(self) -> dict[str, list[Link]]:
        touching = defaultdict(list)
        for link in self.links.values():
            touching[link.start].append(link)
            touching[link.end].append(link)
        return dict(touching)

    def ancestors(self, name: str) -> list[str]:
        """What contains it, nearest first."""
        chain = {name: None}
        while (parent := self.parents.get(name)) is not None and parent not in chain:
            chain[name := parent] = None
        return list(chain)[1:]

    def parts(self, names: Iterable[str]) -> set[str]:
        """These, and all that they contain."""
        return closure(names, lambda name: self.children.get(name, ()))

    def below(self, names: Iterable[str]) -> set[str]:
        """These, and all that fails with them."""
        return closure(names, lambda n: (*self.children.get(n, ()), *self.members.get(n, ())))

    def above(self, names: Iterable[str]) -> set[str]:
        """These, and all that they fail with."""
        return closure(names, self._fails_with)

    def spellings(self, names: Iterable[str]) -> list[str]:
        """These, and their aliases."""
        wanted = set(names)
        return [*wanted, *(alias for alias, name in self.aliases.items() if name in wanted)]

    def ends(self, name: str) -> tuple[str, ...]:
        """A link's two ends. Anything else has none."""
        return (link.start, link.end) if (link := self.links.get(name)) else ()

    def capacity(self, name: str) -> int:
        """The thousandths of a GPU in it, or 0 if unknown."""
        in_parts = sum(
            self.gpu_milli.get(part, 1000)
            for part in self.parts([name])
            if self.kinds.get(part) == "gpu"
        )
        return max(in_parts, self.gpu_milli.get(name, 0))

    def _fails_with(self, name: str) -> list[str]:
        domains, parent = self.domains.get(name, []), self.parents.get(name)
        return domains if parent is None else [parent, *domains]


def closure(names: Iterable[str], step: Callable[[str], Iterable[str]]) -> set[str]:
    found = set(names)
    pending = list(found)
    while pending:
        for other in step(pending.pop()):
            if other not in found:
                found.add(other)
                pending.append(other)
    return found
