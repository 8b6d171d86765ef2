"""Lists what programs may rely on. Run as a script, it pins today's in tests/public.txt."""

import dataclasses
import inspect
import tempfile
from pathlib import Path

from typer.main import get_command

import fabriclog
from fabriclog import events
from fabriclog.cli.main import app
from fabriclog.projections.query.views import public_views
from fabriclog.schemas.model import EVENT_TYPES, KEY_FIELDS

PINNED = Path(__file__).parent.parent / "public.txt"
RELEASED = PINNED.parent / "released" / "public.txt"


def public_lines(empty_folder):
    return {
        *_python(),
        *_commands("fabriclog", get_command(app)),
        *_views(empty_folder),
        *_events(),
    }


def _python():
    for module in (fabriclog, events):
        for name in module.__all__:
            thing, path = getattr(module, name), f"python {module.__name__}.{name}"
            yield path
            if inspect.isfunction(thing):
                yield _with_arguments(path, thing)
            elif inspect.isclass(thing):
                yield from _members(path, thing)


def _members(path, kind):
    if dataclasses.is_dataclass(kind):
        yield " ".join([f"{path} has", *(field.name for field in dataclasses.fields(kind))])
    for base in (each for each in kind.__mro__ if each.__module__.startswith("fabriclog")):
        for name, member in vars(base).items():
            is_public = not name.startswith("_")
            if inspect.isfunction(member) and (
                is_public or (name, kind) == ("__init__", fabriclog.Producer)
            ):
                yield _with_arguments(f"{path}.{name}", member)
            elif isinstance(member, property) and is_public:
                yield f"{path}.{name}"


def _with_arguments(path, function):
    """An argument that can be given by position has its place."""
    names = [
        f"{name}@{place}" if each.kind is each.POSITIONAL_OR_KEYWORD else name
        for place, (name, each) in enumerate(inspect.signature(function).parameters.items())
        if name != "self"
    ]
    return " ".join([f"{path}() has", *names])


def _commands(path, command):
    names = [name for each in command.params for name in (*each.opts, *each.secondary_opts)]
    yield " ".join([f"command {path} has", *names])
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", inner)


def sources_of_views(clock):
    """For each public view and macro, what to write after FROM to read it."""
    macros = {name for name, statement in public_views().items() if statement.is_macro}
    return {
        name: f"{name}({clock if name.endswith('_at') else 'INTERVAL 1 DAY'})"
        if name in macros
        else name
        for name in public_views()
        if "." not in name
    } | {"clock_at": "(SELECT clock_at(TIMESTAMP '2026-03-12 03:00:00') AS clock)"}


def _views(folder):
    with fabriclog.open(folder, create=True) as recorder, recorder.at() as state:
        for name, source in sources_of_views(1).items():
            described = state.snapshot.rows(f"DESCRIBE FROM {source}")
            columns = (f"{column}:{kind.replace(' ', '_')}" for column, kind, *_ in described)
            yield " ".join([f"view {name} has", *columns])


def _events():
    for name, spec in EVENT_TYPES.items():
        yield " ".join(
            [f"event {name} on {spec.topic} by {KEY_FIELDS[spec.topic]} has", *spec.fields]
        )


def promises(lines):
    """Each name on its own, as a later release may add to a line."""
    split = (line.partition(" has") for line in lines)
    return {(owner, part) for owner, _, parts in split for part in ["", *parts.split()]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        now = public_lines(folder)
    if gone := promises(RELEASED.read_text().splitlines()) - promises(now):
        raise SystemExit(f"released names are gone: {sorted(gone)}")
    PINNED.write_text("".join(f"{line}\n" for line in sorted(now)))
