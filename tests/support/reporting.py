"""Histories written in hours, and a DuckDB client that knows nothing of fabriclog."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from fabriclog.projections.query.views import public_views

OLD_DUCKDB = Path(sys.prefix) / "old-duckdb"
ORIGIN = 1_773_273_600  # 2026-03-12T00:00Z

needs_old_duckdb = pytest.mark.skipif(
    not OLD_DUCKDB.exists() and not os.environ.get("CI"), reason="`make test` installs DuckDB 1.x"
)

_CLIENT = """
import json, sys, duckdb
client = duckdb.connect(sys.argv[1], read_only=True)
assert duckdb.__version__.startswith(sys.argv[2])
client.execute("SET enable_progress_bar = false")
answers = []
for query in json.load(sys.stdin):
    result = client.execute(query)
    names = [column[0] for column in result.description]
    answers.append([dict(zip(names, row)) for row in result.fetchall()])
print(json.dumps(answers, default=str))
"""


def every_view(clock):
    """Each public view, and a call of each macro, as they are written after FROM."""
    calls = {"clock_at": "(SELECT clock_at(TIMESTAMP '2026-03-12 03:00') AS clock)"}
    for name, statement in public_views().items():
        argument = clock if name.endswith("_at") else "INTERVAL 1 DAY"
        if "." not in name:
            yield calls.get(name, f"{name}({argument})" if statement.is_macro else name)


def plain_client(home, queries, *, old=False):
    """The rows of each query, from another process that opens state.duckdb, or a file."""
    database = home if home.is_file() else home / "state.duckdb"
    done = subprocess.run(
        [sys.executable, "-c", _CLIENT, database, "1." if old else ""],
        env=os.environ | ({"PYTHONPATH": str(OLD_DUCKDB)} if old else {}),
        input=json.dumps(queries),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def at_hour(hour):
    return f"time:{ORIGIN + round(hour * 3600)}"


class History:
    """Events may be added in any order. They are stamped by hour, and then as they were added."""

    def __init__(self):
        self._added = []

    def add(self, hour, type_name, /, source="s", **fields):
        time = {"time": ORIGIN + round(hour * 3600)}
        self._added.append((hour, {"source": source, "type": type_name, **time, **fields}))

    def declare(self, resource, kind, hour=0, **fields):
        self.add(hour, "resource.declared", resource=resource, kind=kind, **fields)

    def node(self, name, gpus, hour=0, each=None, **fields):
        self.declare(name, "node", hour, **fields)
        for number in range(gpus):
            self.declare(
                f"{name}/g{number}", "gpu", hour, parent=name, gpu_milli=1000, **each or {}
            )

    def hold(self, allocation, start, end, claims, reason=None, **fields):
        """`claims` is a list of them, or the milli-GPUs of each resource."""
        if isinstance(claims, dict):
            claims = [{"resource": name, "gpu_milli": milli} for name, milli in claims.items()]
        self.add(start, "allocation.granted", allocation=allocation, claims=claims, **fields)
        if end is not None:
            self.add(end, "allocation.released", allocation=allocation, reason=reason)

    def fault(self, resource, start, end, **fields):
        name = fields.pop("fault", f"f{len(self._added)}")
        self.add(start, "fault.raised", fault=name, resource=resource, **fields)
        if end is not None:
            self.add(end, "fault.cleared", fault=name)

    @property
    def events(self):
        seqs, events = Counter(), []
        for clock, (_, event) in enumerate(sorted(self._added, key=lambda pair: pair[0]), 1):
            seqs[event["source"]] += 1
            given = {key: value for key, value in event.items() if value is not None}
            events.append({**given, "seq": seqs[event["source"]], "clock": clock})
        return events
