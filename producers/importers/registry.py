"""The installed formats and their options, from the entry-point group `fabriclog.formats`.

A file goes to the first format that recognises it. The built-in formats of particular tools are
asked first, so installing a package does not change how their files are read. Then come the
formats of other packages, and last the catch-all ones, which take any table or syslog.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from fabriclog.producers.clock.placement import TIME_LIMIT
from fabriclog.producers.importers import builtin
from fabriclog.producers.importers.format import (
    Draft,
    Format,
    ImportContext,
    ImportOption,
    Input,
    ParsedFile,
)
from fabriclog.producers.importers.options import TABLE_TIMES
from fabriclog.schemas.errors import InvalidEvent, InvalidInput
from fabriclog.schemas.plugins import describe_bug, load_plugins
from fabriclog.schemas.validation import check_event

# What the command and the Python call take for themselves.
_RESERVED = re.compile("as|dry_run|encoding|format|help|home|log|paths|progress|recorder")


@cache
def installed_formats() -> dict[str, Format[Any]]:
    """By name, in the order in which they are asked."""
    found = load_plugins("fabriclog.formats", Format, lambda one: one.name).values()
    in_order = sorted(found, key=lambda one: one.is_catch_all)
    return {one.name: one if one in builtin.FORMATS else _guarded(one) for one in in_order}


def format_named(name: str) -> Format[Any]:
    formats = installed_formats()
    if name.lower() not in formats:
        raise InvalidInput(f"{name!r} is not a format; there are {', '.join(formats)}")
    return formats[name.lower()]


def options_of(formats: Iterable[Format[Any]]) -> dict[str, ImportOption]:
    """The options of these formats by name. A name can have only one meaning."""
    options: dict[str, ImportOption] = {}
    owners: dict[str, str] = {}
    for format in formats:
        for option in format.options:
            owner = owners.setdefault(option.name, format.name)
            if _RESERVED.fullmatch(option.name) or not re.fullmatch("[a-z][a-z0-9_]*", option.name):
                raise InvalidInput(
                    f"the format {format.name!r} cannot have an option {option.name!r}: choose a "
                    "name of small letters, digits and _ that `fabriclog import` does not have"
                )
            if options.setdefault(option.name, option) != option:
                raise InvalidInput(
                    f"the formats {owner!r} and {format.name!r} each define {option.flag}: "
                    "share one ImportOption, or rename one"
                )
    return options


def _guarded(format: Format[Any]) -> Format[Any]:
    """Another package's format, with its events checked and its name in all of its errors."""
    if not re.fullmatch("[a-z0-9][a-z0-9._-]{0,63}", format.name):
        raise InvalidInput(
            f"{format.name!r} cannot name a format: use up to 64 small letters, digits and hyphens"
        )

    @contextmanager
    def blamed(doing: str) -> Iterator[None]:
        try:
            yield
        except InvalidInput as error:
            raise InvalidInput(f"format {format.name!r}: {error}") from error
        except Exception as error:
            raise InvalidInput(
                f"format {format.name!r} failed {doing}: {describe_bug(error)}"
            ) from error

    def recognises(head: list[str]) -> bool:
        with blamed("to say whether a file is its own"):
            return format.recognises(head)

    def parse(file: Input) -> list[Any]:
        with blamed(f"to read {file.name}"):
            return list(format.parse(file))

    def relate(files: list[ParsedFile[Any]], context: ImportContext) -> list[Draft]:
        with blamed("to turn its records into events"):
            return [_checked(one) for one in format.relate(files, context)]

    # Every `Row` reads its times by these.
    options = (*TABLE_TIMES, *format.options)
    return replace(format, recognises=recognises, parse=parse, relate=relate, options=options)


def _checked(one: object) -> Draft:
    if not isinstance(one, Draft):
        raise InvalidInput(f"it gave a {type(one).__name__}, and not what draft() returns")
    if one.event.get("fact") is None:
        raise InvalidEvent("fact", "is required")
    if type(time := one.event.get("time")) is not int or not 0 <= time < TIME_LIMIT:
        raise InvalidEvent("time", f"must be microseconds from 1970 to 2112, not {time!r}")
    return one._replace(event=check_event(one.event | {"time": None}) | {"time": time})
