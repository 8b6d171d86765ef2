"""The simulation of the whole pipeline passes, and fails with a bug. CI runs it for longer."""

import subprocess
import sys

import pytest

from support.paths import TESTS
from support.planted_bugs import BUGS


def soak(*options):
    command = [sys.executable, (TESTS / "soak.py"), "--seed=0", "--seeds=1"]
    return subprocess.run([*command, *options], capture_output=True, text=True)


def test_a_seed_passes_under_trouble():
    done = soak()
    assert done.returncode == 0, done.stderr
    for trouble in ("crashes before", "restarts", "lost", "doubled", "checkpoints"):
        assert trouble in done.stdout


@pytest.mark.parametrize("bug", BUGS)
def test_the_same_seed_catches_a_planted_bug_and_is_named(bug):
    done = soak("--plant", bug)
    assert done.returncode == 1
    assert "AssertionError" in done.stderr
    assert done.stderr.endswith("seed 0 failed. To repeat it: make soak SEED=0 SECONDS=0\n")
