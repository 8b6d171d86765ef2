"""slurmctld.log: when nodes went out of service and came back, and who preempted whom.

It names no GPUs, so jobs' allocations are left to accounting.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
    draft,
    natural_key,
)
from fabriclog.producers.importers.options import CLUSTER, TZ
from fabriclog.producers.importers.parsers.fields import Row
from fabriclog.producers.importers.parsers.row_times import next_in_order
from fabriclog.producers.importers.slurm.jobs import hosts_of
from fabriclog.producers.importers.slurm.outages import InService, Outage, outage_drafts
from fabriclog.schemas.times import SECOND

NAME = "slurmctld"

# As it writes its own file, or as the journal and rsyslog do with ISO times.
_LINE = re.compile(
    r"\[?(?P<time>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.\d+)?(?P<zone>Z|[+-]\d\d:?\d\d)?"
    r"(?:\]| \S+ slurmctld(?:\[\d+\])?:) +(?:slurmctld: )?(?P<text>.*)"
)
_OWN_WORDS = re.compile(
    r"slurmctld version|_slurm_rpc_|sched(?:/backfill)?: |_job_complete: |update_node: |drain_nodes: "
    r"|Nodes? \S+ (?:not|now) responding|to reclaim resources for|Killing JobId=|Requeuing JobId="
)
_JOB = r"JobId=([0-9_+]+)(?:\(\d+\))?"
_PREEMPTION = re.compile(
    rf"preempted {_JOB} has been (?:killed|requeued) to reclaim resources for {_JOB}"
)
_REASON = re.compile(r"update_node: node (\S+) reason set to: (.*)")
_STATE = re.compile(r"(?:update_node|drain_nodes): node (\S+) state set to (\S+)")
_BACK = re.compile(r"node (\S+) returned to service")
# What the controller does by itself, with the state and the reason that accounting then has.
_FAILURES = tuple(
    (re.compile(pattern), state, reason)
    for pattern, state, reason in (
        (r"Nodes? (\S+) not responding, setting DOWN", "DOWN*", "Not responding"),
        (r"Node (\S+) unexpectedly rebooted", "DOWN", "Node unexpectedly rebooted"),
        (r"node (\S+) not resumed by ResumeTimeout", "DOWN", "ResumeTimeout reached"),
        (r"Setting node (\S+) state to (?:INVAL|DRAIN)\w*(?: with reason: ?(.*))?", "INVAL", ""),
        (r"Setting node (\S+) state to DOWN", "DOWN", ""),
        (r"epilog error on (\S+), draining the node", "DRAIN", "Epilog error"),
        (r"job env setup failure on node (\S+), draining the node", "DRAIN", "Prolog error"),
    )
)
_OUT = re.compile("DOWN|DRAIN|FAIL|INVAL")
_OF_A_NODE = re.compile(r"^error: .*\b[Nn]odes? (?!state)\S*\d|\bdraining\b|\bDOWN\b")
_JOB_LINES = "lines on jobs' starts and ends, which sacct tells in full"


class Preemption(NamedTuple):
    """One job was ended to make room for another."""

    where: str
    time: int
    job: str
    by: str


Told = Outage | InService | Preemption


def recognises(head: list[str]) -> bool:
    lines = [found for line in head if (found := _LINE.match(line.strip()))]
    is_most = 2 * len(lines) > sum(bool(line.strip()) for line in head) - 8
    return is_most and any(_OWN_WORDS.search(found["text"]) for found in lines)


def parse(file: Input) -> Iterator[Told]:
    nodes, time = _Nodes(file), None
    for number, line in enumerate(file.lines, 1):
        if not (found := _LINE.match(line.replace("\N{NO-BREAK SPACE}", " ").strip())):
            if line.strip() and not line.startswith("-- "):
                file.pass_over(number, "a line whose time could not be read was left out", line)
            continue
        file.read += 1
        # Accounting has whole seconds, and these must agree with it.
        row = Row(file, number, {"time": found["time"] + (found["zone"] or "")})
        time, text = next_in_order(row.times("time"), time), found["text"]
        if preempted := _PREEMPTION.search(text):
            yield Preemption(row.where, time, preempted[1], preempted[2])
        elif (told := nodes.read(row, time, text)) is not None:
            yield from told
        elif "JobId=" in text:
            file.leave_unused(_JOB_LINES)
        else:
            file.leave_unused("other lines of Slurm's controller")
            if _OF_A_NODE.search(text) and "not responding" not in text:
                file.warn("a line tells of a node's trouble in words that are not known", number)
    yield from nodes.open.values()


class _Nodes:
    """Follows the states of nodes through the log."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self._reasons: dict[str, tuple[int, str]] = {}
        self.open: dict[tuple[str, bool], Outage] = {}
        """By node, and whether it is down. A node can be drained and down at once."""

    def read(self, row: Row, time: int, text: str) -> list[Told] | None:
        """What a line ends. None if it says nothing of a node's state."""
        if found := _REASON.search(text):
            self._reasons |= dict.fromkeys(self._named(row, found), (time, found[2].strip()))
            return []
        if (found := _STATE.search(text)) and _OUT.search(found[2]):
            self._begin(row, found, time, found[2], "")
            return []
        if found := found or _BACK.search(text):
            return [one for node in self._named(row, found) for one in self._end(node, time, found)]
        for pattern, state, reason in _FAILURES:
            if found := pattern.search(text):
                self._begin(row, found, time, state, found[2] if found.lastindex == 2 else reason)
                return []
        return None

    def _named(self, row: Row, found: re.Match[str]) -> tuple[str, ...]:
        nodes = row.read("nodes", hosts_of, found[1])
        self._file.count_hosts(len(nodes))
        return nodes

    def _begin(self, row: Row, found: re.Match[str], time: int, state: str, reason: str) -> None:
        for node in self._named(row, found):
            then, given = self._reasons.pop(node, (0, ""))
            why = reason or (given if time - then <= 2 * SECOND else "")
            outage = Outage(
                row.where, node, time, None, state, why, "", self._file.options.cluster, NAME
            )
            self.open.setdefault((node, "DOWN" in state), outage)

    def _end(self, node: str, time: int, found: re.Match[str]) -> Iterator[Told]:
        """A node that answers again is no longer down, and stays drained."""
        is_resumed = found.re is _STATE
        for is_down in (True, False) if is_resumed else (True,):
            if outage := self.open.pop((node, is_down), None):
                yield outage._replace(end=time)
        if is_resumed:
            yield InService(node, time)


def relate(files: list[ParsedFile[Told]], context: ImportContext) -> Iterator[Draft]:
    yield from outage_drafts(files, context)
    for one in (one for file in files for one in file.records if isinstance(one, Preemption)):
        yield draft(
            one.where,
            "operator.acted",
            one.time,
            natural_key(NAME, "preempted", one.job, one.time),
            action="preempt",
            actor=NAME,
            message=f"job {one.job} was preempted to make room for job {one.by}",
            attrs={"job": one.job, "by": one.by},
        )


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, CLUSTER), has_stray_bytes=True)
