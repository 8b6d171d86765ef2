"""What each KV holder has, in dicts that answer a router in microseconds.

`HolderBlocks.apply` is the KV fold for one event at a time, in replay order. `kv_index` sees to the
order, and a test holds the two folds against each other.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any, NamedTuple

Shelf = dict[int, int]
"""The copies of each block, in one tier, group and hash space of a holder."""

Catalogue = dict[str, list[tuple[str, str, Callable[[int], bool]]]]
"""For each hash space: each holder and tier, and how to ask whether it has a block."""


class PrefixMatch(NamedTuple):
    """A holder's tier, and how many blocks it has from the start of a prompt without a break."""

    holder: str
    tier: str
    blocks: int


class HolderBlocks:
    """The blocks of one holder."""

    def __init__(self) -> None:
        # By tier and group, and then by hash space. A block is in the space of its latest write.
        self.caches: dict[tuple[str, str], dict[str, Shelf]] = defaultdict(dict)

    def shelf(self, tier: str, group: str, space: str) -> Shelf:
        return self.caches[tier, group].setdefault(space, {})

    def apply(self, event: Mapping[str, Any]) -> bool:
        """Fold in a write, an eviction or a clear. True if it has other shelves than before."""
        tier, group = event["tier"] or "", event["group"] or ""
        if event["type"] == "kv.cleared":
            for cache in [each for each in self.caches if tier in ("", each[0])]:
                del self.caches[cache]
            return True
        shelves = self.caches[tier, group]
        if event["type"] == "kv.evicted":
            for shelf in shelves.values():
                for block in event["blocks"]:
                    if (copies := shelf.get(block, 0)) > 1:
                        shelf[block] = copies - 1
                    elif copies:
                        del shelf[block]
            return False
        is_new = (space := event["hash_space"] or "") not in shelves
        shelf = self.shelf(tier, group, space)
        for other in (each for each in shelves.values() if each is not shelf):
            shelf.update((block, other.pop(block)) for block in other.keys() & event["blocks"])
        for block in event["blocks"]:
            shelf[block] = shelf.get(block, 0) + 1 if event["version"] is None else 1
        return is_new


def catalogue_of(holders: Mapping[str, HolderBlocks]) -> Catalogue:
    """The holders' shelves, in the order of their names. It follows changes within a shelf."""
    shelves: dict[tuple[str, str, str], list[Shelf]] = defaultdict(list)
    for holder, own in holders.items():
        for (tier, _), spaces in own.caches.items():
            for space, shelf in spaces.items():
                shelves[space, holder, tier].append(shelf)
    catalogue: Catalogue = defaultdict(list)
    for (space, holder, tier), groups in sorted(shelves.items()):
        catalogue[space].append((holder, tier, _in_any(groups)))
    return dict(catalogue)


def longest_prefixes(catalogue: Catalogue, blocks: Sequence[int], space: str) -> list[PrefixMatch]:
    matches = [
        PrefixMatch(holder, tier, len(list(takewhile(has, blocks))))
        for holder, tier, has in (catalogue.get(space, ()) if blocks else ())
        if has(blocks[0])
    ]
    return sorted(matches, key=attrgetter("blocks"), reverse=True)


def _in_any(shelves: Iterable[Shelf]) -> Callable[[int], bool]:
    first, *others = shelves
    if not others:
        return first.__contains__
    return lambda block: block in first or any(block in shelf for shelf in others)
