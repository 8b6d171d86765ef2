"""Imports other tools' files into a log."""

import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from inspect import Parameter, Signature, signature
from typing import TYPE_CHECKING, Any

from fabriclog.operations.import_history import PastEventsInLog
from fabriclog.operations.rival_domains import rival_domains
from fabriclog.operations.staged_events import StagedEvents
from fabriclog.producers.importers import builtin
from fabriclog.producers.importers.files import FileReport, FilesRead, find_files, read_files
from fabriclog.producers.importers.format import ImportContext, Options, PastEvents
from fabriclog.producers.importers.options import read_options
from fabriclog.producers.importers.registry import format_named, installed_formats, options_of
from fabriclog.producers.importers.scratch import scratch_database
from fabriclog.producers.importers.stamps import Stamped, stamp
from fabriclog.replay.state import State
from fabriclog.schemas.errors import InvalidInput

if TYPE_CHECKING:
    from fabriclog.operations.recorder import Recorder

Progress = Callable[[int, int | None], None]
"""Hears how much is done and how much there is, if known: first of bytes, then of events."""


@dataclass(frozen=True)
class ImportReport:
    """What an import read and added.

    `read` counts records, `added` and `already_had` events, and `not_understood` lines.

    `epochs` are those that got events, as `void` takes them. `skipped` are the files in folders
    that are in no known format. After a dry run, `added` is what would have been added.

    `not_used` counts, by kind, the records that were read and gave no event.
    """

    read: int
    added: int
    already_had: int
    not_understood: int
    files: list[FileReport]
    skipped: list[str]
    epochs: list[str]
    warnings: list[str]
    dry_run: bool
    not_used: dict[str, int] = field(default_factory=dict)


def import_files(
    recorder: "Recorder",
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    *,
    format: str | None = None,
    dry_run: bool = False,
    encoding: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> ImportReport:
    """Import files, folders and "-" for standard input. If any is bad, nothing is appended.

    `options` are those that the installed formats declare, such as `tz` and `observed_at`.
    `fabriclog import --help` lists them.
    """
    notify = progress or (lambda done, total: None)
    formats = installed_formats()
    declared = options_of(formats.values())
    if unknown := options.keys() - declared.keys():
        raise TypeError(
            f"no format has the option {min(unknown)!r}; there are {', '.join(declared)}"
        )
    values = read_options(declared.values(), **options)
    names = path_names(paths)
    with scratch_database() as scratch:
        reading = _read(names, format, values, encoding, notify, scratch)
        used = options_of(formats[file.format] for file in reading.reports)
        warnings = [
            f"{declared[name].flag} has no effect on {' or '.join(reading.files)} files"
            for name, value in options.items()
            if value is not None and name not in used
        ]
        with _open_head(recorder) as state:
            history = PastEvents() if state is None else PastEventsInLog(state)
            notify(0, None)
            context, staged = (
                ImportContext(values, history, warnings, files=reading.files),
                StagedEvents(scratch),
            )
            drafts = (
                (formats[name], formats[name].relate(files, context))
                for name, files in reading.files.items()
            )
            stamped = stamp(drafts, history, staged.add)
            context.warnings += [*rival_domains(staged.with_domains, state), *_warnings(stamped)]
        if not dry_run:
            notify(0, staged.count)
            staged.append_to(recorder.log)
    notify(staged.count, staged.count)
    return ImportReport(
        read=sum(file.read for file in reading.reports),
        added=stamped.added,
        already_had=stamped.already_had + context.already_had,
        not_understood=sum(file.not_understood for file in reading.reports),
        files=reading.reports,
        skipped=reading.skipped,
        epochs=[] if dry_run else [str(one) for one in sorted(staged.epochs)],
        warnings=[*reading.warnings, *context.warnings],
        dry_run=dry_run,
        not_used=dict(reading.not_used.most_common()),
    )


def path_names(paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str]:
    """One path or several, as a list of texts."""
    return [os.fspath(one) for one in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def _signature_with_builtin_options() -> Signature:
    """So that `help()` and editors show the built-in formats' options by name."""
    plain = signature(import_files)
    *named, others = plain.parameters.values()
    for option in options_of(builtin.FORMATS):
        named.append(Parameter(option, Parameter.KEYWORD_ONLY, default=None))
    return plain.replace(parameters=[*named, others])


import_files.__signature__ = _signature_with_builtin_options()  # type: ignore[attr-defined]


def _read(
    paths: list[str],
    format: str | None,
    options: Options,
    encoding: str | None,
    notify: Progress,
    scratch: sqlite3.Connection,
) -> FilesRead:
    forced = None if format is None else format_named(format)
    reading = read_files(find_files(paths), forced, options, encoding, notify, scratch)
    if not reading.reports:
        formats = forced.name if forced else ", ".join(installed_formats())
        raise InvalidInput(f"found no file to import in [{', '.join(paths)}]; formats: {formats}")
    return reading


def _warnings(stamped: Stamped) -> Iterator[str]:
    if stamped.too_late:
        yield (
            f"{stamped.too_late:,} events are ordered after live events that happened later: "
            "the log has too few free clock values at their time. Their own times are kept"
        )
    if stamped.before_horizon:
        yield (
            f"{stamped.before_horizon:,} KV events are left out, as they belong to the stretch that "
            "was pruned from this home: to look at them, import them into another home"
        )


def _open_head(recorder: "Recorder") -> AbstractContextManager[State | None]:
    """The state at the end of the log.

    None where there is no home yet, as only a sound import may create one.
    """
    if not recorder.exists:
        return nullcontext()
    # A question would make do with stale projections, which lack facts.
    recorder.project()
    return recorder.at("head")
