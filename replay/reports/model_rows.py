"""What the reports take from the model of the cluster and from the incidents, as SQL.

Each set of rows is written into the query, so that `report --sql` runs by itself. Times and
durations are microseconds.
"""

import json
from collections.abc import Iterable, Iterator, Set

from fabriclog.projections.store.database import quote
from fabriclog.replay.cluster.cluster import Cluster
from fabriclog.replay.cluster.faults import Fault
from fabriclog.replay.cluster.repairs import Moment
from fabriclog.replay.context import Context
from fabriclog.replay.detectors.thresholds import Config, read_thresholds
from fabriclog.replay.postmortem.outages import Outages, outages_of
from fabriclog.replay.window import Window
from fabriclog.schemas.times import HOUR, SECOND

Row = tuple[object, ...]

_COLUMNS = {
    "isolations": "resource VARCHAR, from_time BIGINT, to_time BIGINT, is_open BOOLEAN",
    "mended": "from_event VARCHAR, from_clock BIGINT, from_time BIGINT, to_clock BIGINT, to_time BIGINT",
    "hardware_failures": "host VARCHAR, kind VARCHAR, code VARCHAR, repair_micros BIGINT",
    "link_downs": "link VARCHAR, from_time BIGINT, to_time BIGINT, downs BIGINT",
    "losses": "job VARCHAR, attempt BIGINT, tenant VARCHAR, verdict VARCHAR, cause VARCHAR, "
    "wasted BIGINT, gpu_hours DOUBLE, has_wrong_time BOOLEAN",
}


def model_rows(
    context: Context, window: Window, topics: Set[str], config: Config, save_seconds: int
) -> str:
    """A step for each set of rows. Those that the topics do not need are empty."""
    cluster = context.cluster
    rows: dict[str, Iterable[Row]] = {}
    if topics & {"capacity", "reliability"}:
        rows |= {"isolations": _isolations(cluster, window), "mended": _mended(context)}
    if "reliability" in topics:
        outages = outages_of(context, config, save_seconds * SECOND)
        rows["hardware_failures"] = _hardware_failures(outages, window)
        rows["losses"] = _losses(outages, window)
        rows["link_downs"] = (
            (link, fault.time, fault.to_time, fault.downs)
            for link, faults in cluster.link_downs().items()
            for fault in faults
            if fault.clock > window.start
        )
    return "\n".join(_step(name, columns, rows.get(name, ())) for name, columns in _COLUMNS.items())


def flap_literals(config: Config) -> dict[str, str]:
    """The thresholds of the finding `link_flap`, which the report shares."""
    flap = read_thresholds(config)["link_flap"]
    micros = min(round(flap["hours"] * HOUR), 2**60)
    return {"flap_downs": str(int(flap["downs"])), "flap_micros": str(micros)}


def _isolations(cluster: Cluster, window: Window) -> Iterator[Row]:
    for name, fault, until in cluster.isolations():
        if until.ended > window.start:
            yield name, fault.time, until.to_time, until.to_clock is None


def _mended(context: Context) -> Iterator[Row]:
    """The spans of each imported fatal fault, which may have been mended between its raises."""
    faults = context.cluster.faults
    for name in dict.fromkeys(fault.name for fault in faults.fatal if fault.inferred):
        episodes: dict[str, dict[Moment | None, Fault]] = {}
        for burst in faults.named(name):
            event = next(reversed(episodes)) if burst.is_repeat and episodes else burst.event
            episodes.setdefault(event, {}).setdefault(context.repairs.mended(burst), burst)
        for event, spans in episodes.items():
            for end, first in spans.items():
                yield event, first.clock, first.time, *(end or (None, None))


def _hardware_failures(outages: Outages, window: Window) -> Iterator[Row]:
    """Each incident in which hardware failed, if it began in the window."""
    for root in outages.hardware_failures:
        if root.clock > window.start:
            kind, code = (root.fault.kind, root.fault.code) if root.fault else (root.label, None)
            yield root.host, kind, code, root.lasted


def _losses(outages: Outages, window: Window) -> Iterator[Row]:
    """Each failed attempt or replica. `wasted` is how long it held its GPUs for nothing."""
    for failure in outages.failures:
        ending, loss = failure.ending, failure.loss
        if ending.clock > window.start:
            redone, undetected, *_ = loss.stretches
            wasted = (redone or 0) + (undetected or 0) if ending.is_whole else 0
            whose = ending.job, ending.attempt, loss.job.tenant
            is_wrong = bool(loss.wrong_times)
            hours = None if is_wrong and not loss.gpu_hours else loss.gpu_hours
            yield *whose, failure.verdict, failure.label, wasted, hours, is_wrong


def _step(table: str, columns: str, rows: Iterable[Row]) -> str:
    typed = (column.split() for column in columns.split(", "))
    values = (f'row[{place}]::{kind} AS "{name}"' for place, (name, kind) in enumerate(typed, 1))
    text = quote(json.dumps(list(rows), separators=(",", ":")))
    source = f"""unnest(from_json({text}, '[["VARCHAR"]]')) AS t(row)"""
    return f"CREATE TEMP TABLE {table} AS SELECT {', '.join(values)} FROM {source};"
