"""Offer KV events to `collect vllm` on a fixed schedule, and see how far it falls behind."""

import argparse
import multiprocessing
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec
import numpy as np
import zmq
from measure import hardware

import fabriclog
from fabriclog.collecting import KvEvents, collect

ENGINES = 8
EVENTS_PER_BATCH = 8
TOKENS_PER_BLOCK = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks-per-second", type=int, default=200_000)
    parser.add_argument("--blocks-per-event", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    width = options.blocks_per_event
    pause = EVENTS_PER_BATCH * width / options.blocks_per_second
    batches = int(options.seconds / pause)

    ours, theirs = multiprocessing.Pipe()
    engines = multiprocessing.get_context("spawn").Process(
        target=_publish, args=(theirs, batches, width, pause)
    )
    engines.start()
    with tempfile.TemporaryDirectory(prefix="fabriclog-bench-") as home:
        collector, cpu = KvEvents(ours.recv()), time.process_time()
        report = collect(collector, home=Path(home), should_stop=ours.poll)
        ended, cpu = time.monotonic(), time.process_time() - cpu
        began, offered = ours.recv()
        ours.send(None)
        engines.join()
        with fabriclog.open(home) as recorder, recorder.at() as state:
            blocks = state.snapshot.value("SELECT count(*) FROM kv_blocks")
    print(f"Machine: {hardware()}")
    print(
        f"Offered {batches * EVENTS_PER_BATCH * width / (offered - began):,.0f} blocks/s from "
        f"{ENGINES} engines, {width} in an event, with their token ids"
    )
    print(
        f"The log has {blocks:,} of {batches * EVENTS_PER_BATCH * width:,} blocks, and "
        f"{report.missed:,} batches were missed. The last was durable {ended - offered:.2f} s after "
        f"it was sent. The collector used {cpu / (ended - began):.2f} cores."
    )


def _publish(pipe: Connection, batches: int, width: int, pause: float) -> None:
    context = zmq.Context()
    sockets = [context.socket(zmq.XPUB) for _ in range(ENGINES)]
    for socket in sockets:
        # An engine's own default.
        socket.set(zmq.SNDHWM, 100_000)
        socket.bind("tcp://127.0.0.1:*")
    pipe.send([socket.last_endpoint.decode() for socket in sockets])
    for socket in sockets:
        socket.recv()
    rng = np.random.default_rng(1)
    tokens = msgspec.Raw(
        msgspec.msgpack.encode(list(range(30_000, 30_000 + TOKENS_PER_BLOCK * width)))
    )
    began = time.monotonic()
    for number in range(batches):
        hashes = rng.integers(2**64, size=(EVENTS_PER_BATCH, width), dtype=np.uint64).tolist()
        events = [
            {"type": "BlockStored", "block_hashes": each, "token_ids": tokens, "medium": "GPU"}
            for each in hashes
        ]
        payload = msgspec.msgpack.encode([time.time(), events, 0])
        if (early := began + number * pause - time.monotonic()) > 0.001:
            time.sleep(early)
        sockets[number % ENGINES].send_multipart([b"", (number // ENGINES).to_bytes(8), payload])
    pipe.send((began, time.monotonic()))
    pipe.recv()
    context.destroy(linger=0)


if __name__ == "__main__":
    main()
