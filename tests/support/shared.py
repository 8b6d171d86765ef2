"""Real files beside the checkout. Tests that need them are skipped where they are absent."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"
SAMPLES, TRACES = SHARED / "samples", SHARED / "traces"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public files are not here")
