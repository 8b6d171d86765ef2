"""The projector's Prometheus metrics, and the server for them and its health."""

import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.exposition import choose_encoder

from fabriclog.schemas.errors import InvalidInput

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[^]]+)\]|(?P<host>[^:]*)):)?(?P<port>[0-9]{1,5})")
_TEXT = "text/plain; charset=utf-8"


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.problem: str | None = None
        """Why the last pass failed, if it did."""

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"fabriclog_{name}", meaning, registry=self.registry)

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"fabriclog_{name}", meaning, registry=self.registry)

        self.lag = gauge("lag_records", "Records in the log that are not yet projected.")
        self.events = gauge("events", "Events in the store.")
        self.gaps = gauge("gaps", "Ranges of events that the log is known to lack.")
        self.missing = gauge("missing_events", "Events in those ranges.")
        self.rejects = gauge("rejects", "Records that could not be read as events.")
        self.lost = gauge("lost_records", "Records that retention removed before they were read.")
        self.last_pass = gauge("last_pass_timestamp_seconds", "When the last good pass ended.")
        self.checkpoints = counter("checkpoints", "Checkpoints that this process made.")
        self.published = counter("published_records", "Values and tombstones that it published.")
        healthy = gauge("healthy", "0 while the log is out of reach or the store cannot grow.")
        healthy.set_function(lambda: self.problem is None)


def parse_address(text: str) -> tuple[str, int]:
    """A port with no host is on loopback."""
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
            """A scraper that hangs up is no news."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            status, kind, body = _answer(metrics, self.path, self.headers.get("Accept", ""))
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *_: object) -> None:
            """Nor is each scrape."""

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


def _answer(metrics: Metrics, path: str, accepted: str) -> tuple[HTTPStatus, str, bytes]:
    match urlsplit(path).path, metrics.problem:
        case "/metrics", _:
            encode, kind = choose_encoder(accepted)
            return HTTPStatus.OK, kind, encode(metrics.registry)
        case "/healthz", None:
            return HTTPStatus.OK, _TEXT, b"ok\n"
        case "/healthz", problem:
            return HTTPStatus.SERVICE_UNAVAILABLE, _TEXT, f"{problem}\n".encode()
    return HTTPStatus.NOT_FOUND, _TEXT, b"there are /metrics and /healthz\n"
