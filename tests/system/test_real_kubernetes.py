"""One night of a real API server, as the collector followed it and as the manual gathers it.

There is no kubelet or scheduler, so the test binds the pods and reports their states.
"""

import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from fabriclog.collecting import Kubernetes
from support.collecting import Collecting
from support.how_to import gather
from support.kubernetes import api_server

pytestmark = [pytest.mark.xdist_group("kubernetes-night"), pytest.mark.timeout(900)]
UUID = "GPU-3d740000-0000-4000-8000-000000000001"
EIGHT = {"nvidia.com/gpu": "8"}


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


class Cluster:
    def __init__(self, server):
        self._server = server

    def kubectl(self, *arguments, given=None):
        done = self._server.kubectl(*arguments, given=given and json.dumps(given))
        assert done.returncode == 0, done.stderr
        return done.stdout

    def create(self, kind, metadata, version="v1", **fields):
        given = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        return json.loads(self.kubectl("create", "-f-", "--output=json", given=given))

    def report(self, kind, name, status, namespace="nlp"):
        patch = json.dumps({"status": status})
        self.kubectl(
            "patch",
            kind,
            name,
            "-n",
            namespace,
            "--subresource=status",
            "--type=merge",
            "-p",
            patch,
        )

    def ready(self, node, status):
        condition = {"type": "Ready", "status": status, "lastTransitionTime": now()}
        self.report("node", node, {"conditions": [condition]})

    def run(self, name, node, namespace="nlp", gpus=EIGHT, gang="pretrain", **spec):
        labels = {"kueue.x-k8s.io/pod-group-name": gang}
        container = {"name": "main", "image": "trainer", "resources": {"limits": gpus}}
        metadata = {"name": name, "namespace": namespace}
        pod = self.create(
            "Pod", metadata | {"labels": labels}, spec={"containers": [container], **spec}
        )
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": metadata,
            "target": {"name": node},
        }
        self.kubectl("create", "-f-", given=binding)
        self.report("pod", name, {"phase": "Running", "startTime": now()}, namespace)
        return pod

    def fail(self, name):
        state = {"terminated": {"exitCode": 1, "reason": "Error", "finishedAt": now()}}
        container = {"name": "main", "image": "trainer", "imageID": "", "state": state}
        container |= {"ready": False, "restartCount": 0}
        self.report("pod", name, {"phase": "Failed", "containerStatuses": [container]})


def claim_a_gpu(cluster):
    version, driver = "resource.k8s.io/v1", "gpu.nvidia.com"
    device = {"name": "gpu-0", "attributes": {"uuid": {"string": UUID}}}
    pool = {"name": "n4", "generation": 1, "resourceSliceCount": 1}
    listed = {"driver": driver, "nodeName": "n4", "pool": pool, "devices": [device]}
    cluster.create("ResourceSlice", {"name": "n4"}, version, spec=listed)
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": driver}}]}}
    cluster.create("ResourceClaim", {"name": "gpu", "namespace": "nlp"}, version, spec=wanted)
    claims = [{"name": "gpu", "resourceClaimName": "gpu"}]
    pod = cluster.run("tune-x7k", "n4", gpus={}, gang="tune", resourceClaims=claims)
    result = {"request": "gpu", "driver": driver, "pool": "n4", "device": "gpu-0"}
    user = {"resource": "pods", "name": "tune-x7k", "uid": pod["metadata"]["uid"]}
    return {"allocation": {"devices": {"results": [result]}}, "reservedFor": [user]}


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    collected = Collecting(folder / "collected")
    no_controllers = {"disable-admission-plugins": "ServiceAccount,TaintNodesByCondition"}
    with api_server(folder, **no_controllers) as server, pytest.MonkeyPatch.context() as patch:
        cluster, environment = Cluster(server), server.environment()
        for name in ("KUBECONFIG", "HOME"):
            patch.setenv(name, environment[name])
        for namespace in ("nlp", "vision"):
            cluster.create("Namespace", {"name": namespace})
        for node in ("n1", "n2", "n3", "n4"):
            sizes = {} if node == "n4" else EIGHT
            cluster.create("Node", {"name": node}, status={"capacity": sizes, "allocatable": sizes})
            cluster.ready(node, "True")
        with collected.running(Kubernetes()):
            cluster.run("worker-0", "n1", restartPolicy="Never")
            cluster.run("worker-1", "n2", restartPolicy="Never")
            reserved = claim_a_gpu(cluster)
            collected.await_rows("SELECT count(*) FROM allocations", [(3,)])
            cluster.report("resourceclaim", "gpu", reserved)
            cluster.run("worker-0", "n3", "vision")
            collected.await_rows("SELECT count(*) FROM allocations", [(5,)])

            server.stop()
            collected.await_rows("SELECT count(*) > 0 FROM blind_spots", [(True,)])
            server.start()
            collected.await_rows("SELECT count(*) FROM blind_spots WHERE to_clock IS NULL", [(0,)])

            cluster.ready("n2", "Unknown")
            cluster.fail("worker-1")
            cluster.fail("worker-0")
            collected.await_rows("SELECT count(*) FROM allocations", [(3,)])
            collected.await_rows("SELECT resource FROM faults", [("n2",)])
        gathered, printed = gather("From Kubernetes", folder / "gathered", environment)
    return SimpleNamespace(collected=collected, gathered=gathered, printed=printed)


@pytest.fixture(params=["collected", "gathered"])
def home(request, night):
    return getattr(night, request.param)


def test_gangs_namespaces_and_claims_are_their_own_jobs(home):
    assert home.rows("SELECT job, tenant, gpu_milli, outcome FROM job_attempts ORDER BY job") == [
        ("pretrain", "nlp", 16_000, "failed"),
        ("tune", "nlp", 1000, "running"),
        ("vision/pretrain", "vision", 8000, "running"),
    ]
    assert home.rows("SELECT kind FROM findings") == []


def test_why_names_the_node_that_failed_under_the_gang(home):
    answer = home.json("why", "pretrain")
    assert (answer["verdict"], answer["causes"][0]["resource"]) == ("hardware", "n2")
    assert any("vision/pretrain" in note for note in answer["notes"])


def test_the_manuals_commands_read_everything(night):
    assert "warning" not in night.printed.stderr
    assert "did not understand 0 lines" in night.printed.stdout
