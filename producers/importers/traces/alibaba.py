"""The node and pod lists of Alibaba's GPU trace of 2023. Times are relative seconds."""

from collections.abc import Iterator
from itertools import pairwise

from fabriclog.producers.importers.allocations import AllocationStep, life_of
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    as_they_are,
    draft,
    fingerprint,
    natural_key,
)
from fabriclog.producers.importers.options import OBSERVED_AT, TABLE_TIMES
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import find_header, table_rows

_HEADER_LENGTH_MAX = 1000
_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_POD_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_MIB = 1 << 20


def recognises(head: list[str]) -> bool:
    # Every file is asked here, and a dump that lists thousands of ranks is slow to try as a table.
    starts = [line[:_HEADER_LENGTH_MAX] for line in head]
    return any(find_header(starts, columns) for columns in (_NODE_COLUMNS, _POD_COLUMNS))


def parse(file: Input) -> Iterator[Draft]:
    head = file.head()
    header = find_header(head, _NODE_COLUMNS)
    if header and "gpumilli" not in header.names:
        for row in table_rows(file, _NODE_COLUMNS):
            yield _node(row, file.options.observed_at or 0)
    else:
        for row in table_rows(file, _POD_COLUMNS):
            yield from _pod(row, file)


def _node(row: Row, time: int) -> Draft:
    name = row.text("sn")
    capacity = _quantities(row, row.count("gpu") * 1000)
    fact = natural_key("alibaba", "node", name, time, fingerprint(*capacity.values()))
    fields = {"resource": name, "kind": "node", "attrs": row.texts("model"), **capacity}
    return draft(row.where, "resource.declared", time, fact, (), **fields)


def _pod(row: Row, file: Input) -> Iterator[Draft]:
    name = row.text("name")
    claims = [_quantities(row, row.count("num_gpu") * row.count("gpu_milli"))]
    times = _pod_times(row, file)
    created = min(times.values(), default=file.options.observed_at or 0)
    pod = natural_key("alibaba", "pod", name, created, fingerprint(*claims[0].values()))
    held = {"job": name, "claims": claims, "attrs": row.texts("qos", "gpu_spec")}
    steps: list[AllocationStep] = [("requested", created, held)]
    if "scheduled_time" in times:
        steps.append(("granted", times["scheduled_time"], held))
    if "deletion_time" in times:
        reason = row.texts("pod_phase").get("pod_phase")
        steps.append(("released", times["deletion_time"], {"reason": reason}))
    return life_of(row.where, pod, name, steps)


def _pod_times(row: Row, file: Input) -> dict[str, int]:
    if not row.has_field("scheduled_time"):
        file.warn("there is no scheduled_time column, so pods are requested and never granted")
    elif not row.has_field("deletion_time"):
        file.warn("there is no deletion_time column, so pods are never released")
    times = {column: row.time(column) for column in _POD_TIMES if row.has(column)}
    for earlier, later in pairwise(times):
        if times[later] < times[earlier]:
            raise row.error(later, f"{row.text(later)} is before {earlier}, {row.text(earlier)}")
    return times


def _quantities(row: Row, gpu_milli: int) -> dict[str, int]:
    return {
        "gpu_milli": gpu_milli,
        "cpu_milli": row.count("cpu_milli"),
        "bytes": row.count("memory_mib") * _MIB,
    }


def relate(files: list[ParsedFile[Draft]], context: ImportContext) -> Iterator[Draft]:
    """The drafts as they are, with a warning if they reuse the names of imported pods.

    The trace's pod lists are alternative workloads, which give one name to different pods.
    """
    seen: dict[str, set[str]] = {}
    for event in context.history.events("allocation.requested", "alibaba/pod/", ["allocation"]):
        seen.setdefault(event["allocation"], set()).add(event["fact"])
    for file in files:
        pods = [one.event for one in file.records if one.event["type"] == "allocation.requested"]
        names = [pod["allocation"] for pod in pods if _is_namesake(pod, seen)]
        if names:
            context.warnings.append(
                f"{file.name}: {len(names):,} pods, such as {names[0]}, have the name of another "
                "pod that was imported, and replace it where they overlap; "
                "give each pod list its own --home"
            )
        for pod in pods:
            seen.setdefault(pod["allocation"], set()).add(pod["fact"])
    yield from as_they_are(files, context)


def _is_namesake(pod: dict[str, str], seen: dict[str, set[str]]) -> bool:
    return pod["allocation"] in seen and pod["fact"] not in seen[pod["allocation"]]


FORMAT = Format("alibaba", recognises, parse, relate, options=(*TABLE_TIMES, OBSERVED_AT))
