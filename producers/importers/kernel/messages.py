"""Finds what one kernel message means, from the tables for devices, hosts and storage."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from fabriclog.producers.importers.kernel import device_messages, host_messages, storage_messages
from fabriclog.producers.importers.kernel.meanings import Meaning

_Reader = Callable[[re.Match[str]], Meaning | None]

_MESSAGE_LENGTH_MAX = 500
# An OOM kill's summary names two cgroups ahead of the process, and a pod's paths are long.
_OOM_SUMMARY_LENGTH_MAX = 1024
# What some tools leave ahead of the kernel's own words: its name, an uptime, a thread's id.
_LEFTOVERS = re.compile(r"(?:kernel: |\[ ?[TC]?[\d.]+\] ?)*")
# Most lines say nothing of faults, and one search for a few words sets them aside.
_HINT = re.compile("|".join(device_messages.HINTS + host_messages.HINTS + storage_messages.HINTS))


def _compiled(patterns: Iterable[tuple[str, _Reader]]) -> list[tuple[re.Pattern[str], _Reader]]:
    return [(re.compile(pattern, re.I | re.A), reader) for pattern, reader in patterns]


_ANYWHERE = _compiled(device_messages.PATTERNS)
_AT_THE_START = _compiled((*host_messages.PATTERNS, *storage_messages.PATTERNS))


def meaning_of(message: str) -> Meaning | None:
    """What a message says of faults, or None for the many that say nothing."""
    if not _HINT.search(message.lower().replace("\N{NO-BREAK SPACE}", " ")):
        return None
    is_long = "oom-kill:" in message
    return _meaning(message[: _OOM_SUMMARY_LENGTH_MAX if is_long else _MESSAGE_LENGTH_MAX])


@lru_cache(maxsize=1024)
def _meaning(message: str) -> Meaning | None:
    message = " ".join(message.encode(errors="replace").decode().split())
    words = _LEFTOVERS.sub("", message, count=1)
    for pattern, reader in _AT_THE_START:
        if found := pattern.match(words):
            return reader(found)
    for pattern, reader in _ANYWHERE:
        if found := pattern.search(message):
            return reader(found)
    return None
