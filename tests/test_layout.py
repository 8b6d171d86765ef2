"""The import rules of docs/architecture.md."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "schemas": set(),
    "log": {"schemas"},
    "producers": {"schemas", "log"},
    "projections": {"schemas", "log"},
    "replay": {"schemas", "log", "producers", "projections"},
    "api": {"schemas", "log", "producers", "projections", "replay"},
    "cli": {"schemas", "log", "producers", "projections", "replay", "api"},
}


def parts_imported(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "a relative import would hide from this check"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    paths = [[*name.split("."), "api"] for name in names]
    return {path[1] if path[1] in MAY_IMPORT else "api" for path in paths if path[0] == "fabriclog"}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_those_below_it(part):
    # `python -m fabriclog` is the command line's own door.
    files = set((ROOT / part).rglob("*.py")) - {ROOT / "api" / "__main__.py"}
    assert files
    for path in files:
        assert parts_imported(path.read_text()) <= {part, *MAY_IMPORT[part]}, path


def test_the_check_sees_every_way_to_import():
    source = "import fabriclog\nfrom fabriclog import log\ndef f(): import fabriclog.replay.state"
    assert parts_imported(source) == {"api", "log", "replay"}


def modules_imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_modules_of_replay_import_each_other_in_a_circle():
    paths = {
        ".".join(("fabriclog", *path.relative_to(ROOT).with_suffix("").parts)): path
        for path in (ROOT / "replay").rglob("*.py")
    }
    imports = {
        name: paths.keys() & modules_imported(path.read_text()) for name, path in paths.items()
    }

    TopologicalSorter(imports).prepare()

    below_state = imports["fabriclog.replay.state"]
    assert {"fabriclog.replay.context", "fabriclog.replay.postmortem.why"} <= below_state
