"""What each report holds, and what its figures assume."""

from typing import NamedTuple


class ReportPart(NamedTuple):
    """One table of a report, which the step `TOPIC_NAME` makes.

    `note` is printed below it, and may name the fields of `Assumptions`.
    """

    name: str
    title: str
    is_one_row: bool = False
    note: str = ""
    chart: tuple[str, ...] = ()
    """A part that has this is a series, which the step `series_NAME` makes."""


TOPICS = {
    "capacity": (
        ReportPart(
            "gpu_hours",
            "GPU-hours by state",
            is_one_row=True,
            note="out_of_service: idle under a fatal fault or a cordon, or cut off from the network. "
            "unknown: idle on a host whose agent had stopped reporting. stranded: idle, but in "
            "pieces that typical requests cannot use. fragmentation: the stranded share of usable "
            "idle time.",
        ),
        ReportPart("tenants", "GPU-hours by tenant"),
        ReportPart(
            "queue",
            "Queue time",
            is_one_row=True,
            note="The mean, median, p95 and max are of the requests granted in this period.",
        ),
        ReportPart("queue_by_tenant", "Queue time by tenant"),
        ReportPart(
            "pools",
            "Memory and storage pools",
            note="Fill is the share of a pool that was allocated. peak_used is the highest measured use.",
        ),
        ReportPart(
            "demand",
            "GPUs in use",
            is_one_row=True,
            note="GPUs allocated, weighted by time. variation is the standard deviation divided by the mean.",
        ),
        ReportPart(
            "memory",
            "GPU memory",
            is_one_row=True,
            note="Averages over the period. model_bytes is the memory allocated on GPUs and pools. "
            "density is that and the KV cache, divided by the GPUs' memory. A GPU whose memory is not on "
            "record is assumed to have {gpu_gb} GB.",
        ),
    ),
    "reliability": (
        ReportPart(
            "mttf",
            "Failures and mean time to failure (MTTF)",
            is_one_row=True,
            note="A failure is an incident in which hardware failed. mttf_hours is for the whole cluster. "
            "The low and high figures are a 95% confidence interval, assuming independent failures.",
        ),
        ReportPart("causes", "Failures by cause"),
        ReportPart(
            "repair",
            "Repair time",
            is_one_row=True,
            note="The time from the start of a fatal fault to its end. Open faults are left out.",
        ),
        ReportPart(
            "lemons",
            "Nodes that fail often",
            note="chance is the probability of that many failures on one node, if all nodes were alike. "
            "is_lemon marks a node whose failures are too many to be bad luck, at 95% confidence.",
        ),
        ReportPart(
            "flapping_links",
            "Flapping links",
            note="Links that went down repeatedly: by default, at least three times in 12 hours. "
            "A storm of flaps counts as down throughout.",
        ),
        ReportPart(
            "work_lost",
            "Work lost",
            is_one_row=True,
            note="A failed attempt loses its work since its last complete checkpoint, the time until it "
            "was stopped, and the time until it ran again. A job that recorded no checkpoints is "
            "assumed to save every {save_seconds} s. ettr is the productive share of the jobs' time, "
            "assuming that a restart takes {restart_seconds} s.",
        ),
        ReportPart("lost_by_verdict", "Work lost by kind of failure"),
        ReportPart(
            "lost_by_cause",
            "Work lost by cause",
            note="A blank cause means that the log shows none.",
        ),
        ReportPart("lost_by_tenant", "Work lost by tenant"),
        ReportPart(
            "ettr",
            "Effective training time ratio (ETTR) by job",
            note="ettr is a job's productive time, divided by all the time that it ran or was queued. "
            "A restart is assumed to take {restart_seconds} s.",
        ),
    ),
    "kv": (
        ReportPart(
            "hits",
            "Hit ratio",
            is_one_row=True,
            note="Tokens found in a cache, divided by tokens looked up, over all reads together.",
        ),
        ReportPart("holders", "Hit ratio by cache"),
        ReportPart(
            "models",
            "Hit ratio by model",
            note="A read that names no model counts for the model that wrote its cache, block or request.",
        ),
        ReportPart("residency", "Blocks cached, by tier"),
        ReportPart("churn", "Blocks written and removed, by tier"),
        ReportPart(
            "write_back",
            "Write-back lag",
            is_one_row=True,
            note="The time from a block's write to a cache until a pool has that version or a later one.",
        ),
        ReportPart(
            "cache_sizes",
            "Hit ratio with other cache sizes",
            note="The recorded reads, replayed through LRU caches of each size. A block hits only if all "
            "before it in the prompt do. block_tokens is estimated from the reads, unless it is given.",
        ),
    ),
}

SERIES = {
    "capacity": (
        ReportPart(
            "utilisation",
            "Utilisation",
            note="In GPU-hours. Buckets are aligned in UTC, and the first and the last may be partial.",
            chart=("utilisation", "allocated"),
        ),
        ReportPart("gpu_hours", "GPU-hours by tenant and job", chart=("gpu_hours",)),
    ),
    "reliability": (
        ReportPart(
            "failure_rate",
            "Failures",
            note="A failure is an incident in which hardware failed, and may be several fatal faults. "
            "The rate needs declared nodes, or --assume-nodes.",
            chart=("failures",),
        ),
    ),
    "kv": (ReportPart("hit_ratio", "Hit ratio", chart=("hit_ratio",)),),
}
"""What each report holds with `--every`. Each part has the rows of the macro of its name."""
