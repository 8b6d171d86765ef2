"""Builds the claims and events of allocations, for the schedulers' formats."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from fabriclog.producers.importers.format import Draft, ImportContext, draft, natural_key
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.schemas.hardware_names import host_aliases
from fabriclog.schemas.model import Event

_ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)
# The smallest part of each quantity that a node is given, where the total allows.
_UNITS = {"gpu_milli": GPU_MILLI, "cpu_milli": 1000, "bytes": 1}

AllocationStep = tuple[str, int, dict[str, Any]]
"""What happened to an allocation (requested, granted or released), when, and its fields."""


def utc_text(time: int) -> str:
    return (_ORIGIN + timedelta(microseconds=time)).isoformat().replace("+00:00", "Z")


def spread(totals: Mapping[str, int], resources: Sequence[str]) -> list[dict[str, Any]]:
    """Claims that add up to the totals. What does not divide goes to the first resources."""
    if not resources:
        return [dict(totals)]
    claims: list[dict[str, Any]] = [{"resource": resource} for resource in resources]
    for quantity, total in totals.items():
        unit = 1 if total % _UNITS[quantity] else _UNITS[quantity]
        each, extra = divmod(total // unit, len(claims))
        for index, claim in enumerate(claims):
            claim[quantity] = (each + (index < extra)) * unit
    return claims


def life_of(
    where: str, key: str, allocation: str, steps: Iterable[AllocationStep]
) -> Iterator[Draft]:
    """The events of one allocation. Each step follows the one before, and its fact is `KEY/STEP`."""
    follows: list[str] = []
    for step, time, fields in steps:
        fact = f"{key}/{step}"
        yield draft(
            where, f"allocation.{step}", time, fact, follows, allocation=allocation, **fields
        )
        follows = [fact]


def short_names(first_seen: Mapping[str, int]) -> Iterator[Draft]:
    """Declares the fully qualified hosts, so that logs which use the short name join them."""
    for host, time in first_seen.items():
        if aliases := host_aliases(host):
            fact = natural_key("host", host, "aliases")
            fields = {"resource": host, "kind": "node", "aliases": aliases}
            yield draft(host, "resource.declared", time, fact, (), **fields)


def events_near(
    context: ImportContext, type_name: str, prefixes: Collection[str], fields: Sequence[str]
) -> list[Event]:
    """The log's events whose facts start with one of the prefixes, and perhaps some others."""
    if not prefixes:
        return []
    shared = os.path.commonprefix(list(prefixes))  # noqa: RUF071 (they are no paths)
    return context.history.events(type_name, shared, fields)
