"""Diagnoses a job from its files in one step, in a home that lasts only for the question."""

import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fabriclog.operations.import_files import Progress, import_files, path_names
from fabriclog.operations.location import Location
from fabriclog.operations.recorder import Recorder
from fabriclog.producers.importers.files import find_files
from fabriclog.producers.importers.training.attempts import SLURM_FILE
from fabriclog.producers.importers.training.job_events import DUMP_FORMAT
from fabriclog.replay.postmortem.job_diagnosis import JobDiagnosis
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.job_accounts import OUTPUT_FORMAT

_LAST_JOB = """
SELECT job FROM allocation_history WHERE split_part(from_event, '/', 1) IN (?, ?)
ORDER BY job = ? DESC, to_clock DESC LIMIT 1
"""


def diagnose(
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    job: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> JobDiagnosis:
    """Say which rank of a training job was at fault, and why, from its output and dumps.

    Kernel logs and sacct's rows among the files are used too. `options` are those of `import_files`.
    """
    names = path_names(paths)
    named = job or _name_of(names)
    with (
        tempfile.TemporaryDirectory(prefix="fabriclog-diagnose-") as scratch,
        # FABRICLOG_LOG may point at a cluster's log, so nothing is taken from the environment.
        Recorder(Location(Path(scratch, "home"), None), create=True) as recorder,
    ):
        report = import_files(recorder, names, job=named, progress=progress, **options)
        with recorder.at() as state:
            found = state.snapshot.rows(_LAST_JOB, [OUTPUT_FORMAT, DUMP_FORMAT, named])
            if not found:
                where = ", ".join(names)
                raise InvalidInput(f"found no job's output and no flight-recorder dump in {where}")
            answer = state.diagnose(found[0][0])
    return replace(answer, notes=(*report.warnings, *answer.notes))


def _name_of(paths: list[str]) -> str:
    """The id in the name of Slurm's output file, so that sacct's row joins it. Else the folder's name."""
    names = (SLURM_FILE.fullmatch(Path(file.path).name) for file in find_files(paths))
    ids = {found[1] for found in names if found}
    return ids.pop() if len(ids) == 1 else Path(paths[0] if paths else "").resolve().name or "job"
