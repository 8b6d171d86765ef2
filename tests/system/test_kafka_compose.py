"""compose.yaml, as far as it can be checked without a Docker engine."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support.kafka import Topics
from support.paths import ROOT


@pytest.fixture(scope="module")
def services():
    for compose in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(compose[0]) and subprocess.run([*compose, "version"]).returncode == 0:
            printed = subprocess.check_output([*compose, "config", "--format", "json"], cwd=ROOT)
            return json.loads(printed)["services"]
    pytest.skip("needs Docker Compose")


def test_each_service_that_listens_is_on_loopback_and_has_a_health_check(services):
    listening = {name: service for name, service in services.items() if "ports" in service}
    assert listening.keys() == {"kafka", "registry", "projector"}
    for service in listening.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert service["healthcheck"]["test"]


def test_the_topics_service_creates_the_topics(services, kafka_url, tmp_path):
    environment = {**os.environ, "FABRICLOG_LOG": kafka_url, "FABRICLOG_HOME": str(tmp_path)}
    arguments = services["topics"]["entrypoint"][1:]
    subprocess.run([sys.executable, *arguments], env=environment, cwd=tmp_path, check=True)
    assert "control" in Topics(kafka_url).metadata()
