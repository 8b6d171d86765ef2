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
_DATE = r"20\d\d-?[01]\d-?[0-3]\d(?:[T_-]\d\d[-:]?\d\d(?:[-:]?\d\d)?Z?)?"
_ENDING = r"log|txt|out|json|jsonl|prom|gz|bz2|xz|zst"
_NO_HOST = re.compile(
    rf"(?:^|[._-])(?:(?P<content>{_CONTENT})|{_DATE})(?=$|[._-])|\.(?:{_ENDING})(?:\.\d+)?(?=$|\.)",
    re.IGNORECASE,
)
_HOST = re.compile(r"(?=.*[a-z])[a-z0-9][a-z0-9._-]*|\d+(?:\.\d+){3}")
# What people number, other than machines.
_OCCASION = re.compile(
    r"(?:job|slurm|run|rank|boot|night|day|week|try|test|file|part|copy|dump|scrape|log|old|new"
    r"|before|after|last|previous|current|today|yesterday|(?:mon|tues|wednes|thurs|fri|satur|sun)day)"
    r"(?![a-z])"
)


def hosts_by_name(paths: Sequence[str]) -> dict[str, str]:
    """The host of each file that is named for one: `gpu117.dmesg`, or `gpu117/dmesg.txt`.

    A name with no digit may be any word, so it counts only if other files are named likewise.
    """
    candidates = {path: found for path in paths if (found := _candidate(PurePath(path)))}
    alike = Counter(pattern for _, pattern, _ in set(candidates.values()))
    return {
        path: host
        for path, (host, pattern, is_plain) in candidates.items()
        if is_plain or (alike[pattern] > 1 and re.search(_CONTENT, pattern, re.IGNORECASE))
    }


def _candidate(path: PurePath) -> tuple[str, str, bool] | None:
    """A possible host, the rest of the name, and whether the host is believed by itself."""
    own = _NO_HOST.sub("", path.name).strip("._-")
    is_in_its_folder = not own or own.isdecimal()
    host = host_name(path.parent.name if is_in_its_folder else own)
    if not _HOST.fullmatch(host) or _OCCASION.match(host):
        return None
    if is_in_its_folder:
        return host, f"{path.parent.parent}/*/{path.name}", False
    return host, path.name.replace(own, "*"), any(map(str.isdigit, host))
