"""Twenty minutes of a cluster's ordinary life, into which a scenario brings its trouble."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from fabriclog.producers.simulator.rack.gauges import Gauges
from fabriclog.producers.simulator.rack.hardware import GPUS_PER_NODE, POOLS, STORAGE, Hardware
from fabriclog.producers.simulator.rack.scheduler import Scheduler
from fabriclog.producers.simulator.rack.serving_job import EVENTS_PER_REQUEST, Serving
from fabriclog.producers.simulator.rack.sources import Recording
from fabriclog.producers.simulator.rack.training_job import SAVE_TICKS, TICK_SECONDS, Training
from fabriclog.schemas.ids import EventId

TICKS = 120
_SAMPLE_TICKS, _RESIZE_TICKS = 3, 12
_ELECTION_TICK = 30
_DELIVERY_EVENTS, _DELIVERY_TICKS = 250_000, 40
_POOL_SHARES = (0.2, 0.45)


class World:
    """A simulated cluster at work, which a scenario moves on a tick at a time."""

    def __init__(
        self, seed: int, epoch: int, nodes: int, events: int, trainers: int | None
    ) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.machines = Hardware(nodes)
        self.recording = recording = Recording(self.machines.sources, epoch, rng)
        self.scheduler = Scheduler(recording)
        self.tick = 0
        self._events = events

        trainers = trainers or 3 * nodes // 8
        unit = (nodes - trainers) // 5
        shares = np.split(rng.permutation(nodes), np.cumsum([trainers, unit, 2 * unit, unit]))
        large, small, chat, embed, self.spares = (sorted(share.tolist()) for share in shares)
        self.trainings = [Training(recording, "train-70b"), Training(recording, "finetune-8b")]
        self.servings = [
            Serving(recording, rng, "chat", POOLS[2], chat),
            Serving(recording, rng, "embed", POOLS[3], embed),
        ]
        self.gauges = Gauges(recording, rng, self.machines, large + small)
        self._placed = [large, small], [chat, embed]

    def run(self, script: Iterator[int]) -> Iterator[dict[str, pa.Table]]:
        """The script yields how many ticks to let pass. It acts while new KV is not yet flushed."""
        recording = self.recording
        self._begin()
        acts_at = 0
        for self.tick in range(TICKS):
            recording.wait_until((self.tick + 1) * TICK_SECONDS)
            recording.emit(self.scheduler.leader, "round.announced", round=recording.round)
            self._work()
            recording.wait(0.2)
            if self.tick == acts_at:
                acts_at += next(script, TICKS)
            recording.wait(0.2)
            for serving in self.servings:
                serving.write_back()
            self._look_after()
            if recording.undelivered >= _DELIVERY_EVENTS or (self.tick + 1) % _DELIVERY_TICKS == 0:
                yield recording.deliver(is_last=False)
        recording.wait(1)
        recording.emit(self.scheduler.leader, "round.announced", round=recording.round)
        recording.emit_many(np.arange(len(recording.numbers)), "source.closed")
        yield recording.deliver(is_last=True)

    def pick(self, choices: Sequence[int]) -> int:
        return int(self.rng.choice(choices))

    def train(self, training: Training, nodes: Sequence[int], step: int, *causes: EventId) -> None:
        pool = POOLS[self.trainings.index(training)]
        memory = {pool: self._pool_share(), STORAGE: 10 * self.machines.pool_bytes}
        grant = self.scheduler.start(training.job, "research", nodes, memory, *causes)
        training.start(nodes, step, grant.event)

    def raise_fault(self, resource: str, *causes: EventId, **fields: object) -> EventId:
        """The agent of the node that has the resource reports it."""
        fault = f"{resource}@{self.recording.count}"
        self.recording.wait(self.rng.uniform(0.01, 0.04))
        source = resource.partition("/")[0]
        return self.recording.emit(
            source, "fault.raised", *causes, fault=fault, resource=resource, **fields
        )

    def _begin(self) -> None:
        self.machines.declare(self.recording)
        self.recording.wait(1)
        for training, nodes in zip(self.trainings, self._placed[0], strict=True):
            self.train(training, nodes, 0)
        for serving, nodes in zip(self.servings, self._placed[1], strict=True):
            memory = {serving.pool: self._pool_share()}
            grant = self.scheduler.start(serving.job, "serving", nodes, memory)
            self.recording.wait(0.3)
            serving.load_weights(grant.event)

    def _work(self) -> None:
        for training in self.trainings:
            training.advance(self.tick)
        ticks_left = TICKS - self.tick
        upkeep = (self.gauges.series + len(self.machines.sources)) / _SAMPLE_TICKS
        upkeep += sum(len(each.nodes) for each in self.trainings) * GPUS_PER_NODE / SAVE_TICKS
        requests = (
            (self._events - self.recording.count) / ticks_left - upkeep
        ) / EVENTS_PER_REQUEST
        gpus = sum(len(serving.names) for serving in self.servings)
        for serving in self.servings:
            serving.serve(max(1, round(requests * len(serving.names) / gpus)))

    def _look_after(self) -> None:
        recording, scheduler = self.recording, self.scheduler
        if self.tick == _ELECTION_TICK:
            scheduler.elect(hands_over=True)
        if self.tick % _RESIZE_TICKS == _RESIZE_TICKS - 1:
            for grant in (scheduler.held.get(serving.job) for serving in self.servings):
                if grant:
                    grant.memory = dict.fromkeys(grant.memory, self._pool_share())
                    scheduler.regrant(grant)
        if self.tick % _SAMPLE_TICKS == 0:
            self.gauges.sample()
            for pool in POOLS:
                claimed = sum(grant.memory.get(pool, 0) for grant in scheduler.held.values())
                used = min(round(0.9 * claimed), self.machines.pool_bytes)
                recording.emit(pool, "metric.sampled", resource=pool, name="used_bytes", value=used)
            recording.emit_many(np.arange(len(recording.numbers)), "source.heartbeat")

    def _pool_share(self) -> int:
        return int(round(self.rng.uniform(*_POOL_SHARES) * self.machines.pool_bytes, -9))
