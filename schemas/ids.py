"""Event ids, written `source/epoch#seq` and parsed from the right."""

import re
from typing import NamedTuple, Self

from fabriclog.schemas.errors import InvalidInput

INT64_LIMIT = 2**63
CLOCK_LIMIT = 2**62
SEQ_LIMIT = 2**62

# Also given to Arrow, so it keeps to the syntax that Python and RE2 share.
ID_PATTERN = r"(?s)^(?P<source>.+)/(?P<epoch>0|[1-9][0-9]{0,18})#(?P<seq>[1-9][0-9]{0,18})$"
_ID = re.compile(ID_PATTERN)


class Epoch(NamedTuple):
    """One run of one source. Its events are numbered without holes."""

    source: str
    epoch: int

    def __str__(self) -> str:
        return f"{self.source}/{self.epoch}"

    @classmethod
    def parse(cls, text: str) -> Self:
        source, epoch, _ = split_id(f"{text}#1")
        return cls(source, epoch)


def split_id(text: str) -> tuple[str, int, int]:
    match = _ID.fullmatch(text)
    if not match or int(match["epoch"]) >= INT64_LIMIT or int(match["seq"]) >= SEQ_LIMIT:
        raise InvalidInput(f"{text!r} is not an event id, which looks like 'sched/1#7'")
    return match["source"], int(match["epoch"]), int(match["seq"])


class EventId(str):
    """An event's id. It is a string, and also knows the clock that a later event must exceed."""

    __slots__ = ("clock",)
    clock: int

    def __new__(cls, source: str, epoch: int, seq: int, clock: int) -> Self:
        self = str.__new__(cls, f"{source}/{epoch}#{seq}")
        self.clock = clock
        return self

    def __reduce__(self) -> tuple[type[Self], tuple[str, int, int, int]]:
        return type(self), (*split_id(self), self.clock)

    @property
    def source(self) -> str:
        return split_id(self)[0]

    @property
    def epoch(self) -> int:
        return split_id(self)[1]

    @property
    def seq(self) -> int:
        return split_id(self)[2]
