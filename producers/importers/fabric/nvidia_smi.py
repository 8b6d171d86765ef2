"""Reads a host's GPUs, NICs and links from the matrix of `nvidia-smi topo -m`."""

import re
from collections.abc import Iterator
from itertools import combinations, takewhile

from fabriclog.producers.importers.declarations import declare_host, declare_slot
from fabriclog.producers.importers.fabric.link_dumps import check_times, declare_link, link_faults
from fabriclog.producers.importers.format import (
    CUT_OFF,
    Draft,
    Format,
    ImportContext,
    Input,
    ParsedFile,
)
from fabriclog.producers.importers.options import HOST, OBSERVED_AT, TZ
from fabriclog.producers.importers.parsers.rows import first_lines
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.hardware_names import host_name, slot

NAME = "nvidia-smi"

_DEVICE = re.compile(r"(gpu|nic)\d{1,3}|mlx\d\w{1,12}", re.I)
_CELL = re.compile(r"X|NV\d{1,3}|PIX|PXB|PHB|NODE|SYS|SOC", re.I)
_NIC_LEGEND = re.compile(r"\s*(nic\d{1,3})\s*:\s*(\S+)\s*", re.I)
# Where the escapes around the header were pasted without their first character.
_BROKEN_ESCAPE = re.compile(r"(\^\[|\\033|\\x1b|\\e)?\[[0-9;]*m")
# Where a terminal wrapped the header, as in NIC11NIC12.
_RUN_TOGETHER = re.compile(r"(?<=\d)(?=(?:GPU|NIC|mlx)\d|CPU)", re.I)
_DEVICES_MAX = 256


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s|;,"]+', _BROKEN_ESCAPE.sub("", line))


def _columns(line: str) -> list[str]:
    words = _words(_RUN_TOGETHER.sub(" ", line))
    devices = [word.lower() for word in takewhile(_DEVICE.fullmatch, words)]
    is_row = len(words) > len(devices) and _CELL.fullmatch(words[len(devices)])
    return devices if devices[:1] == ["gpu0"] and not is_row else []


def recognises(head: list[str]) -> bool:
    has_header = any(_columns(line) for _, line in first_lines(head))
    return has_header and any(
        [word.lower() for word in _words(line)[:2]] == ["gpu0", "x"] for line in head
    )


def parse(file: Input) -> Iterator[Draft]:
    columns: list[str] = []
    cells: dict[tuple[str, str], str] = {}
    legend: dict[str, str] = {}
    for number, line in enumerate(file.lines, 1):
        label, *row = _words(line) or [""]
        if header := _columns(line):
            if columns or len(header) > _DEVICES_MAX:
                cause = f"a file has one host's matrix, of at most {_DEVICES_MAX} devices"
                raise InvalidEvent(None, cause, file.where(number))
            columns = header
        elif named := _NIC_LEGEND.fullmatch(line):
            legend[named[1].lower()] = named[2]
        elif label.lower() in columns:
            row = list(takewhile(_CELL.fullmatch, row))
            if len(row) >= len(columns):
                file.read += 1
                cells |= {
                    (label.lower(), other): cell.upper()
                    for other, cell in zip(columns, row, strict=False)
                }
            elif line.endswith("\n"):
                cause = (
                    f"has {len(row)} cells such as NV12 or SYS, and the header has {len(columns)}"
                )
                raise InvalidEvent(label, cause, file.where(number))
            else:
                file.pass_over(number, CUT_OFF)
    if rowless := [name for name in columns if (name, name) not in cells and cells]:
        file.warn(f"the matrix has no row for {rowless[0].upper()}, so it may be cut off")
    if not cells:
        raise InvalidInput(f"{file.name}: found no matrix of `nvidia-smi topo -m`")
    if (host := file.host()) is None:
        raise InvalidInput(f"{file.name}: the matrix names no host: give --host NAME")
    return _drafts(file, host_name(host), columns, cells, legend)


def _drafts(
    file: Input,
    host: str,
    columns: list[str],
    cells: dict[tuple[str, str], str],
    legend: dict[str, str],
) -> Iterator[Draft]:
    where, time = file.name, file.options.observed_at or 0
    places = {column: legend.get(column, column).lower() for column in columns}
    yield declare_host(where, host, time)
    for column, place in places.items():
        is_gpu = column.startswith("gpu")
        yield declare_slot(
            where, host, place, "gpu" if is_gpu else "nic", time, 1000 if is_gpu else None
        )
    for a, b in combinations(columns, 2):
        if a.startswith("gpu") and (cell := cells.get((a, b)) or cells.get((b, a))):
            medium = "nvlink" if cell.startswith("NV") else "pcie"
            name, ends = (
                f"{host}/{places[a]}~{places[b]}/{medium}",
                (slot(host, places[a]), slot(host, places[b])),
            )
            yield declare_link(NAME, where, time, name, ends, medium=medium, attrs={"path": cell})


def relate(files: list[ParsedFile[Draft]], context: ImportContext) -> Iterator[Draft]:
    if len(files) > 1 and context.options.host:
        context.warnings.append(
            f"all {len(files)} matrices are taken to be of {context.options.host}: "
            "import each host's file with its own --host"
        )
    drafts = [one for file in files for one in file.records]
    check_times(NAME, (file.records for file in files), context)
    yield from drafts
    yield from link_faults(NAME, drafts, context)


FORMAT = Format(NAME, recognises, parse, relate, options=(TZ, HOST, OBSERVED_AT))
