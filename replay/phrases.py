"""Counts, lists, sizes and durations inside a sentence."""

from collections.abc import Iterable


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = 3) -> str:
    listed = list(names)
    more = f" and {len(listed) - shown:,} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + more


def distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    """Each name once, in its first place."""
    return tuple(dict.fromkeys(name for name in names if name))


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if amount < 1024:
            return f"{amount:,.{0 if float(amount).is_integer() else 1}f} {unit}"
        amount /= 1024
    return f"{amount:,.1f} PiB"


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds:.3g} s"
