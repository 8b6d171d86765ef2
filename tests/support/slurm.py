"""A real Slurm with accounting: four nodes of four GPUs each, which are all /dev/null.

Its daemons listen on every address, so they run in a network namespace that has only loopback.
They also have a process namespace, and so end with the one process that holds both.
"""

import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.kafka import wait_until
from support.programs import require_programs

CLIENTS = ("sacct", "sacctmgr", "scontrol", "sbatch", "scancel", "sinfo", "squeue")
NODES = ("gpu001", "gpu002", "gpu003", "gpu004")
# Far from UTC, so that a time which is read in the wrong zone shows.
ZONE = "JST-9"

_SETTINGS = """
ClusterName=prod
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
AuthInfo=socket={folder}/munge.sock,cred_expire=10
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStoragePass={folder}/munge.sock
AccountingStorageTRES=gres/gpu
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SlurmdTimeout={timeout}
KillWait=2
NodeName=gpu[001-004] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17004] CPUs=16 RealMemory=8000 Gres=gpu:4
PartitionName=batch Nodes=ALL Default=YES PriorityTier=10 PreemptMode=OFF
PartitionName=spare Nodes=ALL PriorityTier=1
"""  # noqa: E501
_DATABASE_SETTINGS = """
AuthInfo=socket={folder}/munge.sock
DbdHost={host}
DbdAddr=127.0.0.1
SlurmUser=root
PidFile={folder}/slurmdbd.pid
LogFile={folder}/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


class Slurm:
    def __init__(self, folder, holder):
        self.folder = folder
        self._enter = [
            "nsenter",
            f"--target={holder}",
            "--net",
            "--pid",
            "--mount",
            f"--wd={folder}",
        ]
        self.environment = {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TZ": ZONE,
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
        }
        """With these, Slurm's commands reach this cluster from anywhere."""
        (folder / "bin").mkdir()
        for name in CLIENTS:
            script = f'#!/bin/sh\nexec {shlex.join([*self._enter, shutil.which(name)])} "$@"\n'
            (folder / "bin" / name).write_text(script)
            (folder / "bin" / name).chmod(0o755)

    def run(self, command, check=True):
        """Runs a line of shell beside the daemons, and gives what it printed."""
        inside = {name: self.environment[name] for name in ("SLURM_CONF", "TZ")}
        path = os.environ["PATH"].removeprefix(f"{self.folder / 'bin'}{os.pathsep}")
        with tempfile.TemporaryFile("w+") as output:
            done = subprocess.run(
                [*self._enter, "sh", "-c", command],
                env=os.environ | inside | {"PATH": f"{path}{os.pathsep}/usr/sbin"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=120,
            )
            output.seek(0)
            text = output.read().strip()
        assert done.returncode == 0 or not check, f"{command}: {text}"
        return text if done.returncode == 0 else None

    def submit(self, options, script="sleep 900"):
        return self.run(
            f"sbatch --parsable --no-requeue {options} --wrap {shlex.quote(script)}"
        ).split()[-1]

    def await_state(self, job, state):
        """Waits until accounting has it, which is a little after the controller does."""
        command = f"sacct --noheader --parsable2 --allocations --jobs {job} --format State"
        wait_until(lambda: (self.run(f"sleep 0.3; {command}", False) or "").startswith(state), 150)

    def stop(self, daemon):
        self.run(
            f"pid=$(cat {daemon}.pid); kill $pid; while [ -e /proc/$pid/exe ]; do sleep 0.1; done"
        )

    def start_accounting(self):
        self.run("slurmdbd")
        wait_until(lambda: self.run("sleep 0.3; sacctmgr list cluster", False) is not None, 120)

    def start_controller(self):
        self.run("slurmctld")
        wait_until(lambda: self.run("sleep 0.3; sinfo", False) is not None, 120)

    def start(self):
        folder = self.folder
        # slurmdbd resolves no name at all unless there is an address besides 127.0.0.1.
        self.run("ip link set lo up && ip addr add 127.0.0.2/8 dev lo")
        self.run(
            "mungekey --create --keyfile=munge.key; for n in 0 1 2 3; do mknod nvidia$n c 1 3; done"
        )
        self.run(
            f"munged --force --key-file={folder}/munge.key --socket={folder}/munge.sock"
            f" --pid-file={folder}/munge.pid --log-file={folder}/munge.log --seed-file={folder}/seed"
        )
        database = f"--no-defaults --user=root --datadir={folder}/db"
        self.run(
            f"mariadb-install-db {database} --auth-root-authentication-method=normal --skip-test-db"
        )
        self.run(
            f"mariadbd {database} --socket={folder}/db.sock --bind-address=127.0.0.1 > db.log 2>&1 &"
        )
        wait_until(lambda: "ready for connections" in self.run("sleep 0.2; cat db.log"), 120)
        self.start_accounting()
        self.run("sacctmgr --immediate add cluster prod", check=False)
        self.start_controller()
        for node in NODES:
            self.run(f"mkdir spool-{node} && slurmd -N {node}")
        wait_until(lambda: self.run("sleep 0.3; sinfo --noheader --format %T") == "idle", 120)


@contextmanager
def real_slurm(silence_seconds=30):
    """A node that is silent for `silence_seconds` is set down."""
    daemons = ("slurmctld", "slurmd", "slurmdbd", "munged", "mariadbd", "mariadb-install-db")
    packages = "slurmctld, slurmd, slurmdbd, slurm-client, munge, mariadb-server-core and iproute2"
    if os.geteuid() != 0:
        pytest.skip(f"needs root, for a network namespace, and the packages {packages}")
    require_programs(*daemons, *CLIENTS, "ip", "unshare", "nsenter", install=packages)
    isolate = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces, which this container lacks")
    # A socket's path must be short. The shell reaps the daemons that end.
    with (
        tempfile.TemporaryDirectory(prefix="slurm-") as name,
        subprocess.Popen([*isolate, "sh", "-c", "while :; do sleep 60; done"]) as holder,
    ):
        try:
            folder, host = Path(name), socket.gethostname().partition(".")[0]
            for file, text in {
                "slurm.conf": _SETTINGS,
                "slurmdbd.conf": _DATABASE_SETTINGS,
                "gres.conf": "Name=gpu File={folder}/nvidia[0-3]\n",
                "cgroup.conf": "CgroupPlugin=cgroup/v1\n",
            }.items():
                (folder / file).write_text(
                    text.format(folder=folder, host=host, timeout=silence_seconds)
                )
            (folder / "slurmdbd.conf").chmod(0o600)
            listing = ["ps", "--no-headers", "--format=pid", f"--ppid={holder.pid}"]
            first = int(wait_until(lambda: subprocess.run(listing, capture_output=True).stdout))
            wait_until(lambda: Path(f"/proc/{first}/comm").read_text() == "sh\n")
            slurm = Slurm(folder, first)
            slurm.start()
            yield slurm
        finally:
            holder.kill()
            holder.wait()
            wait_until(lambda: not Path(f"/proc/{first}/exe").exists())
