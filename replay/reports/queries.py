"""The steps in sql/, filled in for one window: run one by one, or joined into a single query."""

import re
from collections.abc import Mapping
from functools import cache
from string import Template

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file

_FILES = ("fragments", "spans", "gpu_states", "capacity", "reliability", "kv", "cache_sizes")
_STEP = re.compile(r"(?ms)^((?:--[^\n]*\n)*)CREATE (TABLE|VIEW|FRAGMENT) (\w+) AS\n(.*?);$")


@cache
def _definitions() -> tuple[dict[str, str], dict[str, str]]:
    """The fragments, and the steps, each after those that it needs."""
    fragments, steps = {}, {}
    for file in _FILES:
        for comment, kind, name, body in _STEP.findall(sql_file(file, __package__)):
            if kind == "FRAGMENT":
                fragments[name] = body
            else:
                steps[name] = comment + body
    return fragments, steps


class Steps:
    """`values` are SQL literals."""

    def __init__(self, snapshot: Snapshot, values: Mapping[str, str]) -> None:
        fragments, self._steps = _definitions()
        filled = {name: Template(text).safe_substitute(values) for name, text in fragments.items()}
        self._values = {**values, **filled}
        self._snapshot = snapshot
        self._done: set[str] = set()

    def rows(self, name: str) -> pa.Table:
        for step in self._needs(name):
            if step not in self._done:
                self._snapshot.keep(step, self._text(step))
                self._done.add(step)
        return self._snapshot.arrow(self._text(name))

    def query(self, name: str) -> str:
        """One statement over the public views that gives the same rows."""
        needs = (f"{step} AS MATERIALIZED (\n{self._text(step)}\n)" for step in self._needs(name))
        prelude = ",\n".join(needs)
        return f"WITH {prelude}\nFROM (\n{self._text(name)}\n)" if prelude else self._text(name)

    def _text(self, name: str) -> str:
        return Template(self._steps[name]).safe_substitute(self._values)

    def _needs(self, name: str) -> list[str]:
        needed = {name}
        for step in reversed(self._steps):
            if step in needed:
                needed.update(re.findall(r"(?:FROM|JOIN|,) (\w+)\b(?![.(])", self._steps[step]))
        before = list(self._steps)[: list(self._steps).index(name)]
        return [step for step in before if step in needed]
