"""What a line of a job's output proves. The first pattern that fits gives its meaning.

The named groups of a pattern become the line's `facts`.
"""

import re
from enum import Enum, auto
from typing import NamedTuple


class Role(Enum):
    """The part that a line plays in a diagnosis."""

    OWN_FAULT = auto()
    """This process broke by itself."""

    WAITED = auto()
    """It gave up waiting for others."""

    LOST_PEER = auto()
    """Another went first, or disagreed with it."""

    COUNTERS = auto()
    """It is alive, and says how far it got in its collectives."""

    TEARDOWN = auto()
    """An error that follows from the end, and proves nothing."""

    EXIT = auto()
    """A launcher reports how a process ended."""

    STOPPED = auto()
    """A launcher ended a process that was still alive."""

    STOP = auto()
    """The job was ended from outside."""

    PLACE = auto()
    """Where a rank runs."""

    SIZE = auto()
    START = auto()
    STEP = auto()
    SAVE = auto()
    AT_WORK = auto()
    """A sign of life that gives no step."""

    FINISH = auto()


class Meaning(NamedTuple):
    """A kind of line."""

    role: Role
    code: str
    pattern: re.Pattern[str]
    is_fatal: bool = False
    """No process goes on after it. Other errors may have been caught."""


def _means(role: Role, code: str, *patterns: str, is_fatal: bool = False) -> list[Meaning]:
    return [Meaning(role, code, re.compile(one, re.ASCII), is_fatal) for one in patterns]


_N = r"\d{1,15}"
_RANKS = r"\d[\d, ]{0,2000}"
_COUNTS = (
    rf"[Ll]ast enqueued (?:NCCL )?work: (?P<enqueued>-?{_N}), "
    rf"last completed (?:NCCL )?work: (?P<completed>-?{_N})"
)
_SLURM = r"\*\*\* (?P<scope>JOB|STEP) (?P<job>\d+)\S* ON \S+ CANCELLED AT \S+ "
_IN_COMMUNICATION = r"(?i:gloo|nccl|c10d|TCPStore|Dist\w+Error|rendezvous)"

# These mean the same wherever they stand.
STATEMENTS = (
    *_means(
        Role.WAITED,
        "timeout",
        rf"Watchdog caught collective operation timeout: WorkNCCL\((?:SeqNum=(?P<number>{_N}), )?"
        rf"OpType=(?P<operation>\w+)(?:, NumelIn=(?P<elements>{_N}))?.*? ran for (?P<ms>{_N})",
        rf"Timed out waiting (?P<ms>{_N})ms for (?:send|recv) operation",
        "Watchdog caught collective operation timeout",
        is_fatal=True,
    ),
    *_means(
        Role.WAITED,
        "absent",
        rf"\[(?P<absent>{_RANKS})\] finished collective #\d+, but didn't join collective",
        rf"Ranks? (?P<absent>{_RANKS}) failed to pass monitoredBarrier",
        is_fatal=True,
    ),
    *_means(
        Role.COUNTERS,
        "failed_work",
        rf"(?:Timeout at NCCL work|by watchdog at work(?: sequence id)?): (?P<number>{_N}).*{_COUNTS}",
    ),
    *_means(Role.COUNTERS, "dump_signal", rf"Received a dump signal.*{_COUNTS}"),
    *_means(
        Role.LOST_PEER,
        "mismatch",
        r"op\.preamble\.length <= op\.nbytes|Detected mismatch between collectives",
        is_fatal=True,
    ),
    *_means(
        Role.OWN_FAULT,
        "adapter_error",
        r"NET/IB ?: .*async fatal event",
        r"NET/IB ?: Got completion .*with (?:error |status=(?:\w+\()?)4\b",
        is_fatal=True,
    ),
    *_means(
        Role.LOST_PEER,
        "no_acknowledgement",
        r"NET/IB ?: Got completion (?:from peer (?P<peer>[\w.:]+)<\d+> )?"
        r"with (?:error |status=(?:\w+\()?)12\b",
        is_fatal=True,
    ),
    *_means(Role.LOST_PEER, "flushed", r"NET/IB ?: Got completion", is_fatal=True),
    *_means(
        Role.OWN_FAULT,
        "crashed",
        r"^Fatal Python error: (?:Segmentation fault|Bus error|Illegal instr|Floating.point)",
        r"^\[\S+ *:\d+:\d+:\d+\] Caught signal (?:4|7|8|11) ",
        is_fatal=True,
    ),
    *_means(
        Role.EXIT,
        "first_exit",
        rf"failed \(exitcode: (?P<exit>-?{_N})\) local_rank: (?P<local>{_N}) \(pid: (?P<pid>{_N})\)",
        rf"ProcessExitedException: process (?P<local>{_N}) terminated with "
        rf"(?:signal (?P<signal>\w+)|exit code (?P<exit>{_N}))",
    ),
    *_means(
        Role.EXIT,
        "task_exit",
        rf"^srun: error: (?P<host>[\w.-]+): task (?P<task>{_N}): (?:Exited with exit code "
        rf"(?P<exit>{_N})|(?P<signal>Killed|Segmentation fault|Bus error|Aborted))",
    ),
    *_means(
        Role.EXIT,
        "task_exit",
        r"^srun: error: (?P<host>[\w.-]+): tasks \S+: (?:Exited with exit code "
        rf"(?P<exit>{_N})|(?P<signal>Killed|Segmentation fault|Bus error|Aborted))",
        rf"noticed that process rank (?P<task>{_N}) with PID \d+ on node (?P<host>[\w.-]+) "
        rf"exited on signal (?P<signal>{_N})",
    ),
    *_means(
        Role.EXIT,
        "first_exit",
        rf"\[rank: (?P<rank>{_N})\] Child process with PID \d+ terminated with code (?P<exit>-?{_N})",
    ),
    *_means(Role.EXIT, "job_exit", rf"\] exits with return code = (?P<exit>-?{_N})"),
    *_means(
        Role.EXIT,
        "worker_died",
        rf"(?:VllmWorker-|RayWorkerProc rank=\[)(?P<rank>{_N})\]? died unexpectedly",
    ),
    *_means(Role.STOPPED, "stopped", rf"Sending process (?P<pid>{_N}) closing signal"),
    *_means(Role.STOPPED, "frozen", rf"Unable to shutdown process (?P<pid>{_N}) via"),
    *_means(Role.STOP, "time_limit", _SLURM + "DUE TO TIME LIMIT"),
    *_means(Role.STOP, "preempted", _SLURM + "DUE TO PREEMPTION"),
    *_means(Role.STOP, "requeued", _SLURM + "DUE TO JOB REQUEUE"),
    # The host in Slurm's banner was alive to print it.
    *_means(
        Role.STOP,
        "node_failure",
        _SLURM + "DUE TO NODE FAILURE",
        r"^srun: error: Node failure on (?P<nodes>[\w.,\[\]-]+)",
    ),
    *_means(Role.STOP, "signalled", _SLURM + "DUE TO TASK FAILURE"),
    *_means(Role.STOP, "cancelled", _SLURM.replace("JOB|STEP", "JOB")),
    *_means(
        Role.STOP,
        "signalled",
        _SLURM,
        r"Received \S+ death signal, shutting down workers",
        r"^KeyboardInterrupt$",
        r"^srun: (?:Terminating (?:StepId|job step)|Job step aborted|Force Terminated)",
    ),
    *_means(
        Role.STOP,
        "out_of_memory",
        r"Detected \d+ oom.kill event",
        rf"^srun: error: (?P<host>[\w.-]+): tasks? (?P<task>{_N})\S*: Out Of Memory",
    ),
    *_means(
        Role.PLACE,
        "communicator",
        rf"NCCL INFO .*?\bcomm \S+ rank (?P<member>{_N}) nranks (?P<size>{_N}) cudaDev \d+ "
        rf"(?:nvmlDev (?P<index>{_N}) )?busId (?P<bus>[0-9a-f]{{1,10}})\b",
    ),
    *_means(Role.PLACE, "address", r"NCCL INFO Bootstrap ?: Using \S+?:(?P<address>[\w.:]+)<"),
    *_means(Role.START, "restart", r"will restart worker group|Restarting worker group"),
    *_means(
        Role.START, "start", r"^using world size: (?P<size>\d{1,7})", "Training starts at step"
    ),
    *_means(
        Role.SIZE, "size", r"(?i)(?<![a-z_] )\bworld[ _]size(?: \.+ |[:= ]{1,3})(?P<size>\d{1,7})\b"
    ),
    *_means(
        Role.SAVE,
        "saved",
        rf"successfully saved checkpoint (?:at|from) iteration +(?P<step>{_N})(?: to (?P<path>\S+))?",
        rf"Checkpoint (?P<path>\S*?(?P<step>{_N})) is ready now",
        rf"(?i)\bsaved (?:a |the )?checkpoint (?:at|for|of) (?:step|iteration)[ :=]+(?P<step>{_N})",
        r"Finished saving the checkpoint",
    ),
    *_means(
        Role.SAVE,
        "loaded",
        rf"successfully loaded checkpoint from (?P<path>\S+).* at iteration +(?P<step>{_N})",
        rf"Loading the checkpoint from (?P<path>\S*step-(?P<step>{_N}))",
    ),
    *_means(
        Role.SAVE,
        "begun",
        rf"Saving model checkpoint(?::| to) (?P<path>\S*(?:global_step|checkpoint-)(?P<step>{_N}))",
    ),
    *_means(
        Role.FINISH,
        "finished",
        r"(?i)\btraining (?:is |has )?(?:completed?|finished|done)\b|\b(?:finished|done) training\b",
        r"(?i)\brank \d+:? (?:is )?(?:finished|done)\W*$|exiting program (?:at|after) ",
        r"Process \d+ exits successfully|^\{'train_runtime'|`Trainer\.fit` stopped",
    ),
    *_means(
        Role.STEP,
        "step",
        rf"\biteration +(?P<step>{_N})/ *\d+ \|(?:.*?elapsed time per iteration "
        r"\((?P<unit>m?s)\): (?P<each>\d{1,9}(?:\.\d+)?))?",
        rf"\[Rank \d+\] step=(?P<step>{_N}), skipped=",
        rf"(?i)(?<!validate )(?<!validation )(?<!eval )\b(?:global_)?(?:steps?|iter(?:ation)?)[:= ] *"
        rf"(?P<step>{_N})\b.{{0,80}}?loss",
    ),
    *_means(
        Role.AT_WORK,
        "at_work",
        r"Avg prompt throughput|HTTP/1\.1\" 200|^\{'loss':|^Epoch \d+: .*(?:it/s|s/it)",
    ),
)

# These apply only to a line that reports an error: advice and settings use the same words.
ERRORS = (
    *_means(
        Role.TEARDOWN,
        "teardown",
        r"ChildFailedError|SignalException|EngineDeadError|Worker failed with error|SystemExit",
        r"ProcessRaisedException|killed by signal: (?:Terminated|Aborted)|more than 1EB",
        r"CalledProcessError.*(?:torchrun|distributed\.(?:launch|run)|'-u', |accelerate|deepspeed)",
        r"Engine core initialization failed|WorkerProc initialization failed|Executor failed",
        r"CancelledError|RuntimeError: cancelled|taking the entire process down",
        # A victim prints this too.
        r"watchdog got stuck|driver shutting down",
    ),
    *_means(Role.OWN_FAULT, "ecc", r"(?i)uncorrectable ECC|ECCUncorrectable"),
    *_means(Role.OWN_FAULT, "nvlink", r"(?i)uncorrectable NVLink|peer GPU memory over nvlink"),
    *_means(Role.OWN_FAULT, "gpu_lost", r"GPU is lost|fallen off the bus"),
    *_means(Role.OWN_FAULT, "cuda_out_of_memory", r"(?:CUDA|HIP) out of memory"),
    *_means(
        Role.OWN_FAULT,
        "out_of_memory",
        r"DefaultCPUAllocator: (?:can't allocate|not enough) memory|^\S*MemoryError|bad_alloc",
        r"DataLoader worker .* killed by signal: Killed|Error while creating shared memory segment",
    ),
    *_means(
        Role.OWN_FAULT,
        "cuda_error",
        r"(?:CUDA|HIP|\[CUDA\]) ?[Ee]rror:|Cuda failure|CUBLAS_STATUS_|CUDNN_STATUS_|cudaError[A-Z]",
        r"unhandled cuda error",
    ),
    *_means(
        Role.WAITED,
        "timeout",
        r"retrieving ncclUniqueId from|^\S*(?:Runtime|Dist\w+)Error: Socket Timeout",
        r"wait timeout after|RendezvousTimeoutError",
        r"Timed out (?:after \d+ seconds waiting for clients|initializing process group)",
        r"RPC call to \w+ timed out|Application timeout caused pair closure",
        r"^\S*(?:Runtime|Timeout|Dist\w+)Error.*(?i:barrier|collective|all.?reduce|process group)"
        r".{0,80}(?i:timed out|timeout)",
    ),
    *_means(
        Role.LOST_PEER,
        "closed",
        r"Connection closed by (?:remote )?peer|ncclRemoteError|remote process exited",
        _IN_COMMUNICATION
        + r".*(?:Connection (?:reset|refused|timed out|was likely closed)|Broken pipe|No route)",
        r"Dist(?:Backend|Network|Store)Error|Rendezvous\w+Error|NCCL (?:error|communicator was abort)",
        r"RuntimeError: (?:Connection reset by peer|Broken pipe)$",
    ),
)
EXCEPTION = Meaning(Role.OWN_FAULT, "exception", re.compile(""))
"""Of an exception that is none of the above."""

MAY_MATTER = re.compile(
    r"rror|ERROR|xception|[Ss]tep|[Ii]ter|heckpoint|NCCL|ignal|\[[EF]\d|[Tt]raining|world|WORLD"
    r"|finished|Finished|[Dd]one|Traceback|what\(\)|exit|rocess|CANCELLED|Cuda|orker|oom.kill"
    r"|Timed out|Barrier|Interrupt|throughput|HTTP|FAILED|Root Cause|nbytes|Node failure|World"
    r"|srun: |'loss'|Epoch|train_runtime|Trainer\.fit"
)
"""Every line that has a meaning has one of these, so most lines need only this one search."""


def meaning_in(
    message: str, meanings: tuple[Meaning, ...]
) -> tuple[Meaning, dict[str, str]] | None:
    """The first of these meanings that fits, and the facts that it finds."""
    for meaning in meanings:
        if found := meaning.pattern.search(message):
            return meaning, {key: value for key, value in found.groupdict().items() if value}
    return None
