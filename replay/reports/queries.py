"""Runs the steps behind a report, or joins them into the one query that `report --sql` prints.

`projections/query/steps.py` says what a step is, and has those that the macros share.
"""

from collections.abc import Mapping
from functools import cache

import pyarrow as pa

from fabriclog.projections.query.model_sets import MODEL_SETS
from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.query.steps import WHOLE_LOG, Steps
from fabriclog.projections.store.database import quote, sql_file

_FILES = ("fragments", "capacity", "reliability", "kv", "cache_sizes")
_FOLLOWING = """(
    SELECT CASE WHEN mark = {mark} THEN {printed} {saved}ELSE error({stale}) END
    FROM store.model_ages WHERE name = '{name}'
)"""
_STALE = "this query rests on incidents, and events have come since those were worked out: "


@cache
def _steps() -> Steps:
    return Steps("\n".join(sql_file(file, __package__) for file in _FILES))


class ReportScript:
    """The steps for one window. They are run with `values`, and printed with `printed`."""

    def __init__(
        self, snapshot: Snapshot, values: Mapping[str, str], printed: Mapping[str, str]
    ) -> None:
        self._snapshot, self._values, self._printed = snapshot, values, printed
        self._done: set[str] = set()

    def rows(self, name: str) -> pa.Table:
        """Run a step, after those that it needs, and give its table."""
        for step in (*_steps().needs(name, self._values), name):
            if step not in self._done:
                self._snapshot.keep(step, _steps().text(step, self._values))
                self._done.add(step)
        return self._snapshot.arrow(f"FROM {name}")

    def query(self, name: str) -> str:
        """One statement for `state.duckdb` that gives the same rows."""
        return _steps().query(name, self._printed)


def following_the_head(
    values: Mapping[str, str], marks: Mapping[str, str], *, from_start: bool, is_usual: bool
) -> dict[str, str]:
    """The parameters with which a query goes up to the head of whichever log it is run on.

    It takes the model's rows as they were saved, unless other thresholds than the usual made them.
    Where it has none that are current, it fails and says so.
    """
    names = WHOLE_LOG if from_start else ("to_clock", "ends")
    following = {**values, **{name: WHOLE_LOG[name] for name in names}}
    saved = "WHEN mark = '' THEN '[]' " + "WHEN is_current THEN content " * is_usual
    advice = "run `fabriclog project`" if is_usual else "print it again with `report --sql`"
    for name in MODEL_SETS.keys() & values.keys():
        following[name] = _FOLLOWING.format(
            name=name,
            mark=quote(marks[name]),
            printed=values[name],
            saved=saved,
            stale=quote(_STALE + advice),
        )
    return following
