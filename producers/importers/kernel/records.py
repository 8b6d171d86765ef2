"""What is worth keeping of a kernel log, and the events and facts that stand for it."""

from dataclasses import dataclass
from typing import NamedTuple

from fabriclog.producers.importers.declarations import declare_host, declare_slot
from fabriclog.producers.importers.format import Draft, draft
from fabriclog.producers.importers.kernel.device_messages import ALSO_ENDED
from fabriclog.producers.importers.kernel.meanings import HOST, Symptom
from fabriclog.schemas.hardware_names import slot_names
from fabriclog.schemas.times import MINUTE, SECOND

NAME = "kernel"
_WHERE = "kernel log"


class LineTime(NamedTuple):
    """When a line was logged, in microseconds since 1970 and since boot."""

    time: int
    uptime: int | None = None
    boot_id: str | None = None

    @property
    def key(self) -> str:
        """Stands for it in a fact. Tools disagree a little on a time, and agree on an uptime."""
        return f"{self.time}" if self.uptime is None else f"{self.time // MINUTE}+{self.uptime}"


@dataclass
class Burst:
    """Like lines with no long pause between them. It grows while they keep coming."""

    host: str
    symptom: Symptom
    first: LineTime
    last: int
    lines: int

    @property
    def fault(self) -> str:
        return f"{self.host}/{self.symptom.place}/{self.symptom.label}"

    @property
    def fact(self) -> str:
        return f"{NAME}/{self.fault}@{self.first.key}"

    @property
    def count(self) -> int:
        return max(self.lines, 1)

    @property
    def pause(self) -> int:
        """The silence that ends it. An application's next error is soon another job's."""
        is_brief = self.symptom.is_momentary or self.symptom.severity in ("app", "info")
        return (5 if is_brief else 60) * MINUTE

    def has_passed(self, time: int) -> bool:
        """Whether it is momentary, and no line that belongs to it can come by this time."""
        # A file system may say much later that it is back.
        wait = 60 * MINUTE if self.symptom.kind == "filesystem" else self.pause
        return self.symptom.is_momentary and time - self.last > wait

    def names_as_cause(self, other: "Burst") -> bool:
        cause = f"{self.host}/{self.symptom.place}/{self.symptom.after}/"
        return other.fault != self.fault and f"{other.fault}/".startswith(cause)

    def comes_of(self, other: "Burst") -> bool:
        """Whether its line names the other as its cause. A panic speaks only of what just was."""
        is_stale = self.symptom.place == HOST and self.first.time - other.last > 5 * MINUTE
        return self.names_as_cause(other) and not is_stale

    def raised(self, fact: str, time: int, follows: list[str]) -> Draft:
        symptom, first = self.symptom, self.first
        attrs = {
            "count": self.count,
            "first_us": first.time,
            "last_us": self.last,
            "uptime_us": first.uptime,
            "boot_id": first.boot_id,
            "after": symptom.after,
            "outlasts_reboot": "true" if symptom.outlasts_reboot else None,
            "momentary": "true" if symptom.is_momentary else None,
            **dict(symptom.attrs),
        }
        return draft(
            _WHERE,
            "fault.raised",
            time,
            fact,
            follows,
            fault=self.fault,
            resource=self.host if symptom.place == HOST else f"{self.host}/{symptom.place}",
            kind=symptom.kind,
            code=symptom.code,
            severity=symptom.severity,
            message=symptom.message or None,
            attrs={name: str(value) for name, value in attrs.items() if value is not None},
        )

    def recounted(self, raised_as: str, *earlier_counts: str) -> Draft:
        fact = f"{raised_as}*{self.count}*{self.first.key}"
        return self.raised(fact, self.last, [raised_as, *earlier_counts])


class Boot(NamedTuple):
    """A host's start, which ends most of its faults."""

    host: str
    time: int
    boot_id: str | None

    @property
    def fact(self) -> str:
        return f"{NAME}/{self.host}/boot@{self.boot_id or self.time // SECOND}"

    def drafts(self) -> list[Draft]:
        attrs = {"boot_id": self.boot_id} if self.boot_id else None
        fields = {"action": "reboot", "resource": self.host, "message": "booted", "attrs": attrs}
        booted = draft(_WHERE, "operator.acted", self.time, self.fact, (), **fields)
        return [declare_host(_WHERE, self.host, self.time), booted]

    def mends(self, burst: Burst) -> bool:
        is_its_own = self.boot_id is not None and self.boot_id == burst.first.boot_id
        return burst.host == self.host and not (burst.symptom.outlasts_reboot or is_its_own)


class RecoverySeen(NamedTuple):
    """A line that says that a part works again. It is kept for faults that come in later."""

    host: str
    faults: str
    at: LineTime
    message: str

    @property
    def time(self) -> int:
        return self.at.time

    @property
    def fact(self) -> str:
        return f"{NAME}/{self.faults}@mended@{self.at.key}"

    def drafts(self) -> list[Draft]:
        message = f"{self.faults}: {self.message}"
        attrs = {"mends": self.faults}
        return [draft(_WHERE, "note", self.time, self.fact, message=message, attrs=attrs)]

    def mends(self, burst: Burst) -> bool:
        if f"{burst.fault}/".startswith(f"{self.faults}/"):
            return True
        symptom = burst.symptom
        others = ALSO_ENDED.get(self.faults.removeprefix(f"{burst.host}/{symptom.place}/"))
        return bool(others and symptom.label.startswith(others) and not symptom.outlasts_reboot)


class PartSeen(NamedTuple):
    """A device in a slot, or the host itself. A GPU whose UUID is known is named by that."""

    host: str
    place: str
    kind: str
    at: LineTime
    uuid: str | None = None

    def drafts(self) -> list[Draft]:
        host, time = self.host, self.at.time
        if self.place == HOST:
            return [declare_host(_WHERE, host, time)]
        if self.uuid is None:
            part = declare_slot(_WHERE, host, self.place, self.kind, time)
        else:
            fact = f"{NAME}/{host}/{self.place}/{self.uuid}@{self.at.key}"
            aliases = slot_names(host, self.place)
            fields = {"resource": self.uuid, "kind": "gpu", "parent": host, "aliases": aliases}
            part = draft(_WHERE, "resource.declared", time, fact, (), **fields)
        return [declare_host(_WHERE, host, time), part]


KernelRecord = Burst | Boot | RecoverySeen | PartSeen


def cleared(fault: str, raised_as: str, by: Boot | RecoverySeen) -> Draft:
    fact = f"{raised_as}@cleared"
    return draft(_WHERE, "fault.cleared", by.time, fact, [raised_as, by.fact], fault=fault)


def passed(burst: Burst, raised_as: str, by: Boot | RecoverySeen | None) -> Draft:
    """Clears a momentary fault: at its last line, unless a line soon told of recovery.

    `raised_as` is the fact of its latest raise, since a recount opens it again.
    """
    if isinstance(by, RecoverySeen) and burst.last <= by.time and not burst.has_passed(by.time):
        return cleared(burst.fault, raised_as, by)
    fact = f"{raised_as}@cleared"
    return draft(_WHERE, "fault.cleared", burst.last, fact, [raised_as], fault=burst.fault)
