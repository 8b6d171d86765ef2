"""Kernel logs as a format to import. `stream.py` reads them, also for a collector."""

from collections.abc import Iterator

from fabriclog.producers.importers.format import Format, Input
from fabriclog.producers.importers.kernel.lines import PrefixReader
from fabriclog.producers.importers.kernel.merge import relate
from fabriclog.producers.importers.kernel.messages import meaning_of
from fabriclog.producers.importers.kernel.records import NAME, KernelRecord
from fabriclog.producers.importers.kernel.stream import KernelReader
from fabriclog.producers.importers.options import BOOT_TIME, HOST, OBSERVED_AT, TZ, read_options
from fabriclog.schemas.errors import InvalidInput

_PREAMBLE_LINES_MAX = 8


def recognises(head: list[str]) -> bool:
    """Whether a kernel's or a syslog's lines start near the top, and outnumber the rest."""
    prefixes = PrefixReader(Input("", iter(()), read_options()))
    known = strange = 0
    for line in head:
        try:
            entries = prefixes.entries(line, 0)
        except InvalidInput:
            return True
        if entries is None and not line.startswith((" ", "\t", "|")) and meaning_of(line):
            known += 1
        elif entries is None:
            strange += not (known and line.startswith((" ", "\t")))
        for entry in entries or ():
            known += entry.is_kernels is not None or meaning_of(entry.message) is not None
        if strange > _PREAMBLE_LINES_MAX + known:
            return False
    return known > 0


def parse(file: Input) -> Iterator[KernelRecord]:
    reader = KernelReader(file)
    for line in file.lines:
        yield from reader.read(line)
    reader.finish()
    if not file.read:
        raise InvalidInput(f"{file.name}: found no line of dmesg, kmsg, syslog or the journal")


FORMAT = Format(
    NAME,
    recognises,
    parse,
    relate,
    options=(TZ, HOST, BOOT_TIME, OBSERVED_AT),
    has_stray_bytes=True,
    is_catch_all=True,
)
