"""Kernel messages, and the journal entries that carry them."""

import json

NIC = "mlx5_core 0000:18:00.0"
OOM_KILL = (
    "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=step_0,mems_allowed=0-1,"
    "oom_memcg=/system.slice/slurmstepd.scope/job_4440,task=python,pid=55,uid=1005",
    "Memory cgroup out of memory: Killed process 55 (python) total-vm:9kB, anon-rss:8kB",
)
LOCKUP = "watchdog: BUG: soft lockup - CPU#12 stuck for 23s! [python:99]"
NFS_SILENT = "nfs: server home1 not responding, still trying"
EVICTED = (
    "LustreError: 167-0: fs-OST0007-osc-ffff9a: This client was evicted by fs-OST0007; "
    "in progress operations using this service will fail."
)
RESTORED = "Lustre: fs-OST0007-osc-ffff9a: Connection restored to 10.0.0.7@o2ib (at 10.0.0.7@o2ib)"


def xid(code, text="went wrong"):
    return f"NVRM: Xid (PCI:0000:3b:00): {code}, pid=7, name=python, {text}"


def journal(second, message, boot="a"):
    """A line of host n1, `second` after 1,000,000."""
    entry = {"__REALTIME_TIMESTAMP": f"{1_000_000 + second}000000", "_HOSTNAME": "n1"}
    return json.dumps(entry | {"_BOOT_ID": boot * 32, "MESSAGE": message}) + "\n"
