"""Finds who has the longest prefix of a prompt, with one lookup for each block.

Each holder's tier, a *place*, has a bit, and each block has the bits of the places that hold it. So
a prefix that every holder shares, such as a system prompt, is walked once and not once for each.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from fabriclog.subscription.kv_caches import HolderBlocks

_ANSWERS_KEPT = 256


class PrefixMatch(NamedTuple):
    """A holder's tier, and how many blocks it has from the start of a prompt without a break."""

    holder: str
    tier: str
    blocks: int


class PrefixIndex:
    """The blocks of all holders. One thread at a time may change it, while any others ask."""

    def __init__(self) -> None:
        self.holders: dict[str, HolderBlocks] = defaultdict(HolderBlocks)
        # A place keeps its bit for good, so that a lookup under way cannot name the wrong one.
        self._places: list[tuple[str, str]] = []
        self._bits: dict[tuple[str, str], int] = {}
        # By hash space and block.
        self._held_in: dict[str, dict[int, int]] = defaultdict(dict)
        # The many places that share a system prompt are named again in lookup after lookup.
        self._matches = lru_cache(_ANSWERS_KEPT)(self._name_places)

    def longest(self, blocks: Iterable[int], space: str) -> list[PrefixMatch]:
        """Each place that has the first block, the longest prefix first and then by name."""
        held_in = self._held_in.get(space, {})
        matches: list[PrefixMatch] = []
        running = length = 0
        for block in blocks:
            places = held_in.get(block, 0)
            going_on = running & places if length else places
            if not going_on:
                break
            if length and going_on != running:
                matches[:0] = self._matches(running ^ going_on, length)
            running, length = going_on, length + 1
        return [*self._matches(running, length), *matches]

    def apply(self, event: Mapping[str, Any]) -> None:
        """Fold in a write, an eviction or a clear."""
        holder, own = event["holder"], self.holders[event["holder"]]
        # A clear names no blocks, and may take any.
        among = None if event["type"] == "kv.cleared" else event["blocks"]
        before = own.contents(among)
        own.apply(event)
        self._note(holder, before, own.contents(among))

    def replace(self, holder: str, blocks: HolderBlocks) -> None:
        """Give a holder other blocks. Those that it keeps are found throughout."""
        self._note(holder, self.holders[holder].contents(), blocks.contents())
        self.holders[holder] = blocks

    def _note(
        self,
        holder: str,
        before: Mapping[tuple[str, str], set[int]],
        after: Mapping[tuple[str, str], set[int]],
    ) -> None:
        for tier, space in before.keys() | after.keys():
            had, has = before.get((tier, space), set()), after.get((tier, space), set())
            bit, held_in = self._bit_of(holder, tier), self._held_in[space]
            for block in has - had:
                # Most blocks are in one place, and can share its number.
                held_in[block] = held_in[block] | bit if block in held_in else bit
            for block in had - has:
                if others := held_in[block] ^ bit:
                    held_in[block] = others
                else:
                    del held_in[block]

    def _bit_of(self, holder: str, tier: str) -> int:
        if (holder, tier) not in self._bits:
            self._bits[holder, tier] = 1 << len(self._places)
            self._places.append((holder, tier))
        return self._bits[holder, tier]

    def _name_places(self, bits: int, length: int) -> tuple[PrefixMatch, ...]:
        places = []
        while bits:
            highest = bits.bit_length() - 1
            places.append(self._places[highest])
            bits ^= 1 << highest
        return tuple(PrefixMatch(holder, tier, length) for holder, tier in sorted(places))
