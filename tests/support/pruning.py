"""Small logs to prune, and what must not change when they are."""

import fabriclog
from support.events import event, evict, gpu, grant, write

# Block 1 gets two copies and block 2 one, long ago. After clock 10, each loses one.
EVENTS = [
    gpu("inv#1@1", "g"),
    grant("sched#1@2", "a", "g"),
    write("w#1@3", 1, 2, 3, bytes=8, causes=["sched/1#1"]),
    event("w#2@4", "metric.sampled", resource="g", name="t", value=1),
    write("w#3@5", 1, bytes=8),
    event("w#4@6", "job.progressed", job="j"),
    evict("w#5@10", 3),
    evict("w#6@20", 1, 2),
    write("w#7@21", 4),
    event("w#8@22", "metric.sampled", resource="g", name="t", value=2),
]


def answers(recorder, *positions):
    """The digest, the count, the coverage and the live blocks at each position."""
    found = []
    for position in positions or ["head"]:
        with recorder.at(position) as state:
            blocks = state.snapshot.rows("FROM kv_blocks ORDER BY ALL")
            found.append((state.digest, state.events, state.coverage, blocks))
    return found


def coverage(recorder, position="head"):
    with recorder.at(position) as state:
        return state.coverage


def failed_checks(recorder):
    return [check for check in recorder.verify() if not check.ok]


def logged_clocks(log, topic="kv"):
    tables = (
        log.codec.decode(topic, r.values).table for r in log.read(log.start(), log.end(), [topic])
    )
    return [clock for table in tables for clock in table["clock"].to_pylist()]


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def opened(home, url=None):
    return fabriclog.open(home, url, create=True)
