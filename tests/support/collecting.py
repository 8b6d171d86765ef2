"""Runs a collector on a thread, and stands in for the programs that it reads."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from fabriclog.collecting import collect
from support.cli import Cli


class Collecting(Cli):
    def __init__(self, home, log=None):
        super().__init__(home, log)
        self.log = log

    @contextmanager
    def running(self, collector, **options):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            where = {"home": self.home, "log": self.log}
            run = pool.submit(collect, collector, should_stop=stop.is_set, **where, **options)
            try:
                yield
            finally:
                stop.set()
                self.report = run.result()

    def await_rows(self, query, rows):
        def found():
            # The collector may not have made the log yet.
            return self.rows(query) if self.run("sql", "SELECT 1").exit_code == 0 else None

        deadline = time.monotonic() + 60
        while (last := found()) != rows:
            assert time.monotonic() < deadline, last
            time.sleep(0.1)


JOB_COLUMNS = "Cluster|JobID|State|Submit|Start|End|NodeList|AllocTRES\n"
NODE_COLUMNS = "NodeName|TimeStart|TimeEnd|State\n"


class Programs:
    """Python scripts on an otherwise empty PATH. They run in `folder`, with `args`."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        (folder / "bin").mkdir()
        monkeypatch.setenv("PATH", str(folder / "bin"))

    def __call__(self, name, body):
        head = f"import os, sys, time\nos.chdir({str(self.folder)!r})"
        script = f"#!{sys.executable} -S\n{head}\nargs = ' '.join(sys.argv[1:])\n{body}\n"
        self.write(f"bin/{name}", script, mode=0o755)

    def write(self, name, text, mode=0o644):
        """Replace a file at once, as a collector may be reading it."""
        (draft := self.folder / "draft").write_text(text)
        draft.chmod(mode)
        draft.replace(self.folder / name)
        return self.folder / name

    def slurm(self, jobs="", nodes=""):
        """Have sacct and sacctmgr print these rows. Returns the two dumps."""
        dumps = [self.write("jobs", JOB_COLUMNS + jobs), self.write("events", NODE_COLUMNS + nodes)]
        self("sacct", "print(open('jobs').read())")
        self("sacctmgr", "print(open('events').read())")
        return dumps

    def kubectl(self, **listings):
        """Have kubectl list these kinds, and show no change when it watches them."""
        for kind, text in listings.items():
            self.write(kind, text)
        self(
            "kubectl",
            "os.path.exists(sys.argv[2]) or sys.exit('no such resource type')\n"
            "time.sleep(1) if '--watch' in args else print(open(sys.argv[2]).read())",
        )


def job(number, start, end=None, state=None, node="n1"):
    """A row of sacct for four GPUs, which waited no time."""
    state = state or ("COMPLETED" if end else "RUNNING")
    return f"c|{number}|{state}|{start}|{start}|{end or 'Unknown'}|{node}|gres/gpu=4\n"
