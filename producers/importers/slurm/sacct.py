"""Slurm's accounting records, as sacct prints them. A row that is no step is one run of a job."""

import re
from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property

from fabriclog.producers.importers.allocations import utc_text
from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.options import CLUSTER, TABLE_TIMES
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.numbers import read_number, without_float
from fabriclog.producers.importers.parsers.row_times import settle_span
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.slurm.jobs import (
    ENDS,
    RUNS,
    STATES,
    STEPS,
    WAITS,
    ArrayTasks,
    JobRun,
    hosts_of,
)
from fabriclog.producers.importers.slurm.sacct_runs import NAME, relate
from fabriclog.producers.importers.slurm.tables import (
    Cells,
    Check,
    SlurmTable,
    header_columns,
    is_time,
    read_table,
    refuse_shortened,
    times_in,
)
from fabriclog.producers.importers.slurm.tres import Tres, is_tres, read_gres, read_tres
from fabriclog.schemas.hostlists import is_hostlist
from fabriclog.schemas.times import DAY

_JOBS_REMEMBERED = 100_000
_ADVICE = (
    "Print one with: sacct --allusers --duplicates --parsable2 -S START --format="
    "Cluster,JobID,User,Account,State,Submit,Start,End,NodeList,AllocTRES,ReqTRES,JobName"
)
_JOB_ID = re.compile(r"[0-9]+(_[0-9]+|_\[[^\s|]*|_|\+[0-9]*)?(\.[\w.+-]*)?\+?")
_STEP = re.compile(r"[0-9_+]+\.")
_OTHER_STEP = re.compile(r"[0-9]\.(?:batch|extern|interactive)\b")
_HEADLESS = re.compile(
    rf"(^|\|)[0-9][0-9_+]*(\.\w+)?\|(.*\|)?({'|'.join(STATES)})\b"
    rf"|^[0-9][0-9_+]* .* ({'|'.join(STATES)}) +[0-9]+:[0-9]+ *$"
)
_ATTRS = {"user": "user", "partition": "partition", "qos": "qos", "name": "jobname"}


_CHECKS: dict[str, Check] = {
    "jobid": _JOB_ID.fullmatch,
    "jobidraw": _JOB_ID.fullmatch,
    "state": re.compile(r"[A-Za-z_]+( by [\w-]+)?\+?", re.IGNORECASE).fullmatch,
    "exitcode": re.compile(r"([0-9]+:[0-9]+)?").fullmatch,
    "nodelist": is_hostlist,
    **dict.fromkeys(("submit", "eligible", "start", "end", "elapsed"), is_time),
    **dict.fromkeys(("alloctres", "reqtres"), is_tres),
    **dict.fromkeys(
        ("nnodes", "ncpus", "alloccpus", "reqcpus", "elapsedraw"),
        re.compile(r"[0-9.]*[KM]?").fullmatch,
    ),
}
_OTHERS = ("cluster", "account", "allocgres", "failednode", "suspended", *_ATTRS.values())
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
    return "state" in columns and any(state in text for state in STATES)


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
        self._file, self._tasks = file, ArrayTasks(file)
        # A job's steps lie near its own row, so only the latest jobs are remembered.
        self._jobs: OrderedDict[str, bool] = OrderedDict()
        self._steps: dict[str, int] = {}

    @property
    def lone_step(self) -> int | None:
        return next(iter(self._steps.values()), None)

    def runs(self, row: Row, cells: Cells) -> Iterator[JobRun]:
        column = "JobID" if "jobid" in cells.values else "JobIDRaw"
        job = cells.values[column.lower()]
        if self._is_step(job, cells):
            self._file.leave_unused(STEPS)
            is_lone = (owner := job.partition(".")[0]) not in self._jobs and "." in job
            if is_lone and len(self._steps) < _JOBS_REMEMBERED:
                self._steps.setdefault(owner, row.line)
            return
        if "[" not in (job := without_float(job)):
            refuse_shortened(row, cells, column)
        self._jobs[job] = _is_a_jobs_row(cells) is True
        self._steps.pop(job, None)
        if len(self._jobs) > _JOBS_REMEMBERED:
            self._jobs.popitem(last=False)
        yield from self._tasks.each(self._run(row, cells, job), row.line)

    def _is_step(self, job: str, cells: Cells) -> bool:
        """Whether a row is a step. Saved as numbers, job 41 can read 41.0, and its step 0 read 41."""
        if cells.shortened & _TABLE.keys and _is_a_jobs_row(cells) is False:
            return True
        if not _STEP.match(job):
            return self._jobs.get(job, False) and _is_a_jobs_row(cells) is False
        if without_float(job) == job:
            return True
        if (is_job := _is_a_jobs_row(cells)) is None:
            # A step follows its job's row, so a file of nothing but steps 0 is none of steps.
            return without_float(job) in self._jobs or not self._has_float_ids
        return not is_job

    @cached_property
    def _has_float_ids(self) -> bool:
        return not self._jobs and not any(map(_OTHER_STEP.search, self._file.head()))

    def _run(self, row: Row, cells: Cells, job: str) -> JobRun:
        values = cells.values
        state = _state(row, cells)
        submit, start, end = self._times(row, cells, state)
        if cells.shortened:
            refuse_shortened(row, cells, "NodeList", "AllocTRES", "AllocGRES")
            if cells.shortened & {"account", "user", "cluster"}:
                self._file.warn("names that end in + are cut short: use --parsable2", row.line)
        nodes, (held, shards) = _nodes(row, cells), self._held(row, cells)
        row.file.count_hosts(len(nodes))
        # Before Slurm 22.05, a job that was cancelled in the queue started when it ended.
        if start == end and not nodes and ("nodelist" in values or not held):
            submit, start = start if submit is None else submit, None
        attrs = {key: values[name] for key, name in _ATTRS.items() if values.get(name)}
        if (eligible := times_in(row, cells, "Eligible")) and submit not in eligible:
            attrs["eligible"] = utc_text(eligible[0])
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
            shards=shards,
        )

    def _times(
        self, row: Row, cells: Cells, state: str | None
    ) -> tuple[int | None, int | None, int | None]:
        submits, starts, ends = (times_in(row, cells, one) for one in ("Submit", "Start", "End"))
        submit, start, end = (next(iter(each), None) for each in (submits, starts, ends))
        if starts[1:] or ends[1:]:
            start, end = self._in_the_repeated_hour(row, submit, starts, ends, state)
            if submits[1:] and starts[1:] and start is not None and submits[1] <= start:
                submit = submits[1]
        # A waiting job may show when it is expected to start, and -T gives a running one an end.
        if state in WAITS:
            return submit, None, None
        if state in RUNS:
            end = None
        elif start is not None and (state in ENDS if end is None else end < start):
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

    def _in_the_repeated_hour(
        self,
        row: Row,
        submit: int | None,
        starts: tuple[int, ...],
        ends: tuple[int, ...],
        state: str | None,
    ) -> tuple[int | None, int | None]:
        """The start and the end that agree with Submit, Elapsed and each other."""
        later = tuple(one for one in starts if one >= (submit or 0)) or starts
        if later and ends and state not in RUNS:
            length = _elapsed(row)
            if length is not None and row.has("Suspended"):
                length += _duration(row, "Suspended")
            return settle_span(self._file, row.line, later, ends, length)
        _, time = settle_span(self._file, row.line, [submit or 0], later or ends)
        return (time, None) if later else (None, time)

    def _held(self, row: Row, cells: Cells) -> Tres:
        values = cells.values
        if "alloctres" not in values and "allocgres" not in values:
            self._file.warn("there is no AllocTRES column, so the jobs' GPUs are unknown")
        tres = _tres(row, cells, "AllocTRES")
        held = dict(tres.quantities)
        if "gpu_milli" not in held and (generic := values.get("allocgres")):
            held |= read_gres(generic).quantities
        cpus = without_float(values.get("alloccpus") or values.get("ncpus", ""))
        if "cpu_milli" not in held and re.fullmatch("[1-9][0-9]{0,9}", cpus):
            held["cpu_milli"] = int(cpus) * 1000
        return Tres(held, tres.shards)


def _is_a_jobs_row(cells: Cells) -> bool | None:
    """Whether it has what only jobs do, and steps do not. None if it has no such column."""
    own = [cells.values[name] for name in ("user", "partition", "reqtres") if name in cells.values]
    if any(own) or "billing=" in cells.values.get("alloctres", ""):
        return True
    return False if own else None


def _state(row: Row, cells: Cells) -> str | None:
    state = cells.values.get("state", "").upper().partition(" BY")[0].replace(" ", "_")
    if state.endswith("+"):
        state = next((one for one in STATES if one.startswith(state[:-1])), state[:-1])
    if cells.unfinished == "state" and state not in STATES:
        raise row.error("State", "is cut off")
    return state or None


def _elapsed(row: Row) -> int | None:
    if row.has("ElapsedRaw"):
        return row.duration("ElapsedRaw")
    return _duration(row, "Elapsed") if row.has("Elapsed") else None


def _duration(row: Row, column: str) -> int:
    """sacct writes hours and minutes, so a fraction is what a spreadsheet made of those: days."""
    number = read_number(row.text(column), False)
    return round(number * DAY) if number and number % 1 else row.duration(column)


def _nodes(row: Row, cells: Cells) -> tuple[str, ...]:
    nodes = row.read("NodeList", hosts_of, cells.values.get("nodelist", ""))
    if cells.unfinished == "nodelist":
        count = re.search(r"\bnode=([0-9]{1,9})$", cells.values.get("alloctres", ""))
        if not cells.values["nodelist"] or (count and int(count[1]) != len(nodes)):
            raise row.error("NodeList", "is cut off")
    return nodes


def _asked(row: Row, cells: Cells) -> dict[str, int]:
    return {} if "reqtres" in cells.shortened else _tres(row, cells, "ReqTRES").quantities


def _tres(row: Row, cells: Cells, column: str) -> Tres:
    text = cells.values.get(column.lower(), "")
    if cells.unfinished == column.lower() and "node=" not in text.lower():
        has_started = cells.values.get("start", "")[:1].isdigit()
        if text or has_started:
            raise row.error(column, "is cut off")
    if (tres := read_tres(text)) is None:
        raise row.error(column, f"{text[:60]!r} is not a list such as cpu=8,gres/gpu=2,mem=64G")
    return tres


FORMAT = Format(
    NAME,
    recognises,
    parse,
    relate,
    options=(*TABLE_TIMES, CLUSTER),
    has_stray_bytes=True,
    streams=True,
)
