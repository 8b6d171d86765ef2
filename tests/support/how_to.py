"""Runs the commands that the manual gives for gathering a night, as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.cli import Cli
from support.paths import ROOT


def gather(heading, folder, environment):
    """The home that the commands under a heading leave behind, and what they printed."""
    page = (ROOT / "docs" / "gathering-a-night.md").read_text()
    [commands] = re.findall(rf"(?ms)^## {heading}\n.*?^```bash\n(.*?)^```", page)
    folder.mkdir(exist_ok=True)
    environment = os.environ | environment | {"FABRICLOG_HOME": str(folder / "home")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", commands], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return Cli(folder / "home"), done
