"""The import rules of docs/architecture.md."""

import ast
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

import pytest

from support.paths import ROOT

# Each part may import only those that are listed for it.
LOWER = {"schemas", "log", "producers", "projections"}
MAY_IMPORT = {
    "schemas": set(),
    "log": {"schemas"},
    "producers": {"schemas", "log"},
    "projections": {"schemas", "log"},
    "replay": {"schemas", "log", "projections"},
    "subscription": {"schemas", "log", "projections", "replay"},
    "operations": {*LOWER, "replay", "subscription"},
    "api": {*LOWER, "replay", "subscription", "operations"},
    "cli": {*LOWER, "replay", "subscription", "operations", "api"},
}
# `python -m fabriclog` is the command line's own door.
MODULES = {
    path.relative_to(ROOT).with_suffix("").parts: path
    for part in MAY_IMPORT
    for path in (ROOT / part).rglob("*.py")
    if path.name != "__main__.py"
}


def modules_imported(source):
    """The project's modules that some source imports, also for typing or inside a function."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would hide from this check"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    found = set()
    for package, *path in (name.split(".") for name in names):
        if package == "fabriclog":
            path = path if path[:1] and path[0] in MAY_IMPORT else ["api", *path]
            choices = (tuple(path), tuple(path[:-1]), (*path, "__init__"), (*path[:-1], "__init__"))
            found.add(next(choice for choice in choices if choice in MODULES))
    return found


def circle_in(imports):
    """A circle among the modules and folders that lie side by side in any folder, if there is one."""
    graph = defaultdict(set)
    for module, others in imports.items():
        for other in others - {module}:
            shared = next(n for n, (a, b) in enumerate(zip(module, other, strict=False)) if a != b)
            graph[module[: shared + 1]].add(other[: shared + 1])
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return ["/".join(name) for name in error.args[1]]
    return None


@pytest.fixture(scope="module")
def imports():
    return {module: modules_imported(path.read_text()) for module, path in MODULES.items()}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(imports, part):
    own = {module: others for module, others in imports.items() if module[0] == part}
    assert own
    for module, others in own.items():
        assert {other[0] for other in others} <= {part, *MAY_IMPORT[part]}, module


def test_no_folders_or_modules_import_each_other_in_a_circle(imports):
    assert circle_in(imports) is None


def test_the_checks_see_every_way_to_import_and_a_circle_through_folders():
    source = "import fabriclog\nfrom fabriclog import log\ndef f(): import fabriclog.replay.state"
    assert modules_imported(source) == {
        ("api", "__init__"),
        ("log", "__init__"),
        ("replay", "state"),
    }
    assert circle_in({("a", "x"): {("b", "x")}, ("b", "y"): {("a", "y")}}) == ["a", "b", "a"]


def test_every_module_says_what_it_is_for():
    silent = [
        module
        for module, path in MODULES.items()
        if not ast.get_docstring(ast.parse(path.read_text()))
    ]
    assert silent == []


def test_no_statements_are_joined_into_a_tuple():
    joined = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "tests").rglob("*.py")
        if "released" not in path.parts
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Tuple)
    ]
    assert joined == []
