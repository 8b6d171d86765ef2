"""Quantities as people read them."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal

from fabriclog.cli.output import Figure, time_text
from fabriclog.replay import phrases as wording

Number = int | Decimal

_KIND_WORDS = {
    **{kind: (kind.upper(), f"{kind.upper()}s") for kind in ("gpu", "nic", "pdu")},
    **{kind: (kind, f"{kind}s") for kind in ("link", "node", "rack", "pool", "port", "device")},
    "switch": ("switch", "switches"),
    "undeclared": ("of no declared kind",) * 2,
}


def whole(number: Number | None) -> Figure | None:
    return None if number is None else Figure(f"{number:,}")


def gpus(milli: Number | None) -> Figure | None:
    return (
        None if milli is None else Figure(f"{Decimal(milli) / 1000:,.3f}".rstrip("0").rstrip("."))
    )


def size(bytes_: Number | None) -> Figure | None:
    return None if bytes_ is None else Figure(wording.size(float(bytes_)))


def share(part: Number, total: Number | None) -> Figure | None:
    return Figure(f"{float(part) / float(total):.0%}") if total else None


def moment(time: datetime | None) -> str | None:
    """Spell a time to the second, in the zone that `--tz` chose."""
    return None if time is None else time_text(time, " ", "seconds")


def clipped(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def parts(numbers: Mapping[str, int]) -> str:
    """Resources by kind, such as "3 links, 1 GPU". A kind that a site made up is left as it is."""

    def counted(kind: str, number: int) -> str:
        one, many = _KIND_WORDS.get(kind, (kind, kind))
        return f"{number:,} {one if number == 1 else many}"

    return ", ".join(counted(kind, number) for kind, number in numbers.items())
