"""Reads which of a host's NVLinks are up, from `nvidia-smi nvlink -s`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fabriclog.producers.importers.declarations import declare_host, declare_slot
from fabriclog.producers.importers.error_counters import Samples
from fabriclog.producers.importers.format import Draft, Format, ImportContext, Input, ParsedFile
from fabriclog.producers.importers.gpu_shares import GPU_MILLI
from fabriclog.producers.importers.options import HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.producers.importers.state_changes import KnownState
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.hardware_names import gpu_uuid, host_name, pci_address, slot_names

NAME = "nvlink-status"

_GPU = re.compile(r"GPU (\d{1,3}): (.*) \(UUID: (\S+)\)")
_LINK = re.compile(r"Link (\d{1,3}): (?:(\d{1,4}(?:[.,]\d+)?) GB/s|<inactive>)")
_ALL_DOWN = "all links are inactive"
_NO_HANDLE = re.compile(
    r"Unable to determine the device handle for GPU ?(?:(\d{1,3}): )?([0-9a-f:.]{7,16}): (.*)", re.I
)
# Cards have no NVLink unless a bridge joins two, so one with none up may be as it was built.
_CARD = re.compile(r"PCIE|NVL\b|RTX|\bA[34]0\b", re.IGNORECASE)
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


class LostGpu(NamedTuple):
    """A slot whose GPU does not answer."""

    where: str
    host: str
    place: str
    message: str


def recognises(head: list[str]) -> bool:
    has_links = any(_LINK.fullmatch(line.strip()) or _ALL_DOWN in line.lower() for line in head)
    return has_links and any(_GPU.fullmatch(line.strip()) for _, line in first_lines(head))


def parse(file: Input) -> Iterator[GpuLinks | LostGpu]:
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
        elif lost := _NO_HANDLE.fullmatch(text):
            file.read += 1
            place = f"gpu{lost[1]}" if lost[1] else pci_address(lost[2]) or lost[2]
            yield LostGpu(file.where(number), host_name(host), place, text)
        elif _ALL_DOWN in text.lower():
            is_whole = True
        elif gpu and text:
            file.pass_over(number, "a line that is no GPU or link was left out", raw)
    if not file.read:
        raise InvalidInput(f"{file.name}: found no GPU of `nvidia-smi nvlink -s`")
    if gpu and not is_whole and 0 not in gpu.speeds.values():
        file.warn(
            "the last GPU has fewer lines than the others, so it may be cut off, and is not judged"
        )
        del gpus[gpu.number]
    if gpus and not any(one.active or _CARD.search(one.model) for one in gpus.values()):
        file.warn("no GPU has an NVLink up, which is a fault unless MIG or a VM turns them off")
    yield from gpus.values()


def relate(files: list[ParsedFile[GpuLinks | LostGpu]], context: ImportContext) -> Iterator[Draft]:
    time, known = context.options.observed_at or 0, KnownState(NAME, {})
    known.recall(context.history, time)
    samples, best = Samples(known), dict[str, float]()
    for event in samples.recall(context.history, time):
        best[event["resource"]] = max(best.get(event["resource"], 0), event["value"])
    for file in files:
        yield from _lost_gpus(file.records, known, time)
        gpus = [one for one in file.records if isinstance(one, GpuLinks)]
        for gpu in gpus:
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
            peers = [one for one in gpus if one.model == gpu.model]
            troubles = {
                "nvlink_inactive": _lost(gpu, peers, best.get(uuid, 0)),
                "nvlink_slow": _slow(gpu, peers),
            }
            for kind, message in troubles.items():
                fields = {"kind": kind, "severity": "degraded", "message": message}
                yield from known.set_fault(where, time, uuid, kind, message is not None, **fields)
    known.check_order(time, context)


def _lost_gpus(records: list[GpuLinks | LostGpu], known: KnownState, time: int) -> Iterator[Draft]:
    """Raises a fault for each GPU of a host that does not answer, and clears those of the others."""
    lost = set()
    for one in (one for one in records if isinstance(one, LostGpu)):
        yield declare_host(one.where, one.host, time)
        yield (declared := declare_slot(one.where, one.host, one.place, "gpu", time))
        slot, fields = declared.event["resource"], {"severity": "fatal", "message": one.message}
        lost.add(f"{slot}/gpu_lost")
        yield from known.set_fault(
            one.where, time, slot, "gpu_lost", True, kind="gpu_lost", **fields
        )
    for where, host, *_ in records[:1]:
        for fault in sorted(set(known.names("fault", f"{host}/")) - lost):
            yield from known.end(where, time, "fault", fault)


def _lost(gpu: GpuLinks, peers: list[GpuLinks], before: float) -> str | None:
    """Boards leave some links unwired, so it is the count that must match the other GPUs'."""
    may_lack_a_bridge = not gpu.active and _CARD.search(gpu.model)
    most = 0 if may_lack_a_bridge else max(peer.active for peer in peers)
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
