"""Reads from the projections what a KV index needs to start from, or to correct itself by."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from fabriclog.projections.folds.kv_shard import CHANGES_STATE
from fabriclog.replay.state import State
from fabriclog.subscription.kv_caches import HolderBlocks

# Voids and facts take away the effect of events that a subscription delivers all the same.
_IRREGULAR = """
SELECT holder, bit_xor(hash(source, epoch, seq)) FROM kv_events
WHERE NOT effective AND type <> 'kv.read'
GROUP BY holder
"""
_MAY_BE_IRREGULAR = "SELECT EXISTS (FROM store.voided) OR EXISTS (FROM store.shadowed)"
_LAST_CLOCKS = f"""
SELECT holder, max(clock) FROM store.kv_events
WHERE {CHANGES_STATE} {{only}}
GROUP BY holder
"""
_SHELVES = """
SELECT holder, tier, kv_group, coalesce(hash_space, ''), list(block), list(copies)
FROM store.kv_live WHERE true {only}
GROUP BY ALL
"""


class KvSnapshot:
    """The events that a state has, and the blocks of those holders that were loaded from it."""

    def __init__(self, state: State) -> None:
        self._head = head = state.head
        self._runs: dict[tuple[str, int], list[tuple[int, int]]] = defaultdict(list)
        for source, epoch, first, last in head.rows(
            "SELECT source, epoch, from_seq, to_seq FROM store.runs ORDER BY from_seq"
        ):
            self._runs[source, epoch].append((first, last))
        self.irregular: dict[str, int] = dict(
            head.rows(_IRREGULAR) if head.value(_MAY_BE_IRREGULAR) else ()
        )
        """For each holder, a checksum of its events that have no effect."""

        self.voided = set(head.rows("SELECT source, epoch FROM store.voided"))
        self.conflicts: int = head.value("SELECT count(*) FROM store.conflicts")
        self.holders: dict[str, HolderBlocks] = defaultdict(HolderBlocks)
        self.last_clocks: dict[str, int] = {}

    def load(self, names: Collection[str] | None) -> None:
        """Read the blocks of some holders, or with None of all. The state must still be open."""
        only = "" if names is None else "AND holder IN (FROM chosen)"
        chosen = pa.table({"holder": pa.array(names or (), pa.string())})
        for holder, clock in _rows(self._head.arrow(_LAST_CLOCKS.format(only=only), chosen=chosen)):
            self.last_clocks[holder] = clock.as_py()
        for holder, *place, blocks, copies in _rows(
            self._head.arrow(_SHELVES.format(only=only), chosen=chosen)
        ):
            shelf = self.holders[holder].shelf(*(name.as_py() for name in place))
            columns = (each.values.to_numpy().tolist() for each in (blocks, copies))
            shelf.update(zip(*columns, strict=True))

    def has(self, event: Mapping[str, Any]) -> bool:
        runs = self._runs.get((event["source"], event["epoch"]), ())
        place = bisect_right(runs, event["seq"], key=lambda run: run[0])
        return place > 0 and bool(event["seq"] <= runs[place - 1][1])


def _rows(table: pa.Table) -> list[tuple[Any, ...]]:
    """The rows, each with its holder as text and the rest as Arrow's scalars."""
    return list(zip(table[0].to_pylist(), *table.columns[1:], strict=True))
