"""Causality tokens, and the forms that a cause may be given in."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from fabriclog.schemas.errors import InvalidEvent
from fabriclog.schemas.ids import EventId, split_id

CauseRef = EventId | str | bytes
Causes = CauseRef | Iterable[CauseRef | None] | None
ClockOf = Callable[[list[str]], Mapping[str, int]]
"""Looks up the clocks of event ids, and leaves out those that it does not find."""

_PREFIX = "fl1."
_NUMBER = r"\.([0-9a-f]{1,32})"
_TOKEN = re.compile(rf"fl1\.([A-Za-z0-9._~%-]*){_NUMBER}{_NUMBER}{_NUMBER}")


class ParsedCauses(NamedTuple):
    """Causes as ids, with the clocks that came with them and the ids whose clocks did not."""

    ids: list[str]
    clocks: list[int]
    without_clock: list[str]


def to_token(event: EventId) -> str:
    """An event's id and clock as one string that is safe in a header."""
    source, epoch, seq = split_id(event)
    return f"{_PREFIX}{quote(source, safe='')}.{epoch:x}.{seq:x}.{event.clock:x}"


def clock_token(clock: int) -> str:
    """The token of a producer that has no event to name yet."""
    return f"{_PREFIX}.0.0.{clock:x}"


def read_causes(given: object) -> ParsedCauses:
    """Turn tokens into ids. Anything else is passed on, for `check_event` to judge."""
    if isinstance(given, str | bytes):
        given = (given,)
    elif isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise InvalidEvent("causes", "must be an event id, a token, or a list of them")
    causes = ParsedCauses([], [], [])
    for cause in given:
        if isinstance(cause, bytes):
            cause = cause.decode(errors="replace")
        if isinstance(cause, EventId):
            causes.ids.append(cause)
            causes.clocks.append(cause.clock)
        elif isinstance(cause, str) and "#" not in cause and cause.lstrip().startswith(_PREFIX):
            _read_token(cause.strip(), causes)
        elif cause is not None:
            causes.ids.append(cause)
            causes.without_clock.append(cause)
    return causes


def _read_token(token: str, causes: ParsedCauses) -> None:
    malformed = InvalidEvent("causes", f"{token[:80]!r} is a token that was cut off or changed")
    if (match := _TOKEN.fullmatch(token)) is None:
        raise malformed
    try:
        source = unquote(match[1], errors="strict")
    except UnicodeDecodeError:
        raise malformed from None
    epoch, seq, clock = (int(number, 16) for number in match.groups()[1:])
    if source:
        causes.ids.append(f"{source}/{epoch}#{seq}")
    causes.clocks.append(clock)
