import os
import shutil
import tempfile
from pathlib import Path

import pytest

from support.kafka import Cluster

_SHARED_BROKER = pytest.StashKey[dict]()


def pytest_configure(config):
    # A developer's own settings must not point the tests at a real cluster.
    for name in list(os.environ):
        if name.startswith("FABRICLOG_") and not name.startswith("FABRICLOG_TEST_"):
            del os.environ[name]
    # Nor do the tests fill the developer's cache.
    os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parents[1] / "build" / "cache")
    if hasattr(config, "workerinput"):
        config.stash[_SHARED_BROKER] = config.workerinput["shared_broker"]
    else:
        folder = tempfile.mkdtemp(prefix="fabriclog-kafka-")
        config.stash[_SHARED_BROKER] = {"folder": folder, "owner": os.getpid()}


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_broker"] = node.config.stash[_SHARED_BROKER]


def pytest_unconfigure(config):
    if not hasattr(config, "workerinput"):
        broker = Cluster(**config.stash[_SHARED_BROKER])
        if Path(broker.folder, "cluster.json").exists():
            broker.down()
        shutil.rmtree(broker.folder, ignore_errors=True)


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """The one broker of the whole run. The first test that needs it starts it; do not stop it."""
    return Cluster(**pytestconfig.stash[_SHARED_BROKER]).up("--secure")


@pytest.fixture
def kafka_url(broker):
    """A log of its own on that broker, whose topics do not exist yet."""
    return broker.new_url()
