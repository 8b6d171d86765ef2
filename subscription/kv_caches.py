"""What one KV holder has.

`HolderBlocks.apply` is the KV fold for one event at a time, in replay order. `kv_index` sees to the
order, and a test holds the two folds against each other.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

Shelf = dict[int, int]
"""The copies of each block, in one tier, group and hash space of a holder."""


class HolderBlocks:
    """The blocks of one holder."""

    def __init__(self) -> None:
        # By tier and group, and then by hash space. A block is in the space of its latest write.
        self.caches: dict[tuple[str, str], dict[str, Shelf]] = defaultdict(dict)

    def shelf(self, tier: str, group: str, space: str) -> Shelf:
        return self.caches[tier, group].setdefault(space, {})

    def contents(self, among: Collection[int] | None = None) -> dict[tuple[str, str], set[int]]:
        """By tier and hash space, the blocks that any group has: all, or those among some."""
        found: dict[tuple[str, str], set[int]] = defaultdict(set)
        for (tier, _), shelves in self.caches.items():
            for space, shelf in shelves.items():
                found[tier, space].update(shelf if among is None else shelf.keys() & among)
        return found

    def apply(self, event: Mapping[str, Any]) -> None:
        """Fold in a write, an eviction or a clear."""
        tier, group = event["tier"] or "", event["group"] or ""
        if event["type"] == "kv.cleared":
            for cache in [each for each in self.caches if tier in ("", each[0])]:
                del self.caches[cache]
            return
        shelves = self.caches[tier, group]
        if event["type"] == "kv.evicted":
            for shelf in shelves.values():
                for block in event["blocks"]:
                    if (copies := shelf.get(block, 0)) > 1:
                        shelf[block] = copies - 1
                    elif copies:
                        del shelf[block]
            return
        shelf = self.shelf(tier, group, event["hash_space"] or "")
        for other in (each for each in shelves.values() if each is not shelf):
            shelf.update((block, other.pop(block)) for block in other.keys() & event["blocks"])
        for block in event["blocks"]:
            shelf[block] = shelf.get(block, 0) + 1 if event["version"] is None else 1
