"""What differs between the states at two cuts."""

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.canonical import STATE_COLUMNS

VIEW_KEYS = {
    "resources": ("resource",),
    "links": ("resource",),
    "allocations": ("allocation", "resource"),
    "faults": ("fault",),
    "kv_blocks": ("holder", "tier", "kv_group", "block"),
}
"""The columns that say which thing a row is about."""


def differences(before: Snapshot, after: Snapshot) -> dict[str, pa.Table]:
    """For each view of the state, the rows that only one side has.

    `change` is `removed` or `added`. A thing that changed has both, next to each other.
    """
    tables = {}
    for view, columns in STATE_COLUMNS.items():
        rows = f"SELECT {', '.join(columns)} FROM {view}"
        tables[view] = after.arrow(
            f"FROM (SELECT 'removed' AS change, * FROM (FROM earlier EXCEPT ALL {rows})"
            f" UNION ALL SELECT 'added', * FROM ({rows} EXCEPT ALL FROM earlier))"
            f" ORDER BY {', '.join(VIEW_KEYS[view])}, change DESC, COLUMNS(*)",
            earlier=before.arrow(rows),
        )
    return tables
