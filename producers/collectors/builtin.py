"""The subcommands of `fabriclog collect` that fabriclog itself declares, with their options."""

from functools import partial
from pathlib import Path
from typing import Annotated

from fabriclog.producers.collectors.command import CollectorCommand, Help, Interval
from fabriclog.producers.collectors.kernel import Kernel
from fabriclog.producers.collectors.kubernetes import Kubernetes
from fabriclog.producers.collectors.prometheus import Prometheus
from fabriclog.producers.collectors.session import Collector
from fabriclog.producers.collectors.slurm import Slurm

Cluster = Annotated[str | None, Help("Keeps two clusters' jobs apart.", "NAME")]


def _kv_events(
    engine: str,
    endpoints: Annotated[list[str], Help("Each engine's tcp://HOST:PORT.")],
    *,
    replay: Annotated[list[str] | None, Help("Each engine's replay endpoint, in order.")] = None,
    holder: Annotated[list[str] | None, Help("Each engine's name. Default: HOST:PORT.")] = None,
    ranks: Annotated[int, Help("Data-parallel ranks, on the ports or paths that follow.")] = 1,
    bind: Annotated[bool, Help("Listen, for engines that connect.")] = False,
    topic: Annotated[str, Help("Take only the ZeroMQ topics with this prefix.")] = "",
    model: Annotated[str | None, Help("The model that the engines serve.")] = None,
    hash_space: Annotated[
        str | None, Help("Equal for engines whose hashes agree. Default: --model.")
    ] = None,
    block_bytes: Annotated[int | None, Help("The size of one block.")] = None,
    repeats: Annotated[
        str | None,
        Help(
            "What a second store of a block is. hits suits kv_cache_report_mode=full.",
            "copies|hits",
        ),
    ] = None,
) -> Collector:
    # Imported here, as no other collector needs ZeroMQ.
    from fabriclog.producers.collectors.kv_events.collector import KvEvents

    return KvEvents(
        endpoints,
        replays=replay or (),
        holders=holder or (),
        ranks=ranks,
        bind=bind,
        topic=topic,
        model=model,
        hash_space=hash_space,
        block_bytes=block_bytes,
        source=engine,
        repeats=repeats,
    )


def _kv_command(engine: str, title: str) -> CollectorCommand:
    return CollectorCommand(
        engine,
        partial(_kv_events, engine),
        f"Follow the KV-cache events of {title} engines. Token ids are dropped.\n\n"
        f"Example: fabriclog collect {engine} tcp://node-3:5557 --replay tcp://node-3:5558",
    )


def _kernel(
    *,
    kmsg: Annotated[Path | None, Help("Read /dev/kmsg, and not the journal.", "DEVICE")] = None,
    host: Annotated[str | None, Help("With --kmsg. Default: this machine's name.")] = None,
    boot_time: Annotated[str | None, Help("With --kmsg. Default: this machine's.")] = None,
) -> Collector:
    """Follow this machine's kernel log for Xid, SXid, mlx5, PCIe and CXL errors.

    Example: fabriclog collect kernel --log kafka://broker:9092/prod
    """
    return Kernel(kmsg=kmsg, host=host, boot_time=boot_time)


def _slurm(
    *,
    since: Annotated[
        str | None, Help("Where the first run begins. Default: an hour ago.", "TIME")
    ] = None,
    cluster: Cluster = None,
    interval: Interval = 60,
) -> Collector:
    """Poll sacct for jobs, and sacctmgr for nodes that are out of service.

    Example: fabriclog collect slurm --since 2026-03-01
    """
    return Slurm(cluster=cluster, since=since, interval=interval)


def _kubernetes(
    *,
    context: Annotated[str | None, Help("kubectl's context. Default: its current one.")] = None,
    cluster: Cluster = None,
) -> Collector:
    """Watch pods, nodes, resource claims and resource slices through kubectl.

    Example: fabriclog collect kubernetes --context prod
    """
    return Kubernetes(context=context, cluster=cluster)


def _prometheus(
    urls: Annotated[list[str], Help("Each exporter's http://HOST:PORT/metrics.")],
    *,
    host: Annotated[
        list[str] | None, Help("Each exporter's machine. Default: its label or URL.")
    ] = None,
    interval: Interval = 30,
) -> Collector:
    """Scrape dcgm-exporter and node_exporter's InfiniBand series, and record what changes.

    Example: fabriclog collect prometheus http://node-3:9400/metrics http://node-3:9100/metrics
    """
    return Prometheus(urls, hosts=host or (), interval=interval)


COLLECTORS = (
    _kv_command("vllm", "vLLM"),
    _kv_command("sglang", "SGLang"),
    CollectorCommand("kernel", _kernel),
    CollectorCommand("slurm", _slurm),
    CollectorCommand("kubernetes", _kubernetes),
    CollectorCommand("prometheus", _prometheus),
)
