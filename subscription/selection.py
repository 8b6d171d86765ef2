"""Which of the events that a subscription reads are for its caller: by type, and by shard."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.events import Event, type_of
from fabriclog.schemas.model import EVENT_TYPES, KEY_FIELDS, TOPICS, types_meant
from fabriclog.subscription.ranges import Mask, Numbers

TypeName = str | type[Event]


@dataclass(frozen=True)
class Selection:
    """Events of these types, or of any, whose key falls to replica `i` of `n`."""

    types: tuple[str, ...] | None = None
    shard: tuple[int, int] = (0, 1)

    @classmethod
    def of(cls, types: TypeName | Iterable[TypeName] | None, shard: object) -> Self:
        """Check what a caller gave. A type is its name, its first word, or its class."""
        match shard:
            case None:
                place = (0, 1)
            case (int(replica), int(replicas)) if 0 <= replica < replicas:
                place = (replica, replicas)
            case _:
                raise InvalidInput(f"shard must be (i, n) with i from 0 to n - 1, not {shard!r}")
        if types is None:
            return cls(None, place)
        given = [types] if isinstance(types, str | type) else list(types)
        if not given:
            raise InvalidInput("types is empty: name some, or leave it out for all")
        words = (
            (type_of(each) or each.__name__) if isinstance(each, type) else each for each in given
        )
        return cls(tuple(name for word in words for name in types_meant(word)), place)

    @property
    def topics(self) -> tuple[str, ...]:
        """Those that have its types."""
        own = {EVENT_TYPES[name].topic for name in self.types or EVENT_TYPES}
        return tuple(topic for topic in TOPICS if topic in own)

    def rows(self, events: pa.Table) -> Numbers:
        """The places of the chosen ones among some events."""
        chosen = np.ones(events.num_rows, bool)
        if self.types is not None:
            chosen &= np.asarray(pc.is_in(events["type"], pa.array(self.types)))
        if self.shard[1] > 1:
            chosen &= self._are_in_shard(events)
        return np.flatnonzero(chosen)

    def _are_in_shard(self, events: pa.Table) -> Mask:
        keys = events["source"]
        for topic in events["topic"].unique().to_pylist():
            own = pc.coalesce(events[KEY_FIELDS[topic]], events["source"])
            keys = pc.if_else(pc.equal(events["topic"], topic), own, keys)
        coded = keys.combine_chunks().dictionary_encode()
        replica, replicas = self.shard
        is_own = [
            zlib.crc32(key.encode()) % replicas == replica for key in coded.dictionary.to_pylist()
        ]
        return np.asarray(np.take(is_own, coded.indices), bool)
