"""Reads and writes Slurm's hostlists, such as `node[01-03,07],login2`."""

import re
import sys
from collections.abc import Iterable
from itertools import product
from math import prod

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import NAME_LENGTH_MAX

HOSTS_MAX = 100_000

_ITEM = r"(?:[^\s,\[\]]++|\[[0-9,\s-]++\])++"
_ITEMS = re.compile(_ITEM)
_HOSTLIST = re.compile(rf"[\s,]*+(?:{_ITEM}[\s,]*+)*+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_NUMBERED = re.compile(r"(?s)(.*?)([0-9]{1,18})([^0-9]*)")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*")


def is_hostlist(text: str) -> bool:
    return _HOSTLIST.fullmatch(text) is not None


def expand_hostlist(text: str) -> list[str]:
    """Each name once, in the order written. Several brackets in a name give a cross product."""
    if not is_hostlist(text):
        raise InvalidInput(f"{text[:60]!r} is not a hostlist such as node[01-03,07],login2")
    hosts: list[str] = []
    for item in _ITEMS.findall(text):
        pieces = _BRACKETS.split(item)
        ranges = [[_range(one) for one in inside.split(",")] for inside in pieces[1::2]]
        width = sum(map(len, pieces[::2])) + sum(max(pad for _, pad in one) for one in ranges)
        if width > NAME_LENGTH_MAX:
            raise InvalidInput(f"a host's name has more than {NAME_LENGTH_MAX:,} characters")
        if len(hosts) + prod(sum(len(span) for span, _ in one) for one in ranges) > HOSTS_MAX:
            raise InvalidInput(f"{text[:60]!r} names more than {HOSTS_MAX:,} hosts")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{pad}}" for span, pad in one for n in span] for one in ranges]
        hosts += map("".join, product(*choices))
    return list(dict.fromkeys(hosts))


def _range(text: str) -> tuple[range, int]:
    """The numbers, and the width that they are padded to."""
    match = _RANGE.fullmatch(text)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise InvalidInput(f"{text[:60]!r} is not a rising range such as 01-16")
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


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
