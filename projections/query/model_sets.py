"""The rows that SQL takes from the model of the cluster, which only Python can work out.

Each set of rows is one JSON text. A `State` supplies it to `store.model` when a query needs it, and
`state.duckdb` has the one that was last saved. Times and durations are microseconds.
"""

MODEL_SETS = {
    "isolations": "clock BIGINT, resource VARCHAR, from_time BIGINT, to_time BIGINT, is_open BOOLEAN",
    "mended": "from_event VARCHAR, from_clock BIGINT, from_time BIGINT, to_clock BIGINT, to_time BIGINT",
    "hardware_failures": "clock BIGINT, time BIGINT, host VARCHAR, kind VARCHAR, code VARCHAR, "
    "repair_micros BIGINT",
    "link_downs": "clock BIGINT, link VARCHAR, from_time BIGINT, to_time BIGINT, downs BIGINT",
    "losses": "incident VARCHAR, event VARCHAR, clock BIGINT, time BIGINT, job VARCHAR, "
    "attempt BIGINT, name VARCHAR, user VARCHAR, tenant VARCHAR, verdict VARCHAR, cause VARCHAR, "
    "gpu_milli BIGINT, gpu_hours DOUBLE, wasted BIGINT, has_wrong_time BOOLEAN",
    "root_causes": "incident VARCHAR, clock BIGINT, time BIGINT, verdict VARCHAR, cause VARCHAR, "
    "resource VARCHAR, host VARCHAR, summary VARCHAR, is_open BOOLEAN, failed_attempts BIGINT, "
    "gpu_hours_lost DOUBLE",
}
"""The columns of each set. A window keeps the rows whose `clock` lies after its start."""


def unpacked(name: str, rows: str, from_clock: str = "$from_clock") -> str:
    """A query of a set's rows. `rows` is an expression for their text."""
    typed = [column.split() for column in MODEL_SETS[name].split(", ")]
    values = (
        f'row[{place}]::{kind} AS "{column}"' for place, (column, kind) in enumerate(typed, 1)
    )
    source = f"""(SELECT unnest(from_json({rows}, '[["VARCHAR"]]')) AS row)"""
    within = f" WHERE clock > {from_clock}" if ["clock", "BIGINT"] in typed else ""
    return f"FROM (SELECT {', '.join(values)} FROM {source}){within}"


def saved_rows(name: str) -> str:
    """An expression for the text of a set as it was saved, unless it can have no rows by now."""
    return f"(SELECT content FROM store.model_ages WHERE name = '{name}')"


def is_current(*names: str) -> str:
    """A condition: no event that bears on these sets has come since they were saved."""
    chosen = " OR ".join(f"name = '{name}'" for name in names)
    return f"(SELECT bool_and(is_current) FROM store.model_ages WHERE {chosen})"


def model_views() -> str:
    """The statements that make `store.root_causes` and `store.losses`, with their cut."""
    content = "(SELECT content FROM store.model WHERE name = '{}')"
    return "\n".join(
        f"""CREATE VIEW store.{name} AS
SELECT own.*, saved.position AS cut, saved.clock AS cut_clock
FROM ({unpacked(name, content.format(name), "0")}) AS own
JOIN store.model AS saved ON saved.name = '{name}';"""
        for name in ("root_causes", "losses")
    )
