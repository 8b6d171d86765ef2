"""A job's output: Slurm's files, torchrun's console and per-rank logs, and vLLM's log."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import PurePath

from fabriclog.producers.importers.format import Format, Input, Options
from fabriclog.producers.importers.options import OBSERVED_AT, TZ
from fabriclog.producers.importers.training.attempts import SLURM_FILE
from fabriclog.producers.importers.training.job_events import JOB, relate
from fabriclog.producers.importers.training.output_reader import Output, OutputReader
from fabriclog.producers.importers.training.prefixes import Origin, of_path, split
from fabriclog.schemas.job_accounts import OUTPUT_FORMAT

# Each is anchored, so that source code or a ticket which quotes one is not taken for output.
_SIGNS = re.compile(
    r"(?: *\d+: )?(?:"
    r"\[(?:default|rank)\d+\]:|\[titan\] |\[[WE]\d{3,4} [\d:.]+ \w+\.cpp:\d+\]"
    r"|[WE]\d{4} [\d:.]+ +\d+ \S*torch/distributed/|\S+:\d+:\d+ \[\d+\] .{0,60}NCCL (?:INFO|WARN) "
    r"|(?:\[\S+\] )?(?:slurmstepd\S*: )?error: \*\*\* (?:JOB|STEP) \d|srun: error: \S+: task"
    r"| *(?:\[[\d :.-]+\] +)?iteration +\d+/ *\d+ \||using world size: \d"
    r"|\((?:Worker_|VllmWorker|EngineCore|APIServer)[^()]*pid=\d+\) "
    r")",
    re.ASCII,
)
_SIGN_LENGTH = 500
_ERROR_FILE = '{"message": {"message": '
_LOG_NAME = re.compile(r"(?:^|[._-])(?:(?:std)?(?:out|err)|logs?|output|txt|[oe]\d+)(?:$|\.)")


def recognises(head: list[str]) -> bool:
    messages = (split(line[:_SIGN_LENGTH], Origin("")).message for line in head)
    return any(map(_SIGNS.match, chain(head, messages))) or "".join(head[:1]).startswith(
        _ERROR_FILE
    )


def may_be_output(name: str, options: Options) -> bool:
    """Whether a file is worth reading to its end. Thousands of lines of set-up may come first."""
    file = PurePath(name).name.lower()
    is_a_jobs = of_path(name)[1] is not None or SLURM_FILE.match(file) is not None
    return is_a_jobs or (options.job is not None and _LOG_NAME.search(file) is not None)


def parse(file: Input) -> Iterator[Output]:
    reader = OutputReader(file.name)
    for number, line in enumerate(file.lines, 1):
        file.read += 1
        if line.startswith(_ERROR_FILE):
            for text in _traceback_in(file, number, line):
                reader.read(number, text, is_uncaught=True)
        else:
            reader.read(number, line)
    output = reader.finish()
    # A rank's empty log is evidence too.
    if output.lines or output.processes or output.origin.is_one_process:
        yield output


def _traceback_in(file: Input, number: int, line: str) -> list[str]:
    """The traceback in the error.json that torchrun's `@record` writes."""
    try:
        return str(json.loads(line)["message"]["extraInfo"]["py_callstack"]).splitlines()
    except (ValueError, LookupError, TypeError, RecursionError):
        file.pass_over(number, "it is not a whole error.json of torchrun")
        return []


FORMAT = Format(
    OUTPUT_FORMAT,
    recognises,
    parse,
    relate,
    keeps_order=True,
    options=(JOB, TZ, OBSERVED_AT),
    has_stray_bytes=True,
    may_take=may_be_output,
)
