"""Lets a command stop cleanly, and makes sure that Ctrl-C stops it."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130
ctrl_c = threading.Event()

_TIDYING_SECONDS = 2


def watch_for_ctrl_c() -> None:
    """DuckDB turns `KeyboardInterrupt` into another error, and in some calls never sees it.

    So the key is noted, and a process that has not ended soon after is ended, as a crash would.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        return

    def interrupt(*_: object) -> None:
        ctrl_c.set()
        raise KeyboardInterrupt

    def end_if_stuck() -> None:
        while (
            os.read(reader, 1)[0] != signal.SIGINT
            or signal.getsignal(signal.SIGINT) is not interrupt
        ):
            pass
        time.sleep(_TIDYING_SECONDS)
        os._exit(INTERRUPTED)

    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGINT, interrupt)
    threading.Thread(target=end_if_stuck, daemon=True).start()


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """The first signal asks to stop. A second ends the process, which loses nothing stored."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()

    def on_signal(*_: object) -> None:
        stop()
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
