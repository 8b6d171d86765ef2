"""Real processes that are quick to start, and the work that tests interrupt in them."""

import json
import logging
import multiprocessing
import os
import resource
import sys
import tempfile
from contextlib import closing, redirect_stderr, suppress
from itertools import count

import fabriclog
from fabriclog.cli.main import app
from fabriclog.log.open_log import open_log
from fabriclog.schemas.tables import to_json_events

_RUNAWAY_BYTES = 8 << 30
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "fabriclog.cli.main",
        "fabriclog.operations.recorder",
        "fabriclog.operations.import_files",
        "fabriclog.operations.open_producer",
    ]
)


class Victim:
    """Runs `work(tell, *arguments)`. It has begun when this returns."""

    def __init__(self, scratch, work, *arguments):
        self._inbox, outbox = _CONTEXT.Pipe(duplex=False)
        self.process = _CONTEXT.Process(target=_run, args=(outbox, scratch, work, arguments))
        self.process.start()
        outbox.close()
        self._inbox.recv()

    def next_word(self):
        return self._inbox.recv()

    def finish(self):
        """Its exit status, and all that it told."""
        told = []
        with suppress(EOFError, OSError), self._inbox:
            while True:
                told.append(self._inbox.recv())
        self.process.join()
        return self.process.exitcode, told

    def kill_after(self, seconds):
        self.process.join(seconds)
        self.process.kill()
        return self.finish()


class _ExitOnWarning(logging.Handler):
    """A kill must leave nothing to mend, and a mended store is reported by a warning."""

    def emit(self, record):
        print(record.getMessage(), file=sys.stderr, flush=True)
        os._exit(1)


def _run(outbox, scratch, work, arguments):
    # A killed process cannot remove its temporary folder.
    tempfile.tempdir = str(scratch)
    outbox.send("begun")
    work(outbox.send, *arguments)


def _allow_no_warning():
    logging.getLogger("fabriclog").addHandler(_ExitOnWarning(logging.WARNING))


def produce(tell, home, source, flushes=None):
    """Tells the ids of each flush."""
    _allow_no_warning()
    with fabriclog.producer(source, home=home) as producer:
        for number in count() if flushes is None else range(flushes):
            ids = [producer.kv_written(source, [number, n]) for n in range(number % 7)]
            ids.append(producer.note("x" * 20_000))
            assert producer.flush()
            tell(list(map(str, ids)))


def append(tell, home, source, lines):
    """Tells the ids of each append, which spans two topics."""
    with fabriclog.open(home, create=True) as recorder:
        for first in count(1, lines):
            seqs = range(first, first + lines)
            bodies = [
                {"type": "fault.cleared", "fault": "f"},
                {"type": "note", "message": "x" * 9000},
            ]
            stamps = ({"source": source, "epoch": 1, "seq": seq, "clock": seq} for seq in seqs)
            recorder.append_lines(json.dumps(each | bodies[each["seq"] % 2]) for each in stamps)
            tell([f"{source}/1#{seq}" for seq in seqs])


def import_file(tell, home, path):
    _allow_no_warning()
    with fabriclog.open(home, create=True) as recorder:

        def progress(done, total):
            if done == 0 and total and total != path.stat().st_size:
                tell("appending")

        fabriclog.import_files(recorder, path, progress=progress)


def project(tell, home, rebuild=False, until=None):
    _allow_no_warning()
    os.environ["FABRICLOG_GRACE_SECONDS"] = "0"
    with fabriclog.open(home, create=True) as recorder:
        tell(recorder.project(rebuild=rebuild).events)
        while until and not until.exists():
            tell(recorder.project().events)


def measured_command(tell, errors, arguments):
    """Tells a command's exit status, and the most memory that it had in use, in bytes."""
    # Only so that a runaway spares the machine. This limit also counts what is reserved and never
    # used: 1 GiB by Arrow's allocator, and a stack for each of DuckDB's threads.
    resource.setrlimit(resource.RLIMIT_DATA, (_RUNAWAY_BYTES, _RUNAWAY_BYTES))
    with errors.open("w") as file, redirect_stderr(file):
        try:
            app(list(map(str, arguments)))
        except SystemExit as end:
            tell((end.code, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10))


def logged_events(home):
    """Each record of the log itself, where a copy is not hidden."""
    with closing(open_log(home)) as log:
        decoded = [log.codec.decode(each.topic, each.values) for each in log.read({}, log.end())]
    assert not any(each.rejects for each in decoded)
    columns = ["source", "epoch", "seq", "type", "fact"]
    return [event for each in decoded for event in to_json_events(each.table.select(columns))]
