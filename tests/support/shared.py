"""Real files beside the checkout. Tests that need them are skipped where they are absent."""

import pytest

from support.paths import SHARED

SAMPLES, TRACES = SHARED / "samples", SHARED / "traces"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public files are not here")
