"""KV blocks: reads that were stale, too late or not allowed, and writes that were lost."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import pyarrow as pa

from fabriclog.replay.cluster.harm import Harm
from fabriclog.replay.cluster.rows import names_table
from fabriclog.replay.context import Context
from fabriclog.replay.cuts.causality import Evidence, causal_if
from fabriclog.replay.cuts.lookup import Found
from fabriclog.replay.detectors.detector import (
    Detector,
    Finding,
    Settings,
    Threshold,
    keep_rows,
    query_rows,
    subject_and_related,
)
from fabriclog.replay.phrases import count, distinct
from fabriclog.schemas.model import FIRST_LIVE_CLOCK, ROUND_BITS

# Concurrent events of live producers may sort either way when they are this close.
_ROUNDS_OF_DOUBT = 2 << ROUND_BITS
_DEATHS = pa.schema({"holder": pa.string(), "clock": pa.int64(), "event": pa.string()})
_PAIRS = pa.schema({"reader": pa.string(), "name": pa.string()})


def stale_reads(context: Context, settings: Settings) -> Iterator[Finding]:
    causality = context.causality
    proofs: dict[tuple[str, str], list[tuple[Evidence, dict[str, Any]]]] = defaultdict(list)
    stale = _among_reads_of(context, "overwritten_blocks", "stale_reads")
    for _, group in groupby(stale, lambda row: row["read"]["event_id"]):
        rows = list(group)
        read = Found.of(**rows[0]["read"])
        past = causality.past(read, min(row["write"]["clock"] for row in rows))
        for row in rows:
            if evidence := causality.link(Found.of(**row["write"]), read, past):
                proofs[row["reader"], row["holder"]].append((evidence, row))
                break
    for (reader, holder), found in proofs.items():
        evidence, row = min(found, key=lambda proof: proof[0] != "causal")
        yield _about_reads(
            context,
            "stale_read",
            (reader, holder),
            f"it read version {row['version']} of block {row['block']} from {holder}, after "
            f"{row['writer']} had version {row['newer']}",
            evidence,
            row["write"],
            [row["read"] for _, row in found],
        )


def reads_after_eviction(context: Context, settings: Settings) -> Iterator[Finding]:
    causality = context.causality
    proofs: dict[tuple[str, str], list[tuple[Evidence, dict[str, Any]]]] = defaultdict(list)
    for row in _among_reads_of(context, "removed_blocks", "reads_after_eviction"):
        eviction, read = Found.of(**row["eviction"]), Found.of(**row["read"])
        evidence = causality.link(eviction, read)
        is_close = read.clock >= FIRST_LIVE_CLOCK and read.clock - eviction.clock < _ROUNDS_OF_DOUBT
        if evidence or not is_close:
            proofs[row["reader"], row["holder"]].append((evidence or "inferred", row))
    for (reader, holder), found in proofs.items():
        evidence, row = found[0]
        yield _about_reads(
            context,
            "read_after_evict",
            (reader, holder),
            f"it read block {row['block']} from {holder}, whose last copy was gone",
            evidence if context.is_complete("kv") else "inferred",
            row["eviction"],
            [row["read"] for _, row in found],
        )


def _among_reads_of(context: Context, blocks: str, query: str) -> list[Any]:
    """The rows of a query on the reads of those blocks that a cheaper query cannot clear."""
    if not _keep_hits(context) or not keep_rows(context, blocks, table="suspect_blocks"):
        return []
    keep_rows(context, "suspect_reads")
    return query_rows(context, query)


def _keep_hits(context: Context) -> int:
    """Make the table `kv_hits`, in one pass that the detectors share, and count its rows."""
    return context.once("kv_hits", lambda: keep_rows(context, "hits", table="kv_hits"))


def _about_reads(
    context: Context,
    kind: str,
    parties: tuple[str, str],
    message: str,
    evidence: Evidence,
    earlier: dict[str, Any],
    reads: list[dict[str, Any]],
) -> Finding:
    reader, holder = map(context.cluster.topology(reads[0]["clock"]).resolve, parties)
    proved = next(read for read in reads if read["clock"] >= earlier["clock"])
    more = f"; {count(len(reads), 'such read')} in all" if len(reads) > 1 else ""
    events = (earlier["event_id"], proved["event_id"])
    span = reads[0]["clock"], reads[-1]["clock"]
    return Finding(kind, reader, message + more, evidence, events, *span, holder, (holder,))


def unflushed_kv(context: Context, settings: Settings) -> Iterator[Finding]:
    cluster = context.cluster
    if not (pools := _pools(context, ("pool", "storage"))):
        return
    deaths = [
        {"holder": holder, "clock": fault.clock, "event": fault.event}
        for fault in cluster.faults.fatal
        for topology in [cluster.topology(fault.clock)]
        for holder in topology.spellings(topology.below([fault.resource]))
    ]
    tables = {"pools": names_table(pools), "faults_of": pa.Table.from_pylist(deaths, _DEATHS)}
    rows = query_rows(context, "unflushed", **tables)
    records = cluster.records.fetch(e for row in rows for e in (row["write"], row["event"]))
    for row in rows:
        link = context.causality.link(records[row["write"]].found, records[row["event"]].found)
        yield Finding(
            "unflushed_kv",
            cluster.topology(row["clock"]).resolve(row["holder"]),
            f"it {'was cleared' if row['is_clear'] else 'died'} with "
            f"{count(row['blocks'], 'block')} that no pool got, such as version "
            f"{row['version']} of {row['block']}",
            causal_if(link == "causal" and context.is_complete("kv")),
            (row["write"], row["event"]),
            row["clock"],
        )


def unauthorized_reads(context: Context, settings: Settings) -> Iterator[Finding]:
    pools = names_table(_pools(context, ("pool",)))
    if not pools.num_rows or not keep_rows(context, "pool_readers", pools=pools):
        return
    topology = context.cluster.topology()
    pairs = [
        {"reader": reader, "name": name}
        for (reader,) in context.snapshot.rows("SELECT DISTINCT reader FROM pool_readers")
        for own in [topology.resolve(reader)]
        for name in {*topology.parts([own]), *topology.ancestors(own)}
    ]
    given = {"doubt": _ROUNDS_OF_DOUBT, "live": FIRST_LIVE_CLOCK}
    stands_for = pa.Table.from_pylist(pairs, _PAIRS)
    for row in query_rows(context, "unauthorized_reads", given, pools=pools, stands_for=stands_for):
        # That there never was such an allocation depends on no order.
        is_certain = not row["was_ever_allowed"] and context.is_complete("allocations")
        message = f"it made {count(row['reads'], 'read')} of {row['pool']}, and no allocation"
        yield _about_pool(
            context, "unauthorized_read", row, f"{message} joined the two", is_certain
        )


def bulk_reads(context: Context, settings: Settings) -> Iterator[Finding]:
    pools = names_table(_pools(context, ("pool",)))
    if not pools.num_rows or not _keep_hits(context):
        return
    if not keep_rows(context, "heavy_readers", settings, pools=pools):
        return
    for row in query_rows(context, "bulk_reads", settings):
        message = (
            f"it read at least {row['swept']:,} of the {row['held']:,} blocks in {row['pool']}"
        )
        yield _about_pool(context, "bulk_read", row, message, False)


def _about_pool(
    context: Context, kind: str, row: dict[str, Any], message: str, causal: bool
) -> Finding:
    reader, pool = map(context.cluster.topology(row["clock"]).resolve, (row["reader"], row["pool"]))
    events, span = distinct(row["events"]), (row["clock"], row["to_clock"])
    return Finding(kind, reader, message, causal_if(causal), events, *span, related=(pool,))


def _pools(context: Context, kinds: tuple[str, ...]) -> list[str]:
    query = "SELECT DISTINCT resource FROM store.topology_spans WHERE list_contains(?, kind)"
    declared = [name for (name,) in context.snapshot.rows(query, [list(kinds)])]
    return context.cluster.topology().spellings(declared)


def _of_reads(
    kind: str, find: Callable[[Context, Settings], Iterator[Finding]], **more: Any
) -> Detector:
    return Detector(kind, find, Harm.BREAKS, is_incident=True, is_costly=True, **more)


DETECTORS = (
    _of_reads("stale_read", stale_reads),
    Detector("unflushed_kv", unflushed_kv),
    _of_reads("read_after_evict", reads_after_eviction),
    _of_reads(
        "unauthorized_read",
        unauthorized_reads,
        touches=subject_and_related,
        explains=("bulk_read",),
    ),
    _of_reads(
        "bulk_read",
        bulk_reads,
        touches=subject_and_related,
        thresholds={
            "share": Threshold(
                0.5, "The reader must have read more than this share of the pool's blocks."
            ),
            "blocks": Threshold(8, "The fewest blocks that it must have read."),
        },
    ),
)
