"""Real files beside the checkout. Tests skip where that folder is absent, and fail if it lacks a file."""

import pytest

from support.paths import SHARED

SAMPLES, TRACES = SHARED / "samples", SHARED / "traces"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public files are not here")
