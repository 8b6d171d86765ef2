"""A run of a Slurm job, in the one shape that all of Slurm's dumps are read into."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fabriclog.producers.importers.format import Input
from fabriclog.schemas.hardware_names import host_name
from fabriclog.schemas.hostlists import expand_hostlist

WAITS = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
RUNS = ("RUNNING", "SUSPENDED", "CONFIGURING", "COMPLETING", "STOPPED")
ENDS = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "OUT_OF_MEMORY"),
    *("BOOT_FAIL", "DEADLINE", "REQUEUED", "RESIZING", "REVOKED"),
)
STATES = (*WAITS, *RUNS, *ENDS)
STEPS = "job steps, which hold nothing of their own"

_WAITING_TASKS_MAX = 1_000_000
_TASKS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?")


class JobRun(NamedTuple):
    """One attempt at a job. `held` and `asked` are totals over its nodes."""

    where: str
    cluster: str
    job: str
    tenant: str | None
    submit: int | None
    start: int | None
    end: int | None
    state: str | None
    nodes: tuple[str, ...]
    held: dict[str, int]
    asked: dict[str, int]
    attrs: dict[str, str]
    ending: dict[str, str]
    shards: int = 0
    gpus_by_node: dict[str, int] | None = None
    """The true split of its GPUs, in thousandths, where the dump has it."""

    @property
    def began(self) -> int | None:
        return self.start if self.submit is None else self.submit


@lru_cache(maxsize=4096)
def hosts_of(node_list: str) -> tuple[str, ...]:
    if node_list.lower() in ("none assigned", "none", "(null)"):
        return ()
    return tuple(dict.fromkeys(map(host_name, expand_hostlist(node_list))))


class ArrayTasks:
    """Turns the one record of an array's waiting tasks into a run for each."""

    def __init__(self, file: Input) -> None:
        self._file, self._count = file, 0

    def each(self, run: JobRun, line: int) -> Iterator[JobRun]:
        """The run, or for `123_[5-99%8]` its tasks, under the ids that they have once they start."""
        if "[" not in run.job:
            yield run
            return
        array, _, text = run.job.partition("_[")
        parts = re.split(r"[%\]]", text)[0].split(",")
        if "..." in text or not re.search(r"[%\]]", text):
            parts.pop()
            self._file.warn("a list of waiting tasks is cut short: add --array", line)
        matches = [_TASKS.fullmatch(part) for part in parts]
        spans = [range(int(m[1]), int(m[2] or m[1]) + 1, int(m[3] or 1)) for m in matches if m]
        count = sum(map(len, spans))
        if len(spans) < len(parts) or self._count + count > _WAITING_TASKS_MAX:
            why = f"waiting tasks were left out: unreadable, or over {_WAITING_TASKS_MAX:,} in all"
            self._file.pass_over(line, why)
            return
        self._count += count
        yield from (run._replace(job=f"{array}_{task}") for span in spans for task in span)
