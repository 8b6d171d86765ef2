"""Records training jobs with planted faults under a real torchrun, laid out as users would have them."""

import json
import os
import random
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HEALTHY = ("healthy", "caught_exception")
FAULTS = (
    *("exception", "out_of_memory", "segfault", "sigkill", "exit_code", "early_exit", "hang"),
    *("two_hang", "frozen", "pipeline_hang", "other_collective", "other_size", "straggler"),
    "every_rank_raises",
)
KINDS = (*FAULTS, *HEALTHY, "restart")

_SCRIPT = Path(__file__).with_name("failing_job.py")
_WORLD, _SECONDS_MAX = 4, 240
# Where the ranks' output goes: straight to the console, labelled there and in files, or only to files.
_OUTPUTS = {"console": [], "tee": ["--tee", "3"], "files": ["--redirects", "3"]}


def find_torchrun() -> str | None:
    """torchrun, if it is installed and can be kept on loopback. Its store listens on every address."""
    torchrun = shutil.which(os.environ.get("TORCHRUN", "torchrun"))
    if not (torchrun and shutil.which("unshare") and shutil.which("ip")):
        return None
    probe = subprocess.run(
        ["unshare", "-rnupf", "--mount-proc", "true"], capture_output=True, check=False
    )
    return torchrun if probe.returncode == 0 else None


def record(torchrun: str, folder: Path, kind: str, seed: int) -> dict[str, Any]:
    """Run one job into the folder, and give its truth. The seed picks the culprit and the layout."""
    draw = random.Random(f"{kind}/{seed}")
    count = {"two_hang": 2, "every_rank_raises": _WORLD}.get(kind, 1)
    ranks = sorted(draw.sample(range(_WORLD), count))
    output = draw.choice(list(_OUTPUTS))
    hosts = 1 if kind == "restart" else draw.choice((1, 2))
    # Nothing else can show a straggler.
    has_dumps = kind == "straggler" or draw.random() < 0.5
    folder.mkdir(parents=True)
    (folder / "dumps").mkdir()
    plan = {
        "kind": kind,
        "ranks": ranks,
        "step": draw.randint(3, 8),
        "pairs": draw.random() < 0.4,
        "record": draw.random() < 0.5,
        "dumps": str(folder / "dumps") if has_dumps else None,
    }
    is_shared = draw.random() < 0.5
    script = "\n".join(
        _agents(torchrun, hosts, output, is_shared=is_shared, retries=kind == "restart")
    )
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TORCH_FR_BUFFER_SIZE": "2000"}
    # A namespace of processes ends them all with its first one.
    namespace = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    # OpenMP keeps a file for each pid in /dev/shm, and pids repeat from one namespace to the next.
    set_up = "ip link set lo up && mount -t tmpfs tmpfs /dev/shm || exit 1"
    subprocess.run(
        [*namespace, "sh", "-c", f"{set_up}\n{script}\nwait"],
        cwd=folder,
        env=os.environ | settings | {"PLAN": json.dumps(plan), "TZ": "UTC"},
        timeout=_SECONDS_MAX,
        check=True,
    )
    layout = f"{hosts} host{'s' * (hosts > 1)}, {output}{', dumps' * has_dumps}"
    if kind == "every_rank_raises":
        return {"kind": kind, "layout": layout, "culprit_ranks": None, "expect": "KeyError"}
    if kind == "restart":
        return {"kind": kind, "layout": layout, "culprit_ranks": [], "failed_before": ranks[0]}
    return {"kind": kind, "layout": layout, "culprit_ranks": [] if kind in HEALTHY else ranks}


def _agents(
    torchrun: str, hosts: int, output: str, *, is_shared: bool, retries: bool
) -> Iterator[str]:
    """A shell line for each host's agent. They write to one console, or each to its own."""
    for node in range(hosts):
        command = [
            *(torchrun, f"--nnodes={hosts}", f"--node-rank={node}"),
            *(f"--nproc-per-node={_WORLD // hosts}", f"--max-restarts={int(retries)}"),
            *("--master-addr=127.0.0.1", "--local-addr=127.0.0.1", "--log-dir=logs"),
            *(*_OUTPUTS[output], str(_SCRIPT)),
        ]
        on_its_host = f"hostname gpu{node + 1:02}; exec {shlex.join(command)}"
        console = "job.out" if is_shared else f"job-{node}.out"
        yield f"unshare --uts sh -c {shlex.quote(on_its_host)} >> {console} 2>&1 &"
