"""Checks what the user told a collector. Errors name the flag."""

import math
from collections.abc import Sequence
from typing import Any

from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.validation import check_field


def checked_flag(flag: str, like: str, given: object) -> Any:
    """Check an option's value by the rule of the event field `like`."""
    try:
        return None if given is None else check_field(like, given)
    except InvalidEvent as error:
        raise InvalidInput(f"{flag} {error.cause}") from None


def positive_seconds(flag: str, seconds: float) -> float:
    if not 0 < seconds < math.inf:
        raise InvalidInput(f"{flag} must be a number of seconds above 0, not {seconds}")
    return seconds


def one_each(flag: str, given: Sequence[str], endpoints: Sequence[str]) -> Sequence[str | None]:
    """The values of an option that is given once for each endpoint, or else a None for each."""
    if given and len(given) != len(endpoints):
        raise InvalidInput(
            f"give {flag} once for each endpoint, in their order: "
            f"there are {len(endpoints)}, and it was given {len(given)} times"
        )
    return given or [None] * len(endpoints)
