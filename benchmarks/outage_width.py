"""How the post-mortems grow with an outage's width: one job on all hosts, and a fifth failing."""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from measure import hardware, run_command, spread

import fabriclog

WIDTHS = (1250, 2500, 5000)
# Time may grow this much faster than the hosts, and still count as linear.
TARGET_EXCESS = 1.25

_JOB = "train"
_HOSTS_PER_LEAF, _SPINES, _GPUS_PER_HOST = 32, 4, 8
_ONE_FAILS_IN = 5

Timing = dict[str, list[float]]


def record_outage(home: Path, width: int) -> list[str]:
    """Records the cluster, its job and the outage. Gives the hosts that failed."""
    hosts = [f"gpu{number:05}" for number in range(width)]
    leaf_of = {host: f"leaf{number // _HOSTS_PER_LEAF:03}" for number, host in enumerate(hosts)}
    leaves, spines = list(dict.fromkeys(leaf_of.values())), [f"spine{n}" for n in range(_SPINES)]
    failed, gpu_milli = hosts[::_ONE_FAILS_IN], 1000 * _GPUS_PER_HOST
    with fabriclog.producer("cluster", home=home) as events:
        for switch in leaves + spines:
            events.resource_declared(switch, "switch")
        for host in hosts:
            events.resource_declared(host, "node", gpu_milli=gpu_milli)
        for lower, upper in (*leaf_of.items(), *product(leaves, spines)):
            events.link_declared(f"{lower}~{upper}", lower, upper, medium="infiniband")
        claims = [{"resource": host, "gpu_milli": gpu_milli} for host in hosts]
        events.allocation_granted(_JOB, claims, job=_JOB)
        for host in failed:
            events.fault_raised(f"{host}/down", host, kind="down", severity="fatal")
        events.allocation_released(_JOB, reason="NODE_FAIL")
    # The commands are timed on a home that is up to date.
    with fabriclog.open(home) as recorder:
        recorder.project()
    return failed


def time_commands(scratch: Path, width: int, runs: int) -> Timing:
    """Gives the seconds of each command's runs, as whole processes."""
    home = scratch / str(width)
    failed = record_outage(home, width)
    fabriclog_at_home = (sys.executable, "-m", "fabriclog", "--home", home)
    seconds: Timing = {}
    for run in range(runs):
        for name, *arguments in (
            ("why", _JOB, "--format", "json"),
            ("incidents", "--format", "json"),
            ("export html", "--output", scratch / f"page-{width}-{run}.html"),
        ):
            ran = run_command(*fabriclog_at_home, *name.split(), *arguments)
            if name == "why":
                _check_cause(json.loads(ran.output)["causes"], failed)
            seconds.setdefault(name, []).append(ran.seconds)
    return seconds


def _check_cause(causes: list[dict[str, Any]], failed: list[str]) -> None:
    """Stops at a wrong answer, whose speed is of no interest."""
    named = causes[0]["resource"] if causes else "no cause"
    if named not in failed:
        sys.exit(f"`why` named {named}, and not one of the hosts that failed")


def too_slow(widths: Sequence[int], timings: Sequence[Timing]) -> list[str]:
    """Gives the commands whose time grew faster than the target allows."""
    return [name for name in timings[0] if _growth(timings, name) > _target(widths)]


def table(widths: Sequence[int], timings: Sequence[Timing]) -> Iterator[str]:
    yield f"| Command | {' | '.join(f'{width:,} hosts' for width in widths)} | Growth | Target |"
    yield "|---" * (len(widths) + 3) + "|"
    for name in timings[0]:
        cells = " | ".join(f"{spread(timing[name], 1)} s" for timing in timings)
        verdict = "**missed**" if name in too_slow(widths, timings) else "met"
        growth, target = _growth(timings, name), _target(widths)
        yield f"| `{name}` | {cells} | {growth:.1f} x | {target:.1f} x: {verdict} |"


def _growth(timings: Sequence[Timing], name: str) -> float:
    return statistics.median(timings[-1][name]) / statistics.median(timings[0][name])


def _target(widths: Sequence[int]) -> float:
    return TARGET_EXCESS * widths[-1] / widths[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--hosts", type=_count, nargs="+", default=WIDTHS, metavar="N", help="default: %(default)s")
    add("--runs", type=_count, default=3, help="for each median and range (%(default)s)")
    options = parser.parse_args()
    widths = sorted(set(options.hosts))
    if len(widths) < 2:
        parser.error("--hosts needs two sizes or more, to show growth")
    print(hardware(), end="\n\n", flush=True)
    with tempfile.TemporaryDirectory(prefix="fabriclog-bench-") as scratch:
        timings = [time_commands(Path(scratch), width, options.runs) for width in widths]
    print(*table(widths, timings), sep="\n")
    sys.exit(1 if too_slow(widths, timings) else 0)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


if __name__ == "__main__":
    main()
