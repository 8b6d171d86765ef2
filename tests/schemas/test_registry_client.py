"""What the registry's client takes from a properties file, against a server that records it."""

import json
import shutil
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from fabriclog import InvalidInput, LogUnavailable
from fabriclog.log.kafka.settings import parse_settings
from support.registry import free_port


@contextmanager
def serving(tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"schema": self.headers["Authorization"] or ""}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def server():
    with serving() as url:
        yield url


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


def self_signed(folder, name):
    """A certificate for the loopback address, and its key, whose password is `name`."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey rsa:2048 -days 2 -addext subjectAltName=IP:127.0.0.1"
    files = ["-out", certificate, "-keyout", key, "-passout", f"pass:{name}"]
    subprocess.run(
        [*request.split(), "-subj", f"/CN={name}", *files], check=True, capture_output=True
    )
    return certificate, key


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_registry_that_asks_for_a_certificate_gets_it(tmp_path):
    own, client = self_signed(tmp_path, "server"), self_signed(tmp_path, "client")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(*own, "server")
    with serving(tls) as url:
        trusting = f"schema.registry.url={url}\nschema.registry.ssl.ca.location={own[0]}\n"
        certified = (
            f"{trusting}schema.registry.ssl.certificate.location={client[0]}\n"
            f"schema.registry.ssl.key.location={client[1]}\n"
        )

        assert (
            registry(tmp_path, f"{certified}schema.registry.ssl.key.password=client\n").schema(1)
            == ""
        )
        with pytest.raises(InvalidInput, match="as the certificate"):
            registry(tmp_path, certified)
        with pytest.raises(LogUnavailable, match="out of reach"):
            registry(tmp_path, trusting).schema(1)
