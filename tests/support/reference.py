"""Writes the two reference pages from the code."""

import dataclasses
import inspect
from importlib import import_module

from typer.main import get_command

from fabriclog.cli.main import app
from fabriclog.extending import ImportOption

MODULES = ("", ".collecting", ".following", ".simulating", ".extending")
_MADE = (
    "This page is made from the code: see [contributing](contributing.md#pages-that-are-checked)."
)
# The page on commands explains these once.
_SHARED_OPTIONS = ("--home", "--log", "--help")


def commands_page():
    lines = ["# Command reference", "", _MADE]
    lines += [
        "Nearly all also take `--home` and `--log`. [Commands](commands.md) explains those, and the output."
    ]
    return "\n".join([*lines, *_commands("fabriclog", get_command(app))]) + "\n"


def _commands(path, command):
    if hasattr(command, "commands"):
        for name in sorted(command.list_commands(None)):
            yield from _commands(f"{path} {name}", command.get_command(None, name))
        return
    yield from ("", f"## {path}", "")
    for paragraph in inspect.cleandoc(command.help).split("\n\n"):
        text = " ".join(paragraph.split())
        yield from (
            f"    {text.removeprefix('Example: ')}" if text.startswith("Example: ") else text,
            "",
        )
    yield from ("| Argument | Meaning |", "|---|---|")
    for each in command.params:
        if each.opts[0] not in _SHARED_OPTIONS:
            names = each.opts if each.opts[0].startswith("-") else [each.name.upper()]
            default = f" Default: `{each.default}`." if _is_told(each.default) else ""
            yield f"| `{', '.join(names)}` | {_cell(each.help)}{default} |"


def _is_told(default):
    return isinstance(default, str | int | float) and not isinstance(default, bool)


def python_page():
    lines = ["# Python reference", "", _MADE]
    lines += ["`fabriclog.events` has a class for each [type of event](model.md#events)."]
    for module in (import_module(f"fabriclog{name}") for name in MODULES):
        things = {name: getattr(module, name) for name in sorted(module.__all__)}
        lines += ["", f"## {module.__name__}", "", "| Name | Is |", "|---|---|"]
        lines += [_row(name, thing) for name, thing in things.items()]
        for name, thing in things.items():
            if members := list(_members(thing)):
                lines += ["", f"### {name}", "", "| Member | Does |", "|---|---|", *members]
    return "\n".join(lines) + "\n"


def _members(kind):
    if inspect.isclass(kind) and not issubclass(kind, BaseException | str):
        for base in (each for each in kind.__mro__ if each.__module__.startswith("fabriclog")):
            for name, member in vars(base).items():
                member = getattr(member, "fget", None) or getattr(member, "func", None) or member
                if inspect.isfunction(member) and member.__doc__ and not name.startswith("_"):
                    is_call = inspect.isfunction(vars(base)[name])
                    yield _row(name, member) if is_call else f"| `{name}` | {_summary(member)} |"


def _row(name, thing):
    if inspect.isfunction(thing):
        given = inspect.signature(thing).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
        return f"| `{name}{_cell(str(inspect.Signature(bare)))}` | {_summary(thing)} |"
    if isinstance(thing, ImportOption):
        return f"| `{name}` | The shared option `{thing.flag}` of `import`. {_cell(thing.help)} |"
    if not inspect.isclass(thing):
        return f"| `{name}` | A type alias. |"
    fields = getattr(thing, "_fields", ())
    if dataclasses.is_dataclass(thing):
        fields = [field.name for field in dataclasses.fields(thing)]
    has = " It has " + ", ".join(f"`{each}`" for each in fields) + "." if fields else ""
    return f"| `{name}` | {_summary(thing)}{has} |"


def _summary(thing):
    return _cell(inspect.cleandoc(thing.__doc__ or "").split("\n\n")[0])


def _cell(text):
    return " ".join((text or "").split()).replace("|", "\\|")
