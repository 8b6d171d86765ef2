"""`collect kernel`: this machine's kernel log, from the journal or from /dev/kmsg."""

import errno
import os
import re
import select
import socket
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from datetime import UTC
from functools import partial
from pathlib import Path

from fabriclog.producers.collectors.journal import Journal
from fabriclog.producers.collectors.kernel_history import as_imported
from fabriclog.producers.collectors.poll_loop import keep_trying
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.session import (
    IDLE_TICK_SECONDS,
    TICK_SECONDS,
    Recording,
    Unreachable,
)
from fabriclog.producers.collectors.streams import Stream
from fabriclog.producers.collectors.wall_clock import now_micros
from fabriclog.producers.importers.format import Draft, Input
from fabriclog.producers.importers.kernel.records import Boot
from fabriclog.producers.importers.kernel.stream import KernelStream
from fabriclog.producers.importers.options import Time, read_options
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import host_name

_TOPICS = ("topology", "faults")
_KMSG_SEQ = re.compile(r"[0-9]{1,4},([0-9]{1,19}),")
_COMMIT_SECONDS, _RECOUNT_SECONDS, _RETRY_SECONDS = 0.5, 60, 2
_QUIET_SECONDS = 2
_READ_BYTES = 1 << 16
_SAME_BOOT_MICROS = 120 * 10**6


class Kernel:
    """Collects this machine's kernel log: from the journal, unless `kmsg` names the device."""

    kind = "kernel"

    def __init__(
        self,
        *,
        kmsg: str | os.PathLike[str] | None = None,
        host: str | None = None,
        boot_time: Time | None = None,
    ) -> None:
        self._kmsg = None if kmsg is None else Path(kmsg)
        self._host = host_name(host or socket.gethostname())
        self._boot_id = None if boot_time is not None else _own_boot_id()
        uptime = time.clock_gettime(time.CLOCK_MONOTONIC)
        booted = now_micros() / 1e6 - uptime if boot_time is None else boot_time
        self._options = read_options(tz=UTC, host=self._host, boot_time=booted)
        self.source = f"kernel@{self._host}"

    def follow(self, recording: Recording) -> None:
        name = f"the kernel log of {self._host}"
        position, stream = recording.position(name), recording.stream(name, _TOPICS)
        file = Input(str(self._kmsg or "journalctl"), iter(()), self._options)
        follower = _Follower(recording, position, stream, file)
        lines = (
            partial(self._from_kmsg, self._kmsg, follower)
            if self._kmsg
            else Journal(recording, position, stream).lines
        )

        def attempt() -> None:
            with closing(lines()) as its_lines:
                follower.read(its_lines)

        keep_trying(recording, attempt, _RETRY_SECONDS)

    def _from_kmsg(self, path: Path, follower: "_Follower") -> Generator[str | None, None, None]:
        """The device's lines that are new in this boot, and "" whenever there is none to read."""
        recording, position, stream = follower.recording, follower.position, follower.stream
        booted = self._options.boot_time or 0
        boot_id, boot_time = position.get("boot", (None, None))
        is_same = (
            boot_id == self._boot_id
            and boot_time is not None
            and (bool(boot_id) or abs(booted - boot_time) < _SAME_BOOT_MICROS)
        )
        if not is_same:
            if stream.last_seen:
                stream.cannot_see(f"{path} has nothing from before the reboot", for_good=True)
            position.update(boot=[self._boot_id, booted], seq=-1)
            follower.drafts += follower.faults.boot(Boot(self._host, booted, self._boot_id))
        for line in _device_lines(path, follows=not recording.once):
            if found := _KMSG_SEQ.match(line):
                seq, last = int(found[1]), position["seq"]
                if seq <= last:
                    recording.counts.already_had += 1
                    continue
                if 0 <= last < seq - 1:
                    why = "the kernel overwrote lines before they were read"
                    recording.add_gap("faults", min(seq - last - 1, 1_000_000))
                    recording.warn(f"{why}; see the view `gaps`")
                    # The gap sorts as of now, and answers about the lines' own time would miss it.
                    if stream.is_behind:
                        stream.cannot_see(why, for_good=True)
                position["seq"] = seq
            yield line


class _Follower:
    """Turns lines into events: those up to the present in one commit, and later ones as they come."""

    def __init__(
        self, recording: Recording, position: StreamPosition, stream: Stream, file: Input
    ) -> None:
        self.recording, self.position, self.stream = recording, position, stream
        self.faults = KernelStream(file, position.get("open"))
        self.drafts: list[Draft] = []
        self._file = file

    def read(self, lines: Iterator[str | None]) -> None:
        """Read until the lines or the run end. A "" among them says that all have been read."""
        try:
            is_caught_up = self._read_past(lines)
        except InvalidInput as error:
            self.stream.cannot_see(error)
            self._commit(recounts=True, is_quiet=False, sees=False)
            raise
        self._commit(recounts=True, is_quiet=is_caught_up, sees=is_caught_up)
        if is_caught_up:
            # If only following fails, the next attempt reads up to the present, so all is seen.
            try:
                self._read_present(lines)
            finally:
                self._commit(recounts=True, is_quiet=False, sees=False)

    def _read_past(self, lines: Iterator[str | None]) -> bool:
        for line in lines:
            if line == "":
                return True
            self._feed(line)
            if self.recording.is_over():
                break
        return False

    def _read_present(self, lines: Iterator[str | None]) -> None:
        committed = recounted = heard = time.monotonic()
        for line in lines:
            self._feed(line)
            now = time.monotonic()
            heard = now if line else heard
            # After a long pause of this process, what waits in the pipe is history.
            if self.stream.is_behind:
                return
            if now - committed >= _COMMIT_SECONDS:
                is_due = now - recounted >= _RECOUNT_SECONDS
                committed, recounted = now, now if is_due else recounted
                self._commit(recounts=is_due, is_quiet=now - heard >= _QUIET_SECONDS, sees=True)
                if self.recording.is_over():
                    return

    def _feed(self, line: str | None) -> None:
        try:
            self.drafts += self.faults.feed(line) if line else ()
        except InvalidInput as error:
            self._file.pass_over(0, str(error))

    def _commit(self, *, recounts: bool, is_quiet: bool, sees: bool) -> None:
        drafts, self.drafts = self.drafts, []
        drafts += self.faults.recount() if recounts else ()
        # While older lines are still coming, the wall clock says nothing of their silences.
        drafts += self.faults.expire(now_micros() if is_quiet else None)
        self.recording.add_read(
            self.stream, as_imported(drafts) if self.stream.is_behind else drafts
        )
        if sees:
            self.stream.sees(caught_up=True)
        self.position["open"] = self.faults.saved()
        self.recording.take_in(self._file)
        self.recording.commit()


def _device_lines(path: Path, *, follows: bool) -> Iterator[str]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Unreachable(f"cannot read {path}: {error.strerror}") from None
    unfinished, wait = b"", TICK_SECONDS
    try:
        while True:
            try:
                data = os.read(descriptor, _READ_BYTES)
            except OSError as error:
                # A broken pipe means that lines were overwritten, which their numbers will show.
                if error.errno == errno.EPIPE:
                    continue
                if error.errno != errno.EAGAIN:
                    raise Unreachable(f"cannot read {path}: {error.strerror}") from None
                data = b""
            *lines, unfinished = (unfinished[-_READ_BYTES:] + data).split(b"\n")
            yield from (line.decode(errors="replace") + "\n" for line in lines)
            wait = TICK_SECONDS if data else min(2 * wait, IDLE_TICK_SECONDS)
            if not data:
                yield ""
                if not follows:
                    return
                # The device ends the wait at its next line. A plain file always seems ready.
                select.select([descriptor] if path.is_char_device() else [], [], [], wait)
    finally:
        os.close(descriptor)


def _own_boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    except OSError:
        return None
