"""Counts, lists, sizes and durations inside a sentence."""

import re
import sys
from collections.abc import Iterable

_NUMBERED = re.compile(r"(?s)(.*?)([0-9]{1,18})([^0-9]*)")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Iterable[str], shown: int = 3) -> str:
    listed = list(names)
    more = f" and {len(listed) - shown:,} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + more


def distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    """Each name once, in its first place."""
    return tuple(dict.fromkeys(name for name in names if name))


def hostlist(names: Iterable[str], shown: int | None = None, separator: str = ",") -> str:
    """Names folded as Slurm writes and reads them: gpu[001-116,118],login2.

    With `shown`, a list of more ranges than that is cut short, and says how many names are left.
    """
    numbers: dict[tuple[str, str], set[str]] = {}
    for name in names:
        match = _NUMBERED.fullmatch(name)
        before, digits, after = match.groups() if match else (name, "", "")
        numbers.setdefault((before, after), set()).add(digits)
    lists: list[str] = []
    room, left_out = sys.maxsize if shown is None else shown, 0
    for (before, after), found in sorted(numbers.items()):
        runs = _runs(sorted(found, key=lambda digits: (len(digits), digits)))
        left_out += sum(map(len, runs[room:]))
        kept, room = runs[:room], max(room - len(runs), 0)
        if kept and kept[0] == [""]:
            lists.append(before + kept.pop(0)[0])
        ranges = ",".join(run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in kept)
        if ranges:
            lists.append(f"{before}{ranges if ranges.isdecimal() else f'[{ranges}]'}{after}")
    return separator.join(lists) + (f" and {left_out:,} more" if left_out else "")


def _runs(numbers: list[str]) -> list[list[str]]:
    """Runs of consecutive numbers. A run has one padding, so 9-10 is one and 9,010 is two."""
    runs: list[list[str]] = []
    for digits in numbers:
        last = runs[-1][-1] if runs else ""
        if last and digits == str(int(last) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(digits)
        else:
            runs.append([digits])
    return runs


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
