"""Loads the formats, detectors and collectors that installed packages declare as entry points."""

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
                f"{where} cannot be loaded: {error!r}. Mend or uninstall it"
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


def _owner(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module
