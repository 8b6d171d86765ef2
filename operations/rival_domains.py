"""Warns where two sources give a resource different `domains`, as only the later list counts."""

from collections.abc import Iterable

from fabriclog.replay.phrases import count
from fabriclog.replay.state import State
from fabriclog.schemas.model import Event

_LAST_DECLARED = """
SELECT resource, source, domains FROM topology_events
WHERE effective AND len(domains) > 0
QUALIFY row_number() OVER (PARTITION BY resource, source ORDER BY clock DESC) = 1
"""


def rival_domains(imported: Iterable[Event], state: State | None) -> list[str]:
    """A warning, if imported events and another source's disagree on some resource's domains."""
    new = [event for event in imported if event.get("domains")]
    known = state.sql(_LAST_DECLARED).to_pylist() if new and state else []
    given: dict[str, dict[str, frozenset[str]]] = {}
    for event in (*known, *new):
        given.setdefault(event["resource"], {})[event["source"]] = frozenset(event["domains"])
    names = sorted({e["resource"] for e in new if len(set(given[e["resource"]].values())) > 1})
    if not names:
        return []
    lists = "; ".join(
        f"{', '.join(sorted(domains))} from {source}" for source, domains in given[names[0]].items()
    )
    return [
        f"sources give different `domains` for {count(len(names), 'resource')}, and only the later "
        f"list counts ({names[0]}: {lists}). Name them all in the later one, or give a rack as `parent`"
    ]
