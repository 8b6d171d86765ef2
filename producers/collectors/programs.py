"""Runs the programs that collectors read, without ever blocking on them."""

import os
import selectors
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from fabriclog.producers.collectors.reasons import known_causes
from fabriclog.producers.collectors.session import TICK_SECONDS, Recording, Unreachable
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.text import LINE_CHARACTERS_MAX

_READ_BYTES = 1 << 16
_STDERR_BYTES = 500
_ANSWER_SECONDS = 600


class ChildProcess:
    """A running program, whose output is read line by line as it comes."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self.name = command[0]
        try:
            # In a session of its own, so that Ctrl-C reaches only the collector.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **(environment or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise InvalidInput(f"cannot run {self.name}: {error.strerror}") from None
        self._pipes = selectors.DefaultSelector()
        for pipe in filter(None, (self._process.stdout, self._process.stderr)):
            self._pipes.register(pipe, selectors.EVENT_READ)
        self._unfinished, self._stderr_tail = bytearray(), b""

    @property
    def has_ended(self) -> bool:
        return not self._pipes.get_map()

    def read(self, wait_seconds: float = TICK_SECONDS) -> list[str]:
        """The whole lines that have come."""
        lines: list[str] = []
        for key, _ in [] if self.has_ended else self._pipes.select(wait_seconds):
            if not (data := os.read(key.fd, _READ_BYTES)):
                self._pipes.unregister(key.fileobj)
            if key.fileobj is self._process.stderr:
                self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]
                continue
            self._unfinished += data
            if (
                end := self._unfinished.rfind(b"\n", -len(data)) + 1
                if data
                else len(self._unfinished)
            ):
                text, self._unfinished = self._unfinished[:end], self._unfinished[end:]
                lines += [line.decode(errors="replace") for line in text.splitlines(keepends=True)]
            elif len(self._unfinished) > LINE_CHARACTERS_MAX:
                raise Unreachable(
                    f"{self.name} printed a line of over {LINE_CHARACTERS_MAX:,} bytes"
                )
        return lines

    def require_success(self) -> None:
        """Once it has ended, raise `Unreachable` with its error output if it failed."""
        if status := self._process.wait():
            said = " ".join(self._stderr_tail.decode(errors="replace").split())
            failed = f"{self.name} failed with status {status}"
            error = Unreachable(f"{failed}: {said or 'it printed no error'}")
            causes = known_causes(said)
            error.for_the_log = f"{failed} ({causes})" if causes else failed
            raise error

    def close(self) -> None:
        self._process.kill()
        self._pipes.close()
        with self._process:
            pass


class Interrupted(Exception):
    """The collector was told to stop while it waited for an answer."""


def output_of(
    command: Sequence[str], recording: Recording, environment: Mapping[str, str] | None = None
) -> Iterator[str]:
    """All that a program prints, once it has ended well. Half an answer is never used."""
    lines, deadline = [], time.monotonic() + _ANSWER_SECONDS
    with closing(ChildProcess(command, environment)) as program:
        while not program.has_ended:
            if recording.is_interrupted():
                raise Interrupted
            if time.monotonic() > deadline:
                raise Unreachable(f"{program.name} did not answer in {_ANSWER_SECONDS} seconds")
            lines += program.read()
        program.require_success()
    return iter(lines)
