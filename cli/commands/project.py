"""The command `project`, which updates the projections, once or as a service."""

from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat, open_recorder
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.signals import stopping_on_signals
from fabriclog.replay.phrases import count, size
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog import Recorder
    from fabriclog.operations.refill import Refilled
    from fabriclog.operations.service.follower import Follower
    from fabriclog.projections.pipeline.projector import Projected

_SERVICE = "With --follow"

CheckpointEvery = Annotated[
    int | None,
    typer.Option(
        "--checkpoint-every",
        metavar="N",
        help="Make a checkpoint of the stable cut once it has N more events.",
        rich_help_panel=_SERVICE,
    ),
]
MetricsAddress = Annotated[
    str | None,
    typer.Option(
        "--metrics-address",
        metavar="HOST:PORT",
        help="Serve /metrics and /healthz. A bare port is on loopback.",
        rich_help_panel=_SERVICE,
    ),
]
Publish = Annotated[
    bool,
    typer.Option(
        "--publish",
        help="Keep compacted Kafka topics of current allocations, faults and resources.",
        rich_help_panel=_SERVICE,
    ),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        "--keep",
        metavar="[TOPIC=]DURATION",
        help="Prune older events, as in kv=7d or metrics=30d. A duration alone is for both.",
        rich_help_panel=_SERVICE,
    ),
]
Archive = Annotated[
    Path | None,
    typer.Option(
        "--archive",
        metavar="FOLDER",
        help="Write what --keep prunes there first, as Avro.",
        rich_help_panel=_SERVICE,
    ),
]
ShareBase = Annotated[
    Path | None,
    typer.Option(
        "--share-base",
        metavar="FOLDER",
        help="Write a base there, for new homes of this log. With --follow, every ten minutes.",
    ),
]
FromBase = Annotated[
    Path | None,
    typer.Option(
        "--from-base", metavar="FOLDER", help="If this home is new, start from the base there."
    ),
]


def project(
    follow: Annotated[bool, typer.Option("--follow", help="Keep going as events arrive.")] = False,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Start again from the log.")] = False,
    skip_lost: Annotated[
        bool,
        typer.Option(
            "--skip-lost", help="Go on past records that the log dropped before they were read."
        ),
    ] = False,
    refill: Annotated[
        bool,
        typer.Option(
            "--refill",
            help="Append to a restored or truncated log the events that only the store still has.",
        ),
    ] = False,
    engine: Annotated[
        str, typer.Option("--engine", metavar="local|ray", help="Where to read and fold.")
    ] = "local",
    ray_address: Annotated[
        str | None,
        typer.Option(
            "--ray-address",
            metavar="HOST:PORT",
            help="The Ray cluster. Default: RAY_ADDRESS, or the one that this machine is in.",
        ),
    ] = None,
    incidents: Annotated[
        bool, typer.Option(help="Save the incidents in state.duckdb too. --follow never does.")
    ] = True,
    from_base: FromBase = None,
    share_base: ShareBase = None,
    keep: Keep = None,
    archive: Archive = None,
    checkpoint_every: CheckpointEvery = None,
    metrics_address: MetricsAddress = None,
    publish: Publish = False,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Bring the projections and state.duckdb up to date. Questions catch up by themselves.

    Example: fabriclog project --follow --checkpoint-every 100000 --metrics-address 9464
    """
    for option, is_given in (
        ("--checkpoint-every", checkpoint_every is not None),
        ("--metrics-address", metrics_address is not None),
        ("--publish", publish),
        ("--keep", bool(keep)),
        ("--archive", archive is not None),
    ):
        if is_given and not follow:
            raise InvalidInput(f"{option} needs --follow")
    with open_recorder(home, log) as recorder:
        if from_base is not None and not recorder.start_from_base(from_base):
            warn(f"{recorder.home} has projections already, and goes on from them", label="note")
        if refill:
            _print_refilled(recorder.refill(skip_lost=skip_lost))
        if not follow:
            projected = recorder.project(
                rebuild=rebuild, skip_lost=skip_lost, engine=engine, ray_address=ray_address
            )
            if incidents:
                recorder.save_incidents()
            _print_projected(recorder, projected, form)
            if share_base is not None:
                shared = recorder.share_base(share_base)
                warn(f"{shared.folder} has the base; {size(shared.bytes)} were new", label="note")
            return
        from fabriclog.operations.engines import open_engine
        from fabriclog.operations.service.follower import Follower
        from fabriclog.operations.service.upkeep import read_keeps

        with closing(open_engine(engine, recorder.location, ray_address)) as opened:
            follower = Follower(
                recorder,
                checkpoint_every=checkpoint_every,
                publish=publish,
                rebuild=rebuild,
                skip_lost=skip_lost,
                engine=opened,
                keep=read_keeps(keep or ()),
                archive=archive,
                share_base=share_base,
            )
            _serve(recorder, follower, metrics_address)


def _print_projected(recorder: "Recorder", projected: "Projected", form: Format) -> None:
    catalog = recorder.home / "state.duckdb"
    if projected.rejects:
        warn(f"{count(projected.rejects, 'record')} could not be read: see the `rejects` view")
    if form is Format.TABLE:
        read, events = count(projected.read, "record"), count(projected.events, "event")
        say(f"Read {read}. {catalog} has {events}.")
    else:
        print_record({**asdict(projected), "catalog": str(catalog)}, form)


def _print_refilled(refilled: "Refilled") -> None:
    warn(f"the log was given back {count(refilled.events, 'event')}", label="note")
    if refilled.marker:
        warn(
            "events that the log lost before this home read them cannot be counted, so answers say "
            f"that they are incomplete. `fabriclog void {refilled.marker}` accepts that loss"
        )


def _serve(recorder: "Recorder", follower: "Follower", metrics_address: str | None) -> None:
    with stopping_on_signals(follower.stop), ExitStack() as stack:
        if metrics_address is not None:
            url = stack.enter_context(follower.serving_metrics(metrics_address))
            warn(f"metrics are at {url}/metrics", label="note")
        warn(f"keeping {recorder.home / 'state.duckdb'} up to date; Ctrl-C stops", label="note")
        follower.run()
