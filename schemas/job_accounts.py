"""The vocabulary of a job's own account: the faults that its output and dumps tell of.

Importers write these faults and post-mortems read them. Each has the attrs `job`, `allocation` and
`basis`, and where they are known `host`, `gpu`, `local_rank`, `file` and `line`.
"""

from typing import Literal

Basis = Literal["stated", "inferred", "possible"]
"""The program says so; its records point to it; or it counts only if the job is known to have failed."""

OUTPUT_FORMAT = "job-output"
OWN_KINDS = ("rank", "job")
"""The kinds of resource that are the job itself. Every job has a `rank-0` of its own."""

FAULT_KINDS = {
    code: kind
    for kind, codes in {
        "process": (
            *("exception", "out_of_memory", "killed", "crashed", "exited", "left_early"),
            *("straggler", "failed"),
        ),
        "cuda": ("cuda_out_of_memory", "cuda_error"),
        "gpu": ("ecc", "nvlink", "gpu_lost"),
        "nic": ("adapter_error",),
        "collective": (
            *("never_issued", "never_finished", "no_dump", "silent", "mismatch", "deadlock"),
            *("unreachable", "waited", "lost_peer"),
        ),
        "scheduler": ("time_limit", "cancelled", "preempted", "requeued"),
        "node_failure": ("node_failure",),
    }.items()
    for code in codes
}
"""The kind of fault of each code."""

HARDWARE_KINDS = ("gpu", "nic", "node_failure")
ECHOES = ("waited", "lost_peer", "failed")
"""The codes that say how a job fared, and not why."""
