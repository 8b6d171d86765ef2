"""Runs the SQL behind a report, or joins it into the one query that `report --sql` prints.

The files in `sql/` are one script. Each statement, a *step*, makes a temporary table from the
public views and from earlier steps, and `$name` is a parameter such as the window's first clock.
`SELECT * $believed` gives a history's spans without the times that are not believed.
Only the steps that a figure needs are run. In the printed query they are a `WITH` clause.
"""

from collections.abc import Mapping
from functools import cache
from string import Template

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.query.statements import split_statements
from fabriclog.projections.store.database import sql_file

_FILES = ("spans", "gpu_states", "capacity", "reliability", "kv", "cache_sizes")
_BELIEVED = """REPLACE (
        CASE WHEN store.time_key(from_clock, from_time) NOT IN (FROM {0}) THEN from_time END AS from_time,
        CASE WHEN store.time_key(to_clock, to_time) NOT IN (FROM {0}) THEN to_time END AS to_time
    ),
    store.time_key(from_clock, from_time) IN (FROM {0})
        OR store.time_key(to_clock, to_time) IN (FROM {0}) AS has_wrong_time"""
_CLAUSES = {
    "believed": _BELIEVED.format("wrong_keys"),
    "believed_kv": _BELIEVED.format("wrong_kv_keys"),
}


class ReportScript:
    """The script for one window. `prelude` has steps that come first, and `values` are literals."""

    def __init__(self, snapshot: Snapshot, prelude: str, values: Mapping[str, str]) -> None:
        script = Template("\n".join(sql_file(file, __package__) for file in _FILES))
        self._steps = split_statements(f"{prelude}\n\n{script.safe_substitute(values, **_CLAUSES)}")
        self._snapshot = snapshot
        self._done: set[str] = set()
        self._names_used = cache(lambda step: snapshot.names_used(self._steps[step].body))

    def rows(self, name: str) -> pa.Table:
        """Run a step, after those that it needs, and give its table."""
        for step in (*self._needs(name), name):
            if step not in self._done:
                self._snapshot.rows(self._steps[step].sql)
                self._done.add(step)
        return self._snapshot.arrow(f"FROM {name}")

    def query(self, name: str) -> str:
        """One statement for `state.duckdb` that gives the same rows."""
        needs = (f"{step} AS MATERIALIZED (\n{self._text(step)}\n)" for step in self._needs(name))
        prelude = ",\n".join(needs)
        return f"WITH {prelude}\nFROM (\n{self._text(name)}\n)" if prelude else self._text(name)

    def _text(self, name: str) -> str:
        return self._steps[name].comment + self._steps[name].body.lstrip()

    def _needs(self, name: str) -> list[str]:
        """The earlier steps that it reads, directly or not, in their order."""
        needed = set(self._names_used(name))
        before = list(self._steps)[: list(self._steps).index(name)]
        for step in reversed(before):
            if step in needed:
                needed |= self._names_used(step)
        return [step for step in before if step in needed]
