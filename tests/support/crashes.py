"""Stops the projector dead at a chosen step. Its hook cannot be removed: use it in a subprocess."""

import os
import re
import sys
from contextlib import contextmanager
from pathlib import Path

# Python's audit event, and the file that it is about to touch.
STEPS = {
    "write a part": r"open .*\.(parquet|arrow)",
    "write the manifest": r"open .*\.draft",
    "commit": r"os\.rename .*\.draft",
    "write the template": r"open .*\.partial",
    "write the catalog": r"open .*/draft-catalog",
    "link the catalog": r"os\.link .*/draft-catalog",
    "publish": r"os\.rename .*/draft-catalog",
    "note the check": r"open .*/checked",
    "sweep a catalog": r"os\.remove .*\.duckdb",
    "sweep a manifest": r"os\.remove .*\.json",
    "sweep a part": r"os\.remove .*\.(parquet|arrow)",
}


class Crash(BaseException):
    pass


class Crasher:
    """From the crash on, no thread can change the store, so no `finally` can tidy it."""

    def __init__(self):
        self._folder = None
        self.has_crashed = False
        sys.addaudithook(self._hear)

    @contextmanager
    def before(self, home, step, times, folder="store"):
        """Crash when the step is about to be taken for that time, if it comes to that."""
        self._step, self._left, self._torn = STEPS[step], times, None
        self._folder, self.has_crashed = str(home / folder), False
        try:
            yield
        except Crash:
            pass
        finally:
            self._folder = None
        if self._torn:
            Path(self._torn).write_bytes(b"half of a fi")

    def _hear(self, event, arguments):
        if self._folder is None or event not in ("open", "os.rename", "os.link", "os.remove"):
            return
        path = str(arguments[0])
        only_reads = event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if only_reads or not path.startswith(self._folder):
            return
        if not self.has_crashed and re.fullmatch(self._step, f"{event} {path}"):
            self._left -= 1
            self.has_crashed = self._left == 0
            if self.has_crashed and event == "open":
                self._torn = path
        if self.has_crashed:
            raise Crash
