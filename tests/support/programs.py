"""Other projects' programs, which some tests need."""

import os
import shutil

import pytest


def require_programs(*programs):
    """Skip the test without them. In CI, which installs them, fail."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        reason = f"needs {' and '.join(missing)} on PATH"
        if os.environ.get("CI", "").lower() == "true":
            pytest.fail(f"{reason}; with CI=true this test may not be skipped", pytrace=False)
        pytest.skip(reason)
