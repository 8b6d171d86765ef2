"""Reads which of a host's NVLinks are up, from `nvidia-smi nvlink -s`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.declarations import declare_host
from fabriclog.producers.importers.error_counters import Samples
from fabriclog.producers.importers.format import Draft, Format, ImportContext, Input, ParsedFile
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.producers.importers.options import HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.hardware_names import gpu_uuid, host_name, slot_names

NAME = "nvlink-status"

_GPU = re.compile(r"GPU (\d{1,3}): (.*) \(UUID: (\S+)\)")
_LINK = re.compile(r"Link (\d{1,3}): (?:(\d{1,4}(?:[.,]\d+)?) GB/s|<inactive>)")
_ALL_DOWN = "all links are inactive"
_ACTIVE = "nvlinks_active"


class GpuLinks(NamedTuple):
    """A GPU, and the speed of each of its links. That of an inactive one is 0."""

    where: str
    host: str
    number: int
    uuid: str
    model: str
    speeds: dict[int, float]

    @property
    def active(self) -> int:
        return sum(map(bool, self.speeds.values()))


def recognises(head: list[str]) -> bool:
    has_links = any(_LINK.fullmatch(line.strip()) or _ALL_DOWN in line.lower() for line in head)
    return has_links and any(_GPU.fullmatch(line.strip()) for _, line in first_lines(head))


def parse(file: Input) -> Iterator[GpuLinks]:
    if not (host := file.host()):
        raise InvalidInput(f"{file.name}: the list of links names no host: give --host NAME")
    gpus: dict[int, GpuLinks] = {}
    gpu, is_whole = None, True
    for number, raw in enumerate(file.lines, 1):
        text = raw.replace("\N{NO-BREAK SPACE}", " ").strip()
        if (found := _GPU.fullmatch(text)) and (uuid := gpu_uuid(found[3])):
            if (index := int(found[1])) in gpus:
                raise InvalidEvent(
                    None, "a file has one host's GPUs, each once", file.where(number)
                )
            file.read += 1
            gpu = gpus[index] = GpuLinks(
                file.where(number), host_name(host), index, uuid, found[2], {}
            )
            is_whole = False
        elif gpu and (link := _LINK.fullmatch(text)):
            gpu.speeds[int(link[1])] = float((link[2] or "0").replace(",", "."))
            is_whole = len(gpu.speeds) >= max(len(each.speeds) for each in gpus.values())
        elif _ALL_DOWN in text.lower():
            is_whole = True
        elif gpu and text:
            file.pass_over(number, "a line that is no GPU or link was left out", raw)
    if gpu is None:
        raise InvalidInput(f"{file.name}: found no GPU of `nvidia-smi nvlink -s`")
    if not is_whole and 0 not in gpu.speeds.values():
        file.warn(
            "the last GPU has fewer lines than the others, so it may be cut off, and is not judged"
        )
        del gpus[gpu.number]
    yield from gpus.values()


def relate(files: list[ParsedFile[GpuLinks]], context: ImportContext) -> Iterator[Draft]:
    time, known = context.options.observed_at or 0, KnownState(NAME, {})
    known.recall(context.history, time)
    samples, best = Samples(known), dict[str, float]()
    for event in samples.recall(context.history, time):
        best[event["resource"]] = max(best.get(event["resource"], 0), event["value"])
    for file in files:
        for gpu in file.records:
            where, uuid = gpu.where, gpu.uuid
            yield declare_host(where, gpu.host, time)
            yield from known.declare(
                where,
                time,
                time,
                uuid,
                kind="gpu",
                parent=gpu.host,
                aliases=slot_names(gpu.host, f"gpu{gpu.number}"),
                gpu_milli=GPU_MILLI,
                attrs={"model": gpu.model},
            )
            yield from samples.gauge(where, time, uuid, _ACTIVE, gpu.active)
            peers = [one for one in file.records if one.model == gpu.model]
            troubles = {
                "nvlink_inactive": _lost(gpu, peers, best.get(uuid, 0)),
                "nvlink_slow": _slow(gpu, peers),
            }
            for kind, message in troubles.items():
                fields = {"kind": kind, "severity": "degraded", "message": message}
                yield from known.set_fault(where, time, uuid, kind, message is not None, **fields)


def _lost(gpu: GpuLinks, peers: list[GpuLinks], before: float) -> str | None:
    """Boards leave some links unwired, so it is the count that must match the other GPUs'."""
    most = max(peer.active for peer in peers)
    if gpu.active >= max(most, before):
        return None
    down = ", ".join(str(link) for link, speed in gpu.speeds.items() if not speed) or "all"
    others = f"other GPUs have {most}" if most > gpu.active else f"it has had {before:g}"
    return f"{gpu.active} of its NVLinks are up, where {others}; inactive: {down}"


def _slow(gpu: GpuLinks, peers: list[GpuLinks]) -> str | None:
    fastest = max((speed for peer in peers for speed in peer.speeds.values()), default=0)
    slow = (
        f"link {n} runs at {speed:g} GB/s" for n, speed in gpu.speeds.items() if 0 < speed < fastest
    )
    return f"{first}, and others at {fastest:g}" if (first := next(slow, None)) else None


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, HOST, OBSERVED_AT))
