"""Two Ray nodes on loopback, in a process of their own that ends when its input is closed."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock


class RayCluster(NamedTuple):
    address: str
    environment: dict
    raylets: list

    def workers_running(self, task):
        """Ray names a worker process after its task. Only these nodes' children are looked at."""
        command = ["ps", "-o", "pid=,args=", "--ppid", ",".join(self.raylets)]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
        return [int(line.split()[0]) for line in listing.splitlines() if f"ray::{task}" in line]


@contextmanager
def two_nodes(store_bytes=100 << 20):
    # Ray's sockets go in this folder, and a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {
            "HOME": folder,
            "RAY_TMPDIR": folder,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_AUTH_MODE": "disabled",
            # On every system, this keeps Ray from swapping loopback for an outward address.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-P", __file__, str(store_bytes)]
        with subprocess.Popen(command, env=environment, text=True, **pipes) as nodes:
            address, *raylets = nodes.stdout.readline().split()
            yield RayCluster(address, environment, raylets)


def _serve():
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    cluster = Cluster(enable_token_auth=False)
    node = {"node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
    node["object_store_memory"] = int(sys.argv[1])
    # Even with usage reports off, the head's API server asks cloud metadata services where it is,
    # and tells Ray's makers that they are off. Tasks do not need it.
    with mock.patch.object(Node, "start_api_server"):
        nodes = [cluster.add_node(include_dashboard=False, **node), cluster.add_node(**node)]
    raylets = [each.all_processes["raylet"][0].process.pid for each in nodes]
    print(cluster.address, *raylets, flush=True)
    sys.stdin.read()
    cluster.shutdown()


if __name__ == "__main__":
    _serve()
