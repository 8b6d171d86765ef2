"""Runs a program on the code of release 0.1, as git has it."""

import io
import os
import subprocess
import sys
import tarfile
import textwrap

import pytest

from support.paths import ROOT

RELEASE = "69549ae"
PARTS = ("cli", "log", "producers", "projections", "replay", "schemas")


class Release:
    """The release's package, unpacked into a folder. Skips the test where git lacks the commit."""

    def __init__(self, folder):
        self.folder = folder
        command = ["git", "-C", ROOT, "archive", RELEASE, "api", *PARTS]
        try:
            archive = subprocess.run(command, capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"needs a clone that has the commit {RELEASE}")
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder, filter="data")
        package = (folder / "api").rename(folder / "fabriclog")
        for part in PARTS:
            (folder / part).rename(package / part)

    def run(self, script, *arguments):
        """The script has `fabriclog`, and its arguments as `args`."""
        opening = (
            "import os, sys, fabriclog\n"
            f"assert fabriclog.__file__.startswith({str(self.folder)!r})\n"
            "args = sys.argv[1:]\n"
        )
        done = subprocess.run(
            [sys.executable, "-c", opening + textwrap.dedent(script), *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(self.folder)},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stderr
