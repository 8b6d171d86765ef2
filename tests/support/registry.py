"""A real schema registry for tests: Apicurio Registry, through its Confluent-compatible API."""

import socket
import subprocess
import tarfile
import time
import urllib.request
from contextlib import contextmanager

from support.kafka import require_java

_ARTIFACT = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_registry(folder):
    """Gives its URL. It keeps schemas in memory."""
    require_java()
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
    fetch = ["mvn", "-B", "-q", goal, f"-Dartifact={_ARTIFACT}", f"-DoutputDirectory={folder}"]
    subprocess.run(fetch, cwd=folder, check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")

    port = free_port()
    options = ["-Xmx384m", "-XX:TieredStopAtLevel=1", "-Dh2.bindAddress=127.0.0.1"]
    address = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    command = ["java", *options, *address, "-jar", next(folder.glob("*-runner.jar"))]
    url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
    with (folder / "log").open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while not _answers(url):
            assert process.poll() is None, (folder / "log").read_text()
            assert time.monotonic() < deadline, "the registry did not start"
            time.sleep(0.2)
        yield url
    finally:
        process.kill()
        process.wait()


def _answers(url):
    try:
        urllib.request.urlopen(f"{url}/subjects", timeout=10).close()
    except OSError:
        return False
    return True
