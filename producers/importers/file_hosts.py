"""Tells hosts from the names of files that were gathered one for each machine."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from fabriclog.schemas.hardware_names import host_name

_CONTENT = (
    r"dmesg|kern|kernel|kmsg|journal|journalctl|syslog|messages|nvidia-smi|topo|nvlink|metrics"
    r"|node.exporter|dcgm"
)
_DATE = r"20\d\d[-_]?[01]\d[-_]?[0-3]\d(?:[T_-]\d\d[-:]?\d\d(?:[-:]?\d\d)?Z?)?|\d{10}"
_ENDING = r"log|txt|out|json|jsonl|prom|gz|bz2|xz|zst"
_NO_HOST = re.compile(
    rf"(?:^|[._-])(?:{_CONTENT}|{_DATE})(?=$|[._-])|\.(?:{_ENDING})(?:\.\d+)?(?=$|\.)",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?=.*[a-z])[a-z0-9][a-z0-9._-]*|\d+(?:\.\d+){3}")
# What people number, other than machines.
_OCCASION = re.compile(
    r"(?:job|slurm(?![-_][a-z])|s?xid|run|rank|boot|night|day|week|try|test|file|part|copy|dump|scrape|log|old|new"
    r"|before|after|last|previous|current|today|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
    r"(?![a-z])"
)


def hosts_by_name(paths: Sequence[str]) -> dict[str, str]:
    """The host of each file that is named for one: `gpu117.dmesg`, or `gpu117/dmesg.txt`.

    A name with no digit may be any word, so it counts only if other files are named likewise.
    """
    parsed = {path: PurePath(path) for path in paths}
    namesakes = Counter(path.name for path in set(parsed.values()))
    candidates = {
        text: found
        for text, path in parsed.items()
        if (found := _candidate(path, has_namesakes=namesakes[path.name] > 1))
    }
    alike = Counter(pattern for _, pattern, _ in set(candidates.values()))
    return {
        path: host
        for path, (host, pattern, is_plain) in candidates.items()
        if is_plain or (alike[pattern] > 1 and re.search(_CONTENT, pattern, re.IGNORECASE))
    }


def _candidate(path: PurePath, *, has_namesakes: bool) -> tuple[str, str, bool] | None:
    """A possible host, the rest of the name, and whether the host is believed by itself."""
    # What follows `gpu3-dmesg`, such as `-after-reboot`, describes the file.
    pieces = (piece.strip("._-") for piece in _NO_HOST.split(path.name))
    own = next(filter(None, pieces), "")
    folder = path.parent.parent.parent if path.parent.match("var/log") else path.parent
    is_in_its_folder = not own or own.isdecimal()
    # The same name in folders of hosts, and not of days, cannot be the host's.
    if has_namesakes and _is_host(folder.name) and not _NO_HOST.search(folder.name):
        is_in_its_folder |= bool(re.match(_CONTENT, path.name, re.IGNORECASE))
    host = host_name(folder.name if is_in_its_folder else own)
    if not _is_host(host):
        return None
    if is_in_its_folder:
        return host, f"{folder.parent}/*/{path.name}", False
    return host, path.name.replace(own, "*"), any(map(str.isdigit, host))


def _is_host(name: str) -> bool:
    return bool(_HOST.fullmatch(name.lower())) and not _OCCASION.match(name.lower())
