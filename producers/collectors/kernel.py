"""`collect kernel`: this machine's kernel log, from the journal or from /dev/kmsg."""

import errno
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC
from pathlib import Path

from fabriclog.producers.collectors.poll_loop import keep_trying
from fabriclog.producers.collectors.positions import StreamPosition
from fabriclog.producers.collectors.programs import ChildProcess
from fabriclog.producers.collectors.session import (
    TICK_SECONDS,
    Recording,
    Unreachable,
    now_micros,
)
from fabriclog.producers.importers.format import Input
from fabriclog.producers.importers.kernel.lines import GPFS_SENDER
from fabriclog.producers.importers.kernel.records import Boot
from fabriclog.producers.importers.kernel.stream import KernelStream
from fabriclog.producers.importers.options import Time, read_options
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.hardware_names import host_name

_CURSOR = re.compile(r'"__CURSOR"\s*:\s*"([^"]+)"')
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
        position = recording.position(f"the kernel log of {self._host}")
        file = Input(str(self._kmsg or "journalctl"), iter(()), self._options)
        stream = KernelStream(file, position.get("open"))

        def commit(*, recounts: bool, is_caught_up: bool) -> None:
            if recounts:
                recording.add_draft(*stream.recount())
            # While older lines are still coming, the wall clock says nothing of their silences.
            recording.add_draft(*stream.expire(now_micros() if is_caught_up else None))
            position["open"] = stream.saved()
            recording.take_in(file)
            recording.commit()

        def attempt() -> None:
            committed = recounted = heard = time.monotonic()
            is_caught_up = False
            lines = (
                self._from_kmsg(self._kmsg, recording, position, stream)
                if self._kmsg
                else self._from_journal(recording, position)
            )
            try:
                for line in lines:
                    try:
                        for one in stream.feed(line) if line else ():
                            recording.add_draft(one)
                    except InvalidInput as error:
                        file.pass_over(0, str(error))
                    now = time.monotonic()
                    heard = now if line else heard
                    if now - committed >= _COMMIT_SECONDS:
                        is_due = now - recounted >= _RECOUNT_SECONDS
                        committed, recounted = now, now if is_due else recounted
                        commit(recounts=is_due, is_caught_up=now - heard >= _QUIET_SECONDS)
                        if recording.is_over():
                            break
                else:
                    is_caught_up = True
            finally:
                commit(recounts=True, is_caught_up=is_caught_up)

        keep_trying(recording, attempt, _RETRY_SECONDS)

    def _from_journal(self, recording: Recording, position: StreamPosition) -> Iterator[str]:
        """The journal's lines after the saved cursor, and "" whenever there is nothing to read."""
        senders = ["_TRANSPORT=kernel", "+", f"SYSLOG_IDENTIFIER={GPFS_SENDER}", "_UID=0"]
        command = ["journalctl", *senders, "--output=json", "--all", "--no-pager"]
        command += [] if recording.once else ["--follow", "--no-tail"]
        # With no cursor it begins with all that the journal has, which earlier boots are part of.
        command += [f"--after-cursor={position['cursor']}"] if "cursor" in position else []
        with closing(ChildProcess(command)) as program:
            while not program.has_ended:
                for line in program.read() or [""]:
                    if cursor := _CURSOR.search(line):
                        position["cursor"] = cursor[1]
                    yield line
            program.require_success()

    def _from_kmsg(
        self, path: Path, recording: Recording, position: StreamPosition, stream: KernelStream
    ) -> Iterator[str]:
        """The device's lines that are new in this boot, and "" whenever there is none to read."""
        booted = self._options.boot_time or 0
        boot_id, boot_time = position.get("boot", (None, None))
        is_same = (
            boot_id == self._boot_id
            and boot_time is not None
            and (bool(boot_id) or abs(booted - boot_time) < _SAME_BOOT_MICROS)
        )
        if not is_same:
            position.update(boot=[self._boot_id, booted], seq=-1)
            recording.add_draft(*stream.boot(Boot(self._host, booted, self._boot_id)))
        for line in _device_lines(path, follows=not recording.once):
            if found := _KMSG_SEQ.match(line):
                seq, last = int(found[1]), position["seq"]
                if seq <= last:
                    recording.counts.already_had += 1
                    continue
                if 0 <= last < seq - 1:
                    recording.add_gap("faults", min(seq - last - 1, 1_000_000))
                    recording.warn(
                        "the kernel overwrote lines before they were read; see the view `gaps`"
                    )
                position["seq"] = seq
            yield line


def _device_lines(path: Path, *, follows: bool) -> Iterator[str]:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        raise Unreachable(f"cannot read {path}: {error.strerror}") from None
    unfinished = b""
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
            if not data:
                if not follows:
                    return
                time.sleep(TICK_SECONDS)
                yield ""
    finally:
        os.close(descriptor)


def _own_boot_id() -> str | None:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip().replace("-", "")
    except OSError:
        return None
