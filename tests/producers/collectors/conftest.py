import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fabriclog.producers.collectors import streams
from support.collecting import Collecting, Programs


@pytest.fixture
def home(tmp_path):
    return Collecting(tmp_path / "home")


@pytest.fixture(params=["embedded", "kafka"])
def either(request, tmp_path):
    """A home on each kind of log."""
    log = request.getfixturevalue("kafka_url") if request.param == "kafka" else None
    return Collecting(tmp_path / "home", log)


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Ask for it after `either`, as it leaves no Java on the PATH to start a broker with."""
    return Programs(tmp_path, monkeypatch)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(streams, "PATIENCE_SECONDS", 1.0)


@pytest.fixture
def exporter():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if server.text else 503)
            self.end_headers()
            self.wfile.write(server.text.encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
