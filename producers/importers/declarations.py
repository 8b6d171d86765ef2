"""Declarations that several formats make. They give only what all agree on, and share facts."""

from fabriclog.producers.importers.format import Draft, draft, natural_key
from fabriclog.schemas.hardware_names import host_aliases, slot_names


def declare_host(where: str, host: str, time: int) -> Draft:
    fact, aliases = natural_key("hardware", host), host_aliases(host) or None
    one = draft(where, "resource.declared", time, fact, resource=host, kind="node", aliases=aliases)
    return one._replace(may_move_earlier=True)


def declare_slot(
    where: str, host: str, place: str, kind: str, time: int, gpu_milli: int | None = None
) -> Draft:
    """A part that is known only by where it sits."""
    name, *aliases = slot_names(host, place)
    one = draft(
        where,
        "resource.declared",
        time,
        natural_key("hardware", host, place, kind),
        resource=name,
        kind=kind,
        parent=host,
        aliases=aliases or None,
        gpu_milli=gpu_milli,
    )
    return one._replace(may_move_earlier=True)
