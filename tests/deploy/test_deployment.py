"""The files in deploy/, each checked by the program that reads it."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from support.cli import COMMAND, Cli, run
from support.kubernetes import api_server
from support.paths import ROOT
from support.programs import require_programs

DEPLOY = ROOT / "deploy"
MANIFEST = DEPLOY / "kubernetes" / "collectors.yaml"
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")


def printed_by(*command):
    require_programs(command[0])
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_promtool_passes_a_test_of_every_alert():
    rules = DEPLOY / "prometheus" / "alerts.yml"
    assert "SUCCESS" in printed_by("promtool", "check", "rules", rules)
    assert "SUCCESS" in printed_by("promtool", "test", "rules", RULE_TESTS)
    alerts = set(re.findall(r"alert: (\w+)", rules.read_text()))
    assert alerts == set(re.findall(r"Fabriclog\w+", RULE_TESTS.read_text()))


def test_systemd_accepts_the_units_without_a_warning(tmp_path):
    units = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    # It checks that the program exists.
    for unit in units.glob("*.service"):
        text = unit.read_text().replace("/opt/fabriclog/bin", str(Path(sys.executable).parent))
        unit.write_text(text)
    names = ("projector", "collect@kernel", "collect@slurm")
    paths = [units / f"fabriclog-{name}.service" for name in names]

    assert "fabriclog" not in printed_by("systemd-analyze", "verify", *paths)


def test_the_projectors_unit_gives_options_that_exist():
    unit = (DEPLOY / "systemd" / "fabriclog-projector.service").read_text()
    options = re.search(r'PROJECTOR_OPTIONS=(.*)"', unit)[1].split()
    assert run("project", "--follow", *options, "--help").exit_code == 0


def test_an_image_is_built_from_every_folder_of_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = project["tool"]["setuptools"]["package-dir"].values()
    assert {f"!{folder}/" for folder in folders} <= {*(ROOT / ".dockerignore").read_text().split()}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        applied = server.kubectl("apply", "--validate=strict", "--filename", MANIFEST)
        assert (applied.returncode, applied.stderr) == (0, "")
        yield server


@pytest.mark.xdist_group("kubernetes")
def test_an_api_server_would_admit_the_pods(cluster):
    # No controller runs, which would make this account and the pods.
    cluster.kubectl("create", "serviceaccount", "default", "--namespace=fabriclog")
    for workload in yaml.safe_load_all(MANIFEST.read_text()):
        if workload["kind"] in ("DaemonSet", "StatefulSet"):
            spec = workload["spec"]["template"]["spec"]
            for claim in workload["spec"].get("volumeClaimTemplates", []):
                spec["volumes"].append({"name": claim["metadata"]["name"], "emptyDir": {}})
            pod = {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": workload["metadata"],
                "spec": spec,
            }

            tried = cluster.kubectl("create", "--dry-run=server", "-f-", given=json.dumps(pod))

            assert (tried.returncode, tried.stderr) == (0, "")
            assert run(*spec["containers"][0]["args"], "--help").exit_code == 0


@pytest.mark.xdist_group("kubernetes")
def test_the_collectors_account_can_collect_and_do_nothing_else(cluster, tmp_path):
    status = {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n1"}, "status": status}
    cluster.kubectl("create", "-f-", given=json.dumps(node))
    token = cluster.kubectl(
        "create", "token", "collect-kubernetes", "-n", "fabriclog"
    ).stdout.strip()
    command = [*COMMAND, "collect", "kubernetes", "--once", "--home", tmp_path]

    done = subprocess.run(command, env=cluster.environment(token), capture_output=True, text=True)

    assert (done.returncode, "warning" in done.stderr) == (0, False), done.stderr
    assert Cli(tmp_path).rows("SELECT resource, gpu_milli FROM resources") == [("n1", 8000)]
    for refused in (("get", "secrets"), ("delete", "node", "n1")):
        assert "Forbidden" in cluster.kubectl(*refused, token=token).stderr
