"""How a package declares a collector, so that it becomes `fabriclog collect NAME`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from fabriclog.producers.collectors.session import Collector
from fabriclog.schemas.errors import InvalidInput
from fabriclog.schemas.plugins import load_plugins


class Help(NamedTuple):
    """What `--help` says of a collector's parameter, as in `file: Annotated[Path, Help("...")]`."""

    text: str
    metavar: str | None = None


Interval = Annotated[float, Help("The pause between two polls.", "SECONDS")]


@dataclass(frozen=True)
class CollectorCommand:
    """A subcommand of `fabriclog collect`, for the entry-point group `fabriclog.collectors`.

    `create` is a function or a class that returns the collector. Its signature is the command line:
    a keyword-only parameter becomes an option, any other an argument, and one with no default is
    required. `help` defaults to the docstring of `create`.
    """

    name: str
    create: Callable[..., Collector]
    help: str | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", self.name):
            raise InvalidInput(
                f"a collector's name has lower-case letters, digits, - and _, unlike {self.name!r}"
            )


def installed_collectors() -> dict[str, CollectorCommand]:
    """The collectors of all installed packages, by name."""
    return load_plugins("fabriclog.collectors", CollectorCommand, lambda command: command.name)
