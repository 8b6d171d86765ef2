"""Runs a collector on a thread, for as long as a test needs it."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fabriclog.collecting import collect
from support.cli import Cli


class Collecting(Cli):
    @contextmanager
    def running(self, collector):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(collect, collector, home=self.home, should_stop=stop.is_set)
            try:
                yield
            finally:
                stop.set()
                self.report = run.result()

    def await_rows(self, query, rows):
        def found():
            return self.rows(query) if (self.home / "log.sqlite").exists() else None

        deadline = time.monotonic() + 30
        while (last := found()) != rows:
            assert time.monotonic() < deadline, last
            time.sleep(0.1)
