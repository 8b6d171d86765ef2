"""A training job: rank 0 reports its steps, and every rank saves a shard when its clock says so."""

from collections.abc import Sequence

import numpy as np

from fabriclog.producers.simulator.rack.hardware import GPUS_PER_NODE, node_name
from fabriclog.producers.simulator.rack.sources import Ints, Recording
from fabriclog.schemas.ids import EventId

TICK_SECONDS = 10
SAVE_TICKS = 24
_STEPS_PER_TICK = 10


class Training:
    """A simulated training job, which reports steps and writes saves."""

    def __init__(self, recording: Recording, job: str) -> None:
        self.job = job
        self.nodes: list[int] = []
        self.saved_steps = [0]
        self._recording = recording
        self._step = 0
        self._causes: list[EventId] = []
        self._late_shards: list[tuple[int, int, Ints]] = []

    def start(self, nodes: Sequence[int], step: int, granted: EventId | None) -> None:
        self.nodes, self._step, self._causes = list(nodes), step, [granted] if granted else []

    def stop(self) -> None:
        self.nodes, self._late_shards = [], []

    def advance(self, tick: int) -> None:
        if not self.nodes:
            return
        recording = self._recording
        self._step += _STEPS_PER_TICK
        progress = recording.emit(
            node_name(self.nodes[0]),
            "job.progressed",
            *self._causes,
            job=self.job,
            rank=0,
            step=self._step,
        )
        self._causes = []
        hosts = np.repeat(self.nodes, GPUS_PER_NODE)
        if tick % SAVE_TICKS == SAVE_TICKS - 1:
            # A node whose clock is behind sees the hour of the save come late.
            delays = np.maximum(-recording.skews[hosts], 0) // (TICK_SECONDS * 10**6)
            self._late_shards += [
                (tick + int(delay), self._step, np.flatnonzero(delays == delay))
                for delay in np.unique(delays)
            ]
            self.saved_steps.append(self._step)
        for _, step, ranks in (each for each in self._late_shards if each[0] == tick):
            save = {"job": self.job, "save": f"step-{step}", "ranks": len(hosts), "step": step}
            recording.emit_many(hosts[ranks], "job.saved", progress, rank=ranks, **save)
        self._late_shards = [each for each in self._late_shards if each[0] > tick]
