"""Which log a spool is for, and whether that is the log at hand.

A log is known by its identity, which no URL changes. A producer that never reached its log knows
only where that is, and what identity was last seen there.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from itertools import combinations, permutations, product
from pathlib import Path
from typing import Self

from fabriclog.log.embedded import LOG_FILE

_KAFKA = "kafka://"
# The spellings of a URL grow exponentially with its brokers and its options.
_REORDERED_MAX = 4
_THINNED_MAX = 7


class Match(StrEnum):
    """Whether a spool is for the log at hand."""

    THIS = "this"
    OTHER = "other"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Destination:
    """What is known of a log. A spool's folder keeps all of this but the URL."""

    location: str | None = None
    identity: dict[str, str] | None = None
    reached: bool = False
    """False if `identity` is only what an earlier epoch saw at that location."""

    url: str | None = field(default=None, repr=False, compare=False)
    """As it was typed, so it may hold a secret."""

    @classmethod
    def named(cls, home: Path, url: str | None) -> Self:
        """The log that a home and an optional URL stand for, without reaching it."""
        if url is None:
            return cls.at(str(home / LOG_FILE))
        from fabriclog.log.kafka.settings import parse_settings

        return cls(parse_settings(url).location, url=url)

    @classmethod
    def at(cls, location: str) -> Self:
        """The log that has this `Log.location`."""
        return cls(location if location.startswith(_KAFKA) else str(Path(location).absolute()))

    def reached_as(self, identity: dict[str, str]) -> Self:
        return type(self)(self.location, identity, True, self.url)

    def differs_from(self, log: "Destination") -> bool:
        """Whether both identities are known, and are those of two logs.

        Ids are random, so one topic in common means one log, whose others were made again.
        """
        return bool(self.identity and log.identity and not self._shares_a_topic(log))

    def match(self, log: "Destination") -> Match:
        """Whether a spool with this destination is for `log`."""
        if self._shares_a_topic(log):
            return Match.THIS
        by_location = match_locations(self.location, log.location)
        if self.differs_from(log) and (self.reached or by_location is not Match.THIS):
            return Match.OTHER
        return by_location

    def _shares_a_topic(self, log: "Destination") -> bool:
        return bool((self.identity or {}).items() & (log.identity or {}).items())


def match_locations(ours: str | None, theirs: str | None) -> Match:
    """Compare two locations. A Kafka log is at the same one while it keeps a broker and its prefix.

    A location is absent only in a state folder that its user named, and so vouched for.
    """
    if ours is None or theirs is None or ours == theirs:
        return Match.THIS
    if ours.startswith(_KAFKA) != theirs.startswith(_KAFKA):
        return Match.OTHER
    if not ours.startswith(_KAFKA):
        return Match.UNKNOWN
    (brokers, prefix), (other_brokers, other_prefix) = _split(ours), _split(theirs)
    if prefix != other_prefix:
        return Match.OTHER
    return Match.THIS if brokers & other_brokers else Match.UNKNOWN


def match_url_hash(url_hash: str, log: Destination) -> Match:
    """Judge a spool of release 0.1, of whose log only a hash of the URL's text is left."""
    if log.url is not None:
        return Match.THIS if url_hash in _earlier_url_hashes(log.url) else Match.UNKNOWN
    is_embedded = log.location is not None and not log.location.startswith(_KAFKA)
    return Match.OTHER if is_embedded else Match.UNKNOWN


def _split(location: str) -> tuple[set[str], str]:
    brokers, _, prefix = location.removeprefix(_KAFKA).partition("/")
    return set(brokers.lower().split(",")), prefix


@cache
def _earlier_url_hashes(url: str) -> frozenset[str]:
    """The hashes of a URL, and of what it may have been before it got more brokers or options."""
    base, _, query = url.partition("?")
    scheme, _, rest = base.partition("://")
    brokers, slash, prefix = rest.partition("/")
    hosts = [",".join(chosen) for chosen in _selections(brokers.split(",")) if chosen]
    paths = {slash + prefix, f"/{prefix}".rstrip("/"), f"/{prefix}".rstrip("/") + "/"}
    queries = {f"?{'&'.join(chosen)}".rstrip("?") for chosen in _selections(query.split("&"))}
    spellings = [url, *map("".join, product([f"{scheme}://"], hosts, paths, queries))]
    return frozenset(hashlib.sha256(text.encode()).hexdigest()[:12] for text in spellings)


def _selections(items: Sequence[str]) -> Iterator[Sequence[str]]:
    """What a list may have been before items were added. Of a long one, only the likeliest."""
    for size in range(len(items) + 1):
        if len(items) <= _REORDERED_MAX:
            yield from permutations(items, size)
        elif len(items) <= _THINNED_MAX:
            yield from combinations(items, size)
        else:
            yield from (items[first : first + size] for first in range(len(items) - size + 1))
