"""The simulation of the whole pipeline passes, and fails with a bug. CI runs it for longer."""

import re
import subprocess
import sys

import pytest

from support.paths import TESTS
from support.planted_bugs import BUGS


def soak(*options, seeds=1):
    command = [sys.executable, (TESTS / "soak.py"), "--seed=0", f"--seeds={seeds}"]
    return subprocess.run([*command, *options], capture_output=True, text=True)


def test_a_seed_passes_under_trouble():
    done = soak()
    assert done.returncode == 0, done.stderr
    for trouble in ("crashes before", "restarts", "lost", "doubled", "checkpoints"):
        assert trouble in done.stdout


@pytest.mark.parametrize("bug", BUGS)
def test_one_of_the_first_seeds_catches_a_planted_bug_and_is_named(bug):
    done = soak("--plant", bug, seeds=5)
    assert done.returncode == 1
    assert "AssertionError" in done.stderr
    assert re.search(r"seed (\d) failed. To repeat it: make soak SEED=\1 SECONDS=0\n$", done.stderr)
