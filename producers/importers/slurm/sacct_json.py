"""Slurm's accounting records, as `sacct --json` and slurmrestd give them."""

import re
from collections.abc import Iterator
from typing import Any

from fabriclog.producers.importers.allocations import utc_text
from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import CLUSTER, TZ
from fabriclog.producers.importers.parsers.objects import Fields
from fabriclog.producers.importers.parsers.rows import is_json, json_objects
from fabriclog.producers.importers.slurm import sacct_runs
from fabriclog.producers.importers.slurm.jobs import (
    RUNS,
    STATES,
    STEPS,
    WAITS,
    ArrayTasks,
    JobRun,
    hosts_of,
)
from fabriclog.producers.importers.slurm.tres import Tres, read_tres
from fabriclog.schemas.errors import InvalidInput

_MARKS = re.compile(
    r'"allocation_nodes"\s*:|openapi\\?/(?:dbv0|slurmdbd)|"command"\s*:\s*\[\s*"sacct"'
)
# Slurm's own numbers for "none" and "unlimited", which old releases let through.
_NO_VALUE = 2**32 - 2


def recognises(head: list[str]) -> bool:
    return is_json(head) and bool(_MARKS.search("".join(head)[: 1 << 20]))


def parse(file: Input) -> Iterator[JobRun]:
    tasks, jobs = ArrayTasks(file), 0
    for line, document in json_objects(file):
        top = Fields(file, line, document)
        for error in top.each("errors"):
            said = error.text("description") or error.text("error")
            file.warn(f"sacct reported an error, so jobs may be missing: {said}", line)
        if not top.values.keys() & {"jobs", "job_id"}:
            raise InvalidInput(f"{file.where(line)}: found no jobs of `sacct --json`")
        for job in top.each("jobs") if "jobs" in top.values else [top]:
            steps = sum(1 for _ in job.each("steps"))
            jobs += 1 + steps
            file.leave_unused(STEPS, steps)
            yield from tasks.each(_run(file, job), line)
    file.read = jobs


def _run(file: Input, job: Fields) -> JobRun:
    if not job["time"]:
        raise job.error("time", "is missing: print the jobs with `sacct --json`, and not squeue")
    state = _state(job["state"].values.get("current"))
    submit, eligible, start, end = (
        _time(job["time"], key) for key in ("submission", "eligible", "start", "end")
    )
    nodes = job.read("nodes", hosts_of, job.text("nodes") or "")
    file.count_hosts(len(nodes))
    if state in WAITS or (start == end and not nodes):
        start = None
    if state in (*WAITS, *RUNS):
        end = None
    elif start is not None:
        end = max(end or start + (_number(job["time"], "elapsed") or 0) * 10**6, start)
    held, asked = (_tres(job["tres"], key) for key in ("allocated", "requested"))
    attrs = {key: job.text(key) for key in ("user", "partition", "qos", "name")}
    attrs["eligible"] = utc_text(eligible) if eligible and eligible != submit else None
    ending = {"exit_code": _exit_code(job["exit_code"]), "failed_node": job.text("failed_node")}
    ending["cancelled_by"] = job.text("kill_request_user") if state == "CANCELLED" else None
    return JobRun(
        where=job.where,
        cluster=(file.options.cluster or job.text("cluster") or "").lower(),
        job=_job_id(job),
        tenant=job.text("account") or job.text("user"),
        submit=submit,
        start=start,
        end=end,
        state=state,
        nodes=nodes,
        held=held.quantities,
        asked=asked.quantities or held.quantities,
        attrs={key: value for key, value in attrs.items() if value},
        ending={key: value for key, value in ending.items() if value},
        shards=held.shards,
    )


def _number(fields: Fields, key: str) -> int | None:
    """A number that may be unset: null in old releases, and an object that says so from 23.02."""
    if isinstance(fields.values.get(key), dict):
        is_set = fields[key].is_true("set") and not fields[key].is_true("infinite")
        return _number(fields[key], "number") if is_set else None
    if fields.text(key) is None or (fields.text(key) or "").startswith("-"):
        return None
    return None if (number := int(fields.quantity(key))) in (_NO_VALUE, _NO_VALUE + 1) else number


def _time(times: Fields, key: str) -> int | None:
    if not _number(times, key):
        return None
    return times[key].time("number") if isinstance(times.values[key], dict) else times.time(key)


def _state(current: Any) -> str | None:
    """From 23.11 it is a list of the state and its flags. The table shows a flag such as RESIZING."""
    words = [str(one).upper() for one in (current if isinstance(current, list) else [current])]
    flags = (word for word in words if word in ("RESIZING", "REQUEUED", "REVOKED"))
    known = (word for word in words if word in STATES)
    return next(flags, None) or next(known, None) or (words[0] if current else None)


def _job_id(job: Fields) -> str:
    """The id as the table writes it."""
    array, het = job["array"], job["het"]
    if leader := _number(het, "job_id"):
        return f"{leader}+{_number(het, 'job_offset') or 0}"
    if first := _number(array, "job_id"):
        if (task := _number(array, "task_id")) is not None:
            return f"{first}_{task}"
        if waiting := array.text("task"):
            return f"{first}_[{_listed(waiting)}]"
    if (number := _number(job, "job_id")) is None:
        raise job.error("job_id", "is missing")
    return str(number)


def _listed(tasks: str) -> str:
    """Waiting tasks as a list. Some releases give the bits of a hexadecimal mask."""
    if not re.fullmatch("0x[0-9A-Fa-f]+", tasks):
        return tasks.strip("[]")
    runs = re.finditer("1+", f"{int(tasks, 16):b}"[::-1])
    return ",".join(f"{run.start()}-{run.end() - 1}" for run in runs)


def _tres(lists: Fields, key: str) -> Tres:
    entries = (
        f"{'/'.join(filter(None, (one.name('type'), one.text('name'))))}={count}"
        for one in lists.each(key)
        if (count := _number(one, "count"))
    )
    if (tres := read_tres(",".join(entries))) is None:
        raise lists.error(key, "is not a list of types, names and counts")
    return tres


def _exit_code(code: Fields) -> str | None:
    if (returned := _number(code, "return_code")) is None and not code["signal"]:
        return None
    signal = _number(code["signal"], "id") or _number(code["signal"], "signal_id")
    return f"{returned or 0}:{signal or 0}"


FORMAT = Format(
    "sacct-json",
    recognises,
    parse,
    sacct_runs.relate,
    options=(TZ, CLUSTER),
    has_stray_bytes=True,
    streams=True,
    goes_with=sacct_runs.NAME,
)
