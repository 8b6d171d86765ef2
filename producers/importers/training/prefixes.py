"""Reads who printed a line of a job's output, and when, from the prefixes that launchers stack up."""

import re
from datetime import datetime
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from fabriclog.schemas.times import from_iso

NO_YEAR = 1904
"""Stands for the year that a line does not give. It is a leap year, so every day exists in it."""

_PREFIXES = re.compile(
    r"(?P<pod>\[pod/[\w./-]{1,300}\] )?"
    r"(?P<container_time>\d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d) (?:std(?:out|err) [FP] )?)?"
    r"(?:\[\d+,(?P<mpi_rank>\d{1,7})\]<std(?:out|err)>:)?"
    r"(?: {0,5}(?P<task>\d{1,6}): )?"
    r"(?:(?P<host>[a-z][a-z0-9-]{0,40}\d|\d+(?:\.\d+){3}): )?"
    # torchrun's --tee gives a role and the local rank. torchtitan calls its role "rank".
    r"(?:\[(?!rank\d+\]:(?: |\[[IWEF][\d ]))[A-Za-z_]{1,30}(?P<local>\d{1,4})\]:)?"
    r"(?:\[rank(?P<rank>\d{1,7})\]:(?P<is_uncaught> )?)?"
    r"(?:\((?P<process>[^()]{0,80})pid=(?P<pid>\d{1,10})[^()]{0,60}\) "
    # Ray's prefix comes before PyTorch's.
    r"(?:\[rank(?P<actors_rank>\d{1,7})\]: ?)?)?",
    re.ASCII,
)
_WHO = ("task", "host", "local", "rank", "process", "pid", "actors_rank", "mpi_rank", "pod")
# vLLM repeats this on every line of a traceback.
_VLLM_HEADER = re.compile(r"[A-Z]{4,8} \d\d-\d\d [\d:.]{8,15} \[?[\w./-]{1,100}:\d+\] ", re.ASCII)
_WORKER = re.compile(
    r"(?:Vllm)?Worker(?:_DP(\d+))?(?:_PP(\d+))?(?:_TP(\d+)| rank=(\d+))?", re.ASCII
)
_CLOCK = r"(\d\d):(\d\d):(\d\d)"
_DATED = re.compile(
    rf"(?:^.{{0,30}}?|datetime: | AT )(\d{{4}}-\d\d-\d\d)[ T_]{_CLOCK}"
    r"(?:[.,](\d{1,6})\d*)?(Z|[+-]\d\d:?\d\d)?",
    re.ASCII,
)
_YEARLESS = re.compile(
    rf"(?:(\[)?[IWEF](\d\d?)|[A-Z]{{4,8}} (\d\d)-)(\d\d) {_CLOCK}(?:\.(\d{{1,6}}))?", re.ASCII
)
_RANK_FOLDER = re.compile(r"attempt_(\d{1,6})/(\d{1,4})", re.ASCII)
_RANK_FILE = re.compile(
    r"(?:^rank[_-]?(\d{1,7})/|/(?:.*[^a-z])?(?<!local_)(?<!node_)(?<!lora_)rank[_-]?(\d{1,7})\b)",
    re.ASCII,
)


class Origin(NamedTuple):
    """All that is known of the process that printed a line. `ranks.py` makes a rank of it."""

    launcher: str
    """Tells launchers apart: the folder of one's per-rank logs, or a file and its label there."""

    rank: int | None = None
    local: int | None = None
    task: int | None = None
    host: str | None = None
    pid: int | None = None
    worker: tuple[int, int, int] | None = None
    """vLLM's data-, pipeline- and tensor-parallel ranks."""

    @property
    def is_one_process(self) -> bool:
        return (self.rank, self.local, self.pid) != (None, None, None)


class Prefixed(NamedTuple):
    """A line, taken apart."""

    origin: Origin
    message: str
    dated: str
    """The message with those prefixes that may hold its time."""

    is_uncaught: bool
    """PyTorch prints `[rankN]: ` before the traceback of an exception that ends the process."""


def of_path(name: str) -> tuple[Origin, int | None]:
    """What a file's place says of its lines, and the number of torchrun's attempt."""
    path = PurePath(name)
    if found := _RANK_FOLDER.fullmatch("/".join(path.parts[-3:-1])):
        return Origin(str(path.parents[2]), local=int(found[2])), int(found[1])
    rank = _RANK_FILE.search(f"{path.parent.name}/{path.name}".lower())
    return Origin(name, rank=int(rank[1] or rank[2]) if rank else None), None


def split(line: str, file: Origin) -> Prefixed:
    found = _PREFIXES.match(line)
    assert found
    message = line[found.end() :]
    dated = line if found["container_time"] else message
    if found["pid"] or message.startswith("ERROR "):
        header = _VLLM_HEADER.match(message)
        message = message[header.end() :] if header else message
    origin = _origin(found.group(*_WHO), file) if found.end() else file
    return Prefixed(origin, message, dated, found["is_uncaught"] is not None)


@lru_cache(maxsize=65_536)
def _origin(labels: tuple[str, ...], file: Origin) -> Origin:
    found = dict(zip(_WHO, labels, strict=True))
    numbers = {key: int(found[key]) for key in ("rank", "local", "task", "pid") if found[key]}
    numbers |= {"rank": int(found["actors_rank"])} if found["actors_rank"] else {}
    # Like srun's, mpirun's task may be a whole launcher.
    numbers |= {"task": int(found["mpi_rank"])} if found["mpi_rank"] else {}
    origin = file._replace(host=found["host"], **numbers)  # type: ignore[arg-type]
    if file.local is None and (
        label := found["task"] or found["mpi_rank"] or found["host"] or found["pod"]
    ):
        origin = origin._replace(launcher=f"{file.launcher}:{label}")
    if (worker := _WORKER.match(found["process"] or "")) and any(worker.groups()):
        data, stage, tensor, rank = (int(number or 0) for number in worker.groups())
        origin = origin._replace(worker=(data, stage, tensor or rank))
    return origin


def time_of(dated: str) -> datetime | None:
    """The time that a line gives for itself. Its year may be `NO_YEAR`."""
    try:
        if found := _YEARLESS.match(dated):
            is_c10, month, other_month, day, *clock, fraction = found.groups()
            # The fraction that c10 prints is from another clock than its seconds.
            micros = 0 if is_c10 or not fraction else int(fraction.ljust(6, "0"))
            hour, minute, second = map(int, clock)
            date = NO_YEAR, int(month or other_month), int(day)
            return datetime(*date, hour, minute, second, micros)
        if found := _DATED.search(dated):
            moment = from_iso("{}T{}:{}:{}.{}{}".format(*found.groups("0")[:5], found[6] or ""))
            return moment if 1970 < moment.year < 2112 else None
    except ValueError:
        return None
    return None
