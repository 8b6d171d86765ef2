"""Reads and checks what the user says of the files. Errors name the flag."""

from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal

from fabriclog.producers.importers.format import Options
from fabriclog.producers.importers.parsers.fields import read_time, read_zone
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.validation import check_field

Time = str | float | datetime


def read_options(
    *,
    tz: str | tzinfo | None = None,
    observed_at: Time | None = None,
    holder: str | None = None,
    cache_blocks: int | None = None,
    epoch: int | None = None,
    host: str | None = None,
    boot_time: Time | None = None,
    job: str | None = None,
    cluster: str | None = None,
    map: str | Mapping[str, str] | None = None,
    empty_start: str | None = None,
) -> Options:
    zone = read_zone(tz) if isinstance(tz, str) else tz
    if cache_blocks is not None and cache_blocks < 1:
        raise InvalidInput(f"--cache-blocks must be 1 or more, not {cache_blocks}")
    return Options(
        tz=zone,
        observed_at=_time("--observed-at", observed_at, zone),
        holder=_field("--holder", "holder", holder),
        cache_blocks=cache_blocks,
        epoch=_field("--epoch", "epoch", epoch),
        host=_field("--host", "resource", host),
        boot_time=_time("--boot-time", boot_time, zone),
        job=_field("--job", "job", job),
        cluster=_field("--cluster", "resource", cluster),
        map=_columns(map) if isinstance(map, str) else map,
        empty_start=_empty_start(empty_start),
    )


def _time(flag: str, given: Time | None, zone: tzinfo | None) -> int | None:
    try:
        return None if given is None else read_time(given, zone or UTC)
    except InvalidInput as error:
        raise InvalidInput(f"{flag}: {error}") from None


def _field(flag: str, like: str, given: object) -> Any:
    try:
        return None if given is None else check_field(like, given)
    except InvalidEvent as error:
        raise InvalidInput(f"{flag} {error.cause}") from None


def _columns(text: str) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in filter(str.strip, text.split(",")):
        name, _, column = (part.strip() for part in pair.partition("="))
        if not name or not column:
            raise InvalidInput(f"--map takes field=column, and {pair.strip()!r} is not that")
        if name.lower() in columns:
            raise InvalidInput(f"--map names the field {name!r} twice")
        columns[name.lower()] = column
    return columns


def _empty_start(given: str | None) -> Literal["skip", "origin"] | None:
    match given and given.lower():
        case None:
            return None
        case "skip":
            return "skip"
        case "origin":
            return "origin"
    raise InvalidInput(f"--empty-start takes skip or origin, not {given!r}")
