"""Slurm's accounting records, as sacct prints them. A row that is no step is one run of a job."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache

from fabriclog.producers.importers.allocations import GPU_MILLI, utc_text
from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import CLUSTER, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.slurm.sacct_runs import JobRun, relate
from fabriclog.producers.importers.slurm.tables import (
    Cells,
    Check,
    SlurmTable,
    header_columns,
    is_time,
    read_table,
    refuse_shortened,
    time_in,
)
from fabriclog.schemas.hardware_names import host_name
from fabriclog.schemas.hostlists import expand_hostlist, is_hostlist

_WAITING_TASKS_MAX = 1_000_000
_JOBS_REMEMBERED = 100_000
_ADVICE = (
    "Print one with: sacct --allusers --duplicates --parsable2 -S START --format="
    "Cluster,JobID,User,Account,State,Submit,Start,End,NodeList,AllocTRES,ReqTRES,JobName"
)
_WAITS = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
_RUNS = ("RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", "STOPPED")
_ENDS = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY"),
    *("BOOT_FAIL", "DEADLINE", "REQUEUED", "RESIZING", "REVOKED"),
)
_STATES = (*_WAITS, *_RUNS, *_ENDS)
_JOB_ID = re.compile(r"[0-9]+(_[0-9]+|_\[[^\s|]*|_|\+[0-9]*)?(\.[\w.+-]*)?\+?")
_STEP = re.compile(r"[0-9_+]+\.")
_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")
_TRES = re.compile(r"([A-Za-z][^\s=,]*)=([0-9]{1,20}(?:\.[0-9]+)?)([KMGTP]?)", re.IGNORECASE)
_GRES = re.compile(r"(?:^|,)(?:gres[:/])?(?:gpu|7696487)(?::[^:,(]+)?:([0-9]{1,9})(?![\w.])")
_HEADLESS = re.compile(
    rf"(^|\|)[0-9][0-9_+]*(\.\w+)?\|(.*\|)?({'|'.join(_STATES)})\b"
    rf"|^[0-9][0-9_+]* .* ({'|'.join(_STATES)}) +[0-9]+:[0-9]+ *$"
)
_ATTRS = {"user": "user", "partition": "partition", "qos": "qos", "name": "jobname"}


def _is_tres(cell: str) -> bool:
    entries = [_TRES.fullmatch(entry) for entry in cell.split(",")] if cell else []
    return len({entry[1] for entry in entries if entry}) == len(entries)


_CHECKS: dict[str, Check] = {
    "jobid": _JOB_ID.fullmatch,
    "jobidraw": _JOB_ID.fullmatch,
    "state": re.compile(r"[A-Za-z_]+( by [\w-]+)?\+?", re.IGNORECASE).fullmatch,
    "exitcode": re.compile(r"([0-9]+:[0-9]+)?").fullmatch,
    "nodelist": is_hostlist,
    **dict.fromkeys(("submit", "eligible", "start", "end", "elapsed"), is_time),
    **dict.fromkeys(("alloctres", "reqtres"), _is_tres),
    **dict.fromkeys(
        ("nnodes", "ncpus", "alloccpus", "reqcpus", "elapsedraw"),
        re.compile(r"[0-9.]*[KM]?").fullmatch,
    ),
}
_OTHERS = ("cluster", "account", "allocgres", "failednode", *_ATTRS.values())
_TABLE = SlurmTable(
    keys=frozenset(("jobid", "jobidraw")),
    columns=frozenset((*_CHECKS, *_OTHERS)),
    checks=_CHECKS,
    marks=frozenset(("jobid", "jobidraw")),
    free_text=frozenset(
        (
            *("jobname", "comment", "admincomment", "systemcomment", "constraints", "extra"),
            *("submitline", "workdir", "stdin", "stdout", "stderr", "container", "wckey"),
        )
    ),
    lists=frozenset(("alloctres", "reqtres", "nodelist", "partition", "flags", "allocgres")),
    advice=f"Without one the columns cannot be told apart, so leave out --noheader. {_ADVICE}",
)


def recognises(head: list[str]) -> bool:
    """Whether the lines are from sacct.

    Other tables have a job id too, so its values must look like Slurm's.
    """
    columns = header_columns(head, _TABLE)
    if not columns:
        return any(_HEADLESS.search(line[:2000]) for _, line in first_lines(head))
    if columns & {"alloctres", "jobidraw", "alloccpus", "nodelist", "exitcode"}:
        return True
    text = "".join(head).upper()
    return "state" in columns and any(state in text for state in _STATES)


def parse(file: Input) -> Iterator[JobRun]:
    dump = _RunReader(file)
    yield from read_table(file, _TABLE, dump.runs)
    if dump.lone_step:
        file.warn(
            "a job has rows only for its steps, so its allocation is not recorded", dump.lone_step
        )


class _RunReader:
    """Turns the rows of one file into runs, and notes the steps whose job has no row."""

    def __init__(self, file: Input) -> None:
        self._file = file
        # A job's steps lie near its own row, so only the latest jobs are remembered.
        self._jobs: OrderedDict[str, None] = OrderedDict()
        self._steps: dict[str, int] = {}
        self._waiting_tasks = 0

    @property
    def lone_step(self) -> int | None:
        return next(iter(self._steps.values()), None)

    def runs(self, row: Row, cells: Cells) -> Iterator[JobRun]:
        column = "JobID" if "jobid" in cells.values else "JobIDRaw"
        job = cells.values[column.lower()]
        if _STEP.match(job) or (cells.shortened and _is_shortened_step(cells)):
            is_lone = (owner := job.partition(".")[0]) not in self._jobs and "." in job
            if is_lone and len(self._steps) < _JOBS_REMEMBERED:
                self._steps.setdefault(owner, row.line)
            return
        if "[" not in job:
            refuse_shortened(row, cells, column)
        self._jobs[job] = None
        self._steps.pop(job, None)
        if len(self._jobs) > _JOBS_REMEMBERED:
            self._jobs.popitem(last=False)
        run = self._run(row, cells, job)
        if "[" in job:
            yield from (run._replace(job=task) for task in self._tasks(row, job))
        else:
            yield run

    def _tasks(self, row: Row, job: str) -> list[str]:
        """The tasks of `123_[5-99%8]`, under the ids that they have once they start."""
        array, _, text = job.partition("_[")
        parts = re.split(r"[%\]]", text)[0].split(",")
        if "..." in text or not re.search(r"[%\]]", text):
            parts.pop()
            self._file.warn("a list of waiting tasks is cut short: add --array", row.line)
        matches = [_TASKS.fullmatch(part) for part in parts]
        spans = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in matches if m]
        count = sum(map(len, spans))
        if len(spans) < len(parts) or self._waiting_tasks + count > _WAITING_TASKS_MAX:
            why = f"waiting tasks were left out: unreadable, or over {_WAITING_TASKS_MAX:,} in all"
            self._file.pass_over(row.line, why)
            return []
        self._waiting_tasks += count
        return [f"{array}_{task}" for span in spans for task in span]

    def _run(self, row: Row, cells: Cells, job: str) -> JobRun:
        values = cells.values
        state = _state(row, cells)
        submit, start, end = self._times(row, cells, state)
        if cells.shortened:
            refuse_shortened(row, cells, "NodeList", "AllocTRES", "AllocGRES")
            if cells.shortened & {"account", "user", "cluster"}:
                self._file.warn("names that end in + are cut short: use --parsable2", row.line)
        nodes, held = _nodes(row, cells), self._held(row, cells)
        row.file.count_hosts(len(nodes))
        # Before Slurm 22.05, a job that was cancelled in the queue started when it ended.
        if start == end and not nodes and ("nodelist" in values or not held):
            submit, start = start if submit is None else submit, None
        attrs = {key: values[name] for key, name in _ATTRS.items() if values.get(name)}
        if (eligible := time_in(row, cells, "Eligible")) not in (None, submit):
            attrs["eligible"] = utc_text(eligible or 0)
        ending = {"exit_code": values.get("exitcode"), "failed_node": values.get("failednode")}
        ending["cancelled_by"] = values.get("state", "").lower().partition(" by ")[2]
        return JobRun(
            where=row.where,
            cluster=(self._file.options.cluster or values.get("cluster", "")).lower(),
            job=job,
            tenant=values.get("account") or values.get("user") or None,
            submit=submit,
            start=start,
            end=end,
            state=state,
            nodes=nodes,
            held=held,
            asked=_asked(row, cells) or held,
            attrs=attrs,
            ending={key: value for key, value in ending.items() if value},
        )

    def _times(
        self, row: Row, cells: Cells, state: str | None
    ) -> tuple[int | None, int | None, int | None]:
        submit, start, end = (time_in(row, cells, one) for one in ("Submit", "Start", "End"))
        # A waiting job may show when it is expected to start, and -T gives a running one an end.
        if state in _WAITS:
            return submit, None, None
        if state in _RUNS:
            end = None
        elif start is not None and (state in _ENDS if end is None else end < start):
            elapsed = _elapsed(row)
            if elapsed is None and end is None:
                raise row.error("End", f"is needed for a job that is {state}. {_ADVICE}")
            if elapsed is None:
                self._file.warn(
                    "a job ends before it starts, so its end is set to its start", row.line
                )
            end = start + (elapsed or 0)
        if "start" not in cells.values:
            if end is None:
                raise row.error("Start", f"is missing, so jobs cannot be placed. {_ADVICE}")
            if elapsed := _elapsed(row):
                start = max(0, end - elapsed)
            else:
                submit = None
        return submit, start, end

    def _held(self, row: Row, cells: Cells) -> dict[str, int]:
        values = cells.values
        if "alloctres" not in values and "allocgres" not in values:
            self._file.warn("there is no AllocTRES column, so the jobs' GPUs are unknown")
        held = dict(_tres(row, cells, "AllocTRES"))
        if "gpu_milli" not in held and (counts := _GRES.findall(values.get("allocgres", ""))):
            held["gpu_milli"] = sum(map(int, counts)) * GPU_MILLI
        cpus = values.get("alloccpus") or values.get("ncpus", "")
        if "cpu_milli" not in held and re.fullmatch("[1-9][0-9]{0,9}", cpus):
            held["cpu_milli"] = int(cpus) * 1000
        return held


def _is_shortened_step(cells: Cells) -> bool:
    values = cells.values
    is_ownerless = "" in (values.get("user"), values.get("partition"))
    return bool(cells.shortened & _TABLE.keys) and is_ownerless


def _state(row: Row, cells: Cells) -> str | None:
    state = cells.values.get("state", "").upper().partition(" BY")[0].replace(" ", "_")
    if state.endswith("+"):
        state = next((one for one in _STATES if one.startswith(state[:-1])), state[:-1])
    if cells.unfinished == "state" and state not in _STATES:
        raise row.error("State", "is cut off")
    return state or None


def _elapsed(row: Row) -> int | None:
    return next((row.duration(one) for one in ("ElapsedRaw", "Elapsed") if row.has(one)), None)


def _nodes(row: Row, cells: Cells) -> tuple[str, ...]:
    nodes = row.read("NodeList", _hosts, cells.values.get("nodelist", ""))
    if cells.unfinished == "nodelist":
        count = re.search(r"\bnode=([0-9]{1,9})$", cells.values.get("alloctres", ""))
        if not cells.values["nodelist"] or (count and int(count[1]) != len(nodes)):
            raise row.error("NodeList", "is cut off")
    return nodes


@lru_cache(maxsize=4096)
def _hosts(text: str) -> tuple[str, ...]:
    if text.lower() in ("none assigned", "none", "(null)"):
        return ()
    return tuple(dict.fromkeys(map(host_name, expand_hostlist(text))))


def _asked(row: Row, cells: Cells) -> dict[str, int]:
    return {} if "reqtres" in cells.shortened else _tres(row, cells, "ReqTRES")


def _tres(row: Row, cells: Cells, column: str) -> dict[str, int]:
    text = cells.values.get(column.lower(), "")
    if cells.unfinished == column.lower() and "node=" not in text.lower():
        has_started = cells.values.get("start", "")[:1].isdigit()
        if text or has_started:
            raise row.error(column, "is cut off")
    if (quantities := _quantities(text)) is None:
        raise row.error(column, f"{text[:60]!r} is not a list such as cpu=8,gres/gpu=2,mem=64G")
    return quantities


@lru_cache(maxsize=4096)
def _quantities(text: str) -> dict[str, int] | None:
    amounts: dict[str, Decimal] = {}
    for entry in filter(None, text.lower().replace(" ", "").split(",")):
        if not (match := _TRES.fullmatch(entry)):
            return None
        unit = match[3] or ("m" if match[1] == "mem" else " ")
        amounts[match[1]] = Decimal(match[2]) * 1024 ** " kmgtp".index(unit)
    # Typed entries are the same GPUs again.
    typed = [amount for name, amount in amounts.items() if name.startswith("gres/gpu:")]
    totals = {
        "gpu_milli": (amounts.get("gres/gpu") or sum(typed)) * GPU_MILLI,
        "cpu_milli": amounts.get("cpu", 0) * 1000,
        "bytes": amounts.get("mem", 0),
    }
    return {quantity: round(total) for quantity, total in totals.items() if total}


FORMAT = Format(
    "sacct", recognises, parse, relate, options=(TZ, CLUSTER), has_stray_bytes=True, streams=True
)
