"""Records a simulated cluster, in a log that holds nothing else."""

from dataclasses import dataclass

from fabriclog.log.protocol import to_batches
from fabriclog.producers.simulator.hardware import GPUS_PER_NODE
from fabriclog.producers.simulator.scenarios import Planted
from fabriclog.producers.simulator.simulation import Simulation
from fabriclog.projections.projection_run import Progress
from fabriclog.recorder import OWN_SOURCE, Recorder
from fabriclog.schemas.errors import InvalidInput


@dataclass(frozen=True)
class Simulated:
    scenario: str
    seed: int
    nodes: int
    gpus: int
    events: int
    planted: Planted | None


def simulate(
    recorder: Recorder,
    scenario: str,
    *,
    seed: int = 1,
    nodes: int | None = None,
    events: int | None = None,
    progress: Progress | None = None,
) -> Simulated:
    """Doing so again changes nothing, as the same settings give the same ids."""
    run = Simulation(scenario, seed=seed, nodes=nodes, events=events)
    if recorder.exists:
        with recorder.at() as state:
            others = "FROM store.frontier WHERE epoch <> ? AND source <> ? LIMIT 1"
            if state.head.rows(others, [run.epoch, OWN_SOURCE]):
                raise InvalidInput(
                    f"{recorder.log.location} holds other events, and a simulation would mix with "
                    "them: give it a new --home"
                )
    log = recorder.log
    for tables in run.deliveries():
        log.append(
            b for topic, table in tables.items() for b in to_batches(log.codec, topic, table)
        )
        if progress:
            progress(*run.progress)
    gpus = run.nodes * GPUS_PER_NODE
    return Simulated(run.scenario, seed, run.nodes, gpus, run.events, run.planted)
