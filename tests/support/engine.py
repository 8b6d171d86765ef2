"""Stands in for an inference engine: its KV event publisher and replay socket, on loopback."""

import threading

import msgspec
import zmq


def stored(*blocks, time=1.75e9):
    event = {"type": "BlockStored", "block_hashes": blocks, "token_ids": [31337, 31338]}
    return msgspec.msgpack.encode([time, [event], 0])


class Engine:
    def __init__(self, ports=("*", "*"), buffer_steps=10_000):
        self.buffer, self._buffer_steps, self._seq = {}, buffer_steps, 0
        self._context = zmq.Context()
        # Unlike PUB, this shows when someone has subscribed.
        self._live, self._replay = map(self._context.socket, (zmq.XPUB, zmq.ROUTER))
        self._live.set(zmq.XPUB_VERBOSE, 1)
        for socket, port in zip((self._live, self._replay), ports, strict=True):
            socket.set(zmq.SNDHWM, 100_000)
            socket.bind(f"tcp://127.0.0.1:{port}")
        self.endpoint, self.replay = (s.last_endpoint.decode() for s in (self._live, self._replay))
        self.ports = [address.rpartition(":")[2] for address in (self.endpoint, self.replay)]
        self._is_closed = False
        self._thread = threading.Thread(target=self._serve_replays, daemon=True)
        self._thread.start()

    def await_subscriber(self):
        while True:
            assert self._live.poll(60_000), "nobody subscribed"
            if self._live.recv()[0]:
                return

    def publish(self, payload, *, is_lost=False):
        self.buffer = {**self.buffer, self._seq: payload} if self._buffer_steps else {}
        self.buffer.pop(self._seq - self._buffer_steps, None)
        if not is_lost:
            self.send(b"kv-events", self._seq.to_bytes(8), payload)
        self._seq += 1

    def send(self, *frames):
        self._live.send_multipart(frames)

    def close(self):
        self._is_closed = True
        self._thread.join()
        self._context.destroy(linger=1000)

    def _serve_replays(self):
        while not self._is_closed:
            if self._replay.poll(20):
                client, _, start = self._replay.recv_multipart()
                for seq, payload in list(self.buffer.items()):
                    if seq >= int.from_bytes(start):
                        self._replay.send_multipart([client, b"", seq.to_bytes(8), payload])
                self._replay.send_multipart([client, b"", b"\xff" * 8, b""])
