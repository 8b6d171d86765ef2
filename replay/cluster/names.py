"""Finds the resource that someone means, from its name, an alias or another spelling of either."""

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import gpu_uuid, pci_address
from fabriclog.schemas.ids import CLOCK_LIMIT

_CHOICES_SHOWN = 5

_NAMES = """
WITH written AS (
    SELECT resource AS name FROM resource_history
    UNION SELECT parent FROM resource_history
    UNION SELECT unnest(domains) FROM resource_history
    UNION SELECT unnest([from_resource, to_resource]) FROM link_history
    UNION SELECT resource FROM allocation_history
    UNION SELECT resource FROM fault_history
    UNION SELECT alias FROM aliases
)
SELECT name, coalesce(a.resource, name)
FROM written LEFT JOIN aliases_at($clock) AS a ON a.alias = name
WHERE name = $text OR lower(name) = $plain OR ends_with(lower(name), '/' || $place)
"""


def find_resource(snapshot: Snapshot, text: str, clock: int = CLOCK_LIMIT) -> str | None:
    """The resource that had this name at the clock. None if the cut never mentions it."""
    host, slash, place = text.strip().rpartition("/")
    address = pci_address(place)
    plain = (gpu_uuid(text) or f"{host}{slash}{address or place}").lower()
    bare_address = address if not slash else None
    given = {"clock": clock, "text": text, "plain": plain, "place": bare_address}
    named: dict[str, str] = dict(snapshot.rows(_NAMES, given))
    if text in named:
        return named[text]
    choices = sorted(set(named.values()))
    if len(choices) > 1:
        raise InvalidInput(f"{text!r} could be {', '.join(choices[:_CHOICES_SHOWN])}")
    return choices[0] if choices else None
