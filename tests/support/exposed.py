"""Lists where each public name is defined, with every type that a public signature or result has.

A program may import these from their own modules, as a traceback or an editor shows them.
"""

import ast
import inspect
import re
import sys
from importlib import import_module

PUBLIC_MODULES = ("fabriclog", "fabriclog.collecting", "fabriclog.events", "fabriclog.following")


def exposed_names():
    """Each as `module:name`."""
    found, pending = set(), []
    for module in map(import_module, PUBLIC_MODULES):
        own = (
            n for n, it in vars(module).items() if getattr(it, "__module__", "") == module.__name__
        )
        for name in getattr(module, "__all__", None) or [n for n in own if not n.startswith("_")]:
            found.add(f"{module.__name__}:{name}")
            pending.append(getattr(module, name))
    seen = set()
    while pending:
        thing = pending.pop()
        is_ours = getattr(thing, "__module__", "").startswith("fabriclog")
        if is_ours and (inspect.isclass(thing) or inspect.isfunction(thing)) and thing not in seen:
            seen.add(thing)
            found.add(f"{thing.__module__}:{thing.__name__}")
            pending += _mentioned_by(thing)
    return {name for name in found if ":_" not in name}


def _mentioned_by(thing):
    if inspect.isfunction(thing):
        return _named_in(inspect.get_annotations(thing).values(), thing.__module__)
    mentioned = []
    for owner in (base for base in thing.__mro__ if base.__module__.startswith("fabriclog")):
        fields = {
            name: hint for name, hint in inspect.get_annotations(owner).items() if name[0] != "_"
        }
        mentioned += _named_in(fields.values(), owner.__module__)
        for name, member in vars(owner).items():
            function = getattr(member, "fget", None) or getattr(member, "func", None) or member
            if inspect.isfunction(function) and not name.startswith("_"):
                mentioned += _named_in([function.__annotations__.get("return")], owner.__module__)
    return mentioned


def _named_in(hints, module):
    """The things that some annotations name, also in quotes and under TYPE_CHECKING."""
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    homes = {alias.name: node.module for node in imports for alias in node.names}
    things = []
    for word in {word for hint in hints for word in re.findall(r"[\w.]+", repr(hint))}:
        home, _, name = word.rpartition(".")
        home = home or homes.get(name, module)
        if home.startswith("fabriclog"):
            things.append(getattr(import_module(home), name, None))
    return things
