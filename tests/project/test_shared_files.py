"""A test that takes its files by a pattern would pass on fewer, so their numbers are held here."""

import pytest

from support.shared import SAMPLES, TRACES, needs_shared


@needs_shared
@pytest.mark.parametrize(
    ("folder", "pattern", "files"),
    [
        (SAMPLES, "kv-events/*.jsonl", 8),
        (SAMPLES, "sacct/gcm-*", 4),
        (SAMPLES, "ibnetdiscover/osc-*", 3),
        (SAMPLES, "prometheus/dcgm-*", 2),
        (SAMPLES, "*/*", 93),
        (TRACES, "*/*", 17),
    ],
)
def test_no_shared_file_is_missing(folder, pattern, files):
    assert len(list(folder.glob(pattern))) >= files
