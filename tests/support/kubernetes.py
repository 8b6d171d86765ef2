"""A real etcd and kube-apiserver on loopback, with no nodes."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from support.kafka import wait_until


class ApiServer:
    def __init__(self, folder, port, start):
        self._folder, self._port, self._start = folder, port, start

    def start(self):
        self._process = self._start()
        wait_until(lambda: self.kubectl("get", "--raw", "/readyz").returncode == 0, 200)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def environment(self, token="admin"):
        """An environment in which kubectl reaches this server, and no other."""
        server = f"https://127.0.0.1:{self._port}"
        authority = str(self._folder / "certs" / "apiserver.crt")
        config = {
            "clusters": [
                {"name": "c", "cluster": {"server": server, "certificate-authority": authority}}
            ],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (path := self._folder / f"config-{hash(token)}").write_text(json.dumps(config))
        return os.environ | {"KUBECONFIG": str(path), "HOME": str(self._folder)}

    def kubectl(self, *arguments, token="admin", given=None):
        command, environment = ["kubectl", *arguments], self.environment(token)
        return subprocess.run(command, env=environment, input=given, capture_output=True, text=True)


@contextmanager
def api_server(folder, **options):
    if not all(map(shutil.which, ("etcd", "kube-apiserver", "kubectl", "openssl"))):
        pytest.skip(
            "needs openssl, and conda-forge's kubernetes-server, kubernetes-client and etcd"
        )
    clients, peers, port = _free_ports(3)
    subprocess.run(["openssl", "genrsa", "-out", "key", "2048"], cwd=folder, check=True)
    (folder / "tokens").write_text("admin,admin,1,system:masters\n")
    store = f"http://127.0.0.1:{clients}"
    etcd = {
        "listen-client-urls": store,
        "advertise-client-urls": store,
        "listen-peer-urls": f"http://127.0.0.1:{peers}",
        "unsafe-no-fsync": "true",
    }
    api = {
        "etcd-servers": store,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": "certs",
        "token-auth-file": "tokens",
        "authorization-mode": "RBAC",
        "service-account-key-file": "key",
        "service-account-signing-key-file": "key",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-cluster-ip-range": "10.96.0.0/24",
    }
    with ExitStack() as stack:
        output = stack.enter_context((folder / "output").open("w"))

        def start(program, flags):
            command = [program, *(f"--{name}={value}" for name, value in flags.items())]
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
            stack.callback(stack.enter_context(process).kill)
            return process

        start("etcd", etcd)
        server = ApiServer(folder, port, lambda: start("kube-apiserver", api | options))
        server.start()
        yield server


def _free_ports(count):
    with ExitStack() as stack:
        sockets = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        )
        return [each.getsockname()[1] for each in sockets]
