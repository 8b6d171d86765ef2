"""A way to a real broker that a test can cut."""

import socket
import threading
from contextlib import suppress


class Relay:
    """A loopback proxy to one broker. Cut, it closes its connections; muted, it swallows them."""

    def __init__(self, broker_address):
        host, port = broker_address.split(":")
        self.state = "open"
        self._broker = (host, int(port))
        self._server = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        own_port = self._server.getsockname()[1]
        self.address = f"{host}:{own_port}"
        # The broker names itself in its answers, and clients would go there directly.
        self._rename = [host.encode() + number.to_bytes(4) for number in (int(port), own_port)]
        threading.Thread(target=self._accept, daemon=True).start()

    def switch(self, state):
        self.state = state
        while state != "muted" and self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._sockets.append(self._server)
        self.switch("cut")

    def _accept(self):
        with suppress(OSError):
            while client := self._server.accept()[0]:
                if self.state == "cut":
                    client.close()
                    continue
                broker = socket.create_connection(self._broker)
                self._sockets += [client, broker]
                for ends in ((client, broker), (broker, client)):
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with suppress(OSError), source.makefile("rb") as frames:
            while size := frames.read(4):
                frame = size + frames.read(int.from_bytes(size))
                if self.state == "open":
                    target.sendall(frame.replace(*self._rename))
