"""The cluster's current state, kept with Quix Streams in RocksDB. It has no history or findings.

Quix scales by processes, so there are two. It keeps no changelog and commits once, after the clock
has stopped. It cannot list a key's entries, so a clear only starts a new era of the holder.
"""

import io
import json
import multiprocessing
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import fastavro
import rocksdict
from quixstreams import Application
from quixstreams.models.serializers import Deserializer

PROCESSES = 2
HEADER_BYTES = 10
IDLE_SECONDS = 2


class SingleObject(Deserializer):
    def __init__(self, schema_file: Path) -> None:
        super().__init__()
        self._schema = fastavro.parse_schema(json.loads(schema_file.read_text()))

    def __call__(self, value, ctx):
        return fastavro.schemaless_reader(io.BytesIO(value[HEADER_BYTES:]), self._schema)


def topology(event, state):
    state.set("resources", [[event["kind"] or "link", event["parent"], event["gpu_milli"]]])
    if event["type"] == "link.declared":
        state.set("links", [[event["from"], event["to"], event["medium"]]])


def allocations(event, state):
    if event["type"] == "allocation.requested":
        state.set("owner", [event["job"], event["tenant"]])
    elif event["type"] == "allocation.granted":
        owner = state.get("owner")
        state.set("allocations", [[*owner, c["resource"], c["gpu_milli"]] for c in event["claims"]])
    else:
        state.delete("owner")
        state.delete("allocations")


def faults(event, state):
    if event["type"] == "fault.raised":
        state.set("faults", [[event["resource"], event["code"]]])
    else:
        state.delete("faults")


def kv(event, state):
    if event["type"] == "kv.read":
        tokens, hits = state.get("reads", (0, 0))
        state.set("reads", (tokens + event["tokens"], hits + event["hit_tokens"]))
        return
    era = state.get("era", 0)
    if event["type"] == "kv.cleared":
        state.set("era", era + 1)
        return
    for block in event["blocks"]:
        key = f"{era} {event['tier']} {block}"
        if event["version"] is not None:
            state.set(key, (1, event["version"], event["bytes"]))
            continue
        copies, version, size = state.get(key, (0, None, None))
        if event["type"] == "kv.written":
            state.set(key, (copies + 1, version, event["bytes"]))
        elif copies > 1:
            state.set(key, (copies - 1, version, size))
        else:
            state.delete(key)


def jobs(event, state):
    state.set(f"rank-{event['rank']}", event["step"])


def metrics(event, state):
    state.set(event["name"], event["value"])


def consume(brokers: str, prefix: str, schemas: Path, folder: Path) -> tuple[int, float, float]:
    """How many records this process took, and when it took its first and its last."""
    count, first, last = 0, float("inf"), 0.0

    def on_processed(*_):
        nonlocal count, first, last
        count, last = count + 1, time.monotonic()
        if count == 1:
            first = last

    app = Application(
        brokers,
        consumer_group=folder.parent.name,
        auto_offset_reset="earliest",
        commit_interval=3600,
        state_dir=folder,
        use_changelog_topics=False,
        on_message_processed=on_processed,
        consumer_extra_config={"fetch.queue.backoff.ms": 10, "enable.metrics.push": False},
        loglevel="ERROR",
    )
    for fold in (topology, allocations, faults, kv, jobs, metrics):
        avro = SingleObject(schemas / f"{fold.__name__}.v1.avsc")
        topic = app.topic(f"{prefix}.{fold.__name__}", value_deserializer=avro)
        app.dataframe(topic).update(fold, stateful=True)
    app.run(timeout=IDLE_SECONDS, collect=False)
    return count, first, last


def rows_in(path: Path) -> Iterator[list]:
    store = rocksdict.Rdict(str(path), rocksdict.Options(raw_mode=True))
    entries = {}
    for raw, value in store.items():
        name, _, key = raw.decode().partition("|")
        entries[name, json.loads(key)] = json.loads(value)
    for (name, key), value in entries.items():
        if key in ("resources", "links", "allocations", "faults"):
            yield from ([key, name, *row] for row in value)
        elif key.startswith(f"{entries.get((name, 'era'), 0)} "):
            _, tier, block = key.split()
            yield ["kv_blocks", name, tier, int(block) % 2**64, *value]


def main() -> None:
    brokers, prefix, schemas, folder, events = sys.argv[1:]
    jobs = [(brokers, prefix, Path(schemas), Path(folder, str(n))) for n in range(PROCESSES)]
    with multiprocessing.get_context("spawn").Pool(PROCESSES) as pool:
        counts, firsts, lasts = zip(*pool.starmap(consume, jobs), strict=True)
    if sum(counts) != int(events) or not all(counts):
        sys.exit(f"the processes took {counts} records, of {events}")
    with Path(folder, "rows.jsonl").open("w") as output:
        for marker in Path(folder).rglob("CURRENT"):
            output.writelines(f"{json.dumps(row)}\n" for row in rows_in(marker.parent))
    print(max(lasts) - min(firsts))


if __name__ == "__main__":
    main()
