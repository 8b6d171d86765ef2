"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.3


class _Bar:
    def __init__(self, label: str) -> None:
        self._label = label
        self._began = time.monotonic()
        self._shown: Progress | None = None

    def update(self, done: int, total: int | None) -> None:
        if not sys.stderr.isatty() or time.monotonic() - self._began < _QUIET_SECONDS:
            return
        if total is not None and done >= total:
            self.close()
            return
        if self._shown is None:
            self._shown = self._start()
        self._shown.update(self._shown.task_ids[0], completed=done, total=total)

    def close(self) -> None:
        if self._shown is not None:
            self._shown.stop()
            self._shown = None

    def _start(self) -> "Progress":
        from rich.console import Console
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        bar.add_task(self._label)
        bar.start()
        return bar


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function of (done, total). The bar shows only on a terminal, and leaves no trace."""
    bar = _Bar(label)
    try:
        yield bar.update
    finally:
        bar.close()
