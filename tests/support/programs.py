"""Other projects' programs, which some tests need."""

import os
import shutil

import pytest


def require_programs(*programs, install=None):
    """Skip the test without them. In CI, which installs them, fail.

    `install` says what to install, where the programs' names do not.
    """
    if missing := [program for program in programs if shutil.which(program) is None]:
        reason = f"needs {' and '.join(missing)} on PATH"
        if install:
            reason += f" (install {install})"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{reason}; with CI=true this test may not be skipped", pytrace=False)
        pytest.skip(reason)
