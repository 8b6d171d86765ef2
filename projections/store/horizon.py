"""What a pruned store still knows of the stretch up to its horizons."""

from dataclasses import replace

from fabriclog.projections.store.cut import Cut
from fabriclog.projections.store.store import Store
from fabriclog.projections.store.tables import TABLES, events_table
from fabriclog.schemas.model import TOPICS


def kv_at_horizon(store: Store) -> str:
    """A query for the KV spans that were open at the horizon, in a store or in a base.

    Those that had ended by then went with their events.
    """
    columns = ", ".join(f'"{name}"' for name in TABLES["kv_base"].schema.names)
    return " UNION ALL ".join(
        f"SELECT {columns} FROM {store.scan(table)}"
        f" WHERE from_clock <= {store.horizons.get('kv', 0)}"
        for table in ("kv_base", "kv_open", "kv_closed")
    )


def ranges_within(ranges: str, cut: Cut) -> str:
    """A subquery for those rows, of a table like `pruned`, whose events are all in a cut."""
    rows = f"(SELECT *, to_seq AS seq, last_clock AS clock FROM {ranges})"
    if cut.left_out:
        # What a checkpoint left out may have arrived since, and been pruned with the rest.
        rows = (
            f"(FROM {rows} AS e ANTI JOIN cut_left_out AS c ON c.source = e.source"
            " AND c.epoch = e.epoch AND c.from_seq <= e.to_seq AND c.to_seq >= e.from_seq)"
        )
    return f"(SELECT * EXCLUDE (seq, clock) FROM {cut.inside(rows)})"


def ranges_touched(ranges: str, cut: Cut) -> str:
    """A subquery for those of which a cut may have any event."""
    rows = f"(SELECT *, from_seq AS seq, first_clock AS clock FROM {ranges})"
    return f"(SELECT * EXCLUDE (seq, clock) FROM {replace(cut, left_out=()).inside(rows)})"


def topics_not_within(ranges: str, cut: Cut) -> str:
    """A query for the topics of which a cut lacks some pruned events, and whether it has any."""
    return (
        f"SELECT DISTINCT topic, topic IN (SELECT topic FROM {ranges_touched(ranges, cut)}) AS is_parted"
        f" FROM (FROM {ranges} EXCEPT FROM {ranges_within(ranges, cut)})"
    )


def count_unrestored(store: Store) -> int:
    """How many ids count as present, and are neither pruned nor stored.

    A rebuild takes every id between two pruned ones as present. The log may fail to give some.
    """
    if not store.horizons:
        return 0
    runs = store.read("runs")
    present = runs["to_seq"].to_numpy().sum() - runs["from_seq"].to_numpy().sum() + runs.num_rows
    stored = sum(store.count(events_table(topic)) for topic in TOPICS)
    return max(0, int(present - stored - store.read("pruned")["events"].to_numpy().sum()))
