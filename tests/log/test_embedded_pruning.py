"""The embedded log loses just the records that are pruned, in whatever order they came."""

import random
import sqlite3
from contextlib import closing

import pytest

import fabriclog
from fabriclog.log import embedded_pruning
from fabriclog.log.cursor import Cursor
from fabriclog.log.embedded import EmbeddedLog
from fabriclog.log.embedded_pruning import give_disk_back, remove_up_to
from support import logs
from support.events import write
from support.histories import seeds
from support.pruning import logged_clocks


@pytest.fixture
def log(tmp_path):
    with closing(EmbeddedLog(tmp_path, create=True)) as opened:
        yield opened


def append(log, *clocks, blocks=1):
    logs.append(log, [write(f"w#{clock}@{clock}", *range(blocks)) for clock in clocks])


def remove(log, clock):
    remove_up_to(log, "kv", clock, log.end()["kv/0"], 10**9)


def count_rows(log):
    with closing(log.connect()) as connection:
        return connection.execute("SELECT count(*) FROM batches").fetchone()[0]


@pytest.mark.parametrize("seed", seeds(5))
def test_the_rest_keep_their_offsets_and_no_reader_takes_it_for_a_restore(log, seed, monkeypatch):
    monkeypatch.setattr(embedded_pruning, "_BYTES_AT_ONCE", 1)
    monkeypatch.setattr("fabriclog.log.embedded._READ_BYTES", 100)
    rng, written, cursors = random.Random(seed), [], []
    for step in range(1, 9):
        for _ in range(rng.randint(1, 4)):
            append(
                log, *(clocks := [rng.randint(1, 10 * step + 20) for _ in range(rng.randint(1, 6))])
            )
            written += clocks
        cursors.append(cursor := Cursor())
        for records in log.read(log.start(), log.end()):
            cursor.pass_over(records)
        remove(log, 10 * step)

        kept = [offset for offset, clock in enumerate(written) if clock > 10 * step]
        found = [at for each in log.read(log.start(), log.end()) for at in each.offsets.tolist()]
        assert (found, logged_clocks(log)) == (kept, [written[offset] for offset in kept])
        assert (log.start()["kv/0"], log.end()["kv/0"]) == ([*kept, len(written)][0], len(written))
        assert not any(cursor.truncated(log, log.end()) for cursor in cursors)


def test_one_record_that_stays_keeps_no_rows_behind_it(log):
    append(log, 10**6)
    for clock in range(1, 41):
        append(log, clock)
        if clock % 10 == 0:
            remove(log, clock)
    assert (logged_clocks(log), count_rows(log)) == ([10**6], 2)


def test_a_read_of_what_is_gone_says_so(log):
    append(log, 1, 2, 3)
    remove(log, 2)
    with pytest.raises(fabriclog.LogDamaged, match=r"kv/0 offsets 0\.\.1, which were pruned"):
        list(log.read({}, log.end()))


@pytest.mark.parametrize("auto_vacuum", ["INCREMENTAL", "NONE"])
def test_the_file_shrinks_also_if_the_first_release_made_it(log, auto_vacuum):
    with closing(sqlite3.connect(log.path, isolation_level=None)) as connection:
        connection.executescript(f"PRAGMA auto_vacuum = {auto_vacuum}; VACUUM")
    for clock in range(1, 21):
        append(log, clock, blocks=50_000)
    log.close()
    size = log.path.stat().st_size
    remove(log, 15)
    give_disk_back(log)
    assert sum(file.stat().st_size for file in log.path.parent.iterdir()) < size * 0.35
    assert (logged_clocks(log), log.check()) == ([16, 17, 18, 19, 20], [])
