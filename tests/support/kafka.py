"""Real Kafka brokers for tests, run by scripts/kafka."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "kafka"


def require_java():
    if missing := [program for program in ("java", "mvn") if shutil.which(program) is None]:
        reason = f"needs Java 17 and Maven, and {' and '.join(missing)} is not on PATH"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{reason}; with CI=true this test may not be skipped", pytrace=False)
        pytest.skip(reason)


class Cluster:
    """The brokers of one data folder. They stop by themselves if the `owner` process dies."""

    def __init__(self, folder, owner=None):
        self.folder = Path(folder)
        self.owner = owner or os.getpid()
        self.address = None

    def up(self, *options):
        """Start the nodes that are not running."""
        require_java()
        self.address = self._script("up", "--owner", str(self.owner), *options).splitlines()[-1]
        return self

    def down(self):
        self._script("down", "--delete")

    def new_url(self):
        return f"kafka://{self.address}/t{uuid.uuid4().hex[:12]}"

    def signal(self, node, number=signal.SIGKILL):
        os.kill(int((self.folder / f"node-{node}" / "pid").read_text()), number)

    def _script(self, *arguments):
        command = [sys.executable, SCRIPT, *arguments, "--dir", self.folder]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            pytest.fail(f"scripts/kafka failed:\n{done.stderr}", pytrace=False)
        return done.stdout
