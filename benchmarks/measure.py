"""What every benchmark needs: a fresh process, its peak memory, spreads and the hardware."""

import multiprocessing
import os
import platform
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    """The result of the call, and the peak resident bytes of the process that made it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak_bytes, function, *arguments).result()


def _with_peak_bytes(function: Callable[..., T], *arguments: Any) -> tuple[T, int]:
    result = function(*arguments)
    # On Linux ru_maxrss survives exec, so it could be the parent's peak.
    if peak_kib := _proc_field("self/status", "VmHWM"):
        return result, int(peak_kib.split()[0]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return result, peak if sys.platform == "darwin" else peak * 1024


class Ran(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def run_command(*command: object) -> Ran:
    """Time a whole process. It starts from a small one, whose peak memory it may inherit."""
    return in_fresh_process(_run_command, list(map(str, command)))[0]


def _run_command(command: list[str]) -> Ran:
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{done.stdout[-2000:]}{done.stderr}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return Ran(seconds, peak if sys.platform == "darwin" else peak * 1024, done.stdout)


def seconds_of(function: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def resident_bytes() -> int:
    return int((_proc_field("self/status", "VmRSS") or "0").split()[0]) * 1024


def cpu_seconds(pid: int) -> float:
    """How much CPU another process has used."""
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def spread(values: Sequence[float], digits: int = 0) -> str:
    """The median, and the range if there were several runs."""
    low, median, high = (f"{pick(values):,.{digits}f}" for pick in (min, statistics.median, max))
    return f"{median} ({low} to {high})" if len(values) > 1 else median


def hardware() -> str:
    processor = _proc_field("cpuinfo", "model name") or platform.processor() or platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    return f"{processor}, {cores} cores, {memory_gb:.0f} GB, {platform.system()}"


def _proc_field(file: str, name: str) -> str | None:
    path = Path("/proc", file)
    match = path.exists() and re.search(rf"^{name}\s*:\s*(.+)$", path.read_text(), re.MULTILINE)
    return match[1] if match else None
