"""The projector's Prometheus metrics, and the server for them and its health."""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from http.server import ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge, MetricsHandler

from fabriclog.schemas.errors import InvalidInput

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:]*)):)?(?P<port>[0-9]{1,5})")


class Metrics:
    """The gauges and counters that a follower updates, and whether it is healthy."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.problem: str | None = None
        """Why the last pass failed, if it did."""

        gauge = partial(Gauge, namespace="fabriclog", registry=self.registry)
        counter = partial(Counter, namespace="fabriclog", registry=self.registry)
        self.lag = gauge("lag_records", "Records in the log that are not yet projected.")
        self.events = gauge("events", "Events in the store.")
        self.gaps = gauge("gaps", "Ranges of events that the log is known to lack.")
        self.missing = gauge("missing_events", "Events in those ranges.")
        self.awaited_gaps = gauge("awaited_gaps", "Gaps that hold the stable cut back.")
        self.rejects = gauge("rejects", "Records that could not be read as events.")
        self.lost = gauge("lost_records", "Records that retention removed before they were read.")
        self.last_pass = gauge("last_pass_timestamp_seconds", "When the last good pass ended.")
        self.checkpoints = counter("checkpoints", "Checkpoints that this process made.")
        self.published = counter("published_records", "Values and tombstones that it published.")
        self.pruned = counter("pruned_events", "Events that it pruned.")
        self.upkeep_stalled = gauge(
            "upkeep_stalled", "Above 0 while it cannot prune or share its base."
        )
        healthy = gauge("healthy", "0 while the log is unreachable or the store cannot be written.")
        healthy.set_function(lambda: self.problem is None)


def parse_address(text: str) -> tuple[str, int]:
    """Split PORT, HOST:PORT or [IPV6]:PORT. A port with no host is on loopback."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match["port"]) > 65535:
        raise InvalidInput(f"{text!r} is not an address: give PORT, HOST:PORT or [IPV6]:PORT")
    return match["ipv6"] or match["host"] or "127.0.0.1", int(match["port"])


@contextmanager
def serve(metrics: Metrics, address: str) -> Iterator[str]:
    """Serve /metrics and /healthz on other threads. Gives the server's URL."""
    host, port = parse_address(address)

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """Print no traceback when a scraper hangs up."""

    class Handler(MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            match urlsplit(self.path).path, metrics.problem:
                case "/metrics", _:
                    super().do_GET()
                case "/healthz", None:
                    self._send_text(HTTPStatus.OK, "ok")
                case "/healthz", problem:
                    self._send_text(HTTPStatus.SERVICE_UNAVAILABLE, str(problem))
                case _:
                    self._send_text(HTTPStatus.NOT_FOUND, "the paths are /metrics and /healthz")

        def _send_text(self, status: HTTPStatus, line: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{line}\n".encode())

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise InvalidInput(f"cannot serve metrics on {address}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}"
        finally:
            server.shutdown()
