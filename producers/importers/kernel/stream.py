"""Follows a kernel log a line at a time, for `import` and `collect` alike.

`KernelReader` turns lines into records. For each host it keeps the time of the last line and the
open bursts, where a burst is a run of like lines with no long pause. A line first moves the host's
time on, which may reveal a new boot: its boot id changed, or its uptime fell. A symptom then joins
its open burst or begins one, and a recovery or a boot closes the bursts that it applies to. A burst
is handed out once, at its first line, and the same object goes on counting afterwards.

An import reads whole files and leaves the rest to `merge.py`. A collector has no end to wait for,
so `KernelStream` raises a fault at its first line, raises it again with its count when asked, and
clears it at a recovery or a boot, or once a momentary one has passed. At most one burst of a fault
is open, and its last count is recorded before it is cleared.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field
from typing import Any

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers.format import Draft, Input
from fabriclog.producers.importers.kernel.context import MessageContext
from fabriclog.producers.importers.kernel.leftovers import PROGRAMS, ROUTINE, suspicious_source
from fabriclog.producers.importers.kernel.lines import LogEntry, PrefixReader
from fabriclog.producers.importers.kernel.meanings import (
    Garbled,
    GpuSeen,
    Meaning,
    Recovery,
    Symptom,
)
from fabriclog.producers.importers.kernel.messages import meaning_of
from fabriclog.producers.importers.kernel.records import (
    Boot,
    Burst,
    KernelRecord,
    LineTime,
    PartSeen,
    RecoverySeen,
    cleared,
    passed,
)
from fabriclog.producers.importers.kernel.storms import StormFolder
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import host_name
from fabriclog.schemas.times import MINUTE, SECOND

# Lines of different processors and tools are out of order by less than this.
DISORDER_US = 2 * SECOND
# The remains of a prefix that no form matched: a bracket, a time of day, the kernel's tag, or
# the number that `srun --label` gives a task.
_UNREAD_PREFIX = re.compile(
    r"\[(?!Hardware|drm)|.{0,60}?(?<![\w:.])\d\d?:\d\d:\d\d(?![\w:])|.{1,120}? kernel: |\S+: NVRM: "
    r"|\d+: "
)
_BANNER = "Linux version "


@dataclass
class _HostState:
    """What the reader remembers of one host between lines."""

    name: str | None
    boot_time: int | None
    last: LineTime | None = None
    booted: int | None = None
    bursts: dict[tuple[str, str], Burst] = field(default_factory=dict)
    places: set[str] = field(default_factory=set)
    mended: dict[str, int] = field(default_factory=dict)
    context: MessageContext = field(default_factory=MessageContext)


class KernelReader:
    """Turns lines into records. A burst is given at its first line, and counts on afterwards."""

    def __init__(self, file: Input) -> None:
        self._file = file
        self._prefixes = PrefixReader(file)
        self._hosts: dict[str | None, _HostState] = {}
        self._previous: LogEntry | None = None
        self._number = 0

    def read(self, line: str) -> list[KernelRecord]:
        self._number += 1
        entries = self._prefixes.entries(line, self._number)
        if entries is None:
            entries = self._bare(line)
        records: list[KernelRecord] = []
        for entry in entries:
            self._file.read += 1
            self._previous = entry
            records += self._records(entry)
        return records

    def finish(self) -> None:
        if self._prefixes.is_inside_object:
            self._file.pass_over(self._number, "the last entry is cut off, and was left out")

    def resume(self, burst: Burst) -> None:
        host = self._host(burst.host)
        host.bursts[burst.symptom.place, burst.symptom.label] = burst
        host.places.add(burst.symptom.place)

    def forget(self, host: str) -> None:
        self._host(host).bursts.clear()

    def end(self, burst: Burst) -> None:
        """Makes the next like line begin a burst of its own."""
        bursts, key = self._host(burst.host).bursts, (burst.symptom.place, burst.symptom.label)
        if bursts.get(key) is burst:
            del bursts[key]

    def latest_time(self, host: str) -> int:
        last = self._host(host).last
        return last.time if last else 0

    def _bare(self, line: str) -> list[LogEntry]:
        """The entry of a line with no prefix: it goes on from the last, or is from `dmesg -t`."""
        text, previous = line.strip(), self._previous
        is_telling = not text.startswith(("{", '"')) and bool("NVRM: " in text or meaning_of(text))
        if is_telling and not _UNREAD_PREFIX.match(text):
            if previous is None or (previous.time is None and previous.uptime is None):
                return [LogEntry(text)]
            if line.startswith((" ", "\t")) or _goes_on(previous.message, text):
                return [previous._replace(message=text)]
        is_title = previous is None and not text.startswith("{")
        if is_telling:
            why = "a line that may tell of a fault was left out, as its time or host could not be read"
            self._file.pass_over(self._number, why)
        elif is_title or line.startswith((" ", "\t")):
            self._file.read += not is_title
            self._file.leave_unused(ROUTINE, not is_title)
        else:
            self._file.pass_over(self._number, "a line in no known form was left out")
        return []

    def _host(self, given: str | None) -> _HostState:
        if (host := self._hosts.get(given)) is None:
            options = self._file.options
            name = self._file.host() or given if given in (None, "localhost") else given
            name = name and host_name(name)
            host = self._hosts.get(name) or _HostState(name, options.boot_time)
            self._hosts[given] = self._hosts[name] = host
        return host

    def _records(self, entry: LogEntry) -> Iterator[KernelRecord]:
        host = self._host(entry.host)
        now, boot = self._advance(host, entry)
        if boot:
            yield boot
        if entry.is_kernels is False:
            self._file.leave_unused(PROGRAMS)
            return
        meaning = host.context.meaning_of(entry.message, now.time, host.bursts.values())
        if meaning is None or _is_routine(meaning, host.bursts.values()):
            if boot is None:
                self._leave_unused(entry.message)
            return
        if isinstance(meaning, Garbled):
            self._file.pass_over(self._number, f"{meaning.what} is garbled or cut off")
            return
        name = self._require(host, entry)
        mended = host.mended.get(meaning.place)
        if mended is not None and 0 <= mended - now.time < SECOND:
            # Whole seconds would lose the order of a link's going up and down again.
            now = now._replace(time=mended + 1)
        if isinstance(meaning, Symptom):
            yield from _count(host, name, meaning, now)
        elif isinstance(meaning, GpuSeen):
            host.places.add(meaning.place)
            yield PartSeen(name, meaning.place, "gpu", now, meaning.uuid)
        elif isinstance(meaning, Recovery):
            mend = RecoverySeen(
                name, f"{name}/{meaning.place}/{meaning.label}", now, meaning.message
            )
            host.bursts = {key: one for key, one in host.bursts.items() if not mend.mends(one)}
            host.mended[meaning.place] = now.time
            yield mend

    def _leave_unused(self, message: str) -> None:
        if source := suspicious_source(message):
            self._file.leave_unused(f"unknown lines of {source}")
            warning = f"a line of {source} is not known, and may tell of a fault: read it"
            self._file.warn(warning, self._number)
        else:
            self._file.leave_unused(ROUTINE)

    def _require(self, host: _HostState, entry: LogEntry) -> str:
        missing = [] if host.name else ["names no host: give --host NAME"]
        if entry.time is None and entry.uptime is not None and host.boot_time is None:
            missing.append("counts seconds since boot: give --boot-time TIME (see `uptime -s`)")
        if missing or not host.name:
            where = self._file.where(self._number)
            raise InvalidInput(f"{where}: the log {', and it '.join(missing)}")
        if entry.time is None and entry.uptime is None and self._file.options.observed_at is None:
            self._file.warn("lines with no time are put at time 0; --observed-at gives one")
        return host.name

    def _advance(self, host: _HostState, entry: LogEntry) -> tuple[LineTime, Boot | None]:
        """The entry's moment, and the boot if this is the first that is heard of it."""
        last, time, uptime = host.last, entry.time, entry.uptime
        is_new = last is not None and _is_new_boot(entry, last)
        if time is None and uptime is not None:
            if is_new and last and host.boot_time is not None:
                host.boot_time = last.time + 1
                advice = "import each boot by itself, with its --boot-time"
                self._file.warn(
                    f"the host rebooted here, and is taken to be back at once; {advice}",
                    self._number,
                )
            time = (host.boot_time or 0) + uptime
            if time >= TIME_LIMIT:
                raise InvalidInput(f"{self._file.where(self._number)}: the time is past 2112")
        elif time is None:
            time = last.time if last else self._file.options.observed_at or 0
        now = LineTime(time, uptime, entry.boot_id)
        host.last = now if uptime is not None or is_new or not last else last._replace(time=time)
        if is_new or (last and time < last.time - DISORDER_US):
            # Where time runs back, logs were joined. Bursts that overlap are merged afterwards.
            host.bursts, host.places, host.mended = {}, set(), {}
        is_dated = entry.time is not None or (uptime is not None and host.boot_time is not None)
        is_first = host.booted is None and (uptime is not None or _tells_of_boot(entry))
        if not (is_new or is_first) or not is_dated:
            return now, None
        host.booted = max(time - (uptime or 0), 0)
        if is_new and last and host.booted <= last.time <= time:
            host.booted = min(last.time + 1, time)
        if host.name is None:
            if entry.message.startswith(_BANNER):
                self._file.warn("a boot was left out, as its host is unknown; --host names it")
            return now, None
        return now, Boot(host.name, host.booted, entry.boot_id)


def _goes_on(message: str, line: str) -> bool:
    """Whether a line is the rest of a message that NVIDIA's driver spreads over several."""
    is_its_own = "Xid" in line or bool(re.match(r"NVRM: (?:The NVIDIA )?GPU ", line))
    return "NVRM: " in message and line.startswith("NVRM: ") and not is_its_own


def _tells_of_boot(entry: LogEntry) -> bool:
    return bool(entry.boot_id) or (entry.is_kernels is True and entry.message.startswith(_BANNER))


def _is_new_boot(entry: LogEntry, last: LineTime) -> bool:
    if entry.boot_id:
        return entry.boot_id != last.boot_id
    if entry.uptime is None or last.uptime is None:
        return _tells_of_boot(entry)
    if entry.uptime >= last.uptime - DISORDER_US:
        return False
    if entry.time is None:
        return entry.uptime < MINUTE
    return entry.time > last.time or _tells_of_boot(entry)


def _is_routine(meaning: Meaning, bursts: Iterable[Burst]) -> bool:
    """Whether it is a line that every boot prints, and that ends no fault here."""
    if not isinstance(meaning, Recovery) or not meaning.is_routine:
        return False
    return not any(burst.symptom.label.startswith(f"{meaning.label}/") for burst in bursts)


def _count(host: _HostState, name: str, symptom: Symptom, now: LineTime) -> Iterator[KernelRecord]:
    burst = host.bursts.get((symptom.place, symptom.label))
    if burst and now.time - burst.last <= burst.pause:
        burst.lines += not symptom.is_echo
        burst.last = max(burst.last, now.time)
        if now.time < burst.first.time:
            burst.first = now
        return
    if symptom.place not in host.places:
        host.places.add(symptom.place)
        yield PartSeen(name, symptom.place, symptom.part, now)
    if symptom.is_momentary:
        # These are told apart by job or program, and so would pile up in an endless log.
        host.bursts = {key: one for key, one in host.bursts.items() if not one.has_passed(now.time)}
    burst = Burst(name, symptom, now, now.time, int(not symptom.is_echo))
    host.bursts[symptom.place, symptom.label] = burst
    yield burst


@dataclass
class _OpenFault:
    """A fault that was raised and not yet cleared, with the count that was last recorded."""

    burst: Burst
    fact: str
    counted: int
    # The fact of its latest recount.
    recounted_as: str | None = None


class KernelStream:
    """The events of an endless log. Its memory grows with the parts, and not with the lines."""

    def __init__(self, file: Input, saved: list[Any] | None = None) -> None:
        self._reader = KernelReader(file)
        self._open: dict[str, _OpenFault] = {}
        self._storms = StormFolder()
        for (host, symptom, first, last, lines), *progress in saved or ():
            known = Symptom(*symptom)
            known = known._replace(attrs=tuple((name, value) for name, value in known.attrs))
            burst = Burst(host, known, LineTime(*first), last, lines)
            self._open[burst.fault] = _OpenFault(burst, *progress[:3])
            ups = [RecoverySeen(host, up[1], LineTime(*up[2]), up[3]) for up in progress[3:]]
            self._storms.resume(burst, next(iter(ups), None))
            if not ups:
                self._reader.resume(burst)

    def feed(self, line: str) -> list[Draft]:
        return self._folded(self._reader.read(line))

    def boot(self, boot: Boot) -> list[Draft]:
        """The events of a boot that the log itself does not tell of."""
        self._reader.forget(boot.host)
        return self._folded([boot])

    def recount(self) -> list[Draft]:
        """Raises again, with their counts, the faults whose bursts have grown."""
        return [one for fault in self._open for one in self._recounted(fault)]

    def expire(self, now: int | None = None) -> list[Draft]:
        """Clears the storms and momentary faults that have passed by `now`, or their host's last line."""
        calmed = self._storms.calmed_by(lambda host: now or self._reader.latest_time(host))
        return [one for recovery in calmed for one in self._drafts(recovery)] + [
            draft
            for fault, one in list(self._open.items())
            if one.burst.has_passed(now or self._reader.latest_time(one.burst.host))
            for draft in self._passed(fault)
        ]

    def saved(self) -> list[Any]:
        """The open faults, each with any recovery that a storm withholds, fit for JSON."""
        return [
            (*astuple(one), *filter(None, [self._storms.withheld(fault)]))
            for fault, one in self._open.items()
        ]

    def _folded(self, records: list[KernelRecord]) -> list[Draft]:
        passed_on = (each for record in records for each in self._storms.feed(record))
        return [one for record in passed_on for one in self._drafts(record)]

    def _drafts(self, record: KernelRecord) -> Iterator[Draft]:
        if isinstance(record, Burst):
            earlier = self._open.get(record.fault)
            if earlier and earlier.burst.symptom.is_momentary:
                yield from self._passed(record.fault)
            yield from self._recounted(record.fault)
            causes = [one.fact for one in self._open.values() if record.comes_of(one.burst)]
            self._open[record.fault] = _OpenFault(record, record.fact, record.count)
            yield record.raised(record.fact, record.first.time, causes)
            return
        yield from record.drafts()
        if isinstance(record, PartSeen):
            return
        for fault, one in list(self._open.items()):
            if not record.mends(one.burst) or one.burst.last > record.time:
                continue
            if one.burst.symptom.is_momentary:
                yield from self._passed(fault, record)
            else:
                yield from self._recounted(fault)
                yield cleared(fault, self._open.pop(fault).fact, record)

    def _passed(self, fault: str, by: Boot | RecoverySeen | None = None) -> Iterator[Draft]:
        yield from self._recounted(fault)
        one = self._open.pop(fault)
        self._reader.end(one.burst)
        yield passed(one.burst, one.recounted_as or one.fact, by)

    def _recounted(self, fault: str) -> Iterator[Draft]:
        if (one := self._open.get(fault)) and one.burst.count > one.counted:
            one.counted = one.burst.count
            recount = one.burst.recounted(one.fact)
            one.recounted_as = recount.fact
            yield recount
