"""Records a simulated cluster in a log that holds nothing else, or writes a night's files."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from fabriclog.log.protocol import to_batches
from fabriclog.operations.import_files import import_files
from fabriclog.operations.recorder import OWN_SOURCE, Recorder
from fabriclog.producers.simulator.night.records import GPUS_PER_HOST
from fabriclog.producers.simulator.night.run import TRUTH_FILE
from fabriclog.producers.simulator.night.truth import Truth
from fabriclog.producers.simulator.rack.hardware import GPUS_PER_NODE
from fabriclog.producers.simulator.rack.scenarios import Planted
from fabriclog.producers.simulator.simulation import NIGHT, Simulation, simulate_night
from fabriclog.projections.pipeline.run import Progress
from fabriclog.schemas.errors import InvalidInput


@dataclass(frozen=True)
class Simulated:
    """What a scenario recorded, and the trouble that it planted."""

    scenario: str
    seed: int
    nodes: int
    gpus: int
    events: int
    planted: Planted | None


@dataclass(frozen=True)
class WrittenNight:
    """The files of a simulated night, and the truth about it.

    `logs` are the files to import. Their times are in UTC.
    """

    logs: list[Path]
    truth_file: Path
    truth: Truth

    @property
    def gpus(self) -> int:
        return self.truth.nodes * GPUS_PER_HOST


def simulate(
    recorder: Recorder,
    scenario: str,
    *,
    seed: int = 1,
    nodes: int | None = None,
    events: int | None = None,
    progress: Progress | None = None,
) -> Simulated:
    """Record a scenario. Doing so again with the same settings changes nothing."""
    if scenario.lower() == NIGHT:
        if events is not None:
            raise InvalidInput("--events does not apply to a night, whose size is its --nodes")
        return _import_night(recorder, seed, nodes, progress)
    run = Simulation(scenario, seed=seed, nodes=nodes, events=events)
    if _holds_events(recorder, but_of_epoch=run.epoch):
        raise _log_in_use(recorder)
    log = recorder.log
    for tables in run.deliveries():
        log.append(
            b for topic, table in tables.items() for b in to_batches(log.codec, topic, table)
        )
        if progress:
            progress(*run.progress)
    gpus = run.nodes * GPUS_PER_NODE
    return Simulated(run.scenario, seed, run.nodes, gpus, run.events, run.planted)


def write_night(
    folder: str | os.PathLike[str], *, seed: int = 1, nodes: int | None = None
) -> WrittenNight:
    """Write a night's files and its truth. It replaces no files but those of an earlier night."""
    night = simulate_night(seed=seed, nodes=nodes)
    logs = {Path(folder, name): text for name, text in night.logs.items()}
    truth_file = Path(folder, TRUTH_FILE)
    # The truth goes first, as it is what marks the others as simulated.
    texts = {truth_file: night.truth_text} | logs
    try:
        if not _is_truth(truth_file) and (taken := next(filter(Path.exists, texts), None)):
            raise InvalidInput(f"{taken} exists, and is not of a simulated night: use a new folder")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InvalidInput(
            f"{error.filename or folder} cannot be written: {error.strerror}"
        ) from None
    return WrittenNight(list(logs), truth_file, night.truth)


def _is_truth(path: Path) -> bool:
    return path.is_file() and b'"hosts_without_logs":' in path.read_bytes()


def _import_night(
    recorder: Recorder, seed: int, nodes: int | None, progress: Progress | None
) -> Simulated:
    def tell(done: int, total: int | None) -> None:
        if progress and total:
            progress(done, total)

    with tempfile.TemporaryDirectory(prefix="fabriclog-night-") as folder:
        night = write_night(folder, seed=seed, nodes=nodes)
        # An import's ids are random, so a log is known to hold this night by lacking none of it.
        is_in_use = _holds_events(recorder)
        report = import_files(recorder, night.logs, tz="UTC", dry_run=is_in_use, progress=tell)
    if is_in_use and report.added:
        raise _log_in_use(recorder)
    with recorder.at() as state:
        events = state.events
    return Simulated(NIGHT, seed, night.truth.nodes, night.gpus, events, _costliest(night.truth))


def _costliest(truth: Truth) -> Planted | None:
    """Gives the costliest trouble that the files show. A night's trouble has no finding."""
    victims = {ending.troubles[0]: ending for ending in truth.endings[::-1] if ending.is_on_record}
    shown = [trouble for trouble in truth.troubles if trouble.name in victims]
    if not shown:
        return None
    worst = max(shown, key=lambda trouble: trouble.gpu_hours_lost)
    return Planted(victims[worst.name].asked_as, worst.culprit, "", worst.culprit)


def _holds_events(recorder: Recorder, but_of_epoch: int = -1) -> bool:
    if not recorder.exists:
        return False
    with recorder.at() as state:
        others = "FROM store.frontier WHERE epoch <> ? AND source <> ? LIMIT 1"
        return bool(state.head.rows(others, [but_of_epoch, OWN_SOURCE]))


def _log_in_use(recorder: Recorder) -> InvalidInput:
    return InvalidInput(
        f"{recorder.log.location} holds other events, and a simulation would mix with them: "
        "give it a new --home"
    )
