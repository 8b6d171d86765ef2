"""Training saves: which are whole, and why the others are torn."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from fabriclog.projections.query.snapshot import Snapshot
from fabriclog.projections.store.database import sql_file
from fabriclog.replay.cluster.records import EventRows
from fabriclog.replay.cluster.rows import tuples
from fabriclog.replay.cuts.causality import Causality, Evidence, causal_if
from fabriclog.replay.cuts.lookup import Found
from fabriclog.replay.phrases import distinct, some
from fabriclog.schemas.ids import CLOCK_LIMIT, Epoch

_RANKS_SHOWN = 4
_WINDOWS = pa.schema(
    {"number": pa.int64(), "job": pa.string()} | dict.fromkeys(("step", "low", "high"), pa.int64())
)


class Shard(NamedTuple):
    """One rank's part of a save. Its time is in microseconds."""

    event: Found
    rank: int
    ranks: int
    step: int
    time: int | None


class Tear(NamedTuple):
    """Why a save cannot be trusted."""

    reason: str
    evidence: Evidence
    events: tuple[str, ...]
    sources: tuple[str, ...]
    """Who wrote the shards that are out of line."""


@dataclass
class Save:
    """A training checkpoint. A name that is written again is another save."""

    job: str
    name: str
    shards: dict[int, Shard] = field(default_factory=dict)
    tear: Tear | None = None
    is_overwritten: bool = False

    @property
    def step(self) -> int:
        return Counter(shard.step for shard in self.shards.values()).most_common(1)[0][0]

    @property
    def first(self) -> Shard:
        return next(iter(self.shards.values()))

    @property
    def last(self) -> Shard:
        return next(reversed(self.shards.values()))

    @property
    def ranks(self) -> int:
        return max(shard.ranks for shard in self.shards.values())

    @property
    def is_whole(self) -> bool:
        return self.tear is None and len(self.shards) >= self.ranks and not self.is_overwritten


class Saves:
    """The saves of all jobs. `is_recorded` tells whether the cut has every event about jobs."""

    def __init__(
        self,
        snapshot: Snapshot,
        causality: Causality,
        records: EventRows,
        is_recorded: Callable[[], bool],
    ) -> None:
        self._snapshot, self._causality, self._records = snapshot, causality, records
        self._is_recorded = is_recorded

    def read_ahead(self) -> None:
        for name in ("shards", "restarts") if self._has_any else ():
            self._snapshot.ask_ahead(sql_file(name, __package__))

    def of(self, job: str) -> list[Save]:
        """A job's saves, in the order in which they began."""
        return self._by_job.get(job, [])

    @cached_property
    def all(self) -> list[Save]:
        """The saves of all jobs."""
        if not self._has_any:
            return []
        restarts: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for job, clock, event in tuples(self._table("restarts")):
            restarts[job].append((clock, event))
        saves = _group(self._table("shards"), restarts)
        self._find_tears(saves, restarts)
        return saves

    @cached_property
    def _by_job(self) -> dict[str, list[Save]]:
        by_job = defaultdict(list)
        for save in self.all:
            by_job[save.job].append(save)
        return by_job

    @cached_property
    def _has_any(self) -> bool:
        query = "SELECT true FROM store.jobs_events WHERE type = 'job.saved' LIMIT 1"
        return bool(self._snapshot.rows(query))

    def _table(self, name: str, **tables: pa.Table) -> pa.Table:
        return self._snapshot.arrow(sql_file(name, __package__), None, **tables)

    def _find_tears(self, saves: list[Save], restarts: dict[str, list[tuple[int, str]]]) -> None:
        windows, endings = [], []
        for number, save in enumerate(saves):
            turns = restarts[save.job]
            after = bisect_right(turns, save.first.event.clock, key=lambda turn: turn[0])
            ending = turns[after] if after < len(turns) else (CLOCK_LIMIT, None)
            # A whole save can be torn only by what came before its last shard.
            high = save.last.event.clock if len(save.shards) >= save.ranks else ending[0]
            low = turns[after - 1][0] if after else 0
            windows.append(
                dict(zip(_WINDOWS.names, (number, save.job, save.step, low, high), strict=True))
            )
            endings.append(ending[1])
        later = defaultdict(list)
        steps = self._table("later_steps", windows=pa.Table.from_pylist(windows, _WINDOWS))
        for row in steps.to_pylist():
            later[row["number"]].append(row)
        for number, save in enumerate(saves):
            save.tear = (
                _mixed_steps(save)
                or self._overtaken(save, later[number])
                or self._unfinished(save, later[number], endings[number])
            )

    def _overtaken(self, save: Save, later: list[dict[str, Any]]) -> Tear | None:
        steps = [(Found.of(**row["stamp"]), row) for row in later if row["rank"] is not None]
        if not steps:
            return None
        causality, low = self._causality, steps[0][0].clock
        by_epoch = defaultdict(list)
        for event, row in steps:
            by_epoch[event.epoch].append((event, row))
        for shard in save.shards.values():
            past = causality.past(shard.event, low) if shard.event.clock > low else {}
            for event, row in (step for epoch in past for step in by_epoch.get(epoch, ())):
                if row["rank"] != shard.rank and (link := causality.link(event, shard.event, past)):
                    return Tear(
                        f"rank {shard.rank} wrote step {shard.step} after it had heard of rank "
                        f"{row['rank']} at step {row['step']}",
                        link,
                        (event.id, shard.event.id),
                        (shard.event.epoch.source,),
                    )
        return None

    def _unfinished(
        self, save: Save, later: list[dict[str, Any]], ending: str | None
    ) -> Tear | None:
        lacking = save.ranks - len(save.shards)
        first = save.first.event
        moved = next((row for row in later if row["stamp"]["clock"] > first.clock), None)
        proof = moved["stamp"]["event_id"] if moved else ending
        if lacking <= 0 or proof is None or (witness := self._records.get(proof)) is None:
            return None
        base = 1 if 0 not in save.shards and save.ranks in save.shards else 0
        absent = (str(rank) for rank in range(base, base + save.ranks) if rank not in save.shards)
        ranks = ", ".join(islice(absent, min(lacking, _RANKS_SHOWN)))
        ranks += ", ..." if lacking > _RANKS_SHOWN else ""
        is_recorded = self._is_recorded()
        link = self._causality.link(first, witness.found)
        return Tear(
            f"it lacks {lacking:,} of {save.ranks:,} ranks ({ranks}), and the job "
            + ("moved on" if moved else "ended or restarted")
            + ("" if is_recorded else "; the record has gaps that could hide them"),
            causal_if(is_recorded and link == "causal"),
            (first.id, witness.id),
            (),
        )


def _group(shards: pa.Table, restarts: dict[str, list[tuple[int, str]]]) -> list[Save]:
    def attempt(job: str, shard: Shard) -> int:
        return bisect_left(restarts[job], shard.event.clock, key=lambda turn: turn[0])

    saves: list[Save] = []
    named: dict[tuple[str, str], Save] = {}
    for job, name, rank, ranks, step, time, source, epoch, seq, clock, inferred in tuples(shards):
        key = job, name
        shard = Shard(Found(Epoch(source, epoch), seq, clock, inferred), rank, ranks, step, time)
        save = named.get(key)
        if save and (before := save.shards.get(shard.rank)):
            if before.step == shard.step and attempt(job, before) == attempt(job, shard):
                continue
            save.is_overwritten, save = True, None
        if save is None:
            saves.append(save := Save(job, name))
            named[key] = save
        save.shards[shard.rank] = shard
    return saves


def _mixed_steps(save: Save) -> Tear | None:
    step = save.step
    if not (odd := [shard for shard in save.shards.values() if shard.step != step]):
        return None
    usual = next(shard for shard in save.shards.values() if shard.step == step)
    ranks = some((str(shard.rank) for shard in odd), _RANKS_SHOWN)
    return Tear(
        f"rank {ranks} wrote step {odd[0].step}, and {len(save.shards) - len(odd):,} of "
        f"{save.ranks:,} wrote step {step}",
        "causal",
        (usual.event.id, odd[0].event.id),
        distinct(shard.event.epoch.source for shard in odd),
    )
