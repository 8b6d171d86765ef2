"""Loads the formats, detectors and collectors that installed packages declare as entry points."""

import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from fabriclog.schemas.errors import InvalidInput

Plugin = TypeVar("Plugin")


def load_plugins(
    group: str, kind: type[Plugin], name_of: Callable[[Plugin], str]
) -> dict[str, Plugin]:
    """All of a group by name, fabriclog's own first. An entry point gives one, or a sequence.

    A broken one is an error. To leave it out would change answers with no word of why.
    """
    found: dict[str, Plugin] = {}
    owners: dict[str, str] = {}
    for entry in sorted(
        entry_points(group=group), key=lambda each: (_owner(each) != "fabriclog", each.name)
    ):
        where = f"the entry point {entry.name!r} of the package {_owner(entry)} in [{group}]"
        try:
            loaded = entry.load()
        except Exception as error:
            raise InvalidInput(
                f"{where} cannot be loaded: {describe_bug(error)}. Mend or uninstall it"
            ) from error
        for plugin in loaded if isinstance(loaded, Sequence) else [loaded]:
            if not isinstance(plugin, kind):
                raise InvalidInput(
                    f"{where} gives a {type(plugin).__name__}, not a {kind.__name__}"
                )
            if (name := name_of(plugin)) in found:
                raise InvalidInput(f"{where} gives {name!r}, which {owners[name]} has already")
            found[name], owners[name] = plugin, _owner(entry)
    return found


def describe_bug(error: Exception) -> str:
    """An error in another package's code, with the last line of that code that ran."""
    own = f"{__name__.partition('.')[0]}."
    places = [
        f"{frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not (module := frame.f_globals.get("__name__", "")).startswith(own)
        and module.partition(".")[0] not in sys.stdlib_module_names
    ]
    return f"{error!r} at {places[-1]}" if places else repr(error)


def _owner(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
