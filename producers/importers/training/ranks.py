"""Works out which rank printed a line, and on which host and GPU each rank ran."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import PurePath
from typing import TypeVar

from fabriclog.producers.importers.training.meanings import Role
from fabriclog.producers.importers.training.output_reader import Line
from fabriclog.producers.importers.training.prefixes import Origin
from fabriclog.schemas.hardware_names import host_aliases, host_name

Key = TypeVar("Key")
Value = TypeVar("Value")

_WORLD_MAX = 1 << 20
# torchrun names its log folder after the run's id and eight random characters.
_RUN_FOLDER = re.compile(r".*_[a-z0-9_]{8}")


class Ranks:
    """The ranks of one attempt.

    `processes` are those whose own output is at hand, and `folders` the launchers with per-rank logs.
    """

    def __init__(
        self,
        lines: Sequence[Line],
        processes: Collection[Origin],
        folders: Collection[str],
        dumped: Collection[int],
    ) -> None:
        self._lines, self._folders = lines, folders
        self._origins = origins = {*processes, *(line.origin for line in lines)}
        sizes = (int(line.facts["size"]) for line in lines if "size" in line.facts)
        numbers = (*dumped, *(one.rank for one in origins if one.rank is not None))
        self.world = max([*(s for s in sizes if s <= _WORLD_MAX), *(n + 1 for n in numbers), 0])
        """How many ranks there are at least."""

        self._joins = self._widest_communicator()
        self._by_process = self._ranks_of_processes()
        self._worker_counts = [
            1 + max((one.worker[axis] for one in origins if one.worker), default=0)
            for axis in range(3)
        ]
        self.has_launcher = any(one.local is not None for one in origins)
        self._tasks_are_ranks = not self.has_launcher and self._may_tasks_be_ranks()
        self._bases: dict[str, int] = {}
        self._find_bases()
        known = {one: rank for one in origins if (rank := self.of(one)) is not None}
        self.printed = {known[one] for one in processes if one in known}
        """The ranks whose own output is at hand."""

        self.seen = {*known.values(), *dumped}
        self.world = max(self.world, max(self.seen, default=-1) + 1, self._started_by_launchers())
        self.local = {rank: one.local for one, rank in known.items() if one.local is not None}
        self.hosts = self._find_hosts(known)
        self.machines = {
            r: o.launcher for o, r in known.items() if o.launcher in folders
        } | self.hosts
        """What tells machines apart, also where their names are unknown."""

        self.gpus = {
            rank: _pci_address(line.facts["bus"])
            for line in lines
            if line.code == "communicator" and (rank := self.of(line.origin)) is not None
        }

    def of(self, origin: Origin) -> int | None:
        if origin.rank is not None:
            return origin.rank
        if origin.worker:
            (data, stage, tensor), (_, stages, tensors) = origin.worker, self._worker_counts
            return (data * stages + stage) * tensors + tensor
        for place in (origin.host and _short(origin.host), origin.launcher):
            if (rank := self._by_process.get((place, origin.pid))) is not None:
                return rank
        if origin.local is not None and origin.launcher in self._bases:
            return self._bases[origin.launcher] + origin.local
        return origin.task if self._tasks_are_ranks else None

    def host_at(self, address: str) -> str | None:
        """The host that told NCCL of this address as its own."""
        own = (line for line in self._lines if line.facts.get("address") == address)
        return next((_short(line.origin.host) for line in own if line.origin.host), None)

    def host_of(self, line: Line) -> str | None:
        if line.rank in self.hosts:
            return self.hosts[line.rank]
        return _short(line.origin.host) if line.origin.host else None

    def _may_tasks_be_ranks(self) -> bool:
        """A task of srun or mpirun is often a whole host. Nothing may speak for that."""
        hosts = {int(x.facts["member"]): _short(x.origin.host or "") for x in self._joins}
        return not any(line.code == "job_exit" for line in self._lines) and all(
            one.rank in (None, one.task)
            and (one.host is None or hosts.get(one.task) in (None, _short(one.host)))
            for one in self._origins
            if one.task is not None
        )

    def _widest_communicator(self) -> list[Line]:
        """NCCL counts ranks within a communicator, so only one of the whole world gives global ones."""
        joins = (line for line in self._lines if line.code == "communicator")
        joins_of_all = [line for line in joins if int(line.facts["size"]) == self.world]
        processes = {(line.origin.host, line.origin.pid) for line in joins_of_all}
        return joins_of_all if len(processes) <= self.world else []

    def _ranks_of_processes(self) -> dict[tuple[str | None, int | None], int]:
        named = [(one, one.rank) for one in self._origins if one.rank is not None]
        named += ((line.origin, int(line.facts["member"])) for line in self._joins)
        # Containers on different hosts give out the same pids.
        return _unambiguous(
            ((place, one.pid), rank)
            for one, rank in named
            if one.pid is not None
            for place in (one.launcher, *([_short(one.host)] if one.host else []))
        )

    def _find_bases(self) -> None:
        """The global rank of each launcher's local rank 0."""
        sizes: dict[str, int] = defaultdict(int)
        pairs = []
        for one in self._origins:
            if one.local is not None:
                sizes[one.launcher] = max(sizes[one.launcher], one.local + 1)
                if (rank := self.of(one)) is not None:
                    pairs.append((one, rank - one.local))
        on_host = _unambiguous((_short(one.host), base) for one, base in pairs if one.host)
        bases = _unambiguous((one.launcher, base) for one, base in pairs)
        shared = {one.launcher for one, _ in pairs} - bases.keys() | self._with_several_agents()
        for folder in self._folders:
            if (name := _short(PurePath(folder).name)) in on_host:
                bases.setdefault(folder, on_host[name])
        # A launcher's folder and its console tell of the same ranks.
        for launchers in (sizes.keys() & self._folders, sizes.keys() - self._folders):
            unknown, size = (
                launchers - bases.keys(),
                max(map(sizes.__getitem__, launchers), default=1),
            )
            if len(unknown) == 1 and len(launchers) * size >= self.world:
                taken = {bases[one] for one in launchers - unknown}
                bases[unknown.pop()] = next(n for n in range(0, _WORLD_MAX, size) if n not in taken)
        self._bases = {one: base for one, base in bases.items() if one not in shared and base >= 0}

    def _with_several_agents(self) -> set[str]:
        """The consoles into which several launchers wrote without labels."""
        agents = {(x.origin.launcher, x.facts["agent"]) for x in self._lines if "agent" in x.facts}
        return {one for one, count in Counter(one for one, _ in agents).items() if count > 1}

    def _started_by_launchers(self) -> int:
        ended = (x for x in self._lines if x.code == "first_exit" or x.role == Role.STOPPED)
        pids = {(line.origin.launcher, line.origin.pid) for line in ended}
        return max(Counter(launcher for launcher, _ in pids).values(), default=0)

    def _find_hosts(self, known: dict[Origin, int]) -> dict[int, str]:
        hosts = {rank: _short(one.host) for one, rank in known.items() if one.host}
        names = {folder: PurePath(folder).name for folder in self._folders}
        are_hosts = len(names) > 1 and not any(map(_RUN_FOLDER.fullmatch, names.values()))
        if are_hosts or not {*map(_short, names.values())}.isdisjoint(hosts.values()):
            by_folder = ((r, names[o.launcher]) for o, r in known.items() if o.launcher in names)
            hosts = {rank: _short(name) for rank, name in by_folder if name} | hosts
        # A launcher's ranks follow each other, and share its host.
        first_ranks = {rank: rank - local for rank, local in self.local.items()}
        of_first = {first_ranks[rank]: host for rank, host in hosts.items() if rank in first_ranks}
        return {r: of_first[first] for r, first in first_ranks.items() if first in of_first} | hosts


def _unambiguous(pairs: Iterable[tuple[Key, Value]]) -> dict[Key, Value]:
    """The keys that come with only one value."""
    values: dict[Key, set[Value]] = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}


def _short(host: str) -> str:
    """torchrun prints a host's full name, and NCCL and Slurm its short one."""
    return next(iter(host_aliases(host)), host_name(host))


def _pci_address(bus_id: str) -> str:
    """NCCL prints the address's digits with nothing between them, and no zeros before."""
    digits = bus_id.zfill(9)
    return f"{digits[:-5]}:{digits[-5:-3]}:{digits[-3:-1]}"
