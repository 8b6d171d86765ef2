"""What the registry's client takes from a properties file, against a server that records it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fabriclog import InvalidInput
from fabriclog.log.kafka.settings import parse_settings
from support.registry import free_port


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": self.headers["Authorization"] or ""}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def registry(tmp_path, text):
    (path := tmp_path / "client.properties").write_text(text)
    return parse_settings(f"kafka://127.0.0.1:{free_port()}/p?config={path}").registry


def test_the_next_address_is_tried_and_gets_the_token(tmp_path, server):
    urls = f"schema.registry.url=http://127.0.0.1:{free_port()},{server}\n"
    assert registry(tmp_path, urls + "bearer.auth.token=t0k\n").schema(1) == "Bearer t0k"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("schema.registry.ssl.certificate.location=/no/such.pem", "as the certificate"),
        ("bearer.auth.credentials.source=OAUTHBEARER", "cannot fetch"),
    ],
)
def test_a_login_that_cannot_be_used_is_refused_and_not_dropped(tmp_path, server, line, cause):
    with pytest.raises(InvalidInput, match=cause):
        registry(tmp_path, f"schema.registry.url={server}\n{line}\n")
