"""The commands `demo` and `simulate`, which record simulated clusters."""

import os
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat, open_recorder
from fabriclog.cli.output import heading, print_record, print_table, say
from fabriclog.cli.progress import progress_bar
from fabriclog.cli.screens import units
from fabriclog.cli.screens.incident import incident_sections
from fabriclog.cli.screens.sections import print_sections
from fabriclog.replay.phrases import count
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog import Incident, State

_DEMO_HOME = Path(".fabriclog-demo")
_SCENARIOS = (
    "healthy, broadcast, leak, nvlink, torn-save, pdu, pause-storm, gpu-death, stale-read, "
    "pool-dump, two-leaders, outage or night."
)

Seed = Annotated[int, typer.Option(help="The same seed gives the same events.")]


def demo(seed: Seed = 1, home: Home = None, log: LogUrl = None) -> None:
    """Simulate an outage on a cluster whose clocks disagree, and walk through its post-mortem.

    It writes to ./.fabriclog-demo unless given a home, and never to a log with other events.

    Example: fabriclog demo
    """
    from fabriclog.operations.demo import CHECKPOINT, record_demo

    home = home or Path(os.environ.get("FABRICLOG_HOME") or _DEMO_HOME)
    with open_recorder(home, log, create=True) as recorder:
        simulated, incident = record_demo(recorder, seed)
        with recorder.at() as state:
            heading(f"1. A training job has died on a rack of {simulated.gpus} GPUs: `incident`")
            say()
            print_sections(incident_sections(state, incident))
            say()
            heading("2. Which save should it resume from?")
            say()
            _compare_saves(state, incident)
            say()
        verdict = recorder.verify_checkpoint(CHECKPOINT)
    heading(f"3. The checkpoint {CHECKPOINT} names the events until then. Rebuilt from the log:")
    say()
    say(f"{'ok' if verdict.ok else 'FAILED'}: {verdict.message}")
    say()
    heading(f"The demo's {count(simulated.events, 'event')} stay in {home}. Try:")
    say()
    say(f"export FABRICLOG_HOME={shlex.quote(str(home))}")
    for command in (
        f"why {incident.losses[0].job}",
        "findings",
        f"diff checkpoint:{CHECKPOINT} head",
    ):
        say(f"fabriclog {command}")
    if not verdict.ok:
        raise typer.Exit(1)


def _compare_saves(state: "State", incident: "Incident") -> None:
    from fabriclog.operations.demo import saves_by_wall_clock

    loss = incident.losses[0]
    saves = saves_by_wall_clock(state, loss.job, incident.causes[0].time)
    safe = next(save for save in saves if save.name == loss.last_safe_save)
    print_table(
        ("", "SAVE", "RANKS", "FIRST SHARD", "LAST SHARD", "VERDICT"),
        (
            (label, save.name, save.ranks, *map(units.moment, save[3:]), verdict)
            for label, save in (("Wall clocks trust", saves[0]), ("Causes trust", safe))
            for verdict in ["TORN" if save.name in loss.unsafe_saves else "safe"]
        ),
    )
    say()
    for finding in state.findings(kinds=("torn_save", "clock_skew")):
        say(f"{finding.subject}: {finding.message}")


def simulate(
    scenario: Annotated[str, typer.Argument(help=_SCENARIOS)],
    seed: Seed = 1,
    nodes: Annotated[
        int | None,
        typer.Option(
            help="From 8 to 4,096, of four GPUs each. A night's have eight, and are 64 or more. "
            "Default: as it needs."
        ),
    ] = None,
    events: Annotated[
        int | None, typer.Option(help="About how many. KV traffic fills them up. Default: 20,000.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="For a night: write its files here, and record nothing."
        ),
    ] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Record a simulated cluster or night, in a log that has no other events.

    The scenario night is twelve hours of a Slurm cluster, made as its files and then imported.

    Example: fabriclog simulate pdu --seed 7 --home /tmp/pdu
    """
    from fabriclog import simulate

    if output is not None:
        if scenario.lower() != "night":
            raise InvalidInput("--output is for the scenario night: the others have no files")
        if events is not None:
            raise InvalidInput("--events does not apply to a night, whose size is its --nodes")
        _write_night(output, seed, nodes, form)
        return
    with open_recorder(home, log, create=True) as recorder, progress_bar("Simulating") as progress:
        done = simulate(
            recorder, scenario, seed=seed, nodes=nodes, events=events, progress=progress
        )
    if form is not Format.TABLE:
        print_record(asdict(done) | {"planted": done.planted and done.planted._asdict()}, form)
        return
    say(f"Recorded {count(done.events, 'event')} of {done.gpus:,} GPUs in {recorder.home}.")
    if planted := done.planted:
        is_night = done.scenario == "night"
        trouble = "costliest trouble" if is_night else "trouble"
        say(f"The {trouble} began at {planted.cause}. To find that from the log alone, try:")
        say("  fabriclog incidents" if is_night else "  fabriclog incident")
        say(f"  fabriclog why {planted.victim}")


def _write_night(folder: Path, seed: int, nodes: int | None, form: Format) -> None:
    from fabriclog.operations.simulate import write_night

    night = write_night(folder, seed=seed, nodes=nodes)
    logs = list(map(str, night.logs))
    command = shlex.join(["fabriclog", "import", *logs, "--tz", "UTC"])
    if form is not Format.TABLE:
        size = {"scenario": "night", "seed": seed, "nodes": night.truth.nodes, "gpus": night.gpus}
        print_record(
            size | {"files": logs, "truth": str(night.truth_file), "import": command}, form
        )
        return
    say(
        f"Wrote a night of {night.gpus:,} GPUs to {folder}. What happened is in {night.truth_file}."
    )
    say("To find that from the other files alone, begin with:")
    say(f"  {command}")
