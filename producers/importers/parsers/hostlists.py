"""Slurm's hostlists, such as `node[01-03,07],login2`."""

import re
from itertools import product
from math import prod

from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.model import NAME_LENGTH_MAX

HOSTS_MAX = 100_000

_ITEM = r"(?:[^\s,\[\]]++|\[[0-9,\s-]++\])++"
_ITEMS = re.compile(_ITEM)
_HOSTLIST = re.compile(rf"[\s,]*+(?:{_ITEM}[\s,]*+)*+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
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
