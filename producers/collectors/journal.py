"""Reads the kernel's entries in the systemd journal, across boots, through journalctl."""

import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing

from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.programs import ChildProcess
from fabriclog.producers.collectors.session import (
    IDLE_TICK_SECONDS,
    TICK_SECONDS,
    Recording,
    Unreachable,
)
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.importers.kernel.lines import GPFS_SENDER

_JOURNALCTL = ("journalctl", "--output=json", "--all", "--no-pager")
_SENDERS = ("_TRANSPORT=kernel", "+", f"SYSLOG_IDENTIFIER={GPFS_SENDER}", "_UID=0")
_CURSOR = re.compile(r'"__CURSOR"\s*:\s*"([^"]+)"')
# An entry gets a new sequence number when journald moves it from /run to /var.
_SEQUENCE = re.compile(r"\b[si]=[0-9a-f]+;")


class Journal:
    """The kernel's lines after the saved cursor."""

    def __init__(self, recording: Recording, position: StreamPosition, stream: Stream) -> None:
        self._recording, self._position, self._stream = recording, position, stream
        self._has_found_cursor = False

    def lines(self) -> Generator[str | None, None, None]:
        """Each line, with None while older lines are awaited and "" whenever all have been read."""
        # Since systemd 250, --follow shows only this boot, and a crash's last lines are in the last.
        before, self._has_found_cursor = self._position.get("cursor"), False
        has_lines = False
        for line in self._read():
            has_lines |= bool(line)
            yield line or None
        if not self._has_found_cursor and (before or not has_lines):
            yield from self._check_reach(has_lines=has_lines)
        yield ""
        if not self._recording.once:
            yield from self._read("--follow", "--no-tail")

    def _read(self, *options: str) -> Iterator[str]:
        # --after-cursor skips one entry even if the cursor's own is gone, or is of another boot.
        cursor = self._position.get("cursor")
        start = [f"--cursor={cursor}"] if cursor else []
        for line in _output([*_JOURNALCTL, *options, *start, *_SENDERS]):
            if found := _CURSOR.search(line):
                if cursor and _SEQUENCE.sub("", found[1]) == _SEQUENCE.sub("", cursor):
                    self._has_found_cursor = True
                    continue
                self._position["cursor"] = found[1]
            yield line

    def _check_reach(self, *, has_lines: bool) -> Iterator[None]:
        """Tell a quiet kernel from a journal that cannot be read, or that has dropped lines."""
        oldest = ""
        with closing(_output([*_JOURNALCTL, "--system"])) as output:
            for oldest in output:
                if oldest.startswith("{"):
                    break
                yield None
        if (begins := _time_of(oldest)) is None and not has_lines:
            # It says so only in a hint, and exits with 0.
            raise Unreachable(
                "journalctl shows no system journal: run as root or in the group systemd-journal, "
                "or read --kmsg /dev/kmsg"
            )
        if begins and self._stream.last_seen and begins > self._stream.last_seen:
            why = "the journal no longer has that time: it was rotated, or is not kept across boots"
            self._stream.cannot_see(why, for_good=True)
            self._recording.warn(f"kernel lines may be lost, as {why}")
        elif "cursor" not in self._position:
            self._recording.warn("the journal has no kernel lines; in a container it never has")


def _output(command: list[str]) -> Generator[str, None, None]:
    """A program's lines, and "" whenever there is nothing to read."""
    with closing(ChildProcess(command)) as program:
        wait = TICK_SECONDS
        while not program.has_ended:
            lines = program.read(wait)
            wait = TICK_SECONDS if lines else min(2 * wait, IDLE_TICK_SECONDS)
            yield from lines or [""]
        program.require_success()


def _time_of(entry: str) -> int | None:
    try:
        return int(json.loads(entry)["__REALTIME_TIMESTAMP"])
    except (ValueError, KeyError, TypeError):
        return None
