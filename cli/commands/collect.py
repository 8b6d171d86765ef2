"""`collect`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from fabriclog.cli.options import Format, Home, LogUrl, OutputFormat
from fabriclog.cli.output import print_record, say, warn
from fabriclog.cli.signals import stopping_on_signals
from fabriclog.replay.phrases import count

if TYPE_CHECKING:
    from fabriclog.collecting import Collector

app = typer.Typer(
    no_args_is_help=True,
    help="Follow a live source, and resume where the last run stopped.\n\n"
    "Example: fabriclog collect prometheus http://node-3:9400/metrics",
)


def _running(help_text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Running", **more)


Once = Annotated[bool, _running("Record what is there now, and stop.", "--once")]
Duration = Annotated[float | None, _running("Stop after this long.", metavar="SECONDS")]
Source = Annotated[str | None, _running("The events' source.", metavar="NAME")]
StateDir = Annotated[
    Path | None, _running("Keeps positions and the spool. Default: in the home.", metavar="FOLDER")
]
Interval = Annotated[float, typer.Option(metavar="SECONDS", help="The pause between two polls.")]
Cluster = Annotated[
    str | None, typer.Option(metavar="NAME", help="Keeps two clusters' jobs apart.")
]


class _Run(NamedTuple):
    once: bool
    duration: float | None
    source: str | None
    state_dir: Path | None
    home: Path | None
    log: str | None

    def follow(self, collector: "Collector", form: Format) -> None:
        from fabriclog.collecting import collect

        stops: list[bool] = []
        if not self.once and self.duration is None:
            warn("collecting; Ctrl-C stops", label="note")
        with stopping_on_signals(lambda: stops.append(True)):
            report = collect(collector, **self._asdict(), should_stop=lambda: bool(stops))
        if not report.delivered:
            warn("the log is away; the next run sends what is spooled")
        if form is not Format.TABLE:
            print_record(asdict(report), form)
            return
        say(
            f"Read {count(report.read, 'record')}: added {count(report.added, 'event')}, "
            f"already had {report.already_had:,}, did not understand {report.not_understood:,}, "
            f"missed {report.missed:,}."
        )


def _kv_events(
    context: typer.Context,
    endpoints: Annotated[list[str], typer.Argument(help="Each engine's tcp://HOST:PORT.")],
    replays: Annotated[
        list[str] | None, typer.Option("--replay", help="Each engine's replay endpoint, in order.")
    ] = None,
    holders: Annotated[
        list[str] | None, typer.Option("--holder", help="Each engine's name. Default: HOST:PORT.")
    ] = None,
    ranks: Annotated[int, typer.Option(help="Data-parallel ranks, on the ports that follow.")] = 1,
    bind: Annotated[bool, typer.Option("--bind", help="Listen, for engines that connect.")] = False,
    topic: Annotated[str, typer.Option(help="Take only topics that start so.")] = "",
    model: Annotated[str | None, typer.Option(help="The model that the engines serve.")] = None,
    hash_space: Annotated[
        str | None, typer.Option(help="Equal for engines whose hashes agree. Default: --model.")
    ] = None,
    block_bytes: Annotated[int | None, typer.Option(help="The size of one block.")] = None,
    once: Once = False,
    duration: Duration = None,
    source: Source = None,
    state_dir: StateDir = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    from fabriclog.collecting import KvEvents

    collector = KvEvents(
        endpoints,
        replays=replays or (),
        holders=holders or (),
        ranks=ranks,
        bind=bind,
        topic=topic,
        model=model,
        hash_space=hash_space,
        block_bytes=block_bytes,
        source=context.info_name or "vllm",
    )
    _Run(once, duration, source, state_dir, home, log).follow(collector, form)


for _engine, _title in (("vllm", "vLLM"), ("sglang", "SGLang")):
    app.command(
        _engine,
        help=f"Follow the KV-cache events of {_title} engines. Token ids are dropped.\n\n"
        f"Example: fabriclog collect {_engine} tcp://node-3:5557 --replay tcp://node-3:5558",
    )(_kv_events)


@app.command()
def kernel(
    kmsg: Annotated[
        Path | None, typer.Option(metavar="DEVICE", help="Read /dev/kmsg, and not the journal.")
    ] = None,
    host: Annotated[
        str | None, typer.Option(help="With --kmsg. Default: this machine's name.")
    ] = None,
    boot_time: Annotated[
        str | None, typer.Option(help="With --kmsg. Default: this machine's.")
    ] = None,
    once: Once = False,
    duration: Duration = None,
    source: Source = None,
    state_dir: StateDir = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Follow this machine's kernel log for Xid, SXid, mlx5, PCIe and CXL errors.

    Example: fabriclog collect kernel --log kafka://broker:9092/prod
    """
    from fabriclog.collecting import Kernel

    collector = Kernel(kmsg=kmsg, host=host, boot_time=boot_time)
    _Run(once, duration, source, state_dir, home, log).follow(collector, form)


@app.command()
def slurm(
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Where the first run begins. Default: an hour ago."),
    ] = None,
    cluster: Cluster = None,
    interval: Interval = 60,
    once: Once = False,
    duration: Duration = None,
    source: Source = None,
    state_dir: StateDir = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Poll sacct for jobs, and sacctmgr for nodes that are out of service.

    Example: fabriclog collect slurm --since 2026-03-01
    """
    from fabriclog.collecting import Slurm

    collector = Slurm(cluster=cluster, since=since, interval=interval)
    _Run(once, duration, source, state_dir, home, log).follow(collector, form)


@app.command()
def kubernetes(
    context: Annotated[
        str | None, typer.Option(help="kubectl's context. Default: its current one.")
    ] = None,
    cluster: Cluster = None,
    once: Once = False,
    duration: Duration = None,
    source: Source = None,
    state_dir: StateDir = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Watch pods, nodes, resource claims and resource slices through kubectl.

    Example: fabriclog collect kubernetes --context prod
    """
    from fabriclog.collecting import Kubernetes

    collector = Kubernetes(context=context, cluster=cluster)
    _Run(once, duration, source, state_dir, home, log).follow(collector, form)


@app.command()
def prometheus(
    urls: Annotated[list[str], typer.Argument(help="Each exporter's http://HOST:PORT/metrics.")],
    hosts: Annotated[
        list[str] | None,
        typer.Option("--host", help="Each one's machine. Default: its label or URL."),
    ] = None,
    interval: Interval = 30,
    once: Once = False,
    duration: Duration = None,
    source: Source = None,
    state_dir: StateDir = None,
    form: OutputFormat = Format.TABLE,
    home: Home = None,
    log: LogUrl = None,
) -> None:
    """Scrape dcgm-exporter and node_exporter's InfiniBand series, and record what changes.

    Example: fabriclog collect prometheus http://node-3:9400/metrics http://node-3:9100/metrics
    """
    from fabriclog.collecting import Prometheus

    collector = Prometheus(urls, hosts=hosts or (), interval=interval)
    _Run(once, duration, source, state_dir, home, log).follow(collector, form)
