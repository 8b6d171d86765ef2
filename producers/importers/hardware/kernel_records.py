"""What is worth keeping of a kernel log, and the events and facts that stand for it."""

from dataclasses import dataclass
from typing import NamedTuple

from fabriclog.producers.importers.fields import SECOND_US
from fabriclog.producers.importers.hardware.kernel_messages import Symptom
from fabriclog.producers.importers.hardware.parts import declare_host, declare_slot
from fabriclog.producers.importers.model import Draft, draft
from fabriclog.producers.naming import slot_names

NAME = "kernel"
MINUTE_US = 60 * SECOND_US
_WHERE = "kernel log"


class Moment(NamedTuple):
    time: int
    uptime: int | None = None
    boot_id: str | None = None

    @property
    def key(self) -> str:
        """Tools disagree a little on a line's time, and agree on its uptime."""
        return f"{self.time}" if self.uptime is None else f"{self.time // MINUTE_US}+{self.uptime}"


@dataclass
class Burst:
    """Like lines with no long pause between them. It grows while they keep coming."""

    host: str
    symptom: Symptom
    first: Moment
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
        return (5 if self.symptom.severity in ("app", "info") else 60) * MINUTE_US

    def comes_of(self, other: "Burst") -> bool:
        cause = f"{self.host}/{self.symptom.place}/{self.symptom.after}/"
        return other.fault != self.fault and f"{other.fault}/".startswith(cause)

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
        }
        return draft(
            _WHERE,
            "fault.raised",
            time,
            fact,
            follows,
            fault=self.fault,
            resource=f"{self.host}/{symptom.place}",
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
    host: str
    time: int
    boot_id: str | None

    @property
    def fact(self) -> str:
        return f"{NAME}/{self.host}/boot@{self.boot_id or self.time // SECOND_US}"

    def drafts(self) -> list[Draft]:
        attrs = {"boot_id": self.boot_id} if self.boot_id else None
        fields = {"action": "reboot", "resource": self.host, "message": "booted", "attrs": attrs}
        booted = draft(_WHERE, "operator.acted", self.time, self.fact, (), **fields)
        return [declare_host(_WHERE, self.host, self.time), booted]

    def mends(self, burst: Burst) -> bool:
        is_its_own = self.boot_id is not None and self.boot_id == burst.first.boot_id
        return burst.host == self.host and not (burst.symptom.outlasts_reboot or is_its_own)


class Mend(NamedTuple):
    """A line that says that a part works again. It is kept for faults that come in later."""

    host: str
    faults: str
    at: Moment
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
        return f"{burst.fault}/".startswith(f"{self.faults}/")


class Part(NamedTuple):
    """A device in a slot. A GPU whose UUID is known is named by that."""

    host: str
    place: str
    kind: str
    at: Moment
    uuid: str | None = None

    def drafts(self) -> list[Draft]:
        host, time = self.host, self.at.time
        if self.uuid is None:
            part = declare_slot(_WHERE, host, self.place, self.kind, time)
        else:
            fact = f"{NAME}/{host}/{self.place}/{self.uuid}@{self.at.key}"
            aliases = slot_names(host, self.place)
            fields = {"resource": self.uuid, "kind": "gpu", "parent": host, "aliases": aliases}
            part = draft(_WHERE, "resource.declared", time, fact, (), **fields)
        return [declare_host(_WHERE, host, time), part]


Record = Burst | Boot | Mend | Part


def cleared(fault: str, raised_as: str, by: Boot | Mend) -> Draft:
    fact = f"{raised_as}@cleared"
    return draft(_WHERE, "fault.cleared", by.time, fact, [raised_as, by.fact], fault=fault)
