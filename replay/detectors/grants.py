"""`stale_leader` and `granted_while_faulty`: grants that should not have been made."""

from collections.abc import Iterator

import pyarrow as pa

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import causal_if
from fabriclog.replay.cuts.lookup import Found
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    query_rows,
)
from fabriclog.replay.phrases import distinct

_DEAD = pa.schema(
    {"number": pa.int64(), "resource": pa.string(), "clock": pa.int64(), "to_clock": pa.int64()}
)


def stale_leaders(context: Context, settings: Settings) -> Iterator[Finding]:
    for row in query_rows(context, "stale_grants"):
        grant, newer = Found.of(**row["grant"]), Found.of(**row["newer"])
        evidence = context.causality.link(newer, grant) or "inferred"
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


def grants_while_faulty(context: Context, settings: Settings) -> Iterator[Finding]:
    cluster = context.cluster
    faults = [fault for fault in cluster.faults.fatal if not fault.is_repeat]
    ends = [end and end.clock for end in map(context.repairs.mended, faults)]
    dead = [
        {"number": number, "resource": name, "clock": fault.clock, "to_clock": ends[number]}
        for number, fault in enumerate(faults)
        for name in cluster.topology(fault.clock).below([fault.resource])
    ]
    if not dead:
        return
    rows = query_rows(context, "grants_while_faulty", dead=pa.Table.from_pylist(dead, _DEAD))
    clears = cluster.records.fetch(distinct(faults[row["number"]].to_event for row in rows))
    link = context.causality.link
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


DETECTORS = (
    Detector(
        "stale_leader",
        stale_leaders,
        Harm.BREAKS,
        touches=lambda finding: finding.related,
        is_about_job=True,
        strikes="as it happens",
        explains=("overcommit",),
        is_incident=True,
    ),
    Detector("granted_while_faulty", grants_while_faulty),
)
