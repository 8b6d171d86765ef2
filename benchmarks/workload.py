"""A seeded workload of a serving cluster, made with numpy and Arrow a round at a time.

Nine events in ten are KV events. A shorter workload with the same settings is a prefix, in replay
order, of a longer one. Within a round the events arrive source by source, as producers flush
them, so the log is not in replay order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from fabriclog.log.protocol import Batch, Log, to_batches
from fabriclog.schemas.model import FIRST_ROUND, ROUND_BITS
from fabriclog.schemas.tables import arrow_schema, default_column

Ints = npt.NDArray[np.int64]
Columns = dict[str, Any]
Round = dict[str, pa.Table]
"""The events of one round, by topic."""

ROUND_EVENTS = 10_000
NODES = 512
GPUS_PER_NODE = 8
NODES_PER_RACK = 16

# The state that every peer must reach.
VIEW_COLUMNS = {
    "resources": "resource, kind, parent, gpu_milli",
    "links": "resource, from_resource, to_resource, medium",
    "allocations": "allocation, job, tenant, resource, gpu_milli",
    "faults": "fault, resource, code",
    "kv_blocks": "holder, tier, block, copies, version, bytes",
}

_TOPIC_SHARES = {"kv": 0.9, "allocations": 0.03, "faults": 0.002, "metrics": 0.043, "jobs": 0.025}
_ALLOCATIONS_HELD = 400
_FAULTS_OPEN = 20
_ROUNDS_PER_CLEAR = 5
_START_MICROS = 1_773_273_600_000_000
_MICROS_PER_EVENT = 10
ROUND_SECONDS = ROUND_EVENTS * _MICROS_PER_EVENT / 1e6


class _Role(IntEnum):
    """The sources with one job each. All the others are workers, each with a KV cache."""

    INVENTORY = 0
    QUEUE = 1
    SCHEDULER = 2
    REAPER = 3
    HEALTH = 4


_WRITE, _REWRITE, _EVICT, _READ, _CLEAR = range(5)
_KV_SHARES = (0.45, 0.10, 0.18, 0.27)
_KV_TYPES = ("kv.written", "kv.written", "kv.evicted", "kv.read", "kv.cleared")


@dataclass(frozen=True)
class Workload:
    events: int = 5_000_000
    blocks_per_event: int = 1
    sources: int = 1000
    seed: int = 1

    def rounds(self) -> Iterator[Round]:
        generator = _Generator(self)
        last = pc.field("clock") <= self.last_clock
        for number in range(-(-self.events // ROUND_EVENTS)):
            yield {topic: table.filter(last) for topic, table in generator.round(number).items()}

    def append_to(self, log: Log) -> None:
        for tables in self.rounds():
            log.append(batches_of(log, tables))

    def in_replay_order(self) -> Iterator[pa.Table]:
        """Each round as one table, with the columns of all topics."""
        for tables in self.rounds():
            yield pa.concat_tables(tables.values(), promote_options="default").sort_by("clock")

    @property
    def blocks(self) -> float:
        """About how many the events name."""
        return self.events * _TOPIC_SHARES["kv"] * self.blocks_per_event

    def __str__(self) -> str:
        count = f"{self.events / 1e6:g}M" if self.events >= 1e6 else f"{self.events / 1e3:g}k"
        return f"{count} x {self.blocks_per_event}"

    @property
    def last_clock(self) -> int:
        """The cut at this clock in any longer workload is this workload."""
        number, position = divmod(self.events - 1, ROUND_EVENTS)
        return _first_clock(number) + position


def batches_of(log: Log, tables: Round) -> list[Batch]:
    return [each for topic, rows in tables.items() for each in to_batches(log.codec, topic, rows)]


class _Generator:
    def __init__(self, workload: Workload) -> None:
        count = workload.sources
        self._rng = np.random.default_rng(workload.seed)
        self._blocks_per_event = workload.blocks_per_event
        workers = [f"worker-{number}" for number in range(count - len(_Role))]
        self._names = pa.array([role.name.lower() for role in _Role] + workers)
        self._epochs = self._rng.integers(1, 2**53, count)
        self._seqs = np.zeros(count, np.int64)
        self._last_on_topic = {topic: self._seqs.copy() for topic in ("topology", *_TOPIC_SHARES)}
        self._made = dict.fromkeys(_TOPIC_SHARES, 0)
        # A cache evicts its oldest write first, so two counters say what it holds.
        self._written, self._evicted = self._seqs.copy(), self._seqs.copy()

    def round(self, number: int) -> Round:
        topics = self._rng.choice(
            list(_TOPIC_SHARES), ROUND_EVENTS, p=list(_TOPIC_SHARES.values())
        ).astype(object)
        sources = self._rng.integers(len(_Role), len(self._names), ROUND_EVENTS)
        bodies = {}
        if number == 0:
            bodies["topology"] = _cluster()
            topics[: len(bodies["topology"]["type"])] = "topology"
        rows = {topic: np.flatnonzero(topics == topic) for topic in self._last_on_topic}
        sources[rows["topology"]] = _Role.INVENTORY
        sources[rows["faults"]] = _Role.HEALTH
        sources[rows["allocations"]], bodies["allocations"] = self._allocations(
            self._serials("allocations", rows)
        )
        bodies["faults"] = self._faults(self._serials("faults", rows))
        bodies["metrics"] = self._metrics(len(rows["metrics"]))
        bodies["jobs"] = self._jobs(self._serials("jobs", rows))
        bodies["kv"] = self._kv(sources[rows["kv"]], number)

        seqs = self._seqs[sources] + _count_so_far(sources, np.ones(ROUND_EVENTS, bool))
        np.maximum.at(self._seqs, sources, seqs)
        return {
            topic: self._stamp(topic, body, number, rows[topic], sources, seqs)
            for topic, body in bodies.items()
        }

    def _serials(self, topic: str, rows: dict[str, Ints]) -> Ints:
        first = self._made[topic]
        self._made[topic] += len(rows[topic])
        return np.arange(first, self._made[topic])

    def _stamp(
        self, topic: str, body: Columns, number: int, rows: Ints, sources: Ints, seqs: Ints
    ) -> pa.Table:
        arrival = np.argsort(sources[rows], kind="stable")
        rows = rows[arrival]
        sources, seqs = sources[rows], seqs[rows]
        last = self._last_on_topic[topic]
        previous = np.where(np.diff(sources, prepend=-1) == 0, np.roll(seqs, 1), last[sources])
        np.maximum.at(last, sources, seqs)
        columns = {name: pa.array(column).take(arrival) for name, column in body.items()} | {
            "source": self._names.take(sources),
            "epoch": self._epochs[sources],
            "seq": seqs,
            "clock": _first_clock(number) + rows,
            "prev": previous,
            "time": _START_MICROS + (number * ROUND_EVENTS + rows) * _MICROS_PER_EVENT,
        }
        arrays = [
            pa.array(columns[field.name]).cast(field.type)
            if field.name in columns
            else default_column(field, len(rows))
            for field in arrow_schema(topic)
        ]
        return pa.Table.from_arrays(arrays, schema=arrow_schema(topic))

    def _kv(self, holders: Ints, number: int) -> Columns:
        count = len(holders)
        actions = self._rng.choice(len(_KV_SHARES), count, p=_KV_SHARES)
        clears = number % _ROUNDS_PER_CLEAR == 2
        if clears:
            actions[-1] = _CLEAR
        # All but a first write use a block of an earlier round, and write one if none is left.
        evictions = _count_so_far(holders, actions == _EVICT)
        oldest = self._evicted[holders] + evictions - (actions == _EVICT)
        held = self._written[holders] - oldest
        actions[(held <= 0) & (actions != _CLEAR)] = _WRITE
        ordinals = np.select(
            [actions == _WRITE, actions == _EVICT],
            [self._written[holders] + _count_so_far(holders, actions == _WRITE) - 1, oldest],
            oldest + (self._rng.random(count) * held).astype(np.int64),
        )
        np.add.at(self._written, holders, actions == _WRITE)
        np.add.at(self._evicted, holders, actions == _EVICT)
        if clears:
            self._evicted[holders[-1]] = self._written[holders[-1]]

        writes, reads, named = actions <= _REWRITE, actions == _READ, actions != _CLEAR
        width = self._blocks_per_event
        # Holders share contents four by four, as replicas of a model share prefixes.
        contents = ((holders // 4 << 40) + ordinals * width)[named, None] + np.arange(width)
        tokens = self._rng.integers(1, 512, count) * 16
        return {
            "type": pa.array(_KV_TYPES).take(actions),
            "holder": self._names.take(holders),
            "blocks": _lists(pa.array(_scatter(contents.ravel())), named * width, named),
            "tier": _only(named, pa.array(["gpu", "cpu"]).take(ordinals % 5 // 4)),
            "version": _only(writes & (holders % 4 == 0), np.full(count, number)),
            "bytes": _only(writes, np.full(count, 2 << 20)),
            "request": _only(reads, _join("req-", number * ROUND_EVENTS + np.arange(count))),
            "tokens": _only(reads, tokens),
            "hit_tokens": _only(reads, (tokens * self._rng.random(count)).astype(np.int64)),
        }

    def _allocations(self, serials: Ints) -> tuple[Ints, Columns]:
        """Request, grant and release in turn. Releases start once the cluster is busy."""
        later = serials - 2 * _ALLOCATIONS_HELD
        phases = np.where(later < 0, serials % 2, later % 3)
        releases = phases == 2
        numbers = np.where(later < 0, serials // 2, later // 3 + _ALLOCATIONS_HELD * ~releases)
        sources = _Role.QUEUE + phases
        sizes = np.where(phases == 1, 1 << numbers % 4, 0)
        owners = np.repeat(np.arange(len(serials)), sizes)
        slots = np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]
        gpus = _gpu_names(numbers[owners] % NODES * GPUS_PER_NODE + slots)
        claims = pa.StructArray.from_arrays(
            [gpus, pa.array(np.full(len(owners), 1000))], ["resource", "gpu_milli"]
        )
        types = ["allocation.requested", "allocation.granted", "allocation.released"]
        return sources, {
            "type": pa.array(types).take(phases),
            "causes": self._causes(phases > 0, sources - 1, numbers + 1),
            "allocation": _join("alloc-", numbers),
            "job": _only(phases == 0, _join("job-", numbers // 4)),
            "tenant": _only(phases == 0, _join("tenant-", numbers // 4 % 30)),
            "claims": _lists(claims, sizes, phases == 1),
        }

    def _faults(self, serials: Ints) -> Columns:
        later = serials - _FAULTS_OPEN
        raises = (later < 0) | (later % 2 == 0)
        numbers = np.where(later < 0, serials, later // 2 + _FAULTS_OPEN * raises)
        raised_at = np.maximum(numbers, 2 * numbers - _FAULTS_OPEN) + 1
        gpus = self._rng.integers(0, NODES * GPUS_PER_NODE, len(serials))
        return {
            "type": np.where(raises, "fault.raised", "fault.cleared"),
            "causes": self._causes(~raises, np.full(len(serials), _Role.HEALTH), raised_at),
            "fault": _join("fault-", numbers),
            "resource": _only(raises, _gpu_names(gpus)),
            "code": _only(raises, self._rng.choice(["48", "74", "79"], len(serials))),
        }

    def _metrics(self, count: int) -> Columns:
        return {
            "type": np.full(count, "metric.sampled"),
            "resource": _join("link-", self._rng.integers(0, NODES, count)),
            "name": self._rng.choice(["latency_us", "throughput_gbps"], count),
            "value": self._rng.lognormal(3, 0.5, count),
        }

    def _jobs(self, serials: Ints) -> Columns:
        return {
            "type": np.full(len(serials), "job.progressed"),
            "job": _join("job-", serials // 10),
            "rank": serials % 2,
            "step": serials % 10 // 2,
        }

    def _causes(self, has_one: npt.NDArray[np.bool_], sources: Ints, seqs: Ints) -> pa.Array:
        ids = _join(self._names.take(sources), "/", self._epochs[sources], "#", seqs)
        return _lists(ids.filter(has_one), has_one.astype(np.int64), np.ones(len(seqs), bool))


def _cluster() -> Columns:
    nodes, gpus = np.arange(NODES), np.arange(NODES * GPUS_PER_NODE)
    racks = _join("rack-", nodes // NODES_PER_RACK)
    declared = {"type": "resource.declared"}
    parts: list[Columns] = [
        declared | {"resource": pc.unique(racks), "kind": "rack"},
        declared | {"resource": _join("node-", nodes), "kind": "node", "parent": racks},
        declared
        | {"resource": _gpu_names(gpus), "kind": "gpu", "gpu_milli": 1000}
        | {"parent": _join("node-", gpus // GPUS_PER_NODE)},
        {"type": "link.declared", "resource": _join("link-", nodes), "medium": "infiniband"}
        | {"from": _join("node-", nodes), "to": racks},
    ]
    tables = [
        pa.table(
            {
                name: value if isinstance(value, pa.Array) else [value] * len(part["resource"])
                for name, value in part.items()
            }
        )
        for part in parts
    ]
    table = pa.concat_tables(tables, promote_options="default")
    return {name: table[name].combine_chunks() for name in table.column_names}


def _first_clock(round_number: int) -> int:
    return ((FIRST_ROUND + round_number) << ROUND_BITS) + 1


def _count_so_far(groups: Ints, counted: npt.NDArray[np.bool_]) -> Ints:
    """For each row, how many counted rows its group has up to and including it."""
    order = np.argsort(groups, kind="stable")
    totals = np.cumsum(counted[order])
    starts = np.searchsorted(groups[order], groups[order])
    counts = np.empty(len(groups), np.int64)
    counts[order] = totals - (totals - counted[order])[starts]
    return counts


def _scatter(numbers: Ints) -> Ints:
    """One to one, and as incompressible as real hashes: SplitMix64's finaliser."""
    bits = numbers.view(np.uint64)
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    return (bits ^ bits >> 31).view(np.int64)


def _gpu_names(gpus: Ints) -> pa.Array:
    return _join("node-", gpus // GPUS_PER_NODE, "/gpu", gpus % GPUS_PER_NODE)


def _join(*parts: Any) -> pa.Array:
    texts = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    return pc.binary_join_element_wise(*texts, "")


def _only(given: npt.NDArray[np.bool_], values: Any) -> pa.Array:
    return pc.if_else(given, values, None)


def _lists(items: pa.Array, lengths: Ints, given: npt.NDArray[np.bool_]) -> pa.Array:
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, items, mask=pa.array(~given))
