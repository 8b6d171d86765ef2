"""What each report holds, and what its figures assume."""

from typing import NamedTuple


class Part(NamedTuple):
    """Its query is the step `TOPIC_NAME`. `assumes` may name the fields of `Assumptions`."""

    name: str
    title: str
    is_one_row: bool = False
    assumes: str = ""


TOPICS = {
    "capacity": (
        Part(
            "gpu_hours",
            "GPU-hours by state",
            True,
            "Out of service is idle under a fatal fault, a cordon or a lost fabric, and unknown is idle "
            "on a host whose agent was silent. Stranded is idle GPU that this window's mix of requests "
            "cannot use, and fragmentation is its share of what was idle.",
        ),
        Part("tenants", "GPU-hours by tenant"),
        Part("queue", "Queue time", True, "A wait counts in the window in which it ended."),
        Part("queue_by_tenant", "Queue time by tenant"),
        Part("pools", "Pool fill", False, "Fill is what was claimed. peak_used is from samples."),
        Part(
            "demand",
            "Demand",
            True,
            "Demand is the GPUs held. Its variation is the standard deviation over the mean.",
        ),
        Part(
            "memory",
            "Memory density",
            True,
            "Means over the window. Bytes claimed on GPUs and pools stand for the models. A GPU "
            "that declares no memory is taken to have {gpu_gb} GB.",
        ),
    ),
    "reliability": (
        Part(
            "mttf",
            "Failures and MTTF",
            True,
            "A failure is an incident in which hardware failed. The 95% interval takes failures to "
            "be independent. mttf_hours is for the whole cluster.",
        ),
        Part("causes", "Failures by cause"),
        Part(
            "repair",
            "Repair time",
            True,
            "From a fatal fault's raise to its clear. Open ones are left out.",
        ),
        Part(
            "lemons",
            "Nodes that fail often",
            False,
            "A lemon has more failures than chance would give any node, 19 times in 20.",
        ),
        Part(
            "flapping_links",
            "Flapping links",
            False,
            "Those that went down as often as the finding link_flap asks: three times in 12 hours.",
        ),
        Part(
            "work_lost",
            "Work lost",
            True,
            "A failed attempt redoes its work since its last whole save. A job that recorded none "
            "is assumed to save every {save_seconds} s. To that come the time until it was ended, "
            "and until it ran again. ETTR also assumes a restart to take {restart_seconds} s.",
        ),
        Part("lost_by_verdict", "Work lost by verdict"),
        Part("lost_by_cause", "Work lost by cause", False, "A blank cause is not on record."),
        Part("lost_by_tenant", "Work lost by tenant"),
        Part(
            "ettr",
            "ETTR by job",
            False,
            "ETTR is productive time over productive, unproductive and queued. It assumes "
            "a restart to take {restart_seconds} s.",
        ),
    ),
    "kv": (
        Part(
            "hits",
            "Hit ratio",
            True,
            "All hit tokens over all tokens asked for, and no mean of ratios.",
        ),
        Part("holders", "Hit ratio by holder"),
        Part(
            "models",
            "Hit ratio by model",
            False,
            "A read has the model of the writes that it goes with.",
        ),
        Part("residency", "Residency by tier"),
        Part("churn", "Churn by tier"),
        Part(
            "write_back",
            "Write-back lag",
            True,
            "From a cache's write to a pool's first write of that version or a later one.",
        ),
        Part(
            "cache_sizes",
            "Hit ratio with other cache sizes",
            False,
            "The recorded reads go through one LRU cache for each holder, in which only an "
            "unbroken prefix hits. Tokens in a block are fitted to the reads.",
        ),
    ),
}
