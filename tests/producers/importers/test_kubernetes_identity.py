"""Whose a pod is, how much of a GPU it has, and the troubles that Kubernetes shows in passing."""

import pytest

from support.kube import at, listing, node, pod, watch

UUID = "GPU-3d740000-0000-4000-8000-000000000001"


def labelled(thing, key="labels", **metadata):
    thing["metadata"] |= {key: metadata.pop("values", {}), **metadata}
    return thing


def asking(name, limits):
    one = pod(name, uid=name)
    one["spec"]["containers"][0]["resources"]["limits"] = limits
    return one


@pytest.mark.parametrize(
    ("key", "values", "jobs"),
    [
        ("labels", {"kueue.x-k8s.io/pod-group-name": "g"}, ["g"]),
        ("labels", {"ray.io/cluster": "g"}, ["g"]),
        (
            "labels",
            {
                "leaderworkerset.sigs.k8s.io/name": "g",
                "leaderworkerset.sigs.k8s.io/group-index": "1",
            },
            ["g-1"],
        ),
        ("annotations", {"scheduling.k8s.io/group-name": "g"}, ["g"]),
        ("annotations", {"scheduling.k8s.io/group-name": f"podgroup-{UUID[4:]}"}, ["a", "b"]),
    ],
)
def test_the_pods_of_a_gang_are_one_job(home, key, values, jobs):
    home.load(home.file(listing(*(labelled(pod(name, name), key, values=values) for name in "ab"))))
    assert home.rows("SELECT DISTINCT job FROM allocations ORDER BY 1") == [(job,) for job in jobs]


@pytest.mark.parametrize("is_apart", [False, True])
def test_one_name_in_two_namespaces_is_two_jobs(home, is_apart):
    pods = [labelled(pod("train", space), namespace=space) for space in ("lab", "web")]
    for some in [pods[:1], pods[1:]] if is_apart else [pods[::-1]]:
        home.load(home.file(listing(*some)))

    assert home.rows("SELECT job, tenant FROM allocations ORDER BY 1") == [
        ("train", "lab"),
        ("web/train", "web"),
    ]


@pytest.mark.parametrize(
    ("labels", "resource", "advertised", "capacity", "each"),
    [
        ({"nvidia.com/gpu.replicas": "4"}, "nvidia.com/gpu", "8", 2000, 250),
        ({"nvidia.com/gpu.replicas": "3"}, "nvidia.com/gpu.shared", "6", 2000, 333),
        (
            {"cloud.google.com/gke-max-shared-clients-per-gpu": "2"},
            "nvidia.com/gpu",
            "2",
            1000,
            500,
        ),
        ({"nvidia.com/gpu.product": "A100-SXM4-40GB-MIG-1g.5gb"}, "nvidia.com/gpu", "7", 994, 142),
        (
            {"nvidia.com/gpu.replicas": "1", "nvidia.com/gpu.count": "8"},
            "nvidia.com/gpu",
            "7",
            7000,
            1000,
        ),
    ],
)
@pytest.mark.parametrize("is_apart", [False, True])
def test_a_replica_is_a_share(home, labels, resource, advertised, capacity, each, is_apart):
    host = labelled(node("n1", "True", 0), values=labels)
    host["status"]["capacity"] = {resource: advertised}
    pods = [asking(f"p{n}", {resource: "1"}) for n in range(int(advertised))]
    for some in [[host], pods] if is_apart else [[*pods, host]]:
        home.load(home.file(listing(*some)))

    assert home.value("SELECT gpu_milli FROM resources") == capacity
    assert (home.rows("SELECT DISTINCT gpu_milli FROM allocations"), home.troubles()) == (
        [(each,)],
        [],
    )


def test_hamis_cores_are_percentages_and_an_unknown_replica_is_warned_of(home):
    pods = (
        asking("a", {"nvidia.com/gpu": "2", "nvidia.com/gpucores": "30"}),
        asking("b", {"nvidia.com/gpu.shared": "1"}),
    )
    [warning] = home.load(home.file(listing(*pods)))["warnings"]

    assert home.rows("SELECT gpu_milli FROM allocations ORDER BY job") == [(600,), (0,)]
    assert "import the nodes" in warning


@pytest.mark.parametrize(
    ("status", "end", "reason"),
    [
        ({"reason": "UnexpectedAdmissionError"}, at(2), "Failed UnexpectedAdmissionError"),
        ({"conditions": [{"type": "Ready", "lastTransitionTime": at(9)}]}, at(9), "Failed"),
        (
            {
                "initContainerStatuses": [
                    {
                        "state": {
                            "terminated": {"exitCode": 1, "reason": "Error", "finishedAt": at(3)}
                        }
                    }
                ]
            },
            at(3),
            "Failed Error",
        ),
    ],
)
def test_a_pod_whose_container_never_ended_frees_its_gpus_when_it_failed(home, status, end, reason):
    failed = pod("a", phase="Failed")
    failed["status"] |= status
    home.load(home.file(listing(failed)), "--observed-at", "2026-04-01")

    assert home.row("SELECT to_time, to_reason FROM allocation_history") == (end, reason)


def test_a_container_that_keeps_dying_is_a_fault_until_it_runs(home):
    def restarted(state):
        death = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": at(10)}}
        container = {"name": "main", "restartCount": 9, "lastState": death, "state": state}
        one = pod("a")
        one["status"]["containerStatuses"] = [container]
        return home.file(listing(one))

    home.load(restarted({"waiting": {"reason": "CrashLoopBackOff"}}))
    answer = home.json("why", "a")
    assert answer["verdict"] == "software"
    assert "restarted 9 times" in answer["causes"][0]["summary"]

    home.load(restarted({"running": {"startedAt": at(15)}}))
    assert home.rows("SELECT from_time, to_time FROM fault_history") == [(at(10), at(15))]


@pytest.mark.parametrize(
    ("kind", "status", "reason", "severity"),
    [
        ("AcceleratedHardwareReady", "False", "NvidiaXID79Error", "fatal"),
        ("AcceleratedHardwareReady", "True", "Ready", None),
        ("XIDError", "True", "XIDErrorIsPresent", "degraded"),
        ("GPUNotHealthy", "False", "", None),
        ("ReadonlyFilesystem", "True", "", "degraded"),
        ("FrequentKubeletRestart", "True", "", "degraded"),
        ("EtcdIsVoter", "True", "", None),
        ("Grumpy", "True", "", None),
    ],
)
def test_a_health_agents_condition(home, kind, status, reason, severity):
    host = node("n1", "True", 0)
    host["status"]["conditions"].append(
        {"type": kind, "status": status, "reason": reason, "lastTransitionTime": at(5)}
    )
    warnings = home.load(home.file(listing(host)))["warnings"]

    assert home.rows("SELECT severity, from_time FROM faults") == [(severity, at(5))] * bool(
        severity
    )
    assert ["Grumpy" in warning for warning in warnings] == [True] * (kind == "Grumpy")


def test_the_nodes_of_a_clique_share_a_domain(home):
    cliques = {"n1": "a.1", "n2": "b.1", "n3": "a.1"}
    nodes = (
        labelled(node(n, "True", 0), values={"nvidia.com/gpu.clique": c})
        for n, c in cliques.items()
    )
    home.load(home.file(listing(*nodes)))

    assert home.rows("SELECT resource FROM fails_with WHERE above = 'nvlink/a.1' ORDER BY 1") == [
        ("n1",),
        ("n3",),
    ]


def test_a_devices_taint_is_a_fault_and_its_passthrough_twin_no_second_gpu(home):
    def sliced(*taints):
        def device(name, kind, uuid):
            values = {"type": kind, "uuid": uuid, "pciBusID": "0000:3b:00.0"}
            return {
                "name": name,
                "attributes": {key: {"string": value} for key, value in values.items()},
            }

        devices = [
            device("gpu-0", "gpu", UUID) | {"taints": taints},
            device("gpu-vfio-0", "vfio", UUID[:-1] + "2"),
        ]
        spec = {
            "driver": "gpu.nvidia.com",
            "nodeName": "n1",
            "pool": {"name": "n1"},
            "devices": devices,
        }
        return {
            "apiVersion": "v1",
            "kind": "ResourceSlice",
            "metadata": {"name": "s"},
            "spec": spec,
        }

    taint = {"key": "gpu.nvidia.com/xid", "value": "48", "effect": "NoSchedule", "timeAdded": at(5)}
    home.load(home.file(watch(("ADDED", sliced(taint)))))
    home.load(home.file(listing(sliced())), "--observed-at", at(30))

    assert home.rows("SELECT resource, code, severity, to_time FROM fault_history") == [
        (UUID, "48", "fatal", at(30))
    ]
    assert home.rows("SELECT resource FROM aliases WHERE alias = 'n1/0000:3b:00'") == [(UUID,)]
    assert home.value("SELECT sum(gpu_milli) FROM resources") == 1000
