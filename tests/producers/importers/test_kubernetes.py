import json

import pytest
import yaml

from support.importing import Home
from support.kube import at, listing, node, pod, watch

HISTORY = "SELECT job, gpu_milli, to_time, to_reason FROM allocation_history ORDER BY ALL"


def test_a_watch_with_a_reused_name_and_a_node_that_fails(home):
    stream = watch(
        ("ADDED", node("n1", "True", 0)),
        ("ADDED", pod("p", node=None, phase="Pending")),
        ("MODIFIED", pod("p")),
        ("BOOKMARK", {"kind": "Pod", "metadata": {}}),
        ("MODIFIED", node("n1", "Unknown", 5)),
        ("MODIFIED", pod("p", phase="Failed", ended=6)),
        ("DELETED", pod("p", phase="Failed", ended=6)),
        ("MODIFIED", node("n1", "True", 9)),
        ("ADDED", pod("p", "u2", gpus="1")),
        ("DELETED", pod("never-ran", "u3", node=None, phase="Pending")),
        ("ERROR", {"kind": "Status", "code": 410}),
    )
    home.load(home.file(stream + '{"type": "ADD'))

    assert home.rows(HISTORY) == [("p", 1000, None, None), ("p", 2000, at(6), "Failed OOMKilled")]
    assert home.rows("SELECT from_time, to_time FROM fault_history") == [(at(5), at(9))]
    assert (home.rows("FROM queue"), home.troubles()) == ([], [])
    assert home.load(home.file(stream))["added"] == 0
    assert "hunter2" not in home.ok("tail", "--no-follow")


def test_yaml_and_bare_objects_read_as_a_list_does(tmp_path):
    sidecar = {"restartPolicy": "Always", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    init = {"resources": {"limits": {"nvidia.com/gpu": "4"}}}
    objects = [
        pod("a", initContainers=[sidecar, init]),
        pod("b", "u2", initContainers=[init, sidecar]),
    ]
    texts = [
        listing(*objects),
        yaml.safe_dump_all(objects),
        "".join(json.dumps(o, indent=4) for o in objects),
    ]
    for number, text in enumerate(texts):
        home = Home(tmp_path / str(number))
        home.load(home.file(f"$ kubectl get pods\n{text}"))
        assert home.rows(HISTORY) == [("a", 5000, None, None), ("b", 4000, None, None)]


def test_a_later_list_ends_what_it_lacks(home):
    home.load(home.file(listing(pod("stays"), pod("goes", "u2"))))
    home.load(home.file(listing(pod("stays"))), "--observed-at", at(30))

    assert home.rows(HISTORY) == [("goes", 2000, at(30), "deleted"), ("stays", 2000, None, None)]


@pytest.mark.parametrize("has_later_event", [True, False])
def test_the_later_list_imported_again_ends_what_an_older_one_left_open(home, has_later_event):
    later = home.file(listing(pod("stays"), node("n1", "False" if has_later_event else "True", 20)))
    home.load(later, "--observed-at", at(30))
    older = home.file(listing(pod("stays"), pod("goes", "u2")))
    warnings = home.load(older, "--observed-at", at(10))["warnings"]
    assert any("import those again" in each for each in warnings) is has_later_event

    home.load(later, "--observed-at", at(30))
    assert home.rows(HISTORY) == [("goes", 2000, at(30), "deleted"), ("stays", 2000, None, None)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (listing(pod("p", gpus="two")), "nvidia.com/gpu': 'two' is not a quantity"),
        ("apiVersion: v1\nkind: Pod\na: &x [1]\nb: *x\n", "aliases"),
        ("apiVersion: v1\nkind: Pod\na: " + "[" * 100_000, "line 3"),
        ("apiVersion: v1\nkind: Pod\nenv: hunter2: x\n", "line 3: not valid YAML"),
    ],
    ids=["quantity", "alias", "depth", "syntax"],
)
def test_bad_objects_are_refused_without_quoting_them(home, text, cause):
    message = home.refusal(home.file(text))
    assert cause in message and "hunter2" not in message
