"""`stale_leader` and `granted_while_faulty`: grants that should not have been made."""

from collections.abc import Iterator

import pyarrow as pa

from fabriclog.replay.detectors.case import Case, Finding, causal_if, distinct
from fabriclog.replay.lookup import Found

_DEAD = pa.schema(
    {"number": pa.int64(), "resource": pa.string(), "clock": pa.int64(), "to_clock": pa.int64()}
)


def stale_leaders(case: Case) -> Iterator[Finding]:
    for row in case.rows("stale_grants", {}):
        grant, newer = Found.of(**row["grant"]), Found.of(**row["newer"])
        evidence = case.inquiry.state.causality.link(newer, grant) or "inferred"
        yield Finding(
            "stale_leader",
            row["allocation"],
            f"{grant.epoch.source} granted it under term {row['term']}, after "
            f"{newer.epoch.source} had granted under term {row['newer_term']}",
            evidence,
            (newer.id, grant.id),
            grant.clock,
            resource=grant.epoch.source,
            related=distinct(row["resources"] or ()),
        )


def grants_while_faulty(case: Case) -> Iterator[Finding]:
    inquiry = case.inquiry
    faults = [fault for fault in inquiry.faults.all if fault.severity == "fatal"]
    dead = [
        {"number": number, "resource": name, "clock": fault.clock, "to_clock": fault.to_clock}
        for number, fault in enumerate(faults)
        for name in inquiry.layout_near(fault.clock).topology.below([fault.resource])
    ]
    if not dead:
        return
    rows = case.rows("grants_while_faulty", {}, dead=pa.Table.from_pylist(dead, _DEAD))
    clears = inquiry.records.fetch(distinct(faults[row["number"]].to_event for row in rows))
    link = inquiry.state.causality.link
    for row in rows:
        fault, grant = faults[row["number"]], Found.of(**row["grant"])
        clear = clears.get(fault.to_event or "")
        through = "" if fault.resource == row["resource"] else f", through {fault.resource}"
        yield Finding(
            "granted_while_faulty",
            row["allocation"],
            f"it was granted {row['resource']}, which had a fatal fault{through}: {fault.summary}",
            causal_if(
                link(fault.raise_event, grant) == "causal"
                and (clear is None or link(grant, clear.found) == "causal")
            ),
            (fault.event, grant.id),
            grant.clock,
            resource=row["resource"],
        )
