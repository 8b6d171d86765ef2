"""`collect slurm`: asks sacct and sacctmgr for all that was under way since they last answered."""

from collections.abc import Sequence
from datetime import UTC
from typing import Any, NamedTuple

from fabriclog.producers.collectors.poll_loop import keep_trying
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.programs import output_of
from fabriclog.producers.collectors.session import Recording, Unreachable
from fabriclog.producers.collectors.settings import positive_seconds
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    ParsedFile,
)
from fabriclog.producers.importers.options import Time, read_options
from fabriclog.producers.importers.slurm import sacct, sacctmgr
from fabriclog.producers.importers.stamps import in_order
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.times import to_datetime

# slurmdbd hears of things late, and its clock may not be ours.
_OVERLAP_MICROS = 3600 * 10**6
_SINCE = ImportOption("since", "Where the first run begins.", is_time=True)
_ENVIRONMENT = {"TZ": "UTC", "SLURM_TIME_FORMAT": "standard", "SLURM_BITSTR_LEN": "0"}
_JOB_COLUMNS = (
    "Cluster,JobID,User,Account,Partition,State,ExitCode,Submit,Eligible,Start,End,NodeList,"
    "AllocTRES,ReqTRES,JobName"
)
_EVENT_COLUMNS = "Cluster,NodeName,Start,End,State,User,Reason"

_Answer = tuple[Format[Any], list[Draft]]


class _Table(NamedTuple):
    """Slurm's jobs or its node events: how far they were read, and whether they can be."""

    position: StreamPosition
    stream: Stream

    def cannot_see(self, why: InvalidInput, *, is_optional: bool = False) -> None:
        self.stream.cannot_see(why, since=self.position.get("from"), is_optional=is_optional)


class Slurm:
    """Collects Slurm's jobs and node events.

    `since` is where the first run begins. Later runs go on from the last one.
    """

    kind = source = "slurm"

    def __init__(
        self, *, cluster: str | None = None, since: Time | None = None, interval: float = 60
    ) -> None:
        self._options = read_options(tz=UTC, cluster=cluster)
        self._since = read_options([_SINCE], since=since).since
        self._interval = positive_seconds("--interval", interval)

    def follow(self, recording: Recording) -> None:
        jobs = self._table(recording, "jobs", "sacct", ("allocations",))
        nodes = self._table(recording, "nodes", "sacctmgr", ("faults",))

        def poll() -> None:
            asked_at = now_micros()
            ask_jobs, ask_nodes = self._sacct(jobs.position), self._sacctmgr(nodes.position)
            try:
                answers = [(jobs, self._ask(recording, sacct.FORMAT, ask_jobs))]
            except InvalidInput as error:
                jobs.cannot_see(error)
                if nodes.stream.last_seen:
                    nodes.cannot_see(error)
                raise
            # The nodes are asked last, so that their answer has the fault behind each job's end.
            try:
                answers.append((nodes, self._ask(recording, sacctmgr.FORMAT, ask_nodes)))
            except InvalidInput as error:
                # A machine with no sacctmgr at all does not try to see the nodes.
                nodes.cannot_see(error, is_optional=not isinstance(error, Unreachable))
                recording.warn(f"node events are not recorded: {error}")
            _record(recording, answers, asked_at)

        keep_trying(recording, poll, self._interval)

    def _table(
        self, recording: Recording, rows: str, program: str, topics: tuple[str, ...]
    ) -> _Table:
        cluster = self._options.cluster
        position = recording.position(f"{cluster or 'Slurm'}'s {rows}")
        name = f"{program} for {cluster}" if cluster else program
        return _Table(position, recording.stream(name, topics, interval=self._interval))

    def _sacct(self, position: StreamPosition) -> list[str]:
        command = ["sacct", "--allusers", "--allocations", "--duplicates", "--parsable2"]
        command += ["--noconvert", f"--format={_JOB_COLUMNS}"]
        command += ["-E", "now", "-S", self._start(position)]
        return command + (["-M", self._options.cluster] if self._options.cluster else [])

    def _sacctmgr(self, position: StreamPosition) -> list[str]:
        command = ["sacctmgr", "-P", "show", "event", "Event=Node"]
        command += [f"Start={self._start(position)}"]
        command += [f"Clusters={self._options.cluster}"] if self._options.cluster else []
        return [*command, f"format={_EVENT_COLUMNS}"]

    def _start(self, position: StreamPosition) -> str:
        first = now_micros() - _OVERLAP_MICROS if self._since is None else self._since
        return f"{to_datetime(position.setdefault('from', first)):%Y-%m-%dT%H:%M:%S}"

    def _ask(self, recording: Recording, format: Format[Any], command: Sequence[str]) -> _Answer:
        file = Input(command[0], output_of(command, recording, _ENVIRONMENT), self._options)
        context = ImportContext(self._options)
        try:
            drafts = list(format.relate([ParsedFile(file.name, list(format.parse(file)))], context))
        except InvalidInput as error:
            raise Unreachable(str(error)) from None
        recording.take_in(file)
        for warning in context.warnings:
            recording.warn(warning)
        return format, drafts


def _record(recording: Recording, answers: list[tuple[_Table, _Answer]], asked_at: int) -> None:
    """Records what is new in one poll's answers, merged by time as an import would."""
    known: set[str] = set()
    stream_of: dict[str, Stream] = {}
    for (position, stream), (_, drafts) in answers:
        facts = {one.fact for one in drafts}
        stream_of |= dict.fromkeys(facts, stream)
        # What has left the window never comes back into it, so only this answer is remembered.
        for fact in position.keys() - {"from", *facts}:
            del position[fact]
        known |= facts & position.keys()
        position.update(dict.fromkeys(facts - position.keys(), True))
        position["from"] = max(position["from"], asked_at - _OVERLAP_MICROS)
    for one in in_order(answer for _, answer in answers):
        if one.fact in known:
            recording.counts.already_had += 1
        else:
            # Each step of a job or a fault cites the one before, which keeps them in order.
            recording.add_read(stream_of[one.fact], [one], is_ordered=False)
    for table, _ in answers:
        table.stream.sees(caught_up=True)
