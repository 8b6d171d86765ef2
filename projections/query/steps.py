"""Scripts of *steps*, which the reports and the macros over time share.

A step makes a temporary table from the public views and from earlier steps. `$name` is a parameter,
such as the window's first clock. `SELECT * $believed` gives a history's spans without the times
that are not believed. A report runs steps one by one. A macro, like the query that `report --sql`
prints, is the steps that it needs as one `WITH` clause.
"""

import re
from collections.abc import Mapping
from functools import cache
from string import Template

from fabriclog.projections.query.model_sets import MODEL_SETS, is_current, saved_rows, unpacked
from fabriclog.projections.query.statements import split_statements
from fabriclog.projections.store.database import sql_file

WHOLE_LOG = {
    "from_clock": "0::BIGINT",
    "to_clock": "store.never()",
    "starts": "(SELECT starts FROM period)",
    "ends": "(SELECT ends FROM period)",
    "is_timed": "(SELECT starts IS NOT NULL FROM period)",
}
"""The parameters of a window that has all the events of whichever cut it is run on."""

_SERIES = ("gpu_hours", "utilisation", "failure_rate", "hit_ratio")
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
_TABLE = re.compile(r"--.*|(?:\bFROM|\bJOIN|,)\s+(\w+)")


class Steps:
    """The shared steps, and after them those of `more`."""

    def __init__(self, more: str = "") -> None:
        model = (
            f"CREATE TEMP TABLE {name} AS\n{unpacked(name, f'${name}')};" for name in MODEL_SETS
        )
        files = (
            sql_file(f"steps_{name}", __package__) for name in ("spans", "gpu_states", "series")
        )
        self._steps = split_statements("\n\n".join([*model, *files, more]))

    def needs(self, name: str, values: Mapping[str, str]) -> list[str]:
        """The earlier steps that one reads, directly or not, in their order."""
        before = list(self._steps)[: list(self._steps).index(name)]
        needed = self._reads(name, values)
        for step in reversed(before):
            if step in needed:
                needed |= self._reads(step, values)
        return [step for step in before if step in needed]

    def text(self, name: str, values: Mapping[str, str]) -> str:
        """The query of one step."""
        step = self._steps[name]
        return step.comment + Template(step.body.lstrip()).safe_substitute(values, **_CLAUSES)

    def query(self, name: str, values: Mapping[str, str]) -> str:
        """One statement that gives a step's rows from the views alone."""
        needs = self.needs(name, values)
        prelude = ",\n".join(f"{n} AS MATERIALIZED (\n{self.text(n, values)}\n)" for n in needs)
        own = self.text(name, values)
        return f"WITH {prelude}\nFROM (\n{own}\n)" if prelude else own

    def _reads(self, name: str, values: Mapping[str, str]) -> set[str]:
        # A model's rows are users' text, and name no step.
        return set() if name in MODEL_SETS else set(_TABLE.findall(self.text(name, values)))


@cache
def series_macros() -> str:
    """The statements that make `gpu_hours(INTERVAL 1 DAY)` and its like."""
    values = WHOLE_LOG | {name: saved_rows(name) for name in MODEL_SETS}
    values |= {
        "every": "bucket_width::INTERVAL",
        "assumed_gpus": "0",
        "assumed_nodes": "NULL::BIGINT",
        "knows_repairs": f"({is_current('isolations')} AND {is_current('mended')})",
        "knows_failures": is_current("hardware_failures"),
    }
    steps = Steps()
    return "\n".join(
        f"CREATE MACRO {name}(bucket_width) AS TABLE\n{steps.query(f'series_{name}', values)};"
        for name in _SERIES
    )
