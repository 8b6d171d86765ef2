"""The ZeroMQ sockets to one publisher: its live feed, and its replay socket."""

import re
import time
from typing import NamedTuple

import zmq
from zmq.utils.monitor import parse_monitor_message

from fabriclog.schemas.errors import InvalidInput

_ENDPOINT = re.compile(r"tcp://(?P<host>\[[0-9a-fA-F:.]+\]|[^\s:/]+):(?P<port>[0-9]{1,5})|ipc://.+")
_QUEUED_MESSAGES_MAX = 20_000
_MESSAGE_BYTES_MAX = 256 << 20
# ZeroMQ reconnects by itself, but not after a peer has broken its protocol.
_REOPEN_SECONDS = 15
_KEEPALIVE = {
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 15,
    zmq.TCP_KEEPALIVE_INTVL: 5,
    zmq.TCP_KEEPALIVE_CNT: 3,
}


class EngineRank(NamedTuple):
    """The endpoints of one rank of an engine. With `bind` it connects to the collector."""

    engine: str
    endpoint: str
    replay: str | None
    bind: bool


def read_endpoint(text: str, rank: int = 0, *, bind: bool = False) -> str:
    """The endpoint of a data-parallel rank, whose number is added to the port, or as `_dpN` to a path."""
    endpoint = text.strip() if "://" in text else f"tcp://{text.strip()}"
    match = _ENDPOINT.fullmatch(endpoint)
    if not match or not 0 < int(match["port"] or 1) < 2**16 - rank:
        raise InvalidInput(f"{text!r} is not an endpoint: write tcp://HOST:PORT or ipc://PATH")
    if match["host"] == "*" and not bind:
        raise InvalidInput(f"{text!r} is the engine's own setting: put its host in place of *")
    if match["host"] is None:
        return f"{endpoint}_dp{rank}" if rank else endpoint
    return f"tcp://{match['host'].lower()}:{int(match['port']) + rank}"


class RankSockets:
    """The subscription to one rank, and its replay socket while a request is open."""

    def __init__(self, context: zmq.Context[zmq.Socket[bytes]], publisher: EngineRank, topic: str):
        self.is_connected = False
        self._context = context
        self._publisher = publisher
        self._topic = topic
        self._live: zmq.Socket[bytes]
        self._monitor: zmq.Socket[bytes]
        self._replay: zmq.Socket[bytes] | None = None
        self._open()

    def has_changed(self) -> bool:
        """Whether the connection was made or lost since the last call."""
        changed = False
        while frames := _receive(self._monitor):
            event = parse_monitor_message(frames)["event"]
            is_connected = event == zmq.EVENT_HANDSHAKE_SUCCEEDED
            changed |= is_connected or self.is_connected
            self.is_connected, self._changed_at = is_connected, time.monotonic()
        is_stuck = not self.is_connected and time.monotonic() - self._changed_at > _REOPEN_SECONDS
        if is_stuck and not self._publisher.bind and not self._live.poll(0):
            self._live.disable_monitor()
            self._monitor.close(linger=0)
            self._live.close()
            self._open()
        return changed

    def awaited(self, *, live: bool) -> list[zmq.Socket[bytes]]:
        sockets = [self._monitor, self._live if live else None, self._replay]
        return [socket for socket in sockets if socket is not None]

    def next_live(self) -> list[bytes] | None:
        return _receive(self._live)

    def next_replayed(self) -> list[bytes] | None:
        return None if self._replay is None else _receive(self._replay)

    def request_replay(self, from_seq: int) -> None:
        """Ask for batches on a new socket, so that no reply to an earlier request is mistaken."""
        self.close_replay()
        self._replay = self._socket(zmq.DEALER, self._publisher.replay or "")
        self._attach(self._replay, self._publisher.replay or "", bind=False)
        self._replay.send_multipart([b"", from_seq.to_bytes(8)], zmq.NOBLOCK)

    def close_replay(self) -> None:
        if self._replay is not None:
            self._replay.close()
            self._replay = None

    def _open(self) -> None:
        endpoint = self._publisher.endpoint
        self._changed_at = time.monotonic()
        self._live = self._socket(zmq.SUB, endpoint)
        self._live.subscribe(self._topic)
        events = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
        address = f"inproc://monitor-{id(self)}-{time.monotonic_ns()}"
        self._monitor = self._live.get_monitor_socket(events, address)
        self._attach(self._live, endpoint, bind=self._publisher.bind)

    def _socket(self, kind: int, endpoint: str) -> zmq.Socket[bytes]:
        socket = self._context.socket(kind)
        options = {
            zmq.LINGER: 0,
            zmq.RCVHWM: _QUEUED_MESSAGES_MAX,
            zmq.MAXMSGSIZE: _MESSAGE_BYTES_MAX,
            zmq.IPV6: "[" in endpoint,
        }
        for option, value in (options | _KEEPALIVE).items():
            socket.set(option, int(value))
        return socket

    @staticmethod
    def _attach(socket: zmq.Socket[bytes], endpoint: str, *, bind: bool) -> None:
        try:
            (socket.bind if bind else socket.connect)(endpoint)
        except zmq.ZMQError as error:
            verb = "listen on" if bind else "connect to"
            raise InvalidInput(
                f"cannot {verb} {endpoint}: {zmq.strerror(error.errno or 0)}"
            ) from None


def _receive(socket: zmq.Socket[bytes]) -> list[bytes] | None:
    try:
        return socket.recv_multipart(zmq.NOBLOCK)
    except zmq.Again:
        return None
