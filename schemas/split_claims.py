"""Splits a grant or a request that is too large for one record.

Its claims go into `allocation.part` events. They are followed at once, in the same epoch, by one
*closing* event that has all its other fields and stands for the whole. The closing event has a
type of its own and no claims, so a reader that knows nothing of parts skips it all.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.model import CLOSING_TYPE_OF, PART_TYPE, Event

Item = TypeVar("Item")

# Far enough below the limit of an event for any allocation's name and any stamp.
_PART_BYTES_MAX = 800_000
# About 1.3 million GPUs named by UUID. Every reader holds an allocation's claims in memory.
CLAIMS_BYTES_MAX = 64_000_000
# Avro spends a byte on each field of a claim, to say whether it is null.
_EMPTY_CLAIM_BYTES = 8


class OversizeClaims(list[dict[str, Any]]):
    """Checked claims that one record cannot hold. Whoever stamps their event must `split` it."""


def claim_size(claim: Mapping[str, Any]) -> int:
    """An upper bound on the Avro size of a checked claim."""
    size = _EMPTY_CLAIM_BYTES
    for value in claim.values():
        size += len(value.encode()) + 2 if isinstance(value, str) else value.bit_length() // 7 + 1
    return size


def oversize(claims: list[dict[str, Any]], size: int) -> OversizeClaims:
    """Mark claims of this many bytes for splitting, or refuse them if they are too many."""
    if size > CLAIMS_BYTES_MAX:
        raise InvalidEvent(
            "claims",
            f"take about {size:,} bytes, and the limit is {CLAIMS_BYTES_MAX:,}: "
            "give the job several allocations",
        )
    return OversizeClaims(claims)


def in_shares(items: Iterable[Item], size_of: Callable[[Item], int]) -> list[list[Item]]:
    """The items in order, in as few lists as will each fit a record."""
    shares: list[list[Item]] = []
    room = 0
    for item in items:
        if (size := size_of(item)) > room:
            shares.append([])
            room = _PART_BYTES_MAX
        shares[-1].append(item)
        room -= size
    return shares


def split(event: Event) -> list[Event]:
    """The records of a checked event, to be stamped one after another. The last stands for it."""
    if type(event.get("claims")) is not OversizeClaims:
        return [event]
    shares = in_shares(event["claims"], claim_size)
    common = {name: event[name] for name in ("allocation", "time", "inferred") if name in event}
    parts = [
        {"type": PART_TYPE, **common, "claims": share, "part": number, "parts": len(shares)}
        for number, share in enumerate(shares, 1)
    ]
    closing = event | {"type": CLOSING_TYPE_OF[event["type"]], "parts": len(shares)}
    del closing["claims"]
    return [*parts, closing]
